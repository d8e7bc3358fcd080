#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <map>

#include "core/text.h"
#include "devices/device_types.h"
#include "devices/plugin/instance.h"
#include "devices/plugin/plugin.h"
#include "runtime/holding_stage.h"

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
    for (const Value* value : library.field_options(keys["options"])) {
        require_field(value->as_text(), *value, upstream);
    }
}

runtime::DeviceType type_of(const PluginLibrary& library) {
    runtime::DeviceType type{
        .name = "plugin", .schema = library.schema(), .check = check, .needs_new_process = true};
    if (library.table.kind == WEIR_SINK) {
        type.safe_in_replay = library.has(WEIR_SAFE_IN_REPLAY);
        type.kind = runtime::DeviceKind::sink;
        type.schema.push_back(flush_key());
        type.make_sink = make_plugin_sink;
    } else if (library.table.kind == WEIR_DEVICE) {
        type.kind = runtime::DeviceKind::service;
        type.run = run_plugin_device;
    } else if (library.table.kind == WEIR_HOLDING_STAGE) {
        type.kind = runtime::DeviceKind::holding_stage;
        type.schema.push_back(runtime::holding_buffer_option());
        type.make_holding_stage = make_plugin_holding_stage;
        type.product = plugin_product;
    } else {
        type.output_optional = true;
        type.make_stage = make_plugin_stage;
        type.product = plugin_product;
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

runtime::Product plugin_product(const Value& keys, std::span<const runtime::Upstream> upstream) {
    const PluginLibrary& library = load_plugin(keys);
    if (!library.has(WEIR_REWRITES) && library.table.kind != WEIR_HOLDING_STAGE) {
        return {};
    }
    std::vector<format::Format> inputs;
    std::ranges::transform(upstream, std::back_inserter(inputs), &runtime::Upstream::format);
    const PluginOutput output = PluginInstance::choose_output(keys, inputs);
    if (library.has(WEIR_REWRITES)) {
        return {runtime::Product::Kind::rewritten, output.format, output.longest};
    }
    const format::Format format = output.format.value_or(format::Format());
    const ByteCount usual = format.longest_is_stated() ? format.longest() : mib;
    return {runtime::Product::Kind::derived, format, output.longest != 0 ? output.longest : usual};
}

const runtime::DeviceType& plugin_type() {
    static const runtime::DeviceType type = [] {
        Schema schema = any_plugin_schema();
        schema.push_back(flush_key());
        schema.emplace_back(runtime::holding_buffer_option()).help =
            "For a holding stage: memory for its input. By default 128 MiB.";
        return runtime::DeviceType{
            .name = "plugin",
            .summary = "A stage, a sink or a device of your own: see [Plugins](../guide/plugins.md).",
            .schema = std::move(schema),
            .resolve = resolve};
    }();
    return type;
}

}  // namespace weir::devices
