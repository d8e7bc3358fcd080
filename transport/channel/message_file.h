#pragma once

#include <string>
#include <vector>

#include "core/clock.h"
#include "core/fd.h"
#include "transport/channel/cbor.h"
#include "transport/channel/message.h"

// A message file is a sequence of CBOR items, which docs/reference/layouts.md describes.

namespace weir::transport {

struct RecordedMessage {
    WallTime time = 0;
    /// Whether the socket sent it; otherwise it received it.
    bool sent = false;
    Message message;
};

/// Every failure throws Error.
class MessageFileWriter {
public:
    /// Never overwrites: if `path` exists, it takes the first free name of PATH.1, PATH.2 and so on.
    MessageFileWriter(const std::string& path, std::string_view identity);

    const std::string& path() const { return path_; }
    void write(WallTime time, bool sent, const Message& message);
    /// Hands what is buffered to the system. The destructor does not.
    void flush();
    /// The messages that are not in the file, or not whole.
    std::size_t unwritten() const { return ends_.size(); }

private:
    std::string path_;
    Fd fd_;
    std::string buffer_;
    /// Where each message ends in the buffer.
    std::vector<std::size_t> ends_;
};

/// Reads a file or a pipe. Throws Error for one that is no message file, or is damaged.
class MessageFileReader {
public:
    explicit MessageFileReader(const std::string& path);

    /// The identity of the socket that was recorded.
    const std::string& identity() const { return identity_; }
    /// Returns false after the last whole message.
    bool next(RecordedMessage& record);
    /// Whether the file ended inside a message.
    bool cut() const { return cut_; }

private:
    /// The next item, which must be of that kind. Its text is valid until the next call.
    CborItem take(CborItem::Kind kind);
    bool read_more();
    [[noreturn]] void fail() const;

    std::string path_;
    Fd fd_;
    std::string identity_;
    std::string buffer_;
    std::size_t position_ = 0;
    /// The offset in the file at which the buffer starts.
    ByteCount offset_ = 0;
    bool opened_ = false;
    bool cut_ = false;
};

}  // namespace weir::transport
