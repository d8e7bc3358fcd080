#include "node/control/run_control.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "core/options/secrets.h"
#include "core/text.h"
#include "monitoring/assessment.h"
#include "monitoring/metrics.h"
#include "monitoring/report.h"
#include "node/config/overrides.h"

namespace weir::node {
namespace {

using Level = monitoring::NodeEvent::Level;

std::optional<std::string> text_if_given(const Value& value) {
    return value.is_null() ? std::nullopt : std::optional(value.as_text());
}

bool is_set(const Value& flag) {
    return !flag.is_null() && flag.as_flag();
}

Overrides overrides_of(const Value& request) {
    Overrides overrides{.frames = text_if_given(request["frames"]),
                        .duration = text_if_given(request["duration"]),
                        .comment = text_if_given(request["comment"])};
    for (const Value& tag : request["tags"].items()) {
        overrides.tags.push_back(tag.as_text());
    }
    return overrides;
}

}  // namespace

RunControl::RunControl(NodeConfig config, Waiter& waiter, Settings settings)
    : waiter_(waiter),
      settings_(std::move(settings)),
      config_(std::move(config)),
      kept_{.takes_many_runs = static_cast<bool>(settings_.reload)},
      standby_(waiter, kept_),
      run_(std::make_shared<Supervisor>(config_, waiter, kept_)),
      shown_(monitoring::NodeState::starting) {
    if (settings_.reload) {
        standby_.configure(config_);
    }
}

NodeConfig RunControl::config_of_run(const Overrides& overrides) const {
    if (has_run() || closing_) {
        throw Error(closing_
                        ? "the node is shutting down"
                        : fmt::format("run {} is {}: stop it first", next_number_ - 1, to_text(state())));
    }
    NodeConfig config = reloaded_.value_or(config_);
    if (settings_.reload) {
        Value document = config.document;
        apply_settings(document, overrides);
        const bool stops_others = config.stop_after.stops_others;
        config = read_config(document, config.folder);
        config.stop_after.stops_others = stops_others;
    }
    return config;
}

void RunControl::start(std::optional<std::uint64_t> number, const Overrides& overrides) {
    NodeConfig config = config_of_run(overrides);
    RunClaim claim = claim_run(config, number, next_number_);
    next_number_ = claim.number + 1;
    ordered_ = {std::move(config), std::move(claim)};
    ++started_;
    stop_ordered_ = false;
    look_due_ = {};
}

void RunControl::stop() {
    stop_ordered_ = has_run();
    look_due_ = {};
}

void RunControl::close() {
    closing_ = true;
    stop();
}

void RunControl::close_at_once(const std::string& reason) {
    close();
    if (has_run() && !ordered_) {
        run_->stop_at_once(reason);
    }
}

void RunControl::step() {
    if (has_run() && !ordered_) {
        if (stop_ordered_) {
            run_->stop();
        }
        run_->step();
        if (run_->finished()) {
            end_run();
        }
    }
    if (ordered_ || reloaded_) {
        standby_.step(false);
    }
    if (reloaded_ && (ordered_ || !has_run()) && standby_.is_at_rest()) {
        adopt_reloaded();
    }
    if (ordered_ && standby_.is_at_rest()) {
        begin_run();
    }
    standby_.step(!ordered_ && (!has_run() || run_->all_over()) && !closing_ && !reloaded_);
    awake_ = awake_ || standby_.is_settled();
    look(state() != told_);
}

void RunControl::adopt_reloaded() {
    const NodeConfig before = std::exchange(config_, std::exchange(reloaded_, {}).value());
    kept_.reload(before, config_);
    standby_.configure(config_);
    if (ended_ == 0) {
        const std::lock_guard lock(mutex_);
        run_ = std::make_shared<Supervisor>(config_, waiter_, kept_);
    }
}

void RunControl::begin_run() {
    Order order = std::exchange(ordered_, {}).value();
    auto run = std::make_shared<Supervisor>(std::move(order.config), waiter_, kept_);
    run->expect_senders(order.expects_senders);
    run->begin(order.claim);
    const std::lock_guard lock(mutex_);
    run_ = std::move(run);
    earlier_runs_ = totals_;
    shown_.reset();
    observer_.forget_run();
    observer_.look(run_->status(), now());
}

void RunControl::end_run() {
    look(true);
    monitoring::NodeStatus last = status();
    totals_ = counter_totals(last);
    standby_.add_stale(last);
    {
        const std::lock_guard lock(mutex_);
        const bool failed = !monitoring::failures(last).empty();
        observer_.note(failed ? Level::error : Level::info, "",
                       fmt::format("run {} {}", last.run, failed ? "failed" : "ended"));
        observer_.complete(last);
    }
    ++ended_;
    settings_.on_end(last);
}

monitoring::NodeState RunControl::state() const {
    if (ordered_ || (started_ == 0 && !awake_)) {
        return monitoring::NodeState::starting;
    }
    return has_run() || !settings_.reload ? run_->state() : monitoring::NodeState::idle;
}

void RunControl::look(bool force) {
    const Instant time = now();
    if (!force && time < look_due_) {
        return;
    }
    look_due_ = time + monitoring::Observer::interval;
    const monitoring::NodeState present = state();
    const monitoring::NodeState before = std::exchange(told_, present);
    const bool is_live = has_run() && !ordered_;
    std::optional<monitoring::NodeStatus> run = is_live ? std::optional(run_->status()) : std::nullopt;
    std::vector<monitoring::BetweenRuns> between_runs = standby_.counts();

    const std::lock_guard lock(mutex_);
    shown_ = is_live ? std::nullopt : std::optional(present);
    between_runs_ = std::move(between_runs);
    if (!run) {
        return;
    }
    if (present != before && present != monitoring::NodeState::starting &&
        present != monitoring::NodeState::finished) {
        const bool resumed =
            before == monitoring::NodeState::paused && present == monitoring::NodeState::running;
        observer_.note(Level::info, "",
                       fmt::format("run {} is {}{}", run->run, to_text(present), resumed ? " again" : ""));
    }
    observer_.look(std::move(*run), time);
}

Instant RunControl::deadline() const {
    return std::min({look_due_, standby_.deadline(), has_run() && !ordered_ ? run_->deadline() : never});
}

monitoring::NodeStatus RunControl::status() const {
    std::unique_lock lock(mutex_);
    std::optional<monitoring::NodeState> shown;
    monitoring::NodeStatus status;
    // Read again if the next run has begun meanwhile, so that all the counts belong to one run.
    for (std::shared_ptr<const Supervisor> run; run != run_; lock.lock()) {
        run = run_;
        shown = shown_;
        lock.unlock();
        status = run->status();
    }
    status.node_started = node_started_;
    status.earlier_runs = earlier_runs_;
    observer_.complete(status);
    status.between_runs = between_runs_;
    lock.unlock();
    status.state = shown.value_or(status.state);
    for (std::size_t i = 0; i < status.devices.size() && status.state == monitoring::NodeState::idle; ++i) {
        const auto board = std::ranges::find(status.between_runs, status.topology.devices[i].name,
                                             &monitoring::BetweenRuns::device);
        status.devices[i].state = monitoring::DeviceState::idle;
        status.devices[i].trouble = board == status.between_runs.end() ? "" : board->trouble;
    }
    return status;
}

Supervisor& RunControl::running() {
    if (!has_run() || ordered_) {
        throw Error(fmt::format("the node is {}", to_text(state())));
    }
    return *run_;
}

ControlAnswer RunControl::answer(const Value& request) {
    const std::string action = request["action"].as_text();
    if (action == "status") {
        look(!has_run());
        return ControlAnswer::at_once(make_report(status()));
    }
    if (action == "describe") {
        return ControlAnswer::at_once(description());
    }
    if (action == "trigger") {
        return ControlAnswer::at_once(running().trigger(request["device"]));
    }
    if (!settings_.reload && (action == "start" || action == "reload")) {
        throw Error("the node takes only one run, since it was started without --idle");
    }
    if (action == "reload") {
        return ControlAnswer::at_once(reload(is_set(request["dry"])));
    }
    if (action == "start") {
        return answer_start(request);
    }
    if (action == "release") {
        run_->expect_senders(false);
        return ControlAnswer::at_once(make_report(status()));
    }
    if (action == "pause" || action == "resume") {
        running().set_paused(action == "pause");
        return await("settled", started_);
    }
    if (action == "stop" || action == "wait") {
        stop_ordered_ = stop_ordered_ || (action == "stop" && has_run());
        return await("ended", started_);
    }
    if (action == "await") {
        return await(request["until"].as_text(), request["serial"].as_count());
    }
    throw UsageError(fmt::format("the node does not know the action {}", in_quotes(action)));
}

ControlAnswer RunControl::answer_start(const Value& request) {
    const std::optional<std::uint64_t> number = read_run_number(text_if_given(request["run"]));
    if (is_set(request["dry"])) {
        check_run_number(config_of_run(overrides_of(request)), number, next_number_);
        return ControlAnswer::at_once(description());
    }
    start(number, overrides_of(request));
    ordered_->expects_senders = is_set(request["hold"]);
    return await("started", started_);
}

ControlAnswer RunControl::await(const std::string& until, std::uint64_t serial) {
    look_due_ = {};
    Value again;
    again.set("action", "await");
    again.set("until", until);
    again.set("serial", serial);
    const auto result = [this, until, serial, last_call = now() + OpenRequest::longest_wait - 100ms] {
        std::optional<Value> found = outcome(until, serial);
        client_due_ = !found && now() >= last_call ? now() + 500ms : client_due_;
        return found;
    };
    return {result, std::move(again)};
}

std::optional<Value> RunControl::outcome(const std::string& until, std::uint64_t serial) const {
    const bool ended = ended_ >= serial;
    const bool reached = until == "started"   ? !ordered_ && run_->has_started()
                         : until == "settled" ? run_->pause_is_settled()
                                              : false;
    if (!ended && !reached) {
        return std::nullopt;
    }
    const monitoring::NodeStatus found = status();
    if (until == "started" && !run_->has_started()) {
        throw Error(fmt::format("run {} did not start: {}", found.run,
                                found.errors.empty() ? "it was stopped first" : found.errors.front()));
    }
    return make_report(found);
}

Value RunControl::description() const {
    const NodeConfig& config = reloaded_ ? *reloaded_ : config_;
    const auto has_gateway = [&config](bool incoming) {
        return std::ranges::any_of(config.devices, [incoming](const DeviceConfig& device) {
            return device.is_gateway() && device.readout.has_value() == incoming;
        });
    };
    Value result;
    result.set("node", config.name);
    result.set("state", to_text(state()));
    result.set("next_run", next_run(config, next_number_));
    const bool has_board = std::ranges::any_of(config.devices, &DeviceConfig::has_board);
    result.set("rank", has_board && !has_gateway(true) ? 2U : has_gateway(false) ? 1U : 0U);
    result.set("has_board", has_board);
    result.set("configuration", without_secrets(config.document));
    return result;
}

Value RunControl::reload(bool dry) {
    const MemoryNeeds held = memory_needs(config_);
    NodeConfig config = settings_.reload(held.pools + held.buffers);
    for (const char* key : {"name", "monitoring", "control"}) {
        if (to_json(config.document[key]) != to_json(config_.document[key])) {
            throw UsageError(
                fmt::format("'{}' changes only when the node is restarted, so nothing was reloaded", key));
        }
    }
    Value result;
    result.set("node", config_.name);
    if (dry) {
        return result;
    }
    reloaded_ = std::move(config);
    look_due_ = {};
    log_info("the configuration was reloaded, for the next run");
    const std::lock_guard lock(mutex_);
    observer_.note(Level::info, "", "the configuration was reloaded");
    return result;
}

}  // namespace weir::node
