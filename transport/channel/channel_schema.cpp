// The keys of channels, for validation, help and the reference page.

#include <climits>

#include "transport/channel/channel_config.h"
#include "transport/channel/zeromq/curve_keys.h"

namespace weir::transport {
namespace {

Schema place_keys() {
    return {
        {.name = "type",
         .kind = OptionKind::choice,
         .help = "The socket's type, with ZeroMQ's meaning. A `mux` needs `protocol: weir`.",
         .required = true,
         .choices = {"push", "pull", "pub", "sub", "req", "rep", "pair", "dealer", "router", "xpub", "xsub",
                     "mux"}},
        {.name = "method",
         .kind = OptionKind::choice,
         .help = "What it does with each address that has no `@` (bind), `+` or `>` (connect) before it.",
         .choices = {"bind", "connect"}},
        {.name = "address",
         .kind = OptionKind::any,
         .help = "`tcp://HOST:PORT`, `ipc://PATH` or `inproc://NAME`, or several joined by commas. Without "
                 "one, a socket that binds takes a port on the device's `interface`."},
        {.name = "transport",
         .kind = OptionKind::choice,
         .help = "What moves its messages. Without it, the device's `transport`.",
         .choices = {"shmem", "zeromq"}},
        {.name = "protocol",
         .kind = OptionKind::choice,
         .help = "`plain` is bare messages, with no header and no acknowledgement. `weir`, on `zeromq`, adds "
                 "presence, flow control and acknowledgement.",
         .fallback = "plain",
         .choices = {"plain", "weir"}},
        {.name = "auto_bind",
         .kind = OptionKind::flag,
         .help = "When the port that was named is taken, warn and take one from the port range.",
         .fallback = "false"},
        {.name = "port_range_min",
         .kind = OptionKind::count,
         .help = "The first automatic port.",
         .fallback = "22000",
         .least = 1,
         .most = UINT16_MAX},
        {.name = "port_range_max",
         .kind = OptionKind::count,
         .help = "The last automatic port.",
         .fallback = "23000",
         .least = 1,
         .most = UINT16_MAX},
    };
}

Schema queue_keys() {
    return {
        {.name = "snd_buf_size",
         .kind = OptionKind::count,
         .help = "Messages that may wait to be sent to each peer. 0, on `zeromq` only, is no limit.",
         .fallback = "1000",
         .most = INT_MAX},
        {.name = "rcv_buf_size",
         .kind = OptionKind::count,
         .help = "Messages from each peer that may wait to be received. 0, on `zeromq` only, is no limit.",
         .fallback = "1000",
         .most = INT_MAX},
        {.name = "snd_kernel_size",
         .kind = OptionKind::size,
         .help = "The kernel's send buffer, on `zeromq`. 0 leaves it to the kernel.",
         .fallback = "0",
         .most = INT_MAX},
        {.name = "rcv_kernel_size",
         .kind = OptionKind::size,
         .help = "The kernel's receive buffer, on `zeromq`. 0 leaves it to the kernel.",
         .fallback = "0",
         .most = INT_MAX},
        {.name = "snd_timeout_ms",
         .help = "How long a send waits: milliseconds, or a time with its unit. -1 is for ever.",
         .fallback = "-1"},
        {.name = "rcv_timeout_ms", .help = "How long a receive waits, in the same way.", .fallback = "-1"},
        {.name = "linger",
         .help = "How long a closing socket goes on sending what waits, in the same way.",
         .fallback = "500 ms"},
        {.name = "when_full",
         .kind = OptionKind::choice,
         .help = "What happens at a full queue. Without it `pub`, `xpub` and `router` drop the newest "
                 "message, and the others block.",
         .choices = {"block", "drop_newest", "drop_oldest", "latest"}},
        {.name = "max_message_size",
         .kind = OptionKind::size,
         .help = "The largest message, all parts together. A larger one from a peer is dropped and counted.",
         .fallback = "64 MiB",
         .least = 1,
         .most = 64 * gib},
    };
}

Schema content_keys() {
    return {
        {.name = "rate_logging",
         .help = "The time between lines of the rate log: seconds, or a time with its unit. 0 is no log.",
         .fallback = "0"},
        {.name = "concurrent",
         .kind = OptionKind::flag,
         .help = "Several threads may send on it, in one order.",
         .fallback = "false"},
        {.name = "subscribe",
         .help = "For `sub`: subjects such as `/lab1/*/temperature`, or prefixes. Without it, everything.",
         .many = true},
        {.name = "history",
         .kind = OptionKind::count,
         .help = "For `pub`: how many messages of each subject a late subscriber gets. 1 is the last value.",
         .fallback = "0",
         .most = max_queue},
        {.name = "skip_own",
         .kind = OptionKind::flag,
         .help = "For `sub` and `xsub`: skip what this device published. Set it behind a proxy. Without it, "
                 "only where the two sockets' addresses join them."},
        {.name = "record", .kind = OptionKind::path, .help = "A file for all that it sends and receives."},
        {.name = "format", .kind = OptionKind::any, .help = "Where messages become frames: their format."},
        {.name = "frames_per_message",
         .kind = OptionKind::count,
         .help = "Where frames become messages: the most frames in one message, each as a part.",
         .least = 1,
         .most = max_queue},
        {.name = "pool", .kind = OptionKind::any, .help = "Where messages become frames: their pool."},
    };
}

}  // namespace

const Schema& network_schema() {
    static const Schema schema = {
        {.name = "peer_name",
         .help = "With `protocol: weir`: the name that it announces. Without it, one made of the host, the "
                 "socket and the process."},
        {.name = "group", .help = "With `protocol: weir`: the group that it announces."},
        {.name = "advert", .help = "With `protocol: weir`: any text for its peers to read."},
        {.name = "send_to",
         .help = "With `protocol: weir`: send only to the peer of this name, or to members of this group."},
        {.name = "heartbeat",
         .kind = OptionKind::duration,
         .help = "With `protocol: weir`: the time between its heartbeats. Its peers give it up within three. "
                 "Without it, 1 s.",
         .least = 10'000'000,
         .most = 3600'000'000'000},
        {.name = "failover",
         .kind = OptionKind::flag,
         .help = "With `protocol: weir`: use one of the addresses that connect at a time, and go on to the "
                 "next when it has no peer."},
        {.name = "retry_after",
         .kind = OptionKind::duration,
         .help = "For `req` with `protocol: weir`: how long it waits for a reply before it asks another "
                 "peer. Without it, 10 s.",
         .least = 1'000'000,
         .most = 86400'000'000'000},
        {.name = "route_by",
         .help = "Where frames go out with `protocol: weir`: a field. Each frame goes to the address at its "
                 "value modulo the number of addresses."},
        {.name = "reroute_after",
         .kind = OptionKind::duration,
         .help = "With `route_by`: how long frames wait for a receiver that is away, before they go to the "
                 "next. Without it, 10 s."},
        {.name = "senders",
         .kind = OptionKind::count,
         .help = "Where frames come in with `protocol: weir`: it ends when this many senders have. Without "
                 "it, when all that it has heard from have.",
         .least = 1},
        {.name = "curve",
         .kind = OptionKind::section,
         .help = "Encryption: see [Security](../guide/security.md).",
         .keys = zeromq::curve_schema()},
    };
    return schema;
}

const Schema& socket_schema() {
    static const Schema schema = [] {
        Schema all = place_keys();
        for (const Schema& more : {queue_keys(), content_keys(), network_schema()}) {
            all.insert(all.end(), more.begin(), more.end());
        }
        return all;
    }();
    return schema;
}

const Schema& channel_device_schema() {
    static const Schema schema = {
        {.name = "channels",
         .kind = OptionKind::any,
         .help = "Each channel by name: the keys of its one sub-channel, a list of sub-channels, or shared "
                 "keys with `sockets` or `num_sockets`."},
        {.name = "transport",
         .kind = OptionKind::choice,
         .help = "The transport of each sub-channel that names none. Without it, `shmem`.",
         .choices = {"shmem", "zeromq"}},
        {.name = "interface",
         .help = "The interface or IP address on which a sub-channel without an address binds. Without it, "
                 "127.0.0.1."},
        {.name = "allow_from",
         .help = "Who may connect to this device, in place of the node's `allow_from`.",
         .many = true},
        {.name = "init_timeout",
         .help = "How long a host name that does not resolve is tried: seconds, or a time with its unit. "
                 "Without it, 120 s."},
        {.name = "channel_pool",
         .kind = OptionKind::size,
         .help = "The memory for messages that it sends over `shmem`. Without it, 256 MiB.",
         .least = mib,
         .most = 1024 * gib},
    };
    return schema;
}

}  // namespace weir::transport
