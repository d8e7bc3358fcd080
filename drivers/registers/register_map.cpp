#include "drivers/registers/register_map.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "core/text.h"

namespace weir::drivers {
namespace {

bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

void check_name(const Value::Entry& entry, std::string_view what) {
    const auto is_plain = [](unsigned char c) { return c > ' ' && c != '.' && c != '=' && c != 0x7f; };
    const std::string& name = entry.key;
    if (name.empty() || is_digit(name[0]) || name[0] == '-' || !std::ranges::all_of(name, is_plain) ||
        !is_utf8(name)) {
        entry.key_place.fail(
            fmt::format("the {} name {} may neither start with a digit or '-', nor hold a space, '.' or '='",
                        what, in_quotes(name)));
    }
}

std::optional<unsigned> read_bit(std::string_view text) {
    text = trimmed(text);
    unsigned bit = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), bit);
    return error == std::errc() && end == text.data() + text.size() ? std::optional(bit) : std::nullopt;
}

/// `3`, or a range in either order: `4..7`, `7:4`, `4-7`, `7 downto 4`.
Target read_field(const Value::Entry& entry, const Target& whole) {
    check_name(entry, "field");
    const std::string name = whole.name + "." + entry.key;
    const std::string text = entry.value.is_scalar() ? entry.value.as_text() : "";
    std::optional<unsigned> first = read_bit(text);
    std::optional<unsigned> last = first;
    for (const std::string_view separator : {"..", ":", "-", "downto"}) {
        if (const std::size_t at = text.find(separator); at != std::string::npos) {
            first = read_bit(text.substr(0, at));
            last = read_bit(text.substr(at + separator.size()));
        }
    }
    if (!first || !last) {
        entry.value.fail(fmt::format("expected a bit such as 3, or bits such as 4..7, for {}, but found {}",
                                     in_quotes(name), entry.value.describe()));
    }
    const auto [low, high] = std::minmax(*first, *last);
    if (high >= whole.bits) {
        entry.value.fail(fmt::format("{} has bit {}, but its register has bits 0..{}: check its 'size'",
                                     in_quotes(name), high, whole.bits - 1));
    }
    return {name, whole.reg, low, high - low + 1};
}

}  // namespace

std::uint64_t Target::read_value(const Value& value) const {
    const std::uint64_t number = value.as_count();
    if (number > most()) {
        value.fail(fmt::format("{} does not fit {}, which has {} bit{} and holds at most {}",
                               value.describe(), in_quotes(name), bits, bits == 1 ? "" : "s",
                               value_text(most())));
    }
    return number;
}

std::string Target::value_text(std::uint64_t value) const {
    return value < 10 ? std::to_string(value) : fmt::format("0x{0:0{1}x} ({0})", value, (bits + 3) / 4);
}

const Schema& RegisterMap::schema() {
    static const Schema schema = {
        {.name = "address", .kind = OptionKind::count, .help = "Its address on the bus.", .required = true},
        {.name = "size",
         .kind = OptionKind::count,
         .help = "Its width in bytes. By default 1 on `rbcp`, and 4 on the other buses.",
         .least = 1,
         .most = 8},
        {.name = "access",
         .kind = OptionKind::choice,
         .help = "What may be done with it.",
         .fallback = "read_write",
         .choices = {"read_write", "read", "write", "rw", "r", "ro", "w", "wo"}},
        {.name = "side_effects",
         .kind = OptionKind::flag,
         .help = "Whether a read changes it, as with a FIFO or a flag that clears.",
         .fallback = "false"},
        {.name = "reset",
         .kind = OptionKind::count,
         .help = "Its value before `on_start`, for field writes to a register that cannot be read back."},
        {.name = "fields", .kind = OptionKind::any, .help = "Names for its bits: `{run: 0, mode: 4..7}`."},
        {.name = "description", .help = "A note for people."},
    };
    return schema;
}

RegisterMap::RegisterMap(const Value& map, const BusType& bus) : bus_(&bus) {
    if (!map.is_map() && !map.is_null()) {
        map.fail("expected a key for each register, as in 'control: {address: 0x10}', but found " +
                 map.describe());
    }
    for (const Value::Entry& entry : map.entries()) {
        if (!entry.key.starts_with("x-")) {
            entries_.push_back(read_entry(entry));
        }
    }
}

RegisterMap::Entry RegisterMap::read_entry(const Value::Entry& given) const {
    check_name(given, "register");
    Value keys = given.value;
    if (keys.is_scalar()) {
        keys = Value::map();
        keys.set("address", given.value);
    }
    keys.set_place(given.key_place);
    keys = apply_schema(schema(), keys, "register " + in_quotes(given.key), "");

    const std::string access = keys["access"].as_text();
    Register reg{.name = given.key,
                 .address = keys["address"].as_count(),
                 .size = keys.has("size") ? static_cast<unsigned>(keys["size"].as_count()) : bus_->usual_size,
                 .readable = access.starts_with('r'),
                 .writable = access.find('w') != std::string::npos,
                 .side_effects = keys["side_effects"].as_flag()};
    Entry entry{whole_of(reg, keys)};
    if (keys.has("reset")) {
        entry.whole.reg.reset = entry.whole.read_value(keys["reset"]);
    }
    if (keys.has("fields") && !keys["fields"].is_map()) {
        keys["fields"].fail("expected a key for each field, as in '{run: 0, mode: 4..7}', but found " +
                            keys["fields"].describe());
    }
    for (const Value::Entry& field : keys["fields"].entries()) {
        entry.fields.push_back(read_field(field, entry.whole));
    }
    return entry;
}

Target RegisterMap::whole_of(const Register& reg, const Value& blamed) const {
    if (const std::string why = bus_->refusal(reg.address, reg.size); !why.empty()) {
        blamed.fail(fmt::format("the register {} cannot have size {} at {:#x}: {}", in_quotes(reg.name),
                                reg.size, reg.address, why));
    }
    return {reg.name, reg, 0, 8 * reg.size};
}

Target RegisterMap::find(const Value& name, Use use, const Value& size) const {
    const std::string text = name.as_text();
    const bool is_address = !text.empty() && is_digit(text[0]);
    if (!is_address && !size.is_null()) {
        size.fail(fmt::format("a size goes only with an address: the map gives that of {}", name.describe()));
    }
    Target target = is_address ? find_address(name, size) : find_name(name);
    if (use == Use::read && !target.reg.readable) {
        name.fail(fmt::format("{} cannot be read: its access is 'write'", name.describe()));
    }
    if (use == Use::write && !target.reg.writable) {
        name.fail(fmt::format("{} cannot be written: its access is 'read'", name.describe()));
    }
    return target;
}

Target RegisterMap::find_name(const Value& name) const {
    const std::string text = name.as_text();
    const std::string reg = text.substr(0, text.find('.'));
    const auto entry = std::ranges::find_if(entries_, [&](const Entry& e) { return e.whole.name == reg; });
    std::vector<std::string_view> known;
    if (entry == entries_.end()) {
        for (const Entry& other : entries_) {
            known.push_back(other.whole.name);
        }
        name.fail(fmt::format("unknown register {}{}", in_quotes(reg),
                              known.empty() ? " (the map is empty)" : suggestion(reg, known)));
    }
    if (text == reg) {
        return entry->whole;
    }
    for (const Target& field : entry->fields) {
        if (field.name == text) {
            return field;
        }
        known.push_back(std::string_view(field.name).substr(reg.size() + 1));
    }
    const std::string field = text.substr(reg.size() + 1);
    name.fail(fmt::format("unknown field {} of register {}{}", in_quotes(field), in_quotes(reg),
                          known.empty() ? ", which has no fields" : suggestion(field, known)));
}

Target RegisterMap::find_address(const Value& address, const Value& size) const {
    // Nothing says that it is safe to read twice.
    Register reg{.address = address.as_count(), .size = bus_->usual_size, .side_effects = true};
    reg.name = fmt::format("{:#x}", reg.address);
    const auto mapped =
        std::ranges::find_if(entries_, [&](const Entry& e) { return e.whole.reg.address == reg.address; });
    if (!size.is_null()) {
        if (size.as_count() < 1 || size.as_count() > 8) {
            size.fail("expected a size from 1 to 8 bytes, but found " + size.describe());
        }
        reg.size = static_cast<unsigned>(size.as_count());
    } else if (mapped != entries_.end()) {
        reg.size = mapped->whole.reg.size;
    }
    return whole_of(reg, address);
}

}  // namespace weir::drivers
