#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "devices/recorder/file_series.h"

namespace weir {

/// Writes parcels in order on a thread of its own, and tries again for as long as the disk fails. All its
/// calls are for the device's thread, and none waits for the disk.
class WriteThread {
public:
    /// `parcels` is a ring: parcel n of the run is parcels[n % size]. All three outlive this object.
    WriteThread(FileSeries& series, std::span<const Parcel> parcels, const DeviceContext& context);
    /// Waits for the write that is under way, and leaves the rest to a successor.
    ~WriteThread();

    /// Hands over the next parcel, which must not change until written() has passed it.
    void submit();
    std::uint64_t submitted() const { return submitted_.load(std::memory_order_relaxed); }
    /// How many parcels are written and committed.
    std::uint64_t written() const { return written_.load(std::memory_order_acquire); }

    /// The distinct frames that are committed, also those of a parcel that is written in part.
    std::uint64_t held() const { return held_.load(std::memory_order_relaxed); }

    /// Tells the host of the files that were finished or harmed since the last call. Returns whether there
    /// were any.
    bool announce(SinkHost& host);

    /// Asks for a sync of all that is written, unless one has been asked for. Returns true once that is done.
    bool sync();

    /// Asks for the last file to be closed, once all is written.
    void finish();
    /// After this is true, one more announce() gives every file.
    bool finished() const { return finished_.load(std::memory_order_acquire); }

private:
    void run();
    bool step();
    void pass_on(const std::vector<std::string>& closed);
    void write_some();
    void fail(const std::exception& error);
    void recovered();

    FileSeries& series_;
    std::span<const Parcel> parcels_;
    SharedText& trouble_;
    Counter& errors_;

    Bell work_;
    /// Wakes the device's thread.
    Bell news_;
    Waiter::Watch watch_;
    std::atomic<std::uint64_t> submitted_{0};
    std::atomic<std::uint64_t> written_{0};
    std::atomic<std::uint64_t> held_{series_.held().count()};
    /// Only the device's thread leaves `idle` and `done`, and only the writing thread leaves `wanted`.
    enum class Sync : std::uint8_t { idle, wanted, done };
    std::atomic<Sync> sync_{Sync::idle};
    std::atomic<bool> finishing_{false};
    std::atomic<bool> finished_{false};
    std::atomic<bool> stopping_{false};

    std::atomic<bool> has_news_{false};
    std::mutex news_mutex_;
    std::vector<std::string> closed_;
    std::vector<std::string> losses_;
    std::atomic<std::uint64_t> announced_{0};

    // The writing thread's own.
    /// How much of the current parcel is committed.
    std::size_t offset_ = 0;
    /// Failures since the last success, and the messages that they gave.
    std::uint64_t failures_ = 0;
    std::vector<std::string> logged_;

    std::thread thread_;
};

}  // namespace weir
