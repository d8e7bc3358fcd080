#include "cli/export/output_file.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/checkpoint.h"
#include "core/error.h"

namespace weir::cli {
namespace {

constexpr std::size_t buffer_size = mib;

constexpr std::uint32_t nanosecond_magic = 0xa1b23c4d;
constexpr std::uint32_t snap_length = 262144;
constexpr std::uint32_t link_ethernet = 1;
/// 192.0.2.0/24 is kept for documentation, so a capture that is played onto a network reaches no real host.
constexpr std::uint32_t test_net = 0xc0000200;

/// The ones' complement sum is the same in either byte order.
std::uint16_t checksum(const iphdr& header) {
    std::uint32_t sum = 0;
    for (const std::uint16_t word : std::bit_cast<std::array<std::uint16_t, sizeof header / 2>>(header)) {
        sum += word;
        sum = (sum & 0xffffU) + (sum >> 16U);
    }
    return static_cast<std::uint16_t>(~sum);
}

}  // namespace

OutputFile::OutputFile(const std::string& path, Content content)
    : name_(path == "-" ? "standard output" : path), content_(content) {
    buffer_.reserve(buffer_size);
    if (path == "-") {
        if (content == Content::binary && ::isatty(STDOUT_FILENO) != 0) {
            throw UsageError("standard output is a terminal; send it to a file or a pipe");
        }
        fd_ = Fd::copy_of(STDOUT_FILENO);
        return;
    }
    fd_.reset(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (!fd_) {
        throw_errno("cannot create " + path);
    }
    struct stat status {};
    removable_ = ::lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

OutputFile::~OutputFile() {
    if (removable_) {
        ::unlink(name_.c_str());
    }
}

void OutputFile::write_through(ByteView data) {
    while (!data.empty()) {
        const ssize_t done = ::write(fd_.get(), data.data(), data.size());
        if (done >= 0) {
            data = data.subspan(static_cast<std::size_t>(done));
        } else if (errno == EPIPE && content_ == Content::text) {
            throw ReaderGone("cannot write to " + name_ + ": its reader has closed it");
        } else if (errno != EINTR) {
            throw_errno("cannot write to " + name_);
        }
    }
}

void OutputFile::write(ByteView data) {
    if (buffer_.size() + data.size() > buffer_size) {
        flush();
    }
    if (data.size() > buffer_size) {
        write_through(data);
    } else {
        buffer_.insert(buffer_.end(), data.begin(), data.end());
    }
}

void OutputFile::flush() {
    write_through(buffer_);
    buffer_.clear();
}

void OutputFile::close() {
    flush();
    // A network file system may report a failed write only now.
    if (::close(fd_.release()) != 0) {
        throw_errno("cannot write to " + name_);
    }
    removable_ = false;
}

std::array<std::byte, 24> pcap_file_header() {
    std::array<std::byte, 24> out{};
    Packer packer(out);
    packer.put(nanosecond_magic);
    packer.put(std::array<std::uint16_t, 2>{2, 4});
    packer.put(std::array<std::uint32_t, 4>{0, 0, snap_length, link_ethernet});
    return out;
}

std::array<std::byte, 58> pcap_datagram_header(std::size_t size, std::uint16_t port, WallTime arrival,
                                               const IpAddress& sender) {
    const ether_header ethernet{{2, 0, 0, 0, 0, 2}, {2, 0, 0, 0, 0, 1}, htons(ETHERTYPE_IP)};
    // The UDP checksum stays 0, which says that there is none.
    udphdr udp{};
    udp.source = udp.dest = htons(port);
    udp.len = htons(static_cast<std::uint16_t>(sizeof udp + size));
    iphdr ip{};
    ip.version = 4;
    ip.ihl = sizeof ip / 4;
    ip.tot_len = htons(static_cast<std::uint16_t>(sizeof ip + sizeof udp + size));
    ip.ttl = 64;
    ip.protocol = IPPROTO_UDP;
    ip.saddr = sender.empty() ? htonl(test_net + 1) : static_cast<std::uint32_t>(sender.words[1] >> 32U);
    ip.daddr = htonl(test_net + 2);
    ip.check = checksum(ip);

    constexpr WallTime second = 1'000'000'000;
    const auto length = static_cast<std::uint32_t>(sizeof ethernet + sizeof ip + sizeof udp + size);
    std::array<std::byte, 58> out{};
    Packer packer(out);
    packer.put(std::array{static_cast<std::uint32_t>(arrival / second),
                          static_cast<std::uint32_t>(arrival % second), length, length});
    packer.put(ethernet);
    packer.put(ip);
    packer.put(udp);
    return out;
}

}  // namespace weir::cli
