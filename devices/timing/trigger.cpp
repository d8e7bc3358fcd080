#include <fmt/core.h>

#include <algorithm>
#include <memory_resource>
#include <set>

#include "core/queue.h"
#include "core/text.h"
#include "devices/conditions.h"
#include "devices/device_types.h"
#include "devices/timing/timeline.h"

namespace weir {
namespace {

constexpr Moment no_moment = -moment_limit;
constexpr unsigned frames_a_step = 256;
constexpr ByteCount bytes_an_eviction = 256 * kib;

/// The times that triggers have asked for.
class Windows {
public:
    /// Both ends are inside.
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

    /// Forgets windows that end before `past`, but for the last ones, which a lagging source may still need.
    /// It does so only by halves, so that each window is moved about once.
    void trim(Moment past) {
        const std::size_t half = windows_.size() / 2;
        if (half >= fewest && (windows_[half].to < past || half >= most)) {
            windows_.erase(windows_.begin(), windows_.begin() + static_cast<std::ptrdiff_t>(half));
        }
    }

    void save(Packer& state) const { state.put_list(windows_); }
    void restore(Unpacker& state) { windows_ = state.get_list<Window>(); }

private:
    static constexpr std::size_t fewest = 1024;
    static constexpr std::size_t most = 131072;

    /// In rising order, and none overlaps another.
    std::vector<Window> windows_;
};

bool lacks_time(const Upstream& source) {
    return source.format.time() == nullptr;
}

bool by_arrival(const DeviceContext& context) {
    return context.options["time"].as_text() == "arrival" ||
           std::ranges::any_of(context.upstream, lacks_time);
}

/// How much of a time slice lies after its start, which is its time.
Moment slice_extent(const DeviceContext& context) {
    Moment extent = 0;
    for (const Upstream& source : context.upstream) {
        if (!source.side && source.format.description().has("slice") && !by_arrival(context)) {
            extent = std::max(extent, static_cast<Moment>(source.format.time()->ticks.factor) - 1);
        }
    }
    return extent;
}

/// A frame is held until the newest time is more than `before` past its own, which makes it old, and then
/// for the timeout. A frame inside a window goes on at once, whichever of the two came first.
class Trigger final : public Collector {
public:
    Trigger(const DeviceContext& context, CollectorHost& host)
        : host_(host),
          before_(std::min(context.options["before"].as_duration().count() + slice_extent(context),
                           longest_span.count())),
          after_(context.options["after"].as_duration().count()),
          timeout_(context.options["timeout"].as_duration()),
          conditions_(read_conditions(context.options, "when")),
          triggers_(host.counter("triggers", "Triggers from frames, the condition and commands.")),
          timeline_(context, host, {.grace = timeout_ / 2, .by_arrival = by_arrival(context)},
                    [this](const Kept& frame, Moment moment, bool again) { place(frame, moment, again); }) {}

    void add(const Kept& frame, bool restored) override { timeline_.add(frame, restored); }

    bool step(Instant time) override {
        const bool placed = timeline_.step(flushed_ ? never : time);
        if (!wanted_.empty()) {
            return pass_some() || placed;
        }
        // Not earlier: a successor tells from the windows which frames were wanted.
        windows_.trim(expired_);
        note_age(time);
        unsigned count = 0;
        for (; count < frames_a_step && !held_.empty() && (flushed_ || expiry() <= time); ++count) {
            release(held_.begin(), Use::filtered);
        }
        return placed || count != 0;
    }

    Instant deadline() const override {
        return std::min({timeline_.deadline(), held_.empty() ? never : expiry(),
                         ages_.empty() ? never : ages_.front().since + timeout_});
    }

    void evict(const Kept& oldest) override {
        if (timeline_.drain()) {
            return;
        }
        const Moment moment = timeline_.moment_of(oldest);
        ByteCount freed = oldest.size;
        release(held_.find({moment, &oldest}), moment < old_before() ? Use::filtered : Use::evicted);
        while (freed < bytes_an_eviction && !held_.empty() && held_.begin()->moment < old_before()) {
            freed += sizeof(Kept) + held_.begin()->frame->size;
            release(held_.begin(), Use::filtered);
        }
    }

    void flush() override { flushed_ = true; }

    void command(std::string_view text, Instant /*time*/) override {
        if (text != "trigger") {
            return;
        }
        timeline_.drain();
        ++triggers_;
        Moment newest = saved_.newest;
        for (const Moment latest : saved_.latest) {
            newest = std::max(newest, latest);
        }
        saved_.commanded = newest == no_moment;
        if (!saved_.commanded) {
            open_window(newest);
        }
    }

    void save(Packer& state) const override {
        timeline_.save(state);
        windows_.save(state);
        state.put(saved_);
    }

    void restore(Unpacker& state) override {
        timeline_.restore(state);
        windows_.restore(state);
        saved_ = state.get<Saved>();
    }

private:
    struct Held {
        Moment moment;
        const Kept* frame;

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

    /// Frames before `moment` have been old `since` then.
    struct Age {
        Moment moment;
        Instant since;
    };

    struct Saved {
        Saved() { latest.fill(no_moment); }

        /// The time that two frames in a row have reached, so that a wild one makes nothing old.
        Moment newest = no_moment;
        /// By stream.
        std::array<Moment, 256> latest;
        /// A command came before any frame, and takes the time of the first.
        bool commanded = false;
    };

    Moment old_before() const { return saved_.newest - before_; }

    /// When the earliest frame that is held may go.
    Instant expiry() const {
        const Held& first = *held_.begin();
        return first.moment < expired_ ? first.frame->taken + timeout_ : never;
    }

    void note_age(Instant time) {
        if (std::exchange(noted_, saved_.newest) != saved_.newest) {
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

    bool fires(const Kept& frame) {
        if (conditions_.empty()) {
            return false;
        }
        std::optional<Selection>& selection = selections_.at(frame.stream);
        if (!selection) {
            selection.emplace(conditions_, host_.stream_of(frame).format);
        }
        return selection->keeps(frame.bytes());
    }

    void place(const Kept& frame, Moment moment, bool again) {
        const bool side = host_.stream_of(frame).side;
        if (!again && (side || fires(frame))) {
            ++triggers_;
            open_window(moment);
        }
        if (side) {
            timeline_.forget(frame);
            host_.release(frame, Use::combined);
            return;
        }
        if (!again) {
            const Moment previous = std::exchange(saved_.latest.at(frame.stream), moment);
            saved_.newest = std::max(saved_.newest, std::min(previous, moment));
            if (std::exchange(saved_.commanded, false)) {
                open_window(moment);
            }
        }
        if (windows_.covers(moment)) {
            wanted_.push_back(&frame);
        } else {
            held_.insert(held_.end(), {moment, &frame});
        }
    }

    void open_window(Moment moment) {
        const Windows::Window window{moment - before_, moment + after_};
        windows_.add(window);
        for (auto held = held_.lower_bound({window.from, nullptr});
             held != held_.end() && held->moment <= window.to; held = held_.erase(held)) {
            wanted_.push_back(held->frame);
        }
    }

    bool pass_some() {
        unsigned count = 0;
        for (; count < frames_a_step && !wanted_.empty() && host_.pass(*wanted_.front()); ++count) {
            timeline_.forget(*wanted_.front());
            wanted_.pop_front();
        }
        return count != 0;
    }

    void release(HeldFrames::iterator held, Use use) {
        timeline_.forget(*held->frame);
        host_.release(*held->frame, use);
        held_.erase(held);
    }

    CollectorHost& host_;
    Moment before_;
    Moment after_;
    Duration timeout_;
    std::vector<Condition> conditions_;
    std::array<std::optional<Selection>, 256> selections_;
    std::uint64_t& triggers_;
    Timeline timeline_;
    Windows windows_;
    Saved saved_;

    std::pmr::unsynchronized_pool_resource nodes_;
    HeldFrames held_{&nodes_};
    /// Frames inside a window, which wait for room downstream.
    Queue<const Kept*> wanted_;
    Queue<Age> ages_;
    Moment noted_ = no_moment;
    /// Frames before this have been old for the timeout.
    Moment expired_ = no_moment;
    bool flushed_ = false;
};

void check(const Value& options, std::span<const Upstream> upstream) {
    std::vector<Upstream> data(upstream.begin(), upstream.end());
    std::erase_if(data, [](const Upstream& source) { return source.side; });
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

const DeviceType& trigger_type() {
    static const DeviceType type{
        .name = "trigger",
        .summary = "Holds recent frames, and forwards those in a window around each trigger.",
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
                collector_buffer_option(),
            },
        .check = check,
        .make_collector = [](const DeviceContext& context, CollectorHost& host)
            -> std::unique_ptr<Collector> { return std::make_unique<Trigger>(context, host); },
        .product = [](const Value&, std::span<const Upstream>) { return Product{Product::Kind::passed}; },
        .side_input = "trigger",
    };
    return type;
}

}  // namespace weir
