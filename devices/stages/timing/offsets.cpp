#include "devices/stages/timing/offsets.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"
#include "devices/stages/timing/time_axis.h"

namespace weir {
namespace {

Duration read_offset(const Value& given) {
    if (given.is_null()) {
        return {};
    }
    const std::string text = given.as_text();
    Value size(trimmed(std::string_view(text).substr(text.find_first_of("+-") == 0 ? 1 : 0)));
    size.set_place(given.place());
    if (size.as_duration() > longest_span) {
        given.fail("an offset is at most 100 years");
    }
    return text.starts_with('-') ? -size.as_duration() : size.as_duration();
}

}  // namespace

Option offsets_option() {
    return {.name = "offsets",
            .kind = OptionKind::any,
            .help = "For each named readout, a time that is added to its frames', such as {left: -250 ns}."};
}

void check_offsets(const Value& options, std::span<const Upstream> upstream) {
    const Value& offsets = options["offsets"];
    if (!offsets.is_null() && !offsets.is_map()) {
        offsets.fail("'offsets' must be a map of readouts to times, such as {left: -250 ns}");
    }
    std::vector<std::string_view> names;
    for (const Upstream& source : upstream) {
        names.emplace_back(source.device);
    }
    const bool behind_link = std::ranges::any_of(upstream, &Upstream::is_remote);
    for (const Value::Entry& entry : offsets.entries()) {
        if (!behind_link && std::ranges::find(names, entry.key) == names.end()) {
            entry.key_place.fail(fmt::format("'offsets' names {}, whose frames do not come here{}",
                                             in_quotes(entry.key), suggestion(entry.key, names)));
        }
        read_offset(entry.value);
    }
}

Duration offset_of(const DeviceContext& context, const KeptStream& stream) {
    return read_offset(context.options["offsets"][stream.info.device]);
}

}  // namespace weir
