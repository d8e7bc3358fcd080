#include "node/supervisor/supervised_device.h"

#include <sys/random.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "core/error.h"
#include "core/log.h"
#include "core/options/units.h"
#include "devices/services/service.h"
#include "runtime/output/publisher.h"

namespace weir::node {
namespace {

constexpr int usage_status = 2;

std::uint64_t random_stream_id() {
    std::uint64_t id = 0;
    if (::getrandom(&id, sizeof id, 0) != sizeof id) {
        throw_errno("cannot draw a stream's id");
    }
    return id;
}

/// A new process shows no heartbeat while it faults its pool in and opens its board.
Duration start_allowance(const DeviceConfig& device) {
    return 10s + 1s * static_cast<std::int64_t>(device.memory() / (64 * mib));
}

/// Whether a dead device may have held messages that should have been delivered. With `protocol: weir` they
/// come again, and a subscription or a socket that drops promises nothing.
bool may_have_held_messages(const DeviceConfig& device, const ChannelTable& table) {
    using enum transport::SocketType;
    for (std::size_t at = 0; at < device.channels.sockets.size(); ++at) {
        const transport::SocketConfig& socket = device.channels.sockets[at];
        const ChannelCounters& counters = table.sockets[at];
        const bool may_drop = socket.type == pub || socket.type == xpub || socket.type == sub ||
                              socket.type == xsub ||
                              socket.when_full.value_or(WhenFull::block) != WhenFull::block;
        const bool was_in_use = counters.messages_tx.get() + counters.messages_rx.get() != 0 ||
                                (transport::can_receive(socket.type) && counters.peers.get() != 0);
        if (was_in_use && !may_drop && !socket.has_presence()) {
            return true;
        }
    }
    return false;
}

}  // namespace

Duration running_time_since(Instant& last) {
    const Instant before = std::exchange(last, now());
    return std::min<Duration>(last - before, 2 * supervision_tick);
}

SupervisedDevice::SupervisedDevice(const NodeConfig& config, DeviceIndex index, Waiter& waiter,
                                   PoisonTracker& poison, KeptDevices& kept,
                                   std::function<void(const runtime::Control&)> on_message)
    : config_(config),
      index_(index),
      waiter_(waiter),
      poison_(poison),
      kept_(kept.by_name[config.devices[index].name]),
      on_message_(std::move(on_message)),
      memory_(config.devices[index]),
      order_{.folder = config.folder,
             .device = index,
             .stream = random_stream_id(),
             .stays = kept.outlives_run(config.devices[index])},
      budget_(config.supervision.restarts) {}

void SupervisedDevice::start(std::uint64_t run, const std::string& dead_letter_directory, int write_marks) {
    write_marks_ = write_marks;
    order_.run = run;
    order_.dead_letter_directory = dead_letter_directory;
    launch();
}

void SupervisedDevice::start_between_runs(int write_marks) {
    order_.between_runs = true;
    start(0, "", write_marks);
}

void SupervisedDevice::launch() try {
    restart_at_ = never;
    kept_.fit_to(config_.devices[index_]);
    LaunchOrder order = order_;
    order.configuration = config_.document;
    order.instance = config_.instance;
    const Fd& board = connection_ ? connection_ : kept_.board;
    order.has_board = static_cast<bool>(board);
    order.suspects = poison_.suspects();
    for (const auto& [generation, pool] : pools_) {
        order.pools.push_back(generation);
    }
    runtime::Control message{runtime::Control::Kind::launch};
    message.fds.push_back(Fd::copy_of(write_order(order).fd()));
    message.fds.push_back(Fd::copy_of(memory_.page_fd()));
    message.fds.push_back(Fd::copy_of(memory_.kept_fd()));
    message.fds.push_back(Fd::copy_of(write_marks_));
    message.fds.push_back(Fd::copy_of(kept_.buffer.fd()));
    for (const auto& [generation, pool] : pools_) {
        message.fds.push_back(Fd::copy_of(pool.get()));
    }
    if (board) {
        message.fds.push_back(Fd::copy_of(board.get()));
    }

    child_ = kept_.waiting ? std::move(kept_.waiting) : std::make_unique<DeviceProcess>(config_.name, name());
    watch_ = waiter_.watch(child_->control.fd(), [this] {
        flush_unsent();
        read_messages();
    });
    send(std::move(message));
    launched_ = now();
    progress_ = memory_.page().progress.get();
    heartbeat_ = memory_.page().heartbeat.get();
    silence_ = -start_allowance(config_.devices[index_]);
} catch (const Error& error) {
    forget_process();
    fail(error.what());
}

void SupervisedDevice::send(runtime::Control message) {
    if (watch_) {
        unsent_.push_back(std::move(message));
        flush_unsent();
    }
}

void SupervisedDevice::stop() {
    // A service may wait for minutes, on a name that does not resolve, before it is ready.
    const bool listens = ready() || (watch_ && config_.devices[index_].type->role == Role::service);
    if (listens && !std::exchange(told_to_stop_, true)) {
        send({runtime::Control::Kind::stop});
    }
}

void SupervisedDevice::end_input() {
    if (ready() && !std::exchange(told_input_ended_, true)) {
        command(devices::input_ended_command);
    }
}

void SupervisedDevice::flush_unsent() {
    while (!unsent_.empty() &&
           runtime::send_control(child_->control, unsent_.front()) != MessageSocket::Result::again) {
        unsent_.pop_front();
    }
    watch_.set_events(unsent_.empty() ? POLLIN : POLLIN | POLLOUT);
}

void SupervisedDevice::read_messages() {
    runtime::Control message;
    MessageSocket::Result result{};
    while (watch_ &&
           (result = runtime::receive_control(child_->control, message)) == MessageSocket::Result::done) {
        const auto generation = static_cast<std::uint32_t>(message.number);
        if (message.kind == runtime::Control::Kind::keep_pool && message.fds.size() == 1) {
            pools_[generation] = std::move(message.fds[0]);
        } else if (message.kind == runtime::Control::Kind::keep_board && message.fds.size() == 1) {
            kept_.board = std::move(message.fds[0]);
        } else if (message.kind == runtime::Control::Kind::keep_connection) {
            connection_ = message.fds.empty() ? Fd() : std::move(message.fds[0]);
        } else if (message.kind == runtime::Control::Kind::drop_pool) {
            pools_.erase(generation);
        } else if (message.kind == runtime::Control::Kind::finished) {
            said_finished_ = true;
        } else {
            if (message.kind == runtime::Control::Kind::ready) {
                state_ = monitoring::DeviceState::running;
                was_ready_ = true;
                silence_ = {};
            }
            has_sent_all_ = has_sent_all_ || message.kind == runtime::Control::Kind::sent_all;
            on_message_(message);
        }
    }
    if (result == MessageSocket::Result::closed) {
        watch_.reset();
        unsent_.clear();
    }
}

void SupervisedDevice::look(Instant time, Duration passed) {
    if (!child_) {
        if (time >= restart_at_) {
            ++order_.generation;
            launch();
        }
    } else if (const std::optional<Exit> exit = child_->process->poll()) {
        bury(*exit, time);
    } else if (said_finished_ && kill_reason_.empty()) {
        kept_.waiting = std::move(child_);
        finish();
    } else {
        check_heartbeat(passed);
    }
}

void SupervisedDevice::check_heartbeat(Duration passed) {
    const std::uint64_t heartbeat = memory_.page().heartbeat.get();
    silence_ = std::exchange(heartbeat_, heartbeat) != heartbeat ? 0ns : silence_ + passed;
    if (silence_ > config_.supervision.heartbeat && kill_reason_.empty()) {
        // If somebody has stopped the process, the frames that it was looking at are not to blame.
        hung_ = !child_->process->is_stopped();
        kill(fmt::format("{} for {}", hung_ ? "showed no heartbeat" : "stood stopped",
                         duration_text(config_.supervision.heartbeat)));
    }
}

void SupervisedDevice::kill(std::string reason) {
    if (child_ && kill_reason_.empty()) {
        kill_reason_ = std::move(reason);
        child_->process->kill();
    }
}

void SupervisedDevice::kill_if_suspended() {
    if (child_ && child_->process->is_suspended()) {
        kill("stood stopped");
    }
}

void SupervisedDevice::forget_process() {
    watch_.reset();
    child_.reset();
    unsent_.clear();
    kill_reason_.clear();
    hung_ = false;
    told_to_stop_ = false;
    told_input_ended_ = false;
}

bool SupervisedDevice::blame_frames() {
    const runtime::CounterPage& page = memory_.page();
    return page.busy_count.get() != 0 &&
           poison_.add({page.busy_stream.get(), page.busy_first.get(), page.busy_count.get()});
}

void SupervisedDevice::bury(const Exit& exit, Instant time) {
    // The process's last messages may name a pool that the successor needs, or a finished file.
    read_messages();
    const bool from_outside = exit.signal == SIGKILL && kill_reason_.empty();
    const bool own_fault = hung_ || exit.signal != SIGKILL;
    const std::string trouble = exit.status != 0 ? memory_.page().trouble.get() : "";
    const std::string cause = !trouble.empty()        ? trouble
                              : !kill_reason_.empty() ? "it " + kill_reason_ + ", and was killed"
                                                      : "it " + exit.text();
    const bool had_started = ready();
    if (exit.clean() || said_finished_) {
        finish();
        return;
    }
    forget_process();
    if (exit.status != 0 && !was_ready_) {
        // A device that has never started needs the user's help, so it is not tried again.
        refused_ = exit.status == usage_status;
        fail(cause);
        return;
    }
    const bool condemned = had_started && own_fault && blame_frames();
    if (condemned && poison_.condemned() > config_.supervision.dead_letters) {
        fail(fmt::format("{}; more than {} frames have killed it", cause, config_.supervision.dead_letters));
        return;
    }
    if (condemned || memory_.page().progress.get() != progress_ ||
        (from_outside && time - launched_ > RestartBudget::settled)) {
        budget_.reset();
    }
    const std::optional<Duration> delay =
        budget_.charge(from_outside ? RestartBudget::Death::killed : RestartBudget::Death::own);
    if (!delay) {
        fail(cause + "; its restarts are used up");
        return;
    }
    log_warning("{}: {}; restarting it{}", name(), cause,
                *delay == 0ns ? "" : " in " + duration_text(*delay));
    last_death_ = cause;
    channel_restarts_ += may_have_held_messages(config_.devices[index_], memory_.page().channels) ? 1 : 0;
    state_ = monitoring::DeviceState::restarting;
    restart_at_ = time + *delay;
}

void SupervisedDevice::finish() {
    forget_process();
    state_ = monitoring::DeviceState::finished;
    restart_at_ = never;
    pools_.clear();
    connection_.reset();
}

void SupervisedDevice::fail(std::string cause) {
    state_ = monitoring::DeviceState::failed;
    failure_ = std::move(cause);
    restart_at_ = never;
    pools_.clear();
    connection_.reset();
}

void SupervisedDevice::abort() {
    if (!over()) {
        const std::string trouble = memory_.page().trouble.get();
        forget_process();
        fail(trouble);
    }
}

monitoring::DeviceStatus SupervisedDevice::status() const {
    return {.type = std::string(config_.devices[index_].type->name),
            .sends_unconfirmed = config_.devices[index_].type->sends_unconfirmed,
            .state = state_,
            .pid = child_ ? child_->process->pid() : 0,
            .restarts = order_.generation,
            .channel_restarts = channel_restarts_,
            .trouble = failure_,
            .last_death = last_death_};
}

namespace {

/// The gauges of a device without a process are only what its last one left there.
std::uint64_t read_gauge(const monitoring::DeviceStatus& status, const Counter& gauge) {
    return status.pid != 0 ? gauge.get() : 0;
}

void add_sockets(monitoring::DeviceStatus& status, std::span<const Port> ports,
                 std::span<const SocketCounters> sockets, bool sends) {
    for (std::size_t at = 0; at < ports.size(); ++at) {
        const SocketCounters& socket = sockets[at];
        (sends ? status.outputs : status.inputs)
            .push_back({socket.frames.get(), socket.bytes.get(), read_gauge(status, socket.queue_depth),
                        Duration(socket.blocked.get())});
        if (!ports[at].served_by_gateway) {
            status.sockets.push_back(
                {ports[at].channel, ports[at].index, socket.messages.get(), socket.frames.get(),
                 socket.bytes.get(), read_gauge(status, socket.peers), read_gauge(status, socket.queue_depth),
                 Duration(socket.blocked.get()), sends});
        }
    }
}

monitoring::ChannelStatus::Delivery delivery_of(const DeviceConfig& device,
                                                const transport::SocketConfig& socket) {
    using enum transport::SocketType;
    if (device.is_gateway() && socket.has_presence()) {
        return monitoring::ChannelStatus::Delivery::in_ledger;
    }
    // These types serve whichever peers are there, and a peer may leave when it likes.
    constexpr std::array servers{pub, xpub, router, rep, mux};
    const bool may_drop = std::ranges::find(servers, socket.type) != servers.end() ||
                          socket.when_full.value_or(WhenFull::block) != WhenFull::block;
    return may_drop ? monitoring::ChannelStatus::Delivery::optional
                    : monitoring::ChannelStatus::Delivery::expected;
}

void add_channels(monitoring::DeviceStatus& status, DeviceIndex index, const DeviceConfig& device,
                  const ChannelTable& table) {
    for (std::size_t at = 0; at < device.channels.sockets.size(); ++at) {
        const transport::SocketConfig& socket = device.channels.sockets[at];
        const ChannelCounters& counters = table.sockets[at];
        status.channels.push_back({.owner = device.is_gateway() ? device.owner : device.name,
                                   .server = index,
                                   .delivery = delivery_of(device, socket),
                                   .channel = socket.channel,
                                   .index = socket.index,
                                   .type = std::string(to_text(socket.type)),
                                   .transport = std::string(to_text(socket.transport)),
                                   .address = counters.address.get(),
                                   .sends = transport::can_send(socket.type),
                                   .receives = transport::can_receive(socket.type),
                                   .messages_tx = counters.messages_tx.get(),
                                   .bytes_tx = counters.bytes_tx.get(),
                                   .messages_rx = counters.messages_rx.get(),
                                   .bytes_rx = counters.bytes_rx.get(),
                                   .peers = read_gauge(status, counters.peers),
                                   .refused = counters.refused.get(),
                                   .queue_depth = read_gauge(status, counters.queue_depth),
                                   .blocked = Duration(counters.blocked.get()),
                                   .dropped = {{"queue_full", counters.queue_full.get()},
                                               {"peer_gone", counters.peer_gone.get()},
                                               {"malformed", counters.malformed.get()},
                                               {"oversized", counters.oversized.get()},
                                               {"own", counters.own.get()},
                                               {"unrecorded", counters.unrecorded.get()}}});
    }
    if (!status.channels.empty()) {
        // A user's code runs in the process that writes it.
        const std::uint64_t state =
            std::min(table.state.get(), static_cast<std::uint64_t>(ChannelState::error));
        status.channel_state = to_text(static_cast<ChannelState>(state));
    }
}

Tally read_copies(const runtime::CounterPage& page, std::size_t edges) {
    Tally tally(edges);
    for (std::size_t at = 0; at < edges * tallied_fates; ++at) {
        tally[at / tallied_fates][at % tallied_fates] = page.copies[at].get();
    }
    return tally;
}

monitoring::ReadoutStatus read_readout(runtime::Journal::Snapshot last, const DeviceConfig& device,
                                       const runtime::CounterPage& page) {
    const format::StreamTotals& totals = last.record.totals;
    monitoring::ReadoutStatus status{.published = totals.frames,
                                     .bytes = totals.bytes,
                                     .pool_full = totals.pool_full,
                                     .too_large = totals.too_large,
                                     .malformed = totals.malformed,
                                     .skipped_bytes = totals.skipped_bytes,
                                     .interruptions = totals.interruptions,
                                     .in_flight = last.record.in_flight,
                                     .tally = std::move(last.tally),
                                     .hits = last.record.hits,
                                     .slots = device.pool()->slots};
    // The page holds 0 until a process has run, but a pool that never had a frame is not full.
    const std::uint64_t free_slots = page.free_slots.get();
    status.free_slots =
        free_slots == 0 && totals.frames == 0 ? status.slots : std::min(free_slots, status.slots);
    status.latency = page.latency.read();
    status.has_sources = device.readout && device.product.kind != runtime::Product::Kind::passed;
    if (!status.has_sources) {
        return status;
    }
    for (const SourceCounts& counts : last.sources) {
        status.sources.push_back({device.name, device.readout->format.source_names(), counts});
    }
    return status;
}

}  // namespace

DeviceMemory::DeviceMemory(const DeviceConfig& device)
    : page_(SharedMemory::create("counters-" + device.name, sizeof(runtime::CounterPage))),
      kept_(SharedMemory::create("kept-" + device.name, runtime::kept_memory_size)) {}

void DeviceMemory::read(const NodeConfig& config, DeviceIndex device,
                        monitoring::DeviceStatus& status) const {
    const std::vector<Edge>& edges = config.topology.edges;
    const bool copies = std::ranges::any_of(
        edges, [device](const Edge& edge) { return edge.from == device && edge.lossy(); });
    add_sockets(status, config.devices[device].inputs, page().in_sockets, false);
    add_sockets(status, config.devices[device].outputs, page().out_sockets, true);
    add_channels(status, device, config.devices[device], page().channels);
    if (status.trouble.empty()) {
        status.trouble = page().trouble.get();
    }
    if (status.state == monitoring::DeviceState::running && page().draining.get() != 0) {
        status.state = monitoring::DeviceState::draining;
    }
    status.counters = page().counters.read();
    status.held = page().held.get();
    status.has_board = config.devices[device].has_board();
    status.notices = page().notices.read();
    if (config.devices[device].type->records) {
        for (const Value& directory : config.devices[device].options["directory"].items()) {
            status.disks.push_back({directory.as_text()});
        }
    }
    if (copies) {
        status.copies = read_copies(page(), edges.size());
    }
    if (config.devices[device].pool() != nullptr) {
        runtime::Journal::Snapshot last = runtime::Journal(kept_.bytes(), edges.size()).read();
        if (config.devices[device].holding) {
            status.holding_counts = last.record.state.counts;
            status.held = status.holding_counts->taken;
        }
        status.readout = read_readout(std::move(last), config.devices[device], page());
    }
}

void show_channels_under_owners(monitoring::NodeStatus& status) {
    const std::vector<Topology::Device>& names = status.topology.devices;
    for (monitoring::DeviceStatus& server : status.devices) {
        for (monitoring::ChannelStatus& channel : std::exchange(server.channels, {})) {
            const auto owner = std::ranges::find(names, channel.owner, &Topology::Device::name);
            status.devices[static_cast<std::size_t>(owner - names.begin())].channels.push_back(
                std::move(channel));
        }
    }
}

}  // namespace weir::node
