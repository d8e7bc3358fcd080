#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/bytes.h"
#include "core/options/value.h"

namespace weir::format {

enum class ByteOrder { little, big };

/// Up to 8 bytes of a region, read with one load that stays inside the region.
class Word {
public:
    /// The word that holds the byte at `offset` and the 7 after it, as far as the region goes.
    Word(std::size_t offset, std::size_t region)
        : size_(std::min<std::size_t>(region, 8)), offset_(std::min(offset, region - size_)) {}

    std::size_t offset() const { return offset_; }
    bool operator==(const Word&) const = default;

    /// The first byte is the least significant. Bytes past a short region are 0.
    std::uint64_t read(const std::byte* region) const {
        if (size_ == 8) [[likely]] {
            return load<std::uint64_t>(region + offset_);
        }
        if (size_ >= 4) {
            return overlapping<std::uint32_t>(region);
        }
        return size_ >= 2 ? overlapping<std::uint16_t>(region) : load<std::uint8_t>(region);
    }

private:
    template <class Half>
    std::uint64_t overlapping(const std::byte* region) const {
        const std::size_t rest = size_ - sizeof(Half);
        return load<Half>(region) | std::uint64_t{load<Half>(region + rest)} << (8 * rest);
    }

    std::size_t size_;
    std::size_t offset_;
};

/// A test that some bits of a region have given values. It needs no shift and no byte swap.
struct Probe {
    Word word;
    std::uint64_t mask;
    std::uint64_t value;

    bool holds(const std::byte* region) const { return (word.read(region) & mask) == value; }
};

/// An unsigned integer inside a frame's header.
class Field {
public:
    /// `width` bits from bit `low` on, of the `size` bytes at `offset`.
    struct Position {
        std::size_t offset;
        std::size_t size;
        std::size_t low;
        std::size_t width;

        bool operator==(const Position&) const = default;
    };

    /// The position must lie inside a header of that many bytes.
    Field(const Position& position, ByteOrder order, std::size_t header)
        : word_(position.offset, header),
          mask_(UINT64_MAX >> (64 - position.width)),
          order_(order),
          is_long_(header >= 8) {
        const std::size_t before = position.offset - word_.offset();
        shift_ = position.low + 8 * (order == ByteOrder::big ? 8 - before - position.size : before);
    }

    /// A number in 1 to 18 digits of text. Spaces count as zeroes.
    static Field decimal(std::size_t offset, std::size_t digits);

    /// `frame` points to at least the format's header.
    std::uint64_t read(const std::byte* frame) const {
        if (is_long_) [[likely]] {
            return ordered(load<std::uint64_t>(frame + word_.offset())) >> shift_ & mask_;
        }
        return is_decimal() ? read_digits(frame) : ordered(word_.read(frame)) >> shift_ & mask_;
    }

    bool is_decimal() const { return digits_ != 0; }
    /// Whether the field is binary, and its header has at least 8 bytes.
    bool is_long() const { return is_long_; }

    /// A branch-free read() for a field that is_long(), whose order() the caller knows.
    template <bool is_big_endian>
    std::uint64_t read_long(const std::byte* frame) const {
        const auto word = load<std::uint64_t>(frame + word_.offset());
        return (is_big_endian ? __builtin_bswap64(word) : word) >> shift_ & mask_;
    }

    ByteOrder order() const { return order_; }
    bool operator==(const Field&) const = default;

    std::uint64_t largest() const { return mask_; }
    /// In bits.
    unsigned width() const { return std::bit_width(mask_); }

    /// The test that this field has `value`, which is at most largest(). The field is not decimal.
    Probe equals(std::uint64_t value) const {
        return {word_, ordered(mask_ << shift_), ordered(value << shift_)};
    }

private:
    std::uint64_t ordered(std::uint64_t word) const {
        return order_ == ByteOrder::big ? __builtin_bswap64(word) : word;
    }

    std::uint64_t read_digits(const std::byte* frame) const {
        std::uint64_t value = 0;
        for (const std::byte digit : ByteView(frame + word_.offset(), digits_)) {
            value = 10 * value + (std::to_integer<unsigned>(digit) & 15U);
        }
        return std::min(value, mask_);
    }

    Word word_;
    /// The largest value.
    std::uint64_t mask_;
    std::size_t shift_;
    ByteOrder order_;
    bool is_long_;
    std::uint8_t digits_ = 0;
};

/// 128 bits, because seconds times 10^12, as in VITA 49, overflow 64 bits.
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
    Ticks range() const { return (Ticks{coarse.value_or(fine).largest()} + 1) * (coarse ? factor : 1); }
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
struct Program;
struct TableInfo;
struct TableSet;

/// How to find a board's frames and count them. Immutable, and cheap to copy.
class Format {
public:
    /// What ends a frame.
    enum class Length { fixed, field, datagram, transfer, trailer, any, layout };

    /// The preset `raw`.
    Format();

    /// `description` is a preset's name or a map, and null means `raw`. Throws UsageError with the place.
    static Format parse(const Value& description);

    /// The description with its preset expanded, in a canonical form that parse() accepts.
    const Value& description() const;

    Length length() const;
    /// The size of the header. No frame is shorter.
    std::size_t header() const;
    /// Where the payload starts: after the header, or where the key `payload` says. `frame` has at least
    /// header() bytes, and the result is at most its size.
    std::size_t payload_start(ByteView frame) const;
    /// The maximum frame length: the fixed length, or what the length field and `max_length` allow.
    ByteCount longest() const;
    /// Whether the user chose longest(), by a fixed length or by `max_length`.
    bool longest_is_stated() const;

    /// Whether lost frames can be counted, by a `sequence` or by the `interval` of a steady clock.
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
    /// Nullptr unless every frame has a `time`.
    const Timestamp* time() const;

    /// The tables that the key `layout` makes of the frames. See format/decode/decoder.h.
    const std::vector<TableInfo>& tables() const;
    /// Nullptr unless the frames themselves are tables. See format/table.h.
    const TableSet* stored_tables() const;
    bool has_stream_header() const;
    /// Whether a frame's rows depend on the frames before it.
    bool has_state() const;
    /// Nullptr for a format with neither a `layout` nor a `stream_header`.
    const Program* program() const;

    /// The compiled rules, for the framer and the tracker. They live as long as any copy of this format.
    const Layout& layout() const { return *layout_; }

private:
    explicit Format(std::shared_ptr<const Layout> layout) : layout_(std::move(layout)) {}

    std::shared_ptr<const Layout> layout_;
};

std::vector<std::string_view> preset_names();

}  // namespace weir::format
