#include "devices/stages/assembler/image.h"

#include <fmt/core.h>

#include "core/copy.h"
#include "core/source_counts.h"
#include "devices/stages/conditions.h"
#include "format/layout.h"
#include "format/section.h"

namespace weir::devices {
namespace {

constexpr ByteCount longest_datagram = 64 * kib;
// If only a format's default bounds a packet, assume images of this size. The pool holds six of them.
constexpr ByteCount usual_image = 16 * mib;
constexpr ByteCount jumbo_packet = 9 * kib;

Value field_at(std::size_t offset, std::size_t size) {
    Value field;
    field.set("offset", offset);
    field.set("size", size);
    return field;
}

/// The `time` of an image's format, if all packets have the same kind of clock.
Value common_time(std::span<const runtime::Upstream> upstream) {
    Value common;
    for (const runtime::Upstream& source : upstream) {
        const format::Timestamp* stamp = source.format.time();
        if (stamp == nullptr) {
            return {};
        }
        Value time = field_at(offsetof(ImageHead, time), 8);
        if (!stamp->ticks.coarse) {
            // So that later stages know where it wraps.
            time.set("bits", fmt::format("0..{}", stamp->ticks.fine.width() - 1));
        }
        time.set("rate", stamp->rate);
        if (!common.is_null() && to_json(common) != to_json(time)) {
            return {};
        }
        common = time;
    }
    return common;
}

}  // namespace

bool same_bytes(const runtime::HeldFrame& one, const runtime::HeldFrame& other) {
    return one.size == other.size && std::memcmp(one.bytes().data(), other.bytes().data(), one.size) == 0;
}

ImagePlan::ImagePlan(const Value& options, std::span<const runtime::Upstream> upstream)
    : parts_(static_cast<std::uint32_t>(options["parts"].as_count())), time_(common_time(upstream)) {
    const std::string key = options["key"].as_text();
    const std::string index = options["index"].as_text();
    if (key == index) {
        options["index"].fail("'key' and 'index' must be different fields");
    }
    for (const Value& item : options["per"].items()) {
        const std::string name = item.as_text();
        if (name == key || name == index || std::ranges::count(per_, name) != 0) {
            item.fail(fmt::format("'{}' may be only once among 'key', 'index' and 'per'", name));
        }
        if (name == "key" || name == "parts" || name == "present") {
            item.fail(fmt::format("an image has a field '{}' of its own: rename the format's", name));
        }
        if (per_.size() == max_source_fields) {
            item.fail(fmt::format("'per' may have at most {} fields", max_source_fields));
        }
        per_.push_back(name);
    }
    for (const runtime::Upstream& source : upstream) {
        check_fields(options, source);
    }
    read_payload(options, upstream);
    read_array(options, upstream);

    mask_offset_ = sizeof(ImageHead) + 8 * per_.size();
    sizes_offset_ = round_up(mask_offset_ + (parts_ + 7) / 8, 4);
    offset_ = round_up(sizes_offset_ + (varies_ ? ByteCount{4} * parts_ : 0), 64);
    if (offset_ + parts_ * part_size_ > gib) {
        options["parts"].fail(fmt::format("{} parts of {}{} bytes make an image of more than 1 GiB", parts_,
                                          varies_ ? "up to " : "", part_size_));
    }
}

void ImagePlan::check_fields(const Value& options, const runtime::Upstream& source) {
    const Value& key = options["key"];
    const Value& index = options["index"];
    last_key_ = std::min(last_key_, field_of(source, key.as_text(), key.place()).largest());
    for (const Value& name : options["per"].items()) {
        field_of(source, name.as_text(), name.place());
    }
    const std::uint64_t largest = field_of(source, index.as_text(), index.place()).largest();
    const std::uint64_t step = options["step"].as_count();
    const std::uint64_t first = options["first"].as_count();
    if (first > largest || parts_ - 1 > (largest - first) / step) {
        options["parts"].fail(fmt::format(
            "no image could have {} parts from {} with a 'step' of {}: the field '{}' of '{}' ends at {}",
            parts_, first, step, index.as_text(), source.device, largest));
    }
}

void ImagePlan::read_payload(const Value& options, std::span<const runtime::Upstream> upstream) {
    const Value& given = options["payload"];
    if (!given["offset"].is_null()) {
        payload_offset_ = given["offset"].as_size();
    }
    const ByteCount stated = given["size"].is_null() ? 0 : given["size"].as_size();
    for (const runtime::Upstream& source : upstream) {
        const format::Format& format = source.format;
        const format::PayloadRule& rule = format.layout().payload;
        const bool offset_varies = !payload_offset_ && rule.field.has_value();
        const ByteCount offset = payload_offset_.value_or(
            offset_varies || rule.starts.empty() ? format.header() : rule.starts.front());
        if (offset + std::max<ByteCount>(stated, 1) > format.longest()) {
            (given.is_null() ? options : given)
                .fail(fmt::format("a 'payload' of {} bytes at offset {} does not fit the frames of '{}', "
                                  "which have at most {}",
                                  std::max<ByteCount>(stated, 1), offset, source.device, format.longest()));
        }
        const bool fixed = format.length() == format::Format::Length::fixed;
        ByteCount size = format.longest() - offset;
        if (format.length() == format::Format::Length::datagram) {
            size = std::min(size, longest_datagram);
        }
        if (!format.longest_is_stated()) {
            size = std::min(size, std::max(usual_image / parts_, jumbo_packet));
        }
        varies_ |= stated == 0 && (!fixed || offset_varies || (part_size_ != 0 && part_size_ != size));
        part_size_ = std::max(part_size_, size);
        packet_size_ = std::max(packet_size_, fixed ? format.longest() : offset + stated);
    }
    part_size_ = stated != 0 ? stated : std::max<ByteCount>(part_size_, 1);
}

void ImagePlan::read_array(const Value& options, std::span<const runtime::Upstream> upstream) {
    const bool big = !upstream.empty() && upstream[0].format.description()["byte_order"].as_text() == "big";
    const format::Dtype dtype =
        format::read_dtype(options["dtype"].is_null() ? Value("uint8") : options["dtype"],
                           big ? format::ByteOrder::big : format::ByteOrder::little);
    dtype_ = dtype.text;
    element_size_ = dtype.size;
    shape_ = options["shape"];
    if (shape_.is_null()) {
        if (varies_) {
            part_size_ = round_up(part_size_, element_size_);
        } else if (parts_ * part_size_ % element_size_ != 0) {
            options["dtype"].fail(fmt::format("{} parts of {} bytes are no whole number of '{}'", parts_,
                                              part_size_, options["dtype"].as_text()));
        } else {
            shape_.push(parts_ * part_size_ / element_size_);
        }
        return;
    }
    const ByteCount size = format::array_size(shape_, dtype);
    if (varies_ && size % parts_ == 0) {
        varies_ = false;
        part_size_ = size / parts_;
        packet_size_ += part_size_;
    }
    if (varies_) {
        shape_.fail(fmt::format("'shape' and 'dtype' make {} bytes, which {} parts cannot share equally",
                                size, parts_));
    }
    if (size != parts_ * part_size_) {
        shape_.fail(fmt::format("'shape' and 'dtype' make {} bytes, but {} parts of {} bytes are {}", size,
                                parts_, part_size_, parts_ * part_size_));
    }
}

Value ImagePlan::describe() const {
    const ByteCount longest = offset_ + parts_ * part_size_;
    Value format;
    format.set("byte_order", "little");
    format.set("header", offset_);
    format.set("max_length", longest);
    Value& magic = format.set("magic", {});
    magic.set("offset", 0U);
    magic.set("text", "WIMG");
    format.set("length", varies_ ? field_at(offsetof(ImageHead, length), 4) : Value(longest));
    Value source;
    for (std::size_t index = 0; index < per_.size(); ++index) {
        source.set(per_[index], field_at(sizeof(ImageHead) + 8 * index, 8));
    }
    format.set("source", source);
    format.set("time", time_);
    Value& fields = format.set("fields", {});
    fields.set("key", field_at(offsetof(ImageHead, key), 8));
    fields.set("parts", field_at(offsetof(ImageHead, parts), 4));
    fields.set("present", field_at(offsetof(ImageHead, present), 4));
    Value& image = format.set("image", {});
    image.set("offset", offset_);
    image.set("shape", shape_);
    image.set("dtype", dtype_);
    image.set("mask_offset", mask_offset_);
    image.set("parts", parts_);
    image.set("sizes_offset", varies_ ? Value(sizes_offset_) : Value());
    return format;
}

runtime::Product ImagePlan::product() const {
    return {
        .kind = runtime::Product::Kind::derived,
        .format = format::Format::parse(describe()),
        .longest = offset_ + parts_ * part_size_,
        .holds = parts_ * (sizeof(runtime::HeldFrame) + round_up(packet_size_, alignof(runtime::HeldFrame)))};
}

std::optional<ByteView> ImagePlan::payload(ByteView packet, const format::Format& format) const {
    const ByteCount offset = payload_offset_ ? *payload_offset_ : format.payload_start(packet);
    if (packet.size() < offset) {
        return std::nullopt;
    }
    const ByteView rest = packet.subspan(offset);
    if (varies_ ? rest.size() > part_size_ : rest.size() < part_size_) {
        return std::nullopt;
    }
    return varies_ ? rest : rest.first(part_size_);
}

ByteCount ImagePlan::length(std::span<const ImagePart> parts) const {
    if (!varies_) {
        return offset_ + parts_ * part_size_;
    }
    ByteCount largest = 0;
    for (const ImagePart& part : parts) {
        largest = std::max<ByteCount>(largest, part.payload.size());
    }
    return offset_ + parts_ * round_up(largest, element_size_);
}

bool ImagePlan::write(ByteSpan frame, std::uint64_t key, std::uint64_t time,
                      std::span<const std::uint64_t> per, std::span<const ImagePart> parts) const {
    std::byte* const start = frame.data();
    std::memset(start, 0, offset_);
    const auto present = static_cast<std::uint32_t>(std::ranges::count(parts, false, &ImagePart::has_holes));
    store(start, ImageHead{.length = static_cast<std::uint32_t>(frame.size()),
                           .key = key,
                           .parts = parts_,
                           .present = present,
                           .time = time});
    copy_bytes(std::as_bytes(per), start + sizeof(ImageHead));
    std::byte* const mask = start + mask_offset_;
    std::memset(mask, 0xff, parts_ / 8);
    if (parts_ % 8 != 0) {
        mask[parts_ / 8] = static_cast<std::byte>((1U << (parts_ % 8)) - 1);
    }
    const ByteCount stride = (frame.size() - offset_) / parts_;
    std::byte* filled = start + offset_;
    for (const ImagePart& part : parts) {
        if (!part.has_holes) {
            mask[part.index / 8] &= ~static_cast<std::byte>(1U << (part.index % 8));
        }
        if (varies_) {
            store(start + sizes_offset_ + ByteCount{4} * part.index,
                  static_cast<std::uint32_t>(part.payload.size()));
        }
        std::byte* const place = start + offset_ + part.index * stride;
        std::fill(filled, place, std::byte{0});
        filled = std::copy(part.payload.begin(), part.payload.end(), place);
    }
    std::fill(filled, start + frame.size(), std::byte{0});
    return present == parts_;
}

}  // namespace weir::devices
