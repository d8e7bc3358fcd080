#include "drivers/sim/sim_board.h"

#include <algorithm>

namespace weir::drivers::sim {
namespace {

/// A fast pace is kept in bursts this far apart, since waking for each frame would take a whole core.
constexpr Duration shortest_sleep = 500us;

}  // namespace

SimBoard::SimBoard(const readout::BoardContext& context, std::unique_ptr<Feed> feed, Pace pace,
                   FaultPlan faults)
    : intake_(context.intake),
      trouble_(context.trouble),
      feed_(std::move(feed)),
      pours_(pace.kind == Pace::Kind::max && faults.empty()),
      splitter_(*feed_, context.format, intake_.slot_size() - least_room,
                faults.empty() ? Splitter::Mode::keep : Splitter::Mode::frames,
                Progress::from(context.resume).splitter),
      injector_(std::move(faults), context, Progress::from(context.resume).faults),
      pacer_(pace) {
    // A predecessor may have died while disconnected.
    trouble_.set("");
}

readout::Board::Poll SimBoard::poll() {
    deadline_ = never;
    if (stopped_ || intake_.wanted() == 0) {
        if (std::exchange(disconnected_, false)) {
            trouble_.set("");
        }
        return Poll::ended;
    }
    if (!std::exchange(started_, true)) {
        mark();
    }
    const Poll result = pours_ ? pour() : play();
    mark();
    injector_.publish();
    return result;
}

void SimBoard::resume(Duration paused) {
    if (due_ != Instant()) {
        due_ += paused;
        pacer_.delay(paused);
    }
}

void SimBoard::mark() {
    // Death while a frame is held: the successor starts at an earlier mark, and reads that frame again.
    if (!injector_.holds_frame()) {
        runtime::DriverCursor mark{};
        store(mark.data(), Progress{pending_ ? before_pending_ : splitter_.position(), injector_.state()});
        intake_.mark(mark);
    }
}

readout::Board::Poll SimBoard::pour() {
    if (feed_->ended()) {
        return Poll::ended;
    }
    return feed_->pour(intake_) ? Poll::busy : Poll::full;
}

void SimBoard::fetch() {
    before_pending_ = splitter_.position();
    pending_ = splitter_.next();
    if (!pending_) {
        return;
    }
    const readout::Piece& piece = pending_->piece;
    if (piece.kind == readout::Piece::Kind::stream_end) {
        // It takes no time, so the run ends with its last frame and not one period later.
        pacer_.forget_arrivals();
    } else {
        due_ = pacer_.schedule(pending_->frames, piece.data.size(), piece.arrival);
    }
}

readout::Board::Poll SimBoard::play() {
    const Instant time = now();
    if (due_ == Instant()) {
        // Nothing has been scheduled. The time spent on finding the first data is no lateness to make up for.
        pacer_.start(time);
    }
    ByteCount bytes = 0;
    for (std::size_t turn = 0; turn < burst_pieces && bytes < burst_bytes && intake_.wanted() != 0; ++turn) {
        if (!pending_) {
            if (splitter_.ended()) {
                injector_.finish();
                return Poll::ended;
            }
            fetch();
            continue;
        }
        if (due_ > time) {
            deadline_ = std::max(due_, time + shortest_sleep);
            return Poll::idle;
        }
        if (const Injector::Pause pause = injector_.pause_before(*pending_); pause.time > 0ns) {
            due_ = now() + pause.time;
            pacer_.delay(pause.time);
            disconnected_ = pause.disconnected;
            trouble_.set(disconnected_ ? "disconnected by an injected fault" : "");
            return Poll::busy;
        }
        if (std::exchange(disconnected_, false)) {
            trouble_.set("");
        }
        injector_.deliver(*pending_);
        bytes += pending_->piece.data.size();
        pending_.reset();
    }
    return Poll::busy;
}

}  // namespace weir::drivers::sim
