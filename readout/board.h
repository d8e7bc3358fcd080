#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "core/counters.h"
#include "core/endpoint.h"
#include "core/fd.h"
#include "core/options/options.h"
#include "core/waiter.h"
#include "format/format.h"
#include "runtime/output/pool_plan.h"

namespace weir::readout {

/// A way to a board's registers. Calls may block for a bounded time, and throw Error when the board does not
/// answer. One thread uses it, which need not be the driver's.
class RegisterBus {
public:
    virtual ~RegisterBus() = default;

    /// `size` is the register's width in bytes.
    virtual std::uint64_t read(std::uint64_t address, unsigned size) = 0;
    virtual void write(std::uint64_t address, unsigned size, std::uint64_t value) = 0;
};

class ReadLog;

/// Some of a board's data, as its driver hands it over.
struct Piece {
    enum class Kind : std::uint8_t {
        /// Bytes of a stream, cut anywhere.
        bytes,
        /// Bytes of a stream, up to a short USB packet or a DMA end-of-packet. It may be empty.
        transfer_end,
        /// The end of a stream that another may follow, such as the next file. It has no data.
        stream_end,
        /// The board's data broke off here, and some may be lost. It has no data.
        interruption,
        /// One datagram, which must hold whole frames and nothing else.
        datagram,
        /// What arrived of a datagram that was cut short, and so is malformed.
        cut_datagram,
        /// One frame without its padding, as a recording holds it.
        frame,
        /// Bytes that a recording holds as skipped. They are counted and kept again, but not searched.
        skipped,
        /// Bytes that a recording holds behind a frame, and that were no loss. They are only kept.
        padding,
        /// A captured datagram that is not the board's, since nothing on its port fits the format.
        foreign_datagram,
        /// A recorded run was paused here, so the frames that it left out are not missing. It has no data.
        pause,
        /// The whole header with which a stream starts, as a recording holds it.
        header,
        /// An encoded format::Context of a recording, which the board did not send. Its `frame` is the number
        /// of frames that are absent between it and the next one.
        context,
    };

    ByteView data;
    WallTime arrival = 0;
    Kind kind = Kind::bytes;
    /// Where a datagram came from, if the driver knows. It matters only for Format::tells_senders_apart().
    IpAddress sender;
};

/// Where a driver puts its data. Use it only from the thread that calls the Board.
///
/// Data in the pool stays where it is, and data elsewhere is copied in. There are two ways to write straight
/// into the pool: room() for a call that returns with its data, and borrow() for one that finishes later.
class Intake {
public:
    virtual ~Intake() = default;

    /// The free rest of the slot being filled: at least `least` bytes, or none when the pool is full. `least`
    /// is at most BoardNeeds::room. It is valid until the next call of room() or deliver(), and a deliver()
    /// that has pieces in it has only such pieces, in rising order.
    virtual ByteSpan room(std::size_t least) = 0;

    /// A whole slot, aligned to a page, or none when the pool is full. It is the driver's until give_back().
    virtual ByteSpan borrow() = 0;
    /// The slot is used again once the frames that were delivered from it have completed.
    virtual void give_back(ByteSpan slot) = 0;

    /// Takes the pieces, in order. It never waits. When the pool is full, it sets the rest aside and is
    /// blocked(). For a board that cannot wait it drops datagrams instead, as `pool_full`.
    virtual void deliver(std::span<const Piece> pieces) = 0;
    /// While this holds, room() has nothing and deliver() only copies, so poll() should return soon. The
    /// board is polled again once all that was set aside has been taken.
    virtual bool blocked() const { return false; }

    /// Says that the pieces from here on follow `mark`. After a death, the successor's board is opened at
    /// some earlier mark, and the intake passes over what it has had already.
    virtual void mark(const runtime::DriverCursor& mark) = 0;

    /// Counts the board's data in units: a byte of a stream, a datagram, a frame, or a break in the stream.
    struct Progress {
        std::uint64_t delivered = 0;
        /// A successor starts with this many delivered, and needs the others again: see ReadLog.
        std::uint64_t committed = 0;
    };
    virtual Progress progress() const = 0;
    /// Commits all that was delivered, unless blocked(). Only the bytes of a stream that are no whole frame
    /// yet are left, and they lie just before room().
    virtual void publish() = 0;

    /// At most this many more frames will be taken.
    virtual std::uint64_t wanted() const = 0;

    /// For a driver that reuses buffers inside slots that it keeps: one that it delivered is free again once
    /// completed() has reached what numbered() was after that delivery.
    virtual std::uint64_t numbered() const = 0;
    virtual std::uint64_t completed() const = 0;

    /// The stream's header as of the last commit, for a successor's driver that finds frames itself.
    virtual ByteView stream_header() { return {}; }

    /// The whole pool, to map for DMA.
    virtual ByteSpan pool() const = 0;
    virtual std::size_t slot_size() const = 0;
};

/// A driver at work on one board. No call blocks for long: a readout whose heartbeat stops is killed.
class Board {
public:
    enum class Poll {
        /// It delivered something, and may have more.
        busy,
        /// It has nothing now. It is polled again when a watched descriptor is ready, or by deadline().
        idle,
        /// It needs room in the pool. It is polled again when frames have completed.
        full,
        /// It will never have more.
        ended,
    };

    virtual ~Board() = default;

    /// Every device of the node is ready: let the board send.
    virtual void start() {}
    /// Delivers what is there, up to about a slot. Throws Error when the board has failed for good.
    virtual Poll poll() = 0;
    virtual Instant deadline() const { return never; }
    /// The run is ending. poll() goes on until it says `ended`, which it does as soon as it has delivered
    /// what the host had already received.
    virtual void stop() = 0;
    /// It has not been polled for this long, as the run was paused.
    virtual void resume(Duration /*paused*/) {}

    /// Called when a stopped board has ended. Returns its connection, if the next run can go on reading
    /// there.
    virtual Fd release_connection() { return {}; }

    /// 0 while the board is away, and a new value each time that it has been picked up. Its registers are
    /// then set up anew.
    virtual std::uint64_t attachment() const { return 1; }
    /// The registers that only the driver can reach, as the `bus` map of the configuration names them; null
    /// if it has none or the board is away. The result stays safe to call after the board has gone, and then
    /// throws.
    virtual std::shared_ptr<RegisterBus> registers(const Value& /*bus*/) { return nullptr; }
};

/// What a readout gives its driver. All of it outlives the Board.
struct BoardContext {
    /// The readout's name.
    const std::string& device;
    /// The `driver` map, after its schema.
    const Value& options;
    const format::Format& format;
    Intake& intake;
    /// Its handlers must not call the intake: they only note that there is work for poll(). See BoardWatch.
    Waiter& waiter;
    NamedCounters& counters;
    /// What keeps the board from working, for the status; empty when nothing does.
    SharedText& trouble;
    /// Where to go on from, in a successor whose predecessor made marks.
    std::optional<runtime::DriverCursor> resume;
    /// Lets the run go on, but end with status 1 and this cause. Saying the same twice does no harm.
    std::function<void(const std::string& cause)> fail_run = [](const std::string&) {};
    /// An earlier process of this readout had the board. If it is away now, wait for it instead of failing.
    bool successor = false;
    /// For the counters of a driver that reads a channel. Null outside a node.
    ChannelTable* channels = nullptr;
    /// Has the node hold a descriptor open, for this readout's later processes and later runs. They find it
    /// in `kept`, which is otherwise -1, and must copy it while the board is being opened.
    std::function<void(int descriptor)> keep = [](int) {};
    int kept = -1;
    /// The same for a connection, which the node holds only until the board has ended. -1 lets it go.
    std::function<void(int descriptor)> keep_connection = [](int) {};
    /// Null outside a node.
    ReadLog* reads = nullptr;
    /// The connection that the last run has released, or -1. The driver copies it while the board is being
    /// opened, and delivers `inherited_bytes` before anything that it reads from there.
    int inherited = -1;
    ByteView inherited_bytes;
};

/// A driver's count of what a kept descriptor had received before the run.
inline constexpr std::string_view stale_counter = "stale_datagrams";

/// What a driver knows from its options, before any board is open.
struct BoardNeeds {
    /// Whether a full pool can hold the board back. If not, its datagrams are dropped and counted.
    bool can_wait = true;
    /// Whether a successor goes on exactly where its predecessor died. If not, a restart is an interruption.
    bool resumes = false;
    /// Whether one process can open the board again and again, so that the readout's process may outlive a
    /// run.
    bool reopens = false;
    /// Whether it gives a byte stream, for which `length: datagram` is an error.
    bool gives_stream = false;
    /// Whether that stream shows where transfers end. If not, `length: transfer` is an error too.
    bool ends_transfers = true;
    /// The longest frame or datagram that it is known to give, or 0.
    ByteCount longest = 0;
    /// The most that it asks of Intake::room().
    ByteCount room = 64 * kib;
    /// How many slots it wants to have borrowed at once.
    std::size_t borrowed_slots = 0;
    /// While the receivers keep up, this many bytes are sent on without waiting for more, so that their
    /// buffers come back while they are still in the cache.
    ByteCount prompt_bytes = UINT64_MAX;
    /// The format's description when the user gives none. Null is `raw`.
    Value format;
};

struct DriverDescription;

/// A kind of board. Each driver defines one, and drivers/drivers.cpp lists them.
struct DriverType {
    std::string_view name;
    std::string_view summary;
    /// The keys of `driver`, but for `type`.
    Schema schema;
    /// Checks what the schema cannot, and throws UsageError with the place. It touches no hardware.
    BoardNeeds (*needs)(const Value& options, const std::string& device) = nullptr;
    /// Throws Error with the cause and the cure.
    std::unique_ptr<Board> (*open)(const BoardContext& context) = nullptr;
    /// Whether the data comes from software or from files, and not from a live board.
    bool simulated = false;
    /// Whether a node may keep reading the board between runs.
    bool reads_between_runs = true;
    /// What it tells `weir doctor`, `list`, `init` and `--replay`. Optional: see driver_description.h.
    const DriverDescription* description = nullptr;
};

/// Ends a readout's sleep when a board's descriptor is ready, once for each arm(). A plain watch would keep
/// the readout spinning while the board has data and the pool has no room for it.
class BoardWatch {
public:
    /// It must go before the descriptor closes.
    BoardWatch(Waiter& waiter, int fd)
        : watch_(waiter.watch(
              fd, [this] { watch_.set_events(0); }, 0)) {}
    BoardWatch(const BoardWatch&) = delete;
    BoardWatch& operator=(const BoardWatch&) = delete;

    /// Call it before poll() returns `idle`.
    void arm(short events = POLLIN) { watch_.set_events(events); }

private:
    Waiter::Watch watch_;
};

}  // namespace weir::readout
