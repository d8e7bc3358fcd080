#include "transport/channel/subscriptions.h"

#include <algorithm>

#include "core/containers.h"
#include "transport/channel/socket.h"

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
        // New subscribers are served first, so that none gets an old value after a new one.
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

constexpr std::string_view all_below = "/...";
constexpr std::string_view any_level = "/*";

/// Cuts off the first level, with the slash before it.
std::string_view take_level(std::string_view& text) {
    const std::string_view level = text.substr(0, text.find('/', 1));
    text.remove_prefix(level.size());
    return level;
}

std::string_view subject_of(const Message& message) {
    return message.parts.size() > 1 ? message.parts.front().text() : std::string_view();
}

ByteCount footprint(const Message& message) {
    constexpr ByteCount overhead = 96;
    return message.bytes() + subject_of(message).size() + overhead * (message.parts.size() + 1);
}

}  // namespace

void LastValueCache::put(const Message& message) {
    Message copy{.publication = message.publication};
    for (const Part& part : message.parts) {
        copy.parts.push_back(Part::copy_of(part.bytes()));
    }
    const auto added = messages_.insert(messages_.end(), std::move(copy));
    const std::string_view subject = subject_of(*added);
    auto& kept = subjects_[std::string(subject)];
    kept.push_back(added);
    bytes_ += footprint(*added);
    // A message too large for the cache evicts only the values of its own subject, which it has made stale.
    const std::size_t depth = footprint(*added) > limits_.bytes ? 0 : limits_.depth;
    for (std::size_t size = kept.size(); size > depth; --size) {
        forget_oldest_of(subject);
    }
    while (bytes_ > limits_.bytes || subjects_.size() > limits_.subjects) {
        forget_oldest_of(subject_of(messages_.front()));
    }
}

const Message* LastValueCache::find(std::string_view subject) const {
    const auto found = subjects_.find(subject);
    return found == subjects_.end() ? nullptr : &*found->second.back();
}

void LastValueCache::forget_oldest_of(std::string_view subject) {
    const auto found = subjects_.find(subject);
    bytes_ -= footprint(*found->second.front());
    messages_.erase(found->second.front());
    found->second.pop_front();
    if (found->second.empty()) {
        subjects_.erase(found);
    }
}

bool subject_matches(std::string_view pattern, std::string_view subject) {
    if (!pattern.starts_with('/')) {
        return subject.starts_with(pattern);
    }
    while (!pattern.empty() && subject.starts_with('/')) {
        if (pattern == all_below) {
            return true;
        }
        const std::string_view wanted = take_level(pattern);
        if (take_level(subject) != wanted && wanted != any_level) {
            return false;
        }
    }
    return pattern.empty() && subject.empty();
}

std::string_view subject_prefix(std::string_view pattern) {
    for (std::string_view rest = pattern; rest.starts_with('/');) {
        const std::size_t through_slash = pattern.size() - rest.size() + 1;
        if (rest == all_below || take_level(rest) == any_level) {
            return pattern.substr(0, through_slash);
        }
    }
    return pattern;
}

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
