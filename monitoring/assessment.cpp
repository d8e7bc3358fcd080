#include "monitoring/assessment.h"

#include "monitoring/ledger.h"

namespace weir {

Assessment assess(const NodeStatus& status) {
    const Ledger ledger = make_ledger(status);
    Assessment result;
    for (std::size_t i = 0; i < status.devices.size(); ++i) {
        const std::string& name = status.topology.devices[i].name;
        const DeviceFlow& flow = ledger.devices[i];
        for (const Drops& drops : flow.dropped) {
            result.add({name, std::string(drops.reason), drops.frames - drops.by_choice, LossEffect::failed});
            result.add({name, std::string(drops.reason), drops.by_choice, LossEffect::chosen});
        }
        result.add({name, "dead_lettered", flow.dead_lettered, LossEffect::failed});
        result.add({name, "corrupt", flow.corrupt, LossEffect::degraded});
        result.add({name, "filtered", flow.filtered, LossEffect::chosen});
        for (const CounterReading& counter : status.devices[i].counters) {
            for (const LossKind& kind : loss_kinds()) {
                if (kind.origin == LossKind::Origin::counter && kind.name == counter.name) {
                    result.add({name, counter.name, counter.value, kind.effect});
                }
            }
        }
    }
    if (!status.errors.empty() || !ledger.balanced()) {
        result.quality = Quality::failed;
    }
    return result;
}

}  // namespace weir
