#include "cli/remote/node_list.h"

#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <thread>
#include <utility>

#include "core/error.h"

namespace weir::cli {
namespace {

constexpr std::uint64_t every_rank = UINT64_MAX;

bool all_well(std::span<const ListedNode> members) {
    return std::ranges::all_of(members, [](const ListedNode& member) { return member.status == 0; });
}

/// Asks all of that rank at once, but for those that have failed.
void ask_rank(std::span<ListedNode> members, const Value& request, std::uint64_t rank) {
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
}

Value with_flag(Value request, std::string_view flag) {
    request.set(flag, true);
    return request;
}

/// Sets each one's rank from the description that `request` brings.
void survey(std::span<ListedNode> members, const Value& request) {
    ask_all(members, request);
    for (ListedNode& member : members) {
        member.rank = member.status == 0 ? member.result["rank"].as_count() : 0;
    }
}

std::size_t count_above(std::span<const ListedNode> members, std::uint64_t rank) {
    return static_cast<std::size_t>(
        std::ranges::count_if(members, [rank](const ListedNode& other) { return other.rank > rank; }));
}

void stop_by_rank(std::span<ListedNode> members) {
    for (const std::uint64_t rank : {2, 1, 0}) {
        ask_rank(members, request_to("stop"), rank);
    }
}

/// Fails those that have not failed by themselves.
void fail_the_rest(std::span<ListedNode> members, std::string_view error) {
    for (ListedNode& member : members) {
        if (member.status == 0) {
            member = {.address = member.address, .status = 1, .error = std::string(error)};
        }
    }
}

/// Has each check the request, and returns a run number that is free on all.
std::uint64_t prepare_start(std::span<ListedNode> members, const Value& request) {
    survey(members, with_flag(request, "dry"));
    const bool is_limited = request.has("frames") || request.has("duration");
    std::uint64_t next = 1;
    for (ListedNode& member : members) {
        const Value about = std::exchange(member.result, {});
        if (member.status != 0) {
            continue;
        }
        next = std::max(next, about["next_run"].as_count());
        if (is_limited && about["has_board"].as_flag() && count_above(members, member.rank) != 0) {
            member.status = 2;
            member.error =
                "it has a board and also receives, so --frames or --duration would cut its senders off. Use "
                "`weir ctl stop`";
        }
    }
    return next;
}

}  // namespace

void ask_all(std::span<ListedNode> members, const Value& request) {
    ask_rank(members, request, every_rank);
}

void start_in_order(std::span<ListedNode> members, Value request) {
    const std::uint64_t next = prepare_start(members, request);
    if (!all_well(members)) {
        return fail_the_rest(members, "it takes no run, since another node cannot");
    }
    if (!request.has("run")) {
        request.set("run", next);
    }
    for (std::uint64_t rank = 0; rank <= 2 && all_well(members); ++rank) {
        Value own = request;
        // A receiver that stopped at the count of one readout would leave the others' frames behind.
        if (count_above(members, rank) != 0) {
            own.erase("frames");
            own.erase("duration");
        }
        // So would one that ended with a quick sender, before a slow one has started.
        own.set("hold", count_above(members, rank) > 1);
        ask_rank(members, own, rank);
    }
    for (std::uint64_t rank = 0; count_above(members, rank) > 1 && all_well(members); ++rank) {
        ask_rank(members, request_to("release"), rank);
    }
    if (all_well(members)) {
        return;
    }
    std::vector<ListedNode> started;
    std::ranges::copy_if(members, std::back_inserter(started),
                         [](const ListedNode& member) { return !member.result.is_null(); });
    stop_by_rank(started);
    fail_the_rest(members, fmt::format("run {} is given up, since another node cannot start it",
                                       request["run"].as_text()));
}

void stop_in_order(std::span<ListedNode> members) {
    survey(members, request_to("describe"));
    stop_by_rank(members);
}

void reload_together(std::span<ListedNode> members) {
    ask_all(members, with_flag(request_to("reload"), "dry"));
    if (all_well(members)) {
        ask_all(members, request_to("reload"));
    } else {
        fail_the_rest(members, "nothing was reloaded, since another node cannot");
    }
}

namespace {

constexpr Duration moment = 200ms;
/// After this long a node is shown as silent, though its answer may still come.
constexpr Duration overdue = 3s;

}  // namespace

StatusPoller::StatusPoller(const std::vector<NodeAddress>& addresses) : questions_(addresses.size()) {
    for (const NodeAddress& address : addresses) {
        nodes_.push_back({address});
    }
}

std::span<const StatusPoller::Node> StatusPoller::poll(bool context) {
    for (std::size_t at = 0; at < nodes_.size(); ++at) {
        if (!questions_[at].answer.valid()) {
            std::packaged_task<Value()> ask(
                [address = nodes_[at].address] { return address.ask(request_to("status")); });
            questions_[at] = {ask.get_future(), now()};
            std::thread(std::move(ask)).detach();
        }
    }
    for (std::size_t at = 0; at < nodes_.size(); ++at) {
        auto& [answer, asked] = questions_[at];
        Node& node = nodes_[at];
        try {
            if (context || answer.wait_for(asked + moment - now()) == std::future_status::ready) {
                node.report = answer.get();
                node.error.clear();
            } else if (now() - asked > overdue) {
                throw Error("it does not answer");
            }
        } catch (const Error& error) {
            node.report = {};
            node.error = error.what();
        }
    }
    return nodes_;
}

}  // namespace weir::cli
