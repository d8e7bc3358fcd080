#pragma once

#include "devices/network/frame_wire.h"
#include "devices/network/senders.h"
#include "runtime/held_keys.h"
#include "runtime/holding/emitter.h"
#include "runtime/holding/frame_store.h"

namespace weir::devices {

/// Puts what other nodes send into a publisher's pool, each key once, and commits the keys with the frames.
class RemoteFrameWriter {
public:
    /// Goes on from the publisher's last commit.
    RemoteFrameWriter(const runtime::ProcessContext& process, runtime::Publisher& publisher,
                      Senders& senders);

    /// Starts on a message, which must stay as it is until resume() has returned true. Throws Error if it is
    /// malformed, having changed nothing.
    void begin(transport::PeerId peer, const transport::Message& message);
    const frame_wire::Head& head() const { return reader_->head(); }
    ByteView body() const { return reader_->body(); }
    /// Of a message with frames or a note.
    const transport::StreamInfo& stream() const { return streams_.all()[stream_].info; }
    /// The most bytes of it that must lie together, and how many may.
    ByteCount needs() const { return reader_->longest(); }
    ByteCount limit() const;

    /// Takes as much as there is room for, and returns whether it has taken all.
    bool resume();
    /// How many more frames `stop_after` allows.
    std::uint64_t wanted() const;
    /// Between two messages, or if the rest of one is given up: publishes what has been taken.
    void commit();
    /// The same for the last time. Returns false when there is no room for that yet.
    bool commit_end();

    runtime::Emitter& emitter() { return emitter_; }

private:
    ByteSpan state_memory(std::uint64_t commit) const;
    runtime::BoardPlace write_state();
    bool take_frames();
    bool take_whole();

    const runtime::ProcessContext& process_;
    runtime::Publisher& publisher_;
    Senders& senders_;
    runtime::Emitter emitter_;
    runtime::StreamTable streams_;
    std::map<std::pair<std::uint64_t, std::uint64_t>, std::uint16_t> places_;
    runtime::HeldKeys held_;

    std::optional<frame_wire::Reader> reader_;
    std::uint16_t stream_ = 0;
    /// The first frame of the message that has not been looked at.
    std::uint32_t next_ = 0;
    std::vector<runtime::Verdict::Run> fresh_;
};

}  // namespace weir::devices
