#include <algorithm>

#include "recording/contents.h"

namespace weir::recording {

/// A merge that opens its inputs lazily. Extents, unread chunks and loaded chunks share one queue, ordered by
/// the lowest number that each may still yield. Only chunks whose numbers interleave are in memory together.
class FrameCursor::Merge {
public:
    Merge(Recording::Contents& contents, std::uint64_t stream, std::uint64_t from)
        : contents_(contents), stream_(stream), next_(from), start_(from) {
        for (const auto& stretch : contents.stretches[stream]) {
            if (stretch.extent.last >= from) {
                queue_.emplace(stretch.extent.first, Input{.stretch = &stretch});
            }
        }
    }

    std::span<const RecordedFrame> next(std::size_t most) {
        frames_.clear();
        while (frames_.empty() && most != 0 && !queue_.empty()) {
            auto node = queue_.extract(queue_.begin());
            Input& input = node.mapped();
            if (input.stretch != nullptr) {
                find_chunks(*input.stretch);
                continue;
            }
            if (input.runs.empty() && !read_chunk(input)) {
                continue;
            }
            give(input, queue_.empty() ? UINT64_MAX : queue_.begin()->first, most);
            if (input.run < input.runs.size()) {
                node.key() = std::max(next_, input.runs[input.run].first);
                queue_.insert(std::move(node));
            } else {
                // The frames point into the body, so it stays until the next chunk is read into it.
                spare_ = std::move(input.body);
            }
        }
        return frames_;
    }

private:
    /// An extent, or a chunk before or after it is read.
    struct Input {
        const Recording::Contents::Stretch* stretch = nullptr;
        std::size_t file = 0;
        ByteCount offset = 0;
        ChunkHead head;
        Bytes body;
        std::vector<FrameRun> runs;
        std::size_t run = 0;
    };

    ChunkFile& open(std::size_t file) {
        if (!open_ || open_file_ != file) {
            open_.emplace(contents_.states[file]);
            open_file_ = file;
        }
        return *open_;
    }

    void find_chunks(const Recording::Contents::Stretch& stretch) {
        ChunkFile& file = open(stretch.file);
        const Extent& row = stretch.extent;
        const auto enter = [&](const ChunkHead& head, ByteCount offset) {
            if (head.kind != ChunkKind::frames || head.stream != stream_) {
                return;
            }
            // The merge order and the callers' buffer sizes rely on the index.
            if (head.first < row.first || head.last > row.last || head.longest > row.longest) {
                file.pass_over(offset, head.size(), "the chunk does not agree with the index");
            } else if (head.last >= start_) {
                queue_.emplace(head.first, Input{.file = stretch.file, .offset = offset, .head = head});
            }
        };
        file.prefetch(row.begin, row.end);
        file.walk(row.begin, row.end, enter);
    }

    bool read_chunk(Input& input) {
        ChunkFile& file = open(input.file);
        if (!file.read_body(input.head, input.offset, spare_)) {
            return false;
        }
        if (!decode_runs(input.head, spare_, input.runs)) {
            file.pass_over(input.offset, input.head.size(), "the frame table does not fit its chunk");
            return false;
        }
        input.body = std::move(spare_);
        const auto by_number = [](const FrameRun& left, const FrameRun& right) {
            return left.first < right.first;
        };
        if (!std::is_sorted(input.runs.begin(), input.runs.end(), by_number)) {
            std::sort(input.runs.begin(), input.runs.end(), by_number);
        }
        return true;
    }

    /// Takes runs until one starts past `limit`, the lowest number that another input may have.
    void give(Input& input, std::uint64_t limit, std::size_t most) {
        for (; input.run < input.runs.size(); ++input.run) {
            const FrameRun& run = input.runs[input.run];
            if (run.first > std::max(limit, next_)) {
                return;
            }
            for (next_ = std::max(next_, run.first); next_ < run.end(); ++next_) {
                if (frames_.size() == most) {
                    return;
                }
                const std::byte* frame = input.body.data() + run.offset + (next_ - run.first) * run.length;
                frames_.push_back({next_, run.arrival, {frame, run.length}});
            }
        }
    }

    Recording::Contents& contents_;
    std::uint64_t stream_;
    /// Frames below this number have been given, or are not wanted.
    std::uint64_t next_;
    std::uint64_t start_;
    std::multimap<std::uint64_t, Input> queue_;
    std::optional<ChunkFile> open_;
    std::size_t open_file_ = 0;
    Bytes spare_;
    std::vector<RecordedFrame> frames_;
};

FrameCursor::FrameCursor(std::unique_ptr<Merge> merge) : merge_(std::move(merge)) {}
FrameCursor::FrameCursor(FrameCursor&&) noexcept = default;
FrameCursor& FrameCursor::operator=(FrameCursor&&) noexcept = default;
FrameCursor::~FrameCursor() = default;

std::span<const RecordedFrame> FrameCursor::next(std::size_t most) {
    return merge_->next(most);
}

FrameCursor Recording::frames(std::size_t stream, std::uint64_t from) const {
    return FrameCursor(std::make_unique<FrameCursor::Merge>(*contents_, streams().at(stream).info.id, from));
}

}  // namespace weir::recording
