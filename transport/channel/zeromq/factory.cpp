#include "transport/channel/zeromq/line_socket.h"
#include "transport/protocol/sockets.h"

namespace weir::transport {
namespace {

class ZeromqFactory final : public SocketFactory {
public:
    std::unique_ptr<Socket> open(const SocketContext& context) override {
        const SocketType type = context.config.type;
        if (context.config.has_presence()) {
            return make_session_socket(zmq_, context);
        }
        return type == SocketType::pub || type == SocketType::xpub
                   ? zeromq::make_publisher(zmq_, context)
                   : zeromq::make_native_socket(zmq_, context);
    }

    Part allocate(std::size_t size) override { return Part::on_heap(size); }

private:
    zeromq::ZmqContext zmq_;
};

}  // namespace

std::unique_ptr<SocketFactory> make_zeromq_factory() {
    return std::make_unique<ZeromqFactory>();
}

}  // namespace weir::transport
