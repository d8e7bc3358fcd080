#include "recording/census.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "core/error.h"
#include "recording/unframed_cursor.h"

namespace weir::recording {
namespace {

/// What a stream's notes say.
struct Hearsay {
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
              const Hearsay& hearsay) {
    const format::Format format = format_of(stream);
    const bool whole = hearsay.final && (census.frames == hearsay.final->totals.frames ||
                                         starts_with_the_run(recording, stream));
    if (whole) {
        census.totals = hearsay.final->totals;
        census.not_recorded = census.totals->frames - std::min(census.frames, census.totals->frames);
        census.sources.clear();
        for (const SourceCounts& counts : hearsay.final->sources) {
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
    for (NamedSource& source : census.sources) {
        missing += source.counts.missing;
        source.counts.flags &= sparse ? ~SourceCounts::has_sequence : UINT64_MAX;
    }
    if (format.has_sequence()) {
        census.missing = sparse ? hearsay.gaps : missing;
    }
}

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
    std::vector<Hearsay> hearsay(count);
    recording.survey([&](std::size_t stream, std::uint64_t /*serial*/, const format::Note& note) {
        for (const format::Gap& gap : note.gaps) {
            const bool inside = gap.frame > all[stream].first && gap.frame <= all[stream].last;
            hearsay[stream].gaps += inside ? gap.count : 0;
        }
        if (note.totals.ended != 0) {
            hearsay[stream].final = note;
        }
    });
    for (std::size_t i = 0; i < count; ++i) {
        conclude(all[i], recording, recording.streams()[i], hearsay[i]);
    }
    return all;
}

}  // namespace weir::recording
