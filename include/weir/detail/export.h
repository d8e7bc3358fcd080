// Turns a plugin's class into the C table that weir calls. <weir/plugin.h> includes this after its classes.

#pragma once

#include <weir/plugin.h>

#include <list>
#include <type_traits>

namespace weir::plugin::detail {

template <class Plugin>
struct DeviceCalls;

/// The weir_plugin of a class, and all that it points to.
template <class Plugin>
class Export {
public:
    Export() {
        bind_description();
        bind_functions();
    }
    Export(const Export&) = delete;
    Export& operator=(const Export&) = delete;

    const weir_plugin* get() const { return &table_; }

private:
    struct Instance {
        const weir_host* raw;
        Host host{raw};
        Plugin plugin = make(host);
        HoldingStage::Output output{raw};
        std::vector<Frame> batch = {};
        std::vector<std::byte> state = {};
    };

    template <class Base>
    static constexpr bool is = std::is_base_of_v<Base, Plugin>;

    /// The result is kept in no static variable, since libraries with classes of one name could share that.
    static Description describe() {
        if constexpr (requires { Plugin::describe(); }) {
            return Plugin::describe();
        } else {
            return {};
        }
    }

    static Plugin make(Host& host) {
        if constexpr (std::is_constructible_v<Plugin, Host&>) {
            return Plugin(host);
        } else {
            return Plugin();
        }
    }

    template <class Work>
    static int guarded(const weir_host* host, Work work) noexcept {
        try {
            return work();
        } catch (const std::exception& error) {
            host->fail(host, error.what());
        } catch (...) {
            host->fail(host, "it threw something that is no std::exception");
        }
        return WEIR_FAILED;
    }

    template <auto function, class... Arguments>
    static int call(void* self, Arguments... arguments) noexcept {
        Instance& instance = *static_cast<Instance*>(self);
        return guarded(instance.raw, [&] {
            if constexpr (std::is_member_function_pointer_v<decltype(function)>) {
                (instance.plugin.*function)(arguments...);
            } else if constexpr (std::is_invocable_v<decltype(function), Instance&, Arguments...>) {
                function(instance, arguments...);
            } else {
                function(instance.plugin, arguments...);
            }
            return WEIR_OK;
        });
    }

    static int take(void* self, const weir_frame* raw) noexcept {
        Instance& instance = *static_cast<Instance*>(self);
        return guarded(instance.raw, [&] {
            Frame frame(instance.raw, raw);
            if constexpr (is<Stage>) {
                return static_cast<Stage&>(instance.plugin).process(frame) ? WEIR_OK : WEIR_DROP;
            } else {
                static_cast<Sink&>(instance.plugin).write(frame);
                return WEIR_OK;
            }
        });
    }

    static void take_batch(Instance& instance, const weir_frame* const* frames, std::size_t count) {
        instance.batch.clear();
        for (const weir_frame* frame : std::span(frames, count)) {
            instance.batch.emplace_back(instance.raw, frame);
        }
        if constexpr (is<HoldingStage>) {
            holder(instance).process(instance.batch, instance.output);
        } else if constexpr (is<BatchStage>) {
            static_cast<BatchStage&>(instance.plugin).process(instance.batch);
        } else {
            static_cast<BatchSink&>(instance.plugin).write(instance.batch);
        }
    }

    static HoldingStage& holder(Instance& instance) { return instance.plugin; }
    static void idle(Instance& instance, std::uint64_t time) { holder(instance).idle(time, instance.output); }
    static void finish(Instance& instance) { holder(instance).finish(instance.output); }

    static void save(Instance& instance, const void** state, std::size_t* length) {
        instance.state.clear();
        SavedState saved(instance.state);
        holder(instance).state(saved);
        *state = instance.state.data();
        *length = instance.state.size();
    }

    static void restore(Instance& instance, const void* state, std::size_t length) {
        SavedState saved(std::span(static_cast<const std::byte*>(state), length));
        holder(instance).state(saved);
    }

    static int choose_format(const weir_host* host, const weir_config* input, const char** format,
                             std::uint64_t* longest) noexcept {
        static std::string text;
        return guarded(host, [&] {
            const OutputFormat chosen = describe().choose_format(Host(host), {host, input});
            text = chosen.format;
            *format = text.empty() ? *format : text.c_str();
            *longest = chosen.longest == 0 ? *longest : chosen.longest;
            return WEIR_OK;
        });
    }

    static int read(void* self, void* buffer, std::size_t capacity, std::size_t* length) noexcept {
        Instance& instance = *static_cast<Instance*>(self);
        return guarded(instance.raw, [&] {
            Driver& driver = instance.plugin;
            const Read found = driver.read({static_cast<std::byte*>(buffer), capacity});
            *length = found.length;
            return found.result;
        });
    }

    const weir_option* const* bind_options(std::vector<Option>& options) {
        std::vector<const weir_option*>& list = option_lists_.emplace_back();
        for (Option& option : options) {
            option.choices.push_back(nullptr);
            const weir_option* const* keys = bind_options(option.keys);
            options_.push_back({sizeof(weir_option), static_cast<std::uint32_t>(option.kind), option.name,
                                option.help, option.fallback, option.choices.data(), option.least,
                                option.most, option.required, keys, option.list});
            list.push_back(&options_.back());
        }
        list.push_back(nullptr);
        return list.data();
    }

    void bind_description() {
        description_.fields.push_back(nullptr);
        table_.size = sizeof table_;
        table_.abi = WEIR_PLUGIN_ABI;
        table_.flags = (description_.rewrites ? WEIR_REWRITES : 0) |
                       (description_.safe_in_replay ? WEIR_SAFE_IN_REPLAY : 0) |
                       (description_.datagrams ? WEIR_DATAGRAMS : 0) |
                       (description_.cannot_wait ? WEIR_CANNOT_WAIT : 0);
        table_.options = bind_options(description_.options);
        table_.fields = description_.fields.data();
        table_.format = description_.format;
        table_.longest = description_.longest;
        table_.choose_format = description_.choose_format != nullptr ? choose_format : nullptr;
    }

    void bind_functions() {
        table_.create = [](const weir_host* host, void** self) {
            return guarded(host, [&] {
                *self = new Instance{host};
                return WEIR_OK;
            });
        };
        table_.destroy = [](void* self) { delete static_cast<Instance*>(self); };
        if constexpr (is<Device>) {
            table_.kind = WEIR_DEVICE;
            table_.run = call<&DeviceCalls<Plugin>::run>;
            table_.idle = call<&DeviceCalls<Plugin>::idle, std::uint64_t>;
            table_.event = call<&DeviceCalls<Plugin>::event, const weir_event*>;
        } else if constexpr (is<Driver>) {
            table_.kind = WEIR_DRIVER;
            table_.start = call<&Driver::start>;
            table_.read = read;
            table_.stop = call<&Driver::stop>;
        } else if constexpr (is<HoldingStage>) {
            table_.kind = WEIR_HOLDING_STAGE;
            table_.idle = call<idle, std::uint64_t>;
            table_.finish = call<finish>;
            table_.save = call<save, const void**, std::size_t*>;
            table_.restore = call<restore, const void*, std::size_t>;
        } else {
            static_assert(is<Consumer>, "a plugin derives from a Stage, a Sink, Driver or Device");
            table_.kind = is<Stage> || is<BatchStage> ? WEIR_STAGE : WEIR_SINK;
            table_.idle = call<&Consumer::idle, std::uint64_t>;
            table_.finish = call<&Consumer::finish>;
        }
        if constexpr (is<Stage> || is<Sink>) {
            table_.frame = take;
        } else if constexpr (is<Consumer> || is<HoldingStage>) {
            table_.batch = call<take_batch, const weir_frame* const*, std::size_t>;
        }
        if constexpr (is<Sink>) {
            table_.flush = call<&Sink::flush>;
        } else if constexpr (is<BatchSink>) {
            table_.flush = call<&BatchSink::flush>;
        }
    }

    Description description_ = describe();
    /// These are lists, so that the table can point to their items.
    std::list<weir_option> options_;
    std::list<std::vector<const weir_option*>> option_lists_;
    weir_plugin table_{};
};

}  // namespace weir::plugin::detail
