#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "core/bytes.h"
#include "core/fd.h"

namespace weir::fuzz {

using Seeds = std::vector<std::string>;

/// A parser, with what must be true of it whatever it is given.
struct Target {
    std::string_view name;
    /// Returns for any input, unless that shows a fault.
    void (*run)(std::string_view input);
    /// Good inputs to start from.
    Seeds (*seeds)();
    /// How many inputs a short run tries.
    unsigned short_run = 1000;
};

extern const Target capture_target, decoder_target, description_target, framing_target, layout_target,
    link_receiver_target, link_sender_target, note_target, packets_target, pcapng_target, recording_target,
    table_target, wire_target;

std::span<const Target* const> targets();

/// Aborts unless the promise `holds`.
void require(bool holds, std::string_view promise);

/// Reads every byte, so that a sanitizer sees a view that is out of bounds.
void touch(ByteView bytes);

/// Exactly these bytes on the heap, so that a sanitizer sees any read outside them.
std::vector<std::byte> isolated(std::string_view bytes);

/// Hands out an input from its front. Past its end come zeros and empty pieces.
class Input {
public:
    explicit Input(std::string_view bytes) : rest_(bytes) {}

    bool empty() const { return rest_.empty(); }

    std::string_view take(std::size_t most) {
        const std::string_view front = rest_.substr(0, most);
        rest_.remove_prefix(front.size());
        return front;
    }

    template <class T>
    T take() {
        std::string bytes(take(sizeof(T)));
        bytes.resize(sizeof(T));
        return load<T>(text_bytes(bytes).data());
    }

    std::uint8_t byte() { return take<std::uint8_t>(); }
    /// What piece() wrote.
    std::string_view piece() { return take(take<std::uint16_t>()); }
    std::string_view rest() { return take(rest_.size()); }

private:
    std::string_view rest_;
};

/// The bytes of these values, for Input::take() to read back.
template <class... Values>
std::string raw(const Values&... values) {
    return (std::string(bytes_text(bytes_of(values))) + ...);
}

inline std::string piece(const std::string& bytes) {
    return raw(static_cast<std::uint16_t>(bytes.size())) + bytes;
}

/// A regular file that is only in memory, for readers that want a path.
class MemoryFile {
public:
    explicit MemoryFile(std::string_view content);

    std::string path() const { return "/proc/self/fd/" + std::to_string(fd_.get()); }

private:
    Fd fd_;
};

}  // namespace weir::fuzz
