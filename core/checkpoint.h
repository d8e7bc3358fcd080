#pragma once

#include <atomic>
#include <vector>

#include "core/bytes.h"

namespace weir {

/// A record that its one writer replaces in a single step, in memory that outlives the writer. Whenever the
/// writer dies, its successor finds the last whole record.
class Checkpoint {
public:
    /// `memory` is 8-byte aligned and starts out zeroed. Just under half of it is the room for a record.
    explicit Checkpoint(ByteSpan memory);

    /// How many commits there have been.
    std::uint64_t commits() const { return head_->commits.load(std::memory_order_acquire); }

    /// The last record, or nothing before the first commit. For the writer only.
    ByteView last() const { return record(commits()); }

    /// Where to write the next record.
    ByteSpan spare() const { return half(commits() + 1); }

    /// Makes the first `size` bytes of spare() the record.
    void commit(std::size_t size);

    /// Copies the last record while the writer goes on, and returns the number of its commit.
    std::uint64_t read(std::vector<std::byte>& copy) const;

private:
    struct Head {
        std::atomic<std::uint64_t> commits;
        std::atomic<std::uint64_t> sizes[2];
    };

    ByteSpan half(std::uint64_t commit) const { return halves_.subspan(commit % 2 * room_, room_); }
    ByteView record(std::uint64_t commit) const;

    Head* head_;
    ByteSpan halves_;
    std::size_t room_;
};

}  // namespace weir
