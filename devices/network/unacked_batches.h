#pragma once

#include <deque>
#include <set>
#include <unordered_map>

#include "core/losses.h"
#include "devices/network/receiver_marks.h"
#include "devices/network/routing.h"
#include "devices/network/session_port.h"
#include "transport/link/batch.h"

namespace weir::devices {

/// Sends batches from their pools to other nodes, again if need be, until each has been acknowledged.
class UnackedBatches final : private transport::ReliableSender::Listener {
public:
    /// `id` and `name` stand for this sender at its receivers, also after a restart. With `asks_marks`, it
    /// keeps `marks` up to date.
    UnackedBatches(SessionPort& port, std::uint64_t id, std::string name, ReceiverMarks& marks,
                   bool asks_marks);

    transport::SessionEndpoint& endpoint() { return sender_.endpoint(); }

    /// Whether no frame waits for a receiver.
    bool ready() const;
    bool has_receiver() const { return !receivers_.empty(); }
    std::size_t open() const { return open_.size(); }

    /// `pin` keeps the batch's memory readable. Batches get serials in the order added, from 0.
    void add(const transport::Batch& batch, std::shared_ptr<const transport::StreamInfo> pin);

    /// Takes acknowledgements and sends what waits. Returns whether anything moved.
    bool poll(Instant time);
    /// The serials of the batches that other nodes hold, and whose memory nothing here reads any more.
    std::vector<std::uint64_t> take_done();
    /// Whether take_done() must be called again soon, though nothing may wake the caller.
    bool awaits_memory() const { return !acknowledged_.empty(); }

    /// Counts the waiting notes as done, unless frames wait too. Later receivers get each stream's last.
    void forgo_notes();
    /// Tells each receiver, those that join later too, what a node says of its run.
    void pass_on(const RunAssessment& assessment);
    /// Asks the receivers not to hold back what they have been sent so far.
    void hurry();
    /// Tells the receivers whether this node is paused or held back. Call it in each round.
    void show_stalled(bool stalled);
    /// Asks the receivers to sync, once for each value of `wanted`. Returns whether all have.
    bool sync(Instant wanted);
    /// Tells each receiver, those that join later too, that no more will come. That asks for a sync as well.
    void end(bool cut_short);
    /// Tells each receiver whose mark covers the end that it may leave. Returns whether all may.
    bool release_receivers();
    /// How many receivers have acknowledged the end, and whether all connected ones have.
    std::size_t ends_heard() const { return heard_end_.size(); }
    bool all_heard_end() const;

private:
    using Token = transport::ReliableSender::Token;
    using StreamKey = std::pair<std::uint64_t, std::uint64_t>;

    struct SentBatch {
        std::uint64_t serial = 0;
        /// It also keeps the batch's pool mapped.
        std::shared_ptr<const transport::StreamInfo> stream;
        std::uint64_t branch = 0;
        /// Its messages that are not yet acknowledged.
        std::size_t messages = 0;
    };
    class Loan;

    /// One message. Frames go to one receiver, and a note to all.
    struct WireMessage {
        std::shared_ptr<SentBatch> sent;
        std::vector<transport::Part> parts;
        ByteCount bytes = 0;
        std::uint32_t frames = 0;
        Routing::Target target = Routing::anywhere;
        /// How many receivers it is on its way to.
        std::size_t under_way = 0;
        bool arrived = false;
        /// An unframed note is data, and goes as frames do.
        bool unframed = false;

        bool is_note() const { return frames == 0 && !unframed; }
    };

    struct Receiver {
        std::set<StreamKey> streams;
        bool unhurried = false;
        /// The ids of the assessments that it has yet to get.
        std::set<std::uint64_t> owed_assessments;
        bool told_stalled = false;
        /// How often it has been sent `sync` or `end`, and the last argument of sync().
        std::uint64_t sync_requests = 0;
        Instant sync_wanted{};
    };

    struct LastNote {
        transport::StreamInfo stream;
        std::vector<transport::Part> parts;
    };

    void joined(const transport::SessionEndpoint::Peer& peer) override;
    void acknowledged(transport::PeerId peer, Token token, std::string_view note) override;
    void marked(transport::PeerId peer, const transport::WrittenMark& mark) override {
        marks_.marked(peer, mark);
    }
    void parted(const transport::SessionEndpoint::Peer& peer, transport::DisconnectReason disconnect_reason,
                std::span<const Token> open) override;

    void add_message(const std::shared_ptr<SentBatch>& sent, const transport::Batch& batch,
                     Routing::Target target);
    bool try_send(Token token, Instant time);
    void send_to(transport::PeerId peer, Token token, WireMessage& message);
    void describe(transport::PeerId peer, const transport::StreamInfo& stream, std::uint64_t branch);
    void send_assessments(transport::PeerId peer);
    void send_end(transport::PeerId peer);
    /// One receiver has acknowledged the message, or has parted. Returns false if it must be sent again.
    bool settle(Token token, bool arrived);

    ChannelCounters& counters_;
    std::uint64_t id_;
    std::string name_;
    ReceiverMarks& marks_;
    bool asks_marks_;
    std::uint64_t next_serial_ = 0;
    std::set<std::shared_ptr<SentBatch>> open_;
    std::vector<std::shared_ptr<SentBatch>> acknowledged_;
    std::unordered_map<Token, WireMessage> messages_;
    std::deque<Token> waiting_;
    Token next_token_;
    std::map<transport::PeerId, Receiver> receivers_;
    /// For receivers that join late, so that their recordings have each stream's totals.
    std::map<StreamKey, LastNote> last_notes_;
    /// The same for each stream's header and state.
    std::map<StreamKey, LastNote> last_contexts_;
    RunAssessments assessments_;
    bool ended_ = false;
    bool cut_short_ = false;
    /// By SessionEndpoint::Peer::endpoint.
    std::set<std::uint64_t> heard_end_;
    transport::ReliableSender sender_;
    Routing routing_;
};

}  // namespace weir::devices
