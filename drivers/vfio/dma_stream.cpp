#include "drivers/vfio/dma_stream.h"

namespace weir::drivers {
namespace {

constexpr Duration longest_linger = 1ms;
constexpr std::size_t most_pieces = 256;

}  // namespace

DmaStream::DmaStream(readout::Intake& intake, DmaEngine& engine, const EngineSettings& settings,
                     Iova pool_iova)
    : intake_(intake),
      engine_(engine),
      buffer_size_(settings.buffer_size),
      most_out_(settings.buffers),
      per_slot_(intake.slot_size() / buffer_size_),
      pool_(intake.pool().data()),
      pool_iova_(pool_iova),
      slots_(most_out_ / per_slot_ + 2) {
    pieces_.reserve(most_pieces + 1);
}

DmaStream::~DmaStream() {
    for (const ByteSpan slot : slots_) {
        if (!slot.empty()) {
            intake_.give_back(slot);
        }
    }
}

void DmaStream::refill() {
    for (; offered_ - taken_ < most_out_; ++offered_) {
        if (offered_ % per_slot_ == 0 && (slot_of(offered_) = intake_.borrow()).empty()) {
            break;
        }
        engine_.offer(pool_iova_ + static_cast<Iova>(start_of(offered_) - pool_));
    }
    engine_.submit();
}

bool DmaStream::collect(Instant time) {
    const std::uint64_t first = taken_;
    WallTime arrival = 0;
    bool slot_done = false;
    while (!slot_done && pieces_.size() < most_pieces) {
        const std::optional<DmaEngine::Filled> filled = engine_.take();
        if (!filled) {
            break;
        }
        arrival = arrival != 0 ? arrival : wall_time();
        if (run_.empty()) {
            run_ = {start_of(taken_), std::size_t{0}};
            run_due_ = time + longest_linger;
        }
        run_ = {run_.data(), run_.size() + filled->size};
        slot_done = ++taken_ % per_slot_ == 0;
        if (filled->ends_packet || filled->size < buffer_size_ || slot_done) {
            end_run(filled->ends_packet ? readout::Piece::Kind::transfer_end : readout::Piece::Kind::bytes,
                    arrival);
        }
    }
    if (time >= run_due_) {
        end_run(readout::Piece::Kind::bytes, wall_time());
    }
    const bool worked = taken_ != first || !pieces_.empty();
    deliver();
    if (slot_done) {
        intake_.give_back(std::exchange(slot_of(taken_ - 1), {}));
    }
    return worked;
}

void DmaStream::drain() {
    while (collect(now())) {
    }
    if (!run_.empty()) {
        end_run(readout::Piece::Kind::bytes, wall_time());
        deliver();
    }
}

void DmaStream::end_run(readout::Piece::Kind kind, WallTime arrival) {
    pieces_.push_back({std::exchange(run_, {}), arrival, kind});
    run_due_ = never;
}

void DmaStream::deliver() {
    if (!pieces_.empty()) {
        intake_.deliver(pieces_);
        pieces_.clear();
    }
}

}  // namespace weir::drivers
