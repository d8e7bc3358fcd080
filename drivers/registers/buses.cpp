#include "drivers/registers/buses.h"

#include <fmt/core.h>

#include "drivers/usb/usb.h"
#include "drivers/vfio/vfio.h"

namespace weir::drivers {
namespace {

const BusType& usb_bus() {
    static const BusType type{
        .name = "usb",
        .summary =
            "Vendor control transfers to the board of a `usb` driver. The address's low 16 bits go in "
            "wValue, and its high 16 bits in wIndex.",
        .schema = {{.name = "read_request",
                    .kind = OptionKind::count,
                    .help = "The bRequest that reads a register.",
                    .required = true,
                    .most = 255},
                   {.name = "write_request",
                    .kind = OptionKind::count,
                    .help = "The bRequest that writes one.",
                    .required = true,
                    .most = 255},
                   {.name = "byte_order",
                    .kind = OptionKind::choice,
                    .help = "The order of a value's bytes in the data stage.",
                    .fallback = "little",
                    .choices = {"little", "big"}}},
        .check =
            [](const Value& bus, const Value& driver) {
                if (driver["type"].as_text() != "usb") {
                    bus["type"].fail(fmt::format("a 'usb' bus needs a 'usb' driver, but the driver is {}",
                                                 driver["type"].describe()));
                }
            },
        .refusal = [](std::uint64_t address, unsigned /*size*/) -> std::string {
            return address > UINT32_MAX ? "a control transfer has 32 bits for the address" : "";
        },
    };
    return type;
}

}  // namespace

const std::vector<const BusType*>& bus_types() {
    static const std::vector<const BusType*> types = {&rbcp_bus(), &ipbus_bus(), &bar_bus(), &usb_bus()};
    return types;
}

BusConfig::BusConfig(const Value& given, const Value& driver, const std::string& where,
                     const std::string& folder)
    : type_(&find_type(given, bus_types(), where)), driver_(driver) {
    Schema schema = type_->schema;
    schema.insert(schema.begin(), {.name = "type", .kind = OptionKind::choice, .choices = {type_->name}});
    options_ = apply_schema(schema, given, where, folder);
    type_->check(options_, driver);
}

bool BusConfig::is_the_drivers() const {
    return type_ == &usb_bus() || options_.has("bar");
}

std::uint64_t BusConfig::read_retries() const {
    // IPbus recovers by itself, and the other buses lose nothing.
    return type_ == &rbcp_bus() ? options_["retries"].as_count() : 0;
}

std::shared_ptr<readout::RegisterBus> BusConfig::open() const {
    if (!is_the_drivers()) {
        return type_->open(options_);
    }
    return type_ == &usb_bus() ? open_usb_registers(driver_, options_)
                               : open_vfio_registers(driver_, options_);
}

}  // namespace weir::drivers
