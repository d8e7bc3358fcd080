#pragma once

#include "readout/recording/chunk_file.h"

namespace weir {

/// What a Recording shares with its cursors.
struct Recording::Contents {
    struct Stretch {
        Extent extent;
        std::size_t file;
    };

    void add_file(const std::string& path);
    bool read_footer(ChunkFile& file, ByteCount offset, std::vector<Extent>& index);
    void read_description(ChunkFile& file, const ChunkHead& head, ByteCount offset);
    /// The entry of a stream that the latest file tells of.
    RecordedStream& meet(std::uint64_t id);

    std::vector<FileState> states;
    std::vector<RecordedFile> files;
    std::vector<RecordedStream> streams;
    std::vector<std::string> absent;
    /// By stream id.
    std::map<std::uint64_t, std::vector<Stretch>> stretches;
};

}  // namespace weir
