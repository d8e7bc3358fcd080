#include "devices/stages/assembler/cut.h"

#include <algorithm>
#include <vector>

#include "devices/stages/assembler/pass.h"

namespace weir::devices {
namespace {

/// Whether the packet alone has a key far ahead.
bool is_stray(std::span<const Arrival> arrivals, std::size_t at) {
    return at != 0 && at + 1 < arrivals.size() &&
           arrivals[at].position - arrivals[at - 1].position > going_on &&
           distance(arrivals[at - 1].position, arrivals[at + 1].position) <= 1;
}

/// Finds the cut when a key is reused immediately. `image` holds the latest packets up to the cause, which
/// all have that key.
Cut cut_within_key(std::span<const Arrival> image, std::uint64_t earliest) {
    const std::uint64_t cause = image.back().frame->number;
    std::size_t steps_back = 0;
    std::uint64_t last_step = cause;
    std::optional<std::uint64_t> paused;
    const Arrival* before = &image.front();
    for (const Arrival& packet : image.subspan(1)) {
        const std::uint64_t number = packet.frame->number;
        if (number >= earliest && packet.frame->arrival >= before->frame->arrival + board_pause) {
            paused = number;
        }
        if (packet.rank < before->rank || (packet.rank == before->rank && !packet.is_copy)) {
            ++steps_back;
            last_step = number;
        }
        before = &packet;
    }
    if (steps_back == 1 && last_step >= earliest) {
        return {last_step, last_step};
    }
    return paused ? Cut{*paused, *paused} : Cut{cause, earliest};
}

}  // namespace

Cut find_cut(std::span<const Arrival> arrivals, std::uint64_t cause, std::uint64_t earliest,
             std::uint32_t parts, std::optional<Position> sent) {
    const auto place_of = [&](const Arrival& packet) { return packet.position * parts + packet.rank; };
    // The furthest place that the old acquisition has reached, and the place of the previous packet.
    std::optional<Position> front;
    if (sent) {
        front = *sent * parts + parts - 1;
    }
    std::optional<Position> before = front;
    std::optional<std::uint64_t> first;
    Position furthest = 0;
    bool in_order = true;
    std::size_t key_from = 0;
    std::size_t at = 0;
    for (; at < arrivals.size() && arrivals[at].frame->number <= cause; ++at) {
        const Arrival& packet = arrivals[at];
        key_from = packet.position == arrivals[key_from].position ? key_from : at;
        if (is_stray(arrivals, at)) {
            continue;
        }
        const Position place = place_of(packet);
        if (!packet.on_trial && (!front || place > *front)) {
            // The old acquisition has continued, so the earlier packets were merely out of order.
            front = place;
            first.reset();
            furthest = 0;
        } else if (before && packet.frame->number >= earliest && *before - packet.position * parts >= parts &&
                   *before - place >= furthest) {
            first = packet.frame->number;
            furthest = *before - place;
            in_order = true;
        } else if (before && place < *before) {
            in_order = false;
        }
        before = packet.is_copy ? before : place;
    }
    return first ? Cut{*first, *first, in_order}
                 : cut_within_key(arrivals.subspan(key_from, at - key_from), earliest);
}

}  // namespace weir::devices
