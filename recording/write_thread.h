#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "core/waiter.h"
#include "recording/file_series.h"

namespace weir::recording {

/// Drives a FileSeries on a thread of its own. It decides when the series writes, syncs and closes, and tries
/// again for as long as the disk fails. All its calls are for the device's thread, and none waits for the
/// disk.
class WriteThread {
public:
    /// What the thread needs of its device. All of it outlives the thread.
    struct Owner {
        /// It is woken when there is something to recycle or to announce.
        Waiter& waiter;
        NamedCounters& counters;
        SharedText& trouble;
        /// announce() calls these.
        std::function<void(const std::string& cause)> on_loss;
        std::function<void(const std::string& path)> on_closed;
        /// If set, the thread does not wait for a disk that fails: see is_refusing().
        bool may_refuse = false;
    };

    WriteThread(FileSeries& series, ChunkQueue& queue, Owner owner);
    /// Waits for the write that is under way, and leaves the rest to a successor.
    ~WriteThread();

    /// Call it after ChunkQueue::submit().
    void wake() { work_.ring(); }

    /// Tells the owner of the files that were finished or harmed since the last call. Returns whether there
    /// were any.
    bool announce();

    /// Asks for a sync of all that is written, unless one has been asked for. Returns true once that is done.
    bool sync();

    /// Whether no directory takes the next buffer. The caller must then discard the queue, and call resume().
    bool is_refusing() const { return refusing_.load(std::memory_order_acquire); }
    void resume();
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
    ChunkQueue& queue_;
    Owner owner_;
    Counter& errors_;

    Bell work_;
    /// Wakes the device's thread.
    Bell event_;
    Waiter::Watch watch_;
    /// Only the device's thread leaves `idle` and `done`, and only the writing thread leaves `wanted`.
    enum class Sync : std::uint8_t { idle, wanted, done };
    std::atomic<Sync> sync_{Sync::idle};
    /// While it is set, the writing thread leaves the queue to the device's thread.
    std::atomic<bool> refusing_{false};
    std::atomic<bool> in_doubt_{false};
    std::atomic<bool> settling_{false};
    std::atomic<bool> settled_{false};
    std::atomic<bool> finishing_{false};
    std::atomic<bool> finished_{false};
    std::atomic<bool> stopping_{false};

    std::atomic<bool> has_reports_{false};
    std::mutex reports_mutex_;
    std::vector<std::string> closed_;
    std::vector<std::string> losses_;
    std::atomic<std::uint64_t> announced_{0};
    /// Those that the series has yet to get.
    std::deque<RunAssessment> assessments_;
    std::atomic<bool> has_assessments_{false};

    // The writing thread's own.
    /// Failures since the last success, and the messages that they gave.
    std::uint64_t failures_ = 0;
    std::vector<std::string> logged_;
    /// When to close the open file if the rest of the node has still not ended.
    Instant early_close_ = never;

    std::thread thread_;
};

}  // namespace weir::recording
