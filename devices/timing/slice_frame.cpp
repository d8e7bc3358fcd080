#include "devices/timing/slice_frame.h"

#include <algorithm>

namespace weir {

void write_slice(ByteSpan out, SliceHead head, std::span<const SliceEntry> entries) {
    head.length = static_cast<std::uint32_t>(out.size());
    head.frames = static_cast<std::uint32_t>(entries.size());
    store(out.data(), head);
    std::byte* row = out.data() + sizeof head;
    auto offset = static_cast<std::uint32_t>(sizeof head + entries.size() * sizeof(SliceRow));
    for (const auto& [moment, readout, frame] : entries) {
        store(row,
              SliceRow{frame->number, moment - head.index * head.width, offset, frame->size, readout, 0});
        std::memcpy(out.data() + offset, frame->bytes().data(), frame->size);
        row += sizeof(SliceRow);
        offset += frame->size;
    }
}

std::vector<const Upstream*> slice_readouts(std::span<const Upstream> upstream) {
    std::vector<const Upstream*> readouts;
    for (const Upstream& source : upstream) {
        if (std::ranges::find(readouts, source.device, &Upstream::device) == readouts.end()) {
            readouts.push_back(&source);
        }
    }
    return readouts;
}

Format slice_format(Duration width, ByteCount longest, std::span<const Upstream> upstream) {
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
    for (const Upstream* source : slice_readouts(upstream)) {
        Value& readout = readouts.push(Value::map());
        readout.set("name", source->device);
        readout.set("format", source->format.description());
    }
    return Format::parse(description);
}

}  // namespace weir
