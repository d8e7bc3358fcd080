#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <vector>

#include "core/options/yaml.h"
#include "format/framer.h"
#include "readout/board.h"

namespace weir::test {

using namespace format;
using namespace runtime;
using namespace readout;

/// Keeps all that a driver gives, frames it as a readout would, and fails the test where the driver breaks
/// the Intake's contract. Frames complete at once.
class FakeIntake final : public Intake {
public:
    struct Got {
        Piece::Kind kind;
        std::string data;
        WallTime arrival;
    };

    struct Marked {
        DriverCursor mark;
        /// How many pieces came before it.
        std::size_t pieces;
    };

    FakeIntake(const Format& format, const BoardNeeds& needs)
        : most_room_(needs.room),
          slot_size_(round_up(needs.room + std::max(needs.longest, 128 * kib), page_size)),
          memory_((needs.borrowed_slots + 1) * slot_size_ + page_size),
          framer_(format, slot_size_ - needs.room) {
        const auto address = reinterpret_cast<std::uintptr_t>(memory_.data());
        pool_ = ByteSpan(memory_).subspan(round_up(address, page_size) - address, memory_.size() - page_size);
        for (std::size_t slot = 1; slot <= needs.borrowed_slots; ++slot) {
            lendable_.push_back(pool_.subspan(slot * slot_size_, slot_size_));
        }
    }

    ByteSpan room(std::size_t least) override {
        EXPECT_LE(least, most_room_);
        return full ? ByteSpan() : pool_.first(std::clamp(room_size, least, slot_size_));
    }

    ByteSpan borrow() override {
        if (full || lendable_.empty()) {
            return {};
        }
        const ByteSpan slot = lendable_.back();
        lendable_.pop_back();
        return slot;
    }

    void give_back(ByteSpan slot) override { lendable_.push_back(slot); }

    void deliver(std::span<const Piece> given) override {
        for (const Piece& piece : given) {
            pieces.push_back({piece.kind, std::string(bytes_text(piece.data)), piece.arrival});
            take(piece);
        }
    }

    void mark(const DriverCursor& mark) override { marks.push_back({mark, pieces.size()}); }
    Progress progress() const override { return {}; }
    void publish() override {}
    std::uint64_t wanted() const override { return limit - frames.size(); }
    std::uint64_t numbered() const override { return frames.size(); }
    std::uint64_t completed() const override { return frames.size(); }
    ByteSpan pool() const override { return pool_; }
    std::size_t slot_size() const override { return slot_size_; }

    /// The pieces from `first` on, with the cuts between `bytes` pieces taken out.
    std::vector<std::pair<Piece::Kind, std::string>> joined(std::size_t first = 0) const {
        std::vector<std::pair<Piece::Kind, std::string>> result;
        for (const Got& got : std::span(pieces).subspan(first)) {
            if (result.empty() || got.kind != Piece::Kind::bytes || result.back().first != got.kind) {
                result.emplace_back(got.kind, "");
            }
            result.back().second += got.data;
        }
        return result;
    }

    // For the test to set.
    bool full = false;
    std::size_t room_size = SIZE_MAX;
    std::uint64_t limit = UINT64_MAX;

    std::vector<Got> pieces;
    std::vector<Marked> marks;
    std::vector<std::string> frames;
    std::uint64_t malformed = 0;
    std::uint64_t skipped_bytes = 0;
    std::uint64_t interruptions = 0;

private:
    void take(const Piece& piece) {
        using Kind = Piece::Kind;
        std::vector<FrameSpan> found;
        if (piece.kind == Kind::bytes || piece.kind == Kind::transfer_end) {
            stream_ += bytes_text(piece.data);
            scan(piece.kind == Kind::bytes ? Ending::open : Ending::transfer);
        } else if (piece.kind == Kind::stream_end || piece.kind == Kind::interruption) {
            interruptions += piece.kind == Kind::interruption ? 1 : 0;
            scan(Ending::closed);
        } else if (piece.kind == Kind::frame && framer_.is_frame(piece.data)) {
            keep(piece.data);
        } else if (piece.kind == Kind::datagram && framer_.split(piece.data, found)) {
            for (const FrameSpan& frame : found) {
                keep(piece.data.subspan(frame.offset, frame.length));
            }
        } else if (piece.kind == Kind::skipped) {
            skipped_bytes += piece.data.size();
        } else if (piece.kind != Kind::padding) {
            ++malformed;
        }
    }

    void scan(Ending ending) {
        std::vector<FrameSpan> found(stream_.size() + 1);
        const Framer::Scan result = framer_.scan(text_bytes(stream_), ending, found);
        for (const FrameSpan& frame : std::span(found).first(result.frames)) {
            keep(text_bytes(stream_).subspan(frame.offset, frame.length));
        }
        skipped_bytes += result.skipped;
        stream_.erase(0, result.consumed);
        if (result.has_header) {
            scan(ending);
        }
    }

    void keep(ByteView frame) {
        if (wanted() != 0) {
            frames.emplace_back(bytes_text(frame));
        }
    }

    std::size_t most_room_;
    std::size_t slot_size_;
    std::vector<std::byte> memory_;
    ByteSpan pool_;
    std::vector<ByteSpan> lendable_;
    Framer framer_;
    std::string stream_;
};

/// A driver opened on a FakeIntake, as a readout called "board" would open it.
struct BoardRig {
    /// Both texts are YAML. Without `format_text`, the driver's own format holds.
    BoardRig(const DriverType& driver, std::string_view options_text, std::string_view format_text = "",
             std::optional<DriverCursor> resume = {})
        : options(apply_schema(driver.schema, parse_yaml(options_text, "test.yaml"), "the driver", "/")),
          needs(driver.needs(options, device)),
          format(Format::parse(format_text.empty() ? needs.format : parse_yaml(format_text, "format.yaml"))),
          intake(format, needs),
          board(driver.open({device, options, format, intake, waiter, *counters, trouble, resume})) {
        board->start();
    }

    /// Polls until the board has nothing more to give at once.
    Board::Poll drain() const {
        Board::Poll result = Board::Poll::busy;
        while (result == Board::Poll::busy) {
            result = board->poll();
        }
        return result;
    }

    /// Polls, and waits as the board asks, until it has ended.
    FakeIntake& run() {
        while (drain() != Board::Poll::ended) {
            waiter.wait(board->deadline());
        }
        return intake;
    }

    std::uint64_t counter(std::string_view name) const { return counters->get(name, "").get(); }

    std::string device = "board";
    Value options;
    BoardNeeds needs;
    Format format;
    FakeIntake intake;
    Waiter waiter;
    std::unique_ptr<NamedCounters> counters = std::make_unique<NamedCounters>();
    SharedText trouble;
    std::unique_ptr<Board> board;
};

}  // namespace weir::test
