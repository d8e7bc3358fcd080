#include "drivers/udp/udp.h"

#include "drivers/udp/datagram_reader.h"
#include "drivers/udp/udp_socket.h"
#include "readout/board.h"

namespace weir::drivers {
namespace {

/// What outlives the process.
struct State {
    DatagramReader::State reader;
    KernelDrops::State drops;
};

/// Opens the socket, or takes over the one that the node has kept.
UdpSocket open_socket(const readout::BoardContext& context, bool begins_run) {
    if (context.kept < 0) {
        UdpSocket socket(context.options);
        context.keep(socket.fd());
        return socket;
    }
    UdpSocket socket(Fd::copy_of(context.kept));
    if (begins_run) {
        context.counters
            .get(readout::stale_counter, "Datagrams that came before the run, and are no part of it")
            .add(socket.discard_waiting());
    }
    return socket;
}

class UdpBoard final : public readout::Board {
public:
    UdpBoard(const readout::BoardContext& context, State& state)
        : socket_(open_socket(context, !state.drops.has_baseline)),
          watch_(context.waiter, socket_.fd()),
          drops_(socket_, state.drops, context.counters),
          reader_(socket_.fd(), context, state.reader, drops_) {
        context.counters
            .get("socket_buffer_bytes", "The socket buffer that the kernel granted", CounterKind::gauge)
            .set(socket_.buffer());
    }

    Poll poll() override {
        const DatagramReader::Read read = reader_.read();
        // The kernel charges each datagram more than this, against twice the buffer. So a board that keeps on
        // sending cannot hold up the stop for longer than it takes to read what was there.
        left_ -= std::min(left_, read.bytes + 256 * read.datagrams);
        const bool ended = stopping_ && (read.datagrams == 0 || left_ == 0);
        if (ended || now() >= next_count_) {
            next_count_ = now() + 100ms;
            drops_.count();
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
    UdpSocket socket_;
    readout::BoardWatch watch_;
    KernelDrops drops_;
    DatagramReader reader_;
    Instant next_count_{};
    bool stopping_ = false;
    ByteCount left_ = 0;
};

}  // namespace

const readout::DriverType& udp_driver() {
    static const readout::DriverType type{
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
                return readout::BoardNeeds{
                    .can_wait = false, .resumes = true, .reopens = true, .room = DatagramReader::largest};
            },
        .open = [](const readout::BoardContext& context) -> std::unique_ptr<readout::Board> {
            return std::make_unique<UdpBoard>(context, context.reads->state<State>());
        },
        .description = &udp_description(),
    };
    return type;
}

}  // namespace weir::drivers
