// SiTCP's RBCP. A board is not known to suppress a repeated request, so each is sent just once.

#include <endian.h>

#include "drivers/registers/buses.h"
#include "drivers/registers/udp_link.h"

namespace weir::drivers {
namespace {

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

}  // namespace weir::drivers
