#include "devices/network/remote_frame_writer.h"

#include <algorithm>

#include "format/unframed.h"

namespace weir::devices {

using frame_wire::Kind;

void RemoteFrameWriter::begin(transport::PeerId peer, const transport::Message& message) {
    const frame_wire::Head& head = reader_.emplace(message).head();
    const ByteView body = reader_->body();
    next_ = 0;
    if (Senders::concerns(head.kind)) {
        senders_.take(peer, head, bytes_text(body));
    } else if (!senders_.knows(peer)) {
        throw Error("its sender has not greeted");
    } else if (head.kind == Kind::stream) {
        Unpacker description(body);
        const auto [info, branch] = runtime::unpack_stream(description);
        importer_.add_stream(info, branch);
    } else {
        const std::optional<std::uint16_t> index = importer_.find_stream(head.stream, head.branch);
        if (!index) {
            throw Error("its stream has not been described");
        }
        stream_ = *index;
        if (reader_->shortest() < importer_.stream(stream_).format.header()) {
            throw Error("a frame is shorter than its format's header");
        }
        if (head.kind == Kind::note &&
            (head.length != 0 ? !format::decode_unframed(body) : !format::decode_note(body))) {
            throw Error("its note cannot be read");
        }
    }
}

ByteCount RemoteFrameWriter::limit() const {
    return head().kind == Kind::note ? process_.plan->table_size() / 2 : process_.plan->slot_size;
}

std::uint64_t RemoteFrameWriter::wanted() const {
    const std::uint64_t limit = process_.frame_limit.value_or(UINT64_MAX);
    return limit - std::min(limit, publisher_.totals().frames);
}

bool RemoteFrameWriter::resume() {
    const frame_wire::Head& head = reader_->head();
    if (head.kind == Kind::note) {
        return publisher_.add_passed_note(stream_,
                                          {.first = head.first,
                                           .arrival = head.arrival,
                                           .bytes = head.bytes,
                                           .length = head.length,
                                           .kind = transport::HandleKind::note},
                                          reader_->body());
    }
    if (head.count == 0) {
        return true;
    }
    const transport::Handle batch{.first = head.first,
                                  .floor = head.floor,
                                  .arrival = head.arrival,
                                  .count = head.count,
                                  .length = head.length,
                                  .stride = head.codec};
    if (head.kind != Kind::frames && (wanted() == 0 || !importer_.add_packed(stream_, batch, body()))) {
        return false;
    }
    while (head.kind == Kind::frames && next_ != head.count) {
        const std::uint32_t taken = importer_.add_frames(stream_, batch, *reader_, next_, wanted());
        if (taken == 0) {
            return false;
        }
        next_ += taken;
    }
    importer_.emitter().decided_below(stream_, head.floor);
    return true;
}

}  // namespace weir::devices
