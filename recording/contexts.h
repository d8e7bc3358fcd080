#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "format/context.h"
#include "recording/reader.h"

namespace weir::recording {

/// Iterates over one stream's contexts by rising frame. It must not outlive its Recording. Damaged chunks are
/// skipped and added to Recording::damage(). Its calls throw Error if a file has disappeared.
class ContextCursor {
public:
    /// `format` is the one that will decode the frames. Unless it is the recorded one, the contexts come
    /// without their state. No frame below `from` will be asked for.
    ContextCursor(const Recording& recording, std::size_t stream, const format::Format& format,
                  std::uint64_t from = 0);

    /// The last context at or before `frame`, or else the stream's first, or null. The numbers must not fall
    /// from one call to the next. The result is valid until the next call.
    const format::Context* latest(std::uint64_t frame);

    /// Gives the decoder the contexts that it needs for the frames up to `last`. Do not mix it with latest().
    void feed(format::StreamDecoder& decoder, std::uint64_t last);

    /// Takes the context that follows those given so far.
    std::optional<format::Context> next();

private:
    /// An extent, or one of the chunks that were found in it.
    struct Input {
        const Recording::Stretch* stretch = nullptr;
        std::optional<ChunkHead> head;
        ByteCount offset = 0;
    };

    std::optional<format::Context> read();

    CurrentFile file_;
    std::uint64_t stream_;
    bool keeps_state_;
    /// By the lowest `first` and `last` of a chunk that each may give.
    std::multimap<std::pair<std::uint64_t, std::uint64_t>, Input> queue_;
    Bytes body_;
    std::optional<format::Context> current_;
    std::optional<format::Context> ahead_;
};

/// The context chunks with which the file after the one at `path` must start, so that it can be decoded
/// alone. `index` and `tag` are that file's. For each stream it reads only the frames behind the last
/// context. Throws Error.
Bytes contexts_after(const std::string& path, std::span<const Extent> index, std::uint32_t tag);

}  // namespace weir::recording
