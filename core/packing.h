#pragma once

#include <vector>

#include "core/bytes.h"
#include "core/error.h"

namespace weir {

/// Lays values and lists of them end to end, as a checkpoint's record. Throws Error when out of room.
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

}  // namespace weir
