#include "node/commands/flag_values.h"

namespace weir {

Value flag_value(std::string_view flag, std::string text) {
    Value value(std::move(text));
    value.set_place({std::make_shared<const std::string>(flag)});
    return value;
}

std::optional<std::uint16_t> udp_port_of(const Arguments& arguments) {
    const std::optional<std::string> text = arguments.get("--udp-port");
    if (!text) {
        return std::nullopt;
    }
    const Value value = flag_value("--udp-port", *text);
    if (value.as_count() == 0 || value.as_count() > UINT16_MAX) {
        value.fail("a port is a number from 1 to 65535");
    }
    return static_cast<std::uint16_t>(value.as_count());
}

}  // namespace weir
