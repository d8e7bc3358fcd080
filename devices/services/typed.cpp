#include "devices/services/typed.h"

#include <fmt/core.h>

#include <bit>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "core/text.h"

namespace weir::devices {
namespace {

using Json = nlohmann::json;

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

std::string name_of(const weir_value& value) {
    return std::string(checked_text({value.name, value.name_length}));
}

/// Takes one value, with all that it holds, off the front.
Json take_value(std::span<const weir_value>& values, std::size_t depth) {
    require(!values.empty(), "has fewer values than it says");
    const weir_value& value = values.front();
    values = values.subspan(1);
    const auto* data = static_cast<const char*>(value.data);
    switch (value.kind) {
        case WEIR_VALUE_NONE:
            return nullptr;
        case WEIR_VALUE_FLAG:
            return value.word != 0;
        case WEIR_VALUE_COUNT:
            return value.word;
        case WEIR_VALUE_NEGATIVE:
            return static_cast<std::int64_t>(value.word);
        case WEIR_VALUE_REAL:
            return std::bit_cast<double>(value.word);
        case WEIR_VALUE_TEXT:
            return std::string(checked_text({data, value.word}));
        case WEIR_VALUE_BYTES:
            return Json::binary(std::vector<std::uint8_t>(data, data + value.word));
        default:
            require(value.kind == WEIR_VALUE_LIST || value.kind == WEIR_VALUE_RECORD,
                    "has a value of no known kind");
    }
    check_limits(0, 0, depth);
    Json result = value.kind == WEIR_VALUE_LIST ? Json::array() : Json::object();
    for (std::uint64_t i = 0; i < value.word; ++i) {
        const weir_value* first = values.data();
        Json item = take_value(values, depth + 1);
        if (result.is_array()) {
            result.push_back(std::move(item));
        } else {
            require(result.emplace(name_of(*first), std::move(item)).second, "repeats a field");
        }
    }
    return result;
}

/// An iterator whose place the Reader can see. The end has none.
struct Cursor {
    using iterator_category = std::input_iterator_tag;
    using value_type = char;
    using difference_type = std::ptrdiff_t;
    using pointer = const char*;
    using reference = char;

    ByteView* rest = nullptr;

    char operator*() const { return static_cast<char>(rest->front()); }
    Cursor& operator++() {
        *rest = rest->subspan(1);
        return *this;
    }
    bool operator==(const Cursor& /*end*/) const { return rest->empty(); }
};

/// Takes the parser's events, so that the limits hold before anything is built.
class Reader {
public:
    Reader(const ByteView& rest, TypedValues& result) : rest_(rest), result_(result) {}

    bool null() { return add(WEIR_VALUE_NONE, 0); }
    bool boolean(bool flag) { return add(WEIR_VALUE_FLAG, flag ? 1 : 0); }
    bool number_unsigned(std::uint64_t count) { return add(WEIR_VALUE_COUNT, count); }
    bool number_integer(std::int64_t number) {
        // The parser wraps these round.
        require(number < 0, "has an integer below -2^63");
        return add(WEIR_VALUE_NEGATIVE, static_cast<std::uint64_t>(number));
    }
    bool number_float(double real, const std::string& /*text*/) {
        return add(WEIR_VALUE_REAL, std::bit_cast<std::uint64_t>(real));
    }
    bool string(std::string& text) {
        if (std::exchange(wants_type_, false)) {
            return key(text);
        }
        return add(WEIR_VALUE_TEXT, text.size(), keep(checked_text(text)).data());
    }
    bool binary(Json::binary_t& bytes) {
        return add(WEIR_VALUE_BYTES, bytes.size(),
                   keep({reinterpret_cast<const char*>(bytes.data()), bytes.size()}).data());
    }
    bool key(std::string& text) {
        name_ = keep(checked_text(text));
        require(open_.empty() || open_.back().names.insert(name_).second, "repeats a field");
        return look_ahead();
    }

    bool start_array(std::size_t /*size*/) {
        if (!std::exchange(begun_, true)) {
            wants_type_ = true;
            return look_ahead();
        }
        return open(WEIR_VALUE_LIST);
    }
    bool start_object(std::size_t /*size*/) { return open(WEIR_VALUE_RECORD); }
    bool end_object() { return end_array(); }
    bool end_array() {
        require_form(!result_.values.empty());
        if (!open_.empty()) {
            open_.pop_back();
        }
        return look_ahead();
    }

    static bool parse_error(std::size_t /*at*/, const std::string& /*token*/,
                            const Json::exception& /*error*/) {
        return false;
    }

    /// The parser recurses into the chunks of a string without an event and without a bound, so a peer could
    /// overflow the stack.
    bool look_ahead() const {
        require(rest_.empty() || (rest_.front() != std::byte{0x5F} && rest_.front() != std::byte{0x7F}),
                "has a string of indefinite length");
        return true;
    }

private:
    struct Container {
        std::size_t index = 0;
        std::set<std::string_view> names;
    };

    static void require_form(bool holds) { require(holds, "is not of the form [type, {fields}]"); }

    std::string_view keep(std::string_view text) { return result_.texts.emplace_back(text); }

    bool add(weir_value_kind kind, std::uint64_t word, const void* data = nullptr) {
        if (open_.empty()) {
            require_form(begun_ && !wants_type_ && kind == WEIR_VALUE_RECORD && result_.values.empty());
        } else {
            ++result_.values[open_.back().index].word;
        }
        result_.values.push_back({kind, name_.data(), name_.size(), word, data});
        name_ = "";
        check_limits(0, result_.values.size(), 0);
        return look_ahead();
    }

    bool open(weir_value_kind kind) {
        add(kind, 0);
        open_.push_back({result_.values.size() - 1});
        check_limits(0, 0, open_.size());
        return true;
    }

    const ByteView& rest_;
    TypedValues& result_;
    std::vector<Container> open_;
    std::string_view name_;
    bool begun_ = false;
    bool wants_type_ = false;
};

}  // namespace

transport::Part encode_typed(std::span<const weir_value> values) {
    require(!values.empty() && values.front().kind == WEIR_VALUE_RECORD, "must start with a record");
    check_limits(0, values.size(), 0);
    Json message = Json::array();
    message.push_back(name_of(values.front()));
    message.push_back(take_value(values, 1));
    require(values.empty(), "has more values than it says");
    const std::vector<std::uint8_t> bytes = Json::to_cbor(message);
    check_limits(bytes.size(), 0, 0);
    return transport::Part::copy_of(std::as_bytes(std::span(bytes)));
}

void decode_typed(ByteView bytes, TypedValues& result) {
    result.values.clear();
    result.texts.clear();
    check_limits(bytes.size(), 0, 0);
    Reader reader(bytes, result);
    reader.look_ahead();
    require(Json::sax_parse(Cursor{&bytes}, Cursor{}, &reader, Json::input_format_t::cbor),
            "is not one whole item of CBOR without tags");
}

}  // namespace weir::devices
