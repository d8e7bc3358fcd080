#include "devices/plugin/instance.h"

#include <algorithm>
#include <memory>

#include "core/error.h"
#include "core/log.h"
#include "core/options/yaml.h"
#include "core/text.h"
#include "core/version.h"

namespace weir::devices {
namespace {

/// Keeps a deadline far from overflow.
constexpr Duration longest_timer = 24h * 365;

/// The keys of a device's entry in the report, which would hide a counter of the same name.
bool is_reserved(std::string_view name, bool holds) {
    constexpr std::string_view names =
        "type state pid frames_in frames_out filtered dead_lettered corrupt dropped restarts trouble bytes "
        "malformed skipped_bytes interruptions in_flight pool sockets registers channels channel_state";
    return name == PluginInstance::starts_counter || std::ranges::count(split(names, ' '), name) != 0 ||
           (holds &&
            std::ranges::count(split("combined repeated late evicted waiting lost", ' '), name) != 0);
}

// To a plugin, a Value is a weir_config.
const weir_config* config_of(const Value* value) {
    return reinterpret_cast<const weir_config*>(value);
}
const Value* value_of(const weir_config* config) {
    return reinterpret_cast<const Value*>(config);
}

const weir_config* item_of(const weir_host* /*host*/, const weir_config* config, std::size_t index,
                           const char** key) {
    const Value* value = value_of(config);
    if (value == nullptr || index >= (value->is_map() ? value->entries().size() : value->items().size())) {
        return nullptr;
    }
    *key = value->is_map() ? value->entries()[index].key.c_str() : "";
    return config_of(value->is_map() ? &value->entries()[index].value : &value->items()[index]);
}

}  // namespace

PluginInstance::PluginInstance(Setting setting, const PluginLibrary& library)
    : setting_(std::move(setting)), library_(library), version_(version()) {
    host_ = {.size = sizeof host_,
             .context = this,
             .version = version_.c_str(),
             .device = setting_.device.c_str(),
             .run = setting_.run,
             .channels = setting_.channels,
             .item = item_of};
    bind_host();
}

PluginInstance::PluginInstance(const Setting& setting) : PluginInstance(setting, load_plugin(setting.keys)) {
    Counter& starts = setting_.counters.get(starts_counter, "Processes that have started the plugin");
    host_.restarted = starts.get() != 0;
    starts.add();
    if (library_.table.create != nullptr && library_.table.create(&host_, &self_) < 0) {
        throw_failure();
    }
    created_ = true;
}

PluginInstance::~PluginInstance() {
    if (created_ && library_.table.destroy != nullptr) {
        library_.table.destroy(self_);
    }
}

PluginOutput PluginInstance::choose_output(const Value& keys, std::span<const format::Format> inputs) {
    const std::string no_device;
    const auto counters = std::make_unique<NamedCounters>();
    SharedText trouble;
    PluginInstance host({keys, no_device, *counters, trouble}, load_plugin(keys));
    try {
        PluginOutput output = host.choose_for(inputs.empty() ? nullptr : &inputs.front().description());
        const auto text = [](const PluginOutput& of) {
            return of.format ? to_json(of.format->description()) : "";
        };
        for (const format::Format& input : inputs.subspan(inputs.empty() ? 0 : 1)) {
            const PluginOutput other = host.choose_for(&input.description());
            if (text(other) != text(output)) {
                throw Error("it chooses different formats for its inputs, and can have only one");
            }
            output.longest = std::max(output.longest, other.longest);
        }
        return output;
    } catch (const Error& error) {
        keys["library"].fail(
            fmt::format("the plugin {} cannot be used here: {}", host.library_.path, error.what()));
    }
}

PluginOutput PluginInstance::choose_for(const Value* input) {
    const weir_plugin& table = library_.table;
    const char* text = table.format;
    std::uint64_t longest = table.longest;
    if (table.choose_format != nullptr &&
        table.choose_format(&host_, config_of(input), &text, &longest) < 0) {
        throw Error(failure_);
    }
    if (longest > gib) {
        throw Error("its 'longest' is above 1 GiB");
    }
    if (text == nullptr || *text == '\0') {
        return {.longest = longest};
    }
    return {format::Format::parse(parse_yaml(text, "its format")), longest};
}

void PluginInstance::bind_host() {
    host_.option = [](const weir_host* host, const char* name, std::uint32_t kind, void* result) {
        return of(host).serve<int>(WEIR_FAILED, [&] { return of(host).read_option(name, kind, result); });
    };
    host_.read = [](const weir_host* host, const weir_config* config, std::uint32_t kind, void* result) {
        return of(host).serve<int>(WEIR_FAILED,
                                   [&] { return of(host).read_value(value_of(config), kind, result); });
    };
    host_.emit = [](const weir_host* host, const void* data, std::size_t length) {
        return of(host).serve<void*>(nullptr, [&] { return of(host).emit(data, length); });
    };
    host_.counter = [](const weir_host* host, const char* name, const char* help, int is_gauge) {
        return of(host).serve<std::uint64_t*>(
            nullptr, [&] { return of(host).make_counter(name, help, is_gauge != 0); });
    };
    host_.set_timer = [](const weir_host* host, std::uint64_t nanoseconds) {
        of(host).timer_ = Duration(std::min<std::uint64_t>(nanoseconds, longest_timer.count()));
    };
    host_.watch = [](const weir_host* host, int descriptor) {
        return of(host).serve<int>(WEIR_FAILED, [&] {
            if (!of(host).setting_.watch) {
                throw Error("only a driver can watch a descriptor");
            }
            of(host).setting_.watch(descriptor);
            return WEIR_OK;
        });
    };
    host_.log = [](const weir_host*, int level, const char* text) noexcept {
        log_line(level == WEIR_INFO      ? LogLevel::info
                 : level == WEIR_WARNING ? LogLevel::warning
                                         : LogLevel::error,
                 text);
    };
    host_.set_trouble = [](const weir_host* host, const char* text) { of(host).setting_.trouble.set(text); };
    host_.fail = [](const weir_host* host, const char* cause) noexcept { of(host).failure_ = cause; };
    host_.failure = [](const weir_host* host) { return of(host).failure_.c_str(); };
}

int PluginInstance::read_option(const char* name, std::uint32_t kind, void* result) {
    const auto option = std::ranges::find(library_.options, std::string_view(name), &Option::name);
    if (option == library_.options.end()) {
        throw Error(fmt::format("it reads the option {}, which it has not declared", in_quotes(name)));
    }
    if (kind != WEIR_TEXT && kind != WEIR_MAP && kind != library_.kinds[option - library_.options.begin()]) {
        throw Error(fmt::format("it reads the option {} as another kind than it declared", in_quotes(name)));
    }
    return read_value(&setting_.keys["options"][name], kind, result);
}

int PluginInstance::read_value(const Value* value, std::uint32_t kind, void* result) {
    if (value == nullptr || value->is_null()) {
        return WEIR_NOTHING;
    }
    auto* const place = static_cast<std::byte*>(result);
    switch (kind) {
        case WEIR_FLAG:
            store<std::uint64_t>(place, value->as_flag() ? 1 : 0);
            break;
        case WEIR_COUNT:
            store(place, value->as_count());
            break;
        case WEIR_NUMBER:
            store(place, value->as_number());
            break;
        case WEIR_SIZE:
            store(place, value->as_size());
            break;
        case WEIR_DURATION:
            store(place, value->as_duration().count());
            break;
        case WEIR_MAP:
            *static_cast<const weir_config**>(result) = config_of(value);
            break;
        default:
            store(place, texts_.try_emplace(value, value->is_scalar() ? value->as_text() : to_json(*value))
                             .first->second.c_str());
    }
    return WEIR_OK;
}

void* PluginInstance::emit(const void* data, std::size_t length) {
    if (!setting_.emit) {
        throw Error("only a holding stage can emit frames");
    }
    const ByteSpan frame = setting_.emit(length);
    return data != nullptr ? std::memcpy(frame.data(), data, length) : std::memset(frame.data(), 0, length);
}

std::uint64_t* PluginInstance::make_counter(std::string_view name, const char* help, bool is_gauge) {
    if (name.empty() || name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != name.npos) {
        throw Error(fmt::format("the counter name {} must be of lower-case letters, digits and underscores",
                                in_quotes(name)));
    }
    if (is_reserved(name, library_.table.kind == WEIR_HOLDING_STAGE)) {
        throw Error(fmt::format("the counter name {} is one of weir's own", in_quotes(name)));
    }
    Counter& counter = setting_.counters.get(name, help != nullptr ? help : "",
                                             is_gauge ? CounterKind::gauge : CounterKind::counter);
    return setting_.committed_counter ? &setting_.committed_counter(name)
                                      : reinterpret_cast<std::uint64_t*>(&counter);
}

void PluginInstance::throw_failure() const {
    throw Error("the plugin failed: " + (failure_.empty() ? "it gave no cause" : failure_));
}

}  // namespace weir::devices
