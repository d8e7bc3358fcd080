#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "drivers/chardev/node_reader.h"
#include "readout/board.h"

namespace weir::drivers::chardev {
namespace {

using Poll = readout::Board::Poll;

constexpr std::size_t least_read = 16 * kib;
/// Little enough to be in the cache still when it is framed.
constexpr std::size_t fifo_read = 256 * kib;
/// The most that Linux grants any user by default.
constexpr int pipe_size = mib;
/// Neither a writer that only opens the FIFO nor a new FIFO of the same name wakes a reader.
constexpr Duration look_interval = 100ms;

class FifoReader final : public NodeReader {
public:
    FifoReader(const readout::BoardContext& context, NodePresence& presence, Fd fd)
        : intake_(context.intake),
          presence_(presence),
          fd_(std::move(fd)),
          watch_(context.waiter, fd_.get()),
          most_(context.options["read_size"].is_null() ? fifo_read : context.options["read_size"].as_size()) {
        if (::fcntl(fd_.get(), F_GETPIPE_SZ) < pipe_size) {
            ::fcntl(fd_.get(), F_SETPIPE_SZ, pipe_size);
        }
    }

    std::optional<Poll> poll() override {
        if (left_ == 0 || intake_.wanted() == 0) {
            return Poll::ended;
        }
        const ByteSpan room = intake_.room(least_read);
        if (room.empty()) {
            return Poll::full;
        }
        const ssize_t result = ::read(fd_.get(), room.data(), std::min({room.size(), most_, left_}));
        if (result > 0) {
            const auto size = static_cast<std::size_t>(result);
            left_ -= stopping_ ? size : 0;
            presence_.attach();
            presence_.deliver(std::array{readout::Piece{room.first(size), wall_time()}});
            return Poll::busy;
        }
        if (stopping_) {
            return Poll::ended;
        }
        if (result == 0) {
            return without_writer();
        }
        presence_.attach();
        watch_.arm();
        return Poll::idle;
    }

    Instant deadline() const override { return presence_.attachment() != 0 ? never : next_look_; }

    void stop() override {
        stopping_ = true;
        int waiting = 0;
        ::ioctl(fd_.get(), FIONREAD, &waiting);
        left_ = static_cast<std::size_t>(waiting);
    }

private:
    std::optional<Poll> without_writer() {
        // A hang-up shows only once a writer has come and gone, and then until the FIFO is opened anew.
        pollfd state{fd_.get(), POLLIN, 0};
        ::poll(&state, 1, 0);
        if ((state.revents & POLLIN) != 0) {
            return Poll::busy;
        }
        const bool left = (state.revents & POLLHUP) != 0 || presence_.attachment() != 0;
        if (left && presence_.ends_at_eof()) {
            presence_.end_stream();
            return Poll::ended;
        }
        presence_.interrupt();
        presence_.detach("the FIFO " + presence_.path() + " has no writer. Waiting for one");
        if (left || now() >= next_look_) {
            return {};
        }
        watch_.arm();
        return Poll::idle;
    }

    readout::Intake& intake_;
    NodePresence& presence_;
    Fd fd_;
    readout::BoardWatch watch_;
    std::size_t most_;
    Instant next_look_ = now() + look_interval;
    bool stopping_ = false;
    /// After stop(): what had been written by then, and is not read yet.
    std::size_t left_ = SIZE_MAX;
};

}  // namespace

std::unique_ptr<NodeReader> read_fifo(const readout::BoardContext& context, NodePresence& presence,
                                      OpenNode node) {
    return std::make_unique<FifoReader>(context, presence, std::move(node.fd));
}

}  // namespace weir::drivers::chardev
