// The readers of `protocol: weir`. An input is the frames of one wire message.

#include "target.h"
#include "transport/protocol/session_endpoint.h"
#include "transport/protocol/wire.h"

namespace weir::fuzz {
namespace {

using namespace transport;

using namespace protocol;

void read_batch(std::span<const Part> frames) {
    std::string head;
    std::vector<Part> parts;
    for (BatchReader reader(frames); !reader.done() && reader.next(head, parts);) {
        BatchWriter writer;
        require(writer.add(head, parts), "an empty batch takes any message");
        BatchReader again(writer.finish({}));
        std::string same_head;
        std::vector<Part> same_parts;
        require(again.next(same_head, same_parts) && again.done() && same_head == head &&
                    std::ranges::equal(parts, same_parts, {}, &Part::text, &Part::text),
                "a message is read as it was written");
    }
}

void run(std::string_view bytes) {
    Input input(bytes);
    std::vector<Part> frames{Part::copy_of(input.piece())};
    while (!input.empty()) {
        frames.push_back(Part::copy_of(input.piece()));
    }
    if (!read_header(frames[0].bytes())) {
        return require(!header_fault(frames[0].bytes()).empty(), "a refusal has a cause");
    }
    const ByteView body = frames[0].bytes().subspan(sizeof(WireHeader));
    if (const auto card = read_hello(body)) {
        require(read_hello(text_bytes(write_hello(*card))) == card, "a card is read as it was written");
    }
    if (Presence presence; read_presence(body, presence)) {
        require(bytes_text(body).starts_with(write_presence(presence)),
                "a presence is written as it was read");
    }
    read_batch(frames);
}

Seeds seeds() {
    const auto frame = [](WireKind kind, const std::string& body) {
        return piece(wire_frame({.kind = kind, .source = 1}, body));
    };
    return {frame(WireKind::route, write_hello({SocketType::pull, 1s, {2, 3}})),
            frame(WireKind::beat, write_presence({.name = "a", .group = "b", .advert = "c"})),
            frame(WireKind::data, raw(1U, 'h', 2U, 1U, 'p', UINT32_MAX)) + piece("attached")};
}

}  // namespace

const Target wire_target = {"wire", run, seeds};

}  // namespace weir::fuzz
