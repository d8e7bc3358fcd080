#include "transport/channel/zeromq/zmtp.h"

#include <algorithm>

#include "core/text.h"
#include "transport/channel/zeromq/handles.h"

namespace weir::transport::zeromq {
namespace {

using namespace std::string_view_literals;

constexpr std::uint8_t more_flag = 1;
constexpr std::uint8_t long_flag = 2;
constexpr std::uint8_t command_flag = 4;

constexpr std::size_t signature_size = 10;
constexpr std::size_t greeting_size = 64;
constexpr std::size_t longest_header = 9;
constexpr ByteCount longest_zmtp_command = 64 * kib;
constexpr std::size_t most_parts = 65536;

void append_number(std::string& to, std::uint64_t number, int bytes) {
    for (int shift = 8 * (bytes - 1); shift >= 0; shift -= 8) {
        to += static_cast<char>(number >> shift);
    }
}

std::uint64_t read_number(std::string_view bytes) {
    std::uint64_t number = 0;
    for (const char byte : bytes) {
        number = number << 8 | static_cast<std::uint8_t>(byte);
    }
    return number;
}

void append_header(std::string& to, std::uint8_t flags, std::size_t size) {
    const bool is_long = size > UINT8_MAX;
    to += static_cast<char>(is_long ? flags | long_flag : flags);
    append_number(to, size, is_long ? 8 : 1);
}

/// Takes a text whose size stands before it. One that is cut short ends with the data.
std::string_view take_sized(std::string_view& data, std::size_t width) {
    const std::uint64_t size = read_number(data.substr(0, width));
    data.remove_prefix(std::min(width, data.size()));
    const std::string_view text = data.substr(0, size);
    data.remove_prefix(text.size());
    return text;
}

}  // namespace

std::string zmtp_opening(std::string_view type) {
    std::string greeting("\xff\0\0\0\0\0\0\0\1\x7f\3\1NULL"sv);
    greeting.resize(greeting_size);
    std::string properties = "\x0bSocket-Type";
    append_number(properties, type.size(), 4);
    return greeting + zmtp_command("READY", properties.append(type));
}

std::string zmtp_command(std::string_view name, std::string_view data) {
    std::string frame;
    append_header(frame, command_flag, 1 + name.size() + data.size());
    append_number(frame, name.size(), 1);
    return frame.append(name).append(data);
}

std::string_view zmtp_property(std::string_view data, std::string_view name) {
    while (!data.empty()) {
        const std::string_view key = take_sized(data, 1);
        const std::string_view value = take_sized(data, 4);
        if (lower_case(key) == name) {
            return value;
        }
    }
    return {};
}

std::span<const Part> ZmtpEncoder::encode(const Message& message) {
    std::size_t copied = 0;
    for (const Part& part : message.parts) {
        copied += longest_header + (part.size() < zero_copy_size ? part.size() : 0);
    }
    pieces_.clear();
    bytes_.clear();
    // The pieces point into it.
    bytes_.reserve(copied);
    std::size_t start = 0;
    const auto end_piece = [&] {
        pieces_.emplace_back(text_bytes(bytes_).subspan(std::exchange(start, bytes_.size())));
    };
    for (const Part& part : message.parts) {
        append_header(bytes_, &part == &message.parts.back() ? 0 : more_flag, part.size());
        if (part.size() < zero_copy_size) {
            bytes_ += part.text();
        } else {
            end_piece();
            pieces_.push_back(part.kept());
        }
    }
    if (start != bytes_.size()) {
        end_piece();
    }
    return pieces_;
}

ZmtpDecoder::Found ZmtpDecoder::decode(std::string_view& input) {
    for (;;) {
        if (std::exchange(field_is_stale_, false)) {
            field_.clear();
        }
        const std::string_view taken = input.substr(0, missing_);
        if (stage_ != Stage::body || !skipping_ || (flags_ & command_flag) != 0) {
            field_ += taken;
        }
        input.remove_prefix(taken.size());
        missing_ -= taken.size();
        if (missing_ != 0) {
            return Found::nothing;
        }
        if (const Found found = end_field(); found != Found::nothing) {
            return found;
        }
    }
}

ZmtpDecoder::Found ZmtpDecoder::expect(Stage stage, std::uint64_t size) {
    stage_ = stage;
    missing_ = size;
    field_is_stale_ = true;
    return Found::nothing;
}

ZmtpDecoder::Found ZmtpDecoder::end_field() {
    switch (stage_) {
        case Stage::signature:
            // The rest of the signature, and the major version.
            return field_ == "\xff" ? expect(Stage::version, signature_size) : Found::garbage;
        case Stage::version:
            return field_[signature_size - 2] == '\x7f' && field_.back() >= 3
                       ? expect(Stage::greeting, greeting_size - signature_size - 1)
                       : Found::garbage;
        case Stage::greeting:
            return field_.compare(1, 5, "NULL\0"sv) == 0 ? expect(Stage::flags, 1) : Found::garbage;
        case Stage::flags:
            flags_ = static_cast<std::uint8_t>(field_[0]);
            return flags_ <= (more_flag | long_flag | command_flag)
                       ? expect(Stage::size, (flags_ & long_flag) != 0 ? 8 : 1)
                       : Found::garbage;
        case Stage::size:
            return start_body();
        default:
            return end_body();
    }
}

ZmtpDecoder::Found ZmtpDecoder::start_body() {
    const std::uint64_t size = read_number(field_);
    if ((flags_ & command_flag) != 0) {
        return size == 0 || size > longest_zmtp_command ? Found::garbage : expect(Stage::body, size);
    }
    skipping_ = skipping_ || size > longest_message_ - message_size_ || parts_.size() == most_parts;
    message_size_ += skipping_ ? 0 : size;
    return expect(Stage::body, size);
}

ZmtpDecoder::Found ZmtpDecoder::end_body() {
    expect(Stage::flags, 1);
    if ((flags_ & command_flag) != 0) {
        return name_size() < field_.size() ? Found::command : Found::garbage;
    }
    if (skipping_) {
        parts_.clear();
    } else {
        parts_.push_back(Part::copy_of(field_));
    }
    if ((flags_ & more_flag) != 0) {
        return Found::nothing;
    }
    message_size_ = 0;
    return std::exchange(skipping_, false) ? Found::oversized : Found::message;
}

}  // namespace weir::transport::zeromq
