#include "transport/link/link_sender.h"

#include <poll.h>

#include <algorithm>
#include <numeric>

#include "core/error.h"

namespace weir::transport {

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
        frames += outcome.edge == settings_.edge && outcome.fate != Fate::corrupt ? outcome.count : 0;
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

}  // namespace weir::transport
