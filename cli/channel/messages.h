#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cli/command.h"
#include "core/waiter.h"
#include "transport/channel/message.h"
#include "transport/channel/message_file.h"
#include "transport/channel/socket_config.h"

namespace weir::cli {

/// The parts joined by `|`, with a backslash escape for all that is not printable UTF-8.
std::string message_text(const transport::Message& message);

/// One JSON object, with nothing in it that a terminal would obey.
std::string message_json(const transport::RecordedMessage& record);

/// What `weir channel` sends. No call waits.
class MessageSource {
public:
    virtual ~MessageSource() = default;

    /// Returns nothing if no message is ready yet. Throws Error for bad input.
    virtual std::optional<transport::Message> next() = 0;
    /// Whether next() will never give another.
    virtual bool ended() const = 0;
    /// When to call next() again after it returned nothing, even if no descriptor wakes the Waiter.
    virtual Instant due() const { return never; }
};

/// The messages of `--play` or `--send`, or else the lines of standard input. Throws UsageError for flags
/// that do not suit the socket.
std::unique_ptr<MessageSource> source_of(const Arguments& arguments, const transport::SocketConfig& config,
                                         Waiter& waiter);

}  // namespace weir::cli
