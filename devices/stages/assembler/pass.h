#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "devices/stages/assembler/image.h"

namespace weir::devices {

/// A key extended by its wrap count, so that positions compare as plain numbers. The low bits are the key.
using Position = __int128;

/// Which images have been sent, and with which parts. Consecutive images with the same parts share an entry,
/// and only the latest entries are remembered.
class History {
public:
    bool empty() const { return runs_.empty(); }
    /// The lowest and the highest position that were sent. There must be one.
    Position first() const { return first_; }
    Position last() const { return runs_.back().last; }

    /// The parts that the image had. Null if it was not sent, or is forgotten.
    const PartSet* find(Position position) const {
        const auto run = std::ranges::lower_bound(runs_, position, {}, &Run::last);
        return run != runs_.end() && run->first <= position ? &run->parts : nullptr;
    }

    bool has_forgotten(Position position) const {
        return !empty() && position >= first_ && position < runs_.front().first;
    }

    /// `position` must be neither known nor forgotten. At most `limit` entries remain.
    void add(Position position, const PartSet& parts, std::size_t limit) {
        first_ = empty() ? position : std::min(first_, position);
        const auto next = std::ranges::lower_bound(runs_, position, {}, &Run::last);
        if (next != runs_.begin() && next[-1].last + 1 == position && next[-1].parts == parts) {
            next[-1].last = position;
        } else if (runs_.size() < limit) {
            runs_.insert(next, {position, position, parts});
        } else if (next != runs_.begin()) {
            // Replace the oldest entry, and reuse its memory.
            Run& run = *std::rotate(runs_.begin(), runs_.begin() + 1, next);
            run.first = position;
            run.last = position;
            run.parts = parts;
        }
    }

    void save(Packer& state) const {
        state.put(first_);
        state.put(runs_.size());
        for (const Run& run : runs_) {
            state.put(run.first);
            state.put(run.last);
            run.parts.save(state);
        }
    }

    void restore(Unpacker& state) {
        first_ = state.get<Position>();
        runs_.resize(state.get<std::size_t>());
        for (Run& run : runs_) {
            run.first = state.get<Position>();
            run.last = state.get<Position>();
            run.parts.restore(state);
        }
    }

private:
    struct Run {
        Position first = 0;
        Position last = 0;
        PartSet parts;
    };

    Position first_ = 0;
    std::vector<Run> runs_;
};

/// This many new keys show that a pass is continuing, even with packets out of order.
inline constexpr std::uint64_t going_on = 4;

/// The packets of one key that have come so far.
struct Image {
    /// Empties the image without freeing its memory.
    void reset(Position at, std::uint32_t size, Instant time) {
        position = at;
        parts.clear();
        present.reset(size);
        highest = 0;
        opened = time;
        doubted = never;
        echoes = 0;
        conflicts = 0;
        convincing = false;
        stale = false;
    }

    void add(const ImagePart& part) {
        parts.push_back(part);
        present.add(part.index);
        highest = std::max(highest, part.index);
    }

    /// The part must be present.
    ImagePart& part(std::uint32_t index) {
        // Parts mostly come in order and without a hole.
        return index < parts.size() && parts[index].index == index
                   ? parts[index]
                   : *std::ranges::find(parts, index, &ImagePart::index);
    }

    ImagePart remove(std::uint32_t index) {
        const ImagePart* const place = &part(index);
        const ImagePart removed = *place;
        parts.erase(parts.begin() + (place - parts.data()));
        present.remove(index);
        return removed;
    }

    bool has_stream(std::uint16_t stream) const {
        return std::ranges::any_of(parts,
                                   [&](const ImagePart& each) { return each.frame->stream == stream; });
    }

    Position position = 0;
    /// In the order taken.
    std::vector<ImagePart> parts;
    PartSet present;
    std::uint32_t highest = 0;
    Instant opened;
    /// Its pass's `progress` when it was opened.
    std::uint64_t serial = 0;

    /// When the latest part with a Doubt came, and its pass's `progress` then. `never` if none has one.
    Instant doubted = never;
    std::uint64_t doubt_serial = 0;

    /// The remaining fields are for an image on trial. `echoes` counts the parts that duplicate the earlier
    /// image of this key, and `conflicts` those that contradict it.
    std::uint32_t echoes = 0;
    std::uint32_t conflicts = 0;
    /// It has enough echoes to look like a new use of the key.
    bool convincing = false;
    /// The earlier image grew after this one was opened, so the duplicates came from the network.
    bool stale = false;
};

using Images = std::map<Position, Image>;

/// Null if there is none. Most packets are for the highest key or a new one, which need no search.
template <class Map>
auto find_image(Map& images, Position position) -> decltype(&images.begin()->second) {
    if (images.empty() || position > images.rbegin()->first) {
        return nullptr;
    }
    const auto found = position == images.rbegin()->first ? std::prev(images.end()) : images.find(position);
    return found != images.end() ? &found->second : nullptr;
}

inline Position distance(Position one, Position other) {
    return one < other ? other - one : one - other;
}

/// One acquisition of a group: a stretch in which its keys rise.
struct Pass {
    /// The furthest position at which one part has been seen.
    struct Reach {
        Position position = 0;
        std::uint64_t period = 0;
        bool seen = false;
    };

    /// The position nearest to `top` that has this key. `last_key` is one less than a power of two.
    Position position_of(std::uint64_t key, std::uint64_t last_key) const {
        if (!used) {
            return key;
        }
        const std::uint64_t ahead = (key - static_cast<std::uint64_t>(top)) & last_key;
        return top + ahead - (ahead > last_key / 2 + 1 ? Position{last_key} + 1 : 0);
    }

    /// Whether the pass has neither sent this position nor a higher one.
    bool is_ahead(Position position) const { return history.empty() || position > history.last(); }
    bool has_stream(std::uint16_t stream) const {
        return std::ranges::find(streams, stream) != streams.end();
    }

    /// Notes an image that has been put into `open`.
    void note_image(Position position) {
        top = used ? std::max(top, position) : position;
        bottom = used ? std::min(bottom, position) : position;
        used = true;
    }

    /// Notes a part that has been put into an image.
    void note_part(Position position, const ImagePart& part) {
        Reach& known = reach[part.index];
        if (!known.seen || position > known.position) {
            known = {position, part.period, true};
        }
        if (!has_stream(part.frame->stream)) {
            streams.push_back(part.frame->stream);
        }
    }

    Images open;
    History history;
    /// One for each part.
    std::vector<Reach> reach;
    /// The streams that have contributed a packet.
    std::vector<std::uint16_t> streams;
    /// The lowest and the highest position, once it is `used`.
    Position bottom = 0;
    Position top = 0;
    bool used = false;
    /// How many images were opened by a packet that came in order.
    std::uint64_t progress = 0;
    /// Whether the pass began with bytes that differ from the previous pass.
    bool differs = false;
    /// The position at which it began, if that was the previous pass's last and no pause came between.
    std::optional<Position> reused_at_once;
    /// The `period` of the packet that began it.
    std::uint64_t period = 0;
    /// Its `top` when the next pass began.
    Position closed_at = 0;
};

}  // namespace weir::devices
