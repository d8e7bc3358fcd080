#include "transport/channel/shmem/outlet.h"

#include <algorithm>

#include "core/copy.h"
#include "transport/channel/shmem/layout.h"

namespace weir::transport::shmem {
namespace {

constexpr std::size_t piece_size = 256 * kib;
constexpr std::size_t piece_slots = 8;
constexpr std::size_t part_alignment = alignof(std::max_align_t);

}  // namespace

void ShmemMessage::wrap(std::span<const Part> parts) {
    parts_ = parts;
    placed_.reset();
    bytes_ = 0;
    for (const Part& part : parts) {
        bytes_ += part.size();
    }
}

bool ShmemMessage::place() {
    if (!placed_) {
        placed_ = parts_.size() == 1 ? place_single(parts_.front()) : place_table();
    }
    return *placed_;
}

bool ShmemMessage::place_single(const Part& part) {
    if (part.size() == 0) {
        handle_ = make_handle(HandleForm::single, 0, 0);
        return true;
    }
    if (arena_.holds(part)) {
        blocks_.push_back(part);
    } else if (std::optional<Part> copy = arena_.allocate(part.size())) {
        copy_bytes(part.bytes(), copy->writable().data());
        blocks_.push_back(std::move(*copy));
    } else {
        return false;
    }
    handle_ = make_handle(HandleForm::single, arena_.offset_of(blocks_.front()), part.size());
    return true;
}

bool ShmemMessage::place_table() {
    // One block has the table, and behind it the parts that must be copied.
    const std::size_t table_size = parts_.size() * sizeof(PartRow);
    std::size_t size = table_size;
    for (const Part& part : parts_) {
        size += arena_.holds(part) ? 0 : round_up(part.size(), part_alignment);
    }
    std::optional<Part> block = arena_.allocate(size);
    if (!block) {
        return false;
    }
    const std::uint64_t offset = arena_.offset_of(*block);
    std::byte* const start = block->writable().data();
    std::size_t end = table_size;
    for (std::size_t i = 0; i < parts_.size(); ++i) {
        const Part& part = parts_[i];
        PartRow row{offset + end, part.size()};
        if (arena_.holds(part)) {
            row.offset = arena_.offset_of(part);
            blocks_.push_back(part);
        } else {
            copy_bytes(part.bytes(), start + end);
            end += round_up(part.size(), part_alignment);
        }
        store(start + i * sizeof row, row);
    }
    blocks_.push_back(std::move(*block));
    handle_ = make_handle(HandleForm::table, offset, table_size);
    return true;
}

ShmemOutlet::ShmemOutlet(Fd socket, std::uint32_t credit, ShmemArena& arena)
    : arena_(arena),
      link_(std::move(socket), {.credit = credit}),
      arena_origin_(link_.attach({.pool = arena.pool()}, 0)),
      tickets_(credit),
      late_message_(arena),
      pieces_(make_pool("pieces", piece_slots * piece_size, SharedMemory::Pages::on_demand)),
      pieces_origin_(link_.attach({.pool = pieces_}, 0)) {}

ShmemOutlet::~ShmemOutlet() {
    for (Open& open : tickets_) {
        std::ranges::move(open.blocks, std::back_inserter(still_read_));
    }
    arena_.quarantine(link_.close(), std::move(still_read_));
}

void ShmemOutlet::advance() {
    link_.reap([this](Ticket ticket, std::span<const Outcome> outcomes) {
        complete(tickets_[ticket], outcomes.front().fate);
        return true;
    });
    if (!waiting_.empty()) {
        send_waiting();
    }
}

void ShmemOutlet::complete(Open& open, Fate fate) {
    if (fate == Fate::offered) {
        std::ranges::move(open.blocks, std::back_inserter(still_read_));
    }
    open.blocks.clear();
    open_bytes_ -= open.bytes;
    pieces_done_ += open.is_piece ? 1 : 0;
    if (open.ends_message) {
        --open_messages_;
        returned_ += fate == Fate::receiver_gone ? 1 : 0;
    }
}

bool ShmemOutlet::has_room() const {
    if (depth() >= tickets_.size()) {
        return false;
    }
    if (!waiting_.empty()) {
        return waiting_bytes_ - waiting_.front().bytes() < arena_.size();
    }
    // A peer that is stuck stops at about half of what the others have left.
    return open_bytes_ <= lending_limit(arena_.size()) || open_bytes_ <= arena_.free_bytes();
}

void ShmemOutlet::send(ShmemMessage& outgoing) {
    if (waiting_.empty() && link_.credit() != 0 && send_whole(outgoing)) {
        link_.flush();
        return;
    }
    Message& kept = waiting_.grow_back();
    for (const Part& part : outgoing.parts()) {
        kept.parts.push_back(part.kept());
    }
    waiting_bytes_ += outgoing.bytes();
    send_waiting();
}

bool ShmemOutlet::send_whole(ShmemMessage& outgoing) {
    if (!outgoing.place()) {
        return false;
    }
    Open& open = tickets_[link_.next_ticket()];
    open.blocks = outgoing.blocks();
    open.bytes = outgoing.bytes();
    open.is_piece = false;
    open.ends_message = true;
    open_bytes_ += open.bytes;
    ++open_messages_;
    Handle handle = outgoing.handle();
    handle.origin = arena_origin_;
    link_.send(handle);
    return true;
}

void ShmemOutlet::send_waiting() {
    while (!waiting_.empty() && link_.credit() != 0) {
        Message& message = waiting_.front();
        bool sent = false;
        if (!cursor_.started) {
            late_message_.wrap(message.parts);
            sent = send_whole(late_message_);
            late_message_.clear();
        }
        if (!sent && pieces_sent_ - pieces_done_ == piece_slots) {
            break;
        }
        if (sent || send_piece(message)) {
            waiting_bytes_ -= message.bytes();
            message.parts.clear();
            waiting_.pop_front();
            cursor_ = {};
        }
    }
    link_.flush();
}

bool ShmemOutlet::send_piece(const Message& message) {
    // The receiver copies each piece as it comes, so the slots come back in order.
    const std::size_t offset = pieces_sent_++ % piece_slots * piece_size;
    std::byte* const slot = pieces_->bytes().data() + offset;
    std::size_t size = 0;
    while (cursor_.part < message.parts.size() && size + sizeof(std::uint64_t) <= piece_size) {
        const ByteView bytes = message.parts[cursor_.part].bytes();
        if (!std::exchange(cursor_.size_sent, true)) {
            store<std::uint64_t>(slot + size, bytes.size());
            size += sizeof(std::uint64_t);
        }
        const std::size_t length = std::min(bytes.size() - cursor_.offset, piece_size - size);
        copy_bytes(bytes.subspan(cursor_.offset, length), slot + size);
        size += length;
        cursor_.offset += length;
        if (cursor_.offset == bytes.size()) {
            cursor_ = {.started = cursor_.started, .part = cursor_.part + 1};
        }
    }
    const bool first = !std::exchange(cursor_.started, true);
    const bool last = cursor_.part == message.parts.size();
    Handle handle = make_handle(first ? HandleForm::first_piece : HandleForm::next_piece, offset, size);
    handle.origin = pieces_origin_;
    if (first) {
        handle.floor = message.bytes();
        handle.arrival = message.parts.size();
    }
    Open& open = tickets_[link_.send(handle)];
    open.bytes = 0;
    open.is_piece = true;
    open.ends_message = last;
    open_messages_ += last ? 1 : 0;
    return last;
}

}  // namespace weir::transport::shmem
