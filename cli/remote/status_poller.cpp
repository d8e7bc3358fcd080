#include "cli/remote/status_poller.h"

#include <thread>

#include "core/error.h"

namespace weir {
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

std::span<const StatusPoller::Node> StatusPoller::poll(bool patient) {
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
            if (patient || answer.wait_for(asked + moment - now()) == std::future_status::ready) {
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

}  // namespace weir
