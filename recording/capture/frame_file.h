#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/losses.h"
#include "core/source_counts.h"
#include "format/framer.h"
#include "format/source_tracker.h"
#include "recording/capture/capture.h"
#include "recording/capture/input_file.h"
#include "recording/sent_bytes.h"

namespace weir::recording {

/// What a readout would find in a capture or a raw stream.
struct FileCensus {
    bool is_capture = false;
    bool is_damaged = false;
    std::uint64_t frames = 0;
    ByteCount bytes = 0;
    std::uint64_t malformed = 0;
    ByteCount skipped_bytes = 0;
    /// Their `device` is empty.
    std::vector<NamedSource> sources;
    PortCounts ports;
    /// The verdict of a run that replays the file. The `device` of its losses is empty.
    Assessment assessment;
    /// Lines for the user.
    std::vector<std::string> warnings;
};

/// Reads the frames of a capture or a raw stream, gzipped or not, and counts them as a readout would. It
/// can also frame anew what a recording's board sent.
///
///     FrameFile file(path, format, udp_port);
///     while (const FrameFile::Batch* batch = file.next()) { ... }
///     const FileCensus census = file.finish();
class FrameFile {
public:
    /// Frames with nothing but padding between them. There is at least one.
    struct Batch {
        std::vector<ByteView> frames;
        /// The position of the first among all the file's frames.
        std::uint64_t number = 0;
        /// Whether bytes were skipped, or one of the board's datagrams was malformed, since the last batch.
        bool follows_gap = false;
        /// Whether these are the first frames of a file or a connection.
        bool starts_stream = false;
        /// Of the datagram that holds the frames. A raw file has none of these.
        WallTime arrival = 0;
        IpAddress sender;
        std::uint16_t port = 0;
    };

    /// Throws Error if the file cannot be read, and UsageError if `format` or `udp_port` needs datagrams and
    /// the file is no capture.
    FrameFile(const std::string& path, const format::Format& format, std::optional<std::uint16_t> udp_port);

    /// Reads a recording's stream, which must outlive this. `header` is the stream's, for files that lack its
    /// start.
    FrameFile(const Recording& recording, std::size_t stream, const format::Format& format, ByteView header);

    bool is_capture() const { return capture_ != nullptr; }

    /// Returns nullptr at the end. The batch and its frames are valid until the next call.
    const Batch* next();

    /// The header with which a raw stream starts, once next() has been called. It is nothing if the format
    /// has no `stream_header`, or if none was found.
    const std::optional<std::vector<std::byte>>& stream_header() const { return stream_header_; }

    /// The counts of all that next() has returned. Call it once, after the last next().
    FileCensus finish();

private:
    /// What came on one port of a capture, or on several.
    struct Datagrams {
        std::uint64_t framed = 0;
        std::uint64_t malformed = 0;
        ByteCount malformed_bytes = 0;
    };

    FrameFile(std::string path, const format::Format& format);

    void read_datagram();
    void read_stream();
    void refill();
    void pass_border();
    /// Moves frames from `waiting_` into the batch, up to the next gap.
    void take_adjacent();
    Datagrams datagrams_of_board() const;
    void finish_capture();
    void finish_stream();
    void add_loss(const char* kind, std::uint64_t count, LossEffect effect = LossEffect::degraded);

    /// Names the input in warnings.
    std::string path_;
    format::Format format_;
    std::size_t longest_;
    format::Framer framer_;
    format::SourceTracker tracker_;
    FileCensus census_;
    Batch batch_;
    std::vector<format::FrameSpan> found_;
    bool ended_ = false;

    /// One of these three is set.
    std::unique_ptr<CaptureReader> capture_;
    std::unique_ptr<InputFile> stream_;
    std::unique_ptr<SentBytes> sent_;

    bool in_datagrams_ = false;
    std::map<std::uint16_t, Datagrams> ports_;

    std::optional<std::vector<std::byte>> stream_header_;
    std::vector<std::byte> buffer_;
    /// The part of `buffer_` that the framer has not consumed.
    ByteView rest_;
    bool needs_bytes_ = true;
    /// Whether `rest_` reaches the end of the file, or a border between stretches of a recording.
    bool is_closed_ = false;
    /// The bytes that the last scan consumed, and those of its frames that are in no batch yet.
    ByteView scanned_;
    std::span<const format::FrameSpan> waiting_;
    bool scan_skipped_ = false;
    /// Where in `scanned_` the next frame starts unless a gap comes first.
    std::size_t expected_ = 0;
};

/// Reads the whole file. Throws as FrameFile does.
FileCensus take_census(const std::string& path, const format::Format& format,
                       std::optional<std::uint16_t> udp_port);

}  // namespace weir::recording
