#pragma once

#include <vector>

#include "runtime/launch.h"

namespace weir {

/// Remembers which frames a stage was looking at when it crashed or hung. Workers that run the same stage
/// share one, since a frame that killed one of them is sent to the next.
class Blame {
public:
    /// A frame that fails alone this often is dead-lettered.
    static constexpr unsigned strikes = 3;

    /// Returns whether this condemned a frame.
    bool add(const Suspect& frames);

    std::vector<Suspect> suspects() const;
    std::uint64_t condemned() const { return condemned_; }

private:
    struct Entry {
        Suspect frames;
        unsigned failures = 0;
    };

    std::vector<Entry> entries_;
    std::uint64_t condemned_ = 0;
};

}  // namespace weir
