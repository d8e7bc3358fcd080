#include "target.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>

namespace weir::fuzz {

std::span<const Target* const> targets() {
    static constexpr std::array all = {
        &capture_target,       &decoder_target,     &description_target, &framing_target, &layout_target,
        &link_receiver_target, &link_sender_target, &note_target,        &packets_target, &pcapng_target,
        &recording_target,     &table_target,       &wire_target};
    return all;
}

void require(bool holds, std::string_view promise) {
    if (!holds) {
        std::fprintf(stderr, "broken promise: %s\n", std::string(promise).c_str());
        std::abort();
    }
}

void touch(ByteView bytes) {
    static std::vector<std::byte> copy;
    copy.assign(bytes.begin(), bytes.end());
}

std::vector<std::byte> isolated(std::string_view bytes) {
    return {text_bytes(bytes).begin(), text_bytes(bytes).end()};
}

MemoryFile::MemoryFile(std::string_view content) : fd_(::memfd_create("fuzz", MFD_CLOEXEC)) {
    require(::write(fd_.get(), content.data(), content.size()) == static_cast<ssize_t>(content.size()),
            "the input fits in memory");
}

}  // namespace weir::fuzz
