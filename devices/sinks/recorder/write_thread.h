#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "devices/sinks/recorder/file_series.h"
#include "runtime/sink.h"

namespace weir::devices {

/// Writes buffers in order on a thread of its own, and tries again for as long as the disk fails. All its
/// calls are for the device's thread, and none waits for the disk.
class WriteThread {
public:
    /// `buffers` is a ring: buffer n of the run is buffers[n % size]. All three outlive this object.
    /// With `may_refuse`, it does not wait for a disk that fails: see take_refusal().
    WriteThread(FileSeries& series, std::span<const WriteBuffer> buffers,
                const runtime::DeviceContext& context, bool may_refuse);
    /// Waits for the write that is under way, and leaves the rest to a successor.
    ~WriteThread();

    /// Hands over the next buffer, which must not change until written() has passed it.
    void submit();
    std::uint64_t submitted() const { return submitted_.load(std::memory_order_relaxed); }
    /// How many buffers are written and committed.
    std::uint64_t written() const { return written_.load(std::memory_order_acquire); }

    /// The distinct frames that are committed, also those of a buffer that is written in part.
    std::uint64_t held() const { return held_.load(std::memory_order_relaxed); }

    /// Tells the host of the files that were finished or harmed since the last call. Returns whether there
    /// were any.
    bool announce(runtime::SinkHost& host);

    /// Asks for a sync of all that is written, unless one has been asked for. Returns true once that is done.
    bool sync();

    /// Returns the committed keys if no directory takes the next buffer. All buffers that are submitted then
    /// count as written, and the caller must give back what is not among those keys.
    std::optional<runtime::HeldKeys> take_refusal();
    /// Whether it has refused buffers, and has written none since.
    bool in_doubt() const { return in_doubt_.load(std::memory_order_relaxed); }

    void add_assessment(const RunAssessment& assessment);

    /// No more buffers will come. Asks for all to be synced, so that any harm to the file is known.
    void settle();
    /// After this is true, one more announce() gives that harm.
    bool settled() const { return settled_.load(std::memory_order_acquire); }

    /// Asks for the last file to be closed, once all is written.
    void finish();
    /// After this is true, one more announce() gives every file.
    bool finished() const { return finished_.load(std::memory_order_acquire); }

private:
    void run();
    bool step();
    void pass_on(const std::vector<std::string>& closed);
    bool store_assessment();
    bool wind_up(bool finishing);
    bool has_buffer() const;
    void write_some();
    bool refuse();
    void fail(const std::exception& error);
    void recovered();

    FileSeries& series_;
    std::span<const WriteBuffer> buffers_;
    SharedText& trouble_;
    Counter& errors_;
    bool may_refuse_;

    Bell work_;
    /// Wakes the device's thread.
    Bell event_;
    Waiter::Watch watch_;
    std::atomic<std::uint64_t> submitted_{0};
    std::atomic<std::uint64_t> written_{0};
    std::atomic<std::uint64_t> held_{series_.held().count()};
    /// Only the device's thread leaves `idle` and `done`, and only the writing thread leaves `wanted`.
    enum class Sync : std::uint8_t { idle, wanted, done };
    std::atomic<Sync> sync_{Sync::idle};
    /// While it is set, the writing thread leaves the buffers and `written_` to the device's thread.
    std::atomic<bool> refusing_{false};
    std::atomic<bool> in_doubt_{false};
    std::atomic<bool> settling_{false};
    std::atomic<bool> settled_{false};
    std::atomic<bool> finishing_{false};
    std::atomic<bool> finished_{false};
    std::atomic<bool> stopping_{false};

    std::atomic<bool> has_news_{false};
    std::mutex news_mutex_;
    std::vector<std::string> closed_;
    std::vector<std::string> losses_;
    std::atomic<std::uint64_t> announced_{0};
    runtime::HeldKeys held_at_refusal_;
    /// Those that the series has yet to get.
    std::deque<RunAssessment> assessments_;
    std::atomic<bool> has_assessments_{false};

    // The writing thread's own.
    /// How much of the current buffer is committed.
    std::size_t offset_ = 0;
    /// Failures since the last success, and the messages that they gave.
    std::uint64_t failures_ = 0;
    std::vector<std::string> logged_;
    /// When to close the open file if the rest of the node has still not ended.
    Instant early_close_ = never;

    std::thread thread_;
};

}  // namespace weir::devices
