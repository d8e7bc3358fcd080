// Capture files, and the IP and UDP decoding behind them.

#include "core/error.h"
#include "recording/capture/capture.h"
#include "recording/capture/input_file.h"
#include "support/packets.h"
#include "target.h"

namespace weir::fuzz {
namespace {

using namespace format;
using namespace recording;

std::string summary(const UdpDatagram& datagram) {
    return raw(datagram.arrival, datagram.port, datagram.cut) + std::string(bytes_text(datagram.payload));
}

void run_capture(std::string_view input) {
    const MemoryFile file(input);
    std::optional<CaptureReader> reader;
    try {
        reader.emplace(file.path());
    } catch (const Error&) {
        return;
    }
    std::vector<std::string> datagrams;
    std::vector<CaptureReader::Position> positions = {reader->position()};
    while (const auto datagram = reader->next()) {
        datagrams.push_back(summary(*datagram));
        positions.push_back(reader->position());
    }
    for (const std::string& warning : reader->warnings(false)) {
        require(warning.starts_with(file.path()), "a warning names its file");
    }

    std::size_t next = positions.size() / 2;
    reader.emplace(file.path());
    reader->seek(positions[next]);
    while (const auto datagram = reader->next()) {
        require(next < datagrams.size() && datagrams[next++] == summary(*datagram),
                "a reader that seeks gives the same datagrams");
    }
    require(next == datagrams.size(), "a reader that seeks gives all the rest");
}

/// The blocks alone, which is many times faster than with a CaptureReader and its room for fragments.
void run_pcapng(std::string_view input) {
    const MemoryFile file(input);
    if (!input.starts_with("\n\r\r\n") || !is_capture(file.path())) {
        return;
    }
    const auto packets = open_capture(file.path());
    for (std::uint64_t before = 0; const auto packet = packets->next();) {
        const std::uint64_t after = packets->position().offset;
        require(after > before && packet->data.size() < after - before, "a packet lies in its block");
        touch(packet->data);
        before = after;
    }
}

/// Plain, with options, with an extension header, and in fragments with a whole one between them.
std::vector<std::string> ip_packets() {
    const std::string datagram = test::udp(test::noise(20, 1));
    std::vector<std::string> packets = {test::ipv4(datagram, 17, 1, 0, "\1\1\1\1"),
                                        test::ipv6('\x11' + std::string(7, '\0') + datagram, 60)};
    for (const int version : {4, 6}) {
        for (const std::string& fragment : test::fragments(version, datagram, 16, 9)) {
            packets.push_back(fragment);
        }
        packets.insert(packets.end() - 1, test::ipv4(datagram));
    }
    return packets;
}

Seeds capture_seeds() {
    const test::CaptureForm little{.next_generation = true, .link_type = 101};
    const test::CaptureForm big{.next_generation = true, .big_endian = true, .nanoseconds = true};
    const std::string ip = ip_packets().front();
    const std::string simple = little.block(3, little.word(ip.size()) + ip);
    return {little.file(ip_packets()), big.file({test::ethernet(ip)}) + little.file({ip}) + simple,
            test::CaptureForm{.link_type = 101}.file(ip_packets()), test::gzip(little.file({ip, ip}))};
}

/// Packets, each as its link layer, the seconds since the last one, and a piece.
void run_packets(std::string_view bytes) {
    // A new one for each input would cost more than all the rest.
    static UdpDecoder decoder;
    WallTime now = 0;
    for (Input input(bytes); !input.empty();) {
        const auto link = static_cast<LinkLayer>(input.byte() % (static_cast<unsigned>(LinkLayer::ip) + 1));
        now += input.byte() * WallTime{1'000'000'000};
        const auto packet = isolated(input.piece());
        if (const auto ip = parse_ip(link, packet)) {
            require(ip->data.size() <= ip->length, "no more is captured than was sent");
            touch(ip->data);
        }
        for (auto datagram = decoder.decode(link, packet, now); datagram; datagram = decoder.next()) {
            require(datagram->payload.size() <= std::max<std::size_t>(packet.size(), UINT16_MAX),
                    "a datagram fits an IP packet");
            touch(datagram->payload);
        }
        require(decoder.waiting() <= UdpDecoder::capacity, "fragments wait in fixed memory");
    }
    decoder.expire(now + 2 * UdpDecoder::timeout.count());
    while (const auto datagram = decoder.next()) {
        touch(datagram->payload);
    }
    require(decoder.waiting() == 0, "no fragment waits for ever");
}

Seeds packet_seeds() {
    Seeds seeds(3);
    for (const std::string& ip : ip_packets()) {
        seeds[0] += raw(LinkLayer::ip, '\0') + piece(ip);
        seeds[1] += raw(LinkLayer::ethernet, '\1') + piece(test::ethernet(ip, test::number(0x81000005, 4)));
        seeds[2] +=
            raw(LinkLayer::cooked_v2, '\0') + piece(test::ether_type(ip) + std::string(18, '\0') + ip);
    }
    return seeds;
}

}  // namespace

const Target capture_target = {"capture", run_capture, capture_seeds, 100};
const Target pcapng_target = {"pcapng", run_pcapng, capture_seeds};
const Target packets_target = {"packets", run_packets, packet_seeds};

}  // namespace weir::fuzz
