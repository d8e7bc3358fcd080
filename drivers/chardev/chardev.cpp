#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cerrno>

#include "core/error.h"
#include "core/shell.h"
#include "drivers/chardev/node_reader.h"
#include "drivers/chardev/read_thread.h"
#include "drivers/host/host.h"

namespace weir::drivers::chardev {
namespace {

/// XDMA splits a much longer read into several chains, and a timeout then looks like a short read.
constexpr ByteCount longest_read = 2 * mib;

bool is_same_file(int one, int other) {
    struct stat first {};
    struct stat second {};
    return ::fstat(one, &first) == 0 && ::fstat(other, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

/// Keeps the node open, and has the reader that suits it.
class NodeBoard final : public readout::Board {
public:
    explicit NodeBoard(const readout::BoardContext& context) : context_(context), presence_(context) {
        if (context.successor) {
            try_to_open();
        } else {
            open();
            // The inherited descriptor has only kept the FIFO from being without a reader.
            inherited_ = is_same_file(context.inherited, fd_) ? context.inherited_bytes : ByteView();
        }
    }

    Poll poll() override {
        if (!inherited_.empty()) {
            presence_.deliver(std::array{readout::Piece{std::exchange(inherited_, {}), wall_time()}});
        }
        if (!reader_ && !stopping_ && now() >= due_) {
            try_to_open();
        }
        if (!reader_) {
            return stopping_ ? Poll::ended : Poll::idle;
        }
        if (const std::optional<Poll> result = reader_->poll()) {
            return *result;
        }
        if (kind_ == NodeKind::fifo && !stopping_) {
            // The old end closes after the new one is open, so a new writer never finds the FIFO unread.
            try_to_open();
        } else {
            close();
        }
        return Poll::busy;
    }

    Instant deadline() const override { return reader_ ? reader_->deadline() : due_; }
    std::uint64_t attachment() const override { return presence_.attachment(); }

    void stop() override {
        stopping_ = true;
        if (reader_) {
            reader_->stop();
        }
    }

    /// A FIFO stays open, or its writer would get SIGPIPE. A device is closed, because that is what resets
    /// it after the stop has cut a read short.
    Fd release_connection() override {
        pollfd fifo{fd_, POLLIN, 0};
        const bool goes_on =
            reader_ && kind_ == NodeKind::fifo && ::poll(&fifo, 1, 0) >= 0 && (fifo.revents & POLLHUP) == 0;
        return goes_on ? Fd::copy_of(fd_) : Fd();
    }

private:
    void open() {
        OpenNode node = open_node(presence_.path(), context_.options["kind"].as_text());
        kind_ = node.kind;
        fd_ = node.fd.get();
        if (kind_ != NodeKind::xdma && !context_.options["packet"].is_null()) {
            throw Error("'packet' is for XDMA, and " + presence_.path() +
                        " is not known as an XDMA node: leave it out, or set 'kind: xdma'");
        }
        reader_ = make_reader(context_, presence_, std::move(node));
    }

    void try_to_open() {
        try {
            open();
        } catch (const Error& error) {
            presence_.detach(error.what());
            close();
        }
    }

    void close() {
        reader_.reset();
        due_ = now() + presence_.next_pause();
    }

    const readout::BoardContext& context_;
    NodePresence presence_;
    NodeKind kind_ = NodeKind::fifo;
    std::unique_ptr<NodeReader> reader_;
    /// The descriptor that `reader_` owns.
    int fd_ = -1;
    /// What the last run has read of the stream, and has left for this one.
    ByteView inherited_;
    Instant due_{};
    bool stopping_ = false;
};

readout::BoardNeeds needs(const Value& options, const std::string& /*device*/) {
    return {.reopens = true,
            .gives_stream = true,
            .ends_transfers = false,
            .room = ReadPlan::longest_request(options),
            .borrowed_slots = options["kind"].as_text() == "fifo" ? 0 : ReadThread::most_slots};
}

Schema schema() {
    return {
        {.name = "path",
         .kind = OptionKind::path,
         .help = "The node, such as `/dev/xdma0_c2h_0`, `/dev/xillybus_read_32` or a FIFO.",
         .required = true},
        {.name = "kind",
         .kind = OptionKind::choice,
         .help = "How the node is read. `auto` knows FIFOs and XDMA; any other device is `blocking`.",
         .fallback = "auto",
         .choices = {"auto", "fifo", "blocking", "xdma"}},
        {.name = "read_size",
         .kind = OptionKind::size,
         .help = "The most that one read asks for. By default 256 KiB of a FIFO, one page or one `packet` of "
                 "XDMA, "
                 "and 64 KiB of another device.",
         .least = 1,
         .most = longest_read},
        {.name = "packet",
         .kind = OptionKind::size,
         .help = "For XDMA: the size of every AXI-Stream packet, if they are all alike.",
         .least = 1,
         .most = longest_read},
        {.name = "on_eof",
         .kind = OptionKind::choice,
         .help =
             "At the end of the file, as when a FIFO's writer leaves: mark a gap and wait for more, or end "
             "the stream.",
         .fallback = "wait",
         .choices = {"wait", "end"}},
    };
}

}  // namespace
}  // namespace weir::drivers::chardev

namespace weir::drivers {
namespace {

Value list_nodes(bool /*all*/) {
    Value list = Value::list();
    for (const char* pattern : {"/dev/xdma*[0-9]_c2h_*", "/dev/xillybus_*", "/dev/xillyusb_*"}) {
        for (const std::string& path : paths_like(pattern)) {
            Value& entry = list.push(Value::map());
            entry.set("title", path);
            entry.set("path", path);
            entry.set("family", path.starts_with("/dev/xdma") ? "xdma" : "xillybus");
            if (::access(path.c_str(), R_OK) != 0) {
                entry.set("note", "This user may not read it: join plugdev, and see 60-weir.rules.");
            }
            entry.set("yaml", driver_yaml("chardev", "path: " + to_json(path)));
        }
    }
    return list;
}

readout::HostUse host_use(const Value& options) {
    struct stat status {};
    ::stat(options["path"].as_text().c_str(), &status);
    return {.card = fmt::format("/sys/dev/char/{}:{}/device", major(status.st_rdev), minor(status.st_rdev))};
}

Finding node_finding(const CheckedReadout& board) {
    const std::string path = board.options["path"].as_text();
    struct stat status {};
    const int cause = ::stat(path.c_str(), &status) == 0 ? 0 : errno;
    if (cause == ENOENT && path.starts_with("/dev/")) {
        return {Level::problem,
                "board",
                board.device,
                fmt::format("there is no {}. Load the board's kernel driver", path),
                "",
                "weir list"};
    }
    if (cause == ENOENT) {
        return {Level::problem, "board", board.device, "there is no " + path, "mkfifo " + shell_word(path)};
    }
    if (cause == 0 && !S_ISCHR(status.st_mode) && !S_ISFIFO(status.st_mode)) {
        return {Level::problem,
                "board",
                board.device,
                path + " is neither a character device nor a FIFO. To play a file, use --replay",
                "",
                "ls -ld " + shell_word(path)};
    }
    return access_finding(board.device, path, R_OK);
}

const readout::DriverDescription& chardev_description() {
    static const readout::DriverDescription description{
        .starting_keys = {{"path", "/dev/xdma0_c2h_0"}},
        .list = list_nodes,
        .section = {"chardev", "Character devices", 30},
        .host_use = host_use,
        .check_board = [](const CheckedReadout& board,
                          Findings& findings) { findings.push_back(node_finding(board)); },
    };
    return description;
}

}  // namespace

const readout::DriverType& chardev_driver() {
    static const readout::DriverType type{
        .name = "chardev",
        .summary =
            "Reads a byte stream from a character device, such as XDMA's or Xillybus's, or from a FIFO.",
        .schema = chardev::schema(),
        .needs = chardev::needs,
        .open = [](const readout::BoardContext& context) -> std::unique_ptr<readout::Board> {
            return std::make_unique<chardev::NodeBoard>(context);
        },
        .description = &chardev_description(),
    };
    return type;
}

}  // namespace weir::drivers
