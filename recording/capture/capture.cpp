#include "recording/capture/capture.h"

#include <fmt/core.h>
#include <pcap/pcap.h>

#include <algorithm>

#include "core/options/units.h"

namespace weir::recording {
namespace {

std::optional<format::LinkLayer> link_layer(int type) {
    constexpr int linktype_raw = 101;
    switch (type) {
        case DLT_EN10MB:
            return format::LinkLayer::ethernet;
        case DLT_LINUX_SLL:
            return format::LinkLayer::cooked;
        case DLT_LINUX_SLL2:
            return format::LinkLayer::cooked_v2;
        case DLT_NULL:
        case DLT_LOOP:
            return format::LinkLayer::loopback;
        case linktype_raw:
        case DLT_RAW:
        case DLT_IPV4:
        case DLT_IPV6:
            return format::LinkLayer::ip;
        default:
            return {};
    }
}

std::string counted(std::uint64_t count, std::string_view noun) {
    return fmt::format("{} {}{}", count_text(count), noun, count == 1 ? "" : "s");
}

}  // namespace

std::string ports_text(const PortCounts& ports) {
    constexpr std::size_t most = 12;
    std::vector<std::pair<std::uint16_t, std::uint64_t>> sorted(ports.begin(), ports.end());
    std::stable_sort(sorted.begin(), sorted.end(),
                     [](auto left, auto right) { return left.second > right.second; });
    std::string text = sorted.empty() ? "UDP ports seen: none" : "UDP ports seen: ";
    for (std::size_t index = 0; index < std::min(sorted.size(), most); ++index) {
        const auto [port, count] = sorted[index];
        text += fmt::format("{}{} ({})", index == 0 ? "" : ", ", port, counted(count, "datagram"));
    }
    return sorted.size() > most ? fmt::format("{} and {} more", text, sorted.size() - most) : text;
}

CaptureReader::CaptureReader(const std::string& path, std::optional<std::uint16_t> udp_port)
    : path_(path), udp_port_(udp_port), file_(open_capture(path)), position_{.file = file_->position()} {}

std::optional<format::UdpDatagram> CaptureReader::next() {
    while (!ended_) {
        if (auto datagram = step()) {
            return datagram;
        }
    }
    return {};
}

std::optional<format::UdpDatagram> CaptureReader::decode_packet() {
    const std::optional<PacketFile::Packet> packet = file_ended_ ? std::nullopt : file_->next();
    if (!packet) {
        file_ended_ = true;
        decoder_.finish();
        ended_ = !decoder_.has_next();
        return decoder_.next();
    }
    if (packet->data.size() < packet->length) {
        snap_length_ = packet->data.size();
    }
    if (const auto link = link_layer(packet->link_type)) {
        return decoder_.decode(*link, packet->data, packet->arrival);
    }
    ++unknown_packets_;
    unknown_link_ = packet->link_type;
    return {};
}

std::optional<format::UdpDatagram> CaptureReader::step() {
    passing_ = passing_ && file_->position().offset < position_.file.offset && file_->next();
    if (passing_) {
        return {};
    }
    std::optional<format::UdpDatagram> datagram = decoder_.has_next() ? decoder_.next() : decode_packet();
    if (ended_) {
        return {};
    }
    if (repeating_ != 0) {
        --repeating_;
        return {};
    }
    if (decoder_.waiting() == 0 && !decoder_.has_next() && !file_ended_) {
        position_ = {.file = file_->position()};
    } else {
        ++position_.packets;
    }

    if (!datagram) {
        return {};
    }
    ++ports_[datagram->port];
    if (udp_port_ && datagram->port != *udp_port_) {
        return {};
    }
    unfinished_ = lost_in_fragments() + decoder_.waiting();
    began_unfinished_ |= from_start_ && given_ == 0 && unfinished_ != 0;
    ++given_;
    cut_ += datagram->cut ? 1 : 0;
    return datagram;
}

void CaptureReader::seek(const Position& position) {
    from_start_ = position.file.offset == position_.file.offset && position.packets == 0;
    position_ = position;
    repeating_ = position.packets;
    passing_ = file_->gzipped();
    if (!passing_) {
        file_->seek(position.file);
    }
}

std::string CaptureReader::nothing_found(bool matched) const {
    if (!from_start_ || (matched && given_ != 0)) {
        return {};
    }
    if (ports_.empty()) {
        return "it holds no UDP datagram";
    }
    if (given_ == 0) {
        return fmt::format("no datagram was sent to udp_port {}. {}", udp_port_.value_or(0),
                           ports_text(ports_));
    }
    // If every datagram was truncated, the format is not the problem.
    return given_ == cut_ ? "" : "no datagram matches the format. " + ports_text(ports_);
}

std::vector<std::string> CaptureReader::warnings(bool matched) const {
    std::vector<std::string> lines;
    const auto warn = [&](std::string_view text) { lines.push_back(fmt::format("{}: {}", path_, text)); };
    if (!file_->flaw().empty()) {
        warn(fmt::format("the capture {}; every whole packet before that was read", file_->flaw()));
    }
    if (snap_length_ != 0 && (cut_ != 0 || ports_.empty())) {
        warn(fmt::format("a snap length of {} bytes cut {} short; capture again with `tcpdump -s 0`. {}",
                         snap_length_, cut_ == 0 ? "its packets" : counted(cut_, "datagram"),
                         ports_text(ports_)));
    } else if (cut_ != 0) {
        warn(fmt::format("{} had fewer bytes than the UDP header states. {}", counted(cut_, "datagram"),
                         ports_text(ports_)));
    }
    if (const std::uint64_t lost = decoder_.abandoned(); lost != 0) {
        warn(fmt::format(
            "left out {} with IP fragments missing. A capture filter on the port keeps only first "
            "fragments: filter on the host instead",
            counted(lost, "datagram")));
    }
    if (unknown_packets_ != 0) {
        const char* name = ::pcap_datalink_val_to_name(unknown_link_);
        warn(fmt::format("left out {} of link type {} ({}), which weir cannot read",
                         counted(unknown_packets_, "packet"), unknown_link_,
                         name != nullptr ? name : "unknown"));
    }
    if (const std::string text = nothing_found(matched); !text.empty()) {
        warn(text);
    }
    return lines;
}

}  // namespace weir::recording
