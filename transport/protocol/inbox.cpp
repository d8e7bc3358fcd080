#include "transport/protocol/inbox.h"

#include "transport/protocol/wire.h"

namespace weir::transport::protocol {
namespace {

using Kind = SessionEndpoint::Event::Kind;

constexpr ByteCount most_weight = 32 * mib;

ByteCount weight_of(const Presence& presence) {
    return sizeof(SessionEndpoint::Peer) + presence.name.size() + presence.group.size() +
           presence.advert.size();
}

}  // namespace

Inbox::Item& Inbox::add(Kind kind, SessionEndpoint::Peer& peer, ByteCount weight) {
    Item& item = items_.grow_back();
    item.kind = kind;
    item.oversized = false;
    item.peer = &peer;
    item.head.clear();
    item.weight = sizeof item + weight;
    weight_ += item.weight;
    return item;
}

void Inbox::add_join(SessionEndpoint::Peer& peer) {
    add(Kind::joined, peer, weight_of(peer.presence));
}

void Inbox::add_advert(SessionEndpoint::Peer& peer, std::string_view advert) {
    add(Kind::changed, peer, advert.size()).head = advert;
}

Inbox::Added Inbox::add_batch(SessionEndpoint::Peer& peer, std::span<const Part> frames,
                              ByteCount longest_message) {
    Added added;
    for (BatchReader reader(frames); !reader.done();) {
        if (!reader.next(read_.head, read_.parts)) {
            read_.parts.clear();
            added.damaged = true;
            break;
        }
        ByteCount size = 0;
        for (const Part& part : read_.parts) {
            size += part.size();
        }
        const bool oversized = size > longest_message;
        if (oversized) {
            read_.parts.clear();
            size = 0;
            ++added.oversized;
        }
        Item& item = add(Kind::message, peer, size + read_.head.size() + read_.parts.size() * sizeof(Part));
        item.oversized = oversized;
        item.head.swap(read_.head);
        item.parts.swap(read_.parts);
    }
    return added;
}

void Inbox::add_parting(std::unique_ptr<SessionEndpoint::Peer> peer, DisconnectReason disconnect_reason) {
    Item& item = add(Kind::parted, *peer, 0);
    item.disconnect_reason = disconnect_reason;
    item.parted = std::move(peer);
}

bool Inbox::is_full() const {
    return weight_ >= most_weight;
}

const SessionEndpoint::Peer* Inbox::find(PeerId id) const {
    const auto found = by_id_.find(id);
    return found == by_id_.end() ? nullptr : found->second;
}

bool Inbox::next(SessionEndpoint::Event& news) {
    if (items_.empty()) {
        return false;
    }
    Item& item = items_.front();
    if (item.kind != Kind::message) {
        apply(item);
    }
    news.kind = item.kind;
    news.peer = item.peer;
    news.disconnect_reason = item.disconnect_reason;
    news.oversized = item.oversized;
    // Swap, so that the buffers are reused.
    news.head.swap(item.head);
    news.message.parts.clear();
    news.message.parts.swap(item.parts);
    news.message.publication = item.peer->id;
    weight_ -= item.weight;
    items_.pop_front();
    return true;
}

void Inbox::apply(Item& item) {
    Presence& presence = item.peer->presence;
    SocketEvent event{.peer = presence.name, .group = presence.group, .capacity = presence.capacity};
    if (item.kind == Kind::joined) {
        peers_.push_back(item.peer);
        by_id_[item.peer->id] = item.peer;
    } else if (item.kind == Kind::changed) {
        presence.advert = std::exchange(item.head, {});
        event.kind = SocketEvent::Kind::advert;
    } else {
        std::erase(peers_, item.peer);
        by_id_.erase(item.peer->id);
        parted_ = std::move(item.parted);
        event.kind = item.disconnect_reason == DisconnectReason::left ? SocketEvent::Kind::disconnect
                                                                      : SocketEvent::Kind::silent;
        event.text =
            item.disconnect_reason == DisconnectReason::broken ? "messages were lost on the way" : "";
    }
    event.advert = presence.advert;
    context_.counters.peers.set(peers_.size());
    if (context_.on_event) {
        context_.on_event(event);
    }
}

}  // namespace weir::transport::protocol
