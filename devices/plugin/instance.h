#pragma once

#include <weir/plugin_abi.h>

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/counters.h"
#include "core/options/options.h"
#include "format/format.h"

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

/// The frames that a plugin makes. It may leave either member open.
struct PluginOutput {
    std::optional<format::Format> format;
    ByteCount longest = 0;
};

/// A plugin at work in its device's process, and the weir_host that serves it.
class PluginInstance {
public:
    /// What it refers to outlives the instance.
    struct Setting {
        /// The map with `library` and `options`, after its schema.
        const Value& keys;
        const std::string& device;
        NamedCounters& counters;
        SharedText& trouble;
        std::uint64_t run = 0;
        /// A driver's weir_host.watch.
        std::function<void(int descriptor)> watch;
        /// A device's weir_host.channels.
        const weir_channels* channels = nullptr;
        /// A holding stage's weir_host.emit, but for filling the frame.
        std::function<ByteSpan(std::size_t length)> emit;
        /// For a holding stage: the word that stands for one of `counters` until the next commit.
        std::function<std::uint64_t&(std::string_view name)> committed_counter;
    };

    /// The counter by which a process knows that it had a predecessor.
    static constexpr std::string_view starts_counter = "starts";

    /// What the plugin of `keys` makes from frames of these formats. Throws UsageError with the place.
    static PluginOutput choose_output(const Value& keys, std::span<const format::Format> inputs = {});

    /// Throws Error if the plugin's `create` fails.
    explicit PluginInstance(const Setting& setting);
    PluginInstance(const PluginInstance&) = delete;
    PluginInstance& operator=(const PluginInstance&) = delete;
    ~PluginInstance();

    const PluginLibrary& library() const { return library_; }
    /// The period that the plugin has set, or 0.
    Duration timer() const { return timer_; }

    /// Calls one of the plugin's functions, if it has it. Throws Error with the plugin's cause if that fails.
    template <class Function, class... Arguments>
    int call(Function weir_plugin::*function, Arguments... arguments) {
        const Function target = library_.table.*function;
        const int result = target != nullptr ? target(self_, arguments...) : WEIR_OK;
        if (result < 0) [[unlikely]] {
            throw_failure();
        }
        return result;
    }

    /// Does what the plugin asked for. An exception must not unwind the plugin's code, so it becomes `failed`
    /// and the text of weir_host.failure.
    template <class Result, class Work>
    Result serve(Result failed, Work work) noexcept {
        try {
            return work();
        } catch (const std::exception& error) {
            failure_ = error.what();
            return failed;
        }
    }

private:
    /// Makes only the host.
    PluginInstance(Setting setting, const PluginLibrary& library);

    static PluginInstance& of(const weir_host* host) { return *static_cast<PluginInstance*>(host->context); }
    void bind_host();
    int read_option(const char* name, std::uint32_t kind, void* result);
    int read_value(const Value* value, std::uint32_t kind, void* result);
    void* emit(const void* data, std::size_t length);
    PluginOutput choose_for(const Value* input);
    std::uint64_t* make_counter(std::string_view name, const char* help, bool is_gauge);
    [[noreturn]] void throw_failure() const;

    Setting setting_;
    const PluginLibrary& library_;
    std::string version_;
    /// The values that the plugin has read as text.
    std::map<const Value*, std::string> texts_;
    std::string failure_;
    Duration timer_{};
    weir_host host_{};
    void* self_ = nullptr;
    bool created_ = false;
};

}  // namespace weir::devices
