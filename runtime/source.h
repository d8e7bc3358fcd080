#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "core/checkpoint.h"
#include "runtime/holding_stage.h"

namespace weir::runtime {

/// A message that a source has taken whole, and whose sender waits for an answer.
struct TakenMessage {
    /// The source's own numbers for the sender's connection, and for the message.
    std::uint64_t session = 0;
    std::uint64_t id = 0;
    /// The stream of its frames, if it has any.
    std::optional<std::uint16_t> stream;
    /// From this message on, the session wants Source::report_written().
    bool wants_reports = false;
    /// It counts as written only once the frames of the sender's earlier sessions are.
    bool covers_earlier_sessions = false;
    /// It counts as written only once the sinks have synced.
    bool sync = false;
    /// Its sender is waiting, so the sinks should not hold back the frames before it.
    bool hurry = false;
};

/// Brings in frames that have their keys already, as those of other nodes do. A source reads messages and
/// answers their senders. The runtime does the rest: it drops resent frames, commits and publishes the
/// others, and says when a message may be acknowledged. A board's frames come through a driver instead.
///
/// No call may block for long, because the supervisor kills a device whose heartbeat stops.
class Source {
public:
    virtual ~Source() = default;

    /// The source's own state is committed with its frames. A successor gets restore() before any other call.
    virtual void save(Packer& state) const = 0;
    virtual void restore(Unpacker& state) = 0;

    /// The first and the last call of each round.
    virtual void begin_round(Instant time) = 0;
    virtual void end_round() = 0;

    /// Whether the stream should end now.
    virtual bool is_done() const = 0;
    /// Passes a burst of messages to the host, and returns whether there were any. A commit follows. It is
    /// also called after the stream has ended, and must then add no frames.
    virtual bool receive() = 0;

    /// The message's frames, and all before them, have completed on this node. Messages come in the order
    /// taken. Returns false if the session has ended.
    virtual bool acknowledge(const TakenMessage& message) = 0;
    /// The first `count` acknowledged messages of the session are written, or with `lost`, some never will
    /// be.
    virtual void report_written(std::uint64_t session, std::uint64_t count, bool lost) = 0;

    /// Whether a message waits for room in the pool.
    virtual bool is_blocked() const = 0;
    /// Whether every sender is paused or held back.
    virtual bool is_stalled(Instant time) const = 0;
    /// Updates the source's gauges.
    virtual void announce(Instant time) = 0;
    /// Returns until when to sleep.
    virtual Instant prepare_to_sleep(Instant time) = 0;
    virtual void command(const std::string& text) = 0;

    /// Asked once all frames have completed: whether the source's losses are known and counted. Until then,
    /// the devices behind it do not end.
    virtual bool settle_losses(Instant time) = 0;
    /// Called after that, between rounds, until it returns true.
    virtual bool finish(Instant time) = 0;
};

/// The frames of one message.
class ReceivedFrames {
public:
    struct Frame {
        ByteView bytes;
        WallTime arrival;
    };

    virtual ~ReceivedFrames() = default;

    virtual std::uint32_t longest() const = 0;
    /// Frames are asked for in rising order.
    virtual Frame at(std::uint32_t index) = 0;
};

/// What a source may ask of its process.
class SourceHost {
public:
    struct State {
        /// The end of the stream is committed.
        bool ended = false;
        /// The devices behind the source have been told that nothing more will come.
        bool sent_all = false;
        /// fail_run() has been called, or this node has lost frames.
        bool failed = false;
        /// How many messages wait for Source::acknowledge().
        std::size_t unacknowledged = 0;
    };

    virtual ~SourceHost() = default;

    virtual State state() const = 0;
    /// Whether any message waits for its acknowledgement or for its report.
    virtual bool owes_answers() const = 0;
    /// Stops the run, which ends with status 1 and this cause.
    virtual void fail_run(const std::string& cause) = 0;
    /// Gives the supervisor another node's assessment of its run, as encode_assessment() wrote it.
    virtual void pass_assessment(std::string_view text) = 0;

    /// Does nothing if the stream is known. Throws Error when there is no room, or its format cannot be read.
    virtual void add_stream(const transport::StreamInfo& info, std::uint64_t branch) = 0;
    virtual std::optional<std::uint16_t> find_stream(std::uint64_t id, std::uint64_t branch) const = 0;
    virtual const HeldStream& stream(std::uint16_t index) const = 0;

    /// The most bytes that a note may have; or a frame, or a packed batch.
    virtual ByteCount size_limit(bool of_note) const = 0;

    // These copy into the pool. They return false when it is full, and must then be called again later.

    /// Takes the frames of `batch` from `next` on, and advances `next`.
    virtual bool add_frames(std::uint16_t stream, const transport::Handle& batch, ReceivedFrames& frames,
                            std::uint32_t& next) = 0;
    virtual bool add_packed(std::uint16_t stream, const transport::Handle& batch, ByteView bytes) = 0;
    virtual bool add_note(std::uint16_t stream, const transport::Handle& note, ByteView bytes) = 0;

    /// Call it when all of a message has been added.
    virtual void end_message(const TakenMessage& message) = 0;
    virtual void end_session(std::uint64_t session) = 0;
};

/// A stream's id, names, format and branch, as they are kept and as they cross the network.
void pack_stream(Packer& out, const transport::StreamInfo& info, std::uint64_t branch);
std::pair<transport::StreamInfo, std::uint64_t> unpack_stream(Unpacker& in);

using SourceFactory = std::unique_ptr<Source> (*)(const DeviceContext& context, SourceHost& host);

/// For DeviceType::run: runs the process of the source that `make` makes.
void run_source(ProcessContext& process, SourceFactory make);

}  // namespace weir::runtime
