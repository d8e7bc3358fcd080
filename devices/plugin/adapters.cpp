// A plugin as a Stage or a Sink.

#include <fmt/core.h>

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "devices/plugin/instance.h"
#include "devices/plugin/plugin.h"
#include "runtime/per_format.h"
#include "runtime/sink.h"

namespace weir::devices {
namespace {

/// Shows frames to a plugin, one at a time, and answers what it asks about them.
class FrameServer {
public:
    explicit FrameServer(const runtime::DeviceContext& context)
        : plugin_({context.options, context.name, context.counters, context.trouble, context.run}),
          formats_([](const format::Format& format) { return format; }) {
        frame_.field = [](const weir_frame* frame, const char* name, std::uint64_t* value) {
            return of(frame).plugin_.serve<int>(WEIR_FAILED, [&] { return of(frame).field(name, *value); });
        };
        frame_.time = [](const weir_frame* frame, std::uint64_t* ticks, double* rate) {
            return of(frame).plugin_.serve<int>(WEIR_FAILED, [&] { return of(frame).time(ticks, *rate); });
        };
        frame_.replace = [](const weir_frame* frame, const void* data, std::size_t length) {
            return of(frame).plugin_.serve<void*>(nullptr, [&] { return of(frame).replace(data, length); });
        };
    }

    PluginInstance& plugin() { return plugin_; }
    Duration timer() const { return plugin_.timer(); }

    /// A sink has no `verdict`.
    void show(const transport::Batch& batch, runtime::Verdict::Run run, runtime::Verdict* verdict) {
        const transport::StreamInfo& stream = batch.stream();
        format_ = &formats_.of(stream);
        verdict_ = verdict;
        frame_.stream = stream.id;
        frame_.readout = stream.device.c_str();
        frame_.format = stream.format.c_str();
        for (index_ = run.index; index_ < run.index + run.count; ++index_) {
            const ByteView bytes = batch.frame(index_);
            frame_.data = bytes.data();
            frame_.length = bytes.size();
            frame_.number = batch.first() + index_;
            frame_.arrival = batch.arrival(index_);
            replaced_ = false;
            const int result = plugin_.call(&weir_plugin::frame, &frame_);
            if (result != WEIR_OK && (result != WEIR_DROP || replaced_ || verdict == nullptr)) {
                throw Error(replaced_ ? "the plugin dropped a frame that it had replaced"
                                      : fmt::format("the plugin returned {} for a frame", result));
            }
            if (result == WEIR_OK && !replaced_ && verdict != nullptr) {
                verdict->keep(index_);
            }
        }
    }

private:
    static FrameServer& of(const weir_frame* frame) { return *static_cast<FrameServer*>(frame->context); }

    /// A stage before this one may have cut the frame short.
    const std::byte* header() const {
        if (frame_.length < format_->header()) {
            throw Error(
                fmt::format("a frame of {} bytes is shorter than its format's header", frame_.length));
        }
        return static_cast<const std::byte*>(frame_.data);
    }

    int field(std::string_view name, std::uint64_t& value) const {
        const format::Field* found = format_->field(name);
        if (found == nullptr) {
            throw Error(fmt::format("the format of {} has no field {}{}", in_quotes(frame_.readout),
                                    in_quotes(name), suggestion(name, format_->field_names())));
        }
        value = found->read(header());
        return WEIR_OK;
    }

    int time(std::uint64_t* words, double& rate) const {
        const format::Timestamp* stamp = format_->time();
        if (stamp == nullptr) {
            return WEIR_NOTHING;
        }
        const format::Ticks ticks = stamp->ticks.read(header());
        words[0] = static_cast<std::uint64_t>(ticks);
        words[1] = static_cast<std::uint64_t>(ticks >> 64);
        rate = stamp->rate;
        return WEIR_OK;
    }

    void* replace(const void* data, std::size_t length) {
        const PluginLibrary& library = plugin_.library();
        if (!library.has(WEIR_REWRITES)) {
            throw Error("it replaces a frame, but has not declared that it rewrites");
        }
        if (replaced_) {
            throw Error("it replaces one frame twice");
        }
        if (length == 0 || length > (library.table.longest != 0 ? library.table.longest : gib)) {
            throw Error(fmt::format("a replacement of {} bytes is empty, or above its 'longest'", length));
        }
        std::byte* place = verdict_->replace(index_, length).data();
        replaced_ = true;
        const std::size_t copied = data != nullptr ? length : std::min(length, frame_.length);
        std::copy_n(static_cast<const std::byte*>(data != nullptr ? data : frame_.data), copied, place);
        std::fill(place + copied, place + length, std::byte{});
        return place;
    }

    PluginInstance plugin_;
    runtime::PerFormat<format::Format> formats_;
    weir_frame frame_{.size = sizeof(weir_frame), .context = this};
    const format::Format* format_ = nullptr;
    runtime::Verdict* verdict_ = nullptr;
    std::uint32_t index_ = 0;
    bool replaced_ = false;
};

class PluginStage final : public runtime::Stage {
public:
    explicit PluginStage(const runtime::DeviceContext& context)
        : server_(context),
          recorded_clock_(context.configuration.has("deterministic") &&
                          context.configuration["deterministic"].as_flag()) {}

    void process(const transport::Batch& batch, runtime::Verdict& verdict) override {
        server_.show(batch, {0, batch.size()}, &verdict);
    }

    Duration idle_period() const override { return server_.timer(); }

    void idle(Instant time) override {
        const auto recorded = static_cast<WallTime>(Duration(time.time_since_epoch()).count());
        server_.plugin().call(&weir_plugin::idle, recorded_clock_ ? recorded : wall_time());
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

}  // namespace

std::unique_ptr<runtime::Stage> make_plugin_stage(const runtime::DeviceContext& context) {
    return std::make_unique<PluginStage>(context);
}

std::unique_ptr<runtime::Sink> make_plugin_sink(const runtime::DeviceContext& context,
                                                runtime::SinkHost& host) {
    return runtime::make_sink<PluginSink>(context, host);
}

}  // namespace weir::devices
