#include "runtime/holding/frame_store.h"

#include <algorithm>

#include "core/copy.h"

namespace weir {
namespace {

ByteCount footprint(ByteCount size) {
    return sizeof(Kept) + round_up(size, alignof(Kept));
}

}  // namespace

FrameStore::FrameStore(ByteSpan streams, ByteSpan ring, const Bounds& bounds, std::uint64_t commit)
    : ring_(ring),
      bounds_(bounds),
      committed_tail_(bounds.tail),
      commit_(commit),
      streams_(streams, bounds.streams) {
    // What a predecessor let go after its last commit is still kept.
    for (std::uint64_t position = bounds_.tail; position != bounds_.head; position = after(position)) {
        if (Kept* frame = at(position); frame != nullptr && frame->released > commit) {
            frame->released = 0;
        }
    }
}

std::uint16_t FrameStore::stream_of(const Batch& batch, bool side) {
    const std::uint16_t place = streams_.place_of(batch.stream(), batch.branch(), side);
    bounds_.streams = streams_.all().size();
    return place;
}

std::uint64_t FrameStore::position_of(const Kept& frame) const {
    const auto offset = static_cast<std::uint64_t>(reinterpret_cast<const std::byte*>(&frame) - ring_.data());
    return bounds_.head - 1 - (bounds_.head - 1 - offset) % ring_.size();
}

Kept* FrameStore::at(std::uint64_t position) const {
    const std::size_t offset = position % ring_.size();
    auto* frame = reinterpret_cast<Kept*>(ring_.data() + offset);
    return ring_.size() - offset < sizeof(Kept) || frame->is_filler != 0 ? nullptr : frame;
}

std::uint64_t FrameStore::after(std::uint64_t position) const {
    const Kept* frame = at(position);
    return position + (frame != nullptr ? footprint(frame->size) : ring_.size() - position % ring_.size());
}

std::uint64_t FrameStore::first_kept(std::uint64_t position, std::uint64_t end) const {
    for (position = std::max(position, bounds_.tail); position < end; position = after(position)) {
        if (const Kept* frame = at(position); frame != nullptr && frame->released == 0) {
            break;
        }
    }
    return position;
}

const Kept& FrameStore::add(const Kept& head, ByteView bytes) {
    std::size_t offset = bounds_.head % ring_.size();
    if (const std::size_t left = ring_.size() - offset; left < footprint(bytes.size())) {
        if (left >= sizeof(Kept)) {
            store(ring_.data() + offset, Kept{.is_filler = 1});
        }
        bounds_.head += left;
        offset = 0;
    }
    Kept& frame = *new (ring_.data() + offset) Kept(head);
    frame.size = static_cast<std::uint32_t>(bytes.size());
    copy_bytes(bytes, ring_.data() + offset + sizeof frame);
    bounds_.head += footprint(bytes.size());
    return frame;
}

void FrameStore::committed() {
    committed_tail_ = bounds_.tail;
    ++commit_;
}

}  // namespace weir
