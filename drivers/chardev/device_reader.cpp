#include <fcntl.h>

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "drivers/chardev/node_reader.h"
#include "drivers/chardev/read_thread.h"
#include "drivers/pci_card.h"
#include "readout/board.h"

namespace weir::drivers::chardev {
namespace {

using Poll = readout::Board::Poll;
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

std::unique_ptr<NodeReader> read_device(const readout::BoardContext& context, NodePresence& presence,
                                        OpenNode node) {
    return std::make_unique<DeviceReader>(context, presence, std::move(node));
}

}  // namespace weir::drivers::chardev
