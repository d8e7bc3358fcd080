#include "transport/channel/message_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <optional>

#include "core/error.h"

namespace weir::transport {
namespace {

using Kind = CborItem::Kind;

constexpr std::string_view signature = "weir messages";
constexpr std::uint64_t file_version = 1;
constexpr std::size_t header_fields = 3;
constexpr std::size_t record_fields = 4;
constexpr std::size_t chunk = 64 * kib;

/// The file ends inside an item.
struct EndOfFile {};

}  // namespace

MessageFileWriter::MessageFileWriter(const std::string& path, std::string_view identity) {
    for (unsigned number = 0; !fd_; ++number) {
        path_ = number == 0 ? path : fmt::format("{}.{}", path, number);
        fd_.reset(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
        if (!fd_ && errno != EEXIST) {
            throw_errno("cannot create " + path_);
        }
    }
    put_cbor(buffer_, {Kind::list, header_fields});
    put_cbor(buffer_, {.kind = Kind::text, .text = signature});
    put_cbor(buffer_, {Kind::count, file_version});
    put_cbor(buffer_, {.kind = Kind::text, .text = identity});
    flush();
}

void MessageFileWriter::write(WallTime time, bool sent, const Message& message) {
    put_cbor(buffer_, {Kind::list, record_fields});
    put_cbor(buffer_, {Kind::count, time});
    put_cbor(buffer_, {.kind = Kind::text, .text = sent ? "tx" : "rx"});
    put_cbor(buffer_, {Kind::count, sent ? 0 : message.publication});
    put_cbor(buffer_, {Kind::list, message.parts.size()});
    for (const Part& part : message.parts) {
        put_cbor(buffer_, {.kind = Kind::bytes, .text = part.text()});
    }
    ends_.push_back(buffer_.size());
    if (buffer_.size() >= chunk) {
        flush();
    }
}

void MessageFileWriter::flush() {
    for (std::string_view rest = buffer_; !rest.empty();) {
        const ssize_t written = ::write(fd_.get(), rest.data(), rest.size());
        if (written >= 0) {
            rest.remove_prefix(static_cast<std::size_t>(written));
            std::erase_if(ends_,
                          [done = buffer_.size() - rest.size()](std::size_t end) { return end <= done; });
        } else if (errno != EINTR) {
            throw_errno("cannot write " + path_);
        }
    }
    buffer_.clear();
}

MessageFileReader::MessageFileReader(const std::string& path)
    : path_(path), fd_(::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (!fd_) {
        throw_errno("cannot open " + path);
    }
    try {
        const std::uint64_t fields = take(Kind::list).number;
        if (take(Kind::text).text != signature) {
            fail();
        }
        if (const std::uint64_t version = take(Kind::count).number; version != file_version) {
            throw Error(fmt::format("{}: a message file of version {}, and this weir reads version {}", path,
                                    version, file_version));
        }
        if (fields != header_fields) {
            fail();
        }
        identity_ = take(Kind::text).text;
    } catch (const EndOfFile&) {
        fail();
    }
    opened_ = true;
}

bool MessageFileReader::next(RecordedMessage& record) {
    if (cut_ || (position_ == buffer_.size() && !read_more())) {
        return false;
    }
    try {
        if (take(Kind::list).number != record_fields) {
            fail();
        }
        record.time = take(Kind::count).number;
        const std::string_view direction = take(Kind::text).text;
        record.sent = direction == "tx";
        if (!record.sent && direction != "rx") {
            fail();
        }
        record.message = {.publication = take(Kind::count).number};
        for (std::uint64_t left = take(Kind::list).number; left != 0; --left) {
            record.message.parts.push_back(Part::copy_of(take(Kind::bytes).text));
        }
        if (record.message.parts.empty()) {
            fail();
        }
    } catch (const EndOfFile&) {
        cut_ = true;
    }
    return !cut_;
}

CborItem MessageFileReader::take(Kind kind) {
    for (;;) {
        std::string_view rest = std::string_view(buffer_).substr(position_);
        if (const std::optional<CborItem> item = take_cbor(rest)) {
            if (item->kind != kind || item->indefinite) {
                fail();
            }
            position_ = buffer_.size() - rest.size();
            return *item;
        }
        if (!read_more()) {
            throw EndOfFile();
        }
    }
}

bool MessageFileReader::read_more() {
    offset_ += position_;
    buffer_.erase(0, std::exchange(position_, 0));
    const std::size_t held = buffer_.size();
    buffer_.resize(held + chunk);
    ssize_t got = 0;
    while ((got = ::read(fd_.get(), buffer_.data() + held, chunk)) < 0) {
        if (errno != EINTR) {
            throw_errno("cannot read " + path_);
        }
    }
    buffer_.resize(held + static_cast<std::size_t>(got));
    return got != 0;
}

void MessageFileReader::fail() const {
    throw Error(opened_ ? fmt::format("{}: damaged near byte {}", path_, offset_ + position_)
                        : path_ + ": not a message file");
}

}  // namespace weir::transport
