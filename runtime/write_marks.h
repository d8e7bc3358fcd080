#pragma once

#include <array>
#include <atomic>
#include <span>
#include <string_view>
#include <vector>

#include "core/clock.h"
#include "core/topology.h"

namespace weir::runtime {

/// Tells a node's downlinks how far the frames that they have acknowledged have been written.
///
/// A frame that completes at a recorder is written. A *holder* completes frames sooner: it is a stage that
/// keeps them in memory, or an uplink whose receiver does. So each holder shows when it took the oldest frame
/// that is still unwritten, there or anywhere behind it. It shows this before it completes the frame. Frames
/// that completed before the earliest such time of all holders are therefore written. The times are on the
/// monotonic clock, which the processes of a node share.
///
/// The marks lie in memory that the supervisor keeps. Each device writes only its own, and the supervisor
/// writes those of a device that has ended for good. No call waits, so a reader polls.
class WriteMarks {
public:
    /// Holders keep a time for each group of sending nodes, so that a sender waits only for its own frames.
    /// Two nodes that fall into one group merely wait for each other.
    using Group = std::uint16_t;
    static constexpr Group groups = 256;
    static constexpr Group all_groups = groups;
    /// `node` is StreamInfo::node.
    static Group group_of(std::string_view node);

    /// How often a device looks at the marks while it waits for them.
    static constexpr Duration poll_interval = 5ms;

    static ByteCount memory_size(const Topology& topology);

    /// `memory` starts out zeroed.
    WriteMarks(ByteSpan memory, const Topology& topology, DeviceIndex self);

    // For a downlink or a holder, about the devices behind it.

    /// The frames of that group which completed before this time are written.
    Instant written_before(Group group) const;
    /// When a holder last gave up unwritten frames as lost; or the clock's start. Ask after written_before().
    Instant last_loss() const;
    /// Holders keep their marks only if a downlink in front of them has called this.
    void start_reading() { own().reads.store(1); }
    /// Asks the sinks to make all that they have written safe from a power cut.
    void ask_for_sync(Instant time) { own().sync_wanted.store(time); }
    /// The sinks have answered the requests up to this time.
    Instant synced() const;

    // For a holder or a sink, about itself.

    bool are_read() const;
    /// `never` if it has none.
    Instant unwritten_since(Group group) const;
    /// A stage shows each group, and also the earliest as `all_groups`. An uplink shows only that.
    void show_unwritten_since(Group group, Instant time);
    /// Call it before the lost frames leave unwritten_since().
    void show_loss(Instant time) { own().last_loss.store(time); }
    /// A stage is about to end. Whatever is left in its marks waits only for the holders behind it.
    void show_finished() { own().finished.store(now()); }
    /// The latest request of any downlink in front of it.
    Instant sync_wanted() const;
    Instant own_synced() const { return own().synced.load(); }
    void show_synced(Instant wanted) { own().synced.store(wanted); }

    // For holding stages, about a readout in front of them. Any of them may write this mark of the readout's.

    /// Its frames are to wait on their links until this time.
    Instant held_until(DeviceIndex readout) const { return marks_[readout].held_until.load(); }
    void hold_until(DeviceIndex readout, Instant time) { marks_[readout].held_until.store(time); }
    bool has_finished(DeviceIndex device) const { return marks_[device].finished.load() != Instant{}; }

    /// For the supervisor: the device has ended for good. If it had not finished, what it held is lost.
    void close();

private:
    struct DeviceMarks {
        /// By group. The clock's start stands for none, so that zeroed memory holds nothing.
        std::array<std::atomic<Instant>, groups + 1> unwritten_since;
        std::atomic<Instant> last_loss;
        std::atomic<Instant> sync_wanted;
        std::atomic<Instant> synced;
        /// The clock's start while it runs.
        std::atomic<Instant> finished;
        std::atomic<std::uint64_t> reads;
        std::atomic<Instant> held_until;
    };
    static_assert(sizeof(DeviceMarks) == 2104 && std::atomic<Instant>::is_always_lock_free);

    DeviceMarks& own() const { return marks_[self_]; }
    bool holds_from_finished() const;
    Instant read_unwritten(DeviceIndex device, Group group) const;

    const Topology& topology_;
    DeviceIndex self_;
    std::span<DeviceMarks> marks_;
    /// The holders and sinks at which its frames complete, and all those that they can reach.
    std::vector<DeviceIndex> nearest_;
    std::vector<DeviceIndex> behind_;
    std::vector<DeviceIndex> readouts_in_front_;
};

}  // namespace weir::runtime
