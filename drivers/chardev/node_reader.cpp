#include "drivers/chardev/node_reader.h"

#include "core/log.h"

namespace weir::drivers::chardev {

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
