#include "cli/inputs.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "cli/flags.h"
#include "core/error.h"
#include "core/log.h"
#include "core/options/options.h"
#include "core/text.h"
#include "recording/census.h"
#include "recording/paths.h"
#include "recording/row_reader.h"
#include "recording/sent_cursor.h"

namespace weir::cli {
namespace {

using recording::FrameInput;
using recording::RecordedStream;

recording::WantedSource parse_wanted_source(const std::string& given) {
    constexpr std::string_view key = ",address=";
    std::string text = fmt::format(",{}", given);
    const std::size_t start = std::min(text.find(key), text.size());
    const std::string pair = text.substr(start, text.find(',', start + 1) - start);
    // A number is the value of a format's own field of that name.
    if (pair.find_first_of(".:") == std::string::npos) {
        return {parse_source(text.substr(1)), ""};
    }
    text.erase(start, pair.size());
    return {text.empty() ? SourceId() : parse_source(text.substr(1)), pair.substr(key.size())};
}

/// `lack` is like "--device: the recording has no readout".
void require_known(std::string_view lack, const std::string& name, std::vector<std::string> known) {
    std::ranges::sort(known);
    const std::vector<std::string_view> names(known.begin(), std::unique(known.begin(), known.end()));
    if (std::ranges::count(names, name) == 0) {
        throw UsageError(fmt::format("{} '{}'{}", lack, name, names.empty() ? "" : suggestion(name, names)));
    }
}

/// Nothing if the stream is not one of tables.
std::optional<std::vector<std::string>> readouts_of_tables(const RecordedStream& stream) {
    try {
        const Value tables = parse_json(stream.info.format)["stored_tables"];
        return tables.is_null() ? std::nullopt : std::optional(format::read_table_set(tables).readouts);
    } catch (const Error&) {
        // Its frames can still be exported as they are.
        return std::nullopt;
    }
}

/// Whether the board's own frames are in the recording, and not only its notes.
bool has_frames_of(const recording::Recording& recording, const std::string& readout, std::uint64_t run) {
    return std::ranges::any_of(recording.streams(), [&](const RecordedStream& stream) {
        return stream.name() == readout && stream.run == run && stream.longest != 0;
    });
}

/// The names that `--source` may test.
std::vector<std::string> source_names_of(const FrameInput& input, Inputs::Need need) {
    std::vector<std::string> names;
    if (input.format.stored_tables() == nullptr) {
        std::ranges::transform(input.format.fields(), std::back_inserter(names), &format::NamedField::name);
    } else if (need != Inputs::Need::tables) {
        throw UsageError(
            fmt::format("--source: the frames of {} are tables, each with rows of any source; "
                        "`weir export --to csv` can choose among the rows",
                        input.title()));
    } else {
        for (const format::TableInfo& table : input.format.stored_tables()->tables) {
            std::ranges::transform(table.columns, std::back_inserter(names), &format::ColumnInfo::name);
        }
    }
    return names;
}

}  // namespace

bool is_recorded(const std::string& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) {
        throw UsageError(fmt::format("cannot open {}: {}", path, errno_text()));
    }
    return S_ISDIR(status.st_mode) || recording::has_recording_name(path) || recording::is_recording(path);
}

Inputs::Inputs(const std::vector<std::string>& paths, const Arguments& arguments, Need need) {
    if (is_recorded(paths.front())) {
        recording_ = std::make_unique<recording::Recording>(paths);
        recording_->choose_nodes(arguments.all("--node"));
        add_recorded(arguments, need);
    } else {
        add_files(paths, arguments);
    }
    choose_sources(arguments, need);
    if (const std::optional<std::string> range = arguments.get("--frames")) {
        choose_frames(*range);
    }
}

void Inputs::add_files(const std::vector<std::string>& paths, const Arguments& arguments) {
    for (const char* flag : {"--node", "--device", "--stream", "--as-sent"}) {
        if (arguments.has(flag)) {
            throw UsageError(fmt::format("{} is for a recording, and {} is none", flag, paths.front()));
        }
    }
    const std::optional<std::string> text = arguments.get("--format");
    const format::Format format = text ? format::Format::parse(format_description(*text)) : format::Format();
    for (const std::string& path : paths) {
        if (is_recorded(path)) {
            throw UsageError(fmt::format("{} is a recording and {} is none; read them one after the other",
                                         path, paths.front()));
        }
        if (const std::optional<std::string> same = find_file(path)) {
            throw UsageError(fmt::format("{} and {} are the same file", *same, path));
        }
        streams_.push_back({.path = path,
                            .udp_port = udp_port_of(arguments),
                            .name = recording::is_capture(path) ? "capture" : "stream",
                            .format = format});
    }
}

void Inputs::add_recorded(const Arguments& arguments, Need need) {
    const std::vector<std::string> devices = arguments.all("--device");
    const std::optional<std::string> id = arguments.get("--stream");
    const std::optional<std::string> text = arguments.get("--format");
    const Value description = text ? format_description(*text) : Value();
    const std::vector<RecordedStream>& all = recording_->streams();
    std::vector<std::string> known;
    for (std::size_t index = 0; index < all.size(); ++index) {
        const RecordedStream& stream = all[index];
        FrameInput input{.recording = recording_.get(), .stream = index, .name = stream.name()};
        const std::optional<std::vector<std::string>> readouts = readouts_of_tables(stream);
        known.insert(known.end(), {stream.name(), stream.info.device});
        bool is_chosen = devices.empty() || std::ranges::any_of(devices, [&](const std::string& device) {
                             return answers_to(all, stream, device);
                         });
        if (readouts && need == Need::tables && std::ranges::count(devices, stream.name()) == 0) {
            known.insert(known.end(), readouts->begin(), readouts->end());
            std::ranges::copy_if(*readouts, std::back_inserter(input.readouts), [&](const std::string& name) {
                return std::ranges::count(devices, name) != 0 &&
                       !has_frames_of(*recording_, name, stream.run);
            });
            is_chosen = is_chosen || !input.readouts.empty();
        }
        const bool has_id =
            !id || *id == fmt::format("{:016x}", stream.info.id) || *id == std::to_string(stream.info.id);
        // A format describes a board's frames, so it leaves out what stages have built of them.
        if (!is_chosen || !has_id || (text && (readouts || recording::is_derived(stream)))) {
            continue;
        }
        if (text) {
            input.replace_format(description);
        } else if (need != Need::bytes || arguments.has("--source")) {
            input.format = recording::format_of(stream);
        }
        streams_.push_back(std::move(input));
    }
    for (const std::string& device : devices) {
        require_known("--device: the recording has no readout", device, known);
    }
    if (streams_.empty() && id) {
        throw UsageError(fmt::format("--stream: no stream has the id {}; `weir inspect --json` lists them",
                                     in_quotes(*id)));
    }
    if (streams_.empty() && text) {
        throw UsageError("--format: these streams hold no frames of a board, only what stages made of them");
    }
}

void Inputs::choose_sources(const Arguments& arguments, Need need) {
    std::vector<recording::WantedSource> sources;
    std::ranges::transform(arguments.all("--source"), std::back_inserter(sources), parse_wanted_source);
    if (sources.empty()) {
        return;
    }
    std::vector<std::string> fields;
    std::vector<std::string> addresses;
    for (FrameInput& input : streams_) {
        input.sources = sources;
        std::ranges::move(source_names_of(input, need), std::back_inserter(fields));
        if (recording_ && input.format.stored_tables() == nullptr) {
            const recording::SenderCursor senders(*recording_, input.stream);
            std::ranges::transform(senders.addresses(), std::back_inserter(addresses), &IpAddress::text);
        }
    }
    for (const recording::WantedSource& source : sources) {
        if (!source.address.empty() && recording_) {
            require_known("--source: the recording has no source with the address", source.address,
                          addresses);
        }
        for (const auto& field : source.fields) {
            require_known(
                recording_ ? "--source: the recording has no field" : "--source: the format has no field",
                field.first, fields);
        }
    }
}

void Inputs::choose_frames(const std::string& range) {
    const std::size_t dots = range.find("..");
    const auto number = [](const std::string& text, std::uint64_t fallback) {
        return text.empty() ? fallback : flag_value("--frames", text).as_count();
    };
    const std::uint64_t first = number(range.substr(0, dots), 0);
    const std::uint64_t last = dots == std::string::npos ? first : number(range.substr(dots + 2), UINT64_MAX);
    if (last < first) {
        throw UsageError(fmt::format("--frames: {} ends before it starts", range));
    }
    for (FrameInput& input : streams_) {
        input.first_frame = first;
        input.last_frame = last;
    }
}

void Inputs::require_format(const Arguments& arguments) const {
    for (const FrameInput& input : streams_) {
        if (!recording_ && !arguments.has("--format") && !recording::is_capture(input.path)) {
            throw UsageError(
                input.path +
                " is neither a recording nor a capture; to read it as a raw stream, give --format");
        }
    }
}

bool Inputs::has_readable_tables() const {
    bool has_tables = false;
    try {
        for (const FrameInput& input : streams_) {
            if (!recording::tables_in(input.format).empty()) {
                const recording::RowReader trial(input.format);
                has_tables = true;
            }
        }
    } catch (const Error& error) {
        log_warning("the frames are not decoded: {}", error.what());
        return false;
    }
    return has_tables;
}

std::optional<std::string> Inputs::find_file(const std::string& output) const {
    struct stat target {};
    if ((output == "-" ? ::fstat(STDOUT_FILENO, &target) : ::stat(output.c_str(), &target)) != 0) {
        return std::nullopt;
    }
    const std::vector<std::string_view> paths =
        recording_ ? names_of(recording_->files(), &recording::RecordedFile::path)
                   : names_of(streams_, &FrameInput::path);
    for (const std::string_view each : paths) {
        const std::string path(each);
        struct stat input {};
        if (::stat(path.c_str(), &input) == 0 && input.st_dev == target.st_dev &&
            input.st_ino == target.st_ino) {
            return path;
        }
    }
    return std::nullopt;
}

}  // namespace weir::cli
