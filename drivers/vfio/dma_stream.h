#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "drivers/vfio/vfio_device.h"
#include "readout/board.h"

namespace weir::drivers {

/// A card-to-host DMA engine: it fills the buffers that it is offered, in order, and waits when it has none.
/// It knows nothing of the pool. Only offer(), submit() and take() are on the data path.
class DmaEngine {
public:
    struct Filled {
        std::size_t size = 0;
        bool ends_packet = false;
    };

    virtual ~DmaEngine() = default;

    virtual unsigned address_bits() const = 0;

    /// Bus mastering is on by now. With `interrupts`, a filled buffer or a fault raises vector 0, once until
    /// the next check().
    virtual void start(bool interrupts) = 0;
    /// Queues a buffer of EngineSettings::buffer_size. At most EngineSettings::buffers are out at once.
    virtual void offer(Iova buffer) = 0;
    /// Lets the card have what was offered.
    virtual void submit() = 0;
    /// The oldest buffer, if the card has finished with it. It does not touch the card.
    virtual std::optional<Filled> take() = 0;

    /// Asks the card how it is, and lets it interrupt again. Throws Error if it is lost or has failed.
    virtual void check() = 0;

    /// Has it begin no further buffer. take() goes on working.
    virtual void halt() = 0;
    /// Whether it is still at work on one.
    virtual bool busy() const = 0;
};

struct EngineSettings {
    unsigned channel = 0;
    /// The BAR of its registers, if the user named one.
    std::optional<unsigned> bar;
    std::size_t buffer_size = 0;
    std::size_t buffers = 0;
};

/// A kind of engine. Each has a file, and vfio.cpp lists them.
struct EngineType {
    std::string_view name;
    unsigned channels = 1;
    std::size_t most_buffers = 1;
    /// A buffer's size is a multiple of this.
    std::size_t buffer_unit = 1;
    /// Finds the engine and halts it. `device` outlives the result. Throws Error with the cause and the cure.
    std::unique_ptr<DmaEngine> (*open)(VfioDevice& device, const EngineSettings& settings) = nullptr;
};

const EngineType& xdma_engine();

/// Carves slots of the pool into an engine's buffers, and delivers what the engine wrote from where it lies.
class DmaStream {
public:
    /// The card finds the pool at `pool_iova`.
    DmaStream(readout::Intake& intake, DmaEngine& engine, const EngineSettings& settings, Iova pool_iova);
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
    void end_run(readout::Piece::Kind kind, WallTime arrival);
    void deliver();

    readout::Intake& intake_;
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
    std::vector<readout::Piece> pieces_;
};

}  // namespace weir::drivers
