#include "transport/channel/own_messages.h"

#include <unistd.h>

#include <array>

#include "core/checksums.h"

namespace weir::transport {
namespace {

std::uint64_t fingerprint(const Message& message) {
    std::uint64_t sum = 0;
    for (const Part& part : message.parts) {
        sum = mix(sum, std::hash<std::string_view>()(part.text()));
    }
    return sum;
}

bool names_loopback(const std::string& host) {
    return host == "localhost" || host == "127.0.0.1" || host == "::1" || host == "lo";
}

bool is_this_host(const std::string& host) {
    std::array<char, 256> name{};
    return names_loopback(host) || (::gethostname(name.data(), name.size() - 1) == 0 && host == name.data());
}

bool reaches(const ChannelAddress& from, const ChannelAddress& to) {
    if (from.binds || !to.binds || from.scheme != to.scheme || from.port != to.port) {
        return false;
    }
    if (from.name == to.name || from.scheme != ChannelAddress::Scheme::tcp) {
        return from.name == to.name;
    }
    const bool binds_all = to.name == "*" || to.name == "0.0.0.0" || to.name == "::";
    return binds_all ? is_this_host(from.name) : names_loopback(from.name) && names_loopback(to.name);
}

}  // namespace

bool hears_itself(const SocketConfig& subscriber, const SocketConfig& publisher) {
    using enum SocketType;
    if ((subscriber.type != sub && subscriber.type != xsub) ||
        (publisher.type != pub && publisher.type != xpub)) {
        return false;
    }
    if (const Value& skip = subscriber.keys["skip_own"]; !skip.is_null()) {
        return skip.as_flag();
    }
    for (const ChannelAddress& one : subscriber.addresses) {
        for (const ChannelAddress& other : publisher.addresses) {
            if (reaches(one, other) || reaches(other, one)) {
                return subscriber.transport == publisher.transport;
            }
        }
    }
    return false;
}

void OwnMessages::expect(const Message& message) {
    const std::uint64_t print = fingerprint(message);
    const std::lock_guard lock(mutex_);
    if (order_.size() == remembered) {
        Copies& oldest = copies_[order_.front()];
        oldest.expected = std::min(oldest.expected, --oldest.listed);
        if (oldest.listed == 0) {
            copies_.erase(order_.front());
        }
        order_.pop_front();
    }
    order_.push_back(print);
    Copies& copies = copies_[print];
    ++copies.listed;
    ++copies.expected;
}

bool OwnMessages::take(const Message& message) {
    const std::uint64_t print = fingerprint(message);
    const std::lock_guard lock(mutex_);
    const auto found = copies_.find(print);
    if (found == copies_.end() || found->second.expected == 0) {
        return false;
    }
    --found->second.expected;
    return true;
}

}  // namespace weir::transport
