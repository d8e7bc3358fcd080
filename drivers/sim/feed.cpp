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
    const auto differ_in = [&](const char* key) {
        return to_json(original.description()[key]) != to_json(format.description()[key]);
    };
    switch (format.length()) {
        case format::Format::Length::datagram:
            return readout::Piece::Kind::datagram;
        case format::Format::Length::transfer:
            return readout::Piece::Kind::frame;
        case format::Format::Length::any:
            return differ_in("stream_header") ? readout::Piece::Kind::bytes : readout::Piece::Kind::frame;
        case format::Format::Length::layout:
            if (differ_in("layout") || differ_in("header") || differ_in("payload")) {
                return readout::Piece::Kind::bytes;
            }
            break;
        default:
            break;
    }
    for (const char* key : {"byte_order", "length", "stride", "trailer", "stream_header"}) {
        if (differ_in(key)) {
            return readout::Piece::Kind::bytes;
        }
    }
    return readout::Piece::Kind::frame;
}

}  // namespace weir::drivers::sim
