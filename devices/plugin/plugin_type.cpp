#include <fmt/core.h>

#include <map>

#include "core/text.h"
#include "devices/device_types.h"
#include "devices/plugin/library.h"
#include "devices/plugin/plugin.h"

namespace weir::devices {
namespace {

Option flush_key() {
    return {.name = "flush",
            .kind = OptionKind::duration,
            .help = "For a sink: the longest that a frame waits for a flush.",
            .fallback = "100 ms",
            .most = Duration(1h).count()};
}

void require_field(std::string_view name, const Value& at, std::span<const runtime::Upstream> upstream) {
    for (const runtime::Upstream& kind : upstream) {
        if (kind.format.field(name) == nullptr) {
            at.fail(fmt::format("the plugin reads the field {}, which the format of {} lacks{}",
                                in_quotes(name), in_quotes(kind.device),
                                suggestion(name, kind.format.field_names())));
        }
    }
}

void check(const Value& keys, std::span<const runtime::Upstream> upstream) {
    const PluginLibrary& library = load_plugin(keys);
    for (const std::string_view name : library.fields) {
        require_field(name, keys["library"], upstream);
    }
    for (std::size_t i = 0; i < library.options.size(); ++i) {
        const Value& value = keys["options"][library.options[i].name];
        if (library.kinds[i] == WEIR_FIELD && !value.is_null()) {
            require_field(value.as_text(), value, upstream);
        }
    }
}

runtime::Product product(const Value& keys, std::span<const runtime::Upstream> /*upstream*/) {
    const PluginLibrary& library = load_plugin(keys);
    if (!library.has(WEIR_REWRITES)) {
        return {};
    }
    return {.kind = runtime::Product::Kind::rewritten,
            .format = library.format.is_null() ? std::nullopt
                                               : std::optional(format::Format::parse(library.format)),
            .longest = library.table.longest};
}

runtime::DeviceType type_of(const PluginLibrary& library) {
    runtime::DeviceType type{.name = "plugin", .schema = library.schema(), .check = check};
    if (library.table.kind == WEIR_SINK) {
        type.safe_in_replay = library.has(WEIR_SAFE_IN_REPLAY);
        type.kind = runtime::DeviceKind::sink;
        type.schema.push_back(flush_key());
        type.make_sink = make_plugin_sink;
    } else if (library.table.kind == WEIR_DEVICE) {
        type.kind = runtime::DeviceKind::service;
        type.run = run_plugin_device;
    } else {
        type.output_optional = true;
        type.make_stage = make_plugin_stage;
        type.product = product;
    }
    type.role = runtime::role_of(type.kind);
    return type;
}

const runtime::DeviceType& resolve(const Value& given, const std::string& folder) {
    static std::map<const PluginLibrary*, runtime::DeviceType> types;
    if (given["library"].is_null()) {
        // Its schema says what is missing or misspelt.
        return plugin_type();
    }
    const PluginLibrary& library = load_plugin(given, folder);
    if (library.table.kind == WEIR_DRIVER) {
        given["library"].fail(
            fmt::format("{} is a driver, and no stage or sink: name it in a readout, as "
                        "'driver: {{type: plugin, library: ...}}'",
                        library.path));
    }
    library.require_options(given);
    return types.try_emplace(&library, type_of(library)).first->second;
}

}  // namespace

const runtime::DeviceType& plugin_type() {
    static const runtime::DeviceType type = [] {
        Schema schema = any_plugin_schema();
        schema.push_back(flush_key());
        return runtime::DeviceType{
            .name = "plugin",
            .summary = "A stage, a sink or a device of your own: see [Plugins](../guide/plugins.md).",
            .schema = std::move(schema),
            .resolve = resolve};
    }();
    return type;
}

}  // namespace weir::devices
