#pragma once

#include <atomic>
#include <string_view>
#include <utility>
#include <vector>

#include "core/bytes.h"

namespace weir::transport {

/// The memory behind one or more parts.
class PartOwner {
public:
    virtual ~PartOwner() = default;

    void hold() { holders_.fetch_add(1, std::memory_order_relaxed); }
    void let_go() {
        if (holders_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
            released();
        }
    }

protected:
    /// Called when the last part is destroyed: on any thread, and perhaps after its socket has closed.
    virtual void released() = 0;

private:
    std::atomic<std::uint32_t> holders_{0};
};

/// One part of a message. A copy shares the memory.
class Part {
public:
    Part() = default;
    /// A part without an owner borrows its bytes for one call. To hold it for longer, call kept().
    explicit Part(ByteView bytes, PartOwner* owner = nullptr) : bytes_(bytes), owner_(owner) {
        if (owner_ != nullptr) {
            owner_->hold();
        }
    }
    Part(const Part& other) : Part(other.bytes_, other.owner_) {}
    Part(Part&& other) noexcept
        : bytes_(std::exchange(other.bytes_, {})), owner_(std::exchange(other.owner_, nullptr)) {}
    Part& operator=(Part other) noexcept {
        std::swap(bytes_, other.bytes_);
        std::swap(owner_, other.owner_);
        return *this;
    }
    ~Part() {
        if (owner_ != nullptr) {
            owner_->let_go();
        }
    }

    /// Private memory, not yet filled.
    static Part on_heap(std::size_t size);
    static Part copy_of(ByteView bytes);
    static Part copy_of(std::string_view text) { return copy_of(std::as_bytes(std::span(text))); }

    ByteView bytes() const { return bytes_; }
    std::string_view text() const { return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()}; }
    std::size_t size() const { return bytes_.size(); }
    /// Only for a part that this process has made, and has not yet sent.
    ByteSpan writable() const { return {const_cast<std::byte*>(bytes_.data()), bytes_.size()}; }

    PartOwner* owner() const { return owner_; }
    /// Returns this part, or a copy if its bytes are borrowed.
    Part kept() const { return owner_ != nullptr || bytes_.empty() ? *this : copy_of(bytes_); }

private:
    ByteView bytes_;
    PartOwner* owner_ = nullptr;
};

/// One or more parts, which arrive together or not at all.
struct Message {
    std::vector<Part> parts;
    /// For a received message, a number above 0 that names the sending socket and the connection.
    /// Messages with the same number arrive in order.
    std::uint64_t publication = 0;

    ByteCount bytes() const {
        ByteCount sum = 0;
        for (const Part& part : parts) {
            sum += part.size();
        }
        return sum;
    }
};

}  // namespace weir::transport
