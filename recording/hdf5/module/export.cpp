#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <deque>
#include <map>

#include "core/error.h"
#include "core/fd.h"
#include "core/log.h"
#include "core/options/make_value.h"
#include "core/options/secrets.h"
#include "core/version.h"
#include "format/layout.h"
#include "recording/census.h"
#include "recording/hdf5/hdf5_export.h"
#include "recording/hdf5/module/objects.h"
#include "recording/hdf5/module/table_group.h"
#include "recording/layout.h"

namespace weir::recording::hdf5 {
namespace {

using FrameVisitor = std::function<void(const RecordedFrame&)>;

/// What a first pass finds, since the frames' lengths decide the layout.
struct Measure {
    std::uint64_t frames = 0;
    ByteCount bytes = 0;
    ByteCount longest = 0;
};

/// The datasets that have a row for each frame of a stream.
class FrameTables {
public:
    FrameTables(hid_t group, const format::Format& format, const Measure& measure)
        : group_(group), header_(format.header()), measure_(measure) {
        add_counts(group, "number", [](const RecordedFrame& frame) { return frame.number; });
        add_counts(group, "arrival", [](const RecordedFrame& frame) { return frame.arrival; });
        add_fields(format);
        if (format.description().has("image")) {
            add_images(format.description()["image"]);
        } else if (measure.bytes != 0 && measure.bytes == measure.frames * measure.longest) {
            add_rows();
        } else {
            add_ragged("bytes", H5T_NATIVE_UINT8, 0);
        }
    }

    void append(const RecordedFrame& frame) {
        for (const FrameVisitor& writer : writers_) {
            writer(frame);
        }
    }

    void flush() {
        for (Dataset& dataset : datasets_) {
            dataset.flush();
        }
    }

private:
    Dataset& add(hid_t parent, const std::string& name, hid_t type, const std::vector<hsize_t>& row = {}) {
        return datasets_.emplace_back(parent, name, type, measure_.frames, row);
    }

    Dataset& add_counts(hid_t parent, const std::string& name,
                        const std::function<std::uint64_t(const RecordedFrame&)>& read) {
        Dataset& dataset = add(parent, name, H5T_NATIVE_UINT64);
        writers_.emplace_back(
            [&dataset, read](const RecordedFrame& frame) { dataset.append_row(read(frame)); });
        return dataset;
    }

    format::Ticks read(const format::Compound& value, const RecordedFrame& frame) const {
        return frame.bytes.size() < header_ ? 0 : value.read(frame.bytes.data());
    }

    Dataset& add_compound(hid_t parent, const std::string& name, const format::Compound& value) {
        return add_counts(parent, name, [this, value](const RecordedFrame& frame) {
            return static_cast<std::uint64_t>(read(value, frame));
        });
    }

    /// The number is 0 in a frame that lacks it, and a second dataset says which frames have it.
    Dataset& add_optional(const std::string& name, const format::Compound& value,
                          const format::Condition& when) {
        Dataset& has_it = add(group_, "has_" + name, H5T_NATIVE_UINT8);
        writers_.emplace_back([&has_it, when](const RecordedFrame& frame) {
            has_it.append_row(static_cast<std::uint8_t>(when.holds(frame.bytes)));
        });
        return add_counts(group_, name, [value, when](const RecordedFrame& frame) {
            return when.holds(frame.bytes) ? static_cast<std::uint64_t>(value.read(frame.bytes.data())) : 0;
        });
    }

    void add_fields(const format::Format& format) {
        const Id fields = make_group(group_, "fields");
        for (const format::NamedField& entry : format.fields()) {
            add_compound(fields, link_name(entry.name), {.fine = entry.field});
        }
        const format::Layout& layout = format.layout();
        if (layout.sequence && layout.sequence->when) {
            add_optional("sequence", layout.sequence->counter, *layout.sequence->when);
        } else if (layout.sequence && layout.sequence->is_in_every_frame()) {
            add_compound(group_, "sequence", layout.sequence->counter);
        }
        if (const std::optional<format::OptionalTime>& optional = layout.optional_time) {
            set_number(add_optional("time", optional->time.ticks, optional->when).id(), "rate",
                       optional->time.rate);
        }
        if (const format::Timestamp* time = format.time()) {
            set_number(add_compound(group_, "time", time->ticks).id(), "rate", time->rate);
            Dataset& seconds = add(group_, "seconds", H5T_NATIVE_DOUBLE);
            writers_.emplace_back([this, &seconds, stamp = *time](const RecordedFrame& frame) {
                seconds.append_row(static_cast<double>(read(stamp.ticks, frame)) / stamp.rate);
            });
        }
    }

    void add_rows() {
        Dataset& rows = add(group_, "frames", H5T_NATIVE_UINT8, {measure_.longest});
        writers_.emplace_back([&rows](const RecordedFrame& frame) {
            if (frame.bytes.size() != rows.row_size()) {
                throw Error("the input changed while it was read");
            }
            rows.append(frame.bytes);
        });
    }

    /// Stores what each frame has from `offset` on, end to end. The dataset "offsets" says where each starts.
    void add_ragged(const std::string& name, hid_t type, ByteCount offset) {
        const ByteCount item = H5Tget_size(type);
        Dataset& values = datasets_.emplace_back(group_, name, type, measure_.bytes / item);
        Dataset& offsets = datasets_.emplace_back(group_, "offsets", H5T_NATIVE_UINT64, measure_.frames + 1);
        offsets.append_row(std::uint64_t{0});
        writers_.emplace_back(
            [&values, &offsets, offset, item, end = std::uint64_t{0}](const RecordedFrame& frame) mutable {
                const ByteCount items = (frame.bytes.size() - std::min(frame.bytes.size(), offset)) / item;
                values.append(part_of_image(frame, offset, items * item));
                end += items;
                offsets.append_row(end);
            });
    }

    static ByteView part_of_image(const RecordedFrame& frame, ByteCount offset, ByteCount size) {
        if (offset > frame.bytes.size() || size > frame.bytes.size() - offset) {
            throw Error(fmt::format("frame {} has {} bytes, too few for the image that its format describes",
                                    frame.number, frame.bytes.size()));
        }
        return frame.bytes.subspan(offset, size);
    }

    void add_arrays(const Value& image, const std::vector<hsize_t>& shape) {
        Dataset& images = add(group_, "images", numpy_type(image["dtype"].as_text()), shape);
        writers_.emplace_back([&images, offset = image["offset"].as_count()](const RecordedFrame& frame) {
            images.append(part_of_image(frame, offset, images.row_size()));
        });
    }

    /// An image without a shape is the rest of its frame.
    void add_shapeless(const Value& image) {
        const ByteCount offset = image["offset"].as_count();
        const Id type = numpy_type(image["dtype"].as_text());
        const ByteCount item = H5Tget_size(type);
        if (measure_.longest > offset && measure_.bytes == measure_.frames * measure_.longest) {
            add_arrays(image, {(measure_.longest - offset) / item});
            return;
        }
        add_ragged("pixels", type, offset);
    }

    void add_images(const Value& image) {
        std::vector<hsize_t> shape;
        for (const Value& length : image["shape"].items()) {
            shape.push_back(length.as_count());
        }
        if (shape.empty()) {
            add_shapeless(image);
        } else {
            add_arrays(image, shape);
        }
        if (!image["sizes_offset"].is_null()) {
            Dataset& sizes = add(group_, "sizes", H5T_STD_U32LE, {image["parts"].as_count()});
            writers_.emplace_back(
                [&sizes, offset = image["sizes_offset"].as_count()](const RecordedFrame& frame) {
                    sizes.append(part_of_image(frame, offset, sizes.row_size()));
                });
        }

        Dataset& masks = add(group_, "masks", flag_type(), {image["parts"].as_count()});
        writers_.emplace_back(
            [&masks, offset = image["mask_offset"].as_count(),
             flags = std::vector<std::byte>(masks.row_size())](const RecordedFrame& frame) mutable {
                const ByteView bits = part_of_image(frame, offset, (flags.size() + 7) / 8);
                for (std::size_t part = 0; part < flags.size(); ++part) {
                    flags[part] = (bits[part / 8] >> (part % 8)) & std::byte{1};
                }
                masks.append(flags);
            });
    }

    hid_t group_;
    std::size_t header_;
    Measure measure_;
    /// A deque, as the writers refer to its elements.
    std::deque<Dataset> datasets_;
    std::vector<FrameVisitor> writers_;
};

/// The node's configuration as JSON, from the first of the stream's files whose header is whole.
std::string configuration_of(const Recording& recording, const RecordedStream& stream) {
    for (const std::size_t position : stream.files) {
        const RecordedFile& file = recording.files()[position];
        const Fd fd(::open(file.path.c_str(), O_RDONLY | O_CLOEXEC));
        FileHead head{};
        if (file.device.empty() || ::pread(fd.get(), &head, sizeof head, 0) != sizeof head ||
            !is_sound(head)) {
            continue;
        }
        std::string json(head.length, '\0');
        if (::pread(fd.get(), json.data(), json.size(), sizeof head) == std::ssize(json)) {
            return to_json(without_secrets(parse_json(json)["configuration"]));
        }
    }
    return "null";
}

std::uint64_t write_stream(hid_t group, FrameInput& input) {
    Measure measure;
    read_frames(input, [&measure](const RecordedFrame& frame) {
        ++measure.frames;
        measure.bytes += frame.bytes.size();
        measure.longest = std::max<ByteCount>(measure.longest, frame.bytes.size());
    });
    FrameTables tables(group, input.format, measure);
    read_frames(input, [&tables](const RecordedFrame& frame) { tables.append(frame); });
    tables.flush();

    if (const RecordedStream* stream = input.recorded()) {
        set_text(group, "node", stream->info.node);
        set_text(group, "readout", stream->info.device);
        set_count(group, "run", stream->run);
        set_text(group, "stream", fmt::format("{:016x}", stream->info.id));
        set_text(group, "configuration", configuration_of(*input.recording, *stream));
    } else {
        set_text(group, "path", input.path);
    }
    set_text(group, "device", input.name);
    set_text(group, "format", to_json(input.format.description()));
    set_count(group, "frames", measure.frames);
    set_count(group, "bytes", measure.bytes);
    return measure.frames;
}

/// A compound type whose members are all counts, each given with its offset.
Id counts_type(std::size_t size, const std::vector<std::pair<std::string, std::size_t>>& members) {
    Id type(H5Tcreate(H5T_COMPOUND, size));
    for (const auto& [name, offset] : members) {
        check(H5Tinsert(type, name.c_str(), offset, H5T_NATIVE_UINT64));
    }
    return type;
}

Id gap_type() {
    Id type = counts_type(sizeof(format::Gap), {{"frame", offsetof(format::Gap, frame)},
                                                {"sequence", offsetof(format::Gap, sequence)},
                                                {"count", offsetof(format::Gap, count)}});
    check(H5Tinsert(type, "source", offsetof(format::Gap, source), H5T_NATIVE_UINT32));
    return type;
}

Id source_type(const format::Format& format) {
    std::vector<std::pair<std::string, std::size_t>> members = {{"flags", offsetof(SourceCounts, flags)},
                                                                {"frames", offsetof(SourceCounts, frames)},
                                                                {"bytes", offsetof(SourceCounts, bytes)}};
    if (format.has_sequence()) {
        members.insert(members.end(), {{"first_sequence", offsetof(SourceCounts, first_sequence)},
                                       {"last_sequence", offsetof(SourceCounts, last_sequence)},
                                       {"missing", offsetof(SourceCounts, missing)},
                                       {"repeated", offsetof(SourceCounts, repeated)},
                                       {"reordered", offsetof(SourceCounts, reordered)},
                                       {"resets", offsetof(SourceCounts, resets)}});
    }
    Id type = counts_type(sizeof(SourceCounts), members);
    members.clear();
    for (const std::string& name : format.source_names()) {
        members.emplace_back(link_name(name), members.size() * sizeof(std::uint64_t));
    }
    if (!members.empty()) {
        check(H5Tinsert(type, "id", offsetof(SourceCounts, id),
                        counts_type(sizeof(SourceCounts::id), members)));
    }
    return type;
}

/// A stream's group, and what the stream's notes add to it.
class StreamGroup {
public:
    StreamGroup(hid_t root, const std::string& name)
        : group_(make_group(root, name)), gaps_(group_, "gaps", gap_type(), gaps_a_chunk) {}

    hid_t id() const { return group_; }

    void hear(std::uint64_t serial, const format::Note& note) {
        gaps_.append(std::as_bytes(std::span(note.gaps)));
        if ((!note.sources.empty() || note.totals.ended != 0) && serial >= serial_) {
            totals_ = note.totals;
            sources_ = note.sources;
            serial_ = serial;
        }
    }

    void finish(const format::Format& format) {
        gaps_.flush();
        Dataset sources(group_, "sources", source_type(format), sources_.size());
        sources.append(std::as_bytes(std::span(sources_)));
        sources.flush();
        if (totals_) {
            set_count(group_, "total_frames", totals_->frames);
            set_count(group_, "total_bytes", totals_->bytes);
            set_count(group_, "malformed", totals_->malformed);
            set_count(group_, "skipped_bytes", totals_->skipped_bytes);
            set_count(group_, "pool_full", totals_->pool_full);
            set_count(group_, "too_large", totals_->too_large);
            set_count(group_, "interruptions", totals_->interruptions);
            set_count(group_, "ended", totals_->ended);
        }
    }

private:
    static constexpr std::uint64_t gaps_a_chunk = 256;

    Id group_;
    Dataset gaps_;
    /// From the latest note that has the sources.
    std::optional<format::StreamTotals> totals_;
    std::vector<SourceCounts> sources_;
    std::uint64_t serial_ = 0;
};

/// Gives each group at the top of the file a name of its own.
class GroupNames {
public:
    bool is_taken(const std::string& name) const { return uses_.contains(name); }

    std::string take(std::string name) {
        while (++uses_[name] > 1) {
            name += fmt::format("#{}", uses_[name]);
        }
        return name;
    }

private:
    std::map<std::string, std::size_t> uses_;
};

std::uint64_t write_tables(hid_t root, const Hdf5Contents& contents, GroupNames& names) {
    std::deque<TableGroup> groups;
    for (const Hdf5Contents::Table& table : contents.tables) {
        const auto is_namesake = [&](const Hdf5Contents::Table& other) {
            return other.info->name == table.info->name;
        };
        std::string name = link_name(table.info->name);
        if (names.is_taken(name) || std::ranges::count_if(contents.tables, is_namesake) > 1) {
            name = names.take(name + "#" + link_name(table.devices.front()));
            log_info("the table '{}' of '{}' is the group '{}'", table.info->name, table.devices.front(),
                     name);
        } else {
            names.take(name);
        }
        set_text(groups.emplace_back(root, name, *table.info).id(), "devices",
                 to_json(list_of(table.devices)));
    }
    std::uint64_t count = 0;
    contents.read_rows([&](std::size_t table, std::size_t /*readout*/, const format::TableView& rows) {
        groups[table].append(rows);
        count += rows.rows;
    });
    for (TableGroup& group : groups) {
        group.finish();
    }
    return count;
}

std::uint64_t write_contents(hid_t root, const Hdf5Contents& contents) {
    std::uint64_t count = 0;
    GroupNames names;
    std::map<std::size_t, StreamGroup> groups;
    for (FrameInput* input : contents.frames) {
        const std::string name = names.take(link_name(input->name));
        // A readout's notes say nothing of frames that another format has found.
        if (input->recording != nullptr && !input->is_reframed) {
            count += write_stream(groups.try_emplace(input->stream, root, name).first->second.id(), *input);
        } else {
            count += write_stream(make_group(root, name), *input);
        }
    }
    count += contents.tables.empty() ? 0 : write_tables(root, contents, names);
    if (contents.recording != nullptr) {
        contents.recording->survey(
            [&groups](std::size_t stream, std::uint64_t serial, const format::Note& note) {
                if (const auto group = groups.find(stream); group != groups.end()) {
                    group->second.hear(serial, note);
                }
            });
        for (auto& [stream, group] : groups) {
            group.finish(format_of(contents.recording->streams()[stream]));
        }
    }

    const Value verdict = contents.verdict();
    set_text(root, "weir_version", std::string(version()));
    set_text(root, "quality", verdict["quality"].as_text());
    for (const char* key : {"faults", "losses", "errors"}) {
        set_text(root, key, to_json(verdict[key]));
    }
    return count;
}

std::uint64_t write_file(const Hdf5Contents& contents, const std::string& path) {
    try {
        File file(path);
        const std::uint64_t count = write_contents(file.root(), contents);
        file.close();
        return count;
    } catch (const UsageError&) {
        throw;
    } catch (const Error& error) {
        throw Error(fmt::format("cannot write {}: {}", path, error.what()));
    }
}

}  // namespace

extern "C" const Hdf5Module weir_module_entry{.write = write_file};

}  // namespace weir::recording::hdf5
