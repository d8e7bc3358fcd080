#pragma once

#include <array>
#include <bit>
#include <numeric>
#include <vector>

#include "runtime/holding_stage.h"

namespace weir::devices {

/// The start of an assembled frame. The `per` values follow it, and then the mask.
struct ImageHead {
    std::array<char, 4> magic = {'W', 'I', 'M', 'G'};
    std::uint32_t length = 0;
    std::uint64_t key = 0;
    std::uint32_t parts = 0;
    std::uint32_t present = 0;
    std::uint64_t time = 0;
};
static_assert(sizeof(ImageHead) == 32 && offsetof(ImageHead, key) == 8 && offsetof(ImageHead, time) == 24);

/// One bit for each part.
class PartSet {
public:
    void reset(std::size_t parts) { words_.assign((parts + 63) / 64, 0); }
    bool has(std::uint32_t part) const { return (words_[part / 64] >> (part % 64) & 1U) != 0; }
    void add(std::uint32_t part) { words_[part / 64] |= std::uint64_t{1} << (part % 64); }
    void remove(std::uint32_t part) { words_[part / 64] &= ~(std::uint64_t{1} << (part % 64)); }
    std::size_t count() const {
        return std::transform_reduce(words_.begin(), words_.end(), std::size_t{0}, std::plus(),
                                     std::popcount<std::uint64_t>);
    }

    void save(Packer& state) const { state.put_list(words_); }
    void restore(Unpacker& state) { words_ = state.get_list<std::uint64_t>(); }
    bool operator==(const PartSet&) const = default;

private:
    std::vector<std::uint64_t> words_;
};

/// Why a packet may belong to another acquisition than the image that holds it.
enum class Doubt : std::uint8_t {
    none,
    /// The packet filled a hole out of order, so it may belong to the next acquisition.
    out_of_order,
    /// As above, and the next acquisition continued from it.
    leading,
    /// The packet equals the previous one for its place, so it may be a network duplicate.
    copy,
};

/// A packet that is valid as a part of an image.
struct ImagePart {
    const runtime::HeldFrame* frame = nullptr;
    ByteView payload;
    /// The value of the format's `restarts_with` field, or 0.
    std::uint64_t period = 0;
    std::uint32_t index = 0;
    /// Whether the packet is itself an image with missing parts.
    bool has_holes = false;
    Doubt doubt = Doubt::none;
};

bool same_bytes(const runtime::HeldFrame& one, const runtime::HeldFrame& other);

/// The layout of an image, derived from the options and the upstream formats.
class ImagePlan {
public:
    /// Throws UsageError, with the place, for options that cannot work.
    ImagePlan(const Value& options, std::span<const runtime::Upstream> upstream);

    std::uint32_t parts() const { return parts_; }
    /// The largest key, one less than a power of two.
    std::uint64_t last_key() const { return last_key_; }
    const std::vector<std::string>& per() const { return per_; }
    runtime::Product product() const;

    /// Nothing if the packet is too short, or too long for an image to take.
    std::optional<ByteView> payload(ByteView packet, const format::Format& format) const;

    /// The length of the frame that holds these parts.
    ByteCount length(std::span<const ImagePart> parts) const;
    /// Fills all of `frame`, whose size is length(). `parts` are in rising order. Returns whether the
    /// image is complete.
    bool write(ByteSpan frame, std::uint64_t key, std::uint64_t time, std::span<const std::uint64_t> per,
               std::span<const ImagePart> parts) const;

private:
    void check_fields(const Value& options, const runtime::Upstream& source);
    void read_payload(const Value& options, std::span<const runtime::Upstream> upstream);
    void read_array(const Value& options, std::span<const runtime::Upstream> upstream);
    Value describe() const;

    std::uint32_t parts_;
    std::uint64_t last_key_ = UINT64_MAX;
    std::vector<std::string> per_;
    std::optional<ByteCount> payload_offset_;
    /// The size of every part, or the largest allowed size if they vary.
    ByteCount part_size_ = 0;
    bool varies_ = false;
    /// The buffer space that one packet is known to need.
    ByteCount packet_size_ = 0;
    ByteCount element_size_ = 1;
    ByteCount mask_offset_ = 0;
    ByteCount sizes_offset_ = 0;
    ByteCount offset_ = 0;
    Value shape_;
    std::string dtype_;
    Value time_;
};

}  // namespace weir::devices
