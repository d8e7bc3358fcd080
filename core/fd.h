#pragma once

#include <utility>

namespace weir {

/// Owns a file descriptor.
class Fd {
public:
    Fd() = default;
    explicit Fd(int fd) : fd_(fd) {}
    Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    Fd& operator=(Fd&& other) noexcept {
        reset(std::exchange(other.fd_, -1));
        return *this;
    }
    ~Fd() { reset(); }

    int get() const { return fd_; }
    explicit operator bool() const { return fd_ >= 0; }
    void reset(int fd = -1);
    int release() { return std::exchange(fd_, -1); }

    /// Duplicates `fd`. The copy is closed on exec.
    static Fd copy_of(int fd);

private:
    int fd_ = -1;
};

struct Pipe {
    Fd read;
    Fd write;
};

/// Both ends are closed on exec.
Pipe make_pipe();

/// An eventfd. ring() makes the descriptor readable until clear(). Neither call blocks.
class Bell {
public:
    Bell();
    explicit Bell(Fd fd) : fd_(std::move(fd)) {}

    void ring() const;
    void clear() const;
    int fd() const { return fd_.get(); }

private:
    Fd fd_;
};

}  // namespace weir
