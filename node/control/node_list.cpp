#include "node/control/node_list.h"

#include <algorithm>
#include <future>
#include <utility>

#include "core/error.h"

namespace weir {
namespace {

constexpr std::uint64_t every_rank = UINT64_MAX;

/// Asks all of that rank at once, but for those that have failed. Returns whether none fails.
bool ask_rank(std::span<ListedNode> members, const Value& request, std::uint64_t rank) {
    std::vector<std::future<void>> calls;
    for (ListedNode& member : members) {
        if (member.status == 0 && (rank == every_rank || rank == member.rank)) {
            calls.push_back(std::async(std::launch::async, [&member, &request] {
                try {
                    member.result = member.address.ask(request);
                } catch (const Error& error) {
                    member.result = {};
                    member.error = error.what();
                    member.status = dynamic_cast<const UsageError*>(&error) != nullptr ? 2 : 1;
                }
            }));
        }
    }
    for (std::future<void>& call : calls) {
        call.get();
    }
    return std::ranges::all_of(members, [](const ListedNode& member) { return member.status == 0; });
}

/// Sets each one's rank, and returns a run number that is free on all.
std::uint64_t survey(std::span<ListedNode> members, bool must_be_idle) {
    ask_rank(members, request_to("describe"), every_rank);
    std::uint64_t next = 1;
    for (ListedNode& member : members) {
        const Value about = std::exchange(member.result, {});
        if (about.is_null()) {
            continue;
        }
        member.rank = about["rank"].as_count();
        next = std::max(next, about["next_run"].as_count());
        if (must_be_idle && about["state"].as_text() != "idle") {
            member.status = 1;
            member.error = "the node is " + about["state"].as_text();
        }
    }
    return next;
}

void stop_by_rank(std::span<ListedNode> members) {
    for (const std::uint64_t rank : {2, 1, 0}) {
        ask_rank(members, request_to("stop"), rank);
    }
}

}  // namespace

void ask_all(std::span<ListedNode> members, const Value& request) {
    ask_rank(members, request, every_rank);
}

void stop_in_order(std::span<ListedNode> members) {
    survey(members, false);
    stop_by_rank(members);
}

void start_in_order(std::span<ListedNode> members, Value request) {
    const std::uint64_t next = survey(members, true);
    if (!request.has("run")) {
        request.set("run", next);
    }
    bool well = std::ranges::all_of(members, [](const ListedNode& member) { return member.status == 0; });
    for (const std::uint64_t rank : {0, 1, 2}) {
        // A receiver that stopped at the count of one readout would leave the others' frames behind.
        Value own = request;
        if (std::ranges::any_of(members, [rank](const ListedNode& other) { return other.rank > rank; })) {
            own.erase("frames");
            own.erase("duration");
        }
        well = well && ask_rank(members, own, rank);
    }
    if (well) {
        return;
    }
    std::vector<ListedNode> started;
    for (ListedNode& member : members) {
        if (!std::exchange(member.result, {}).is_null()) {
            started.push_back(member);
        }
        member.error = member.status != 0 ? member.error : "it takes no run, since another node cannot";
        member.status = std::max(member.status, 1);
    }
    stop_by_rank(started);
}

}  // namespace weir
