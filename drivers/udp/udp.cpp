#include "drivers/udp/udp.h"

#include "core/log.h"
#include "drivers/udp/datagram_reader.h"
#include "drivers/udp/udp_socket.h"
#include "readout/board_watch.h"

namespace weir {
namespace {

class UdpBoard final : public Board {
public:
    explicit UdpBoard(const BoardContext& context)
        : intake_(context.intake),
          socket_(context.kept < 0 ? UdpSocket(context.options) : UdpSocket(Fd::copy_of(context.kept))),
          watch_(context.waiter, socket_.fd()),
          reader_(socket_.fd(), context.intake),
          drops_(context.counters.get(
              "kernel_drops", "Datagrams that the kernel dropped: a full socket buffer, or a bad checksum")) {
        context.counters
            .get("socket_buffer_bytes", "The socket buffer that the kernel granted", CounterKind::gauge)
            .set(socket_.buffer());
        if (context.kept < 0) {
            context.keep(socket_.fd());
        } else if (!context.successor) {
            context.counters.get(stale_counter, "Datagrams that came before the run, and are no part of it")
                .add(socket_.discard_waiting());
        }
        counted_ = socket_.drops();
    }

    Poll poll() override {
        const DatagramReader::Read read = intake_.wanted() == 0 ? DatagramReader::Read() : reader_.read();
        // The kernel charges each datagram more than this, against twice the buffer. So a board that keeps on
        // sending cannot hold up the stop for longer than it takes to read what was there.
        left_ -= std::min(left_, read.bytes + 256 * read.datagrams);
        const bool ended = stopping_ && (read.datagrams == 0 || left_ == 0);
        if (ended || now() >= next_count_) {
            count_drops();
        }
        if (ended) {
            return Poll::ended;
        }
        if (read.datagrams != 0) {
            return Poll::busy;
        }
        watch_.arm();
        return Poll::idle;
    }

    void stop() override {
        stopping_ = true;
        left_ = 2 * socket_.buffer() + DatagramReader::largest;
    }

private:
    void count_drops() {
        next_count_ = now() + 100ms;
        const std::uint32_t total = socket_.drops();
        if (total != counted_ && drops_.get() == 0) {
            log_warning(
                "the kernel is dropping datagrams: raise the driver's `buffer`, or give the readout a core "
                "of its own with `cpus`");
        }
        drops_.add(total - std::exchange(counted_, total));
    }

    Intake& intake_;
    UdpSocket socket_;
    BoardWatch watch_;
    DatagramReader reader_;
    Counter& drops_;
    std::uint32_t counted_ = 0;
    Instant next_count_{};
    bool stopping_ = false;
    ByteCount left_ = 0;
};

}  // namespace

const DriverType& udp_driver() {
    static const DriverType type{
        .name = "udp",
        .summary = "Receives a board's datagrams through the kernel.",
        .schema = {{.name = "listen",
                    .help = "An address of this host and a port, such as `0.0.0.0:6006`; or a multicast "
                            "group and a port.",
                    .required = true},
                   {.name = "multicast", .help = "Groups to join.", .many = true},
                   {.name = "interface",
                    .help = "The one network interface to receive and join on, by name or IPv4 address."},
                   {.name = "buffer",
                    .kind = OptionKind::size,
                    .help = "The socket buffer, which holds a burst while the readout is busy.",
                    .fallback = "32 MiB",
                    .least = 4 * kib,
                    .most = gib - 1}},
        .needs =
            [](const Value& options, const std::string&) {
                UdpSocket::check(options);
                return BoardNeeds{.can_wait = false, .room = DatagramReader::largest};
            },
        .open = [](const BoardContext& context) -> std::unique_ptr<Board> {
            return std::make_unique<UdpBoard>(context);
        },
    };
    return type;
}

}  // namespace weir
