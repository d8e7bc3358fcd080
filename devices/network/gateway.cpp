#include "devices/network/gateway.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <thread>

#include "core/copy.h"
#include "runtime/held_keys.h"
#include "runtime/sink_loop.h"
#include "transport/channel/gateway_socket.h"

namespace weir::devices {
namespace {

/// A message that lacks frames goes as it is when none has come for this long, or for the shorter time if a
/// sender is waiting.
constexpr Duration usual_patience = 1s;
constexpr Duration hurried_patience = 100ms;
/// A peer that is only a moment late is no trouble.
constexpr Duration peer_patience = 500ms;

class PlainGateway final : public runtime::Sink {
public:
    PlainGateway(const runtime::DeviceContext& context, runtime::SinkLoop& loop)
        : trouble_(context.trouble),
          loop_(loop),
          host_(loop.host()),
          sent_frames_(context.counters.get("sent", "Frames that the socket took, and that nobody confirms")),
          channel_(context.options["socket"], context.waiter, *context.channels),
          parts_per_message_(context.options["frames_per_message"].as_count()),
          sent_keys_(context.memory),
          taken_keys_(sent_keys_.held()),
          awaited_peers_(channel_.counters().messages_tx.get() == 0 ? context.options["peers"].as_count()
                                                                    : 0) {
        channel_.show(ChannelState::run);
    }

    bool ready() const override { return !whole_ && frames_.empty(); }

    void take(const transport::Batch& batch, transport::Receipt receipt) override {
        if (batch.is_note()) {
            host_.complete(receipt);
            return;
        }
        const runtime::HeldKeys::Range keys{batch.stream().id, batch.branch(), batch.floor(), batch.first(),
                                            batch.size()};
        const std::uint64_t start = taken_;
        taken_keys_.add(keys, fresh_);
        for (const runtime::Verdict::Run& run : fresh_) {
            for (std::uint32_t index = run.index; index < run.index + run.count; ++index) {
                const ByteView frame = batch.frame(index);
                copy_bytes(frame, frames_.emplace_back(channel_.allocate(frame.size())).writable().data());
                ++taken_;
            }
        }
        tickets_.push_back({keys, receipt, start, taken_});
        last_taken_ = now();
        send(last_taken_);
    }

    bool poll(Instant time, bool hurry) override {
        channel_.service(time);
        wait_ = hurry ? hurried_patience : usual_patience;
        whole_ |= time >= short_message_due();
        const bool sent = send(time);
        show_trouble(time);
        return complete() || sent;
    }

    Instant deadline() const override {
        const bool waits_for_room = whole_ && awaited_peers_ == 0;
        return std::min(channel_.prepare_to_sleep({.writable = waits_for_room}),
                        closing_ != never ? now() + 1ms : short_message_due());
    }

    // A frame that is still here came on a lossy link, whose sender has given it up and counted it.
    bool finish() override {
        const Instant time = now();
        closing_ = std::min(closing_, time);
        channel_.show(ChannelState::stop);
        return channel_.flushed() || time - closing_ >= channel_.config().linger.value_or(Duration::max());
    }

private:
    struct Ticket {
        runtime::HeldKeys::Range keys;
        transport::Receipt receipt;
        /// Its fresh frames among all that were taken. It is done when `end` have been given to the socket.
        std::uint64_t start;
        std::uint64_t end;
        /// Those that a publisher dropped.
        std::uint32_t queue_full = 0;
        std::uint32_t no_subscriber = 0;
    };

    /// Gives the message to the socket. A publisher always takes it, and only its counters show a drop.
    transport::Transfer send_message() {
        const ChannelCounters& counters = channel_.counters();
        const auto unheard = [&] { return counters.unwanted.get() + counters.peer_gone.get(); };
        const std::uint64_t unheard_before = unheard();
        const std::uint64_t full_before = counters.queue_full.get();
        transport::Transfer result = channel_.send(message_);
        if (result && channel_.config().type == transport::SocketType::pub) {
            if (counters.queue_full.get() != full_before) {
                count_message_as(&Ticket::queue_full);
            } else if (unheard() != unheard_before) {
                count_message_as(&Ticket::no_subscriber);
            }
        }
        return result;
    }

    void count_message_as(std::uint32_t Ticket::*drops) {
        const std::uint64_t end = sent_ + message_.parts.size();
        for (auto ticket = tickets_.rbegin(); ticket != tickets_.rend() && ticket->end > sent_; ++ticket) {
            if (ticket->start < end) {
                (*ticket).*drops +=
                    static_cast<std::uint32_t>(std::min(ticket->end, end) - std::max(ticket->start, sent_));
            }
        }
    }

    Instant short_message_due() const {
        return whole_ || message_.parts.empty() ? never : last_taken_ + wait_;
    }

    /// Returns whether the message is whole.
    bool fill_message() {
        while (!whole_ && !frames_.empty()) {
            const ByteCount bytes = message_bytes_ + frames_.front().size();
            if (bytes > channel_.config().max_message_size && !message_.parts.empty()) {
                whole_ = true;
                break;
            }
            message_bytes_ = bytes;
            message_.parts.push_back(std::move(frames_.front()));
            frames_.pop_front();
            whole_ = message_.parts.size() == parts_per_message_;
        }
        return whole_;
    }

    bool send(Instant time) {
        const std::uint64_t before = sent_;
        if (channel_.counters().peers.get() >= awaited_peers_) {
            awaited_peers_ = 0;
        }
        while (fill_message() && awaited_peers_ == 0) {
            const transport::Transfer result = send_message();
            if (result.status == transport::Transfer::Status::error) {
                host_.fail_run(
                    fmt::format("frames were not sent on {}: {}", channel_.config().name(), result.cause));
            } else if (!result) {
                break;
            }
            sent_ += message_.parts.size();
            message_.parts.clear();
            message_bytes_ = 0;
            whole_ = false;
        }
        if (last_refused_ != never && time > last_refused_) {
            channel_.counters().blocked.add(static_cast<std::uint64_t>((time - last_refused_).count()));
        }
        last_refused_ = whole_ ? time : never;
        return sent_ != before;
    }

    /// Death before the commit: the frames of these tickets come again, and the peer may get them twice.
    bool complete() {
        const auto end =
            std::ranges::find_if(tickets_, [this](const Ticket& each) { return each.end > sent_; });
        if (end == tickets_.begin()) {
            return false;
        }
        std::for_each(tickets_.begin(), end, [this](const Ticket& each) { sent_keys_.add(each.keys); });
        sent_keys_.commit();
        std::for_each(tickets_.begin(), end, [this](const Ticket& each) {
            sent_frames_.add(each.end - each.start - each.queue_full - each.no_subscriber);
            host_.set_held(sent_frames_.get());
            loop_.complete_with_drops(each.receipt, each.queue_full, each.no_subscriber);
        });
        tickets_.erase(tickets_.begin(), end);
        return true;
    }

    void show_trouble(Instant time) {
        const bool alone =
            whole_ && channel_.counters().peers.get() < std::max<std::uint64_t>(awaited_peers_, 1);
        alone_since_ = alone ? std::min(alone_since_, time) : never;
        const bool troubled = alone && time - alone_since_ >= peer_patience;
        if (troubled != std::exchange(troubled_, troubled)) {
            const std::string address = channel_.counters().address.get();
            trouble_.set(troubled ? fmt::format("no peer on {} ({})", channel_.config().name(), address)
                                  : "");
        }
    }

    SharedText& trouble_;
    runtime::SinkLoop& loop_;
    runtime::SinkHost& host_;
    Counter& sent_frames_;
    /// Asking for the deadline arms its wake-up.
    mutable transport::GatewaySocket channel_;
    std::size_t parts_per_message_;
    runtime::CommittedKeys sent_keys_;
    runtime::HeldKeys taken_keys_;
    std::vector<runtime::Verdict::Run> fresh_;
    std::uint64_t awaited_peers_;

    /// Those that wait behind `message_`.
    std::deque<transport::Part> frames_;
    transport::Message message_;
    ByteCount message_bytes_ = 0;
    bool whole_ = false;
    std::vector<Ticket> tickets_;
    std::uint64_t taken_ = 0;
    std::uint64_t sent_ = 0;

    Duration wait_ = usual_patience;
    Instant last_taken_{};
    Instant last_refused_ = never;
    Instant alone_since_ = never;
    Instant closing_ = never;
    bool troubled_ = false;
};

/// Closing a ZeroMQ socket blocks while its peer reads the rest, which must not look like a hang.
void run_gateway(runtime::ProcessContext& process) {
    std::jthread heart;
    runtime::SinkLoop loop(process, [](const runtime::DeviceContext& context, runtime::SinkLoop& own) {
        return std::make_unique<PlainGateway>(context, own);
    });
    loop.run();
    heart = std::jthread([&page = process.page](const std::stop_token& closed) {
        while (!closed.stop_requested()) {
            page.heartbeat.add();
            std::this_thread::sleep_for(5ms);
        }
    });
}

}  // namespace

const runtime::DeviceType& plain_gateway_type() {
    static const runtime::DeviceType type{
        .name = "gateway",
        .summary = "Sends frames as messages.",
        .role = Role::sink,
        .run = run_gateway,
        .sends_unconfirmed = true,
    };
    return type;
}

}  // namespace weir::devices
