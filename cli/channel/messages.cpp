#include "cli/channel/messages.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "core/error.h"
#include "core/log.h"
#include "core/options/make_value.h"
#include "core/text.h"
#include "monitoring/summary.h"

namespace weir::cli {
namespace {

/// What a backslash and a letter stand for.
constexpr std::string_view escape_letters = "\\|nrt";
constexpr std::string_view escaped_bytes = "\\|\n\r\t";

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

/// The reverse of message_text(). Throws UsageError, which starts with `place`.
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

transport::Message message_of(std::string_view text, bool escaped, std::string_view place) {
    return escaped ? parse_message(text, place)
                   : transport::Message{.parts = {transport::Part::copy_of(text)}};
}

class Texts final : public MessageSource {
public:
    Texts(const std::vector<std::string>& texts, bool escaped) {
        for (const std::string& text : texts) {
            messages_.push_back(message_of(text, escaped, "--send"));
        }
    }

    std::optional<transport::Message> next() override {
        return ended() ? std::nullopt : std::optional(std::move(messages_[taken_++]));
    }
    bool ended() const override { return taken_ == messages_.size(); }

private:
    std::vector<transport::Message> messages_;
    std::size_t taken_ = 0;
};

class Lines final : public MessageSource {
public:
    Lines(Waiter& waiter, bool escaped, ByteCount max_message_size)
        : escaped_(escaped),
          max_message_size_(max_message_size),
          watch_(waiter.watch(
              STDIN_FILENO, [this] { read(); }, 0)) {}

    std::optional<transport::Message> next() override {
        const std::size_t end = std::min(text_.find('\n', std::max(start_, searched_)), text_.size());
        searched_ = end;
        if (end == text_.size() && (!closed_ || start_ >= end)) {
            // An escape takes up to four characters for a byte.
            if (!closed_ && (end - start_) / 4 > max_message_size_) {
                throw Error(fmt::format("standard input:{}: larger than max_message_size", number_ + 1));
            }
            watch_.set_events(closed_ ? 0 : POLLIN);
            return std::nullopt;
        }
        std::string_view line = std::string_view(text_).substr(start_, end - start_);
        start_ = end + 1;
        line.remove_suffix(line.ends_with('\r') ? 1 : 0);
        ++number_;
        return message_of(line, escaped_, escaped_ ? fmt::format("standard input:{}", number_) : "");
    }

    bool ended() const override { return closed_ && start_ >= text_.size(); }

private:
    void read() {
        // No more is read until all this has been sent.
        watch_.set_events(0);
        text_.erase(0, std::exchange(start_, 0));
        searched_ = text_.size();
        std::array<char, 64 * kib> bytes;
        const ssize_t got = ::read(STDIN_FILENO, bytes.data(), bytes.size());
        if (got < 0 && errno != EINTR && errno != EAGAIN) {
            throw_errno("cannot read standard input");
        }
        text_.append(bytes.data(), static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
        closed_ = got == 0;
    }

    bool escaped_;
    ByteCount max_message_size_;
    std::string text_;
    std::size_t start_ = 0;
    /// There is no line end between `start_` and this.
    std::size_t searched_ = 0;
    std::uint64_t number_ = 0;
    bool closed_ = false;
    Waiter::Watch watch_;
};

/// The messages of a message file that were `sent` or received; by default, those that went the way of its
/// first.
class Playback final : public MessageSource {
public:
    Playback(const std::string& path, std::optional<bool> sent, bool paced)
        : path_(path), reader_(path), sent_(sent), paced_(paced) {
        // A publisher's file starts with the subscriptions that it received.
        if (!sent_ && (reader_.identity().ends_with(".pub") || reader_.identity().ends_with(".xpub"))) {
            sent_ = true;
        }
    }

    std::optional<transport::Message> next() override {
        if (!held_ && !ended_) {
            advance();
        }
        if (!held_ || now() < due_) {
            return std::nullopt;
        }
        held_ = false;
        return std::move(record_.message);
    }

    bool ended() const override { return ended_; }
    Instant due() const override { return ended_ ? never : due_; }

private:
    void advance() {
        const WallTime before = record_.time;
        while (!held_ && reader_.next(record_)) {
            sent_ = sent_.value_or(record_.sent);
            held_ = record_.sent == *sent_;
        }
        ended_ = !held_;
        if (reader_.cut()) {
            log_warning("{}: it ends inside a message, which is left out", path_);
        }
        // The recording host's clock may have been set back.
        const WallTime gap = paced_ ? record_.time - std::min(before, record_.time) : 0;
        due_ = due_ == never ? now() : due_ + Duration(std::min<WallTime>(gap, Duration(8760h).count()));
    }

    std::string path_;
    transport::MessageFileReader reader_;
    std::optional<bool> sent_;
    bool paced_;
    transport::RecordedMessage record_;
    bool held_ = false;
    bool ended_ = false;
    Instant due_ = never;
};

/// The length of the printable character that `bytes` starts with, or 0.
std::size_t printable_length(std::string_view bytes) {
    const auto lead = static_cast<unsigned char>(bytes.front());
    if (lead < 0x80) {
        return lead >= ' ' && lead != 0x7f ? 1 : 0;
    }
    const std::string_view character = bytes.substr(0, static_cast<std::size_t>(std::countl_one(lead)));
    return is_utf8(character) && monitoring::without_controls(character) == character ? character.size() : 0;
}

void add_escaped(std::string& text, std::string_view bytes) {
    while (!bytes.empty()) {
        const std::size_t length = printable_length(bytes);
        if (const std::size_t named = escaped_bytes.find(bytes.front()); named != std::string_view::npos) {
            text += {'\\', escape_letters[named]};
        } else if (length != 0) {
            text += bytes.substr(0, length);
        } else {
            text += fmt::format("\\x{:02x}", static_cast<unsigned char>(bytes.front()));
        }
        bytes.remove_prefix(std::max<std::size_t>(length, 1));
    }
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
        parts.push(map_of({{"hex", fmt::format("{:02x}", fmt::join(part.bytes(), ""))}}));
    }
    return monitoring::without_controls(to_json(object));
}

std::unique_ptr<MessageSource> source_of(const Arguments& arguments, const transport::SocketConfig& config,
                                         Waiter& waiter) {
    using enum transport::SocketType;
    const transport::SocketType type = config.type;
    for (const std::string_view flag : {"--send", "--play"}) {
        if (arguments.has(flag) && !transport::can_send(type)) {
            throw UsageError(fmt::format("{}: a {} does not send", flag, to_text(type)));
        }
    }
    if (arguments.has("--echo") && type != rep && !transport::has_addressed_messages(type) && type != pair &&
        type != dealer) {
        throw UsageError("--echo is for a rep, a router, a mux, a pair or a dealer");
    }
    if (const std::optional<std::string> path = arguments.get("--play")) {
        const std::optional<std::string> way = arguments.get("--direction");
        if (way && way != "tx" && way != "rx") {
            throw UsageError(fmt::format("--direction: expected tx or rx, not {}", in_quotes(*way)));
        }
        return std::make_unique<Playback>(*path, way ? std::optional(way == "tx") : std::nullopt,
                                          !arguments.has("--at-once"));
    }
    if (arguments.has("--send") || arguments.has("--echo") || !transport::can_send(type)) {
        return std::make_unique<Texts>(arguments.all("--send"), arguments.has("--escaped"));
    }
    return std::make_unique<Lines>(waiter, arguments.has("--escaped"), config.max_message_size);
}

}  // namespace weir::cli
