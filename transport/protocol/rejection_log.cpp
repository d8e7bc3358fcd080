#include "transport/protocol/rejection_log.h"

#include "core/log.h"
#include "core/options/units.h"
#include "core/text.h"
#include "transport/protocol/wire.h"

namespace weir::transport::protocol {
namespace {

constexpr std::size_t most_lines_a_minute = 20;

}  // namespace

void RejectionLog::refused(std::string_view peer, std::string_view cause, std::uint64_t endpoint) {
    if (refused_.size() == most_endpoints) {
        refused_.clear();
    }
    if (endpoint == 0 || refused_.insert(endpoint).second) {
        context_.counters.refused.add();
        tell(peer, fmt::format("turned a peer away: {}", cause));
    }
}

void RejectionLog::malformed(std::string_view peer, std::string_view cause) {
    context_.counters.malformed.add();
    tell(peer, fmt::format("dropped a message: {}", cause));
}

void RejectionLog::oversized(std::string_view peer) {
    context_.counters.oversized.add();
    tell(peer, fmt::format("dropped a message: it is larger than max_message_size, {}",
                           size_text(context_.config.max_message_size)));
}

void RejectionLog::tell(std::string_view peer, const std::string& text) {
    if (now() >= forget_at_) {
        logged_.clear();
        forget_at_ = now() + 1min;
    }
    const std::string line = fmt::format("{}: {} ({})", context_.config.name(), text, in_quotes(peer));
    if (logged_.size() < most_lines_a_minute && logged_.insert(line).second) {
        log_line(LogLevel::warning, line);
    }
    if (context_.on_event) {
        context_.on_event({.kind = SocketEvent::Kind::error, .peer = std::string(peer), .text = text});
    }
}

}  // namespace weir::transport::protocol
