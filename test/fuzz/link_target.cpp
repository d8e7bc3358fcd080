// Each end of a link, with the input in the place of the other. An input is a script: a step, then its
// values.

#include <map>

#include "target.h"
#include "transport/link/link.h"

namespace weir::fuzz {
namespace {

using namespace transport;

enum class SenderStep : std::uint8_t { say, submit, fill_pool, set_page, read_socket, receive, count };
enum class ReceiverStep : std::uint8_t { send, complete, set_written, reap, refuse, count };

template <class Step>
Step take_step(Input& input) {
    return static_cast<Step>(input.byte() % static_cast<unsigned>(Step::count));
}

/// Says and writes to a LinkReceiver whatever its script does.
class ScriptedSender {
public:
    void play(Input& input) {
        switch (take_step<SenderStep>(input)) {
            case SenderStep::say:
                return say(input);
            case SenderStep::submit: {
                const std::size_t slot = input.byte() % 32;
                return write(submit_, sizeof(link::SubmitPage) + slot * sizeof(link::Submission),
                             input.take(sizeof(link::Submission)));
            }
            case SenderStep::fill_pool:
                return write(pool_, 0, input.piece().substr(0, page_size));
            case SenderStep::set_page:
                submit_.as<link::SubmitPage>().asleep = input.byte();
                submit_.as<link::SubmitPage>().completions_read = input.take<std::uint64_t>();
                return;
            case SenderStep::read_socket:
                return receiver_.read_socket();
            default:
                return receive();
        }
    }

    void leave() {
        socket_.close();
        receiver_.read_socket();
        require(receiver_.closed(), "a receiver sees its sender go");
        receiver_.retire_all();
    }

private:
    static void write(const SharedMemory& memory, std::size_t offset, std::string_view bytes) {
        std::ranges::copy(text_bytes(bytes), &memory.bytes()[offset]);
    }

    /// Two pieces: a byte for each descriptor to pass, and the message.
    void say(Input& input) {
        const std::array ours = {submit_.fd(), completion_.fd(), bell_.fd(), pool_.fd(), pipe_.read.get()};
        std::vector<int> fds;
        for (const char pick : input.piece().substr(0, 6)) {
            fds.push_back(ours[static_cast<unsigned char>(pick) % ours.size()]);
        }
        const std::string_view message = input.piece();
        if (!message.empty() && socket_.send(text_bytes(message), fds) != MessageSocket::Result::done) {
            receiver_.read_socket();
        }
    }

    void receive() {
        LinkReceiver::Received received{};
        while (receiver_.connected() && receiver_.receive(received)) {
            require(!(*received.origin)->retired(), "no handle points into a retired pool");
            const Batch batch = received.batch();
            const ByteView pool = (*received.origin)->pool->bytes();
            // A sanitizer does not know the bounds of a mapping.
            const auto check = [pool](ByteView part) {
                require(part.empty() || (part.begin() >= pool.begin() && part.end() <= pool.end()),
                        "what a handle names lies in its pool");
            };
            check(batch.is_note() ? batch.note() : ByteView());
            ByteCount bytes = 0;
            for (std::uint32_t i = 0; i < batch.size(); ++i) {
                check(batch.frame(i));
                bytes += batch.frame(i).size();
            }
            require(received.handle.kind != HandleKind::uniform || bytes == batch.bytes(),
                    "like frames add up to their handle's bytes");
            receiver_.complete(received);
        }
        if (receiver_.connected()) {
            receiver_.prepare_to_sleep();
            receiver_.wake_up();
        }
        require(receiver_.fault().empty() || receiver_.closed(), "a fault closes the link");
    }

    SharedMemory submit_ = SharedMemory::create("submit", page_size);
    SharedMemory completion_ = SharedMemory::create("completion", sizeof(link::CompletionPage));
    SharedMemory pool_ = SharedMemory::create("pool", page_size);
    Bell bell_;
    Pipe pipe_ = make_pipe();
    std::pair<Fd, Fd> ends_ = MessageSocket::make_pair();
    MessageSocket socket_{std::move(ends_.first)};
    LinkReceiver receiver_{std::move(ends_.second)};
};

void run_receiver(std::string_view bytes) {
    ScriptedSender sender;
    for (Input input(bytes); !input.empty();) {
        sender.play(input);
    }
    sender.leave();
}

Seeds receiver_seeds() {
    const auto say = [](const std::string& fds, const std::string& message) {
        return raw(SenderStep::say) + piece(fds) + piece(message);
    };
    const auto submit = [](std::uint8_t slot, const Handle& handle) {
        return raw(SenderStep::submit, slot, slot + 1U, Ticket{slot}, handle, SenderStep::receive);
    };
    return {say({0, 1, 2, 2}, raw(link::Hello{.credit = 4})) + raw(SenderStep::read_socket) +
            say({3, 4}, raw(link::Attach{.origin = 1, .node_size = 1, .device_size = 1}) + "nd{}") +
            submit(0, {.bytes = 16, .count = 2, .length = 8, .stride = 8, .origin = 1}) +
            raw(SenderStep::fill_pool) + piece(raw(FrameEntry{64, 8, 0})) +
            submit(1, {.bytes = 8, .count = 1, .origin = 1, .kind = HandleKind::table}) +
            submit(2, {.bytes = 72, .origin = 1, .kind = HandleKind::note}) +
            say({}, raw(link::Retire{.origin = 1})) + raw(SenderStep::read_socket) +
            submit(3, {.origin = 1})};
}

/// Writes to a LinkSender's completion ring whatever its script does.
class ScriptedReceiver {
public:
    static constexpr LinkSender::Settings settings{.credit = 5, .edge = 1, .edges = 3};

    ScriptedReceiver() {
        MessageSocket::Message hello;
        require(socket_.receive(hello) == MessageSocket::Result::done, "a sender greets");
        memory_ = SharedMemory::open(std::move(hello.fds.at(1)), SharedMemory::Access::write);
    }

    void play(Input& input) {
        auto& page = memory_.as<link::CompletionPage>();
        switch (const auto step = take_step<ReceiverStep>(input)) {
            case ReceiverStep::send:
                return send(input.byte());
            case ReceiverStep::complete:
                page.ring[page.written++ % link::completion_capacity] = input.take<link::Completion>();
                return;
            case ReceiverStep::set_written:
                page.written = input.take<std::uint64_t>();
                return;
            default:
                return reap(step == ReceiverStep::reap);
        }
    }

private:
    void send(std::uint32_t frames) {
        if (sender_.credit() != 0) {
            const Ticket ticket = sender_.send({.count = frames});
            require(ticket < settings.credit && open_.emplace(ticket, frames).second, "a new ticket is free");
        }
    }

    void reap(bool accept) {
        const bool at_fault = !sender_.fault().empty();
        sender_.reap([&](Ticket ticket, std::span<const Outcome> outcomes) {
            require(!at_fault && open_.contains(ticket), "only open tickets of a sound link complete");
            std::uint64_t frames = 0;
            for (const Outcome& outcome : outcomes) {
                require(outcome.edge < settings.edges && outcome.fate <= Fate::voided,
                        "an outcome is in range");
                frames += outcome.edge == settings.edge && is_exclusive(outcome.fate) ? outcome.count : 0;
            }
            require(frames == open_[ticket], "outcomes add up to their ticket's frames");
            return accept && open_.erase(ticket) == 1;
        });
        require(sender_.open() == open_.size() && sender_.open_tickets().size() == open_.size(),
                "credit is neither lost nor made");
    }

    std::pair<Fd, Fd> ends_ = MessageSocket::make_pair();
    LinkSender sender_{std::move(ends_.first), settings};
    MessageSocket socket_{std::move(ends_.second)};
    SharedMemory memory_;
    /// The frames of each open ticket.
    std::map<Ticket, std::uint32_t> open_;
};

void run_sender(std::string_view bytes) {
    ScriptedReceiver receiver;
    for (Input input(bytes); !input.empty();) {
        receiver.play(input);
    }
}

Seeds sender_seeds() {
    using Record = link::Completion;
    constexpr auto complete = ReceiverStep::complete;
    return {raw(ReceiverStep::send, '\3', ReceiverStep::send, '\2') +
            raw(complete, Record{1, 2, 2, 1, Fate::delivered, 1}, ReceiverStep::reap) +
            raw(complete, Record{0, 1, 3, 2, Fate::filtered, 0}, ReceiverStep::reap) +
            raw(complete, Record{0, 1, 3, 1, Fate::forwarded, 1}, ReceiverStep::reap)};
}

}  // namespace

const Target link_receiver_target = {"link_receiver", run_receiver, receiver_seeds};
const Target link_sender_target = {"link_sender", run_sender, sender_seeds};

}  // namespace weir::fuzz
