#pragma once

#include <sys/socket.h>

#include "readout/board.h"
#include "readout/read_log.h"

namespace weir {

/// Reads a TCP stream straight into the pool, so that a death at any point loses no byte of it.
///
/// The bytes that the intake has not committed always lie just before the last read. So the place and the
/// length of that one read are all that a successor needs.
class StreamReader {
public:
    /// The least room that it asks of the intake.
    static constexpr std::size_t least_read = 16 * kib;

    /// What a successor needs. It is zeroed at the start of a run.
    struct State {
        /// The calls use these in turn, so that the last one stands until ReadLog names the next.
        std::array<mmsghdr, 2> messages;
        WallTime arrival;
    };

    StreamReader(Intake& intake, ReadLog& log, State& state) : intake_(intake), log_(log), state_(state) {}

    /// Delivers what a predecessor had read and not committed. Call it once, before all else.
    void recover();

    struct Read {
        enum class Result { data, nothing, full, closed, failed };
        Result result;
        std::size_t bytes = 0;
        int error = 0;
    };

    /// Delivers up to `most` bytes.
    Read read(int socket, std::size_t most);

    /// Commits the break that was just delivered, after which no read is of use to a successor.
    void commit_break();

private:
    /// Notes the next read, and returns its message.
    mmsghdr& begin(ByteView room);

    Intake& intake_;
    ReadLog& log_;
    State& state_;
    /// Where the last read ends.
    const std::byte* end_ = nullptr;
};

}  // namespace weir
