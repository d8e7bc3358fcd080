#pragma once

#include <memory>

#include "recording/layout.h"

// Compressed frame chunks: see docs/reference/recording-format.md.

struct ZSTD_CCtx_s;

namespace weir::recording {

/// The values of ChunkHead::codec.
enum class Codec : std::uint16_t { plain = 0, lz4 = 1, zstd = 2 };

/// The largest decompressed body: the largest frame plus a table.
inline constexpr ByteCount largest_plain_body = gib + mib;

/// A packed batch consists of this head, followed by the body of its chunk.
struct PackedHead {
    /// For ChunkHead::table.
    std::uint32_t table;
};
static_assert(sizeof(PackedHead) == 4);

/// Turns batches into the bytes of packed batches. One thread uses it.
class BatchCompressor {
public:
    static constexpr int highest_level(Codec codec) { return codec == Codec::lz4 ? 12 : 19; }

    /// Its memory grows only for a batch of more than `usual_size` bytes.
    BatchCompressor(Codec codec, int level, ByteCount usual_size);

    /// Builds the uncompressed body of `batch`, and returns the room that compress() needs.
    std::size_t load(const transport::Batch& batch);
    /// The length of the longest frame that was loaded.
    std::uint32_t longest() const { return longest_; }
    /// Returns the size of the packed batch in `out`, or 0 if compression saves no space.
    std::size_t compress(ByteSpan out);

private:
    std::size_t encode(ByteView plain, ByteSpan out);

    Codec codec_;
    int level_;
    Bytes lz4_state_;
    std::shared_ptr<ZSTD_CCtx_s> zstd_;
    Bytes plain_;
    std::size_t size_ = 0;
    std::uint32_t table_ = 0;
    std::uint32_t longest_ = 0;
};

/// Whether this weir can read the chunk's body.
bool knows_codec(const ChunkHead& head);

/// An upper bound on the chunk's decompressed size, from its codec and stored length alone.
ByteCount most_plain_size(const ChunkHead& head);

/// Decompresses a chunk's body into `plain`. Returns false if the result disagrees with the head or with the
/// size at the start of the body.
bool decompress_body(const ChunkHead& head, ByteView body, Bytes& plain);

}  // namespace weir::recording
