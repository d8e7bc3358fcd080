// The binary interface between weir and a plugin, in C. C++ code uses <weir/plugin.h>, which stands on it.
//
// Later releases only add: members at the end of a struct, flags, and values of an enum. Each struct starts
// with the size that its maker knew. So a plugin, once built, loads into every later weir.
//
// weir calls a plugin from one thread, and the plugin calls weir only from inside those calls. No exception
// may leave a function. Texts end in a zero byte.

#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Rises with each release that adds to the interface. weir refuses a plugin with a higher one than its own.
#define WEIR_PLUGIN_ABI 3

enum weir_plugin_kind {
    WEIR_STAGE = 1,
    WEIR_SINK = 2,
    WEIR_DRIVER = 3,
    WEIR_DEVICE = 4,
    WEIR_HOLDING_STAGE = 5
};

enum weir_plugin_flag {
    /// A stage that replaces frames.
    WEIR_REWRITES = 1,
    /// A sink that touches nothing live, and so also runs under `--replay`.
    WEIR_SAFE_IN_REPLAY = 2,
    /// A driver whose every read is one datagram of whole frames. Otherwise it gives a byte stream.
    WEIR_DATAGRAMS = 4,
    /// With WEIR_DATAGRAMS: the board cannot be held back, so at a full pool weir reads on, and drops.
    WEIR_CANNOT_WAIT = 8,
};

enum weir_option_kind {
    WEIR_TEXT = 0,
    WEIR_PATH = 1,
    WEIR_FLAG = 2,
    WEIR_COUNT = 3,
    WEIR_NUMBER = 4,
    WEIR_SIZE = 5,
    WEIR_DURATION = 6,
    WEIR_CHOICE = 7,
    /// The name of a field, which every format that reaches a stage or a sink must have.
    WEIR_FIELD = 8,
    /// Since version 3. A map with the keys in weir_option.keys.
    WEIR_MAP = 9,
};

enum weir_result {
    /// From any function that returns an int. A plugin calls weir_host.fail first.
    WEIR_FAILED = -1,
    WEIR_OK = 0,
    /// From a stage's `frame`: the frame goes no further. WEIR_OK keeps it.
    WEIR_DROP = 1,
    /// There is no such value, or from `read`, no data now.
    WEIR_NOTHING = 2,
    /// From `read`: there will never be more.
    WEIR_END = 3,
    /// From `read`: the board's data broke off here, and some may be lost.
    WEIR_INTERRUPTED = 4,
};

enum weir_log_level { WEIR_INFO = 0, WEIR_WARNING = 1, WEIR_ERROR = 2 };

/// See <weir/device_abi.h>.
struct weir_channels;
struct weir_event;

/// A single value, a list or a map, from the options or from a format. It is read through the weir_host.
struct weir_config;

/// One key of `options`.
struct weir_option {
    uint32_t size;
    uint32_t kind;
    const char* name;
    const char* help;
    /// The default as a user would write it, or null.
    const char* fallback;
    /// For WEIR_CHOICE, ended by a null.
    const char* const* choices;
    /// Bounds of a count, of a size in bytes, or of a duration in nanoseconds. A `most` of 0 is no bound.
    uint64_t least;
    uint64_t most;
    uint32_t required;

    /// Since version 3. For WEIR_MAP, ended by a null. A single key named "*" stands for any key.
    const struct weir_option* const* keys;
    /// Not 0 if the option takes a list of its kind.
    uint32_t list;
};

/// What weir offers. It outlives the plugin's instance, as does all that it returns.
struct weir_host {
    uint32_t size;
    /// Not 0 if an earlier process of this device has died in this run.
    uint32_t restarted;
    void* context;
    const char* version;
    const char* device;
    /// The run's number. A driver gets 0.
    uint64_t run;

    /// Reads an option into a `const char*` (WEIR_TEXT, which suits every option), a `double` (WEIR_NUMBER)
    /// or a `uint64_t` (a flag, a count, bytes or nanoseconds). WEIR_MAP also suits every option, and gives a
    /// `const struct weir_config*`. Returns WEIR_NOTHING if the option has no value.
    int (*option)(const struct weir_host* host, const char* name, uint32_t kind, void* value);
    /// A word in shared memory, to be written with relaxed atomic stores. Null on failure.
    uint64_t* (*counter)(const struct weir_host* host, const char* name, const char* help, int is_gauge);
    /// Inside `create`: sets the period of `idle`, or for a driver the longest pause between reads.
    void (*set_timer)(const struct weir_host* host, uint64_t nanoseconds);
    /// For a driver: read again when this descriptor is readable. Pass -1 before closing it.
    int (*watch)(const struct weir_host* host, int descriptor);
    void (*log)(const struct weir_host* host, int level, const char* text);
    /// What keeps the device from working, for the status. Empty when nothing does.
    void (*set_trouble)(const struct weir_host* host, const char* text);
    /// Gives the cause of the WEIR_FAILED that the plugin is about to return.
    void (*fail)(const struct weir_host* host, const char* cause);
    /// Why the last function of the host or of a frame failed. Valid until the next failure.
    const char* (*failure)(const struct weir_host* host);

    /// Since version 2. Null but for a WEIR_DEVICE.
    const struct weir_channels* channels;

    /// Since version 3. Reads a value as `option` does. The text of a list or a map is JSON.
    int (*read)(const struct weir_host* host, const struct weir_config* config, uint32_t kind, void* value);
    /// An item of a list or a map, or null after the last. `key` is set to its key, or to an empty text.
    const struct weir_config* (*item)(const struct weir_host* host, const struct weir_config* config,
                                      size_t index, const char** key);
    /// For a holding stage, inside `batch`, `idle` or `finish`: sends a frame of `length` bytes. They are a
    /// copy of `data`, or zeros if that is null. The plugin may change them until its next `emit`, or until
    /// it returns. Null on failure.
    void* (*emit)(const struct weir_host* host, const void* data, size_t length);
};

/// Valid during the call that it is passed to.
struct weir_frame {
    uint32_t size;
    void* context;
    /// Read-only, and of any alignment.
    const void* data;
    size_t length;
    /// (stream, number) is the frame's key.
    uint64_t stream;
    uint64_t number;
    /// Nanoseconds since 1970-01-01 UTC.
    uint64_t arrival;
    const char* readout;
    /// The format's description, as JSON.
    const char* format;

    /// Reads one of the format's `source` or `fields` entries.
    int (*field)(const struct weir_frame* frame, const char* name, uint64_t* value);
    /// The format's `time`: the low and the high 64 bits of its ticks, and ticks a second. WEIR_NOTHING if
    /// the format has none.
    int (*time)(const struct weir_frame* frame, uint64_t ticks[2], double* rate);
    /// With WEIR_REWRITES, once for a frame that is then kept: `length` bytes take its place. They are a copy
    /// of `data`, or if that is null of the frame, cut or filled up with zeros. The plugin may change them
    /// until it keeps or replaces the next frame, or returns. Null on failure.
    void* (*replace)(const struct weir_frame* frame, const void* data, size_t length);

    /// Since version 3. Inside a stage's `batch`: the frame goes on. `replace` keeps a frame too. Frames are
    /// kept in the order of the batch.
    int (*keep)(const struct weir_frame* frame);
};

/// What a library is. It and all that it points to stay as they are for the life of the process.
struct weir_plugin {
    uint32_t size;
    /// WEIR_PLUGIN_ABI
    uint32_t abi;
    uint32_t kind;
    uint32_t flags;
    /// Null, or ended by a null.
    const struct weir_option* const* options;
    /// The fields that it reads whatever its options say. Null, or ended by a null.
    const char* const* fields;
    /// Null, or a preset or a description in YAML: a driver's default format, or that of a stage's new
    /// frames.
    const char* format;
    /// The longest datagram or new frame, or 0 for the default.
    uint64_t longest;

    /// Makes the instance, in the device's own process. Each function is optional, but for `frame` or
    /// `batch`, `read` or `run`.
    int (*create)(const struct weir_host* host, void** self);
    void (*destroy)(void* self);

    /// Stages and sinks.
    int (*frame)(void* self, const struct weir_frame* frame);
    /// No frame has come for the timer's period. `time` is on the clock of weir_frame.arrival.
    int (*idle)(void* self, uint64_t time);
    /// Sinks: makes every frame so far safe from the death of this process.
    int (*flush)(void* self);
    /// Stages and sinks: the run's last frame has been.
    int (*finish)(void* self);

    /// Drivers: the node is ready, so let the board send.
    int (*start)(void* self);
    /// Does not wait. With WEIR_OK, `length` says how much it wrote. A datagram that did not fit has a
    /// `length` above `capacity`, and counts as malformed.
    int (*read)(void* self, void* buffer, size_t capacity, size_t* length);
    /// The run is ending. Reads go on until one finds nothing.
    int (*stop)(void* self);

    /// Devices, since version 2: does all the work, and returns when the device has finished.
    int (*run)(void* self);
    /// Called inside a call of the channels, or just before `run`.
    int (*event)(void* self, const struct weir_event* event);

    /// Since version 3. In place of `frame`, and needed by a holding stage: one or more frames of one stream.
    int (*batch)(void* self, const struct weir_frame* const* frames, size_t count);
    /// Holding stages: gives the state, which must stay as it is until the plugin's next call.
    int (*save)(void* self, const void** state, size_t* length);
    /// Holding stages: after `create` in a restarted process, takes the last state that weir committed.
    int (*restore)(void* self, const void* state, size_t length);
    /// For a plugin that makes frames: may change `format` and `longest`, which start as the members above.
    /// The text must last until the next call. `input` is the format of the frames that will come, or null
    /// for a driver. It runs wherever the configuration is checked, with a host that is good only for this
    /// call, and only for reading values and for failing.
    int (*choose_format)(const struct weir_host* host, const struct weir_config* input, const char** format,
                         uint64_t* longest);
};

/// The one function that a plugin exports. It runs in `weir check` and in every process of a node, so it
/// touches nothing.
__attribute__((visibility("default"))) const struct weir_plugin* weir_plugin_entry(void);

#ifdef __cplusplus
}
#endif
