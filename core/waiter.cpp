#include "core/waiter.h"

#include <algorithm>

#include "core/error.h"

namespace weir {

void Waiter::Watch::reset() {
    if (waiter_ != nullptr) {
        Waiter* waiter = std::exchange(waiter_, nullptr);
        waiter->entries_.erase(waiter->find(id_));
    }
}

void Waiter::Watch::set_events(short events) {
    if (waiter_ != nullptr) {
        waiter_->find(id_)->events = events;
    }
}

std::vector<Waiter::Entry>::iterator Waiter::find(std::uint64_t id) {
    return std::find_if(entries_.begin(), entries_.end(),
                        [id](const Entry& entry) { return entry.id == id; });
}

Waiter::Watch Waiter::watch(int fd, std::function<void()> handler, short events) {
    entries_.push_back({++last_id_, fd, events, std::move(handler)});
    return {this, last_id_};
}

bool Waiter::wait(Instant deadline) {
    polled_.clear();
    polled_ids_.clear();
    for (const Entry& entry : entries_) {
        polled_.push_back({entry.events != 0 ? entry.fd : -1, entry.events, 0});
        polled_ids_.push_back(entry.id);
    }
    const Instant start = now();
    const Duration left = deadline > start ? std::min<Duration>(deadline - start, 24h) : 0ns;
    const timespec timeout{static_cast<time_t>(left / 1s), static_cast<long>((left % 1s).count())};
    const int ready = ::ppoll(polled_.data(), polled_.size(), &timeout, nullptr);
    if (ready < 0 && errno != EINTR) {
        throw_errno("cannot wait for descriptors");
    }
    for (std::size_t i = 0; ready > 0 && i < polled_.size(); ++i) {
        if (polled_[i].revents == 0) {
            continue;
        }
        const auto entry = find(polled_ids_[i]);
        if (entry != entries_.end() && entry->handler) {
            // A copy, since the handler may drop its own watch.
            const std::function<void()> handler = entry->handler;
            handler();
        }
    }
    return ready > 0;
}

}  // namespace weir
