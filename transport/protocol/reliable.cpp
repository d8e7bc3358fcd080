// Credit and acknowledgements on top of a SessionEndpoint: see docs/reference/wire-format.md.

#include "transport/protocol/reliable.h"

#include <algorithm>
#include <unordered_map>

#include "core/containers.h"

namespace weir::transport {
namespace {

using Token = ReliableSender::Token;
using EventKind = SessionEndpoint::Event::Kind;

/// The ticket is not sent. It is the message's position in the session, from 0.
struct [[gnu::packed]] DataHead {
    char tag = 'D';
    Token token = 0;
    /// How far the floor lies below the token.
    std::uint32_t above_floor = 0;
};
static_assert(sizeof(DataHead) == 13);

/// Consecutive tickets that are acknowledged with one note, which follows.
struct [[gnu::packed]] TicketRun {
    std::uint64_t first = 0;
    std::uint32_t count = 0;
    std::uint8_t note_size = 0;
};
static_assert(sizeof(TicketRun) == 13);

struct [[gnu::packed]] MarkHead {
    char tag = 'W';
    std::uint64_t acknowledgements = 0;
    std::uint8_t lost = 0;
};
static_assert(sizeof(MarkHead) == 10);

constexpr std::string_view acknowledgement_head = "A";
constexpr std::uint32_t no_floor = UINT32_MAX;
constexpr std::size_t longest_note = 200;
constexpr std::uint64_t overdraft = 4096;
/// The most events handled in one call, so that a flood cannot block the caller.
constexpr unsigned burst = 4096;

/// 0 is no limit.
constexpr std::uint32_t as_limit(std::uint32_t size) {
    return size == 0 ? UINT32_MAX : size;
}

void reject(SessionEndpoint& endpoint, const SocketContext& context, const SessionEndpoint::Peer& peer,
            std::string_view cause) {
    context.counters.malformed.add();
    context.tell(SocketEvent::Kind::error, peer.presence.name, cause);
    endpoint.reset(peer.id);
}

/// The messages of one session that have not been acknowledged.
class OpenTickets {
public:
    std::size_t size() const { return open_; }

    void add(Token token) {
        entries_.push_back({next_++, token});
        ++open_;
    }

    /// Returns nothing if the ticket is not open.
    std::optional<Token> close(std::uint64_t ticket) {
        const std::size_t index = place_of(ticket);
        if (index == entries_.size() || entries_[index].ticket != ticket || entries_[index].closed) {
            return std::nullopt;
        }
        const Token token = entries_[index].token;
        entries_[index].closed = true;
        --open_;
        while (!entries_.empty() && entries_.front().closed) {
            entries_.pop_front();
        }
        // Compact, so that one long-open message does not pin the entries of all later ones.
        if (entries_.size() > 2 * open_ + 64) {
            forget_closed();
        }
        return token;
    }

    std::vector<Token> tokens() {
        forget_closed();
        std::vector<Token> tokens(entries_.size());
        for (std::size_t i = 0; i < tokens.size(); ++i) {
            tokens[i] = entries_[i].token;
        }
        return tokens;
    }

private:
    struct Entry {
        std::uint64_t ticket = 0;
        Token token = 0;
        bool closed = false;
    };

    std::size_t place_of(std::uint64_t ticket) {
        std::size_t low = 0;
        for (std::size_t high = entries_.size(); low < high && entries_[low].ticket < ticket;) {
            const std::size_t middle = (low + high) / 2;
            if (entries_[middle].ticket < ticket) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        return low;
    }

    void forget_closed() {
        for (std::size_t left = entries_.size(); left != 0; --left) {
            const Entry entry = entries_.front();
            entries_.pop_front();
            if (!entry.closed) {
                entries_.push_back(entry);
            }
        }
    }

    Queue<Entry> entries_;
    std::size_t open_ = 0;
    std::uint64_t next_ = 0;
};

}  // namespace

class ReliableSender::State {
public:
    State(const zeromq::ZmqContext& zmq, const SocketContext& context, Listener& listener)
        : context_(context), listener_(listener), endpoint_(zmq, context) {}

    SessionEndpoint& endpoint() { return endpoint_; }
    void set_floor(Token floor) { floor_ = floor; }

    std::uint32_t credit(PeerId peer) {
        const Line* line = find(peer);
        return line != nullptr ? line->credit() : 0;
    }

    PeerId pick(std::string_view group) {
        const auto rank = [](const Line& line) { return std::pair(line.open.size(), line.turn); };
        Line* best = nullptr;
        for (Line& line : lines_) {
            if (line.credit() != 0 && (best == nullptr || rank(line) < rank(*best)) &&
                (group.empty() || line.group == group || line.name == group)) {
                best = &line;
            }
        }
        return best != nullptr ? best->id : 0;
    }

    void send(PeerId peer, Token token, std::span<const Part> parts) {
        Line* line = find(peer);
        if (line == nullptr) {
            return;
        }
        line->open.add(token);
        line->turn = ++turns_;
        const Token distance = token < floor_ ? no_floor : std::min<Token>(token - floor_, no_floor);
        const DataHead head{.token = token, .above_floor = static_cast<std::uint32_t>(distance)};
        endpoint_.send(peer, bytes_text(bytes_of(head)), parts);
    }

    bool poll() {
        if (const Instant time = now(); time >= poll_due_) {
            poll_due_ = time + 1ms;
            endpoint_.poll();
        }
        unsigned taken = 0;
        for (; taken < burst && endpoint_.next(event_); ++taken) {
            if (event_.kind == EventKind::joined) {
                join(*event_.peer);
            } else if (event_.kind == EventKind::parted) {
                part(*event_.peer, event_.disconnect_reason);
            } else if (event_.kind == EventKind::message) {
                take_message();
            }
        }
        return taken != 0;
    }

private:
    struct Line {
        PeerId id = 0;
        std::string name;
        std::string group;
        /// 0 once the peer has broken the protocol.
        std::uint32_t window = 0;
        /// When it was last sent to.
        std::uint64_t turn = 0;
        OpenTickets open;

        std::uint32_t credit() const {
            return open.size() < window ? window - static_cast<std::uint32_t>(open.size()) : 0;
        }
    };

    auto place_of(PeerId peer) { return std::ranges::lower_bound(lines_, peer, {}, &Line::id); }

    Line* find(PeerId peer) {
        const auto line = place_of(peer);
        return line != lines_.end() && line->id == peer ? &*line : nullptr;
    }

    void join(const SessionEndpoint::Peer& peer) {
        const Presence& presence = peer.presence;
        const std::uint32_t window =
            std::min(as_limit(presence.capacity), as_limit(context_.config.snd_buf_size));
        lines_.insert(place_of(peer.id),
                      Line{.id = peer.id, .name = presence.name, .group = presence.group, .window = window});
        listener_.joined(peer);
    }

    void part(const SessionEndpoint::Peer& peer, DisconnectReason disconnect_reason) {
        if (Line* line = find(peer.id)) {
            const std::vector<Token> open = line->open.tokens();
            lines_.erase(place_of(peer.id));
            listener_.parted(peer, disconnect_reason, open);
        }
    }

    void take_message() {
        Line* line = find(event_.peer->id);
        std::vector<Part>& parts = event_.message.parts;
        const bool listens = line != nullptr && line->window != 0;
        if (listens && event_.head.size() == sizeof(MarkHead) && event_.head[0] == MarkHead().tag) {
            const auto head = load<MarkHead>(text_bytes(event_.head).data());
            listener_.marked(line->id, {head.acknowledgements, head.lost != 0});
        } else if (listens && (event_.head != acknowledgement_head || parts.size() != 1 ||
                               !close(*line, parts[0].bytes()))) {
            line->window = 0;
            reject(endpoint_, context_, *event_.peer, "it acknowledges what is not open");
        }
        parts.clear();
    }

    bool close(Line& line, ByteView runs) {
        while (runs.size() >= sizeof(TicketRun)) {
            const auto run = load<TicketRun>(runs.data());
            runs = runs.subspan(sizeof run);
            if (run.note_size > runs.size()) {
                return false;
            }
            for (std::uint32_t i = 0; i < run.count; ++i) {
                const std::optional<Token> token = line.open.close(run.first + i);
                if (!token) {
                    return false;
                }
                listener_.acknowledged(line.id, *token, bytes_text(runs.first(run.note_size)));
            }
            runs = runs.subspan(run.note_size);
        }
        return runs.empty();
    }

    SocketContext context_;
    Listener& listener_;
    SessionEndpoint endpoint_;
    /// Sorted by id. Only poll() adds and removes entries, so a send from the listener moves none.
    std::vector<Line> lines_;
    SessionEndpoint::Event event_;
    std::uint64_t turns_ = 0;
    Token floor_ = 0;
    Instant poll_due_{};
};

ReliableSender::ReliableSender(const zeromq::ZmqContext& zmq, const SocketContext& context,
                               Listener& listener)
    : state_(std::make_unique<State>(zmq, context, listener)) {}
ReliableSender::~ReliableSender() = default;

SessionEndpoint& ReliableSender::endpoint() const {
    return state_->endpoint();
}
std::uint32_t ReliableSender::credit(PeerId peer) const {
    return state_->credit(peer);
}
PeerId ReliableSender::pick(std::string_view group) {
    return state_->pick(group);
}
void ReliableSender::send(PeerId peer, Token token, std::span<const Part> parts) {
    state_->send(peer, token, parts);
}
void ReliableSender::set_floor(Token floor) {
    state_->set_floor(floor);
}
bool ReliableSender::poll() {
    return state_->poll();
}

class ReliableReceiver::State {
public:
    State(const zeromq::ZmqContext& zmq, const SocketContext& context, Listener& listener)
        : context_(context), listener_(listener), endpoint_(zmq, context) {}

    SessionEndpoint& endpoint() { return endpoint_; }

    bool receive(Delivery& delivery) {
        while (endpoint_.next(event_)) {
            const SessionEndpoint::Peer& peer = *event_.peer;
            if (event_.kind == EventKind::joined) {
                lines_[peer.id];
                listener_.joined(peer);
            } else if (event_.kind == EventKind::parted) {
                lines_.erase(peer.id);
                listener_.parted(peer, event_.disconnect_reason);
            } else if (event_.kind == EventKind::message) {
                const bool sound = deliver(peer, delivery);
                event_.message.parts.clear();
                if (sound) {
                    return true;
                }
            }
        }
        return false;
    }

    void acknowledge(PeerId peer, std::uint64_t ticket, std::string_view note) {
        const auto found = lines_.find(peer);
        if (found == lines_.end()) {
            return;
        }
        Line& line = found->second;
        line.open -= std::min<std::uint64_t>(line.open, 1);
        if (line.runs.empty()) {
            owed_.push_back(peer);
        } else if (note.empty() && line.last.note_size == 0 && line.last.first + line.last.count == ticket) {
            ++line.last.count;
            store(&line.runs[line.runs.size() - sizeof(TicketRun)], line.last);
            return;
        }
        note = note.substr(0, longest_note);
        line.last = {ticket, 1, static_cast<std::uint8_t>(note.size())};
        for (const ByteView bytes : {bytes_of(line.last), text_bytes(note)}) {
            line.runs.insert(line.runs.end(), bytes.begin(), bytes.end());
        }
    }

    void mark(PeerId peer, const WrittenMark& mark) {
        send_runs(peer);
        const MarkHead head{.acknowledgements = mark.acknowledgements, .lost = mark.lost};
        endpoint_.send(peer, bytes_text(bytes_of(head)));
        owed_.push_back(peer);
    }

    void flush() {
        if (owed_.empty()) {
            return;
        }
        for (const PeerId peer : owed_) {
            send_runs(peer);
        }
        owed_.clear();
        endpoint_.flush();
    }

private:
    struct Line {
        std::uint64_t next_ticket = 0;
        std::uint64_t open = 0;
        bool rejected = false;
        /// The acknowledgements since the last flush, and a copy of their last run.
        std::vector<std::byte> runs;
        TicketRun last;
    };

    void send_runs(PeerId peer) {
        if (const auto line = lines_.find(peer); line != lines_.end() && !line->second.runs.empty()) {
            const Part runs(line->second.runs);
            endpoint_.send(peer, acknowledgement_head, {&runs, 1});
            line->second.runs.clear();
        }
    }

    bool deliver(const SessionEndpoint::Peer& peer, Delivery& delivery) {
        Line& line = lines_[peer.id];
        if (line.rejected) {
            return false;
        }
        const bool is_data = event_.head.size() == sizeof(DataHead) && event_.head[0] == DataHead().tag;
        if (!is_data || line.open >= as_limit(endpoint_.self().capacity) + overdraft) {
            line.rejected = true;
            reject(endpoint_, context_, peer,
                   is_data ? "it sends beyond its credit" : "its message has no token");
            return false;
        }
        const auto head = load<DataHead>(text_bytes(event_.head).data());
        ++line.open;
        delivery.from = &peer;
        delivery.ticket = line.next_ticket++;
        delivery.token = head.token;
        delivery.oversized = event_.oversized;
        const bool has_floor = head.above_floor != no_floor && head.above_floor <= head.token;
        delivery.floor = has_floor ? head.token - head.above_floor : 0;
        delivery.message.parts.swap(event_.message.parts);
        delivery.message.publication = peer.id;
        return true;
    }

    SocketContext context_;
    Listener& listener_;
    SessionEndpoint endpoint_;
    std::unordered_map<PeerId, Line> lines_;
    /// The peers that have acknowledgements or a WrittenMark to flush.
    std::vector<PeerId> owed_;
    SessionEndpoint::Event event_;
};

ReliableReceiver::ReliableReceiver(const zeromq::ZmqContext& zmq, const SocketContext& context,
                                   Listener& listener)
    : state_(std::make_unique<State>(zmq, context, listener)) {}
ReliableReceiver::~ReliableReceiver() = default;

SessionEndpoint& ReliableReceiver::endpoint() {
    return state_->endpoint();
}
bool ReliableReceiver::receive(Delivery& delivery) {
    return state_->receive(delivery);
}
void ReliableReceiver::acknowledge(PeerId peer, std::uint64_t ticket, std::string_view note) {
    state_->acknowledge(peer, ticket, note);
}
void ReliableReceiver::mark(PeerId peer, const WrittenMark& mark) {
    state_->mark(peer, mark);
}
void ReliableReceiver::flush() {
    state_->flush();
}

}  // namespace weir::transport
