#include "runtime/holding/holding_loop.h"

#include <algorithm>

#include "core/outcome.h"
#include "core/shared_memory.h"

namespace weir::runtime {
namespace {

constexpr unsigned steps_a_round = 256;
/// A hold lapses after this long, so that a stage which has died holds nothing back.
constexpr Duration hold_time = 2s;

std::vector<DeviceIndex> readouts_feeding(const Topology& topology, DeviceIndex device) {
    std::vector<DeviceIndex> readouts;
    for (std::size_t index = 0; index < topology.devices.size(); ++index) {
        const auto each = static_cast<DeviceIndex>(index);
        if (topology.devices[each].role == Role::readout &&
            (each == device || std::ranges::count(devices_behind(topology, each, true), device) != 0)) {
            readouts.push_back(each);
        }
    }
    return readouts;
}

}  // namespace

HoldingLoop::HoldingLoop(ProcessContext& process)
    : ConsumerLoop(process),
      plan_(*process.holding),
      passes_(process.product.kind == Product::Kind::passed),
      publisher_(process, links_, [this](std::uint32_t generation) { drop_pool(generation); }),
      emitter_(publisher_, links_.deterministic),
      record_(publisher_.committed().state),
      store_(publisher_.stream_memory(), process.resident->buffer.bytes(), record_.store, record_.commits),
      context_(context()),
      stage_(process.type.make_holding_stage(context_, *this)),
      last_round_(now()) {
    if (record_.commits == 0 && !std::exchange(process.resident->has_buffer_pages, true)) {
        // Otherwise the ring's first round is its slowest, and a board that cannot wait loses frames to it.
        take_pages(process.resident->buffer.bytes());
    }
    for (std::size_t index = 0; index < process.topology.edges.size(); ++index) {
        // A lossy link would drop what waits on it.
        if (const Edge& edge = process.topology.edges[index];
            edge.to == process.self && !edge.lossy() && !links_.deterministic) {
            edge_readouts_.emplace_back(static_cast<EdgeIndex>(index),
                                        readouts_feeding(process.topology, edge.from));
        }
    }
    keep_pool(publisher_.pool());
    restore();
}

void HoldingLoop::restore() {
    for (const HeldStream& stream : store_.streams()) {
        publisher_.add_passed_stream(stream.info, stream.branch);
    }
    if (record_.commits != 0) {
        Unpacker state(publisher_.committed_state());
        for (auto& [value, shown] : counters_) {
            value = state.get<std::uint64_t>();
            shown->set(value);
        }
        stage_->restore(state);
        index_.restore(state);
        merger_.restore(state);
        held_.restore(state.rest());
    }
    page_.held.set(held_.count());
    store_.for_each([this](HeldFrame& frame) {
        frame.taken = clock_;
        stage_->add(frame, true);
    });
}

std::uint64_t& HoldingLoop::counter(std::string_view name, std::string_view help) {
    return counters_.emplace_back(0, &page_.counters.get(name, help)).first;
}

bool HoldingLoop::ready() const {
    if (note_ || blocked_ || store_.free() < plan_.reserve || publisher_.waits_for_old_pools()) {
        return false;
    }
    return !links_.deterministic || (settled_ && inputs_.next_time() <= clock_);
}

std::uint16_t HoldingLoop::stream_index(const transport::Batch& batch, bool side) {
    const std::size_t known = store_.streams().size();
    const std::uint16_t index = store_.stream_of(batch, side);
    if (index == known) {
        publisher_.add_passed_stream(batch.stream(), batch.branch());
    }
    return index;
}

void HoldingLoop::take(const transport::Inputs::Delivery& delivery) {
    const transport::Batch batch = delivery.received.batch();
    const bool side = process_.topology.edges[delivery.edge].side;
    const std::uint16_t stream = stream_index(batch, side);
    merger_.follow(store_.streams(), stream, batch.floor(), clock_);
    dirty_ = true;
    settled_ = false;
    if (batch.is_note() && !batch.is_tick()) {
        stage_->add_note(store_.streams()[stream], batch);
        look_for_end(batch, stream);
    }
    if (batch.is_note() && !batch.is_tick() && (passes_ || batch.is_always_needed()) && !side) {
        note_ = {delivery.receipt, stream, batch.handle(), {batch.note().begin(), batch.note().end()}};
        return;
    }
    if (!batch.is_note()) {
        const std::uint64_t position = store_.bounds().head;
        take_frames(batch, stream);
        unwritten_.add(batch.stream(), position);
    }
    // The sender sees this only at the flush behind the commit. Death before that commit: the frames come
    // again, and are fresh. Death after it: they come again, and their keys are known.
    complete(delivery);
    uncommitted_frames_ += batch.size();
    if (links_.deterministic && (batch.is_tick() || !batch.is_note())) {
        note_ = {{}, stream, batch.tick().handle()};
    }
}

void HoldingLoop::complete(const transport::Inputs::Delivery& delivery) {
    const transport::Batch batch = delivery.received.batch();
    inputs_.complete(delivery.receipt, Fate::delivered, hits_.of(batch.stream()).count(batch));
}

void HoldingLoop::look_for_end(const transport::Batch& note, std::uint16_t stream) {
    // A note with a length carries bytes that fit no frame, and no totals.
    const std::optional<format::Note> read =
        note.handle().length == 0 ? format::decode_note(note.note()) : std::nullopt;
    if (read && read->totals.ended != 0) {
        stage_->stream_ended(store_.streams()[stream], clock_);
    }
}

void HoldingLoop::take_frames(const transport::Batch& batch, std::uint16_t stream) {
    ByteCount left = batch.bytes();
    held_.add(batch, fresh_);
    for (const Verdict::Run& on_branch : fresh_) {
        merger_.add(stream, batch, on_branch, unique_);
        std::uint32_t repeated = on_branch.count;
        for (const Verdict::Run& run : unique_) {
            left -= keep_frames(batch, stream, run, left);
            repeated -= run.count;
            if (const HitCounter& hits = hits_.of(batch.stream()); hits.has_hits()) {
                record_.counts.hits += hits.count(batch.slice(run.index, run.count));
            }
        }
        record_.counts.uses[static_cast<std::size_t>(ReleaseReason::repeated)] += repeated;
    }
}

ByteCount HoldingLoop::keep_frames(const transport::Batch& batch, std::uint16_t stream, Verdict::Run run,
                                   ByteCount most) {
    const std::size_t header = store_.streams()[stream].format.header();
    index_.expect(run.count);
    ByteCount kept = 0;
    for (std::uint32_t index = run.index; index < run.index + run.count; ++index) {
        const ByteView bytes = batch.frame(index);
        kept += bytes.size();
        if (batch.is_packed() || kept > most || FrameStore::room_for(batch.bytes()) > plan_.reserve) {
            throw Error("a sender gave it a handle that is packed, or larger than it should be");
        }
        const BranchMerger::Label label = merger_.label(stream, batch.first() + index);
        const HeldFrame& frame = store_.add({.number = batch.first() + index,
                                             .arrival = batch.arrival(index),
                                             .taken = clock_,
                                             .floor = label.floor,
                                             .stream = label.stream},
                                            bytes);
        ++record_.counts.waiting;
        if (bytes.size() < header) {
            release(frame, ReleaseReason::malformed);
        } else {
            stage_->add(frame, false);
        }
    }
    return kept;
}

void HoldingLoop::release(const HeldFrame& frame, ReleaseReason use) {
    if (frame.released != 0) {
        throw Error("the stage let a frame go twice");
    }
    store_.release(frame);
    --record_.counts.waiting;
    ++record_.counts.uses[static_cast<std::size_t>(use)];
    dirty_ = true;
}

ByteSpan HoldingLoop::emit(std::size_t size, WallTime arrival) {
    const ByteSpan frame = emitter_.emit(size, arrival);
    blocked_ |= frame.empty();
    return frame;
}

bool HoldingLoop::pass(const HeldFrame& frame) {
    if (!emitter_.pass(frame)) {
        blocked_ = true;
        return false;
    }
    release(frame, ReleaseReason::passed);
    return true;
}

const HeldFrame* HoldingLoop::move_to_back(const HeldFrame& oldest) {
    // UnwrittenFrames knows frames by their positions.
    if (marks_.are_read()) {
        return nullptr;
    }
    if (!store_.fits(oldest.size)) {
        return store_.awaits_commit() ? &oldest : nullptr;
    }
    const HeldFrame& moved = store_.add(oldest, oldest.bytes());
    store_.release(oldest);
    return &moved;
}

void HoldingLoop::hold_back(std::size_t readout, bool is_held) {
    marks_.hold_until(static_cast<DeviceIndex>(readout), is_held ? now() + hold_time : Instant{});
}

void HoldingLoop::follow_holds(Instant time) {
    holds_an_input_ = false;
    for (const auto& [edge, readouts] : edge_readouts_) {
        const bool is_held = !readouts.empty() && std::ranges::all_of(readouts, [&](DeviceIndex readout) {
            return time < marks_.held_until(readout);
        });
        inputs_.hold(edge, is_held);
        holds_an_input_ |= is_held;
    }
}

void HoldingLoop::fail_run(const std::string& cause) {
    tell({.kind = Control::Kind::run_error, .text = cause});
}

void HoldingLoop::command(const std::string& text) {
    stage_->command(text, clock_);
    dirty_ = true;
    settled_ = false;
}

bool HoldingLoop::advance_clock(Instant time) {
    const Duration passed = time - std::exchange(last_round_, time);
    if (!links_.deterministic) {
        // Time does not count while this process or all its senders stand still, since the frames that it
        // waits for stand still too.
        const bool stood_still = blocked_ || upstream().stalled || passed > 2 * process_.beat;
        clock_ += stood_still ? 0ns : std::max<Duration>(passed, 0ns);
        return false;
    }
    const Instant next = inputs_.next_time();
    if (!settled_ || note_ || next == never || next <= clock_) {
        return false;
    }
    // What times out by then is decided before the next handle is looked at.
    clock_ = next;
    settled_ = false;
    return true;
}

const HeldFrame* HoldingLoop::oldest() {
    return store_.oldest([this](const HeldFrame& frame) {
        if (passes_) {
            emitter_.decided_below(frame.stream, frame.floor);
        }
    });
}

bool HoldingLoop::decide() {
    blocked_ = publisher_.waits_for_old_pools();
    bool decided = false;
    for (unsigned steps = 0; steps < steps_a_round && !blocked_; ++steps) {
        const bool stepped = stage_->step(clock_);
        emitter_.settle();
        decided |= stepped;
        if (stepped || blocked_) {
            continue;
        }
        const HeldFrame* first = oldest();
        const ByteCount used = store_.bounds().head - store_.bounds().tail;
        if (first == nullptr || plan_.buffer - used >= plan_.reserve) {
            settled_ = true;
            break;
        }
        stage_->evict(*first);
        decided = true;
    }
    dirty_ |= decided;
    return decided;
}

bool HoldingLoop::pass_note() {
    // In a deterministic replay, forward a tick only after all output from its input batch.
    if (!note_ || (links_.deterministic && !settled_) ||
        !publisher_.add_passed_note(note_->stream, note_->handle, note_->bytes)) {
        return false;
    }
    if (note_->receipt.link != 0) {
        inputs_.complete(note_->receipt, Fate::delivered);
    }
    note_.reset();
    dirty_ = true;
    return true;
}

bool HoldingLoop::work(Instant time) {
    bool worked = false;
    if (!ended()) {
        worked |= advance_clock(time);
        follow_holds(time);
        // What is due goes first, or input would outrun the decisions and fill the buffer.
        worked |= settled_ && take_burst();
        // A merge by time below may hold its sender's last tickets until this stream has ended, so in a
        // deterministic run it cannot wait for the sender's exit.
        if (!flushed_ &&
            (links_.deterministic ? settled_ && !note_ && (inputs_over() || inputs_.state().draining)
                                  : inputs_over())) {
            stage_->flush();
            flushed_ = true;
            settled_ = false;
        }
        const bool was_settled = settled_;
        settled_ &= links_.deterministic;
        worked |= !settled_ && decide();
        worked |= links_.deterministic && settled_ != was_settled;
        worked |= pass_note();
        if (dirty_ || time >= publisher_.note_deadline()) {
            commit();
        }
        inputs_.flush();
        worked |= flushed_ && settled_ && !note_ && end_stream();
    } else if (links_.deterministic) {
        // These can only be resends, from a sender that died after its last handle.
        for (transport::Inputs::Delivery resent; inputs_.receive(resent); worked = true) {
            complete(resent);
        }
        inputs_.flush();
    }
    worked |= publisher_.poll(orphaned());
    emitter_.raise_floors();
    unwritten_.update(time);
    return worked;
}

StateRecord HoldingLoop::write_state() {
    oldest();
    Packer state(publisher_.next_state());
    for (const auto& [value, shown] : counters_) {
        state.put(value);
    }
    stage_->save(state);
    index_.save(state);
    const std::size_t merger_size = merger_.save(state.rest());
    record_.size = state.size() + merger_size + held_.save(state.rest().subspan(merger_size));
    record_.store = store_.bounds();
    record_.counts.taken = held_.count();
    record_.commits = publisher_.committed().state.commits + 1;
    return record_;
}

void HoldingLoop::commit() {
    publisher_.publish({}, write_state());
    committed();
}

void HoldingLoop::committed() {
    store_.committed();
    // Not sooner, or a stage that dies on the same input each time would never use up its restarts.
    page_.progress.add(std::exchange(uncommitted_frames_, 0));
    dirty_ = false;
    page_.held.set(held_.count());
    for (const auto& [value, shown] : counters_) {
        shown->set(value);
    }
}

bool HoldingLoop::end_stream() {
    if (!publisher_.publish_end({}, write_state())) {
        return false;
    }
    committed();
    return true;
}

bool HoldingLoop::finished(Instant time) {
    const bool done = (inputs_over() || !links_.deterministic) && publisher_.finish(time);
    if (done) {
        unwritten_.finish();
    }
    return done;
}

void HoldingLoop::announce(Instant time) {
    ConsumerLoop::announce(time);
    page_.free_slots.set(emitter_.free_slots());
    if (started()) {
        publisher_.announce(blocked_ || note_, blocked_ || upstream().stalled, time);
    }
}

Instant HoldingLoop::prepare_to_sleep(Instant time) {
    // Nothing wakes the stage when a hold ends.
    const Instant links = std::min({ConsumerLoop::prepare_to_sleep(time), unwritten_.deadline(),
                                    holds_an_input_ && !ended() ? time + WriteMarks::poll_interval : never});
    if (ended() || blocked_) {
        return links;
    }
    if (links_.deterministic) {
        const bool due = inputs_.has_handle() || (!flushed_ && inputs_.state().draining);
        return settled_ && !note_ && due ? time : links;
    }
    const Instant due = stage_->deadline();
    const bool will_come = due <= clock_ || (due != never && !upstream().stalled);
    return std::min({links, publisher_.note_deadline(), will_come ? time + (due - clock_) : never});
}

}  // namespace weir::runtime
