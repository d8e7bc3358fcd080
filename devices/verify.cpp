#include <fmt/core.h>

#include "core/crc32c.h"
#include "devices/device_types.h"
#include "devices/per_format.h"

namespace weir {
namespace {

constexpr std::string_view checksum_name = "crc32c";

/// Where a format keeps the checksum of the bytes after its header.
struct Checksum {
    std::size_t header;
    std::optional<Field> field;

    static Checksum of(const Format& format) {
        const Field* field = format.field(checksum_name);
        const bool usable = field != nullptr && field->width() == 32;
        return {format.header(), usable ? std::optional(*field) : std::nullopt};
    }

    /// A frame that cannot be checked does not pass.
    bool holds(ByteView frame) const {
        return field && frame.size() >= header && field->read(frame.data()) == crc32c(frame.subspan(header));
    }
};

class Verify final : public Stage {
public:
    void process(const Batch& batch, Verdict& verdict) override {
        const Checksum& checksum = checksums_.of(batch.stream());
        for (std::uint32_t index = 0; index < batch.size(); ++index) {
            if (!checksum.holds(batch.frame(index))) {
                verdict.mark_corrupt();
            }
        }
        verdict.keep(0, batch.size());
    }

private:
    PerFormat<Checksum> checksums_{Checksum::of};
};

void check(const Value& options, std::span<const Upstream> upstream) {
    for (const Upstream& readout : upstream) {
        if (!Checksum::of(readout.format).field) {
            options.fail(fmt::format(
                "verify cannot check the frames of '{}': their format has no 32-bit field '{}', as 'sim' has",
                readout.device, checksum_name));
        }
    }
}

}  // namespace

const DeviceType& verify_type() {
    static const DeviceType type{
        .name = "verify",
        .summary = "Counts the frames whose CRC-32C is wrong as corrupt, and keeps them all.",
        .output_optional = true,
        .check = check,
        .make_stage = [](const DeviceContext&) -> std::unique_ptr<Stage> {
            return std::make_unique<Verify>();
        },
    };
    return type;
}

}  // namespace weir
