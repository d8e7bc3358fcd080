#include "devices/loop/launch.h"

#include "devices/collector/collector_loop.h"
#include "devices/loop/sink_loop.h"
#include "devices/loop/stage_loop.h"
#include "devices/readout/readout_loop.h"

namespace weir {

void run_device(Launch& launch) {
    if (launch.type.run != nullptr) {
        launch.type.run(launch);
    } else if (launch.collector != nullptr) {
        CollectorLoop(launch).run();
    } else if (launch.plan != nullptr) {
        ReadoutLoop(launch).run();
    } else if (launch.type.make_sink != nullptr) {
        SinkLoop(launch).run();
    } else {
        StageLoop(launch).run();
    }
}

}  // namespace weir
