#include <algorithm>
#include <thread>

#include "devices/services/service.h"
#include "runtime/device_loop.h"

namespace weir::devices {
namespace {

/// After a stop, the time for what the kernel and the peers hold, and for a receiver to make room.
constexpr Duration stop_grace = 1s;
/// ZeroMQ refills its queues on a thread of its own, so they may be empty for a moment although more is
/// there.
constexpr Duration quiet_time = 40ms;
constexpr std::size_t most_early_events = 4096;

class ServiceLoop final : public runtime::DeviceLoop, private ServiceHost {
public:
    explicit ServiceLoop(runtime::ProcessContext& process) : runtime::DeviceLoop(process) {}
    ~ServiceLoop() override { close(); }

    void serve(MakeService make) {
        show(ChannelState::initialise);
        transport::ChannelsConfig config = transport::read_channels(process_.options, process_.name(), "");
        sockets_ = config.sockets.size();
        count_messages();

        show(ChannelState::bind);
        channels_ = std::make_unique<transport::Channels>(
            std::move(config), transport::Channels::Host{
                                   waiter_, page_.channels, [this] { pulse(now()); },
                                   [this](transport::SocketId socket, const transport::SocketEvent& event) {
                                       pass_on(socket, event);
                                   }});

        show(ChannelState::connect);
        while (!channels_->connect() && !stopping()) {
            page_.trouble.set("a name in the address of a channel does not resolve");
            pause(false, now());
        }
        page_.trouble.set("");

        if (!stopping()) {
            service_ = make(context(), *this);
            show(ChannelState::ready);
            run();
        }
        show(ChannelState::reset);
        close();
    }

private:
    transport::Channels& channels() override { return *channels_; }

    bool running() override {
        if (std::this_thread::get_id() == thread_ && !in_event_) {
            if (const Instant time = now(); time >= next_service_) {
                next_service_ = time + 1ms;
                pulse(time);
                channels_->service(time);
            }
        }
        return running_.load(std::memory_order_relaxed);
    }

    bool spent(transport::SocketId socket) const override {
        if (finished_ || stopped_at_ == never) [[likely]] {
            return finished_;
        }
        return page_.channels.sockets[socket].messages_rx.get() >= last_receipts_[socket] &&
               now() - stopped_at_ > stop_grace;
    }

    transport::Transfer send(transport::SocketId socket, const transport::Message& message,
                             transport::Timeout timeout) override {
        transport::Transfer sent = channels_->send(socket, message, timeout);
        while (sent.status == transport::Transfer::Status::interrupted &&
               std::this_thread::get_id() == thread_ && !finished_ && !gave_up_ &&
               (received_ != 0 || !stopping())) {
            const bool bounded = stopping() && (!timeout || *timeout > stop_grace);
            channels_->resume();
            sent = channels_->send(socket, message, bounded ? stop_grace : timeout);
            channels_->interrupt();
            if (bounded && sent.status == transport::Transfer::Status::timeout) {
                gave_up_ = true;
                sent.status = transport::Transfer::Status::interrupted;
            }
        }
        return sent;
    }

    void finish() override {
        finished_ = true;
        halt();
    }

    void end_run() override { tell({runtime::Control::Kind::stop}); }

    bool work(Instant time) override {
        channels_->service(time);
        if (!started() || std::exchange(has_run_, true)) {
            return false;
        }
        show(ChannelState::run);
        for (const auto& [socket, event] : std::exchange(early_events_, {})) {
            pass_on(socket, event);
        }
        service_->run();
        show(ChannelState::stop);
        return false;
    }

    bool finished(Instant /*time*/) override { return has_run_ || stopping(); }
    void announce(Instant /*time*/) override { count_progress(); }
    Instant prepare_to_sleep(Instant /*time*/) override { return channels_->prepare_to_sleep({}); }
    void wake_up() override {}
    void connect(EdgeIndex /*edge*/, Fd /*socket*/, transport::ConnectionId /*connection*/) override {}
    void end(EdgeIndex /*edge*/) override {}

    void on_stop() override {
        if (closing_ != nullptr) {
            closing_->interrupt();
        }
        if (!channels_) {
            return;
        }
        for (transport::SocketId socket = 0; socket < sockets_; ++socket) {
            const ChannelCounters& counters = page_.channels.sockets[socket];
            const std::uint64_t queues = std::max<std::uint64_t>(counters.peers.get(), 1);
            last_receipts_.push_back(counters.messages_rx.get() +
                                     queues * channels_->config().sockets[socket].rcv_buf_size);
        }
        stopped_at_ = last_moved_ = now();
        show(ChannelState::stop);
        running_.store(false, std::memory_order_relaxed);
        if (halted_ || !has_input_peers(transport::Transport::zeromq)) {
            halt();
        }
    }

    void command(const std::string& text) override {
        if (text == input_ended_command && !std::exchange(input_ended_, true)) {
            last_moved_ = now();
        }
    }

    bool is_input(transport::SocketId socket) const {
        const transport::SocketType type = channels_->config().sockets[socket].type;
        return can_receive(type) && type != transport::SocketType::xpub;
    }

    bool has_input_peers(transport::Transport transport) const {
        for (transport::SocketId socket = 0; socket < sockets_; ++socket) {
            if (is_input(socket) && channels_->config().sockets[socket].transport == transport &&
                page_.channels.sockets[socket].peers.get() != 0) {
                return true;
            }
        }
        return false;
    }

    bool has_input() {
        std::vector<transport::Channels::PollItem> inputs;
        for (transport::SocketId socket = 0; socket < sockets_; ++socket) {
            if (is_input(socket)) {
                inputs.push_back({socket});
            }
        }
        return channels_->poll(inputs, 0s) == transport::Transfer::Status::done;
    }

    /// Whether an empty queue now means that no more will come.
    bool has_settled(Instant time) {
        const Duration quiet = time - last_moved_;
        if (stopping()) {
            return quiet > quiet_time || time - stopped_at_ > stop_grace;
        }
        // A peer that has ended is seen to go only behind the last of its messages.
        const bool awaited =
            has_input_peers(transport::Transport::zeromq) || has_input_peers(transport::Transport::shmem);
        return quiet > (awaited ? 5 * stop_grace : quiet_time) && !has_input();
    }

    void halt() {
        halted_ = true;
        running_.store(false, std::memory_order_relaxed);
        channels_->interrupt();
    }

    void show(ChannelState state) {
        state_ = std::max(state_, state);
        page_.channels.state.set(static_cast<std::uint64_t>(state_));
    }

    void pulse(Instant time) {
        page_.heartbeat.add();
        count_progress();
        if (time < next_control_) {
            return;
        }
        next_control_ = time + 1ms;
        waiter_.wait(time);
        if ((stopping() || input_ended_) && has_run_ && channels_ && !halted_ && has_settled(time)) {
            show(ChannelState::stop);
            halt();
        }
    }

    /// Returns how many more there are than at the last call. A source that sends on after a stop is making
    /// no progress towards it.
    std::uint64_t count_messages() {
        std::uint64_t received = 0;
        std::uint64_t sent = 0;
        for (const ChannelCounters& counters : std::span(page_.channels.sockets).first(sockets_)) {
            received += counters.messages_rx.get();
            sent += counters.messages_tx.get();
        }
        const std::uint64_t more_sent = sent - std::exchange(sent_, sent);
        return received - std::exchange(received_, received) + (stopping() ? 0 : more_sent);
    }

    void count_progress() {
        if (const std::uint64_t more = count_messages(); more != 0) {
            page_.progress.add(more);
            last_moved_ = now();
        }
    }

    void pass_on(transport::SocketId socket, const transport::SocketEvent& event) {
        if (has_run_ && service_) {
            const bool outer = std::exchange(in_event_, true);
            service_->on_event(socket, event);
            in_event_ = outer;
        } else if (early_events_.size() < most_early_events) {
            early_events_.emplace_back(socket, event);
        }
    }

    /// The service may hold parts and threads that use the channels, and these call back while they linger.
    void close() {
        service_.reset();
        if (channels_) {
            // Only a stop or a failure cuts short a linger without end.
            if (stopping() || std::uncaught_exceptions() != 0) {
                channels_->interrupt();
            } else {
                channels_->resume();
            }
            closing_ = channels_.get();
            channels_.reset();
            closing_ = nullptr;
        }
    }

    const std::thread::id thread_ = std::this_thread::get_id();
    std::unique_ptr<transport::Channels> channels_;
    transport::Channels* closing_ = nullptr;
    std::unique_ptr<Service> service_;
    std::size_t sockets_ = 0;
    ChannelState state_ = ChannelState::initialise;
    std::vector<std::pair<transport::SocketId, transport::SocketEvent>> early_events_;
    std::uint64_t received_ = 0;
    std::uint64_t sent_ = 0;
    Instant next_control_{};
    Instant next_service_{};
    Instant last_moved_{};
    Instant stopped_at_ = never;
    /// By socket: `messages_rx` once its queues, as full as they could be at the stop, are empty.
    std::vector<std::uint64_t> last_receipts_;
    std::atomic<bool> running_{true};
    bool has_run_ = false;
    bool finished_ = false;
    bool input_ended_ = false;
    /// The channels have been interrupted.
    bool halted_ = false;
    /// A send has waited in vain after the stop.
    bool gave_up_ = false;
    bool in_event_ = false;
};

}  // namespace

void run_service(runtime::ProcessContext& process, MakeService make) try {
    ServiceLoop(process).serve(make);
} catch (...) {
    process.page.channels.state.set(static_cast<std::uint64_t>(ChannelState::error));
    throw;
}

}  // namespace weir::devices
