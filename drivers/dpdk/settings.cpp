#include "drivers/dpdk/settings.h"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "core/text.h"

namespace weir::drivers {
namespace {

constexpr std::size_t headroom = 128;
/// The Ethernet header, two VLAN tags and the CRC.
constexpr std::size_t link_overhead = 26;
/// What the kernel puts before a packet in a frame of a packet socket's ring, at most.
constexpr std::size_t ring_overhead = 96;

Ipv4Address read_address(const Value& value, bool group) {
    Ipv4Address address{};
    const bool valid = ::inet_pton(AF_INET, value.as_text().c_str(), address.data()) == 1;
    if (!valid || is_group(address) != group || address == Ipv4Address{}) {
        value.fail(fmt::format(
            "expected {}, not {}",
            group ? "a multicast group such as 239.1.2.3" : "an IPv4 address of one host, such as 10.0.0.3",
            value.describe()));
    }
    return address;
}

/// `3B:00.0` as sysfs and DPDK spell it, or nothing if it is no PCI address.
std::optional<std::string> full_pci_address(const std::string& text) {
    const std::string whole = std::ranges::count(text, ':') == 1 ? "0:" + text : text;
    unsigned domain = 0;
    unsigned bus = 0;
    unsigned device = 0;
    unsigned function = 0;
    char more = 0;
    if (std::sscanf(whole.c_str(), "%8x:%2x:%2x.%1x%c", &domain, &bus, &device, &function, &more) != 4) {
        return {};
    }
    return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", domain, bus, device, function);
}

std::string device_name(std::string_view arguments) {
    return std::string(split(arguments, ',').front());
}

}  // namespace

DpdkSettings::DpdkSettings(const Value& options)
    : mtu(options["mtu"].as_count()),
      queues(options["queues"].as_count()),
      descriptors(options["descriptors"].as_count()),
      zero_copy(options["zero_copy"].as_flag()),
      idle_sleep(options["idle_sleep"].as_duration()) {
    if (!std::has_single_bit(descriptors)) {
        options["descriptors"].fail(fmt::format("expected a power of two, such as {}, not {}",
                                                std::bit_ceil(descriptors), descriptors));
    }
    if (!options["ip"].is_null()) {
        addresses.ip = read_address(options["ip"], false);
    }
    for (const Value& group : options["multicast"].items()) {
        addresses.groups.push_back(read_address(group, true));
    }
    if (!options["vlan"].is_null()) {
        addresses.vlan = static_cast<std::uint16_t>(options["vlan"].as_count());
    }
    for (const Value& port : options["udp_port"].items()) {
        udp_ports.push_back(static_cast<std::uint16_t>(port.as_count()));
    }
    promiscuous = options["promiscuous"].is_null() ? !addresses.ip : options["promiscuous"].as_flag();
    read_arguments(options["eal"]);
    choose_nic(options["nic"]);
    fit_af_packet();
}

void DpdkSettings::read_arguments(const Value& eal) {
    std::vector<std::string> words;
    for (const Value& item : eal.items()) {
        // `-l 2` in one item means two arguments, but a path in a value may have spaces.
        const std::string text = item.as_text();
        bool may_join = false;
        for (const std::string_view word : split(text, ' ')) {
            if (may_join && !word.starts_with('-')) {
                words.back() += " " + std::string(word);
            } else if (!word.empty()) {
                words.emplace_back(word);
                may_join = word.find('=') != std::string_view::npos;
            }
        }
    }
    for (std::size_t at = 0; at < words.size(); ++at) {
        if (words[at].starts_with("--vdev=")) {
            vdevs_.push_back(words[at].substr(words[at].find('=') + 1));
        } else if (words[at] != "--vdev") {
            arguments_.push_back(words[at]);
        } else if (++at < words.size()) {
            vdevs_.push_back(words[at]);
        } else {
            eal.fail("--vdev lacks its value, such as 'net_af_packet0,iface=eth1'");
        }
    }
    if (std::ranges::any_of(arguments_, [](const std::string& word) {
            return word.starts_with("iface=") || word.starts_with("rx_pcap=");
        })) {
        eal.fail("YAML has split a --vdev at its comma: put the whole value in quotes");
    }
}

void DpdkSettings::choose_nic(const Value& given) {
    std::vector<std::string> devices = vdevs_;
    for (std::size_t at = 0; at < arguments_.size(); ++at) {
        const std::string& word = arguments_[at];
        if ((word == "-a" || word == "--allow") && at + 1 < arguments_.size()) {
            devices.push_back(arguments_[at + 1]);
        } else if (word.starts_with("--allow=")) {
            devices.push_back(word.substr(word.find('=') + 1));
        }
    }
    if (!given.is_null()) {
        nic = given.as_text();
    } else if (devices.size() == 1) {
        nic = device_name(devices.front());
    }
    const std::optional<std::string> address = full_pci_address(nic);
    nic_is_pci = address.has_value();
    nic = address.value_or(nic);
}

void DpdkSettings::fit_af_packet() {
    const auto vdev = std::ranges::find(vdevs_, nic, device_name);
    if (!is_af_packet() || vdev == vdevs_.end()) {
        return;
    }
    // By default it cuts every packet at 2 KiB, has 512 of them and one queue, whatever the port is told.
    if (!vdev_parameter("framesz") && !vdev_parameter("blocksz")) {
        const std::size_t least = mtu + link_overhead + ring_overhead;
        const std::size_t frame = least <= 2 * kib ? 2 * kib : round_up(least, page_size);
        *vdev += fmt::format(",framesz={},blocksz={}", frame, round_up(frame, page_size));
        if (!vdev_parameter("framecnt")) {
            *vdev += fmt::format(",framecnt={}", descriptors);
        }
    }
    if (!vdev_parameter("qpairs")) {
        *vdev += fmt::format(",qpairs={}", queues);
    }
}

bool DpdkSettings::has_argument(std::string_view option) const {
    return std::ranges::any_of(arguments_, [option](std::string_view word) {
        return option.size() == 2 ? word.starts_with(option) : word.substr(0, word.find('=')) == option;
    });
}

bool DpdkSettings::chooses_memory() const {
    return std::ranges::any_of(std::array{"--no-huge", "--in-memory", "--socket-mem", "--socket-limit",
                                          "--huge-dir", "--huge-unlink", "--legacy-mem", "--proc-type"},
                               [this](const char* option) { return has_argument(option); });
}

std::optional<std::string> DpdkSettings::vdev_parameter(std::string_view key) const {
    const auto vdev = std::ranges::find(vdevs_, nic, device_name);
    if (vdev != vdevs_.end()) {
        for (const std::string_view parameter : split(*vdev, ',')) {
            if (parameter.starts_with(key) && parameter.substr(key.size()).starts_with('=')) {
                return std::string(parameter.substr(key.size() + 1));
            }
        }
    }
    return {};
}

std::size_t DpdkSettings::buffer_size() const {
    const std::size_t frame = std::strtoul(vdev_parameter("framesz").value_or("0").c_str(), nullptr, 10);
    // Some drivers round the room down to a whole KiB. DPDK counts a buffer's length in 16 bits.
    return headroom + std::min(round_up(std::max({mtu + link_overhead, frame, 2 * kib}), kib), 63 * kib);
}

ByteCount DpdkSettings::eal_memory() const {
    // The headers of most_buffers and the drivers' rings, or else whole buffers for the copy path.
    return round_up(64 * mib + reserve() * buffer_size() * 3 / 2, 2 * mib);
}

std::vector<std::string> DpdkSettings::eal_arguments(unsigned cpu, bool huge_pages) const {
    // Of two log levels the later one holds.
    std::vector<std::string> all{"weir", "--log-level=notice"};
    const auto add_unless = [&](std::initializer_list<std::string_view> options, std::string argument) {
        if (std::ranges::none_of(options, [this](std::string_view option) { return has_argument(option); })) {
            all.push_back(std::move(argument));
        }
    };
    add_unless({"-l", "-c", "--lcores"}, fmt::format("--lcores=0@{}", cpu));
    add_unless({"--telemetry", "--no-telemetry"}, "--no-telemetry");
    if (!chooses_memory()) {
        all.emplace_back(huge_pages ? "--in-memory" : "--no-huge");
    }
    if (has_argument("--no-huge") || (!chooses_memory() && !huge_pages)) {
        add_unless({"-m"}, fmt::format("-m{}", eal_memory() / mib));
        add_unless({"--no-shconf", "--in-memory", "--proc-type"}, "--no-shconf");
    }
    // Left alone, the EAL takes every NIC that it can, also those of other readouts.
    if (nic_is_pci || !vdevs_.empty()) {
        add_unless({"-a", "--allow", "-b", "--block", "--no-pci"},
                   nic_is_pci ? "--allow=" + nic : "--no-pci");
    }
    for (const std::string& vdev : vdevs_) {
        all.push_back("--vdev=" + vdev);
    }
    all.insert(all.end(), arguments_.begin(), arguments_.end());
    return all;
}

}  // namespace weir::drivers
