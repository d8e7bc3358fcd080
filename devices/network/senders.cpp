#include "devices/network/senders.h"

#include <algorithm>

#include "core/log.h"
#include "core/text.h"
#include "devices/network/network.h"

namespace weir::devices {
namespace {

using frame_wire::Kind;

constexpr std::size_t most_senders = 65536;

}  // namespace

bool Senders::Sender::is_in_doubt(Instant time) const {
    return is_missing() && time - parted < absence_grace;
}

bool Senders::concerns(Kind kind) {
    return kind == Kind::hello || kind >= Kind::hurry;
}

void Senders::greeted(transport::PeerId peer, const frame_wire::Head& head, std::string_view name) {
    if (senders_.size() == most_senders || !sessions_.emplace(peer, head.stream).second) {
        throw Error("it greets twice, or there have been too many senders");
    }
    const bool came_back = has_met(head.stream);
    Sender& sender = senders_[head.stream];
    sender.name = in_quotes(name.substr(0, 256));
    sender.unsettled = head.first == frame_wire::wants_marks;
    sender.stalled = false;
    sender.came_back = came_back;
    ++sender.sessions;
    log_info("sender {} has joined", sender.name);
}

void Senders::take(transport::PeerId peer, const frame_wire::Head& head, std::string_view body) {
    if (head.kind == Kind::hello) {
        greeted(peer, head, body);
        return;
    }
    if (!knows(peer)) {
        throw Error("its sender has not greeted");
    }
    Sender& sender = senders_[sessions_.at(peer)];
    if (head.kind == Kind::hurry && head.first != 0) {
        sender.stalled = head.first == frame_wire::stalls;
    } else if (head.kind == Kind::settled) {
        sender.unsettled = false;
    } else if (head.kind == Kind::end && !std::exchange(sender.ended, true)) {
        sender.cut_short = head.first == frame_wire::cut_short;
        if (sender.cut_short) {
            log_warning("sender {} has lost its supervisor, and has cut its run short", sender.name);
        }
    }
}

void Senders::parted(transport::PeerId peer, transport::DisconnectReason disconnect_reason, bool dismissed) {
    const auto session = sessions_.find(peer);
    if (session == sessions_.end()) {
        return;
    }
    Sender& sender = senders_[session->second];
    --sender.sessions;
    sender.parted = now();
    sender.unsettled = sender.unsettled && disconnect_reason != transport::DisconnectReason::left;
    sessions_.erase(session);
    if (!sender.ended && !dismissed) {
        log_warning("sender {} has been lost before the end of its run", sender.name);
    }
}

std::size_t Senders::ended() const {
    return static_cast<std::size_t>(
        std::ranges::count_if(senders_, [](const auto& each) { return each.second.ended; }));
}

bool Senders::all_ended() const {
    // With a number given, a sender that crashed and was started again is not waited for twice.
    const auto is_awaited = [this](const auto& each) {
        return !each.second.ended && (each.second.sessions != 0 || !expected_);
    };
    return std::ranges::none_of(senders_, is_awaited) && ended() >= expected_.value_or(1);
}

std::size_t Senders::lost(Instant time) const {
    return static_cast<std::size_t>(std::ranges::count_if(senders_, [time](const auto& each) {
        return each.second.cut_short || (each.second.is_missing() && !each.second.is_in_doubt(time));
    }));
}

bool Senders::any_in_doubt(Instant time) const {
    return std::ranges::any_of(senders_, [time](const auto& each) { return each.second.is_in_doubt(time); });
}

bool Senders::any_unsettled() const {
    return std::ranges::any_of(senders_,
                               [](const auto& each) { return each.second.ended && each.second.unsettled; });
}

bool Senders::all_stalled(Instant time) const {
    bool any = false;
    for (const auto& [id, sender] : senders_) {
        const bool runs = !sender.ended && sender.sessions != 0;
        if (runs && !sender.stalled) {
            return false;
        }
        any = any || runs || sender.is_in_doubt(time);
    }
    return any;
}

std::string Senders::trouble() const {
    for (const auto& [id, sender] : senders_) {
        if (sender.is_missing()) {
            return "the sender " + sender.name + " has gone without ending its run";
        }
    }
    return "";
}

void Senders::save(Packer& state) const {
    state.put(std::uint64_t{senders_.size()});
    for (const auto& [id, sender] : senders_) {
        state.put(id);
        state.put(sender.ended);
        state.put(sender.cut_short);
        state.put(sender.unsettled);
    }
}

void Senders::restore(Unpacker& state) {
    for (auto left = state.get<std::uint64_t>(); left != 0; --left) {
        Sender& sender = senders_[state.get<std::uint64_t>()];
        sender.ended = state.get<bool>();
        sender.cut_short = state.get<bool>();
        sender.unsettled = state.get<bool>();
    }
}

}  // namespace weir::devices
