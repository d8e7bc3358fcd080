#pragma once

#include <memory>

#include "recording/layout.h"

// Compressed frame chunks, as docs/recording-format.md gives them.

struct ZSTD_CCtx_s;

namespace weir::recording {

/// The values of ChunkHead::codec.
enum class Codec : std::uint16_t { plain = 0, lz4 = 1, zstd = 2 };

/// No compressed chunk stands for more: the largest frame, and a table.
inline constexpr ByteCount largest_plain_body = gib + mib;

/// The bytes of a packed batch are this, and then the body of its chunk.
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

    /// Lays out the plain body of `batch`, and returns the room that compress() needs.
    std::size_t load(const transport::Batch& batch);
    /// The length of the longest frame that was loaded.
    std::uint32_t longest() const { return longest_; }
    /// Returns the size of the packed batch in `out`, or 0 if it would take no less room than the plain one.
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

/// The most that the chunk's plain body can hold, going only by its codec and by its length in the file.
ByteCount most_plain_size(const ChunkHead& head);

/// Replaces `plain` with what the body of a compressed chunk stands for. Returns false if it is not what the
/// head and its own first bytes say.
bool decompress_body(const ChunkHead& head, ByteView body, Bytes& plain);

}  // namespace weir::recording
