#include "format/unframed.h"

#include "core/endpoint.h"

namespace weir::format {
namespace {

bool has_sound_borders(const UnframedPiece& piece) {
    if (piece.stored.size() != sizeof(DatagramBorders)) {
        return false;
    }
    const auto borders = load<DatagramBorders>(piece.stored.data());
    const std::uint64_t frames = std::uint64_t{borders.frames_each} * borders.datagrams;
    return frames != 0 && frames <= UINT64_MAX - piece.head.frame;
}

}  // namespace

void UnframedPiece::append_to(std::vector<std::byte>& bytes) const {
    if ((head.flags & UnframedHead::uniform) != 0) {
        bytes.insert(bytes.end(), head.length, stored.front());
    } else {
        bytes.insert(bytes.end(), stored.begin(), stored.end());
    }
}

std::optional<UnframedNote> decode_unframed(ByteView bytes) {
    UnframedNote note;
    if (bytes.size() <= sizeof note.index || bytes.size() > longest_unframed_note) {
        return std::nullopt;
    }
    note.index = load<std::uint64_t>(bytes.data());
    for (bytes = bytes.subspan(sizeof note.index); !bytes.empty();) {
        if (bytes.size() < sizeof(UnframedHead)) {
            return std::nullopt;
        }
        const auto head = load<UnframedHead>(bytes.data());
        bytes = bytes.subspan(sizeof head);
        if (head.length > longest_unframed_piece || head.stored_size() > bytes.size()) {
            return std::nullopt;
        }
        note.pieces.push_back({head, bytes.first(head.stored_size())});
        bytes = bytes.subspan(head.stored_size());
        const bool is_address =
            head.kind == UnframedKind::sender || head.kind == UnframedKind::malformed_sender;
        if ((head.kind == UnframedKind::borders && !has_sound_borders(note.pieces.back())) ||
            (is_address && head.stored_size() != sizeof(IpAddress))) {
            return std::nullopt;
        }
    }
    return note;
}

}  // namespace weir::format
