#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "format/net/udp_decoder.h"
#include "support/packets.h"

namespace weir::test {
namespace {

using namespace format;

using Strings = std::vector<std::string>;

constexpr std::size_t fragment_size = 64;
constexpr std::size_t datagrams = 5;

/// A UDP datagram with the checksum that it has between the addresses of ipv4() or ipv6().
std::string with_checksum(int version, std::string datagram) {
    const std::string addresses = version == 4 ? ipv4("").substr(12, 8) : ipv6("").substr(8, 32);
    const std::string all = addresses + number(17, 2) + number(datagram.size(), 2) + datagram + '\0';
    std::uint64_t sum = 0;
    for (std::size_t at = 0; at + 1 < all.size(); at += 2) {
        sum += load_big16(text_bytes(all).data() + at);
    }
    return datagram.replace(6, 2, number(0xffff - sum % 0xffff, 2));
}

struct Decoded {
    Strings payloads;
    std::uint64_t lost = 0;
};

Decoded decode(const Strings& packets, Duration apart = 1us) {
    UdpDecoder decoder;
    Decoded result;
    const auto drain = [&](std::optional<UdpDatagram> datagram) {
        for (; datagram; datagram = decoder.next()) {
            result.payloads.emplace_back(bytes_text(datagram->payload));
        }
    };
    WallTime arrival = 0;
    for (const std::string& packet : packets) {
        drain(decoder.decode(LinkLayer::ip, text_bytes(packet), arrival += apart.count()));
    }
    decoder.finish();
    drain(decoder.next());
    result.lost = decoder.abandoned();
    return result;
}

/// The IP version, whether there are checksums, whether all ids are the same, and the fragments a datagram.
class Fragments : public testing::TestWithParam<std::tuple<int, bool, bool, std::size_t>> {
protected:
    Fragments() {
        for (std::size_t index = 0; index < datagrams; ++index) {
            sent.push_back(noise(pieces * fragment_size - 21, index));
        }
    }

    Strings packets() const {
        Strings all;
        for (std::size_t index = 0; index < sent.size(); ++index) {
            const std::string datagram =
                checksum ? with_checksum(version, udp(sent[index])) : udp(sent[index]);
            const auto id = static_cast<std::uint16_t>(same_id ? 0 : index);
            std::ranges::copy(fragments(version, datagram, fragment_size, id), std::back_inserter(all));
            if (backwards) {
                std::reverse(all.end() - static_cast<std::ptrdiff_t>(pieces), all.end());
            }
        }
        return all;
    }

    void expect_each_loss_to_cost_one_datagram(Duration apart) const {
        // The first datagrams show in which order the board sends.
        for (std::size_t lost = backwards ? 2 * pieces : 0; lost < datagrams * pieces; ++lost) {
            Strings some = packets();
            some.erase(some.begin() + static_cast<std::ptrdiff_t>(lost));
            Strings wanted = sent;
            wanted.erase(wanted.begin() + static_cast<std::ptrdiff_t>(lost / pieces));
            const Decoded got = decode(some, apart);
            EXPECT_TRUE(got.payloads == wanted) << "without packet " << lost;
            EXPECT_EQ(got.lost, 1U) << "without packet " << lost;
        }
    }

    const int version = std::get<0>(GetParam());
    const bool checksum = std::get<1>(GetParam());
    const bool same_id = std::get<2>(GetParam());
    const std::size_t pieces = std::get<3>(GetParam());
    Strings sent;
    bool backwards = false;
};

TEST_P(Fragments, ALostOneCostsOnlyItsDatagramWhichCountsOnce) {
    expect_each_loss_to_cost_one_datagram(1us);
    expect_each_loss_to_cost_one_datagram(1s);
}

TEST_P(Fragments, ALostOneSpoilsNothingWhenDatagramsDifferInLength) {
    for (std::size_t index = 0; index < datagrams; ++index) {
        sent[index].resize(sent[index].size() - 5 * index);
    }
    expect_each_loss_to_cost_one_datagram(1us);
}

TEST_P(Fragments, ALostOneSpoilsNothingWhenTheLastIsSentFirst) {
    if (pieces == 2 && same_id && !checksum) {
        // This looks the same as fragments in order without the very first.
        return;
    }
    backwards = true;
    expect_each_loss_to_cost_one_datagram(1us);
}

TEST_P(Fragments, DatagramsThatAreAllTheSameAreAllDelivered) {
    sent.assign(datagrams, sent[0]);
    EXPECT_TRUE(decode(packets()).payloads == sent);
}

TEST_P(Fragments, ARepeatedOneIsNoLoss) {
    for (std::size_t repeated = 0; repeated < datagrams * pieces; ++repeated) {
        for (std::size_t delay = 1; delay <= pieces && repeated + delay <= datagrams * pieces; ++delay) {
            Strings some = packets();
            some.insert(some.begin() + static_cast<std::ptrdiff_t>(repeated + delay), packets()[repeated]);
            const Decoded got = decode(some);
            EXPECT_TRUE(got.payloads == sent) << "packet " << repeated << " again after " << delay;
            EXPECT_EQ(got.lost, 0U) << "packet " << repeated << " again after " << delay;
        }
    }
}

TEST_P(Fragments, ACaptureThatHasEachOneTwiceGivesEachDatagramOnce) {
    Strings twice;
    for (const std::string& packet : packets()) {
        twice.insert(twice.end(), 2, packet);
    }
    const Decoded got = decode(twice);
    EXPECT_TRUE(got.payloads == sent);
    EXPECT_EQ(got.lost, 0U);
}

TEST_P(Fragments, ThoseOfOneDatagramMayComeInAnyOrder) {
    for (std::size_t index = 0; index < datagrams; ++index) {
        Strings some = packets();
        const auto own = std::span(some).subspan(index * pieces, pieces);
        std::ranges::sort(own);
        do {
            const Decoded got = decode(some);
            EXPECT_TRUE(got.payloads == sent);
            EXPECT_EQ(got.lost, 0U);
        } while (std::ranges::next_permutation(own).found);
    }
}

INSTANTIATE_TEST_SUITE_P(Reassembly, Fragments,
                         testing::Combine(testing::Values(4, 6), testing::Bool(), testing::Bool(),
                                          testing::Values(2, 3, 4)));

TEST(Reassembly, ChecksumsKeepShuffledDatagramsOfOneIdApartThroughLosses) {
    for (unsigned seed = 0; seed < 20; ++seed) {
        std::mt19937 dice(seed);
        Strings packets;
        Strings wanted;
        for (unsigned index = 0; index < 40; ++index) {
            const std::string payload = noise(200, seed * 100 + index);
            Strings own = fragments(4, with_checksum(4, udp(payload)), fragment_size, 0);
            std::shuffle(own.begin(), own.end(), dice);
            if (index % 4 == 1) {
                own.pop_back();
            } else {
                wanted.push_back(payload);
            }
            packets.insert(packets.end(), own.begin(), own.end());
        }
        const Decoded got = decode(packets);
        EXPECT_TRUE(got.payloads == wanted) << seed;
        EXPECT_EQ(got.lost, 10U) << seed;
    }
}

TEST(Reassembly, AWrongChecksumDropsAReassembledDatagramButNoWholePacket) {
    std::string wrong = with_checksum(4, udp(noise(150, 1)));
    wrong[100] = static_cast<char>(~wrong[100]);
    Strings packets = fragments(4, wrong, fragment_size, 0);
    std::ranges::copy(fragments(4, with_checksum(4, udp(noise(150, 2))), fragment_size, 0),
                      std::back_inserter(packets));
    packets.push_back(ipv4(wrong));
    const Decoded got = decode(packets);
    EXPECT_TRUE(got.payloads == (Strings{noise(150, 2), wrong.substr(8)}));
    EXPECT_EQ(got.lost, 1U);
}

TEST(Reassembly, ADoubtfulDatagramGoesOutWhenNothingFollows) {
    const Strings parts = fragments(4, udp(noise(100, 1)), fragment_size, 0);
    UdpDecoder decoder;
    EXPECT_FALSE(decoder.decode(LinkLayer::ip, text_bytes(parts[1]), 0));
    EXPECT_FALSE(decoder.decode(LinkLayer::ip, text_bytes(parts[0]), 1));
    decoder.expire(2 * UdpDecoder::doubt_time.count());
    const std::optional<UdpDatagram> datagram = decoder.next();
    EXPECT_EQ(datagram ? bytes_text(datagram->payload) : "", noise(100, 1));
}

}  // namespace
}  // namespace weir::test
