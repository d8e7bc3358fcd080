#pragma once

#include <algorithm>
#include <vector>

#include "core/packing.h"
#include "devices/stages/timing/time_axis.h"

namespace weir {

/// The times of one epoch that triggers have asked for.
class TriggerWindows {
public:
    /// Both ends are inside.
    struct Window {
        Moment from;
        Moment to;
    };

    void add(Window window) {
        const auto first = std::ranges::lower_bound(windows_, window.from, {}, &Window::to);
        auto end = first;
        for (; end != windows_.end() && end->from <= window.to; ++end) {
            window = {std::min(window.from, end->from), std::max(window.to, end->to)};
        }
        windows_.insert(windows_.erase(first, end), window);
    }

    bool covers(Moment moment) const {
        const auto window = std::ranges::lower_bound(windows_, moment, {}, &Window::to);
        return window != windows_.end() && window->from <= moment;
    }

    /// Forgets windows that end before `past`, but for the last ones, which a lagging source may still need.
    /// It does so only by halves, so that each window is moved about once.
    void trim(Moment past) {
        const std::size_t half = windows_.size() / 2;
        if (half >= fewest && (windows_[half].to < past || half >= most)) {
            windows_.erase(windows_.begin(), windows_.begin() + static_cast<std::ptrdiff_t>(half));
        }
    }

    bool ends_before(Moment past) const { return windows_.empty() || windows_.back().to < past; }

    void save(Packer& state) const { state.put_list(windows_); }
    void restore(Unpacker& state) { windows_ = state.get_list<Window>(); }

private:
    static constexpr std::size_t fewest = 1024;
    static constexpr std::size_t most = 131072;

    /// In rising order, and none overlaps another.
    std::vector<Window> windows_;
};

}  // namespace weir
