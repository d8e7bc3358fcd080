#include "transport/channel/last_value_cache.h"

namespace weir::transport {
namespace {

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
    // One that can never fit takes only its own subject's values with it, which it has made stale.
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

}  // namespace weir::transport
