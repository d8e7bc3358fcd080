#include "devices/sinks/kafka/module/properties.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <iterator>

#include "core/error.h"
#include "core/text.h"

namespace weir::devices::kafka {
namespace {

using Property = std::pair<std::string_view, std::string_view>;

/// With another value, a frame could complete without the broker's word, or never.
constexpr std::array<Property, 4> fixed{{{"delivery.report.only.error", "false"},
                                         {"queue.buffering.max.messages", "10000000"},
                                         {"queue.buffering.max.kbytes", "2147483647"},
                                         {"transactional.id", ""}}};

/// So high that the broker's limit decides. It is no round number, to tell it from a user's.
constexpr std::string_view no_limit = "999999999";

constexpr std::array<Property, 5> usual{{{"enable.idempotence", "true"},
                                         // A frame waits through an outage of any length.
                                         {"message.timeout.ms", "0"},
                                         {"message.max.bytes", no_limit},
                                         {"reconnect.backoff.max.ms", "1000"},
                                         {"client.id", "weir"}}};

void set(const Conf& conf, Property property, const Place& place = {}) {
    std::array<char, 512> cause{};
    if (rd_kafka_conf_set(conf.get(), std::string(property.first).c_str(),
                          std::string(property.second).c_str(), cause.data(),
                          cause.size()) != RD_KAFKA_CONF_OK) {
        place.fail(
            fmt::format("librdkafka refuses the property {}: {}", in_quotes(property.first), cause.data()));
    }
}

/// As librdkafka has understood it. A topic's properties have no value until one of them has been set.
std::string value_of(const Conf& conf, const char* name, const char* unset = "") {
    std::array<char, 32> text{};
    std::size_t size = text.size();
    return rd_kafka_conf_get(conf.get(), name, text.data(), &size) == RD_KAFKA_CONF_OK ? text.data() : unset;
}

std::string acks_of(const Conf& conf) {
    return value_of(conf, "request.required.acks", "-1");
}

void set_for_user(const Conf& conf, Property property, const Place& place) {
    const auto [name, value] = property;
    if (std::ranges::count(fixed, name, &Property::first) != 0) {
        place.fail(fmt::format("weir sets the property {} itself: leave it out", in_quotes(name)));
    }
    set(conf, property, place);
    if (name.ends_with("acks") && acks_of(conf) == "0") {
        place.fail("with 'acks' 0 the broker acknowledges nothing, so frames could be lost unseen");
    }
}

}  // namespace

Conf make_conf(const Value& options) {
    Conf conf(rd_kafka_conf_new(), rd_kafka_conf_destroy);
    for (const Property& property : fixed) {
        if (!property.second.empty()) {
            set(conf, property);
        }
    }
    for (const Property& property : usual) {
        set(conf, property);
    }
    std::string brokers;
    for (const Value& broker : options["brokers"].items()) {
        brokers += (brokers.empty() ? "" : ",") + broker.as_text();
    }
    set(conf, {"bootstrap.servers", brokers}, options["brokers"].place());
    for (const Value::Entry& entry : options["properties"].entries()) {
        set_for_user(conf, {entry.key, entry.value.as_text()}, entry.key_place);
    }
    // librdkafka would say so only at the start. A file may yet change either property.
    if (options["properties_file"].is_null() && acks_of(conf) != "-1" &&
        value_of(conf, "enable.idempotence") == "true") {
        options["properties"].fail("'acks' other than 'all' needs 'enable.idempotence: false'");
    }
    return conf;
}

void add_properties_file(const Conf& conf, const Value& options) {
    if (options["properties_file"].is_null()) {
        return;
    }
    Place place{std::make_shared<const std::string>(options["properties_file"].as_text()), 0, 1};
    std::ifstream file(*place.file);
    if (!file) {
        throw UsageError(fmt::format("cannot read {}: {}", *place.file, errno_text()));
    }
    // A line may end in LF, in CR or in both, and the file may start with a byte order mark.
    const std::string text{std::istreambuf_iterator<char>(file), {}};
    const std::string_view lines = std::string_view(text).substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
    for (const std::string_view line : split(lines, lines.find('\n') != std::string::npos ? '\n' : '\r')) {
        ++place.line;
        if (line.empty() || line.starts_with('#') || line.starts_with('!')) {
            continue;
        }
        // As in Java's files, a colon will do too. An error shows the name, which must not reach into a
        // password.
        const std::string_view name = line.substr(0, line.find_first_of("=: \t"));
        const std::string_view rest = trimmed(line.substr(name.size()));
        if (!rest.starts_with('=') && !rest.starts_with(':')) {
            place.fail("expected NAME=VALUE");
        }
        set_for_user(conf, {name, trimmed(rest.substr(1))}, place);
    }
}

ByteCount stated_limit(const Value& options) {
    const Conf conf = make_conf(options);
    if (const Value& file = options["properties_file"]; !file.is_null()) {
        // Whoever checks a configuration may not be allowed to read its secrets. The run then checks again.
        if (::access(file.as_text().c_str(), R_OK) != 0) {
            return UINT64_MAX;
        }
        add_properties_file(conf, options);
    }
    const std::string limit = value_of(conf, "message.max.bytes");
    return limit == no_limit ? 0 : std::stoull(limit);
}

}  // namespace weir::devices::kafka
