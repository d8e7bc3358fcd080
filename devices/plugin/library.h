#pragma once

#include <weir/plugin_abi.h>

#include <string>
#include <vector>

#include "core/options/options.h"

namespace weir::devices {

/// A plugin's file, loaded and checked.
struct PluginLibrary {
    std::string path;
    /// Members that the plugin's version lacks are zero.
    weir_plugin table{};
    /// The keys of `options`, and the weir_option_kind of each.
    Schema options;
    std::vector<std::uint32_t> kinds;
    std::vector<std::string_view> fields;

    bool has(weir_plugin_flag flag) const { return (table.flags & flag) != 0; }
    /// "stage", "sink", "driver", "device" or "holding stage".
    std::string_view kind() const;
    /// The keys `library` and `options` of a device or a driver that is this plugin.
    Schema schema() const;
    /// The values in `given`, a checked `options`, that name a field of the input.
    std::vector<const Value*> field_options(const Value& given) const;
    /// Throws UsageError if `given`, the map with `library`, has no `options` though one is required.
    void require_options(const Value& given) const;
};

/// The keys `library` and `options` before the library is known.
Schema any_plugin_schema();

/// The plugin that the key `library` of `given` names, which stays loaded for the life of the process. A
/// relative path starts at `folder`. Throws UsageError with the place.
const PluginLibrary& load_plugin(const Value& given, const std::string& folder = "");

}  // namespace weir::devices
