#pragma once

#include <optional>

#include "drivers/registers/buses.h"

namespace weir::drivers {

struct Register {
    std::string name;
    std::uint64_t address = 0;
    /// In bytes.
    unsigned size = 0;
    bool readable = true;
    bool writable = true;
    /// A read changes the board, so none is made unasked or repeated.
    bool side_effects = false;
    /// What it holds before the first write.
    std::optional<std::uint64_t> reset;

    bool safe_to_read() const { return readable && !side_effects; }
};

/// A register, or one of its fields.
struct Target {
    /// "control", "control.mode" or "0x10".
    std::string name;
    Register reg;
    unsigned low = 0;
    unsigned bits = 0;

    bool is_whole() const { return bits == 8 * reg.size; }
    std::uint64_t most() const { return UINT64_MAX >> (64 - bits); }
    /// Its value within the register's.
    std::uint64_t extract(std::uint64_t whole) const { return whole >> low & most(); }
    /// The register's value with its own replaced.
    std::uint64_t insert(std::uint64_t whole, std::uint64_t value) const {
        return (whole & ~(most() << low)) | value << low;
    }

    /// A number that fits. Throws UsageError with the place.
    std::uint64_t read_value(const Value& value) const;
    /// "0x0031 (49)", or just "3" for a small one.
    std::string value_text(std::uint64_t value) const;
};

/// The names of a board's registers and fields.
class RegisterMap {
public:
    enum class Use { read, write };
    struct Entry {
        Target whole;
        std::vector<Target> fields;
    };

    /// The keys of one register.
    static const Schema& schema();

    /// Throws UsageError with the place.
    RegisterMap(const Value& map, const BusType& bus);

    const std::vector<Entry>& entries() const { return entries_; }

    /// What `name` stands for: `register`, `register.field` or an address. `size` is null, or the bytes at an
    /// address. Throws UsageError with the place, also if the register's access forbids `use`.
    Target find(const Value& name, Use use, const Value& size = {}) const;

private:
    Entry read_entry(const Value::Entry& given) const;
    Target whole_of(const Register& reg, const Value& blamed) const;
    Target find_name(const Value& name) const;
    Target find_address(const Value& address, const Value& size) const;

    const BusType* bus_;
    std::vector<Entry> entries_;
};

}  // namespace weir::drivers
