#include "recording/writer.h"

#include <unistd.h>

#include <set>

#include "recording/block_file.h"
#include "recording/chunk_buffer.h"
#include "recording/footer.h"
#include "recording/paths.h"

namespace weir::recording {

void write_recording(const std::string& path, const RecordingOrigin& origin,
                     std::span<const transport::Batch> batches) {
    const std::uint32_t tag = random_tag();
    ChunkBuffer buffer(tag, usual_chunk_size);
    std::set<std::uint64_t> described;
    for (const transport::Batch& batch : batches) {
        if (described.insert(batch.stream().id).second) {
            buffer.add_stream(batch.stream());
        }
        if (batch.is_note()) {
            buffer.add_note(batch);
        }
        for (std::uint32_t done = 0; done < batch.size();) {
            done += buffer.add_frames(batch, done, batch.size() - done);
        }
    }

    const Bytes header = encode_header(origin, 0, tag);
    Catalog catalog;
    std::vector<Extent> index;
    for_each_chunk(buffer.seal(), [&](const ChunkHead& head, ByteView body, std::size_t offset) {
        catalog.learn(head, body);
        if (head.has_data()) {
            index_chunk(index, head, header.size() + offset);
        }
    });

    const std::string open_path = path + std::string(open_suffix);
    BlockFile file = BlockFile::create(open_path);
    try {
        file.append(header);
        file.append(buffer.seal());
        file.write(encode_footer(catalog, index, file.size(), tag));
        file.finish();
        publish_file(open_path, path);
    } catch (...) {
        ::unlink(open_path.c_str());
        throw;
    }
}

}  // namespace weir::recording
