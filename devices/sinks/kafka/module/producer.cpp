#include <fmt/core.h>
#include <librdkafka/rdkafka.h>
#include <syslog.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <deque>
#include <fstream>
#include <iterator>
#include <memory>
#include <optional>

#include "core/error.h"
#include "core/fd.h"
#include "core/log.h"
#include "core/options/units.h"
#include "core/text.h"
#include "devices/sinks/kafka/kafka.h"
#include "runtime/per_format.h"

namespace weir::devices::kafka {
namespace {

/// What librdkafka keeps beside a frame, roughly.
constexpr ByteCount record_cost = 512;
/// A broker that hangs, or is cut off, causes no error for a minute.
constexpr Duration broker_patience = 3s;
constexpr int probe_milliseconds = 100;

using Conf = std::unique_ptr<rd_kafka_conf_t, void (*)(rd_kafka_conf_t*)>;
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

/// A property's value as librdkafka has understood it. A topic's properties have none until one is set.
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

/// weir's defaults, with the key `properties` over them. Throws UsageError with the place.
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

/// Adds the properties in the file that the key `properties_file` names. Throws UsageError.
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

/// Produces each frame as a record. After a refusal it throws, and its successor gets the open frames again.
class Producer final : public runtime::Sink {
public:
    explicit Producer(const runtime::DeviceContext& context)
        : trouble_(context.trouble),
          duplicates_(context.counters.get("duplicates", "Resent frames that were not produced again")),
          topic_(context.options["topic"].as_text()),
          watch_(context.waiter.watch(bell_.fd(), [this] { bell_.clear(); })) {
        open(context.options);
    }

    Traits traits() const override { return {.duplicates = &duplicates_}; }
    std::uint64_t pending() const override { return pending_; }
    bool ready() const override { return waiting_ < kafka_window; }

    void write(const transport::Batch& batch) override {
        SentBatch& sent = batches_.emplace_back(SentBatch{batch.size()});
        pending_ += batch.size();
        for (std::uint32_t index = 0; index < batch.size(); ++index) {
            produce(batch, index, sent);
        }
    }

    bool poll(Instant time, bool /*hurry*/) override {
        const bool heard = rd_kafka_poll(client_.get(), 0) != 0;
        if (refusal_ != RD_KAFKA_RESP_ERR_NO_ERROR) {
            throw Error(refusal_text(refusal_));
        }
        if (std::array<char, 512> cause{};
            rd_kafka_fatal_error(client_.get(), cause.data(), cause.size()) != 0) {
            throw Error(fmt::format("the Kafka producer has failed: {}", cause.data()));
        }
        watch_brokers(time);
        for (; !batches_.empty() && batches_.front().unacknowledged == 0; batches_.pop_front()) {
            pending_ -= batches_.front().frames;
        }
        return heard;
    }

    Instant deadline() override { return look_at_; }
    bool finish() override { return batches_.empty(); }

private:
    struct SentBatch {
        std::uint32_t frames = 0;
        std::uint32_t unacknowledged = 0;
    };

    void open(const Value& options) {
        Conf conf = make_conf(options);
        add_properties_file(conf, options);
        rd_kafka_conf_set_opaque(conf.get(), this);
        rd_kafka_conf_set_dr_msg_cb(conf.get(),
                                    [](rd_kafka_t*, const rd_kafka_message_t* record, void* self) {
                                        static_cast<Producer*>(self)->settle(*record);
                                    });
        rd_kafka_conf_set_error_cb(conf.get(), [](rd_kafka_t*, int code, const char* cause, void* self) {
            static_cast<Producer*>(self)->hear_error(code, cause);
        });
        rd_kafka_conf_set_log_cb(conf.get(), [](const rd_kafka_t*, int level, const char*, const char* text) {
            log_line(level <= LOG_WARNING ? LogLevel::warning : LogLevel::info, text);
        });
        std::array<char, 512> cause{};
        // It takes the configuration over only if it succeeds.
        rd_kafka_conf_t* given = conf.release();
        client_.reset(rd_kafka_new(RD_KAFKA_PRODUCER, given, cause.data(), cause.size()));
        if (!client_) {
            conf.reset(given);
            throw UsageError(fmt::format("librdkafka refuses the properties: {}", cause.data()));
        }
        rd_kafka_queue_t* events = rd_kafka_queue_get_main(client_.get());
        const std::uint64_t one = 1;
        rd_kafka_queue_io_event_enable(events, bell_.fd(), &one, sizeof one);
        rd_kafka_queue_destroy(events);
    }

    void produce(const transport::Batch& batch, std::uint32_t index, SentBatch& sent) {
        const transport::StreamInfo& stream = batch.stream();
        const ByteView frame = batch.frame(index);
        source_.assign(stream.node).append("/").append(stream.device);
        const format::Format& format = formats_.of(stream);
        char separator = '/';
        for (const format::NamedField& each : format.fields().first(format.source_names().size())) {
            if (frame.size() >= format.header()) {
                fmt::format_to(std::back_inserter(source_), "{}{}={}", std::exchange(separator, ','),
                               each.name, each.field.read(frame.data()));
            }
        }
        key_.clear();
        fmt::format_to(std::back_inserter(key_), "{:016x}:{}", stream.id, batch.first() + index);
        const std::string arrival = std::to_string(batch.arrival(index));

        using Pointer = decltype(rd_kafka_vu_t::u.mem.ptr);
        const auto header = [](const char* name, const std::string& text) {
            return rd_kafka_vu_t{RD_KAFKA_VTYPE_HEADER,
                                 {.header = {name, text.data(), static_cast<ssize_t>(text.size())}}};
        };
        const std::array<rd_kafka_vu_t, 7> parts{{
            {RD_KAFKA_VTYPE_TOPIC, {.cstr = topic_.c_str()}},
            {RD_KAFKA_VTYPE_MSGFLAGS, {.i = RD_KAFKA_MSG_F_COPY}},
            {RD_KAFKA_VTYPE_KEY, {.mem = {source_.data(), source_.size()}}},
            {RD_KAFKA_VTYPE_VALUE, {.mem = {Pointer{const_cast<std::byte*>(frame.data())}, frame.size()}}},
            {RD_KAFKA_VTYPE_OPAQUE, {.ptr = &sent}},
            header("weir-key", key_),
            header("weir-arrival", arrival),
        }};
        if (rd_kafka_error_t* error = rd_kafka_produceva(client_.get(), parts.data(), parts.size())) {
            const rd_kafka_resp_err_t code = rd_kafka_error_code(error);
            rd_kafka_error_destroy(error);
            throw Error(refusal_text(code));
        }
        if (waiting_ == 0) {
            look_at_ = now() + broker_patience;
        }
        ++sent.unacknowledged;
        waiting_ += frame.size() + record_cost;
    }

    void settle(const rd_kafka_message_t& record) {
        if (record.err != RD_KAFKA_RESP_ERR_NO_ERROR) {
            refusal_ = record.err;
            return;
        }
        --static_cast<SentBatch*>(record._private)->unacknowledged;
        waiting_ -= record.len + record_cost;
        answered_ = true;
    }

    void watch_brokers(Instant time) {
        const bool answered = std::exchange(answered_, false);
        if (!answered && time < look_at_) {
            return;
        }
        const std::optional<rd_kafka_resp_err_t> topic = answered ? RD_KAFKA_RESP_ERR_NO_ERROR : probe();
        if (answered || (waiting_ == 0 && topic)) {
            look_at_ = waiting_ == 0 ? never : time + broker_patience;
            if (std::exchange(troubled_, false)) {
                trouble_.set("");
            }
            return;
        }
        look_at_ = time + 1s;
        const bool was_troubled = std::exchange(troubled_, true);
        if (topic.value_or(RD_KAFKA_RESP_ERR_NO_ERROR) != RD_KAFKA_RESP_ERR_NO_ERROR) {
            trouble_.set(refusal_text(*topic));
        } else if (topic) {
            trouble_.set(fmt::format("a Kafka broker answers, but has acknowledged no record for {}",
                                     duration_text(broker_patience)));
        } else if (!was_troubled) {
            trouble_.set("no Kafka broker takes records: none has answered for " +
                         duration_text(broker_patience));
        }
    }

    /// What a broker says of the topic, or nothing if none answers. librdkafka does not tell when a broker is
    /// back, and holds the records for a missing topic for 30 s without a word.
    std::optional<rd_kafka_resp_err_t> probe() const {
        const rd_kafka_metadata_t* answer = nullptr;
        if (rd_kafka_metadata(client_.get(), 0, nullptr, &answer, probe_milliseconds) !=
            RD_KAFKA_RESP_ERR_NO_ERROR) {
            return std::nullopt;
        }
        // It covers the one topic that has been produced to, if any.
        const rd_kafka_resp_err_t code =
            answer->topic_cnt != 0 ? answer->topics[0].err : RD_KAFKA_RESP_ERR_NO_ERROR;
        rd_kafka_metadata_destroy(answer);
        return code;
    }

    void hear_error(int code, const char* cause) {
        if (code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN || code == RD_KAFKA_RESP_ERR__AUTHENTICATION) {
            troubled_ = true;
            answered_ = false;
            look_at_ = std::min(look_at_, now() + 1s);
            trouble_.set(fmt::format("no Kafka broker takes records: {}", cause));
        }
    }

    std::string refusal_text(rd_kafka_resp_err_t code) const {
        if (code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART || code == RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC) {
            return fmt::format("the Kafka topic '{}' does not exist: create it, or correct 'topic'", topic_);
        }
        return fmt::format(
            "the topic {} refuses a frame: {}{}", topic_, rd_kafka_err2str(code),
            code == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE ? " (raise its max.message.bytes)" : "");
    }

    SharedText& trouble_;
    Counter& duplicates_;
    std::string topic_;
    runtime::PerFormat<format::Format> formats_{[](const format::Format& format) { return format; }};
    /// librdkafka holds pointers to these.
    std::deque<SentBatch> batches_;
    std::uint64_t pending_ = 0;
    ByteCount waiting_ = 0;
    std::string source_;
    std::string key_;
    rd_kafka_resp_err_t refusal_ = RD_KAFKA_RESP_ERR_NO_ERROR;
    bool troubled_ = false;
    /// A record has been acknowledged in this poll.
    bool answered_ = false;
    /// When to complain if records wait, or else to ask whether the trouble is over.
    Instant look_at_ = never;
    Bell bell_;
    Waiter::Watch watch_;
    std::unique_ptr<rd_kafka_t, void (*)(rd_kafka_t*)> client_{nullptr, rd_kafka_destroy};
};

}  // namespace
}  // namespace weir::devices::kafka

extern "C" const weir::devices::KafkaModule weir_module_entry{
    .check = [](const weir::Value& options) { weir::devices::kafka::make_conf(options); },
    .stated_limit = weir::devices::kafka::stated_limit,
    .make_sink = weir::runtime::make_sink<weir::devices::kafka::Producer>};
