#include "devices/plugin/instance.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "core/version.h"

namespace weir::devices {
namespace {

/// Keeps a deadline far from overflow.
constexpr Duration longest_timer = 24h * 365;

/// The keys of a device's entry in the report, which would hide a counter of the same name.
bool is_reserved(std::string_view name) {
    constexpr std::string_view names =
        "type state pid frames_in frames_out filtered dead_lettered corrupt dropped restarts trouble bytes "
        "malformed skipped_bytes interruptions in_flight pool sockets registers channels channel_state";
    return name == PluginInstance::starts_counter || std::ranges::count(split(names, ' '), name) != 0;
}

}  // namespace

PluginInstance::PluginInstance(Setting setting)
    : setting_(std::move(setting)), library_(load_plugin(setting_.keys)), version_(version()) {
    Counter& starts = setting_.counters.get(starts_counter, "Processes that have started the plugin");
    host_ = {.size = sizeof host_,
             .restarted = starts.get() != 0,
             .context = this,
             .version = version_.c_str(),
             .device = setting_.device.c_str(),
             .run = setting_.run,
             .channels = setting_.channels};
    bind_host();
    starts.add();
    if (library_.table.create != nullptr && library_.table.create(&host_, &self_) < 0) {
        throw_failure();
    }
}

PluginInstance::~PluginInstance() {
    if (library_.table.destroy != nullptr) {
        library_.table.destroy(self_);
    }
}

void PluginInstance::bind_host() {
    host_.option = [](const weir_host* host, const char* name, std::uint32_t kind, void* result) {
        return of(host).serve<int>(WEIR_FAILED, [&] { return of(host).read_option(name, kind, result); });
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
    if (kind != WEIR_TEXT && kind != library_.kinds[option - library_.options.begin()]) {
        throw Error(fmt::format("it reads the option {} as another kind than it declared", in_quotes(name)));
    }
    const Value& value = setting_.keys["options"][name];
    if (value.is_null()) {
        return WEIR_NOTHING;
    }
    auto* const place = static_cast<std::byte*>(result);
    switch (kind) {
        case WEIR_FLAG:
            store<std::uint64_t>(place, value.as_flag() ? 1 : 0);
            break;
        case WEIR_COUNT:
            store(place, value.as_count());
            break;
        case WEIR_NUMBER:
            store(place, value.as_number());
            break;
        case WEIR_SIZE:
            store(place, value.as_size());
            break;
        case WEIR_DURATION:
            store(place, value.as_duration().count());
            break;
        default:
            store(place, texts_.try_emplace(name, value.as_text()).first->second.c_str());
    }
    return WEIR_OK;
}

std::uint64_t* PluginInstance::make_counter(std::string_view name, const char* help, bool is_gauge) {
    if (name.empty() || name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != name.npos) {
        throw Error(fmt::format("the counter name {} must be of lower-case letters, digits and underscores",
                                in_quotes(name)));
    }
    if (is_reserved(name)) {
        throw Error(fmt::format("the counter name {} is one of weir's own", in_quotes(name)));
    }
    Counter& counter = setting_.counters.get(name, help != nullptr ? help : "",
                                             is_gauge ? CounterKind::gauge : CounterKind::counter);
    return reinterpret_cast<std::uint64_t*>(&counter);
}

void PluginInstance::throw_failure() const {
    throw Error("the plugin failed: " + (failure_.empty() ? "it gave no cause" : failure_));
}

}  // namespace weir::devices
