#include <syslog.h>

#include <array>
#include <deque>
#include <iterator>
#include <optional>

#include "core/error.h"
#include "core/fd.h"
#include "core/log.h"
#include "core/options/units.h"
#include "devices/sinks/kafka/kafka.h"
#include "devices/sinks/kafka/module/properties.h"
#include "runtime/per_format.h"

namespace weir::devices::kafka {
namespace {

/// What librdkafka keeps beside a frame, roughly.
constexpr ByteCount record_cost = 512;
/// A broker that hangs, or is cut off, causes no error for a minute.
constexpr Duration broker_patience = 3s;
constexpr int probe_milliseconds = 100;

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
            fail(refusal_);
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
            fail(code);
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

    /// A successor gets the open frames again.
    [[noreturn]] void fail(rd_kafka_resp_err_t code) const { throw Error(refusal_text(code)); }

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
