#include "runtime/output/publisher.h"

#include <algorithm>
#include <set>

#include "core/checksums.h"
#include "core/copy.h"
#include "core/error.h"

namespace weir::runtime {
namespace {

constexpr Duration totals_interval = 1s;
/// A frame is missing for good once it has been missing for between one and two of these.
constexpr Duration settling_interval = 600ms;
/// The entries of the window that frames leave free, for the handle being filled and for notes.
constexpr std::size_t window_reserve = 8;
/// In the journal, Handle::origin is the pool's generation, and in these low bits the stream.
constexpr unsigned stream_bits = 12;
/// In a deterministic run, the frames that the tables must have room for before a handle is begun: a whole
/// handle, and the most that one datagram may add.
constexpr std::size_t whole_handle = transport::max_handle_frames + 64 * kib;

// The kept memory holds the journal, the table of streams, and two copies of the device's state.
constexpr ByteCount streams_size = 32 * mib;
constexpr ByteCount state_offset = Journal::size + 48 * mib;
constexpr ByteCount state_size = (kept_memory_size - state_offset) / 2;

constexpr ByteCount checkpoint_size = 256 * kib;
static_assert(2 * (sizeof(ReadoutRecord) + max_edges * sizeof(FateCounts) + cache_line) < checkpoint_size);

}  // namespace

/// Two copies of a value for each source. The one with the latest commit that has been `made` counts.
template <class Value>
class Journal::Copies {
public:
    const Value& committed(std::size_t source, std::uint64_t made) const {
        const std::uint64_t first = commits_[2 * source].load(std::memory_order_acquire);
        const std::uint64_t second = commits_[2 * source + 1].load(std::memory_order_acquire);
        return values_[first > made || (second <= made && second > first) ? 1 : 0][source];
    }

    void stage(std::size_t source, std::uint64_t made, const Value& value) {
        const std::size_t spare = commits_[2 * source + 1] < commits_[2 * source] ? 1 : 0;
        commits_[2 * source + spare].store(made + 1, std::memory_order_relaxed);
        std::atomic_thread_fence(std::memory_order_release);
        values_[spare][source] = value;
        // A later source is likely to be written soon, and to the same side.
        const auto* later = reinterpret_cast<const char*>(&values_[spare][(source + 8) % max_sources]);
        for (std::size_t offset = 0; offset < 4 * cache_line; offset += cache_line) {
            __builtin_prefetch(later + offset, 1);
        }
    }

    void roll_back(std::uint64_t made) {
        for (std::atomic<std::uint64_t>& commit : commits_) {
            if (commit > made) {
                commit = 0;
            }
        }
    }

private:
    std::array<std::atomic<std::uint64_t>, 2 * (max_sources + 1)> commits_;
    /// Sources that take turns are written one after another, which the processor's cache handles best.
    alignas(cache_line) std::array<std::array<Value, max_sources + 1>, 2> values_;
};

Journal::Journal(ByteSpan memory, std::size_t edges)
    : checkpoint_(memory.first(checkpoint_size)),
      handles_(reinterpret_cast<transport::Handle*>(memory.data() + checkpoint_size)),
      progress_(reinterpret_cast<Copies<format::SourceProgress>*>(handles_ + window)),
      states_(reinterpret_cast<Copies<format::SourceState>*>(progress_ + 1)),
      edges_(edges) {
    static_assert(checkpoint_size + window * sizeof(transport::Handle) + sizeof *progress_ + sizeof *states_ +
                      format::SourceTracker::all_prints * sizeof(format::FramePrint) <=
                  size);
}

std::span<format::FramePrint> Journal::prints() const {
    return {reinterpret_cast<format::FramePrint*>(states_ + 1), format::SourceTracker::all_prints};
}

template <class Part>
auto Journal::read_source(std::size_t index, Part part_of) const {
    for (;;) {
        const std::uint64_t made = checkpoint_.commits();
        auto part = part_of(states_->committed(index, made));
        progress_->committed(index, made).copy_to(part);
        std::atomic_thread_fence(std::memory_order_acquire);
        // The writer touches the copy that counts only after it has committed the other.
        if (made == checkpoint_.commits()) {
            return part;
        }
    }
}

Journal::Snapshot Journal::read() const {
    Snapshot snapshot{.tally = Tally(edges_)};
    std::vector<std::byte> bytes;
    checkpoint_.read(bytes);
    if (bytes.size() == sizeof(ReadoutRecord) + edges_ * sizeof(FateCounts)) {
        snapshot.record = load<ReadoutRecord>(bytes.data());
        std::copy_n(bytes.data() + sizeof(ReadoutRecord), edges_ * sizeof(FateCounts),
                    reinterpret_cast<std::byte*>(snapshot.tally.data()));
    }
    for (std::size_t index = 0; index < std::min(snapshot.record.sources, max_sources + 1); ++index) {
        const SourceCounts counts =
            read_source(index, [](const format::SourceState& state) { return state.counts; });
        if ((counts.flags & SourceCounts::is_on_trial) == 0) {
            snapshot.sources.push_back(counts);
        }
    }
    return snapshot;
}

std::vector<format::SourceState> Journal::read_states(std::size_t count) const {
    std::vector<format::SourceState> states;
    states.reserve(count);
    for (std::size_t index = 0; index < count; ++index) {
        states.push_back(read_source(index, [](const format::SourceState& state) { return state; }));
    }
    return states;
}

void Journal::roll_back() {
    progress_->roll_back(checkpoint_.commits());
    states_->roll_back(checkpoint_.commits());
}

void Journal::stage_source(std::size_t index, const format::SourceProgress& progress,
                           const format::SourceState* state) {
    if (state != nullptr) {
        states_->stage(index, checkpoint_.commits(), *state);
    }
    progress_->stage(index, checkpoint_.commits(), progress);
}

void Journal::commit(const ReadoutRecord& record, const Tally& tally) {
    std::byte* spare = checkpoint_.spare().data();
    store(spare, record);
    std::ranges::copy(std::as_bytes(std::span(tally).first(edges_)), spare + sizeof record);
    checkpoint_.commit(sizeof record + edges_ * sizeof(FateCounts));
}

Publisher::Publisher(ProcessContext& process, const transport::LinkContext& links,
                     std::function<void(std::uint32_t)> on_pool_done)
    : process_(process),
      on_pool_done_(std::move(on_pool_done)),
      pool_(process.pool()),
      slots_(pool_->bytes().first(process.plan->slots * process.plan->slot_size), process.plan->slot_size),
      tables_(process.plan->slots * process.plan->slot_size, process.plan->table_size()),
      builder_(pool_->bytes(), tables_, process.plan->slot_size,
               process.deterministic ? process.plan->latency : Duration::max()),
      journal_(process.memory, process.topology.edges.size()),
      tracker_(process.plan->format, journal_.prints()),
      outputs_(links, *this),
      open_(Journal::window, Open{.published = now()}) {
    if (process.generation != 0) {
        journal_.roll_back();
    }
    Journal::Snapshot last = journal_.read();
    record_ = last.record;
    tally_ = std::move(last.tally);
    totals_ = record_.totals;
    tracker_.restore(journal_.read_states(record_.sources));
    next_settling_ = tracker_.is_unsettled() ? now() + settling_interval : never;
    sent_ = record_.oldest;
    closed_ = record_.newest;

    streams_.push_back(
        {{process.stream, process.node, process.name(), to_json(process.plan->format.description())}});
    pools_ = std::exchange(process.earlier_pools, {});
    pools_[process.generation] = pool_;
    drop_unused_pools();
}

/// A predecessor may have died with nothing open, while an older pool still waits for a stuck receiver.
void Publisher::drop_unused_pools() {
    std::set<std::uint32_t> used{process_.generation};
    for (std::uint64_t serial = record_.oldest; serial != record_.newest; ++serial) {
        used.insert(journal_.handle(serial).origin >> stream_bits);
    }
    for (auto pool = pools_.begin(); pool != pools_.end();) {
        pool = used.contains(pool->first) ? std::next(pool) : drop_pool(pool);
    }
}

ByteSpan Publisher::stream_memory() const {
    return process_.memory.subspan(Journal::size, streams_size);
}

ByteSpan Publisher::state_memory(std::uint64_t commit) const {
    return process_.memory.subspan(state_offset + commit % 2 * state_size, state_size);
}

bool Publisher::has_window_room(std::size_t handles, std::size_t frames) const {
    // At worst each short run closes a handle; so do the limits on a handle's frames, bytes and times.
    handles += frames / HandleBuilder::short_run + 4;
    return closed_ - record_.oldest + handles + window_reserve <= Journal::window;
}

bool Publisher::has_room(std::size_t frames) {
    if (process_.deterministic) {
        // A wait publishes, and so would end a handle at a place that depends on timing.
        if (builder_.size() != 0) {
            return true;
        }
        frames = whole_handle;
    }
    if (!has_window_room(0, frames)) {
        return false;
    }
    const ByteCount rows = (frames + HandleBuilder::short_run) * sizeof(transport::FrameEntry);
    if (tables_.free_in_place() >= rows) {
        return true;
    }
    if (builder_.has_table()) {
        // A table cannot go on past the wrap.
        close_handle();
    }
    return tables_.find(rows).has_value();
}

void Publisher::append(transport::Handle handle, std::uint32_t stream) {
    handle.origin = process_.generation << stream_bits | stream;
    journal_.handle(closed_) = handle;
    open_[closed_ % Journal::window].table_position = tables_.position();
    ++closed_;
}

void Publisher::close_handle() {
    if (builder_.size() != 0) {
        transport::Handle handle = builder_.take();
        handle.first = next_number_ - handle.count;
        append(handle, filling_);
    }
}

void Publisher::add(ByteView data, std::span<const format::FrameSpan> frames, WallTime arrival) {
    const auto start = static_cast<ByteCount>(data.data() - pool_->bytes().data());
    while (!frames.empty()) {
        const format::FrameSpan first = frames.front();
        gather(data.subspan(first.offset, first.length), totals_.frames, arrival);
        const std::size_t alike = builder_.add_alike(start, frames.subspan(1));
        totals_.frames += alike;
        totals_.bytes += alike * first.length;
        next_number_ += alike;
        frames = frames.subspan(1 + alike);
    }
}

void Publisher::add_unframed(ByteView note, transport::UnframedNeed need) {
    // Slots are let go by serial, and count on the open handle getting the next one.
    close_handle();
    append({.first = closed_,
            .offset = static_cast<ByteCount>(note.data() - pool_->bytes().data()),
            .arrival = wall_time(),
            .bytes = static_cast<std::uint32_t>(note.size()),
            .length = static_cast<std::uint32_t>(need),
            .kind = transport::HandleKind::note},
           0);
}

void Publisher::add_passed_stream(const transport::StreamInfo& stream, std::uint64_t branch) {
    // The frames go on as a new branch, because this device keeps its own floors. ProcessContext::stream is
    // drawn for each device of each run, so two nodes with the same file do not share a branch.
    streams_.push_back({stream, mix(branch, process_.stream)});
}

void Publisher::add_passed(std::uint16_t stream, std::uint64_t number, ByteView frame, WallTime arrival) {
    if (stream + 1U != filling_ || number != next_number_) {
        close_handle();
        filling_ = stream + 1U;
    }
    gather(frame, number, arrival);
}

void Publisher::add_passed_packed(std::uint16_t stream, transport::Handle handle, ByteView bytes) {
    close_handle();
    handle.kind = transport::HandleKind::packed;
    handle.offset = static_cast<ByteCount>(bytes.data() - pool_->bytes().data());
    handle.bytes = static_cast<std::uint32_t>(bytes.size());
    totals_.frames += handle.count;
    totals_.bytes += handle.bytes;
    append(handle, stream + 1U);
}

std::optional<ByteCount> Publisher::take_note_room(ByteCount size) {
    const ByteCount taken = round_up(size, sizeof(transport::FrameEntry));
    const bool window_has_room = closed_ - record_.oldest + 2 < Journal::window;
    const std::optional<ByteCount> offset = window_has_room ? tables_.find(taken) : std::nullopt;
    if (offset) {
        tables_.take(taken);
    }
    return offset;
}

bool Publisher::add_passed_note(std::uint16_t stream, transport::Handle handle, ByteView note) {
    close_handle();
    const std::optional<ByteCount> offset = has_room(1) ? take_note_room(note.size()) : std::nullopt;
    if (offset) {
        copy_bytes(note, pool_->bytes().data() + *offset);
        handle.offset = *offset;
        append(handle, stream + 1U);
    }
    return offset.has_value();
}

bool Publisher::add_own_note(ByteView note) {
    close_handle();
    const std::optional<ByteCount> offset = has_room(1) ? take_note_room(note.size()) : std::nullopt;
    if (offset) {
        copy_bytes(note, pool_->bytes().data() + *offset);
        append({.first = closed_,
                .offset = *offset,
                .arrival = wall_time(),
                .bytes = static_cast<std::uint32_t>(note.size()),
                .kind = transport::HandleKind::note},
               0);
    }
    return offset.has_value();
}

bool Publisher::add_note(bool with_sources, const BoardPlace& place) {
    const std::span<const format::SourceState> sources =
        with_sources ? tracker_.sources() : std::span<const format::SourceState>();
    const std::uint64_t foreign = place.counts.foreign_datagrams;
    const ByteCount size = format::note_size(tracker_.gaps().size(), sources.size(), foreign);
    const std::optional<ByteCount> offset = take_note_room(size);
    if (!offset) {
        return false;
    }
    format::StreamTotals totals = totals_;
    totals.malformed += foreign;
    format::encode_note(pool_->bytes().subspan(*offset, size), totals, tracker_.gaps(), sources,
                        place.counts.datagrams != 0, foreign);
    tracker_.forget_gaps();
    append({.first = closed_,
            .offset = *offset,
            .arrival = wall_time(),
            .bytes = static_cast<std::uint32_t>(size),
            .kind = transport::HandleKind::note},
           0);
    return true;
}

void Publisher::update_sources(Instant time) {
    tracker_.update();
    if (time >= next_settling_) {
        tracker_.settle();
        next_settling_ = never;
    }
    if (tracker_.is_unsettled()) {
        next_settling_ = std::min(next_settling_, time + settling_interval);
    }
    totals_.interruptions += tracker_.take_interruptions();
    if (const std::optional<std::string> warning = tracker_.take_rate_warning()) {
        process_.page.notices.add(*warning);
    }
}

void Publisher::publish(const BoardPlace& place, const StateRecord& state) {
    close_handle();
    const Instant time = now();
    update_sources(time);
    totals_changed_ |= has_unpublished() && process_.product.kind != Product::Kind::passed;
    if (totals_changed_ && time >= next_totals_) {
        totals_changed_ = !add_note(true, place);
        next_totals_ = time + totals_interval;
    } else if (!tracker_.gaps().empty()) {
        // Without room the gaps wait for a later note. The counts are exact whatever becomes of them.
        add_note(false, place);
    }
    commit_published(place, state);
}

bool Publisher::publish_end(const BoardPlace& place, const StateRecord& state) {
    if (process_.deterministic) {
        close_handle();
    }
    tracker_.finish();
    if (!has_room(format::note_size(tracker_.gaps().size(), tracker_.sources().size()) /
                      sizeof(transport::FrameEntry) +
                  1)) {
        return false;
    }
    close_handle();
    update_sources(now());
    totals_.ended = 1;
    if (process_.product.kind != Product::Kind::passed) {
        add_note(true, place);
    }
    totals_changed_ = false;
    commit_published(place, state);
    return true;
}

void Publisher::commit_published(const BoardPlace& place, const StateRecord& state) {
    for (const std::uint32_t source : tracker_.changed()) {
        journal_.stage_source(source, tracker_.progress()[source], tracker_.changed_state(source));
    }
    tracker_.forget_changes();
    for (const Instant time = now(); record_.newest != closed_; ++record_.newest) {
        open_[record_.newest % Journal::window].published = time;
        const transport::Handle& handle = journal_.handle(record_.newest);
        record_.in_flight += handle.count;
        if (handle.count != 0) {
            const Stream& stream = streams_[handle.origin % (1U << stream_bits)];
            record_.hits += stream.hits.count({stream.info, stream.branch, pool_->bytes(), handle});
        }
    }
    expects_unframed_ = false;
    record_.totals = totals_;
    record_.place = place;
    record_.state = state;
    record_.sources = tracker_.progress().size();
    // Death before this commit: these frames never had a number, and nobody has seen them. A replay gives
    // them again; from a live board they show as missing. Death after it: the successor sends them.
    journal_.commit(record_, tally_);
    send_committed();
}

const std::shared_ptr<transport::Origin>& Publisher::origin_of(const transport::Handle& handle) {
    const auto pool = pools_.find(handle.origin >> stream_bits);
    if (pool == pools_.end() || !transport::fits(handle, pool->second->bytes().size())) {
        throw Error("the journal names a pool that is gone");
    }
    std::shared_ptr<transport::Origin>& origin = origins_[handle.origin];
    if (!origin) {
        const Stream& stream = streams_.at(handle.origin % (1U << stream_bits));
        origin =
            std::make_shared<transport::Origin>(transport::Origin{stream.info, stream.branch, pool->second});
    }
    return origin;
}

bool Publisher::send_committed() {
    const std::uint64_t before = sent_;
    for (; sent_ != record_.newest && outputs_.ready(); ++sent_) {
        transport::Handle handle = journal_.handle(sent_);
        const std::uint32_t stream = handle.origin % (1U << stream_bits);
        const std::shared_ptr<transport::Origin>& origin = origin_of(handle);
        handle.floor = stream == 0 ? record_.floor : streams_[stream].floor;
        const transport::PendingId pending = outputs_.pending().open(origin, {.link = sent_});
        outputs_.send(pending, origin->view(handle));
        outputs_.pending().release(pending);
    }
    return sent_ != before;
}

void Publisher::batch_done(const transport::Receipt& receipt, std::span<const Outcome> outcomes) {
    Open& open = open_[receipt.link % Journal::window];
    open.done = true;
    open.outcomes.assign(outcomes.begin(), outcomes.end());
}

void Publisher::announce(bool starved, bool stalled, Instant time) {
    outputs_.announce({.draining = ended() && sent_ == record_.newest,
                       .starved = starved || short_of_room(),
                       .stalled = stalled},
                      time);
}

bool Publisher::poll(bool orphaned) {
    if (orphaned) {
        outputs_.give_up_absent();
    }
    const bool sent = send_committed();
    const bool moved = outputs_.poll();
    if (all_complete() || !open_[record_.oldest % Journal::window].done) {
        return sent || moved;
    }
    commit_completions();
    return true;
}

void Publisher::commit_completions() {
    std::uint64_t table_position = 0;
    const Instant time = now();
    for (; !all_complete() && open_[record_.oldest % Journal::window].done; ++record_.oldest) {
        Open& open = open_[record_.oldest % Journal::window];
        const transport::Handle& handle = journal_.handle(record_.oldest);
        for (const Outcome& outcome : open.outcomes) {
            tally_[outcome.edge].at(static_cast<std::size_t>(outcome.fate)) += outcome.count;
        }
        if (handle.count != 0) {
            record_.floor = handle.first + handle.count;
            record_.in_flight -= handle.count;
            process_.page.progress.add(handle.count);
            process_.page.latency.add(time - open.published, handle.count);
        }
        table_position = open.table_position;
        open.done = false;
    }
    // Death before this commit: the successor sends these handles again, and their outcomes count then, once.
    // That is why their memory is let go only after it.
    journal_.commit(record_, tally_);
    slots_.completed(record_.oldest);
    tables_.release_to(table_position);
    drop_finished_pools();
}

void Publisher::drop_finished_pools() {
    const std::uint32_t needed =
        all_complete() ? process_.generation : journal_.handle(record_.oldest).origin >> stream_bits;
    while (pools_.begin()->first < needed) {
        drop_pool(pools_.begin());
    }
}

Publisher::Pools::iterator Publisher::drop_pool(Pools::iterator place) {
    auto origin = origins_.lower_bound(place->first << stream_bits);
    for (; origin != origins_.end() && origin->first >> stream_bits == place->first;
         origin = origins_.erase(origin)) {
        outputs_.retire(*origin->second);
        origin->second->pool.reset();
    }
    on_pool_done_(place->first);
    return pools_.erase(place);
}

bool Publisher::short_of_room() const {
    return slots_.in_flight() > slots_.free() || tables_.used() > tables_.size() / 2 ||
           closed_ - record_.oldest > Journal::window / 2;
}

}  // namespace weir::runtime
