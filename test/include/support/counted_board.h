#pragma once

#include <fmt/core.h>

#include <memory>

#include "core/options/yaml.h"
#include "format/source_tracker.h"

namespace weir {

using namespace format;

/// Missing, repeated, reordered, resets.
using Counts = std::array<std::uint64_t, 4>;

/// A frame of 64 bytes. The format decides which of the first four words mean anything.
struct TestFrame {
    std::uint64_t counter = 0;
    /// The period, or the coarse part of the counter.
    std::uint64_t period = 0;
    std::uint64_t a = 0;
    std::uint64_t b = 0;
    std::uint64_t time = 0;
    std::array<std::uint64_t, 3> payload{};
};

inline constexpr std::string_view bits4 = "sequence: {offset: 0, size: 1, bits: 0..3}";
inline constexpr std::string_view bits8 = "sequence: {offset: 0, size: 1}";
inline constexpr std::string_view bits16 = "sequence: {offset: 0, size: 2}";
inline constexpr std::string_view bits32 = "sequence: {offset: 0, size: 4}";
inline constexpr std::string_view bits64 = "sequence: {offset: 0, size: 8}";
inline constexpr std::string_view microseconds = "time: {offset: 32, size: 8, rate: 1e6}";
inline constexpr std::string_view each_period =
    "sequence: {offset: 0, size: 3, restarts_with: {offset: 8, size: 4}}";
inline constexpr std::string_view period_is_second = "time: {offset: 8, size: 4, rate: 1}";

/// A tracker for TestFrames, with the memory that a readout's successor would get.
class CountedBoard {
public:
    explicit CountedBoard(std::string_view keys, std::string_view more_keys = "fields: null")
        : format(Format::parse(parse_yaml(
              fmt::format("{{byte_order: little, header: 40, length: 64, {}, {}}}", keys, more_keys),
              "test"))),
          prints_(static_cast<FramePrint*>(std::calloc(SourceTracker::all_prints, sizeof(FramePrint))),
                  &std::free),
          tracker(format, {prints_.get(), SourceTracker::all_prints}) {}

    CountedBoard& send(const std::vector<TestFrame>& frames) {
        std::vector<FrameSpan> spans;
        for (std::uint32_t index = 0; index < frames.size(); ++index) {
            spans.push_back({index * 64, 64});
        }
        tracker.count(std::as_bytes(std::span(frames)), spans, number, 1000 + number);
        number += frames.size();
        tracker.update();
        return *this;
    }

    /// Frames that differ only in their counters.
    CountedBoard& count(const std::vector<std::uint64_t>& counters) {
        std::vector<TestFrame> frames;
        frames.reserve(counters.size());
        for (const std::uint64_t counter : counters) {
            frames.push_back({counter});
        }
        return send(frames);
    }

    /// The frames from `first` up to `end` of a board with a frame each millisecond. Acquisitions with
    /// another `shot` have other contents.
    CountedBoard& run(std::uint64_t first, std::uint64_t end, std::uint64_t shot = 0) {
        std::vector<TestFrame> frames;
        for (std::uint64_t counter = first; counter < end; ++counter) {
            frames.push_back({.counter = counter, .time = 1000 * counter, .payload = {0, 0, shot}});
        }
        return send(frames);
    }

    /// The same for a board whose counter restarts each second.
    CountedBoard& run_seconds(std::uint64_t first, std::uint64_t end, std::uint64_t a_second = 100) {
        std::vector<TestFrame> frames;
        for (std::uint64_t index = first; index < end; ++index) {
            frames.push_back({.counter = index % a_second,
                              .period = index / a_second,
                              .time = index * 1'000'000 / a_second});
        }
        return send(frames);
    }

    /// A successor takes over, as after the death of a readout.
    void kill() {
        tracker.update();
        gaps.insert(gaps.end(), tracker.gaps().begin(), tracker.gaps().end());
        SourceTracker successor(format, {prints_.get(), SourceTracker::all_prints});
        successor.restore(tracker.states());
        tracker = std::move(successor);
    }

    const SourceCounts& counts(std::size_t source = 0) const { return tracker.sources()[source].counts; }
    Counts four(std::size_t source = 0) const {
        return {counts(source).missing, counts(source).repeated, counts(source).reordered,
                counts(source).resets};
    }
    /// The final counts of the first source. It also fills `gaps`.
    Counts end() {
        tracker.finish();
        gaps.insert(gaps.end(), tracker.gaps().begin(), tracker.gaps().end());
        tracker.forget_gaps();
        return four();
    }

    Format format;

private:
    std::unique_ptr<FramePrint, decltype(&std::free)> prints_;

public:
    SourceTracker tracker;
    std::uint64_t number = 0;
    std::vector<Gap> gaps;
};

}  // namespace weir
