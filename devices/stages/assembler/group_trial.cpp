// The part of Group that decides whether packets for used places begin a new pass.

#include "devices/stages/assembler/group.h"

namespace weir::devices {
namespace {

/// Network duplicates are of keys this near the highest, whereas a restart goes further back.
constexpr Position recent = 16;
/// What a sign of two senders adds to Group::turns_. A second sign within a few passes is proof.
constexpr unsigned turn_weight = 4;

/// A held packet, as find_cut() needs it.
struct Arrival {
    const runtime::HeldFrame* frame = nullptr;
    Position position = 0;
    /// Its place in the order in which the board sends the parts of an image.
    std::uint32_t rank = 0;
    bool on_trial = false;
    /// Whether it equals an earlier packet, and so may be a network duplicate and not the board's doing.
    bool is_copy = false;
};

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

/// Finds where a new acquisition began. A packet for a used place proves that one has begun, but its earlier
/// packets may have gone into free places. The cut is where the packets stepped back furthest.
///
/// `arrivals` is sorted by frame number, and `cause` is the number of the packet that gave the proof. Packets
/// below `earliest` are known to belong to the old acquisition. `sent` is the highest position sent so far.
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

}  // namespace

const PartSet* Group::earlier_parts(Position position) const {
    const Pass& pass = passes_.back();
    const Image* image = find_image(pass.open, position);
    return image != nullptr ? &image->present : pass.history.find(position);
}

bool Group::put_on_trial(Packet packet) {
    Pass& pass = passes_.back();
    ImagePart& part = packet.part;
    const PartSet* earlier = earlier_parts(packet.position);
    Image* const waiting = find_image(pass.open, packet.position);
    const bool is_used =
        earlier != nullptr ? earlier->has(part.index) : pass.history.has_forgotten(packet.position);
    const runtime::HeldFrame* holder =
        is_used && waiting != nullptr ? waiting->part(part.index).frame : nullptr;
    const runtime::HeldFrame* gone =
        is_used && holder == nullptr ? context_.host.earlier_like(*part.frame, context_.identify) : nullptr;
    const runtime::HeldFrame* former = holder != nullptr ? holder : gone;
    const bool is_copy = former != nullptr && same_bytes(*former, *part.frame);
    const Pass::Reach& reach = pass.reach[part.index];
    const bool is_conflict = !is_copy && (is_used || (reach.seen && part.period > reach.period));

    Image* image = find_image(trial_, packet.position);
    if (image != nullptr && image->stale && image->serial != pass.progress &&
        image->echoes == image->parts.size() && image->present.has(part.index)) {
        // Those were network duplicates, which say nothing about the packets arriving now.
        while (!image->parts.empty()) {
            release(image->remove(image->parts.back().index), ReleaseReason::repeated);
        }
        image->echoes = 0;
        image->stale = false;
    }
    if (image != nullptr && image->present.has(part.index)) {
        const ImagePart& rival = image->part(part.index);
        if (rival.doubt == Doubt::copy && !has_looped(*image, rival)) {
            release(image->remove(part.index), ReleaseReason::repeated);
            --image->echoes;
        } else if (rival.doubt != Doubt::copy && (is_copy || same_bytes(*rival.frame, *part.frame))) {
            release(part, ReleaseReason::repeated);
            return true;
        } else {
            begin_pass({packet.position, rival});
            return false;
        }
    }
    if (image == nullptr) {
        image = &open(trial_, packet.position, part.frame->taken);
        trial_order_.push_back(image);
    }
    part.doubt = is_copy ? Doubt::copy : Doubt::none;
    image->add(part);
    image->echoes += is_copy ? 1 : 0;
    image->conflicts += is_conflict ? 1 : 0;
    conflicts_ += is_conflict ? 1 : 0;
    if (is_conflict && holder != nullptr) {
        watch_for_turns(*waiting, packet);
    } else if (is_conflict && gone != nullptr && part.frame->taken - gone->taken < context_.timeout) {
        context_.on_clash(*gone, *part.frame, false);
    }
    if (!image->convincing && is_convincing(*image, earlier)) {
        image->convincing = true;
        ++convincing_;
    }

    // One conflict in an older image may be a garbled packet. The latest image leaves no time to find out.
    const bool is_latest = packet.position >= (reach.seen ? reach.position : pass.top);
    // The conflict is also not isolated if the previous packet has just filled a hole in that image.
    const bool follows_filler = holder != nullptr && waiting->parts.back().doubt == Doubt::out_of_order &&
                                came_last(waiting->parts.back());
    const bool differs = conflicts_ > 1 || (is_conflict && (is_latest || follows_filler)) ||
                         (image->conflicts != 0 && image->parts.size() > image->echoes + 1);
    const bool came_again = is_complete(*image) && is_used && !image->stale;
    if (differs || came_again || convincing_ == 2) {
        begin_pass(packet);
    }
    return true;
}

/// Detects two alternating senders. Each switch begins a pass that continues where the previous pass stopped.
void Group::watch_for_turns(const Image& earlier, const Packet& packet) {
    const std::uint32_t index = packet.part.index;
    const Image* before = previous_image(packet.position);
    if (before != nullptr && before->highest < index && earlier.parts.front().index != index &&
        passes_.back().top - passes_.back().bottom <= 1) {
        turns_ += turn_weight;
    }
    const auto holder = std::ranges::find(earlier.parts, index, &ImagePart::index);
    context_.on_clash(*holder->frame, *packet.part.frame, turns_ > turn_weight);
}

bool Group::is_convincing(const Image& image, const PartSet* earlier) const {
    const Pass& pass = passes_.back();
    const Position back = pass.top - image.position;
    if (image.stale || (back <= recent && image.position - pass.bottom > std::max<Position>(back, 1))) {
        return false;
    }
    const std::size_t known = earlier == nullptr ? context_.parts : earlier->count();
    const std::size_t echoes = earlier == nullptr ? image.parts.size() : image.echoes;
    return is_complete(image) || echoes > std::max<std::size_t>(known / 2, 1);
}

/// For a duplicate whose place on trial is claimed again: whether its readout has also duplicated the next
/// key. If so, that readout is looping ahead of the others, and has too few parts to be convincing alone.
bool Group::has_looped(const Image& image, const ImagePart& copy) const {
    const Image* next = find_image(trial_, image.position + 1);
    return !image.stale && next != nullptr && image.position == passes_.back().bottom &&
           std::ranges::any_of(next->parts, [&](const ImagePart& part) {
               return part.index == copy.index && part.frame->number > copy.frame->number;
           });
}

/// Whether an image on trial, after which no new key came, is a pass of its own.
bool Group::stands_alone(const Image& image) const {
    const PartSet* earlier = earlier_parts(image.position);
    return image.serial == passes_.back().progress &&
           (image.conflicts != 0 ||
            (image.convincing && (is_complete(image) || (earlier != nullptr && *earlier == image.present))));
}

/// Whether its readout has sent nothing in order since.
bool Group::came_last(const ImagePart& part) const {
    return part.frame->stream != ordered_stream_ || part.frame->number > ordered_number_;
}

Cut Group::cut_before(const Packet& cause) const {
    const Pass& pass = passes_.back();
    const runtime::HeldFrame& frame = *cause.part.frame;
    std::vector<Arrival> arrivals;
    for (const Images* images : {&pass.open, &trial_}) {
        const bool on_trial = images == &trial_;
        for (const auto& [position, image] : *images) {
            for (const ImagePart& part : image.parts) {
                if (part.frame->stream == frame.stream) {
                    arrivals.push_back({part.frame, position, rank_of(part.index), on_trial,
                                        on_trial && part.doubt == Doubt::copy});
                }
            }
        }
    }
    std::ranges::sort(arrivals, {}, [](const Arrival& arrival) { return arrival.frame->number; });

    std::uint64_t earliest = 0;
    if (const Image* image = find_image(pass.open, cause.position)) {
        const auto holder = std::ranges::find(image->parts, cause.part.index, &ImagePart::index);
        if (holder != image->parts.end() && holder->frame->stream == frame.stream) {
            earliest = holder->frame->number + 1;
        }
    }
    return find_cut(arrivals, frame.number, earliest, context_.parts,
                    pass.history.empty() ? std::nullopt : std::optional(pass.history.last()));
}

/// Marks as doubtful the parts of an old image that may be the first packets of the pass that `cause` begins.
void Group::mark_doubts(const Pass& old, Image& image, const Packet& cause, const Cut& cut) {
    const bool is_settled = is_complete(image) && image.doubted != never &&
                            cause.part.frame->taken - image.doubted >= context_.grace();
    image.doubted = never;
    for (ImagePart& part : image.parts) {
        const Doubt before = std::exchange(part.doubt, Doubt::none);
        if (is_settled) {
            continue;
        }
        if (part.frame->stream != cause.part.frame->stream) {
            if (before == Doubt::out_of_order && distance(image.position, cause.position) <= going_on) {
                doubt(old, image, part, before);
            }
        } else if (part.frame->number >= cut.first && part.frame->number < cause.part.frame->number) {
            doubt(old, image, part, Doubt::leading);
            passes_.back().note_part(image.position, part);
        } else if (part.frame->number >= cut.unsure && image.position == cause.position) {
            doubt(old, image, part, Doubt::out_of_order);
        }
    }
}

void Group::move_leading_parts(Image& image, Pass& next) {
    // If the next pass has no image of this key, only the very last parts could have led up to it.
    std::uint32_t last_ranks = context_.parts;
    for (std::size_t at = image.parts.size(); at-- > 0;) {
        ImagePart part = image.parts[at];
        Image* target = find_image(next.open, image.position);
        if (part.doubt != Doubt::leading || (target != nullptr && target->present.has(part.index))) {
            continue;
        }
        const bool leads_up = image.position + 1 == next.bottom && rank_of(part.index) == --last_ranks;
        if (target != nullptr || leads_up || (image.position >= next.bottom && image.position <= next.top)) {
            image.remove(part.index);
            part.doubt = Doubt::none;
            target = target != nullptr ? target : &open_in(next, image.position, part.frame->taken);
            target->add(part);
            // This part arrived before the others.
            std::rotate(target->parts.begin(), target->parts.end() - 1, target->parts.end());
        }
    }
}

/// Moves the image into the pass that has just begun.
void Group::adopt(Images::node_type node) {
    Pass& pass = passes_.back();
    Image& image = node.mapped();
    if (image.parts.empty()) {
        context_.spare.push_back(std::move(node));
        return;
    }
    image.doubted = never;
    for (ImagePart& part : image.parts) {
        pass.note_part(image.position, part);
        if (part.doubt == Doubt::copy && pass.differs) {
            doubt(pass, image, part, Doubt::copy);
        } else {
            part.doubt = Doubt::none;
        }
    }
    image.serial = pass.progress++;
    pass.note_image(image.position);
    pass.open.insert(std::move(node));
}

void Group::begin_pass(const Packet& cause) {
    const Cut cut = cut_before(cause);
    const std::uint16_t stream = cause.part.frame->stream;
    const auto is_after_cut = [&](const ImagePart& part) {
        return part.frame->stream == stream && part.frame->number >= cut.first;
    };
    // Images that went on trial before the cut only because they were late belong to the old pass.
    const auto is_late = [&](const Image& image) {
        return image.conflicts == 0 && !image.convincing && image.position != cause.position &&
               image.serial != passes_.back().progress && image.parts.back().frame->stream == stream &&
               !is_after_cut(image.parts.back());
    };
    while (is_late(*trial_order_.front())) {
        end_trial();
    }

    const auto old = std::prev(passes_.end());
    Pass& pass = add_pass();
    pass.differs = conflicts_ != 0;
    if (pass.differs && cause.position == old->top && since_pause_ >= context_.parts) {
        pass.reused_at_once = cause.position;
    }
    pass.period = cause.part.period;
    old->closed_at = old->top;
    turns_ -= std::min(turns_, 1U);
    convincing_ = 0;
    conflicts_ = 0;

    // These keys were free in the old pass, so nothing showed that they belonged to a new one.
    for (auto each = old->open.begin(); each != old->open.end();) {
        const auto entry = each++;
        const Image& image = entry->second;
        const Image* on_trial = find_image(trial_, image.position);
        if (!image.parts.empty() && is_after_cut(image.parts.front()) && image.position != cause.position &&
            image.parts.front().frame->number < cause.part.frame->number &&
            (on_trial == nullptr || on_trial->echoes == on_trial->parts.size())) {
            adopt(old->open.extract(entry));
        }
    }

    bool before_cause = true;
    for (; !trial_order_.empty(); trial_order_.pop_front()) {
        before_cause &= trial_order_.front()->position != cause.position;
        Images::node_type node = trial_.extract(trial_order_.front()->position);
        Image& image = node.mapped();
        Image* const held = find_image(old->open, image.position);
        const bool is_spare =
            pass.open.contains(image.position) ||
            (before_cause && image.position > cause.position && image.conflicts == 0 && !image.convincing);
        for (std::size_t at = image.parts.size(); at-- > 0;) {
            const ImagePart& part = image.parts[at];
            const bool is_old = part.frame->stream == stream ? !is_after_cut(part) : !came_last(part);
            const bool repeats_new = part.doubt == Doubt::copy && held != nullptr &&
                                     held->present.has(part.index) && is_after_cut(held->part(part.index));
            if (part.doubt == Doubt::copy && (is_spare || repeats_new || (pass.differs && is_old))) {
                release(image.remove(part.index), ReleaseReason::repeated);
            }
        }
        adopt(std::move(node));
    }

    for (auto& [position, image] : old->open) {
        mark_doubts(*old, image, cause, cut);
        if (cut.is_clear || (position < cause.position && !pass.open.contains(position))) {
            move_leading_parts(image, pass);
        }
        // If one key repeats endlessly, each image would otherwise fill its hole from the next.
        Image* before = old != passes_.begin() ? find_image(std::prev(old)->open, position) : nullptr;
        if (before != nullptr && std::ranges::count(before->parts, Doubt::leading, &ImagePart::doubt) != 0) {
            move_leading_parts(image, pass);
            move_leading_parts(*before, *old);
        }
    }
    drop_empty_passes();
}

/// Resolves the oldest image on trial, which has not begun a pass.
void Group::end_trial() {
    Image& image = *trial_order_.front();
    trial_order_.pop_front();
    convincing_ -= image.convincing ? 1 : 0;
    conflicts_ -= image.conflicts;
    Pass& pass = passes_.back();
    const PartSet* earlier = earlier_parts(image.position);
    Image* const waiting = find_image(pass.open, image.position);
    Images::node_type node = trial_.extract(image.position);
    if (earlier == nullptr && !pass.history.has_forgotten(image.position) && image.conflicts == 0) {
        // The image was overtaken, but its key is still free. Send it out of order instead of losing it.
        pass.open.insert(std::move(node));
        return;
    }
    for (std::size_t at = image.parts.size(); at-- > 0;) {
        const ImagePart part = image.parts[at];
        const bool was_missing = image.conflicts == 0 && earlier != nullptr && !earlier->has(part.index);
        if (part.doubt == Doubt::copy) {
            release(image.remove(part.index), ReleaseReason::repeated);
        } else if (was_missing && waiting == nullptr) {
            release(image.remove(part.index), ReleaseReason::late);
        } else if (was_missing && pass.progress > image.serial) {
            // The pass continued, so this part only looked far behind because of a stray key.
            waiting->add(image.remove(part.index));
            pass.reach[part.index] = {image.position, part.period, true};
        }
    }
    if (!image.parts.empty()) {
        loose_.push_back(image);
    }
    context_.spare.push_back(std::move(node));
}

}  // namespace weir::devices
