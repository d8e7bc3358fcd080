#pragma once

#include <algorithm>
#include <vector>

#include "devices/stages/assembler/image.h"

namespace weir {

/// A key with its wraps added, so that positions compare as plain numbers. Its low bits are the key.
using Position = __int128;

/// Which images have been sent, and with which parts. Neighbours with the same parts share an entry, and only
/// the latest entries are kept.
class History {
public:
    bool empty() const { return runs_.empty(); }
    /// The lowest and the highest position that were sent. There must be one.
    Position first() const { return first_; }
    Position last() const { return runs_.back().last; }

    /// The parts that the image had. Null if it was not sent, or is forgotten.
    const PartSet* find(Position position) const {
        const auto run = std::ranges::lower_bound(runs_, position, {}, &Run::last);
        return run != runs_.end() && run->first <= position ? &run->parts : nullptr;
    }

    bool has_forgotten(Position position) const {
        return !empty() && position >= first_ && position < runs_.front().first;
    }

    /// `position` is neither known nor forgotten. At most `limit` entries remain.
    void add(Position position, const PartSet& parts, std::size_t limit) {
        first_ = empty() ? position : std::min(first_, position);
        const auto next = std::ranges::lower_bound(runs_, position, {}, &Run::last);
        if (next != runs_.begin() && next[-1].last + 1 == position && next[-1].parts == parts) {
            next[-1].last = position;
        } else if (runs_.size() < limit) {
            runs_.insert(next, {position, position, parts});
        } else if (next != runs_.begin()) {
            // The oldest entry makes way, and lends its memory.
            Run& run = *std::rotate(runs_.begin(), runs_.begin() + 1, next);
            run.first = position;
            run.last = position;
            run.parts = parts;
        }
    }

    void save(Packer& state) const {
        state.put(first_);
        state.put(runs_.size());
        for (const Run& run : runs_) {
            state.put(run.first);
            state.put(run.last);
            run.parts.save(state);
        }
    }

    void restore(Unpacker& state) {
        first_ = state.get<Position>();
        runs_.resize(state.get<std::size_t>());
        for (Run& run : runs_) {
            run.first = state.get<Position>();
            run.last = state.get<Position>();
            run.parts.restore(state);
        }
    }

private:
    struct Run {
        Position first = 0;
        Position last = 0;
        PartSet parts;
    };

    Position first_ = 0;
    std::vector<Run> runs_;
};

}  // namespace weir
