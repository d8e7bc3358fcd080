#pragma once

#include "devices/network/frame_wire.h"
#include "devices/network/senders.h"
#include "runtime/importer.h"

namespace weir::devices {

/// Checks the messages of other nodes, and passes their frames to an Importer.
class RemoteFrameWriter {
public:
    RemoteFrameWriter(const runtime::ProcessContext& process, runtime::Publisher& publisher,
                      runtime::Importer& importer, Senders& senders)
        : process_(process), publisher_(publisher), importer_(importer), senders_(senders) {}

    /// Starts on a message, which must stay as it is until resume() has returned true. Throws Error if it is
    /// malformed, having changed nothing.
    void begin(transport::PeerId peer, const transport::Message& message);
    const frame_wire::Head& head() const { return reader_->head(); }
    ByteView body() const { return reader_->body(); }
    /// Of a message with frames or a note.
    const transport::StreamInfo& stream() const { return importer_.stream(stream_).info; }
    /// The most bytes of it that must lie together, and how many may.
    ByteCount needs() const { return reader_->longest(); }
    ByteCount limit() const;

    /// Takes as much as there is room for, and returns whether it has taken all.
    bool resume();
    /// How many more frames `stop_after` allows.
    std::uint64_t wanted() const;

private:
    const runtime::ProcessContext& process_;
    runtime::Publisher& publisher_;
    runtime::Importer& importer_;
    Senders& senders_;

    std::optional<frame_wire::Reader> reader_;
    std::uint16_t stream_ = 0;
    /// The first frame of the message that has not been looked at.
    std::uint32_t next_ = 0;
};

}  // namespace weir::devices
