#pragma once

#include <optional>
#include <string>

#include "transport/channel/message.h"

/// ZMTP 3.1 with the NULL mechanism (https://rfc.zeromq.org/spec/37/), as far as a publisher needs it.
namespace weir::transport::zeromq {

/// The greeting and the READY command of a socket of that type, such as "PUB".
std::string zmtp_opening(std::string_view type);
std::string zmtp_command(std::string_view name, std::string_view data);
/// The value of a property in the data of a READY command, or nothing. `name` is in lower case.
std::string_view zmtp_property(std::string_view data, std::string_view name);

class ZmtpEncoder {
public:
    /// The bytes of a message as pieces, none empty, which hold until the next call. Large parts are pieces
    /// of their own, and are not copied.
    std::span<const Part> encode(const Message& message);
    /// Lets go of the message's memory.
    void clear() { pieces_.clear(); }

private:
    std::string bytes_;
    std::vector<Part> pieces_;
};

/// Reads what one peer sends, from its greeting on.
class ZmtpDecoder {
public:
    enum class Found : std::uint8_t {
        /// It has used all the bytes.
        nothing,
        command,
        message,
        /// A message above the limit has been passed over.
        oversized,
        /// The bytes are not ZMTP 3 without security, so nothing more can be read.
        garbage,
    };

    explicit ZmtpDecoder(ByteCount longest_message) : longest_message_(longest_message) {}

    /// Takes bytes from the front of `input` until it has found something.
    Found decode(std::string_view& input);

    std::string_view command_name() const { return std::string_view(field_).substr(1, name_size()); }
    std::string_view command_data() const { return std::string_view(field_).substr(1 + name_size()); }
    std::vector<Part> take_message() { return std::exchange(parts_, {}); }

private:
    enum class Stage : std::uint8_t { signature, version, greeting, flags, size, body };

    std::size_t name_size() const { return static_cast<std::uint8_t>(field_[0]); }
    Found expect(Stage stage, std::uint64_t size);
    Found end_field();
    Found start_body();
    Found end_body();

    ByteCount longest_message_;
    Stage stage_ = Stage::signature;
    std::uint64_t missing_ = 1;
    std::string field_;
    bool field_is_stale_ = false;
    std::uint8_t flags_ = 0;
    std::vector<Part> parts_;
    ByteCount message_size_ = 0;
    bool skipping_ = false;
};

}  // namespace weir::transport::zeromq
