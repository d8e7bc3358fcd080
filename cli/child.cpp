#include <fcntl.h>
#include <fmt/core.h>
#include <linux/mempolicy.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "cli/command.h"
#include "core/error.h"
#include "core/log.h"
#include "core/options/secrets.h"
#include "node/config/node_config.h"
#include "node/supervisor/launch_order.h"
#include "node/supervisor/process.h"
#include "runtime/control.h"

namespace weir::cli {
namespace {

/// The descriptors that every `launch` message carries.
constexpr std::size_t launch_fds = 5;

volatile std::sig_atomic_t orphan_seconds = 0;
volatile std::sig_atomic_t supervisor_pid = 0;

void check_for_supervisor(int /*signal*/) {
    if (::getppid() != supervisor_pid) {
        ::alarm(static_cast<unsigned>(orphan_seconds));
    }
}

/// The logger cannot be used in a signal handler, so the line is made beforehand.
std::array<char, 512> last_words{};

void give_up(int /*signal*/) {
    [[maybe_unused]] const ssize_t written =
        ::write(STDERR_FILENO, last_words.data(), std::strlen(last_words.data()));
    ::_exit(1);
}

/// When the supervisor dies, the device's loop sees its socket close, and drains. SIGCONT gets a stopped
/// device there too, and the alarm ends one that hangs or cannot drain.
void end_with_supervisor(const MessageSocket& control, const std::string& name, Duration drain) {
    ucred peer{};
    socklen_t size = sizeof peer;
    ::getsockopt(control.fd(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
    supervisor_pid = peer.pid;
    orphan_seconds = static_cast<int>(std::clamp<Duration>(drain, 1s, 24h) / 1s);
    fmt::format_to_n(
        last_words.data(), last_words.size() - 1,
        "error {}: giving up {} s after the supervisor died (supervision.drain); frames that were "
        "not yet stored are lost\n",
        name, static_cast<int>(orphan_seconds));
    std::signal(SIGALRM, give_up);
    std::signal(SIGCONT, check_for_supervisor);
    ::prctl(PR_SET_PDEATHSIG, SIGCONT);
    check_for_supervisor(0);
}

void place_on_host(const Value& placement) {
    if (!placement["cpus"].items().empty()) {
        cpu_set_t cpus;
        CPU_ZERO(&cpus);
        for (const Value& cpu : placement["cpus"].items()) {
            CPU_SET(cpu.as_count(), &cpus);
        }
        if (::sched_setaffinity(0, sizeof cpus, &cpus) != 0) {
            throw_errno("cannot run on the CPUs in `cpus`");
        }
    }
    if (placement.has("numa")) {
        const std::uint64_t numa = placement["numa"].as_count();
        constexpr unsigned bits = 8 * sizeof(unsigned long);
        std::vector<unsigned long> nodes(numa / bits + 2);
        nodes[numa / bits] = 1UL << numa % bits;
        if (::syscall(SYS_set_mempolicy, MPOL_PREFERRED, nodes.data(), nodes.size() * bits) != 0) {
            log_warning("cannot prefer the memory of NUMA node {}: {}", numa, errno_text());
        }
    }
}

/// Takes the device's memory ahead of the run.
void prepare(const std::string& name, runtime::Control& message, runtime::Resident& resident) try {
    const Value placement = parse_json(message.text);
    place_on_host(placement);
    if (const ByteCount size = placement["pool"].as_count(); size != 0) {
        resident.pool = transport::make_pool(name, size);
    }
    if (!message.fds.empty()) {
        resident.buffer = SharedMemory::open(std::move(message.fds[0]), SharedMemory::Access::write);
        take_pages(resident.buffer.bytes());
        resident.has_buffer_pages = true;
    }
} catch (const Error& error) {
    // The run tries again, and then fails with the cause.
    log_warning("cannot prepare for the next run: {}", error.what());
}

void run_ordered(const MessageSocket& control, runtime::Control& message, runtime::CounterPage& page,
                 const std::shared_ptr<runtime::Resident>& resident) {
    const node::LaunchOrder order = node::read_order(std::move(message.fds[0]));
    const SharedMemory kept = SharedMemory::open(std::move(message.fds[2]), SharedMemory::Access::write);
    const SharedMemory marks = SharedMemory::open(std::move(message.fds[3]), SharedMemory::Access::write);
    node::NodeConfig config = node::read_config(order.configuration, order.folder, order.instance);
    if (order.between_runs) {
        config = node::between_runs(std::move(config));
    }
    const node::DeviceConfig& device = config.devices.at(order.device);
    end_with_supervisor(control, device.name, config.supervision.drain);
    place_on_host(node::placement_of(device));
    resident->stays = order.stays;
    if (resident->buffer.bytes().empty()) {
        resident->buffer = SharedMemory::open(std::move(message.fds[4]), SharedMemory::Access::write);
    }

    const bool counted = config.stop_after.device.value_or(order.device) == order.device;
    const Value configuration = without_secrets(config.document);
    runtime::ProcessContext process{.node = config.name,
                                    .configuration = configuration,
                                    .topology = config.topology,
                                    .self = order.device,
                                    .type = *device.type,
                                    .options = device.options,
                                    .control = control,
                                    .page = page,
                                    .memory = kept.bytes(),
                                    .run = order.run,
                                    .generation = order.generation,
                                    .beat = std::min<Duration>(config.supervision.heartbeat / 4, 250ms),
                                    .drain = config.supervision.drain,
                                    .write_marks = marks.bytes(),
                                    .deterministic = config.deterministic,
                                    .upstream = device.upstream,
                                    .suspects = order.suspects,
                                    .dead_letter_directory = order.dead_letter_directory,
                                    .product = device.product,
                                    .holding = device.holding ? &*device.holding : nullptr,
                                    .plan = device.pool(),
                                    .stream = order.stream,
                                    .frame_limit = counted ? config.stop_after.frames : std::nullopt,
                                    .resident = resident};
    for (const node::DeviceConfig& each : config.devices) {
        process.devices.push_back({each.name, each.type, &each.options});
    }
    for (std::size_t at = 0; at < order.pools.size(); ++at) {
        process.earlier_pools[order.pools[at]] =
            transport::open_pool(std::move(message.fds.at(launch_fds + at)));
    }
    if (order.has_board) {
        process.board = std::move(message.fds.back());
    }
    runtime::run_device(process);
}

/// Takes part in one run, and returns the exit status.
int take_run(const MessageSocket& control, runtime::Control message,
             const std::shared_ptr<runtime::Resident>& resident) {
    const SharedMemory memory = SharedMemory::open(std::move(message.fds[1]), SharedMemory::Access::write);
    runtime::CounterPage& page = memory.as<runtime::CounterPage>();
    // The supervisor logs the cause of a failure, together with what it does about it.
    try {
        run_ordered(control, message, page, resident);
        return 0;
    } catch (const std::exception& error) {
        page.trouble.set(error.what());
        if (::getppid() != supervisor_pid && supervisor_pid != 0) {
            log_error("{}", error.what());
        }
        return dynamic_cast<const UsageError*>(&error) != nullptr ? 2 : 1;
    }
}

void wait_on(const MessageSocket& control, short events) {
    pollfd socket{control.fd(), events, 0};
    ::poll(&socket, 1, -1);
}

int run_child(const Arguments& arguments) {
    const std::string name = *arguments.get("DEVICE");
    set_log_name(name);
    ::prctl(PR_SET_NAME, ("weir:" + name).c_str());

    ::fcntl(node::Process::passed_fd, F_SETFD, FD_CLOEXEC);
    const MessageSocket control{Fd(node::Process::passed_fd)};
    if (!control.peer_is_this_user()) {
        throw UsageError("`weir child` is how `weir run` starts its devices, and is of no use alone");
    }
    using Kind = runtime::Control::Kind;
    const auto resident = std::make_shared<runtime::Resident>();
    // Messages of any other kind are left over from the last run, and are dropped.
    for (;;) {
        runtime::Control message;
        const MessageSocket::Result result = runtime::receive_control(control, message);
        if (result == MessageSocket::Result::closed) {
            return 0;
        }
        if (result == MessageSocket::Result::again) {
            wait_on(control, POLLIN);
        } else if (message.kind == Kind::prepare) {
            prepare(name, message, *resident);
        } else if (message.kind == Kind::launch && message.fds.size() >= launch_fds) {
            const int status = take_run(control, std::move(message), resident);
            if (status != 0 || !resident->stays) {
                return status;
            }
            while (runtime::send_control(control, {Kind::finished}) == MessageSocket::Result::again) {
                wait_on(control, POLLOUT);
            }
        }
    }
}

}  // namespace

Command child_command() {
    return {.name = "child",
            .parameters = {{.names = "NODE", .required = true}, {.names = "DEVICE", .required = true}},
            .run = run_child};
}

}  // namespace weir::cli
