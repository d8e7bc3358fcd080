#include "transport/link/link_receiver.h"

#include <fcntl.h>

#include <algorithm>

#include "core/error.h"

namespace weir::transport {
namespace {

template <class Head>
Head head_of(const MessageSocket::Message& message) {
    if (message.bytes.size() < sizeof(Head)) {
        throw Error("it sent a message that is cut short");
    }
    return load<Head>(message.bytes.data());
}

Bell as_bell(Fd fd) {
    // Whatever the peer passed, using it must never block us.
    if (::fcntl(fd.get(), F_SETFL, O_NONBLOCK) != 0) {
        throw_errno("it passed a bell that is none");
    }
    return Bell(std::move(fd));
}

}  // namespace

LinkReceiver::LinkReceiver(Fd socket, std::function<void(const Origin&)> on_retire)
    : socket_(std::move(socket)), on_retire_(std::move(on_retire)) {
    if (!socket_.peer_is_this_user()) {
        fail("it belongs to another user");
    }
}

void LinkReceiver::fail(std::string fault) {
    fault_ = std::move(fault);
    closed_ = true;
}

void LinkReceiver::read_socket() {
    MessageSocket::Message message;
    while (!closed_) {
        const MessageSocket::Result result = socket_.receive(message);
        if (result != MessageSocket::Result::done) {
            closed_ = result == MessageSocket::Result::closed;
            return;
        }
        try {
            take_message(message);
        } catch (const Error& error) {
            fail(error.what());
        }
    }
}

void LinkReceiver::take_message(MessageSocket::Message& message) {
    const auto kind = head_of<link::MessageKind>(message);
    if (ring_ == nullptr && kind == link::MessageKind::hello) {
        take_hello(message);
    } else if (ring_ != nullptr && kind == link::MessageKind::attach) {
        take_attach(message);
    } else if (ring_ != nullptr && kind == link::MessageKind::retire) {
        retire(head_of<link::Retire>(message).origin);
    } else {
        throw Error("it sent a message that has no place here");
    }
}

void LinkReceiver::take_hello(MessageSocket::Message& message) {
    const auto hello = head_of<link::Hello>(message);
    if (hello.version != link::protocol_version) {
        throw Error("it speaks version " + std::to_string(hello.version) + " of the link protocol, not " +
                    std::to_string(link::protocol_version));
    }
    if (hello.credit == 0 || hello.credit > max_queue || hello.edge >= max_edges || message.fds.size() != 4) {
        throw Error("its greeting is malformed");
    }
    submit_memory_ = SharedMemory::open(std::move(message.fds[0]), SharedMemory::Access::read);
    completion_memory_ = SharedMemory::open(std::move(message.fds[1]), SharedMemory::Access::write);
    if (submit_memory_.bytes().size() < link::submit_page_size(hello.credit) ||
        completion_memory_.bytes().size() < sizeof(link::CompletionPage)) {
        throw Error("its rings are too small");
    }
    page_ = &submit_memory_.as<link::SubmitPage>();
    completions_ = &completion_memory_.as<link::CompletionPage>();
    bell_ = as_bell(std::move(message.fds[2]));
    doorbell_.bind(page_->asleep, as_bell(std::move(message.fds[3])));
    sleep_mark_.bind(completions_->asleep);
    edge_ = static_cast<EdgeIndex>(hello.edge);
    mask_ = static_cast<std::uint32_t>(link::submit_capacity(hello.credit) - 1);
    ring_ = reinterpret_cast<const link::Submission*>(page_ + 1);
}

void LinkReceiver::take_attach(MessageSocket::Message& message) {
    const auto head = head_of<link::Attach>(message);
    const std::string_view text = bytes_text(message.bytes).substr(sizeof head);
    const std::size_t names = std::size_t{head.node_size} + head.device_size + head.stage_size;
    if (head.origin != last_attached_ + 1 || message.fds.size() < 2 || names > text.size()) {
        throw Error("it attached a pool with a malformed message");
    }
    auto origin = std::make_shared<Origin>();
    origin->stream = {head.stream, std::string(text.substr(0, head.node_size)),
                      std::string(text.substr(head.node_size, head.device_size)),
                      std::string(text.substr(names)),
                      std::string(text.substr(names - head.stage_size, head.stage_size))};
    origin->branch = head.branch;
    origin->pool = open_pool(std::move(message.fds[0]));
    std::move(message.fds.begin() + 1, message.fds.end(), std::back_inserter(origin->leases));
    origins_.emplace_back(++last_attached_, std::move(origin));
}

void LinkReceiver::retire(std::uint32_t id) {
    const auto found = std::ranges::find(origins_, id, [](const auto& entry) { return entry.first; });
    if (found == origins_.end()) {
        throw Error("it retired a pool that is not attached");
    }
    const std::shared_ptr<Origin> origin = std::move(found->second);
    origins_.erase(found);
    recent_id_ = no_origin;
    if (on_retire_) {
        on_retire_(*origin);
    }
    // If we die before this point, the kernel closes the leases instead. From here on this process cannot
    // read the pool. Each process downstream closes its own copies when it learns of the retirement.
    origin->pool.reset();
    origin->leases.clear();
}

void LinkReceiver::retire_all() {
    while (!origins_.empty()) {
        retire(origins_.back().first);
    }
}

bool LinkReceiver::resolve(Received& received) {
    const std::uint32_t id = received.handle.origin;
    if (id > last_attached_) {
        // The sender attaches before it submits, so the message is in the socket by now.
        read_socket();
    }
    if (closed_) {
        return false;
    }
    if (id == 0 || id > last_attached_) {
        fail("it sent a handle into a pool that is not attached");
        return false;
    }
    const auto found = std::ranges::find(origins_, id, [](const auto& entry) { return entry.first; });
    if (found == origins_.end()) {
        complete(received, Fate::voided);
        return false;
    }
    recent_ = found->second;
    recent_id_ = id;
    recent_size_ = recent_->pool->bytes().size();
    if (!fits(received.handle, recent_size_)) {
        fail("it sent a handle that does not fit its pool");
        return false;
    }
    received.origin = &recent_;
    return true;
}

bool LinkReceiver::find_room() {
    const std::uint64_t read = page_->completions_read.load(std::memory_order_acquire);
    if (written_ - read <= link::completion_capacity) {
        room_until_ = read + link::completion_capacity;
    }
    return written_ != room_until_;
}

void LinkReceiver::publish() {
    while (!backlog_.empty() && (written_ != room_until_ || find_room())) {
        completions_->ring[written_++ % link::completion_capacity] = backlog_.front();
        backlog_.pop_front();
    }
    // If we die before this store, the tickets stay open and their handles are resent. The same holds for a
    // ticket whose records were only partly published.
    published_ = written_;
    completions_->written.store(written_, std::memory_order_release);
    doorbell_.make_sure_awake();
}

}  // namespace weir::transport
