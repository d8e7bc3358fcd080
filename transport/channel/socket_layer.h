#pragma once

#include "transport/channel/socket.h"

namespace weir {

/// A socket that passes every call to another. What holds on every transport is built from these.
class SocketLayer : public Socket {
public:
    explicit SocketLayer(std::unique_ptr<Socket> inner) : inner_(std::move(inner)) {}

    void bind() override { inner_->bind(); }
    bool connect() override { return inner_->connect(); }
    Sent try_send(const Message& message) override { return inner_->try_send(message); }
    bool try_receive(Message& message) override { return inner_->try_receive(message); }
    void subscribe(std::string_view prefix) override { inner_->subscribe(prefix); }
    void unsubscribe(std::string_view prefix) override { inner_->unsubscribe(prefix); }
    Sent try_send_to_newcomer(const Message& message) override {
        return inner_->try_send_to_newcomer(message);
    }
    Readiness poll() override { return inner_->poll(); }
    bool prepare_to_sleep(Readiness wanted) override { return inner_->prepare_to_sleep(wanted); }
    int fd() const override { return inner_->fd(); }
    Instant deadline() const override { return inner_->deadline(); }
    bool flushed() const override { return inner_->flushed(); }

protected:
    /// The most messages that a layer takes in one call, so that a flood cannot hold its caller.
    static constexpr std::size_t burst = 4096;

    Socket& inner() const { return *inner_; }

private:
    std::unique_ptr<Socket> inner_;
};

/// Carries out a `when_full` that drops, for a socket that sends. `inner` must say `again` when it is full.
std::unique_ptr<Socket> with_send_queue(std::unique_ptr<Socket> inner, const SocketContext& context);

/// The same for a socket that only receives.
std::unique_ptr<Socket> with_receive_queue(std::unique_ptr<Socket> inner, const SocketContext& context);

/// Makes a pub of an xpub, which gives each new subscription the last `depth` messages of its subjects.
std::unique_ptr<Socket> with_history(std::unique_ptr<Socket> inner, std::size_t depth);

/// Lets a sub's subscribe() take subjects with wildcards. It starts with `patterns`; without any it gets
/// everything until the first subscribe().
std::unique_ptr<Socket> with_subjects(std::unique_ptr<Socket> inner,
                                      const std::vector<std::string>& patterns);

/// Receives only the messages that `keeps` says yes to. It is asked once about each.
std::unique_ptr<Socket> with_filter(std::unique_ptr<Socket> inner, std::function<bool(const Message&)> keeps);

}  // namespace weir
