#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/endpoint.h"
#include "core/module.h"
#include "readout/board.h"

namespace weir::readout {

/// How bad a finding is.
enum class Level {
    ok,
    /// The run may be slower, or the harm depends on something that cannot be seen from here.
    warning,
    /// It would stop a run, or lose its data.
    problem
};

/// One line of `weir doctor`.
struct Finding {
    Level level = Level::ok;
    /// Its subject, such as "memlock". Scripts go by this.
    std::string_view check;
    /// Empty for the node as a whole.
    std::string device;
    std::string text;
    /// A shell command that mends it.
    std::string fix;
    /// A command that shows more, for a finding that no command can mend.
    std::string look;
};

using Findings = std::vector<Finding>;

/// A readout that `weir doctor` checks.
struct CheckedReadout {
    const std::string& device;
    /// The `driver` map, after its schema.
    const Value& options;
    const format::Format& format;
    /// Makes the `weir run` command that sets one more key of the readout, such as "driver.mtu".
    std::function<std::string(std::string_view key, std::string_view value)> run_with;
};

/// A port that a process binds.
struct PortUse {
    Endpoint endpoint;
    bool udp = false;
    /// Listeners to multicast groups can share a port.
    bool multicast = false;
    /// The one interface that the socket is tied to, if any.
    std::string interface;
};

/// What a board takes from the host. `weir doctor` adds it to the rest of the node's use, and checks the sum.
struct HostUse {
    const ModuleName* module = nullptr;
    std::optional<PortUse> port;
    /// The sysfs folder of the card, which tells its NUMA node.
    std::string card;
    /// The network interface that all its data arrives on, which tells its NUMA node and its line rate.
    std::string interface;

    /// The huge pages that the driver takes besides the pool.
    ByteCount huge_pages = 0;
    /// If the driver fails without them, a sentence that says so.
    std::string_view without_huge_pages;
    /// If set, the driver locks the pool and this much more for DMA.
    std::optional<ByteCount> locked;
    /// Whether the driver raises its soft limit on locked memory to the hard limit.
    bool raises_lock_limit = false;

    /// What the board sends, where its options say so. A size or a rate of 0 is unknown.
    std::uint64_t frames = UINT64_MAX;
    ByteCount frame_size = 0;
    double frames_per_second = 0;
    double bytes_per_second = 0;
};

/// A part of `weir list`. Drivers that give the same key share it.
struct ListSection {
    /// Its key in the JSON output.
    std::string_view key;
    std::string_view heading;
    /// Sections are printed from the lowest rank to the highest.
    int rank = 100;
};

/// A key of the driver, with the YAML that `weir init` writes as its value.
struct StartingKey {
    std::string_view name;
    std::string value;
};

/// A flag `--KEY` of `weir init`. Its path becomes the value of the driver's KEY, in place of the starting
/// keys.
struct StartingFlag {
    std::string_view name;
    /// For help: what the flag is for, and a word for its value.
    std::string_view help;
    std::string_view value;
    /// If the flag is required, the words that say what is missing without it.
    std::string_view required_as;
};

/// What a driver tells the commands about itself, so that they need not know it. Every part is optional.
/// No function here may change the host, start a board or send to one.
struct DriverDescription {
    /// For `weir init`.
    std::vector<StartingKey> starting_keys;
    StartingFlag starting_flag;
    /// The preset of the frames that the driver generates with its starting keys, if it generates any.
    std::string_view generated_format;

    /// For `weir list`: returns a list with a map for each board that the host has. A map holds a `title` for
    /// people, any facts, perhaps a `note`, and under `yaml` the `driver` key that selects the board, or
    /// null. With `all`, the list also has devices that are unlikely to be boards.
    Value (*list)(bool all) = nullptr;
    ListSection section;

    /// For `weir doctor`. Options have been through the schema and DriverType::needs.
    HostUse (*host_use)(const Value& options) = nullptr;
    /// Checks that the board is there, and that this user may open it.
    void (*check_board)(const CheckedReadout& board, Findings& findings) = nullptr;
    /// Checks a limit that all the node's boards of this driver share. It is called once, if there are any.
    void (*check_shared)(std::span<const CheckedReadout> boards, Findings& findings) = nullptr;
    /// Checks the network between the board and the readout.
    void (*check_network)(const CheckedReadout& board, Findings& findings) = nullptr;

    /// For `--replay`: the UDP port to take from a capture, or null. A driver with a key `udp_port` needs no
    /// such function. The options are as the user wrote them.
    Value (*udp_port)(const Value& options) = nullptr;
};

/// The driver's description, or an empty one.
inline const DriverDescription& description_of(const DriverType& driver) {
    static const DriverDescription empty;
    return driver.description != nullptr ? *driver.description : empty;
}

}  // namespace weir::readout
