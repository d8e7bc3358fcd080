#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/checksums.h"
#include "core/log.h"
#include "devices/device_types.h"
#include "format/layout.h"
#include "runtime/per_format.h"

namespace weir::devices {
namespace {

constexpr std::string_view checksum_name = "crc32c";
/// This many corrupt frames are named in the log at once, and then one more each second.
constexpr int most_lines = 1000;
constexpr Duration line_interval = 1s;

/// Where a format keeps the checksum of the bytes after its header.
struct Checksum {
    format::Format format;
    std::size_t header;
    std::optional<format::Field> field;

    static Checksum of(const format::Format& format) {
        const format::Field* field = format.field(checksum_name);
        const bool usable = field != nullptr && field->width() == 32;
        return {format, format.header(), usable ? std::optional(*field) : std::nullopt};
    }

    /// A frame that cannot be checked does not pass.
    bool holds(ByteView frame) const {
        return field && frame.size() >= header && field->read(frame.data()) == crc32c(frame.subspan(header));
    }
};

/// The header's source fields and counter, as " (fec=2, sequence 17)", or nothing.
std::string identity_text(const format::Format& format, ByteView frame) {
    if (frame.size() < format.header()) {
        return "";
    }
    std::vector<std::string> parts;
    for (const std::string& name : format.source_names()) {
        if (const format::Field* field = format.field(name)) {
            parts.push_back(fmt::format("{}={}", name, field->read(frame.data())));
        }
    }
    if (const std::optional<format::Sequence>& sequence = format.layout().sequence;
        sequence && sequence->is_in(frame)) {
        parts.push_back(
            fmt::format("sequence {}", static_cast<std::uint64_t>(sequence->counter.read(frame.data()))));
    }
    return parts.empty() ? "" : fmt::format(" ({})", fmt::join(parts, ", "));
}

class Verify final : public runtime::Stage {
public:
    void process(const transport::Batch& batch, runtime::Verdict& verdict) override {
        const Checksum& checksum = checksums_.of(batch.stream());
        for (std::uint32_t index = 0; index < batch.size(); ++index) {
            if (!checksum.holds(batch.frame(index))) {
                verdict.mark_corrupt();
                name_frame(batch, index, checksum.format);
            }
        }
        verdict.keep(0, batch.size());
    }

private:
    /// The limit on lines keeps a board that spoils every frame from slowing the stage or filling the log.
    void name_frame(const transport::Batch& batch, std::uint32_t index, const format::Format& format) {
        const Instant time = now();
        next_line_ = std::max(next_line_, time - most_lines * line_interval);
        if (next_line_ >= time) {
            ++unnamed_;
            return;
        }
        next_line_ += line_interval;
        const std::uint64_t unnamed = std::exchange(unnamed_, 0);
        log_warning("frame {} of '{}'{} is corrupt: its checksum is wrong{}", batch.first() + index,
                    batch.stream().device, identity_text(format, batch.frame(index)),
                    unnamed != 0 ? fmt::format("; so are {} more since the last such line", unnamed) : "");
    }

    runtime::PerFormat<Checksum> checksums_{Checksum::of};
    Instant next_line_ = now() - most_lines * line_interval;
    std::uint64_t unnamed_ = 0;
};

void check_verify(const Value& options, std::span<const runtime::Upstream> upstream) {
    for (const runtime::Upstream& readout : upstream) {
        if (!Checksum::of(readout.format).field) {
            options.fail(fmt::format(
                "verify cannot check the frames of '{}': their format has no 32-bit field '{}', as 'sim' has",
                readout.device, checksum_name));
        }
    }
}

}  // namespace

const runtime::DeviceType& verify_type() {
    static const runtime::DeviceType type{
        .name = "verify",
        .summary = "Counts the frames whose CRC-32C is wrong as corrupt, and keeps them all.",
        .output_optional = true,
        .check = check_verify,
        .make_stage = [](const runtime::DeviceContext&) -> std::unique_ptr<runtime::Stage> {
            return std::make_unique<Verify>();
        },
        .forwards_all = true,
    };
    return type;
}

}  // namespace weir::devices
