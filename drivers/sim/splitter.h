#pragma once

#include <vector>

#include "drivers/sim/feed.h"
#include "format/framer.h"

namespace weir::drivers::sim {

/// The smallest thing that can be paced, or that a fault can befall.
struct Step {
    readout::Piece piece;
    /// How many frames the piece holds.
    std::size_t frames = 0;
};

/// Cuts a feed's pieces at its frames.
class Splitter {
public:
    enum class Mode {
        /// The data stays what it was: a datagram whole, and a stream as `bytes` that end with a frame.
        keep,
        /// Each frame becomes a `frame` piece of its own. What belongs to no frame stays what it was.
        frames,
    };

    struct Position {
        FeedPosition feed;
        /// How much of the piece there is done: bytes of a stream, or frames of a datagram.
        std::uint64_t done = 0;
        std::uint64_t framer = 0;
    };

    /// `feed` stands at `from.feed`, and outlives the splitter. `longest` is as for a Framer, and `header`
    /// is that of the stream at `from`.
    Splitter(Feed& feed, const format::Format& format, std::size_t longest, Mode mode, const Position& from,
             ByteView header = {});

    /// The next step, valid until the next call. Nothing means only "not yet", unless ended().
    std::optional<Step> next();
    bool ended() const { return feed_.ended() && held_.empty(); }
    Position position() const;

private:
    /// A piece of the feed that is not done with.
    struct Held {
        FeedPosition position;
        /// In the unit of Position::done.
        std::size_t size;
    };

    std::optional<Step> take(const readout::Piece& piece, const FeedPosition& position);
    Step next_of_datagram();
    std::optional<Step> next_of_stream();
    void advance(std::size_t amount);

    Feed& feed_;
    format::Framer framer_;
    Mode mode_;
    /// Frames end with transfers, whose pieces therefore pass as they are.
    bool by_transfer_;

    std::vector<Held> held_;
    /// How much of the first of `held_` is done.
    std::size_t done_;
    /// The last piece taken.
    readout::Piece piece_;
    std::vector<format::FrameSpan> frames_;

    /// The stream's bytes in `held_`, of which the last `unread_` are not done.
    std::vector<std::byte> stream_;
    std::size_t unread_ = 0;
    /// The framer can do nothing with those until more come.
    bool stuck_ = false;
    bool closing_ = false;
};

}  // namespace weir::drivers::sim
