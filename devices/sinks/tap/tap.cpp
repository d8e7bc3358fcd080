#include "core/error.h"
#include "core/log.h"
#include "devices/device_types.h"
#include "devices/sinks/tap/sample.h"
#include "runtime/per_format.h"
#include "runtime/sink.h"

namespace weir::devices {
namespace {

/// The longest that a frame stays pending, which bounds both a sample's age and the delay of the run's end.
constexpr Duration longest_hold = 100ms;
constexpr Duration retry_interval = 200ms;

/// Publishes a sample of what it is sent. Its link is lossy, so while it leaves frames pending, the sender
/// drops further batches without copying them.
class Tap final : public runtime::Sink {
public:
    explicit Tap(const runtime::DeviceContext& context)
        : context_(context),
          published_(context.counters.get("published", "Frames that were published, to viewers or to none")),
          published_bytes_(context.counters.get("published_bytes", "The bytes of those frames")),
          port_(context.counters.get("port", "The TCP port that the tap listens on", CounterKind::gauge)),
          refused_(context.counters.get("refused", "Connections from hosts that allow_from does not name")),
          sampler_(context.options["rate"]),
          formats_([](const format::Format& format) { return format; }) {
        listen();
    }

    std::uint64_t pending() const override { return pending_; }

    void write(const transport::Batch& batch) override {
        pending_ += batch.size();
        taken_ = std::min(taken_, now());

        const format::Format& format = formats_.of(batch.stream());
        std::optional<std::uint32_t> chosen;
        for (std::uint32_t index = 0; index < batch.size(); ++index) {
            if (sampler_.offer(source_key(batch.stream().id, format, batch.frame(index)))) {
                chosen = index;
            }
        }
        if (chosen) {
            const ByteView frame = batch.frame(*chosen);
            message_.frame.assign(frame.begin(), frame.end());
            sample_.stream = batch.stream();
            sample_.number = batch.first() + *chosen;
            sample_.arrival = batch.arrival(*chosen);
        }
    }

    bool poll(Instant time, bool hurry) override {
        if (time >= retry_) {
            listen();
        }
        const bool release = time >= release_due() || (hurry && pending_ != 0);
        const bool publish = time >= sampler_.due();
        if (publish) {
            send();
            sampler_.sent(time, message_.frame.size());
        }
        if (release) {
            pending_ = 0;
            taken_ = never;
        }
        return publish || release;
    }

    Instant deadline() override { return std::min({retry_, release_due(), sampler_.due()}); }

    bool finish() override {
        poll(now(), true);
        return true;
    }

private:
    /// Where the frame in `message_` came from.
    struct Sample {
        transport::StreamInfo stream;
        std::uint64_t number = 0;
        WallTime arrival = 0;
    };

    /// A successor takes its predecessor's port, where viewers will look for it, and waits for it if it must.
    void listen() {
        Endpoint endpoint = parse_tap_address(context_.options["address"]);
        const bool successor = port_.get() != 0;
        endpoint.port = successor ? static_cast<std::uint16_t>(port_.get()) : endpoint.port;
        try {
            const AllowList allowed(context_.options["allow_from"]);
            endpoint = socket_.emplace(TapSocket::publisher(endpoint, allowed, refused_)).endpoint();
        } catch (const Error& error) {
            if (!successor) {
                throw;
            }
            if (std::exchange(retry_, now() + retry_interval) == never) {
                log_warning("{}; trying again", error.what());
            }
            context_.trouble.set(error.what());
            return;
        }
        retry_ = never;
        context_.trouble.set("");
        port_.set(endpoint.port);
        log_info("publishing on tcp://{}", endpoint.text());
    }

    Instant release_due() const {
        return pending_ == 0 ? never : std::min(sampler_.next(), taken_ + longest_hold);
    }

    void send() {
        if (!socket_) {
            return;
        }
        const format::Format& format = formats_.of(sample_.stream);
        Value about;
        about.set("node", sample_.stream.node);
        about.set("device", sample_.stream.device);
        about.set("stream", fmt::format("{:016x}", sample_.stream.id));
        about.set("number", sample_.number);
        about.set("arrival", sample_.arrival);
        about.set("fields", decode_fields(format, message_.frame));
        about.set("format", format.description());
        message_.topic = sample_.stream.device + "/" + source_of(format, message_.frame);
        message_.json = to_json(about);
        socket_->send(message_);
        published_.add();
        published_bytes_.add(message_.frame.size());
    }

    const runtime::DeviceContext& context_;
    Counter& published_;
    Counter& published_bytes_;
    Counter& port_;
    Counter& refused_;
    Sampler sampler_;
    runtime::PerFormat<format::Format> formats_;
    std::optional<TapSocket> socket_;
    Instant retry_ = never;
    std::uint64_t pending_ = 0;
    /// When the oldest pending frame came.
    Instant taken_ = never;
    Sample sample_;
    TapMessage message_;
};

}  // namespace

const runtime::DeviceType& tap_type() {
    static const runtime::DeviceType type{
        .name = "tap",
        .summary = "Publishes samples of the frames to viewers, and never slows the run.",
        .kind = runtime::DeviceKind::sink,
        .schema = {{.name = "address",
                    .help = "Where viewers subscribe. Port 0 picks a free one and logs it.",
                    .fallback = usual_tap_address},
                   {.name = "rate",
                    .kind = OptionKind::rate,
                    .help = "The most frames or bytes that it publishes a second, over all sources.",
                    .fallback = "10 Hz"}},
        .check = [](const Value& options,
                    std::span<const runtime::Upstream>) { parse_tap_address(options["address"]); },
        .make_sink = runtime::make_sink<Tap>,
        .never_blocks = true,
        // ZeroMQ frees the address in the background.
        .needs_new_process = true,
        .parse_address = parse_tap_address,
    };
    return type;
}

}  // namespace weir::devices
