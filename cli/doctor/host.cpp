#include <fmt/core.h>
#include <net/if.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "cli/doctor/checks.h"
#include "core/endpoint.h"
#include "core/error.h"
#include "core/fd.h"
#include "core/module.h"
#include "core/options/units.h"
#include "core/shell.h"
#include "core/text.h"
#include "devices/device_types.h"
#include "node/config/host.h"

namespace weir::cli::doctor {
namespace {

constexpr ModuleName hdf5{"hdf5", "libhdf5-dev", "libhdf5-103-1"};

Finding module_finding(const node::DeviceConfig& device, const ModuleName& module) {
    try {
        load_module_entry(module);
        return {Level::ok, "module", device.name, fmt::format("the {} module loads", module.name)};
    } catch (const Error& error) {
        const std::string folder = module_folder();
        const std::string fix =
            folder == "/usr/lib/weir"
                ? fmt::format("sudo apt-get install --reinstall weir-{}", module.name)
                : fmt::format("sudo apt-get install {}  # then build weir again", module.build_packages);
        return {Level::problem, "module", device.name, error.what(), fix};
    }
}

bool is_program(const std::string& path) {
    std::error_code unreadable;
    return std::filesystem::is_regular_file(path, unreadable) && ::access(path.c_str(), X_OK) == 0;
}

/// The command runs in `folder`.
Finding program_finding(const node::DeviceConfig& device, const std::string& name,
                        const std::string& folder) {
    const bool is_path = name.find('/') != std::string::npos;
    const char* search = std::getenv("PATH");
    const auto has_it = [&](std::string_view each) {
        return is_program(absolute_path(each, folder) + "/" + name);
    };
    const std::string path = absolute_path(name, folder);
    if (is_path ? is_program(path)
                : name == "weir" ||
                      std::ranges::any_of(split(search != nullptr ? search : "/bin:/usr/bin", ':'), has_it)) {
        return {Level::ok, "on_close", device.name, fmt::format("{} can be run", in_quotes(name))};
    }
    Finding finding{Level::problem, "on_close", device.name,
                    fmt::format("{} is no program{}, so the run would fail at its first finished file",
                                is_path ? path : in_quotes(name), is_path ? "" : " on PATH")};
    if (std::error_code unreadable; is_path && std::filesystem::is_regular_file(path, unreadable)) {
        finding.fix = "chmod +x " + shell_word(path);
    } else {
        finding.look = is_path ? "namei -l " + shell_word(path) : "printenv PATH";
    }
    return finding;
}

bool exports_hdf5(std::span<const Value> command) {
    return std::filesystem::path(command.front().as_text()).filename() == "weir" &&
           std::ranges::any_of(command, [](const Value& word) {
               return word.as_text() == "hdf5" || word.as_text() == "--to=hdf5";
           });
}

constexpr ByteCount huge_page = 2 * mib;

Finding huge_page_finding(const CheckContext& context) {
    ByteCount wanted = 0;
    std::string_view failure;
    for (const node::DeviceConfig& device : context.config.devices) {
        const readout::HostUse& use = context.use_of(device);
        wanted += round_up(device.memory(), huge_page) + use.huge_pages;
        failure = failure.empty() ? use.without_huge_pages : failure;
    }
    const ByteCount free = drivers::free_huge_memory();
    const std::string text =
        fmt::format("the node can use {}, and {} is free", size_text(wanted), size_text(free));
    if (free >= wanted) {
        return {Level::ok, "huge_pages", "", text};
    }
    const std::uint64_t pages = drivers::number_in("/proc/sys/vm/nr_hugepages").value_or(0) +
                                round_up(wanted - free, huge_page) / huge_page;
    // The pools are made first, so they may take the pages that a driver cannot do without.
    return {failure.empty() ? Level::warning : Level::problem, "huge_pages", "",
            fmt::format("{}. {}", text,
                        failure.empty() ? "Pools get huge pages only as far as the kernel finds room for them"
                                        : failure),
            fmt::format("sudo sysctl -w vm.nr_hugepages={}", pages)};
}

/// Memory that a card writes to by DMA is pinned, and counts against the memlock limit.
Finding memlock_finding(const node::DeviceConfig& device, ByteCount wanted, bool raises_limit) {
    rlimit limits{};
    ::getrlimit(RLIMIT_MEMLOCK, &limits);
    const ByteCount limit = raises_limit ? limits.rlim_max : limits.rlim_cur;
    if (limit >= wanted || drivers::may_lock_any_memory()) {
        return {Level::ok, "memlock", device.name, fmt::format("it may lock {} for DMA", size_text(wanted))};
    }
    return {Level::problem, "memlock", device.name,
            fmt::format("it must lock {} for DMA, but the limit is {}. To raise that for good, set `memlock` "
                        "in /etc/security/limits.conf, or LimitMEMLOCK=infinity in the service",
                        size_text(wanted), size_text(limit)),
            "sudo prlimit --memlock=unlimited --pid $$"};
}

/// The NUMA node that a board's card is plugged into, where sysfs tells.
std::optional<std::uint64_t> node_of_card(const readout::HostUse& use) {
    if (!use.card.empty()) {
        return drivers::number_in(use.card + "/numa_node");
    }
    return use.interface.empty()
               ? std::nullopt
               : drivers::number_in("/sys/class/net/" + use.interface + "/device/numa_node");
}

void check_placement(const CheckContext& context, const node::DeviceConfig& device, Findings& findings) {
    const std::optional<std::uint64_t> card = node_of_card(context.use_of(device));
    const std::optional<std::uint64_t> node = card ? card : std::optional<std::uint64_t>(device.numa);
    const std::string list =
        node ? drivers::first_line(fmt::format("/sys/devices/system/node/node{}/cpulist", *node)) : "";
    if (!node || list.empty()) {
        return;
    }
    const bool cpus_fit =
        device.cpus.empty() ? !card : std::ranges::includes(node::read_cpu_list(list), device.cpus);
    const std::string text = fmt::format("its {} is on NUMA node {}", card ? "card" : "memory", *node);
    if (cpus_fit && device.numa == node) {
        findings.push_back({Level::ok, "numa", device.name, text + ", and nothing ties it to another"});
        return;
    }
    std::string fix = cpus_fit ? context.run_command : context.run_with(device, "cpus", list);
    if (device.numa != node) {
        fix += " --set " + shell_word(fmt::format("devices.{}.numa={}", device.name, *node));
    }
    const char* astray = cpus_fit ? "memory is" : device.numa == node ? "CPUs are" : "CPUs and memory are";
    findings.push_back({Level::warning, "numa", device.name,
                        fmt::format("{}, but its {} not held to that node, which is slower", text, astray),
                        fix});
}

readout::CheckedReadout checked(const CheckContext& context, const node::DeviceConfig& device) {
    return {
        device.name, device.options["driver"], device.readout->format,
        [&](std::string_view key, std::string_view value) { return context.run_with(device, key, value); }};
}

const readout::DriverDescription& driver_of(const node::DeviceConfig& device) {
    static const readout::DriverDescription none;
    return device.has_board() ? description_of(*device.readout->driver) : none;
}

/// A port that the node will bind.
struct Claim : readout::PortUse {
    /// A device, or the key at the top of the file.
    std::string owner;
    /// Whether the node picks another port when this one is taken.
    bool movable = false;

    bool is_wildcard() const {
        return endpoint.host.empty() || endpoint.host == "0.0.0.0" || endpoint.host == "::";
    }
    bool collides_with(const Claim& other) const {
        return udp == other.udp && endpoint.port == other.endpoint.port && !(multicast && other.multicast) &&
               (interface.empty() || other.interface.empty() || interface == other.interface) &&
               (is_wildcard() || other.is_wildcard() || endpoint.host == other.endpoint.host);
    }
};

void add_claims(const CheckContext& context, const node::DeviceConfig& device, std::vector<Claim>& claims) {
    if (const auto& port = context.use_of(device).port) {
        claims.push_back({*port, device.name});
    }
    if (device.type->parse_address != nullptr) {
        claims.push_back({{device.type->parse_address(device.options["address"])}, device.name});
    }
    for (const transport::SocketConfig& socket : device.channels.sockets) {
        for (const transport::ChannelAddress& address : socket.addresses) {
            if (address.binds && address.scheme == transport::ChannelAddress::Scheme::tcp &&
                socket.transport == transport::Transport::zeromq) {
                const bool is_interface = ::if_nametoindex(address.name.c_str()) != 0;
                const readout::PortUse port{
                    .endpoint = {is_interface || address.name == "*" ? "0.0.0.0" : address.name,
                                 address.port},
                    .interface = is_interface ? address.name : ""};
                claims.push_back({port, device.name, socket.auto_bind});
            }
        }
    }
}

std::vector<Claim> claims_of(const CheckContext& context) {
    const node::NodeConfig& config = context.config;
    std::vector<Claim> claims;
    for (const node::DeviceConfig& device : config.devices) {
        add_claims(context, device, claims);
    }
    if (const Value& listen = config.document["control"]["listen"]; !listen.is_null()) {
        claims.push_back({{parse_endpoint(listen)}, "control"});
    }
    if (const auto& http = config.monitoring) {
        claims.push_back({{Endpoint{http->host, http->port}}, "monitoring", http->is_default});
    }
    return claims;
}

/// Binds for a moment, without listening or joining a group, and returns the errno value or 0.
int try_bind(Claim& claim) {
    const SocketAddress address = resolve(claim.endpoint);
    claim.multicast = claim.multicast || address.is_multicast();
    const Fd socket(::socket(address.family(), (claim.udp ? SOCK_DGRAM : SOCK_STREAM) | SOCK_CLOEXEC, 0));
    if (!socket) {
        return errno;
    }
    set_socket_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, !claim.udp || claim.multicast ? 1 : 0);
    if (const unsigned index = ::if_nametoindex(claim.interface.c_str()); index != 0) {
        set_socket_option(socket.get(), SOL_SOCKET, SO_BINDTOIFINDEX, static_cast<int>(index));
    }
    return ::bind(socket.get(), address.get(), address.size) == 0 ? 0 : errno;
}

Finding port_finding(Claim& claim, std::span<const Claim> earlier) {
    const std::uint16_t port = claim.endpoint.port;
    const std::string name = fmt::format("{} {}", claim.udp ? "UDP" : "TCP", claim.endpoint.text());
    Finding finding{Level::problem, "port", claim.owner};
    int cause = 0;
    try {
        cause = try_bind(claim);
    } catch (const Error& error) {
        return {Level::problem, "port", claim.owner, error.what(), "", "ip -brief address"};
    }
    const auto rival =
        std::ranges::find_if(earlier, [&](const Claim& other) { return claim.collides_with(other); });
    if (cause == EADDRINUSE) {
        finding.text = name + " is taken: stop the program that has it, which may be this node";
        finding.look = fmt::format("sudo ss -{}lpn sport = :{}", claim.udp ? 'u' : 't', port);
    } else if (cause == EACCES) {
        finding.text = name + " needs CAP_NET_BIND_SERVICE";
        finding.fix = fmt::format("sudo sysctl -w net.ipv4.ip_unprivileged_port_start={}", port);
    } else if (cause != 0) {
        finding.text =
            fmt::format("cannot bind {}: {}. It must be an address of this host", name, errno_text(cause));
        finding.look = "ip -brief address";
    } else if (port != 0 && rival != earlier.end()) {
        finding.text =
            fmt::format("{} binds {} too: give one of them another port", in_quotes(rival->owner), name);
    } else {
        return {Level::ok, "port", claim.owner, name + " is free"};
    }
    if (claim.movable && (cause == 0 || cause == EADDRINUSE)) {
        finding.level = Level::warning;
        finding.text = name + " is taken, so it will use another port";
    }
    return finding;
}

}  // namespace

void check_software(const CheckContext& context, Findings& findings) {
    for (const node::DeviceConfig& device : context.config.devices) {
        for (const ModuleName* module : {context.use_of(device).module, device.type->module}) {
            if (module != nullptr) {
                findings.push_back(module_finding(device, *module));
            }
        }
        if (const auto command = device.options["on_close"].items(); !command.empty()) {
            findings.push_back(program_finding(device, command.front().as_text(), context.config.folder));
            if (exports_hdf5(command)) {
                findings.push_back(module_finding(device, hdf5));
            }
        }
    }
}

void check_memory(const CheckContext& context, Findings& findings) {
    findings.push_back(huge_page_finding(context));
    for (const node::DeviceConfig& device : context.config.devices) {
        if (const readout::HostUse& use = context.use_of(device); use.locked) {
            findings.push_back(memlock_finding(device, device.memory() + *use.locked, use.raises_lock_limit));
        }
    }
}

void check_numa(const CheckContext& context, Findings& findings) {
    if (node::Host::read().numa_nodes.size() < 2) {
        findings.push_back({Level::ok, "numa", "", "this host shows a single NUMA node"});
        return;
    }
    for (const node::DeviceConfig& device : context.config.devices) {
        check_placement(context, device, findings);
    }
}

std::map<std::string, readout::HostUse> host_uses(const node::NodeConfig& config) {
    std::map<std::string, readout::HostUse> uses;
    for (const node::DeviceConfig& device : config.devices) {
        const auto host_use = driver_of(device).host_use;
        uses[device.name] = host_use != nullptr ? host_use(device.options["driver"]) : readout::HostUse();
    }
    return uses;
}

std::string CheckContext::run_with(const node::DeviceConfig& device, std::string_view key,
                                   std::string_view value) const {
    return run_command + " --set " + shell_word(fmt::format("devices.{}.{}={}", device.name, key, value));
}

void check_boards(const CheckContext& context, Findings& findings) {
    std::map<const readout::DriverType*, std::vector<readout::CheckedReadout>> sharing;
    for (const node::DeviceConfig& device : context.config.devices) {
        const readout::DriverDescription& driver = driver_of(device);
        if (driver.check_board != nullptr) {
            driver.check_board(checked(context, device), findings);
        }
        if (driver.check_shared != nullptr) {
            sharing[device.readout->driver].push_back(checked(context, device));
        }
        if (const Value& bar = device.options["registers"]["bus"]["path"]; !bar.is_null()) {
            findings.push_back(drivers::access_finding(device.name, bar.as_text(), R_OK | W_OK));
        }
    }
    for (const readout::DriverType* type : devices::all_driver_types()) {
        if (const auto found = sharing.find(type); found != sharing.end()) {
            description_of(*type).check_shared(found->second, findings);
        }
    }
}

void check_network(const CheckContext& context, Findings& findings) {
    for (const node::DeviceConfig& device : context.config.devices) {
        if (const auto check = driver_of(device).check_network; check != nullptr) {
            check(checked(context, device), findings);
        }
    }
}

void check_ports(const CheckContext& context, Findings& findings) {
    std::vector<Claim> claims = claims_of(context);
    for (std::size_t i = 0; i < claims.size(); ++i) {
        findings.push_back(port_finding(claims[i], std::span(claims).first(i)));
    }
}

}  // namespace weir::cli::doctor
