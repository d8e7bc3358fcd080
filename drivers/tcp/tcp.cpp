#include "drivers/tcp/tcp.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "core/endpoint.h"
#include "core/error.h"
#include "core/fd.h"
#include "core/log.h"
#include "readout/board_watch.h"

namespace weir {
namespace {

constexpr std::uint16_t sitcp_port = 24;
constexpr std::size_t least_read = 16 * kib;
constexpr Duration connect_timeout = 3s;
constexpr Duration first_retry = 50ms;
constexpr Duration longest_retry = 1s;

class TcpBoard final : public Board {
public:
    explicit TcpBoard(const BoardContext& context)
        : context_(context),
          board_(parse_endpoint(context.options["connect"], sitcp_port)),
          address_(resolve(board_)),
          connections_(context.counters.get("connections", "Connections that were made to the board")) {}

    Poll poll() override {
        if (state_ == State::connected) {
            return receive();
        }
        if (stopping_) {
            return Poll::ended;
        }
        if (state_ == State::connecting) {
            check_connection();
        } else if (now() >= due_) {
            connect();
        }
        return state_ == State::connected ? Poll::busy : Poll::idle;
    }

    Instant deadline() const override { return state_ == State::connected ? never : due_; }
    std::uint64_t attachment() const override { return state_ == State::connected ? connections_.get() : 0; }

    void stop() override {
        stopping_ = true;
        if (connections_.get() == 0 && !complaint_.empty()) {
            context_.fail_run("it never reached the board at " + board_.text());
        }
        int waiting = 0;
        ::ioctl(socket_.get(), FIONREAD, &waiting);
        left_ = static_cast<std::size_t>(waiting);
    }

private:
    enum class State { away, connecting, connected };

    void connect() {
        socket_.reset(::socket(address_.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
        if (!socket_) {
            throw_errno("cannot make a TCP socket");
        }
        // A board that loses power says nothing, and the kernel's own first probe comes after two hours.
        const auto seconds = static_cast<int>(context_.options["keepalive"].as_duration() / 1s);
        set_socket_option(socket_.get(), SOL_SOCKET, SO_KEEPALIVE, 1);
        set_socket_option(socket_.get(), IPPROTO_TCP, TCP_KEEPIDLE, seconds / 2);
        set_socket_option(socket_.get(), IPPROTO_TCP, TCP_KEEPINTVL, std::max(1, seconds / 8));
        set_socket_option(socket_.get(), IPPROTO_TCP, TCP_KEEPCNT, std::min(4, seconds - seconds / 2));
        if (::connect(socket_.get(), address_.get(), address_.size) != 0 && errno != EINPROGRESS) {
            retry("cannot connect to", errno_text());
            return;
        }
        state_ = State::connecting;
        due_ = now() + connect_timeout;
        watch_.emplace(context_.waiter, socket_.get());
        watch_->arm(POLLOUT);
    }

    void check_connection() {
        int error = 0;
        socklen_t size = sizeof error;
        ::getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
        pollfd writable{socket_.get(), POLLOUT, 0};
        if (error == 0 && ::poll(&writable, 1, 0) == 1 && writable.revents == POLLOUT) {
            state_ = State::connected;
            connections_.add();
            context_.trouble.set("");
            complaint_.clear();
            log_info("connected to {}", board_.text());
        } else if (error != 0 || now() >= due_) {
            retry("cannot connect to", errno_text(error != 0 ? error : ETIMEDOUT));
        } else {
            watch_->arm(POLLOUT);
        }
    }

    Poll receive() {
        if (stopping_ && left_ == 0) {
            return Poll::ended;
        }
        const ByteSpan room = context_.intake.room(least_read);
        if (room.empty()) {
            return Poll::full;
        }
        const ssize_t result = ::recv(socket_.get(), room.data(), std::min(room.size(), left_), 0);
        if (result > 0) {
            const auto size = static_cast<std::size_t>(result);
            left_ -= stopping_ ? size : 0;
            pause_ = first_retry;
            context_.intake.deliver(std::array{Piece{room.first(size), wall_time()}});
            return Poll::busy;
        }
        if (result < 0 && (errno == EAGAIN || errno == EINTR)) {
            watch_->arm();
            return stopping_ ? Poll::ended : Poll::idle;
        }
        return lose(result == 0 ? 0 : errno);
    }

    /// `error` is 0 when the board closed the connection in good order.
    Poll lose(int error) {
        const bool reconnect = context_.options["reconnect"].as_flag();
        const Piece::Kind kind =
            error == 0 && !reconnect ? Piece::Kind::stream_end : Piece::Kind::interruption;
        context_.intake.deliver(std::array{Piece{{}, wall_time(), kind}});
        if (kind == Piece::Kind::stream_end || stopping_) {
            return Poll::ended;
        }
        retry("lost the connection to", error == 0 ? "the board closed it" : errno_text(error));
        return Poll::idle;
    }

    void retry(std::string_view what, const std::string& cause) {
        watch_.reset();
        socket_.reset();
        state_ = State::away;
        due_ = now() + std::exchange(pause_, std::min(2 * pause_, longest_retry));
        const std::string complaint =
            fmt::format("{} {}: {}. Is the board on, and free of other clients? Trying again", what,
                        board_.text(), cause);
        if (std::exchange(complaint_, complaint) != complaint) {
            log_warning("{}", complaint);
            context_.trouble.set(complaint);
        }
    }

    const BoardContext& context_;
    Endpoint board_;
    SocketAddress address_;
    Counter& connections_;
    Fd socket_;
    std::optional<BoardWatch> watch_;
    State state_ = State::away;
    /// When to try again, or to give up the present try.
    Instant due_{};
    Duration pause_ = first_retry;
    std::string complaint_;
    bool stopping_ = false;
    /// After stop(): what had been received by then, and is not read yet.
    std::size_t left_ = SIZE_MAX;
};

BoardNeeds needs(const Value& options, const std::string& /*device*/) {
    const Endpoint board = parse_endpoint(options["connect"], sitcp_port);
    if (board.host.empty() || board.port == 0) {
        options["connect"].fail("'connect' needs the board's host and port, such as 192.168.10.16:24");
    }
    return {.gives_stream = true, .ends_transfers = false, .room = least_read};
}

}  // namespace

const DriverType& tcp_driver() {
    static const DriverType type{
        .name = "tcp",
        .summary = "Connects to a board that sends a byte stream, such as SiTCP.",
        .schema = {{.name = "connect",
                    .help = "The board's host and port. The port is 24 if left out.",
                    .required = true},
                   {.name = "reconnect",
                    .kind = OptionKind::flag,
                    .help = "Whether to connect again when the board closes the connection. If not, that "
                            "ends its stream. A broken connection is always made again.",
                    .fallback = "true"},
                   {.name = "keepalive",
                    .kind = OptionKind::duration,
                    .help = "About how long a board may leave probes unanswered before it counts as gone.",
                    .fallback = "8 s",
                    .least = Duration(2s).count(),
                    .most = Duration(10h).count()}},
        .needs = needs,
        .open = [](const BoardContext& context) -> std::unique_ptr<Board> {
            return std::make_unique<TcpBoard>(context);
        },
    };
    return type;
}

}  // namespace weir
