#include "drivers/chardev/node_reader.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "drivers/chardev/read_thread.h"
#include "drivers/host/host.h"
#include "drivers/host/pci.h"
#include "readout/board.h"

namespace weir::drivers::chardev {
namespace {

std::string_view open_cure(int error) {
    switch (error) {
        case ENOENT:
            return "Load the board's kernel driver (`weir list` shows its nodes), or make the FIFO with "
                   "mkfifo";
        case EACCES:
        case EPERM:
            return "Let this user read it: for a device, join the group plugdev, to which weir's udev rules "
                   "(60-weir.rules) give it";
        case EBUSY:
            return "It takes one reader at a time: stop the program that has it (`fuser -v` shows it)";
        default:
            return "Check that the FPGA is configured, that its kernel driver is loaded (see dmesg), and "
                   "that "
                   "this node carries data to the host";
    }
}

[[noreturn]] void throw_cannot_open(const std::string& path) {
    const int error = errno;
    throw Error(fmt::format("cannot open {}: {}. {}", path, errno_text(error), open_cure(error)));
}

/// What the kernel calls a device, whichever link or copy of its node the user named.
std::string kernel_name(const std::string& path, dev_t device) {
    const std::string name = link_name(fmt::format("/sys/dev/char/{}:{}", major(device), minor(device)));
    return name.empty() ? base_name(path) : name;
}

NodeKind kind_of(const std::string& path, const struct stat& status, std::string_view stated) {
    if (S_ISFIFO(status.st_mode)) {
        if (stated != "auto" && stated != "fifo") {
            throw Error(
                fmt::format("{} is a FIFO, so it cannot have 'kind: {}': leave it out", path, stated));
        }
        return NodeKind::fifo;
    }
    if (!S_ISCHR(status.st_mode)) {
        throw Error(
            path +
            " is neither a character device nor a FIFO. To play a file, use the sim driver's `replay`");
    }
    if (stated == "fifo") {
        throw Error(path + " is a device, so it cannot have 'kind: fifo': leave it out");
    }
    if (stated != "auto") {
        return stated == "xdma" ? NodeKind::xdma : NodeKind::blocking;
    }
    const std::string name = kernel_name(path, status.st_rdev);
    if (!name.starts_with("xdma")) {
        return NodeKind::blocking;
    }
    if (name.find("_c2h_") == name.npos || name.find("bypass") != name.npos) {
        throw Error(path + " is not one of XDMA's card-to-host nodes: use one such as /dev/xdma0_c2h_0");
    }
    return NodeKind::xdma;
}

/// The cause and the cure of a read() that failed with `error`, or that found the end of the file if it is 0.
std::string read_failure(const std::string& path, NodeKind kind, int error) {
    if (error == 0) {
        return fmt::format("{} gave end-of-file. If that is to end the run, set 'on_eof: end'", path);
    }
    const bool xdma = kind == NodeKind::xdma;
    const char* cure =
        error == EINVAL ? "Check that the node carries data to the host, and that it takes this 'read_size'"
        : xdma && error == EIO   ? "The DMA engine failed: see dmesg, and if it lasts, reload the xdma module"
        : xdma && error == EBUSY ? "The card is offline: see dmesg"
                                 : "Check the board and its link, and see dmesg";
    return fmt::format("cannot read {}: {}. {}", path, errno_text(error), cure);
}

}  // namespace

OpenNode open_node(const std::string& path, std::string_view kind) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) {
        throw_cannot_open(path);
    }
    OpenNode node{.kind = kind_of(path, status, kind)};
    // No O_NONBLOCK on a device: XDMA ignores it, and most Xillybus pipes refuse it. No O_TRUNC: XDMA would
    // then end a read at a packet's end, but stop an engine that is already taking the next packet.
    node.fd.reset(::open(path.c_str(),
                         O_RDONLY | O_CLOEXEC | O_NOCTTY | (node.kind == NodeKind::fifo ? O_NONBLOCK : 0)));
    if (!node.fd) {
        throw_cannot_open(path);
    }
    return node;
}

NodePresence::NodePresence(const readout::BoardContext& context)
    : context_(context),
      path_(context.options["path"].as_text()),
      ends_at_eof_(context.options["on_eof"].as_text() == "end"),
      attachments_(
          context.counters.get("attachments", "Times that the node was opened, or a FIFO got a writer")) {}

void NodePresence::attach() {
    if (!std::exchange(attached_, true)) {
        attachments_.add();
        context_.trouble.set("");
    }
}

void NodePresence::detach(const std::string& trouble) {
    attached_ = false;
    context_.trouble.set(trouble);
    if (std::exchange(logged_, trouble) != trouble) {
        log_warning("{}", trouble);
    }
}

void NodePresence::deliver(std::span<const readout::Piece> pieces) {
    if (!pieces.empty()) {
        flowing_ = true;
        pause_ = first_pause;
        logged_.clear();
        context_.intake.deliver(pieces);
    }
}

void NodePresence::interrupt() {
    if (std::exchange(flowing_, false)) {
        context_.intake.deliver(
            std::array{readout::Piece{{}, wall_time(), readout::Piece::Kind::interruption}});
    }
}

void NodePresence::end_stream() {
    context_.intake.deliver(std::array{readout::Piece{{}, wall_time(), readout::Piece::Kind::stream_end}});
}

Duration NodePresence::next_pause() {
    return std::exchange(pause_, std::min<Duration>(2 * pause_, 1s));
}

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

using Event = ReadThread::Event;

constexpr Duration interrupt_interval = 10ms;
constexpr std::size_t most_pieces = 256;

class DeviceReader final : public NodeReader {
public:
    DeviceReader(const readout::BoardContext& context, NodePresence& presence, OpenNode node)
        : context_(context),
          presence_(presence),
          node_(std::move(node)),
          card_(presence.path(), node_.fd.get()),
          errors_(context.counters.get("read_errors", "Reads of the node that failed")),
          timeouts_(
              context.counters.get("timeouts", "XDMA reads that timed out, as those of an idle board do")),
          holes_(context.counters.get("holed_byte_drops",
                                      "Bytes of XDMA reads that had holes in unknown places")),
          thread_(std::in_place, node_.fd.get(), ReadPlan(node_.kind, context.options)),
          watch_(std::in_place, context.waiter, thread_->fd()) {
        pieces_.reserve(most_pieces);
        lent_.reserve(ReadThread::most_slots);
        // Only an AXI-Stream engine refuses a second reader.
        if (node_.kind == NodeKind::xdma && Fd(::open(presence.path().c_str(), O_RDONLY | O_CLOEXEC))) {
            throw Error(presence.path() +
                        " seems to be a memory-mapped engine, which gives the same card memory "
                        "again and again: build the XDMA core with AXI-Stream");
        }
        presence.attach();
    }

    ~DeviceReader() override {
        watch_.reset();
        thread_.reset();
        for (const ByteSpan slot : lent_) {
            context_.intake.give_back(slot);
        }
    }

    std::optional<Poll> poll() override {
        if (!stopping_) {
            lend_slots();
        } else if (now() >= next_interrupt_) {
            next_interrupt_ = now() + interrupt_interval;
            thread_->interrupt();
        }
        pieces_.clear();
        std::optional<Event> event;
        while (pieces_.size() < most_pieces && (event = thread_->take()) &&
               event->kind == Event::Kind::data) {
            pieces_.push_back({event->data, event->arrival});
        }
        if (!pieces_.empty()) {
            presence_.attach();
        }
        presence_.deliver(pieces_);
        if (event && event->kind != Event::Kind::data) {
            return handle(*event);
        }
        if (!pieces_.empty() || !thread_->prepare_to_sleep()) {
            return Poll::busy;
        }
        watch_->arm();
        return lent_.empty() && !stopping_ ? Poll::full : Poll::idle;
    }

    Instant deadline() const override { return stopping_ ? next_interrupt_ : never; }
    void stop() override { stopping_ = true; }

private:
    void lend_slots() {
        ByteSpan slot;
        while (lent_.size() < ReadThread::most_slots && !(slot = context_.intake.borrow()).empty()) {
            lent_.push_back(slot);
            thread_->lend(slot);
        }
    }

    std::optional<Poll> handle(const Event& event) {
        switch (event.kind) {
            case Event::Kind::slot_done:
                context_.intake.give_back(event.data);
                lent_.erase(lent_.begin());
                return Poll::busy;
            case Event::Kind::timeout:
                timeouts_.add();
                presence_.interrupt();
                check_card();
                return Poll::busy;
            case Event::Kind::holes:
                drop_holed_read(event.data.size());
                return Poll::busy;
            case Event::Kind::ended:
                return end(event.error);
            default:
                return Poll::ended;
        }
    }

    /// The reads of a card that has dropped off its link time out just like those of an idle one.
    void check_card() {
        if (const std::string trouble = card_.trouble(); trouble.empty()) {
            presence_.attach();
        } else {
            presence_.detach(trouble);
        }
    }

    void drop_holed_read(std::size_t size) {
        holes_.add(size);
        presence_.interrupt();
        const std::string cause = fmt::format(
            "a read of {} had holes in unknown places and was dropped, since the board's packets do not fit "
            "'read_size' and 'packet': state their size as 'packet', or if it varies, leave both keys out",
            presence_.path());
        log_warning("{}. Going on page by page", cause);
        context_.fail_run(cause);
    }

    std::optional<Poll> end(int error) {
        if (error == 0 && presence_.ends_at_eof()) {
            presence_.end_stream();
            return Poll::ended;
        }
        errors_.add(error != 0 ? 1 : 0);
        const std::string trouble = read_failure(presence_.path(), node_.kind, error);
        if (error == EINVAL) {
            throw Error(trouble);
        }
        presence_.interrupt();
        presence_.detach(trouble);
        return {};
    }

    const readout::BoardContext& context_;
    NodePresence& presence_;
    OpenNode node_;
    PciCard card_;
    Counter& errors_;
    Counter& timeouts_;
    Counter& holes_;
    /// Oldest first.
    std::vector<ByteSpan> lent_;
    std::optional<ReadThread> thread_;
    std::optional<readout::BoardWatch> watch_;
    std::vector<readout::Piece> pieces_;
    bool stopping_ = false;
    Instant next_interrupt_{};
};

}  // namespace

std::unique_ptr<NodeReader> make_reader(const readout::BoardContext& context, NodePresence& presence,
                                        OpenNode node) {
    if (node.kind == NodeKind::fifo) {
        return std::make_unique<FifoReader>(context, presence, std::move(node.fd));
    }
    return std::make_unique<DeviceReader>(context, presence, std::move(node));
}

}  // namespace weir::drivers::chardev
