// The part of Group that says which image goes out next, and when.

#include "devices/stages/assembler/group.h"

namespace weir::devices {
namespace {

/// The image with the highest key has a stray key if it was opened this many images before the lowest.
constexpr std::uint64_t stray_age = 1024;

/// Limits the entries of a history, so that its saved state is a few KiB at most.
std::size_t history_limit(std::uint32_t parts) {
    return std::clamp<std::size_t>(16384 / parts, 2, 32);
}

/// Whether the part may be one that the next image of its key lacks.
bool is_disputed(const ImagePart& part, const Image* successor) {
    return (part.doubt == Doubt::leading || part.doubt == Doubt::out_of_order) && successor != nullptr &&
           !successor->present.has(part.index);
}

/// A hash of the order in which the parts came. It is never 0.
std::uint64_t order_of(const Image& image) {
    std::uint64_t order = 0;
    for (const ImagePart& part : image.parts) {
        order = order * 65599 + part.index;
    }
    return order * 2 + 1;
}

}  // namespace

/// The next use of the key of an image of the first pass, as far as it is known.
const Image* Group::successor_of(const Image& image) const {
    if (passes_.size() > 1) {
        return find_image(std::next(passes_.begin())->open, image.position);
    }
    const Image* on_trial = find_image(trial_, image.position);
    return on_trial != nullptr && on_trial->conflicts != 0 ? on_trial : nullptr;
}

/// Removes the parts that may not belong to an image that is due.
void Group::settle_doubts(Image& image) {
    if (std::exchange(image.doubted, never) == never) {
        return;
    }
    if (passes_.size() > 1) {
        move_leading_parts(image, *std::next(passes_.begin()));
    }
    const Image* successor = successor_of(image);
    const bool all_copies =
        !is_complete(image) &&
        std::ranges::all_of(image.parts, [](const ImagePart& part) { return part.doubt == Doubt::copy; });
    Image* loose = nullptr;
    for (std::size_t at = image.parts.size(); at-- > 0;) {
        const ImagePart part = image.parts[at];
        if (all_copies) {
            release(image.remove(part.index), ReleaseReason::repeated);
        } else if (is_disputed(part, successor)) {
            if (loose == nullptr) {
                loose = &loose_.emplace_back();
                loose->reset(image.position, context_.parts, image.opened);
            }
            loose->add(image.remove(part.index));
        }
    }
}

/// Where a key is reused at once, only the order of a sender's packets says which use each belongs to. So an
/// image on either side of that restart is not complete if its parts came far out of their usual order.
void Group::split_if_unproven(Image& image) {
    if (!is_complete(image)) {
        return;
    }
    const std::uint64_t usual = std::exchange(sent_order_, order_of(image));
    const auto is_at_restart = [&](const Pass& pass) { return pass.reused_at_once == image.position; };
    if (usual == 0 || usual == sent_order_ ||
        std::none_of(passes_.begin(), std::next(passes_.begin(), passes_.size() > 1 ? 2 : 1),
                     is_at_restart)) {
        return;
    }
    bool is_far = false;
    for (std::size_t at = 0; at < image.parts.size(); ++at) {
        if (context_.sender_of(*image.parts[at].frame) != context_.sender_of(*image.parts[0].frame)) {
            return;
        }
        is_far |= distance(at, rank_of(image.parts[at].index)) >= std::max(context_.parts / 2, 2U);
    }
    if (is_far) {
        Image& loose = loose_.emplace_back();
        loose.reset(image.position, context_.parts, image.opened);
        loose.add(image.remove(image.parts.back().index));
    }
}

Instant Group::trial_due() const {
    return trial_.empty() ? never : trial_order_.front()->opened + context_.timeout;
}

Instant Group::head_due() const {
    const Pass& pass = passes_.front();
    if (pass.open.empty()) {
        return never;
    }
    const Image& head = pass.open.begin()->second;
    if (!is_complete(head)) {
        return head.opened + (head.parts.empty() ? Duration{} : context_.timeout);
    }
    const bool follows = !pass.history.empty() && head.position <= pass.history.last() + 1;
    const Instant due = head.opened + (follows ? Duration{} : context_.grace());
    if (head.doubted == never || pass.progress - head.doubt_serial >= going_on) {
        return due;
    }
    const Image* successor = successor_of(head);
    const bool disputed =
        std::ranges::any_of(head.parts, [&](const ImagePart& part) { return is_disputed(part, successor); });
    return std::max(due, head.doubted + (disputed ? context_.timeout : context_.grace()));
}

/// A stray key far ahead never becomes the lowest, so its image is sent out of order.
Instant Group::tail_due() const {
    const Images& open = passes_.front().open;
    return open.empty() ? never : open.rbegin()->second.opened + 2 * context_.timeout;
}

Instant Group::due() const {
    return loose_.empty() ? std::min({trial_due(), head_due(), tail_due()}) : loose_.front().opened;
}

Image* Group::decide(Instant time, const runtime::HeldFrame* oldest) {
    if (!loose_.empty()) {
        return &loose_.front();
    }
    Images& open = passes_.front().open;
    const bool trial_first =
        !trial_.empty() && (oldest != nullptr ? trial_order_.front()->parts[0].frame == oldest
                                              : trial_due() <= std::min(head_due(), tail_due()));
    if (trial_first || open.empty()) {
        const Image& first = *trial_order_.front();
        if (stands_alone(first)) {
            begin_pass({first.position, first.parts.back()});
        } else {
            end_trial();
        }
        return nullptr;
    }
    Image& head = open.begin()->second;
    Image& tail = open.rbegin()->second;
    const bool tail_first = oldest != nullptr ? !tail.parts.empty() && tail.parts[0].frame == oldest &&
                                                    head.serial > tail.serial + stray_age
                                              : head_due() > time;
    Image& image = tail_first ? tail : head;
    settle_doubts(image);
    split_if_unproven(image);
    if (!image.parts.empty()) {
        return &image;
    }
    context_.spare.push_back(open.extract(image.position));
    drop_empty_passes();
    return nullptr;
}

void Group::sent(const Image& image) {
    if (!loose_.empty() && &image == &loose_.front()) {
        loose_.pop_front();
        return;
    }
    Pass& pass = passes_.front();
    const bool in_turn = image.position == pass.open.begin()->first;
    if (in_turn) {
        pass.history.add(image.position, image.present, history_limit(context_.parts));
    }
    context_.spare.push_back(pass.open.extract(image.position));
    if (!in_turn) {
        pass.top = pass.open.rbegin()->first;
        std::ranges::fill(pass.reach, Pass::Reach{});
    }
    drop_empty_passes();
}

void Group::drop_empty_passes() {
    while (passes_.size() > 1 && passes_.front().open.empty()) {
        passes_.pop_front();
    }
}

}  // namespace weir::devices
