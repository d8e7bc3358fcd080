#include "recording/capture/capture.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <random>

#include "recording/capture/input_file.h"
#include "support/packets.h"
#include "support/temp_dir.h"

namespace weir::test {
namespace {

using namespace format;
using namespace recording;

using Strings = std::vector<std::string>;

struct Read {
    /// "cut" stands for a datagram that is.
    Strings payloads;
    std::vector<WallTime> times;
    std::string warnings;
};

Read read_rest(CaptureReader& reader, bool matched = true) {
    Read result;
    while (const auto datagram = reader.next()) {
        result.payloads.emplace_back(datagram->cut ? "cut" : bytes_text(datagram->payload));
        result.times.push_back(datagram->arrival);
    }
    for (const std::string& line : reader.warnings(matched)) {
        result.warnings += line + "\n";
    }
    return result;
}

Strings on_ethernet(Strings packets) {
    for (std::string& packet : packets) {
        packet = ethernet(packet);
    }
    return packets;
}

testing::AssertionResult says(const Read& read, const std::string& words) {
    return testing::AssertionResult(read.warnings.find(words) != std::string::npos) << read.warnings;
}

class Capture : public testing::Test {
protected:
    Read read(const std::string& bytes, std::optional<std::uint16_t> port = {}, bool matched = true) const {
        // ext4 flushes a file that is written over, which would take most of the tests' time.
        std::filesystem::remove(folder / "any name.dat");
        CaptureReader reader(folder.write("any name.dat", bytes), port);
        return read_rest(reader, matched);
    }

    Read read_ip(const Strings& packets) const { return read(CaptureForm().file(on_ethernet(packets))); }

    std::string content(const std::string& bytes) const {
        InputFile input(folder.write("stream", bytes));
        std::string result(mib, '\0');
        result.resize(input.read(std::as_writable_bytes(std::span(result))));
        return result;
    }

    TempDir folder;
    const Strings payloads = {"a", noise(8972, 1), "", noise(100, 2)};
    const Strings plain = on_ethernet(
        {ipv4(udp(payloads[0])), ipv4(udp(payloads[1])), ipv6(udp(payloads[2])), ipv6(udp(payloads[3]))});
};

TEST_F(Capture, EveryContainerGivesTheSamePayloadsAndTimes) {
    for (unsigned bits = 0; bits < 16; ++bits) {
        SCOPED_TRACE(bits);
        const CaptureForm form{(bits & 1U) != 0, (bits & 2U) != 0, (bits & 4U) != 0};
        const std::string file = form.file(plain, 1001ns);
        const Read got = read((bits & 8U) != 0 ? gzip(file) : file);
        EXPECT_TRUE(is_capture(folder / "any name.dat"));
        ASSERT_EQ(got.payloads, payloads);
        EXPECT_EQ(got.times[3], CaptureForm::first_time + (form.nanoseconds ? 3003 : 3000));
        EXPECT_EQ(got.warnings, "");
    }
}

TEST_F(Capture, EveryLinkLayerGivesTheSamePayload) {
    const std::string tag = number(0x81000005, 4);
    for (const std::string& ip :
         {ipv4(udp("hi")), ipv4(udp("hi"), 17, 0, 0x4000, noise(8, 0)), ipv6(udp("hi"))}) {
        const std::vector<std::pair<int, std::string>> links = {
            {1, ethernet(ip) + "FCS!"},
            {1, ethernet(ip, tag)},
            {1, ethernet(ip, number(0x88a80007, 4) + tag)},
            {1, ethernet(ip, number(0x91000007, 4) + tag)},
            {113, noise(14, 0) + ether_type(ip) + ip},
            {113, noise(14, 0) + tag + ether_type(ip) + ip},
            {276, ether_type(ip) + noise(18, 0) + ip},
            {0, number(2, 4, false) + ip},
            {108, number(24, 4) + ip},
            {101, ip},
            {ip[0] == 0x60 ? 229 : 228, ip}};
        for (const auto& [link, packet] : links) {
            for (const bool next_generation : {false, true}) {
                const CaptureForm form{.next_generation = next_generation, .link_type = link};
                EXPECT_EQ(read(form.file({packet})).payloads, Strings{"hi"}) << link;
            }
        }
    }
}

TEST_F(Capture, OtherTrafficAndIcmpQuotesAreIgnored) {
    const std::string datagram = ipv4(udp("data"));
    Strings packets = on_ethernet({ipv4(number(0x0303, 2) + noise(6, 0) + datagram, 1), ipv4(udp("tcp"), 6),
                                   ipv6(noise(8, 0) + ipv6(udp("quoted")), 58), datagram,
                                   fragments(4, noise(64, 0), 32, 1, 6)[0], ipv4(udp("mdns", 5353))});
    packets.push_back(noise(12, 0) + number(0x0806, 2) + datagram);
    packets.emplace_back("runt");
    const std::string file = CaptureForm().file(packets);
    EXPECT_EQ(read(file).payloads, (Strings{"data", "mdns"}));
    EXPECT_EQ(read(file, 6006).payloads, Strings{"data"});
    EXPECT_EQ(read(file, 6006).warnings, "");
}

TEST_F(Capture, Ipv6ExtensionHeadersArePassedOverOnBothSidesOfAFragmentHeader) {
    const std::string options = number(17, 1) + number(1, 1) + std::string(14, '\0') + udp(payloads[1]);
    const std::string authentication = number(60, 1) + number(2, 1) + noise(14, 0);
    Strings packets = fragments(6, options, 1232, 7, 60);
    packets.push_back(ipv6(number(51, 1) + std::string(7, '\0') + authentication + options, 0));
    EXPECT_EQ(read_ip(packets).payloads, Strings(2, payloads[1]));
}

TEST_F(Capture, FragmentsAreJoinedInAnyOrder) {
    for (unsigned seed = 0; seed < 20; ++seed) {
        Strings sent;
        Strings packets;
        for (std::uint16_t id = 0; id < 8; ++id) {
            sent.push_back(noise(id == 0 ? 65507 : 1473 + mix(seed, id) % 8000, id));
            const Strings parts = fragments(id % 2 == 0 ? 4 : 6, udp(sent.back()), 1480, id / 2);
            packets.insert(packets.end(), parts.begin(), parts.end());
        }
        std::shuffle(packets.begin(), packets.end(), std::mt19937(seed));
        const Read got = read_ip(packets);
        EXPECT_TRUE(std::is_permutation(sent.begin(), sent.end(), got.payloads.begin(), got.payloads.end()));
        EXPECT_EQ(got.warnings, "");
    }
}

TEST_F(Capture, ALostFragmentCostsOnlyItsDatagramEvenWhenIdsAreAllTheSame) {
    const Strings first = fragments(4, udp(noise(4000, 1)), 1480, 0);
    const Strings second = fragments(4, udp(noise(4000, 2)), 1480, 0);
    const Read got = read_ip({first[0], first[2], second[0], second[1], second[0], second[2]});
    EXPECT_EQ(got.payloads, Strings{noise(4000, 2)});
    EXPECT_TRUE(says(got, "left out 1 datagram with IP fragments missing"));
}

TEST_F(Capture, ItTellsOfALostFragmentThatNoCounterCouldShow) {
    const CaptureForm form;
    for (std::size_t lost = 0; lost < 12; ++lost) {
        Strings packets;
        for (std::uint16_t index = 0; index < 3; ++index) {
            const Strings parts = fragments(4, udp(noise(2000, index)), 1480, lost < 6 ? 0 : index);
            packets.insert(packets.end(), parts.begin(), parts.end());
        }
        packets.erase(packets.begin() + static_cast<std::ptrdiff_t>(lost % 6));
        CaptureReader reader(folder.write("lost.pcap", form.file(on_ethernet(packets))));
        while (reader.next()) {
        }
        EXPECT_EQ(reader.lost_at_an_end(), lost % 6 / 2 != 1) << lost;
    }
}

TEST_F(Capture, AnOldFragmentDoesNotJoinALaterDatagramOfItsId) {
    const Strings old = fragments(4, udp(noise(2000, 1)), 1480, 9);
    const Strings fresh = fragments(4, udp(noise(2000, 2)), 1480, 9);
    Strings packets(UdpDecoder::patience + 1, ipv4("", 6));
    packets.front() = old[1];
    packets.insert(packets.end(), fresh.begin(), fresh.end());
    EXPECT_EQ(read_ip(packets).payloads, Strings{noise(2000, 2)});

    const CaptureForm form;
    const WallTime later = Duration(UdpDecoder::timeout + 1s).count();
    EXPECT_EQ(read(form.header() + form.packet(ethernet(old[1]), 0) + form.packet(ethernet(fresh[0]), later) +
                   form.packet(ethernet(fresh[1]), later))
                  .payloads,
              Strings{noise(2000, 2)});
}

TEST_F(Capture, AFloodOfLoneFragmentsLeavesRoomForWholeDatagrams) {
    Strings packets;
    for (std::uint16_t id = 0; id < 1000; ++id) {
        packets.push_back(fragments(4, udp("sixteen bytes..."), 16, id)[0]);
    }
    packets.push_back(fragments(4, udp("sixteen bytes..."), 16, 999)[1]);
    const Read got = read_ip(packets);
    EXPECT_EQ(got.payloads, Strings{"sixteen bytes..."});
    EXPECT_TRUE(says(got, "left out 999 datagrams"));
}

/// Sections of both byte orders, and interfaces that differ in everything and appear late.
std::string mixed_pcapng() {
    const CaptureForm first{.next_generation = true};
    const CaptureForm raw{
        .next_generation = true, .nanoseconds = true, .link_type = 101, .snap_length = 9000};
    const CaptureForm big{.next_generation = true, .big_endian = true, .link_type = 101};
    const Strings parts = fragments(4, udp(noise(2000, 3)), 1480, 1);
    const std::string simple = ipv4(udp("simple"));
    const std::string binary_time = big.word(9, 2) + big.word(1, 2) + number(0x8a, 4, false) +
                                    big.word(14, 2) + big.word(8, 2) + big.word(100, 8);
    return first.header() + first.packet(ethernet(ipv4(udp("one"))), 1000) + first.block(5, noise(12, 0)) +
           raw.interface() + raw.packet(parts[1], 1001, 1) + raw.packet(ipv6(udp("two")), 1002, 1) +
           first.packet(ethernet(parts[0]), 2000) + big.header() +
           big.block(3, big.word(simple.size()) + simple) + big.interface(binary_time) +
           big.packet(ipv4(udp("last")), 512'000, 1);
}

TEST_F(Capture, PcapngMayMixSectionsAndInterfaces) {
    const Read got = read(mixed_pcapng());
    EXPECT_EQ(got.payloads, (Strings{"one", "two", noise(2000, 3), "simple", "last"}));
    EXPECT_EQ(got.times, (std::vector<WallTime>{1000, 1002, 2000, 0, 100'500'000'000}));
    EXPECT_EQ(got.warnings, "");
}

TEST_F(Capture, AReaderGoesOnFromEveryPosition) {
    Strings packets;
    for (std::uint16_t id = 0; id < 8; ++id) {
        const Strings parts = fragments(4, udp(noise(40000, id)), 30000, id);
        packets.insert(packets.end(), {parts[1], ipv4(udp(noise(9, id))), parts[0]});
    }
    const std::string pcap = CaptureForm().file(on_ethernet(packets));
    const std::string pcapng = CaptureForm{.next_generation = true}.file(on_ethernet(packets));
    for (const std::string& file : {pcap, gzip(pcap), pcapng, gzip(pcapng), mixed_pcapng()}) {
        const Strings all = read(file).payloads;
        CaptureReader first(folder / "any name.dat");
        for (auto rest = all.begin(); !first.ended(); rest += first.step() ? 1 : 0) {
            CaptureReader second(folder / "any name.dat");
            second.seek(first.position());
            const Read got = read_rest(second);
            ASSERT_TRUE(got.payloads == Strings(rest, all.end()));
            ASSERT_EQ(got.warnings, "");
        }
    }
}

TEST_F(Capture, CutAnywhereItGivesItsWholePacketsAndAWarning) {
    for (const bool next_generation : {false, true}) {
        const CaptureForm form{.next_generation = next_generation};
        const std::size_t one = form.file({plain[0]}).size();
        const std::string file = form.file({plain[0], plain[3]});
        for (std::size_t size = 12; size < file.size(); ++size) {
            const Read got = read(file.substr(0, size));
            EXPECT_EQ(got.payloads, Strings(size >= one ? 1 : 0, "a"));
            const bool at_a_boundary =
                size == one || size == form.header().size() || (next_generation && size == 28);
            EXPECT_NE(static_cast<bool>(says(got, "the capture is cut short")), at_a_boundary) << size;
        }
        const std::string packed = gzip(form.file(plain));
        const Read got = read(packed.substr(0, packed.size() / 2));
        EXPECT_EQ(got.payloads, Strings{"a"});
        EXPECT_TRUE(says(got, "the capture is cut short"));
    }
}

TEST_F(Capture, DamageEndsItWithAWarning) {
    for (const bool next_generation : {false, true}) {
        const Read got =
            read(CaptureForm{.next_generation = next_generation}.file(plain) + std::string(99, '\x7f'));
        EXPECT_EQ(got.payloads, payloads);
        EXPECT_TRUE(says(got, "the capture is damaged"));
    }
}

TEST_F(Capture, RandomDamageNeverYieldsMoreThanTheFileHolds) {
    const std::string sound = mixed_pcapng();
    for (std::uint64_t seed = 0; seed < 1000; ++seed) {
        std::string file = sound;
        file[12 + mix(seed, 0) % (file.size() - 12)] = static_cast<char>(mix(seed, 1));
        file[12 + mix(seed, 2) % 300] = static_cast<char>(mix(seed, 3));
        EXPECT_LE(read(file).payloads.size(), 6U);
    }
}

TEST_F(Capture, AShortSnapLengthIsNamedWithThePorts) {
    Strings packets = on_ethernet(fragments(4, udp(payloads[1], 7), 1480, 1));
    packets.insert(packets.end(), plain.begin(), plain.end());
    const Read got = read(CaptureForm{.snap_length = 96}.file(packets));
    EXPECT_EQ(got.payloads, (Strings{"cut", "a", "cut", "", "cut"}));
    EXPECT_TRUE(says(got, "a snap length of 96 bytes cut 3 datagrams short"));
    EXPECT_TRUE(says(got, "UDP ports seen: 6006 (4 datagrams), 7 (1 datagram)"));
    EXPECT_TRUE(says(read(CaptureForm{.snap_length = 36}.file(packets)), "a snap length of 36 bytes"));
}

TEST_F(Capture, FindingNothingSaysWhy) {
    const std::string file = CaptureForm().file(plain);
    EXPECT_TRUE(says(read(file, 6007), "no datagram was sent to udp_port 6007. UDP ports seen: 6006 (4"));
    EXPECT_TRUE(says(read(file, {}, false), "no datagram matches the format. UDP ports seen: 6006 (4"));
    EXPECT_TRUE(says(read(CaptureForm().header()), "it holds no UDP datagram"));
    EXPECT_TRUE(
        says(read(CaptureForm{.link_type = 105}.file(plain)), "4 packets of link type 105 (IEEE802_11)"));
}

TEST_F(Capture, OnlyTheContentMakesAFileACapture) {
    for (const std::string& bytes :
         {std::string(), noise(99, 0), gzip(noise(99, 0)), "\n\r\r\n" + noise(99, 0)}) {
        EXPECT_FALSE(is_capture(folder.write("stream.pcap", bytes)));
    }
    ASSERT_EQ(::mkfifo((folder / "fifo").c_str(), 0600), 0);
    EXPECT_THROW(is_capture(folder / "fifo"), Error);
    EXPECT_THROW(is_capture(folder / "absent"), Error);
    EXPECT_THROW(CaptureReader(folder / "stream.pcap"), Error);
}

TEST_F(Capture, GzipMembersAreJoinedAndAChanceSignatureIsNotGzip) {
    EXPECT_EQ(content(gzip(noise(100000, 1)) + gzip("tail") + std::string(512, '\0')),
              noise(100000, 1) + "tail");
    EXPECT_EQ(content(gzip("")), "");
    for (std::uint64_t seed = 0; seed < 100; ++seed) {
        const std::string raw = std::string("\x1f\x8b\x08") + '\0' + noise(5000, seed);
        EXPECT_TRUE(content(raw) == raw) << seed;
    }
}

}  // namespace
}  // namespace weir::test
