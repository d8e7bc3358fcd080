#include "recording/chunk_buffer.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "format/context.h"
#include "recording/codec.h"

namespace weir::recording {

ChunkBuffer::ChunkBuffer(std::uint32_t tag, std::size_t capacity, std::size_t chunk_size)
    : tag_(tag), chunk_size_(chunk_size), memory_(capacity), table_(chunk_size + 2 * longest_run_code) {}

std::byte* ChunkBuffer::extend(std::size_t size) {
    if (size > memory_.size() - size_) {
        AlignedBytes larger(2 * (size_ + size));
        std::memcpy(larger.data(), memory_.data(), size_);
        memory_ = std::move(larger);
    }
    return memory_.data() + std::exchange(size_, size_ + size);
}

void ChunkBuffer::add_chunk(ChunkHead head, ByteView body) {
    seal();
    head.tag = tag_;
    store(extend(sizeof head), sealed(head, body));
    std::copy(body.begin(), body.end(), extend(body.size()));
}

void ChunkBuffer::add(const transport::Batch& batch) {
    if (batch.is_note()) {
        add_note(batch);
    } else if (batch.is_packed()) {
        // It may hold resent frames beside new ones. Readers take each key once.
        add_packed(batch);
    } else {
        for (std::uint32_t done = 0; done < batch.size();) {
            done += add_frames(batch, done, batch.size() - done);
        }
    }
}

void ChunkBuffer::add_stream(const transport::StreamInfo& stream) {
    add_chunk({.kind = ChunkKind::stream, .stream = stream.id},
              text_bytes(encode_stream({stream, wall_time()})));
}

void ChunkBuffer::add_note(const transport::Batch& note) {
    if (const auto context = note.is_unframed() ? std::nullopt : format::decode_context(note.note())) {
        add_chunk({.kind = ChunkKind::context,
                   .stream = note.stream().id,
                   .first = context->frame,
                   .last = note.first() + 1},
                  note.note());
        return;
    }
    const ChunkKind kind = note.is_unframed() ? ChunkKind::unframed : ChunkKind::note;
    add_chunk({.kind = kind, .stream = note.stream().id, .first = note.first()}, note.note());
}

void ChunkBuffer::add_packed(const transport::Batch& batch) {
    const ByteView packed = batch.packed();
    if (packed.size() < sizeof(PackedHead)) {
        throw Error("a compressed batch is cut short");
    }
    add_chunk({.kind = ChunkKind::frames,
               .codec = static_cast<std::uint8_t>(batch.handle().stride),
               .stream = batch.stream().id,
               .first = batch.first(),
               .last = batch.first() + batch.size() - 1,
               .frames = batch.size(),
               .longest = batch.handle().length,
               .table = load<PackedHead>(packed.data()).table},
              packed.subspan(sizeof(PackedHead)));
}

std::size_t ChunkBuffer::room() const {
    return chunk_size_ - std::min(chunk_size_, size_ - chunk_offset_ + head_.table);
}

void ChunkBuffer::flush_run() {
    if (run_.count != 0) {
        head_.table += static_cast<std::uint32_t>(encode_run(table_.data() + head_.table, run_, last_row_));
        last_row_ = run_;
    }
}

inline void ChunkBuffer::add_run(const FrameRun& run) {
    head_.frames += run.count;
    head_.longest = std::max(head_.longest, run.length);
    if (run.first == run_.end() && run.length == run_.length && run.arrival == run_.arrival &&
        run_.count + run.count <= transport::max_handle_frames) {
        run_.count += run.count;
    } else {
        flush_run();
        run_ = run;
    }
}

std::uint32_t ChunkBuffer::add_frames(const transport::Batch& batch, std::uint32_t index,
                                      std::uint32_t count) {
    const std::uint64_t first = batch.first() + index;
    if (head_.stream != batch.stream().id || batch.frame(index).size() >= room()) {
        seal();
    }
    if (head_.frames == 0) {
        head_ = {.kind = ChunkKind::frames, .tag = tag_, .stream = batch.stream().id, .first = first};
        chunk_offset_ = size_;
        extend(sizeof head_);
    }

    const transport::Handle& handle = batch.handle();
    std::uint32_t taken = 0;
    if (handle.kind == transport::HandleKind::uniform && handle.stride == handle.length &&
        handle.length != 0) {
        taken = static_cast<std::uint32_t>(std::clamp<std::size_t>(room() / handle.length, 1, count));
        const std::size_t size = std::size_t{taken} * handle.length;
        std::memcpy(extend(size), batch.frame(index).data(), size);
        add_run({first, taken, handle.length, handle.arrival});
    } else {
        for (; taken < count; ++taken) {
            const ByteView frame = batch.frame(index + taken);
            if (taken != 0 && frame.size() >= room()) {
                break;
            }
            std::copy(frame.begin(), frame.end(), extend(frame.size()));
            add_run(
                {first + taken, 1, static_cast<std::uint32_t>(frame.size()), batch.arrival(index + taken)});
        }
    }
    head_.first = std::min(head_.first, first);
    head_.last = std::max(head_.last, first + taken - 1);
    return taken;
}

ByteView ChunkBuffer::seal() {
    if (head_.frames != 0) {
        flush_run();
        std::memcpy(extend(head_.table), table_.data(), head_.table);
        std::byte* const chunk = memory_.data() + chunk_offset_;
        store(chunk, sealed(head_, {chunk + sizeof head_, memory_.data() + size_}));
        head_ = {};
        last_row_ = run_ = {};
    }
    return {memory_.data(), size_};
}

void ChunkBuffer::clear() {
    seal();
    size_ = chunk_offset_ = 0;
}

ChunkQueue::ChunkQueue(std::uint32_t tag, std::size_t chunk_size) {
    for (std::size_t i = 0; i < buffer_count; ++i) {
        slots_.push_back({ChunkBuffer(tag, 2 * buffer_size, chunk_size)});
    }
}

void ChunkQueue::add(const transport::Batch& batch) {
    // A buffer reaches this limit first when each batch is one small frame.
    constexpr std::size_t most_batches = 16384;
    Slot& slot = slots_[submitted() % buffer_count];
    if (std::ranges::find(described_, batch.stream().id) == described_.end()) {
        described_.push_back(batch.stream().id);
        slot.buffer.add_stream(batch.stream());
    }
    slot.buffer.add(batch);
    slot.frames += std::max(batch.size(), 1U);
    pending_ += std::max(batch.size(), 1U);
    full_ = ++slot.batches >= most_batches || slot.buffer.size() >= buffer_size;
}

void ChunkQueue::submit() {
    Slot& slot = slots_[submitted() % buffer_count];
    slot.chunks = slot.buffer.seal();
    full_ = false;
    submitted_.store(submitted() + 1, std::memory_order_release);
}

void ChunkQueue::release() {
    offset_ = 0;
    written_.store(written() + 1, std::memory_order_release);
}

void ChunkQueue::clear_slot(Slot& slot) {
    slot.buffer.clear();
    slot.batches = 0;
    pending_ -= std::exchange(slot.frames, 0);
}

bool ChunkQueue::recycle() {
    const std::uint64_t before = recycled_;
    for (const std::uint64_t end = written(); recycled_ < end; ++recycled_) {
        clear_slot(slots_[recycled_ % buffer_count]);
    }
    return recycled_ != before;
}

void ChunkQueue::discard() {
    for (Slot& slot : slots_) {
        clear_slot(slot);
    }
    recycled_ = submitted();
    written_.store(recycled_, std::memory_order_relaxed);
    offset_ = 0;
    full_ = false;
    described_.clear();
}

}  // namespace weir::recording
