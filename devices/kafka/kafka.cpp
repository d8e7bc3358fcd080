#include "devices/kafka/kafka.h"

#include <algorithm>
#include <charconv>

#include "core/module.h"
#include "core/text.h"
#include "devices/device_types.h"

namespace weir {
namespace {

const KafkaModule& kafka_module() {
    return load_module<KafkaModule>({"kafka", "librdkafka-dev", "librdkafka1"});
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

void check_options(const Value& options, std::span<const Upstream> /*upstream*/) {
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
        kafka_module().check(options);
    }
}

}  // namespace

const DeviceType& kafka_type() {
    static const DeviceType type{
        .name = "kafka",
        .summary = "Produces each frame as a Kafka record: see [Kafka](kafka.md).",
        .role = Role::sink,
        .schema = {{.name = "brokers", .help = "Each as `HOST:PORT`.", .required = true, .many = true},
                   {.name = "topic", .help = "Where the records go.", .required = true},
                   {.name = "properties", .kind = OptionKind::any, .help = "librdkafka's own, by name."},
                   {.name = "properties_file",
                    .kind = OptionKind::path,
                    .help = "More of them, as lines of `NAME=VALUE`. Put passwords here, since recordings "
                            "hold the configuration."}},
        .check = check_options,
        .make_sink = [](const DeviceContext& context,
                        SinkHost& host) { return kafka_module().make_sink(context, host); },
        .buffers = 2 * kafka_window,
    };
    return type;
}

}  // namespace weir
