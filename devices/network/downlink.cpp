#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "core/checkpoint.h"
#include "core/log.h"
#include "core/options/units.h"
#include "core/text.h"
#include "devices/network/frame_wire.h"
#include "devices/network/network.h"
#include "devices/network/session_port.h"
#include "format/context.h"
#include "format/note.h"
#include "format/unframed.h"
#include "readout/plan.h"
#include "runtime/process_context.h"
#include "runtime/source.h"
#include "transport/protocol/reliable.h"
#include "transport/protocol/session_endpoint.h"

namespace weir::devices {
namespace {

using frame_wire::Kind;

constexpr std::size_t most_senders = 65536;
constexpr unsigned burst_messages = 256;
constexpr ByteCount burst_bytes = mib;

/// The uplinks that a downlink has heard from, and which of them have ended their run.
class Senders {
public:
    /// `expected` is the key `senders`. Without it, the run waits for every sender seen, and at least one.
    explicit Senders(const Value& expected)
        : expected_(expected.is_null() ? std::nullopt : std::optional(expected.as_count())) {}

    /// Whether messages of that kind tell of their sender, and not of a stream.
    static bool concerns(Kind kind) { return kind == Kind::hello || kind >= Kind::hurry; }

    /// Takes such a message. Throws Error if it is out of turn, having changed nothing.
    void take(transport::PeerId peer, const frame_wire::Head& head, std::string_view body) {
        if (head.kind == Kind::hello) {
            greeted(peer, head, body);
            return;
        }
        if (!knows(peer)) {
            throw Error("its sender has not greeted");
        }
        Sender& sender = senders_[sessions_.at(peer)];
        if (head.kind == Kind::hurry && head.first != 0) {
            sender.stalled = head.first == frame_wire::stalls;
        } else if (head.kind == Kind::settled) {
            sender.unsettled = false;
        } else if (head.kind == Kind::end && !std::exchange(sender.ended, true)) {
            sender.cut_short = head.first == frame_wire::cut_short;
            if (sender.cut_short) {
                log_warning("sender {} has lost its supervisor, and has cut its run short", sender.name);
            }
        }
    }

    /// `dismissed` means that this node is the one that leaves.
    void parted(transport::PeerId peer, transport::DisconnectReason disconnect_reason, bool dismissed) {
        const auto session = sessions_.find(peer);
        if (session == sessions_.end()) {
            return;
        }
        Sender& sender = senders_[session->second];
        --sender.sessions;
        sender.parted = now();
        sender.unsettled = sender.unsettled && disconnect_reason != transport::DisconnectReason::left;
        sessions_.erase(session);
        if (!sender.ended && !dismissed) {
            log_warning("sender {} has been lost before the end of its run", sender.name);
        }
    }

    bool knows(transport::PeerId peer) const { return sessions_.contains(peer); }
    bool has_met(std::uint64_t id) const { return senders_.contains(id); }
    /// Whether the sender has had a session before this one.
    bool has_come_back(transport::PeerId peer) const { return senders_.at(sessions_.at(peer)).came_back; }

    std::size_t ended() const {
        return static_cast<std::size_t>(
            std::ranges::count_if(senders_, [](const auto& each) { return each.second.ended; }));
    }

    bool all_ended() const {
        // With a number given, a sender that crashed and was started again is not waited for twice.
        const auto is_awaited = [this](const auto& each) {
            return !each.second.ended && (each.second.sessions != 0 || !expected_);
        };
        return std::ranges::none_of(senders_, is_awaited) && ended() >= expected_.value_or(1);
    }

    /// How many have ended without their supervisor, or have been away for absence_grace without ending.
    std::size_t lost(Instant time) const {
        return static_cast<std::size_t>(std::ranges::count_if(senders_, [time](const auto& each) {
            return each.second.cut_short || (each.second.is_missing() && !each.second.is_in_doubt(time));
        }));
    }

    /// Whether one has gone without ending, but so recently that it may only be restarting.
    bool any_in_doubt(Instant time) const {
        return std::ranges::any_of(senders_,
                                   [time](const auto& each) { return each.second.is_in_doubt(time); });
    }

    /// Whether one has ended and not yet confirmed its last mark.
    bool any_unsettled() const {
        return std::ranges::any_of(
            senders_, [](const auto& each) { return each.second.ended && each.second.unsettled; });
    }

    /// Whether some are still running, and each of those is paused, held back or in doubt.
    bool all_stalled(Instant time) const {
        bool any = false;
        for (const auto& [id, sender] : senders_) {
            const bool runs = !sender.ended && sender.sessions != 0;
            if (runs && !sender.stalled) {
                return false;
            }
            any = any || runs || sender.is_in_doubt(time);
        }
        return any;
    }

    /// For the status: a sender that has gone without ending, or nothing.
    std::string trouble() const {
        for (const auto& [id, sender] : senders_) {
            if (sender.is_missing()) {
                return "the sender " + sender.name + " has gone without ending its run";
            }
        }
        return "";
    }

    void save(Packer& state) const {
        state.put(std::uint64_t{senders_.size()});
        for (const auto& [id, sender] : senders_) {
            state.put(id);
            state.put(sender.ended);
            state.put(sender.cut_short);
            state.put(sender.unsettled);
        }
    }

    void restore(Unpacker& state) {
        for (auto left = state.get<std::uint64_t>(); left != 0; --left) {
            Sender& sender = senders_[state.get<std::uint64_t>()];
            sender.ended = state.get<bool>();
            sender.cut_short = state.get<bool>();
            sender.unsettled = state.get<bool>();
        }
    }

private:
    struct Sender {
        std::string name = "that a predecessor knew";
        bool ended = false;
        bool cut_short = false;
        /// It wants marks, and has not said that it has the last.
        bool unsettled = false;
        bool stalled = false;
        bool came_back = false;
        std::size_t sessions = 0;
        /// When its latest session ended.
        Instant parted = now();

        bool is_missing() const { return !ended && sessions == 0; }

        bool is_in_doubt(Instant time) const { return is_missing() && time - parted < absence_grace; }
    };

    void greeted(transport::PeerId peer, const frame_wire::Head& head, std::string_view name) {
        if (senders_.size() == most_senders || !sessions_.emplace(peer, head.stream).second) {
            throw Error("it greets twice, or there have been too many senders");
        }
        const bool came_back = has_met(head.stream);
        Sender& sender = senders_[head.stream];
        sender.name = in_quotes(name.substr(0, 256));
        sender.unsettled = head.first == frame_wire::wants_marks;
        sender.stalled = false;
        sender.came_back = came_back;
        ++sender.sessions;
        log_info("sender {} has joined", sender.name);
    }

    std::optional<std::uint64_t> expected_;
    std::map<std::uint64_t, Sender> senders_;
    std::map<transport::PeerId, std::uint64_t> sessions_;
};

/// Checks the messages of other nodes, gives their frames to the runtime, and answers their senders.
class Downlink final : public runtime::Source,
                       private runtime::ReceivedFrames,
                       private transport::ReliableReceiver::Listener {
public:
    Downlink(const runtime::DeviceContext& context, runtime::SourceHost& host)
        : host_(host),
          process_(*context.process),
          port_(context.options["socket"], *context.channels),
          senders_(port_.config().keys["senders"]),
          receiver_(port_.zmq(), port_.context(), *this),
          watch_(port_.open(receiver_.endpoint(), context.waiter)),
          ended_senders_(context.counters.get("senders_ended", "Senders that have ended their run")),
          lost_senders_(
              context.counters.get("lost_senders", "Senders that died or vanished before their end")) {}

private:
    void save(Packer& state) const override { senders_.save(state); }
    void restore(Unpacker& state) override { senders_.restore(state); }
    void begin_round(Instant time) override { port_.service(time); }
    void end_round() override { receiver_.flush(); }
    Instant prepare_to_sleep(Instant time) override { return port_.prepare_to_sleep(time); }
    bool is_done() const override { return senders_.all_ended() && now() >= held_until_; }
    bool is_blocked() const override { return in_hand_; }
    bool is_stalled(Instant time) const override { return senders_.all_stalled(time); }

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
        host_.end_session(peer.id);
        senders_changed_ = true;
    }

    bool receive() override { return host_.state().ended ? take_after_end() : take_burst(); }

    /// Frames that come now are not acknowledged, so their sender gives them to another receiver. A sender
    /// that is known may still come back, end its run and get its marks.
    bool take_after_end() {
        bool took = false;
        for (unsigned left = burst_messages; left != 0 && receiver_.receive(delivery_); --left) {
            from_ = delivery_.from->id;
            try {
                const frame_wire::Reader reader(delivery_.message);
                const frame_wire::Head& head = reader.head();
                const bool is_known =
                    head.kind == Kind::hello ? senders_.has_met(head.stream) : senders_.knows(from_);
                if (is_known && Senders::concerns(head.kind)) {
                    senders_.take(from_, head, bytes_text(reader.body()));
                    end_message(head, false);
                    took = true;
                }
            } catch (const Error&) {
                port_.counters().malformed.add();
            }
            delivery_.message.parts.clear();
        }
        return took;
    }

    bool take_burst() {
        unsigned messages = 0;
        for (ByteCount bytes = 0; messages < burst_messages && bytes < burst_bytes; ++messages) {
            if (!in_hand_ && !read_message()) {
                break;
            }
            if (!in_hand_) {
                continue;
            }
            if (!add_content()) {
                break;
            }
            bytes += reader_->head().bytes;
            finish_message();
        }
        return messages != 0;
    }

    /// Returns whether to go on. The message is in hand unless it was malformed.
    bool read_message() {
        if (!receiver_.receive(delivery_)) {
            return false;
        }
        from_ = delivery_.from->id;
        const std::string& sender = delivery_.from->presence.name;
        if (delivery_.oversized) {
            host_.fail_run(
                fmt::format("{} sends more than {} in one piece: raise the channel's max_message_size",
                            in_quotes(sender), size_text(port_.config().max_message_size)));
            return false;
        }
        try {
            begin_message();
        } catch (const std::exception& error) {
            port_.counters().malformed.add();
            if (now() >= next_complaint_) {
                next_complaint_ = now() + 10s;
                log_warning("dropped a message of {}: {}", in_quotes(sender), error.what());
            }
            return true;
        }
        const bool is_note = reader_->head().kind == Kind::note;
        if (const ByteCount limit = host_.size_limit(is_note); longest() > limit) {
            host_.fail_run(fmt::format("{} sends {} in one piece, and only {} fit: raise the link's pool.{}",
                                       in_quotes(sender), size_text(longest()), size_text(limit),
                                       is_note ? "size" : "slot"));
            return false;
        }
        in_hand_ = true;
        return true;
    }

    /// Throws Error if the message is malformed, having changed nothing.
    void begin_message() {
        const frame_wire::Head& head = reader_.emplace(delivery_.message).head();
        const ByteView body = reader_->body();
        next_ = 0;
        if (Senders::concerns(head.kind)) {
            senders_.take(from_, head, bytes_text(body));
        } else if (!senders_.knows(from_)) {
            throw Error("its sender has not greeted");
        } else if (head.kind == Kind::stream) {
            Unpacker description(body);
            const auto [info, branch] = runtime::unpack_stream(description);
            host_.add_stream(info, branch);
        } else {
            const std::optional<std::uint16_t> index = host_.find_stream(head.stream, head.branch);
            if (!index) {
                throw Error("its stream has not been described");
            }
            stream_ = *index;
            if (reader_->shortest() < host_.stream(stream_).format.header()) {
                throw Error("a frame is shorter than its format's header");
            }
            if (head.kind == Kind::note &&
                (head.length != 0 ? !format::decode_unframed(body)
                                  : !format::decode_note(body) && !format::decode_context(body))) {
                throw Error("its note cannot be read");
            }
        }
    }

    /// Gives the runtime as much of the message as there is room for, and returns whether that was all.
    bool add_content() {
        const frame_wire::Head& head = reader_->head();
        if (head.kind == Kind::note) {
            const transport::Handle note{.first = head.first,
                                         .arrival = head.arrival,
                                         .bytes = head.bytes,
                                         .length = head.length,
                                         .kind = transport::HandleKind::note};
            return host_.add_note(stream_, note, reader_->body());
        }
        if (head.count == 0) {
            return true;
        }
        const transport::Handle batch{.first = head.first,
                                      .floor = head.floor,
                                      .arrival = head.arrival,
                                      .count = head.count,
                                      .length = head.length,
                                      .stride = head.codec};
        return head.kind == Kind::frames ? host_.add_frames(stream_, batch, *this, next_)
                                         : host_.add_packed(stream_, batch, reader_->body());
    }

    std::uint32_t longest() const override { return reader_->longest(); }
    Frame at(std::uint32_t index) override { return {reader_->frame(index), reader_->arrival(index)}; }

    void finish_message() {
        const frame_wire::Head& head = reader_->head();
        if (head.count != 0) {
            port_.counters().messages_rx.add();
            port_.counters().bytes_rx.add(head.bytes);
        }
        if (head.kind == Kind::hurry && !reader_->body().empty()) {
            host_.pass_assessment(bytes_text(reader_->body()));
        }
        end_message(head, head.kind == Kind::hurry || head.kind == Kind::end);
        delivery_.message.parts.clear();
        in_hand_ = false;
    }

    void end_message(const frame_wire::Head& head, bool hurry) {
        runtime::TakenMessage message{.session = from_,
                                      .id = delivery_.ticket,
                                      .sync = head.kind == Kind::end || head.kind == Kind::sync,
                                      .hurry = hurry};
        if (head.count != 0) {
            message.stream = stream_;
        } else if (head.kind == Kind::hello) {
            message.wants_reports = head.first == frame_wire::wants_marks;
            message.covers_earlier_sessions = senders_.has_come_back(from_);
        }
        senders_changed_ |= head.kind == Kind::hello || head.kind == Kind::end;
        host_.end_message(message);
    }

    bool acknowledge(const runtime::TakenMessage& message) override {
        if (receiver_.endpoint().find(message.session) == nullptr) {
            return false;
        }
        // The answer to a `hello` that wants marks carries this downlink's id.
        receiver_.acknowledge(message.session, message.id,
                              message.wants_reports ? bytes_text(bytes_of(process_.stream)) : "");
        return true;
    }

    void report_written(std::uint64_t session, std::uint64_t count, bool lost) override {
        receiver_.mark(session, {count, lost});
    }

    bool settle_losses(Instant time) override {
        lost_senders_.set(senders_.lost(time));
        return !senders_.any_in_doubt(time);
    }

    bool finish(Instant time) override {
        if (left_ == never) {
            if (host_.owes_answers()) {
                return false;
            }
            // A sender that missed its last mark would count written frames as lost.
            all_marked_ = std::min(all_marked_, time);
            if (!host_.state().failed && senders_.any_unsettled() &&
                time - all_marked_ < longest_absence(process_.drain)) {
                process_.page.progress.add();
                return false;
            }
            left_ = time;
            port_.show(ChannelState::stop);
            receiver_.endpoint().leave();
        }
        return receiver_.endpoint().has_left() || time - left_ > 1s;
    }

    void announce(Instant time) override {
        const runtime::SourceHost::State state = host_.state();
        port_.counters().queue_depth.set(state.unacknowledged);
        if (std::exchange(senders_changed_, false)) {
            ended_senders_.set(senders_.ended());
            process_.page.trouble.set(state.ended ? "" : senders_.trouble());
        }
        if (!state.sent_all) {
            lost_senders_.set(senders_.lost(time));
        }
    }

    runtime::SourceHost& host_;
    const runtime::ProcessContext& process_;
    SessionPort port_;
    Senders senders_;
    transport::ReliableReceiver receiver_;
    Waiter::Watch watch_;
    Counter& ended_senders_;
    Counter& lost_senders_;

    // The message that is being taken.
    transport::ReliableReceiver::Delivery delivery_;
    transport::PeerId from_ = 0;
    std::optional<frame_wire::Reader> reader_;
    std::uint16_t stream_ = 0;
    /// Its first frame that the runtime has not taken.
    std::uint32_t next_ = 0;
    /// It waits for room in the pool.
    bool in_hand_ = false;

    bool senders_changed_ = true;
    Instant next_complaint_{};
    Instant held_until_{};
    Instant all_marked_ = never;
    Instant left_ = never;
};

std::unique_ptr<runtime::Source> make_downlink(const runtime::DeviceContext& context,
                                               runtime::SourceHost& host) {
    return std::make_unique<Downlink>(context, host);
}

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
        .run = [](runtime::ProcessContext& process) { runtime::run_source(process, make_downlink); },
    };
    return type;
}

}  // namespace weir::devices
