#include <algorithm>

#include "core/containers.h"
#include "transport/channel/last_value_cache.h"
#include "transport/channel/socket.h"
#include "transport/channel/subject.h"

namespace weir::transport {
namespace {

/// It reads one message ahead when polled, so that it is readable only when a receive would succeed.
class Filter : public SocketLayer {
public:
    Filter(std::unique_ptr<Socket> inner, std::function<bool(const Message&)> keeps)
        : SocketLayer(std::move(inner)), keeps_(std::move(keeps)) {}

    bool try_receive(Message& message) override {
        if (!look_ahead()) {
            return false;
        }
        std::swap(message, next_);
        next_.parts.clear();
        return true;
    }

    Readiness poll() override {
        Readiness found = inner().poll();
        found.readable = (found.readable || !next_.parts.empty()) && look_ahead();
        return found;
    }

    bool prepare_to_sleep(Readiness wanted) override {
        return (!wanted.readable || next_.parts.empty()) && inner().prepare_to_sleep(wanted);
    }

protected:
    /// Asks again about the message that was read ahead.
    void reconsider() {
        if (!next_.parts.empty() && !keeps_(next_)) {
            next_.parts.clear();
        }
    }

private:
    bool look_ahead() {
        for (std::size_t i = 0; i < burst && next_.parts.empty(); ++i) {
            if (!inner().try_receive(next_)) {
                next_.parts.clear();
                break;
            }
            reconsider();
        }
        return !next_.parts.empty();
    }

    std::function<bool(const Message&)> keeps_;
    Message next_;
};

/// The transport selects by each pattern's prefix, and this does the rest.
class Subjects final : public Filter {
public:
    Subjects(std::unique_ptr<Socket> inner, const std::vector<std::string>& patterns)
        : Filter(std::move(inner), [this](const Message& message) { return wants(message); }) {
        for (const std::string& pattern : patterns) {
            subscribe(pattern);
        }
        if (patterns.empty()) {
            subscribe("");
            by_default_ = true;
        }
    }

    void subscribe(std::string_view pattern) override {
        if (std::ranges::find(patterns_, pattern) == patterns_.end()) {
            patterns_.emplace_back(pattern);
            inner().subscribe(subject_prefix(pattern));
        }
        if (std::exchange(by_default_, false) && !pattern.empty()) {
            unsubscribe("");
        }
    }

    void unsubscribe(std::string_view pattern) override {
        if (std::erase(patterns_, pattern) != 0) {
            inner().unsubscribe(subject_prefix(pattern));
            reconsider();
        }
    }

private:
    bool wants(const Message& message) const {
        return std::ranges::any_of(patterns_, [&](const std::string& pattern) {
            return subject_matches(pattern, message.parts.front().text());
        });
    }

    std::vector<std::string> patterns_;
    bool by_default_ = false;
};

class History final : public SocketLayer {
public:
    History(std::unique_ptr<Socket> inner, std::size_t depth)
        : SocketLayer(std::move(inner)), cache_({.depth = depth}) {}

    Sent try_send(const Message& message) override {
        // Newcomers first, so that none gets an old value after a new one.
        const Sent sent = serve_newcomers() ? inner().try_send(message) : Sent::again;
        if (sent == Sent::done) {
            cache_.put(message);
        }
        return sent;
    }

    bool try_receive(Message& /*message*/) override { return false; }

    Readiness poll() override {
        const Readiness found = inner().poll();
        const bool served = (!found.readable && owed_.empty()) || serve_newcomers();
        return {.writable = served && found.writable};
    }

    bool prepare_to_sleep(Readiness wanted) override {
        return inner().prepare_to_sleep(
            {.readable = owed_.empty(), .writable = owed_.empty() && wanted.writable});
    }

    Instant deadline() const override {
        return std::min(inner().deadline(), owed_.empty() ? never : now() + 1ms);
    }
    bool flushed() const override { return owed_.empty() && inner().flushed(); }

private:
    /// Returns false while a newcomer has no room for what it is owed.
    bool serve_newcomers() {
        for (std::size_t i = 0; i < burst && pay() && inner().try_receive(subscription_); ++i) {
            const std::string_view text = subscription_.parts.front().text();
            if (!text.starts_with('\1')) {
                continue;
            }
            for (const Message& message : cache_.messages()) {
                if (message.parts.front().text().starts_with(text.substr(1))) {
                    owed_.push_back(message);
                }
            }
        }
        subscription_.parts.clear();
        return pay();
    }

    bool pay() {
        while (!owed_.empty() && inner().try_send_to_newcomer(owed_.front()) != Sent::again) {
            owed_.front().parts.clear();
            owed_.pop_front();
        }
        return owed_.empty();
    }

    LastValueCache cache_;
    Queue<Message> owed_;
    Message subscription_;
};

}  // namespace

std::unique_ptr<Socket> with_history(std::unique_ptr<Socket> inner, std::size_t depth) {
    return std::make_unique<History>(std::move(inner), depth);
}

std::unique_ptr<Socket> with_subjects(std::unique_ptr<Socket> inner,
                                      const std::vector<std::string>& patterns) {
    return std::make_unique<Subjects>(std::move(inner), patterns);
}

std::unique_ptr<Socket> with_filter(std::unique_ptr<Socket> inner,
                                    std::function<bool(const Message&)> keeps) {
    return std::make_unique<Filter>(std::move(inner), std::move(keeps));
}

}  // namespace weir::transport
