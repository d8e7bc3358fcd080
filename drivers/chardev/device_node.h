#pragma once

#include <string>

#include "core/fd.h"

namespace weir::drivers::chardev {

enum class NodeKind {
    /// A named pipe, read without blocking.
    fifo,
    /// A device that is only known to have a blocking read(), such as a Xillybus pipe.
    blocking,
    /// A card-to-host node of the XDMA driver.
    xdma,
};

struct OpenNode {
    Fd fd;
    NodeKind kind = NodeKind::fifo;
};

/// Opens `path` for reading. `kind` is what the key of that name says. Throws Error with cause and cure.
OpenNode open_node(const std::string& path, std::string_view kind);

/// The cause and the cure of a read() that failed with `error`, or that found the end of the file if it is 0.
std::string read_failure(const std::string& path, NodeKind kind, int error);

}  // namespace weir::drivers::chardev
