#include "runtime/sink_loop.h"

#include <algorithm>
#include <numeric>

namespace weir::runtime {
namespace {

/// Long enough for the resent frames, and those that queued up behind them, to arrive.
constexpr Duration catch_up_time = 100ms;
/// The end of the kept memory is for the keys. The rest belongs to the sink.
constexpr ByteCount key_memory_size = 128 * mib;

}  // namespace

std::uint32_t SinkFeeder::OpenBatch::count_hits(std::size_t frames) const {
    const std::span first = std::span(hits).first(std::min(frames, hits.size()));
    return std::accumulate(first.begin(), first.end(), 0U);
}

void SinkFeeder::attach(const DeviceType& type, const DeviceContext& context, ByteSpan key_memory) {
    key_memory_ = key_memory;
    sink_ = type.make_sink(context, *this);
    traits_ = sink_->traits();
    taken_ = positioned_ ? positioned_->committed() : committed_.emplace(key_memory).held();
    fresh_.reserve(transport::max_handle_frames);
    open_ = {};
    first_open_ = written_ = flushed_ = 0;
    flush_due_ = never;
    set_held(taken_.count());
}

void SinkFeeder::feed(const transport::Batch& batch, const transport::Receipt& receipt) {
    if (batch.is_tick() || (batch.is_note() && !traits_.takes_notes && !traits_.forwards_batches)) {
        complete({receipt});
        return;
    }
    // Death from here until the keys are committed: the batch comes again, and the successor writes it.
    const HeldKeys::Range keys = HeldKeys::range_of(batch);
    // A resend waits in this queue too, so that it never completes before its first copy is safe.
    open_.push_back({receipt, keys, written_, written_});
    if (const HitCounter& counter = hits_.of(batch.stream()); counter.has_hits()) {
        std::vector<std::uint32_t>& hits = open_.back().hits;
        hits.resize(batch.is_packed() ? 1 : batch.size());
        for (std::uint32_t index = 0; index < hits.size(); ++index) {
            hits[index] = batch.is_packed() ? counter.count(batch) : counter.count(batch.frame(index));
        }
    }
    if (traits_.forwards_batches || keys.count == 0) {
        write(batch);
    } else {
        write_new(batch, keys);
    }
}

void SinkFeeder::write_new(const transport::Batch& batch, const HeldKeys::Range& keys) {
    taken_.add(keys, fresh_);
    std::uint32_t duplicates = batch.size();
    if (!fresh_.empty() && (fresh_.front().count == keys.count || batch.is_packed())) {
        write(batch);
        return;
    }
    for (const Verdict::Run run : fresh_) {
        write(batch.slice(run.index, run.count));
        duplicates -= run.count;
    }
    if (traits_.duplicates != nullptr) {
        traits_.duplicates->add(duplicates);
    }
}

void SinkFeeder::write(const transport::Batch& batch) {
    written_ += std::max(batch.size(), 1U);
    open_.back().end = written_;
    if (positioned_) {
        positioned_->expect(HeldKeys::range_of(batch));
    }
    sink_->write(batch);
    if (flush_due_ == never) {
        flush_due_ = traits_.flush_period == 0ns ? Instant{} : now() + traits_.flush_period;
    }
}

void SinkFeeder::flush() {
    if (flushed_ != written_) {
        sink_->flush();
        flushed_ = written_;
        flush_due_ = never;
    }
}

bool SinkFeeder::poll_sink(Instant time, bool hurry) {
    if (hurry || time >= flush_due_) {
        flush();
    }
    const bool worked = sink_->poll(time, hurry);
    return complete_safe() || worked;
}

bool SinkFeeder::finish_sink() {
    flush();
    complete_safe();
    const bool finished = sink_->finish();
    complete_safe();
    return finished;
}

bool SinkFeeder::complete_safe() {
    if (!traits_.forwards_batches) {
        const std::uint64_t safe = std::min(flushed_, written_ - sink_->pending());
        for (std::size_t index = 0; index < open_.size() && open_[index].end <= safe; ++index) {
            safe_.push_back(first_open_ + index);
        }
    }
    if (positioned_) {
        // Read after pending(), so that it covers all that completes below.
        set_held(positioned_->count());
    }
    if (safe_.empty()) {
        return false;
    }
    if (committed_) {
        commit_keys();
    }
    // Death from here on: what has not completed comes again, and the successor finds its keys committed.
    for (const std::uint64_t serial : safe_) {
        OpenBatch& batch = open_[serial - first_open_];
        complete(batch);
        batch.completed = true;
    }
    safe_.clear();
    for (; !open_.empty() && open_.front().completed; ++first_open_) {
        open_.pop_front();
    }
    return true;
}

void SinkFeeder::commit_keys() {
    for (const std::uint64_t serial : safe_) {
        if (const OpenBatch& batch = open_[serial - first_open_]; batch.receipt.count != 0) {
            committed_->add(batch.keys);
            committed_->discount(batch.queue_full + batch.no_subscriber);
        }
    }
    committed_->commit();
    set_held(committed_->count());
}

void SinkFeeder::set_held(std::uint64_t frames) {
    show_held(frames);
    if (traits_.held != nullptr) {
        traits_.held->set(frames);
    }
}

void SinkFeeder::mark_dropped(std::uint64_t first, std::uint64_t count, Fate fate) {
    const std::uint64_t end = first + count;
    for (std::size_t index = open_.size(); index != 0 && open_[index - 1].end > first; --index) {
        if (OpenBatch& batch = open_[index - 1]; batch.start < end) {
            (fate == Fate::queue_full ? batch.queue_full : batch.no_subscriber) +=
                static_cast<std::uint32_t>(std::min(batch.end, end) - std::max(batch.start, first));
            // Where only a part of a batch was new, that is its end.
            for (std::uint64_t frame = std::max(batch.start, first);
                 frame < std::min(batch.end, end) && batch.end - frame <= batch.hits.size(); ++frame) {
                batch.hits[batch.hits.size() - (batch.end - frame)] = 0;
            }
        }
    }
}

void SinkFeeder::give_back() {
    complete_safe();
    positioned_->forget_expected();
    const HeldKeys committed = positioned_->committed();
    taken_ = committed;
    for (; !open_.empty(); open_.pop_front(), ++first_open_) {
        const OpenBatch& batch = open_.front();
        if (batch.receipt.count == 0) {
            refuse(batch, 0);
            continue;
        }
        // A batch is written in order, so the frames before the first new one are stored.
        HeldKeys probe = committed;
        probe.add(batch.keys, fresh_);
        if (fresh_.empty()) {
            complete(batch);
        } else {
            refuse(batch, fresh_.front().index);
        }
    }
}

SinkLoop::SinkLoop(ProcessContext& process) : ConsumerLoop(process), context_(context()) {
    context_.memory = process.memory.first(kept_memory_size - key_memory_size);
    context_.process = &process;
    attach(process.type, context_, process.memory.first(kept_memory_size).last(key_memory_size));
}

bool SinkLoop::must_hurry() const {
    // A tap keeps its queue full, so that senders drop frames instead of copying them.
    if (process_.type.never_blocks) {
        return upstream().draining || links_.deterministic;
    }
    return upstream() != transport::LinkState{} || catch_up_until_.has_value();
}

void SinkLoop::connect(EdgeIndex edge, Fd socket, transport::ConnectionId connection) {
    ConsumerLoop::connect(edge, std::move(socket), connection);
    // After a death the frames have waited once already, so they do not wait again for a larger write.
    if (started() || process_.generation != 0) {
        catch_up_until_ = now() + catch_up_time;
    }
}

bool SinkLoop::work(Instant time) {
    const bool took = take_burst();
    if (catch_up_until_ && time >= *catch_up_until_) {
        catch_up_until_.reset();
    }
    hurried_ = must_hurry();
    // While more is there to take, a larger write serves the senders better than an earlier one.
    const bool polled = poll_sink(time, hurried_ && !(ready() && inputs_.has_handle()));
    inputs_.flush();
    sync_if_wanted();
    return took || polled;
}

/// A sender on another node asks for this at its end.
void SinkLoop::sync_if_wanted() {
    if (!syncing_ && marks_.sync_wanted() > marks_.own_synced()) {
        syncing_ = marks_.sync_wanted();
    }
    if (syncing_ && sink().sync(*syncing_)) {
        marks_.show_synced(*std::exchange(syncing_, std::nullopt));
    }
}

void SinkLoop::take(const transport::Inputs::Delivery& delivery) {
    origin_ = delivery.received.origin->get();
    feed(delivery.received.batch(), delivery.receipt);
}

std::shared_ptr<const transport::StreamInfo> SinkLoop::pin_batch() {
    std::shared_ptr<transport::Origin>& pin = pins_[origin_];
    if (!pin) {
        pin = std::make_shared<transport::Origin>(
            transport::Origin{origin_->stream, origin_->branch, origin_->pool});
        for (const Fd& lease : origin_->leases) {
            pin->leases.push_back(Fd::copy_of(lease.get()));
        }
    }
    return {pin, &pin->stream};
}

void SinkLoop::show_unwritten(Instant oldest, bool lost) {
    if (lost) {
        marks_.show_loss(now());
    }
    marks_.show_unwritten_since(WriteMarks::all_groups, oldest);
}

bool SinkLoop::finished(Instant /*time*/) {
    return inputs_over() && finish_sink();
}

Instant SinkLoop::prepare_to_sleep(Instant time) {
    const Instant links = ConsumerLoop::prepare_to_sleep(time);
    return must_hurry() && !hurried_ ? time : std::min(links, sink_deadline());
}

void SinkLoop::complete(const OpenBatch& batch) {
    const std::uint32_t hits = batch.count_hits(batch.receipt.count);
    if (batch.queue_full + batch.no_subscriber == 0) {
        inputs_.complete(batch.receipt, Fate::delivered, hits);
    } else {
        inputs_.complete_with_drops(batch.receipt, batch.queue_full, batch.no_subscriber, hits);
    }
    page_.progress.add(batch.receipt.count);
}

bool SinkLoop::has_stand_in() const {
    const std::vector<Edge>& edges = process_.topology.edges;
    const auto is_shared_input = [&](const Edge& own) {
        return own.to == process_.self && std::ranges::any_of(edges, [&](const Edge& other) {
                   return other.from == own.from && other.lane == own.lane && other.to != own.to;
               });
    };
    // A lossy edge takes nothing back, and in a deterministic run each frame has its one receiver.
    const auto is_lossy_input = [this](const Edge& edge) { return edge.to == process_.self && edge.lossy(); };
    return !process_.deterministic && std::ranges::none_of(edges, is_lossy_input) &&
           std::ranges::any_of(edges, is_shared_input);
}

void SinkLoop::refuse(const OpenBatch& batch, std::uint32_t stored) {
    inputs_.give_back(batch.receipt, stored, batch.count_hits(stored));
    page_.progress.add(stored);
}

void SinkLoop::fail_run(const std::string& cause) {
    tell({.kind = Control::Kind::run_error, .text = cause});
}

void SinkLoop::file_closed(const std::string& path) {
    tell({.kind = Control::Kind::file_closed, .text = path});
}

}  // namespace weir::runtime
