#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <memory_resource>
#include <set>
#include <vector>

#include "core/checkpoint.h"
#include "core/containers.h"
#include "core/text.h"
#include "devices/device_types.h"
#include "devices/stages/conditions.h"
#include "devices/stages/timing/time_axis.h"
#include "devices/stages/timing/timeline.h"

namespace weir::devices {
namespace {

/// The times of one epoch that triggers have asked for.
class TriggerWindows {
public:
    /// Both ends are inclusive.
    struct Window {
        Moment from;
        Moment to;
    };

    void add(Window window) {
        const auto first = std::ranges::lower_bound(windows_, window.from, {}, &Window::to);
        auto end = first;
        for (; end != windows_.end() && end->from <= window.to; ++end) {
            window = {std::min(window.from, end->from), std::max(window.to, end->to)};
        }
        windows_.insert(windows_.erase(first, end), window);
    }

    bool covers(Moment moment) const {
        const auto window = std::ranges::lower_bound(windows_, moment, {}, &Window::to);
        return window != windows_.end() && window->from <= moment;
    }

    /// Forgets windows that end before `past`, except the latest ones, which a lagging source may still need.
    /// It erases half of the list at a time, so that each window is moved about once.
    void trim(Moment past) {
        const std::size_t half = windows_.size() / 2;
        if (half >= fewest && (windows_[half].to < past || half >= most)) {
            windows_.erase(windows_.begin(), windows_.begin() + static_cast<std::ptrdiff_t>(half));
        }
    }

    bool ends_before(Moment past) const { return windows_.empty() || windows_.back().to < past; }

    void save(Packer& state) const { state.put_list(windows_); }
    void restore(Unpacker& state) { windows_ = state.get_list<Window>(); }

private:
    static constexpr std::size_t fewest = 1024;
    static constexpr std::size_t most = 131072;

    /// In rising order, and none overlaps another.
    std::vector<Window> windows_;
};

constexpr Moment no_moment = -moment_limit;
constexpr unsigned frames_a_step = 256;
constexpr ByteCount bytes_an_eviction = 256 * kib;
/// The windows of at least this many epochs are kept, for a readout that lags.
constexpr std::size_t fewest_epochs = 256;

bool lacks_time(const runtime::Upstream& source) {
    return source.format.time() == nullptr;
}

bool by_arrival(const runtime::DeviceContext& context) {
    return context.options["time"].as_text() == "arrival" ||
           std::ranges::any_of(context.upstream, lacks_time);
}

/// How much of a time slice lies after its start, which is its time.
Moment slice_extent(const runtime::DeviceContext& context) {
    Moment extent = 0;
    for (const runtime::Upstream& source : context.upstream) {
        if (!source.side && source.format.description().has("slice") && !by_arrival(context)) {
            extent = std::max(extent, static_cast<Moment>(source.format.time()->ticks.factor) - 1);
        }
    }
    return extent;
}

/// Holds each frame until it is old, which means that the newest time is more than `before` past its own, and
/// then for the timeout. A frame inside a window is forwarded at once, whether it or the trigger came first.
///
/// Moments here are in elapsed time (see EpochTable), so that frames keep ageing through a clock restart. A
/// window, however, takes only the frames of its own epoch.
class Trigger final : public runtime::HoldingStage, private ClockFollower::Receiver {
public:
    Trigger(const runtime::DeviceContext& context, runtime::HoldingHost& host)
        : host_(host),
          before_(std::min(context.options["before"].as_duration().count() + slice_extent(context),
                           longest_span.count())),
          after_(context.options["after"].as_duration().count()),
          timeout_(context.options["timeout"].as_duration()),
          behind_link_(std::ranges::any_of(context.upstream, &runtime::Upstream::is_remote)),
          conditions_(read_conditions(context.options, "when")),
          triggers_(host.counter("triggers", "Triggers from frames, the condition and commands.")),
          timeline_(context, host, timeout_ / 2,
                    {.patience = timeout_ / 4, .by_arrival = by_arrival(context)}, *this) {}

    void add(const runtime::HeldFrame& frame, bool restored) override { timeline_.add(frame, restored); }

    bool step(Instant time) override {
        const bool placed = timeline_.step(flushed_ ? never : time);
        if (!wanted_.empty()) {
            return pass_some() || placed;
        }
        // The rest waits until `wanted_` is empty, as a restarted stage rebuilds that from the windows.
        if (!ended_.empty() && ended_.front().due <= time) {
            release_ended();
            return true;
        }
        note_age(time);
        trim_windows();
        unsigned count = 0;
        for (; count < frames_a_step && !held_.empty() && (flushed_ || expiry() <= time); ++count) {
            release(held_.begin(), ReleaseReason::filtered);
        }
        return placed || count != 0;
    }

    Instant deadline() const override {
        return std::min({timeline_.deadline(), ended_.empty() ? never : ended_.front().due,
                         held_.empty() ? never : expiry(),
                         ages_.empty() ? never : ages_.front().since + timeout_});
    }

    void evict(const runtime::HeldFrame& oldest) override {
        if (timeline_.close_gaps() || (timeline_.clocks().is_waiting(oldest) && timeline_.drain())) {
            return;
        }
        // A frame beyond the newest time has a wrong time, and would never become old.
        const bool is_recent = oldest.moment >= old_before() && oldest.moment <= newest();
        ByteCount freed = oldest.size;
        release(held_.find({oldest.moment, &oldest}),
                is_recent ? ReleaseReason::evicted : ReleaseReason::filtered);
        while (freed < bytes_an_eviction && !held_.empty() && held_.begin()->moment < old_before()) {
            freed += sizeof(runtime::HeldFrame) + held_.begin()->frame->size;
            release(held_.begin(), ReleaseReason::filtered);
        }
    }

    void flush() override { flushed_ = true; }

    /// A sender on another node waits until its frames are decided, but no later frame may come to age them.
    void stream_ended(const runtime::HeldStream& stream, Instant time) override {
        if (behind_link_ && !stream.side) {
            ended_.push_back({stream.info.id, time + Duration(before_) + timeout_});
        }
    }

    void command(std::string_view text, Instant /*time*/) override {
        if (text != "trigger") {
            return;
        }
        // Times still waiting for witnesses may be wild, so open a window at the last certain time too.
        const Moment sure = newest();
        while (timeline_.drain()) {
        }
        ++triggers_;
        commanded_ = newest() == no_moment;
        if (!commanded_) {
            // A command has no clock, so it applies to every epoch that has recent frames.
            for (const EpochTable::Entry& epoch : timeline_.epochs().all()) {
                if (plus(epoch.latest, epoch.offset) >= old_before() ||
                    epoch.id == timeline_.epochs().count() - 1) {
                    open_window(epoch.id, newest());
                    if (sure != no_moment && newest() - sure > span_of(1s)) {
                        open_window(epoch.id, sure);
                    }
                }
            }
        }
    }

    void save(Packer& state) const override {
        timeline_.save(state);
        state.put(commanded_);
        state.put_list(ended_);
        state.put(windows_.size());
        for (const auto& [epoch, windows] : windows_) {
            state.put(epoch);
            windows.save(state);
        }
    }

    void restore(Unpacker& state) override {
        timeline_.restore(state);
        commanded_ = state.get<bool>();
        ended_ = state.get_list<EndedStream>();
        for (EndedStream& stream : ended_) {
            stream.due = Instant(Duration(before_) + timeout_);
        }
        for (auto left = state.get<std::size_t>(); left != 0; --left) {
            windows_[state.get<Epoch>()].restore(state);
        }
    }

private:
    struct Held {
        Moment moment;
        const runtime::HeldFrame* frame;

        /// Without a frame, it comes before all others of its moment.
        bool operator<(const Held& other) const {
            if (moment != other.moment || frame == nullptr || other.frame == nullptr) {
                return std::pair(moment, frame != nullptr) < std::pair(other.moment, other.frame != nullptr);
            }
            return std::tie(frame->stream, frame->number) <
                   std::tie(other.frame->stream, other.frame->number);
        }
    };
    using HeldFrames = std::pmr::set<Held>;

    /// Frames before `moment` became old at the time `since`.
    struct Age {
        Moment moment;
        Instant since;
    };

    struct EndedStream {
        std::uint64_t id;
        Instant due;
    };

    Moment newest() const { return timeline_.epochs().newest(); }
    Moment old_before() const { return newest() - before_; }

    /// When the earliest frame that is held may go.
    Instant expiry() const {
        const Held& first = *held_.begin();
        return first.moment < std::min(expired_, old_before()) ? first.frame->taken + timeout_ : never;
    }

    void note_age(Instant time) {
        if (std::exchange(noted_, newest()) != newest()) {
            // Rounded up, so that the list grows with the timeout and not with the frames.
            if (!ages_.empty() && ages_.back().since >= time) {
                ages_.back().moment = old_before();
            } else {
                ages_.push_back({old_before(), time + timeout_ / 64});
            }
        }
        for (; !ages_.empty() && ages_.front().since + timeout_ <= time; ages_.pop_front()) {
            expired_ = ages_.front().moment;
        }
    }

    void release_ended() {
        if (timeline_.drain()) {
            return;
        }
        for (auto held = held_.begin(); held != held_.end();) {
            const auto each = held++;
            if (host_.stream_of(*each->frame).info.id == ended_.front().id) {
                release(each, ReleaseReason::filtered);
            }
        }
        ended_.erase(ended_.begin());
    }

    void trim_windows() {
        for (auto& [epoch, windows] : windows_) {
            windows.trim(expired_);
        }
        if (windows_.size() > 2 * fewest_epochs) {
            std::erase_if(windows_, [&](const auto& entry) {
                return entry.first < timeline_.epochs().count() - Epoch{fewest_epochs} &&
                       entry.second.ends_before(expired_);
            });
        }
    }

    bool fires(const runtime::HeldFrame& frame) {
        if (conditions_.empty()) {
            return false;
        }
        if (frame.stream >= selections_.size()) {
            selections_.resize(frame.stream + 1U);
        }
        std::optional<Selection>& selection = selections_[frame.stream];
        if (!selection) {
            selection.emplace(conditions_, host_.stream_of(frame).format);
        }
        return selection->keeps(frame.bytes());
    }

    /// Turns the frame's moment into elapsed time, and gives a wild frame an epoch.
    void settle_time(const runtime::HeldFrame& frame, ClockFollower::SourceId source, bool side) {
        ClockFollower& clocks = timeline_.clocks();
        if (const SourceClock& clock = clocks.clock_of(source); frame.epoch == no_epoch) {
            if (side) {
                // Triggers may be too rare to confirm each other, so the data decides.
                frame.epoch = clocks.nearest_epoch(frame);
            } else if (clock.epoch != no_epoch) {
                // Ignore its wild time, and treat it as taken right after the previous frame.
                frame.epoch = clock.epoch;
                frame.moment = clock.latest.moment;
            } else {
                // A slice of wild frames goes with the newest data.
                frame.epoch = std::max(clocks.epochs().count() - 1, 0);
                frame.moment = newest();
                return;
            }
        }
        frame.moment = plus(frame.moment, clocks.epochs().at(frame.epoch).offset);
    }

    void place(const runtime::HeldFrame& frame, ClockFollower::SourceId source, bool again) override {
        const bool side = host_.stream_of(frame).side;
        if (!again) {
            settle_time(frame, source, side);
            if (side || fires(frame)) {
                ++triggers_;
                open_window(frame.epoch, frame.moment);
            }
            if (!side && std::exchange(commanded_, false)) {
                open_window(frame.epoch, frame.moment);
            }
        }
        if (side) {
            host_.release(frame, ReleaseReason::combined);
        } else if (const auto windows = windows_.find(frame.epoch);
                   windows != windows_.end() && windows->second.covers(frame.moment)) {
            wanted_.push_back(&frame);
        } else {
            held_.insert(held_.end(), {frame.moment, &frame});
        }
    }

    void open_window(Epoch epoch, Moment moment) {
        const TriggerWindows::Window window{moment - before_, moment + after_};
        windows_[epoch].add(window);
        for (auto held = held_.lower_bound({window.from, nullptr});
             held != held_.end() && held->moment <= window.to;) {
            if (held->frame->epoch == epoch) {
                wanted_.push_back(held->frame);
                held = held_.erase(held);
            } else {
                ++held;
            }
        }
    }

    bool pass_some() {
        unsigned count = 0;
        for (; count < frames_a_step && !wanted_.empty() && host_.pass(*wanted_.front()); ++count) {
            wanted_.pop_front();
        }
        return count != 0;
    }

    void release(HeldFrames::iterator held, ReleaseReason use) {
        host_.release(*held->frame, use);
        held_.erase(held);
    }

    runtime::HoldingHost& host_;
    Moment before_;
    Moment after_;
    Duration timeout_;
    bool behind_link_;
    std::vector<Condition> conditions_;
    std::vector<std::optional<Selection>> selections_;
    std::uint64_t& triggers_;
    Timeline timeline_;
    std::map<Epoch, TriggerWindows> windows_;
    /// A command arrived before any frame, and will take the time of the first one.
    bool commanded_ = false;

    std::pmr::unsynchronized_pool_resource nodes_;
    HeldFrames held_{&nodes_};
    /// Frames inside a window, which wait for room downstream.
    Queue<const runtime::HeldFrame*> wanted_;
    Queue<Age> ages_;
    /// In the order in which they are due.
    std::vector<EndedStream> ended_;
    Moment noted_ = no_moment;
    /// Frames before this have been old for the timeout.
    Moment expired_ = no_moment;
    bool flushed_ = false;
};

void check_trigger(const Value& options, std::span<const runtime::Upstream> upstream) {
    std::vector<runtime::Upstream> data(upstream.begin(), upstream.end());
    std::erase_if(data, [](const runtime::Upstream& source) { return source.side; });
    if (data.empty()) {
        options.fail("a trigger needs frames to hold: link them to the device itself, without '.trigger'");
    }
    check_conditions(options, "when", data);
    check_offsets(options, upstream);
    const auto timeless = std::ranges::find_if(upstream, lacks_time);
    if (options["time"].as_text() == "format" && timeless != upstream.end()) {
        options["time"].fail(fmt::format("the format of {} has no 'time'", in_quotes(timeless->device)));
    }
}

Option time_option(std::string_view name, std::string_view help, std::string_view fallback) {
    return {.name = name,
            .kind = OptionKind::duration,
            .help = help,
            .fallback = fallback,
            .most = longest_span.count()};
}

}  // namespace

const runtime::DeviceType& trigger_type() {
    static const runtime::DeviceType type{
        .name = "trigger",
        .summary = "Holds recent frames, and forwards those in a window around each trigger.",
        .kind = runtime::DeviceKind::holding_stage,
        .schema =
            {
                time_option("before", "How long before a trigger its window begins.", "0 s"),
                time_option("after", "How long after a trigger its window ends.", "0 s"),
                {.name = "when",
                 .kind = OptionKind::any,
                 .help = "A frame is a trigger if each named field has this value, list or {min, max}."},
                time_option("timeout",
                            "How long a frame is kept beyond 'before', for a trigger that is late.", "1 s"),
                {.name = "time",
                 .kind = OptionKind::choice,
                 .help = "Which time a frame has. 'auto' is the format's if every input has one.",
                 .fallback = "auto",
                 .choices = {"auto", "format", "arrival"}},
                offsets_option(),
                runtime::holding_buffer_option(),
            },
        .check = check_trigger,
        .make_holding_stage = [](const runtime::DeviceContext& context, runtime::HoldingHost& host)
            -> std::unique_ptr<runtime::HoldingStage> { return std::make_unique<Trigger>(context, host); },
        .product =
            [](const Value&, std::span<const runtime::Upstream>) {
                return runtime::Product{runtime::Product::Kind::passed};
            },
        .side_input = "trigger",
        .takes_triggers = true,
    };
    return type;
}

}  // namespace weir::devices
