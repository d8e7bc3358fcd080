#include "readout/readout_loop.h"

namespace weir::readout {

const runtime::DeviceType& readout_type() {
    static const runtime::DeviceType type{
        .name = "readout",
        .summary = "Takes a board's data into shared memory and finds its frames.",
        .kind = runtime::DeviceKind::source,
        .schema =
            {
                {.name = "driver",
                 .kind = OptionKind::any,
                 .help =
                     "How the board is reached: `type` names a driver, and the other keys are that driver's.",
                 .required = true},
                {.name = "format",
                 .kind = OptionKind::any,
                 .help = "A name from `formats`, a preset, or a description. Without it, the driver's own or "
                         "`raw`."},
                {.name = "registers",
                 .kind = OptionKind::any,
                 .help = "The board's registers, and what to do with them: see [Registers](#registers)."},
                {.name = "pool",
                 .kind = OptionKind::section,
                 .help = "The shared memory that holds frames until every branch has finished with them.",
                 .keys =
                     {
                         {.name = "size",
                          .kind = OptionKind::size,
                          .help = "All slots together. By default 64 MiB, or 8 slots if that is more.",
                          .most = 1024 * 1024 * gib},
                         {.name = "slot",
                          .kind = OptionKind::size,
                          .help = "One slot, which no frame may exceed. By default 1 MiB, or what the frames "
                                  "need.",
                          .least = 1,
                          .most = gib},
                     }},
                {.name = "latency",
                 .kind = OptionKind::duration,
                 .help = "The longest that a frame waits for others before it is sent on.",
                 .fallback = "1 ms"},
            },
        .run = [](runtime::ProcessContext& process) { ReadoutLoop(process).run(); },
    };
    return type;
}

}  // namespace weir::readout
