#pragma once

#include <sys/socket.h>

#include "readout/board.h"

namespace weir {

/// Receives batches of datagrams straight into the pool.
///
/// recvmmsg needs room for the largest datagram in every buffer, which would leave a slot nearly empty. So
/// each datagram gets only as much of the pool as the board has lately needed, and the rest of its room in
/// private memory. One that spills over is put together there, and copied.
class DatagramReader {
public:
    static constexpr std::size_t largest = 64 * kib;

    DatagramReader(int socket, Intake& intake);

    struct Read {
        std::size_t datagrams = 0;
        ByteCount bytes = 0;
    };

    /// Delivers one batch, if there is one. With the pool full it still empties the socket, so that the
    /// intake can count what is dropped. Throws Error.
    Read read();

private:
    static constexpr std::size_t batch = 64;

    std::byte* spare(std::size_t index) { return spare_.get() + index * largest; }
    void learn(std::size_t longest);

    int socket_;
    Intake& intake_;
    std::unique_ptr<std::byte[]> spare_;
    std::array<mmsghdr, batch> messages_{};
    std::array<std::array<iovec, 2>, batch> buffers_{};
    std::array<Piece, batch> pieces_{};
    /// The pool's room for each datagram.
    std::size_t stride_ = cache_line;
    std::size_t lately_longest_ = 0;
    unsigned batches_ = 0;
};

}  // namespace weir
