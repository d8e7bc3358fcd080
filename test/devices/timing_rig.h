#pragma once

#include <deque>
#include <map>

#include "core/options/yaml.h"
#include "devices/device_types.h"
#include "devices/stages/timing/slice_frame.h"

namespace weir {

using namespace format;
using namespace runtime;
using namespace devices;

/// A frame of a board whose clock counts microseconds.
struct TimedFrame {
    std::uint32_t source = 0;
    std::uint32_t flag = 0;
    std::uint64_t ticks = 0;
    /// Tells it from all others.
    std::uint64_t serial = 0;
};

inline Format timed_format(std::string_view more_time_keys = "") {
    return Format::parse(parse_yaml(R"({byte_order: little, header: 24, length: 24,
        source: {source: {offset: 0, size: 4}}, fields: {flag: {offset: 4, size: 4}},
        time: {offset: 8, size: 8, rate: 1000000)" +
                                        std::string(more_time_keys) + "}}",
                                    "format"));
}

/// A stage that holds frames, with no process around it and a clock that the test moves. All its streams have
/// one format, and the stream `side` is the second input.
class TimingRig final : private HoldingHost {
public:
    using Bytes = std::vector<std::byte>;
    static constexpr std::uint16_t side = 4095;

    TimingRig(const DeviceType& type, std::string_view options, const Format& format = timed_format())
        : type_(type),
          options_(apply_schema(type.schema, parse_yaml(options, "node.yaml"), "the device", "/")),
          upstream_{{.device = "link", .format = format, .slot_size = mib, .senders = 1}},
          context_{name_, name_, 1, options_, configuration_, *named_, trouble_, waiter_, {}, upstream_},
          stage_(type.make_holding_stage(context_, *this)) {}

    Format product() const { return type_.product(options_, upstream_).format.value(); }

    /// Lets time pass, for the arrivals and for the timeouts.
    void pass(Duration time) {
        clock_ += time;
        settle();
    }

    void add(const TimedFrame& frame, std::uint16_t stream = 0) { add(bytes_of(frame), stream); }

    void add(ByteView bytes, std::uint16_t stream) {
        streams_.try_emplace(stream, HeldStream{{stream + 1U, "node", "board" + std::to_string(stream), ""},
                                                0,
                                                upstream_[0].format,
                                                stream == side});
        Bytes& memory = kept_.emplace_back(sizeof(HeldFrame) + bytes.size());
        std::ranges::copy(bytes, memory.begin() + sizeof(HeldFrame));
        const auto arrival = static_cast<WallTime>(span_of(clock_.time_since_epoch()));
        stage_->add(*new (memory.data()) HeldFrame{.number = numbers_[stream]++,
                                                   .arrival = arrival,
                                                   .taken = clock_,
                                                   .size = static_cast<std::uint32_t>(bytes.size()),
                                                   .stream = stream},
                    false);
        settle();
    }

    void command(std::string_view text) {
        stage_->command(text, clock_);
        settle();
    }

    void end(std::uint16_t stream) {
        stage_->stream_ended(streams_.at(stream), clock_);
        settle();
    }

    /// Does what a full buffer does.
    void evict() {
        if (!kept_.empty()) {
            stage_->evict(head_of(kept_.front()));
            settle();
        }
    }

    /// Replaces the stage by a successor.
    void restart() {
        Bytes memory(mib / 4);
        Packer saved(memory);
        stage_->save(saved);
        stage_ = type_.make_holding_stage(context_, *this);
        Unpacker state(memory);
        stage_->restore(state);
        for (Bytes& frame : kept_) {
            if (head_of(frame).released == 0) {
                stage_->add(head_of(frame), true);
            }
        }
        settle();
    }

    void finish() {
        stage_->flush();
        settle();
    }

    /// What has been emitted or passed.
    std::vector<Bytes> out;
    std::map<ReleaseReason, std::size_t> uses;
    std::map<std::string, std::uint64_t, std::less<>> counts;
    std::vector<std::string> notices;

private:
    static HeldFrame& head_of(Bytes& memory) { return *reinterpret_cast<HeldFrame*>(memory.data()); }

    void settle() {
        while (stage_->step(clock_)) {
        }
        while (!kept_.empty() && head_of(kept_.front()).released != 0) {
            kept_.pop_front();
        }
    }

    const HeldStream& stream_of(const HeldFrame& frame) const override { return streams_.at(frame.stream); }
    void release(const HeldFrame& frame, ReleaseReason use) override {
        if (std::exchange(const_cast<HeldFrame&>(frame).released, 1) != 0) {
            throw Error("the stage let a frame go twice");
        }
        ++uses[use];
    }
    ByteSpan emit(std::size_t size, WallTime /*arrival*/) override { return out.emplace_back(size); }
    bool pass(const HeldFrame& frame) override {
        out.emplace_back(frame.bytes().begin(), frame.bytes().end());
        release(frame, ReleaseReason::passed);
        return true;
    }
    std::uint64_t& counter(std::string_view name, std::string_view /*help*/) override {
        return counts[std::string(name)];
    }
    const HeldFrame* earlier_like(const HeldFrame& /*frame*/, const Identify& /*identify*/) override {
        return nullptr;
    }
    void fail_run(const std::string& cause) override { throw Error(cause); }
    void notice(std::string_view text) override { notices.emplace_back(text); }

    const DeviceType& type_;
    std::string name_ = "stage";
    Value options_;
    Value configuration_ = parse_yaml("{deterministic: true}", "node.yaml");
    std::unique_ptr<NamedCounters> named_ = std::make_unique<NamedCounters>();
    SharedText trouble_;
    Waiter waiter_;
    std::vector<Upstream> upstream_;
    DeviceContext context_;
    std::map<std::uint16_t, HeldStream> streams_;
    std::map<std::uint16_t, std::uint64_t> numbers_;
    std::deque<Bytes> kept_;
    Instant clock_{};
    std::unique_ptr<HoldingStage> stage_;
};

}  // namespace weir
