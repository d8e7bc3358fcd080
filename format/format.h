#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/bytes.h"
#include "core/options/value.h"
#include "format/field.h"

namespace weir {

/// Seconds times 10^12, as in VITA 49, pass 64 bits.
using Ticks = unsigned __int128;

/// A number that is one field, or coarse * factor + fine.
struct Compound {
    std::optional<Field> coarse;
    std::uint64_t factor = 0;
    Field fine;

    /// `frame` points to at least the format's header.
    Ticks read(const std::byte* frame) const {
        const Ticks low = fine.read(frame);
        return coarse ? Ticks{coarse->read(frame)} * factor + low : low;
    }

    /// How many values the fields can hold.
    Ticks range() const { return coarse ? Ticks{factor} << coarse->width() : Ticks{1} << fine.width(); }
};

/// The time that a board writes into its frames.
struct Timestamp {
    Compound ticks;
    /// Ticks a second.
    double rate;
    /// Where the clock wraps to 0. It is ticks.range() unless the description has `time.modulus`.
    Ticks modulus;
};

struct NamedField {
    std::string name;
    Field field;
};

struct Layout;

/// How to find a board's frames and count them. Immutable, and cheap to copy.
class Format {
public:
    /// What ends a frame.
    enum class Length { fixed, field, datagram, transfer, trailer, any };

    /// The preset `raw`.
    Format();

    /// `description` is a preset's name or a map; null is `raw`. Throws UsageError with the place.
    static Format parse(const Value& description);

    /// The description with no preset left in it, in one canonical form that parse() reads back.
    const Value& description() const;

    Length length() const;
    /// No frame is shorter.
    std::size_t header() const;
    /// Where the payload starts: after the header, or where the key `payload` says. `frame` has at least
    /// header() bytes, and the result is at most its size.
    std::size_t payload_start(ByteView frame) const;
    /// No frame is longer: the fixed length, or what the length field and `max_length` allow.
    ByteCount longest() const;
    /// Whether the user chose longest(), by a fixed length or by `max_length`.
    bool longest_is_stated() const;

    bool has_sequence() const;
    /// Whether boards are told apart by their IP addresses, since they have a counter and no `source`.
    bool tells_senders_apart() const { return has_sequence() && source_names().empty(); }
    /// The names of the `source` fields, in the order of SourceCounts::id.
    const std::vector<std::string>& source_names() const;
    /// The `source` or `fields` entry of that name, or nullptr.
    const Field* field(std::string_view name) const;
    std::vector<std::string_view> field_names() const;
    /// The `source` entries and then the `fields` entries, each name once.
    std::span<const NamedField> fields() const;
    /// Nullptr for a format without `time`.
    const Timestamp* time() const;

    /// Every rule, for the framer and the tracker. It lives as long as any copy of this format.
    const Layout& layout() const { return *layout_; }

private:
    explicit Format(std::shared_ptr<const Layout> layout) : layout_(std::move(layout)) {}

    std::shared_ptr<const Layout> layout_;
};

std::vector<std::string_view> preset_names();

}  // namespace weir
