// The device type `plugin`, and the adapters that make a plugin a Stage, a HoldingStage or a Sink.

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <iterator>
#include <map>

#include "core/containers.h"
#include "core/error.h"
#include "core/text.h"
#include "devices/device_types.h"
#include "devices/plugin/instance.h"
#include "devices/services/service.h"
#include "runtime/holding_stage.h"
#include "runtime/per_format.h"
#include "runtime/sink.h"

namespace weir::devices {
namespace {

/// Whether the device's clock is that of the recorded arrivals.
bool has_recorded_clock(const runtime::DeviceContext& context) {
    return context.configuration.has("deterministic") && context.configuration["deterministic"].as_flag();
}

/// The time that a plugin's `idle` gets.
WallTime idle_time(Instant time, bool recorded_clock) {
    return recorded_clock ? static_cast<WallTime>(Duration(time.time_since_epoch()).count()) : wall_time();
}

/// What the stage or the sink of `keys` sends. Throws UsageError with the place.
runtime::Product plugin_product(const Value& keys, std::span<const runtime::Upstream> upstream) {
    const PluginLibrary& library = load_plugin(keys);
    if (!library.has(WEIR_REWRITES) && library.table.kind != WEIR_HOLDING_STAGE) {
        return {};
    }
    std::vector<format::Format> inputs;
    std::ranges::transform(upstream, std::back_inserter(inputs), &runtime::Upstream::format);
    const PluginOutput output = PluginInstance::choose_output(keys, inputs);
    if (library.has(WEIR_REWRITES)) {
        return {runtime::Product::Kind::rewritten, output.format, output.longest};
    }
    const format::Format format = output.format.value_or(format::Format());
    const ByteCount usual = format.longest_is_stated() ? format.longest() : mib;
    return {runtime::Product::Kind::derived, format, output.longest != 0 ? output.longest : usual};
}

/// Shows frames to a plugin, one by one or in batches as it wishes, and answers what it asks about them.
class FrameServer {
public:
    explicit FrameServer(const runtime::DeviceContext& context,
                         decltype(PluginInstance::Setting::emit) emit = {},
                         decltype(PluginInstance::Setting::committed_counter) counter = {})
        : plugin_({.keys = context.options,
                   .device = context.name,
                   .counters = context.counters,
                   .trouble = context.trouble,
                   .run = context.run,
                   .emit = std::move(emit),
                   .committed_counter = std::move(counter)}),
          product_(plugin_product(context.options, context.upstream)),
          takes_batches_(plugin_.library().table.batch != nullptr),
          formats_([](const format::Format& format) { return format; }) {
        frame_.field = serve<WEIR_FAILED, &FrameServer::field>;
        frame_.time = serve<WEIR_FAILED, &FrameServer::time>;
        frame_.replace = serve<nullptr, &FrameServer::replace>;
        frame_.keep = serve<WEIR_FAILED, &FrameServer::keep>;
    }

    PluginInstance& plugin() { return plugin_; }
    const runtime::Product& product() const { return product_; }
    Duration timer() const { return plugin_.timer(); }

    /// A sink has no `verdict`.
    void show(const transport::Batch& batch, runtime::Verdict::Run run, runtime::Verdict* verdict) {
        verdict_ = verdict;
        first_ = batch.first();
        undecided_ = first_;
        begin(batch.stream());
        for (std::uint32_t index = run.index; index < run.index + run.count; ++index) {
            add(batch.frame(index), first_ + index, batch.arrival(index));
        }
        end();
    }

    // These are the three steps of show(), for frames that are in no batch.
    void begin(const transport::StreamInfo& stream) {
        format_ = &formats_.of(stream);
        frame_.stream = stream.id;
        frame_.readout = stream.device.c_str();
        frame_.format = stream.format.c_str();
    }

    void add(ByteView bytes, std::uint64_t number, WallTime arrival) {
        frame_.data = bytes.data();
        frame_.length = bytes.size();
        frame_.number = number;
        frame_.arrival = arrival;
        if (takes_batches_) {
            frames_.push_back(frame_);
            return;
        }
        const int result = plugin_.call(&weir_plugin::frame, &frame_);
        if (result != WEIR_OK && (result != WEIR_DROP || number < undecided_ || verdict_ == nullptr)) {
            throw Error(number < undecided_ ? "the plugin dropped a frame that it had replaced"
                                            : fmt::format("the plugin returned {} for a frame", result));
        }
        if (result == WEIR_OK && verdict_ != nullptr && number >= undecided_) {
            verdict_->keep(index_of(frame_));
        }
    }

    void end() {
        pointers_.clear();
        for (const weir_frame& frame : frames_) {
            pointers_.push_back(&frame);
        }
        if (!frames_.empty()) {
            plugin_.call(&weir_plugin::batch, pointers_.data(), pointers_.size());
            frames_.clear();
        }
    }

private:
    /// One of weir_frame's functions, which returns `failed` if `member` throws.
    template <auto failed, auto member, class Result, class... Arguments>
    static Result serve(const weir_frame* frame, Arguments... arguments) {
        FrameServer& server = *static_cast<FrameServer*>(frame->context);
        return server.plugin_.serve<Result>(failed, [&] { return (server.*member)(*frame, arguments...); });
    }

    std::uint32_t index_of(const weir_frame& frame) const {
        return static_cast<std::uint32_t>(frame.number - first_);
    }

    /// A stage before this one may have cut the frame short.
    const std::byte* header(const weir_frame& frame) const {
        if (frame.length < format_->header()) {
            throw Error(fmt::format("a frame of {} bytes is shorter than its format's header", frame.length));
        }
        return static_cast<const std::byte*>(frame.data);
    }

    int field(const weir_frame& frame, std::string_view name, std::uint64_t* value) const {
        const format::Field* found = format_->field(name);
        if (found == nullptr) {
            throw Error(fmt::format("the format of {} has no field {}{}", in_quotes(frame.readout),
                                    in_quotes(name), suggestion(name, format_->field_names())));
        }
        *value = found->read(header(frame));
        return WEIR_OK;
    }

    int time(const weir_frame& frame, std::uint64_t* words, double* rate) const {
        const format::Timestamp* stamp = format_->time();
        if (stamp == nullptr) {
            return WEIR_NOTHING;
        }
        const format::Ticks ticks = stamp->ticks.read(header(frame));
        words[0] = static_cast<std::uint64_t>(ticks);
        words[1] = static_cast<std::uint64_t>(ticks >> 64);
        *rate = stamp->rate;
        return WEIR_OK;
    }

    int keep(const weir_frame& frame) {
        if (verdict_ == nullptr || frame.number + 1 < undecided_) {
            throw Error("only a stage keeps frames, and only in the order of the batch");
        }
        if (std::exchange(undecided_, frame.number + 1) <= frame.number) {
            verdict_->keep(index_of(frame));
        }
        return WEIR_OK;
    }

    void* replace(const weir_frame& frame, const void* data, std::size_t length) {
        if (product_.kind != runtime::Product::Kind::rewritten) {
            throw Error("it replaces a frame, but has not declared that it rewrites");
        }
        if (frame.number < undecided_) {
            throw Error("it replaces one frame twice, or after it has kept that frame or a later one");
        }
        if (length == 0 || length > (product_.longest != 0 ? product_.longest : gib)) {
            throw Error(fmt::format("a replacement of {} bytes is empty, or above its 'longest'", length));
        }
        std::byte* place = verdict_->replace(index_of(frame), length).data();
        undecided_ = frame.number + 1;
        const std::size_t copied = data != nullptr ? length : std::min(length, frame.length);
        std::copy_n(static_cast<const std::byte*>(data != nullptr ? data : frame.data), copied, place);
        std::fill(place + copied, place + length, std::byte{});
        return place;
    }

    PluginInstance plugin_;
    runtime::Product product_;
    bool takes_batches_;
    runtime::PerFormat<format::Format> formats_;
    weir_frame frame_{.size = sizeof(weir_frame), .context = this};
    std::vector<weir_frame> frames_;
    std::vector<const weir_frame*> pointers_;
    const format::Format* format_ = nullptr;
    runtime::Verdict* verdict_ = nullptr;
    /// The number of the batch's first frame, and of the frame after the last that the plugin kept or
    /// replaced.
    std::uint64_t first_ = 0;
    std::uint64_t undecided_ = 0;
};

/// A plugin's `emit` cannot wait for room in the pool. So the frames that find none go into a backlog, which
/// is saved with the plugin's state, and the plugin gets no more input until the backlog has been sent.
class PluginHoldingStage final : public runtime::HoldingStage {
public:
    PluginHoldingStage(const runtime::DeviceContext& context, runtime::HoldingHost& host)
        : host_(host),
          recorded_clock_(has_recorded_clock(context)),
          server_(
              context, [this](std::size_t length) { return emit(length); },
              [this](std::string_view name) -> std::uint64_t& { return counter(name); }) {
        constructed_ = true;
        start_timer();
    }

    void add(const runtime::HeldFrame& frame, bool /*restored*/) override { input_.push_back(&frame); }

    bool step(Instant time) override {
        if (!backlog_.empty() || progress_.shown != 0) {
            return send_backlog();
        }
        if (!input_.empty()) {
            show_batch();
        } else if (flushed_ && !progress_.finished) {
            progress_.finished = true;
            call_with_output([&] { server_.plugin().call(&weir_plugin::finish); });
        } else if (time >= deadline()) {
            progress_.arrival = idle_time(time, recorded_clock_);
            call_with_output([&] { server_.plugin().call(&weir_plugin::idle, progress_.arrival); });
        } else {
            return false;
        }
        restart_timer(time);
        return true;
    }

    Instant deadline() const override { return progress_.finished ? never : progress_.idle_due; }
    /// step() leaves no frame waiting, so the buffer is never full while it has nothing to do.
    void evict(const runtime::HeldFrame& /*oldest*/) override {}
    void flush() override { flushed_ = true; }

    void save(Packer& state) const override {
        const void* data = nullptr;
        std::size_t length = 0;
        server_.plugin().call(&weir_plugin::save, &data, &length);
        const auto* bytes = static_cast<const std::byte*>(data);
        plugin_state_.assign(bytes, bytes + length);
        state.put_list(plugin_state_);
        state.put(progress_);
        state.put(backlog_.size());
        for (const std::vector<std::byte>& frame : backlog_) {
            state.put_list(frame);
        }
    }

    void restore(Unpacker& state) override {
        plugin_state_ = state.get_list<std::byte>();
        server_.plugin().call(&weir_plugin::restore, plugin_state_.data(), plugin_state_.size());
        progress_ = state.get<Progress>();
        backlog_.resize(state.get<std::size_t>());
        for (std::vector<std::byte>& frame : backlog_) {
            frame = state.get_list<std::byte>();
        }
        start_timer();
    }

private:
    /// Batches are kept small enough to yield about this much, so that the backlog fits into the saved state.
    static constexpr ByteCount usual_yield = 4 * mib;

    struct Progress {
        /// The plugin has had this many frames of `input_`. They are let go when their output has been sent.
        std::size_t shown = 0;
        std::size_t batch_limit = 1;
        /// The arrival time of what the plugin emits: that of its last frame, or the time of its last `idle`.
        WallTime arrival = 0;
        Instant idle_due = never;
        bool finished = false;
    };

    /// A live clock starts at 0 in each process. On a recorded clock, the first frame starts the timer.
    void start_timer() {
        if (!recorded_clock_) {
            restart_timer(Instant{});
        }
    }

    void restart_timer(Instant time) {
        progress_.idle_due = server_.timer() == 0ns ? never : time + server_.timer();
    }

    template <class Call>
    void call_with_output(Call call) {
        yield_ = 0;
        may_emit_ = true;
        call();
        may_emit_ = false;
    }

    void show_batch() {
        const runtime::HeldFrame& first = *input_.front();
        std::size_t& shown = progress_.shown;
        server_.begin(host_.stream_of(first).info);
        for (;
             shown < std::min(input_.size(), progress_.batch_limit) && input_[shown]->stream == first.stream;
             ++shown) {
            server_.add(input_[shown]->bytes(), input_[shown]->number, input_[shown]->arrival);
            progress_.arrival = input_[shown]->arrival;
        }
        call_with_output([&] { server_.end(); });
        const std::size_t most =
            std::min<std::size_t>(2 * progress_.batch_limit, transport::max_handle_frames);
        progress_.batch_limit = std::clamp<std::size_t>(shown * usual_yield / (yield_ + 1), 1, most);
    }

    ByteSpan emit(std::size_t length) {
        if (!may_emit_) {
            throw Error("it emits a frame outside process(), idle() and finish()");
        }
        const runtime::Product& product = server_.product();
        const format::Format& format = *product.format;
        const bool fixed = format.length() == format::Format::Length::fixed;
        const ByteCount least = std::max<ByteCount>(fixed ? format.longest() : format.header(), 1);
        const ByteCount most =
            format.longest_is_stated() ? std::min(format.longest(), product.longest) : product.longest;
        if (length < least || length > most) {
            throw Error(
                fmt::format("it emits a frame of {} bytes, and its 'format' and 'longest' allow {} to {}",
                            length, least, most));
        }
        yield_ += length + sizeof(std::uint64_t);
        progress_.arrival = progress_.arrival != 0 ? progress_.arrival : wall_time();
        const ByteSpan room = backlog_.empty() ? host_.emit(length, progress_.arrival) : ByteSpan();
        return room.empty() ? ByteSpan(backlog_.emplace_back(length)) : room;
    }

    /// Returns whether it got anywhere.
    bool send_backlog() {
        for (bool sent = false; !backlog_.empty(); backlog_.pop_front(), sent = true) {
            const ByteSpan room = host_.emit(backlog_.front().size(), progress_.arrival);
            if (room.empty()) {
                return sent;
            }
            std::ranges::copy(backlog_.front(), room.begin());
        }
        for (; progress_.shown != 0; --progress_.shown, input_.pop_front()) {
            host_.release(*input_.front(), ReleaseReason::combined);
        }
        return true;
    }

    std::uint64_t& counter(std::string_view name) {
        if (const auto known = counters_.find(name); known != counters_.end()) {
            return *known->second;
        }
        if (constructed_) {
            throw Error("a holding stage makes its counters in its constructor");
        }
        return *counters_.emplace(name, &host_.counter(name, "")).first->second;
    }

    runtime::HoldingHost& host_;
    bool recorded_clock_;
    bool constructed_ = false;
    bool flushed_ = false;
    bool may_emit_ = false;
    /// The bytes that the plugin has emitted in its last call.
    ByteCount yield_ = 0;
    Progress progress_;
    Queue<const runtime::HeldFrame*> input_;
    std::deque<std::vector<std::byte>> backlog_;
    std::map<std::string, std::uint64_t*, std::less<>> counters_;
    mutable std::vector<std::byte> plugin_state_;
    /// Last, as the plugin's constructor uses the members above.
    mutable FrameServer server_;
};

class PluginStage final : public runtime::Stage {
public:
    explicit PluginStage(const runtime::DeviceContext& context)
        : server_(context), recorded_clock_(has_recorded_clock(context)) {}

    void process(const transport::Batch& batch, runtime::Verdict& verdict) override {
        server_.show(batch, {0, batch.size()}, &verdict);
    }

    Duration idle_period() const override { return server_.timer(); }

    void idle(Instant time) override {
        server_.plugin().call(&weir_plugin::idle, idle_time(time, recorded_clock_));
    }

    void finish() override { server_.plugin().call(&weir_plugin::finish); }

private:
    FrameServer server_;
    bool recorded_clock_;
};

class PluginSink final : public runtime::Sink {
public:
    explicit PluginSink(const runtime::DeviceContext& context)
        : server_(context),
          flush_period_(context.options["flush"].as_duration()),
          idle_due_(next_idle(now())) {}

    Traits traits() const override { return {.flush_period = flush_period_}; }

    void write(const transport::Batch& batch) override {
        server_.show(batch, {0, batch.size()}, nullptr);
        had_frames_ = true;
    }

    void flush() override { server_.plugin().call(&weir_plugin::flush); }

    bool poll(Instant time, bool /*hurry*/) override {
        if (std::exchange(had_frames_, false)) {
            idle_due_ = next_idle(time);
        } else if (time >= idle_due_) {
            server_.plugin().call(&weir_plugin::idle, wall_time());
            idle_due_ = next_idle(time);
        }
        return false;
    }

    Instant deadline() override { return idle_due_; }

    bool finish() override {
        server_.plugin().call(&weir_plugin::finish);
        return true;
    }

private:
    Instant next_idle(Instant time) const { return server_.timer() == 0ns ? never : time + server_.timer(); }

    FrameServer server_;
    Duration flush_period_;
    Instant idle_due_;
    /// Since the last poll.
    bool had_frames_ = false;
};

Option flush_key() {
    return {.name = "flush",
            .kind = OptionKind::duration,
            .help = "For a sink: the longest that a frame waits for a flush.",
            .fallback = "100 ms",
            .most = Duration(1h).count()};
}

void require_field(std::string_view name, const Value& at, std::span<const runtime::Upstream> upstream) {
    for (const runtime::Upstream& kind : upstream) {
        if (kind.format.field(name) == nullptr) {
            at.fail(fmt::format("the plugin reads the field {}, which the format of {} lacks{}",
                                in_quotes(name), in_quotes(kind.device),
                                suggestion(name, kind.format.field_names())));
        }
    }
}

void check(const Value& keys, std::span<const runtime::Upstream> upstream) {
    const PluginLibrary& library = load_plugin(keys);
    for (const std::string_view name : library.fields) {
        require_field(name, keys["library"], upstream);
    }
    for (const Value* value : library.field_options(keys["options"])) {
        require_field(value->as_text(), *value, upstream);
    }
}

runtime::DeviceType type_of(const PluginLibrary& library) {
    runtime::DeviceType type{
        .name = "plugin", .schema = library.schema(), .check = check, .needs_new_process = true};
    if (library.table.kind == WEIR_SINK) {
        type.safe_in_replay = library.has(WEIR_SAFE_IN_REPLAY);
        type.kind = runtime::DeviceKind::sink;
        type.schema.push_back(flush_key());
        type.make_sink = runtime::make_sink<PluginSink>;
    } else if (library.table.kind == WEIR_DEVICE) {
        type.kind = runtime::DeviceKind::service;
        type.run = run_plugin_device;
    } else if (library.table.kind == WEIR_HOLDING_STAGE) {
        type.kind = runtime::DeviceKind::holding_stage;
        type.schema.push_back(runtime::holding_buffer_option());
        type.make_holding_stage = [](const runtime::DeviceContext& context,
                                     runtime::HoldingHost& host) -> std::unique_ptr<runtime::HoldingStage> {
            return std::make_unique<PluginHoldingStage>(context, host);
        };
        type.product = plugin_product;
    } else {
        type.output_optional = true;
        type.make_stage = [](const runtime::DeviceContext& context) -> std::unique_ptr<runtime::Stage> {
            return std::make_unique<PluginStage>(context);
        };
        type.product = plugin_product;
    }
    type.role = runtime::role_of(type.kind);
    return type;
}

const runtime::DeviceType& resolve(const Value& given, const std::string& folder) {
    static std::map<const PluginLibrary*, runtime::DeviceType> types;
    if (given["library"].is_null()) {
        // Its schema says what is missing or misspelt.
        return plugin_type();
    }
    const PluginLibrary& library = load_plugin(given, folder);
    if (library.table.kind == WEIR_DRIVER) {
        given["library"].fail(
            fmt::format("{} is a driver, and no stage or sink: name it in a readout, as "
                        "'driver: {{type: plugin, library: ...}}'",
                        library.path));
    }
    library.require_options(given);
    return types.try_emplace(&library, type_of(library)).first->second;
}

}  // namespace

const runtime::DeviceType& plugin_type() {
    static const runtime::DeviceType type = [] {
        Schema schema = any_plugin_schema();
        schema.push_back(flush_key());
        schema.emplace_back(runtime::holding_buffer_option()).help =
            "For a holding stage: memory for its input. By default 128 MiB.";
        return runtime::DeviceType{
            .name = "plugin",
            .summary = "A stage, a sink or a device of your own: see [Plugins](../guide/plugins.md).",
            .schema = std::move(schema),
            .resolve = resolve};
    }();
    return type;
}

}  // namespace weir::devices
