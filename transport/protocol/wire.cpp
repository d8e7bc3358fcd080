#include "transport/protocol/wire.h"

#include <algorithm>

#include "core/copy.h"
#include "transport/protocol/session_endpoint.h"

namespace weir::transport::protocol {
namespace {

constexpr std::uint8_t proxy_type = 0xff;
constexpr Duration shortest_heartbeat = 10ms;
constexpr Duration longest_heartbeat = 1h;
/// Replaces a part's size to say that the part is in the next frame.
constexpr std::uint32_t in_own_frame = UINT32_MAX;
/// Below malloc's mmap threshold.
constexpr std::size_t batch_size = 120 * kib;
/// A smaller batch is copied out, so that it does not pin a whole buffer.
constexpr std::size_t shared_batch_size = 16 * kib;
constexpr ByteCount most_attached = 256 * kib;

template <class T>
void put(std::string& to, const T& value) {
    to += bytes_text(bytes_of(value));
}

template <class T>
bool take(ByteView& from, T& value) {
    if (from.size() < sizeof value) {
        return false;
    }
    value = load<T>(from.data());
    from = from.subspan(sizeof value);
    return true;
}

bool take_text(ByteView& from, std::string& text, std::size_t longest) {
    std::uint32_t size = 0;
    if (!take(from, size) || size > std::min(longest, from.size())) {
        return false;
    }
    text = bytes_text(from.first(size));
    from = from.subspan(size);
    return true;
}

std::byte* put_word(std::byte* to, std::size_t word) {
    store(to, static_cast<std::uint32_t>(word));
    return to + sizeof(std::uint32_t);
}

std::byte* put_sized(std::byte* to, ByteView bytes) {
    return copy_bytes(bytes, put_word(to, bytes.size()));
}

bool is_type(std::uint8_t type) {
    return type <= static_cast<std::uint8_t>(SocketType::mux);
}

bool is_attached(const Part& part) {
    return part.size() >= zeromq::zero_copy_size;
}

}  // namespace

std::optional<WireHeader> read_header(ByteView frame) {
    WireHeader header;
    if (!take(frame, header) || header.magic != wire_magic || header.version != wire_version ||
        header.kind < WireKind::hello || header.kind > WireKind::farewell || header.source == 0) {
        return std::nullopt;
    }
    return header;
}

std::string header_fault(ByteView frame) {
    std::uint32_t magic = 0;
    std::uint8_t version = 0;
    if (!take(frame, magic) || magic != wire_magic || !take(frame, version)) {
        return "it does not speak `protocol: weir`";
    }
    if (version != wire_version) {
        return "it speaks version " + std::to_string(version) + " of the protocol, and this end version " +
               std::to_string(wire_version);
    }
    return "its header is damaged";
}

std::string wire_frame(const WireHeader& header, std::string_view body) {
    return std::string(bytes_text(bytes_of(header))).append(body);
}

std::string write_hello(const HelloBody& hello) {
    std::string body;
    put(body, hello.type ? static_cast<std::uint8_t>(*hello.type) : proxy_type);
    put(body, std::int64_t{hello.heartbeat.count()});
    put(body, static_cast<std::uint8_t>(hello.path.size()));
    return body.append(bytes_text(std::as_bytes(std::span(hello.path))));
}

std::optional<HelloBody> read_hello(ByteView body) {
    std::uint8_t type = 0;
    std::int64_t heartbeat = 0;
    std::uint8_t proxies = 0;
    if (!take(body, type) || !take(body, heartbeat) || !take(body, proxies) || proxies > most_proxies ||
        (!is_type(type) && type != proxy_type)) {
        return std::nullopt;
    }
    HelloBody hello{.heartbeat = std::clamp(Duration(heartbeat), shortest_heartbeat, longest_heartbeat)};
    if (type != proxy_type) {
        hello.type = static_cast<SocketType>(type);
    }
    hello.path.resize(proxies);
    for (std::uint64_t& proxy : hello.path) {
        if (!take(body, proxy)) {
            return std::nullopt;
        }
    }
    return hello;
}

std::string write_presence(const Presence& presence) {
    std::string body;
    put(body, presence.type);
    put(body, presence.capacity);
    for (const std::string* text : {&presence.name, &presence.group, &presence.advert}) {
        put(body, static_cast<std::uint32_t>(text->size()));
        body += *text;
    }
    return body;
}

bool read_presence(ByteView body, Presence& presence) {
    return take(body, presence.type) && is_type(static_cast<std::uint8_t>(presence.type)) &&
           take(body, presence.capacity) && take_text(body, presence.name, longest_name) &&
           !presence.name.empty() && take_text(body, presence.group, longest_name) &&
           take_text(body, presence.advert, longest_advert);
}

bool BatchWriter::add(std::string_view head, std::span<const Part> parts) {
    std::size_t size = (2 + parts.size()) * sizeof(std::uint32_t) + head.size();
    for (const Part& part : parts) {
        size += is_attached(part) ? 0 : part.size();
    }
    if (used_ + size > buffer_.size()) {
        if (!empty()) {
            return false;
        }
        buffer_ = Part::on_heap(std::max(batch_size, used_ + size));
    }
    std::byte* to = put_word(put_sized(&buffer_.writable()[used_], text_bytes(head)), parts.size());
    for (const Part& part : parts) {
        if (is_attached(part)) {
            to = put_word(to, in_own_frame);
            frames_.push_back(part.kept());
            attached_ += part.size();
        } else {
            to = put_sized(to, part.bytes());
        }
    }
    used_ += size;
    return true;
}

bool BatchWriter::is_full() const {
    return attached_ >= most_attached;
}

std::span<const Part> BatchWriter::finish(const WireHeader& header) {
    store(buffer_.writable().data(), header);
    frames_[0] = Part(buffer_.bytes().first(used_), used_ >= shared_batch_size ? buffer_.owner() : nullptr);
    return frames_;
}

void BatchWriter::clear() {
    if (frames_[0].owner() != nullptr) {
        buffer_ = {};
    }
    frames_.clear();
    frames_.emplace_back();
    used_ = sizeof(WireHeader);
    attached_ = 0;
}

BatchReader::BatchReader(std::span<const Part> frames)
    : owner_(frames[0].owner()),
      rest_(frames[0].bytes().subspan(sizeof(WireHeader))),
      attached_(frames.subspan(1)) {}

bool BatchReader::next(std::string& head, std::vector<Part>& parts) {
    parts.clear();
    std::uint32_t count = 0;
    if (!take_text(rest_, head, SIZE_MAX) || !take(rest_, count)) {
        return false;
    }
    for (std::uint32_t size = 0; count != 0 && take(rest_, size); --count) {
        if (size == in_own_frame && !attached_.empty()) {
            parts.push_back(attached_.front());
            attached_ = attached_.subspan(1);
        } else if (size <= rest_.size()) {
            parts.emplace_back(rest_.first(size), owner_);
            rest_ = rest_.subspan(size);
        } else {
            return false;
        }
    }
    return count == 0;
}

}  // namespace weir::transport::protocol
