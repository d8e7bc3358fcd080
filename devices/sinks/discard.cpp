#include "devices/device_types.h"
#include "runtime/sink.h"

namespace weir::devices {
namespace {

class Discard final : public runtime::Sink {
public:
    explicit Discard(const runtime::DeviceContext& /*context*/) {}

    void write(const transport::Batch& /*batch*/) override {}
};

}  // namespace

const runtime::DeviceType& discard_type() {
    static const runtime::DeviceType type{
        .name = "discard",
        .summary = "Counts frames as delivered and stores nothing.",
        .kind = runtime::DeviceKind::sink,
        .make_sink = runtime::make_sink<Discard>,
        .takes_packed = true,
    };
    return type;
}

}  // namespace weir::devices
