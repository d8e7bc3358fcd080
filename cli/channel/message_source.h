#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/waiter.h"
#include "transport/channel/message.h"

namespace weir::cli {

/// What `weir channel` sends. No call waits.
class MessageSource {
public:
    virtual ~MessageSource() = default;

    /// Nothing if none is there yet. Throws Error for bad input.
    virtual std::optional<transport::Message> next() = 0;
    /// Whether next() will never give another.
    virtual bool ended() const = 0;
    /// After next() gave nothing: when to ask again, although the Waiter is quiet.
    virtual Instant due() const { return never; }
};

/// With `escaped`, parse_message() reads each text. Otherwise it is one part, as it stands.
std::unique_ptr<MessageSource> messages_from_texts(const std::vector<std::string>& texts, bool escaped);

/// The same for the lines of standard input, without their ends.
std::unique_ptr<MessageSource> messages_from_input(Waiter& waiter, bool escaped, ByteCount max_message_size);

/// Those of a message file that were `sent` or received; by default, those that went the way of its first.
std::unique_ptr<MessageSource> messages_from_file(const std::string& path, std::optional<bool> sent,
                                                  bool paced);

}  // namespace weir::cli
