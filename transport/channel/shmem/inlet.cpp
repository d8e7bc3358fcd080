#include "transport/channel/shmem/inlet.h"

#include <algorithm>

#include "core/copy.h"
#include "transport/channel/shmem/layout.h"

namespace weir::transport::shmem {
namespace {

constexpr std::size_t completions_in_a_burst = 32;
/// One call takes at most this many pieces, so that an endless message cannot block the caller.
constexpr std::size_t pieces_in_a_call = 64;

/// A destroyed inlet puts this marker on top of its stack of returned loans.
class ClosedMark final : public PartOwner {
    void released() override {}
};
ClosedMark closed_mark;

bool has_form(const Handle& handle, HandleForm form) {
    return handle.first == static_cast<std::uint64_t>(form);
}

}  // namespace

/// The owner of one message's parts. It keeps the pool mapped and the lease open.
class ShmemInlet::Loan final : public PartOwner {
public:
    explicit Loan(std::shared_ptr<std::atomic<PartOwner*>> returned) : returned_(std::move(returned)) {}

    std::shared_ptr<Origin> origin;
    Pool pool;
    Ticket ticket = 0;
    std::uint32_t stamp = 0;
    ByteCount bytes = 0;
    bool out = false;
    Loan* next = nullptr;

private:
    void released() override {
        PartOwner* top = returned_->load(std::memory_order_acquire);
        while (top != &closed_mark) {
            next = static_cast<Loan*>(top);
            if (returned_->compare_exchange_weak(top, this, std::memory_order_acq_rel)) {
                return;
            }
        }
        delete this;
    }

    std::shared_ptr<std::atomic<PartOwner*>> returned_;
};

ShmemInlet::ShmemInlet(ByteCount max_message_size)
    : ends_(MessageSocket::make_pair()),
      link_(std::move(ends_.first)),
      max_message_size_(max_message_size),
      returned_(std::make_shared<std::atomic<PartOwner*>>(nullptr)) {}

ShmemInlet::~ShmemInlet() {
    flush();
    if (link_.connected()) {
        for (const Loan* loan : loans_) {
            if (loan->out) {
                complete(loan->ticket, loan->stamp, Fate::offered);
            }
        }
        LinkReceiver::Received received{};
        for (std::uint32_t i = 0; i < credit_ && link_.receive(received); ++i) {
            link_.complete(received, Fate::receiver_gone);
        }
        link_.flush();
    }
    // From here on a loan that is out deletes itself.
    auto* late = static_cast<Loan*>(returned_->exchange(&closed_mark, std::memory_order_acq_rel));
    while (late != nullptr) {
        delete std::exchange(late, late->next);
    }
    for (const Loan* loan : spare_loans_) {
        delete loan;
    }
}

void ShmemInlet::complete(Ticket ticket, std::uint32_t stamp, Fate fate) {
    const Outcome outcome{0, 0, fate};
    link_.complete(ticket, stamp, std::span(&outcome, 1));
}

void ShmemInlet::collect() {
    if (returned_->load(std::memory_order_relaxed) == nullptr) {
        return;
    }
    auto* loan = static_cast<Loan*>(returned_->exchange(nullptr, std::memory_order_acquire));
    for (; loan != nullptr; loan = loan->next) {
        complete(loan->ticket, loan->stamp, Fate::delivered);
        unflushed_ += 1 + loan->bytes / page_size;
        lent_bytes_ -= loan->bytes;
        loan->out = false;
        spare_loans_.push_back(loan);
    }
}

void ShmemInlet::flush() {
    collect();
    unflushed_ = 0;
    link_.flush();
}

ShmemInlet::Taken ShmemInlet::take(std::vector<Part>& parts) {
    collect();
    Taken taken = Taken::nothing;
    LinkReceiver::Received received{};
    for (std::size_t i = 0; i < pieces_in_a_call && taken == Taken::nothing; ++i) {
        if (!link_.connected() || !link_.receive(received)) {
            break;
        }
        const Handle& handle = received.handle;
        if (handle.kind != HandleKind::note) {
            link_.complete(received);
            taken = Taken::malformed;
        } else if (has_form(handle, HandleForm::single) || has_form(handle, HandleForm::table)) {
            taken = take_whole(received, parts);
        } else {
            taken = take_piece(handle, received.batch().note(), parts);
            link_.complete(received);
            flush();
        }
    }
    if (unflushed_ >= std::min<std::size_t>(completions_in_a_burst, credit_ / 8) || !has_more()) {
        flush();
    }
    return taken;
}

ShmemInlet::Taken ShmemInlet::take_whole(const LinkReceiver::Received& received, std::vector<Part>& parts) {
    const ByteView pool = (*received.origin)->pool->bytes();
    const ByteView note = pool.subspan(received.handle.offset, received.handle.bytes);
    views_.clear();
    Taken taken = Taken::message;
    if (has_form(received.handle, HandleForm::single)) {
        views_.push_back(note);
    } else {
        taken = read_table(note, pool);
    }
    ByteCount bytes = 0;
    for (const ByteView view : views_) {
        bytes += view.size();
    }
    if (taken == Taken::message && bytes > max_message_size_) {
        taken = Taken::oversized;
    }
    Loan* const loan = taken == Taken::message ? lend(received, bytes) : nullptr;
    if (taken == Taken::message) {
        for (const ByteView view : views_) {
            parts.push_back(loan != nullptr ? Part(view, loan) : Part(view).kept());
        }
    }
    if (loan == nullptr) {
        link_.complete(received);
        unflushed_ += 1 + bytes / page_size;
    }
    return taken;
}

ShmemInlet::Taken ShmemInlet::read_table(ByteView table, ByteView pool) {
    if (table.empty() || table.size() % sizeof(PartRow) != 0) {
        return Taken::malformed;
    }
    if (table.size() / sizeof(PartRow) > max_parts) {
        return Taken::oversized;
    }
    for (std::size_t at = 0; at < table.size(); at += sizeof(PartRow)) {
        const auto row = load<PartRow>(table.data() + at);
        // The sender could change the table under us, so the check must use this copy.
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (row.offset > pool.size() || row.size > pool.size() - row.offset) {
            return Taken::malformed;
        }
        views_.push_back(row.size == 0 ? ByteView() : pool.subspan(row.offset, row.size));
    }
    return Taken::message;
}

ShmemInlet::Loan* ShmemInlet::lend(const LinkReceiver::Received& received, ByteCount bytes) {
    const std::shared_ptr<Origin>& origin = *received.origin;
    if (bytes == 0 || loans_.size() - spare_loans_.size() >= credit_ / 2 ||
        lent_bytes_ + bytes > lending_limit(origin->pool->bytes().size())) {
        return nullptr;
    }
    if (spare_loans_.empty()) {
        loans_.push_back(new Loan(returned_));
        spare_loans_.push_back(loans_.back());
    }
    Loan* const loan = spare_loans_.back();
    spare_loans_.pop_back();
    if (loan->origin != origin) {
        loan->origin = origin;
        loan->pool = origin->pool;
    }
    loan->ticket = received.ticket;
    loan->stamp = received.stamp;
    loan->bytes = bytes;
    loan->out = true;
    lent_bytes_ += bytes;
    return loan;
}

ShmemInlet::Taken ShmemInlet::take_piece(const Handle& handle, ByteView piece, std::vector<Part>& parts) {
    const auto drop = [this](Taken cause) {
        join_ = {};
        skipping_ = true;
        return cause;
    };
    if (has_form(handle, HandleForm::first_piece)) {
        if (is_joining() || handle.arrival == 0) {
            return drop(Taken::malformed);
        }
        if (handle.floor > max_message_size_ || handle.arrival > max_parts) {
            return drop(Taken::oversized);
        }
        join_ = {.parts_left = handle.arrival, .bytes_left = handle.floor};
        skipping_ = false;
    } else if (!has_form(handle, HandleForm::next_piece)) {
        return Taken::malformed;
    } else if (skipping_) {
        return Taken::nothing;
    }
    if (!is_joining() || !join(piece)) {
        return drop(Taken::malformed);
    }
    if (is_joining()) {
        return Taken::nothing;
    }
    parts.swap(join_.parts);
    return Taken::message;
}

bool ShmemInlet::join(ByteView piece) {
    while (!piece.empty() && is_joining()) {
        if (join_.gap.empty()) {
            if (piece.size() < sizeof(std::uint64_t)) {
                return false;
            }
            const auto size = load<std::uint64_t>(piece.data());
            std::atomic_signal_fence(std::memory_order_seq_cst);
            if (size > join_.bytes_left) {
                return false;
            }
            piece = piece.subspan(sizeof size);
            join_.bytes_left -= size;
            join_.gap = join_.parts.emplace_back(size == 0 ? Part() : Part::on_heap(size)).writable();
        }
        const std::size_t length = std::min(piece.size(), join_.gap.size());
        copy_bytes(piece.first(length), join_.gap.data());
        piece = piece.subspan(length);
        join_.gap = join_.gap.subspan(length);
        join_.parts_left -= join_.gap.empty() ? 1 : 0;
    }
    return piece.empty() && (is_joining() || join_.bytes_left == 0);
}

}  // namespace weir::transport::shmem
