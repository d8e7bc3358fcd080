#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <thread>

#include "core/copy.h"
#include "devices/network/network.h"
#include "runtime/process_context.h"
#include "runtime/sink.h"
#include "transport/channel/channels.h"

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
    PlainGateway(const runtime::DeviceContext& context, runtime::SinkHost& host)
        : trouble_(context.trouble),
          host_(host),
          heartbeat_(context.process->page.heartbeat),
          sent_frames_(context.counters.get("sent", "Frames that the socket took, and that nobody confirms")),
          channel_(context.options["socket"], context.waiter, *context.channels),
          parts_per_message_(context.options["frames_per_message"].as_count()),
          awaited_peers_(channel_.counters().messages_tx.get() == 0 ? context.options["peers"].as_count()
                                                                    : 0) {
        channel_.show(ChannelState::run);
    }

    /// Closing a ZeroMQ socket blocks while its peer reads the rest, which must not look like a hang.
    ~PlainGateway() override {
        if (closing_ != never) {
            heart_ = std::jthread([&heartbeat = heartbeat_](const std::stop_token& closed) {
                while (!closed.stop_requested()) {
                    heartbeat.add();
                    std::this_thread::sleep_for(5ms);
                }
            });
        }
    }

    Traits traits() const override { return {.held = &sent_frames_}; }
    std::uint64_t pending() const override { return frames_.size() + message_.parts.size(); }
    bool ready() const override { return !whole_ && frames_.empty(); }

    void write(const transport::Batch& batch) override {
        for (std::uint32_t index = 0; index < batch.size(); ++index) {
            const ByteView frame = batch.frame(index);
            copy_bytes(frame, frames_.emplace_back(channel_.allocate(frame.size())).writable().data());
        }
        last_taken_ = now();
        send(last_taken_);
    }

    bool poll(Instant time, bool hurry) override {
        channel_.service(time);
        wait_ = hurry ? hurried_patience : usual_patience;
        whole_ |= time >= short_message_due();
        const bool sent = send(time);
        show_trouble(time);
        return sent;
    }

    Instant deadline() override {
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
    /// Gives the message to the socket. A publisher always takes it, and only its counters show a drop.
    transport::Transfer send_message() {
        const ChannelCounters& counters = channel_.counters();
        const auto unheard = [&] { return counters.unwanted.get() + counters.peer_gone.get(); };
        const std::uint64_t unheard_before = unheard();
        const std::uint64_t full_before = counters.queue_full.get();
        transport::Transfer result = channel_.send(message_);
        if (result && channel_.config().type == transport::SocketType::pub) {
            if (counters.queue_full.get() != full_before) {
                host_.mark_dropped(sent_, message_.parts.size(), Fate::queue_full);
            } else if (unheard() != unheard_before) {
                host_.mark_dropped(sent_, message_.parts.size(), Fate::no_subscriber);
            }
        }
        return result;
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
    runtime::SinkHost& host_;
    Counter& heartbeat_;
    Counter& sent_frames_;
    /// It is declared before the socket, so that it runs until the socket has closed.
    std::jthread heart_;
    transport::GatewaySocket channel_;
    std::size_t parts_per_message_;
    std::uint64_t awaited_peers_;

    /// The frames that wait behind `message_`.
    std::deque<transport::Part> frames_;
    transport::Message message_;
    ByteCount message_bytes_ = 0;
    bool whole_ = false;
    /// How many frames the socket has taken.
    std::uint64_t sent_ = 0;

    Duration wait_ = usual_patience;
    Instant last_taken_{};
    Instant last_refused_ = never;
    Instant alone_since_ = never;
    Instant closing_ = never;
    bool troubled_ = false;
};

}  // namespace

const runtime::DeviceType& plain_gateway_type() {
    static const runtime::DeviceType type{
        .name = "gateway",
        .summary = "Sends frames as messages.",
        .kind = runtime::DeviceKind::sink,
        .make_sink = runtime::make_sink<PlainGateway>,
        .sends_unconfirmed = true,
    };
    return type;
}

}  // namespace weir::devices
