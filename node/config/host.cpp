#include "node/config/host.h"

#include <fmt/core.h>
#include <grp.h>

#include <algorithm>
#include <bitset>
#include <fstream>

#include "core/endpoint.h"
#include "core/options/make_value.h"
#include "core/options/units.h"
#include "core/text.h"
#include "transport/channel/zeromq/curve_keys.h"

namespace weir::node {
namespace {

std::string first_word(const std::string& path) {
    std::string word;
    std::ifstream(path) >> word;
    return word;
}

/// The number after `key` in a file such as /proc/meminfo, or the file's own number when `key` is empty.
std::optional<std::uint64_t> read_number(const std::string& path, std::string_view key = {}) {
    std::ifstream file(path);
    for (std::string word; word != key && file >> word;) {
    }
    std::uint64_t number = 0;
    return file >> number ? std::optional(number) : std::nullopt;
}

/// The names that one version of cgroups gives its files.
struct CgroupFiles {
    std::string mount;
    std::string limit;
    std::string usage;
    std::string stat_prefix;
};

/// What the limits of a group and of those above it leave. The kernel gives up cached files on demand.
ByteCount cgroup_room(const CgroupFiles& files, std::string group) {
    ByteCount room = UINT64_MAX;
    while (true) {
        const std::string folder = files.mount + group + "/";
        if (const auto limit = read_number(folder + files.limit)) {
            const std::string stat = folder + "memory.stat";
            const ByteCount cache = read_number(stat, files.stat_prefix + "inactive_file").value_or(0) +
                                    read_number(stat, files.stat_prefix + "active_file").value_or(0);
            const ByteCount used = std::max(read_number(folder + files.usage).value_or(0), cache) - cache;
            room = std::min(room, *limit - std::min(*limit, used));
        }
        const std::size_t slash = group.rfind('/');
        if (slash == std::string::npos) {
            return room;
        }
        group.erase(slash);
    }
}

ByteCount available_memory(const std::string& root) {
    const std::string meminfo = root + "/proc/meminfo";
    const auto free_kib = read_number(meminfo, "MemAvailable:");
    ByteCount memory = free_kib ? *free_kib * kib : UINT64_MAX;
    const CgroupFiles v1{root + "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
                         "total_"};
    const CgroupFiles v2{root + "/sys/fs/cgroup", "memory.max", "memory.current", ""};
    std::ifstream groups(root + "/proc/self/cgroup");
    for (std::string line; std::getline(groups, line);) {
        const bool unified = line.starts_with("0::");
        if (unified || line.find(":memory:") != std::string::npos) {
            const std::string group = line.substr(line.find(':', line.find(':') + 1) + 1);
            memory = std::min(memory, cgroup_room(unified ? v2 : v1, group));
        }
    }
    // Pools take huge pages first, which neither figure counts.
    const ByteCount huge = read_number(meminfo, "HugePages_Free:").value_or(0) *
                           read_number(meminfo, "Hugepagesize:").value_or(0) * kib;
    return memory + std::min(huge, UINT64_MAX - memory);
}

std::vector<unsigned> read_online(const std::string& path) {
    const std::string list = first_word(path);
    return list.empty() ? std::vector<unsigned>() : read_cpu_list(list);
}

void check_present(unsigned wanted, const std::vector<unsigned>& present, const Value& value,
                   std::string_view what) {
    // Where /sys is hidden, only the attempt can tell.
    if (!present.empty() && !std::binary_search(present.begin(), present.end(), wanted)) {
        value.fail(fmt::format("this host has no {} {}: it has {} online, of which the highest is {}", what,
                               wanted, present.size(), present.back()));
    }
}

void check_memory(const NodeConfig& config, ByteCount available) {
    const MemoryNeeds needs = memory_needs(config);
    if (needs.total() <= available) {
        return;
    }
    if (needs.lossy_links > needs.pools) {
        config.document["links"].fail(fmt::format(
            "the buffers of the lossy links make the node need {}, but the memory available is {}",
            size_text(needs.total()), size_text(available)));
    }
    const DeviceConfig& largest = *std::ranges::max_element(config.devices, {}, &DeviceConfig::memory);
    const auto refuse = [&](std::string_view what, const Value& size, std::string_view cure) {
        (size.is_null() ? largest.options : size)
            .fail(fmt::format("the {} of device {} is larger than the memory available: it takes {} with its "
                              "tables and the whole node {}, but only {} is available. {}",
                              what, in_quotes(largest.name), size_text(largest.memory()),
                              size_text(needs.total()), size_text(available), cure));
    };
    if (largest.readout) {
        refuse("pool", largest.options["pool"]["size"], "Lower pool.size");
    } else if (largest.holding && largest.holding->buffer > largest.holding->pool.memory()) {
        refuse("buffer", largest.options["buffer"], "Lower its buffer, or what must wait in it");
    } else {
        refuse("pool", largest.options, "Its size follows from the longest frame that the device can make");
    }
}

}  // namespace

std::optional<gid_t> control_group(const NodeConfig& config) {
    const Value& name = config.document["control"]["group"];
    if (name.is_null()) {
        return std::nullopt;
    }
    const group* found = ::getgrnam(name.as_text().c_str());
    if (found == nullptr) {
        name.fail("this host has no group " + name.describe());
    }
    return found->gr_gid;
}

std::optional<transport::SocketConfig> remote_control_socket(const NodeConfig& config) {
    const Value& control = config.document["control"];
    if (control["listen"].is_null() != control["curve"].is_null()) {
        control.fail("control from other hosts needs both 'listen' and 'curve'");
    }
    if (control["listen"].is_null()) {
        return std::nullopt;
    }
    const Endpoint listen = parse_endpoint(control["listen"]);
    transport::SocketConfig socket{
        .channel = "control",
        .type = transport::SocketType::router,
        .addresses = {{.binds = true, .name = listen.host.empty() ? "*" : listen.host, .port = listen.port}},
        .keys = control};
    transport::zeromq::check_curve(socket);
    return socket;
}

Host Host::read(const std::string& root) {
    Host host{.memory = available_memory(root),
              .cpus = read_online(root + "/sys/devices/system/cpu/online"),
              .numa_nodes = read_online(root + "/sys/devices/system/node/online")};
    if (host.numa_nodes.empty() && !host.cpus.empty()) {
        // A kernel that was built without NUMA.
        host.numa_nodes = {0};
    }
    return host;
}

void check_host(const NodeConfig& config, const Host& host) {
    for (const DeviceConfig& device : config.devices) {
        for (const unsigned cpu : device.cpus) {
            check_present(cpu, host.cpus, device.options["cpus"], "CPU");
        }
        if (device.numa) {
            check_present(*device.numa, host.numa_nodes, device.options["numa"], "NUMA node");
        }
        for (const transport::SocketConfig& socket : device.channels.sockets) {
            transport::zeromq::read_curve_keys(socket);
        }
    }
    check_memory(config, host.memory);
    control_group(config);
    if (const std::optional<transport::SocketConfig> socket = remote_control_socket(config)) {
        transport::zeromq::read_curve_keys(*socket);
    }
}

std::vector<unsigned> read_cpu_list(const Value& list) {
    constexpr unsigned max_cpus = 8192;
    std::bitset<max_cpus> chosen;
    for (const Value& item : list.items()) {
        const auto number = [&item](std::string_view text) {
            Value value = placed(text, item.place());
            return value.as_count();
        };
        const std::string text = item.as_text();
        for (const std::string_view range : split(text, ',')) {
            const std::vector<std::string_view> ends = split(range, '-');
            if (ends.size() > 2 || ends.front().empty() || ends.back().empty() ||
                number(ends.front()) > number(ends.back())) {
                item.fail("expected a CPU or a range such as 2-5, but found " + item.describe());
            }
            const std::uint64_t last = number(ends.back());
            if (last >= max_cpus) {
                item.fail(fmt::format("there is no CPU {}", last));
            }
            for (std::uint64_t cpu = number(ends.front()); cpu <= last; ++cpu) {
                chosen.set(cpu);
            }
        }
    }
    std::vector<unsigned> cpus;
    for (unsigned cpu = 0; cpu < max_cpus; ++cpu) {
        if (chosen[cpu]) {
            cpus.push_back(cpu);
        }
    }
    return cpus;
}

}  // namespace weir::node
