#include "runtime/rewriter.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/checksums.h"
#include "core/copy.h"
#include "core/error.h"
#include "transport/link/batch_copy.h"

namespace weir::runtime {
namespace {

constexpr ByteCount table_size = transport::max_handle_frames * sizeof(transport::FrameEntry);

bool same_ticket(const transport::Receipt& one, const transport::Receipt& other) {
    return one.link == other.link && one.stamp == other.stamp;
}

/// Workers that do the same thing make one stream, which is named after the first of them.
std::string stage_name(const ProcessContext& process, const transport::StreamInfo& input) {
    const std::string work = work_of(process.type, process.options);
    const auto first = std::ranges::find_if(process.devices, [&](const ConfiguredDevice& device) {
        return device.name != input.stage && work_of(*device.type, *device.options) == work;
    });
    return first != process.devices.end() ? std::string(first->name) : process.name();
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

void Rewriter::send_note(transport::PendingId id, const transport::Receipt& receipt,
                         const transport::Batch& note) {
    // The readout's sources are those of its own format.
    if (!process_.product.format || note.is_tick() || note.is_always_needed()) {
        place(id, receipt, note);
    }
}

void Rewriter::send(transport::PendingId id, const transport::Receipt& receipt, const transport::Batch& batch,
                    const Verdict& verdict) {
    if (const Verdict::Packing& packing = verdict.packing(); packing.size != 0) {
        transport::Handle handle = batch.handle();
        handle.kind = transport::HandleKind::packed;
        handle.offset = 0;
        handle.bytes = static_cast<std::uint32_t>(packing.size);
        handle.length = packing.longest;
        handle.stride = packing.codec;
        place(id, receipt, transport::Batch(batch.stream(), batch.branch(), verdict.content(), handle));
        return;
    }
    std::size_t next_replaced = 0;
    for (const Verdict::Run& run : verdict.kept()) {
        if (verdict.replaced().empty()) {
            place(id, receipt, batch.slice(run.index, run.count));
        } else {
            send_run(id, receipt, batch, run, verdict, next_replaced);
        }
    }
}

void Rewriter::send_run(transport::PendingId id, const transport::Receipt& receipt,
                        const transport::Batch& batch, Verdict::Run run, const Verdict& verdict,
                        std::size_t& next_replaced) {
    const ByteCount most = process_.product.longest;
    draft_.resize(table_size + most);
    transport::Handle handle{.first = batch.first() + run.index,
                             .floor = batch.floor(),
                             .arrival = batch.handle().arrival,
                             .kind = transport::HandleKind::table};
    const auto send_draft = [&] {
        place(id, receipt, transport::Batch(batch.stream(), batch.branch(), draft_, handle));
        handle.first += std::exchange(handle.count, 0);
        handle.bytes = 0;
    };
    for (std::uint32_t index = run.index; index < run.index + run.count; ++index) {
        ByteView frame = batch.frame(index);
        if (next_replaced < verdict.replaced().size() && verdict.replaced()[next_replaced].index == index) {
            const Verdict::Replacement& replacement = verdict.replaced()[next_replaced++];
            frame = verdict.content().subspan(replacement.offset, replacement.size);
        }
        if (frame.size() > most) {
            throw Error(fmt::format("the stage made a frame of {} bytes, and may make {} at most",
                                    frame.size(), most));
        }
        if (handle.bytes + frame.size() > most) {
            send_draft();
        }
        const transport::FrameEntry row{table_size + handle.bytes, static_cast<std::uint32_t>(frame.size()),
                                        static_cast<std::uint32_t>(batch.arrival(index) - handle.arrival)};
        store(draft_.data() + handle.count++ * sizeof row, row);
        copy_bytes(frame, draft_.data() + row.offset);
        handle.bytes += row.length;
    }
    send_draft();
}

void Rewriter::place(transport::PendingId id, const transport::Receipt& receipt,
                     const transport::Batch& batch) {
    if (transport::copy_size(batch) > space_.size() / 2) {
        throw Error(
            fmt::format("the stage made {} bytes of one batch, which its pool cannot hold", batch.bytes()));
    }
    if (!ready() || !try_place(id, receipt, batch)) {
        Waiting& waiting = waiting_.grow_back();
        waiting.id = id;
        waiting.receipt = receipt;
        waiting.bytes.resize(transport::copy_size(batch));
        waiting.handle = transport::copy_batch(batch, waiting.bytes, 0);
        outputs_.pending().hold(id);
    }
}

bool Rewriter::try_place(transport::PendingId id, const transport::Receipt& receipt,
                         const transport::Batch& batch) {
    const transport::Origin& origin = outputs_.pending().origin(id);
    if (origin.retired()) {
        return true;
    }
    const std::optional<ByteCount> offset = space_.find(transport::copy_size(batch));
    if (offset) {
        space_.take(transport::copy_size(batch));
        placed_.push_back({receipt, space_.position()});
        outputs_.send(id, origin.view(transport::copy_batch(batch, pool_->bytes(), *offset)));
    }
    return offset.has_value();
}

bool Rewriter::poll() {
    const std::size_t before = waiting_.size();
    while (!waiting_.empty()) {
        Waiting& next = waiting_.front();
        const transport::StreamInfo& stream = outputs_.pending().origin(next.id).stream;
        if (!try_place(next.id, next.receipt, transport::Batch(stream, 0, next.bytes, next.handle))) {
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
