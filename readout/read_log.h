#pragma once

#include <map>
#include <optional>

#include "core/checkpoint.h"
#include "transport/link/pool.h"

namespace weir::readout {

class Intake;

/// Keeps the compiler from moving a store across this line, so that a successor finds the stores of a dead
/// process in the order in which they are written.
inline void keep_order() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
}

/// Lets the successor of a dead readout find the data that had been read from a socket, but not published.
///
/// Before each read, the driver notes here where in the pool the data will go. It has the kernel write the
/// lengths into state(), so no instruction lies between taking the data from the socket and recording that.
/// The log is in memory that the supervisor keeps, and the supervisor also keeps the pool that it names.
class ReadLog {
public:
    static constexpr ByteCount size = 8 * mib;

    struct Read {
        /// Intake::Progress::delivered before the read.
        std::uint64_t unit = 0;
        /// Where in the pool its first message goes, and how far the others follow.
        std::uint64_t offset = 0;
        std::uint64_t stride = 0;
        /// The process whose pool that is, unless the read had no room in it.
        std::optional<std::uint32_t> generation;
    };

    /// `memory` and `scratch` have `size` bytes each, and `memory` is zeroed at the start of a run.
    /// `earlier_pools` are by generation.
    ReadLog(ByteSpan memory, ByteSpan scratch, std::uint32_t generation,
            const std::map<std::uint32_t, transport::Pool>& earlier_pools);

    /// The driver's own record, as its predecessor left it. Its pages are mapped at once, since the kernel
    /// may not wait for a page on behalf of a process that is being killed.
    template <class State>
    State& state() {
        static_assert(sizeof(State) <= size - page_size);
        return *reinterpret_cast<State*>(map_pages(state_.first(sizeof(State))));
    }
    /// The same for a record that need not begin a run zeroed. Its pages stay from run to run, because
    /// taking megabytes of new ones would be most of a run's start.
    template <class Scratch>
    Scratch& scratch() {
        static_assert(sizeof(Scratch) <= size);
        return *reinterpret_cast<Scratch*>(map_pages(scratch_.first(sizeof(Scratch))));
    }

    /// Notes, in one step, that the next read goes into `room`. All that lies in an earlier pool must have
    /// been committed, or copied to just before `room`.
    void begin(const Intake& intake, ByteView room, std::size_t stride = 0);

    /// How often begin() has been called in this run, and what it noted last.
    std::uint64_t reads() const { return checkpoint_.commits(); }
    Read last() const;

    /// The pool that a predecessor's last read went into, if any, until begin() is called.
    ByteView earlier_pool() const { return earlier_ ? earlier_->bytes() : ByteView(); }
    /// A part of it. Throws Error if there is no such part.
    ByteView earlier(std::uint64_t offset, std::uint64_t length) const;
    /// Whether that is the pool of `generation`, and begin() has not let it go yet.
    bool holds(std::uint32_t generation) const { return earlier_ && last().generation == generation; }

private:
    static std::byte* map_pages(ByteSpan memory);

    Checkpoint checkpoint_;
    ByteSpan state_;
    ByteSpan scratch_;
    std::uint32_t generation_;
    transport::Pool earlier_;
};

}  // namespace weir::readout
