#include "devices/device_types.h"
#include "devices/stages/keep_all.h"

namespace weir::devices {

const runtime::DeviceType& relay_type() {
    static const runtime::DeviceType type{
        .name = "relay",
        .summary = "Forwards every frame without reading it.",
        .make_stage = make_keep_all,
        .takes_packed = true,
        .forwards_all = true,
    };
    return type;
}

}  // namespace weir::devices
