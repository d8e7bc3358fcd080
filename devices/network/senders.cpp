#include "devices/network/senders.h"

#include <algorithm>

#include "core/log.h"
#include "core/text.h"

namespace weir {
namespace {

constexpr std::size_t most_senders = 65536;

}  // namespace

void Senders::greeted(PeerId peer, std::uint64_t id, std::string name) {
    if (senders_.size() == most_senders || !sessions_.emplace(peer, id).second) {
        throw Error("it greets twice, or there have been too many senders");
    }
    Sender& sender = senders_[id];
    sender.name = in_quotes(name.substr(0, 256));
    ++sender.sessions;
    log_info("sender {} has joined", sender.name);
}

void Senders::ended(PeerId peer) {
    senders_[sessions_.at(peer)].ended = true;
}

void Senders::parted(PeerId peer, bool dismissed) {
    const auto session = sessions_.find(peer);
    if (session == sessions_.end()) {
        return;
    }
    Sender& sender = senders_[session->second];
    --sender.sessions;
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

std::string Senders::trouble() const {
    for (const auto& [id, sender] : senders_) {
        if (!sender.ended && sender.sessions == 0) {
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
    }
}

void Senders::restore(Unpacker& state) {
    for (auto left = state.get<std::uint64_t>(); left != 0; --left) {
        Sender& sender = senders_[state.get<std::uint64_t>()];
        sender.ended = state.get<bool>();
    }
}

}  // namespace weir
