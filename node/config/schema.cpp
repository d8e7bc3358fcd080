#include "node/config/schema.h"

#include <algorithm>

#include "core/topology.h"
#include "monitoring/assessment.h"
#include "transport/channel/channel_config.h"
#include "transport/channel/zeromq/curve_keys.h"

namespace weir::node {
namespace {

std::vector<std::string_view> fail_on_choices() {
    std::vector<std::string_view> choices = monitoring::fail_on_words();
    choices.emplace_back("none");
    return choices;
}

constexpr std::uint64_t nanoseconds(Duration time) {
    return static_cast<std::uint64_t>(time.count());
}

Schema stop_after_keys() {
    return {
        {.name = "frames",
         .kind = OptionKind::count,
         .help = "Exactly this many frames. Without `device`, each readout stops at this count.",
         .least = 1},
        {.name = "device", .help = "The readout whose `frames` end the whole run."},
        {.name = "duration", .kind = OptionKind::duration, .help = "This long after the start.", .least = 1},
    };
}

Schema control_keys() {
    return {
        {.name = "socket",
         .kind = OptionKind::path,
         .help = "Where `weir ctl` finds the node. By default a socket without a file, named after it."},
        {.name = "group",
         .help = "A group whose members may control the node, beside its own user and root."},
        {.name = "listen", .help = "`HOST:PORT` for `weir ctl` on other hosts. It needs `curve`."},
        {.name = "curve",
         .kind = OptionKind::section,
         .help = "The node's `key`, and whom to `allow`.",
         .keys = transport::zeromq::curve_schema()},
    };
}

Schema supervision_keys() {
    return {
        {.name = "restarts",
         .kind = OptionKind::count,
         .help = "Restarts in a row, with no progress between them, after which a device has failed.",
         .fallback = "10"},
        {.name = "dead_letters",
         .kind = OptionKind::count,
         .help = "How many frames a stage may send to dead-letter files before it has failed.",
         .fallback = "100",
         .most = 500},
        {.name = "dead_letter_directory",
         .kind = OptionKind::path,
         .help = "Where those files go. By default `dead-letter` in the first run directory. Without one it "
                 "is in systemd's state directory, or beside this "
                 "file."},
        {.name = "heartbeat",
         .kind = OptionKind::duration,
         .help = "A device that shows no sign of life for this long is killed and restarted.",
         .fallback = "5 s",
         .least = nanoseconds(100ms)},
        {.name = "drain",
         .kind = OptionKind::duration,
         .help = "A stop that makes no progress for this long is forced.",
         .fallback = "30 s",
         .least = nanoseconds(100ms)},
    };
}

}  // namespace

const Schema& node_schema() {
    static const Schema schema = {
        {.name = "name",
         .help = "The node's name in file names, reports and metrics. By default, the file's."},
        {.name = "monitoring",
         .kind = OptionKind::section,
         .help = "The HTTP server for metrics and status.",
         .keys = {{.name = "listen",
                   .help =
                       "`HOST:PORT`, a port, or `off`. Port 0 picks a free one. By default 127.0.0.1:9410, "
                       "or a free port when that is taken."}}},
        {.name = "formats",
         .kind = OptionKind::any,
         .help = "Frame formats by name, for readouts to refer to."},
        {.name = "devices",
         .kind = OptionKind::any,
         .help = "The node's processes by name.",
         .required = true},
        {.name = "links", .kind = OptionKind::any, .help = "A list of the connections between the devices."},
        {.name = "allow_from",
         .help = "Who may connect to a link, channel or tap that binds beyond loopback without `curve`: "
                 "addresses, networks such as `10.1.0.0/16`, or `any`.",
         .many = true},
        {.name = "stop_after",
         .kind = OptionKind::section,
         .help = "When a run ends by itself. The first limit that is reached applies.",
         .keys = stop_after_keys()},
        {.name = "fail_on",
         .kind = OptionKind::choice,
         .help = "The kinds of loss that give a run exit status 1. `dropped` stands for all that is lost on "
                 "this host or between nodes, and `resets` for a board's counter that starts again.",
         .fallback = "[dropped, dead_lettered]",
         .many = true,
         .choices = fail_on_choices()},
        {.name = "control", .kind = OptionKind::section, .help = "Run control.", .keys = control_keys()},
        {.name = "comment", .help = "Any text about the run, for its recordings and its report."},
        {.name = "tags", .help = "Labels of the run, stored in the same way.", .many = true},
        {.name = "deterministic",
         .kind = OptionKind::flag,
         .help = "What `--deterministic` sets: a replay's result then does not depend on timing."},
        {.name = "supervision",
         .kind = OptionKind::section,
         .help = "How the supervisor treats a device that dies or hangs.",
         .keys = supervision_keys()},
    };
    return schema;
}

const Schema& common_device_schema() {
    static const Schema schema = {
        {.name = "type", .help = "One of the device types.", .required = true},
        {.name = "cpus",
         .help = "The CPUs that its process may run on: `3`, `[2, 3]` or `2-5`.",
         .many = true},
        {.name = "numa", .kind = OptionKind::count, .help = "The NUMA node for its memory.", .most = 1023},
        {.name = "replicas",
         .kind = OptionKind::count,
         .help = "For a stage that keeps no frames: this many workers share its input, as behind `push`.",
         .least = 1,
         .most = max_sockets},
    };
    return schema;
}

namespace {

Schema own_link_keys() {
    return {
        {.name = "from",
         .help = "The senders, each as `DEVICE`, `DEVICE.CHANNEL` or an endpoint, which binds.",
         .required = true,
         .many = true},
        {.name = "to",
         .help = "The receivers, each as `DEVICE`, `DEVICE.CHANNEL` or an endpoint, which connects.",
         .required = true,
         .many = true},
        {.name = "pattern",
         .kind = OptionKind::choice,
         .help = "`push` gives each frame to one receiver, `pub` to all, and `pair` joins just two devices. "
                 "It is required with several receivers, and otherwise `push`.",
         .choices = {"push", "pair", "pub"}},
        {.name = "queue",
         .kind = OptionKind::count,
         .help = "The batches of frames that a receiver may have unfinished.",
         .fallback = "1024",
         .least = 1,
         .most = max_queue},
        {.name = "when_full",
         .kind = OptionKind::choice,
         .help = "What the sender does when the queue is full. All but `block` make the link lossy.",
         .fallback = "block",
         .choices = {"block", "drop_newest", "drop_oldest", "latest"}},
        {.name = "buffer",
         .kind = OptionKind::size,
         .help =
             "Memory for a lossy link's copies, for each sender and receiver. By default 16 MiB, or three of "
             "the largest slot upstream if that is more.",
         .most = 1024 * gib},
        {.name = "protocol",
         .kind = OptionKind::choice,
         .help = "For endpoints. `weir`, the default, is acknowledged and keeps keys and formats. `plain` is "
                 "bare ZeroMQ messages.",
         .choices = {"weir", "plain"}},
        {.name = "frames_per_message",
         .kind = OptionKind::count,
         .help = "Towards an endpoint or a service: the frames in one message, each as a part. By default 1.",
         .least = 1,
         .most = transport::max_handle_frames},
        {.name = "format",
         .kind = OptionKind::any,
         .help =
             "From an endpoint or a service: the format of each part, as in a readout. By default `raw`."},
        {.name = "pool",
         .kind = OptionKind::any,
         .help = "From an endpoint or a service: the `size` and `slot` of the pool, as in a readout."},
    };
}

}  // namespace

const Schema& link_schema() {
    static const Schema schema = [] {
        Schema all = own_link_keys();
        all.insert(all.end(), transport::network_schema().begin(), transport::network_schema().end());
        return all;
    }();
    return schema;
}

const std::vector<std::string_view>& link_choices(std::string_view key) {
    return std::ranges::find(link_schema(), key, &Option::name)->choices;
}

}  // namespace weir::node
