#include "drivers/chardev/node_reader.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "core/error.h"
#include "core/log.h"
#include "drivers/host/host.h"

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

}  // namespace weir::drivers::chardev
