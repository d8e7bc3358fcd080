// Write a stage, a sink or a driver for weir: derive a class from Stage, Sink or Driver, and name it in
// WEIR_PLUGIN(). All of this header is compiled into the plugin, which links no library of weir's.
//
// The class has a constructor that takes a Host, or nothing, and may have a `static Description describe()`.
// Any of its functions may throw: the device's process then ends with that message, and is restarted.

#pragma once

#include <weir/plugin_abi.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace weir::plugin {

enum class Kind : std::uint32_t {
    text = WEIR_TEXT,
    /// Made absolute, from the configuration file's folder.
    path = WEIR_PATH,
    flag = WEIR_FLAG,
    count = WEIR_COUNT,
    number = WEIR_NUMBER,
    size = WEIR_SIZE,
    duration = WEIR_DURATION,
    choice = WEIR_CHOICE,
    /// The name of a field, which every format that reaches the plugin must have.
    field = WEIR_FIELD,
};

/// One key of `options`. Its texts must last, as literals do.
struct Option {
    const char* name = nullptr;
    Kind kind = Kind::text;
    const char* help = nullptr;
    /// The default, as a user would write it: "64 KiB".
    const char* fallback = nullptr;
    bool required = false;
    /// Bounds of a count, of a size in bytes, or of a duration in nanoseconds.
    std::uint64_t least = 0;
    std::uint64_t most = UINT64_MAX;
    std::vector<const char*> choices = {};
};

/// What `weir check` knows of a plugin.
struct Description {
    std::vector<Option> options = {};
    /// The fields that a stage or a sink reads whatever its options say.
    std::vector<const char*> fields = {};
    /// A stage that calls Frame::replace().
    bool rewrites = false;
    /// A sink that touches nothing live, and so also runs under `--replay`.
    bool safe_in_replay = false;
    /// A driver whose every read is one datagram of whole frames. Otherwise it gives a byte stream.
    bool datagrams = false;
    /// With `datagrams`: the board cannot be held back, so at a full pool weir reads on, and drops.
    bool cannot_wait = false;
    /// A preset, or a description in YAML: a driver's default format, or that of replaced frames.
    const char* format = nullptr;
    /// The longest datagram or replacement, or 0 for the default.
    std::uint64_t longest = 0;
};

/// A number in the report and in /metrics. It keeps its value when the device is restarted.
class Counter {
public:
    explicit Counter(std::uint64_t* word) : word_(word) {}

    void add(std::uint64_t amount = 1) { set(get() + amount); }
    void set(std::uint64_t value) { __atomic_store_n(word_, value, __ATOMIC_RELAXED); }
    std::uint64_t get() const { return __atomic_load_n(word_, __ATOMIC_RELAXED); }

private:
    std::uint64_t* word_;
};

/// See <weir/device.h>.
class Device;

/// What weir offers. A plugin may keep a copy, and uses it from the thread that weir calls it on.
class Host {
public:
    explicit Host(const weir_host* host) : host_(host) {}

    std::string_view version() const { return host_->version; }
    std::string_view device() const { return host_->device; }
    /// A driver gets 0.
    std::uint64_t run() const { return host_->run; }
    /// Whether an earlier process of this device has died in this run.
    bool restarted() const { return host_->restarted != 0; }

    /// Whether an option was given, or has a default. If not, it reads as empty, false or 0.
    bool has(const char* name) const { return option<const char*>(name, WEIR_TEXT) != nullptr; }
    /// A text, a path, a choice or a field's name.
    std::string text(const char* name) const { return has(name) ? option<const char*>(name, WEIR_TEXT) : ""; }
    bool flag(const char* name) const { return option<std::uint64_t>(name, WEIR_FLAG) != 0; }
    std::uint64_t count(const char* name) const { return option<std::uint64_t>(name, WEIR_COUNT); }
    double number(const char* name) const { return option<double>(name, WEIR_NUMBER); }
    std::uint64_t size(const char* name) const { return option<std::uint64_t>(name, WEIR_SIZE); }
    std::chrono::nanoseconds duration(const char* name) const {
        return std::chrono::nanoseconds(option<std::uint64_t>(name, WEIR_DURATION));
    }

    /// A name has lower-case letters, digits and underscores.
    Counter counter(const char* name, const char* help) const { return make_counter(name, help, 0); }
    /// A counter that may also fall.
    Counter gauge(const char* name, const char* help) const { return make_counter(name, help, 1); }

    /// In the constructor: sets the period of idle(), or for a driver the longest pause between reads.
    void set_timer(std::chrono::nanoseconds period) const {
        host_->set_timer(host_, period.count() > 0 ? static_cast<std::uint64_t>(period.count()) : 0);
    }
    /// For a driver: read again when this descriptor is readable. Pass -1 before closing it.
    void watch(int descriptor) const { require(host_->watch(host_, descriptor) != WEIR_FAILED); }

    void log(const std::string& text) const { host_->log(host_, WEIR_INFO, text.c_str()); }
    void warn(const std::string& text) const { host_->log(host_, WEIR_WARNING, text.c_str()); }
    /// What keeps the device from working, for the status. Empty when nothing does.
    void set_trouble(const std::string& text) const { host_->set_trouble(host_, text.c_str()); }

private:
    friend class Device;
    friend class Frame;

    void require(bool succeeded) const {
        if (!succeeded) {
            throw std::runtime_error(host_->failure(host_));
        }
    }

    template <class Result>
    Result option(const char* name, std::uint32_t kind) const {
        Result value{};
        require(host_->option(host_, name, kind, &value) != WEIR_FAILED);
        return value;
    }

    Counter make_counter(const char* name, const char* help, int is_gauge) const {
        std::uint64_t* word = host_->counter(host_, name, help, is_gauge);
        require(word != nullptr);
        return Counter(word);
    }

    const weir_host* host_;
};

/// The time that a board wrote into a frame.
struct Time {
    /// The low 64 bits. Only seconds and picoseconds together, as in VITA 49, need more.
    std::uint64_t ticks = 0;
    std::uint64_t high_ticks = 0;
    /// Ticks a second.
    double rate = 0;

    long double seconds() const { return (high_ticks * 0x1p64L + ticks) / rate; }
};

/// It and all that it returns are valid during the call that it is passed to.
class Frame {
public:
    Frame(const weir_host* host, const weir_frame* frame) : host_(host), frame_(frame) {}

    /// Of any alignment.
    std::span<const std::byte> bytes() const {
        return {static_cast<const std::byte*>(frame_->data), frame_->length};
    }
    /// (stream, number) is the frame's key.
    std::uint64_t stream() const { return frame_->stream; }
    std::uint64_t number() const { return frame_->number; }
    /// Nanoseconds since 1970-01-01 UTC.
    std::uint64_t arrival() const { return frame_->arrival; }
    std::string_view readout() const { return frame_->readout; }
    /// The format's description, as JSON.
    std::string_view format() const { return frame_->format; }

    /// One of the format's `source` or `fields` entries. Throws if there is none of that name.
    std::uint64_t field(const char* name) const {
        std::uint64_t value = 0;
        host_.require(frame_->field(frame_, name, &value) == WEIR_OK);
        return value;
    }
    std::uint64_t field(const std::string& name) const { return field(name.c_str()); }

    /// Nothing if the format has no `time`.
    std::optional<Time> time() const {
        std::uint64_t ticks[2] = {};
        double rate = 0;
        const int result = frame_->time(frame_, ticks, &rate);
        host_.require(result != WEIR_FAILED);
        return result == WEIR_OK ? std::optional(Time{ticks[0], ticks[1], rate}) : std::nullopt;
    }

    /// With Description::rewrites, once for a frame that is then kept. Returns the bytes that go on in its
    /// place, to be changed: a copy of the frame, cut or filled up with zeros to `length`.
    std::span<std::byte> replace(std::size_t length) { return replace(nullptr, length); }
    /// The same, with a copy of `content`.
    std::span<std::byte> replace(std::span<const std::byte> content) {
        return replace(content.data(), content.size());
    }

private:
    std::span<std::byte> replace(const void* content, std::size_t length) {
        void* place = frame_->replace(frame_, content, length);
        host_.require(place != nullptr);
        return {static_cast<std::byte*>(place), length};
    }

    Host host_;
    const weir_frame* frame_;
};

/// What stages and sinks share.
class Consumer {
public:
    virtual ~Consumer() = default;
    /// No frame has come for the period of Host::set_timer(). `time` is on the clock of Frame::arrival().
    virtual void idle(std::uint64_t /*time*/) {}
    /// The run's last frame has been.
    virtual void finish() {}
};

/// After a death, frames come again, perhaps to another worker. So decide from the frame alone.
class Stage : public Consumer {
public:
    /// Returns whether to keep the frame.
    virtual bool process(Frame& frame) = 0;
};

/// Gets each frame once. Only those since the last finished flush() come again after a death.
class Sink : public Consumer {
public:
    virtual void write(const Frame& frame) = 0;
    /// Makes every frame so far safe from the death of this process. They then count as delivered.
    virtual void flush() = 0;
};

/// What Driver::read() found.
struct Read {
    int result = WEIR_NOTHING;
    std::size_t length = 0;

    /// A datagram that did not fit has a `size` above the buffer's, and counts as malformed.
    static Read data(std::size_t size) { return {WEIR_OK, size}; }
    static Read nothing() { return {WEIR_NOTHING}; }
    /// The board's data broke off here, and some may be lost.
    static Read interruption() { return {WEIR_INTERRUPTED}; }
    /// There will never be more.
    static Read end() { return {WEIR_END}; }
};

class Driver {
public:
    virtual ~Driver() = default;
    /// The node is ready: let the board send.
    virtual void start() {}
    /// Writes what is there into `buffer`, which lies in the pool, and does not wait for more.
    virtual Read read(std::span<std::byte> buffer) = 0;
    /// The run is ending. Reads go on until one finds nothing.
    virtual void stop() {}
};

namespace detail {

template <class Plugin>
struct DeviceCalls;

/// The weir_plugin of a class, and all that it points to.
template <class Plugin>
class Export {
public:
    Export() {
        if constexpr (requires { Plugin::describe(); }) {
            description_ = Plugin::describe();
        }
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
    };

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
            if constexpr (std::is_base_of_v<Stage, Plugin>) {
                return static_cast<Stage&>(instance.plugin).process(frame) ? WEIR_OK : WEIR_DROP;
            } else {
                static_cast<Sink&>(instance.plugin).write(frame);
                return WEIR_OK;
            }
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

    void bind_description() {
        options_.reserve(description_.options.size());
        for (Option& option : description_.options) {
            option.choices.push_back(nullptr);
            options_.push_back({sizeof(weir_option), static_cast<std::uint32_t>(option.kind), option.name,
                                option.help, option.fallback, option.choices.data(), option.least,
                                option.most, option.required});
            option_list_.push_back(&options_.back());
        }
        option_list_.push_back(nullptr);
        description_.fields.push_back(nullptr);
        table_.size = sizeof table_;
        table_.abi = WEIR_PLUGIN_ABI;
        table_.flags = (description_.rewrites ? WEIR_REWRITES : 0) |
                       (description_.safe_in_replay ? WEIR_SAFE_IN_REPLAY : 0) |
                       (description_.datagrams ? WEIR_DATAGRAMS : 0) |
                       (description_.cannot_wait ? WEIR_CANNOT_WAIT : 0);
        table_.options = option_list_.data();
        table_.fields = description_.fields.data();
        table_.format = description_.format;
        table_.longest = description_.longest;
    }

    void bind_functions() {
        table_.create = [](const weir_host* host, void** self) {
            return guarded(host, [&] {
                *self = new Instance{host};
                return WEIR_OK;
            });
        };
        table_.destroy = [](void* self) { delete static_cast<Instance*>(self); };
        if constexpr (std::is_base_of_v<Device, Plugin>) {
            table_.kind = WEIR_DEVICE;
            table_.run = call<&DeviceCalls<Plugin>::run>;
            table_.idle = call<&DeviceCalls<Plugin>::idle, std::uint64_t>;
            table_.event = call<&DeviceCalls<Plugin>::event, const weir_event*>;
        } else if constexpr (std::is_base_of_v<Driver, Plugin>) {
            table_.kind = WEIR_DRIVER;
            table_.start = call<&Driver::start>;
            table_.read = read;
            table_.stop = call<&Driver::stop>;
        } else {
            static_assert(std::is_base_of_v<Consumer, Plugin>,
                          "a plugin derives from Stage, Sink, Driver or Device");
            table_.kind = std::is_base_of_v<Stage, Plugin> ? WEIR_STAGE : WEIR_SINK;
            table_.frame = take;
            table_.idle = call<&Consumer::idle, std::uint64_t>;
            table_.finish = call<&Consumer::finish>;
        }
        if constexpr (std::is_base_of_v<Sink, Plugin>) {
            table_.flush = call<&Sink::flush>;
        }
    }

    Description description_;
    std::vector<weir_option> options_;
    std::vector<const weir_option*> option_list_;
    weir_plugin table_{};
};

}  // namespace detail
}  // namespace weir::plugin

/// Makes a class the library's plugin. Write it once, outside any namespace.
#define WEIR_PLUGIN(...)                                                       \
    extern "C" const weir_plugin* weir_plugin_entry() {                        \
        try {                                                                  \
            static const ::weir::plugin::detail::Export<__VA_ARGS__> exported; \
            return exported.get();                                             \
        } catch (...) {                                                        \
            return nullptr;                                                    \
        }                                                                      \
    }
