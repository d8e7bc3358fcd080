#include "runtime/rewriter.h"

#include <fmt/core.h>

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "core/checksums.h"
#include "core/copy.h"
#include "core/error.h"
#include "runtime/hit_counter.h"
#include "transport/link/batch_copy.h"

namespace weir::runtime {
namespace {

constexpr ByteCount row_size = sizeof(transport::FrameEntry);

bool same_ticket(const transport::Receipt& one, const transport::Receipt& other) {
    return one.link == other.link && one.stamp == other.stamp;
}

/// Calls `action` with the index of each kept frame, and with its replacement or null.
template <class Action>
void for_each_kept(const Verdict& verdict, Action action) {
    std::span<const Verdict::Replacement> replaced = verdict.replaced();
    for (const Verdict::Run& run : verdict.kept()) {
        for (std::uint32_t index = run.index; index < run.index + run.count; ++index) {
            const bool is_replaced = !replaced.empty() && replaced.front().index == index;
            action(index, is_replaced ? replaced.data() : nullptr);
            replaced = replaced.subspan(is_replaced ? 1 : 0);
        }
    }
}

/// The name that the configuration gives a device. The workers of `pick` are `pick-1`, `pick-2` and so on.
std::string_view declared_name(const ConfiguredDevice& device) {
    const Value& replicas = (*device.options)["replicas"];
    const std::string_view name = device.name;
    return !replicas.is_null() && replicas.as_count() > 1 ? name.substr(0, name.rfind('-')) : name;
}

/// Says for each device whether the stream can come to it. A stream of another node can come to any.
std::vector<bool> reached_by(const ProcessContext& process, const transport::StreamInfo& stream) {
    const Topology& topology = process.topology;
    std::vector<bool> reached(topology.devices.size());
    for (bool grew = stream.node == process.node; std::exchange(grew, false);) {
        for (const Edge& edge : topology.edges) {
            if (!reached[edge.to] &&
                (reached[edge.from] || topology.devices[edge.from].name == stream.device)) {
                reached[edge.to] = true;
                grew = true;
            }
        }
    }
    if (!reached[process.self]) {
        reached.assign(reached.size(), true);
    }
    return reached;
}

/// Workers that do the same thing to one stream make one stream, which is named after the first of them.
std::string stage_name(const ProcessContext& process, const transport::StreamInfo& input) {
    const std::string work = work_of(process.type, process.options);
    const std::vector<bool> reached = reached_by(process, input);
    for (std::size_t index = 0; index < process.devices.size(); ++index) {
        const ConfiguredDevice& device = process.devices[index];
        if (reached[index] && declared_name(device) != input.stage &&
            work_of(*device.type, *device.options) == work) {
            return std::string(declared_name(device));
        }
    }
    return process.name();
}

}  // namespace

Rewriter::Rewriter(const ProcessContext& process, transport::Outputs& outputs)
    : process_(process),
      outputs_(outputs),
      pool_(transport::make_pool(process.name(), process.product.rewriting_pool(),
                                 SharedMemory::Pages::on_demand)),
      space_(0, process.product.rewriting_pool()) {}

const std::shared_ptr<transport::Origin>& Rewriter::origin_for(const transport::Origin& input) {
    for (const auto& [known, origin] : origins_) {
        if (known == &input) {
            return origin;
        }
    }
    transport::StreamInfo stream = input.stream;
    if (process_.product.kind == Product::Kind::rewritten) {
        // Readers merge by key, so changed frames must not share keys with the originals. Workers that do the
        // same thing must arrive at the same id.
        stream.id = mix(stream.id, crc32c(text_bytes(work_of(process_.type, process_.options))));
        stream.stage = stage_name(process_, input.stream);
    }
    if (process_.product.format) {
        stream.format = to_json(process_.product.format->description());
    }
    return origins_
        .emplace_back(&input,
                      std::make_shared<transport::Origin>(transport::Origin{stream, input.branch, pool_}))
        .second;
}

void Rewriter::retire(const transport::Origin& input) {
    const auto found = std::ranges::find(origins_, &input, [](const auto& entry) { return entry.first; });
    if (found != origins_.end()) {
        outputs_.retire(*found->second);
        found->second->pool.reset();
        origins_.erase(found);
    }
}

ByteSpan Rewriter::room() {
    if (!all_sent() || !space_.find(largest_output_)) {
        return {};
    }
    if (!placed_.empty()) {
        // If find() has skipped the end of the pool, that part is freed with the piece before it.
        placed_.back().position = space_.position();
    }
    return pool_->bytes().subspan(space_.next(), space_.free_in_place());
}

void Rewriter::send_note(transport::PendingId id, const transport::Batch& note) {
    // The readout's sources are those of its own format.
    if (!process_.product.format || note.is_tick() || note.is_always_needed()) {
        place(id, note);
    }
}

void Rewriter::send(transport::PendingId id, const transport::Batch& batch, Verdict& verdict,
                    std::uint32_t hits) {
    handles_.clear();
    const Verdict::Packing& packing = verdict.packing();
    // A batch with more hits than a packed handle can count goes on as it is.
    if (packing.size != 0 && hits <= UINT32_MAX >> packed_hits_shift) {
        transport::Handle& handle = handles_.emplace_back(batch.handle());
        handle.kind = transport::HandleKind::packed;
        handle.offset = is_in_place(verdict) ? space_.next() : 0;
        handle.bytes = static_cast<std::uint32_t>(packing.size);
        handle.length = packing.longest;
        handle.stride = packing.codec | hits << packed_hits_shift;
    } else if (!verdict.replaced().empty()) {
        complete_content(batch, verdict);
    } else {
        for (const Verdict::Run& run : verdict.kept()) {
            place(id, batch.slice(run.index, run.count));
        }
        return;
    }
    const ByteView content = verdict.content();
    const ByteCount size = packing.size != 0 ? round_up(packing.size, row_size) : content.size();
    if (size > space_.size()) {
        throw Error(fmt::format("the stage made {} bytes of one batch, which its pool cannot hold", size));
    }
    largest_output_ = std::clamp<ByteCount>(content.size(), largest_output_, space_.size() / 4);
    const bool in_place = is_in_place(verdict);
    if (in_place) {
        take(id, size);
    }
    for (const transport::Handle& handle : handles_) {
        if (in_place) {
            outputs_.send(id, outputs_.pending().origin(id).view(handle));
        } else {
            place(id, transport::Batch(batch.stream(), batch.branch(), content, handle));
        }
    }
}

void Rewriter::complete_content(const transport::Batch& batch, Verdict& verdict) {
    // Ask for all the room first, since the content may move when it grows.
    ByteCount unchanged = 0;
    ByteCount rows = 0;
    for_each_kept(verdict, [&](std::uint32_t index, const Verdict::Replacement* replacement) {
        unchanged += replacement == nullptr ? batch.frame(index).size() : 0;
        ++rows;
    });
    ByteCount next_copy = verdict.content().size();
    ByteCount next_row = round_up(next_copy + unchanged, row_size);
    const ByteSpan content = verdict.room(next_row + rows * row_size);
    const ByteCount base = is_in_place(verdict) ? space_.next() : 0;
    const ByteCount most = process_.product.longest;
    const WallTime arrival = batch.handle().arrival;

    for_each_kept(verdict, [&](std::uint32_t index, const Verdict::Replacement* replacement) {
        const ByteCount size = replacement != nullptr ? replacement->size : batch.frame(index).size();
        if (size > most) {
            throw Error(
                fmt::format("the stage made a frame of {} bytes, and may make {} at most", size, most));
        }
        const ByteCount offset = replacement != nullptr ? replacement->offset : next_copy;
        if (replacement == nullptr) {
            copy_bytes(batch.frame(index), content.data() + offset);
            next_copy += size;
        }
        const std::uint64_t number = batch.first() + index;
        if (handles_.empty() || handles_.back().first + handles_.back().count != number ||
            handles_.back().bytes + size > most) {
            handles_.push_back({.first = number,
                                .floor = batch.floor(),
                                .offset = base + next_row,
                                .arrival = arrival,
                                .kind = transport::HandleKind::table});
        }
        const transport::FrameEntry row{base + offset, static_cast<std::uint32_t>(size),
                                        static_cast<std::uint32_t>(batch.arrival(index) - arrival)};
        store(content.data() + next_row, row);
        next_row += row_size;
        ++handles_.back().count;
        handles_.back().bytes += row.length;
    });
}

void Rewriter::take(transport::PendingId id, ByteCount size) {
    space_.take(size);
    placed_.push_back({outputs_.pending().receipt(id), space_.position()});
}

void Rewriter::place(transport::PendingId id, const transport::Batch& batch) {
    if (transport::copy_size(batch) > space_.size() / 2) {
        throw Error(
            fmt::format("the stage made {} bytes of one batch, which its pool cannot hold", batch.bytes()));
    }
    if (!all_sent() || !try_place(id, batch)) {
        Waiting& waiting = waiting_.grow_back();
        waiting.id = id;
        waiting.bytes.resize(transport::copy_size(batch));
        waiting.handle = transport::copy_batch(batch, waiting.bytes, 0);
        outputs_.pending().hold(id);
    }
}

bool Rewriter::try_place(transport::PendingId id, const transport::Batch& batch) {
    const transport::Origin& origin = outputs_.pending().origin(id);
    if (origin.retired()) {
        return true;
    }
    const std::optional<ByteCount> offset = space_.find(transport::copy_size(batch));
    if (offset) {
        take(id, transport::copy_size(batch));
        outputs_.send(id, origin.view(transport::copy_batch(batch, pool_->bytes(), *offset)));
    }
    return offset.has_value();
}

bool Rewriter::poll() {
    const std::size_t before = waiting_.size();
    while (!waiting_.empty()) {
        Waiting& next = waiting_.front();
        const transport::StreamInfo& stream = outputs_.pending().origin(next.id).stream;
        if (!try_place(next.id, transport::Batch(stream, 0, next.bytes, next.handle))) {
            break;
        }
        outputs_.pending().release(next.id);
        waiting_.pop_front();
    }
    return waiting_.size() != before;
}

void Rewriter::batch_done(const transport::Receipt& receipt) {
    // A pending batch's pieces lie together, and nearly always at the front.
    std::size_t at = 0;
    while (at < placed_.size() && !same_ticket(placed_[at].receipt, receipt)) {
        ++at;
    }
    for (; at < placed_.size() && same_ticket(placed_[at].receipt, receipt); ++at) {
        placed_[at].done = true;
    }
    for (; !placed_.empty() && placed_.front().done; placed_.pop_front()) {
        space_.release_to(placed_.front().position);
    }
}

}  // namespace weir::runtime
