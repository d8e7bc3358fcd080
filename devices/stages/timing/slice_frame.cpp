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

}  // namespace weir::devices
