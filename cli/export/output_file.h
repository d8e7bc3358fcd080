#pragma once

#include <string>
#include <vector>

#include "core/bytes.h"
#include "core/fd.h"

namespace weir::cli {

/// A command's buffered output: a file, or standard output for "-". Every failure throws Error. A regular
/// file that is not closed is removed, so that a part is never taken for the whole.
class OutputFile {
public:
    explicit OutputFile(const std::string& path);
    ~OutputFile();

    void write(ByteView data);
    void close();

private:
    void write_through(ByteView data);

    std::string name_;
    Fd fd_;
    bool removable_ = false;
    std::vector<std::byte> buffer_;
};

}  // namespace weir::cli
