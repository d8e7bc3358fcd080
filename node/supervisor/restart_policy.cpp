#include "node/supervisor/restart_policy.h"

#include <algorithm>

namespace weir::node {
namespace {

/// Frames come again within moments, so older suspects than these have long completed.
constexpr std::size_t most_entries = 1024;

}  // namespace

bool PoisonTracker::add(const runtime::Suspect& frames) {
    auto entry = std::ranges::find_if(entries_, [&](const Entry& known) {
        return known.frames.stream == frames.stream && known.frames.first == frames.first &&
               known.frames.count == frames.count;
    });
    if (entry == entries_.end()) {
        if (entries_.size() == most_entries) {
            entries_.erase(entries_.begin());
        }
        entry = entries_.insert(entries_.end(), {frames});
    }
    if (++entry->failures != strikes || frames.count != 1) {
        return false;
    }
    entry->frames.condemned = true;
    ++condemned_;
    return true;
}

std::vector<runtime::Suspect> PoisonTracker::suspects() const {
    std::vector<runtime::Suspect> all;
    for (const Entry& entry : entries_) {
        all.push_back(entry.frames);
    }
    return all;
}

}  // namespace weir::node
