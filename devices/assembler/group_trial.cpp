// The part of Group that decides whether packets for used places begin a new pass.

#include "devices/assembler/group.h"

namespace weir {
namespace {

/// Copies that a network makes are of keys this near the highest, and a restart goes further back.
constexpr Position recent = 16;
/// What a sign of two senders adds to Group::turns_. A second sign within a few passes is proof.
constexpr unsigned turn_weight = 4;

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
    const Kept* holder = is_used && waiting != nullptr ? waiting->part(part.index).frame : nullptr;
    const bool is_copy =
        is_used && (holder != nullptr ? same_bytes(*holder, *part.frame) : equals_earlier(part));
    const Pass::Reach& reach = pass.reach[part.index];
    const bool is_conflict = !is_copy && (is_used || (reach.seen && part.period > reach.period));

    Image* image = find_image(trial_, packet.position);
    if (image != nullptr && image->present.has(part.index)) {
        const ImagePart& rival = image->part(part.index);
        if (rival.doubt == Doubt::copy) {
            release(image->remove(part.index), Use::repeated);
            --image->echoes;
        } else if (is_copy || same_bytes(*rival.frame, *part.frame)) {
            release(part, Use::repeated);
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
    }
    if (!image->convincing && is_convincing(*image, earlier)) {
        image->convincing = true;
        ++convincing_;
    }

    // One packet for an older image may be garbled. One for the latest image leaves no time to find out.
    const bool is_latest = packet.position >= (reach.seen ? reach.position : pass.top);
    const bool differs = conflicts_ > 1 || (is_conflict && is_latest) ||
                         (image->conflicts != 0 && image->parts.size() > image->echoes + 1);
    const bool came_again = is_complete(*image) && is_used && !image->stale;
    if (differs || came_again || convincing_ == 2) {
        begin_pass(packet);
    }
    return true;
}

/// Two senders that take turns begin a pass at each turn, and each time go on where the pass before stopped.
void Group::watch_for_turns(const Image& earlier, const Packet& packet) {
    const std::uint32_t index = packet.part.index;
    const Image* before =
        passes_.size() > 1 ? find_image(std::next(passes_.rbegin())->open, packet.position) : nullptr;
    if (before != nullptr && before->highest < index && earlier.parts.front().index != index) {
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

/// Finds the parts of an old image that look like the first packets of the pass that `cause` begins: they
/// filled holes just before it, and lead up to it in order.
void Group::find_leading_parts(Pass& old, Image& image, const Packet& cause) {
    const auto leads = [&](const ImagePart& part) {
        return part.frame->stream == cause.part.frame->stream && came_last(part) &&
               std::pair(image.position, part.index) < std::pair(cause.position, cause.part.index);
    };
    const bool is_settled =
        old.progress - image.doubt_serial >= going_on ||
        (is_complete(image) && cause.part.frame->taken - image.doubted >= context_.grace());
    bool all_lead = true;
    std::optional<std::uint32_t> previous;
    for (const ImagePart& part : image.parts) {
        if (part.doubt == Doubt::out_of_order) {
            all_lead &= leads(part) && previous < part.index;
            previous = part.index;
        }
    }
    disorderly_ |= !all_lead;
    for (ImagePart& part : image.parts) {
        if (is_settled || part.doubt == Doubt::copy) {
            part.doubt = Doubt::none;
        } else if (all_lead && part.doubt == Doubt::out_of_order) {
            part.doubt = Doubt::leading;
        }
    }
    image.doubted = is_settled ? never : image.doubted;
}

void Group::move_leading_parts(Image& image, Pass& next) {
    for (std::size_t at = image.parts.size(); at-- > 0;) {
        ImagePart part = image.parts[at];
        Image* target = find_image(next.open, image.position);
        if (part.doubt == Doubt::leading && (target == nullptr || !target->present.has(part.index))) {
            image.remove(part.index);
            part.doubt = Doubt::none;
            (target != nullptr ? *target : open_in(next, image.position, part.frame->taken)).add(part);
        }
    }
}

void Group::begin_pass(const Packet& cause) {
    const auto old = std::prev(passes_.end());
    Pass& pass = add_pass();
    pass.differs = conflicts_ != 0;
    pass.period = cause.part.period;
    old->closed_at = old->top;
    turns_ -= std::min(turns_, 1U);
    convincing_ = 0;
    conflicts_ = 0;

    for (; !trial_order_.empty(); trial_order_.pop_front()) {
        Images::node_type node = trial_.extract(trial_order_.front()->position);
        Image& image = node.mapped();
        const bool is_beyond = image.position > cause.position && image.conflicts == 0 && !image.convincing;
        for (std::size_t at = image.parts.size(); at-- > 0;) {
            ImagePart& part = image.parts[at];
            if (part.doubt == Doubt::copy && (is_beyond || (pass.differs && !came_last(part)))) {
                release(image.remove(part.index), Use::repeated);
                continue;
            }
            pass.note_part(image.position, part);
            if (part.doubt == Doubt::copy && pass.differs) {
                doubt(pass, image, part, Doubt::copy);
            } else {
                part.doubt = Doubt::none;
            }
        }
        if (image.parts.empty()) {
            context_.spare.push_back(std::move(node));
        } else {
            image.serial = pass.progress++;
            pass.note_image(image.position);
            pass.open.insert(std::move(node));
        }
    }

    for (auto& [position, image] : old->open) {
        if (image.doubted == never) {
            continue;
        }
        find_leading_parts(*old, image, cause);
        // When one key comes over and over, each image would fill its hole from the next, without end.
        Image* before = old != passes_.begin() ? find_image(std::prev(old)->open, position) : nullptr;
        if (!disorderly_ && before != nullptr &&
            std::ranges::count(before->parts, Doubt::leading, &ImagePart::doubt) != 0) {
            move_leading_parts(image, pass);
            move_leading_parts(*before, *old);
        }
    }
    drop_empty_passes();
}

/// Decides the oldest image on trial, which has begun no pass.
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
        // It was overtaken, but its key is still free: better out of order than lost.
        pass.open.insert(std::move(node));
        return;
    }
    for (std::size_t at = image.parts.size(); at-- > 0;) {
        const ImagePart part = image.parts[at];
        const bool was_missing = image.conflicts == 0 && earlier != nullptr && !earlier->has(part.index);
        if (part.doubt == Doubt::copy) {
            release(image.remove(part.index), Use::repeated);
        } else if (was_missing && waiting == nullptr) {
            release(image.remove(part.index), Use::late);
        } else if (was_missing && pass.progress > image.serial) {
            // The pass went on, so what made this part look far behind was a stray key.
            waiting->add(image.remove(part.index));
            pass.reach[part.index] = {image.position, part.period, true};
        }
    }
    if (!image.parts.empty()) {
        loose_.push_back(image);
    }
    context_.spare.push_back(std::move(node));
}

}  // namespace weir
