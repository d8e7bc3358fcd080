#include "runtime/holding/frame_store.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/copy.h"
#include "runtime/source.h"

namespace weir::runtime {

void pack_stream(Packer& out, const transport::StreamInfo& info, std::uint64_t branch) {
    out.put(info.id);
    out.put(branch);
    for (const std::string* text : {&info.node, &info.device, &info.format, &info.stage}) {
        out.put_list(std::vector<char>(text->begin(), text->end()));
    }
}

std::pair<transport::StreamInfo, std::uint64_t> unpack_stream(Unpacker& in) {
    transport::StreamInfo info{.id = in.get<std::uint64_t>()};
    const auto branch = in.get<std::uint64_t>();
    for (std::string* text : {&info.node, &info.device, &info.format, &info.stage}) {
        // The wire format lets a sender leave the stage out.
        if (text == &info.stage && in.rest().empty()) {
            break;
        }
        const std::vector<char> letters = in.get_list<char>();
        text->assign(letters.begin(), letters.end());
    }
    return {std::move(info), branch};
}

StreamTable::StreamTable(ByteSpan memory, std::size_t size) {
    Unpacker records(memory);
    while (streams_.size() != size) {
        const auto [info, branch] = unpack_stream(records);
        add({info, branch, format::Format::parse(parse_json(info.format)), records.get<bool>()});
    }
    free_ = memory.last(records.rest().size());
}

void StreamTable::add(HeldStream stream) {
    places_[{stream.info.id, stream.branch, stream.side}] = static_cast<std::uint16_t>(streams_.size());
    streams_.push_back(std::move(stream));
}

std::uint16_t StreamTable::place_of(const transport::StreamInfo& info, std::uint64_t branch, bool side) {
    if (const auto found = places_.find({info.id, branch, side}); found != places_.end()) {
        return found->second;
    }
    if (streams_.size() == max_streams) {
        throw Error(
            fmt::format("more than {} streams and branches lead to it, which is the limit", max_streams));
    }
    const format::Format format = format::Format::parse(parse_json(info.format));
    Packer record(free_);
    pack_stream(record, info, branch);
    record.put(side);
    free_ = record.rest();
    add({info, branch, format, side});
    return static_cast<std::uint16_t>(streams_.size() - 1);
}

namespace {

ByteCount footprint(ByteCount size) {
    return sizeof(HeldFrame) + round_up(size, alignof(HeldFrame));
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
        if (HeldFrame* frame = at(position); frame != nullptr && frame->released > commit) {
            frame->released = 0;
        }
    }
}

std::uint16_t FrameStore::stream_of(const transport::Batch& batch, bool side) {
    const std::uint16_t place = streams_.place_of(batch.stream(), batch.branch(), side);
    bounds_.streams = streams_.all().size();
    return place;
}

std::uint64_t FrameStore::position_of(const HeldFrame& frame) const {
    const auto offset = static_cast<std::uint64_t>(reinterpret_cast<const std::byte*>(&frame) - ring_.data());
    return bounds_.head - 1 - (bounds_.head - 1 - offset) % ring_.size();
}

HeldFrame* FrameStore::at(std::uint64_t position) const {
    const std::size_t offset = position % ring_.size();
    auto* frame = reinterpret_cast<HeldFrame*>(ring_.data() + offset);
    return ring_.size() - offset < sizeof(HeldFrame) || frame->is_filler != 0 ? nullptr : frame;
}

std::uint64_t FrameStore::after(std::uint64_t position) const {
    const HeldFrame* frame = at(position);
    return position + (frame != nullptr ? footprint(frame->size) : ring_.size() - position % ring_.size());
}

std::uint64_t FrameStore::first_kept(std::uint64_t position, std::uint64_t end) const {
    for (position = std::max(position, bounds_.tail); position < end; position = after(position)) {
        if (const HeldFrame* frame = at(position); frame != nullptr && frame->released == 0) {
            break;
        }
    }
    return position;
}

bool FrameStore::fits(ByteCount size) const {
    const ByteCount left = ring_.size() - bounds_.head % ring_.size();
    return footprint(size) + (left < footprint(size) ? left : 0) <= free();
}

const HeldFrame& FrameStore::add(const HeldFrame& head, ByteView bytes) {
    std::size_t offset = bounds_.head % ring_.size();
    if (const std::size_t left = ring_.size() - offset; left < footprint(bytes.size())) {
        if (left >= sizeof(HeldFrame)) {
            store(ring_.data() + offset, HeldFrame{.is_filler = 1});
        }
        bounds_.head += left;
        offset = 0;
    }
    HeldFrame& frame = *new (ring_.data() + offset) HeldFrame(head);
    frame.size = static_cast<std::uint32_t>(bytes.size());
    copy_bytes(bytes, ring_.data() + offset + sizeof frame);
    bounds_.head += footprint(bytes.size());
    return frame;
}

void FrameStore::committed() {
    committed_tail_ = bounds_.tail;
    ++commit_;
}

}  // namespace weir::runtime
