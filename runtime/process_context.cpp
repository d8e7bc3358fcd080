#include "runtime/process_context.h"

#include "runtime/holding/holding_loop.h"
#include "runtime/sink_loop.h"
#include "runtime/stage_loop.h"

namespace weir::runtime {

void run_device(ProcessContext& process) {
    if (process.type.run != nullptr) {
        process.type.run(process);
    } else if (process.collector != nullptr) {
        HoldingLoop(process).run();
    } else if (process.type.make_sink != nullptr) {
        SinkLoop(process).run();
    } else {
        StageLoop(process).run();
    }
}

}  // namespace weir::runtime
