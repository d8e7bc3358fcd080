#include <tuple>

#include "core/waiter.h"
#include "link_peer.h"
#include "transport/link/link.h"

namespace weir::bench {
namespace {

using namespace transport;

/// Waits as a device does: it spins for a while, and then sleeps on the link's bell.
template <class End>
class Idler {
public:
    explicit Idler(End& end) : end_(end), bell_(waiter_.watch(end.bell_fd(), [&end] { end.clear_bell(); })) {}

    /// `may_sleep` marks the end asleep, and says whether it still has no work.
    template <class HasWork, class MaySleep>
    void until(HasWork has_work, MaySleep may_sleep) {
        while (!has_work()) {
            if (!end_.fault().empty()) {
                throw Error(std::string(end_.fault()));
            }
            if (!spinner_.spin(now())) {
                if (may_sleep()) {
                    waiter_.wait(never);
                }
                end_.wake_up();
            }
        }
        spinner_.found_work();
    }

private:
    End& end_;
    Spinner spinner_;
    Waiter waiter_;
    Waiter::Watch bell_;
};

void connect(LinkReceiver& link) {
    Waiter waiter;
    const Waiter::Watch watch = waiter.watch(link.socket_fd(), [&] { link.read_socket(); });
    while (!link.connected()) {
        if (link.closed()) {
            throw Error("the link closed before it was connected: " + link.fault());
        }
        waiter.wait(never);
    }
}

class WeirConversation final : public Conversation {
public:
    WeirConversation(const Load& load, Fd out, Fd in)
        : sleeps_(load.sleeps),
          origin_{.stream = {.id = 1}, .pool = make_pool("bench", ByteCount{load.size} * credit)},
          out_(std::move(out), {.credit = credit}),
          in_(std::move(in)),
          handle_{.bytes = load.size, .count = 1, .length = load.size, .origin = out_.attach(origin_, 0)} {
        connect(in_);
        bell_ = waiter_.watch(in_.bell_fd(), [this] { in_.clear_bell(); });
    }

    void say(std::uint64_t number) override {
        handle_.offset = ByteCount{out_.next_ticket()} * handle_.length;
        store(origin_.pool->bytes().data() + handle_.offset, number);
        out_.send(handle_);
        // As in a stage, the handle goes on before the housekeeping is done.
        out_.flush();
        in_.flush();
        out_.reap([](Ticket, auto) { return true; });
    }

    std::uint64_t hear() override {
        LinkReceiver::Received received{};
        while (!in_.receive(received)) {
            if (!sleeps_) {
                continue;
            }
            in_.prepare_to_sleep();
            if (!in_.has_handle()) {
                waiter_.wait(never);
            }
            in_.wake_up();
        }
        const auto number = weir::load<std::uint64_t>(received.batch().frame(0).data());
        in_.complete(received);
        return number;
    }

private:
    static constexpr std::uint32_t credit = 64;

    bool sleeps_;
    Origin origin_;
    LinkSender out_;
    LinkReceiver in_;
    Handle handle_;
    Waiter waiter_;
    Waiter::Watch bell_;
};

/// A burst is one handle, as in a readout, unless the load wants a ticket and a completion for each message.
class WeirPeer : public LinkPeer {
public:
    explicit WeirPeer(const Load& load) : load_(load) {}

    void prepare() override {
        std::tie(sending_end_, receiving_end_) = MessageSocket::make_pair();
        back_ = MessageSocket::make_pair();
    }

    void converse(bool leads, const std::function<void(Conversation&)>& talk) override {
        WeirConversation conversation(load_, std::move(leads ? sending_end_ : back_.first),
                                      std::move(leads ? back_.second : receiving_end_));
        talk(conversation);
    }

    void send(Numbers& numbers) override {
        const ByteCount stride = (load_.size + cache_line - 1) / cache_line * cache_line;
        const std::uint32_t together = load_.messages_a_handle();
        const std::uint32_t credit = std::max(load_.depth() / together, 2U);
        const Origin origin{.stream = {.id = 1}, .pool = make_pool("bench", stride * together * credit)};
        std::byte* const slots = origin.pool->bytes().data();
        LinkSender link(std::move(sending_end_), {.credit = credit});
        Handle handle{.length = load_.size,
                      .stride = static_cast<std::uint32_t>(stride),
                      .origin = link.attach(origin, 0)};
        Idler idler(link);
        const auto wait_for_completions = [&] {
            link.flush();
            idler.until([&] { return link.reap([](Ticket, auto) { return true; }) != 0; },
                        [&] { return link.prepare_to_sleep(); });
        };

        std::uint32_t unflushed = 0;
        for (std::uint64_t number = 0; number != last_number;) {
            if (link.credit() == 0) {
                wait_for_completions();
            }
            // A slot is free exactly when its ticket is.
            handle.offset = link.next_ticket() * stride * together;
            for (handle.count = 0; handle.count < together && number != last_number; ++handle.count) {
                store(slots + handle.offset + handle.count * stride, number = numbers.next());
            }
            handle.bytes = handle.count * handle.length;
            link.send(handle);
            if ((unflushed += together) == load_.burst) {
                link.flush();
                unflushed = 0;
            }
        }
        while (link.open() != 0) {
            wait_for_completions();
        }
    }

    void receive(Checker& checker) override {
        LinkReceiver link(std::move(receiving_end_));
        connect(link);
        Idler idler(link);
        LinkReceiver::Received received{};
        for (bool more = true; more; link.flush()) {
            idler.until([&] { return link.receive(received); },
                        [&] {
                            link.prepare_to_sleep();
                            return !link.has_handle();
                        });
            std::uint32_t taken = 0;
            do {
                const Batch batch = received.batch();
                for (std::uint32_t index = 0; index < batch.size(); ++index, ++taken) {
                    more = checker.take(batch.frame(index).data());
                }
                link.complete(received);
            } while (more && taken < load_.burst && link.receive(received));
        }
    }

private:
    Load load_;
    Fd sending_end_;
    Fd receiving_end_;
    std::pair<Fd, Fd> back_;
};

}  // namespace

std::unique_ptr<LinkPeer> make_weir_peer(const Load& load) {
    return std::make_unique<WeirPeer>(load);
}

}  // namespace weir::bench
