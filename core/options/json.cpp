#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/options/value.h"

namespace weir {
namespace {

using Json = nlohmann::ordered_json;

constexpr int max_json_depth = 128;

Json to_tree(const Value& value) {
    switch (value.kind()) {
        case Value::Kind::null:
            break;
        case Value::Kind::flag:
            return value.as_flag();
        case Value::Kind::count:
            return value.as_count();
        case Value::Kind::number:
            return value.as_number();
        case Value::Kind::text:
            return value.as_text();
        case Value::Kind::list: {
            Json list = Json::array();
            for (const Value& item : value.items()) {
                list.push_back(to_tree(item));
            }
            return list;
        }
        case Value::Kind::map: {
            // The keys are already distinct, so skip the map's linear search for duplicates.
            Json::object_t map;
            map.reserve(value.entries().size());
            for (const Value::Entry& entry : value.entries()) {
                map.emplace_back(entry.key, to_tree(entry.value));
            }
            return Json(std::move(map));
        }
    }
    return nullptr;
}

/// Builds a Value from the parser's events. Stored files hold JSON, so the input may be damaged.
class JsonBuilder final : public nlohmann::json_sax<Json> {
public:
    Value result;

    bool null() override { return add(Value()); }
    bool boolean(bool flag) override { return add(flag); }
    bool number_integer(std::int64_t number) override { return add(static_cast<double>(number)); }
    bool number_unsigned(std::uint64_t count) override { return add(count); }
    bool number_float(double number, const std::string& /*text*/) override { return add(number); }
    bool string(std::string& text) override { return add(std::move(text)); }
    bool binary(binary_t& /*bytes*/) override { return false; }
    bool start_object(std::size_t /*size*/) override { return open(Value::map()); }
    bool end_object() override { return close(); }
    bool start_array(std::size_t /*size*/) override { return open(Value::list()); }
    bool end_array() override { return close(); }

    bool key(std::string& text) override {
        open_.back().key = std::move(text);
        return true;
    }

    bool parse_error(std::size_t position, const std::string& /*token*/, const Json::exception&) override {
        throw Error("invalid JSON at byte " + std::to_string(position));
    }

private:
    bool open(Value collection) {
        if (open_.size() == max_json_depth) {
            throw Error("invalid JSON: it nests too deeply");
        }
        open_.push_back({.value = std::move(collection)});
        return true;
    }

    bool close() {
        Value collection = std::move(open_.back().value);
        open_.pop_back();
        return add(std::move(collection));
    }

    bool add(Value value) {
        if (open_.empty()) {
            result = std::move(value);
        } else if (open_.back().value.is_list()) {
            open_.back().value.push(std::move(value));
        } else {
            open_.back().value.append({open_.back().key, {}, std::move(value)});
        }
        return true;
    }

    /// Each unfinished collection, with the key whose value comes next.
    std::vector<Value::Entry> open_;
};

}  // namespace

std::string to_json(const Value& value, int indent) {
    return to_tree(value).dump(indent > 0 ? indent : -1, ' ', false, Json::error_handler_t::replace);
}

Value parse_json(std::string_view text) {
    JsonBuilder builder;
    Json::sax_parse(text, &builder);
    return std::move(builder.result);
}

}  // namespace weir
