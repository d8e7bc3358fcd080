#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cerrno>

#include "core/shell.h"
#include "drivers/chardev/chardev.h"
#include "drivers/host/host.h"

namespace weir::drivers {
namespace {

Value list_nodes(bool /*all*/) {
    Value list = Value::list();
    for (const char* pattern : {"/dev/xdma*[0-9]_c2h_*", "/dev/xillybus_*", "/dev/xillyusb_*"}) {
        for (const std::string& path : paths_like(pattern)) {
            Value& entry = list.push(Value::map());
            entry.set("title", path);
            entry.set("path", path);
            entry.set("family", path.starts_with("/dev/xdma") ? "xdma" : "xillybus");
            if (::access(path.c_str(), R_OK) != 0) {
                entry.set("note", "This user may not read it: join plugdev, and see 60-weir.rules.");
            }
            entry.set("yaml", driver_yaml("chardev", "path: " + to_json(path)));
        }
    }
    return list;
}

readout::HostUse host_use(const Value& options) {
    struct stat status {};
    ::stat(options["path"].as_text().c_str(), &status);
    return {.card = fmt::format("/sys/dev/char/{}:{}/device", major(status.st_rdev), minor(status.st_rdev))};
}

Finding node_finding(const CheckedReadout& board) {
    const std::string path = board.options["path"].as_text();
    struct stat status {};
    const int cause = ::stat(path.c_str(), &status) == 0 ? 0 : errno;
    if (cause == ENOENT && path.starts_with("/dev/")) {
        return {Level::problem,
                "board",
                board.device,
                fmt::format("there is no {}. Load the board's kernel driver", path),
                "",
                "weir list"};
    }
    if (cause == ENOENT) {
        return {Level::problem, "board", board.device, "there is no " + path, "mkfifo " + shell_word(path)};
    }
    if (cause == 0 && !S_ISCHR(status.st_mode) && !S_ISFIFO(status.st_mode)) {
        return {Level::problem,
                "board",
                board.device,
                path + " is neither a character device nor a FIFO. To play a file, use --replay",
                "",
                "ls -ld " + shell_word(path)};
    }
    return access_finding(board.device, path, R_OK);
}

}  // namespace

const readout::DriverDescription& chardev_description() {
    static const readout::DriverDescription description{
        .starting_keys = {{"path", "/dev/xdma0_c2h_0"}},
        .list = list_nodes,
        .section = {"chardev", "Character devices", 30},
        .host_use = host_use,
        .check_board = [](const CheckedReadout& board,
                          Findings& findings) { findings.push_back(node_finding(board)); },
    };
    return description;
}

}  // namespace weir::drivers
