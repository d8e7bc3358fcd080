#include "transport/link/link.h"

#include <fcntl.h>
#include <poll.h>

#include <algorithm>
#include <numeric>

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

LinkSender::LinkSender(Fd socket, const Settings& settings)
    : settings_(settings),
      socket_(std::move(socket)),
      submit_memory_(SharedMemory::create("submit", link::submit_page_size(settings.credit))),
      completion_memory_(SharedMemory::create("completion", sizeof(link::CompletionPage))),
      page_(&submit_memory_.as<link::SubmitPage>()),
      ring_(reinterpret_cast<link::Submission*>(page_ + 1)),
      completions_(&completion_memory_.as<link::CompletionPage>()),
      lease_(make_pipe()),
      mask_(static_cast<std::uint32_t>(link::submit_capacity(settings.credit) - 1)),
      tickets_(settings.credit),
      free_(link::submit_capacity(settings.credit)),
      free_count_(settings.credit) {
    if (!socket_.peer_is_this_user()) {
        throw Error("a link's receiver belongs to another user");
    }
    submit_memory_.seal_writes();
    std::iota(free_.begin(), free_.end(), 0);
    doorbell_.bind(completions_->asleep, Bell());
    sleep_mark_.bind(page_->asleep);
    const link::Hello hello{.credit = settings.credit, .edge = settings.edge};
    say(bytes_of(hello),
        std::array{submit_memory_.fd(), completion_memory_.fd(), doorbell_.fd(), bell_.fd()});
}

void LinkSender::say(ByteView message, std::span<const int> fds) {
    // A receiver that has gone has not broken the protocol. socket_fd() will show that it has gone.
    if (socket_.send(message, fds) == MessageSocket::Result::again) {
        fault_ = "it takes no messages";
    }
}

std::uint32_t LinkSender::attach(const Origin& origin, std::uint64_t branch) {
    const StreamInfo& stream = origin.stream;
    const link::Attach head{.origin = ++origins_,
                            .stream = stream.id,
                            .branch = branch,
                            .node_size = static_cast<std::uint32_t>(stream.node.size()),
                            .device_size = static_cast<std::uint32_t>(stream.device.size()),
                            .stage_size = static_cast<std::uint32_t>(stream.stage.size())};
    const std::string message =
        std::string(bytes_text(bytes_of(head))) + stream.node + stream.device + stream.stage + stream.format;
    std::vector<int> fds = {origin.pool->fd(), lease_.write.get()};
    for (const Fd& lease : origin.leases) {
        fds.push_back(lease.get());
    }
    if (message.size() > MessageSocket::max_bytes || fds.size() > MessageSocket::max_fds) {
        throw Error("the stream of '" + stream.device +
                    "' cannot go on: its format's description is over 90 KiB, or it has crossed 250 links");
    }
    // If the receiver dies with this message unread, the kernel closes the leases in it.
    say(text_bytes(message), fds);
    catch_up();
    return head.origin;
}

void LinkSender::retire(std::uint32_t origin) {
    retiring_.push_back(origin);
    catch_up();
}

void LinkSender::catch_up() {
    const auto has_room = [this] {
        // The socket counts as writable while three quarters of its buffer are free, and after a hang-up.
        pollfd watched{.fd = socket_.fd(), .events = POLLOUT};
        return ::poll(&watched, 1, 0) == 1;
    };
    for (; !retiring_.empty() && has_room(); retiring_.pop_back()) {
        say(bytes_of(link::Retire{.origin = retiring_.back()}));
    }
    congested_ = !retiring_.empty() || !has_room();
}

bool LinkSender::gather(const link::Completion& record) {
    if (record.edge >= settings_.edges || record.fate > Fate::returned || record.last > 1 ||
        (!group_.empty() && record.ticket != group_ticket_) ||
        group_.size() >= settings_.edges * (tallied_fates + 1)) {
        return false;
    }
    group_ticket_ = record.ticket;
    group_.push_back({record.count, record.edge, record.fate});
    if (record.last == 0) {
        return true;
    }
    std::uint64_t frames = 0;
    for (const Outcome& outcome : group_) {
        frames += outcome.edge == settings_.edge && is_exclusive(outcome.fate) ? outcome.count : 0;
    }
    return frames == tickets_[record.ticket].frames;
}

void LinkSender::set_state(LinkState state) {
    if (state != state_) {
        state_ = state;
        page_->state.store(state.word(), std::memory_order_release);
        // A return to the normal state needs no wake-up.
        if (state != LinkState{}) {
            doorbell_.make_sure_awake();
        }
    }
}

bool LinkSender::prepare_to_sleep() {
    flush();
    sleep_mark_.set();
    return completions_->written.load(std::memory_order_relaxed) == read_ && fault_.empty();
}

std::vector<Ticket> LinkSender::open_tickets() const {
    std::vector<Ticket> open;
    for (Ticket ticket = 0; ticket < tickets_.size(); ++ticket) {
        if (tickets_[ticket].frames != not_open) {
            open.push_back(ticket);
        }
    }
    std::sort(open.begin(), open.end(),
              [this](Ticket a, Ticket b) { return sent_ - tickets_[a].stamp > sent_ - tickets_[b].stamp; });
    return open;
}

Fd LinkSender::close() {
    socket_.close();
    lease_.write.reset();
    return std::move(lease_.read);
}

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
