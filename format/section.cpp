#include "format/section.h"

#include <fmt/core.h>

#include <charconv>
#include <optional>

#include "core/options/options.h"
#include "format/layout.h"

namespace weir::format {
namespace {

std::optional<std::size_t> whole_number(std::string_view digits, int base) {
    std::size_t value = 0;
    const char* end = digits.data() + digits.size();
    const auto result = std::from_chars(digits.data(), end, value, base);
    return result.ec == std::errc() && result.ptr == end ? std::optional(value) : std::nullopt;
}

}  // namespace

Section::Section(const Value& given, std::string path, const Schema& keys)
    : given_(given), path_(std::move(path)), keys_(keys) {
    std::vector<std::string_view> valid;
    for (const Option& key : keys) {
        valid.push_back(key.name);
    }
    if (!given.is_map()) {
        fail(fmt::format("must be a map, such as {{{}: ..., {}: ...}}", valid.at(0), valid.at(1)));
    }
    for (const Value::Entry& entry : given.entries()) {
        if (std::ranges::find(valid, entry.key) == valid.end()) {
            entry.key_place.fail(
                fmt::format("unknown key '{}' in {}{}", entry.key, name(), suggestion(entry.key, valid)));
        }
    }
}

const Option& Section::option(std::string_view key) const {
    return *std::ranges::find(keys_, key, &Option::name);
}

Section Section::section(std::string_view key) const {
    return item(key, required(key));
}

Section Section::item(std::string_view key, const Value& given) const {
    return {given, path_to(key), option(key).keys};
}

std::string Section::choice(std::string_view key) {
    const std::vector<std::string_view>& choices = option(key).choices;
    std::string word = required(key).as_text();
    if (std::ranges::find(choices, word) == choices.end()) {
        fail(key, fmt::format("cannot be '{}'{}", word, suggestion(word, choices)));
    }
    put(key, word);
    return word;
}

const Value& Section::required(std::string_view key) const {
    if (!has(key)) {
        fail(fmt::format("needs the key '{}'", key));
    }
    return given_[key];
}

std::string_view Section::either(std::string_view one, std::string_view other) const {
    if (has(one) == has(other)) {
        fail(fmt::format("needs either '{}' or '{}'{}", one, other, has(one) ? ", not both" : ""));
    }
    return has(one) ? one : other;
}

std::uint64_t Section::count(std::string_view key, std::uint64_t least, std::uint64_t most) {
    return bounded(key, required(key).as_count(), least, most);
}

ByteCount Section::size(std::string_view key, ByteCount least, ByteCount most) {
    return bounded(key, required(key).as_size(), least, most);
}

std::uint64_t Section::bounded(std::string_view key, std::uint64_t value, std::uint64_t least,
                               std::uint64_t most) {
    if (value < least) {
        fail(key, fmt::format("must be at least {}, not {}", least, value));
    }
    if (value > most) {
        fail(key, fmt::format("must be at most {}, not {}", most, value));
    }
    put(key, value);
    return value;
}

Field::Position Section::position(std::size_t header) {
    const std::size_t offset = size("offset", 0, largest_frame);
    const std::size_t bytes = size("size", 0, UINT64_MAX);
    if (bytes == 0 || bytes == 5 || bytes == 7 || bytes > 8) {
        fail("size", fmt::format("must be 1, 2, 3, 4, 6 or 8 bytes, not {}", bytes));
    }
    if (offset + bytes > header) {
        fail(fmt::format("ends at byte {}, outside the header of {} bytes", offset + bytes, header));
    }
    Field::Position position{offset, bytes, 0, 8 * bytes};
    if (has("bits")) {
        read_bits(position);
    }
    return position;
}

void Section::read_bits(Field::Position& position) {
    std::string text = given_["bits"].is_scalar() ? given_["bits"].as_text() : "";
    std::erase(text, ' ');
    const std::size_t dots = text.find("..");
    const auto low = whole_number(text.substr(0, dots), 10);
    const auto high = dots == std::string::npos ? low : whole_number(text.substr(dots + 2), 10);
    if (!low || !high || *low > *high) {
        fail("bits", "must be one bit, or a range with the lowest bit first, such as \"4..7\"");
    }
    if (*high >= position.width) {
        fail("bits", fmt::format("goes up to bit {}, but the last one of this field is {}", *high,
                                 position.width - 1));
    }
    position.low = *low;
    position.width = *high - *low + 1;
    if (position.width != 8 * position.size) {
        put("bits", fmt::format("{}..{}", *low, *high));
    }
}

std::vector<std::byte> Section::hex(std::string_view key) const {
    const std::string text = required(key).as_text();
    std::vector<std::byte> bytes;
    for (std::size_t at = text.find_first_not_of(" _:"); at != std::string::npos;
         at = text.find_first_not_of(" _:", at + 2)) {
        const std::string pair = text.substr(at, 2);
        if (pair == "0x" || pair == "0X") {
            continue;
        }
        const auto value = whole_number(pair, 16);
        if (!value || pair.size() != 2) {
            fail(key, fmt::format("must be two hex digits a byte, such as \"0D0A\", not '{}'", text));
        }
        bytes.push_back(static_cast<std::byte>(*value));
    }
    return bytes;
}

void Section::put_hex(std::string_view key, ByteView bytes) {
    std::string text;
    for (const std::byte byte : bytes) {
        text += fmt::format("{:02X}", std::to_integer<unsigned>(byte));
    }
    put(key, text);
}

void Section::omit_if(bool is_default, std::string_view key) {
    if (is_default) {
        canonical_.erase(key);
    }
}

void Section::fail(std::string_view key, std::string_view complaint) const {
    (has(key) ? given_[key] : given_).fail(fmt::format("the format's '{}' {}", path_to(key), complaint));
}

void Section::fail(std::string_view complaint) const {
    given_.fail(fmt::format("{} {}", name(), complaint));
}

std::string Section::path_to(std::string_view key) const {
    return path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key);
}

std::string Section::name() const {
    return path_.empty() ? "the format" : fmt::format("the format's '{}'", path_);
}

}  // namespace weir::format
