#include "runtime/process_context.h"

#include "runtime/holding/holding_loop.h"
#include "runtime/sink_loop.h"

namespace weir::runtime {

const transport::Pool& ProcessContext::pool() {
    if (!resident->pool) {
        resident->pool = transport::make_pool(name(), plan->memory());
    }
    return resident->pool;
}

void run_device(ProcessContext& process) {
    switch (process.type.kind) {
        case DeviceKind::stage:
            run_stage(process);
            break;
        case DeviceKind::holding_stage:
            HoldingLoop(process).run();
            break;
        case DeviceKind::sink:
            SinkLoop(process).run();
            break;
        case DeviceKind::source:
        case DeviceKind::service:
            process.type.run(process);
            break;
    }
}

}  // namespace weir::runtime
