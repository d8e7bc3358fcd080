#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "core/clock.h"
#include "runtime/process_context.h"

namespace weir::node {

/// Decides whether a dead device is started again, and how soon.
class RestartBudget {
public:
    enum class Death {
        /// It crashed, hung or gave up.
        own,
        /// A SIGKILL from outside says little of the device, and costs a tenth as much. It is not free, since
        /// the kernel sends it too, when memory runs out.
        killed
    };

    /// A process that lives this long makes up for earlier ones, even with no frames to show for it.
    static constexpr Duration settled = 30s;

    explicit RestartBudget(std::uint64_t restarts) : limit_(std::min(restarts, UINT64_MAX / unit) * unit) {}

    void reset() { spent_ = 0; }

    /// How long to wait before the restart, or nothing when the budget is spent.
    std::optional<Duration> charge(Death death) {
        spent_ += death == Death::own ? unit : 1;
        if (spent_ > limit_) {
            return std::nullopt;
        }
        const std::uint64_t doublings = std::min<std::uint64_t>(spent_ / unit, death == Death::own ? 8 : 3);
        return spent_ <= unit ? 0ns : std::min<Duration>(10ms * (1U << doublings), 2s);
    }

private:
    static constexpr std::uint64_t unit = 10;

    std::uint64_t limit_;
    std::uint64_t spent_ = 0;
};

/// Remembers which frames a stage was looking at when it crashed or hung. Workers that run the same stage
/// share one, since a frame that killed one of them is sent to the next.
class PoisonTracker {
public:
    /// A frame that fails alone this often is dead-lettered.
    static constexpr unsigned strikes = 3;

    /// Returns whether this condemned a frame.
    bool add(const runtime::Suspect& frames) {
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

    std::vector<runtime::Suspect> suspects() const {
        std::vector<runtime::Suspect> all;
        for (const Entry& entry : entries_) {
            all.push_back(entry.frames);
        }
        return all;
    }

    std::uint64_t condemned() const { return condemned_; }

private:
    /// Frames come again within moments, so older suspects than these have long completed.
    static constexpr std::size_t most_entries = 1024;

    struct Entry {
        runtime::Suspect frames;
        unsigned failures = 0;
    };

    std::vector<Entry> entries_;
    std::uint64_t condemned_ = 0;
};

}  // namespace weir::node
