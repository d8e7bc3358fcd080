#include "transport/channel/cbor.h"

#include <cbor.h>

#include <array>
#include <bit>
#include <cfloat>
#include <cmath>

namespace weir::transport {
namespace {

using Kind = CborItem::Kind;

template <Kind kind, class Number>
void on_number(void* item, Number number) {
    *static_cast<CborItem*>(item) = {kind, number};
}

template <class Real>
void on_real(void* item, Real real) {
    on_number<Kind::real>(item, std::bit_cast<std::uint64_t>(double{real}));
}

template <Kind kind>
void on_text(void* item, cbor_data data, std::size_t size) {
    *static_cast<CborItem*>(item) = {.kind = kind, .text = {reinterpret_cast<const char*>(data), size}};
}

template <Kind kind>
void on_mark(void* item) {
    *static_cast<CborItem*>(item) = {.kind = kind, .indefinite = kind == Kind::list || kind == Kind::map};
}

constexpr cbor_callbacks callbacks = {.uint8 = on_number<Kind::count>,
                                      .uint16 = on_number<Kind::count>,
                                      .uint32 = on_number<Kind::count>,
                                      .uint64 = on_number<Kind::count>,
                                      .negint64 = on_number<Kind::negative>,
                                      .negint32 = on_number<Kind::negative>,
                                      .negint16 = on_number<Kind::negative>,
                                      .negint8 = on_number<Kind::negative>,
                                      .byte_string_start = on_mark<Kind::other>,
                                      .byte_string = on_text<Kind::bytes>,
                                      .string = on_text<Kind::text>,
                                      .string_start = on_mark<Kind::other>,
                                      .indef_array_start = on_mark<Kind::list>,
                                      .array_start = on_number<Kind::list>,
                                      .indef_map_start = on_mark<Kind::map>,
                                      .map_start = on_number<Kind::map>,
                                      .tag = on_number<Kind::other>,
                                      .float2 = on_real,
                                      .float4 = on_real,
                                      .float8 = on_real,
                                      .undefined = on_mark<Kind::other>,
                                      .null = on_mark<Kind::null>,
                                      .boolean = on_number<Kind::flag>,
                                      .indef_break = on_mark<Kind::end>};

std::size_t encode_head(const CborItem& item, unsigned char* to, std::size_t room) {
    switch (item.kind) {
        case Kind::flag:
            return cbor_encode_bool(item.number != 0, to, room);
        case Kind::count:
            return cbor_encode_uint(item.number, to, room);
        case Kind::negative:
            return cbor_encode_negint(item.number, to, room);
        case Kind::real: {
            const auto real = std::bit_cast<double>(item.number);
            const bool is_single = std::abs(real) <= FLT_MAX && static_cast<float>(real) == real;
            return is_single ? cbor_encode_single(static_cast<float>(real), to, room)
                             : cbor_encode_double(real, to, room);
        }
        case Kind::text:
            return cbor_encode_string_start(item.text.size(), to, room);
        case Kind::bytes:
            return cbor_encode_bytestring_start(item.text.size(), to, room);
        case Kind::list:
            return cbor_encode_array_start(item.number, to, room);
        case Kind::map:
            return cbor_encode_map_start(item.number, to, room);
        default:
            return cbor_encode_null(to, room);
    }
}

}  // namespace

std::optional<CborItem> take_cbor(std::string_view& rest) {
    if (rest.empty()) {
        return std::nullopt;
    }
    CborItem item;
    const cbor_decoder_result result =
        cbor_stream_decode(reinterpret_cast<cbor_data>(rest.data()), rest.size(), &callbacks, &item);
    if (result.status == CBOR_DECODER_NEDATA) {
        return std::nullopt;
    }
    // Some releases of the decoder let an absurd length wrap around.
    if (item.kind == Kind::other || item.text.size() > rest.size()) {
        return CborItem();
    }
    rest.remove_prefix(result.read);
    return item;
}

void put_cbor(std::string& out, const CborItem& item) {
    std::array<unsigned char, 9> head{};
    out.append(reinterpret_cast<const char*>(head.data()), encode_head(item, head.data(), head.size()));
    out += item.text;
}

}  // namespace weir::transport
