#pragma once

#include <set>

#include "drivers/sim/file_feeds.h"

namespace weir::drivers::sim {

/// Plays a playlist's parts in turn, with a `stream_end` after each, and logs each of their warnings once.
class Replay final : public Feed {
public:
    /// With 0 `loops` it goes on for as long as a loop finds any data.
    Replay(std::vector<Track> parts, ReadSettings settings, std::uint64_t loops, const FeedPosition& from);

    std::optional<readout::Piece> next() override;
    bool pour(readout::Intake& intake) override;
    bool ended() const override { return !current_; }
    FeedPosition position() const override;

private:
    void open();
    /// Moves on to the next part, and returns the piece that stands between the two.
    readout::Piece advance();
    void warn(const Track& part, const std::vector<std::string>& warnings);

    std::vector<Track> parts_;
    ReadSettings settings_;
    std::uint64_t loops_;
    /// Where `current_` was opened.
    FeedPosition start_;
    std::unique_ptr<FileFeed> current_;
    std::set<std::string> warned_;
};

}  // namespace weir::drivers::sim
