#pragma once

#include <fmt/core.h>

#include "core/options/units.h"
#include "core/text.h"
#include "devices/stages/timing/epochs.h"
#include "runtime/holding_stage.h"

namespace weir::devices {

/// Counts what the sources' clocks do, and reports it in the log and the events. It reports the first few of
/// each kind and then ever fewer, so that a broken clock cannot flood the log.
class ClockNotices {
public:
    explicit ClockNotices(runtime::HoldingHost& host)
        : host_(host),
          epochs_(host.counter("new_epochs", "Epochs that began because a clock started again or jumped.")),
          wild_(host.counter("wild_times", "Frames whose time was far from those before and after them.")),
          splits_(host.counter("split_clocks",
                               "Times that some sources began a new epoch and others did not.")) {}

    /// The counter of the loss `split_clocks`. Call tell_splits() after it may have changed.
    std::uint64_t& splits() { return splits_; }

    void tell_splits() {
        if (std::exchange(told_splits_, splits_) != splits_ && is_worth_telling(splits_)) {
            host_.notice(
                "not all sources have followed into the new epoch, and frames of different epochs are "
                "never joined: restart the clocks of all boards together");
        }
    }

    void new_epoch(const runtime::HeldFrame& frame, Moment left, Moment entered, Epoch epoch) {
        if (is_worth_telling(++epochs_)) {
            const Moment step = minus(entered, left);
            host_.notice(fmt::format(
                "the clock of {} started again or jumped: it went {} by {} at frame {}, where "
                "epoch {} begins",
                source_name(frame), step < 0 ? "back" : "forward", distance_text(step), frame.number, epoch));
        }
    }

    /// `distance` is from the time that the frame's source had reached.
    void wild(const runtime::HeldFrame& frame, Moment distance) {
        if (is_worth_telling(++wild_)) {
            host_.notice(
                fmt::format("the clock of {} gave a wild time at frame {}, {} {} the frames around it",
                            source_name(frame), frame.number, distance_text(distance),
                            distance < 0 ? "behind" : "ahead of"));
        }
    }

    /// The frames of the source before this one were `distance` away from it.
    void wrong_start(const runtime::HeldFrame& frame, Moment distance) {
        if (is_worth_telling(++wild_)) {
            host_.notice(fmt::format("the clock of {} gave wild times at first: it moved by {} at frame {}",
                                     source_name(frame), distance_text(distance), frame.number));
        }
    }

    /// `stream` and `reference` are stream indices, as in HeldFrame::stream.
    void skew(std::uint16_t stream, std::uint16_t reference, Moment ahead) {
        const std::string both = stream == reference
                                     ? "two sources of " + name_of(stream)
                                     : fmt::format("{} and of {}", name_of(stream), name_of(reference));
        host_.notice(
            fmt::format("the clocks of {} are {} apart{}, so frames that were taken together are not "
                        "joined: synchronise the boards, or give 'offsets'",
                        both, distance_text(ahead),
                        stream == reference ? ""
                        : ahead < 0         ? " (the first is behind)"
                                            : " (the first is ahead)"));
    }

    /// A slicer began `wraps` wraps of the clock after the other slicers of a builder.
    void other_wrap(std::uint16_t stream, std::int64_t wraps) {
        host_.notice(
            fmt::format("{} began in another wrap of the clock, so its times are moved by {:+} wraps",
                        name_of(stream), wraps));
    }

    /// Counts such a slicer as a split. Either it feeds several builders, or its slices have other bounds.
    void split_by_wrap(std::uint16_t stream, bool is_shared) {
        ++splits_;
        ++told_splits_;
        host_.notice(
            fmt::format("the slices of {} may be joined wrongly, as {}: start all senders within one wrap",
                        name_of(stream),
                        is_shared ? "it shares them among builders by its own count of wraps"
                                  : "a wrap is no whole number of slices"));
    }

    void save(Packer& state) const { state.put(told_splits_); }
    void restore(Unpacker& state) { told_splits_ = state.get<std::uint64_t>(); }

private:
    /// Whether the `count`th occurrence of something deserves a line: the first four do, and then powers of
    /// two.
    static bool is_worth_telling(std::uint64_t count) { return count <= 4 || (count & (count - 1)) == 0; }

    static std::string distance_text(Moment distance) { return duration_text(Duration(std::abs(distance))); }

    std::string name_of(std::uint16_t stream) const {
        const transport::StreamInfo& info = host_.stream_of({.stream = stream}).info;
        return fmt::format("{} on node {}", in_quotes(info.device), in_quotes(info.node));
    }

    std::string source_name(const runtime::HeldFrame& frame) const {
        const format::Format& format = host_.stream_of(frame).format;
        std::string name = name_of(frame.stream);
        for (const format::NamedField& entry : format.fields().first(format.source_names().size())) {
            name += fmt::format(", {} {}", entry.name, entry.field.read(frame.bytes().data()));
        }
        return name;
    }

    runtime::HoldingHost& host_;
    std::uint64_t& epochs_;
    std::uint64_t& wild_;
    std::uint64_t& splits_;
    std::uint64_t told_splits_ = 0;
};

}  // namespace weir::devices
