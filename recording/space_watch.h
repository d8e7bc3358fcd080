#pragma once

#include <optional>
#include <string>

#include "core/clock.h"
#include "core/counters.h"

namespace weir::recording {

/// Keeps the gauges of a recorder's room, and warns before the disk is full. The writing thread uses it.
class SpaceWatch {
public:
    explicit SpaceWatch(NamedCounters& counters);

    /// Whether `directory` has `size` bytes free. True if that cannot be told.
    bool has_room(const std::string& directory, ByteCount size);
    void wrote(ByteCount size) { written_ += size; }

    /// When look() is due. A fast writer on a small disk makes it due early.
    Instant due() const;
    void look(const std::string& directory);

private:
    struct Sample {
        Instant time;
        ByteCount written = 0;
    };

    Counter& free_bytes_;
    Counter& seconds_left_;
    ByteCount written_ = 0;
    /// The rate is measured from `older_` to now.
    Sample older_{now()};
    Sample newer_{older_};
    /// What the last look found, and where.
    Sample looked_{};
    std::string directory_;
    std::optional<ByteCount> room_;
    bool full_ = false;
    bool warned_ = false;
};

}  // namespace weir::recording
