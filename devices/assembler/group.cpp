#include "devices/assembler/group.h"

namespace weir {
namespace {

/// How long a complete image waits for a lower key of which nothing has come.
constexpr Duration grace = 200ms;
/// A part that falls back by more keys than this has restarted, as a format's `sequence` does.
constexpr Position furthest_back = 1024;
/// Copies that a network makes are of keys this near the highest, and a restart goes further back.
constexpr Position recent = 16;
/// So many new keys show that a pass goes on, even with packets out of order.
constexpr std::uint64_t going_on = 4;
/// An image with the highest key that is older than the lowest by so many images has a stray key.
constexpr std::uint64_t stray_age = 1024;

Position distance(Position one, Position other) {
    return one < other ? other - one : one - other;
}

/// The entries of a history, so that it saves to a few KiB at most.
std::size_t history_limit(std::uint32_t parts) {
    return std::clamp<std::size_t>(16384 / parts, 2, 32);
}

/// Most packets are for the highest key or a new one, which need no search.
Images::iterator find_image(Images& images, Position position) {
    if (images.empty()) {
        return images.end();
    }
    const auto last = std::prev(images.end());
    if (position < last->first) {
        return images.find(position);
    }
    return position == last->first ? last : images.end();
}

void include(Image& image, const ImagePart& part) {
    image.parts.push_back(part);
    image.present.add(part.index);
}

}  // namespace

Position Group::position_of(std::uint64_t key) const {
    const Pass& pass = passes_.back();
    if (pass.opened == 0) {
        return key;
    }
    const std::uint64_t last = context_.last_key;
    const std::uint64_t ahead = (key - static_cast<std::uint64_t>(pass.top)) & last;
    return pass.top + ahead - (ahead > last / 2 + 1 ? Position{last} + 1 : 0);
}

bool Group::has_left_behind(const Pass& pass, const Packet& packet) const {
    if (pass.reach.empty()) {
        return false;
    }
    const Reach& reach = pass.reach[packet.part.index];
    return reach.seen && packet.position <= reach.position &&
           (packet.part.period > reach.period ||
            (dense_ && reach.position - packet.position > furthest_back));
}

/// The image of the pass before the current one that the packet belongs to, if any.
Image* Group::straggler_of(const Packet& packet) {
    if (passes_.size() < 2) {
        return nullptr;
    }
    Pass& old = *std::next(passes_.rbegin());
    const auto found = old.open.find(packet.position);
    const std::uint32_t index = packet.part.index;
    if (found == old.open.end() || found->second.present.has(index) || has_left_behind(old, packet)) {
        return nullptr;
    }
    const Reach& before = old.reach[index];
    const Reach& after = passes_.back().reach[index];
    const bool belongs = !after.seen || packet.part.period < after.period ||
                         (before.seen && distance(packet.position, before.position) <
                                             distance(packet.position, after.position));
    return belongs ? &found->second : nullptr;
}

Image& Group::open(Images& images, const Packet& packet) {
    Image* image = nullptr;
    if (context_.spare.empty()) {
        image = &images.try_emplace(images.end(), packet.position)->second;
    } else {
        context_.spare.back().key() = packet.position;
        image = &images.insert(images.end(), std::move(context_.spare.back()))->second;
        context_.spare.pop_back();
    }
    image->position = packet.position;
    image->parts.clear();
    image->present.reset(context_.parts);
    image->opened = packet.part.frame->taken;
    image->serial = passes_.back().opened;
    image->echoes = 0;
    image->convincing = false;
    return *image;
}

void Group::count_opening(Pass& pass, Image& image) {
    dense_ |= pass.opened != 0 && distance(image.position, pass.top) == 1;
    pass.top = pass.opened == 0 ? image.position : std::max(pass.top, image.position);
    pass.bottom = pass.opened == 0 ? image.position : std::min(pass.bottom, image.position);
    pass.reach.resize(context_.parts);
    image.serial = pass.opened++;
}

void Group::advance(Pass& pass, Position position, const ImagePart& part) {
    Reach& reach = pass.reach[part.index];
    if (!reach.seen || position > reach.position) {
        reach = {position, part.period, true};
    }
}

/// Returns whether the packet is the image's first or last.
bool Group::put(Pass& pass, Image& image, const Packet& packet) const {
    include(image, packet.part);
    advance(pass, packet.position, packet.part);
    return image.parts.size() == 1 || is_complete(image);
}

bool Group::add(std::uint64_t key, const ImagePart& part) {
    const Packet packet{position_of(key), part};
    if (Image* image = straggler_of(packet)) {
        return put(*std::next(passes_.rbegin()), *image, packet);
    }
    Pass& pass = passes_.back();
    const auto found = find_image(pass.open, packet.position);
    if (has_left_behind(pass, packet)) {
        put_on_trial(packet);
        return true;
    }
    if (found != pass.open.end()) {
        Image& image = found->second;
        if (!image.present.has(part.index)) {
            return put(pass, image, packet);
        }
        if (!is_complete(image) && packet.position + 1 >= pass.top) {
            // No board starts again in the middle of its latest image.
            context_.host.release(*part.frame, Use::repeated);
            return false;
        }
    } else if ((pass.history.empty() || packet.position > pass.history.last()) &&
               !trial_.contains(packet.position)) {
        Image& image = open(pass.open, packet);
        count_opening(pass, image);
        // Here and not in decide(), so that the outcome does not depend on how the input is cut into batches.
        while (!trial_.empty() && pass.opened - trial_order_.front()->serial >= going_on) {
            end_trial();
        }
        return put(pass, image, packet);
    }
    put_on_trial(packet);
    return true;
}

const PartSet* Group::earlier_parts(Position position) const {
    const Pass& pass = passes_.back();
    const auto found = pass.open.find(position);
    return found != pass.open.end() ? &found->second.present : pass.history.find(position);
}

void Group::put_on_trial(const Packet& packet) {
    const auto found = trial_.find(packet.position);
    if (found != trial_.end() && found->second.present.has(packet.part.index)) {
        if (is_complete(found->second) && passes_.back().opened == 1) {
            // A loop over a single image has no second key to show.
            begin_pass();
        } else {
            context_.host.release(*packet.part.frame, Use::repeated);
            return;
        }
    }
    const bool is_new = !trial_.contains(packet.position);
    Image& image = is_new ? open(trial_, packet) : found->second;
    if (is_new) {
        trial_order_.push_back(&image);
    }
    include(image, packet.part);

    const PartSet* earlier = earlier_parts(packet.position);
    image.echoes += earlier == nullptr || earlier->has(packet.part.index) ? 1 : 0;
    if (!image.convincing && is_convincing(image, earlier)) {
        image.convincing = true;
        if (++convincing_ == 2) {
            begin_pass();
        }
    }
}

bool Group::is_convincing(const Image& image, const PartSet* earlier) const {
    const Pass& pass = passes_.back();
    const Position back = pass.top - image.position;
    if (back <= recent && image.position - pass.bottom > std::max<Position>(back, 1)) {
        return false;
    }
    const std::size_t known = earlier == nullptr ? context_.parts : earlier->count();
    return is_complete(image) || image.echoes > std::max<std::size_t>(known / 2, 1);
}

/// Whether an image on trial, after which no new key came, is a pass of its own.
bool Group::stands_alone(const Image& image) const {
    const PartSet* earlier = earlier_parts(image.position);
    return image.convincing && image.serial == passes_.back().opened &&
           (is_complete(image) || (earlier != nullptr && *earlier == image.present));
}

void Group::begin_pass() {
    if (passes_.back().open.empty()) {
        passes_.pop_back();
    }
    Pass& pass = passes_.emplace_back();
    pass.open.swap(trial_);
    convincing_ = 0;
    for (; !trial_order_.empty(); trial_order_.pop_front()) {
        Image& image = *trial_order_.front();
        count_opening(pass, image);
        for (const ImagePart& part : image.parts) {
            advance(pass, image.position, part);
        }
    }
}

/// Decides the oldest image on trial, which no second one has confirmed.
void Group::end_trial() {
    Image& image = *trial_order_.front();
    trial_order_.pop_front();
    convincing_ -= image.convincing ? 1 : 0;
    Pass& pass = passes_.back();
    const PartSet* earlier = earlier_parts(image.position);
    Images::node_type node = trial_.extract(image.position);
    if (earlier == nullptr && !pass.history.has_forgotten(image.position)) {
        // It was overtaken, but its key is still free: better out of order than lost.
        pass.reach.resize(context_.parts);
        pass.open.insert(std::move(node));
        return;
    }
    const auto waiting = pass.opened > image.serial ? pass.open.find(image.position) : pass.open.end();
    for (const ImagePart& part : image.parts) {
        const bool is_copy = earlier != nullptr && earlier->has(part.index);
        if (is_copy || waiting == pass.open.end()) {
            context_.host.release(*part.frame, is_copy ? Use::repeated : Use::late);
        } else {
            // The pass went on, so what made this part look far behind was a stray key.
            include(waiting->second, part);
            pass.reach[part.index] = {image.position, part.period, true};
        }
    }
    context_.spare.push_back(std::move(node));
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
        return head.opened + context_.timeout;
    }
    const bool follows = !pass.history.empty() && head.position <= pass.history.last() + 1;
    return head.opened + (follows ? Duration{} : std::min(grace, context_.timeout));
}

/// A stray key far ahead never becomes the lowest, so it leaves out of turn.
Instant Group::tail_due() const {
    const Images& open = passes_.front().open;
    return open.empty() ? never : open.rbegin()->second.opened + 2 * context_.timeout;
}

Instant Group::due() const {
    return std::min({trial_due(), head_due(), tail_due()});
}

Image* Group::decide(Instant time, const Kept* oldest) {
    Images& open = passes_.front().open;
    const bool trial_first =
        !trial_.empty() && (oldest != nullptr ? trial_order_.front()->parts[0].frame == oldest
                                              : trial_due() <= std::min(head_due(), tail_due()));
    if (trial_first || open.empty()) {
        if (stands_alone(*trial_order_.front())) {
            begin_pass();
        } else {
            end_trial();
        }
        return nullptr;
    }
    Image& head = open.begin()->second;
    Image& tail = open.rbegin()->second;
    if (oldest != nullptr) {
        return tail.parts[0].frame == oldest && head.serial > tail.serial + stray_age ? &tail : &head;
    }
    return head_due() <= time ? &head : &tail;
}

void Group::sent(const Image& image) {
    Pass& pass = passes_.front();
    const bool in_turn = image.position == pass.open.begin()->first;
    if (in_turn) {
        pass.history.add(image.position, image.present, history_limit(context_.parts));
    }
    context_.spare.push_back(pass.open.extract(image.position));
    if (!in_turn) {
        pass.top = pass.open.rbegin()->first;
        std::ranges::fill(pass.reach, Reach{});
    } else if (pass.open.empty() && passes_.size() > 1) {
        passes_.pop_front();
    }
}

void Group::save(Packer& state) const {
    state.put(dense_);
    passes_.front().history.save(state);
}

void Group::restore(Unpacker& state) {
    dense_ = state.get<bool>();
    Pass& pass = passes_.front();
    pass.history.restore(state);
    if (!pass.history.empty()) {
        pass.bottom = pass.history.first();
        pass.top = pass.history.last();
        pass.opened = pass.bottom == pass.top ? 1 : 2;
    }
}

}  // namespace weir
