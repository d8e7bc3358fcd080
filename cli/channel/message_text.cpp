#include "cli/channel/message_text.h"

#include <fmt/core.h>

#include <charconv>

#include "cli/tap/frame_text.h"
#include "core/error.h"
#include "core/text.h"

namespace weir::cli {
namespace {

/// What a backslash and a letter stand for.
constexpr std::string_view escape_letters = "\\|nrt";
constexpr std::string_view escaped_bytes = "\\|\n\r\t";

void add_hex(std::string& text, char byte) {
    constexpr std::string_view digits = "0123456789abcdef";
    text += digits[static_cast<unsigned char>(byte) / 16];
    text += digits[static_cast<unsigned char>(byte) % 16];
}

/// The length of the printable character that `bytes` starts with, or 0.
std::size_t printable_length(std::string_view bytes) {
    const auto lead = static_cast<unsigned char>(bytes.front());
    if (lead < 0x80) {
        return lead >= ' ' && lead != 0x7f ? 1 : 0;
    }
    const std::string_view character = bytes.substr(0, static_cast<std::size_t>(std::countl_one(lead)));
    return is_utf8(character) && without_controls(character) == character ? character.size() : 0;
}

void add_escaped(std::string& text, std::string_view bytes) {
    while (!bytes.empty()) {
        const std::size_t length = printable_length(bytes);
        if (const std::size_t named = escaped_bytes.find(bytes.front()); named != std::string_view::npos) {
            text += {'\\', escape_letters[named]};
        } else if (length != 0) {
            text += bytes.substr(0, length);
        } else {
            text += "\\x";
            add_hex(text, bytes.front());
        }
        bytes.remove_prefix(std::max<std::size_t>(length, 1));
    }
}

/// Cuts off the escape that `text` starts with, and returns its byte.
char take_escape(std::string_view& text, std::string_view place) {
    if (text.size() >= 2 && escape_letters.find(text[1]) != std::string_view::npos) {
        const char byte = escaped_bytes[escape_letters.find(text[1])];
        text.remove_prefix(2);
        return byte;
    }
    unsigned char byte = 0;
    if (text.size() < 4 || text[1] != 'x' ||
        std::from_chars(text.data() + 2, text.data() + 4, byte, 16).ptr != text.data() + 4) {
        throw UsageError(fmt::format(R"({}: a backslash must start \xNN, \n, \r, \t, \| or \\, not {})",
                                     place, in_quotes(text.substr(0, 4))));
    }
    text.remove_prefix(4);
    return static_cast<char>(byte);
}

}  // namespace

std::string message_text(const transport::Message& message) {
    std::string text;
    for (const transport::Part& part : message.parts) {
        text += &part == message.parts.data() ? "" : "|";
        add_escaped(text, part.text());
    }
    return text;
}

std::string message_json(const transport::RecordedMessage& record) {
    Value object;
    object.set("time", record.time);
    object.set("direction", record.sent ? "tx" : "rx");
    object.set("publication", record.message.publication);
    Value& parts = object.set("parts", Value::list());
    for (const transport::Part& part : record.message.parts) {
        if (is_utf8(part.text())) {
            parts.push(part.text());
            continue;
        }
        std::string hex;
        for (const char byte : part.text()) {
            add_hex(hex, byte);
        }
        parts.push(Value::map()).set("hex", std::move(hex));
    }
    return without_controls(to_json(object));
}

transport::Message parse_message(std::string_view text, std::string_view place) {
    transport::Message message;
    std::string part;
    while (!text.empty()) {
        if (text.front() == '\\') {
            part += take_escape(text, place);
            continue;
        }
        if (text.front() == '|') {
            message.parts.push_back(transport::Part::copy_of(std::exchange(part, {})));
        } else {
            part += text.front();
        }
        text.remove_prefix(1);
    }
    message.parts.push_back(transport::Part::copy_of(part));
    return message;
}

}  // namespace weir::cli
