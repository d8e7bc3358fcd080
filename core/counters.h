#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/bytes.h"
#include "core/clock.h"

namespace weir {

/// A word that one thread writes with plain stores, and any process may read.
class Counter {
public:
    void add(std::uint64_t amount = 1) { set(get() + amount); }
    void set(std::uint64_t value) { value_.store(value, std::memory_order_relaxed); }
    std::uint64_t get() const { return value_.load(std::memory_order_relaxed); }

private:
    std::atomic<std::uint64_t> value_{0};
};
static_assert(sizeof(Counter) == 8);

/// A short text that one thread writes, and any process may read.
class SharedText {
public:
    /// Keeps the first 500 bytes or so.
    void set(std::string_view text);
    std::string get() const;

private:
    std::atomic<std::uint64_t> changes_{0};
    std::array<std::array<char, 508>, 2> texts_{};
};
static_assert(sizeof(SharedText) == 1024);

enum class CounterKind : std::uint8_t { counter, gauge };

struct CounterReading {
    std::string name;
    std::string help;
    CounterKind kind = CounterKind::counter;
    std::uint64_t value = 0;
};

/// The counters that a device type or a driver adds to its device's report entry and to /metrics. They live
/// in the counter page, so a restarted device finds them as they were.
class NamedCounters {
public:
    /// Returns the counter, creating it on first use. A name is snake_case and under 64 bytes. A dot nests:
    /// "injected.drop" is reported as {"injected": {"drop": N}}. Throws Error when the table is full.
    Counter& get(std::string_view name, std::string_view help, CounterKind kind = CounterKind::counter);

    std::vector<CounterReading> read() const;

private:
    struct Entry {
        Counter value;
        std::array<char, 64> name;
        std::array<char, 183> help;
        CounterKind kind;
    };
    static_assert(sizeof(Entry) == 256);

    std::atomic<std::uint64_t> size_{0};
    std::array<Entry, 256> entries_{};
};

/// The traffic of one socket. These counters include resends, so the ledger does not use them.
struct alignas(cache_line) SocketCounters {
    Counter messages;
    Counter frames;
    Counter bytes;
    Counter peers;
    Counter queue_depth;
    /// Nanoseconds without credit.
    Counter blocked;
};
static_assert(sizeof(SocketCounters) == 64);

/// A histogram of times, which one thread writes and any process may read.
class LatencyHistogram {
public:
    /// The buckets' upper bounds. One more bucket takes all longer times.
    static constexpr std::array<Duration, 14> bounds{10us, 30us,  100us, 300us, 1ms, 3ms, 10ms,
                                                     30ms, 100ms, 300ms, 1s,    3s,  10s, 30s};

    struct Reading {
        std::array<std::uint64_t, bounds.size() + 1> counts{};
        double seconds = 0;
    };

    void add(Duration time, std::uint64_t count) {
        counts_[static_cast<std::size_t>(std::ranges::lower_bound(bounds, time) - bounds.begin())].add(count);
        seconds_.store(
            seconds_.load(std::memory_order_relaxed) + to_seconds(time) * static_cast<double>(count),
            std::memory_order_relaxed);
    }

    Reading read() const {
        Reading reading{.seconds = seconds_.load(std::memory_order_relaxed)};
        std::ranges::transform(counts_, reading.counts.begin(), &Counter::get);
        return reading;
    }

private:
    std::array<Counter, bounds.size() + 1> counts_;
    std::atomic<double> seconds_{0};
};

/// A device's latest warnings that are neither a loss nor `trouble`, such as a clock reset. One thread writes
/// them to the counter page, and the supervisor turns them into events.
class Notices {
public:
    struct Reading {
        /// The number of warnings in the run.
        std::uint64_t total = 0;
        /// Oldest first.
        std::vector<std::string> latest;
    };

    /// Logs the text as a warning, and keeps it.
    void add(std::string_view text);
    Reading read() const;

private:
    std::atomic<std::uint64_t> total_{0};
    std::array<SharedText, 16> texts_{};
};

inline constexpr std::size_t max_sub_channels = 256;

/// The traffic of one sub-channel. Only successful transfers count, and a multipart message counts once. The
/// byte counts cover the payload only.
struct alignas(cache_line) ChannelCounters {
    Counter messages_tx;
    Counter bytes_tx;
    Counter messages_rx;
    Counter bytes_rx;
    Counter peers;
    Counter queue_depth;
    /// Nanoseconds in which a send waited.
    Counter blocked;

    // Messages that were dropped, by reason.

    /// A lossy queue was full, either this socket's or a subscriber's.
    Counter queue_full;
    /// The peer died before releasing the message, no peer had that name, or `linger` expired.
    Counter peer_gone;
    Counter malformed;
    Counter oversized;
    /// The device received a message that it had published itself.
    Counter own;
    /// The message was sent or received, but could not be written to the `record` file.
    Counter unrecorded;

    /// Messages published with no subscriber. They count as drops only if they carry frames.
    Counter unwanted;

    Counter refused;

    /// The addresses in use, joined by commas, with the ports that were picked.
    SharedText address;
};

/// A device's sub-channels, in the order of its configuration. It lies in the counter page.
struct ChannelTable {
    /// A ChannelState.
    Counter state;
    std::array<ChannelCounters, max_sub_channels> sockets;
};

enum class ChannelState : std::uint8_t { initialise, bind, connect, ready, run, stop, reset, error };

constexpr std::string_view to_text(ChannelState state) {
    constexpr std::array<std::string_view, 8> names{"initialise", "bind", "connect", "ready",
                                                    "run",        "stop", "reset",   "error"};
    return names.at(static_cast<std::size_t>(state));
}

}  // namespace weir
