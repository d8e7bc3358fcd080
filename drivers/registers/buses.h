#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/options/options.h"
#include "readout/board.h"

namespace weir::drivers {

/// The board said nothing, as opposed to refusing the access. Whether the access took place is not known.
class NoAnswer : public Error {
public:
    using Error::Error;
};

/// A kind of `bus`.
struct BusType {
    std::string_view name;
    std::string_view summary;
    /// The keys of `bus`, but for `type`.
    Schema schema;
    /// A register's width in bytes when the map gives none.
    unsigned usual_size = 4;
    /// Checks what the schema cannot. `driver` is the readout's. Throws UsageError with the place.
    void (*check)(const Value& bus, const Value& driver) = nullptr;
    /// Why the bus cannot make such an access, or nothing if it can.
    std::string (*refusal)(std::uint64_t address, unsigned size) = nullptr;
    /// Null where only the driver can reach the registers.
    std::shared_ptr<readout::RegisterBus> (*open)(const Value& bus) = nullptr;
};

const BusType& rbcp_bus();
const BusType& ipbus_bus();
const BusType& bar_bus();
const std::vector<const BusType*>& bus_types();

/// A `bus` map that has been checked. Making one touches no hardware.
class BusConfig {
public:
    /// Throws UsageError with the place.
    BusConfig(const Value& given, const Value& driver, const std::string& where, const std::string& folder);

    const BusType& type() const { return *type_; }
    const Value& options() const { return options_; }
    /// Whether a running readout gets the bus from Board::registers(), and not from open().
    bool is_the_drivers() const;
    /// How often the caller may repeat a read that got no answer and has no side effects.
    std::uint64_t read_retries() const;

    /// Opens the bus without a Board. Throws Error with the cause and the cure.
    std::shared_ptr<readout::RegisterBus> open() const;

private:
    const BusType* type_;
    Value options_;
    Value driver_;
};

}  // namespace weir::drivers
