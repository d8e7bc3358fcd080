#include "transport/channel/message_file.h"

#include <cbor.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <optional>

#include "core/error.h"

namespace weir::transport {
namespace {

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
    put_head(cbor_encode_array_start, header_fields);
    put_text(signature);
    put_head(cbor_encode_uint, file_version);
    put_text(identity);
    flush();
}

void MessageFileWriter::put_head(std::size_t (*encode)(std::uint64_t, unsigned char*, std::size_t),
                                 std::uint64_t value) {
    std::array<unsigned char, 9> head{};
    buffer_.append(reinterpret_cast<const char*>(head.data()), encode(value, head.data(), head.size()));
}

void MessageFileWriter::put_text(std::string_view text) {
    put_head(cbor_encode_string_start, text.size());
    buffer_ += text;
}

void MessageFileWriter::write(WallTime time, bool sent, const Message& message) {
    put_head(cbor_encode_array_start, record_fields);
    put_head(cbor_encode_uint, time);
    put_text(sent ? "tx" : "rx");
    put_head(cbor_encode_uint, sent ? 0 : message.publication);
    put_head(cbor_encode_array_start, message.parts.size());
    for (const Part& part : message.parts) {
        put_head(cbor_encode_bytestring_start, part.size());
        buffer_ += part.text();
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

struct MessageFileReader::Item {
    /// Nothing for the kinds that a message file does not have.
    std::optional<unsigned> type;
    /// An integer's value, or an array's length.
    std::uint64_t number = 0;
    std::string_view text;

    template <cbor_type Type, class Number>
    static void on_number(void* item, Number number) {
        *static_cast<Item*>(item) = {.type = Type, .number = number};
    }

    template <cbor_type Type>
    static void on_text(void* item, cbor_data data, std::size_t size) {
        *static_cast<Item*>(item) = {.type = Type, .text = {reinterpret_cast<const char*>(data), size}};
    }

    static cbor_callbacks callbacks() {
        cbor_callbacks all = cbor_empty_callbacks;
        all.uint8 = on_number<CBOR_TYPE_UINT>;
        all.uint16 = on_number<CBOR_TYPE_UINT>;
        all.uint32 = on_number<CBOR_TYPE_UINT>;
        all.uint64 = on_number<CBOR_TYPE_UINT>;
        all.array_start = on_number<CBOR_TYPE_ARRAY>;
        all.string = on_text<CBOR_TYPE_STRING>;
        all.byte_string = on_text<CBOR_TYPE_BYTESTRING>;
        return all;
    }
};

MessageFileReader::MessageFileReader(const std::string& path)
    : path_(path), fd_(::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (!fd_) {
        throw_errno("cannot open " + path);
    }
    try {
        const std::uint64_t fields = take(CBOR_TYPE_ARRAY).number;
        if (take(CBOR_TYPE_STRING).text != signature) {
            fail();
        }
        if (const std::uint64_t version = take(CBOR_TYPE_UINT).number; version != file_version) {
            throw Error(fmt::format("{}: a message file of version {}, and this weir reads version {}", path,
                                    version, file_version));
        }
        if (fields != header_fields) {
            fail();
        }
        identity_ = take(CBOR_TYPE_STRING).text;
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
        if (take(CBOR_TYPE_ARRAY).number != record_fields) {
            fail();
        }
        record.time = take(CBOR_TYPE_UINT).number;
        const std::string_view direction = take(CBOR_TYPE_STRING).text;
        record.sent = direction == "tx";
        if (!record.sent && direction != "rx") {
            fail();
        }
        record.message = {.publication = take(CBOR_TYPE_UINT).number};
        for (std::uint64_t left = take(CBOR_TYPE_ARRAY).number; left != 0; --left) {
            record.message.parts.push_back(Part::copy_of(take(CBOR_TYPE_BYTESTRING).text));
        }
        if (record.message.parts.empty()) {
            fail();
        }
    } catch (const EndOfFile&) {
        cut_ = true;
    }
    return !cut_;
}

MessageFileReader::Item MessageFileReader::take(unsigned type) {
    static const cbor_callbacks callbacks = Item::callbacks();
    for (;;) {
        Item item;
        const std::size_t left = buffer_.size() - position_;
        if (left != 0) {
            const auto* data = reinterpret_cast<cbor_data>(buffer_.data() + position_);
            const cbor_decoder_result result = cbor_stream_decode(data, left, &callbacks, &item);
            if (result.status != CBOR_DECODER_NEDATA) {
                // Some releases of the decoder let an absurd length wrap around.
                if (item.type != type || item.text.size() > left) {
                    fail();
                }
                position_ += result.read;
                return item;
            }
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
