#pragma once

#include <deque>
#include <set>

#include "core/options/value.h"
#include "node/supervisor/process.h"

namespace weir::node {

/// Runs the recorders' `on_close` commands, one at a time, in the order in which the files were finished.
/// They are the supervisor's children, so that a recorder's death neither ends nor repeats one.
class CloseCommands {
public:
    /// The commands run in `folder`.
    explicit CloseCommands(std::string folder) : folder_(std::move(folder)) {}

    /// Queues `command` with `path` as one more argument, unless that file has been seen before.
    void add(const Value& command, const std::string& path);

    /// Notes the end of the running command, and starts the next.
    void look();
    bool busy() const { return !queue_.empty(); }
    /// Kills the running command, and gives up the waiting ones.
    void abort();

    /// A line for the report if any failed or was given up, and otherwise nothing.
    std::string failure() const;

private:
    void fail(const std::string& cause);

    std::string folder_;
    std::set<std::string> seen_;
    /// `running_` belongs to the first command.
    std::deque<std::vector<std::string>> queue_;
    std::optional<Process> running_;
    std::uint64_t failures_ = 0;
    std::string first_failure_;
};

}  // namespace weir::node
