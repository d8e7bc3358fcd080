#include <fmt/core.h>

#include "core/error.h"
#include "core/log.h"
#include "core/options/make_value.h"
#include "core/options/units.h"
#include "devices/device_types.h"
#include "runtime/device_loop.h"
#include "transport/channel/channel_config.h"
#include "transport/channel/rate_log.h"
#include "transport/protocol/session_endpoint.h"

namespace weir::devices {
namespace {

/// A stop reaches its neighbours at the same time, so it still carries their last messages and goodbyes.
constexpr Duration proxy_quiet_time = 100ms;
constexpr Duration proxy_stop_grace = 1s;
constexpr Duration resolve_interval = 100ms;

std::vector<transport::SocketConfig> sockets_of(const Value& options, const std::string& device) {
    std::vector<transport::SocketConfig> sockets = transport::read_channels(options, device, "").sockets;
    if (sockets.empty()) {
        options.fail("a proxy needs 'channels', as in 'channels: {front: {address: \"@tcp://*:5555\"}}'");
    }
    for (const transport::SocketConfig& socket : sockets) {
        if (socket.transport != transport::Transport::zeromq || socket.keys["protocol"].as_text() != "weir") {
            socket.keys.fail(fmt::format(
                "a proxy carries only 'protocol: weir' on 'transport: zeromq', unlike its channel '{}'",
                socket.name()));
        }
    }
    return sockets;
}

class ProxyLoop final : public runtime::DeviceLoop {
public:
    explicit ProxyLoop(runtime::ProcessContext& process)
        : runtime::DeviceLoop(process),
          sockets_(sockets_of(process.options, process.name())),
          contexts_(make_contexts()),
          proxy_(zmq_, contexts_),
          watch_(waiter_.watch(proxy_.fd(), [] {})) {
        for (const transport::SocketContext& context : contexts_) {
            rate_logs_.emplace_back(context.counters, context.config.rate_logging, opened_);
        }
        show(ChannelState::bind);
        proxy_.bind();
        show(ChannelState::connect);
    }

private:
    std::vector<transport::SocketContext> make_contexts() {
        std::vector<transport::SocketContext> contexts;
        for (const transport::SocketConfig& socket : sockets_) {
            ChannelCounters& counters = page_.channels.sockets[contexts.size()];
            // A restarted proxy finds its predecessor's gauge.
            counters.peers.set(0);
            contexts.push_back({socket, counters, [](const transport::SocketEvent&) {}});
        }
        return contexts;
    }

    void show(ChannelState state) { page_.channels.state.set(static_cast<std::uint64_t>(state)); }

    void resolve(Instant time) {
        if (proxy_.connect()) {
            resolve_due_ = never;
            page_.trouble.set("");
            show(ChannelState::run);
            return;
        }
        if (const Duration patience = sockets_.front().init_timeout; time - opened_ > patience) {
            throw Error(fmt::format("a host's name has not resolved in {}", duration_text(patience)));
        }
        resolve_due_ = time + resolve_interval;
        page_.trouble.set("a name in the address of a channel does not resolve");
    }

    bool work(Instant time) override {
        if (time >= resolve_due_) {
            resolve(time);
        }
        if (!proxy_.poll()) {
            return false;
        }
        page_.progress.add();
        last_moved_ = time;
        return !is_overdue(time);
    }

    void on_stop() override {
        stopped_at_ = last_moved_ = now();
        show(ChannelState::stop);
    }

    bool is_overdue(Instant time) const { return stopping() && time - stopped_at_ > proxy_stop_grace; }
    bool finished(Instant time) override {
        return stopping() && (time - last_moved_ > proxy_quiet_time || is_overdue(time));
    }

    void announce(Instant time) override {
        for (std::size_t i = 0; i < sockets_.size(); ++i) {
            if (const std::optional<std::string> line = rate_logs_[i].line(time)) {
                log_info("{}: {}", sockets_[i].name(), *line);
            }
        }
    }

    Instant prepare_to_sleep(Instant time) override {
        if (!proxy_.prepare_to_sleep()) {
            return time;
        }
        Instant until = std::min({proxy_.deadline(), resolve_due_, stopping() ? time + 10ms : never});
        for (const transport::RateLog& log : rate_logs_) {
            until = std::min(until, log.due());
        }
        return until;
    }

    void wake_up() override {}
    void connect(EdgeIndex /*edge*/, Fd /*socket*/, transport::ConnectionId /*connection*/) override {}
    void end(EdgeIndex /*edge*/) override {}

    const Instant opened_ = now();
    const std::vector<transport::SocketConfig> sockets_;
    const std::vector<transport::SocketContext> contexts_;
    transport::zeromq::ZmqContext zmq_;
    transport::SessionProxy proxy_;
    Waiter::Watch watch_;
    std::vector<transport::RateLog> rate_logs_;
    Instant resolve_due_{};
    Instant last_moved_{};
    Instant stopped_at_ = never;
};

/// `keys` are those of a channel, or a list of such. What is neither is left for read_channels() to refuse.
Value with_defaults(Value keys) {
    if (keys.is_list()) {
        Value list = placed(Value::list(), keys.place());
        for (const Value& item : keys.items()) {
            list.push(with_defaults(item));
        }
        return list;
    }
    for (const auto& [key, usual] :
         {std::pair{"type", "router"}, {"protocol", "weir"}, {"transport", "zeromq"}}) {
        if (keys.is_map() && keys[key].is_null()) {
            keys.set(key, usual).set_place(keys.place());
        }
    }
    return keys;
}

/// Gives each channel the type, the protocol and the transport that go without saying.
void add_defaults(Value& device) {
    Value* channels = device.find("channels");
    if (channels != nullptr && channels->is_list()) {
        *channels = with_defaults(*channels);
    } else if (channels != nullptr && channels->is_map()) {
        const Value given = *channels;
        for (const Value::Entry& entry : given.entries()) {
            *channels->find(entry.key) = with_defaults(entry.value);
        }
    }
}

}  // namespace

const runtime::DeviceType& proxy_type() {
    static const runtime::DeviceType type{
        .name = "proxy",
        .summary =
            "Carries `protocol: weir` between the peers of its `channels`: see "
            "[Presence](../guide/presence.md).",
        .kind = runtime::DeviceKind::service,
        .check = [](const Value& options,
                    std::span<const runtime::Upstream>) { sockets_of(options, "proxy"); },
        .run = [](runtime::ProcessContext& process) { ProxyLoop(process).run(); },
        .add_defaults = add_defaults,
    };
    return type;
}

}  // namespace weir::devices
