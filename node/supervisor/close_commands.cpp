#include "node/supervisor/close_commands.h"

#include "core/error.h"
#include "core/log.h"

namespace weir::node {

void CloseCommands::add(const Value& command, const std::string& path) {
    if (command.items().empty() || !seen_.insert(path).second) {
        return;
    }
    std::vector<std::string>& arguments = queue_.emplace_back();
    for (const Value& word : command.items()) {
        arguments.push_back(word.as_text());
    }
    arguments.push_back(path);
}

void CloseCommands::look() {
    for (; busy(); queue_.pop_front()) {
        try {
            if (!running_) {
                // `weir` is this program, which need not be on PATH.
                const std::string& name = queue_.front().front();
                running_.emplace(Process::Settings{.program = name == "weir" ? "/proc/self/exe" : name,
                                                   .arguments = queue_.front(),
                                                   .directory = folder_,
                                                   .own_group = true});
            }
            const std::optional<Exit> exit = running_->poll();
            if (!exit) {
                return;
            }
            if (!exit->clean()) {
                fail("'" + queue_.front().front() + "' " + exit->text());
            }
        } catch (const Error& error) {
            fail(error.what());
        }
        running_.reset();
    }
}

void CloseCommands::abort() {
    running_.reset();
    for (; busy(); queue_.pop_front()) {
        fail("the run was stopped first");
    }
}

void CloseCommands::fail(const std::string& cause) {
    const std::string line = fmt::format("on_close failed for {}: {}", queue_.front().back(), cause);
    log_error("{}", line);
    if (failures_++ == 0) {
        first_failure_ = line;
    }
}

std::string CloseCommands::failure() const {
    return failures_ > 1 ? fmt::format("{} (and for {} more)", first_failure_, failures_ - 1)
                         : first_failure_;
}

}  // namespace weir::node
