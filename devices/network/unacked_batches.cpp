#include "devices/network/unacked_batches.h"

#include <algorithm>

#include "core/log.h"
#include "core/text.h"
#include "devices/network/frame_wire.h"
#include "format/context.h"

namespace weir::devices {
namespace {

using frame_wire::Kind;

/// For messages that every new session gets afresh.
constexpr transport::ReliableSender::Token untracked = 0;
constexpr transport::ReliableSender::Token end_token = 1;
constexpr transport::ReliableSender::Token hello_token = 2;
constexpr transport::ReliableSender::Token sync_token = 3;
constexpr transport::ReliableSender::Token first_message_token = 4;

}  // namespace

/// Lends a batch's frames to libzmq. A message that went to a receiver which has since fallen silent may
/// still be queued when another receiver acknowledges its frames, and may yet arrive. So their memory must
/// not be used again while a loan lives.
class UnackedBatches::Loan final : public transport::PartOwner {
public:
    explicit Loan(std::shared_ptr<SentBatch> sent) : sent_(std::move(sent)) {}

private:
    void released() override { delete this; }

    std::shared_ptr<SentBatch> sent_;
};

UnackedBatches::UnackedBatches(SessionPort& port, std::uint64_t id, std::string name, ReceiverMarks& marks,
                               bool asks_marks)
    : counters_(port.counters()),
      id_(id),
      name_(std::move(name)),
      marks_(marks),
      asks_marks_(asks_marks),
      next_token_(first_message_token),
      sender_(port.zmq(), port.context(), *this),
      routing_(port.config(), sender_) {}

void UnackedBatches::add(const transport::Batch& batch, std::shared_ptr<const transport::StreamInfo> pin) {
    const auto sent = std::make_shared<SentBatch>(SentBatch{next_serial_++, std::move(pin), batch.branch()});
    open_.insert(sent);
    if (batch.is_unframed()) {
        add_message(sent, batch, Routing::anywhere);
        messages_[waiting_.back()].unframed = true;
    } else if (batch.is_note()) {
        add_message(sent, batch, Routing::anywhere);
        auto& last = format::is_context(batch.note()) ? last_contexts_ : last_notes_;
        last[{batch.stream().id, batch.branch()}] = {batch.stream(), messages_[waiting_.back()].parts};
    }
    for (std::uint32_t index = 0; index < batch.size();) {
        const Routing::Run run = routing_.run_at(batch, index);
        add_message(sent, batch.slice(index, run.count), run.target);
        index += run.count;
    }
    for (const Instant time = now(); !waiting_.empty() && try_send(waiting_.front(), time);) {
        waiting_.pop_front();
    }
}

void UnackedBatches::add_message(const std::shared_ptr<SentBatch>& sent, const transport::Batch& batch,
                                 Routing::Target target) {
    const transport::Part loan({}, new Loan(sent));
    messages_[next_token_] = {sent, frame_wire::encode_batch(batch, *loan.owner()), batch.bytes(),
                              batch.size(), target};
    waiting_.push_back(next_token_++);
    ++sent->messages;
}

bool UnackedBatches::try_send(Token token, Instant time) {
    WireMessage& message = messages_.at(token);
    if (message.is_note()) {
        for (const auto& [peer, receiver] : receivers_) {
            send_to(peer, token, message);
        }
    } else if (const transport::PeerId peer = routing_.pick(message.target, time); peer != 0) {
        send_to(peer, token, message);
        counters_.messages_tx.add();
        counters_.bytes_tx.add(message.bytes);
    }
    return message.under_way != 0;
}

void UnackedBatches::send_to(transport::PeerId peer, Token token, WireMessage& message) {
    describe(peer, *message.sent->stream, message.sent->branch);
    sender_.send(peer, token, message.parts);
    receivers_[peer].unhurried = true;
    ++message.under_way;
}

void UnackedBatches::describe(transport::PeerId peer, const transport::StreamInfo& stream,
                              std::uint64_t branch) {
    if (receivers_[peer].streams.emplace(stream.id, branch).second) {
        sender_.send(peer, untracked, frame_wire::encode_stream(stream, branch));
    }
}

bool UnackedBatches::poll(Instant time) {
    bool moved = sender_.poll();
    for (const auto& [peer, receiver] : receivers_) {
        // Messages to a receiver without credit would pile up.
        if (!receiver.owed_assessments.empty() && sender_.credit(peer) != 0) {
            send_assessments(peer);
        }
    }
    for (; !waiting_.empty() && try_send(waiting_.front(), time); moved = true) {
        waiting_.pop_front();
    }
    return moved;
}

void UnackedBatches::joined(const transport::SessionEndpoint::Peer& peer) {
    routing_.joined(peer);
    if (!routing_.admits(peer)) {
        return;
    }
    log_info("receiver {} has joined", in_quotes(peer.presence.name));
    receivers_[peer.id];
    const frame_wire::Head hello{
        .kind = Kind::hello, .stream = id_, .first = asks_marks_ ? frame_wire::wants_marks : 0};
    sender_.send(peer.id, hello_token, frame_wire::encode(hello, text_bytes(name_)));
    for (const auto* notes : {&last_contexts_, &last_notes_}) {
        for (const auto& [key, note] : *notes) {
            describe(peer.id, note.stream, key.second);
            sender_.send(peer.id, untracked, note.parts);
        }
    }
    for (const auto& [id, assessment] : assessments_.all()) {
        receivers_[peer.id].owed_assessments.insert(id);
    }
    send_assessments(peer.id);
    if (ended_) {
        send_end(peer.id);
    }
}

void UnackedBatches::acknowledged(transport::PeerId peer, Token token, std::string_view note) {
    if (token == hello_token && asks_marks_ && note.size() == sizeof(std::uint64_t)) {
        marks_.greeted(peer, load<std::uint64_t>(text_bytes(note).data()),
                       endpoint().find(peer)->presence.name);
    }
    const bool is_message = token >= first_message_token;
    marks_.acknowledged(peer, is_message ? messages_.at(token).frames : 0,
                        token == end_token || token == sync_token);
    if (token == end_token) {
        heard_end_.insert(endpoint().find(peer)->endpoint);
    } else if (is_message) {
        settle(token, true);
    }
}

void UnackedBatches::parted(const transport::SessionEndpoint::Peer& peer,
                            transport::DisconnectReason disconnect_reason, std::span<const Token> open) {
    routing_.parted(peer, disconnect_reason);
    marks_.parted(peer.id, disconnect_reason);
    if (receivers_.erase(peer.id) == 0) {
        return;
    }
    std::size_t again = 0;
    for (auto token = open.rbegin(); token != open.rend(); ++token) {
        if (*token >= first_message_token && !settle(*token, false)) {
            waiting_.push_front(*token);
            ++again;
        }
    }
    if (!heard_end_.contains(peer.endpoint)) {
        log_warning("receiver {} has {}; {} of its messages go out again", in_quotes(peer.presence.name),
                    disconnect_reason == transport::DisconnectReason::left ? "left" : "been lost", again);
    }
}

bool UnackedBatches::settle(Token token, bool arrived) {
    WireMessage& message = messages_.at(token);
    message.arrived |= arrived;
    if (--message.under_way != 0) {
        return true;
    }
    if (!message.arrived) {
        return false;
    }
    if (--message.sent->messages == 0) {
        open_.erase(message.sent);
        acknowledged_.push_back(message.sent);
    }
    messages_.erase(token);
    return true;
}

std::vector<std::uint64_t> UnackedBatches::take_done() {
    std::vector<std::uint64_t> done;
    std::erase_if(acknowledged_, [&done](const std::shared_ptr<SentBatch>& sent) {
        if (sent.use_count() != 1) {
            return false;
        }
        // libzmq's thread has read the frames before it let go of them.
        std::atomic_thread_fence(std::memory_order_acquire);
        done.push_back(sent->serial);
        return true;
    });
    return done;
}

bool UnackedBatches::ready() const {
    return std::all_of(waiting_.rbegin(), waiting_.rend(),
                       [this](Token token) { return messages_.at(token).is_note(); });
}

void UnackedBatches::forgo_notes() {
    if (ready()) {
        for (const Token token : std::exchange(waiting_, {})) {
            ++messages_.at(token).under_way;
            settle(token, true);
        }
    }
}

void UnackedBatches::pass_on(const RunAssessment& assessment) {
    if (assessments_.learn(assessment)) {
        for (auto& [peer, receiver] : receivers_) {
            receiver.owed_assessments.insert(assessment.id);
        }
    }
}

void UnackedBatches::send_assessments(transport::PeerId peer) {
    for (const std::uint64_t id : std::exchange(receivers_[peer].owed_assessments, {})) {
        const std::string text = encode_assessment(assessments_.all().at(id));
        sender_.send(peer, untracked, frame_wire::encode({.kind = Kind::hurry}, text_bytes(text)));
    }
}

void UnackedBatches::hurry() {
    for (auto& [peer, receiver] : receivers_) {
        if (std::exchange(receiver.unhurried, false)) {
            sender_.send(peer, untracked, frame_wire::encode({.kind = Kind::hurry}));
        }
    }
}

void UnackedBatches::show_stalled(bool stalled) {
    for (auto& [peer, receiver] : receivers_) {
        // A receiver without credit has frames to work on, and messages to it would pile up.
        if (receiver.told_stalled != stalled && sender_.credit(peer) != 0) {
            receiver.told_stalled = stalled;
            const std::uint64_t state = stalled ? frame_wire::stalls : frame_wire::flows;
            sender_.send(peer, untracked, frame_wire::encode({.kind = Kind::hurry, .first = state}));
        }
    }
}

bool UnackedBatches::sync(Instant wanted) {
    bool all = true;
    for (auto& [peer, receiver] : receivers_) {
        if (!marks_.sends_marks(peer)) {
            continue;
        }
        if (std::exchange(receiver.sync_wanted, wanted) != wanted) {
            ++receiver.sync_requests;
            sender_.send(peer, sync_token, frame_wire::encode({.kind = Kind::sync}));
        }
        all = all && marks_.has_synced(peer, receiver.sync_requests);
    }
    return all;
}

bool UnackedBatches::release_receivers() {
    bool all = true;
    for (const auto& [peer, receiver] : receivers_) {
        if (!marks_.sends_marks(peer) || marks_.is_settled(peer)) {
            continue;
        }
        if (!marks_.has_synced(peer, receiver.sync_requests)) {
            all = false;
            continue;
        }
        // Once the receiver has gone, a successor of this process could not ask it again.
        marks_.settle(peer);
        marks_.commit();
        sender_.send(peer, untracked, frame_wire::encode({.kind = Kind::settled}));
    }
    return all;
}

void UnackedBatches::end(bool cut_short) {
    if (!std::exchange(ended_, true)) {
        cut_short_ = cut_short;
        for (const auto& [peer, receiver] : receivers_) {
            send_end(peer);
        }
    }
}

void UnackedBatches::send_end(transport::PeerId peer) {
    send_assessments(peer);
    ++receivers_[peer].sync_requests;
    const std::uint64_t how = cut_short_ ? frame_wire::cut_short : 0;
    sender_.send(peer, end_token, frame_wire::encode({.kind = Kind::end, .stream = id_, .first = how}));
}

bool UnackedBatches::all_heard_end() const {
    return std::ranges::all_of(
        sender_.endpoint().peers(), [this](const transport::SessionEndpoint::Peer* peer) {
            return !receivers_.contains(peer->id) || heard_end_.contains(peer->endpoint);
        });
}

}  // namespace weir::devices
