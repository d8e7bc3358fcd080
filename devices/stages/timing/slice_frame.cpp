#include "devices/stages/timing/slice_frame.h"

#include <fmt/core.h>

#include <algorithm>

#include "format/layout.h"

namespace weir::devices {

std::optional<SliceMark> read_slice_mark(ByteView frame) {
    if (frame.size() >= sizeof(EventHead) + sizeof(EventRow) &&
        load<EventHead>(frame.data()).magic == EventHead{}.magic) {
        const std::size_t first = load<EventRow>(frame.data() + sizeof(EventHead)).offset;
        frame = frame.subspan(std::min(first, frame.size()));
    }
    if (frame.size() < sizeof(SliceHead)) {
        return std::nullopt;
    }
    const auto head = load<SliceHead>(frame.data());
    if (head.magic != SliceHead{}.magic || head.width <= 0) {
        return std::nullopt;
    }
    const bool has_row = head.frames != 0 && frame.size() >= sizeof head + sizeof(SliceRow);
    const Epoch epoch = has_row ? load<SliceRow>(frame.data() + sizeof head).epoch : 0;
    const auto start = static_cast<std::uint64_t>(head.index) * static_cast<std::uint64_t>(head.width);
    return SliceMark{static_cast<Moment>(start), head.width, std::max(epoch, no_epoch)};
}

bool holds_slices(const format::Format& format) {
    const EventHead event;
    return format.description().has("slice") ||
           std::ranges::equal(format.layout().magic, std::as_bytes(std::span(event.magic)));
}

void write_slice(ByteSpan out, SliceHead head, Epoch epoch, std::span<const SliceEntry> entries) {
    head.length = static_cast<std::uint32_t>(out.size());
    head.frames = static_cast<std::uint32_t>(entries.size());
    store(out.data(), head);
    std::byte* row = out.data() + sizeof head;
    auto offset = static_cast<std::uint32_t>(sizeof head + entries.size() * sizeof(SliceRow));
    for (const auto& [moment, readout, frame] : entries) {
        store(row,
              SliceRow{frame->number, moment - head.index * head.width, offset, frame->size, readout, epoch});
        std::memcpy(out.data() + offset, frame->bytes().data(), frame->size);
        row += sizeof(SliceRow);
        offset += frame->size;
    }
}

std::vector<const runtime::Upstream*> slice_readouts(std::span<const runtime::Upstream> upstream) {
    std::vector<const runtime::Upstream*> readouts;
    for (const runtime::Upstream& source : upstream) {
        if (std::ranges::find(readouts, source.device, &runtime::Upstream::device) == readouts.end()) {
            readouts.push_back(&source);
        }
    }
    return readouts;
}

bool same_format(const format::Format& one, const format::Format& other) {
    return to_json(one.description()) == to_json(other.description());
}

std::size_t slice_readout_of(std::span<const runtime::Upstream* const> readouts,
                             const runtime::HeldStream& stream) {
    // A readout on another node may share its name with a local one, so the format outweighs the name.
    const auto likeness = [&](const runtime::Upstream* readout) {
        const bool named = readout->device == stream.info.device;
        const bool fits = same_format(readout->format, stream.format);
        return !named && !readout->is_remote() ? 0 : 1 + (fits ? 2 : 0) + (named == fits ? 1 : 0);
    };
    const auto best = std::ranges::max_element(readouts, {}, likeness);
    if (best == readouts.end() || likeness(*best) == 0) {
        throw Error(fmt::format("it got frames of {}, which is not upstream", stream.info.device));
    }
    return static_cast<std::size_t>(best - readouts.begin());
}

format::Format slice_format(Duration width, ByteCount longest, std::span<const runtime::Upstream> upstream) {
    // A rate of 1 / width would be rounded. So the time is index * width + a bit that is always 0.
    Value description = parse_json(R"({
        "byte_order": "little", "header": 32, "magic": {"offset": 0, "text": "WSLC"},
        "length": {"offset": 4, "size": 4},
        "time": {"coarse": {"offset": 8, "size": 8}, "fine": {"offset": 16, "size": 8, "bits": "63..63"},
                 "rate": 1000000000},
        "fields": {"index": {"offset": 8, "size": 8}, "width": {"offset": 16, "size": 8},
                   "frames": {"offset": 24, "size": 4}, "piece": {"offset": 28, "size": 4}}})");
    description.find("time")->set("factor", static_cast<std::uint64_t>(width.count()));
    description.set("max_length", std::min(longest, gib));
    Value& readouts = description.set("slice", Value::map()).set("readouts", Value::list());
    for (const runtime::Upstream* source : slice_readouts(upstream)) {
        Value& readout = readouts.push(Value::map());
        readout.set("name", source->device);
        readout.set("format", source->format.description());
    }
    return format::Format::parse(description);
}

}  // namespace weir::devices
