#include "drivers/sim/playlist.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/error.h"
#include "core/log.h"
#include "recording/capture/capture.h"
#include "recording/capture/input_file.h"
#include "recording/layout.h"
#include "recording/paths.h"

namespace weir::drivers::sim {
namespace {

Track::Kind kind_of_file(const std::string& path) {
    struct stat status {};
    if ((::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode)) || recording::is_recording(path)) {
        return Track::Kind::recording;
    }
    recording::InputFile input(path);
    std::array<char, recording::recording_magic.size()> start{};
    input.read(std::as_writable_bytes(std::span(start)));
    if (input.gzipped() && start == recording::recording_magic) {
        throw Error(path + " is a gzipped recording: unpack it first");
    }
    if (recording::is_capture(path)) {
        return Track::Kind::capture;
    }
    // A recording that was cut to nothing, or wiped, has only its name left.
    return recording::has_recording_name(path) ? Track::Kind::recording : Track::Kind::stream;
}

/// Adds the parts of the first of `items`, and of the recordings that go with it. Returns how many it took.
std::size_t add_parts(std::span<const Value> items, std::vector<Track>& parts, const FaultHandler& on_fault) {
    std::vector<std::string> paths;
    const Value* blamed = &items.front();
    try {
        for (const Value& item : items) {
            blamed = &item;
            const std::string path = item.as_text();
            const Track::Kind kind = kind_of_file(path);
            if (kind != Track::Kind::recording && paths.empty()) {
                parts.push_back({.kind = kind, .path = path});
                return 1;
            }
            // Whoever names a recording twice wants it twice.
            if (kind != Track::Kind::recording ||
                std::find(paths.begin(), paths.end(), path) != paths.end()) {
                break;
            }
            paths.push_back(path);
        }
        blamed = &items.front();
        const auto recording = std::make_shared<const recording::Recording>(paths);
        if (recording->streams().empty()) {
            log_warning("{}: the recording holds no stream", paths.front());
            if (on_fault && !recording->faults().empty()) {
                for (const std::string& fault : recording->faults()) {
                    log_warning("{}", fault);
                }
                on_fault(paths.front());
            }
        }
        for (std::size_t stream = 0; stream < recording->streams().size(); ++stream) {
            parts.push_back({Track::Kind::recording, paths.front(), recording, stream});
        }
    } catch (const Error& error) {
        blamed->fail(error.what());
    }
    return paths.size();
}

std::string quoted_list(const std::set<std::string>& names) {
    std::string list;
    for (const std::string& name : names) {
        list += fmt::format("{}'{}'", list.empty() ? "" : ", ", name);
    }
    return list;
}

void keep_chosen_node(std::vector<Track>& parts, const Value& given) {
    std::set<std::string> nodes;
    for (const Track& part : parts) {
        if (part.recording) {
            nodes.insert(part.recorded().info.node);
        }
    }
    const std::string wanted = given.as_text();
    if (!nodes.empty() && !nodes.contains(wanted)) {
        given.fail(
            fmt::format("the recording has no stream of node '{}', but of {}", wanted, quoted_list(nodes)));
    }
    std::erase_if(parts,
                  [&](const Track& part) { return part.recording && part.recorded().info.node != wanted; });
}

/// Whose streams to take from the recordings.
std::string chosen_readout(const std::vector<Track>& parts, const Value& options, const std::string& device) {
    std::set<std::string> readouts;
    std::set<std::string> names;
    for (const Track& part : parts) {
        if (part.recording) {
            readouts.insert(part.recorded().info.device);
            names.insert(part.recorded().name());
        }
    }
    const Value& given = options["device"];
    const std::string wanted = given.is_null() ? device : given.as_text();
    if (names.empty() || names.contains(wanted) || readouts.contains(wanted)) {
        return wanted;
    }
    if (given.is_null() && readouts.size() == 1) {
        return *readouts.begin();
    }
    const Value& blamed = given.is_null() ? options["replay"].items().front() : given;
    blamed.fail(
        fmt::format("the recording has no readout '{}', but {}. Choose one with the driver's key 'device'",
                    wanted, quoted_list(names)));
}

/// One readout must not get the streams of two nodes or two stages in one run, as their counters would mix.
void refuse_rivals(const std::vector<Track>& parts, const Value& options, const std::string& readout) {
    std::map<std::pair<const recording::Recording*, std::uint64_t>,
             std::pair<std::set<std::string>, std::set<std::string>>>
        by_run;
    for (const Track& part : parts) {
        if (part.recording) {
            auto& [nodes, names] = by_run[{part.recording.get(), part.recorded().run}];
            nodes.insert(part.recorded().info.node);
            names.insert(part.recorded().name());
        }
    }
    const Value& blamed = options["replay"].items().front();
    for (const auto& [run, rivals] : by_run) {
        if (rivals.first.size() > 1) {
            blamed.fail(fmt::format(
                "the recording has a '{}' of each of the nodes {}. Choose one with the driver's key 'node'",
                readout, quoted_list(rivals.first)));
        }
        if (rivals.second.size() > 1) {
            blamed.fail(
                fmt::format("the recording has the frames of '{}' as rewritten by each of {}. Choose one "
                            "with the driver's key 'device'",
                            readout, quoted_list(rivals.second)));
        }
    }
}

}  // namespace

std::vector<Track> make_playlist(const Value& options, const std::string& device,
                                 const FaultHandler& on_fault) {
    std::vector<Track> parts;
    for (auto items = options["replay"].items(); !items.empty();) {
        items = items.subspan(add_parts(items, parts, on_fault));
    }
    if (!options["node"].is_null()) {
        keep_chosen_node(parts, options["node"]);
    }
    const std::string readout = chosen_readout(parts, options, device);
    std::erase_if(parts, [&](const Track& part) {
        return part.recording && !recording::answers_to(part.recording->streams(), part.recorded(), readout);
    });
    if (!parts.empty()) {
        refuse_rivals(parts, options, readout);
    }
    return parts;
}

}  // namespace weir::drivers::sim
