#include "devices/device_types.h"

namespace weir::devices {
namespace {

class Relay final : public runtime::Stage {
public:
    void process(const transport::Batch& batch, runtime::Verdict& verdict) override {
        verdict.keep(0, batch.size());
    }
};

}  // namespace

const runtime::DeviceType& relay_type() {
    static const runtime::DeviceType type{
        .name = "relay",
        .summary = "Forwards every frame without reading it.",
        .make_stage = [](const runtime::DeviceContext&) -> std::unique_ptr<runtime::Stage> {
            return std::make_unique<Relay>();
        },
        .takes_packed = true,
        .forwards_all = true,
    };
    return type;
}

}  // namespace weir::devices
