#pragma once

#include <zlib.h>

#include <algorithm>
#include <string>
#include <vector>

#include "core/checksums.h"
#include "core/clock.h"

/// Builds packets and capture files, as strings of bytes.
namespace weir::test {

inline std::string number(std::uint64_t value, std::size_t size, bool big_endian = true) {
    std::string bytes(size, '\0');
    for (std::size_t index = 0; index < size; ++index) {
        bytes[big_endian ? size - 1 - index : index] = static_cast<char>(value >> (8 * index));
    }
    return bytes;
}

inline std::string noise(std::size_t size, std::uint64_t seed) {
    std::string bytes(size, '\0');
    for (std::size_t index = 0; index < size; ++index) {
        bytes[index] = static_cast<char>(mix(seed, index));
    }
    return bytes;
}

inline std::string udp(const std::string& payload, std::uint16_t port = 6006) {
    return number(40000, 2) + number(port, 2) + number(payload.size() + 8, 2) + number(0, 2) + payload;
}

/// `place` is the field of the flags and the fragment offset.
inline std::string ipv4(const std::string& payload, std::uint8_t protocol = 17, std::uint16_t id = 0,
                        std::size_t place = 0, const std::string& options = "") {
    const std::size_t header = 20 + options.size();
    return number(0x40 + header / 4, 1) + '\0' + number(header + payload.size(), 2) + number(id, 2) +
           number(place, 2) + number(64, 1) + number(protocol, 1) + number(0, 2) +
           number(0x0a000002'0a000001, 8) + options + payload;
}

inline std::string ipv6(const std::string& payload, std::uint8_t next = 17) {
    return number(0x60000000, 4) + number(payload.size(), 2) + number(next, 1) + number(64, 1) +
           noise(32, 6) + payload;
}

/// The IP packets that carry `payload`, `step` bytes in each.
inline std::vector<std::string> fragments(int version, const std::string& payload, std::size_t step,
                                          std::uint16_t id, std::uint8_t protocol = 17) {
    std::vector<std::string> packets;
    for (std::size_t offset = 0; offset < payload.size(); offset += step) {
        const std::size_t more = offset + step < payload.size() ? 1 : 0;
        const std::string part = payload.substr(offset, step);
        packets.push_back(
            version == 4
                ? ipv4(part, protocol, id, more << 13U | offset / 8)
                : ipv6(number(protocol, 1) + '\0' + number(offset | more, 2) + number(id, 4) + part, 44));
    }
    return packets;
}

inline std::string ether_type(const std::string& ip) {
    return number((ip[0] & 0xf0) == 0x60 ? 0x86dd : 0x0800, 2);
}

/// Padded to the shortest Ethernet frame.
inline std::string ethernet(const std::string& ip, const std::string& tags = "") {
    std::string frame = noise(12, 1) + tags + ether_type(ip) + ip;
    frame.resize(std::max<std::size_t>(frame.size(), 60), '\xee');
    return frame;
}

struct CaptureForm {
    bool next_generation = false;
    bool big_endian = false;
    bool nanoseconds = false;
    int link_type = 1;
    std::size_t snap_length = 262144;

    std::string word(std::uint64_t value, std::size_t size = 4) const {
        return number(value, size, big_endian);
    }

    std::string block(std::uint32_t type, std::string body) const {
        body.resize((body.size() + 3) / 4 * 4);
        return word(type) + word(body.size() + 12) + body + word(body.size() + 12);
    }

    std::string interface(const std::string& options = "") const {
        const std::string name = word(2, 2) + word(3, 2) + "en0" + '\0';
        const std::string resolution = nanoseconds ? word(9, 2) + word(1, 2) + number(9, 4, false) : "";
        return block(
            1, word(link_type, 2) + word(0, 2) + word(snap_length) + name + resolution + options + word(0));
    }

    std::string header() const {
        if (next_generation) {
            return block(0x0a0d0d0a, word(0x1a2b3c4d) + word(1, 2) + word(0, 2) + word(UINT64_MAX, 8)) +
                   interface();
        }
        return word(nanoseconds ? 0xa1b23c4d : 0xa1b2c3d4) + word(2, 2) + word(4, 2) + word(0, 8) +
               word(snap_length) + word(link_type);
    }

    std::string packet(const std::string& bytes, WallTime time, std::uint32_t index = 0) const {
        const std::string kept = bytes.substr(0, snap_length);
        const std::string rest = word(kept.size()) + word(bytes.size()) + kept;
        const std::uint64_t unit = nanoseconds ? 1 : 1000;
        if (next_generation) {
            return block(6, word(index) + word(time / unit >> 32U) + word(time / unit) + rest);
        }
        return word(time / 1'000'000'000) + word(time % 1'000'000'000 / unit) + rest;
    }

    /// Later than 2038, when a signed count of seconds ends.
    static constexpr WallTime first_time = 2'200'000'000'123'456'000;

    /// The packets are `interval` apart.
    std::string file(const std::vector<std::string>& packets, Duration interval = 1us) const {
        std::string bytes = header();
        for (std::size_t index = 0; index < packets.size(); ++index) {
            bytes += packet(packets[index], first_time + index * interval.count());
        }
        return bytes;
    }
};

inline std::string gzip(std::string plain) {
    z_stream stream{};
    ::deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
    std::string packed(::deflateBound(&stream, plain.size()), '\0');
    stream.next_in = reinterpret_cast<Bytef*>(plain.data());
    stream.avail_in = static_cast<uInt>(plain.size());
    stream.next_out = reinterpret_cast<Bytef*>(packed.data());
    stream.avail_out = static_cast<uInt>(packed.size());
    ::deflate(&stream, Z_FINISH);
    packed.resize(stream.total_out);
    ::deflateEnd(&stream);
    return packed;
}

}  // namespace weir::test
