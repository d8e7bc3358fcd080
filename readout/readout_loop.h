#pragma once

#include "readout/format_watch.h"
#include "readout/pool_intake.h"
#include "readout/read_log.h"
#include "runtime/device_loop.h"

namespace weir::readout {

/// Polls a board while its pool has room, and follows the starts, pauses and stops of the run.
class ReadoutLoop final : public runtime::DeviceLoop {
public:
    explicit ReadoutLoop(runtime::ProcessContext& process);

private:
    bool work(Instant time) override;
    bool finished(Instant time) override;
    void announce(Instant time) override;
    Instant prepare_to_sleep(Instant time) override;
    void wake_up() override { publisher_.outputs().wake_up(); }
    void connect(EdgeIndex edge, Fd socket, transport::ConnectionId connection) override;
    void end(EdgeIndex edge) override { publisher_.outputs().give_up(edge); }
    void command(const std::string& text) override;

    bool ended() const { return publisher_.ended(); }
    /// Lets the supervisor drop an earlier pool, once the driver has no need of it either.
    void release_pool(std::uint32_t generation);
    /// Whether the board must wait for room in the pool.
    bool is_held_back() const { return intake_.blocked() || last_poll_ == Board::Poll::full; }
    bool may_start_board(bool stop) const;
    // These return whether they had work.
    bool take_input();
    bool poll_board();
    bool end_stream();
    /// Leaves the connection to the board open for the next run, where that is safe.
    void pass_connection_on();
    /// Whether a pause must wait for a board that cannot, so that what came before the pause is stored.
    bool has_backlog();
    Counter& paused_frames();
    /// Returns whether the board is to be left alone.
    bool follow_pause(bool wanted);
    void warn_of_drops();

    const ReadoutPlan& plan_;
    ReadLog reads_;
    /// An earlier pool that only `reads_` still needs.
    std::optional<std::uint32_t> held_pool_;
    runtime::Publisher publisher_;
    PoolIntake intake_;
    /// What the last run has read from the connection that this one inherits.
    std::vector<std::byte> inherited_bytes_;
    BoardContext board_context_;
    std::unique_ptr<Board> board_;
    bool board_started_ = false;
    bool board_stopped_ = false;
    bool pause_wanted_ = false;
    Instant pause_due_ = never;
    Instant paused_since_ = never;
    Board::Poll last_poll_ = Board::Poll::idle;
    bool input_ended_ = false;
    bool warned_of_size_ = false;
    bool warned_of_pool_ = false;
    FormatWatch format_watch_{page_};
};

}  // namespace weir::readout
