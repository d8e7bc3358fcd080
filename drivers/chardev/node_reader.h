#pragma once

#include <string>

#include "core/fd.h"
#include "readout/board.h"

namespace weir::drivers::chardev {

enum class NodeKind {
    /// A named pipe, read without blocking.
    fifo,
    /// A device that is only known to have a blocking read(), such as a Xillybus pipe.
    blocking,
    /// A card-to-host node of the XDMA driver.
    xdma,
};

struct OpenNode {
    Fd fd;
    NodeKind kind = NodeKind::fifo;
};

/// Opens `path` for reading. `kind` is what the key of that name says. Throws Error with cause and cure.
OpenNode open_node(const std::string& path, std::string_view kind);

/// Tracks whether the node can give data, and reports each change. Both kinds of reader use it.
class NodePresence {
public:
    explicit NodePresence(const readout::BoardContext& context);

    const std::string& path() const { return path_; }
    /// Whether the end of the file ends the stream.
    bool ends_at_eof() const { return ends_at_eof_; }
    std::uint64_t attachment() const { return attached_ ? attachments_.get() : 0; }

    /// Notes that the node can give data.
    void attach();
    /// Notes that the node cannot give data, and shows `trouble` as the reason.
    void detach(const std::string& trouble);

    void deliver(std::span<const readout::Piece> pieces);
    /// Marks a possible gap, unless no data has come since the last one.
    void interrupt();
    void end_stream();

    /// How long to wait before opening the node again. It grows until data comes.
    Duration next_pause();

private:
    static constexpr Duration first_pause = 20ms;

    const readout::BoardContext& context_;
    std::string path_;
    bool ends_at_eof_;
    Counter& attachments_;
    bool attached_ = false;
    bool flowing_ = false;
    Duration pause_ = first_pause;
    /// The last trouble that was logged, if no data has come since.
    std::string logged_;
};

/// Reads one open node. One thread uses it.
class NodeReader {
public:
    virtual ~NodeReader() = default;

    /// As Board::poll(). Nothing means that the node must be opened anew; the reader has said why.
    virtual std::optional<readout::Board::Poll> poll() = 0;
    virtual Instant deadline() const = 0;
    virtual void stop() = 0;
};

/// Makes the reader that suits the node's kind.
std::unique_ptr<NodeReader> make_reader(const readout::BoardContext& context, NodePresence& presence,
                                        OpenNode node);

}  // namespace weir::drivers::chardev
