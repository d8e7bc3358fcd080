#include "drivers/registers/registers.h"

#include <fmt/core.h>

#include "core/options/units.h"
#include "core/text.h"

namespace weir::drivers {
namespace {

constexpr Duration longest_between_reads = 20ms;

std::string name_text(const Target& target) {
    const std::string address = fmt::format("{:#x}", target.reg.address);
    return target.name == address ? address : fmt::format("{} at {}", in_quotes(target.name), address);
}

}  // namespace

std::uint64_t Registers::read(const Register& reg) {
    const auto message = [&](const Error& error) {
        return fmt::format("cannot read {}: {}", name_text({reg.name, reg}), error.what());
    };
    for (std::uint64_t retries = reg.side_effects ? 0 : read_retries_;; --retries) {
        try {
            return bus_->read(reg.address, reg.size);
        } catch (const NoAnswer& error) {
            if (retries == 0) {
                throw NoAnswer(message(error));
            }
        } catch (const Error& error) {
            throw Error(message(error));
        }
    }
}

void Registers::write(const Target& target, std::uint64_t value) {
    const Register& reg = target.reg;
    std::uint64_t whole = value;
    if (!target.is_whole()) {
        whole = target.insert(reg.safe_to_read() ? read(reg) : remembered(reg), value);
    }
    const auto message = [&](const Error& error) {
        return fmt::format("cannot write {} to {}: {}", target.value_text(value), name_text(target),
                           error.what());
    };
    try {
        bus_->write(reg.address, reg.size, whole);
    } catch (const NoAnswer& error) {
        throw NoAnswer(message(error) + ". The write may have taken place, so it is not repeated");
    } catch (const Error& error) {
        throw Error(message(error));
    }
    written_[reg.address] = whole;
}

std::uint64_t Registers::remembered(const Register& reg) const {
    if (const auto found = written_.find(reg.address); found != written_.end()) {
        return found->second;
    }
    if (!reg.reset) {
        throw Error(
            fmt::format("{} cannot be read back and has not been written, so its other bits are not "
                        "known: give it 'reset' in the map",
                        in_quotes(reg.name)));
    }
    return *reg.reset;
}

void Registers::assume(const RegisterSequence& sequence) {
    for (const RegisterStep& step : sequence.steps) {
        const Target& target = step.target;
        if (step.kind == RegisterStep::Kind::write && !target.reg.safe_to_read()) {
            const std::uint64_t before = target.is_whole() ? 0 : remembered(target.reg);
            written_[target.reg.address] = target.insert(before, step.value);
        }
    }
}

bool Registers::run(const RegisterSequence& sequence, const Pause& pause) {
    std::size_t number = 0;
    try {
        for (const RegisterStep& step : sequence.steps) {
            ++number;
            if (!pause(now() + (step.kind == RegisterStep::Kind::wait ? step.time : 0s))) {
                return false;
            }
            if (step.kind == RegisterStep::Kind::write) {
                write(step.target, step.value);
            } else if (step.kind == RegisterStep::Kind::expect && !expect(step, pause)) {
                return false;
            }
        }
    } catch (const Error& error) {
        throw Error(fmt::format("step {} of {} failed: {}", number, sequence.name, error.what()));
    }
    return true;
}

bool Registers::expect(const RegisterStep& step, const Pause& pause) {
    const Target& target = step.target;
    const Instant deadline = now() + step.time;
    for (Duration between = 500us;; between = std::min(2 * between, longest_between_reads)) {
        // Taken before the read, so that the verdict rests on a read made after the deadline.
        const bool last = now() >= deadline;
        try {
            const std::uint64_t found = target.extract(read(target.reg));
            if (found == step.value) {
                return true;
            }
            if (last) {
                throw Error(fmt::format("expected {} in {}, but found {}{}", target.value_text(step.value),
                                        name_text(target), target.value_text(found),
                                        step.time == 0s ? "" : " after " + duration_text(step.time)));
            }
        } catch (const NoAnswer&) {
            // A board may fall silent while it resets, which is what the step may be waiting out.
            if (now() >= deadline || target.reg.side_effects) {
                throw;
            }
        }
        if (!pause(std::min(now() + between, deadline))) {
            return false;
        }
    }
}

}  // namespace weir::drivers
