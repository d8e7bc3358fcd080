#include "drivers/sim/feed.h"

namespace weir::drivers::sim {

bool Feed::pour(readout::Intake& intake) {
    ByteCount bytes = 0;
    for (std::size_t turn = 0; turn < burst_pieces && bytes < burst_bytes; ++turn) {
        if (const std::optional<readout::Piece> piece = next()) {
            deliver_piece(intake, *piece);
            bytes += piece->data.size();
        }
        if (ended() || intake.wanted() == 0 || intake.blocked()) {
            break;
        }
    }
    return true;
}

void deliver_piece(readout::Intake& intake, readout::Piece piece) {
    if (piece.arrival == 0) {
        piece.arrival = wall_time();
    }
    intake.deliver({&piece, 1});
}

readout::Piece::Kind kind_for(const format::Format& original, const format::Format& format) {
    switch (format.length()) {
        case format::Format::Length::datagram:
            return readout::Piece::Kind::datagram;
        case format::Format::Length::transfer:
        case format::Format::Length::any:
            return readout::Piece::Kind::frame;
        default:
            break;
    }
    for (const char* key : {"byte_order", "length", "stride", "trailer"}) {
        if (to_json(original.description()[key]) != to_json(format.description()[key])) {
            return readout::Piece::Kind::bytes;
        }
    }
    return readout::Piece::Kind::frame;
}

}  // namespace weir::drivers::sim
