// Write a plugin for weir: derive a class from one of those below, and name it in WEIR_PLUGIN(). All of this
// header is compiled into the plugin, which links no library of weir's.
//
//   Driver              reads a board
//   Stage, BatchStage   keeps, drops or replaces frames, one by one or a batch at a time
//   HoldingStage        makes any number of new frames, and has a state that survives its process
//   Sink, BatchSink     takes frames out of the node
//
// The class has a constructor that takes a Host, or nothing, and may have a `static Description describe()`.
// Any of its functions may throw: the device's process then ends with that message, and is restarted.

#pragma once

#include <weir/detail/saved_state.h>
#include <weir/plugin_abi.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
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
    /// A map with the keys in Option::keys.
    map = WEIR_MAP,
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
    /// The option takes a list of its kind. A single value stands for a list of one.
    bool list = false;
    /// The keys of a map. A single key named "*" stands for any key.
    std::vector<Option> keys = {};
};

/// A single value, a list or a map, from the options or from a format. One that is absent reads as empty,
/// false or 0. Reading a value as something that it is not throws.
class ConfigValue {
public:
    ConfigValue(const weir_host* host, const weir_config* config, const char* key = "")
        : host_(host), config_(config), key_(key) {}

    bool exists() const { return config_ != nullptr; }
    /// Its key, if it is an item of a map.
    std::string key() const { return key_; }

    /// The text of a list or a map is JSON.
    std::string text() const { return read<const char*>(WEIR_TEXT, ""); }
    bool flag() const { return read<std::uint64_t>(WEIR_FLAG) != 0; }
    std::uint64_t count() const { return read<std::uint64_t>(WEIR_COUNT); }
    double number() const { return read<double>(WEIR_NUMBER); }
    std::uint64_t size() const { return read<std::uint64_t>(WEIR_SIZE); }
    std::chrono::nanoseconds duration() const {
        return std::chrono::nanoseconds(read<std::uint64_t>(WEIR_DURATION));
    }

    /// The items of a list or a map.
    std::vector<ConfigValue> items() const {
        std::vector<ConfigValue> all;
        const char* name = "";
        while (const weir_config* item = host_->item(host_, config_, all.size(), &name)) {
            all.emplace_back(host_, item, name);
        }
        return all;
    }
    ConfigValue operator[](std::string_view name) const {
        for (const ConfigValue& item : items()) {
            if (item.key_ == name) {
                return item;
            }
        }
        return {host_, nullptr};
    }

private:
    template <class Result>
    Result read(std::uint32_t kind, Result value = {}) const {
        if (host_->read(host_, config_, kind, &value) == WEIR_FAILED) {
            throw std::runtime_error(host_->failure(host_));
        }
        return value;
    }

    const weir_host* host_;
    const weir_config* config_;
    const char* key_;
};

class Host;

/// What Description::choose_format returns. A member that is empty or 0 leaves the description's as it is.
struct OutputFormat {
    std::string format = {};
    std::uint64_t longest = 0;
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
    /// A preset, or a description in YAML: a driver's default format, or that of a stage's new frames.
    const char* format = nullptr;
    /// The longest datagram or new frame, or 0 for the default.
    std::uint64_t longest = 0;
    /// Chooses those two from the options, and from the format of the input, which a driver lacks. It runs
    /// wherever the configuration is checked, so it only reads them. It may throw to refuse the
    /// configuration.
    OutputFormat (*choose_format)(const Host& host, const ConfigValue& input) = nullptr;
};

/// A number in the report and in /metrics. It keeps its value when the device is restarted. A holding
/// stage makes its counters in its constructor, always the same ones, and they are saved with its state.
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

    /// An option of any kind. This is how a list or a map is read.
    ConfigValue value(const char* name) const { return {host_, option<const weir_config*>(name, WEIR_MAP)}; }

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

    /// In a BatchStage: the frame goes on. Keep or replace frames in the order of the batch.
    void keep() { host_.require(frame_->keep(frame_) == WEIR_OK); }

    /// With Description::rewrites, once for a frame that is then kept. Returns the bytes that go on in its
    /// place, to be changed: a copy of the frame, cut or filled up with zeros to `length`. In a BatchStage
    /// it keeps the frame too, and the bytes are valid until the next frame is kept.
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

/// A Stage that gets several frames of one stream at a time. Where a batch ends is a matter of chance.
class BatchStage : public Consumer {
public:
    /// Calls keep() or replace() on the frames that go on.
    virtual void process(std::span<Frame> batch) = 0;
};

/// A Sink that gets several frames of one stream at a time.
class BatchSink : public Consumer {
public:
    virtual void write(std::span<const Frame> batch) = 0;
    /// As Sink::flush().
    virtual void flush() = 0;
};

/// Takes frames in, and sends any number of new ones as a stream of its own. weir commits the state together
/// with the input and the output. So whenever the process dies, each frame is used once and sent once.
class HoldingStage {
public:
    /// Valid during the call that it is passed to.
    class Output {
    public:
        explicit Output(const weir_host* host) : host_(host) {}

        /// Sends a frame of `length` zeros, and returns them to be changed until the next emit().
        std::span<std::byte> emit(std::size_t length) { return emit(nullptr, length); }
        /// The same, with a copy of `content`.
        std::span<std::byte> emit(std::span<const std::byte> content) {
            return emit(content.data(), content.size());
        }

    private:
        std::span<std::byte> emit(const void* content, std::size_t length) {
            void* place = host_->emit(host_, content, length);
            if (place == nullptr) {
                throw std::runtime_error(host_->failure(host_));
            }
            return {static_cast<std::byte*>(place), length};
        }

        const weir_host* host_;
    };

    virtual ~HoldingStage() = default;
    /// Gets several frames of one stream. Where a batch ends is a matter of chance.
    virtual void process(std::span<const Frame> batch, Output& output) = 0;
    /// Names every member that changes from one call to the next: `saved(count_, sums_)`. weir calls it to
    /// save them, about once a batch, and to restore them after the constructor of a restarted process.
    virtual void state(SavedState& saved) = 0;
    /// As Consumer::idle().
    virtual void idle(std::uint64_t /*time*/, Output& /*output*/) {}
    /// The run's last frame has been: emit what is left.
    virtual void finish(Output& /*output*/) {}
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

}  // namespace weir::plugin

#include <weir/detail/export.h>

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
