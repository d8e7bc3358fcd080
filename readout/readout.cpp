#include <algorithm>
#include <utility>

#include "core/log.h"
#include "core/options/units.h"
#include "format/wrong_format.h"
#include "readout/plan.h"
#include "readout/pool_intake.h"
#include "readout/read_log.h"
#include "runtime/control.h"
#include "runtime/device_loop.h"
#include "runtime/output/commit_record.h"

namespace weir::readout {
namespace {

/// A stream may start inside a large frame, so the next frames get this long to outweigh its rest.
constexpr Duration patience = 1s;

constexpr std::string_view counter_name = "wrong_format";
constexpr std::string_view trouble_text =
    "less than half of the data fits the format: check its magic, byte_order and length";

bool frames_too_little(const format::StreamTotals& totals, const runtime::InputCounts& counts) {
    // Frames that were found and then dropped do not speak against the format.
    if (totals.pool_full != 0 && totals.frames != 0) {
        return format::is_wrong_format({.datagrams = totals.frames + totals.pool_full},
                                       {.datagrams = totals.malformed});
    }
    const std::uint64_t framed = counts.datagrams != 0 ? counts.datagrams : totals.frames;
    // Where no frame is found at all, one that is too large may be a trailer that never comes.
    const ByteCount unframed =
        totals.skipped_bytes + counts.malformed_bytes + (framed == 0 ? counts.too_large_bytes : 0);
    return format::is_wrong_format({framed, totals.bytes}, {totals.malformed, unframed});
}

/// Tells when a readout's format does not fit its board: less than half of at least 100 datagrams, or of at
/// least 64 KiB, has been framed. That is `trouble`, and the loss `wrong_format`. It also shows the counts of
/// datagrams.
class FormatWatch {
public:
    explicit FormatWatch(runtime::CounterPage& page) : page_(page) {}

    /// Call it often, and once the stream has ended.
    void update(const runtime::ReadoutRecord& record, Instant time) {
        const runtime::InputCounts& counts = record.place.counts;
        show_count(datagrams_, counts.datagrams, "datagrams", "Datagrams that divided into frames");
        show_count(foreign_, counts.foreign_datagrams, "foreign_datagrams",
                   "Captured datagrams to ports on which nothing fits the format");
        // A stream may never end, so the verdict that the format is wrong is reason enough.
        if ((record.totals.ended != 0 || wrong_ != nullptr) && record.totals.frames == 0 &&
            record.totals.skipped_bytes != 0 && !std::exchange(warned_of_no_frame_, true)) {
            log_warning(
                "nothing in {} of the stream matches the format: check its magic, byte_order and length",
                size_text(record.totals.skipped_bytes));
        }
        const bool doubted = frames_too_little(record.totals, counts);
        doubted_since_ = doubted ? std::min(doubted_since_, time) : never;
        if (doubted && (record.totals.ended != 0 || time - doubted_since_ >= patience)) {
            doubted_since_ = time;
            show();
        } else if (!doubted && std::exchange(may_be_shown_, false)) {
            take_back();
        }
    }

private:
    /// Makes the counter when it is first needed.
    void show_count(Counter*& counter, std::uint64_t count, std::string_view name, std::string_view help) {
        if (count != 0) {
            counter = counter != nullptr ? counter : &page_.counters.get(name, help);
            counter->set(count);
        }
    }

    void show() {
        may_be_shown_ = true;
        if (wrong_ == nullptr) {
            log_warning("{}", trouble_text);
            wrong_ = &page_.counters.get(counter_name, "1 if less than half of the data fits the format");
        }
        wrong_->set(1);
        // What a driver has to say, such as that its board is away, comes first.
        if (page_.trouble.get().empty()) {
            page_.trouble.set(trouble_text);
        }
    }

    void take_back() {
        if (page_.trouble.get() == trouble_text) {
            page_.trouble.set("");
        }
        const std::vector<CounterReading> counters = page_.counters.read();
        if (std::ranges::find(counters, counter_name, &CounterReading::name) != counters.end()) {
            page_.counters.get(counter_name, "").set(0);
        }
    }

    runtime::CounterPage& page_;
    Counter* datagrams_ = nullptr;
    Counter* foreign_ = nullptr;
    Counter* wrong_ = nullptr;
    /// Since when too little has been framed, or when that was last shown. Otherwise `never`.
    Instant doubted_since_ = never;
    /// A predecessor may have left its verdict on the page.
    bool may_be_shown_ = true;
    bool warned_of_no_frame_ = false;
};

using Occasion = PoolIntake::Occasion;

/// For so long a pause waits until the board has nothing left that came before it.
constexpr Duration backlog_time = 250ms;

runtime::Control keep_message(runtime::Control::Kind kind, int descriptor) {
    runtime::Control message{kind};
    if (descriptor >= 0) {
        message.fds.push_back(Fd::copy_of(descriptor));
    }
    return message;
}

/// Polls a board while its pool has room, and follows the starts, pauses and stops of the run.
class ReadoutLoop final : public runtime::DeviceLoop {
public:
    explicit ReadoutLoop(runtime::ProcessContext& process);

private:
    bool work(Instant time) override;
    bool finished(Instant time) override;
    void announce(Instant time) override;
    Instant prepare_to_sleep(Instant time) override;
    void wake_up() override { publisher_.outputs().wake_up(); }
    void connect(EdgeIndex edge, Fd socket, transport::ConnectionId connection) override;
    void end(EdgeIndex edge) override { publisher_.outputs().give_up(edge); }
    void command(const std::string& text) override;

    bool ended() const { return publisher_.ended(); }
    /// Lets the supervisor drop an earlier pool, once the driver has no need of it either.
    void release_pool(std::uint32_t generation);
    /// Whether the board must wait for room in the pool.
    bool is_held_back() const { return intake_.blocked() || last_poll_ == Board::Poll::full; }
    bool may_start_board(bool stop) const;
    // These return whether they had work.
    bool take_input();
    bool poll_board();
    bool end_stream();
    /// Leaves the stream's context and the connection to the board for the next run, where that is safe.
    void pass_connection_on();
    /// Whether a pause must wait for a board that cannot, so that what came before the pause is stored.
    bool has_backlog();
    Counter& paused_frames();
    /// Returns whether the board is to be left alone.
    bool follow_pause(bool wanted);
    void warn_of_drops();
    void warn_of_header();

    const ReadoutPlan& plan_;
    ReadLog reads_;
    /// An earlier pool that only `reads_` still needs.
    std::optional<std::uint32_t> held_pool_;
    runtime::Publisher publisher_;
    PoolIntake intake_;
    /// What the last run has read from the connection that this one inherits.
    std::vector<std::byte> inherited_bytes_;
    BoardContext board_context_;
    std::unique_ptr<Board> board_;
    bool board_started_ = false;
    bool board_stopped_ = false;
    bool pause_wanted_ = false;
    Instant pause_due_ = never;
    Instant paused_since_ = never;
    Board::Poll last_poll_ = Board::Poll::idle;
    bool input_ended_ = false;
    bool warned_of_size_ = false;
    bool warned_of_pool_ = false;
    bool warned_of_header_ = false;
    FormatWatch format_watch_{page_};
};

ReadoutLoop::ReadoutLoop(runtime::ProcessContext& process)
    : runtime::DeviceLoop(process),
      plan_(static_cast<const ReadoutPlan&>(*process.plan)),
      reads_(process.memory.first(runtime::kept_memory_size).last(ReadLog::size),
             process.resident->buffer.bytes(), process.generation, process.earlier_pools),
      publisher_(process, links_, [this](std::uint32_t generation) { release_pool(generation); }),
      intake_(plan_, publisher_, process.frame_limit, process.deterministic),
      board_context_{process.name(), plan_.driver_options, plan_.format,  intake_,
                     waiter_,        page_.counters,       page_.trouble, std::nullopt} {
    board_context_.fail_run = [this](const std::string& cause) {
        tell({.kind = runtime::Control::Kind::run_error, .text = cause});
    };
    board_context_.channels = &page_.channels;
    board_context_.keep = [this](int descriptor) {
        tell(keep_message(runtime::Control::Kind::keep_board, descriptor));
    };
    board_context_.keep_connection = [this](int descriptor) {
        tell(keep_message(runtime::Control::Kind::keep_connection, descriptor));
    };
    board_context_.reads = &reads_;
    board_context_.successor = process.generation != 0;
    keep_pool(publisher_.pool());
    // A file's bytes arrive as fast as they are read, but a capture knows when its packets came.
    publisher_.tracker().check_rate(plan_.driver->simulated);

    const runtime::BoardPlace& place = publisher_.committed().place;
    if (place.ignored != 0) {
        paused_frames().set(place.ignored);
    }
    // The driver makes its own copy, so that it alone decides when a connection closes.
    const Fd kept = std::move(process.board);
    if (ended()) {
        board_context_.keep_connection(-1);
        return;
    }
    if (place.has_mark != 0) {
        board_context_.resume = place.mark;
    } else if (board_context_.successor && !plan_.needs.resumes) {
        intake_.interrupt();
    }
    board_context_.kept = kept.get();
    runtime::OpenConnection inherited = std::exchange(process.resident->connection, {});
    const std::vector<std::byte> last_context = std::exchange(process.resident->context, {});
    // Writes to the registers may start the board's stream anew, so such a board gets a new connection.
    if (!plan_.open_wrapped && intake_.wanted() != 0) {
        inherited_bytes_ = std::move(inherited.rest);
        board_context_.inherited = inherited.socket.get();
        board_context_.inherited_bytes = inherited_bytes_;
        if (inherited.socket) {
            intake_.inherit(last_context, inherited.framer_state);
        } else if (!plan_.driver->simulated && (!plan_.needs.gives_stream || kept)) {
            intake_.inherit(last_context, std::nullopt);
        }
    }
    board_ = plan_.open_wrapped
                 ? plan_.open_wrapped(board_context_, [this] { tell({runtime::Control::Kind::stop}); })
                 : plan_.driver->open(board_context_);
}

void ReadoutLoop::release_pool(std::uint32_t generation) {
    if (reads_.holds(generation)) {
        held_pool_ = generation;
    } else {
        drop_pool(generation);
    }
}

bool ReadoutLoop::work(Instant time) {
    bool worked = false;
    if (!ended()) {
        worked |= take_input();
        if (is_held_back()) {
            worked |= intake_.publish_if_due(Occasion::boundary);
        }
        // Before the board has started, even a note would pin one more pool.
        worked |=
            board_started_ && !intake_.blocked() && intake_.publish_if_due(Occasion::board_polled, time);
    }
    return publisher_.poll(orphaned()) || worked;
}

bool ReadoutLoop::take_input() {
    if (intake_.blocked()) {
        // The board is held back as it is, so a pause holds at once.
        page_.paused.set(pause_wanted_ ? 1 : 0);
    }
    if (!intake_.take_deferred()) {
        return false;
    }
    return last_poll_ == Board::Poll::ended ? end_stream() : poll_board();
}

bool ReadoutLoop::may_start_board(bool stop) const {
    if (stop) {
        // A predecessor may have left data in the socket, or the board running with `on_stop` still owed.
        return board_context_.successor
                   ? started() || plan_.open_wrapped
                   : started() && (!plan_.needs.can_wait || board_context_.inherited >= 0);
    }
    return started() && !publisher_.waits_for_old_pools();
}

bool ReadoutLoop::poll_board() {
    const bool stop = stopping() || intake_.wanted() == 0;
    if (!board_started_ && may_start_board(stop)) {
        board_->start();
        board_started_ = true;
    }
    if (board_started_ && follow_pause(pause_wanted_ && (!stop || !plan_.needs.can_wait))) {
        last_poll_ = Board::Poll::idle;
        return false;
    }
    if (board_started_ && stop && !std::exchange(board_stopped_, true)) {
        board_->stop();
    }
    last_poll_ = board_started_ ? board_->poll() : stop ? Board::Poll::ended : Board::Poll::idle;
    if (held_pool_ && !reads_.holds(*held_pool_)) {
        drop_pool(*std::exchange(held_pool_, std::nullopt));
    }
    if (last_poll_ == Board::Poll::ended && !intake_.blocked()) {
        end_stream();
    }
    return last_poll_ == Board::Poll::busy || last_poll_ == Board::Poll::ended || pause_due_ != never;
}

bool ReadoutLoop::end_stream() {
    if (!std::exchange(input_ended_, true)) {
        if (paused_since_ != never) {
            intake_.publish_if_due(Occasion::boundary);
        }
        pass_connection_on();
        intake_.end_input(board_stopped_);
    }
    if (!intake_.publish_end()) {
        return false;
    }
    format_watch_.update(publisher_.committed(), now());
    board_.reset();
    board_context_.keep_connection(-1);
    return true;
}

void ReadoutLoop::pass_connection_on() {
    // A successor may not know what its predecessor had read beyond the last frame.
    if (!process_.resident->stays || !board_stopped_ || board_context_.successor) {
        return;
    }
    process_.resident->context = intake_.context();
    if (Fd socket = board_->release_connection()) {
        if (std::optional<std::vector<std::byte>> rest = intake_.take_rest()) {
            process_.resident->connection = {std::move(socket), std::move(*rest), intake_.framer_state()};
        }
    }
}

void ReadoutLoop::command(const std::string& text) {
    if (text == runtime::pause_command || text == runtime::resume_command) {
        pause_wanted_ = text == runtime::pause_command;
    }
}

bool ReadoutLoop::has_backlog() {
    // What a predecessor left unread in a pause has come during that pause.
    if (plan_.needs.can_wait || page_.paused.get() != 0) {
        return false;
    }
    if (pause_due_ == never) {
        pause_due_ = now() + backlog_time;
        return true;
    }
    return last_poll_ == Board::Poll::busy && now() < pause_due_;
}

bool ReadoutLoop::follow_pause(bool wanted) {
    if (wanted && paused_since_ == never) {
        if (has_backlog()) {
            return false;
        }
        paused_since_ = now();
        intake_.publish_if_due(Occasion::boundary);
        if (!plan_.needs.can_wait) {
            intake_.ignore_into(&paused_frames());
        }
    } else if (!wanted && paused_since_ != never) {
        intake_.publish_if_due(Occasion::boundary);
        intake_.ignore_into(nullptr);
        board_->resume(now() - std::exchange(paused_since_, never));
    }
    pause_due_ = never;
    page_.paused.set(wanted ? 1 : 0);
    return wanted && plan_.needs.can_wait;
}

Counter& ReadoutLoop::paused_frames() {
    return page_.counters.get("paused_frames", "Frames that came while the run was paused");
}

bool ReadoutLoop::finished(Instant time) {
    return publisher_.finish(time);
}

void ReadoutLoop::announce(Instant time) {
    page_.free_slots.set(intake_.free_slots());
    page_.draining.set(ended() ? 1 : 0);
    if (started()) {
        const bool held_back = is_held_back();
        publisher_.announce(held_back, held_back || paused_since_ != never || !board_started_, time);
    }
    warn_of_drops();
    warn_of_header();
    format_watch_.update(publisher_.committed(), time);
}

void ReadoutLoop::warn_of_header() {
    if (!intake_.header_flaw().empty() && !std::exchange(warned_of_header_, true)) {
        log_warning("the stream does not start with the format's stream_header: {}", intake_.header_flaw());
    }
}

void ReadoutLoop::warn_of_drops() {
    if (publisher_.totals().too_large != 0 && !std::exchange(warned_of_size_, true)) {
        log_warning(
            "dropping frames that are longer than {}: raise pool.slot, or state the format's max_length",
            size_text(plan_.longest));
    }
    if (publisher_.totals().pool_full != 0 && !std::exchange(warned_of_pool_, true)) {
        log_warning(
            "the pool is full and the board cannot wait, so frames are being dropped: raise pool.size, or "
            "find the receiver that holds it back");
    }
}

Instant ReadoutLoop::prepare_to_sleep(Instant time) {
    if (!publisher_.outputs().prepare_to_sleep()) {
        return time;
    }
    if (intake_.blocked() || ended()) {
        return never;
    }
    const bool held = paused_since_ != never && plan_.needs.can_wait;
    const bool board_has_timer = board_started_ && !held && last_poll_ == Board::Poll::idle;
    return std::min(intake_.publish_deadline(), board_has_timer ? board_->deadline() : never);
}

void ReadoutLoop::connect(EdgeIndex edge, Fd socket, transport::ConnectionId connection) {
    publisher_.outputs().connect(edge, std::move(socket), connection);
}

}  // namespace

const runtime::DeviceType& readout_type() {
    static const runtime::DeviceType type{
        .name = "readout",
        .summary = "Takes a board's data into shared memory and finds its frames.",
        .kind = runtime::DeviceKind::source,
        .schema =
            {
                {.name = "driver",
                 .kind = OptionKind::any,
                 .help =
                     "How the board is reached: `type` names a driver, and the other keys are that driver's.",
                 .required = true},
                {.name = "format",
                 .kind = OptionKind::any,
                 .help = "A name from `formats`, a preset, or a description. Without it, the driver's own or "
                         "`raw`."},
                {.name = "registers",
                 .kind = OptionKind::any,
                 .help = "The board's registers, and what to do with them: see [Registers](#registers)."},
                {.name = "pool",
                 .kind = OptionKind::section,
                 .help = "The shared memory that holds frames until every branch has finished with them.",
                 .keys =
                     {
                         {.name = "size",
                          .kind = OptionKind::size,
                          .help = "All slots together. By default 64 MiB, or 8 slots if that is more.",
                          .most = 1024 * 1024 * gib},
                         {.name = "slot",
                          .kind = OptionKind::size,
                          .help = "One slot, which no frame may exceed. By default 1 MiB, or what the frames "
                                  "need.",
                          .least = 1,
                          .most = gib},
                     }},
                {.name = "latency",
                 .kind = OptionKind::duration,
                 .help = "The longest that a frame waits for others before it is sent on.",
                 .fallback = "1 ms"},
            },
        .run = [](runtime::ProcessContext& process) { ReadoutLoop(process).run(); },
    };
    return type;
}

}  // namespace weir::readout
