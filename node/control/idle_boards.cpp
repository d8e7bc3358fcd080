#include "node/control/idle_boards.h"

#include <algorithm>

#include "monitoring/ledger.h"

namespace weir::node {
namespace {

/// The readout alone, in front of a discard.
NodeConfig lone_readout(const NodeConfig& config, const DeviceConfig& device) {
    Value document;
    document.set("name", config.name);
    document.set("supervision", config.document["supervision"]);
    Value readout = device.options;
    readout.erase("registers");
    const std::string end = device.name + " idle";
    Value& devices = document.set("devices", Value::map());
    devices.set(device.name, std::move(readout));
    devices.set(end, Value::map()).set("type", "discard");
    Value& link = document.set("links", Value::list()).push(Value::map());
    link.set("from", device.name);
    link.set("to", end);
    return read_config(document, config.folder);
}

std::uint64_t stale_frames(const monitoring::DeviceStatus& device) {
    const auto found = std::ranges::find(device.counters, readout::stale_counter, &CounterReading::name);
    return found == device.counters.end() ? 0 : found->value;
}

std::uint64_t frames_of(const monitoring::DeviceStatus& readout) {
    return (readout.readout ? monitoring::acquired(*readout.readout) : 0) + stale_frames(readout);
}

}  // namespace

void IdleBoards::configure(const NodeConfig& config) {
    const std::vector<Reader> before = std::exchange(readers_, {});
    for (const DeviceConfig& device : config.devices) {
        if (device.has_board() && device.readout->driver->reads_between_runs) {
            const auto earlier = std::ranges::find(before, device.name, &Reader::device);
            readers_.push_back({.device = device.name,
                                .config = lone_readout(config, device),
                                .frames = earlier == before.end() ? 0 : earlier->frames});
        }
    }
}

void IdleBoards::step(bool wanted) {
    for (Reader& reader : readers_) {
        if (!reader.supervisor && wanted && now() >= reader.due) {
            reader.supervisor = std::make_unique<Supervisor>(reader.config, waiter_, kept_);
            reader.supervisor->begin({.number = 0, .is_run = false});
        }
        if (reader.supervisor) {
            reader.supervisor->step();
            // A reader that has started takes all that has come before it stops, so the next run finds none
            // of it.
            if (!wanted && reader.supervisor->has_started()) {
                reader.supervisor->stop();
            }
            if (reader.supervisor->finished()) {
                bury(reader);
            }
        }
        if (!wanted) {
            reader.failure.clear();
            reader.due = {};
            reader.delay = {};
        }
    }
}

void IdleBoards::bury(Reader& reader) {
    const monitoring::NodeStatus status = std::exchange(reader.supervisor, {})->status();
    reader.frames += frames_of(status.devices.front());
    reader.failure = status.devices.front().trouble;
    reader.delay = std::clamp<Duration>(2 * reader.delay, 2s, 1min);
    // A stream that has come to its end stays there until a run opens it again.
    reader.due = status.complete ? never : now() + reader.delay;
}

Instant IdleBoards::deadline() const {
    Instant first = never;
    for (const Reader& reader : readers_) {
        if (reader.supervisor || reader.due != Instant()) {
            first = std::min(first, reader.supervisor ? reader.supervisor->deadline() : reader.due);
        }
    }
    return first;
}

bool IdleBoards::is_at_rest() const {
    return std::ranges::none_of(readers_, [](const Reader& reader) { return reader.supervisor != nullptr; });
}

bool IdleBoards::is_settled() const {
    return std::ranges::all_of(readers_, [](const Reader& reader) {
        return reader.due != Instant() || (reader.supervisor && reader.supervisor->has_started());
    });
}

void IdleBoards::add_stale(const monitoring::NodeStatus& run) {
    for (std::size_t i = 0; i < run.devices.size(); ++i) {
        const auto reader = std::ranges::find(readers_, run.topology.devices[i].name, &Reader::device);
        if (reader != readers_.end()) {
            reader->frames += stale_frames(run.devices[i]);
        }
    }
}

std::vector<monitoring::BetweenRuns> IdleBoards::counts() const {
    std::vector<monitoring::BetweenRuns> all;
    for (const Reader& reader : readers_) {
        monitoring::BetweenRuns& board =
            all.emplace_back(monitoring::BetweenRuns{reader.device, reader.frames, reader.failure});
        if (reader.supervisor) {
            const monitoring::DeviceStatus readout = reader.supervisor->status().devices.front();
            board.frames += frames_of(readout);
            board.trouble = reader.supervisor->has_started() ? readout.trouble : board.trouble;
        }
    }
    return all;
}

}  // namespace weir::node
