#include "transport/channel/channels.h"

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "core/error.h"
#include "core/log.h"
#include "core/options/make_value.h"
#include "core/options/units.h"
#include "core/text.h"
#include "transport/channel/sub_channel.h"

namespace weir::transport {
namespace {

using Status = Transfer::Status;

constexpr Duration service_interval = 1ms;
/// A sleep is short enough for Host::on_pulse to be called every 100 ms, as promised.
constexpr Duration longest_sleep = 50ms;
constexpr Duration resolve_interval = 250ms;

Instant end_of(Timeout timeout, Instant start) {
    return timeout && *timeout < never - start ? start + *timeout : never;
}

Transfer failure(std::string_view cause) {
    return {.status = Status::error, .cause = cause};
}

/// Puts the sub-channel's name before the message of an Error.
template <class Work>
auto in_context(const SocketConfig& config, Work work) {
    try {
        return work();
    } catch (const UsageError&) {
        throw;
    } catch (const Error& error) {
        throw Error(fmt::format("channel {}: {}", config.name(), error.what()));
    }
}

/// Sets a flag for as long as it lives.
class Raised {
public:
    explicit Raised(bool& flag) : flag_(flag), before_(std::exchange(flag, true)) {}
    Raised(const Raised&) = delete;
    Raised& operator=(const Raised&) = delete;
    ~Raised() { flag_ = before_; }

private:
    bool& flag_;
    bool before_;
};

}  // namespace

Channels::Channels(ChannelsConfig config, Host host) : config_(std::move(config)), host_(std::move(host)) {
    enter(ChannelState::initialise);
    try {
        open();
        enter(ChannelState::bind);
        for (const auto& sub : subs_) {
            in_context(sub->config(), [&] { sub->bind(); });
        }
    } catch (...) {
        enter(ChannelState::error);
        throw;
    }
    watches_.push_back(host_.waiter.watch(bell_.fd(), [this] { bell_.clear(); }));
    for (SocketId id = 0; id < subs_.size(); ++id) {
        watches_.push_back(host_.waiter.watch(subs_[id]->fd(), [this, id] { stirred(id); }));
        unresolved_.push_back(id);
    }
}

SubChannel& Channels::at(SocketId id) const {
    if (id >= subs_.size()) {
        throw Error(fmt::format("there is no sub-channel number {}", id));
    }
    return *subs_[id];
}

bool Channels::connect() {
    if (connecting_since_ == never) {
        connecting_since_ = now();
        enter(ChannelState::connect);
    } else if (unresolved_.empty()) {
        return true;
    }
    try {
        std::erase_if(unresolved_, [&](SocketId id) {
            return in_context(at(id).config(), [&] { return connect(at(id)); });
        });
    } catch (...) {
        enter(ChannelState::error);
        throw;
    }
    connect_due_ = unresolved_.empty() ? never : now() + resolve_interval;
    if (unresolved_.empty()) {
        enter(ChannelState::ready);
    }
    return unresolved_.empty();
}

Transfer Channels::send(SocketId id, const Message& message, Timeout timeout) {
    SubChannel& sub = at(id);
    if (const std::string_view objection = sub.objection_to(message); !objection.empty()) {
        return failure(objection);
    }
    const bool guest = sub.config().concurrent && std::this_thread::get_id() != owner_.load();
    Socket::Sent sent = Socket::Sent::again;
    Instant counted_until = never;
    const auto attempt = [&] {
        sent = guest ? sub.try_send_as_guest(message) : sub.try_send(message);
        // The blocked time is added at each attempt, so that the counter shows a wait while it lasts.
        if (timeout != 0s && (sent == Socket::Sent::again || counted_until != never)) {
            const Instant time = now();
            sub.add_blocked(time - std::min(time, std::exchange(counted_until, time)));
        }
        return sent != Socket::Sent::again;
    };
    const PollItem item{.socket = id, .wanted = {.writable = true}};
    const Status status = guest ? wait_as_guest(timeout, attempt) : wait({&item, 1}, timeout, attempt);
    if (sent == Socket::Sent::refused) {
        return failure(sub.config().type == SocketType::mux
                           ? "no peer of that name or group has room"
                           : "the socket's type does not allow this message now");
    }
    return {.status = status, .bytes = status == Status::done ? sub.payload(message) : 0};
}

Transfer Channels::receive(SocketId id, Message& message, Timeout timeout) {
    SubChannel& sub = at(id);
    if (!can_receive(sub.config().type)) {
        return failure("this type of socket does not receive");
    }
    const PollItem item{.socket = id};
    const Status status = wait({&item, 1}, timeout, [&] { return sub.try_receive(message); });
    return {.status = status, .bytes = status == Status::done ? sub.payload(message) : 0};
}

Transfer::Status Channels::poll(std::span<PollItem> items, Timeout timeout) {
    return wait(items, timeout, [&] {
        bool any = false;
        for (PollItem& item : items) {
            const Socket::Readiness found = at(item.socket).poll();
            item.found = {.readable = found.readable && item.wanted.readable,
                          .writable = found.writable && item.wanted.writable};
            any = any || item.found.readable || item.found.writable;
        }
        return any;
    });
}

std::size_t Channels::drain(std::span<const SocketId> ids, std::size_t limit,
                            const std::function<void(SocketId, Message&)>& handler) {
    pulse(now());
    // The turn is kept by socket, so that calls with different sets do not upset each other's.
    const auto last = std::ranges::max_element(ids, {}, [&](SocketId id) { return served_.at(id); });
    auto turn = static_cast<std::size_t>(last - ids.begin());
    // The spare message is moved out, because the handler may call drain() too.
    Message message = std::move(spare_);
    std::size_t taken = 0;
    for (std::size_t idle = 0; taken < limit && idle < ids.size();) {
        turn = turn + 1 < ids.size() ? turn + 1 : 0;
        SubChannel& sub = at(ids[turn]);
        if (!can_receive(sub.config().type) || !sub.try_receive(message)) {
            ++idle;
            continue;
        }
        idle = 0;
        served_[ids[turn]] = ++turns_;
        handler(ids[turn], message);
        if (++taken % 16 == 0) {
            pulse(now());
        }
    }
    message.parts.clear();
    spare_ = std::move(message);
    return taken;
}

// Only a lock-free store and a write(), so a signal handler may call it.
void Channels::interrupt() {
    interrupted_.store(true);
    bell_.ring();
}

void Channels::service(Instant time) {
    if (time < service_due_) {
        return;
    }
    service_due_ = now() + service_interval;
    owner_.store(std::this_thread::get_id());
    for (SocketId id = 0; id < subs_.size(); ++id) {
        for (SocketEvent& event : subs_[id]->service(time)) {
            if (host_.on_event) {
                events_.push_back({id, std::move(event)});
            }
        }
    }
    // A handler that sends comes back here, and the events after its own must wait until it returns.
    if (!in_event_) {
        const Raised raised(in_event_);
        while (!events_.empty()) {
            const auto [id, event] = std::move(events_.front());
            events_.pop_front();
            host_.on_event(id, event);
        }
    }
}

Instant Channels::arm_sockets(std::span<const PollItem> items) {
    service_due_ = {};
    wanted_.assign(subs_.size(), {});
    for (const PollItem& item : items) {
        wanted_.at(item.socket).readable |= item.wanted.readable;
        wanted_.at(item.socket).writable |= item.wanted.writable;
    }
    for (SocketId id = 0; id < subs_.size(); ++id) {
        if (!subs_[id]->prepare_to_sleep(wanted_[id])) {
            return {};
        }
    }
    return service_deadline();
}

Instant Channels::service_deadline() const {
    Instant first = never;
    for (const auto& sub : subs_) {
        first = std::min(first, sub->deadline());
    }
    return first;
}

bool Channels::flushed() const {
    return std::ranges::all_of(subs_, [](const auto& sub) { return sub->flushed(); });
}

void Channels::linger() {
    host_.on_event = nullptr;
    events_ = {};
    const Instant start = now();
    const auto holds_on = [&](const auto& sub) {
        const Timeout& linger = sub->config().linger;
        // An interruption usually comes before every close, so it ends only a wait that has no other end.
        return (linger ? now() < end_of(linger, start) : !interrupted_.load()) && !sub->flushed();
    };
    service_due_ = {};
    for (service(start); !given_up_ && std::ranges::any_of(subs_, holds_on); pulse(now())) {
        sleep({}, now() + 2ms);
    }
    if (host_.table.state.get() != static_cast<std::uint64_t>(ChannelState::error)) {
        enter(ChannelState::reset);
    }
}

void Channels::enter(ChannelState state) const {
    host_.table.state.set(static_cast<std::uint64_t>(state));
}

SocketFactory& Channels::factory(Transport transport) {
    std::unique_ptr<SocketFactory>& made = transport == Transport::shmem ? shmem_ : zeromq_;
    if (!made) {
        made = transport == Transport::shmem ? make_shmem_factory(config_.pool_size) : make_zeromq_factory();
    }
    return *made;
}

void Channels::open() {
    if (config_.sockets.size() > max_sub_channels) {
        throw UsageError(fmt::format("a device has at most {} sub-channels", max_sub_channels));
    }
    for (const SocketConfig& config : config_.sockets) {
        const bool loops = std::ranges::any_of(
            config_.sockets, [&](const SocketConfig& other) { return hears_itself(config, other); });
        subs_.push_back(in_context(config, [&] {
            return std::make_unique<SubChannel>(config, host_.table.sockets[subs_.size()],
                                                factory(config.transport), bell_,
                                                loops ? std::make_shared<OwnMessages>() : nullptr);
        }));
    }
    for (const auto& subscriber : subs_) {
        for (const auto& publisher : subs_) {
            if (hears_itself(subscriber->config(), publisher->config())) {
                subscriber->skip_messages_of(*publisher);
            }
        }
    }
    served_.resize(subs_.size());
}

bool Channels::connect(SubChannel& sub) const {
    if (sub.connect()) {
        return true;
    }
    if (now() - connecting_since_ < sub.config().init_timeout) {
        return false;
    }
    std::string addresses;
    for (const ChannelAddress& address : sub.config().addresses) {
        addresses += address.binds ? "" : (addresses.empty() ? "" : " or ") + address.text();
    }
    throw Error(fmt::format("the host of {} did not resolve in {}", addresses,
                            duration_text(sub.config().init_timeout)));
}

void Channels::stirred(SocketId id) {
    service_due_ = {};
    // The host may wait many times before it calls us, and the descriptor must not keep waking it.
    if (!sleeping_) {
        subs_[id]->poll();
    }
}

void Channels::pulse(Instant time) {
    service(time);
    if (time >= pulse_due_ && host_.on_pulse && !in_pulse_) {
        pulse_due_ = time + service_interval;
        const Raised raised(in_pulse_);
        host_.on_pulse();
    }
}

void Channels::sleep(std::span<const PollItem> items, Instant end) {
    const Instant until = std::min({arm_sockets(items), end, now() + longest_sleep});
    const Raised raised(sleeping_);
    host_.waiter.wait(until);
    service_due_ = {};
}

/// Repeats `attempt` until it returns true: spinning at first, and then sleeping on `items`.
template <class Attempt>
Transfer::Status Channels::wait(std::span<const PollItem> items, Timeout timeout, const Attempt& attempt) {
    Instant time = now();
    const Instant end = end_of(timeout, time);
    for (bool waited = false;; waited = true, time = now()) {
        pulse(time);
        if (attempt()) {
            if (waited) {
                spinner_.found_work();
            }
            return Status::done;
        }
        if (interrupted_.load()) {
            return Status::interrupted;
        }
        if (time >= end) {
            return Status::timeout;
        }
        if (!spinner_.spin(time)) {
            sleep(items, end);
        }
    }
}

/// The Waiter and the sockets' descriptors are the owner's, so another thread naps between attempts.
template <class Attempt>
Transfer::Status Channels::wait_as_guest(Timeout timeout, const Attempt& attempt) const {
    const Instant end = end_of(timeout, now());
    for (Duration nap = 10us; !attempt(); nap = std::min(nap * 2, service_interval)) {
        if (interrupted_.load()) {
            return Status::interrupted;
        }
        if (now() >= end) {
            return Status::timeout;
        }
        std::this_thread::sleep_for(nap);
    }
    return Status::done;
}

Channels::~Channels() {
    try {
        linger();
    } catch (const std::exception& error) {
        log_error("while closing the channels: {}", error.what());
    }
}

SocketId Channels::find(std::string_view channel, std::size_t index) const {
    const std::vector<SocketConfig>& sockets = config().sockets;
    for (SocketId id = 0; id < sockets.size(); ++id) {
        if (sockets[id].index == index && sockets[id].channel == channel) {
            return id;
        }
    }
    if (const std::size_t size = count(channel); size != 0) {
        throw Error(
            fmt::format("there is no sub-channel {0}[{1}]: the last is {0}[{2}]", channel, index, size - 1));
    }
    std::string names;
    for (const SocketConfig& socket : sockets) {
        names += socket.index != 0 ? "" : (names.empty() ? "" : ", ") + in_quotes(socket.channel);
    }
    throw Error(fmt::format("there is no channel {}: the device has {}", in_quotes(channel),
                            names.empty() ? "none" : names));
}

std::size_t Channels::count(std::string_view channel) const {
    return static_cast<std::size_t>(std::ranges::count(config().sockets, channel, &SocketConfig::channel));
}

Part Channels::allocate(SocketId socket, std::size_t size) {
    return at(socket).factory().allocate(size);
}

Transfer Channels::send(SocketId socket, const Message& message) {
    return send(socket, message, at(socket).config().snd_timeout);
}

Transfer Channels::receive(SocketId socket, Message& message) {
    return receive(socket, message, at(socket).config().rcv_timeout);
}

void Channels::subscribe(SocketId socket, std::string_view pattern) {
    at(socket).subscribe(pattern, true);
}

void Channels::unsubscribe(SocketId socket, std::string_view pattern) {
    at(socket).subscribe(pattern, false);
}

Instant Channels::prepare_to_sleep(std::span<const PollItem> items) {
    return std::min(arm_sockets(items), connect_due_);
}

Instant Channels::deadline() const {
    return std::min(service_deadline(), connect_due_);
}

Value GatewaySocket::describe(const std::string& device, std::size_t index, Value device_keys) {
    return map_of({{"device", device}, {"index", index}, {"keys", std::move(device_keys)}});
}

ChannelsConfig GatewaySocket::read(const Value& description) {
    const std::string device = description["device"].as_text();
    ChannelsConfig config = read_channels(description["keys"], device, "/");
    SocketConfig& socket = config.sockets.at(0);
    socket.index = description["index"].as_count();
    socket.identity = fmt::format("{}.{}.{}", device, socket.name(), to_text(socket.type));
    return config;
}

GatewaySocket::GatewaySocket(const Value& description, Waiter& waiter, ChannelTable& table)
    : table_(table),
      channels_(read(description), {.waiter = waiter, .table = table}),
      connected_(channels_.connect()) {}

void GatewaySocket::service(Instant time) {
    if (!connected_ && time >= channels_.deadline()) {
        connected_ = channels_.connect();
    }
    channels_.service(time);
}

Instant GatewaySocket::prepare_to_sleep(Socket::Readiness wanted) {
    const Channels::PollItem item{.wanted = wanted};
    return std::min(channels_.prepare_to_sleep({&item, 1}), channels_.deadline());
}

}  // namespace weir::transport
