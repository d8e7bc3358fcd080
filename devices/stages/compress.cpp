#include <fmt/core.h>

#include <algorithm>

#include "devices/device_types.h"
#include "recording/codec.h"

namespace weir::devices {
namespace {

recording::Codec codec_of(const Value& options) {
    return options["codec"].as_text() == "zstd" ? recording::Codec::zstd : recording::Codec::lz4;
}

ByteCount largest_batch(std::span<const runtime::Upstream> upstream) {
    return upstream.empty() ? 0 : std::ranges::max(upstream, {}, &runtime::Upstream::slot_size).slot_size;
}

class Compress final : public runtime::Stage {
public:
    explicit Compress(const runtime::DeviceContext& context)
        : codec_(codec_of(context.options)),
          compressor_(codec_, static_cast<int>(context.options["level"].as_count()),
                      largest_batch(context.upstream)),
          plain_bytes_(context.counters.get("plain_bytes", "Bytes of frames that came in, resends too")),
          packed_bytes_(context.counters.get("packed_bytes", "Bytes that went on for them")),
          incompressible_(context.counters.get("incompressible",
                                               "Frames that went on plain, as their batch did not shrink")) {}

    void process(const transport::Batch& batch, runtime::Verdict& verdict) override {
        const std::size_t size = compressor_.compress(verdict.room(compressor_.load(batch)));
        if (size != 0) {
            verdict.pack(batch.size(), {size, compressor_.longest(), static_cast<std::uint32_t>(codec_)});
        } else {
            verdict.keep(0, batch.size());
            incompressible_.add(batch.size());
        }
        plain_bytes_.add(batch.bytes());
        packed_bytes_.add(size != 0 ? size : batch.bytes());
    }

private:
    recording::Codec codec_;
    recording::BatchCompressor compressor_;
    Counter& plain_bytes_;
    Counter& packed_bytes_;
    Counter& incompressible_;
};

void check_compress(const Value& options, std::span<const runtime::Upstream> /*upstream*/) {
    const auto highest =
        static_cast<std::uint64_t>(recording::BatchCompressor::highest_level(codec_of(options)));
    if (options["level"].as_count() > highest) {
        options["level"].fail(fmt::format("the 'level' of {} is from 1 to {}, not {}",
                                          options["codec"].as_text(), highest, options["level"].as_count()));
    }
}

}  // namespace

const runtime::DeviceType& compress_type() {
    static const runtime::DeviceType type{
        .name = "compress",
        .summary = "Compresses frames for a recorder. Whatever reads the recording undoes it.",
        .schema = {{.name = "codec",
                    .kind = OptionKind::choice,
                    .help = "lz4 is the faster, and zstd makes smaller files.",
                    .fallback = "lz4",
                    .choices = {"lz4", "zstd"}},
                   {.name = "level",
                    .kind = OptionKind::count,
                    .help = "Higher is smaller and slower: up to 12 for lz4, and 19 for zstd.",
                    .fallback = "1",
                    .least = 1}},
        .check = check_compress,
        .make_stage = [](const runtime::DeviceContext& context) -> std::unique_ptr<runtime::Stage> {
            return std::make_unique<Compress>(context);
        },
        .product =
            [](const Value&, std::span<const runtime::Upstream>) {
                return runtime::Product{runtime::Product::Kind::packed};
            },
    };
    return type;
}

}  // namespace weir::devices
