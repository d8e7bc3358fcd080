// What only the shmem transport has. The socket types are in the suite that runs on both transports.

#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <list>
#include <thread>

#include "core/endpoint.h"
#include "core/error.h"
#include "transport/channel/shmem/arena.h"
#include "transport/channel/shmem/layout.h"
#include "transport/channel/shmem/rendezvous.h"
#include "transport/channel/socket.h"
#include "transport/link/link.h"

namespace weir {
namespace {

using namespace transport;

using enum SocketType;
using Scheme = ChannelAddress::Scheme;
using Texts = std::vector<std::string>;

constexpr ByteCount arena_size = 1 * mib;

struct End {
    SocketConfig config;
    ChannelCounters counters;
    std::string errors;
    std::unique_ptr<Socket> socket;

    bool send(const Texts& texts) const {
        Message message;
        for (const std::string& text : texts) {
            message.parts.emplace_back(text_bytes(text));
        }
        return socket->try_send(message) == Socket::Sent::done;
    }
};

std::string pattern(std::size_t size, std::size_t seed = 0) {
    std::string text(size, '\0');
    for (std::size_t i = 0; i < size; ++i) {
        text[i] = static_cast<char>((i + seed) % 251);
    }
    return text;
}

Texts texts_of(const Message& message) {
    Texts texts;
    for (const Part& part : message.parts) {
        texts.emplace_back(part.text());
    }
    return texts;
}

class Shmem : public testing::Test {
protected:
    std::unique_ptr<SocketFactory> factory_ = make_shmem_factory(arena_size);
    std::list<End> ends_;
    /// Longer than a Unix socket's name can be.
    std::string path_ =
        "/" + std::string(200, 'p') + std::to_string(::getpid()) + std::to_string(wall_time());
    SocketConfig usual_;

    End& open(SocketType type, const ChannelAddress& address) {
        End& end = ends_.emplace_back();
        end.config = usual_;
        end.config.type = type;
        end.config.addresses = {address};
        end.socket = factory_->open(
            {end.config, end.counters, [&end](const SocketEvent& event) { end.errors += event.text; }});
        end.socket->bind();
        EXPECT_TRUE(end.socket->connect());
        return end;
    }

    ChannelAddress place(bool binds, const std::string& name = "") const {
        return {Scheme::ipc, binds, path_ + name};
    }

    std::pair<End&, End&> join(SocketType binder, SocketType connector, const std::string& name = "") {
        End& first = open(binder, place(true, name));
        End& second = open(connector, place(false, name));
        until([&] { return first.counters.peers.get() == 1 && second.counters.peers.get() == 1; });
        return {first, second};
    }

    void until(const std::function<bool()>& condition) {
        for (const Instant limit = now() + 60s; !condition(); std::this_thread::yield()) {
            if (now() > limit) {
                throw Error("the condition never came true");
            }
            for (const End& end : ends_) {
                if (end.socket) {
                    end.socket->poll();
                }
            }
        }
    }

    Message receive(const End& end) {
        Message message;
        until([&] { return end.socket->try_receive(message); });
        return message;
    }

    bool arena_is_free() { return factory_->allocate(arena_size).bytes().data() == arena_start_; }

    /// Runs `life` in a process with sockets of its own.
    pid_t in_child(const std::function<void()>& life) {
        const pid_t child = ::fork();
        if (child == 0) {
            ::close_range(3, UINT32_MAX, 0);
            // The parent's sockets are left as they are: closing them would write to its rings.
            std::list<End> inherited = std::exchange(ends_, {});
            const auto inherited_factory = std::exchange(factory_, make_shmem_factory(arena_size));
            try {
                life();
            } catch (const Error& error) {
                std::fputs(error.what(), stderr);
            }
            ::_exit(1);
        }
        return child;
    }

private:
    const std::byte* arena_start_ = factory_->allocate(arena_size).bytes().data();
};

TEST(ShmemArena, BlocksThatComeBackInAnyOrderMergeAgain) {
    const auto arena = shmem::ShmemArena::create(arena_size);
    std::vector<Part> parts;
    for (std::size_t size = 1; auto part = arena->allocate(size % 3000 + 1); size += 97) {
        std::ranges::fill(part->writable(), std::byte(part->size()));
        parts.push_back(*part);
    }
    for (const Part& part : parts) {
        ASSERT_EQ(part.text(), std::string(part.size(), static_cast<char>(part.size())));
    }
    for (std::size_t i = 0; i < parts.size(); i += 2) {
        parts[i] = {};
    }
    EXPECT_FALSE(arena->allocate(arena_size / 4));
    parts.clear();
    EXPECT_TRUE(arena->allocate(arena_size));
}

TEST_F(Shmem, CopiesOfAnAllocatedPartShareItsMemory) {
    auto [one, first] = join(push, pull, "1");
    auto [other, second] = join(push, pull, "2");
    const Part part = factory_->allocate(4);
    ASSERT_EQ(one.socket->try_send({{part}}), Socket::Sent::done);
    ASSERT_EQ(other.socket->try_send({{Part::copy_of("head"), part}}), Socket::Sent::done);
    const Message single = receive(first);
    const Message multiple = receive(second);
    // Written after the hop, and seen all the same.
    std::ranges::copy(text_bytes("late"), part.writable().begin());
    EXPECT_EQ(texts_of(single), Texts{"late"});
    EXPECT_EQ(texts_of(multiple), (Texts{"head", "late"}));
}

TEST_F(Shmem, PartsThatAreKeptStayIntactAndStopNobody) {
    usual_.snd_buf_size = 8;
    auto [sender, receiver] = join(push, pull);
    std::vector<Message> kept;
    for (std::size_t i = 0; i < 40; ++i) {
        until([&, &end = sender] { return end.send({pattern(100'000, i)}); });
        kept.push_back(receive(receiver));
    }
    for (std::size_t i = 0; i < kept.size(); ++i) {
        ASSERT_TRUE(kept[i].parts[0].text() == pattern(100'000, i)) << i;
    }
    std::thread([&] { kept.clear(); }).join();
    until([&] { return arena_is_free(); });
}

TEST_F(Shmem, APartOutlivesBothSocketsAndItsMemoryIsThenUsedAgain) {
    auto [sender, receiver] = join(push, pull);
    ASSERT_TRUE(sender.send({"kept"}) && sender.send({"never taken"}));
    Message kept;
    ASSERT_TRUE(receiver.socket->poll().readable && receiver.socket->try_receive(kept));
    receiver.socket.reset();
    until([&end = sender] { return end.counters.peers.get() == 0; });
    EXPECT_EQ(sender.counters.peer_gone.get(), 1U);
    sender.socket.reset();

    auto [next_sender, next_receiver] = join(push, pull);
    ASSERT_TRUE(next_sender.send({"1111"}) && next_sender.send({"2222"}));
    receive(next_receiver);
    receive(next_receiver);
    EXPECT_EQ(texts_of(kept), Texts{"kept"});
    kept = {};
    until([&] { return arena_is_free(); });
}

TEST_F(Shmem, MessagesLargerThanTheArenaArriveWholeAndInOrder) {
    auto [sender, receiver] = join(push, pull);
    Texts large{"", pattern(3 * arena_size + 5), ""};
    for (std::size_t i = 0; i < 3000; ++i) {
        large.push_back(pattern(i % 300, i));
    }
    ASSERT_TRUE(sender.send(large) && sender.send({"after"}));
    EXPECT_FALSE(sender.socket->flushed());
    EXPECT_TRUE(texts_of(receive(receiver)) == large);
    EXPECT_EQ(texts_of(receive(receiver)), Texts{"after"});
    EXPECT_TRUE(sender.socket->flushed());
}

TEST_F(Shmem, AFullArenaStopsNoMessage) {
    auto [sender, receiver] = join(push, pull);
    const Part all = factory_->allocate(arena_size);
    ASSERT_TRUE(sender.send({"one", "two"}));
    EXPECT_EQ(texts_of(receive(receiver)), (Texts{"one", "two"}));
}

TEST_F(Shmem, AStuckSubscriberCostsAnotherNothing) {
    auto [publisher, stuck] = join(xpub, sub);
    const End& lively = open(sub, place(false));
    stuck.socket->subscribe("");
    lively.socket->subscribe("");
    receive(publisher);
    receive(publisher);
    const Texts texts{pattern(64 * kib)};
    for (int i = 0; i < 100; ++i) {
        ASSERT_TRUE(publisher.send(texts));
        ASSERT_TRUE(texts_of(receive(lively)) == texts);
    }
    EXPECT_GE(publisher.counters.queue_full.get(), 100 - arena_size / (64 * kib));
}

TEST_F(Shmem, AKilledReceiverLeaksNothingAndItsMessagesAreCounted) {
    const End& sender = open(push, place(true));
    const pid_t child = in_child([&] {
        const End& receiver = open(pull, place(false));
        const Message held = receive(receiver);
        ::raise(SIGKILL);
    });
    until([&] { return sender.send({"one", "message"}); });
    until([&] { return sender.counters.peers.get() == 0; });
    ::waitpid(child, nullptr, 0);
    EXPECT_EQ(sender.counters.peer_gone.get(), 1U);
    until([&] { return arena_is_free(); });
}

TEST_F(Shmem, WhatAKilledSenderHadSentStillArrives) {
    const End& receiver = open(pull, place(true));
    const pid_t child = in_child([&] {
        const End& sender = open(push, place(false));
        for (const char* text : {"1", "2", "3"}) {
            until([&] { return sender.send({text}); });
        }
        ::raise(SIGKILL);
    });
    until([&] { return ::waitpid(child, nullptr, WNOHANG) == child; });
    until([&] { return receiver.counters.peers.get() == 0; });
    for (const char* text : {"1", "2", "3"}) {
        EXPECT_EQ(texts_of(receive(receiver)), Texts{text});
    }
}

TEST_F(Shmem, MalformedMessagesAreCountedAndTheNextArrives) {
    using shmem::HandleForm;
    usual_.max_message_size = 100;
    const End& receiver = open(pull, place(true));
    const MessageSocket stranger(shmem::dial(place(false)));
    ASSERT_EQ(stranger.send(text_bytes("GET / HTTP/1.1\r\nHost: here\r\n")), MessageSocket::Result::done);
    until([&] { return receiver.counters.refused.get() == 1; });

    const MessageSocket peer(shmem::dial(place(false)));
    ASSERT_EQ(peer.send(bytes_of(shmem::ShmemGreeting{})), MessageSocket::Result::done);
    MessageSocket::Message greeting;
    until([&] { return peer.receive(greeting) == MessageSocket::Result::done; });
    LinkSender link(std::move(greeting.fds.at(0)), {});
    const Pool pool = make_pool("test", page_size);
    const std::uint32_t origin = link.attach({.pool = pool}, 0);
    store(pool->bytes().data(), shmem::PartRow{page_size - 1, 2});
    const auto send = [&](HandleForm form, std::size_t size, std::uint64_t parts = 0) {
        Handle handle = shmem::make_handle(form, 0, size);
        handle.origin = origin;
        handle.arrival = parts;
        link.send(handle);
    };
    send(HandleForm::table, sizeof(shmem::PartRow));
    send(HandleForm::table, 0);
    send(HandleForm::next_piece, 8);
    send(HandleForm::first_piece, 8, 1);
    send(HandleForm{9}, 8);
    send(HandleForm::first_piece, 8, UINT64_MAX);
    send(HandleForm::single, 101);
    send(HandleForm::single, 100);
    EXPECT_EQ(receive(receiver).bytes(), 100U);
    EXPECT_EQ(receiver.counters.malformed.get(), 5U);
    EXPECT_EQ(receiver.counters.oversized.get(), 2U);

    send(HandleForm::single, page_size + 1);
    until([&] { return receiver.counters.peers.get() == 0; });
    EXPECT_EQ(receiver.counters.malformed.get(), 6U);
}

TEST_F(Shmem, AnotherHostIsAnErrorThatNamesZeromq) {
    try {
        // An address for documentation. It is only compared with this host's own.
        shmem::is_reachable({Scheme::tcp, false, "203.0.113.77", 5555});
        FAIL();
    } catch (const Error& error) {
        EXPECT_NE(std::string_view(error.what()).find("transport: zeromq"), std::string_view::npos);
    }
}

TEST_F(Shmem, AnotherProgramOnThePortIsPointedOut) {
    const SocketAddress loopback = resolve({"127.0.0.1", 0});
    const Fd other(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    ASSERT_EQ(::bind(other.get(), loopback.get(), loopback.size), 0);
    ASSERT_EQ(::listen(other.get(), 1), 0);
    const End& end = open(pull, {Scheme::tcp, false, "127.0.0.1", local_port(other.get())});
    until([&] { return end.errors.find("set `transport: zeromq` on both sides") != std::string::npos; });
}

}  // namespace
}  // namespace weir
