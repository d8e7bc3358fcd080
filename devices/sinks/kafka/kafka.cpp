#include "devices/sinks/kafka/kafka.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "core/module.h"
#include "core/options/units.h"
#include "core/text.h"
#include "devices/device_types.h"

namespace weir::devices {
namespace {

constexpr ModuleName module_name{"kafka", "librdkafka-dev", "librdkafka1"};

const KafkaModule& kafka_module() {
    return load_module<KafkaModule>(module_name);
}

/// librdkafka takes any text, and then tries to connect for ever.
void check_brokers(const Value& brokers) {
    const std::string text = brokers.as_text();
    const auto is_sound = [](std::string_view broker) {
        const std::size_t colon = broker.rfind(':');
        if (colon == std::string_view::npos || broker.ends_with(']') ||
            broker.substr(colon).starts_with("://")) {
            return !broker.empty();
        }
        std::uint16_t port = 0;
        const char* end = broker.data() + broker.size();
        return std::from_chars(broker.data() + colon + 1, end, port).ptr == end && port != 0;
    };
    if (text.empty() || !std::ranges::all_of(split(text, ','), is_sound)) {
        brokers.fail("expected a broker as HOST:PORT, but found " + brokers.describe());
    }
}

void check_options(const Value& options, std::span<const runtime::Upstream> /*upstream*/) {
    constexpr std::size_t longest_topic = 249;
    const std::string topic = lower_case(options["topic"].as_text());
    if (topic.empty() || topic.size() > longest_topic || topic == "." || topic == ".." ||
        topic.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") != std::string::npos) {
        options["topic"].fail("a Kafka topic is up to 249 letters, digits, '.', '_' and '-', unlike " +
                              options["topic"].describe());
    }
    if (options["brokers"].items().empty()) {
        options["brokers"].fail("'brokers' needs at least one HOST:PORT");
    }
    for (const Value& broker : options["brokers"].items()) {
        check_brokers(broker);
    }
    if (!options["properties"].is_null()) {
        if (!options["properties"].is_map()) {
            // The message does not repeat the value, which may hold a password.
            options["properties"].fail("'properties' needs keys with values, as in {linger.ms: 5}");
        }
        kafka_module().check(options);
    }
}

void check_frame_size(const Value& options, const std::string& sender, ByteCount longest) {
    // The broker cannot be asked here, so its limit is Kafka's default unless the user states another.
    constexpr ByteCount usual_limit = mib + 12;
    // A record's key and headers, and the head of its batch.
    constexpr ByteCount overhead = 512;
    const bool may_state = !options["properties"].is_null() ||
                           (!options["properties_file"].is_null() && longest + overhead > usual_limit);
    const ByteCount stated = may_state ? kafka_module().stated_limit(options) : 0;
    const ByteCount limit = stated != 0 ? stated : usual_limit;
    if (longest + overhead > limit) {
        options.fail(fmt::format(
            "{} sends frames of up to {} bytes, but {} is {} bytes for a frame with its headers. Raise the "
            "topic's max.message.bytes, and state it here as 'properties: {{message.max.bytes: {}}}'",
            in_quotes(sender), count_text(longest),
            stated != 0 ? "the property 'message.max.bytes'" : "Kafka's usual limit", count_text(limit),
            round_up(longest + overhead, mib)));
    }
}

}  // namespace

const runtime::DeviceType& kafka_type() {
    static const runtime::DeviceType type{
        .name = "kafka",
        .summary = "Produces each frame as a Kafka record: see [Kafka](../guide/kafka.md).",
        .kind = runtime::DeviceKind::sink,
        .schema = {{.name = "brokers", .help = "Each as `HOST:PORT`.", .required = true, .many = true},
                   {.name = "topic", .help = "Where the records go.", .required = true},
                   {.name = "properties", .kind = OptionKind::any, .help = "librdkafka's own, by name."},
                   {.name = "properties_file",
                    .kind = OptionKind::path,
                    .help = "More of them, as lines of `NAME=VALUE`."}},
        .check = check_options,
        .make_sink = [](const runtime::DeviceContext& context,
                        runtime::SinkHost& host) { return kafka_module().make_sink(context, host); },
        .buffers = 2 * kafka_window,
        .module = &module_name,
        .check_frame_size = check_frame_size,
    };
    return type;
}

}  // namespace weir::devices
