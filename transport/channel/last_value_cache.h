#pragma once

#include <deque>
#include <list>
#include <map>
#include <string>

#include "transport/channel/message.h"

namespace weir::transport {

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
