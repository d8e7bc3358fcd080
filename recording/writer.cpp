#include "recording/writer.h"

#include <unistd.h>

#include <set>

#include "recording/paths.h"
#include "recording/recording_file.h"

namespace weir::recording {

void write_recording(const std::string& path, const RecordingOrigin& origin,
                     std::span<const transport::Batch> batches) {
    FileContents contents{random_tag()};
    ChunkBuffer buffer(contents.tag, usual_chunk_size);
    std::set<std::uint64_t> described;
    for (const transport::Batch& batch : batches) {
        if (described.insert(batch.stream().id).second) {
            buffer.add_stream(batch.stream());
        }
        buffer.add(batch);
    }

    const std::string open_path = path + std::string(open_suffix);
    RecordingFile file = RecordingFile::create(open_path, contents);
    try {
        file.append(encode_header(origin, 0, contents.tag));
        file.write_chunks(buffer.seal());
        file.finish();
        publish_file(open_path, path);
    } catch (...) {
        ::unlink(open_path.c_str());
        throw;
    }
}

}  // namespace weir::recording
