#include "devices/device_types.h"
#include "devices/stages/keep_all.h"

namespace weir::devices {

const runtime::DeviceType& discard_type() {
    // What a stage with no output keeps counts as delivered, so this sink needs no Sink.
    static const runtime::DeviceType type{
        .name = "discard",
        .summary = "Counts frames as delivered and stores nothing.",
        .role = Role::sink,
        .make_stage = make_keep_all,
        .takes_packed = true,
    };
    return type;
}

}  // namespace weir::devices
