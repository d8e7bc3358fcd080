#pragma once

#include <vector>

#include "drivers/vfio/dma_engine.h"
#include "readout/board.h"

namespace weir {

/// Carves slots of the pool into an engine's buffers, and delivers what the engine wrote from where it lies.
class DmaStream {
public:
    /// The card finds the pool at `pool_iova`.
    DmaStream(Intake& intake, DmaEngine& engine, const EngineSettings& settings, Iova pool_iova);
    DmaStream(const DmaStream&) = delete;
    DmaStream& operator=(const DmaStream&) = delete;
    /// Gives the slots back, so the card must no longer be able to write.
    ~DmaStream();

    /// Offers as many buffers as the engine takes and the pool has.
    void refill();
    /// Delivers up to a slot of filled buffers, and returns whether there were any.
    bool collect(Instant time);
    /// Delivers all that the engine has finished.
    void drain();

    /// Whether the engine has no buffer left.
    bool starved() const { return offered_ == taken_; }
    /// When collect() is due even if nothing more comes.
    Instant deadline() const { return run_due_; }

private:
    ByteSpan& slot_of(std::uint64_t buffer) { return slots_[buffer / per_slot_ % slots_.size()]; }
    std::byte* start_of(std::uint64_t buffer) {
        return slot_of(buffer).data() + buffer % per_slot_ * buffer_size_;
    }
    void end_run(Piece::Kind kind, WallTime arrival);
    void deliver();

    Intake& intake_;
    DmaEngine& engine_;
    std::size_t buffer_size_;
    std::size_t most_out_;
    std::size_t per_slot_;
    const std::byte* pool_;
    Iova pool_iova_;
    /// A ring of the borrowed slots. Buffers are numbered, and each `per_slot_` of them share one.
    std::vector<ByteSpan> slots_;
    std::uint64_t offered_ = 0;
    std::uint64_t taken_ = 0;
    /// Full buffers, side by side, whose packet goes on. They wait briefly for the rest, since a frame that
    /// is delivered in two parts must be copied.
    ByteView run_;
    Instant run_due_ = never;
    std::vector<Piece> pieces_;
};

}  // namespace weir
