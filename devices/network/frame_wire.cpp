#include "devices/network/frame_wire.h"

#include <algorithm>

#include "core/copy.h"
#include "runtime/source.h"

namespace weir::devices::frame_wire {
namespace {

/// For a shorter run, a part of its own costs more than a copy.
constexpr ByteCount shortest_lent_run = 16 * kib;

Head head_of(const transport::Batch& batch) {
    const transport::Handle& handle = batch.handle();
    return {.kind = batch.is_note()     ? Kind::note
                    : batch.is_packed() ? Kind::packed
                                        : Kind::frames,
            .stream = batch.stream().id,
            .branch = batch.branch(),
            .first = handle.first,
            .floor = handle.floor,
            .arrival = handle.arrival,
            .count = handle.count,
            .bytes = handle.bytes,
            .length = handle.kind == transport::HandleKind::table ? 0 : handle.length,
            .codec = batch.is_packed() ? handle.stride : 0};
}

transport::Part table_of(const transport::Batch& batch) {
    if (batch.handle().kind != transport::HandleKind::table) {
        return {};
    }
    transport::Part table = transport::Part::on_heap(batch.size() * sizeof(Row));
    for (std::uint32_t index = 0; index < batch.size(); ++index) {
        store(table.writable().data() + index * sizeof(Row),
              Row{static_cast<std::uint32_t>(batch.frame(index).size()),
                  static_cast<std::uint32_t>(batch.arrival(index) - batch.handle().arrival)});
    }
    return table;
}

/// The frames, with those that touch each other joined.
std::vector<ByteView> runs_of(const transport::Batch& batch) {
    const transport::Handle& handle = batch.handle();
    if (handle.kind == transport::HandleKind::uniform && handle.stride == handle.length) {
        return {{batch.frame(0).data(), handle.bytes}};
    }
    std::vector<ByteView> runs;
    for (std::uint32_t index = 0; index < batch.size(); ++index) {
        const ByteView frame = batch.frame(index);
        if (!runs.empty() && runs.back().data() + runs.back().size() == frame.data()) {
            runs.back() = {runs.back().data(), runs.back().size() + frame.size()};
        } else {
            runs.push_back(frame);
        }
    }
    return runs;
}

void require(bool holds, const char* otherwise) {
    if (!holds) {
        throw Error(otherwise);
    }
}

}  // namespace

std::vector<transport::Part> encode(const Head& head, ByteView body) {
    return {transport::Part::copy_of(bytes_of(head)), transport::Part(), transport::Part::copy_of(body)};
}

std::vector<transport::Part> encode_stream(const transport::StreamInfo& info, std::uint64_t branch) {
    std::vector<std::byte> body(longest_description);
    Packer packer(body);
    runtime::pack_stream(packer, info, branch);
    return encode({.kind = Kind::stream}, std::span(body).first(packer.size()));
}

std::vector<transport::Part> encode_batch(const transport::Batch& batch, transport::PartOwner& pool_owner) {
    const Head head = head_of(batch);
    if (batch.is_note()) {
        return encode(head, batch.note());
    }
    std::vector<transport::Part> parts{transport::Part::copy_of(bytes_of(head)), table_of(batch)};
    const std::vector<ByteView> runs = batch.is_packed() ? std::vector{batch.packed()} : runs_of(batch);
    if (batch.bytes() >= runs.size() * shortest_lent_run) {
        for (const ByteView run : runs) {
            parts.emplace_back(run, &pool_owner);
        }
        return parts;
    }
    ByteCount size = 0;
    for (const ByteView run : runs) {
        size += run.size();
    }
    std::byte* next = parts.emplace_back(transport::Part::on_heap(size)).writable().data();
    for (const ByteView run : runs) {
        next = copy_bytes(run, next);
    }
    return parts;
}

Reader::Reader(const transport::Message& message) {
    require(message.parts.size() >= 3 && message.parts[0].size() == sizeof(Head),
            "it is no message of frames");
    head_ = load<Head>(message.parts[0].bytes().data());
    require(head_.magic == magic, "it is no message of frames, or of an unknown version");
    require(head_.kind >= Kind::hello && head_.kind <= Kind::settled, "its kind is unknown");
    table_ = message.parts[1].bytes();
    parts_ = std::span(message.parts).subspan(2);

    const bool has_frames = head_.kind == Kind::frames || head_.kind == Kind::packed;
    require(has_frames ? head_.count != 0 && head_.count <= transport::max_handle_frames : head_.count == 0,
            "its count of frames is out of range");
    require(head_.first < INT64_MAX && head_.floor < INT64_MAX, "its numbers are out of range");
    if (head_.kind == Kind::frames) {
        check_frames();
        return;
    }
    const bool sized = head_.kind == Kind::packed || head_.kind == Kind::note;
    require(parts_.size() == 1 && (sized ? body().size() == head_.bytes && head_.bytes != 0
                                         : body().size() <= longest_description),
            "its body has the wrong size");
    longest_ = head_.bytes;
}

void Reader::check_frames() {
    require(table_.empty() || table_.size() == head_.count * sizeof(Row), "its table has the wrong size");
    std::size_t part = 0;
    ByteCount left = parts_.front().size();
    ByteCount bytes = 0;
    for (std::uint32_t index = 0; index < head_.count; ++index) {
        const std::uint32_t length = row(index).length;
        while (left == 0 && length != 0 && part + 1 < parts_.size()) {
            left = parts_[++part].size();
        }
        require(length <= left, "a frame goes past the end of its part");
        left -= length;
        bytes += length;
        shortest_ = std::min(shortest_, length);
        longest_ = std::max(longest_, length);
    }
    require(bytes == head_.bytes, "its frames do not add up to its size");
}

ByteView Reader::frame(std::uint32_t index) {
    for (;; ++index_) {
        const std::uint32_t length = row(index_).length;
        while (length != 0 && offset_ == parts_[part_].size()) {
            ++part_;
            offset_ = 0;
        }
        if (index_ == index) {
            return parts_[part_].bytes().subspan(offset_, length);
        }
        offset_ += length;
    }
}

}  // namespace weir::devices::frame_wire
