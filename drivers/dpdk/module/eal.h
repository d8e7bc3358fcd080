#pragma once

#include <string>

#include "drivers/dpdk/settings.h"

namespace weir::drivers {

/// DPDK's runtime. A process can have one, once, and all else of DPDK must go before it does.
class Eal {
public:
    /// Throws Error with the cause and the cure. `pool` is the size of the readout's, for advice.
    Eal(const DpdkSettings& settings, ByteCount pool);
    Eal(const Eal&) = delete;
    Eal& operator=(const Eal&) = delete;
    ~Eal();
};

/// Throws Error("WHAT: CAUSE. CURE") for DPDK's error number of either sign. Where DPDK's log shows a lack of
/// lockable memory or a shared IOMMU group, the cure is the one for that.
[[noreturn]] void throw_dpdk(std::string_view what, int code, std::string_view cure = "");

}  // namespace weir::drivers
