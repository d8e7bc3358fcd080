#include "drivers/dpdk/module/eal.h"

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_log.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>

#include "core/error.h"
#include "core/fd.h"
#include "core/log.h"
#include "core/options/units.h"
#include "core/text.h"
#include "drivers/dpdk/host_checks.h"
#include "drivers/host/host.h"

namespace weir::drivers {
namespace {

// DPDK's error numbers seldom tell the cause, which is only in its log. Its own threads write there too.
std::atomic<bool> logged_mapping_failure{false};
std::atomic<bool> logged_shared_group{false};

ssize_t write_log(void* /*cookie*/, const char* data, std::size_t size) {
    const bool bad = rte_log_cur_msg_loglevel() <= static_cast<int>(RTE_LOG_WARNING);
    for (const std::string_view line : split({data, size}, '\n')) {
        if (!line.empty()) {
            log_line(bad ? LogLevel::warning : LogLevel::info, "DPDK: " + std::string(line));
        }
        if (line.find("DMA remapping") != std::string_view::npos) {
            logged_mapping_failure = true;
        }
        if (line.find("not viable") != std::string_view::npos) {
            logged_shared_group = true;
        }
    }
    return static_cast<ssize_t>(size);
}

/// Undoes two things that the EAL does as it starts: it pins the thread, and prints to standard output.
class StartGuard {
public:
    StartGuard() : output_(::dup(STDOUT_FILENO)) {
        ::sched_getaffinity(0, sizeof cpus_, &cpus_);
        ::dup2(STDERR_FILENO, STDOUT_FILENO);
    }

    ~StartGuard() {
        std::fflush(stdout);
        ::dup2(output_.get(), STDOUT_FILENO);
        ::sched_setaffinity(0, sizeof cpus_, &cpus_);
    }

private:
    Fd output_;
    cpu_set_t cpus_{};
};

/// The EAL makes these even when it has nothing to put there. One that is in use is not empty, and stays.
void remove_runtime_folders() {
    const std::string folder = rte_eal_get_runtime_dir();
    if (::rmdir(folder.c_str()) == 0) {
        ::rmdir(folder.substr(0, folder.rfind('/')).c_str());
    }
}

}  // namespace

Eal::Eal(const DpdkSettings& settings, ByteCount pool) {
    const ByteCount free = free_huge_memory();
    const bool huge_pages = free >= settings.eal_memory();
    // The pool is made first, and takes huge pages if there are enough.
    const std::string cure = huge_page_cure(settings.eal_memory() + pool);
    if (!huge_pages && !settings.chooses_memory()) {
        log_warning("DPDK runs on ordinary pages, which is slower, since only {} of huge pages is free. {}",
                    size_text(free), cure);
    }
    std::vector<std::string> arguments =
        settings.eal_arguments(static_cast<unsigned>(std::max(::sched_getcpu(), 0)), huge_pages);
    std::vector<char*> pointers;
    std::string line;
    for (std::string& argument : arguments) {
        line += pointers.empty() ? "" : " " + argument;
        pointers.push_back(argument.data());
    }
    pointers.push_back(nullptr);
    log_info("starting DPDK with{}", line);

    rte_openlog_stream(::fopencookie(nullptr, "w", {.write = write_log}));
    const StartGuard guard;
    const int taken = rte_eal_init(static_cast<int>(arguments.size()), pointers.data());
    const int cause = rte_errno;
    remove_runtime_folders();
    if (taken >= 0 && static_cast<std::size_t>(taken) + 1 < arguments.size()) {
        throw UsageError(fmt::format("DPDK has no use for {} in `eal`", in_quotes(pointers[taken + 1])));
    }
    if (taken >= 0) {
        return;
    }
    if (cause == EINVAL) {
        throw UsageError("DPDK refuses its arguments, as it says above: mend `eal`");
    }
    if (settings.chooses_memory() && !settings.has_argument("--no-huge") &&
        (cause == EACCES || cause == ENOMEM)) {
        throw Error(
            fmt::format("cannot start DPDK: it gets too few huge pages, of which {} is free. {}; or add "
                        "--no-huge to `eal` in place of its other memory options",
                        size_text(free), cure));
    }
    throw_dpdk("cannot start DPDK", cause, "Its log above has more");
}

Eal::~Eal() {
    rte_eal_cleanup();
}

void throw_dpdk(std::string_view what, int code, std::string_view cure) {
    std::string advice(cure);
    if (logged_shared_group) {
        advice =
            "The NIC shares its IOMMU group: bind all of the group's devices to vfio-pci, or use another "
            "slot";
    } else if (const std::string limit = memlock_advice(); logged_mapping_failure && !limit.empty()) {
        advice = limit;
    }
    throw Error(fmt::format("{}{}{}", what, code == 0 ? "" : ": " + lower_case(rte_strerror(std::abs(code))),
                            advice.empty() ? "" : ". " + advice));
}

}  // namespace weir::drivers
