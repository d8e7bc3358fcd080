#include <fmt/core.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "core/copy.h"
#include "core/endpoint.h"
#include "core/error.h"
#include "core/fd.h"
#include "core/log.h"
#include "core/shell.h"
#include "drivers/host/host.h"
#include "readout/board.h"
#include "readout/read_log.h"

namespace weir::drivers {

/// The port of a `connect` that names none.
constexpr std::uint16_t sitcp_port = 24;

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

    StreamReader(readout::Intake& intake, readout::ReadLog& log, State& state)
        : intake_(intake), log_(log), state_(state) {}

    /// Delivers what a predecessor had read and not committed. Call it once, before all else.
    void recover() {
        const readout::ReadLog::Read last = log_.last();
        const std::uint64_t length = state_.messages[log_.reads() % 2].msg_len;
        const std::uint64_t committed = intake_.progress().committed;
        if (committed < last.unit + length) {
            const std::uint64_t size = last.unit + length - committed;
            const WallTime arrival = state_.arrival != 0 ? state_.arrival : wall_time();
            intake_.deliver(
                std::array{readout::Piece{log_.earlier(last.offset + length - size, size), arrival}});
        }
    }

    /// Notes bytes that an earlier run has read as if they were this run's first read. recover() is for a
    /// predecessor's pool, so the caller delivers the copy that is returned.
    ByteView adopt(ByteView bytes) {
        // The bytes came from one slot, and the first room of a run is a whole slot.
        const ByteSpan room = intake_.room(least_read);
        copy_bytes(bytes, room.data());
        begin(room).msg_len = static_cast<unsigned>(bytes.size());
        end_ = room.data() + bytes.size();
        return room.first(bytes.size());
    }

    struct Read {
        enum class Result { data, nothing, full, closed, failed };
        Result result;
        std::size_t bytes = 0;
        int error = 0;
    };

    /// Delivers up to `most` bytes.
    Read read(int socket, std::size_t most) {
        ByteSpan room = intake_.room(least_read);
        if (!room.empty() && room.data() != end_) {
            // Only an unfinished frame moves along to a new slot, so all that came before it must be
            // committed.
            if (const readout::Intake::Progress progress = intake_.progress();
                progress.committed != progress.delivered) {
                intake_.publish();
                room = intake_.room(least_read);
            }
            end_ = room.data();
        }
        if (room.empty()) {
            return {Read::Result::full};
        }
        iovec buffer{room.data(), std::min(room.size(), most)};
        mmsghdr& message = begin(room);
        message.msg_hdr = {.msg_iov = &buffer, .msg_iovlen = 1};
        // Unlike recv, this call stores the length itself, before the process can die.
        if (::recvmmsg(socket, &message, 1, MSG_DONTWAIT, nullptr) < 0) {
            return {errno == EAGAIN || errno == EINTR ? Read::Result::nothing : Read::Result::failed, 0,
                    errno};
        }
        if (message.msg_len == 0) {
            return {Read::Result::closed};
        }
        state_.arrival = wall_time();
        end_ = room.data() + message.msg_len;
        intake_.deliver(std::array{readout::Piece{room.first(message.msg_len), state_.arrival}});
        return {Read::Result::data, message.msg_len};
    }

    /// Commits the break that was just delivered, after which no read is of use to a successor.
    void commit_break() {
        intake_.publish();
        begin({});
    }

private:
    /// Notes the next read, and returns its message.
    mmsghdr& begin(ByteView room) {
        mmsghdr& message = state_.messages[(log_.reads() + 1) % 2];
        message = {};
        log_.begin(intake_, room);
        return message;
    }

    readout::Intake& intake_;
    readout::ReadLog& log_;
    State& state_;
    /// Where the last read ends.
    const std::byte* end_ = nullptr;
};

namespace {

constexpr Duration connect_timeout = 3s;
constexpr Duration first_retry = 50ms;
constexpr Duration longest_retry = 1s;

enum class Phase {
    away,
    connecting,
    connected,
    /// The connection has ended, and the intake is to be told so.
    broken,
    /// The same, where that ends the board's stream.
    closed,
};

/// What outlives the process, as the connection does. It is zeroed at the start of a run.
struct State {
    StreamReader::State reader;
    std::atomic<Phase> phase;
    /// The number of the connection that is being made or used, from 1.
    std::uint64_t connection;
    /// In the last two phases: the unit at which the connection ended.
    std::uint64_t end;
    bool was_refused;
};

class TcpBoard final : public readout::Board {
public:
    TcpBoard(const readout::BoardContext& context, State& state)
        : context_(context),
          state_(state),
          board_(parse_endpoint(context.options["connect"], sitcp_port)),
          address_(resolve(board_)),
          connections_(context.counters.get("connections", "Connections to the board that the run has used")),
          reader_(context.intake, *context.reads, state.reader) {
        if (context.kept >= 0 && state.phase != Phase::away) {
            socket_ = Fd::copy_of(context.kept);
            watch_.emplace(context.waiter, socket_.get());
            due_ = now() + connect_timeout;
        } else if (context.kept >= 0) {
            context.keep_connection(-1);
        } else if (context.inherited >= 0) {
            socket_ = Fd::copy_of(context.inherited);
            watch_.emplace(context.waiter, socket_.get());
            connections_.set(state.connection = 1);
        }
    }

    Poll poll() override {
        if (!std::exchange(recovered_, true)) {
            reader_.recover();
            if (context_.inherited >= 0) {
                return take_over();
            }
        }
        if (state_.phase == Phase::connected) {
            return receive();
        }
        if (state_.phase == Phase::broken || state_.phase == Phase::closed) {
            return end_connection();
        }
        if (stopping_) {
            return Poll::ended;
        }
        if (state_.phase == Phase::connecting) {
            check_connection();
        } else if (now() >= due_) {
            connect();
        }
        return state_.phase == Phase::connected ? Poll::busy : Poll::idle;
    }

    Instant deadline() const override { return state_.phase == Phase::connected ? never : due_; }
    std::uint64_t attachment() const override {
        return state_.phase == Phase::connected ? state_.connection : 0;
    }

    Fd release_connection() override {
        // Without `reconnect` a connection is one whole stream, so each run needs its own.
        const bool goes_on =
            state_.phase == Phase::connected && error_ == 0 && context_.options["reconnect"].as_flag();
        return goes_on ? Fd::copy_of(socket_.get()) : Fd();
    }

    void stop() override {
        stopping_ = true;
        left_ = waiting();
        if (state_.phase == Phase::connecting && left_ != 0) {
            check_connection();
        }
        if (connections_.get() == 0 && state_.was_refused) {
            context_.fail_run("it never reached the board at " + board_.text());
        }
    }

private:
    /// The bytes that the host has received, and that are not read yet.
    std::size_t waiting() const {
        int bytes = 0;
        ::ioctl(socket_.get(), FIONREAD, &bytes);
        return static_cast<std::size_t>(bytes);
    }

    /// Takes the socket's pending error, or returns 0.
    int take_error() const {
        int error = 0;
        socklen_t size = sizeof error;
        return ::getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
    }

    /// POLLOUT once it is connected, and POLLHUP if it is neither that nor trying.
    short readiness() const {
        pollfd socket{socket_.get(), POLLOUT, 0};
        ::poll(&socket, 1, 0);
        return socket.revents;
    }

    /// Goes on where the last run has left the connection.
    Poll take_over() {
        context_.keep_connection(socket_.get());
        // If the process dies before the inherited bytes are noted, its successor finds a broken connection.
        state_.end = context_.inherited_bytes.size();
        state_.phase = Phase::broken;
        const ByteView bytes = reader_.adopt(context_.inherited_bytes);
        state_.phase = Phase::connected;
        if (!bytes.empty()) {
            context_.intake.deliver(std::array{readout::Piece{bytes, wall_time()}});
        }
        return Poll::busy;
    }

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
        // The node has the socket before the board can send a byte to it.
        context_.keep_connection(socket_.get());
        state_.connection = connections_.get() + 1;
        state_.phase = Phase::connecting;
        if (::connect(socket_.get(), address_.get(), address_.size) != 0 && errno != EINPROGRESS) {
            refused(errno);
            return;
        }
        due_ = now() + connect_timeout;
        watch_.emplace(context_.waiter, socket_.get());
        watch_->arm(POLLOUT);
    }

    void check_connection() {
        const short ready = readiness();
        // A board may have sent its data and broken the connection before we look.
        if (ready == POLLOUT || waiting() != 0) {
            connections_.set(state_.connection);
            state_.phase = Phase::connected;
            context_.trouble.set("");
            complaint_.clear();
            log_info("connected to {}", board_.text());
        } else if (ready == 0 && now() < due_) {
            watch_->arm(POLLOUT);
        } else if (const int error = ready == 0 ? ETIMEDOUT : take_error(); error != 0) {
            refused(error);
        } else {
            // A predecessor died before it had called connect(), or after it had taken the error.
            close();
        }
    }

    Poll receive() {
        if (stopping_ && (left_ == 0 || context_.intake.wanted() == 0)) {
            return Poll::ended;
        }
        using Result = StreamReader::Read::Result;
        const StreamReader::Read read = reader_.read(socket_.get(), left_);
        if (read.result == Result::data) {
            left_ -= stopping_ ? read.bytes : 0;
            pause_ = first_retry;
            return Poll::busy;
        }
        if (read.result == Result::full) {
            return Poll::full;
        }
        if (read.result == Result::nothing) {
            watch_->arm();
            return stopping_ ? Poll::ended : Poll::idle;
        }
        // recvmmsg reports a broken connection once, ahead of the bytes that came before the break.
        if (read.result == Result::failed && std::exchange(error_, read.error) == 0) {
            return Poll::busy;
        }
        // EPIPE follows an orderly close. If a predecessor took the error, only the hang-up is left to show
        // it.
        const bool orderly = error_ == 0 ? (readiness() & POLLHUP) == 0 : error_ == EPIPE;
        state_.end = context_.intake.progress().delivered;
        state_.phase = orderly && !context_.options["reconnect"].as_flag() ? Phase::closed : Phase::broken;
        end_cause_ = orderly ? "the board closed it" : errno_text(error_ != 0 ? error_ : ECONNRESET);
        return end_connection();
    }

    Poll end_connection() {
        const bool closed = state_.phase == Phase::closed;
        // A predecessor may have committed the break already.
        if (context_.intake.progress().delivered == state_.end) {
            const readout::Piece::Kind kind =
                closed ? readout::Piece::Kind::stream_end : readout::Piece::Kind::interruption;
            context_.intake.deliver(std::array{readout::Piece{{}, wall_time(), kind}});
        }
        if (context_.intake.blocked()) {
            return Poll::full;
        }
        reader_.commit_break();
        if (closed || stopping_) {
            return Poll::ended;
        }
        retry("lost the connection to", end_cause_);
        return Poll::idle;
    }

    void refused(int error) {
        state_.was_refused = true;
        retry("cannot connect to", errno_text(error));
    }

    void close() {
        state_.phase = Phase::away;
        watch_.reset();
        socket_.reset();
        error_ = 0;
        context_.keep_connection(-1);
        due_ = now() + std::exchange(pause_, std::min(2 * pause_, longest_retry));
    }

    void retry(std::string_view what, const std::string& cause) {
        close();
        const std::string complaint =
            fmt::format("{} {}: {}. Is the board on, and free of other clients? Trying again", what,
                        board_.text(), cause);
        if (std::exchange(complaint_, complaint) != complaint) {
            log_warning("{}", complaint);
            context_.trouble.set(complaint);
        }
    }

    const readout::BoardContext& context_;
    State& state_;
    Endpoint board_;
    SocketAddress address_;
    Counter& connections_;
    StreamReader reader_;
    Fd socket_;
    std::optional<readout::BoardWatch> watch_;
    /// Why the connection broke.
    int error_ = 0;
    std::string end_cause_ = "it broke while the readout was being restarted";
    bool recovered_ = false;
    /// When to try again, or to give up the present try.
    Instant due_{};
    Duration pause_ = first_retry;
    std::string complaint_;
    bool stopping_ = false;
    /// After stop(): what had been received by then, and is not read yet.
    std::size_t left_ = SIZE_MAX;
};

readout::BoardNeeds needs(const Value& options, const std::string& /*device*/) {
    const Endpoint board = parse_endpoint(options["connect"], sitcp_port);
    if (board.host.empty() || board.port == 0) {
        options["connect"].fail("'connect' needs the board's host and port, such as 192.168.10.16:24");
    }
    return {.resumes = true,
            .reopens = true,
            .gives_stream = true,
            .ends_transfers = false,
            .room = StreamReader::least_read};
}

/// Many boards take a single connection, so none is made. Connecting a UDP socket sends nothing.
Finding route_finding(const CheckedReadout& board) {
    const Endpoint peer = parse_endpoint(board.options["connect"], sitcp_port);
    try {
        const SocketAddress address = resolve(peer);
        const Fd socket(::socket(address.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
        if (::connect(socket.get(), address.get(), address.size) != 0) {
            const std::string cause = errno_text();
            return {Level::problem,
                    "route",
                    board.device,
                    fmt::format("cannot reach {}: {}", peer.host, cause),
                    "",
                    "ip route"};
        }
    } catch (const Error& error) {
        return {Level::problem, "route", board.device,
                error.what(),   "",      "getent hosts " + shell_word(peer.host)};
    }
    return {Level::ok, "route", board.device,
            fmt::format("a route leads to {}, which was not contacted", peer.host)};
}

const readout::DriverDescription& tcp_description() {
    static const readout::DriverDescription description{
        .starting_keys = {{"connect", "192.168.10.16:24"}},
        .check_network = [](const CheckedReadout& board,
                            Findings& findings) { findings.push_back(route_finding(board)); },
    };
    return description;
}

}  // namespace

const readout::DriverType& tcp_driver() {
    static const readout::DriverType type{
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
        .open = [](const readout::BoardContext& context) -> std::unique_ptr<readout::Board> {
            return std::make_unique<TcpBoard>(context, context.reads->state<State>());
        },
        .description = &tcp_description(),
    };
    return type;
}

}  // namespace weir::drivers
