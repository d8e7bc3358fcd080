#include "devices/services/typed.h"

#include <fmt/core.h>

#include <map>
#include <optional>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "transport/channel/cbor.h"

namespace weir::devices {
namespace {

using transport::CborItem;
using transport::put_cbor;
using Kind = CborItem::Kind;

constexpr std::string_view not_whole = "is not one whole item of CBOR without tags";
constexpr std::string_view wrong_form = "is not of the form [type, {fields}]";

void require(bool holds, std::string_view fault) {
    if (!holds) {
        throw Error(fmt::format("a typed message {}", fault));
    }
}

void check_limits(ByteCount bytes, std::size_t values, std::size_t depth) {
    static_assert(longest_typed_message == mib && most_typed_values == 65536 && deepest_typed_message == 32);
    require(bytes <= longest_typed_message, "is longer than 1 MiB");
    require(values <= most_typed_values, "has more than 65536 values");
    require(depth <= deepest_typed_message, "nests deeper than 32 levels");
}

std::string_view checked_text(std::string_view text) {
    require(is_utf8(text), "has a name or a text that is not UTF-8");
    return text;
}

std::string_view name_of(const weir_value& value) {
    return checked_text({value.name, value.name_length});
}

static_assert(static_cast<int>(Kind::null) == WEIR_VALUE_NONE &&
                  static_cast<int>(Kind::map) == WEIR_VALUE_RECORD,
              "CborItem lists its kinds in the order of weir_value_kind");

CborItem item_of(const weir_value& value) {
    require(value.kind <= WEIR_VALUE_RECORD, "has a value of no known kind");
    const auto kind = static_cast<Kind>(value.kind);
    if (kind == Kind::text || kind == Kind::bytes) {
        const std::string_view data(static_cast<const char*>(value.data), value.word);
        return {.kind = kind, .text = kind == Kind::text ? checked_text(data) : data};
    }
    if (kind == Kind::negative) {
        return value.word > INT64_MAX ? CborItem{kind, ~value.word} : CborItem{Kind::count, value.word};
    }
    return {kind, value.word};
}

/// Takes one value, with all that it holds, off the front of `values`, and appends it to `out`.
void write_value(std::span<const weir_value>& values, std::size_t depth, std::string& out) {
    require(!values.empty(), "has fewer values than it says");
    const CborItem item = item_of(values.front());
    values = values.subspan(1);
    put_cbor(out, item);
    if (item.kind != Kind::list && item.kind != Kind::map) {
        return;
    }
    check_limits(0, 0, depth);
    // A record's fields are sent in the order of their names.
    std::map<std::string_view, std::string> fields;
    for (std::uint64_t i = 0; i < item.number; ++i) {
        const weir_value* member = values.data();
        std::string field;
        write_value(values, depth + 1, item.kind == Kind::list ? out : field);
        require(item.kind == Kind::list || fields.emplace(name_of(*member), std::move(field)).second,
                "repeats a field");
    }
    for (const auto& [name, field] : fields) {
        put_cbor(out, {.kind = Kind::text, .text = name});
        out += field;
    }
}

CborItem take_item(std::string_view& rest) {
    require(!rest.starts_with('\x5f') && !rest.starts_with('\x7f'), "has a string of indefinite length");
    const CborItem item = transport::take_cbor(rest).value_or(CborItem());
    require(item.kind != Kind::other, not_whole);
    return item;
}

weir_value value_of(const CborItem& item, std::string_view name, TypedValues& result) {
    require(item.kind != Kind::end, not_whole);
    weir_value value{static_cast<std::uint64_t>(item.kind), name.data(), name.size(), item.number};
    if (item.kind == Kind::text || item.kind == Kind::bytes) {
        value.word = item.text.size();
        value.data =
            result.texts.emplace_back(item.kind == Kind::text ? checked_text(item.text) : item.text).data();
    } else if (item.kind == Kind::negative) {
        require(item.number <= INT64_MAX, "has an integer below -2^63");
        value.word = ~item.number;
    }
    return value;
}

/// Adds `item` to `result`, and takes its members off the front of `rest`.
void read_value(const CborItem& item, std::string_view name, std::string_view& rest, std::size_t depth,
                TypedValues& result) {
    const std::size_t index = result.values.size();
    result.values.push_back(value_of(item, name, result));
    const bool has_members = item.kind == Kind::list || item.kind == Kind::map;
    check_limits(0, result.values.size(), has_members ? depth : 0);
    std::set<std::string_view> names;
    for (std::uint64_t count = 1; has_members && (item.indefinite || count <= item.number); ++count) {
        CborItem member = take_item(rest);
        if (item.indefinite && member.kind == Kind::end) {
            break;
        }
        std::string_view key = "";
        if (item.kind == Kind::map) {
            require(member.kind == Kind::text, "has a name that is no text");
            key = result.texts.emplace_back(checked_text(member.text));
            require(names.insert(key).second, "repeats a field");
            member = take_item(rest);
        }
        read_value(member, key, rest, depth + 1, result);
        result.values[index].word = count;
    }
}

}  // namespace

transport::Part encode_typed(std::span<const weir_value> values) {
    require(!values.empty() && values.front().kind == WEIR_VALUE_RECORD, "must start with a record");
    check_limits(0, values.size(), 0);
    std::string bytes;
    put_cbor(bytes, {Kind::list, 2});
    put_cbor(bytes, {.kind = Kind::text, .text = name_of(values.front())});
    write_value(values, 1, bytes);
    require(values.empty(), "has more values than it says");
    check_limits(bytes.size(), 0, 0);
    return transport::Part::copy_of(bytes);
}

void decode_typed(ByteView bytes, TypedValues& result) {
    result.values.clear();
    result.texts.clear();
    check_limits(bytes.size(), 0, 0);
    std::string_view rest = bytes_text(bytes);
    const auto take = [&rest](Kind kind) {
        const CborItem item = take_item(rest);
        require(item.kind == kind, wrong_form);
        return item;
    };
    const CborItem pair = take(Kind::list);
    require(pair.indefinite || pair.number == 2, wrong_form);
    const std::string_view type = result.texts.emplace_back(checked_text(take(Kind::text).text));
    read_value(take(Kind::map), type, rest, 1, result);
    if (pair.indefinite) {
        take(Kind::end);
    }
    require(rest.empty(), not_whole);
}

}  // namespace weir::devices
