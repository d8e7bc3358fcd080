#include "drivers/udp/kernel_drops.h"

#include <algorithm>

#include "core/log.h"

namespace weir {

KernelDrops::KernelDrops(const UdpSocket& socket, State& state, NamedCounters& counters)
    : socket_(socket),
      state_(state),
      drops_(counters.get("kernel_drops",
                          "Datagrams that the kernel dropped: a full socket buffer, or a bad checksum")),
      trailing_(counters.get("trailing_drops", "The kernel drops that no datagram has followed yet",
                             CounterKind::gauge)) {
    if (!state.has_baseline) {
        state.baseline = state.followed = socket.drops();
        state.has_baseline = true;
    }
}

void KernelDrops::count() {
    const std::uint32_t total = socket_.drops();
    // The counter itself says how much has been counted, so a death at any line counts nothing twice.
    const std::uint32_t uncounted = total - state_.baseline - static_cast<std::uint32_t>(drops_.get());
    if (uncounted != 0 && drops_.get() == 0) {
        log_warning(
            "the kernel is dropping datagrams: raise the driver's `buffer`, or give the readout a core of "
            "its own with `cpus`");
    }
    trailing_.set(std::min<std::uint64_t>(total - state_.followed, drops_.get() + uncounted));
    drops_.add(uncounted);
}

}  // namespace weir
