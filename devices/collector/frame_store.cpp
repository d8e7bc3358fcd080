#include "devices/collector/frame_store.h"

#include <algorithm>

namespace weir {
namespace {

ByteCount footprint(ByteCount size) {
    return sizeof(Kept) + round_up(size, alignof(Kept));
}

void put_text(Packer& record, const std::string& text) {
    record.put_list(std::vector<char>(text.begin(), text.end()));
}

std::string get_text(Unpacker& record) {
    const std::vector<char> text = record.get_list<char>();
    return {text.begin(), text.end()};
}

}  // namespace

FrameStore::FrameStore(ByteSpan streams, ByteSpan ring, const Bounds& bounds, std::uint64_t commit)
    : stream_memory_(streams), ring_(ring), bounds_(bounds), committed_tail_(bounds.tail), commit_(commit) {
    for (std::size_t index = 0; index < bounds.streams; ++index) {
        Unpacker record(stream_record(index));
        KeptStream& stream = streams_.emplace_back();
        stream.info = {record.get<std::uint64_t>(), get_text(record), get_text(record), get_text(record)};
        stream.branch = record.get<std::uint64_t>();
        stream.side = record.get<bool>();
        stream.format = Format::parse(parse_json(stream.info.format));
    }
    // What a predecessor let go after its last commit is still kept.
    for (std::uint64_t position = bounds_.tail; position != bounds_.head; position = after(position)) {
        if (Kept* frame = at(position); frame != nullptr && frame->released > commit) {
            frame->released = 0;
        }
    }
}

ByteSpan FrameStore::stream_record(std::size_t index) const {
    return stream_memory_.subspan(index * (streams_size / max_streams), streams_size / max_streams);
}

std::uint16_t FrameStore::stream_of(const Batch& batch, bool side) {
    const auto found = std::ranges::find_if(streams_, [&](const KeptStream& stream) {
        return stream.info.id == batch.stream().id && stream.branch == batch.branch() && stream.side == side;
    });
    if (found != streams_.end()) {
        return static_cast<std::uint16_t>(found - streams_.begin());
    }
    if (streams_.size() == max_streams) {
        throw Error("more than 255 streams and branches lead to it, which is the limit");
    }
    const StreamInfo& info = batch.stream();
    Packer record(stream_record(streams_.size()));
    record.put(info.id);
    put_text(record, info.node);
    put_text(record, info.device);
    put_text(record, info.format);
    record.put(batch.branch());
    record.put(side);
    streams_.push_back({info, batch.branch(), Format::parse(parse_json(info.format)), side});
    return static_cast<std::uint16_t>(bounds_.streams++);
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
    std::ranges::copy(bytes, ring_.data() + offset + sizeof frame);
    bounds_.head += footprint(bytes.size());
    return frame;
}

void FrameStore::committed() {
    committed_tail_ = bounds_.tail;
    ++commit_;
}

}  // namespace weir
