#include "drivers/dpdk/dpdk.h"

#include "core/module.h"
#include "drivers/dpdk/settings.h"

namespace weir::drivers {
namespace {

readout::BoardNeeds needs(const Value& options, const std::string& /*device*/) {
    const DpdkSettings settings(options);
    // The usual pool has room for this much. Asking for less would only forbid small pools, which get copies.
    constexpr ByteCount usual_share = 30 * mib;
    const ByteCount buffers = settings.zero_copy ? 2 * settings.reserve() * settings.buffer_size() : 0;
    return {.can_wait = settings.plays_file(),
            .resumes = settings.file_ends(),
            .borrowed_slots = buffers > usual_share ? buffers / mib + 1 : 0,
            .prompt_bytes = 64 * kib};
}

std::unique_ptr<readout::Board> open(const readout::BoardContext& context) {
    return load_module<DpdkModule>(dpdk_module).open(context);
}

}  // namespace

const readout::DriverType& dpdk_driver() {
    static const readout::DriverType type{
        .name = "dpdk",
        .summary = "Receives a board's datagrams from a NIC that DPDK drives, past the kernel.",
        .schema = {{.name = "nic",
                    .help = "A PCI address such as `0000:3b:00.0`, or the name of a `--vdev`. It may be left "
                            "out when DPDK finds only one."},
                   {.name = "eal",
                    .help = "Arguments for DPDK's EAL. weir adds those for cores, memory and devices that "
                            "they leave open.",
                    .many = true},
                   {.name = "udp_port",
                    .kind = OptionKind::count,
                    .help = "The ports that the board sends to. Without it, every datagram is taken.",
                    .many = true,
                    .least = 1,
                    .most = 65535},
                   {.name = "ip",
                    .help = "The IPv4 address that the board sends to. weir answers ARP for it, and ignores "
                            "datagrams to other hosts."},
                   {.name = "multicast", .help = "IPv4 groups to join.", .many = true},
                   {.name = "vlan",
                    .kind = OptionKind::count,
                    .help = "The one VLAN to receive and answer on. Without it, any tag or none is taken.",
                    .least = 1,
                    .most = 4094},
                   {.name = "promiscuous",
                    .kind = OptionKind::flag,
                    .help = "Takes packets to any MAC address. It is on unless there is an `ip`."},
                   {.name = "mtu",
                    .kind = OptionKind::count,
                    .help = "The longest IP packet: 9000 for jumbo frames.",
                    .fallback = "1500",
                    .least = 576,
                    .most = 16000},
                   {.name = "queues",
                    .kind = OptionKind::count,
                    .help = "Receive queues, over which the NIC spreads boards by their IP addresses.",
                    .fallback = "1",
                    .least = 1,
                    .most = 16},
                   {.name = "descriptors",
                    .kind = OptionKind::count,
                    .help = "The packets that each queue holds while the readout is busy: a power of two.",
                    .fallback = "1024",
                    .least = 64,
                    .most = 32768},
                   {.name = "zero_copy",
                    .kind = OptionKind::flag,
                    .help = "Lets the NIC write into the pool where it can.",
                    .fallback = "true"},
                   {.name = "idle_sleep",
                    .kind = OptionKind::duration,
                    .help = "The longest sleep between polls while nothing flows. `0 s` polls without a "
                            "break, and takes a whole core.",
                    .fallback = "200 us",
                    .most = 100'000'000}},
        .needs = needs,
        .open = open,
        .description = &dpdk_description(),
    };
    return type;
}

}  // namespace weir::drivers
