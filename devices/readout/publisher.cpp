#include "devices/readout/publisher.h"

#include <set>

#include "core/error.h"

namespace weir {
namespace {

constexpr Duration totals_interval = 1s;
/// The entries of the window that frames leave free, for the handle being filled and for notes.
constexpr std::size_t window_reserve = 8;

}  // namespace

Publisher::Publisher(Launch& launch, const Wiring& wiring, std::function<void(std::uint32_t)> on_pool_done)
    : launch_(launch),
      on_pool_done_(std::move(on_pool_done)),
      pool_(make_pool(launch.name(), launch.plan->memory())),
      slots_(pool_->bytes().first(launch.plan->slots * launch.plan->slot_size), launch.plan->slot_size),
      tables_(launch.plan->slots * launch.plan->slot_size, launch.plan->table_size()),
      builder_(pool_->bytes(), tables_, launch.plan->slot_size),
      tracker_(launch.plan->format),
      journal_(launch.memory, launch.topology.edges.size()),
      outputs_(wiring, *this),
      open_(Journal::window) {
    if (launch.generation != 0) {
        journal_.roll_back();
    }
    Journal::Snapshot last = journal_.read();
    record_ = last.record;
    tally_ = std::move(last.tally);
    totals_ = record_.totals;
    tracker_.restore(last.sources);
    tracker_.forget_changes();
    sent_ = record_.oldest;
    closed_ = record_.newest;

    const StreamInfo stream{launch.stream, launch.node, launch.name(),
                            to_json(launch.plan->format.description())};
    launch.earlier_pools[launch.generation] = pool_;
    for (auto& [generation, pool] : std::exchange(launch.earlier_pools, {})) {
        origins_[generation] = std::make_shared<Origin>(Origin{stream, 0, std::move(pool)});
    }
    drop_unused_pools();
}

/// A predecessor may have died with nothing open, while an older pool still waits for a stuck receiver.
void Publisher::drop_unused_pools() {
    std::set<std::uint32_t> used{launch_.generation};
    for (std::uint64_t serial = record_.oldest; serial != record_.newest; ++serial) {
        used.insert(journal_.handle(serial).origin);
    }
    for (auto origin = origins_.begin(); origin != origins_.end();) {
        origin = used.contains(origin->first) ? std::next(origin) : drop_pool(origin);
    }
}

bool Publisher::has_room(std::size_t frames) {
    // At worst each short run closes a handle; so do the limits on a handle's frames, bytes and times.
    const std::size_t handles = frames / HandleBuilder::short_run + 4;
    if (closed_ - record_.oldest + handles + window_reserve > Journal::window) {
        return false;
    }
    const ByteCount rows = (frames + HandleBuilder::short_run) * sizeof(FrameEntry);
    if (tables_.free_in_place() >= rows) {
        return true;
    }
    if (builder_.has_table()) {
        // A table cannot go on past the wrap.
        close_handle();
    }
    return tables_.find(rows).has_value();
}

void Publisher::append(Handle handle) {
    handle.origin = launch_.generation;
    journal_.handle(closed_) = handle;
    open_[closed_ % Journal::window].table_position = tables_.position();
    ++closed_;
}

void Publisher::close_handle() {
    if (builder_.size() != 0) {
        Handle handle = builder_.take();
        handle.first = totals_.frames - handle.count;
        append(handle);
    }
}

bool Publisher::add_note(bool with_sources) {
    const std::span<const SourceState> sources =
        with_sources ? tracker_.sources() : std::span<const SourceState>();
    const ByteCount size = note_size(tracker_.gaps().size(), sources.size());
    const ByteCount taken = round_up(size, sizeof(FrameEntry));
    const bool window_has_room = closed_ - record_.oldest + 2 < Journal::window;
    const std::optional<ByteCount> offset = window_has_room ? tables_.find(taken) : std::nullopt;
    if (!offset) {
        return false;
    }
    tables_.take(taken);
    encode_note(pool_->bytes().subspan(*offset, size), totals_, tracker_.gaps(), sources);
    tracker_.forget_gaps();
    append({.first = closed_,
            .offset = *offset,
            .arrival = wall_time(),
            .bytes = static_cast<std::uint32_t>(size),
            .kind = HandleKind::note});
    return true;
}

void Publisher::publish(const BoardPlace& place) {
    close_handle();
    totals_changed_ |= has_unpublished();
    const Instant time = now();
    if (time >= note_deadline()) {
        totals_changed_ = !add_note(true);
        next_totals_ = time + totals_interval;
    } else if (!tracker_.gaps().empty()) {
        // Without room the gaps wait for a later note. The counts are exact whatever becomes of them.
        add_note(false);
    }
    commit_published(place);
}

bool Publisher::publish_end(const BoardPlace& place) {
    if (!has_room(note_size(tracker_.gaps().size(), tracker_.sources().size()) / sizeof(FrameEntry) + 1)) {
        return false;
    }
    close_handle();
    tracker_.finish();
    totals_.ended = 1;
    add_note(true);
    totals_changed_ = false;
    commit_published(place);
    return true;
}

void Publisher::commit_published(const BoardPlace& place) {
    for (const std::uint32_t source : tracker_.changed()) {
        journal_.stage_source(source, tracker_.sources()[source]);
    }
    tracker_.forget_changes();
    for (; record_.newest != closed_; ++record_.newest) {
        record_.in_flight += journal_.handle(record_.newest).count;
    }
    record_.totals = totals_;
    record_.place = place;
    record_.sources = tracker_.sources().size();
    // Death before this commit: these frames never had a number, and nobody has seen them. A replay gives
    // them again; from a live board they show as missing. Death after it: the successor sends them.
    journal_.commit(record_, tally_);
    send_committed();
}

bool Publisher::send_committed() {
    const std::uint64_t before = sent_;
    for (; sent_ != record_.newest && outputs_.ready(); ++sent_) {
        Handle handle = journal_.handle(sent_);
        handle.floor = record_.floor;
        const auto origin = origins_.find(handle.origin);
        if (origin == origins_.end() || !fits(handle, origin->second->pool->bytes().size())) {
            throw Error("the journal names a pool that is gone");
        }
        const JobId job = outputs_.jobs().open(origin->second, {.link = sent_});
        outputs_.send(job, origin->second->view(handle));
        outputs_.jobs().release(job);
    }
    return sent_ != before;
}

void Publisher::job_done(const Receipt& receipt, std::span<const Outcome> outcomes) {
    Open& open = open_[receipt.link % Journal::window];
    open.done = true;
    open.outcomes.assign(outcomes.begin(), outcomes.end());
}

bool Publisher::poll() {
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
    for (; !all_complete() && open_[record_.oldest % Journal::window].done; ++record_.oldest) {
        Open& open = open_[record_.oldest % Journal::window];
        const Handle& handle = journal_.handle(record_.oldest);
        for (const Outcome& outcome : open.outcomes) {
            tally_[outcome.edge].at(static_cast<std::size_t>(outcome.fate)) += outcome.count;
        }
        if (handle.count != 0) {
            record_.floor = handle.first + handle.count;
            record_.in_flight -= handle.count;
            launch_.page.progress.add(handle.count);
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
    const std::uint32_t needed = all_complete() ? launch_.generation : journal_.handle(record_.oldest).origin;
    while (origins_.begin()->first < needed) {
        drop_pool(origins_.begin());
    }
}

Publisher::Origins::iterator Publisher::drop_pool(Origins::iterator place) {
    const auto& [generation, origin] = *place;
    outputs_.retire(*origin);
    origin->pool.reset();
    on_pool_done_(generation);
    return origins_.erase(place);
}

bool Publisher::short_of_room() const {
    return slots_.in_flight() > slots_.free() || tables_.used() > tables_.size() / 2 ||
           closed_ - record_.oldest > Journal::window / 2;
}

}  // namespace weir
