#include "runtime/sink_feeder.h"

#include <algorithm>

namespace weir::runtime {

void SinkFeeder::attach(std::unique_ptr<Sink> sink, ByteSpan key_memory) {
    sink_ = std::move(sink);
    traits_ = sink_->traits();
    taken_ = traits_.own_keys != nullptr ? *traits_.own_keys : committed_.emplace(key_memory).held();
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
        }
    }
}

void SinkFeeder::give_back(const HeldKeys& committed) {
    set_held(committed.count());
    complete_safe();
    taken_ = committed;
    for (; !open_.empty(); open_.pop_front(), ++first_open_) {
        const OpenBatch& batch = open_.front();
        if (batch.receipt.count == 0) {
            refuse(batch.receipt, 0);
            continue;
        }
        // A batch is written in order, so the frames before the first new one are stored.
        HeldKeys probe = committed;
        probe.add(batch.keys, fresh_);
        if (fresh_.empty()) {
            complete(batch);
        } else {
            refuse(batch.receipt, fresh_.front().index);
        }
    }
}

}  // namespace weir::runtime
