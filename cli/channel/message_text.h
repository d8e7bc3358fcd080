#pragma once

#include "transport/channel/message_file.h"

namespace weir::cli {

/// The parts joined by `|`, with a backslash escape for all that is not printable UTF-8.
std::string message_text(const transport::Message& message);

/// One JSON object, with nothing in it that a terminal would obey.
std::string message_json(const transport::RecordedMessage& record);

/// The reverse of message_text(). Throws UsageError, which starts with `place`.
transport::Message parse_message(std::string_view text, std::string_view place);

}  // namespace weir::cli
