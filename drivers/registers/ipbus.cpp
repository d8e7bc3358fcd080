// IPbus 2.0 over UDP. A board runs only the packet id that it expects next, and keeps its latest replies. So
// a request can be sent again under the same id, or its reply asked for again, and it still runs once.

#include <endian.h>
#include <fmt/core.h>

#include "drivers/registers/buses.h"
#include "drivers/registers/udp_link.h"

namespace weir::drivers {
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
