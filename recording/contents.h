#pragma once

#include "recording/chunk_file.h"

namespace weir::recording {

/// What a Recording shares with its cursors.
struct Recording::Contents {
    struct Stretch {
        Extent extent;
        std::size_t file;
    };

    void add_file(const std::string& path, bool listed);
    bool read_footer(ChunkFile& file, ByteCount offset, std::vector<Extent>& index);
    /// Reads a chunk of metadata about a stream, the run or the file. Other chunks are ignored.
    void learn(ChunkFile& file, const ChunkHead& head, ByteCount offset);
    void read_description(ChunkFile& file, const ChunkHead& head, ByteCount offset);
    void read_note(ChunkFile& file, const ChunkHead& head, ByteCount offset);
    void read_assessment(ChunkFile& file, const ChunkHead& head, ByteCount offset);
    /// Puts the streams from position `first` on into the order that Recording::streams() promises.
    void sort_streams(std::size_t first);
    /// Finds or adds the entry of a stream, and records that the latest file mentions it.
    RecordedStream& meet(std::uint64_t id);

    std::vector<FileState> states;
    std::vector<RecordedFile> files;
    std::vector<RecordedStream> streams;
    std::vector<std::string> absent;
    RunAssessments assessments;
    /// By stream id.
    std::map<std::uint64_t, std::vector<Stretch>> stretches;
    std::map<std::uint64_t, std::vector<Stretch>> unframed;
};

}  // namespace weir::recording
