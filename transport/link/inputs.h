#pragma once

#include <optional>

#include "transport/link/link.h"
#include "transport/link/link_context.h"

namespace weir::transport {

/// All the incoming links of a device, read round-robin. One thread uses it.
class Inputs {
public:
    struct Delivery {
        LinkReceiver::Received received;
        Receipt receipt;
        EdgeIndex edge;
        /// In a deterministic run, the value of next_time() for this handle.
        Instant time;
    };

    /// `on_retire` is called for each origin whose handles no longer count, just before its pool closes.
    Inputs(const LinkContext& links, std::function<void(const Origin&)> on_retire);

    /// Replaces the edge's connection, if it had one.
    void connect(EdgeIndex edge, Fd socket, ConnectionId connection);
    /// Call it when the edge's sender has finished and will not restart.
    void end(EdgeIndex edge);

    /// While an edge is held, its handles stay unread and its sender counts as stalled. Not for a
    /// deterministic run.
    void hold(EdgeIndex edge, bool is_held) { input_of(edge).is_held = is_held; }

    /// Takes the next handle, or returns false. Its batch is valid until the next call.
    bool receive(Delivery& delivery);

    /// In a deterministic run, the recorded time of the next handle, or `never` until that handle is known.
    Instant next_time() const { return next_in_time().second; }

    /// Completes a ticket. Does nothing if its sender has disconnected since.
    void complete(const Receipt& receipt, std::span<const Outcome> outcomes);
    /// Here and below, `hits` are those in the frames that were delivered.
    void complete(const Receipt& receipt, Fate fate, std::uint32_t hits = 0);
    /// For a publishing gateway. Frames beyond the two drop counts are completed as delivered.
    void complete_with_drops(const Receipt& receipt, std::uint32_t queue_full, std::uint32_t no_subscriber,
                             std::uint32_t hits);
    /// The first `delivered` frames are delivered, and the others are Fate::returned.
    void give_back(const Receipt& receipt, std::uint32_t delivered, std::uint32_t hits);

    /// Makes the completions visible to the senders.
    void flush();

    /// The senders' combined state:
    /// - `draining` if every sender is draining and no handle is unread;
    /// - `starved` if any sender is starved;
    /// - `stalled` if no handle is unread, and every unfinished sender is stalled or restarting.
    LinkState state() const;
    bool all_ended() const;
    bool any_connected() const;
    /// Whether flush() must be called again soon, even without a wake-up.
    bool has_backlog() const;

    /// The caller must check has_handle() and state() after this call, before it waits.
    void prepare_to_sleep();
    bool has_handle() const;
    void wake_up();

    void update_gauges();

private:
    struct Input {
        EdgeIndex edge = 0;
        SocketCounters* counters = nullptr;
        std::optional<LinkReceiver> link;
        /// What Receipt::link holds for this connection.
        std::uint64_t id = 0;
        Waiter::Watch socket_watch;
        Waiter::Watch bell_watch;
        std::uint64_t open = 0;
        bool ended = false;
        bool is_held = false;
        /// The latest arrival time seen on this input.
        Instant time{};

        bool live() const { return static_cast<bool>(bell_watch); }
        bool is_read() const { return live() && !is_held; }
    };

    Input& input_of(EdgeIndex edge);
    Input* input_of(const Receipt& receipt);
    std::pair<std::size_t, Instant> next_in_time() const;
    bool receive_from(Input& input, Delivery& delivery);
    void read_socket(Input& input);
    void drop(Input& input);

    const LinkContext& links_;
    std::function<void(const Origin&)> on_retire_;
    std::vector<Input> inputs_;
    std::size_t turn_ = 0;
    unsigned taken_in_turn_ = 0;
};

}  // namespace weir::transport
