#pragma once

#include <algorithm>
#include <map>
#include <string>

#include "core/checkpoint.h"
#include "core/containers.h"
#include "core/log.h"
#include "core/options/units.h"
#include "core/text.h"
#include "transport/protocol/reliable.h"

namespace weir::devices {

/// An uplink's account of the frames that its receivers have acknowledged and not yet written. Those frames
/// have left the pool, so they are lost if their receiver dies. The account outlives the uplink's process.
///
/// A receiver is one run of one downlink. It keeps its id from session to session, also when the downlink is
/// restarted. A receiver that sends no marks has no account here: its acknowledgements are final.
class ReceiverMarks {
public:
    /// `memory` starts out zeroed, and is kept for the next process.
    ReceiverMarks(ByteSpan memory, Duration grace, Duration limit)
        : checkpoint_(memory), grace_(grace), limit_(limit) {
        if (checkpoint_.commits() != 0) {
            accounts_ = Unpacker(checkpoint_.last()).get_list<Account>();
        }
        for (Account& account : accounts_) {
            account.absent_since = std::min(account.absent_since, now());
        }
    }

    /// The receiver with that id has answered `hello`, and will send marks in this session.
    void greeted(transport::PeerId peer, std::uint64_t id, const std::string& name) {
        const auto place =
            static_cast<std::size_t>(std::ranges::find(accounts_, id, &Account::id) - accounts_.begin());
        if (place == accounts_.size()) {
            accounts_.push_back({id});
        }
        // The session of a downlink's predecessor may not have timed out yet.
        std::erase_if(sessions_, [place](const auto& each) { return each.second.account == place; });
        Account& account = accounts_[place];
        account.absent_since = never;
        account.left = false;
        account.settled = false;
        Session& session = sessions_[peer] = {place, name};
        if (account.unwritten != 0) {
            // A mark that covers `hello` covers all of the earlier sessions.
            session.unwritten.push_back({1, account.unwritten, account.oldest});
        }
        changed_ = true;
    }

    bool sends_marks(transport::PeerId peer) const { return sessions_.contains(peer); }

    /// Call it for each acknowledgement, that of `hello` too. `asks_sync` is true for `end` and `sync`.
    void acknowledged(transport::PeerId peer, std::uint32_t frames, bool asks_sync) {
        const auto found = sessions_.find(peer);
        if (found == sessions_.end()) {
            return;
        }
        Session& session = found->second;
        ++session.acknowledgements;
        if (asks_sync) {
            ++session.syncs;
            session.last_sync = session.acknowledgements;
        }
        if (frames != 0) {
            session.unwritten.push_back({session.acknowledgements, frames, now()});
            accounts_[session.account].unwritten += frames;
            accounts_[session.account].oldest = session.unwritten.front().acknowledged;
            changed_ = true;
        }
    }

    void marked(transport::PeerId peer, const transport::WrittenMark& mark) {
        const auto found = sessions_.find(peer);
        if (found == sessions_.end()) {
            return;
        }
        Session& session = found->second;
        Account& account = accounts_[session.account];
        session.mark = std::max(session.mark, std::min(mark.acknowledgements, session.acknowledgements));
        Queue<Unwritten>& unwritten = session.unwritten;
        for (; !unwritten.empty() && unwritten.front().ordinal <= session.mark; unwritten.pop_front()) {
            account.unwritten -= unwritten.front().frames;
            account.failed = account.failed || mark.lost;
            reported_loss_ = reported_loss_ || mark.lost;
            changed_ = true;
            moved_ = true;
        }
        account.oldest = unwritten.empty() ? never : unwritten.front().acknowledged;
    }

    void parted(transport::PeerId peer, transport::DisconnectReason disconnect_reason) {
        const auto found = sessions_.find(peer);
        if (found == sessions_.end()) {
            return;
        }
        Account& account = accounts_[found->second.account];
        account.absent_since = now();
        account.left = disconnect_reason == transport::DisconnectReason::left;
        if (account.unwritten != 0) {
            log_warning("receiver {} has {} frames that it has not yet written",
                        in_quotes(found->second.name), count_text(account.unwritten));
        }
        sessions_.erase(found);
        changed_ = true;
    }

    /// The receiver has written and synced all, up to the end of the run.
    void settle(transport::PeerId peer) {
        accounts_[sessions_.at(peer).account].settled = true;
        changed_ = true;
    }

    /// Whether the receiver's mark covers that many messages which ask for a sync.
    bool has_synced(transport::PeerId peer, std::uint64_t requests) const {
        const Session& session = sessions_.at(peer);
        return session.syncs >= requests && session.mark >= session.last_sync;
    }

    bool is_settled(transport::PeerId peer) const { return accounts_[sessions_.at(peer).account].settled; }

    /// Keeps the account for a successor, if it has changed. Call it before the frames complete.
    void commit() {
        if (std::exchange(changed_, false)) {
            Packer record(checkpoint_.spare());
            record.put_list(accounts_);
            checkpoint_.commit(record.size());
        }
    }

    struct Totals {
        /// Unwritten frames at receivers that are connected, and at those that may yet come back.
        std::uint64_t held = 0;
        std::uint64_t awaited = 0;
        /// Unwritten frames at receivers that have left, or have been away for longer than the grace.
        std::uint64_t lost = 0;
        /// The part of `lost` that nobody waits for any more.
        std::uint64_t given_up = 0;
        /// The receivers that have reported a loss behind them.
        std::uint64_t failed_receivers = 0;
        /// Whether a receiver that may yet come back has not heard of the end.
        bool misses_receiver = false;
        /// When the oldest of the frames in `held` and `awaited` was acknowledged.
        Instant oldest = never;
    };

    Totals totals(Instant time) const {
        Totals totals;
        for (const Account& account : accounts_) {
            totals.failed_receivers += account.failed ? 1 : 0;
            if (account.absent_since == never) {
                totals.held += account.unwritten;
                totals.oldest = std::min(totals.oldest, account.oldest);
            } else if (account.left || time - account.absent_since >= limit_) {
                totals.lost += account.unwritten;
                totals.given_up += account.unwritten;
            } else {
                totals.awaited += account.unwritten;
                totals.lost += time - account.absent_since >= grace_ ? account.unwritten : 0;
                totals.misses_receiver = totals.misses_receiver || !account.settled;
                totals.oldest = std::min(totals.oldest, account.oldest);
            }
        }
        return totals;
    }

    /// Whether a mark has covered frames since the last call.
    bool take_movement() { return std::exchange(moved_, false); }
    /// Whether such a mark has told of a loss since the last call.
    bool take_reported_loss() { return std::exchange(reported_loss_, false); }

private:
    /// What is kept of a receiver.
    struct Account {
        std::uint64_t id = 0;
        std::uint64_t unwritten = 0;
        Instant oldest = never;
        /// `never` while it has a session.
        Instant absent_since = never;
        /// It has said goodbye, so it will not come back.
        bool left = false;
        bool settled = false;
        bool failed = false;
    };

    /// Frames of one acknowledgement, which is the session's `ordinal`, from 1.
    struct Unwritten {
        std::uint64_t ordinal = 0;
        std::uint64_t frames = 0;
        Instant acknowledged;
    };

    struct Session {
        std::size_t account = 0;
        std::string name;
        std::uint64_t acknowledgements = 0;
        std::uint64_t mark = 0;
        /// How many requests for a sync it has acknowledged, and the ordinal of the last.
        std::uint64_t syncs = 0;
        std::uint64_t last_sync = 0;
        Queue<Unwritten> unwritten;
    };

    Checkpoint checkpoint_;
    /// After this absence, a receiver's unwritten frames count as lost for as long as it stays away.
    Duration grace_;
    /// After this absence, nobody waits for the receiver any more.
    Duration limit_;
    std::vector<Account> accounts_;
    std::map<transport::PeerId, Session> sessions_;
    bool changed_ = false;
    bool moved_ = false;
    bool reported_loss_ = false;
};

}  // namespace weir::devices
