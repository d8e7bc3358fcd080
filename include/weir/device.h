// Write a device that exchanges messages on named channels: derive a class from Device, and name it in
// WEIR_PLUGIN(). All of this header is compiled into the plugin, which links no library of weir's.
//
// It is for the thread that weir calls the device on, except where a comment says "any thread".

#pragma once

#include <weir/device_abi.h>
#include <weir/plugin.h>

#include <bit>
#include <cstring>
#include <functional>
#include <list>
#include <map>
#include <utility>

namespace weir::plugin {

/// 0 does not wait, and a negative one waits for ever.
using Timeout = std::chrono::nanoseconds;
inline constexpr Timeout forever{-1};
/// As long as the sub-channel's configuration says.
inline constexpr Timeout configured{WEIR_CONFIGURED};

/// What became of a call that may wait.
struct Result {
    /// `interrupted`: the device is stopping, and the call would have had to wait.
    enum class Status { done, timeout, interrupted, error };

    Status status = Status::done;
    /// The payload that was moved.
    std::size_t bytes = 0;
    /// Of an error. Valid until this thread's next failure.
    std::string_view cause = {};

    explicit operator bool() const { return status == Status::done; }
};

/// A message is not what its reader expects. When a handler throws it, the message is dropped and counted,
/// and the device goes on.
class Malformed : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

namespace detail {

inline int require(const weir_channels* api, int result) {
    if (result == WEIR_FAILED) {
        throw std::runtime_error(api->failure(api));
    }
    return result;
}

inline Result result_of(const weir_channels* api, int result, std::size_t bytes = 0) {
    if (result == WEIR_FAILED) {
        return {Result::Status::error, 0, api->failure(api)};
    }
    if (result != WEIR_OK) {
        return {result == WEIR_NOTHING ? Result::Status::timeout : Result::Status::interrupted};
    }
    return {Result::Status::done, bytes};
}

inline bool matches(const weir_channels* api, const std::string& pattern, std::string_view subject) {
    return require(api, api->matches(api, pattern.c_str(), subject.data(), subject.size())) == WEIR_OK;
}

}  // namespace detail

/// One part of a message. A copy shares the memory, on any thread. None may outlive the device.
class Part {
public:
    Part() = default;
    /// These borrow the bytes, as a string_view does. A send copies them.
    Part(std::span<const std::byte> bytes) : raw_{bytes.data(), bytes.size(), nullptr, nullptr} {}
    Part(std::string_view text) : Part(std::as_bytes(std::span(text))) {}
    Part(const std::string& text) : Part(std::string_view(text)) {}
    Part(const char* text) : Part(std::string_view(text)) {}

    Part(const Part& other) : raw_(other.raw_) { hold(1); }
    Part(Part&& other) noexcept : raw_(std::exchange(other.raw_, {})) {}
    Part& operator=(Part other) noexcept {
        std::swap(raw_, other.raw_);
        return *this;
    }
    ~Part() { hold(-1); }

    std::size_t size() const { return raw_.length; }
    /// Of any alignment.
    std::span<const std::byte> bytes() const { return {static_cast<const std::byte*>(raw_.data), size()}; }
    std::string_view text() const { return {static_cast<const char*>(raw_.data), size()}; }
    /// Only for a part from Channel::allocate(), until it is first sent.
    std::span<std::byte> writable() { return {const_cast<std::byte*>(bytes().data()), size()}; }

private:
    friend class Channel;

    void hold(int change) const {
        if (raw_.owner != nullptr) {
            raw_.hold(raw_.owner, change);
        }
    }

    weir_part raw_{};
};
static_assert(sizeof(Part) == sizeof(weir_part) && std::is_standard_layout_v<Part>);

/// A field of a typed message. Reading it as what it is not throws Malformed.
class Value {
public:
    enum class Kind { none, flag, integer, real, text, bytes, list, record };

    Value() = default;
    template <class Number>
    requires std::is_arithmetic_v<Number> Value(Number number) {
        if constexpr (std::is_floating_point_v<Number>) {
            kind_ = WEIR_VALUE_REAL;
            word_ = std::bit_cast<std::uint64_t>(static_cast<double>(number));
        } else {
            word_ = static_cast<std::uint64_t>(number);
            const bool negative = std::is_signed_v<Number> && static_cast<std::int64_t>(word_) < 0;
            const weir_value_kind integer = negative ? WEIR_VALUE_NEGATIVE : WEIR_VALUE_COUNT;
            kind_ = std::is_same_v<Number, bool> ? WEIR_VALUE_FLAG : integer;
        }
    }
    Value(std::string text) : kind_(WEIR_VALUE_TEXT), data_(std::move(text)) {}
    Value(std::string_view text) : Value(std::string(text)) {}
    Value(const char* text) : Value(std::string(text)) {}
    Value(std::span<const std::byte> bytes) : kind_(WEIR_VALUE_BYTES), data_(Part(bytes).text()) {}
    static Value list(std::vector<Value> items) {
        Value made;
        made.kind_ = WEIR_VALUE_LIST;
        made.items_ = std::move(items);
        return made;
    }

    Kind kind() const { return static_cast<Kind>(kind_ >= WEIR_VALUE_NEGATIVE ? kind_ - 1 : kind_); }
    /// Its name in the record that holds it.
    const std::string& name() const { return name_; }

    bool flag() const { return as(kind_ == WEIR_VALUE_FLAG, "true or false").word_ != 0; }
    std::uint64_t count() const { return as(kind_ == WEIR_VALUE_COUNT, "an integer from 0 up").word_; }
    std::int64_t integer() const {
        const bool fits = kind_ == WEIR_VALUE_NEGATIVE || (kind_ == WEIR_VALUE_COUNT && word_ <= INT64_MAX);
        return static_cast<std::int64_t>(as(fits, "a signed integer of 64 bits").word_);
    }
    /// An integer will do.
    double real() const {
        if (kind() == Kind::integer) {
            return kind_ == WEIR_VALUE_COUNT ? static_cast<double>(word_) : static_cast<double>(integer());
        }
        return std::bit_cast<double>(as(kind_ == WEIR_VALUE_REAL, "a number").word_);
    }
    const std::string& text() const { return as(kind_ == WEIR_VALUE_TEXT, "a text").data_; }
    std::span<const std::byte> bytes() const {
        return std::as_bytes(std::span(as(kind_ == WEIR_VALUE_BYTES, "bytes").data_));
    }
    /// A list's items, or a record's fields.
    const std::vector<Value>& items() const { return as(kind_ >= WEIR_VALUE_LIST, "a list").items_; }

    bool has(std::string_view field) const { return find(field) != items_.size(); }
    const Value& operator[](std::string_view field) const {
        const std::size_t at = find(field);
        if (at == items_.size()) {
            throw Malformed("a typed message lacks the field '" + std::string(field) + "'");
        }
        return items_[at];
    }

private:
    friend class Channel;
    friend class Record;

    const Value& as(bool fits, const char* wanted) const {
        if (!fits) {
            throw Malformed("the field '" + name_ + "' of a typed message is not " + wanted);
        }
        return *this;
    }

    std::size_t find(std::string_view field) const {
        std::size_t at = as(kind_ == WEIR_VALUE_RECORD, "a record").items_.size();
        while (at > 0 && items_[at - 1].name_ != field) {
            --at;
        }
        return at == 0 ? items_.size() : at - 1;
    }

    void write(std::vector<weir_value>& values) const {
        const std::uint64_t word = kind_ >= WEIR_VALUE_TEXT ? data_.size() + items_.size() : word_;
        values.push_back({kind_, name_.data(), name_.size(), word, data_.data()});
        for (const Value& item : items_) {
            item.write(values);
        }
    }

    void read(const weir_value*& next) {
        const weir_value& value = *next++;
        kind_ = value.kind;
        name_.assign(value.name, value.name_length);
        word_ = value.word;
        if (kind_ >= WEIR_VALUE_LIST) {
            items_.resize(word_);
        } else if (kind_ >= WEIR_VALUE_TEXT) {
            data_.assign(static_cast<const char*>(value.data), word_);
        }
        for (Value& item : items_) {
            item.read(next);
        }
    }

    std::uint64_t kind_ = WEIR_VALUE_NONE;
    std::uint64_t word_ = 0;
    std::string name_;
    std::string data_;
    std::vector<Value> items_;
};

/// A typed message: Record("reading").set("volts", 1.5). As a field of another it keeps only its fields.
class Record : public Value {
public:
    explicit Record(std::string type = {}) {
        kind_ = WEIR_VALUE_RECORD;
        name_ = std::move(type);
    }

    const std::string& type() const { return name_; }

    /// Adds or replaces a field.
    Record& set(std::string field, Value value) {
        const std::size_t at = find(field);
        value.name_ = std::move(field);
        (at == items_.size() ? items_.emplace_back() : items_[at]) = std::move(value);
        return *this;
    }
};

struct Message;

/// One sub-channel, from Device::channel(). It is cheap to copy.
class Channel {
public:
    Channel() = default;

    std::string_view name() const {
        std::size_t index = 0;
        return api_->name(api_, socket_, &index);
    }
    std::size_t index() const {
        std::size_t index = 0;
        api_->name(api_, socket_, &index);
        return index;
    }
    bool operator==(const Channel&) const = default;

    /// Memory to fill, which every sub-channel on this one's transport sends without a copy. Any thread.
    Part allocate(std::size_t size) const {
        Part part;
        detail::require(api_, api_->allocate(api_, socket_, size, &part.raw_));
        return part;
    }

    /// The parts arrive together or not at all. Any thread, if the sub-channel is `concurrent`.
    Result send(std::span<const Part> parts, Timeout timeout = configured) const {
        std::size_t bytes = 0;
        const int result = api_->send(api_, socket_, reinterpret_cast<const weir_part*>(parts.data()),
                                      parts.size(), timeout.count(), &bytes);
        return detail::result_of(api_, result, bytes);
    }
    Result send(std::initializer_list<Part> parts, Timeout timeout = configured) const {
        return send(std::span(parts.begin(), parts.size()), timeout);
    }
    Result send(const Part& part, Timeout timeout = configured) const {
        return send(std::span(&part, 1), timeout);
    }

    /// Replaces `message`. After a stop it still gives what was queued.
    Result receive(Message& message, Timeout timeout = configured) const {
        return receive(api_, {&socket_, 1}, message, timeout);
    }

    /// For a sub. A pattern that starts with `/` is a subject, where `*` is one level and a last `...` all
    /// below. Any other is a prefix.
    void subscribe(const std::string& pattern) const {
        detail::require(api_, api_->subscribe(api_, socket_, pattern.c_str(), 1));
    }
    void unsubscribe(const std::string& pattern) const {
        detail::require(api_, api_->subscribe(api_, socket_, pattern.c_str(), 0));
    }

    /// A typed message, to send as the last part. Throws if it is beyond a limit. Any thread.
    Part encode(const Record& record) const {
        std::vector<weir_value> values;
        record.write(values);
        Part part;
        detail::require(api_, api_->encode(api_, values.data(), values.size(), &part.raw_));
        return part;
    }
    /// Throws Malformed. Any thread.
    Record decode(const Part& part) const {
        const weir_value* values = nullptr;
        std::size_t count = 0;
        if (api_->decode(api_, part.raw_.data, part.size(), &values, &count) != WEIR_OK) {
            throw Malformed(api_->failure(api_));
        }
        Record record;
        record.read(values);
        return record;
    }
    /// Counts a message that came from here as `malformed`, and raises an error event.
    void reject(const std::string& cause) const {
        detail::require(api_, api_->reject(api_, socket_, cause.c_str()));
    }

private:
    friend class Device;
    friend class LastValues;
    friend class Poller;

    Channel(const weir_channels* api, std::uint32_t socket) : api_(api), socket_(socket) {}

    static Result receive(const weir_channels* api, std::span<const std::uint32_t> sockets, Message& message,
                          Timeout timeout);

    const weir_channels* api_ = nullptr;
    std::uint32_t socket_ = 0;
};

/// A received message, which has one part at least. Its sender's memory is in use until the parts have gone.
struct Message {
    std::vector<Part> parts;
    /// Where it came in.
    Channel channel;
    /// The same for all that came from one sender over one connection. Order holds within a publication.
    std::uint64_t publication = 0;

    /// The first part.
    std::string_view subject() const { return parts.at(0).text(); }
    /// The last part as a typed message. Throws Malformed.
    Record record() const { return channel.decode(parts.at(parts.size() - 1)); }
};

inline Result Channel::receive(const weir_channels* api, std::span<const std::uint32_t> sockets,
                               Message& message, Timeout timeout) {
    // Before the wait: the sender may need this memory for the next one.
    message.parts.clear();
    weir_message got{sizeof got, 0, nullptr, 0, 0, 0};
    const int result = api->receive(api, sockets.data(), sockets.size(), timeout.count(), &got);
    if (result == WEIR_OK) {
        message.parts.resize(got.count);
        for (std::size_t i = 0; i < got.count; ++i) {
            message.parts[i].raw_ = got.parts[i];
        }
        message.channel = Channel(api, got.socket);
        message.publication = got.publication;
    }
    return detail::result_of(api, result, got.bytes);
}

/// Waits for several sub-channels, on any mix of transports.
class Poller {
public:
    /// One list must have a sub-channel.
    explicit Poller(const std::vector<Channel>& inputs, const std::vector<Channel>& outputs = {})
        : api_((inputs.empty() ? outputs : inputs).at(0).api_) {
        for (const Channel& channel : inputs) {
            inputs_.push_back(channel.socket_);
            items_.push_back({channel.socket_, WEIR_CAN_RECEIVE, 0});
        }
        for (const Channel& channel : outputs) {
            items_.push_back({channel.socket_, WEIR_CAN_SEND, 0});
        }
    }

    /// Until an input has a message, or an output has room.
    Result wait(Timeout timeout = forever) {
        return detail::result_of(api_, api_->poll(api_, items_.data(), items_.size(), timeout.count()));
    }
    /// What the last wait() found.
    bool can_receive(const Channel& channel) const { return found(channel, WEIR_CAN_RECEIVE); }
    bool can_send(const Channel& channel) const { return found(channel, WEIR_CAN_SEND); }

    /// The next message of any input. The inputs and their publications take turns, so none starves.
    Result receive(Message& message, Timeout timeout = forever) const {
        return Channel::receive(api_, inputs_, message, timeout);
    }

    /// Gives `handler(Message&)` up to `limit` messages that are there now, in turn. Returns how many.
    template <class Handler>
    std::size_t poll(std::size_t limit, Handler&& handler) const {
        std::size_t count = 0;
        for (Message message; count < limit; ++count) {
            const Result result = receive(message, Timeout(0));
            if (result.status == Result::Status::error) {
                throw std::runtime_error(std::string(result.cause));
            }
            if (!result) {
                break;
            }
            try {
                handler(message);
            } catch (const Malformed& fault) {
                message.channel.reject(fault.what());
            }
        }
        return count;
    }

private:
    bool found(const Channel& channel, weir_readiness what) const {
        for (const weir_poll_item& item : items_) {
            if (item.socket == channel.socket_ && (item.found & what) != 0) {
                return true;
            }
        }
        return false;
    }

    const weir_channels* api_;
    std::vector<std::uint32_t> inputs_;
    std::vector<weir_poll_item> items_;
};

/// The last message of each subject. It keeps copies, so it holds up no sender.
class LastValues {
public:
    explicit LastValues(std::size_t most_subjects = 10000) : most_subjects_(most_subjects) {}

    /// Returns false, and keeps nothing, for a subject beyond the most.
    bool keep(const Message& message) {
        if (messages_.size() >= most_subjects_ && find(message.subject()) == nullptr) {
            return false;
        }
        const Channel heap(message.channel.api_, WEIR_NO_SOCKET);
        Message copy{{}, message.channel, message.publication};
        for (const Part& part : message.parts) {
            Part& made = copy.parts.emplace_back(heap.allocate(part.size()));
            if (part.size() != 0) {
                std::memcpy(made.writable().data(), part.bytes().data(), part.size());
            }
        }
        messages_.insert_or_assign(std::string(message.subject()), std::move(copy));
        return true;
    }

    /// Null if none has come.
    const Message* find(std::string_view subject) const {
        const auto found = messages_.find(subject);
        return found != messages_.end() ? &found->second : nullptr;
    }
    /// In the order of their subjects. The pattern is as for Channel::subscribe().
    std::vector<const Message*> matching(const std::string& pattern) const {
        std::vector<const Message*> found;
        for (const auto& [subject, message] : messages_) {
            if (detail::matches(message.channel.api_, pattern, subject)) {
                found.push_back(&message);
            }
        }
        return found;
    }

private:
    std::size_t most_subjects_;
    std::map<std::string, Message, std::less<>> messages_;
};

/// News of a sub-channel. Its texts are valid during the call.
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
