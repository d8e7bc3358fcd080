#include "transport/protocol/session_endpoint.h"

#include <gtest/gtest.h>
#include <poll.h>

#include <algorithm>
#include <list>

#include "transport/protocol/wire.h"

namespace weir::test {
namespace {

using namespace transport;

using enum SocketType;
using protocol::WireKind;
using Texts = std::vector<std::string>;
using Keys = std::vector<std::pair<std::string, std::string>>;

/// "@" binds a free port, and a number connects to that one. Nothing falls silent unless a test asks for it.
struct ArpIgmpResponder {
    ArpIgmpResponder(SocketType type, const Texts& places, const Keys& keys) {
        config.channel = "data";
        config.type = type;
        config.max_message_size = 2 * mib;
        config.keys.set("heartbeat", "10 min");
        for (const auto& [key, value] : keys) {
            config.keys.set(key, value);
        }
        for (const std::string& place : places) {
            const auto port = static_cast<std::uint16_t>(place == "@" ? 0 : std::stoul(place));
            config.addresses.push_back({ChannelAddress::Scheme::tcp, place == "@", "127.0.0.1", port});
        }
    }

    /// Of the first address.
    std::string port() const {
        const std::string address = counters.address.get();
        return std::to_string(std::stoul(address.substr(address.find(':', 4) + 1)));
    }

    void poll() {
        while (proxy && !proxy->prepare_to_sleep()) {
        }
        while (mesh && !hangs && !mesh->prepare_to_sleep()) {
            for (SessionEndpoint::Event news; mesh->next(news);) {
                note(news);
            }
        }
    }

    void note(const SessionEndpoint::Event& news) {
        constexpr std::array partings{"left", "silent", "broken"};
        if (news.kind == SessionEndpoint::Event::Kind::message) {
            told.push_back(news.head);
            messages.push_back(news.message);
        } else if (news.kind == SessionEndpoint::Event::Kind::parted) {
            told.emplace_back(partings.at(static_cast<std::size_t>(news.disconnect_reason)));
        } else {
            told.push_back(news.kind == SessionEndpoint::Event::Kind::joined ? "joined"
                                                                             : news.peer->presence.advert);
        }
    }

    std::size_t peers() const { return mesh->peers().size(); }
    const SessionEndpoint::Peer& peer() const { return *mesh->peers().front(); }
    bool was_told(const std::string& text) const { return std::ranges::count(told, text) != 0; }

    ChannelCounters counters;
    SocketConfig config;
    Texts errors;
    SocketContext context{config, counters, [this](const SocketEvent& event) {
                              if (event.kind == SocketEvent::Kind::error) {
                                  errors.push_back(event.text);
                              }
                          }};
    std::unique_ptr<SessionEndpoint> mesh;
    std::unique_ptr<SessionProxy> proxy;
    Texts told;
    std::vector<Message> messages;
    bool hangs = false;
};

/// A push endpoint that is written by hand.
struct HandPeer {
    HandPeer(const zeromq::ZmqContext& zmq, const ArpIgmpResponder& to) : socket(zmq, ZMQ_DEALER) {
        zmq_connect(socket.handle(), ("tcp://127.0.0.1:" + to.port()).c_str());
    }

    void send(const std::string& frame) { socket.send(std::array{Part(text_bytes(frame))}); }
    void say(WireKind kind, const std::string& body) {
        header.kind = kind;
        send(protocol::wire_frame(header, body));
    }
    void hello() { say(WireKind::hello, protocol::write_hello({push, 10min})); }
    void beat() { say(WireKind::beat, protocol::write_presence({.name = "hand"})); }
    void data(const std::string& head) {
        protocol::BatchWriter batch;
        batch.add(head, {});
        header.kind = WireKind::data;
        socket.send(batch.finish(header));
        ++header.sequence;
    }

    /// Takes one message, and answers if it is a beat with a new epoch.
    bool answer() {
        zmq::message_t frame;
        const auto got =
            socket.receive(frame) ? protocol::read_header(zeromq::frame_bytes(frame)) : std::nullopt;
        if (!got || got->kind != WireKind::beat || got->epoch == header.echo) {
            return false;
        }
        header.destination = got->source;
        header.echo = got->epoch;
        header.sequence = 0;
        ++header.epoch;
        beat();
        return true;
    }

    zeromq::ZmqHandle socket;
    protocol::WireHeader header{.source = 7};
};

class MeshTest : public ::testing::Test {
protected:
    ArpIgmpResponder& start(SocketType type, const Texts& places, const Keys& keys = {}) {
        ArpIgmpResponder& station = stations_.emplace_back(type, places, keys);
        station.mesh = std::make_unique<SessionEndpoint>(zmq_, station.context);
        station.mesh->bind();
        station.mesh->connect();
        return station;
    }

    ArpIgmpResponder& start_proxy(const Texts& places) {
        ArpIgmpResponder& station = stations_.emplace_back(mux, places, Keys());
        station.proxy = std::make_unique<SessionProxy>(zmq_, std::span(&station.context, 1));
        station.proxy->bind();
        station.proxy->connect();
        return station;
    }

    void until(const std::function<bool()>& holds) {
        for (const Instant end = now() + 60s; !holds(); ::poll(nullptr, 0, 1)) {
            if (now() > end) {
                throw std::runtime_error("it never came true");
            }
            std::ranges::for_each(stations_, &ArpIgmpResponder::poll);
        }
    }

    /// Sends a text until it arrives, again in each new session.
    void deliver(ArpIgmpResponder& from, ArpIgmpResponder& to, const std::string& text) {
        PeerId used = 0;
        until([&] {
            if (from.peers() != 0 && std::exchange(used, from.peer().id) != from.peer().id) {
                from.mesh->send(used, text);
            }
            return to.was_told(text);
        });
    }

    void join(HandPeer& hand, ArpIgmpResponder& station) {
        hand.hello();
        until([&] { return hand.answer(); });
        until([&] { return station.peers() == 1; });
    }

    zeromq::ZmqContext zmq_;
    std::list<ArpIgmpResponder> stations_;
};

TEST_F(MeshTest, MessagesOfAllSizesArriveInOrderBeforeTheGoodbye) {
    ArpIgmpResponder& sender = start(push, {"@"});
    ArpIgmpResponder& receiver = start(pull, {sender.port()});
    until([&] { return sender.peers() == 1; });
    const auto text_of = [](std::size_t i) {
        return std::string(i % 500 == 1 ? mib : i * 37 % 6000, static_cast<char>(i));
    };
    Texts expected{"joined"};
    for (std::size_t i = 0; i < 2000; ++i) {
        const std::string text = text_of(i);
        const std::array parts{Part::copy_of(text), Part(), Part(text_bytes(text))};
        sender.mesh->send(sender.peer().id, expected.emplace_back(std::to_string(i)), parts);
    }
    sender.mesh->leave();
    until([&] { return sender.mesh->has_left() && receiver.was_told("left"); });
    expected.emplace_back("left");
    ASSERT_EQ(receiver.told, expected);
    for (std::size_t i = 0; i < 2000; ++i) {
        const std::vector<Part>& parts = receiver.messages[i].parts;
        ASSERT_TRUE(parts.size() == 3 && parts[0].text() == text_of(i) && parts[1].size() == 0 &&
                    parts[2].text() == text_of(i))
            << i;
    }
    EXPECT_EQ(sender.told, (Texts{"joined", "left"}));
}

TEST_F(MeshTest, PresenceAndAChangedAdvertReachThePeer) {
    ArpIgmpResponder& one = start(mux, {"@"}, {{"peer_name", "one"}, {"group", "odd"}, {"advert", "idle"}});
    ArpIgmpResponder& other = start(mux, {one.port()});
    until([&] { return other.peers() == 1; });
    const Presence seen = other.peer().presence;
    EXPECT_EQ((Texts{seen.name, seen.group, seen.advert}), (Texts{"one", "odd", "idle"}));
    EXPECT_EQ(seen.capacity, one.config.rcv_buf_size);
    one.mesh->set_advert("busy");
    until([&] { return other.was_told("busy"); });
    one.mesh.reset();
    until([&] { return other.peers() == 0; });
    EXPECT_EQ(other.told, (Texts{"joined", "busy", "silent"}));
}

TEST_F(MeshTest, AResetEndsTheSessionOnBothSidesAndNothingOfItComesLater) {
    ArpIgmpResponder& receiver = start(pull, {"@"});
    ArpIgmpResponder& sender = start(push, {receiver.port()});
    deliver(sender, receiver, "first");
    const SessionEndpoint::Peer before = receiver.peer();
    receiver.mesh->reset(before.id);
    sender.mesh->send(sender.peer().id, "stale");
    until([&] { return sender.was_told("broken"); });
    deliver(sender, receiver, "second");
    EXPECT_EQ(receiver.told, (Texts{"joined", "first", "broken", "joined", "second"}));
    EXPECT_NE(receiver.peer().id, before.id);
    EXPECT_EQ(receiver.peer().endpoint, before.endpoint);
}

TEST_F(MeshTest, AGapOrALostTailBreaksTheSession) {
    ArpIgmpResponder& receiver = start(pull, {"@"});
    HandPeer hand(zmq_, receiver);
    join(hand, receiver);
    hand.data("one");
    ++hand.header.sequence;
    hand.data("three");
    until([&] { return hand.answer(); });
    ++hand.header.sequence;
    hand.beat();
    until([&] { return receiver.told.size() == 5; });
    EXPECT_EQ(receiver.told, (Texts{"joined", "one", "broken", "joined", "broken"}));
}

TEST_F(MeshTest, ASilentPeerIsGivenUpAndWhatWaitedForItIsLetGo) {
    struct Memory : PartOwner {
        void released() override { is_free = true; }
        std::atomic<bool> is_free{false};
    };
    static const std::string bytes(256 * kib, 'x');
    static std::array<Memory, 2> memories;
    for (const bool binds : {true, false}) {
        const Keys quick{{"heartbeat", "50 ms"}};
        ArpIgmpResponder& first = start(binds ? push : pull, {"@"}, binds ? Keys() : quick);
        ArpIgmpResponder& second = start(binds ? pull : push, {first.port()}, binds ? quick : Keys());
        ArpIgmpResponder& sender = binds ? first : second;
        ArpIgmpResponder& receiver = binds ? second : first;
        until([&] { return sender.peers() == 1; });
        receiver.hangs = true;
        Memory& memory = memories.at(binds ? 0 : 1);
        memory.is_free = false;
        // More than the kernel and the receiver's queue take.
        for (const Part& part : std::vector(1000, Part(text_bytes(bytes), &memory))) {
            sender.mesh->send(sender.peer().id, "", std::array{part});
        }
        until([&] { return sender.was_told("silent") && memory.is_free; });
        receiver.hangs = false;
        deliver(sender, receiver, "back");
    }
}

TEST_F(MeshTest, StrangersAreCountedOnceAndGetNothing) {
    ArpIgmpResponder& receiver = start(pull, {"@"});
    HandPeer plain(zmq_, receiver);
    plain.send("hello");
    plain.send("anybody there?");
    until([&] { return receiver.errors.size() == 1; });
    HandPeer newer(zmq_, receiver);
    newer.header.version = 2;
    newer.hello();
    until([&] { return receiver.errors.size() == 2; });
    ArpIgmpResponder& wrong = start(pub, {receiver.port()});
    until([&] { return wrong.counters.refused.get() == 1; });
    EXPECT_EQ(receiver.errors,
              (Texts{"turned a peer away: it does not speak `protocol: weir`",
                     "turned a peer away: it speaks version 2 of the protocol, and this end version 1",
                     "turned a peer away: its type, pub, is no partner for pull"}));
    EXPECT_EQ(receiver.counters.refused.get(), 3U);
    EXPECT_EQ((plain.socket.events() | newer.socket.events()) & ZMQ_POLLIN, 0);
    EXPECT_TRUE(receiver.told.empty() && wrong.told.empty());
}

TEST_F(MeshTest, ATakenNameIsRefusedUntilItsHolderGoes) {
    ArpIgmpResponder& sender = start(push, {"@"});
    ArpIgmpResponder& holder = start(pull, {sender.port()}, {{"peer_name", "twin"}});
    deliver(sender, holder, "first");
    ArpIgmpResponder& twin = start(pull, {sender.port()}, {{"peer_name", "twin"}});
    int beats = 0;
    until([&] {
        holder.mesh->set_advert(std::to_string(++beats));
        twin.mesh->set_advert(std::to_string(beats));
        return sender.counters.refused.get() == 1;
    });
    EXPECT_TRUE(twin.told.empty());
    holder.mesh.reset();
    deliver(sender, twin, "second");
    EXPECT_EQ(sender.counters.refused.get(), 1U);
}

TEST_F(MeshTest, AnIdAloneGivesNoPartInASession) {
    ArpIgmpResponder& receiver = start(pull, {"@"});
    HandPeer hand(zmq_, receiver);
    join(hand, receiver);
    HandPeer copy(zmq_, receiver);
    copy.header.destination = hand.header.destination;
    copy.header.epoch = hand.header.epoch;
    copy.hello();
    copy.beat();
    copy.data("forged");
    copy.send("the end");
    until([&] { return receiver.counters.malformed.get() == 1; });
    hand.data("real");
    until([&] { return receiver.was_told("real"); });
    EXPECT_EQ(receiver.told, (Texts{"joined", "real"}));
}

TEST_F(MeshTest, ADamagedBatchEndsOnlyItsSessionAndAnOversizedMessageKeepsOnlyItsHead) {
    ArpIgmpResponder& receiver = start(pull, {"@"}, {{"heartbeat", "50 ms"}});
    HandPeer hand(zmq_, receiver);
    join(hand, receiver);
    hand.say(WireKind::data, "\xff\xff\xff\x7f");
    until([&] { return receiver.was_told("broken"); });
    EXPECT_EQ(receiver.counters.malformed.get(), 1U);
    ArpIgmpResponder& sender = start(push, {receiver.port()});
    PeerId used = 0;
    until([&] {
        if (sender.peers() != 0 && std::exchange(used, sender.peer().id) != sender.peer().id) {
            sender.mesh->send(used, "huge", std::array{Part::copy_of(std::string(3 * mib, 'x'))});
        }
        return receiver.counters.oversized.get() != 0;
    });
    deliver(sender, receiver, "small");
    EXPECT_TRUE(receiver.was_told("huge"));
    EXPECT_TRUE(
        std::ranges::all_of(receiver.messages, [](const Message& each) { return each.parts.empty(); }));
}

TEST_F(MeshTest, PartnersMeetThroughARingOfProxiesWhichTellsOfAClosedConnection) {
    ArpIgmpResponder& first = start_proxy({"@"});
    ArpIgmpResponder& second = start_proxy({"@", first.port()});
    ArpIgmpResponder& third = start_proxy({"@", second.port(), first.port()});
    ArpIgmpResponder& other = start(sub, {second.port()});
    ArpIgmpResponder& sender = start(push, {first.port()});
    ArpIgmpResponder& receiver = start(pull, {third.port()});
    deliver(sender, receiver, "there");
    deliver(receiver, sender, "back");
    EXPECT_EQ(sender.peers(), 1U);
    receiver.mesh.reset();
    until([&] { return sender.was_told("silent") && sender.peers() == 0; });
    EXPECT_TRUE(other.told.empty() && other.errors.empty());
}

TEST_F(MeshTest, TwoRoutesLeadToOnePeerAndEitherMayDie) {
    const std::array proxies{&start_proxy({"@"}), &start_proxy({"@"})};
    ArpIgmpResponder& sender = start(push, {proxies[0]->port(), proxies[1]->port()});
    ArpIgmpResponder& receiver = start(pull, {proxies[0]->port(), proxies[1]->port()});
    until([&] { return proxies[0]->counters.peers.get() + proxies[1]->counters.peers.get() == 4; });
    deliver(sender, receiver, "before");
    EXPECT_EQ(sender.peers(), 1U);
    proxies.at(proxies[0]->counters.messages_tx.get() != 0 ? 0 : 1)->proxy.reset();
    deliver(sender, receiver, "after");
    EXPECT_EQ(receiver.peers(), 1U);
}

TEST_F(MeshTest, FailoverUsesOneAddressAtATimeAndPassesOverAnEmptyProxy) {
    ArpIgmpResponder& empty = start_proxy({"@"});
    ArpIgmpResponder& one = start(pull, {"@"}, {{"peer_name", "one"}});
    ArpIgmpResponder& two = start(pull, {"@"}, {{"peer_name", "two"}});
    const Keys keys{{"failover", "true"}, {"heartbeat", "300 ms"}};
    ArpIgmpResponder& sender = start(push, {empty.port(), one.port(), two.port()}, keys);
    until([&] { return sender.peers() != 0; });
    const bool has_one = sender.peer().presence.name == "one";
    (has_one ? one : two).mesh.reset();
    deliver(sender, has_one ? two : one, "moved");
    EXPECT_EQ((Texts{sender.told.at(0), sender.told.at(1)}), (Texts{"joined", "silent"}));
}

}  // namespace
}  // namespace weir::test
