// Messages, and the sub-channels that carry them. Include <weir/device.h>: this file's name may change.

#pragma once

#include <weir/detail/record.h>
#include <weir/device_abi.h>

#include <chrono>
#include <cstring>
#include <functional>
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

}  // namespace weir::plugin
