#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <string>

#include "core/bytes.h"
#include "core/clock.h"
#include "core/error.h"

namespace weir::bench {

/// What every peer is asked to move.
struct Load {
    std::uint32_t size = 0;
    /// Messages that go out together, where the peer has a way to say so.
    std::uint32_t burst = 1;
    Duration duration{};
    /// In a conversation: whether to sleep until a message comes, or to poll. Only weir has the choice.
    bool sleeps = false;
    /// For weir: a handle for each message of a burst.
    bool separate = false;

    std::uint32_t messages_a_handle() const { return separate || ByteCount{size} * burst > gib ? 1 : burst; }

    /// Messages that may be under way: weir's default credit, or fewer when they are large.
    std::uint32_t depth() const {
        return static_cast<std::uint32_t>(std::clamp<ByteCount>(256 * mib / size, 4, 1024));
    }
};

/// The first 8 bytes of each message hold its number, and those of the last hold this.
inline constexpr std::uint64_t last_number = UINT64_MAX;

/// Numbers the sender's messages until the time is over.
class Numbers {
public:
    explicit Numbers(const Load& load) : length_(load.duration + warm_up(load)) {}

    static Duration warm_up(const Load& load) { return load.duration / 10; }
    /// Reading the clock takes longer than some peers take for a message.
    static bool looks_at_clock(std::uint64_t number) { return number % 256 == 0; }

    std::uint64_t next() {
        if (looks_at_clock(next_)) {
            const Instant time = now();
            end_ = std::min(end_, time + length_);
            if (time >= end_) {
                return last_number;
            }
        }
        return next_++;
    }

private:
    Duration length_;
    Instant end_ = never;
    std::uint64_t next_ = 0;
};

/// Checks the receiver's messages, and times those after the warm-up.
class Checker {
public:
    explicit Checker(const Load& load) : warm_up_(Numbers::warm_up(load)) {}

    /// Returns false for the last message. Throws Error for one that is lost, repeated or out of order.
    bool take(const void* message) {
        const auto number = weir::load<std::uint64_t>(static_cast<const std::byte*>(message));
        if (number != expected_) {
            finish(number);
            return false;
        }
        if (Numbers::looks_at_clock(number) && start_ <= warm_at_) {
            start_ = now();
            warm_at_ = std::min(warm_at_, start_ + warm_up_);
            first_ = number;
        }
        ++expected_;
        return true;
    }

    double messages_per_second() const { return static_cast<double>(expected_ - first_) / to_seconds(took_); }

private:
    void finish(std::uint64_t number) {
        if (number != last_number || !Numbers::looks_at_clock(expected_)) {
            throw Error("message " + std::to_string(number) + " came in place of " +
                        std::to_string(expected_));
        }
        took_ = now() - start_;
    }

    Duration warm_up_;
    Instant warm_at_ = never;
    Instant start_;
    Duration took_{};
    std::uint64_t first_ = 0;
    std::uint64_t expected_ = 0;
};

/// One end of a round trip. A message has its number in its first 8 bytes.
class Conversation {
public:
    virtual ~Conversation() = default;
    virtual void say(std::uint64_t number) = 0;
    virtual std::uint64_t hear() = 0;
};

/// One way to move messages from a process to another, without loss.
class LinkPeer {
public:
    virtual ~LinkPeer() = default;

    /// Before each trial's two processes are forked.
    virtual void prepare() {}
    /// In the sending process.
    virtual void send(Numbers& numbers) = 0;
    /// In the receiving process.
    virtual void receive(Checker& checker) = 0;
    /// In both processes, of which one `leads`.
    virtual void converse(bool leads, const std::function<void(Conversation&)>& talk) = 0;
};

std::unique_ptr<LinkPeer> make_weir_peer(const Load& load);
/// Runs a RouDi for as long as it lives.
std::unique_ptr<LinkPeer> make_iceoryx_peer(const Load& load);
std::unique_ptr<LinkPeer> make_zeromq_peer(const Load& load);

}  // namespace weir::bench
