#include "core/counters.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"

namespace weir {
namespace {

template <std::size_t size>
void put(std::array<char, size>& field, std::string_view text) {
    field.fill('\0');
    text.copy(field.data(), size - 1);
}

template <std::size_t size>
std::string text_in(const std::array<char, size>& field) {
    return {field.data(), ::strnlen(field.data(), size)};
}

}  // namespace

void SharedText::set(std::string_view text) {
    const std::uint64_t next = changes_.load(std::memory_order_relaxed) + 1;
    put(texts_[next % 2], text);
    changes_.store(next, std::memory_order_release);
}

std::string SharedText::get() const {
    std::string text;
    std::uint64_t seen = 0;
    do {
        seen = changes_.load(std::memory_order_acquire);
        text = text_in(texts_[seen % 2]);
        std::atomic_thread_fence(std::memory_order_acquire);
    } while (seen != changes_.load(std::memory_order_relaxed));
    return text;
}

Counter& NamedCounters::get(std::string_view name, std::string_view help, CounterKind kind) {
    const std::size_t size = std::min<std::size_t>(size_.load(std::memory_order_relaxed), entries_.size());
    for (std::size_t i = 0; i < size; ++i) {
        if (text_in(entries_[i].name) == name) {
            return entries_[i].value;
        }
    }
    if (size == entries_.size() || name.size() >= entries_[0].name.size()) {
        throw Error("cannot add the counter '" + std::string(name) +
                    "': a device has at most 256, with names of at most 63 bytes");
    }
    Entry& entry = entries_[size];
    put(entry.name, name);
    put(entry.help, help);
    entry.kind = kind;
    size_.store(size + 1, std::memory_order_release);
    return entry.value;
}

std::vector<CounterReading> NamedCounters::read() const {
    const std::size_t size = std::min<std::size_t>(size_.load(std::memory_order_acquire), entries_.size());
    std::vector<CounterReading> readings;
    for (const Entry& entry : std::span(entries_).first(size)) {
        readings.push_back({text_in(entry.name), text_in(entry.help), entry.kind, entry.value.get()});
    }
    return readings;
}

void Notices::add(std::string_view text) {
    log_line(LogLevel::warning, text);
    const std::uint64_t total = total_.load(std::memory_order_relaxed);
    texts_[total % texts_.size()].set(text);
    total_.store(total + 1, std::memory_order_release);
}

Notices::Reading Notices::read() const {
    Reading reading{total_.load(std::memory_order_acquire), {}};
    const std::uint64_t kept = std::min<std::uint64_t>(reading.total, texts_.size());
    for (std::uint64_t number = reading.total - kept; number < reading.total; ++number) {
        reading.latest.push_back(texts_[number % texts_.size()].get());
    }
    return reading;
}

}  // namespace weir
