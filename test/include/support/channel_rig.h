#pragma once

#include <gtest/gtest.h>

#include <list>

#include "support/temp_dir.h"
#include "transport/channel/channels.h"

namespace weir::test {

using namespace transport;

/// Only a failing test waits this long.
inline constexpr Duration channel_patience = 30s;

/// Parts are separated by `|`.
inline Message message_of(std::string_view text) {
    Message message;
    for (std::size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
        end = std::min(text.find('|', start), text.size());
        message.parts.push_back(Part::copy_of(text.substr(start, end - start)));
    }
    return message;
}

inline std::string text_of(const Message& message) {
    std::string text;
    for (const Part& part : message.parts) {
        text.append(&part == message.parts.data() ? "" : "|").append(part.text());
    }
    return text;
}

inline std::string error_of(const std::function<void()>& action) {
    try {
        action();
    } catch (const Error& error) {
        return error.what();
    }
    return "no error";
}

/// One device's channels, and all that they tell it.
struct ChannelHost {
    Waiter waiter;
    std::unique_ptr<ChannelTable> table = std::make_unique<ChannelTable>();
    std::vector<SocketEvent::Kind> events;
    std::function<void()> on_pulse;
    std::optional<Channels> channels;

    Channels* operator->() { return &*channels; }
    const ChannelCounters& counters(SocketId id = 0) const { return table->sockets[id]; }
    ChannelState state() const { return static_cast<ChannelState>(table->state.get()); }
};

/// Devices on one thread. While a test waits, each does its housekeeping.
class ChannelRig : public ::testing::TestWithParam<Transport> {
protected:
    /// `place` names an ipc address in the test's folder. With `@` before it, it binds.
    SocketConfig socket(SocketType type, std::string_view place) const {
        const bool binds = place.starts_with('@');
        return {.channel = "data",
                .type = type,
                .transport = GetParam(),
                .addresses = {{ChannelAddress::Scheme::ipc, binds, folder_ / place.substr(binds ? 1 : 0)}},
                .linger = 0s};
    }

    /// The sockets become data[0], data[1] and so on of a new device, which has not connected yet.
    ChannelHost& open(std::vector<SocketConfig> sockets) {
        ChannelHost& host = hosts_.emplace_back();
        for (std::size_t i = 0; i < sockets.size(); ++i) {
            sockets[i].index = i;
            sockets[i].identity = "device" + std::to_string(hosts_.size()) + "." + sockets[i].name() + "." +
                                  std::string(to_text(sockets[i].type));
        }
        host.channels.emplace(
            ChannelsConfig{.sockets = std::move(sockets), .pool_size = 16 * mib},
            Channels::Host{
                host.waiter, *host.table, [&host] { host.on_pulse ? host.on_pulse() : void(); },
                [&host](SocketId, const SocketEvent& event) { host.events.push_back(event.kind); }});
        return host;
    }

    ChannelHost& start(std::vector<SocketConfig> sockets) {
        ChannelHost& host = open(std::move(sockets));
        host->connect();
        return host;
    }

    ChannelHost& start(SocketType type, std::string_view place) { return start({socket(type, place)}); }

    /// Throws if it takes too long, which ends the test.
    void until(const std::function<bool()>& condition) {
        for (const Instant end = now() + channel_patience; !condition(); Waiter().wait(now() + 100us)) {
            if (now() > end) {
                throw Error("the condition did not come true");
            }
            for (ChannelHost& host : hosts_) {
                if (host.channels) {
                    host->service(now());
                }
            }
        }
    }

    void await_peers(ChannelHost& host, std::uint64_t peers, SocketId id = 0) {
        until([&] { return host.counters(id).peers.get() == peers; });
    }

    void send(ChannelHost& host, const Message& message, SocketId id = 0) {
        Transfer result;
        until([&] { return (result = host->send(id, message, 0s)).status != Transfer::Status::timeout; });
        ASSERT_TRUE(result) << result.cause;
    }
    void send(ChannelHost& host, std::string_view text, SocketId id = 0) { send(host, message_of(text), id); }

    Message take(ChannelHost& host, SocketId id = 0) {
        Message message;
        until([&] { return static_cast<bool>(host->receive(id, message, 0s)); });
        return message;
    }
    std::string receive(ChannelHost& host, SocketId id = 0) { return text_of(take(host, id)); }

    /// All up to `last`, and that too.
    std::vector<std::string> receive_through(ChannelHost& host, std::string_view last) {
        std::vector<std::string> texts;
        while (texts.empty() || texts.back() != last) {
            texts.push_back(receive(host));
        }
        return texts;
    }

    const TempDir& folder() const { return folder_; }

private:
    TempDir folder_;
    std::list<ChannelHost> hosts_;
};

inline const auto both_transports = ::testing::Values(Transport::shmem, Transport::zeromq);

inline std::string transport_name(const ::testing::TestParamInfo<Transport>& test) {
    return std::string(to_text(test.param));
}

}  // namespace weir::test
