#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "format/context.h"
#include "recording/capture/frame_file.h"
#include "recording/reader.h"

// Reads the frames of one stream in the same way, whether they are in a recording, a capture or a raw file.

namespace weir::recording {

/// A source that a user has asked for. The address is empty if any will do.
struct WantedSource {
    std::vector<std::pair<std::string, std::uint64_t>> fields;
    std::string address;
};

/// What came to light while a stream was read. The damage of a recording's files is in Recording::faults().
struct InputFindings {
    /// Lines for the user. Each fault means that data is damaged, and so absent from what was read.
    std::vector<std::string> faults;
    std::vector<std::string> warnings;
    /// Only if the reader has found the frames itself.
    std::optional<FileCensus> census;
    format::Decoder::Undecoded undecoded;
};

/// Where the frames of one stream are, and which of them are wanted.
struct FrameInput {
    /// Null for a capture or a raw file.
    const Recording* recording = nullptr;
    std::size_t stream = 0;
    /// Of a capture or a raw file.
    std::string path;
    std::optional<std::uint16_t> udp_port;

    /// The device that made a recording's frames, or "capture", or "stream" for a raw file.
    std::string name;
    format::Format format;
    /// Whether `format` cuts the bytes into other frames than the recorded ones.
    bool is_reframed = false;

    /// With none, all are wanted. A source with a field or an address that the stream lacks matches nothing.
    std::vector<WantedSource> sources;
    std::uint64_t first_frame = 0;
    std::uint64_t last_frame = UINT64_MAX;
    /// Of a stream of tables: the readouts whose rows are wanted, or none for all.
    std::vector<std::string> readouts;

    /// From the last reading.
    InputFindings findings;

    /// Null for a capture or a raw file.
    const RecordedStream* recorded() const { return recording ? &recording->streams()[stream] : nullptr; }
    /// For messages: the path, or the name in quotes.
    std::string title() const;

    /// Gives a recording's stream another format. A `description` with nothing but keys that decode frames,
    /// such as `layout`, changes the recorded format. Throws UsageError.
    void replace_format(const Value& description);
};

/// Iterates over the frames of an input, whether they are wanted or not.
class InputCursor {
public:
    /// The cursor tells `decoder`, unless that is null, of the stream's header, state and gaps. The decoder
    /// must be given all frames, each before the next call of next(). Throws as FrameFile does.
    explicit InputCursor(FrameInput& input, format::StreamDecoder* decoder = nullptr);
    ~InputCursor();

    /// The next frames, or none at the end, valid until the next call.
    std::span<const RecordedFrame> next();

    /// These take a frame that next() has just returned. The sender is empty if it is not known.
    bool wants(const RecordedFrame& frame);
    IpAddress sender_of(const RecordedFrame& frame);

    /// The stream's header, if it may differ from that of the last frame that this was asked about. It is
    /// only for a cursor without a decoder, and valid until the next call.
    std::optional<ByteView> new_header(const RecordedFrame& frame);

    /// Sets the input's findings. Call it once, at the end.
    void finish();

    /// Where the frames come from.
    class Feed;

private:
    struct FieldTest {
        const format::Field* field;
        std::uint64_t value;
    };

    struct Alternative {
        std::vector<FieldTest> tests;
        std::string address;
    };

    const std::string& sender_text(const RecordedFrame& frame);

    FrameInput& input_;
    std::unique_ptr<Feed> feed_;
    std::vector<Alternative> alternatives_;
    /// The last sender that was asked for, and its text.
    IpAddress sender_;
    std::string sender_text_;
};

/// Passes each wanted frame to `visit`, and sets the input's findings.
void read_frames(FrameInput& input, const std::function<void(const RecordedFrame&)>& visit);

}  // namespace weir::recording
