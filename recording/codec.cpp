#include "recording/codec.h"

#include <lz4.h>
#include <lz4hc.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>

#include "core/error.h"

namespace weir::recording {
namespace {

using PlainSize = std::uint32_t;

constexpr std::size_t longest_table = transport::max_handle_frames * longest_run_code;
/// Each further byte of a match's length adds at most 255.
constexpr ByteCount lz4_most_ratio = 255;
/// A block of four bytes can repeat one byte 128 Ki times.
constexpr ByteCount zstd_most_ratio = 32 * kib;
/// As in the lz4 program, lower levels are the fast compressor.
constexpr int lz4_first_high_level = 3;

const char* as_chars(ByteView bytes) {
    return bytes_text(bytes).data();
}

char* as_writable_chars(ByteSpan bytes) {
    return reinterpret_cast<char*>(bytes.data());
}

}  // namespace

BatchCompressor::BatchCompressor(Codec codec, int level, ByteCount usual_size)
    : codec_(codec), level_(level) {
    plain_.reserve(usual_size + longest_table);
    if (codec == Codec::lz4) {
        lz4_state_.resize(static_cast<std::size_t>(std::max(LZ4_sizeofState(), LZ4_sizeofStateHC())));
        return;
    }
    zstd_.reset(ZSTD_createCCtx(), ZSTD_freeCCtx);
    if (!zstd_) {
        throw Error("there is no memory for a zstd compressor");
    }
}

std::size_t BatchCompressor::load(const transport::Batch& batch) {
    std::size_t bytes = 0;
    longest_ = 0;
    for (std::uint32_t index = 0; index < batch.size(); ++index) {
        const auto length = static_cast<std::uint32_t>(batch.frame(index).size());
        bytes += length;
        longest_ = std::max(longest_, length);
    }
    plain_.resize(std::max(plain_.size(), bytes + longest_table));

    std::byte* next_frame = plain_.data();
    std::byte* next_row = plain_.data() + bytes;
    FrameRun before;
    FrameRun run;
    for (std::uint32_t index = 0; index < batch.size(); ++index) {
        const ByteView frame = batch.frame(index);
        next_frame = std::copy(frame.begin(), frame.end(), next_frame);
        if (index != 0 && frame.size() == run.length && batch.arrival(index) == run.arrival) {
            ++run.count;
            continue;
        }
        if (index != 0) {
            next_row += encode_run(next_row, run, before);
            before = run;
        }
        run = {batch.first() + index, 1, static_cast<std::uint32_t>(frame.size()), batch.arrival(index)};
    }
    next_row += encode_run(next_row, run, before);
    size_ = static_cast<std::size_t>(next_row - plain_.data());
    table_ = static_cast<std::uint32_t>(size_ - bytes);
    return size_;
}

std::size_t BatchCompressor::compress(ByteSpan out) {
    constexpr std::size_t prefix = sizeof(PackedHead) + sizeof(PlainSize);
    // A packed batch needs a chunk head of its own, while plain ones share theirs.
    constexpr std::size_t overhead = prefix + sizeof(ChunkHead);
    if (size_ <= overhead || size_ > largest_plain_body) {
        return 0;
    }
    const std::size_t size = encode(ByteView(plain_).first(size_), out.subspan(prefix, size_ - overhead));
    store(out.data(), PackedHead{table_});
    store(out.data() + sizeof(PackedHead), static_cast<PlainSize>(size_));
    return size == 0 ? 0 : prefix + size;
}

/// Returns 0 if `out` is too small.
std::size_t BatchCompressor::encode(ByteView plain, ByteSpan out) {
    if (codec_ == Codec::lz4) {
        // The fast compressor's last argument is an acceleration, whose minimum is 1.
        const bool high = level_ >= lz4_first_high_level;
        const auto compress = high ? LZ4_compress_HC_extStateHC : LZ4_compress_fast_extState;
        return static_cast<std::size_t>(compress(lz4_state_.data(), as_chars(plain), as_writable_chars(out),
                                                 static_cast<int>(plain.size()), static_cast<int>(out.size()),
                                                 high ? level_ : 1));
    }
    const std::size_t size =
        ZSTD_compressCCtx(zstd_.get(), out.data(), out.size(), plain.data(), plain.size(), level_);
    if (ZSTD_isError(size) == 0) {
        return size;
    }
    if (ZSTD_getErrorCode(size) != ZSTD_error_dstSize_tooSmall) {
        throw Error(std::string("zstd cannot compress: ") + ZSTD_getErrorName(size));
    }
    return 0;
}

bool knows_codec(const ChunkHead& head) {
    const Codec codec{head.codec};
    return codec == Codec::plain ||
           (head.kind == ChunkKind::frames && (codec == Codec::lz4 || codec == Codec::zstd));
}

ByteCount most_plain_size(const ChunkHead& head) {
    const Codec codec{head.codec};
    if (codec == Codec::plain || !knows_codec(head)) {
        return head.length;
    }
    return std::min(head.length * (codec == Codec::lz4 ? lz4_most_ratio : zstd_most_ratio),
                    largest_plain_body);
}

bool decompress_body(const ChunkHead& head, ByteView body, Bytes& plain) {
    if (body.size() < sizeof(PlainSize) || body.size() > LZ4_MAX_INPUT_SIZE) {
        return false;
    }
    const auto size = load<PlainSize>(body.data());
    const ByteView code = body.subspan(sizeof size);
    if (size == 0 || size > most_plain_size(head) ||
        size > ByteCount{head.frames} * head.longest + head.table) {
        return false;
    }
    if (Codec{head.codec} == Codec::lz4) {
        plain.resize(size);
        return LZ4_decompress_safe(as_chars(code), as_writable_chars(plain), static_cast<int>(code.size()),
                                   static_cast<int>(size)) == static_cast<int>(size);
    }
    const auto stated = ZSTD_getFrameContentSize(code.data(), code.size());
    if (stated != size && stated != ZSTD_CONTENTSIZE_UNKNOWN) {
        return false;
    }
    plain.resize(size);
    return ZSTD_decompress(plain.data(), size, code.data(), code.size()) == size;
}

}  // namespace weir::recording
