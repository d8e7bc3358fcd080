#include "cli/tap/frame_text.h"

#include <fmt/core.h>
#include <netdb.h>

#include <array>
#include <ctime>

#include "devices/sinks/tap/sample.h"
#include "format/layout.h"

namespace weir::cli {
namespace {

constexpr std::size_t row_bytes = 16;

std::string sender_text(const SocketAddress& sender) {
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{'0'};
    ::getnameinfo(sender.get(), sender.size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV);
    return Endpoint{host.data(), static_cast<std::uint16_t>(std::stoul(port.data()))}.text();
}

std::string clock_text(WallTime time) {
    const auto seconds = static_cast<std::time_t>(time / 1'000'000'000);
    std::tm parts{};
    ::localtime_r(&seconds, &parts);
    return fmt::format("{:02}:{:02}:{:02}.{:03}", parts.tm_hour, parts.tm_min, parts.tm_sec,
                       time / 1'000'000 % 1000);
}

Value ticks_value(format::Ticks ticks) {
    return ticks <= UINT64_MAX ? Value(static_cast<std::uint64_t>(ticks)) : Value(fmt::format("{}", ticks));
}

/// The counter and the time, as far as the format has them.
Value counters_of(const LiveFrame& frame) {
    const format::Layout& layout = frame.format.layout();
    Value counters = Value::map();
    if (frame.bytes.size() >= layout.header && layout.sequence) {
        counters.set("sequence", ticks_value(layout.sequence->counter.read(frame.bytes.data())));
    }
    if (frame.bytes.size() >= layout.header && layout.time) {
        counters.set("time", ticks_value(layout.time->ticks.read(frame.bytes.data())));
    }
    return counters;
}

std::string hex_of(ByteView bytes, std::string_view after_each) {
    std::string text;
    for (const std::byte byte : bytes) {
        text += fmt::format("{:02x}{}", std::to_integer<unsigned>(byte), after_each);
    }
    return text;
}

std::string hex_dump(ByteView bytes) {
    std::string text;
    for (std::size_t offset = 0; offset < bytes.size(); offset += row_bytes) {
        const ByteView row = bytes.subspan(offset, std::min(row_bytes, bytes.size() - offset));
        const std::size_t half = std::min(row_bytes / 2, row.size());
        std::string letters(bytes_text(row));
        std::ranges::replace_if(
            letters, [](char letter) { return letter < ' ' || letter > '~'; }, '.');
        text += fmt::format("  {:04x}  {:<24} {:<24} |{}|\n", offset, hex_of(row.first(half), " "),
                            hex_of(row.subspan(half), " "), letters);
    }
    return text;
}

Value frame_json(const LiveFrame& frame) {
    Value json;
    if (frame.sender) {
        json.set("sender", sender_text(*frame.sender));
        json.set("malformed", frame.malformed);
    } else {
        json.set("node", frame.node);
        json.set("device", frame.device);
        json.set("stream", frame.stream);
    }
    json.set("number", frame.number);
    json.set("arrival", frame.arrival);
    json.set("size", frame.bytes.size());
    json.set("source", devices::source_of(frame.format, frame.bytes));
    const Value counters = counters_of(frame);
    for (const Value::Entry& entry : counters.entries()) {
        json.set(entry.key, entry.value);
    }
    json.set("fields", devices::decode_fields(frame.format, frame.bytes));
    return json;
}

}  // namespace

std::string without_controls(std::string_view text) {
    std::string safe;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const auto code = static_cast<unsigned char>(text[at]);
        const auto next = static_cast<unsigned char>(at + 1 < text.size() ? text[at + 1] : 0);
        // U+0080 to U+009F, one of which does the work of an escape and a bracket.
        if (code == 0xc2 && next >= 0x80 && next < 0xa0) {
            safe += fmt::format("\\u{:04x}", next);
            ++at;
        } else if (code < ' ' || code == 0x7f) {
            safe += fmt::format("\\u{:04x}", code);
        } else {
            safe += text[at];
        }
    }
    return safe;
}

std::string frame_text(const LiveFrame& frame, const FrameStyle& style) {
    const Value fields = devices::decode_fields(frame.format, frame.bytes);
    const Value counters = counters_of(frame);
    const bool dump = style.hex || (fields.entries().empty() && counters.entries().empty());
    const ByteView shown = frame.bytes.first(std::min<ByteCount>(frame.bytes.size(), dump ? style.bytes : 0));
    if (style.json) {
        Value json = frame_json(frame);
        if (dump) {
            json.set("hex", hex_of(shown, ""));
        }
        return without_controls(to_json(json)) + "\n";
    }
    std::string line = fmt::format("{}  {}  #{}  {} bytes{}", clock_text(frame.arrival),
                                   frame.sender ? sender_text(*frame.sender) : frame.device, frame.number,
                                   frame.bytes.size(), frame.malformed ? "  malformed" : "");
    for (const Value* values : {&fields, &counters}) {
        for (const Value::Entry& entry : values->entries()) {
            line += fmt::format("  {}={}", entry.key, entry.value.as_text());
        }
    }
    return without_controls(line) + "\n" + hex_dump(shown);
}

}  // namespace weir::cli
