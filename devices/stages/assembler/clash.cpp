#include "devices/stages/assembler/clash.h"

#include <fmt/format.h>

#include <algorithm>

namespace weir {

std::string describe_clash(const CollectorHost& host, const Value& options, const Kept& kept,
                           const Kept& other, bool in_turns) {
    const KeptStream& first = host.stream_of(kept);
    const KeptStream& second = host.stream_of(other);
    // Other fields than those of `source` may change from one acquisition to the next.
    const auto fields = second.format.fields();
    const std::size_t sources = second.format.source_names().size();
    std::vector<std::string> differing;
    for (std::size_t at = 0; at < fields.size() && (at < sources || (in_turns && differing.empty())); ++at) {
        const Field* own = first.format.field(fields[at].name);
        if (own != nullptr && own->read(kept.bytes().data()) != fields[at].field.read(other.bytes().data())) {
            differing.push_back(fields[at].name);
        }
    }
    const bool same_board = first.info.node == second.info.node && first.info.device == second.info.device;
    if (differing.empty() && same_board && !in_turns) {
        return {};
    }

    const auto value_of = [&](const char* option) {
        const std::string name = options[option].as_text();
        return fmt::format("{} {}", name, second.format.field(name)->read(other.bytes().data()));
    };
    const std::string fault = fmt::format("two senders both send {} of {}, so its images may mix them",
                                          value_of("index"), value_of("key"));
    if (differing.empty() && !same_board) {
        return fmt::format("{}: give '{}' of node '{}' and '{}' of node '{}' an assembler each", fault,
                           first.info.device, first.info.node, second.info.device, second.info.node);
    }
    if (differing.empty()) {
        return fault +
               ": name the field that tells them apart in the format's 'source', and in `per: [FIELD]`";
    }
    std::vector<std::string> per;
    for (const Value& name : options["per"].items()) {
        per.push_back(name.as_text());
    }
    per.insert(per.end(), differing.begin(), differing.end());
    return fmt::format("{}: keep them apart with `per: [{}]`", fault, fmt::join(per, ", "));
}

}  // namespace weir
