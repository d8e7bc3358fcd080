#pragma once

#include <algorithm>
#include <vector>

#include "core/options/value.h"

namespace weir::bench {

/// The values in the order measured, with their median, 90th percentile (by nearest rank) and range.
inline Value spread_of(std::vector<double> values) {
    Value each = Value::list();
    for (const double value : values) {
        each.push(value);
    }
    std::sort(values.begin(), values.end());
    Value spread;
    spread.set("median", (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2);
    spread.set("p90", values[(9 * values.size() - 1) / 10]);
    spread.set("min", values.front());
    spread.set("max", values.back());
    spread.set("each", std::move(each));
    return spread;
}

}  // namespace weir::bench
