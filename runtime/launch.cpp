#include "runtime/launch.h"

#include "runtime/holding/collector_loop.h"
#include "runtime/sink_loop.h"
#include "runtime/stage_loop.h"

namespace weir {

void run_device(Launch& launch) {
    if (launch.type.run != nullptr) {
        launch.type.run(launch);
    } else if (launch.collector != nullptr) {
        CollectorLoop(launch).run();
    } else if (launch.type.make_sink != nullptr) {
        SinkLoop(launch).run();
    } else {
        StageLoop(launch).run();
    }
}

}  // namespace weir
