#include "cli/export/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/error.h"

namespace weir::cli {
namespace {

constexpr std::size_t buffer_size = mib;

}  // namespace

OutputFile::OutputFile(const std::string& path) : name_(path == "-" ? "standard output" : path) {
    buffer_.reserve(buffer_size);
    if (path == "-") {
        if (::isatty(STDOUT_FILENO) != 0) {
            throw UsageError("standard output is a terminal; send it to a file or a pipe");
        }
        fd_ = Fd::copy_of(STDOUT_FILENO);
        return;
    }
    fd_.reset(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (!fd_) {
        throw_errno("cannot create " + path);
    }
    struct stat status {};
    removable_ = ::lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

OutputFile::~OutputFile() {
    if (removable_) {
        ::unlink(name_.c_str());
    }
}

void OutputFile::write_through(ByteView data) {
    while (!data.empty()) {
        const ssize_t done = ::write(fd_.get(), data.data(), data.size());
        if (done >= 0) {
            data = data.subspan(static_cast<std::size_t>(done));
        } else if (errno != EINTR) {
            throw_errno("cannot write to " + name_);
        }
    }
}

void OutputFile::write(ByteView data) {
    if (buffer_.size() + data.size() > buffer_size) {
        write_through(buffer_);
        buffer_.clear();
    }
    if (data.size() > buffer_size) {
        write_through(data);
    } else {
        buffer_.insert(buffer_.end(), data.begin(), data.end());
    }
}

void OutputFile::close() {
    write_through(buffer_);
    // A network file system may report a failed write only now.
    if (::close(fd_.release()) != 0) {
        throw_errno("cannot write to " + name_);
    }
    removable_ = false;
}

}  // namespace weir::cli
