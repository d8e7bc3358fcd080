#include "drivers/sim/feed.h"

namespace weir::sim {

bool Feed::pour(Intake& intake) {
    ByteCount bytes = 0;
    for (std::size_t turn = 0; turn < burst_pieces && bytes < burst_bytes; ++turn) {
        if (const std::optional<Piece> piece = next()) {
            deliver_piece(intake, *piece);
            bytes += piece->data.size();
        }
        if (ended() || intake.wanted() == 0) {
            break;
        }
    }
    return true;
}

void deliver_piece(Intake& intake, Piece piece) {
    if (piece.arrival == 0) {
        piece.arrival = wall_time();
    }
    intake.deliver({&piece, 1});
}

Piece::Kind kind_for(const Format& original, const Format& format) {
    switch (format.length()) {
        case Format::Length::datagram:
            return Piece::Kind::datagram;
        case Format::Length::transfer:
        case Format::Length::any:
            return Piece::Kind::frame;
        default:
            break;
    }
    for (const char* key : {"byte_order", "length", "stride", "trailer"}) {
        if (to_json(original.description()[key]) != to_json(format.description()[key])) {
            return Piece::Kind::bytes;
        }
    }
    return Piece::Kind::frame;
}

}  // namespace weir::sim
