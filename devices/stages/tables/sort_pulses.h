#pragma once

#include "devices/stages/tables/sort_boards.h"

namespace weir::devices {

/// Finds the sync pulses among a frame's rows, and gives them to the ClockSync.
class PulseFinder {
public:
    /// Both must outlive this.
    PulseFinder(SortPlan& plan, ClockSync& sync) : plan_(plan), sync_(sync) {}

    /// `parts` are the hits that SortBoards has read from `view`.
    void take(std::size_t input, const format::TableView& view, std::span<const BoardHits> parts);

private:
    template <class Wants, class Take>
    void for_each_pulse(std::optional<format::RowCondition>& condition, const format::TableView& view,
                        std::span<const BoardHits> parts, Wants wants, Take take_pulse);

    SortPlan& plan_;
    ClockSync& sync_;
    std::vector<std::uint32_t> rows_;
};

}  // namespace weir::devices
