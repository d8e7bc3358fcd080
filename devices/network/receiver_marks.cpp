#include "devices/network/receiver_marks.h"

#include <algorithm>

#include "core/checkpoint.h"
#include "core/log.h"
#include "core/options/units.h"
#include "core/text.h"

namespace weir::devices {

ReceiverMarks::ReceiverMarks(ByteSpan memory, const InterruptibleWait& patience)
    : checkpoint_(memory), wait_(patience) {
    if (checkpoint_.commits() != 0) {
        accounts_ = Unpacker(checkpoint_.last()).get_list<Account>();
    }
    for (Account& account : accounts_) {
        account.absent_since = std::min(account.absent_since, now());
    }
}

void ReceiverMarks::greeted(transport::PeerId peer, std::uint64_t id, const std::string& name) {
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

void ReceiverMarks::acknowledged(transport::PeerId peer, std::uint32_t frames, bool asks_sync) {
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

void ReceiverMarks::marked(transport::PeerId peer, const transport::WrittenMark& mark) {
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

void ReceiverMarks::parted(transport::PeerId peer, transport::DisconnectReason disconnect_reason) {
    const auto found = sessions_.find(peer);
    if (found == sessions_.end()) {
        return;
    }
    Account& account = accounts_[found->second.account];
    account.absent_since = now();
    account.left = disconnect_reason == transport::DisconnectReason::left;
    if (account.unwritten != 0) {
        log_warning("receiver {} has {} frames that it has not yet written", in_quotes(found->second.name),
                    count_text(account.unwritten));
    }
    sessions_.erase(found);
    changed_ = true;
}

void ReceiverMarks::settle(transport::PeerId peer) {
    accounts_[sessions_.at(peer).account].settled = true;
    changed_ = true;
}

bool ReceiverMarks::has_synced(transport::PeerId peer, std::uint64_t requests) const {
    const Session& session = sessions_.at(peer);
    return session.syncs >= requests && session.mark >= session.last_sync;
}

bool ReceiverMarks::is_settled(transport::PeerId peer) const {
    return accounts_[sessions_.at(peer).account].settled;
}

void ReceiverMarks::commit() {
    if (std::exchange(changed_, false)) {
        Packer record(checkpoint_.spare());
        record.put_list(accounts_);
        checkpoint_.commit(record.size());
    }
}

ReceiverMarks::Totals ReceiverMarks::totals(Instant time) const {
    Totals totals;
    for (const Account& account : accounts_) {
        totals.failed_receivers += account.failed ? 1 : 0;
        if (account.absent_since == never) {
            totals.held += account.unwritten;
            totals.oldest = std::min(totals.oldest, account.oldest);
        } else if (account.left || time - account.absent_since >= wait_.limit) {
            totals.lost += account.unwritten;
            totals.given_up += account.unwritten;
        } else {
            totals.awaited += account.unwritten;
            totals.lost += time - account.absent_since >= wait_.grace ? account.unwritten : 0;
            totals.misses_receiver = totals.misses_receiver || !account.settled;
            totals.oldest = std::min(totals.oldest, account.oldest);
        }
    }
    return totals;
}

}  // namespace weir::devices
