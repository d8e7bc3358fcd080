#include "transport/protocol/credit_socket.h"

#include <algorithm>
#include <tuple>

namespace weir::transport::protocol {
namespace {

struct [[gnu::packed]] TaggedHead {
    char tag = 0;
    std::uint64_t number = 0;
};
static_assert(sizeof(TaggedHead) == 9);

/// The most events handled in one call, so that a flood cannot block the caller.
constexpr unsigned most_events = 4096;
constexpr std::uint64_t credit_batch = 64;

/// 0 is no limit.
constexpr std::uint64_t queue_limit(std::uint32_t size) {
    return size == 0 ? UINT64_MAX : size;
}

}  // namespace

CreditSocket::CreditSocket(const zeromq::ZmqContext& zmq, const SocketContext& context)
    : config_(context.config),
      counters_(context.counters),
      send_to_(config_.keys["send_to"].is_null() ? "" : config_.keys["send_to"].as_text()),
      endpoint_(zmq, context),
      on_event_(context.on_event) {}

CreditSocket::~CreditSocket() {
    say_goodbye(endpoint_, config_.linger, [this] {
        for (unsigned left = most_events; left != 0 && endpoint_.next(event_); --left) {
        }
    });
}

void CreditSocket::take_event() {
    using Kind = SessionEndpoint::Event::Kind;
    for (unsigned left = most_events; left != 0 && endpoint_.next(event_); --left) {
        Partner& partner = partners_[event_.peer->id];
        if (event_.kind == Kind::joined) {
            partner.peer = event_.peer;
            joined(partner);
        } else if (event_.kind == Kind::message) {
            take(partner, event_);
        } else if (event_.kind == Kind::parted) {
            parted(partner, event_.disconnect_reason);
            partners_.erase(event_.peer->id);
        }
    }
}

void CreditSocket::take(Partner& from, SessionEndpoint::Event& event) {
    const auto head = event.head.size() == sizeof(TaggedHead)
                          ? load<TaggedHead>(text_bytes(event.head).data())
                          : TaggedHead();
    const auto tag = static_cast<Tag>(head.tag);
    std::vector<Part>& parts = event.message.parts;
    const bool is_empty = parts.empty() && !event.oversized;
    if (head.tag == 0 ||
        (tag == Tag::message && (is_empty || from.held >= queue_limit(config_.rcv_buf_size)))) {
        count_malformed(from, "it is damaged, or beyond its sender's credit");
        endpoint_.reset(from.peer->id);
    } else if (tag != Tag::message) {
        from.open -= tag == Tag::credit ? std::min(from.open, std::uint64_t{head.number}) : 0;
        hear(from, tag, head.number, event.message);
    } else if (++from.held; !event.oversized && admit(from, head.number, parts)) {
        inbox_.push_back({from.peer->id, from.peer->endpoint, std::move(parts)});
    } else {
        ++from.owed;
    }
    parts.clear();
}

bool CreditSocket::try_receive(Message& message) {
    if (inbox_.empty()) {
        take_event();
    }
    if (inbox_.empty()) {
        return false;
    }
    Arrival arrival = std::exchange(inbox_.front(), {});
    inbox_.pop_front();
    hand_over(arrival);
    message.parts = std::move(arrival.parts);
    message.publication = arrival.peer;
    if (Partner* from = arrival.takes_credit ? find(arrival.peer) : nullptr;
        from != nullptr && (++from->owed >= credit_batch || from->owed == from->held)) {
        give_credit(*from);
        endpoint_.flush();
    }
    return true;
}

void CreditSocket::give_credit(Partner& partner) {
    if (partner.owed != 0) {
        partner.held -= partner.owed;
        say(partner, Tag::credit, std::exchange(partner.owed, 0));
    }
}

Socket::Readiness CreditSocket::poll() {
    endpoint_.poll();
    take_event();
    std::uint64_t depth = inbox_.size();
    for (auto& [id, partner] : partners_) {
        give_credit(partner);
        depth = std::max(depth, partner.open);
    }
    const Readiness found{.readable = !inbox_.empty(), .writable = writable()};
    endpoint_.flush();
    counters_.queue_depth.set(depth);
    return found;
}

bool CreditSocket::prepare_to_sleep(Readiness wanted) {
    const Readiness found = poll();
    return endpoint_.prepare_to_sleep() && !(wanted.readable && found.readable) &&
           !(wanted.writable && found.writable);
}

bool CreditSocket::before_send() {
    const bool due = batch_.is_due();
    if (due) {
        take_event();
    }
    return due;
}

void CreditSocket::after_send(bool due) {
    if (due) {
        endpoint_.flush();
    }
}

bool CreditSocket::has_room(const Partner& partner) const {
    return partner.open <
           std::min(queue_limit(partner.peer->presence.capacity), queue_limit(config_.snd_buf_size));
}

CreditSocket::Partner* CreditSocket::pick(const std::function<bool(const Partner&)>& fits) {
    Partner* best = nullptr;
    for (auto& [id, partner] : partners_) {
        if (!fits(partner)) {
            continue;
        }
        note_room(partner);
        if (!partner.full && (best == nullptr || std::tie(partner.open, partner.last_turn) <
                                                     std::tie(best->open, best->last_turn))) {
            best = &partner;
        }
    }
    return best;
}

CreditSocket::Partner* CreditSocket::find(PeerId peer) {
    const auto found = partners_.find(peer);
    return found == partners_.end() ? nullptr : &found->second;
}

void CreditSocket::send(Partner& to, std::span<const Part> parts, std::uint64_t serial) {
    ++to.open;
    to.last_turn = ++turns_;
    say(to, Tag::message, serial, parts);
}

void CreditSocket::say(const Partner& to, Tag tag, std::uint64_t number, std::span<const Part> parts) {
    const TaggedHead head{static_cast<char>(tag), number};
    endpoint_.send(to.peer->id, bytes_text(bytes_of(head)), parts);
}

void CreditSocket::tell(SocketEvent::Kind kind, const Partner& partner, std::string text,
                        std::uint64_t count) {
    if (on_event_) {
        on_event_(
            {.kind = kind, .peer = partner.peer->presence.name, .text = std::move(text), .count = count});
    }
}

void CreditSocket::count_malformed(const Partner& partner, std::string_view cause) {
    counters_.malformed.add();
    tell(SocketEvent::Kind::error, partner, "dropped a message: " + std::string(cause));
}

void CreditSocket::note_room(Partner& partner) {
    if (!std::exchange(partner.full, !has_room(partner)) && partner.full) {
        tell(SocketEvent::Kind::congestion, partner);
    }
}

}  // namespace weir::transport::protocol
