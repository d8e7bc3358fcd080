#include <fmt/core.h>

#include <algorithm>

#include "core/log.h"
#include "core/options/units.h"
#include "core/outcome.h"
#include "core/text.h"
#include "devices/device_types.h"
#include "devices/network/network.h"
#include "devices/network/remote_frame_writer.h"
#include "devices/network/sender_marks.h"
#include "devices/network/session_port.h"
#include "runtime/device_loop.h"
#include "transport/protocol/reliable.h"

namespace weir::devices {
namespace {

using frame_wire::Kind;

constexpr unsigned burst_messages = 256;
constexpr ByteCount burst_bytes = mib;

std::optional<std::uint64_t> expected_senders(const transport::SocketConfig& config) {
    const Value& senders = config.keys["senders"];
    return senders.is_null() ? std::nullopt : std::optional(senders.as_count());
}

/// Acknowledges a message once all that had been published by its end has completed on this node. That
/// covers a resend whose first copy is still on its way to the disk. At the end it outlasts the devices
/// behind it, to tell its senders that those have written all.
class DownlinkLoop final : public runtime::DeviceLoop, private transport::ReliableReceiver::Listener {
public:
    explicit DownlinkLoop(runtime::ProcessContext& process)
        : runtime::DeviceLoop(process),
          port_(process.options["socket"], page_.channels),
          senders_(expected_senders(port_.config())),
          publisher_(process, links_, [this](std::uint32_t generation) { drop_pool(generation); }),
          importer_(
              publisher_, [this](Packer& state) { senders_.save(state); },
              [this](Unpacker& state) { senders_.restore(state); }),
          writer_(process, publisher_, importer_, senders_),
          receiver_(port_.zmq(), port_.context(), *this),
          watch_(port_.open(receiver_.mesh(), waiter_)),
          ended_senders_(page_.counters.get("senders_ended", "Senders that have ended their run")),
          lost_senders_(
              page_.counters.get("lost_senders", "Senders that died or vanished before their end")) {
        keep_pool(publisher_.pool());
    }

private:
    struct Owed {
        transport::PeerId peer = 0;
        std::uint64_t ticket = 0;
        std::uint64_t serial = 0;
        SenderMarks::Condition condition;
        /// It is a `hello` that wants marks, so its acknowledgement carries this downlink's id.
        bool opens_marks = false;
    };

    bool ended() const { return publisher_.ended(); }
    bool closing() const {
        return stopping() || failed_ || writer_.wanted() == 0 ||
               (senders_.all_ended() && now() >= held_until_);
    }

    void command(const std::string& text) override {
        if (text == runtime::hold_command) {
            held_until_ = never;
        } else if (text == runtime::release_command) {
            // The sender that has started last may still be connecting.
            held_until_ = now() + 1s;
        }
    }

    void joined(const transport::SessionEndpoint::Peer& /*peer*/) override {}
    void parted(const transport::SessionEndpoint::Peer& peer,
                transport::DisconnectReason disconnect_reason) override {
        senders_.parted(peer.id, disconnect_reason, left_ != never);
        sender_marks_.close(peer.id);
        senders_changed_ = true;
    }

    bool work(Instant time) override {
        port_.service(time);
        bool worked = false;
        if (ended()) {
            take_after_end();
        } else if (closing()) {
            worked = importer_.commit_end();
        } else if (started() && !publisher_.waits_for_old_pools()) {
            worked = take_burst();
        }
        worked |= publisher_.poll(orphaned());
        importer_.emitter().raise_floors();
        worked |= acknowledge();
        worked |= sender_marks_.update(time);
        receiver_.flush();
        return worked;
    }

    /// Frames that come now are not acknowledged, so their sender gives them to another receiver. A sender
    /// that is known may still come back, end its run and get its marks.
    void take_after_end() {
        for (unsigned left = burst_messages; left != 0 && receiver_.receive(delivery_); --left) {
            from_ = delivery_.from->id;
            try {
                const frame_wire::Reader reader(delivery_.message);
                const frame_wire::Head& head = reader.head();
                const bool is_known =
                    head.kind == Kind::hello ? senders_.has_met(head.stream) : senders_.knows(from_);
                if (is_known && Senders::concerns(head.kind)) {
                    senders_.take(from_, head, bytes_text(reader.body()));
                    owe(head);
                    importer_.commit();
                }
            } catch (const Error&) {
                port_.counters().malformed.add();
            }
            delivery_.message.parts.clear();
        }
    }

    bool take_burst() {
        const std::uint64_t before = publisher_.totals().frames;
        unsigned messages = 0;
        for (ByteCount bytes = 0; messages < burst_messages && bytes < burst_bytes; ++messages) {
            if (!in_hand_ && !receive()) {
                break;
            }
            if (!in_hand_) {
                continue;
            }
            if (!writer_.resume()) {
                break;
            }
            bytes += writer_.head().bytes;
            finish_message();
        }
        const bool took = messages != 0 || publisher_.totals().frames != before;
        if (took) {
            importer_.commit();
        }
        return took;
    }

    /// Returns whether to go on. The message is in hand unless it was malformed.
    bool receive() {
        if (!receiver_.receive(delivery_)) {
            return false;
        }
        from_ = delivery_.from->id;
        if (delivery_.oversized) {
            fail(fmt::format("{} sends more than {} in one piece: raise the channel's max_message_size",
                             in_quotes(delivery_.from->presence.name),
                             size_text(port_.config().max_message_size)));
            return false;
        }
        try {
            writer_.begin(from_, delivery_.message);
        } catch (const std::exception& error) {
            port_.counters().malformed.add();
            if (now() >= next_complaint_) {
                next_complaint_ = now() + 10s;
                log_warning("dropped a message of {}: {}", in_quotes(delivery_.from->presence.name),
                            error.what());
            }
            return true;
        }
        if (writer_.needs() > writer_.limit()) {
            fail(fmt::format("{} sends {} in one piece, and only {} fit: raise the link's pool.{}",
                             in_quotes(delivery_.from->presence.name), size_text(writer_.needs()),
                             size_text(writer_.limit()),
                             writer_.head().kind == Kind::note ? "size" : "slot"));
            return false;
        }
        in_hand_ = true;
        return true;
    }

    void finish_message() {
        const frame_wire::Head& head = writer_.head();
        if (head.count != 0) {
            port_.counters().messages_rx.add();
            port_.counters().bytes_rx.add(head.bytes);
        }
        if (head.kind == Kind::hurry || head.kind == Kind::end) {
            hurry_until_ = publisher_.next_serial();
        }
        if (head.kind == Kind::hurry && !writer_.body().empty()) {
            tell({.kind = runtime::Control::Kind::assessment,
                  .text = std::string(bytes_text(writer_.body()))});
        }
        owe(head);
        delivery_.message.parts.clear();
        in_hand_ = false;
    }

    void owe(const frame_wire::Head& head) {
        Owed owed{from_, delivery_.ticket, publisher_.next_serial()};
        if (head.count != 0) {
            owed.condition = {now(), runtime::WriteMarks::group_of(writer_.stream().node)};
        } else if (head.kind == Kind::hello) {
            owed.opens_marks = head.first == frame_wire::wants_marks;
            if (senders_.has_come_back(from_)) {
                // The frames of its earlier sessions may be of any age and any group.
                owed.condition.group = runtime::WriteMarks::all_groups;
            }
        }
        owed.condition.sync = head.kind == Kind::end || head.kind == Kind::sync;
        senders_changed_ |= head.kind == Kind::hello || head.kind == Kind::end;
        owed_.push_back(owed);
    }

    void fail(const std::string& cause) {
        failed_ = true;
        tell({.kind = runtime::Control::Kind::run_error, .text = cause});
        tell({runtime::Control::Kind::stop});
    }

    bool acknowledge() {
        const auto is_due = [this] {
            return !owed_.empty() && owed_.front().serial <= publisher_.completed_serial();
        };
        if (!is_due()) {
            return false;
        }
        // A frame that this node has lost must stay with its sender.
        const bool lost = count_abandoned(process_.topology, publisher_.tally()) != 0;
        failed_ |= lost;
        for (const Instant time = now(); is_due(); owed_.pop_front()) {
            const Owed& owed = owed_.front();
            if (lost || receiver_.mesh().find(owed.peer) == nullptr) {
                continue;
            }
            if (owed.opens_marks) {
                sender_marks_.open(owed.peer);
            }
            receiver_.acknowledge(owed.peer, owed.ticket,
                                  owed.opens_marks ? bytes_text(bytes_of(process_.stream)) : "");
            sender_marks_.acknowledged(owed.peer, owed.condition, time);
        }
        return true;
    }

    /// Lets the devices behind it end, so that stages give up what they hold. Returns whether it has.
    bool end_outputs(Instant time) {
        if (sent_all_) {
            return true;
        }
        if (!ended() || !publisher_.all_complete()) {
            return false;
        }
        // The recording keeps the run's losses, so it must be known first whether an absent sender is dead.
        if (senders_.any_in_doubt(time)) {
            page_.progress.add();
            return false;
        }
        if (!publisher_.finish(time)) {
            return false;
        }
        lost_senders_.set(senders_.lost(time));
        sent_all_ = true;
        tell({runtime::Control::Kind::sent_all});
        // Without a supervisor, the receivers go by their links' closing.
        for (std::size_t edge = 0; edge < process_.topology.edges.size(); ++edge) {
            if (process_.topology.edges[edge].from == process_.self) {
                end(static_cast<EdgeIndex>(edge));
            }
        }
        return true;
    }

    bool finished(Instant time) override {
        if (!end_outputs(time)) {
            return false;
        }
        if (left_ == never) {
            if (!owed_.empty() || sender_marks_.is_waiting()) {
                return false;
            }
            // A sender that missed its last mark would count written frames as lost.
            all_marked_ = std::min(all_marked_, time);
            if (!failed_ && senders_.any_unsettled() &&
                time - all_marked_ < longest_absence(process_.drain)) {
                page_.progress.add();
                return false;
            }
            left_ = time;
            port_.show(ChannelState::stop);
            receiver_.mesh().leave();
        }
        return receiver_.mesh().has_left() || time - left_ > 1s;
    }

    void announce(Instant time) override {
        page_.free_slots.set(importer_.emitter().free_slots());
        page_.draining.set(ended() ? 1 : 0);
        port_.counters().queue_depth.set(owed_.size());
        if (std::exchange(senders_changed_, false)) {
            ended_senders_.set(senders_.ended());
            page_.trouble.set(ended() ? "" : senders_.trouble());
        }
        if (!sent_all_) {
            lost_senders_.set(senders_.lost(time));
        }
        if (started()) {
            // This also wakes a recorder, which then sees the request for a sync.
            const bool starved =
                in_hand_ || publisher_.completed_serial() < hurry_until_ || sender_marks_.wants_sync();
            publisher_.announce(starved, !ended() && (in_hand_ || senders_.all_stalled(time)), time);
        }
    }

    Instant prepare_to_sleep(Instant time) override {
        if (!publisher_.outputs().prepare_to_sleep()) {
            return time;
        }
        const Instant network = port_.prepare_to_sleep(time);
        const bool takes = ended() || (started() && !in_hand_ && !publisher_.waits_for_old_pools());
        // While it cannot take messages, it does not spin on them. It sleeps, and wakes to send heartbeats.
        const bool polls = ended() || sender_marks_.is_waiting();
        return std::min(takes ? network : std::max(network, time + 5ms),
                        polls ? time + runtime::WriteMarks::poll_interval : never);
    }

    void wake_up() override { publisher_.outputs().wake_up(); }
    void connect(EdgeIndex edge, Fd socket, transport::ConnectionId connection) override {
        publisher_.outputs().connect(edge, std::move(socket), connection);
    }
    void end(EdgeIndex edge) override { publisher_.outputs().give_up(edge); }

    SessionPort port_;
    Senders senders_;
    runtime::Publisher publisher_;
    runtime::Importer importer_;
    RemoteFrameWriter writer_;
    transport::ReliableReceiver receiver_;
    Waiter::Watch watch_;
    runtime::WriteMarks marks_{process_.write_marks, process_.topology, process_.self};
    SenderMarks sender_marks_{marks_, receiver_};
    Counter& ended_senders_;
    Counter& lost_senders_;

    transport::ReliableReceiver::Delivery delivery_;
    transport::PeerId from_ = 0;
    /// The delivery waits for room in the pool.
    bool in_hand_ = false;
    Queue<Owed> owed_;
    /// A sender is waiting for the handles below this serial.
    std::uint64_t hurry_until_ = 0;
    bool senders_changed_ = true;
    bool failed_ = false;
    Instant next_complaint_{};
    Instant held_until_{};
    bool sent_all_ = false;
    Instant all_marked_ = never;
    Instant left_ = never;
};

Schema downlink_schema() {
    Schema schema = readout::readout_type().schema;
    std::erase_if(schema, [](const Option& key) { return key.name == "driver" || key.name == "registers"; });
    schema.push_back({.name = "socket", .kind = OptionKind::any, .help = "See GatewaySocket::describe()."});
    schema.push_back(
        {.name = "longest", .kind = OptionKind::size, .help = "What must fit.", .fallback = "0"});
    return schema;
}

}  // namespace

const runtime::DeviceType& downlink_type() {
    static const runtime::DeviceType type{
        .name = "downlink",
        .summary = "Receives frames from other nodes, and acknowledges them.",
        .kind = runtime::DeviceKind::source,
        .schema = downlink_schema(),
        .product =
            [](const Value&, std::span<const runtime::Upstream>) {
                return runtime::Product{runtime::Product::Kind::passed};
            },
        .run = [](runtime::ProcessContext& process) { DownlinkLoop(process).run(); },
    };
    return type;
}

}  // namespace weir::devices
