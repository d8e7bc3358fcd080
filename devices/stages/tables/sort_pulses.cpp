#include "devices/stages/tables/sort_pulses.h"

#include <algorithm>
#include <utility>

namespace weir::devices {

template <class Wants, class Take>
void PulseFinder::for_each_pulse(std::optional<format::RowCondition>& condition,
                                 const format::TableView& view, std::span<const BoardHits> parts, Wants wants,
                                 Take take_pulse) {
    bool has_selected = false;
    for (const BoardHits& part : parts) {
        if (!condition || !wants(*part.board)) {
            continue;
        }
        if (!std::exchange(has_selected, true)) {
            condition->select(view, rows_);
        }
        for (const std::uint32_t row : rows_) {
            const auto hit = std::ranges::lower_bound(part.hits, row, {}, &Hit::row);
            if (hit != part.hits.end() && hit->row == row) {
                take_pulse(*part.board, {part.epoch, hit->time});
            }
        }
    }
}

void PulseFinder::take(std::size_t input, const format::TableView& view, std::span<const BoardHits> parts) {
    std::vector<SortInput::Pulses>& conditions = plan_.inputs[input].pulses;
    for (std::size_t rule = 0; rule < conditions.size(); ++rule) {
        for_each_pulse(
            conditions[rule].own, view, parts, [&](const SortBoard& board) { return board.follows == rule; },
            [&](const SortBoard& board, SortStamp pulse) {
                sync_.follower({rule, pulse.epoch, board.key}).map.add_pulse(pulse.time);
            });
        for_each_pulse(
            conditions[rule].leader, view, parts,
            [&](const SortBoard& board) { return std::ranges::count(board.leads, rule) != 0; },
            [&](const SortBoard&, SortStamp pulse) { sync_.add_leader_pulse(rule, pulse); });
    }
}

}  // namespace weir::devices
