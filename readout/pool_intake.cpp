#include "readout/pool_intake.h"

#include <algorithm>

#include "core/copy.h"
#include "format/layout.h"

namespace weir::readout {
namespace {

/// A board that stopped in mid-frame this long before the run did has sent a frame that is short.
constexpr Duration longest_pause_in_frame = 1s;
/// A scan finds one frame for so many bytes of a slot at most, so that its unframed pieces fit the pool.
constexpr std::size_t slot_bytes_a_frame = 256;
/// Receivers with fewer open handles than this keep up.
constexpr std::uint64_t few_handles = 4;

bool lies_in(ByteView data, ByteView memory) {
    const auto offset =
        reinterpret_cast<std::uintptr_t>(data.data()) - reinterpret_cast<std::uintptr_t>(memory.data());
    return offset < memory.size() && data.size() <= memory.size() - offset;
}

bool is_stream(const Piece& piece) {
    return piece.kind == Piece::Kind::bytes || piece.kind == Piece::Kind::transfer_end;
}

}  // namespace

PoolIntake::PoolIntake(const ReadoutPlan& plan, runtime::Publisher& publisher,
                       std::optional<std::uint64_t> frame_limit, bool deterministic)
    : plan_(plan),
      publisher_(publisher),
      tracker_(publisher.tracker()),
      limit_(frame_limit.value_or(UINT64_MAX)),
      deterministic_(deterministic),
      framer_(plan.format,
              std::max(plan.longest, plan.slot_size - std::min(plan.slot_size, plan.needs.room))),
      keeper_(publisher.committed().place),
      counts_(publisher.committed().place.counts),
      unframed_(plan, publisher, counts_.unframed_notes) {
    if (publisher.committed().place.has_mark != 0 || plan.needs.resumes) {
        framer_.resume(publisher.committed().place.framer_state);
    }
    if (format::needs_context(plan.format)) {
        framer_.resume_header(context_.emplace(plan.format, publisher).header());
    }
}

std::vector<std::byte> PoolIntake::context() const {
    std::vector<std::byte> bytes;
    if (context_) {
        format::encode_context(context_->context(), bytes);
    }
    return bytes;
}

void PoolIntake::inherit(ByteView context, std::optional<std::uint64_t> framer_state) {
    const std::optional<format::Context> last = format::decode_context(context);
    if (!context_ || !last) {
        return;
    }
    context_->adopt(*last);
    framer_.resume_header(last->header);
    if (framer_state) {
        framer_.resume(*framer_state);
    } else {
        context_->note_gap();
    }
    // A successor gets the connection from the supervisor, but the context only from this commit.
    publish();
}

void PoolIntake::interrupt() {
    ++publisher_.totals().interruptions;
    if (context_) {
        context_->note_break();
    }
}

runtime::BoardPlace PoolIntake::close_place() {
    unframed_.close_note();
    unframed_.published();
    noted_sender_ = noted_malformed_sender_ = {};
    runtime::BoardPlace place = keeper_.place(framer_.state());
    place.counts = counts_;
    return place;
}

void PoolIntake::publish() {
    publisher_.publish(close_place(), save_context());
    unpublished_since_ = never;
    if (ignored_ != nullptr) {
        ignored_->set(keeper_.ignored());
    }
}

bool PoolIntake::is_due(Occasion occasion, Instant time) const {
    const format::StreamTotals& all = publisher_.totals();
    const runtime::ReadoutRecord& sent = publisher_.committed();
    const ByteCount bytes = all.bytes - sent.totals.bytes;
    if (occasion == Occasion::frames_added) {
        // Each read of a fast board ends a handle. They go out together, since waking a receiver costs as
        // much as a read.
        return publisher_.has_full_handle() &&
               (deterministic_ || all.frames - sent.totals.frames >= transport::max_handle_frames ||
                bytes + unframed_.unpublished() >= plan_.slot_size);
    }
    if (occasion == Occasion::boundary) {
        return has_unpublished();
    }
    const bool is_prompt = bytes >= plan_.needs.prompt_bytes && sent.newest - sent.oldest < few_handles;
    return time >= publish_deadline() || (is_prompt && !deterministic_);
}

Instant PoolIntake::publish_deadline() const {
    if (deterministic_) {
        // Handles end where the data says, and not where a timer does.
        return never;
    }
    // Without credit a handle could only wait, so it may as well go on growing. Counts are still brought up
    // to date.
    const Duration latency =
        publisher_.outputs().ready() ? plan_.latency : std::max<Duration>(plan_.latency, 250ms);
    return std::min(publisher_.note_deadline(),
                    unpublished_since_ == never ? never : unpublished_since_ + latency);
}

bool PoolIntake::publish_if_due(Occasion occasion, Instant time) {
    if (occasion == Occasion::board_polled) {
        unpublished_since_ = has_unpublished() ? std::min(unpublished_since_, time) : never;
    }
    const bool due = is_due(occasion, time);
    if (due) {
        publish();
    }
    return due;
}

ByteSpan PoolIntake::room(std::size_t least) {
    if (blocked_) {
        return {};
    }
    if (slot_.size() - filled_ >= std::max<std::size_t>(least, 1)) {
        return slot_.subspan(filled_);
    }
    publish_if_due(Occasion::boundary);
    const ByteSpan next = publisher_.slots().take();
    if (next.empty()) {
        return {};
    }
    copy_bytes(slot_.subspan(tail_, filled_ - tail_), next.data());
    if (!slot_.empty()) {
        publisher_.slots().put_back(slot_, publisher_.next_serial());
        publisher_.slots().completed(publisher_.committed().oldest);
    }
    slot_ = next;
    filled_ -= std::exchange(tail_, 0);
    return slot_.subspan(filled_);
}

ByteSpan PoolIntake::borrow() {
    if (borrowed_ + runtime::reserved_slots >= plan_.slots) {
        return {};
    }
    const ByteSpan slot = publisher_.slots().take();
    borrowed_ += slot.empty() ? 0 : 1;
    return slot;
}

void PoolIntake::give_back(ByteSpan slot) {
    publisher_.slots().put_back(slot, publisher_.next_serial());
    publisher_.slots().completed(publisher_.committed().oldest);
    --borrowed_;
}

std::size_t PoolIntake::free_slots() const {
    const bool idle = publisher_.next_serial() == publisher_.committed().oldest;
    return publisher_.slots().free() + (idle && !slot_.empty() && tail_ == filled_ ? 1 : 0) +
           (idle && unframed_.has_slot() ? 1 : 0);
}

void PoolIntake::deliver(std::span<const Piece> pieces) {
    for (std::size_t at = 0; at < pieces.size() && frames_left() != 0; ++at) {
        Piece piece = pieces[at];
        tracker_.set_sender(piece.sender);
        if (const std::size_t taken = take_datagrams(pieces.subspan(at)); taken != 0) {
            at += taken - 1;
            continue;
        }
        if (!is_stream(piece)) {
            if (keeper_.pass_over(1) == 0) {
                keeper_.receive(1);
                take_or_defer(piece);
            }
            continue;
        }
        // Joined, neighbours need no copy for a frame that lies across them.
        while (piece.kind == Piece::Kind::bytes && at + 1 < pieces.size()) {
            const Piece& next = pieces[at + 1];
            if (!is_stream(next) || next.arrival != piece.arrival ||
                next.data.data() != piece.data.data() + piece.data.size() ||
                piece.data.size() + next.data.size() > plan_.slot_size) {
                break;
            }
            piece = {{piece.data.data(), piece.data.size() + next.data.size()}, next.arrival, next.kind};
            ++at;
        }
        const bool catching_up = keeper_.catching_up();
        piece.data = piece.data.subspan(keeper_.pass_over(piece.data.size()));
        if (!catching_up || !piece.data.empty()) {
            keeper_.receive(piece.data.size());
            take_or_defer(piece);
        }
    }
}

void PoolIntake::take_or_defer(Piece& piece) {
    if (!blocked_ && take(piece)) [[likely]] {
        return;
    }
    // The slot being filled does not change while the intake is blocked. Other memory is the driver's again
    // when deliver() returns.
    const bool stays = lies_in(piece.data, slot_);
    deferred_.push_back({piece, stays ? std::nullopt : std::optional(copies_.size())});
    if (!stays) {
        copies_.insert(copies_.end(), piece.data.begin(), piece.data.end());
    }
    deferred_frames_ += piece.kind == Piece::Kind::frame ? 1 : 0;
}

bool PoolIntake::take_deferred() {
    blocked_ = false;
    for (; !deferred_.empty(); deferred_.pop_front()) {
        auto& [piece, copy] = deferred_.front();
        // The driver's call is over, so the copies do not move any more.
        if (copy) {
            piece.data = ByteView(copies_).subspan(*std::exchange(copy, std::nullopt), piece.data.size());
        }
        if (frames_left() != 0 && !take(piece)) {
            return false;
        }
        deferred_frames_ -= piece.kind == Piece::Kind::frame ? 1 : 0;
    }
    copies_.clear();
    return true;
}

bool PoolIntake::take(Piece& piece) {
    if (!is_stream(piece)) {
        take_whole(piece);
        return !blocked_;
    }
    if (!inside_piece_) {
        // A byte stream has no recorded times.
        last_arrival_ = deterministic_ ? numbered() : piece.arrival;
    } else if (!piece.data.empty()) {
        // The tail may still hold whole frames, or less than the framer has searched.
        framer_.resume(framer_.state());
        scan_tail(last_arrival_, format::Ending::open);
    }
    piece.data =
        take_stream(piece.data, last_arrival_,
                    piece.kind == Piece::Kind::bytes ? format::Ending::open : format::Ending::transfer);
    inside_piece_ = blocked_;
    return !blocked_;
}

std::size_t PoolIntake::take_datagrams(std::span<const Piece> pieces) {
    const ByteView memory = pool().first(std::min<ByteCount>(pool().size(), UINT32_MAX));
    const WallTime arrival = pieces.front().arrival;
    const bool any_sender = !plan_.format.tells_senders_apart();
    const auto is_fit = [&](const Piece& piece) {
        return piece.kind == Piece::Kind::datagram && piece.arrival == arrival &&
               lies_in(piece.data, memory) && (any_sender || piece.sender == pieces.front().sender);
    };
    const auto span_of = [&memory](const Piece& piece) {
        return format::FrameSpan{static_cast<std::uint32_t>(piece.data.data() - memory.data()),
                                 static_cast<std::uint32_t>(piece.data.size())};
    };
    // The first is tried alone, so that datagrams of several frames cost little here.
    if (!is_fit(pieces.front()) || blocked_ || deterministic_ || ignored_ != nullptr ||
        keeper_.catching_up() || tail_ != filled_ || !framer_.is_between_frames() ||
        (context_ && context_->is_due()) || has_new_sender(pieces.front()) || counts_.owes_pause != 0 ||
        framer_.count_whole(memory, std::array{span_of(pieces.front())}) == 0) {
        return 0;
    }
    const std::size_t most = std::min({pieces.size(), found_.size(), frames_left()});
    std::size_t count = 0;
    for (; count < most && is_fit(pieces[count]); ++count) {
        found_[count] = span_of(pieces[count]);
    }
    count = framer_.count_whole(memory, std::span(found_).first(count));
    if (!publisher_.has_room(count)) {
        return 0;
    }
    add_found(memory, count, arrival);
    if (const ByteView last = pieces[count - 1].data; lies_in(last, slot_)) {
        filled_ = tail_ = static_cast<std::size_t>(last.data() - slot_.data()) + last.size();
    }
    counts_.datagrams += count;
    keeper_.receive(count);
    keeper_.consume(count);
    publish_if_due(Occasion::frames_added);
    return count;
}

void PoolIntake::add_found(ByteView data, std::size_t count, WallTime arrival) {
    const std::span<const format::FrameSpan> frames = std::span(found_).first(count);
    tracker_.count(data, frames, numbered(), arrival);
    publisher_.add(data, frames, arrival);
    if (context_) {
        context_->follow(data, frames, true);
    }
}

ByteView PoolIntake::take_stream(ByteView data, WallTime arrival, format::Ending ending) {
    if (data.empty() || lies_in(data, slot_)) {
        take_in_slot(data, arrival, ending);
        return {};
    }
    const bool borrowed = lies_in(data, pool());
    std::size_t used = 0;
    while (used < data.size() && frames_left() != 0 && !blocked_) {
        const std::size_t tail = filled_ - tail_;
        if (borrowed && tail <= used) {
            // The frame that lay across the border is done, so the rest can stay where the board put it.
            filled_ = tail_;
            ByteView rest = scan(data.subspan(used - tail), arrival, ending);
            while (!rest.empty() && frames_left() != 0 && !blocked_) {
                rest = rest.subspan(append(rest));
            }
            return rest;
        }
        const std::size_t most = borrowed ? std::max(tail, page_size) : plan_.slot_size;
        used += append(data.subspan(used, std::min(most, data.size() - used)));
        scan_tail(arrival, used == data.size() ? ending : format::Ending::open);
    }
    return data.subspan(used);
}

void PoolIntake::take_in_slot(ByteView data, WallTime arrival, format::Ending ending) {
    if (!data.empty()) {
        // Where the driver left a hole, close it by moving the smaller side.
        const auto start = static_cast<std::size_t>(data.data() - slot_.data());
        const std::size_t tail = filled_ - tail_;
        if (start != filled_ && tail <= data.size()) {
            std::memmove(slot_.data() + start - tail, slot_.data() + tail_, tail);
            tail_ = start - tail;
            filled_ = start;
        } else if (start != filled_) {
            std::memmove(slot_.data() + filled_, data.data(), data.size());
        }
        filled_ += data.size();
    }
    scan_tail(arrival, ending);
}

std::size_t PoolIntake::append(ByteView data) {
    const ByteSpan free = room(1);
    blocked_ = free.empty();
    const std::size_t size = std::min(free.size(), data.size());
    copy_bytes(data.first(size), free.data());
    filled_ += size;
    return size;
}

void PoolIntake::scan_tail(WallTime arrival, format::Ending ending) {
    tail_ = filled_ - scan(slot_.subspan(tail_, filled_ - tail_), arrival, ending).size();
}

ByteView PoolIntake::scan(ByteView data, WallTime arrival, format::Ending ending) {
    format::StreamTotals& totals = publisher_.totals();
    std::size_t allowed = found_.size();
    while (frames_left() != 0) {
        blocked_ = blocked_ || !publisher_.has_room(found_.size());
        if (blocked_) {
            return data;
        }
        const std::size_t most = std::min(
            {allowed, publisher_.handle_room(), frames_left(), plan_.slot_size / slot_bytes_a_frame});
        const ScanStart before{framer_.state(), framer_.padding_due(), framer_.is_between_frames()};
        const format::Framer::Scan result = framer_.scan(data, ending, std::span(found_).first(most));
        if (context_ && !prepare_context(data, result, before, allowed)) {
            framer_.resume(before.framer_state);
            continue;
        }
        if (!keep_unframed(data, result, before, arrival, ending)) {
            continue;
        }
        allowed = found_.size();
        if (context_ && result.has_header) {
            context_->start_stream(data.first(result.header));
        }
        add_found(data, result.frames, arrival);
        totals.skipped_bytes += cut_by_stop_ ? 0 : result.skipped;
        totals.too_large += result.too_large;
        counts_.too_large_bytes += result.too_large_bytes;
        keeper_.consume(result.consumed);
        data = data.subspan(result.consumed);
        publish_if_due(Occasion::frames_added);
        if (result.frames < most && !result.has_header) {
            return data;
        }
    }
    // The run has all the frames that it wants, and what follows them is not part of it.
    unwanted_ = data;
    return {};
}

bool PoolIntake::prepare_context(ByteView data, const format::Framer::Scan& result, ScanStart before,
                                 std::size_t& most) {
    const std::span<const format::FrameSpan> frames = std::span(found_).first(result.frames);
    if (result.skipped + result.too_large_bytes != 0 && context_->minds_gaps()) {
        if (frames.empty() || frames.front().offset != before.padding_due) {
            context_->note_gap();
        }
        // A context must stand at each gap, so the frames behind a later one are left to the next scan.
        for (std::size_t count = 1; count <= frames.size(); ++count) {
            const ByteView last = data.subspan(frames[count - 1].offset, frames[count - 1].length);
            const std::size_t end = frames[count - 1].offset + last.size() + framer_.padding_after(last);
            if (end < (count < frames.size() ? frames[count].offset : result.consumed) && count < most) {
                most = count;
                return false;
            }
        }
    }
    if (frames.empty() || !context_->is_due()) {
        return true;
    }
    blocked_ = !context_->send();
    return false;
}

bool PoolIntake::send_due_context() {
    return !context_ || !context_->is_due() || (context_->send() && publisher_.has_room(split_.size()));
}

bool PoolIntake::keep_unframed(ByteView data, const format::Framer::Scan& result, ScanStart before,
                               WallTime arrival, format::Ending ending) {
    const std::uint64_t breaks = counts_.stream_ends + publisher_.totals().interruptions;
    const bool follows_break = result.consumed != 0 && breaks != counts_.noted_breaks;
    const bool has_gaps = result.skipped + result.too_large_bytes + result.header != 0 ||
                          (result.consumed != 0 && plan_.format.layout().stride);
    const bool ends_transfer = ending == format::Ending::transfer && result.frames == 0 &&
                               plan_.format.length() == format::Format::Length::transfer &&
                               (result.consumed != 0 || !before.is_between_frames) && !result.has_header;
    if (!follows_break && !has_gaps && !ends_transfer) [[likely]] {
        return true;
    }
    const std::span<const format::FrameSpan> frames = std::span(found_).first(result.frames);
    ByteCount bytes = result.consumed;
    for (const format::FrameSpan& frame : frames) {
        bytes -= frame.length;
    }
    const ByteCount room = UnframedKeeper::room_for(2 * frames.size() + 4, bytes);
    if (!unframed_.fits_slot(room) || !unframed_.has_room(room, frames.size())) {
        // A commit in here must not show this scan, of which nothing is added yet.
        const std::uint64_t after = framer_.state();
        framer_.resume(before.framer_state);
        const std::size_t handle_room = publisher_.handle_room();
        blocked_ = !has_unframed_room(room, frames.size());
        // A new handle takes more frames. Scanning again for it gives the same result with or without a wait.
        if (blocked_ || publisher_.handle_room() != handle_room) {
            return false;
        }
        framer_.resume(after);
    }
    const auto head = [&](format::UnframedKind kind) {
        return format::UnframedHead{.frame = numbered(), .arrival = arrival, .kind = kind};
    };
    if (follows_break) {
        unframed_.add(head(format::UnframedKind::stream_break), {});
        counts_.noted_breaks = breaks;
    }
    const format::UnframedKind kind = result.has_header             ? format::UnframedKind::header
                                      : cut_by_stop_                ? format::UnframedKind::unfinished
                                      : result.too_large_bytes != 0 ? format::UnframedKind::too_large
                                                                    : format::UnframedKind::skipped;
    unframed_.add_between(head(kind), data.first(result.consumed), frames, before.padding_due, framer_);
    if (ends_transfer) {
        unframed_.add(head(format::UnframedKind::transfer_end), {});
    }
    return true;
}

bool PoolIntake::has_unframed_room(ByteCount room, std::size_t frames) {
    if (deterministic_ && !unframed_.fits_slot(room)) {
        // Otherwise only a wait would publish here, and so end a handle at a place that depends on timing.
        publish_if_due(Occasion::boundary);
    }
    return unframed_.has_room(room, frames) && publisher_.has_room(frames);
}

void PoolIntake::break_stream(WallTime arrival) {
    if (tail_ != filled_ || !framer_.is_between_frames()) {
        scan_tail(arrival, format::Ending::closed);
    }
}

void PoolIntake::take_whole(const Piece& piece) {
    using Kind = Piece::Kind;
    break_stream(last_arrival_);
    if (blocked_) {
        return;
    }
    format::StreamTotals& totals = publisher_.totals();
    if (piece.kind == Kind::frame && framer_.is_frame(piece.data)) {
        split_.assign(1, {0, static_cast<std::uint32_t>(piece.data.size())});
        take_frames(piece);
        framer_.resume_at_frame();
    } else if (piece.kind == Kind::datagram && framer_.split(piece.data, split_)) {
        take_frames(piece);
        counts_.datagrams += blocked_ ? 0 : 1;
    } else if (piece.kind == Kind::interruption) {
        interrupt();
        framer_.resume(0);
    } else if (piece.kind == Kind::stream_end) {
        ++counts_.stream_ends;
        framer_.resume(0);
        if (context_) {
            context_->start_stream(context_->header());
        }
    } else if (piece.kind == Kind::header || piece.kind == Kind::context) {
        take_opening(piece);
    } else if (piece.kind == Kind::pause) {
        tracker_.pass_pause();
        counts_.owes_pause = 1;
        note_gap();
    } else if (piece.kind == Kind::foreign_datagram) {
        ++counts_.foreign_datagrams;
    } else if (piece.kind == Kind::skipped) {
        take_unframed(piece, format::UnframedKind::skipped, totals.skipped_bytes, piece.data.size());
    } else if (piece.kind == Kind::padding) {
        take_unframed(piece, format::UnframedKind::padding, totals.skipped_bytes, 0);
    } else if (piece.kind == Kind::frame && piece.data.size() > plan_.longest) {
        take_unframed(piece, format::UnframedKind::too_large, totals.too_large, 1);
    } else if (ignored_ != nullptr) {
        // A pause leaves out a malformed datagram too, and counts it as one frame.
        keeper_.ignore(1);
        note_gap();
    } else {
        take_unframed(piece, format::UnframedKind::malformed, totals.malformed, 1);
        counts_.malformed_bytes += blocked_ ? 0 : piece.data.size();
    }
    if (blocked_) {
        return;
    }
    keeper_.consume(1);
    publish_if_due(Occasion::frames_added);
}

void PoolIntake::take_opening(const Piece& piece) {
    const bool fits = adopt_header(framer_, piece);
    if (piece.kind == Piece::Kind::header) {
        take_unframed(piece, fits ? format::UnframedKind::header : format::UnframedKind::skipped,
                      publisher_.totals().skipped_bytes, fits ? 0 : piece.data.size());
    }
    if (!context_ || !fits || blocked_) {
        return;
    }
    if (piece.kind == Piece::Kind::header) {
        context_->start_stream(piece.data);
    } else if (const std::optional<format::Context> recorded = format::decode_context(piece.data)) {
        context_->adopt(*recorded);
        if (recorded->frame != 0) {
            context_->note_gap();
        }
    }
}

void PoolIntake::note_gap() {
    if (context_) {
        context_->note_gap();
    }
}

void PoolIntake::take_unframed(const Piece& piece, format::UnframedKind kind, std::uint64_t& count,
                               std::uint64_t amount) {
    if (kind != format::UnframedKind::padding && kind != format::UnframedKind::header) {
        note_gap();
    }
    const bool has_sender = kind == format::UnframedKind::malformed && !piece.sender.empty() &&
                            plan_.format.tells_senders_apart();
    const ByteCount room = UnframedKeeper::room_for(1, piece.data.size()) +
                           (has_sender ? UnframedKeeper::room_for(1, sizeof piece.sender) : 0);
    if (!unframed_.can_hold(room)) {
        ++publisher_.totals().too_large;
        return;
    }
    if (!has_unframed_room(room, 0)) {
        blocked_ = plan_.needs.can_wait;
        publisher_.totals().pool_full += blocked_ ? 0 : 1;
        return;
    }
    if (has_sender && std::exchange(noted_malformed_sender_, piece.sender) != piece.sender) {
        unframed_.add(
            {.frame = numbered(), .arrival = piece.arrival, .kind = format::UnframedKind::malformed_sender},
            bytes_of(piece.sender));
    }
    const std::uint8_t flags = piece.kind == Piece::Kind::cut_datagram ? format::UnframedHead::cut_short : 0;
    unframed_.add({.frame = numbered(), .arrival = piece.arrival, .kind = kind, .flags = flags}, piece.data);
    count += amount;
    if (lies_in(piece.data, slot_)) {
        // A driver must commit before it reads over a datagram, which would make a note of each one.
        filled_ = tail_ = static_cast<std::size_t>(piece.data.data() - slot_.data()) + piece.data.size();
    }
}

void PoolIntake::take_frames(const Piece& piece) {
    if (ignored_ != nullptr) {
        for (const format::FrameSpan& frame : split_) {
            tracker_.ignore(piece.data.subspan(frame.offset, frame.length), numbered(), piece.arrival);
        }
        if (context_) {
            context_->follow(piece.data, split_, false);
        }
        keeper_.ignore(split_.size());
        counts_.owes_pause = 1;
        split_.clear();
    }
    const ByteView data =
        split_.size() > frames_left() ? piece.data.first(split_[frames_left()].offset) : piece.data;
    split_.resize(std::min<std::uint64_t>(split_.size(), frames_left()));
    if (split_.empty()) {
        return;
    }
    // Unless the datagram is just one frame, a replay needs its borders and its padding.
    ByteCount padding = data.size();
    for (const format::FrameSpan& frame : split_) {
        padding -= frame.length;
    }
    const bool is_plain = split_.size() == 1 && padding == 0;
    const bool notes_sender = has_new_sender(piece);
    const ByteCount room =
        (is_plain ? 0 : UnframedKeeper::room_for(2 + std::min(split_.size(), padding), padding)) +
        (notes_sender ? UnframedKeeper::room_for(1, sizeof piece.sender) : 0) +
        (counts_.owes_pause != 0 ? UnframedKeeper::room_for(1, 0) : 0);
    const bool too_large = data.size() > plan_.slot_size || !unframed_.can_hold(room);
    const std::byte* placed = too_large ? nullptr : place_whole(data, room);
    if (blocked_) {
        return;
    }
    if (placed != nullptr && std::exchange(counts_.owes_pause, 0) != 0) {
        unframed_.add({.frame = numbered(), .arrival = piece.arrival, .kind = format::UnframedKind::pause},
                      {});
    }
    if (placed != nullptr && notes_sender) {
        noted_sender_ = piece.sender;
        unframed_.add({.frame = numbered(), .arrival = piece.arrival, .kind = format::UnframedKind::sender},
                      bytes_of(noted_sender_));
    }
    if (placed != nullptr && !is_plain) {
        unframed_.add_borders(numbered(), static_cast<std::uint32_t>(split_.size()), piece.arrival);
        if (padding != 0) {
            unframed_.add_between({.frame = numbered(), .arrival = piece.arrival}, data, split_, 0, framer_);
        }
    }
    if (context_) {
        context_->follow(data, split_, placed != nullptr);
    }
    format::StreamTotals& totals = publisher_.totals();
    for (const format::FrameSpan& frame : split_) {
        // A dropped frame counts for its source too, so that it does not read as missing.
        tracker_.count(data.subspan(frame.offset, frame.length), numbered(), piece.arrival);
        if (placed != nullptr) {
            publisher_.add({placed + frame.offset, frame.length}, piece.arrival);
        } else {
            ++(too_large ? totals.too_large : totals.pool_full);
        }
    }
}

const std::byte* PoolIntake::place_whole(ByteView data, ByteCount unframed) {
    const bool in_pool = lies_in(data, pool());
    // In this order, since beginning a slot publishes, and a note may then take the tables' room.
    if ((!in_pool && room(data.size()).empty()) ||
        !(unframed == 0 ? publisher_.has_room(split_.size()) : has_unframed_room(unframed, split_.size())) ||
        !send_due_context()) {
        blocked_ = plan_.needs.can_wait;
        return nullptr;
    }
    if (!in_pool) {
        std::memcpy(slot_.data() + filled_, data.data(), data.size());
        data = slot_.subspan(filled_, data.size());
    }
    if (lies_in(data, slot_)) {
        filled_ = tail_ = static_cast<std::size_t>(data.data() - slot_.data()) + data.size();
    }
    return data.data();
}

std::optional<std::vector<std::byte>> PoolIntake::take_rest() {
    const ByteView rest = frames_left() == 0 ? unwanted_ : slot_.subspan(tail_, filled_ - tail_);
    if (!framer_.is_between_frames()) {
        return std::nullopt;
    }
    // The end of a header may show only in the bytes behind it, so that can wait here for any time.
    const bool awaits_header = plan_.format.has_stream_header() && framer_.state() == 0;
    if (frames_left() != 0 && !rest.empty() && !awaits_header) {
        // The tail belongs to this run if the board has given it up, or if the end of a stream completes it.
        const std::uint64_t state = framer_.state();
        const std::size_t frames = framer_.scan(rest, format::Ending::closed, found_).frames;
        framer_.resume(state);
        if (frames != 0 || Duration(wall_time() - last_arrival_) >= longest_pause_in_frame) {
            return std::nullopt;
        }
    }
    filled_ = tail_;
    return std::vector(rest.begin(), rest.end());
}

void PoolIntake::end_input(bool stopped) {
    // The rest of a file is still there, so the frame that a stop cuts in two need not even be kept.
    if (stopped && keeper_.place(framer_.state()).has_mark != 0) {
        filled_ = tail_;
    }
    cut_by_stop_ = stopped && numbered() != 0 && framer_.is_between_frames() &&
                   Duration(wall_time() - last_arrival_) < longest_pause_in_frame;
}

bool PoolIntake::publish_end() {
    blocked_ = false;
    break_stream(last_arrival_);
    blocked_ = blocked_ || !publisher_.publish_end(close_place(), save_context());
    return !blocked_;
}

}  // namespace weir::readout
