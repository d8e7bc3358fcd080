#include "runtime/holding/stream_table.h"

#include <fmt/core.h>

namespace weir {

void pack_stream(Packer& out, const StreamInfo& info, std::uint64_t branch) {
    out.put(info.id);
    out.put(branch);
    for (const std::string* text : {&info.node, &info.device, &info.format, &info.stage}) {
        out.put_list(std::vector<char>(text->begin(), text->end()));
    }
}

std::pair<StreamInfo, std::uint64_t> unpack_stream(Unpacker& in) {
    StreamInfo info{.id = in.get<std::uint64_t>()};
    const auto branch = in.get<std::uint64_t>();
    for (std::string* text : {&info.node, &info.device, &info.format, &info.stage}) {
        // The wire format lets a sender leave the stage out.
        if (text == &info.stage && in.rest().empty()) {
            break;
        }
        const std::vector<char> letters = in.get_list<char>();
        text->assign(letters.begin(), letters.end());
    }
    return {std::move(info), branch};
}

StreamTable::StreamTable(ByteSpan memory, std::size_t size) {
    Unpacker records(memory);
    while (streams_.size() != size) {
        const auto [info, branch] = unpack_stream(records);
        add({info, branch, Format::parse(parse_json(info.format)), records.get<bool>()});
    }
    free_ = memory.last(records.rest().size());
}

void StreamTable::add(KeptStream stream) {
    places_[{stream.info.id, stream.branch, stream.side}] = static_cast<std::uint16_t>(streams_.size());
    streams_.push_back(std::move(stream));
}

std::uint16_t StreamTable::place_of(const StreamInfo& info, std::uint64_t branch, bool side) {
    if (const auto found = places_.find({info.id, branch, side}); found != places_.end()) {
        return found->second;
    }
    if (streams_.size() == max_streams) {
        throw Error(
            fmt::format("more than {} streams and branches lead to it, which is the limit", max_streams));
    }
    const Format format = Format::parse(parse_json(info.format));
    Packer record(free_);
    pack_stream(record, info, branch);
    record.put(side);
    free_ = record.rest();
    add({info, branch, format, side});
    return static_cast<std::uint16_t>(streams_.size() - 1);
}

}  // namespace weir
