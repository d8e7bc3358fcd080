#include "recording/unframed_cursor.h"

namespace weir::recording {

UnframedCursor::UnframedCursor(const Recording& recording, std::size_t stream, std::uint64_t from)
    : contents_(*recording.contents_), stream_(recording.streams().at(stream).info.id), next_(from) {
    for (const auto& stretch : contents_.unframed[stream_]) {
        if (stretch.extent.last >= from) {
            queue_.emplace(stretch.extent.first, Input{.stretch = &stretch});
        }
    }
}

ChunkFile& UnframedCursor::open(std::size_t file) {
    if (!open_ || open_file_ != file) {
        open_.emplace(contents_.states[file]);
        open_file_ = file;
    }
    return *open_;
}

std::optional<format::UnframedNote> UnframedCursor::next() {
    while (!queue_.empty()) {
        const Input input = queue_.extract(queue_.begin()).mapped();
        ChunkFile& file = open(input.stretch->file);
        if (!input.head) {
            const Extent& row = input.stretch->extent;
            file.walk(row.begin, row.end, [&](const ChunkHead& head, ByteCount offset) {
                if (head.kind == ChunkKind::unframed && head.stream == stream_ && head.first != UINT64_MAX) {
                    queue_.emplace(head.first, Input{input.stretch, head, offset});
                }
            });
        } else if (input.head->first >= next_ && file.read_body(*input.head, input.offset, body_)) {
            if (std::optional<format::UnframedNote> note = format::decode_unframed(body_)) {
                next_ = input.head->first + 1;
                return note;
            }
            file.pass_over(input.offset, input.head->size(), "the pieces do not fit their chunk");
        }
    }
    return std::nullopt;
}

}  // namespace weir::recording
