#include "runtime/sender_marks.h"

#include <algorithm>

namespace weir::runtime {

void SenderMarks::acknowledged(std::uint64_t peer, const Condition& condition, Instant time) {
    const auto found = sessions_.find(peer);
    if (found == sessions_.end()) {
        return;
    }
    found->second.entries.push_back({condition, time});
    if (fresh_.empty() || fresh_.back() != peer) {
        fresh_.push_back(peer);
    }
}

bool SenderMarks::is_covered(Session& session) {
    const Entry& entry = session.entries.front();
    if (entry.condition.group && entry.acknowledged >= marks_.written_before(*entry.condition.group)) {
        return false;
    }
    if (!entry.condition.sync) {
        return true;
    }
    if (!session.sync_wanted) {
        sync_wanted_ = now();
        session.sync_wanted = sync_wanted_;
        marks_.ask_for_sync(sync_wanted_);
    }
    return marks_.synced() >= *session.sync_wanted;
}

bool SenderMarks::advance(std::uint64_t peer, Session& session, Source& source) {
    const std::uint64_t before = session.covered;
    Instant earliest = never;
    for (; !session.entries.empty() && is_covered(session); session.entries.pop_front()) {
        if (const Condition& condition = session.entries.front().condition; condition.group) {
            earliest = std::min(earliest, condition.received);
        }
        session.sync_wanted.reset();
        ++session.covered;
    }
    if (session.covered != before) {
        source.report_written(peer, session.covered, earliest < marks_.last_loss());
    }
    return session.covered != before;
}

bool SenderMarks::update(Instant time, Source& source) {
    bool moved = false;
    // Where the acknowledgement itself means that the frames are written, the mark travels with it.
    for (const std::uint64_t peer : fresh_) {
        if (const auto found = sessions_.find(peer); found != sessions_.end()) {
            moved |= advance(peer, found->second, source);
        }
    }
    fresh_.clear();
    if (time >= next_survey_) {
        next_survey_ = time + 1ms;
        for (auto& [peer, session] : sessions_) {
            moved |= advance(peer, session, source);
        }
    }
    return moved;
}

bool SenderMarks::is_waiting() const {
    return std::ranges::any_of(sessions_, [](const auto& each) { return !each.second.entries.empty(); });
}

}  // namespace weir::runtime
