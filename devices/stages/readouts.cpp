#include "devices/stages/readouts.h"

#include <fmt/core.h>

#include <algorithm>

namespace weir::devices {

std::vector<const runtime::Upstream*> distinct_readouts(std::span<const runtime::Upstream> upstream) {
    std::vector<const runtime::Upstream*> readouts;
    for (const runtime::Upstream& source : upstream) {
        if (std::ranges::find(readouts, source.device, &runtime::Upstream::device) == readouts.end()) {
            readouts.push_back(&source);
        }
    }
    return readouts;
}

bool same_format(const format::Format& one, const format::Format& other) {
    return to_json(one.description()) == to_json(other.description());
}

std::size_t readout_of(std::span<const runtime::Upstream* const> readouts,
                       const runtime::HeldStream& stream) {
    // A readout on another node may share its name with a local one, so the format outweighs the name.
    const auto likeness = [&](const runtime::Upstream* readout) {
        const bool named = readout->device == stream.info.device;
        const bool fits = same_format(readout->format, stream.format);
        return !named && !readout->is_remote() ? 0 : 1 + (fits ? 2 : 0) + (named == fits ? 1 : 0);
    };
    const auto best = std::ranges::max_element(readouts, {}, likeness);
    if (best == readouts.end() || likeness(*best) == 0) {
        throw Error(fmt::format("it got frames of {}, which is not upstream", stream.info.device));
    }
    return static_cast<std::size_t>(best - readouts.begin());
}

}  // namespace weir::devices
