#pragma once

#include <algorithm>
#include <deque>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "transport/channel/message.h"

namespace weir::transport {

/// A subscription as ZeroMQ sends it: the byte 1 to start it or 0 to cancel it, and then the prefix.
struct PrefixChange {
    bool starts = true;
    std::string_view prefix;

    static std::optional<PrefixChange> from(const Message& message) {
        const std::string_view text = message.parts.front().text();
        if (message.parts.size() != 1 || text.empty() || (text[0] != 0 && text[0] != 1)) {
            return std::nullopt;
        }
        return PrefixChange{text[0] == 1, text.substr(1)};
    }

    Part part() const { return Part::copy_of(std::string(1, starts ? 1 : 0).append(prefix)); }
};

/// Whether one of the sorted prefixes starts the message.
template <class Prefixes>
bool has_prefix_of(const Prefixes& prefixes, const Message& message) {
    std::string_view text = message.parts.front().text();
    // The last prefix that is not after the text either starts it, or shows how much of it can still match.
    for (auto after = prefixes.upper_bound(text); after != prefixes.begin();
         after = prefixes.upper_bound(text)) {
        const std::string& prefix = *std::prev(after);
        if (text.starts_with(prefix)) {
            return true;
        }
        text = {text.begin(), std::ranges::mismatch(text, prefix).in1};
    }
    return false;
}

/// Whether a subscription takes a message with this first part. A pattern that starts with `/` is a subject,
/// in which a level `*` stands for any one level, and a last level `...` for one or more. Any other pattern
/// is a prefix.
bool subject_matches(std::string_view pattern, std::string_view subject);

/// The longest text that all matches start with, which is what a publisher is asked for.
std::string_view subject_prefix(std::string_view pattern);

/// The last messages of each subject. A message's subject is its first part; all messages of a single part
/// share the empty subject. One thread uses it.
class LastValueCache {
public:
    /// When `subjects` or `bytes` is exceeded, the oldest messages are dropped.
    struct Limits {
        /// Messages of each subject.
        std::size_t depth = 1;
        std::size_t subjects = 10'000;
        /// This includes the bookkeeping, so that empty messages are bounded too.
        ByteCount bytes = 64 * mib;
    };

    LastValueCache() = default;
    explicit LastValueCache(Limits limits) : limits_(limits) {}
    LastValueCache(const LastValueCache&) = delete;
    LastValueCache& operator=(const LastValueCache&) = delete;

    /// Keeps a private copy, so that no transport's memory stays pinned.
    void put(const Message& message);
    /// The last value, or nullptr. It is valid until the next put().
    const Message* find(std::string_view subject) const;
    /// Oldest first.
    const std::list<Message>& messages() const { return messages_; }

private:
    void forget_oldest_of(std::string_view subject);

    Limits limits_;
    std::list<Message> messages_;
    std::map<std::string, std::deque<std::list<Message>::iterator>, std::less<>> subjects_;
    ByteCount bytes_ = 0;
};

}  // namespace weir::transport
