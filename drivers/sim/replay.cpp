#include "drivers/sim/replay.h"

#include "core/log.h"

namespace weir::drivers::sim {

Replay::Replay(std::vector<Track> parts, ReadSettings settings, std::uint64_t loops, const FeedPosition& from)
    : parts_(std::move(parts)), settings_(std::move(settings)), loops_(loops), start_(from) {
    open();
}

void Replay::open() {
    current_.reset();
    if (start_.part < parts_.size()) {
        const Track& part = parts_[start_.part];
        current_ = open_part(part, settings_, start_);
        if (part.recording) {
            // Now, since the run may stop before the part ends.
            warn(part, part.recording->faults());
        }
    }
}

void Replay::warn(const Track& part, const std::vector<std::string>& warnings) {
    for (const std::string& warning : warnings) {
        if (start_.loop == 0 && warned_.insert(warning).second) {
            log_line(LogLevel::warning, warning);
        }
    }
    if (start_.loop == 0 && current_->is_damaged()) {
        settings_.on_fault(part.path);
    }
}

readout::Piece Replay::advance() {
    warn(parts_[start_.part], current_->warnings());
    if (start_.loop == 0 && settings_.counters != nullptr) {
        current_->count_losses(*settings_.counters);
    }
    const bool found_data = start_.found_data != 0 || current_->found_data();
    start_ = {.loop = start_.loop, .part = start_.part + 1, .found_data = found_data ? 1U : 0U};
    if (start_.part == parts_.size() && found_data && start_.loop + 1 != loops_) {
        start_ = {.loop = start_.loop + 1};
    }
    open();
    return {.kind = readout::Piece::Kind::stream_end};
}

std::optional<readout::Piece> Replay::next() {
    if (!current_) {
        return {};
    }
    return current_->ended() ? advance() : current_->next();
}

bool Replay::pour(readout::Intake& intake) {
    if (current_ && current_->ended()) {
        deliver_piece(intake, advance());
    }
    return !current_ || current_->pour(intake);
}

FeedPosition Replay::position() const {
    FeedPosition position = start_;
    if (current_) {
        position.inner = current_->position().inner;
    }
    return position;
}

}  // namespace weir::drivers::sim
