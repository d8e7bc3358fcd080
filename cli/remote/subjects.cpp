#include "cli/remote/subjects.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/options/options.h"
#include "core/text.h"
#include "transport/channel/subject.h"

namespace weir {
namespace {

const std::map<std::string_view, std::vector<std::string>> kinds = {
    {"nodes", {"/*/state", "/*/run", "/*/balanced", "/*/failures"}},
    {"devices", {"/*/*/state", "/*/*/pid", "/*/*/restarts", "/*/*/trouble", "/*/*/bottleneck"}},
    {"queues", {"/*/*/queues"}},
    {"traffic", {"/*/*/traffic"}},
    {"sources", {"/*/*/sources"}},
    {"options", {"/*/*/options"}},
    {"subscriptions", {"/*/*/subscriptions", "/*/*/peers"}},
    {"cpu", {"/*/*/cpu"}},
    {"memory", {"/*/*/memory"}},
};

/// A map's keys become levels.
void add_tree(SubjectValues& values, const std::string& subject, const Value& value) {
    if (!value.is_map()) {
        values[subject] = value;
        return;
    }
    for (const Value::Entry& entry : value.entries()) {
        add_tree(values, subject + "/" + entry.key, entry.value);
    }
}

void add_keys(SubjectValues& values, const std::string& above, const Value& map,
              std::initializer_list<std::string_view> keys) {
    for (const std::string_view key : keys) {
        if (map.has(key)) {
            add_tree(values, fmt::format("{}/{}", above, key), map[key]);
        }
    }
}

std::string socket_name(const Value& socket) {
    return fmt::format("{}[{}]", socket["channel"].as_text(), socket["index"].as_text());
}

void add_device(SubjectValues& values, const std::string& above, const Value& device) {
    add_keys(values, above, device, {"state", "pid", "restarts", "trouble", "bottleneck"});
    add_keys(values, above + "/traffic", device,
             {"frames_in", "frames_out", "filtered", "dead_lettered", "dropped"});
    values[above + "/cpu"] = static_cast<std::uint64_t>(std::lround(100 * device["cpu_share"].as_number()));
    values[above + "/memory"] = device["memory_bytes"];
    add_keys(values, above + "/queues", device["pool"], {"free_slots"});
    for (const char* list : {"sockets", "channels"}) {
        for (const Value& socket : device[list].items()) {
            const std::string name = socket_name(socket);
            values[fmt::format("{}/queues/{}", above, name)] = socket["queue_depth"];
            values[fmt::format("{}/peers/{}", above, name)] = socket["peers"];
            add_keys(values, fmt::format("{}/traffic/{}", above, name), socket,
                     {"messages", "bytes", "messages_tx", "bytes_tx", "messages_rx", "bytes_rx", "dropped"});
        }
    }
}

void add_options(SubjectValues& values, const std::string& above, Value options) {
    for (const Value::Entry& channel : options["channels"].entries()) {
        for (std::size_t index = 0; const Value& socket : channel.value.items()) {
            const std::string name = fmt::format("{}[{}]", channel.key, index++);
            add_tree(values, fmt::format("{}/options/{}", above, name), socket);
            if (socket["type"].as_text() == "sub") {
                values[fmt::format("{}/subscriptions/{}", above, name)] = socket["subscribe"];
            }
        }
    }
    options.erase("channels");
    add_tree(values, above + "/options", options);
}

std::string source_name(const Value& source) {
    std::string name;
    for (const Value::Entry& field : source["id"].entries()) {
        name += fmt::format("{}{}={}", name.empty() ? "" : ",", field.key, field.value.as_text());
    }
    return source.has("overflow") ? "overflow" : name.empty() ? "all" : name;
}

}  // namespace

SubjectValues subjects_of(const Value& report, const Value& configuration) {
    const std::string node = "/" + report["node"].as_text();
    SubjectValues values;
    add_keys(values, node, report, {"state", "run", "balanced", "quality", "losses", "failures"});
    for (const Value::Entry& device : report["devices"].entries()) {
        add_device(values, node + "/" + device.key, device.value);
    }
    for (const Value::Entry& device : configuration["devices"].entries()) {
        add_options(values, node + "/" + device.key, device.value);
    }
    for (const Value::Entry& board : report["between_runs"].entries()) {
        values[fmt::format("{}/{}/traffic/between_runs", node, board.key)] = board.value["frames"];
    }
    for (const Value& source : report["sources"].items()) {
        add_keys(values,
                 fmt::format("{}/{}/sources/{}", node, source["device"].as_text(), source_name(source)),
                 source, {"frames", "missing", "repeated", "reordered", "resets"});
    }
    return values;
}

WatchScope::WatchScope(const std::string& text) {
    if (text.starts_with('/')) {
        patterns_ = {text.substr(0, text.find_last_not_of('/') + 1)};
    } else if (const auto kind = kinds.find(lower_case(text)); kind != kinds.end()) {
        patterns_ = kind->second;
    } else {
        std::vector<std::string_view> names;
        for (const auto& [name, patterns] : kinds) {
            names.push_back(name);
        }
        throw UsageError(fmt::format("a scope is a subject such as /lab1/board, or a kind, unlike {}{}",
                                     in_quotes(text), suggestion(text, names)));
    }
}

bool WatchScope::holds(std::string_view subject) const {
    return std::ranges::any_of(patterns_, [subject](const std::string& pattern) {
        return subject_matches(pattern, subject) || subject_matches(pattern + "/...", subject);
    });
}

}  // namespace weir
