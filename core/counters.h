#pragma once

#include <array>
#include <atomic>
#include <string>
#include <string_view>
#include <vector>

#include "core/bytes.h"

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
    /// The counter of that name, made on first use. A name is snake_case, under 64 bytes. A dot groups:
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

/// The traffic of one socket. These count transfers, resends too, and stand outside the ledger.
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

}  // namespace weir
