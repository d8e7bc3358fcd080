#include "format/in_order_counter.h"

#include <algorithm>
#include <utility>

#include "format/counter_ruler.h"

namespace weir::format {

bool InOrderCounter::suits(const Layout& layout) {
    const std::size_t source_fields = layout.source_names.size();
    const auto suits_key = [](const Field& field) { return field.is_long() && field.width() < 64; };
    return layout.sequence && layout.sequence->counter.fine.is_long() && !layout.sequence->counter.coarse &&
           !layout.sequence->restarts_with && !layout.sequence->follows_clock &&
           layout.header >= sizeof(std::uint64_t) && (!layout.time || layout.time->ticks.fine.is_long()) &&
           (source_fields == 0 || (source_fields == 1 && suits_key(layout.fields.front().field)));
}

InOrderCounter::InOrderCounter(const Layout& layout) : layout_(&layout), printer_(layout.header) {
    if (!layout.source_names.empty()) {
        const Probe bits = layout.fields.front().field.equals(0);
        key_offset_ = bits.word.offset();
        key_mask_ = bits.mask;
    }
}

std::size_t InOrderCounter::count(const std::byte* data, std::span<const FrameSpan> frames) {
    const bool is_big_endian = layout_->sequence->counter.fine.order() == ByteOrder::big;
    if (!layout_->time) {
        return is_big_endian ? count_as<true, false>(data, frames) : count_as<false, false>(data, frames);
    }
    std::size_t done = 0;
    const Compound& clock = layout_->time->ticks;
    if (used_.size() == 1 && !clock.coarse && clock.fine.order() == layout_->sequence->counter.fine.order()) {
        done = is_big_endian ? count_steady<true>(data, frames) : count_steady<false>(data, frames);
        frames = frames.subspan(done);
    }
    return done + (is_big_endian ? count_as<true, true>(data, frames) : count_as<false, true>(data, frames));
}

template <bool is_big_endian>
[[gnu::noinline]] std::size_t InOrderCounter::count_steady(const std::byte* data,
                                                           std::span<const FrameSpan> frames) {
    Lane& lane = lanes_[*used_.begin()];
    const Sequence& rule = *layout_->sequence;
    if (lane.key == closed || lane.next_value > rule.top) {
        return 0;
    }
    // It stops before the counter wraps, so that the next value is a plain sum.
    frames = frames.first(std::min<std::uint64_t>(frames.size(), (rule.top - lane.next_value) / rule.step));
    SourceProgress& source = *lane.source;

    // Copies, which the compiler can keep in registers.
    const Field counter = rule.counter.fine;
    const Field clock = layout_->time->ticks.fine;
    const FramePrinter printer = printer_;
    Lane own = lane;
    FramePace pace = source.pace;
    std::uint64_t last_time = source.next.time;

    for (const FrameSpan span : frames) {
        const std::byte* const frame = data + span.offset;
        const std::uint64_t time = clock.read_long<is_big_endian>(frame);
        if (key_of(frame) != own.key || counter.read_long<is_big_endian>(frame) != own.next_value ||
            !pace.take_usual(time - last_time)) [[unlikely]] {
            break;
        }
        last_time = time;
        own.next_value += rule.step;
        own.ring[own.position++ % CounterState::prints] = printer(frame, span.length);
        own.bytes += span.length;
    }
    source.pace = pace;
    source.next.time = last_time;
    return own.position - std::exchange(lane, own).position;
}

template <bool is_big_endian, bool has_clock>
[[gnu::noinline]] std::size_t InOrderCounter::count_as(const std::byte* data,
                                                       std::span<const FrameSpan> frames) {
    // Copies, which the compiler can keep in registers.
    const Sequence rule = *layout_->sequence;
    const FramePrinter printer = printer_;
    const std::size_t key_offset = key_offset_;
    const std::uint64_t key_mask = key_mask_;

    const FrameSpan* span = frames.data();
    for (const FrameSpan* const end = span + frames.size(); span != end; ++span) {
        const std::byte* const frame = data + span->offset;
        const std::size_t length = span->length;
        const std::uint64_t key = load<std::uint64_t>(frame + key_offset) & key_mask;
        const std::uint64_t value = rule.counter.fine.read_long<is_big_endian>(frame);
        Lane& lane = lanes_[lane_of(key)];
        if (lane.key != key || lane.next_value != value) [[unlikely]] {
            break;
        }
        if constexpr (has_clock) {
            SourceProgress& source = *lane.source;
            const auto time = static_cast<std::uint64_t>(layout_->time->ticks.read(frame));
            if (!take_interval(*layout_->time, source.pace, source.next.time, time)) [[unlikely]] {
                break;
            }
            source.next.time = time;
        }
        lane.next_value = successor(rule, value);
        lane.ring[lane.position++ % CounterState::prints] = printer(frame, length);
        lane.bytes += length;
    }
    return static_cast<std::size_t>(span - frames.data());
}

void InOrderCounter::open(const std::byte* frame, SourceProgress& source, FramePrint* ring) {
    if (!source.is_calm) {
        return;
    }
    const std::uint64_t key = key_of(frame);
    if (!lanes_[lane_of(key)].is_used) {
        used_.push_back(static_cast<std::uint16_t>(lane_of(key)));
    }
    source.write_prints(ring);
    lanes_[lane_of(key)] = {key, source.next.value, source.position, 0, ring, &source, true};
}

void InOrderCounter::close(const std::byte* frame) {
    close(lanes_[lane_of(key_of(frame))]);
}

void InOrderCounter::close_all() {
    for (const std::uint16_t index : used_) {
        close(lanes_[index]);
        lanes_[index].is_used = false;
    }
    used_.clear();
}

void InOrderCounter::close(Lane& lane) const {
    if (std::exchange(lane.key, closed) == closed || lane.bytes == 0) {
        return;
    }
    const Sequence& rule = *layout_->sequence;
    SourceProgress& source = *lane.source;
    source.frames += lane.position - source.position;
    source.bytes += lane.bytes;
    source.last_sequence = lane.next_value - rule.step + (lane.next_value < rule.step ? rule.top + 1 : 0);
    source.next.value = lane.next_value;
    source.position = lane.position;
    source.read_prints(lane.ring);
}

}  // namespace weir::format
