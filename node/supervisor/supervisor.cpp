#include "node/supervisor/supervisor.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "core/error.h"
#include "core/log.h"
#include "core/options/units.h"
#include "core/text.h"
#include "node/supervisor/stop_order.h"
#include "runtime/write_marks.h"

namespace weir::node {
namespace {

/// Where a node without a recorder can keep files. A service or a container cannot write beside its
/// configuration, in `folder`.
std::string writable_folder(const std::string& folder) {
    if (const char* state = std::getenv("STATE_DIRECTORY"); state != nullptr && *state == '/') {
        return std::string(split(state, ':').front());
    }
    return ::access(folder.c_str(), W_OK) == 0 ? folder : std::filesystem::current_path().string();
}

}  // namespace

Supervisor::Supervisor(NodeConfig config, Waiter& waiter, KeptDevices& kept)
    : config_(std::move(config)),
      connections_(config_.topology.edges.size()),
      close_commands_(config_.folder),
      stop_order_(config_),
      write_marks_(SharedMemory::create("write-marks", runtime::WriteMarks::memory_size(config_.topology))),
      state_{.node = config_.name, .fail_on = config_.fail_on, .topology = config_.topology} {
    state_.comment = config_.document["comment"].is_null() ? "" : config_.document["comment"].as_text();
    for (const Value& tag : config_.document["tags"].items()) {
        state_.tags.push_back(tag.as_text());
    }
    for (const DeviceConfig& device : config_.devices) {
        const auto index = static_cast<DeviceIndex>(devices_.size());
        PoisonTracker& poison = poisons_[runtime::work_of(*device.type, device.options)];
        devices_.push_back(std::make_unique<SupervisedDevice>(
            config_, index, waiter, poison, kept,
            [this, index](const runtime::Control& message) { take_message(index, message); }));
    }
    show_state();
}

void Supervisor::begin(const RunClaim& claim) {
    state_.run = claim.number;
    state_.directories = claim.directories;
    state_.started = wall_time();
    const std::string beside =
        claim.directories.empty() ? writable_folder(config_.folder) : claim.directories.front();
    for (std::size_t index = 0; index < devices_.size(); ++index) {
        devices_[index]->start(claim.number,
                               config_.supervision.dead_letter_directory.value_or(beside + "/dead-letter"),
                               write_marks_.fd());
        if (devices_[index]->over()) {
            device_over(static_cast<DeviceIndex>(index));
        }
    }
    stepped_ = now();
    show_state();
}

Instant Supervisor::deadline() const {
    Instant due = stepped_ + supervision_tick;
    for (const auto& device : devices_) {
        due = std::min(due, device->deadline());
    }
    if (config_.stop_after.duration && state_.state == monitoring::NodeState::running) {
        due = std::min(due, started_ + *config_.stop_after.duration);
    }
    return due;
}

void Supervisor::step() {
    const Duration passed = running_time_since(stepped_);
    const Instant time = stepped_;
    look_at_devices(time, passed);
    start_if_ready();
    check_stop_after(time);
    stop_those_due();
    check_drain(passed);
    rates_.log(time);
    close_commands_.look();
    assessments_.step(time);
    ended_ = all_over() ? std::min(ended_, time) : never;
    if (all_over() && !close_commands_.busy()) {
        finish();
    }
    show_state();
}

void Supervisor::finish() {
    if (const std::string failure = close_commands_.failure(); !failure.empty()) {
        state_.errors.push_back(failure);
    }
    state_.complete = std::ranges::all_of(
        devices_, [](const auto& each) { return each->state() == monitoring::DeviceState::finished; });
    state_.state = monitoring::NodeState::finished;
}

void Supervisor::take_message(DeviceIndex from, const runtime::Control& message) {
    assessments_.take_message(from, message);
    if (message.kind == runtime::Control::Kind::ready) {
        introduce(from);
    } else if (message.kind == runtime::Control::Kind::file_closed) {
        close_commands_.add(config_.devices[from].options["on_close"], message.text);
    } else if (message.kind == runtime::Control::Kind::fault) {
        cut_off(from, message);
    } else if (message.kind == runtime::Control::Kind::run_error) {
        add_error(devices_[from]->name() + ": " + message.text);
    } else if (message.kind == runtime::Control::Kind::sent_all) {
        end_outputs(from);
    } else if (message.kind == runtime::Control::Kind::stop) {
        stop();
    }
}

void Supervisor::add_error(const std::string& error) {
    if (std::ranges::find(state_.errors, error) == state_.errors.end()) {
        state_.errors.push_back(error);
        log_error("{}", error);
    }
}

/// Tells a new process all that has happened so far and concerns it.
void Supervisor::introduce(DeviceIndex device) {
    for (std::size_t index = 0; index < connections_.size(); ++index) {
        const Edge& edge = config_.topology.edges[index];
        if (edge.from != device && edge.to != device) {
            continue;
        }
        const SupervisedDevice& other = *devices_[edge.from == device ? edge.to : edge.from];
        if (other.over() || devices_[edge.from]->has_sent_all()) {
            devices_[device]->send({runtime::Control::Kind::ended, static_cast<std::uint32_t>(index)});
        } else if (other.ready()) {
            connect(static_cast<EdgeIndex>(index));
        }
    }
    if (paused_ != never && config_.devices[device].has_board()) {
        devices_[device]->command(runtime::pause_command);
    }
    if (expects_senders_ && config_.devices[device].is_gateway()) {
        devices_[device]->command(runtime::hold_command);
    }
    if (started_ != never) {
        devices_[device]->send({runtime::Control::Kind::start});
    }
    stop_those_due();
}

void Supervisor::connect(EdgeIndex edge) {
    connections_[edge] = ++last_connection_;
    const auto hand = [&](DeviceIndex device, Fd socket) {
        runtime::Control message{runtime::Control::Kind::connect, edge, last_connection_};
        message.fds.push_back(std::move(socket));
        devices_[device]->send(std::move(message));
    };
    auto [sending, receiving] = MessageSocket::make_pair();
    hand(config_.topology.edges[edge].from, std::move(sending));
    hand(config_.topology.edges[edge].to, std::move(receiving));
}

/// A process that has broken the protocol may hold leases, and only its death is sure to close them.
void Supervisor::cut_off(DeviceIndex reporter, const runtime::Control& message) {
    const auto found = std::ranges::find(connections_, message.number);
    if (found == connections_.end()) {
        return;
    }
    const Edge& edge = config_.topology.edges[static_cast<std::size_t>(found - connections_.begin())];
    SupervisedDevice& offender = *devices_[edge.from == reporter ? edge.to : edge.from];
    // If the device is not ready, the offending process has already been replaced.
    if (offender.ready()) {
        offender.kill(fmt::format("was cut off by '{}' ({})", devices_[reporter]->name(), message.text));
    }
}

void Supervisor::set_paused(bool paused) {
    if (state_.state != monitoring::NodeState::running && state_.state != monitoring::NodeState::paused) {
        throw Error(fmt::format("run {} is {}", state_.run, to_text(state_.state)));
    }
    if (paused == (paused_ != never)) {
        return;
    }
    started_ += paused ? 0ns : now() - paused_;
    paused_ = paused ? now() : never;
    state_.state = paused ? monitoring::NodeState::paused : monitoring::NodeState::running;
    for (std::size_t index = 0; index < devices_.size(); ++index) {
        if (config_.devices[index].has_board() && devices_[index]->ready()) {
            devices_[index]->command(paused ? runtime::pause_command : runtime::resume_command);
        }
    }
    log_info("run {} {}", state_.run, paused ? "paused" : "resumed");
    show_state();
}

void Supervisor::expect_senders(bool expected) {
    const bool releases = std::exchange(expects_senders_, expected) && !expected;
    for (std::size_t index = 0; releases && index < devices_.size(); ++index) {
        if (config_.devices[index].is_gateway() && devices_[index]->ready()) {
            devices_[index]->command(runtime::release_command);
        }
    }
}

bool Supervisor::pause_is_settled() const {
    for (std::size_t index = 0; index < devices_.size() && !stopping_; ++index) {
        const runtime::CounterPage& page = devices_[index]->memory().page();
        if (config_.devices[index].has_board() && !devices_[index]->over() && page.draining.get() == 0 &&
            (page.paused.get() != 0) != (paused_ != never)) {
            return false;
        }
    }
    return true;
}

Value Supervisor::trigger(const Value& name) {
    std::vector<std::string_view> names;
    std::vector<SupervisedDevice*> chosen;
    for (std::size_t index = 0; index < devices_.size(); ++index) {
        if (config_.devices[index].type->takes_triggers) {
            names.emplace_back(devices_[index]->name());
            if (name.is_null() || name.as_text() == names.back()) {
                chosen.push_back(devices_[index].get());
            }
        }
    }
    if (chosen.empty()) {
        throw UsageError(fmt::format(
            "node {} has no trigger device{}", in_quotes(config_.name),
            names.empty() ? "" : " " + in_quotes(name.as_text()) + suggestion(name.as_text(), names)));
    }
    for (const SupervisedDevice* device : chosen) {
        if (!device->ready()) {
            throw Error(fmt::format("nothing was triggered: device {} is {}", in_quotes(device->name()),
                                    to_text(device->state())));
        }
    }
    Value result;
    Value& triggered = result.set("triggered", Value::list());
    for (SupervisedDevice* device : chosen) {
        device->command("trigger");
        triggered.push(device->name());
    }
    return result;
}

void Supervisor::look_at_devices(Instant time, Duration passed) {
    for (std::size_t index = 0; index < devices_.size(); ++index) {
        SupervisedDevice& device = *devices_[index];
        if (!device.over()) {
            device.look(time, passed);
            if (is_stranded(static_cast<DeviceIndex>(index))) {
                device.abort();
            }
            if (device.over()) {
                device_over(static_cast<DeviceIndex>(index));
            }
        }
    }
    for (const DeviceIndex sink : lossy_ends_.find_stuck(devices_, assessments_, passed)) {
        log_warning("{} is stuck, and is not waited for because its link is lossy", devices_[sink]->name());
        devices_[sink]->finish();
        device_over(sink);
    }
}

/// Whether the device is a gateway that holds a readout back for receivers that have all ended.
bool Supervisor::is_stranded(DeviceIndex device) const {
    const auto blocks = [device](const Edge& edge) { return edge.to == device && !edge.lossy(); };
    return stop_order_.is_deserted(device, [this](DeviceIndex other) { return devices_[other]->over(); }) &&
           std::ranges::any_of(config_.topology.edges, blocks) &&
           !devices_[device]->memory().page().trouble.get().empty();
}

void Supervisor::end_outputs(DeviceIndex device) {
    for (std::size_t index = 0; index < connections_.size(); ++index) {
        const Edge& edge = config_.topology.edges[index];
        if (edge.from == device && devices_[edge.to]->ready()) {
            devices_[edge.to]->send({runtime::Control::Kind::ended, static_cast<std::uint32_t>(index)});
        }
    }
}

void Supervisor::end_links(DeviceIndex device) {
    runtime::WriteMarks(write_marks_.bytes(), config_.topology, device).close();
    for (std::size_t index = 0; index < connections_.size(); ++index) {
        const Edge& edge = config_.topology.edges[index];
        SupervisedDevice& other = *devices_[edge.from == device ? edge.to : edge.from];
        if ((edge.from == device || edge.to == device) && other.ready()) {
            other.send({runtime::Control::Kind::ended, static_cast<std::uint32_t>(index)});
        }
    }
}

void Supervisor::device_over(DeviceIndex device) {
    end_links(device);
    if (devices_[device]->state() == monitoring::DeviceState::failed) {
        state_.errors.push_back(devices_[device]->name() + ": " + devices_[device]->failure());
        log_error("{}", state_.errors.back());
        // Other boards, other workers and other branches go on, unless frames now have nowhere to go.
        if (started_ == never || strands_a_lane(device) ||
            config_.devices[device].type->role == Role::service) {
            stop();
        }
    }
}

bool Supervisor::strands_a_lane(DeviceIndex failed) const {
    const std::vector<Edge>& edges = config_.topology.edges;
    return std::ranges::any_of(edges, [&](const Edge& lost) {
        return lost.to == failed && !lost.lossy() && std::ranges::none_of(edges, [&](const Edge& other) {
                   return other.from == lost.from && other.lane == lost.lane && !devices_[other.to]->over();
               });
    });
}

void Supervisor::start_if_ready() {
    if (started_ != never || stopping_ || !std::ranges::all_of(devices_, &SupervisedDevice::ready)) {
        return;
    }
    started_ = now();
    state_.started = wall_time();
    state_.state = monitoring::NodeState::running;
    // Each device gets its connections before this message, so no frame is offered to a missing link.
    for (std::size_t index = 0; index < devices_.size(); ++index) {
        rates_.watch(config_.devices[index], devices_[index]->memory().page());
        devices_[index]->send({runtime::Control::Kind::start});
    }
    log_info("run {} started", state_.run);
}

void Supervisor::check_stop_after(Instant time) {
    const StopAfter& after = config_.stop_after;
    if (started_ == never || stopping_) {
        return;
    }
    if (after.duration && paused_ == never && time - started_ >= *after.duration) {
        stop();
    } else if (after.frames && after.device && after.stops_others &&
               devices_[*after.device]->memory().page().draining.get() != 0) {
        monitoring::DeviceStatus counted;
        devices_[*after.device]->memory().read(config_, *after.device, counted);
        if (counted.readout->published >= *after.frames) {
            stop();
        }
    }
}

void Supervisor::check_drain(Duration passed) {
    std::uint64_t progress = 0;
    for (const auto& device : devices_) {
        progress += device->memory().page().progress.get() + (device->over() ? 1 : 0);
    }
    const bool waiting = stopping_ && !all_over() && progress == progress_;
    progress_ = progress;
    const Duration before = std::exchange(stalled_, waiting ? stalled_ + passed : 0ns);
    const Duration limit = lossy_ends_.drain();
    if (const Duration notice = std::min<Duration>(1s, limit / 2); before <= notice && stalled_ > notice) {
        log_warning("the stop is waiting{}. It gives up when nothing has moved for {} (supervision.drain)",
                    troubles_text(status()), duration_text(limit));
    }
    if (stalled_ > limit) {
        give_up_stuck("the run could not drain: nothing moved for " + duration_text(limit));
    }
    // Only now is it known how many frames the devices that were given up will never get.
    if (gave_up_ && only_sinks_are_left()) {
        gave_up_ = false;
        report_unwritten();
    }
}

/// Ends only the devices that hold the stop up. The other branches then drain, and close their files.
void Supervisor::give_up_stuck(const std::string& reason) {
    show_state();
    const std::vector<DeviceIndex> stuck = find_stuck_devices(status());
    std::string names;
    for (const DeviceIndex device : stuck) {
        names += (names.empty() ? "" : ", ") + devices_[device]->name();
        devices_[device]->abort();
    }
    add_error(fmt::format("{}. Given up: {}", reason, names));
    for (const DeviceIndex device : stuck) {
        end_links(device);
    }
    gave_up_ = true;
}

bool Supervisor::only_sinks_are_left() const {
    for (std::size_t index = 0; index < devices_.size(); ++index) {
        if (!devices_[index]->over() && config_.topology.devices[index].role != Role::sink) {
            return false;
        }
    }
    return true;
}

void Supervisor::report_unwritten() {
    show_state();
    for (const std::string& line : unwritten_frames(status())) {
        add_error(line);
    }
}

void Supervisor::stop_at_once(const std::string& reason) {
    stop();
    add_error(reason);
    for (const auto& device : devices_) {
        device->kill(reason);
    }
    for (const auto& device : devices_) {
        device->abort();
    }
    report_unwritten();
    close_commands_.abort();
}

void Supervisor::stop() {
    if (std::exchange(stopping_, true)) {
        return;
    }
    state_.state = monitoring::NodeState::draining;
    stop_those_due();
}

void Supervisor::stop_those_due() {
    // Before the start no frame is on its way, so no device has to wait for another.
    const StopOrder::IsOver is_over = [this](DeviceIndex device) {
        return devices_[device]->over() || (stopping_ && started_ == never);
    };
    for (DeviceIndex index = 0; index < static_cast<DeviceIndex>(devices_.size()); ++index) {
        if (!stop_order_.is_due(index, stopping_, is_over)) {
            continue;
        }
        // A stop would interrupt a service's sends, and lose the messages that it has yet to pass on.
        if (!stopping_ && config_.devices[index].type->role == Role::service &&
            !stop_order_.is_deserted(index, is_over)) {
            devices_[index]->end_input();
        } else {
            devices_[index]->stop();
        }
    }
}

bool Supervisor::all_over() const {
    return std::ranges::all_of(devices_, &SupervisedDevice::over);
}

bool Supervisor::refused() const {
    return std::ranges::any_of(devices_, &SupervisedDevice::refused);
}

void Supervisor::show_state() {
    state_.devices.clear();
    for (const auto& device : devices_) {
        state_.devices.push_back(device->status());
    }
    const std::lock_guard lock(mutex_);
    shown_ = {state_, started_, std::min(ended_, paused_)};
}

monitoring::NodeStatus Supervisor::status_for_assessment() {
    show_state();
    monitoring::NodeStatus present = status();
    if (const std::string failure = close_commands_.failure(); !failure.empty()) {
        present.errors.push_back(failure);
    }
    return present;
}

monitoring::NodeStatus Supervisor::status() const {
    std::unique_lock lock(mutex_);
    Shown shown = shown_;
    lock.unlock();
    if (shown.started != never) {
        shown.state.elapsed = std::min(shown.ended, now()) - shown.started;
    }
    // Readouts are read first. The sinks already hold every frame that a readout counts as complete, so a
    // live ledger never finds frames missing at a sink.
    for (const bool readouts : {true, false}) {
        for (std::size_t index = 0; index < devices_.size(); ++index) {
            if (config_.devices[index].readout.has_value() == readouts) {
                devices_[index]->memory().read(config_, static_cast<DeviceIndex>(index),
                                               shown.state.devices[index]);
            }
        }
    }
    show_channels_under_owners(shown.state);
    return std::move(shown.state);
}

}  // namespace weir::node
