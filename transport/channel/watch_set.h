#pragma once

#include <sys/epoll.h>

#include <array>
#include <functional>

#include "core/error.h"
#include "core/fd.h"

namespace weir::transport {

/// An epoll set: one descriptor that is readable while any of many is.
class WatchSet {
public:
    using Handler = std::function<void()>;

    /// Keeps a descriptor in the set, with a handler for dispatch(). Destroy it before the descriptor closes,
    /// since a copy of the descriptor in another process would keep it in the set.
    class Watch {
    public:
        Watch(WatchSet& set, int fd, Handler handler, std::uint32_t events = EPOLLIN)
            : set_(set.fd()), fd_(fd), handler_(std::move(handler)) {
            set.add(fd, events, &handler_);
        }
        Watch(const Watch&) = delete;
        Watch& operator=(const Watch&) = delete;
        ~Watch() { ::epoll_ctl(set_, EPOLL_CTL_DEL, fd_, nullptr); }

    private:
        int set_;
        int fd_;
        Handler handler_;
    };

    WatchSet() : fd_(::epoll_create1(EPOLL_CLOEXEC)) {
        if (!fd_) {
            throw_errno("cannot make a descriptor to wait on");
        }
    }

    /// Adds a descriptor for as long as the set lasts.
    void add(int descriptor, std::uint32_t events = EPOLLIN, Handler* handler = nullptr) {
        epoll_event event{.events = events, .data = {.ptr = handler}};
        if (::epoll_ctl(fd(), EPOLL_CTL_ADD, descriptor, &event) != 0) {
            throw_errno("cannot watch a descriptor");
        }
    }

    /// Runs the handlers of descriptors that are ready. A handler may add watches, but must destroy none.
    void dispatch() const {
        std::array<epoll_event, 64> events;
        const int ready = ::epoll_wait(fd(), events.data(), events.size(), 0);
        for (int i = 0; i < ready; ++i) {
            if (const auto* handler = static_cast<Handler*>(events[static_cast<std::size_t>(i)].data.ptr)) {
                (*handler)();
            }
        }
    }

    int fd() const { return fd_.get(); }

private:
    Fd fd_;
};

}  // namespace weir::transport
