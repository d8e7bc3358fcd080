#include "devices/timing/timeline.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"

namespace weir {
namespace {

Duration read_offset(const Value& given) {
    if (given.is_null()) {
        return {};
    }
    const std::string text = given.as_text();
    Value size(trimmed(std::string_view(text).substr(text.find_first_of("+-") == 0 ? 1 : 0)));
    size.set_place(given.place());
    if (size.as_duration() > longest_span) {
        given.fail("an offset is at most 100 years");
    }
    return text.starts_with('-') ? -size.as_duration() : size.as_duration();
}

}  // namespace

Option offsets_option() {
    return {.name = "offsets",
            .kind = OptionKind::any,
            .help = "For each named readout, a time that is added to its frames', such as {left: -250 ns}."};
}

void check_offsets(const Value& options, std::span<const Upstream> upstream) {
    const Value& offsets = options["offsets"];
    if (!offsets.is_null() && !offsets.is_map()) {
        offsets.fail("'offsets' must be a map of readouts to times, such as {left: -250 ns}");
    }
    std::vector<std::string_view> names;
    for (const Upstream& source : upstream) {
        names.emplace_back(source.device);
    }
    for (const Value::Entry& entry : offsets.entries()) {
        if (std::ranges::find(names, entry.key) == names.end()) {
            entry.key_place.fail(fmt::format("'offsets' names {}, whose frames do not come here{}",
                                             in_quotes(entry.key), suggestion(entry.key, names)));
        }
        read_offset(entry.value);
    }
}

Timeline::Timeline(const DeviceContext& context, const CollectorHost& host, const Settings& settings,
                   Receiver receiver)
    : offsets_(context.options["offsets"]), host_(host), settings_(settings), receiver_(std::move(receiver)) {
    // Such a replay keeps the order by itself, and a floor depends on timing.
    if (const Value& flag = context.configuration["deterministic"]; !flag.is_null() && flag.as_flag()) {
        settings_.grace = {};
    }
}

Timeline::Lane& Timeline::lane_of(const Kept& frame) {
    if (frame.stream >= lanes_.size()) {
        lanes_.resize(frame.stream + 1U);
    }
    Lane& lane = lanes_[frame.stream];
    if (!lane.axis) {
        const KeptStream& stream = host_.stream_of(frame);
        lane.side = stream.side;
        lane.axis.emplace(settings_.by_arrival ? nullptr : stream.format.time(),
                          read_offset(offsets_[stream.info.device]));
        if (!lane.saved.empty()) {
            Unpacker saved(lane.saved);
            lane.axis->restore(saved);
        }
    }
    return lane;
}

void Timeline::add(const Kept& frame, bool restored) {
    Lane& lane = lane_of(frame);
    lane.floor = std::max(lane.floor, frame.floor);
    if (frame.number < lane.next || lane.side || settings_.grace == 0ns) {
        hand_on(lane, frame, restored);
    } else if (!restored && lane.waiting.empty() && frame.number <= std::max(lane.next, lane.floor)) {
        hand_on(lane, frame, false);
    } else {
        lane.waiting.push(&frame);
        ++waiting_;
        // While frames are being restored, `next` must stay what the predecessor had reached.
        if (!restored) {
            advance(lane, Instant::min());
        }
    }
}

void Timeline::hand_on(Lane& lane, const Kept& frame, bool again) {
    if (lane.side && latest_) {
        // Triggers may be many wraps apart, so each goes by the data.
        lane.axis->start_over();
        lane.axis->follow(frame, latest_);
    } else if (frame.number >= lane.next) {
        lane.axis->follow(frame, latest_ ? latest_ : latest_side_);
    }
    lane.next = std::max(lane.next, frame.number + 1);
    lane.axis->hold(frame);
    const Moment moment = lane.axis->moment_of(frame);
    if (!again) {
        (lane.side ? latest_side_ : latest_) = moment;
    }
    receiver_(frame, moment, again);
}

Instant Timeline::due(const Lane& lane) const {
    const Kept& first = *lane.waiting.top();
    return first.number <= std::max(lane.next, lane.floor) ? Instant::min() : first.taken + settings_.grace;
}

bool Timeline::advance(Lane& lane, Instant time) {
    const std::size_t before = waiting_;
    while (!lane.waiting.empty() && due(lane) <= time) {
        const Kept& frame = *lane.waiting.top();
        lane.waiting.pop();
        --waiting_;
        hand_on(lane, frame, false);
    }
    return waiting_ != before;
}

bool Timeline::step(Instant time) {
    bool any = false;
    for (std::size_t index = 0; index < lanes_.size() && waiting_ != 0; ++index) {
        any |= advance(lanes_[index], time);
    }
    return any;
}

Instant Timeline::deadline() const {
    Instant first = never;
    for (const Lane& lane : lanes_) {
        first = lane.waiting.empty() ? first : std::min(first, due(lane));
    }
    return std::max(first, Instant{});
}

void Timeline::save(Packer& state) const {
    state.put(latest_);
    state.put(latest_side_);
    state.put(lanes_.size());
    for (const Lane& lane : lanes_) {
        state.put(lane.next);
        if (!lane.axis) {
            state.put_list(lane.saved);
            continue;
        }
        // As a list of bytes, which a successor keeps until it knows the stream's format.
        std::byte* const size = state.rest().data();
        state.put(std::uint64_t{0});
        const std::size_t start = state.size();
        lane.axis->save(state);
        store(size, std::uint64_t{state.size() - start});
    }
}

void Timeline::restore(Unpacker& state) {
    latest_ = state.get<std::optional<Moment>>();
    latest_side_ = state.get<std::optional<Moment>>();
    lanes_.resize(state.get<std::size_t>());
    for (Lane& lane : lanes_) {
        lane.next = state.get<std::uint64_t>();
        lane.saved = state.get_list<std::byte>();
    }
}

}  // namespace weir
