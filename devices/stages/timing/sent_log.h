#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "devices/stages/timing/epochs.h"

namespace weir::devices {

/// Identifies a slice or an event. They are sent in the order of their keys.
struct SliceKey {
    /// Its start, with the epoch's offset for sorting. Wild slices come before all others.
    Moment order = -moment_limit - 1;
    std::int64_t index = 0;
    Epoch epoch = no_epoch;

    static SliceKey of(const EpochTable& epochs, Epoch epoch, std::int64_t index, Moment width) {
        if (epoch == no_epoch) {
            return {.index = index};
        }
        const auto start =
            static_cast<Moment>(static_cast<std::uint64_t>(index) * static_cast<std::uint64_t>(width));
        return {plus(start, epochs.at(epoch).order), index, epoch};
    }

    auto operator<=>(const SliceKey&) const = default;
};

/// The slices or events sent most recently, so that a further piece of one gets the next piece number.
class SentLog {
public:
    struct Entry {
        SliceKey key;
        std::uint32_t pieces = 0;
        /// Whether every source had passed it when it was sent.
        bool whole = false;
    };

    explicit SentLog(std::size_t capacity) : capacity_(capacity) { entries_.reserve(capacity); }

    /// Null if it has not gone out, or has been forgotten.
    const Entry* find(const SliceKey& key) const {
        if (key > saved_.highest) [[likely]] {
            return nullptr;
        }
        const auto found = std::ranges::find(entries_, key, &Entry::key);
        return found == entries_.end() ? nullptr : &*found;
    }

    /// Whether the key is too old for find(). Several entries must agree, since one may have a wrong time.
    bool is_forgotten(const SliceKey& key) const {
        return key.epoch != no_epoch && saved_.dropped.pieces != 0 && key <= saved_.dropped.key &&
               key < entries_[saved_.oldest].key &&
               key < entries_[(saved_.oldest + capacity_ / 2) % capacity_].key;
    }

    /// Finds or creates the entry, which is valid until the next call. Its `pieces` is the next piece number.
    /// A forgotten slice continues from a number that no forgotten slice has used.
    Entry& open(const SliceKey& key) {
        if (const Entry* known = find(key)) {
            return entries_[static_cast<std::size_t>(known - entries_.data())];
        }
        const Entry entry{key, is_forgotten(key) ? saved_.most_pieces : 0};
        saved_.highest = std::max(saved_.highest, key);
        if (entries_.size() < capacity_) {
            return entries_.emplace_back(entry);
        }
        Entry& place = entries_[std::exchange(saved_.oldest, (saved_.oldest + 1) % capacity_)];
        saved_.dropped = std::exchange(place, entry);
        saved_.most_pieces = std::max(saved_.most_pieces, saved_.dropped.pieces);
        return place;
    }

    void save(Packer& state) const {
        state.put(saved_);
        state.put_list(entries_);
    }

    void restore(Unpacker& state) {
        saved_ = state.get<Saved>();
        entries_ = state.get_list<Entry>();
    }

private:
    struct Saved {
        SliceKey highest{.index = INT64_MAX};
        /// The entry that was forgotten last, and the most pieces of any forgotten one.
        Entry dropped;
        std::uint32_t most_pieces = 0;
        std::size_t oldest = 0;
    };

    std::size_t capacity_;
    /// A ring, once it is full.
    std::vector<Entry> entries_;
    Saved saved_;
};

}  // namespace weir::devices
