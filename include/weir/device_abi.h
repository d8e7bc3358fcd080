// What a plugin of the kind WEIR_DEVICE is given, in C. C++ code uses <weir/device.h>, which stands on it.
//
// It grows as <weir/plugin_abi.h> does, and under the same version. The structs without a size lie in arrays,
// and never change.

#pragma once

#include <weir/plugin_abi.h>

#ifdef __cplusplus
extern "C" {
#endif

/// A timeout is in nanoseconds. 0 does not wait, and a negative one waits for ever, but for this: as long as
/// the sub-channel's configuration says.
#define WEIR_CONFIGURED INT64_MIN
/// For `allocate`: private memory, which belongs to no transport.
#define WEIR_NO_SOCKET UINT32_MAX

/// One part of a message.
struct weir_part {
    const void* data;
    size_t length;
    /// Null if the bytes are only borrowed for a call. Otherwise they last while the owner has holders. Each
    /// part that weir hands out counts as one, and all must have gone when `destroy` returns.
    void* owner;
    /// Adds (1) or removes (-1) a holder, on any thread.
    void (*hold)(void* owner, int change);
};

struct weir_message {
    /// Set by the caller.
    uint32_t size;
    uint32_t socket;
    /// The array is valid until the next `receive`.
    const struct weir_part* parts;
    size_t count;
    /// The same for all that came from one sender over one connection.
    uint64_t publication;
    /// The payload, as the counters count it.
    size_t bytes;
};

enum weir_readiness { WEIR_CAN_RECEIVE = 1, WEIR_CAN_SEND = 2 };

struct weir_poll_item {
    uint32_t socket;
    /// Sums of weir_readiness.
    uint16_t wanted;
    uint16_t found;
};

/// A plugin ignores the kinds that it does not know.
enum weir_event_kind {
    WEIR_ON_CONNECT = 0,
    WEIR_ON_DISCONNECT = 1,
    WEIR_ON_ERROR = 2,
    WEIR_ON_CONGESTION = 3,
    WEIR_ON_SILENT = 4,
    WEIR_ON_MISSED = 5,
    WEIR_ON_ADVERT = 6
};

struct weir_event {
    uint32_t size;
    uint32_t kind;
    uint32_t socket;
    /// The peer's identity or address, and for an error the cause. Either may be empty.
    const char* peer;
    const char* text;
    /// With `protocol: weir`: what the peer announces.
    const char* group;
    const char* advert;
    size_t advert_length;
    uint64_t capacity;
    /// For WEIR_ON_MISSED: how many messages, or 0 if that is not known.
    uint64_t count;
};

enum weir_value_kind {
    WEIR_VALUE_NONE = 0,
    WEIR_VALUE_FLAG = 1,
    /// An integer from 0 up, and one below 0, whose `word` is an int64_t.
    WEIR_VALUE_COUNT = 2,
    WEIR_VALUE_NEGATIVE = 3,
    /// `word` has the bits of a double.
    WEIR_VALUE_REAL = 4,
    /// `word` is the length of `data`.
    WEIR_VALUE_TEXT = 5,
    WEIR_VALUE_BYTES = 6,
    /// `word` values follow, each with its own behind it. A record's have names.
    WEIR_VALUE_LIST = 7,
    WEIR_VALUE_RECORD = 8,
};

/// A typed message is an array of these. The first is a record, whose name is the message's type. Names and
/// texts are UTF-8, and need no zero byte.
struct weir_value {
    uint64_t kind;
    const char* name;
    size_t name_length;
    uint64_t word;
    const void* data;
};

/// A device's channels. A `socket` is the number of a sub-channel. A function that returns an int may return
/// WEIR_FAILED; one that waits also WEIR_NOTHING at its timeout, or WEIR_INTERRUPTED after a stop.
///
/// Any thread may call `failure`, `running`, `allocate`, `matches`, `encode`, `decode`, and `send` on a
/// `concurrent` sub-channel. The rest is for the thread that weir calls the plugin on.
struct weir_channels {
    uint32_t size;
    void* context;

    /// Why this thread's last call failed.
    const char* (*failure)(const struct weir_channels* self);
    /// Not 0 until a stop or `finish`.
    int (*running)(const struct weir_channels* self);
    /// Stops this device: nothing more is received, and no call waits.
    int (*finish)(const struct weir_channels* self);
    /// Asks weir to stop every device of the node.
    int (*end_run)(const struct weir_channels* self);

    /// How many sub-channels a channel has; 0 if there is no such channel.
    size_t (*count)(const struct weir_channels* self, const char* channel);
    int (*find)(const struct weir_channels* self, const char* channel, size_t index, uint32_t* socket);
    /// The name of a socket's channel, and its index there. Null on failure.
    const char* (*name)(const struct weir_channels* self, uint32_t socket, size_t* index);

    /// Memory to fill before it is first sent, which that socket's transport sends without a copy.
    int (*allocate)(const struct weir_channels* self, uint32_t socket, size_t length, struct weir_part* part);
    /// The caller still holds the parts afterwards.
    int (*send)(const struct weir_channels* self, uint32_t socket, const struct weir_part* parts,
                size_t count, int64_t timeout, size_t* bytes);
    /// The next message of any of the sockets, which take turns. weir_plugin.idle is called in here.
    int (*receive)(const struct weir_channels* self, const uint32_t* sockets, size_t count, int64_t timeout,
                   struct weir_message* message);
    /// Waits until an item is ready. With none, it sleeps.
    int (*poll)(const struct weir_channels* self, struct weir_poll_item* items, size_t count,
                int64_t timeout);
    /// Counts a received message as malformed, and raises WEIR_ON_ERROR.
    int (*reject)(const struct weir_channels* self, uint32_t socket, const char* cause);

    /// Subscribes, or if `wanted` is 0 unsubscribes.
    int (*subscribe)(const struct weir_channels* self, uint32_t socket, const char* pattern, int wanted);
    /// WEIR_OK if the subject matches as in a subscription, and WEIR_NOTHING if not.
    int (*matches)(const struct weir_channels* self, const char* pattern, const char* subject, size_t length);

    int (*encode)(const struct weir_channels* self, const struct weir_value* values, size_t count,
                  struct weir_part* part);
    /// The values are valid until this thread's next `decode`.
    int (*decode)(const struct weir_channels* self, const void* data, size_t length,
                  const struct weir_value** values, size_t* count);
};

#ifdef __cplusplus
}
#endif
