#include <algorithm>
#include <map>

#include "core/containers.h"
#include "core/outcome.h"
#include "runtime/device_loop.h"
#include "runtime/held_keys.h"
#include "runtime/holding/emitter.h"
#include "runtime/holding/frame_store.h"
#include "runtime/source.h"
#include "runtime/write_marks.h"

namespace weir::runtime {
namespace {

/// Works out how far the messages of a source's senders have been written. It serves the sessions that ask
/// for that, and keeps nothing for a successor: the first mark of a new session covers the earlier ones.
class SenderMarks {
public:
    /// What must come true before a mark may cover a message.
    struct Condition {
        /// When the source received it.
        Instant received{};
        /// The frames of this group that completed before its acknowledgement must be written.
        std::optional<WriteMarks::Group> group;
        /// After that, the sinks must sync.
        bool sync = false;
    };

    explicit SenderMarks(WriteMarks marks) : marks_(std::move(marks)) { marks_.start_reading(); }

    void open(std::uint64_t peer) { sessions_[peer]; }
    void close(std::uint64_t peer) { sessions_.erase(peer); }

    /// Call it for each acknowledgement. `time` is after the message's frames have completed.
    void acknowledged(std::uint64_t peer, const Condition& condition, Instant time) {
        const auto found = sessions_.find(peer);
        if (found == sessions_.end()) {
            return;
        }
        found->second.entries.push_back({condition, time});
        if (fresh_.empty() || fresh_.back() != peer) {
            fresh_.push_back(peer);
        }
    }

    /// Reports the marks that have moved to the source. Returns whether any have.
    bool update(Instant time, Source& source) {
        bool moved = false;
        // Where the acknowledgement itself means that the frames are written, the mark travels with it.
        for (const std::uint64_t peer : fresh_) {
            if (const auto found = sessions_.find(peer); found != sessions_.end()) {
                moved |= advance(peer, found->second, source);
            }
        }
        fresh_.clear();
        if (time >= next_survey_) {
            next_survey_ = time + 1ms;
            for (auto& [peer, session] : sessions_) {
                moved |= advance(peer, session, source);
            }
        }
        return moved;
    }

    /// Whether any acknowledged message is not covered yet; and whether one of them waits for the sinks to
    /// sync.
    bool is_waiting() const {
        return std::ranges::any_of(sessions_, [](const auto& each) { return !each.second.entries.empty(); });
    }

    bool wants_sync() const { return sync_wanted_ > marks_.synced(); }

private:
    struct Entry {
        Condition condition;
        Instant acknowledged;
    };

    struct Session {
        /// The acknowledgements that are covered, and those that follow them.
        std::uint64_t covered = 0;
        Queue<Entry> entries;
        /// When a sync was asked for on behalf of the first entry.
        std::optional<Instant> sync_wanted;
    };

    bool is_covered(Session& session) {
        const Entry& entry = session.entries.front();
        if (entry.condition.group && entry.acknowledged >= marks_.written_before(*entry.condition.group)) {
            return false;
        }
        if (!entry.condition.sync) {
            return true;
        }
        if (!session.sync_wanted) {
            sync_wanted_ = now();
            session.sync_wanted = sync_wanted_;
            marks_.ask_for_sync(sync_wanted_);
        }
        return marks_.synced() >= *session.sync_wanted;
    }

    bool advance(std::uint64_t peer, Session& session, Source& source) {
        const std::uint64_t before = session.covered;
        Instant earliest = never;
        for (; !session.entries.empty() && is_covered(session); session.entries.pop_front()) {
            if (const Condition& condition = session.entries.front().condition; condition.group) {
                earliest = std::min(earliest, condition.received);
            }
            session.sync_wanted.reset();
            ++session.covered;
        }
        if (session.covered != before) {
            source.report_written(peer, session.covered, earliest < marks_.last_loss());
        }
        return session.covered != before;
    }

    WriteMarks marks_;
    std::map<std::uint64_t, Session> sessions_;
    /// The sessions with acknowledgements since the last update().
    std::vector<std::uint64_t> fresh_;
    Instant next_survey_{};
    Instant sync_wanted_{};
};

/// The process of a Source. It copies each frame into the pool once, however often the frame comes, and
/// commits the keys with the frames.
///
/// It has a message acknowledged once all that had been published by the message's end has completed on this
/// node. That covers a resend whose first copy is still on its way to the disk. At the end it outlasts the
/// devices behind it, so that the senders hear that those have written all.
class SourceLoop final : public DeviceLoop, private SourceHost {
public:
    SourceLoop(ProcessContext& process, SourceFactory make)
        : DeviceLoop(process),
          publisher_(process, links_, [this](std::uint32_t generation) { drop_pool(generation); }),
          emitter_(publisher_, false),
          streams_(publisher_.stream_memory(), publisher_.committed().state.store.streams),
          context_(context()) {
        for (const HeldStream& known : streams_.all()) {
            indexes_.emplace(std::pair(known.info.id, known.branch), indexes_.size());
            publisher_.add_passed_stream(known.info, known.branch);
        }
        context_.process = &process;
        source_ = make(context_, *this);
        if (publisher_.committed().state.commits != 0) {
            Unpacker saved(publisher_.committed_state());
            source_->restore(saved);
            held_.restore(saved.rest());
        }
        keep_pool(publisher_.pool());
    }

private:
    /// A message is due for its acknowledgement once the handles below `serial` have completed.
    struct Owed {
        TakenMessage message;
        std::uint64_t serial = 0;
        SenderMarks::Condition condition;
    };

    bool ended() const { return publisher_.ended(); }
    bool takes_frames() const { return started() && !publisher_.waits_for_old_pools(); }

    /// How many more frames `stop_after` allows.
    std::uint64_t wanted() {
        const std::uint64_t limit = process_.frame_limit.value_or(UINT64_MAX);
        return limit - std::min(limit, publisher_.totals().frames);
    }

    bool work(Instant time) override {
        source_->begin_round(time);
        bool worked = false;
        if (!ended() && (stopping() || failed_ || wanted() == 0 || source_->is_done())) {
            worked = publisher_.publish_end({}, write_state());
        } else if (ended() || takes_frames()) {
            const std::uint64_t before = publisher_.totals().frames;
            worked = source_->receive() || publisher_.totals().frames != before;
            if (worked) {
                // Death before this commit: nothing of it was acknowledged, so it comes again and is new.
                // Death after it: the successor sends the frames on, and knows them when they come again.
                publisher_.publish({}, write_state());
            }
        }
        worked |= publisher_.poll(orphaned());
        emitter_.raise_floors();
        worked |= acknowledge();
        worked |= marks_.update(time, *source_);
        source_->end_round();
        return worked;
    }

    StateRecord write_state() {
        Packer record(publisher_.next_state());
        source_->save(record);
        return {.commits = publisher_.committed().state.commits + 1,
                .size = record.size() + held_.save(record.rest()),
                .store = {.streams = streams_.all().size()}};
    }

    void add_stream(const transport::StreamInfo& info, std::uint64_t branch) override {
        if (indexes_.emplace(std::pair(info.id, branch), streams_.place_of(info, branch, false)).second) {
            publisher_.add_passed_stream(info, branch);
        }
    }

    std::optional<std::uint16_t> find_stream(std::uint64_t id, std::uint64_t branch) const override {
        const auto found = indexes_.find({id, branch});
        return found != indexes_.end() ? std::optional(found->second) : std::nullopt;
    }

    const HeldStream& stream(std::uint16_t index) const override { return streams_.all()[index]; }

    ByteCount size_limit(bool of_note) const override {
        return of_note ? process_.plan->table_size() / 2 : process_.plan->slot_size;
    }

    /// How many of that many frames fit the pool now.
    std::uint64_t room_for(std::uint32_t longest, std::uint32_t frames) {
        // Between resends, every other frame may need a handle of its own.
        if (publisher_.next_serial() - publisher_.completed_serial() > Journal::window / 2) {
            return 0;
        }
        return std::min<std::uint64_t>(frames, emitter_.make_room(longest, frames) / std::max(longest, 1U));
    }

    void add_keys(std::uint16_t index, std::uint64_t floor, std::uint64_t first, std::uint32_t count) {
        held_.add({stream(index).info.id, stream(index).branch, floor, first, count}, fresh_);
    }

    bool add_frames(std::uint16_t index, const transport::Handle& batch, ReceivedFrames& frames,
                    std::uint32_t& next) override {
        while (next != batch.count) {
            // A key is held only once there is room for its frame, since the next commit makes both safe.
            const auto count = static_cast<std::uint32_t>(
                std::min(room_for(frames.longest(), batch.count - next), wanted()));
            if (count == 0) {
                return false;
            }
            add_keys(index, batch.floor, batch.first + next, count);
            for (const Verdict::Run& run : fresh_) {
                for (std::uint32_t at = next + run.index; at < next + run.index + run.count; ++at) {
                    const ReceivedFrames::Frame frame = frames.at(at);
                    publisher_.add_passed(index, batch.first + at, emitter_.copy_in(frame.bytes),
                                          frame.arrival);
                }
            }
            next += count;
        }
        emitter_.decided_below(index, batch.floor);
        return true;
    }

    bool add_packed(std::uint16_t index, const transport::Handle& batch, ByteView bytes) override {
        if (wanted() == 0 || emitter_.make_room(bytes.size(), 1) == 0) {
            return false;
        }
        // Compressed frames cannot be taken apart, so they all go on if any is new. The sinks know the
        // others.
        add_keys(index, batch.floor, batch.first, batch.count);
        if (!fresh_.empty()) {
            publisher_.add_passed_packed(index, batch, emitter_.copy_in(bytes));
        }
        emitter_.decided_below(index, batch.floor);
        return true;
    }

    bool add_note(std::uint16_t index, const transport::Handle& note, ByteView bytes) override {
        return publisher_.add_passed_note(index, note, bytes);
    }

    void end_message(const TakenMessage& message) override {
        Owed owed{message, publisher_.next_serial(), {.sync = message.sync}};
        if (message.stream) {
            owed.condition.received = now();
            owed.condition.group = WriteMarks::group_of(stream(*message.stream).info.node);
        } else if (message.covers_earlier_sessions) {
            // The frames of the earlier sessions may be of any age and any group.
            owed.condition.group = WriteMarks::all_groups;
        }
        if (message.hurry) {
            hurry_until_ = owed.serial;
        }
        owed_.push_back(owed);
    }

    void end_session(std::uint64_t session) override { marks_.close(session); }

    bool acknowledge() {
        const auto is_due = [this] {
            return !owed_.empty() && owed_.front().serial <= publisher_.completed_serial();
        };
        if (!is_due()) {
            return false;
        }
        // A frame that this node has lost must stay with its sender.
        const bool lost = count_abandoned(process_.topology, publisher_.tally()) != 0;
        failed_ |= lost;
        for (const Instant time = now(); is_due(); owed_.pop_front()) {
            const Owed& owed = owed_.front();
            if (lost || !source_->acknowledge(owed.message)) {
                continue;
            }
            if (owed.message.wants_reports) {
                marks_.open(owed.message.session);
            }
            marks_.acknowledged(owed.message.session, owed.condition, time);
        }
        return true;
    }

    State state() const override { return {ended(), sent_all_, failed_, owed_.size()}; }
    bool owes_answers() const override { return !owed_.empty() || marks_.is_waiting(); }

    void fail_run(const std::string& cause) override {
        failed_ = true;
        tell({.kind = Control::Kind::run_error, .text = cause});
        tell({Control::Kind::stop});
    }

    void pass_assessment(std::string_view text) override {
        tell({.kind = Control::Kind::assessment, .text = std::string(text)});
    }

    /// Lets the devices behind it end, so that stages give up what they hold. Returns whether it has.
    bool end_outputs(Instant time) {
        if (!ended() || !publisher_.all_complete()) {
            return false;
        }
        // The recording keeps the run's losses, so they must be known first.
        if (!source_->settle_losses(time)) {
            page_.progress.add();
            return false;
        }
        if (!publisher_.finish(time)) {
            return false;
        }
        tell({Control::Kind::sent_all});
        // Without a supervisor, the receivers end when their links close.
        for (std::size_t edge = 0; edge < process_.topology.edges.size(); ++edge) {
            if (process_.topology.edges[edge].from == process_.self) {
                end(static_cast<EdgeIndex>(edge));
            }
        }
        return true;
    }

    bool finished(Instant time) override {
        sent_all_ = sent_all_ || end_outputs(time);
        return sent_all_ && source_->finish(time);
    }

    void announce(Instant time) override {
        page_.free_slots.set(emitter_.free_slots());
        page_.draining.set(ended() ? 1 : 0);
        source_->announce(time);
        if (started()) {
            const bool blocked = source_->is_blocked();
            // This also wakes a recorder, which then sees the request for a sync.
            const bool starved =
                blocked || publisher_.completed_serial() < hurry_until_ || marks_.wants_sync();
            publisher_.announce(starved, !ended() && (blocked || source_->is_stalled(time)), time);
        }
    }

    Instant prepare_to_sleep(Instant time) override {
        if (!publisher_.outputs().prepare_to_sleep()) {
            return time;
        }
        const Instant due = source_->prepare_to_sleep(time);
        // While it cannot take messages, it does not spin on them. It sleeps, and wakes to send heartbeats.
        const bool takes = ended() || (takes_frames() && !source_->is_blocked());
        const bool polls = ended() || marks_.is_waiting();
        return std::min(takes ? due : std::max(due, time + 5ms),
                        polls ? time + WriteMarks::poll_interval : never);
    }

    void wake_up() override { publisher_.outputs().wake_up(); }
    void connect(EdgeIndex edge, Fd socket, transport::ConnectionId connection) override {
        publisher_.outputs().connect(edge, std::move(socket), connection);
    }
    void end(EdgeIndex edge) override { publisher_.outputs().give_up(edge); }
    void command(const std::string& text) override { source_->command(text); }

    Publisher publisher_;
    Emitter emitter_;
    StreamTable streams_;
    /// The index of each stream, by its id and branch.
    std::map<std::pair<std::uint64_t, std::uint64_t>, std::uint16_t> indexes_;
    HeldKeys held_;
    std::vector<Verdict::Run> fresh_;

    Queue<Owed> owed_;
    SenderMarks marks_{WriteMarks(process_.write_marks, process_.topology, process_.self)};
    /// A sender is waiting for the handles below this serial.
    std::uint64_t hurry_until_ = 0;
    bool failed_ = false;
    bool sent_all_ = false;

    DeviceContext context_;
    std::unique_ptr<Source> source_;
};

}  // namespace

void run_source(ProcessContext& process, SourceFactory make) {
    SourceLoop(process, make).run();
}

}  // namespace weir::runtime
