#include "recording/census.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <tuple>

#include "core/error.h"
#include "format/layout.h"
#include "format/wrong_format.h"
#include "recording/reader.h"

namespace weir::recording {
namespace {

/// What a stream's notes say.
struct NoteSummary {
    std::optional<format::Note> final;
    /// The frames that the counters skipped between the first and last recorded frame.
    std::uint64_t gaps = 0;
};

/// The numbers of the frames that follow a pause, in rising order.
std::deque<std::uint64_t> ends_of_pauses(const Recording& recording, std::size_t stream) {
    std::deque<std::uint64_t> frames;
    UnframedCursor notes(recording, stream, 0);
    while (const std::optional<format::UnframedNote> note = notes.next()) {
        for (const format::UnframedPiece& piece : note->pieces) {
            if (piece.head.kind == format::UnframedKind::pause) {
                frames.push_back(piece.head.frame);
            }
        }
    }
    return frames;
}

StreamCensus count_frames(const Recording& recording, std::size_t index) {
    const RecordedStream& stream = recording.streams()[index];
    const format::Format format = format_of(stream);
    format::SourceTracker tracker(format);
    StreamCensus census;
    std::deque<std::uint64_t> pauses = ends_of_pauses(recording, index);
    FrameCursor cursor = recording.frames(index);
    for (auto frames = cursor.next(); !frames.empty(); frames = cursor.next()) {
        census.first = census.frames == 0 ? frames.front().number : census.first;
        census.last = frames.back().number;
        census.frames += frames.size();
        for (const RecordedFrame& frame : frames) {
            census.bytes += frame.bytes.size();
            census.earliest = std::min(census.earliest, frame.arrival);
            census.latest = std::max(census.latest, frame.arrival);
            for (; !pauses.empty() && pauses.front() <= frame.number; pauses.pop_front()) {
                tracker.pass_pause();
            }
            if (frame.bytes.size() >= format.header()) {
                tracker.count(frame.bytes, frame.number, frame.arrival);
            }
        }
    }
    tracker.finish();
    for (const format::SourceState& source : tracker.sources()) {
        census.sources.push_back({stream.info.device, format.source_names(), source.counts});
    }
    return census;
}

/// Whether each recorder's files are there from its first on, with none left out.
bool starts_with_the_run(const Recording& recording, const RecordedStream& stream) {
    std::map<std::string, std::set<std::uint32_t>> parts;
    for (const std::size_t file : stream.files) {
        parts[recording.files()[file].device];
    }
    const auto counts = [&](const RecordedFile& file) {
        return file.run == stream.run && parts.contains(file.device);
    };
    for (const RecordedFile& file : recording.files()) {
        if (counts(file)) {
            parts[file.device].insert(file.part);
        }
    }
    return std::ranges::all_of(recording.files(), [&](const RecordedFile& file) {
        if (!counts(file)) {
            return true;
        }
        if (file.series) {
            return !file.series->previous || parts[file.device].contains(*file.series->previous);
        }
        return file.part == 0 || parts[file.device].contains(file.part - 1);
    });
}

void conclude(StreamCensus& census, const Recording& recording, const RecordedStream& stream,
              const NoteSummary& notes) {
    const format::Format format = format_of(stream);
    const bool whole = notes.final && (census.frames == notes.final->totals.frames ||
                                       starts_with_the_run(recording, stream));
    if (whole) {
        census.totals = notes.final->totals;
        census.not_recorded = census.totals->frames - std::min(census.frames, census.totals->frames);
        census.sources.clear();
        for (const SourceCounts& counts : notes.final->sources) {
            census.sources.push_back({stream.info.device, format.source_names(), counts});
        }
    } else if (census.frames != 0) {
        census.not_recorded = census.last - census.first + 1 - census.frames;
    }

    // Frames do not record their sender's address, so the counters of several boards would seem to clash.
    const bool by_address = stream.account && !stream.account->sources.empty() &&
                            !stream.account->sources.front().address().empty();
    const bool sparse = !whole && (census.not_recorded != 0 || by_address);
    std::uint64_t missing = 0;
    bool is_counted = format.has_sequence() && !format.layout().sequence->when;
    for (NamedSource& source : census.sources) {
        missing += source.counts.missing;
        is_counted = is_counted || (source.counts.flags & SourceCounts::has_sequence) != 0;
        source.counts.flags &= sparse ? ~SourceCounts::has_sequence : UINT64_MAX;
    }
    if (is_counted) {
        census.missing = sparse ? notes.gaps : missing;
    }
}

/// The losses that a readout's note shows.
std::vector<Loss> losses_in(const format::Note& note, const std::string& device) {
    using enum LossEffect;
    const format::StreamTotals totals = note.own_totals();
    std::uint64_t missing = 0;
    for (const SourceCounts& source : note.sources) {
        missing += (source.flags & SourceCounts::has_sequence) != 0 ? source.missing : 0;
    }
    const bool got_nothing = totals.ended != 0 && totals.frames == 0 && totals.pool_full == 0 &&
                             totals.too_large == 0 && totals.malformed == 0 && totals.skipped_bytes == 0;
    return {{device, "pool_full", totals.pool_full, failed},
            {device, "too_large", totals.too_large, failed},
            {device, "missing", missing, degraded},
            {device, "malformed", totals.malformed, degraded},
            {device, "skipped_bytes", totals.skipped_bytes, degraded},
            {device, "interruptions", totals.interruptions, degraded},
            {device, "no_data", got_nothing ? 1U : 0U, degraded}};
}

bool framed_less_than_half(const format::StreamTotals& totals) {
    const std::uint64_t frames = totals.frames + totals.pool_full + totals.too_large;
    return format::is_wrong_format({frames, totals.bytes},
                                   {totals.malformed, frames == totals.frames ? totals.skipped_bytes : 0});
}

class Judge {
public:
    explicit Judge(const Recording& recording) : recording_(recording) {
        for (const RecordedFile& file : recording.files()) {
            if (!file.node.empty()) {
                writers_.insert(file.node);
            }
            if (file.is_last) {
                in_last_files_.insert(file.assessments.begin(), file.assessments.end());
            }
        }
    }

    RecordingQuality judge() && {
        std::vector<const RunAssessment*> runs;
        for (const auto& [id, run] : recording_.assessments().all()) {
            runs.push_back(&run);
        }
        std::ranges::stable_sort(runs, {},
                                 [](const RunAssessment* run) { return std::tie(run->run, run->node); });
        for (const RunAssessment* run : runs) {
            add_run(*run);
        }
        for (const RecordedStream& stream : recording_.streams()) {
            if (stream.account && !is_derived(stream)) {
                add_note(stream, *stream.account);
            }
            check_end(stream);
        }
        for (auto& [node, assessment] : by_node_) {
            lower_to(assessment.quality);
            if (!assessment.losses.empty()) {
                result_.nodes.push_back({node, std::move(assessment.losses)});
            }
        }
        lower_to(recording_.faults().empty() ? Quality::good : Quality::failed);
        return std::move(result_);
    }

private:
    void lower_to(Quality quality) { result_.quality = std::max(result_.quality, quality); }

    void add_error(Quality quality, const std::string& node, std::uint64_t run, const std::string& text) {
        lower_to(quality);
        result_.errors.push_back(fmt::format("node '{}', run {}: {}", node, run, text));
    }

    Assessment& of_node(const std::string& node) {
        return by_node_[writers_.size() == 1 && writers_.contains(node) ? "" : node];
    }

    void add_run(const RunAssessment& run) {
        lower_to(run.assessment.quality);
        for (const Loss& loss : run.assessment.losses) {
            of_node(run.node).add(loss);
        }
        for (const std::string& error : run.errors) {
            add_error(Quality::failed, run.node, run.run, error);
        }
        if (!run.ended && in_last_files_.contains(run.id)) {
            add_error(Quality::degraded, run.node, run.run, "it had not ended when the recording was closed");
        }
    }

    /// The assessments from the stream's own node in the stream's last file.
    std::vector<const RunAssessment*> runs_beside(const RecordedStream& stream) const {
        std::vector<const RunAssessment*> runs;
        for (const std::uint64_t id : recording_.files()[stream.files.back()].assessments) {
            const RunAssessment& run = recording_.assessments().all().at(id);
            if (run.node == stream.info.node) {
                runs.push_back(&run);
            }
        }
        return runs;
    }

    /// Adds the losses in a readout's note that its node's assessment does not cover. A final assessment
    /// covers them all.
    void add_note(const RecordedStream& stream, const format::Note& note) {
        const std::vector<const RunAssessment*> runs = runs_beside(stream);
        // A stage that rewrites frames gives its stream the notes of its input, which must count once.
        const std::string identity = stream.info.device + std::string(bytes_text(bytes_of(note.totals))) +
                                     std::string(bytes_text(std::as_bytes(std::span(note.sources))));
        if (std::ranges::any_of(runs, &RunAssessment::ended) ||
            !counted_notes_.emplace(stream.info.node, stream.run, identity).second) {
            return;
        }
        for (Loss loss : losses_in(note, stream.info.device)) {
            for (const RunAssessment* run : runs) {
                for (const Loss& told : run->assessment.losses) {
                    // The driver's drops leave gaps, which must not also count as missing.
                    const bool covers = told.kind == loss.kind ||
                                        (loss.kind == "missing" && told.effect == LossEffect::failed);
                    loss.count -= covers && told.device == loss.device ? std::min(loss.count, told.count) : 0;
                }
            }
            of_node(stream.info.node).add(loss);
        }
        if (note.totals.ended != 0 && framed_less_than_half(note.own_totals())) {
            add_error(Quality::failed, stream.info.node, stream.run,
                      stream.info.device + ": less than half of its data fits its format");
        }
    }

    /// Without an assessment from the node, only the readout's last note shows that the stream has ended.
    void check_end(const RecordedStream& stream) {
        const auto should_hold_the_end = [this](std::size_t position) {
            const RecordedFile& file = recording_.files()[position];
            return file.series ? file.is_last : file.listed;
        };
        if (stream.account && stream.account->totals.ended == 0 && runs_beside(stream).empty() &&
            std::ranges::any_of(stream.files, should_hold_the_end)) {
            add_error(Quality::degraded, stream.info.node, stream.run,
                      stream.info.device + ": its stream does not end in these files");
        }
    }

    const Recording& recording_;
    std::set<std::string> writers_;
    /// The ids of the assessments in files that end a recorder's run.
    std::set<std::uint64_t> in_last_files_;
    std::set<std::tuple<std::string, std::uint64_t, std::string>> counted_notes_;
    std::map<std::string, Assessment> by_node_;
    RecordingQuality result_;
};

}  // namespace

format::Format format_of(const RecordedStream& stream) {
    try {
        return format::Format::parse(parse_json(stream.info.format));
    } catch (const Error& error) {
        throw Error(fmt::format("cannot use the recorded frame format of '{}': {}", stream.info.device,
                                error.what()));
    }
}

std::vector<StreamCensus> take_census(const Recording& recording) {
    const std::size_t count = recording.streams().size();
    std::vector<StreamCensus> all;
    for (std::size_t i = 0; i < count; ++i) {
        all.push_back(count_frames(recording, i));
    }
    std::vector<NoteSummary> notes(count);
    recording.survey([&](std::size_t stream, std::uint64_t /*serial*/, const format::Note& note) {
        for (const format::Gap& gap : note.gaps) {
            const bool inside = gap.frame > all[stream].first && gap.frame <= all[stream].last;
            notes[stream].gaps += inside ? gap.count : 0;
        }
        if (note.totals.ended != 0) {
            notes[stream].final = note;
        }
    });
    for (std::size_t i = 0; i < count; ++i) {
        conclude(all[i], recording, recording.streams()[i], notes[i]);
    }
    return all;
}

bool is_derived(const RecordedStream& stream) {
    try {
        const Value format = parse_json(stream.info.format);
        return format.has("image") || format.has("slice");
    } catch (const Error&) {
        // Its frames can still be exported as they are.
        return false;
    }
}

RecordingQuality judge(const Recording& recording) {
    return Judge(recording).judge();
}

void write_quality(const RecordingQuality& quality, Value& map) {
    write_assessment({quality.quality, {}}, map);
    for (const auto& [node, losses] : quality.nodes) {
        Value own;
        write_assessment({quality.quality, losses}, own);
        for (const Value& loss : own["losses"].items()) {
            Value& entry = map.find("losses")->push(loss);
            if (!node.empty()) {
                entry.set("node", node);
            }
        }
    }
    Value& errors = map.set("errors", Value::list());
    for (const std::string& error : quality.errors) {
        errors.push(error);
    }
}

}  // namespace weir::recording
