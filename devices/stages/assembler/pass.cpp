#include "devices/stages/assembler/pass.h"

namespace weir::devices {

void Image::reset(Position at, std::uint32_t size, Instant time) {
    position = at;
    parts.clear();
    present.reset(size);
    highest = 0;
    opened = time;
    doubted = never;
    echoes = 0;
    conflicts = 0;
    convincing = false;
    stale = false;
}

ImagePart& Image::part(std::uint32_t index) {
    // Parts mostly come in order and without a hole.
    return index < parts.size() && parts[index].index == index
               ? parts[index]
               : *std::ranges::find(parts, index, &ImagePart::index);
}

ImagePart Image::remove(std::uint32_t index) {
    const ImagePart* const place = &part(index);
    const ImagePart removed = *place;
    parts.erase(parts.begin() + (place - parts.data()));
    present.remove(index);
    return removed;
}

Position Pass::position_of(std::uint64_t key, std::uint64_t last_key) const {
    if (!used) {
        return key;
    }
    const std::uint64_t ahead = (key - static_cast<std::uint64_t>(top)) & last_key;
    return top + ahead - (ahead > last_key / 2 + 1 ? Position{last_key} + 1 : 0);
}

void Pass::note_image(Position position) {
    top = used ? std::max(top, position) : position;
    bottom = used ? std::min(bottom, position) : position;
    used = true;
}

}  // namespace weir::devices
