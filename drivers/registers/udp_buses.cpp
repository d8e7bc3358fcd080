#include <endian.h>
#include <fmt/core.h>
#include <sys/random.h>

#include <array>
#include <optional>

#include "core/endpoint.h"
#include "core/fd.h"
#include "core/options/options.h"
#include "core/options/units.h"
#include "core/waiter.h"
#include "drivers/registers/buses.h"

namespace weir::drivers {
namespace {

/// Datagrams to and from the one board that a `bus` names.
class UdpLink {
public:
    /// The keys `address` and `timeout`.
    static Schema schema(std::string_view address_help) {
        return {{.name = "address", .help = address_help, .required = true},
                {.name = "timeout",
                 .kind = OptionKind::duration,
                 .help = "How long to wait for each answer.",
                 .fallback = "1 s",
                 .least = Duration(1ms).count(),
                 .most = Duration(10s).count()}};
    }

    /// Throws UsageError with the place.
    static Endpoint read_address(const Value& bus, std::uint16_t usual_port) {
        Endpoint board = parse_endpoint(bus["address"], usual_port);
        if (board.host.empty() || board.port == 0) {
            bus["address"].fail(fmt::format(
                "'address' needs the board's host and port, such as 192.168.10.16:{}", usual_port));
        }
        return board;
    }

    UdpLink(const Value& bus, std::uint16_t usual_port)
        : board_(read_address(bus, usual_port)), timeout_(bus["timeout"].as_duration()) {
        const SocketAddress address = resolve(board_);
        socket_.reset(::socket(address.family(), SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
        if (!socket_ || ::connect(socket_.get(), address.get(), address.size) != 0) {
            throw_errno("cannot reach the registers at " + board_.text());
        }
    }

    /// Forgets what has come so far: late answers to earlier requests.
    void drain() {
        // Reading also takes a pending ICMP error, which concerns an earlier request.
        for (int i = 0; i < 1000; ++i) {
            if (::recv(socket_.get(), buffer_.data(), buffer_.size(), 0) < 0 && errno == EAGAIN) {
                return;
            }
        }
    }

    /// Sends a request, and starts the timeout for its answer.
    void send(ByteView request) {
        if (::send(socket_.get(), request.data(), request.size(), 0) < 0) {
            give_up(": " + errno_text());
        }
        deadline_ = now() + timeout_;
    }

    /// The next datagram, valid until the next call, or nothing after the timeout. Throws NoAnswer when the
    /// network says that the board is not there.
    std::optional<ByteView> receive() {
        Waiter waiter;
        const Waiter::Watch watch = waiter.watch(socket_.get());
        while (now() < deadline_) {
            waiter.wait(deadline_);
            const ssize_t size = ::recv(socket_.get(), buffer_.data(), buffer_.size(), 0);
            if (size >= 0) {
                return ByteView(buffer_).first(static_cast<std::size_t>(size));
            }
            if (errno != EAGAIN) {
                give_up(": " + errno_text());
            }
        }
        return std::nullopt;
    }

    /// Throws NoAnswer, with the timeout as its cause.
    [[noreturn]] void give_up() const { give_up(" within " + duration_text(timeout_)); }

private:
    [[noreturn]] void give_up(const std::string& cause) const {
        throw NoAnswer(
            fmt::format("no answer from {}{}. Check that the board is on, and its address and port",
                        board_.text(), cause));
    }

    Endpoint board_;
    Duration timeout_;
    Fd socket_;
    Instant deadline_{};
    std::array<std::byte, 1500> buffer_{};
};

/// A request id that an earlier or a concurrent client is unlikely to have in flight.
unsigned first_request_id() {
    unsigned id = 0;
    return ::getrandom(&id, sizeof id, GRND_NONBLOCK) == sizeof id ? id : static_cast<unsigned>(wall_time());
}

// SiTCP's RBCP. A board is not known to suppress a repeated request, so each is sent just once.

constexpr std::uint16_t rbcp_port = 4660;
constexpr std::uint8_t read_command = 0xC0;
constexpr std::uint8_t write_command = 0x80;
constexpr std::uint8_t reply_flag = 0x08;
constexpr std::uint8_t bus_error_flag = 0x01;

struct Header {
    std::uint8_t version = 0xFF;
    std::uint8_t command = 0;
    std::uint8_t id = 0;
    std::uint8_t length = 0;
    /// Big-endian.
    std::uint32_t address = 0;
};
static_assert(sizeof(Header) == 8);

class Rbcp final : public readout::RegisterBus {
public:
    explicit Rbcp(const Value& bus) : link_(bus, rbcp_port), big_(bus["byte_order"].as_text() == "big") {}

    std::uint64_t read(std::uint64_t address, unsigned size) override {
        std::uint64_t bytes = 0;
        std::memcpy(&bytes, exchange(read_command, address, size, 0).data(), size);
        return in_order(bytes, size);
    }

    void write(std::uint64_t address, unsigned size, std::uint64_t value) override {
        exchange(write_command, address, size, in_order(value, size));
    }

private:
    /// Between the host's order and the board's, either way.
    std::uint64_t in_order(std::uint64_t value, unsigned size) const {
        return big_ ? htobe64(value) >> (64 - 8 * size) : value;
    }

    /// Returns the reply's data.
    ByteView exchange(std::uint8_t command, std::uint64_t address, unsigned size, std::uint64_t data) {
        const struct {
            Header header;
            std::uint64_t data;
        } request{{.command = command,
                   .id = ++id_,
                   .length = static_cast<std::uint8_t>(size),
                   .address = htobe32(static_cast<std::uint32_t>(address))},
                  data};
        link_.drain();
        link_.send(bytes_of(request).first(sizeof(Header) + (command == write_command ? size : 0)));
        while (const std::optional<ByteView> reply = link_.receive()) {
            const Header header = reply->size() >= sizeof(Header) ? load<Header>(reply->data()) : Header();
            if (header.version != request.header.version || header.id != id_ ||
                (header.command & ~bus_error_flag) != (command | reply_flag) ||
                header.address != request.header.address) {
                continue;
            }
            if ((header.command & bus_error_flag) != 0) {
                throw Error("the board reports a bus error. Check the register's address and size");
            }
            if (header.length != size || reply->size() < sizeof(Header) + size) {
                throw Error("the board's answer has another length than the request");
            }
            return reply->subspan(sizeof(Header));
        }
        link_.give_up();
    }

    UdpLink link_;
    bool big_;
    std::uint8_t id_ = static_cast<std::uint8_t>(first_request_id());
};

Schema rbcp_schema() {
    Schema schema = UdpLink::schema("The board's host and port. The port is 4660 if left out.");
    schema.push_back({.name = "retries",
                      .kind = OptionKind::count,
                      .help = "How often a read that got no answer is repeated. Writes, and reads with side "
                              "effects, never are.",
                      .fallback = "2",
                      .most = 20});
    schema.push_back({.name = "byte_order",
                      .kind = OptionKind::choice,
                      .help = "With `big`, a register of several bytes has its highest at its address.",
                      .fallback = "big",
                      .choices = {"big", "little"}});
    return schema;
}

}  // namespace

const BusType& rbcp_bus() {
    static const BusType type{
        .name = "rbcp",
        .summary = "SiTCP's register protocol over UDP. Addresses count bytes.",
        .schema = rbcp_schema(),
        .usual_size = 1,
        .check = [](const Value& bus, const Value& /*driver*/) { UdpLink::read_address(bus, rbcp_port); },
        .refusal = [](std::uint64_t address, unsigned size) -> std::string {
            return address > UINT32_MAX - (size - 1) ? "RBCP has 32 bits for the address" : "";
        },
        .open = [](const Value& bus) -> std::shared_ptr<readout::RegisterBus> {
            return std::make_shared<Rbcp>(bus);
        },
    };
    return type;
}

// IPbus 2.0 over UDP. A board runs only the packet id that it expects next, and keeps its latest replies. So
// a request can be sent again under the same id, or its reply asked for again, and it still runs once.
namespace {

using Word = std::uint32_t;

constexpr std::uint16_t ipbus_port = 50001;

enum class PacketType : Word { control = 0, status = 1, resend = 2 };
enum class Operation : Word { read = 0, write = 1 };

constexpr Word packet_header(Word id, PacketType type) {
    return 0x200000F0 | id << 8 | static_cast<Word>(type);
}

/// A request for one word.
constexpr Word transaction_header(Word id, Operation operation) {
    return 0x2000010F | (id & 0xFFF) << 16 | static_cast<Word>(operation) << 4;
}

/// The version, the id and the type. A reply that reports an error may have another word count.
constexpr Word transaction_identity = 0xFFFF00F0;

std::string info_text(Word code) {
    switch (code) {
        case 1:
            return "a bad header";
        case 4:
        case 5:
            return "a bus error. Check the register's address";
        case 6:
        case 7:
            return "a bus timeout. Check the register's address";
        default:
            return fmt::format("the IPbus info code {}", code);
    }
}

/// The first words of a datagram, in the byte order that its packet header shows.
std::vector<Word> words_of(ByteView datagram) {
    std::vector<Word> words;
    for (std::size_t at = 0; at + sizeof(Word) <= datagram.size() && words.size() < 4; at += sizeof(Word)) {
        const auto word = load<Word>(datagram.data() + at);
        words.push_back(datagram[0] == std::byte{0x20} ? be32toh(word) : word);
    }
    return words;
}

class Ipbus final : public readout::RegisterBus {
public:
    explicit Ipbus(const Value& bus) : link_(bus, ipbus_port), retries_(bus["retries"].as_count()) {}

    std::uint64_t read(std::uint64_t address, unsigned /*size*/) override {
        const std::vector<Word> reply = transact(Operation::read, address, 0);
        if (reply.size() < 3) {
            throw Error("the board's answer has no data");
        }
        return reply[2];
    }

    void write(std::uint64_t address, unsigned /*size*/, std::uint64_t value) override {
        transact(Operation::write, address, value);
    }

private:
    std::vector<Word> transact(Operation operation, std::uint64_t address, std::uint64_t value) {
        timeouts_ = 0;
        for (std::uint64_t round = 0; round <= retries_; ++round) {
            link_.drain();
            // Asking every time costs a round trip, and follows a board that was reset or has other clients.
            const Word id = expected_id();
            const std::array<Word, 4> request = {packet_header(id, PacketType::control),
                                                 transaction_header(++transaction_, operation),
                                                 static_cast<Word>(address), static_cast<Word>(value)};
            std::vector<Word> reply =
                exchange(id, bytes_of(request).first(sizeof(Word) * (operation == Operation::write ? 4 : 3)));
            const Word code = reply[1] & 0xF;
            const bool is_ours = ((reply[1] ^ request[1]) & transaction_identity) == 0;
            if (is_ours && code != 0) {
                throw Error("the board reports " + info_text(code));
            }
            if (is_ours) {
                return reply;
            }
            // Another request had taken this packet id, so the board dropped ours.
        }
        throw Error("another IPbus client keeps taking the board's packet ids. Stop it, or raise 'retries'");
    }

    /// Returns the board's reply to the packet `id`.
    std::vector<Word> exchange(Word id, ByteView request) {
        link_.send(request);
        for (;;) {
            if (auto reply = await(packet_header(id, PacketType::control), 2)) {
                return *std::move(reply);
            }
            if (expected_id() == id) {
                link_.send(request);
            } else {
                link_.send(bytes_of(htobe32(packet_header(id, PacketType::resend))));
            }
        }
    }

    Word expected_id() {
        constexpr Word header = packet_header(0, PacketType::status);
        const std::array<Word, 16> request = {htobe32(header)};
        for (;;) {
            link_.send(bytes_of(request));
            if (const auto reply = await(header, 4)) {
                const Word id = (*reply)[3] >> 8 & 0xFFFF;
                if (id == 0) {
                    // The board would run a packet with that id as often as it came.
                    throw Error("the board's status names no packet id, so it does not speak IPbus 2.0");
                }
                return id;
            }
        }
    }

    /// The next packet with that header and at least that many words, or nothing after a timeout. Throws
    /// NoAnswer when that was one timeout too many.
    std::optional<std::vector<Word>> await(Word header, std::size_t least) {
        while (const std::optional<ByteView> datagram = link_.receive()) {
            if (std::vector<Word> words = words_of(*datagram); words.size() >= least && words[0] == header) {
                return words;
            }
        }
        if (++timeouts_ > retries_) {
            link_.give_up();
        }
        return std::nullopt;
    }

    UdpLink link_;
    std::uint64_t retries_;
    /// In the present access.
    std::uint64_t timeouts_ = 0;
    Word transaction_ = first_request_id();
};

Schema ipbus_schema() {
    Schema schema = UdpLink::schema("The board's host and port. The port is 50001 if left out.");
    schema.push_back({.name = "retries",
                      .kind = OptionKind::count,
                      .help = "How many lost packets one access recovers from.",
                      .fallback = "3",
                      .most = 20});
    return schema;
}

}  // namespace

const BusType& ipbus_bus() {
    static const BusType type{
        .name = "ipbus",
        .summary = "IPbus 2.0 over UDP. Addresses count words of 4 bytes.",
        .schema = ipbus_schema(),
        .check = [](const Value& bus, const Value& /*driver*/) { UdpLink::read_address(bus, ipbus_port); },
        .refusal = [](std::uint64_t address, unsigned size) -> std::string {
            if (size != sizeof(Word)) {
                return "an IPbus register has 4 bytes";
            }
            return address > UINT32_MAX ? "IPbus has 32 bits for the address" : "";
        },
        .open = [](const Value& bus) -> std::shared_ptr<readout::RegisterBus> {
            return std::make_shared<Ipbus>(bus);
        },
    };
    return type;
}

}  // namespace weir::drivers
