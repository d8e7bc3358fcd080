#include "cli/channel/message_source.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "cli/channel/message_text.h"
#include "core/error.h"
#include "core/log.h"

namespace weir::cli {
namespace {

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

}  // namespace

std::unique_ptr<MessageSource> messages_from_texts(const std::vector<std::string>& texts, bool escaped) {
    return std::make_unique<Texts>(texts, escaped);
}

std::unique_ptr<MessageSource> messages_from_input(Waiter& waiter, bool escaped, ByteCount max_message_size) {
    return std::make_unique<Lines>(waiter, escaped, max_message_size);
}

std::unique_ptr<MessageSource> messages_from_file(const std::string& path, std::optional<bool> sent,
                                                  bool paced) {
    return std::make_unique<Playback>(path, sent, paced);
}

}  // namespace weir::cli
