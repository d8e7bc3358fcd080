#pragma once

#include <functional>
#include <map>

#include "drivers/registers/register_config.h"
#include "readout/board.h"

namespace weir::drivers {

/// Reads and writes registers and fields. One thread uses it. A call that fails throws an Error that names
/// the register: NoAnswer if the board was silent.
class Registers {
public:
    /// Sleeps until that time, and returns false if the sequence is to be broken off.
    using Pause = std::function<bool(Instant until)>;

    explicit Registers(const BusConfig& bus) : read_retries_(bus.read_retries()) {}

    /// Null lets go of the bus. What was written is remembered either way.
    void use(std::shared_ptr<readout::RegisterBus> bus) { bus_ = std::move(bus); }
    bool has_bus() const { return bus_ != nullptr; }

    std::uint64_t read(const Register& reg);
    /// A field's neighbours keep what the board holds, or, if that cannot be read, what was last written.
    void write(const Target& target, std::uint64_t value);

    /// Returns false if `pause` broke it off. An Error names the step.
    bool run(const RegisterSequence& sequence, const Pause& pause);

    /// Takes the board to be as after a reset.
    void forget() { written_.clear(); }
    /// Takes the board to be as another process's run of `sequence` left it.
    void assume(const RegisterSequence& sequence);

private:
    std::uint64_t remembered(const Register& reg) const;
    bool expect(const RegisterStep& step, const Pause& pause);

    std::uint64_t read_retries_;
    std::shared_ptr<readout::RegisterBus> bus_;
    /// By address.
    std::map<std::uint64_t, std::uint64_t> written_;
};

/// Opens the board of `driver`, and wraps it in one that runs the sequences and polls of `config`, which must
/// outlive it. `end_run` stops the whole node, and is called when the run's first `on_start` has failed.
std::unique_ptr<readout::Board> open_with_registers(const readout::DriverType& driver,
                                                    const RegisterConfig& config,
                                                    const readout::BoardContext& context,
                                                    std::function<void()> end_run);

}  // namespace weir::drivers
