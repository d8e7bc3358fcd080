#pragma once

#include <memory>
#include <optional>
#include <string>

#include "drivers/vfio/vfio_device.h"

namespace weir {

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

}  // namespace weir
