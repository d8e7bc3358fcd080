#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "cli/command.h"
#include "core/options/make_value.h"
#include "core/options/value.h"
#include "core/options/yaml.h"
#include "devices/device_types.h"
#include "drivers/registers/register_config.h"
#include "format/format.h"
#include "format/section.h"
#include "node/config/schema.h"
#include "transport/channel/channel_config.h"

namespace weir::cli {
namespace {

/// Draft 7 ignores whatever stands beside a `$ref`, so it is wrapped.
Value reference(std::string_view name) {
    return map_of({{"allOf", list_of({map_of({{"$ref", fmt::format("#/definitions/{}", name)}})})}});
}

/// Unlike `anyOf`, this lets an editor say what is wrong inside the branch that the user meant.
Value by_shape(std::string_view type, const Value& then, const Value& otherwise) {
    return map_of({{"if", map_of({{"type", type}})}, {"then", then}, {"else", otherwise}});
}

Value one_or_list(const Value& item) {
    return by_shape("array", map_of({{"items", item}}), item);
}

/// A map whose keys are the user's own names.
Value named(const Value& each) {
    return map_of({{"type", list_of({"object", "null"})}, {"additionalProperties", each}});
}

/// weir reads every scalar as text, and a key without a value as absent.
Value scalar() {
    return map_of({{"type", list_of({"string", "number", "boolean", "null"})}});
}

Value amount(const Option& option) {
    Value schema =
        map_of({{"type", list_of({"string", "number", "null"})}, {"pattern", R"(^\s*[-+]?\.?[0-9])"}});
    if (option.kind == OptionKind::count || option.kind == OptionKind::size) {
        schema.set("minimum", option.least);
        if (option.most != UINT64_MAX) {
            schema.set("maximum", option.most);
        }
    }
    return schema;
}

Value choice(const std::vector<std::string_view>& choices) {
    Value values = list_of(choices);
    values.push({});
    return map_of({{"enum", values}});
}

Value keys_of(const Schema& schema);

Value value_of(const Option& option) {
    switch (option.kind) {
        case OptionKind::text:
        case OptionKind::path:
            return scalar();
        case OptionKind::flag:
            // YAML 1.2 leaves yes, no, on and off as text.
            return map_of({{"anyOf", list_of({map_of({{"type", list_of({"boolean", "null"})}}),
                                              choice({"true", "false", "yes", "no", "on", "off"})})}});
        case OptionKind::choice:
            return choice(option.choices);
        case OptionKind::rate:
            return map_of({{"anyOf", list_of({amount(option), choice(option.choices)})}});
        case OptionKind::section:
            return keys_of(option.keys);
        case OptionKind::any:
            return option.keys.empty() ? Value::map() : by_shape("object", keys_of(option.keys), scalar());
        default:
            return amount(option);
    }
}

Value keys_of(const Schema& schema) {
    Value properties = Value::map();
    Value required = Value::list();
    for (const Option& option : schema) {
        Value& property =
            properties.set(option.name, option.many ? one_or_list(value_of(option)) : value_of(option));
        property.set("description", option.help);
        if (!option.fallback.empty()) {
            property.set("default", parse_yaml(option.fallback, "the default"));
        }
        if (option.required) {
            required.push(option.name);
        }
    }
    return map_of({{"type", list_of({"object", "null"})},
                   {"properties", properties},
                   {"required", required},
                   {"additionalProperties", false}});
}

/// Says more about a key, if `keys` has it, than its Option does.
void refine(Value& keys, std::string_view key, Value schema) {
    if (Value* property = keys.find("properties")->find(key)) {
        schema.set("description", (*property)["description"]);
        *property = std::move(schema);
    }
}

void allow_extensions(Value& keys) {
    keys.set("patternProperties", map_of({{"^x-", true}}));
}

/// A map whose `type` decides its other keys. `describe` makes the schema of one type's keys.
template <class Type, class Describe>
Value typed(const std::vector<const Type*>& types, const Describe& describe) {
    Value names = Value::list();
    Value branches = Value::list();
    for (const Type* type : types) {
        names.push(type->name);
        Value keys = describe(*type);
        keys.find("properties")->set("type", map_of({{"description", type->summary}}));
        const Value is_it = map_of({{"properties", map_of({{"type", map_of({{"const", type->name}})}})},
                                    {"required", list_of({"type"})}});
        branches.push(map_of({{"if", is_it}, {"then", keys}}));
    }
    return map_of({{"type", "object"},
                   {"required", list_of({"type"})},
                   {"properties", map_of({{"type", map_of({{"enum", names}})}})},
                   {"allOf", branches}});
}

Value device_keys(const runtime::DeviceType& type) {
    Schema schema = node::common_device_schema();
    schema.insert(schema.end(), type.schema.begin(), type.schema.end());
    schema.insert(schema.end(), transport::channel_device_schema().begin(),
                  transport::channel_device_schema().end());
    Value keys = keys_of(schema);
    for (const std::string_view key : {"driver", "format", "registers", "channels"}) {
        refine(keys, key, reference(key));
    }
    return keys;
}

/// A list of steps of the layout language. Which options suit which step is left to `weir check`.
Value steps() {
    Value step = keys_of(format::step_keys_schema());
    for (const std::string_view key : {"do", "then", "else"}) {
        refine(step, key, reference("steps"));
    }
    refine(step, "cases", named(reference("steps")));
    step.set("patternProperties", map_of({{"^[uif][0-9]+(le|be)?$", true}}));
    return map_of({{"type", list_of({"array", "null"})}, {"items", step}});
}

Value format() {
    // Any name may be one from `formats`, so the presets are only offered.
    const Value name = map_of({{"anyOf", list_of({choice(format::preset_names()), scalar()})}});
    Value keys = keys_of(format::format_keys_schema());
    refine(keys, "preset", name);
    refine(keys, "source", named(keys_of(format::field_keys_schema())));
    refine(keys, "fields", named(keys_of(format::field_keys_schema())));
    refine(keys, "state", named(keys_of(format::state_keys_schema())));
    refine(keys, "clocks", named(keys_of(format::clock_keys_schema())));
    refine(keys, "stream_header", reference("steps"));
    refine(keys, "layout", reference("steps"));
    return by_shape("object", keys, name);
}

/// The keys of a link or a sub-channel, where messages may become frames.
Value framing_keys(const Schema& schema) {
    const runtime::DeviceType& readout =
        **std::ranges::find(devices::device_types(), "readout", &runtime::DeviceType::name);
    Value keys = keys_of(schema);
    refine(keys, "format", reference("format"));
    refine(keys, "pool", keys_of(std::ranges::find(readout.schema, "pool", &Option::name)->keys));
    return keys;
}

/// "snd_buf_size" gives "sndBufSize".
std::string camel_case(std::string_view key) {
    std::string camel;
    for (std::size_t i = 0; i < key.size(); ++i) {
        camel += key[i] == '_' ? static_cast<char>(std::toupper(key[++i])) : key[i];
    }
    return camel;
}

/// A sub-channel, or the keys that several share.
Value socket() {
    Schema schema = transport::socket_schema();
    for (Option& option : schema) {
        // The channel, or a proxy, may supply it.
        option.required = false;
        if (option.name == "transport" || option.name == "method") {
            option.choices.emplace_back(option.name == "transport" ? "default" : "unspecified");
        }
    }
    schema.push_back({"name", OptionKind::text, "In a list of channels: the channel's name."});
    schema.push_back({"num_sockets", OptionKind::count, "How many sub-channels have these keys."});
    schema.push_back({"sockets", OptionKind::any, "The sub-channels, each with the keys of its own."});
    Value keys = framing_keys(schema);
    refine(keys, "sockets", one_or_list(reference("socket")));
    // As patterns, FairMQ's spellings are accepted without being offered.
    Value& spellings = keys.set("patternProperties", map_of({{"^(snd|rcv)(Timeout|_timeout)$", scalar()}}));
    for (const Option& option : schema) {
        if (const std::string camel = camel_case(option.name); camel != option.name) {
            spellings.set(fmt::format("^{}$", camel), keys["properties"][option.name]);
        }
    }
    return keys;
}

Value registers() {
    Value keys = keys_of(drivers::registers_schema());
    refine(keys, "bus",
           typed(drivers::bus_types(), [](const drivers::BusType& bus) { return keys_of(bus.schema); }));
    Value map = named(by_shape("object", keys_of(drivers::RegisterMap::schema()), scalar()));
    allow_extensions(map);
    refine(keys, "map", by_shape("object", map, scalar()));
    refine(keys, "on_start", one_or_list(keys_of(drivers::step_schema())));
    refine(keys, "on_stop", one_or_list(keys_of(drivers::step_schema())));
    return keys;
}

/// A JSON Schema (draft 7) of a node's file, made from the option schemas. It catches unknown keys, missing
/// keys and wrong choices. What needs the whole file, such as a link to no device, is left to `weir check`.
Value json_schema() {
    Value top = keys_of(node::node_schema());
    allow_extensions(top);
    refine(top, "monitoring", by_shape("object", top["properties"]["monitoring"], scalar()));
    // Text with commas stands for a list.
    const Value words = map_of({{"type", "string"}, {"pattern", ","}});
    refine(top, "fail_on", map_of({{"if", words}, {"else", top["properties"]["fail_on"]}}));
    refine(top, "formats", named(reference("format")));
    refine(top, "devices", named(reference("device")));
    refine(top, "links", one_or_list(framing_keys(node::link_schema())));

    Value schema = map_of({{"$schema", "http://json-schema.org/draft-07/schema#"}, {"title", "A weir node"}});
    for (const Value::Entry& entry : top.entries()) {
        schema.append(entry);
    }
    schema.set("type", "object");
    const Value sockets = one_or_list(reference("socket"));
    schema.set(
        "definitions",
        map_of({{"device", typed(devices::device_types(), device_keys)},
                {"driver", typed(devices::all_driver_types(),
                                 [](const readout::DriverType& type) { return keys_of(type.schema); })},
                {"format", format()},
                {"steps", steps()},
                {"registers", registers()},
                {"channels", by_shape("array", sockets, named(sockets))},
                {"socket", socket()}}));
    return schema;
}

int print_schema(const Arguments& /*arguments*/) {
    fmt::print("{}\n", to_json(json_schema(), 1));
    return 0;
}

}  // namespace

Command schema_command() {
    return {.name = "schema",
            .summary = "Print a JSON Schema with which editors complete and check a configuration",
            .run = print_schema,
            .footer = "Example:\n  weir schema > weir.schema.json"};
}

}  // namespace weir::cli
