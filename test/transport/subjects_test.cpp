// Subjects, last values, a device's own messages and message files.

#include "support/channel_rig.h"
#include "transport/channel/message_file.h"
#include "transport/channel/subscriptions.h"

namespace weir::test {
namespace {

using namespace transport;

using enum SocketType;
using namespace std::string_view_literals;
using Texts = std::vector<std::string>;
using SubjectsTest = ChannelRig;

SocketConfig subscribed(SocketConfig config, Texts patterns) {
    config.subscribe = std::move(patterns);
    return config;
}

Texts contents_of(const LastValueCache& cache) {
    Texts texts;
    for (const Message& message : cache.messages()) {
        texts.push_back(text_of(message));
    }
    return texts;
}

/// Each message with its direction, and then what went wrong.
Texts contents_of(const std::string& path) {
    Texts texts;
    try {
        MessageFileReader reader(path);
        for (RecordedMessage record; reader.next(record);) {
            texts.push_back((record.sent ? "tx " : "rx ") + text_of(record.message));
        }
        if (reader.cut()) {
            texts.emplace_back("cut");
        }
    } catch (const Error& error) {
        texts.emplace_back(error.what() + path.size() + 2);
    }
    return texts;
}

TEST(SubjectTest, WildcardsStandForWholeLevels) {
    const std::vector<std::array<std::string_view, 3>> cases{
        // A pattern, a subject that it takes, and one that it does not.
        {"/a/b", "/a/b", "/a/bc"},   {"/a/b", "/a/b", "/a/b/c"}, {"/a/*", "/a/b", "/a/b/c"},
        {"/a/*", "/a/*", "/a"},      {"/*/b", "/a/b", "/a/c/b"}, {"/a/...", "/a/b/c", "/a"},
        {"/a/...", "/a/b", "/ab/c"}, {"/...", "/a", "a"},        {"/*/b/...", "/a/b/c", "/a/c/b"},
        {"/a/b*", "/a/b*", "/a/bc"}, {"ab", "abc", "a"},         {"/.../b", "/.../b", "/a/b"}};
    for (const auto& [pattern, taken, left] : cases) {
        EXPECT_TRUE(subject_matches(pattern, taken)) << pattern;
        EXPECT_TRUE(taken.starts_with(subject_prefix(pattern))) << pattern;
        EXPECT_FALSE(subject_matches(pattern, left)) << pattern;
    }
    EXPECT_EQ(subject_prefix("/lab1/*/fec2"), "/lab1/");
}

TEST_P(SubjectsTest, ASubscriberGetsOnlyItsSubjects) {
    ChannelHost& publisher = start(xpub, "@a");
    ChannelHost& subscriber = start({subscribed(socket(sub, "a"), {"/lab1/*/t", "/lab2/...", "end"})});
    for (int i = 0; i < 3; ++i) {
        take(publisher);
    }
    for (const auto* text :
         {"/lab1/a/t|1", "/lab1/a/v|2", "/lab1/a/t/x|3", "/lab2/b/c|4", "/lab3|5", "ends"}) {
        send(publisher, text);
    }
    EXPECT_EQ(receive_through(subscriber, "ends"), (Texts{"/lab1/a/t|1", "/lab2/b/c|4", "ends"}));
    EXPECT_EQ(subscriber.counters().messages_rx.get(), 3U);

    send(publisher, "/lab1/a/v|6");
    Channels::PollItem item;
    EXPECT_EQ(subscriber->poll({&item, 1}, 5ms), Transfer::Status::timeout);
}

TEST_P(SubjectsTest, SubscriptionsChangeAndAreRestoredAfterAReconnect) {
    ChannelHost& subscriber = start(sub, "a");
    subscriber->subscribe(0, "/x/*/1");
    subscriber->subscribe(0, "/x/*/2");
    subscriber->unsubscribe(0, "/x/*/1");
    for (int life = 0; life < 2; ++life) {
        ChannelHost& publisher = start(xpub, "@a");
        receive_through(publisher, "\1/x/");
        for (const auto* text : {"other", "/x/a/1", "/x/a/2"}) {
            send(publisher, text);
        }
        EXPECT_EQ(receive(subscriber), "/x/a/2");
        publisher.channels.reset();
    }
}

TEST_P(SubjectsTest, ALateSubscriberAloneGetsTheHistory) {
    SocketConfig out = socket(pub, "@a");
    out.history = 2;
    ChannelHost& publisher = start({out});
    for (const auto* text : {"/a/t|1", "/a/v|2", "/b/t|3", "/a/t|4", "/a/t|5"}) {
        send(publisher, text);
    }
    ChannelHost& early = start(sub, "a");
    EXPECT_EQ(receive_through(early, "/a/t|5"), (Texts{"/a/v|2", "/b/t|3", "/a/t|4", "/a/t|5"}));
    ChannelHost& late = start({subscribed(socket(sub, "a"), {"/*/t"})});
    EXPECT_EQ(receive_through(late, "/a/t|5"), (Texts{"/b/t|3", "/a/t|4", "/a/t|5"}));
    send(publisher, "/b/t|6");
    EXPECT_EQ(receive(early), "/b/t|6");
    EXPECT_EQ(receive(late), "/b/t|6");
    EXPECT_EQ(publisher.counters().messages_tx.get(), 6U);
    EXPECT_EQ(publisher.counters().messages_rx.get(), 0U);
}

TEST_P(SubjectsTest, AHistoryLongerThanTheQueueArrivesWhole) {
    SocketConfig out = socket(pub, "@a");
    SocketConfig in = socket(sub, "a");
    out.history = 1;
    out.snd_buf_size = in.rcv_buf_size = 4;
    out.when_full = WhenFull::block;
    ChannelHost& publisher = start({out});
    for (int i = 0; i < 100; ++i) {
        send(publisher, "/" + std::to_string(i) + "|x");
    }
    EXPECT_EQ(receive_through(start({in}), "/99|x").size(), 100U);
}

TEST(LastValueCacheTest, IsBoundedInDepthSubjectsAndBytes) {
    LastValueCache cache({.depth = 1, .subjects = 3, .bytes = 4000});
    for (const auto* text : {"a|1", "b|2", "a|3", "bare", "plain"}) {
        cache.put(message_of(text));
    }
    EXPECT_EQ(contents_of(cache), (Texts{"b|2", "a|3", "plain"}));
    cache.put(message_of("c|4"));
    EXPECT_EQ(cache.find("b"), nullptr);
    EXPECT_EQ(text_of(*cache.find("a")), "a|3");
    cache.put(message_of("a|" + std::string(5000, 'x')));
    EXPECT_EQ(contents_of(cache), (Texts{"plain", "c|4"}));
    cache.put(message_of("d|" + std::string(3500, 'x')));
    EXPECT_EQ(cache.messages().size(), 1U);
}

TEST_P(SubjectsTest, ADeviceSkipsWhatItPublishedItselfWithOneWarning) {
    SocketConfig in = socket(sub, "own");
    in.addresses.push_back(socket(sub, "other").addresses[0]);
    ChannelHost& stage = start({in, socket(xpub, "@own")});
    ChannelHost& other = start(xpub, "@other");
    take(stage, 1);
    take(other);
    ::testing::internal::CaptureStderr();
    send(stage, "mine", 1);
    send(stage, "same", 1);
    until([&] { return stage.counters().own.get() == 2; });
    const std::string log = ::testing::internal::GetCapturedStderr();
    EXPECT_TRUE(log.find("published itself") != log.npos && log.find('\n') == log.size() - 1) << log;
    send(other, "same");
    EXPECT_EQ(receive(stage), "same");
}

TEST_P(SubjectsTest, BehindAProxyItSkipsItsOwnOnlyWhenTold) {
    for (const bool told : {false, true}) {
        const std::string name = told ? "told" : "untold";
        ChannelHost& proxy = start({socket(sub, "@in" + name), socket(xpub, "@out" + name)});
        SocketConfig in = socket(sub, "out" + name);
        if (told) {
            in.keys.set("skip_own", true);
        }
        ChannelHost& stage = start({in, socket(xpub, "in" + name)});
        take(stage, 1);
        take(proxy, 1);
        send(stage, "mine", 1);
        send(proxy, take(proxy), 1);
        send(proxy, "another's", 1);
        EXPECT_EQ(receive(stage), told ? "another's" : "mine");
    }
}

TEST_P(SubjectsTest, ARecordHoldsBothDirectionsAndNeverOverwrites) {
    SocketConfig config = socket(pair, "@a");
    config.record = folder().write("talk", "precious");
    const WallTime before = wall_time();
    ChannelHost& host = start({config});
    ChannelHost& peer = start(pair, "a");
    const std::string large(100'000, 'x');
    send(host, "a||\0\xff"sv);
    send(peer, large);
    take(host);
    send(host, "last");
    const Texts all{std::string("tx a||\0\xff"sv), "rx " + large, "tx last"};
    until([&] { return contents_of(config.record + ".1") == all; });
    EXPECT_EQ(std::filesystem::file_size(config.record), 8U);

    MessageFileReader reader(config.record + ".1");
    RecordedMessage first;
    ASSERT_TRUE(reader.next(first));
    EXPECT_EQ(reader.identity(), "device1.data[0].pair");
    EXPECT_GE(first.time, before);
}

// Version 1, which every later weir must still read: the header and two messages.
constexpr std::array<std::string_view, 3> version_1{
    "\x83\x6dweir messages\x01\x6b"
    "a.b[0].pair"sv,
    "\x84\x1b\x18\x00\x00\x00\x00\x00\x00\x01\x62tx\x00\x82\x42/t\x42"
    "21"sv,
    "\x84\x1b\x18\x00\x00\x00\x00\x00\x00\x02\x62rx\x07\x81\x40"sv};

TEST(MessageFileTest, VersionOneIsWrittenAndReadAndACutFileGivesItsWholeMessages) {
    const TempDir folder;
    const std::string whole = std::string(version_1[0]).append(version_1[1]).append(version_1[2]);
    MessageFileWriter writer(folder / "new", "a.b[0].pair");
    writer.write(0x1800000000000001, true, message_of("/t|21"));
    writer.write(0x1800000000000002, false, {.parts = {Part()}, .publication = 7});
    writer.flush();
    std::string written(whole.size() + 1, 0);
    written.resize(static_cast<std::size_t>(
        std::ifstream(writer.path()).read(written.data(), std::ssize(written)).gcount()));
    EXPECT_EQ(written, whole);
    EXPECT_EQ(contents_of(writer.path()), (Texts{"tx /t|21", "rx "}));

    for (std::size_t size = whole.size() - version_1[2].size() + 1; size < whole.size(); ++size) {
        EXPECT_EQ(contents_of(folder.write("cut", whole.substr(0, size))), (Texts{"tx /t|21", "cut"}));
    }
}

TEST(MessageFileTest, OtherFilesAreRefusedWithTheCause) {
    const TempDir folder;
    const std::string start = std::string(version_1[0]).append(version_1[1]);
    EXPECT_EQ(contents_of(folder.write("a", "")), Texts{"not a message file"});
    EXPECT_EQ(contents_of(folder.write("a", "name: lab1\n")), Texts{"not a message file"});
    EXPECT_EQ(contents_of(folder.write("a", "\x83\x6dweir messages\x02")),
              Texts{"a message file of version 2, and this weir reads version 1"});
    EXPECT_EQ(contents_of(folder.write("a", start + "\x84\x84\x84")),
              (Texts{"tx /t|21", "damaged near byte 50"}));
    const std::string endless = start + "\x84\x01\x62rx\x01\x81\x5b" + std::string(8, '\xff');
    EXPECT_EQ(contents_of(folder.write("a", endless)).size(), 2U);
}

INSTANTIATE_TEST_SUITE_P(Both, SubjectsTest, both_transports, transport_name);

}  // namespace
}  // namespace weir::test
