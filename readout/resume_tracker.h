#pragma once

#include <optional>

#include "runtime/output/commit_record.h"

namespace weir::readout {

/// Counts the units that a board delivers, and keeps the mark that a successor would need.
class ResumeTracker {
public:
    /// With a mark in `last`, the board starts again there, and the units up to last.units are passed over.
    explicit ResumeTracker(const runtime::BoardPlace& last)
        : place_(last), received_(last.has_mark != 0 ? last.mark_units : last.units) {}

    /// Passes over as many of the next `units` as a predecessor has dealt with, and returns how many.
    std::uint64_t pass_over(std::uint64_t units) {
        const std::uint64_t known = std::min(units, place_.units > received_ ? place_.units - received_ : 0);
        received_ += known;
        return known;
    }

    bool catching_up() const { return received_ < place_.units; }

    std::uint64_t received() const { return received_; }
    void receive(std::uint64_t units) { received_ += units; }
    /// The oldest `units` that were received are dealt with.
    void consume(std::uint64_t units) { place_.units += units; }

    std::uint64_t ignored() const { return place_.ignored; }
    void ignore(std::uint64_t frames) { place_.ignored += frames; }

    void mark(const runtime::DriverCursor& mark) {
        promote();
        // An earlier mark that still waits is kept, as it will be of use sooner.
        if (!next_) {
            next_.emplace(received_, mark);
            promote();
        }
    }

    const runtime::BoardPlace& place(std::uint64_t framer_state) {
        promote();
        place_.framer_state = framer_state;
        return place_;
    }

private:
    /// A mark inside a frame that is not whole yet is of no use until that frame is dealt with.
    void promote() {
        if (next_ && next_->first <= place_.units) {
            place_.has_mark = 1;
            place_.mark_units = next_->first;
            place_.mark = next_->second;
            next_.reset();
        }
    }

    runtime::BoardPlace place_;
    std::uint64_t received_;
    std::optional<std::pair<std::uint64_t, runtime::DriverCursor>> next_;
};

}  // namespace weir::readout
