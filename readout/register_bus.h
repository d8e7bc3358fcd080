#pragma once

#include <cstdint>

namespace weir {

/// A way to a board's registers. Calls may block for a bounded time, and throw Error when the board does not
/// answer. One thread uses it, which need not be the driver's.
class RegisterBus {
public:
    virtual ~RegisterBus() = default;

    /// `size` is the register's width in bytes.
    virtual std::uint64_t read(std::uint64_t address, unsigned size) = 0;
    virtual void write(std::uint64_t address, unsigned size, std::uint64_t value) = 0;
};

}  // namespace weir
