#include "node/config/formats.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/options/options.h"
#include "core/text.h"
#include "format/format.h"
#include "format/presets.h"

namespace weir::node {
namespace {

constexpr std::size_t max_formats = 1024;
constexpr std::size_t max_chain = 16;

/// `chain` holds the names that are being resolved. Inside `srs: {preset: srs}` the name means the preset.
Value resolve(const Value& description, const Value& formats, std::vector<std::string> chain) {
    const Value& base = description.is_map() ? description["preset"] : description;
    if (!base.is_scalar()) {
        return description;
    }
    const std::string name = base.as_text();
    const bool in_chain = std::find(chain.begin(), chain.end(), name) != chain.end();
    if (in_chain || !formats.has(name)) {
        std::vector<std::string_view> names = format::preset_names();
        if (std::find(names.begin(), names.end(), name) != names.end()) {
            return description;
        }
        if (in_chain) {
            base.fail(fmt::format("the format {} starts from itself", in_quotes(name)));
        }
        for (const Value::Entry& entry : formats.entries()) {
            names.push_back(entry.key);
        }
        base.fail(fmt::format("unknown format {}{}", in_quotes(name), suggestion(name, names)));
    }
    if (chain.size() == max_chain) {
        base.fail(fmt::format("more than {} formats start from one another, which is the limit", max_chain));
    }

    chain.push_back(name);
    const Value start = resolve(formats[name], formats, std::move(chain));
    Value merged = start;
    if (!start.is_map()) {
        merged = Value::map();
        merged.set("preset", start);
    }
    Value changes = description.is_map() ? description : Value::map();
    changes.erase("preset");
    changes.set_place(description.place());
    return format::with_changes(std::move(merged), changes);
}

}  // namespace

Value resolve_format(const Value& description, const Value& formats) {
    return resolve(description, formats, {});
}

Value check_formats(const Value& formats) {
    if (formats.entries().size() > max_formats) {
        formats.fail(fmt::format("there are more than {} formats, which is the limit", max_formats));
    }
    Value checked = Value::map();
    for (const Value::Entry& entry : formats.entries()) {
        if (entry.value.is_null()) {
            entry.key_place.fail(fmt::format("the format {} has no description", in_quotes(entry.key)));
        }
        const format::Format format = format::Format::parse(resolve(entry.value, formats, {entry.key}));
        checked.append({entry.key, entry.key_place, format.description()});
    }
    return checked;
}

}  // namespace weir::node
