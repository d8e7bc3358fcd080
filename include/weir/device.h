// Write a device that exchanges messages on named channels: derive a class from Device, and name it in
// WEIR_PLUGIN(). All of this header is compiled into the plugin, which links no library of weir's.
//
// It is for the thread that weir calls the device on, except where a comment says "any thread".

#pragma once

#include <weir/detail/channel.h>
#include <weir/device_abi.h>
#include <weir/plugin.h>

#include <functional>
#include <list>
#include <map>
#include <utility>

namespace weir::plugin {

/// Something that happened on a sub-channel. Its texts are valid during the call.
struct Event {
    /// Later releases add kinds: ignore those that you do not know.
    enum class Kind : std::uint32_t {
        connect = WEIR_ON_CONNECT,
        disconnect = WEIR_ON_DISCONNECT,
        /// A peer was turned away, or a message was dropped.
        error = WEIR_ON_ERROR,
        /// A queue has filled.
        congestion = WEIR_ON_CONGESTION,

        // With `protocol: weir`, where `disconnect` is a clean end.

        /// The peer has crashed, or cannot be reached.
        silent = WEIR_ON_SILENT,
        /// Messages that the peer published did not arrive.
        missed = WEIR_ON_MISSED,
        /// The peer has changed its advert.
        advert = WEIR_ON_ADVERT,
    };

    Kind kind;
    Channel channel;
    /// The peer's identity or address, if that is known.
    std::string_view peer;
    /// Of an error, the cause.
    std::string_view text;
    /// With `protocol: weir`, where a peer comes, goes or changes its advert: what it announces.
    std::string_view group;
    std::string_view advert;
    std::uint64_t capacity;
    /// For `missed`: how many, or 0 if that is not known.
    std::uint64_t count;
};

/// Either give it handlers in the constructor, or override run(). The channels are bound by then, and
/// messages flow from run() on.
class Device {
public:
    explicit Device(const Host& host) : api_(host.host_->channels) {}
    Device(const Device&) = delete;
    Device& operator=(const Device&) = delete;
    virtual ~Device() = default;

    /// Does all the work: the device has finished when it returns. It must call running(), or wait in a call
    /// of weir's, within every `supervision.heartbeat`.
    virtual void run() {
        while (dispatch()) {
        }
    }
    /// Called inside a receive when nothing has come for the period of Host::set_timer(). It may send, but
    /// not receive, poll or sleep. `time` is in nanoseconds since 1970-01-01 UTC.
    virtual void idle(std::uint64_t /*time*/) {}
    /// Called inside any call of the channels, under the same rule.
    virtual void event(const Event& /*event*/) {}

    /// Throws if there is none, and names those that there are.
    Channel channel(const std::string& name, std::size_t index = 0) const {
        std::uint32_t socket = 0;
        detail::require(api_, api_->find(api_, name.c_str(), index, &socket));
        return {api_, socket};
    }
    /// All the sub-channels of a channel. Throws if there is no such channel.
    std::vector<Channel> channels(const std::string& name) const {
        std::vector<Channel> all{channel(name)};
        while (all.size() < count(name)) {
            all.push_back(channel(name, all.size()));
        }
        return all;
    }
    /// How many sub-channels a channel has; 0 if there is no such channel.
    std::size_t count(const std::string& name) const { return api_->count(api_, name.c_str()); }

    /// False after a stop or finish(). Any thread.
    bool running() const { return api_->running(api_) > 0; }
    /// Returns running(), and at once when that ends.
    bool sleep(Timeout time) const {
        return detail::require(api_, api_->poll(api_, nullptr, 0, time.count())) == WEIR_NOTHING && running();
    }
    /// Stops this device: nothing more is received, and no call waits. So send the last message first.
    void finish() const { detail::require(api_, api_->finish(api_)); }
    /// Stops every device of the node, as Ctrl-C does.
    void end_run() const { detail::require(api_, api_->end_run(api_)); }

    // A message on any sub-channel of `name` goes to one handler: the first whose pattern fits its subject,
    // else the first for its type, else the default. With none it is dropped. Where a channel has handlers
    // for types, a message that no pattern takes must be typed.

    void on_subject(const std::string& name, std::string pattern, std::function<void(Message&)> handler) {
        handlers_of(name).subjects.emplace_back(std::move(pattern), std::move(handler));
    }
    void on_type(const std::string& name, std::string type,
                 std::function<void(Message&, const Record&)> handler) {
        handlers_of(name).types.emplace(std::move(type), std::move(handler));
    }
    /// The default.
    void on_message(const std::string& name, std::function<void(Message&)> handler) {
        handlers_of(name).otherwise = std::move(handler);
    }

    /// Gives the next message of the channels with handlers to its handler. Throws on an error.
    Result dispatch(Timeout timeout = forever) {
        const Result result = Channel::receive(api_, inputs_, message_, timeout);
        if (result.status == Result::Status::error) {
            throw std::runtime_error(std::string(result.cause));
        }
        if (result) {
            const Channel source = message_.channel;
            try {
                handle(*by_socket_[source.socket_]);
            } catch (const Malformed& fault) {
                source.reject(fault.what());
            }
            message_.parts.clear();
        }
        return result;
    }

private:
    template <class Plugin>
    friend struct detail::DeviceCalls;

    /// Nothing in it moves when a handler adds another.
    struct Handlers {
        std::list<std::pair<std::string, std::function<void(Message&)>>> subjects;
        std::map<std::string, std::function<void(Message&, const Record&)>> types;
        std::function<void(Message&)> otherwise;
    };

    Handlers& handlers_of(const std::string& name) {
        const std::vector<Channel> all = channels(name);
        const auto [place, is_new] = handlers_.try_emplace(name);
        for (std::size_t i = 0; is_new && i < all.size(); ++i) {
            inputs_.push_back(all[i].socket_);
            by_socket_[all[i].socket_] = &place->second;
        }
        return place->second;
    }

    void handle(const Handlers& handlers) {
        for (const auto& [pattern, handler] : handlers.subjects) {
            if (detail::matches(api_, pattern, message_.subject())) {
                return handler(message_);
            }
        }
        if (!handlers.types.empty()) {
            const Record record = message_.record();
            if (const auto found = handlers.types.find(record.type()); found != handlers.types.end()) {
                return found->second(message_, record);
            }
        }
        if (handlers.otherwise) {
            handlers.otherwise(message_);
        }
    }

    void tell(const weir_event& raw) {
        event({static_cast<Event::Kind>(raw.kind),
               Channel(api_, raw.socket),
               raw.peer,
               raw.text,
               raw.group,
               {raw.advert, raw.advert_length},
               raw.capacity,
               raw.count});
    }

    const weir_channels* api_;
    std::map<std::string, Handlers> handlers_;
    std::map<std::uint32_t, const Handlers*> by_socket_;
    std::vector<std::uint32_t> inputs_;
    Message message_;
};

template <class Plugin>
struct detail::DeviceCalls {
    static void run(Device& device) { device.run(); }
    static void idle(Device& device, std::uint64_t time) { device.idle(time); }
    static void event(Device& device, const weir_event* event) { device.tell(*event); }
};

}  // namespace weir::plugin
