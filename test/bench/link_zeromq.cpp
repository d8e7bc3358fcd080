#include <unistd.h>

#include <zmq.hpp>

#include "link_peer.h"

namespace weir::bench {
namespace {

class ZeromqConversation final : public Conversation {
public:
    ZeromqConversation(const Load& load, const std::string& endpoint, bool leads) : size_(load.size) {
        socket_.set(zmq::sockopt::reconnect_ivl, 1);
        if (leads) {
            socket_.bind(endpoint);
        } else {
            socket_.connect(endpoint);
        }
    }

    void say(std::uint64_t number) override {
        zmq::message_t message(size_);
        store(message.data<std::byte>(), number);
        socket_.send(message, zmq::send_flags::none);
    }

    std::uint64_t hear() override {
        zmq::message_t message;
        return socket_.recv(message) ? weir::load<std::uint64_t>(message.data<std::byte>()) : last_number;
    }

private:
    std::size_t size_;
    zmq::context_t context_;
    zmq::socket_t socket_{context_, zmq::socket_type::pair};
};

/// PUSH to PULL over `ipc://`. A burst is one message of several parts.
class ZeromqPeer : public LinkPeer {
public:
    explicit ZeromqPeer(const Load& load)
        : load_(load), endpoint_("ipc://@weir-bench-" + std::to_string(::getpid())) {}

    void send(Numbers& numbers) override {
        zmq::context_t context;
        zmq::socket_t socket = open(context, zmq::socket_type::push);
        socket.bind(endpoint_);
        std::uint32_t parts = 0;
        for (std::uint64_t number = 0; number != last_number;) {
            zmq::message_t message(load_.size);
            number = numbers.next();
            store(message.data<std::byte>(), number);
            parts = number == last_number ? 0 : (parts + 1) % load_.burst;
            socket.send(message, parts == 0 ? zmq::send_flags::none : zmq::send_flags::sndmore);
        }
    }

    void receive(Checker& checker) override {
        zmq::context_t context;
        zmq::socket_t socket = open(context, zmq::socket_type::pull);
        socket.connect(endpoint_);
        zmq::message_t message;
        while (socket.recv(message) && checker.take(message.data())) {
        }
    }

    void converse(bool leads, const std::function<void(Conversation&)>& talk) override {
        ZeromqConversation conversation(load_, endpoint_, leads);
        talk(conversation);
    }

private:
    zmq::socket_t open(zmq::context_t& context, zmq::socket_type type) const {
        zmq::socket_t socket(context, type);
        // The limit counts whole messages.
        const auto depth = static_cast<int>(std::max(load_.depth() / load_.burst, 2U));
        socket.set(zmq::sockopt::sndhwm, depth);
        socket.set(zmq::sockopt::rcvhwm, depth);
        socket.set(zmq::sockopt::reconnect_ivl, 1);
        return socket;
    }

    Load load_;
    std::string endpoint_;
};

}  // namespace

std::unique_ptr<LinkPeer> make_zeromq_peer(const Load& load) {
    return std::make_unique<ZeromqPeer>(load);
}

}  // namespace weir::bench
