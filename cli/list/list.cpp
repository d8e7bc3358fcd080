#include <fmt/core.h>
#include <glob.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <fstream>

#include "cli/command.h"
#include "core/options/value.h"
#include "core/text.h"
#include "drivers/usb/usb.h"

namespace weir::cli::inventory {

// Each gives a list of maps, read from sysfs with no device opened. An entry has a `title` for people, its
// facts, perhaps a `note`, and under `yaml` the readout's `driver` key that selects it, or null.

Value usb_devices();
/// Without `all`, only what could be a board: no bridges, disks, displays and the like.
Value pci_devices(bool all);
Value device_nodes();
Value network_interfaces();

namespace {

std::vector<std::string> paths_like(const std::string& pattern) {
    glob_t found{};
    ::glob(pattern.c_str(), 0, nullptr, &found);
    std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
    ::globfree(&found);
    return paths;
}

std::string first_line(const std::string& path) {
    std::string line;
    std::getline(std::ifstream(path), line);
    return line;
}

std::string base_name(const std::string& path) {
    return path.substr(path.rfind('/') + 1);
}

std::string link_name(const std::string& path) {
    std::array<char, PATH_MAX> target{};
    return ::readlink(path.c_str(), target.data(), target.size() - 1) > 0 ? base_name(target.data()) : "";
}

Value text_or_null(const std::string& text) {
    return text.empty() ? Value() : Value(text);
}

/// Sysfs says -1, or nothing, for a number that it does not know.
Value count_or_null(const std::string& text) {
    const bool known = !text.empty() && text.find_first_not_of("0123456789") == text.npos;
    return known ? Value(Value(text).as_count()) : Value();
}

/// A JSON string is a YAML string too, whatever it holds.
std::string yaml_text(const std::string& text) {
    return to_json(Value(text));
}

std::string driver_yaml(std::string_view type, const std::string& keys) {
    return fmt::format("driver: {{type: {}, {}}}", type, keys);
}

/// The vendor's and the device's names, as far as pci.ids has them.
std::string pci_name(const std::string& vendor, const std::string& device) {
    std::ifstream file("/usr/share/misc/pci.ids");
    if (!file) {
        file.open("/usr/share/hwdata/pci.ids");
    }
    const std::string vendor_start = vendor + "  ";
    const std::string device_start = "\t" + device + "  ";
    std::string name;
    for (std::string line; std::getline(file, line);) {
        if (name.empty()) {
            name = line.starts_with(vendor_start) ? line.substr(vendor_start.size()) : "";
        } else if (line.starts_with(device_start)) {
            return name + " " + line.substr(device_start.size());
        } else if (!line.starts_with('\t') && !line.starts_with('#')) {
            break;
        }
    }
    return name;
}

/// The hex digits of a PCI device's attribute.
std::string pci_number(const std::string& folder, const std::string& attribute) {
    const std::string text = first_line(folder + "/" + attribute);
    return text.substr(std::min<std::size_t>(2, text.size()));
}

bool is_nic(const std::string& folder) {
    return pci_number(folder, "class").starts_with("02");
}

/// An FPGA has whatever class its designer chose, so its maker counts too.
bool could_be_board(const std::string& folder) {
    const std::string vendor = pci_number(folder, "vendor");
    const std::string kind = pci_number(folder, "class");
    const auto begins = [&](const char* start) { return kind.starts_with(start); };
    constexpr std::array fpga_makers = {"10ee", "1172", "1204", "11aa"};
    constexpr std::array host_parts = {"01", "02", "03", "0403", "06", "08", "0c", "10", "13"};
    return std::ranges::count(fpga_makers, vendor) != 0 ||
           (std::ranges::none_of(host_parts, begins) && link_name(folder + "/driver") != "virtio-pci");
}

Value pci_entry(const std::string& folder) {
    const std::string vendor = pci_number(folder, "vendor");
    const std::string device = pci_number(folder, "device");
    const std::string name = pci_name(vendor, device);
    Value entry;
    entry.set("title", trimmed(fmt::format("{}  {}:{}  {}", base_name(folder), vendor, device, name)));
    entry.set("address", base_name(folder));
    entry.set("vendor", vendor);
    entry.set("device", device);
    entry.set("name", text_or_null(name));
    entry.set("class", pci_number(folder, "class"));
    entry.set("kernel_driver", text_or_null(link_name(folder + "/driver")));
    entry.set("iommu_group", count_or_null(link_name(folder + "/iommu_group")));
    entry.set("numa", count_or_null(first_line(folder + "/numa_node")));
    return entry;
}

/// IPv4 first. A link-local IPv6 address is left out, since it selects nothing by itself.
Value addresses_of(const std::string& interface) {
    Value addresses = Value::list();
    ifaddrs* all = nullptr;
    ::getifaddrs(&all);
    for (const int family : {AF_INET, AF_INET6}) {
        for (const ifaddrs* each = all; each != nullptr; each = each->ifa_next) {
            std::array<char, NI_MAXHOST> host{};
            if (split(each->ifa_name, ':').front() == interface && each->ifa_addr != nullptr &&
                each->ifa_addr->sa_family == family &&
                ::getnameinfo(each->ifa_addr, sizeof(sockaddr_storage), host.data(), host.size(), nullptr, 0,
                              NI_NUMERICHOST) == 0 &&
                std::strchr(host.data(), '%') == nullptr) {
                addresses.push(host.data());
            }
        }
    }
    ::freeifaddrs(all);
    return addresses;
}

Value kernel_interface(const std::string& folder) {
    const std::string name = base_name(folder);
    Value entry;
    entry.set("title", name);
    entry.set("name", name);
    const bool has_address = !entry.set("addresses", addresses_of(name)).items().empty();
    entry.set("mtu", count_or_null(first_line(folder + "/mtu")));
    entry.set("link", first_line(folder + "/carrier") == "1" ? "up" : "down");
    entry.set("speed_mbit", count_or_null(first_line(folder + "/speed")));
    entry.set("kernel_driver", text_or_null(link_name(folder + "/device/driver")));
    entry.set("numa", count_or_null(first_line(folder + "/device/numa_node")));
    if (!has_address) {
        entry.set("note", "It needs an address in the board's network.");
    }
    entry.set("yaml", driver_yaml("udp", "listen: \"0.0.0.0:6006\", interface: " + yaml_text(name)));
    return entry;
}

}  // namespace

Value usb_devices() {
    const std::vector<drivers::UsbDeviceInfo> devices = drivers::list_usb_devices();
    Value list = Value::list();
    for (const drivers::UsbDeviceInfo& device : devices) {
        Value& entry = list.push(Value::map());
        entry.set("title", trimmed(fmt::format("{}  {:04x}:{:04x}  {} {}", device.path, device.vendor,
                                               device.product, device.manufacturer, device.name)));
        entry.set("path", device.path);
        entry.set("vendor", fmt::format("{:04x}", device.vendor));
        entry.set("product", fmt::format("{:04x}", device.product));
        entry.set("manufacturer", text_or_null(device.manufacturer));
        entry.set("name", text_or_null(device.name));
        entry.set("serial", text_or_null(device.serial));
        entry.set("speed_mbit", device.speed.empty() ? Value() : Value(Value(device.speed).as_number()));
        if (device.unprogrammed) {
            entry.set("note", "It has no firmware yet.");
        }
        const auto twins = std::ranges::count_if(devices, [&](const drivers::UsbDeviceInfo& other) {
            return other.vendor == device.vendor && other.product == device.product &&
                   other.serial == device.serial;
        });
        const bool by_serial =
            twins == 1 && !device.serial.empty() &&
            std::ranges::all_of(device.serial, [](char c) { return c >= ' ' && c <= '~'; });
        entry.set(
            "yaml",
            driver_yaml("usb", fmt::format("vendor: 0x{:04x}, product: 0x{:04x}, {}: {}, chip: {}",
                                           device.vendor, device.product, by_serial ? "serial" : "path",
                                           yaml_text(by_serial ? device.serial : device.path), device.chip)));
    }
    return list;
}

Value pci_devices(bool all) {
    Value list = Value::list();
    for (const std::string& folder : paths_like("/sys/bus/pci/devices/*")) {
        const bool board = could_be_board(folder);
        if (!board && !all) {
            continue;
        }
        Value& entry = list.push(pci_entry(folder));
        const std::string driver = link_name(folder + "/driver");
        if (board && (driver == "xdma" || driver.starts_with("xillybus"))) {
            entry.set("note", "Its kernel driver gives it character devices: read one of those.");
            entry.set("yaml", {});
            continue;
        }
        if (board) {
            entry.set("note", entry["iommu_group"].is_null()
                                  ? "If it has an XDMA engine: turn the IOMMU on, and bind it to vfio-pci."
                              : driver != "vfio-pci" ? "If it has an XDMA engine: bind it to vfio-pci."
                                                     : "If it has an XDMA engine:");
        }
        entry.set("yaml",
                  board ? driver_yaml("vfio", "address: " + yaml_text(base_name(folder)) + ", engine: xdma")
                        : Value());
    }
    return list;
}

Value device_nodes() {
    Value list = Value::list();
    for (const char* pattern : {"/dev/xdma*[0-9]_c2h_*", "/dev/xillybus_*", "/dev/xillyusb_*"}) {
        for (const std::string& path : paths_like(pattern)) {
            Value& entry = list.push(Value::map());
            entry.set("title", path);
            entry.set("path", path);
            entry.set("family", path.starts_with("/dev/xdma") ? "xdma" : "xillybus");
            if (::access(path.c_str(), R_OK) != 0) {
                entry.set("note", "This user may not read it: join plugdev, and see 60-weir.rules.");
            }
            entry.set("yaml", driver_yaml("chardev", "path: " + yaml_text(path)));
        }
    }
    return list;
}

Value network_interfaces() {
    Value list = Value::list();
    for (const std::string& path : paths_like("/sys/class/net/*/mtu")) {
        list.push(kernel_interface(path.substr(0, path.rfind('/'))));
    }
    for (const std::string& folder : paths_like("/sys/bus/pci/devices/*")) {
        if (is_nic(folder) && link_name(folder + "/driver") == "vfio-pci") {
            list.push(pci_entry(folder))
                .set("yaml",
                     driver_yaml("dpdk", "nic: " + yaml_text(base_name(folder)) + ", udp_port: 6006"));
        }
    }
    return list;
}

}  // namespace weir::cli::inventory

namespace weir::cli {
namespace {

/// A device's own words must neither start a line nor steer the terminal.
void print_line(std::string_view indent, std::string text) {
    std::ranges::replace_if(
        text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
    fmt::print("{}{}\n", indent, text);
}

void show_entry(const Value& entry) {
    print_line("  ", entry["title"].as_text());
    std::string facts;
    for (const char* key :
         {"serial", "addresses", "mtu", "link", "speed_mbit", "kernel_driver", "iommu_group", "numa"}) {
        std::string values;
        for (const Value& value : entry[key].items()) {
            values += " " + value.as_text();
        }
        facts += values.empty() ? "" : fmt::format("{}{}{}", facts.empty() ? "" : ", ", key, values);
    }
    if (!facts.empty()) {
        print_line("      # ", facts);
    }
    if (entry.has("note")) {
        print_line("      # ", entry["note"].as_text());
    }
    if (!entry["yaml"].is_null()) {
        print_line("      ", entry["yaml"].as_text());
    }
}

int list(const Arguments& arguments) {
    Value found;
    found.set("usb", inventory::usb_devices());
    found.set("pcie", inventory::pci_devices(arguments.has("--all")));
    found.set("chardev", inventory::device_nodes());
    found.set("network", inventory::network_interfaces());
    if (arguments.has("--json")) {
        fmt::print("{}\n", to_json(found, 2));
        return 0;
    }
    for (const auto& [key, heading] :
         {std::pair{"usb", "USB"},
          {"pcie", "\nPCIe"},
          {"chardev", "\nCharacter devices"},
          {"network", "\nNetwork (change 6006 to the port that the board sends to)"}}) {
        fmt::print("{}\n{}", heading, found[key].items().empty() ? "  none\n" : "");
        std::ranges::for_each(found[key].items(), show_entry);
    }
    return 0;
}

}  // namespace

Command list_command() {
    return {.name = "list",
            .summary = "Show this host's USB and PCIe devices and NICs, with the YAML that selects each",
            .parameters = {{"--all", "Also show PCIe bridges, disks and other parts of the host"},
                           {"--json", "Print JSON"}},
            .run = list};
}

}  // namespace weir::cli
