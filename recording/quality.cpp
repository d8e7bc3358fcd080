#include "recording/quality.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "core/error.h"
#include "format/wrong_format.h"

namespace weir::recording {
namespace {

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
