#include "drivers/drivers.h"
#include "transport/channel/channels.h"

namespace weir::drivers {
namespace {

constexpr unsigned burst_messages = 256;
/// In a stop, what is on its way is waited for until nothing has come for this long.
constexpr Duration quiet_time = 50ms;

class ChannelBoard final : public readout::Board {
public:
    explicit ChannelBoard(const readout::BoardContext& context)
        : intake_(context.intake), channel_(context.options["socket"], context.waiter, *context.channels) {}

    void start() override { channel_.show(ChannelState::run); }

    Poll poll() override {
        const Instant time = now();
        channel_.service(time);
        const unsigned messages = receive_burst();
        if (stopping_) {
            quiet_until_ = messages != 0 ? now() + quiet_time : quiet_until_;
            // A peer that keeps on sending cannot hold up the stop for longer than it takes to read the
            // queues.
            left_ -= channel_.counters().peers.get() != 0 ? std::min<std::uint64_t>(left_, messages) : 0;
            if (intake_.wanted() == 0 || left_ == 0 || time >= quiet_until_) {
                return Poll::ended;
            }
        }
        return messages != 0 ? Poll::busy : Poll::idle;
    }

    Instant deadline() const override {
        return std::min(channel_.prepare_to_sleep({.readable = true}), quiet_until_);
    }

    void stop() override {
        channel_.show(ChannelState::stop);
        stopping_ = true;
        quiet_until_ = now() + quiet_time;
        const std::uint64_t queue =
            std::max(channel_.config().rcv_buf_size, transport::SocketConfig().rcv_buf_size);
        left_ = 4 * queue * std::max<std::uint64_t>(channel_.counters().peers.get(), 1);
    }

private:
    unsigned receive_burst() {
        const WallTime arrival = wall_time();
        unsigned messages = 0;
        for (ByteCount bytes = 0; messages < burst_messages && bytes < intake_.slot_size() &&
                                  intake_.wanted() != 0 && !intake_.blocked() && channel_.receive(message_);
             ++messages) {
            for (const transport::Part& part : message_.parts) {
                const readout::Piece piece{part.bytes(), arrival, readout::Piece::Kind::datagram};
                intake_.deliver({&piece, 1});
                bytes += part.size();
            }
        }
        // A part that is kept pins its sender's memory.
        message_.parts.clear();
        return messages;
    }

    readout::Intake& intake_;
    /// Asking for the deadline arms its wake-up.
    mutable transport::GatewaySocket channel_;
    transport::Message message_;
    bool stopping_ = false;
    Instant quiet_until_ = never;
    std::uint64_t left_ = 0;
};

}  // namespace

const readout::DriverType& channel_driver() {
    static const readout::DriverType type{
        .name = "channel",
        .summary = "Receives messages from a sub-channel.",
        .schema =
            {{.name = "socket", .kind = OptionKind::any, .help = "See LoneChannel::describe()."},
             {.name = "longest", .kind = OptionKind::size, .help = "A part that must fit.", .fallback = "0"}},
        .needs =
            [](const Value& options, const std::string&) {
                return readout::BoardNeeds{.longest = options["longest"].as_size()};
            },
        .open = [](const readout::BoardContext& context) -> std::unique_ptr<readout::Board> {
            return std::make_unique<ChannelBoard>(context);
        },
    };
    return type;
}

}  // namespace weir::drivers
