#include "devices/stages/assembler/group.h"

namespace weir::devices {
namespace {

/// A part that falls back by more keys than this has restarted, as a format's `sequence` does.
constexpr Position furthest_back = 1024;
/// The limit of Group::direction_.
constexpr int most_votes = 16;

}  // namespace

Pass& Group::add_pass() {
    Pass& pass = passes_.emplace_back();
    pass.reach.resize(context_.parts);
    return pass;
}

Image& Group::open(Images& images, Position position, Instant time) {
    Image* image = nullptr;
    if (context_.spare.empty()) {
        image = &images.try_emplace(images.end(), position)->second;
    } else {
        context_.spare.back().key() = position;
        image = &images.insert(images.end(), std::move(context_.spare.back()))->second;
        context_.spare.pop_back();
    }
    image->reset(position, context_.parts, time);
    image->serial = passes_.back().progress;
    return *image;
}

Image& Group::open_in(Pass& pass, Position position, Instant time) {
    dense_ |= pass.used && distance(position, pass.top) == 1;
    pass.note_image(position);
    return open(pass.open, position, time);
}

void Group::doubt(const Pass& pass, Image& image, ImagePart& part, Doubt reason) {
    part.doubt = reason;
    image.doubted = part.frame->taken;
    image.doubt_serial = pass.progress;
}

/// Puts a packet into a free place of the current pass, opening a new image if `image` is null. Returns
/// whether due() may have changed.
bool Group::fill(Pass& pass, Image* image, Position position, const ImagePart& part) {
    const Pass::Reach& reach = pass.reach[part.index];
    bool in_order = !reach.seen || position > reach.position;
    // The test for network duplicates below must also work for boards that send their parts in any order.
    const bool grows = in_order;
    if (image != nullptr && !image->parts.empty()) {
        const std::uint32_t before = image->parts.back().index;
        if (in_order && distance(part.index, before) == 1) {
            direction_ = std::clamp(direction_ + (part.index > before ? 1 : -1), -most_votes, most_votes);
        }
        in_order &= rank_of(part.index) > rank_of(before) &&
                    (position == pass.top || part.frame->stream != ordered_stream_);
    }
    if (image == nullptr) {
        image = &open_in(pass, position, part.frame->taken);
        pass.progress += in_order ? 1 : 0;
    }
    image->add(part);
    pass.note_part(position, part);
    if (!in_order) {
        doubt(pass, *image, image->parts.back(), Doubt::out_of_order);
    } else {
        ordered_stream_ = part.frame->stream;
        ordered_number_ = part.frame->number;
    }
    if (pass.differs && pass.progress <= going_on && equals_earlier(part)) {
        doubt(pass, *image, image->parts.back(), Doubt::copy);
    }
    const bool changed = image->parts.size() == 1 || is_complete(*image) || passes_.size() > 1;
    if (Image* echo = grows ? find_image(trial_, position) : nullptr) {
        echo->stale |= echo->parts[0].frame->stream == part.frame->stream;
    }
    // End trials here and not in decide(), so that the result does not depend on how the input is batched.
    while (!trial_.empty() && pass.progress - trial_order_.front()->serial >= going_on &&
           trial_order_.front()->parts[0].frame->stream == part.frame->stream) {
        end_trial();
    }
    return changed;
}

bool Group::equals_earlier(const ImagePart& part) const {
    const runtime::HeldFrame* earlier = context_.host.earlier_like(*part.frame, context_.identify);
    return earlier != nullptr && same_bytes(*earlier, *part.frame);
}

bool Group::has_left_behind(const Pass& pass, const Packet& packet) const {
    const Pass::Reach& reach = pass.reach[packet.part.index];
    return reach.seen && packet.position <= reach.position &&
           (packet.part.period > reach.period ||
            (dense_ && reach.position - packet.position > furthest_back));
}

/// Gives the packet to a pass that is not the last, if it fits there.
bool Group::place_in_closed(std::list<Pass>::iterator pass, Packet packet, bool doubtful) {
    const Pass& next = *std::next(pass);
    Image* image = find_image(pass->open, packet.position);
    if (has_left_behind(*pass, packet) || packet.position > pass->closed_at + going_on) {
        return false;
    }
    if (image != nullptr && image->present.has(packet.part.index)) {
        const bool is_copy =
            next.differs && same_bytes(*image->part(packet.part.index).frame, *packet.part.frame);
        if (is_copy) {
            release(packet.part, ReleaseReason::repeated);
        }
        return is_copy;
    }
    if (image == nullptr && !pass->is_ahead(packet.position)) {
        const PartSet* sent = pass->history.find(packet.position);
        const bool is_late = sent != nullptr && !sent->has(packet.part.index) && !doubtful;
        if (is_late) {
            release(packet.part, ReleaseReason::late);
        }
        return is_late;
    }
    if (image == nullptr) {
        image = &open_in(*pass, packet.position, packet.part.frame->taken);
    }
    image->add(packet.part);
    pass->note_part(packet.position, packet.part);
    // Near the start of the next pass, its sender may have begun that pass and lost this pass's packet.
    if (doubtful || distance(packet.position, next.bottom) <= going_on) {
        doubt(*pass, *image, image->parts.back(), Doubt::out_of_order);
    }
    return true;
}

/// Offers older passes a packet whose readout has not reached the current one. Returns whether one took it.
bool Group::place_lagging(std::uint64_t key, const ImagePart& part) {
    auto pass = std::prev(passes_.end());
    while (pass != passes_.begin() && !pass->has_stream(part.frame->stream)) {
        --pass;
    }
    for (; std::next(pass) != passes_.end(); ++pass) {
        const Position position = pass->position_of(key, context_.last_key);
        const Pass::Reach& reach = pass->reach[part.index];
        const bool starts_again =
            reach.seen && position <= reach.position && pass->has_stream(part.frame->stream) &&
            distance(position, std::next(pass)->bottom) <= distance(position, reach.position);
        if (!starts_again && place_in_closed(pass, {position, part}, false)) {
            return true;
        }
    }
    return false;
}

/// Places the packet in the previous pass if it belongs there, and returns whether it did.
bool Group::place_straggler(std::uint64_t key, const ImagePart& part) {
    const auto old = std::prev(passes_.end(), 2);
    const Pass& pass = passes_.back();
    const Packet packet{old->position_of(key, context_.last_key), part};
    const Position position = pass.position_of(key, context_.last_key);
    const Pass::Reach& before = old->reach[part.index];
    const Pass::Reach& after = pass.reach[part.index];
    if (part.period < pass.period && before.seen && part.period >= before.period) {
        return place_in_closed(old, packet, false);
    }
    if (find_image(pass.open, position) != nullptr && (after.seen || position <= pass.bottom + 1)) {
        return false;
    }
    const bool lags = !after.seen && (!before.seen || packet.position > before.position);
    if (!lags && (position == pass.top || position == pass.top + 1 || pass.progress > going_on)) {
        return false;
    }
    if (packet.position > old->top && !pass.open.empty() && is_complete(pass.open.rbegin()->second)) {
        return false;
    }
    const bool is_nearer = distance(packet.position, before.seen ? before.position : old->top) <
                               distance(position, after.seen ? after.position : pass.bottom) &&
                           (!after.seen || position > pass.top + 1);
    // A pass begun by a garbled packet jumps to where the old pass was, and that may still have holes.
    const bool was_skipped =
        pass.top > old->top && pass.top > position && pass.progress <= going_on && position > pass.bottom &&
        !pass.open.empty() && pass.open.begin()->second.parts.size() <= 2 &&
        old->top - packet.position <= going_on && find_image(old->open, packet.position) != nullptr;
    return (is_nearer || was_skipped) && place_in_closed(old, packet, after.seen);
}

/// Gives the packet a place whose occupant turns out to belong to the previous pass. Returns whether it did.
bool Group::take_place_over(Image& image, const Packet& packet) {
    const std::uint32_t index = packet.part.index;
    const ImagePart& holder = image.part(index);
    if (same_bytes(*holder.frame, *packet.part.frame)) {
        return false;
    }
    if (holder.doubt == Doubt::copy && !is_complete(image)) {
        release(image.remove(index), ReleaseReason::repeated);
    } else {
        Image* old = previous_image(image.position);
        const bool came_early = &holder != &image.parts.front() && &holder != &image.parts.back() &&
                                rank_of((&holder)[1].index) < rank_of(index) && std::abs(direction_) > 1;
        if (!came_early || (holder.doubt != Doubt::copy && (old == nullptr || old->present.has(index)))) {
            return false;
        }
        const ImagePart early = image.remove(index);
        if (early.doubt == Doubt::copy) {
            release(early, ReleaseReason::repeated);
        } else {
            old->add(early);
        }
    }
    image.add(packet.part);
    return true;
}

bool Group::add(std::uint64_t key, const ImagePart& part) {
    const bool paused = arrival_ != 0 && part.frame->arrival >= arrival_ + board_pause;
    since_pause_ = paused ? 0 : since_pause_ + 1;
    arrival_ = part.frame->arrival;
    if (passes_.size() > 1 && (passes_.back().has_stream(part.frame->stream) ? place_straggler(key, part)
                                                                             : place_lagging(key, part))) {
        return true;
    }
    for (bool placed = false; !placed;) {
        Pass& pass = passes_.back();
        const Packet packet{pass.position_of(key, context_.last_key), part};
        Image* image = find_image(pass.open, packet.position);
        if (image != nullptr && packet.position < pass.top) {
            // The pass is beyond this key, so the parts that its image lacks went to the previous pass.
            if (Image* old = previous_image(packet.position)) {
                move_leading_parts(*old, pass);
            }
        }
        const Image* on_trial = find_image(trial_, packet.position);
        // A lagging readout may still have to fill the image whose key another readout is reusing.
        const bool joins_trial =
            on_trial != nullptr && on_trial->conflicts != 0 && on_trial->has_stream(part.frame->stream);
        if (!has_left_behind(pass, packet) && !joins_trial) {
            if (image != nullptr ? !image->present.has(part.index)
                                 : on_trial == nullptr && pass.is_ahead(packet.position)) {
                return fill(pass, image, packet.position, part);
            }
            placed = image != nullptr && take_place_over(*image, packet);
        }
        placed = placed || put_on_trial(packet);
    }
    return true;
}

void Group::list_packets(std::vector<const runtime::HeldFrame*>& packets) const {
    const auto list = [&](const Image& image) {
        std::ranges::transform(image.parts, std::back_inserter(packets), &ImagePart::frame);
    };
    std::ranges::for_each(loose_, list);
    std::ranges::for_each(trial_, list, &Images::value_type::second);
    for (const Pass& pass : passes_) {
        std::ranges::for_each(pass.open, list, &Images::value_type::second);
    }
}

void Group::save(Packer& state) const {
    state.put(dense_);
    state.put(direction_);
    passes_.front().history.save(state);
}

void Group::restore(Unpacker& state) {
    dense_ = state.get<bool>();
    direction_ = state.get<int>();
    Pass& pass = passes_.front();
    pass.history.restore(state);
    if (!pass.history.empty()) {
        pass.note_image(pass.history.first());
        pass.note_image(pass.history.last());
    }
}

}  // namespace weir::devices
