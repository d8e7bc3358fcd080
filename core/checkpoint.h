#pragma once

#include <atomic>
#include <vector>

#include "core/bytes.h"
#include "core/error.h"

namespace weir {

/// Serialises values and lists into a checkpoint record. Throws Error when the buffer is full.
class Packer {
public:
    explicit Packer(ByteSpan out) : out_(out) {}

    template <class T>
    void put(const T& value) {
        append(bytes_of(value));
    }

    template <class T>
    void put_list(const std::vector<T>& items) {
        static_assert(std::is_trivially_copyable_v<T>);
        put(std::uint64_t{items.size()});
        append(std::as_bytes(std::span(items)));
    }

    std::size_t size() const { return size_; }
    ByteSpan rest() const { return out_.subspan(size_); }

private:
    void append(ByteView bytes) {
        if (bytes.size() > rest().size()) {
            throw Error("the device's state is too large for its checkpoint");
        }
        if (!bytes.empty()) {
            std::memcpy(rest().data(), bytes.data(), bytes.size());
        }
        size_ += bytes.size();
    }

    ByteSpan out_;
    std::size_t size_ = 0;
};

/// Reads what a Packer wrote. Throws Error when the bytes run out.
class Unpacker {
public:
    explicit Unpacker(ByteView in) : in_(in) {}

    template <class T>
    T get() {
        return load<T>(take(1, sizeof(T)));
    }

    template <class T>
    std::vector<T> get_list() {
        const auto count = get<std::uint64_t>();
        const std::byte* from = take(count, sizeof(T));
        std::vector<T> items(count);
        if (count != 0) {
            std::memcpy(items.data(), from, count * sizeof(T));
        }
        return items;
    }

    ByteView rest() const { return in_; }

private:
    const std::byte* take(std::uint64_t count, std::size_t size) {
        if (count > in_.size() / size) {
            throw Error("the device's checkpoint is cut short");
        }
        const std::byte* from = in_.data();
        in_ = in_.subspan(count * size);
        return from;
    }

    ByteView in_;
};

/// A record that a single writer replaces atomically, in memory that outlives the writer. If the writer dies
/// at any point, the restarted process finds the last complete record.
class Checkpoint {
public:
    /// `memory` must be 8-byte aligned and initially zero. A record can use just under half of it.
    explicit Checkpoint(ByteSpan memory);

    std::uint64_t commits() const { return head_->commits.load(std::memory_order_acquire); }

    /// The last record, or nothing before the first commit. For the writer only.
    ByteView last() const { return record(commits()); }

    /// Where to write the next record.
    ByteSpan spare() const { return half(commits() + 1); }

    /// Makes the first `size` bytes of spare() the record.
    void commit(std::size_t size);

    /// Copies the last record and returns its commit number. Safe while the writer is running.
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
