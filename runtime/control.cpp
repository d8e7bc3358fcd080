#include "runtime/control.h"

namespace weir::runtime {
namespace {

/// Followed by the text.
struct Head {
    Control::Kind kind;
    std::uint32_t edge;
    std::uint64_t number;
};
static_assert(sizeof(Head) == 16);

}  // namespace

MessageSocket::Result send_control(const MessageSocket& socket, const Control& message) {
    const Head head{message.kind, message.edge, message.number};
    std::vector<int> fds;
    for (const Fd& fd : message.fds) {
        fds.push_back(fd.get());
    }
    return socket.send(text_bytes(std::string(bytes_text(bytes_of(head))) + message.text), fds);
}

MessageSocket::Result receive_control(const MessageSocket& socket, Control& message) {
    MessageSocket::Message raw;
    const MessageSocket::Result result = socket.receive(raw);
    if (result != MessageSocket::Result::done) {
        return result;
    }
    if (raw.bytes.size() < sizeof(Head)) {
        return MessageSocket::Result::closed;
    }
    const auto head = load<Head>(raw.bytes.data());
    message = {head.kind, head.edge, head.number, std::string(bytes_text(raw.bytes).substr(sizeof head)),
               std::move(raw.fds)};
    return result;
}

}  // namespace weir::runtime
