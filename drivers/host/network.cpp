#include "drivers/host/network.h"

#include <fmt/core.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "core/error.h"
#include "core/fd.h"
#include "core/shell.h"

namespace weir::drivers {
namespace {

constexpr std::size_t usual_mtu = 1500;
constexpr std::size_t jumbo_mtu = 9000;

/// Asks the kernel, since /sys may show another network namespace.
ifreq ask_interface(const std::string& name, unsigned long question) {
    ifreq request{};
    name.copy(request.ifr_name, IFNAMSIZ - 1);
    const Fd socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (::ioctl(socket.get(), question, &request) != 0) {
        throw_errno("cannot look at the interface " + name);
    }
    return request;
}

std::size_t mtu_of(const std::string& name) {
    return static_cast<std::size_t>(ask_interface(name, SIOCGIFMTU).ifr_mtu);
}

void check_best_interface(const CheckedReadout& board, bool is_ipv6, const std::vector<std::string>& names,
                          Findings& findings) {
    // Of several, the board is taken to be on the one with the largest MTU.
    const std::string& name = *std::ranges::max_element(names, {}, mtu_of);
    const std::string word = shell_word(name);
    const auto flags = ask_interface(name, SIOCGIFFLAGS).ifr_flags;
    if ((flags & IFF_UP) == 0) {
        findings.push_back({Level::problem, "interface", board.device, name + " is down",
                            fmt::format("sudo ip link set dev {} up", word)});
    } else if ((flags & IFF_RUNNING) == 0 && names.size() == 1) {
        findings.push_back({Level::warning, "interface", board.device,
                            name + " has no carrier. Check its cable, and that the board is on", "",
                            "ip link show dev " + word});
    }
    const std::string holder =
        names.size() == 1 ? name : name + ", the best of the interfaces that it listens on,";
    findings.push_back(mtu_finding(board, holder, mtu_of(name), is_ipv6, [&word](std::size_t mtu) {
        return fmt::format("sudo ip link set dev {} mtu {}", word, mtu);
    }));
}

}  // namespace

Finding mtu_finding(const CheckedReadout& board, const std::string& holder, std::size_t mtu, bool is_ipv6,
                    const std::function<std::string(std::size_t mtu)>& cure) {
    const std::size_t headers = is_ipv6 ? 48 : 28;
    const std::size_t needed = board.format.longest() + headers;
    const std::string text = fmt::format("{} has an MTU of {}", holder, mtu);
    if (board.format.length() == format::Format::Length::fixed && needed > mtu) {
        return {Level::problem, "mtu", board.device,
                fmt::format("{}, but a frame of {} bytes needs {}", text, board.format.longest(), needed),
                cure(std::max(needed, jumbo_mtu))};
    }
    if (needed > mtu && mtu <= usual_mtu) {
        return {Level::warning, "mtu", board.device,
                fmt::format("{}. If the board sends datagrams of more than {} bytes, they are lost", text,
                            mtu - std::min(mtu, headers)),
                cure(jumbo_mtu)};
    }
    return {Level::ok, "mtu", board.device, text};
}

void check_interfaces(const CheckedReadout& board, bool is_ipv6,
                      std::vector<std::string> (*candidates)(const Value& options), Findings& findings) {
    try {
        if (const std::vector<std::string> names = candidates(board.options); !names.empty()) {
            check_best_interface(board, is_ipv6, names, findings);
        }
    } catch (const Error& error) {
        findings.push_back(
            {Level::problem, "interface", board.device, error.what(), "", "ip -brief address"});
    }
}

}  // namespace weir::drivers
