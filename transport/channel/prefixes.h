#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "transport/channel/message.h"

namespace weir::transport {

struct PrefixChange {
    bool starts = true;
    std::string_view prefix;

    static std::optional<PrefixChange> from(const Message& message) {
        const std::string_view text = message.parts.front().text();
        if (message.parts.size() != 1 || text.empty() || (text[0] != 0 && text[0] != 1)) {
            return std::nullopt;
        }
        return PrefixChange{text[0] == 1, text.substr(1)};
    }

    Part part() const { return Part::copy_of(std::string(1, starts ? 1 : 0).append(prefix)); }
};

/// Whether one of the sorted prefixes starts the message.
template <class Prefixes>
bool has_prefix_of(const Prefixes& prefixes, const Message& message) {
    std::string_view text = message.parts.front().text();
    // The last prefix that is not after the text either starts it, or shows how much of it can still match.
    for (auto after = prefixes.upper_bound(text); after != prefixes.begin();
         after = prefixes.upper_bound(text)) {
        const std::string& prefix = *std::prev(after);
        if (text.starts_with(prefix)) {
            return true;
        }
        text = {text.begin(), std::ranges::mismatch(text, prefix).in1};
    }
    return false;
}

}  // namespace weir::transport
