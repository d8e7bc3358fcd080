#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <memory_resource>

#include "core/text.h"
#include "devices/device_types.h"
#include "devices/stages/timing/clock_follower.h"
#include "devices/stages/timing/sent_log.h"
#include "devices/stages/timing/slice_frame.h"
#include "devices/stages/timing/wrap_aligner.h"
#include "runtime/holding_stage.h"

namespace weir::devices {
namespace {

/// How many of the events that it has sent a builder remembers.
constexpr std::size_t remembered = 1024;
constexpr std::size_t longest_name = 255;

/// The key `width`, or 0 if it is not given.
Moment stated_width(const Value& options) {
    return options["width"].is_null() ? 0 : options["width"].as_duration().count();
}

/// A slicer whose boards' clocks have split alternates between two epochs, only roughly in order. This many
/// consecutive slices of one epoch show that the other is not behind.
constexpr std::uint8_t slices_in_a_row = 3;

/// The progress of each slicer that feeds a builder. A slicer is identified by its stream.
class SlicerProgress {
public:
    /// How a slice relates to the earlier ones of its slicer.
    struct Turn {
        /// It is the highest so far, and the slicer's clocks have never broken.
        bool in_turn = false;
        /// It was sent after one that is at least as high.
        bool steps_back = false;
    };

    Turn advance(std::uint64_t stream, std::uint64_t number, const SliceKey& key) {
        Slicer& slicer = slicer_of(stream);
        const bool is_newest = number >= slicer.number;
        const Turn turn{key > slicer.highest && key.epoch == 0 && slicer.other.epoch == no_epoch,
                        is_newest && key <= slicer.highest};
        if (is_newest) {
            if (key.epoch != slicer.newest.epoch) {
                slicer.other = slicer.newest;
                slicer.since_other = 0;
            }
            slicer.since_other += slicer.since_other < slices_in_a_row ? 1 : 0;
            slicer.number = number;
            slicer.newest = key;
            slicer.highest = std::max(slicer.highest, key);
        }
        return turn;
    }

    /// From `time` on, the slicer counts as ended, and so as having passed every event.
    void end(std::uint64_t stream, Instant time) {
        if (Slicer& slicer = slicer_of(stream); slicer.state == State::running) {
            slicer.state = State::ending;
            deadline_ = time;
        }
    }

    /// Returns whether a slicer has ended.
    bool step(Instant time) {
        if (deadline_ == never || time < deadline_) {
            return false;
        }
        for (Slicer& slicer : slicers_) {
            if (slicer.state == State::ending) {
                slicer.state = State::ended;
                ++ended_;
            }
        }
        deadline_ = never;
        return true;
    }

    Instant deadline() const { return deadline_; }

    bool is_running(std::uint64_t stream) const {
        if (ended_ == 0) {
            return true;
        }
        const auto found = std::ranges::lower_bound(slicers_, stream, {}, &Slicer::stream);
        return found == slicers_.end() || found->stream != stream || found->state != State::ended;
    }

    std::size_t running() const { return slicers_.size() - ended_; }
    /// How many of `wanted` slicers have ended. One that has begun a new run counts as running instead.
    std::size_t ended(std::size_t wanted) const {
        return std::min(ended_, wanted - std::min(wanted, running()));
    }

    /// How many running slicers have passed the key. With `or_reached`, reaching it is enough.
    std::size_t count_past(const SliceKey& key, bool or_reached) const {
        return static_cast<std::size_t>(std::ranges::count_if(slicers_, [&](const Slicer& slicer) {
            if (slicer.state == State::ended) {
                return false;
            }
            if (or_reached &&
                (slicer.state == State::ending || std::max(slicer.newest, slicer.other) >= key)) {
                return true;
            }
            if (slicer.other.epoch == key.epoch && slicer.since_other < slices_in_a_row) {
                return slicer.other > key;
            }
            return slicer.newest > key || (slicer.other.epoch == key.epoch && slicer.other > key);
        }));
    }

    void save(Packer& state) const { state.put_list(slicers_); }

    void restore(Unpacker& state) {
        slicers_ = state.get_list<Slicer>();
        ended_ = static_cast<std::size_t>(std::ranges::count(slicers_, State::ended, &Slicer::state));
        if (std::ranges::count(slicers_, State::ending, &Slicer::state) != 0) {
            deadline_ = Instant{};
        }
    }

private:
    enum class State : std::uint8_t { running, ending, ended };

    struct Slicer {
        std::uint64_t stream = 0;
        /// Its most recent slice. Unlike the highest, this recovers from a wrong time.
        std::uint64_t number = 0;
        SliceKey newest;
        SliceKey highest;
        /// Its newest slice of another epoch, and how many slices it has given since, up to a few.
        SliceKey other;
        std::uint8_t since_other = 0;
        State state = State::running;
    };

    Slicer& slicer_of(std::uint64_t stream) {
        const auto found = std::ranges::lower_bound(slicers_, stream, {}, &Slicer::stream);
        return found != slicers_.end() && found->stream == stream
                   ? *found
                   : *slicers_.insert(found, {.stream = stream});
    }

    /// Sorted by stream.
    std::vector<Slicer> slicers_;
    std::size_t ended_ = 0;
    /// When the slicers that are ending will count as ended.
    Instant deadline_ = never;
};

/// Joins slices into events. No piece of a slice is marked as the last, so only a later slice shows that a
/// source has finished one.
class Builder final : public runtime::HoldingStage, private ClockFollower::Receiver {
public:
    Builder(const runtime::DeviceContext& context, runtime::HoldingHost& host)
        : host_(host),
          trouble_(context.trouble),
          wanted_(context.options["sources"].as_count()),
          timeout_(context.options["timeout"].as_duration()),
          max_size_(context.options["max_size"].as_size()),
          built_(host.counter("built", "Events that went out, complete or not.")),
          incomplete_(
              host.counter("incomplete", "Events that went out before every source had reached them.")),
          clocks_(context, host, {.resolution = stated_width(context.options)}, *this),
          wraps_(host, clocks_.notices()) {
        saved_.width = stated_width(context.options);
    }

    void add(const runtime::HeldFrame& frame, bool restored) override {
        const SliceHead head = frame.size < sizeof head ? SliceHead{} : load<SliceHead>(frame.bytes().data());
        if (head.magic != SliceHead{}.magic || head.length != frame.size || head.width <= 0) {
            refuse(frame, 0);
            return;
        }
        saved_.width = saved_.width == 0 ? head.width : saved_.width;
        if (head.width != saved_.width) {
            refuse(frame, head.width);
            return;
        }
        SliceMark mark = mark_of(frame);
        if (!restored) {
            wraps_.add(frame, mark);
        }
        mark.start = plus(mark.start, wraps_.shift_of(frame, mark).slices * mark.width);
        clocks_.add_slice(frame, mark, restored);
    }

    bool step(Instant time) override {
        if (saved_.sending) {
            return send_piece(*saved_.sending);
        }
        if (clocks_.step(flushed_ ? never : time) || sources_.step(flushed_ ? never : time)) {
            return true;
        }
        if (events_.empty() || !(flushed_ || first_is_whole() || time >= first_deadline())) {
            return false;
        }
        close_first();
        return true;
    }

    Instant deadline() const override {
        return std::min({clocks_.deadline(), sources_.deadline(), first_deadline()});
    }

    void evict(const runtime::HeldFrame& /*oldest*/) override {
        if (!saved_.sending) {
            close_first();
        }
    }

    void flush() override { flushed_ = true; }

    void stream_ended(const runtime::HeldStream& stream, Instant time) override {
        wraps_.end(stream.info.id);
        // Its last slices may still be on their way.
        sources_.end(stream.info.id, time + std::min<Duration>(timeout_ / 2, 250ms));
    }

    void save(Packer& state) const override {
        state.put(saved_);
        sources_.save(state);
        sent_.save(state);
        clocks_.save(state);
        wraps_.save(state);
    }

    void restore(Unpacker& state) override {
        saved_ = state.get<Saved>();
        sources_.restore(state);
        sent_.restore(state);
        clocks_.restore(state);
        wraps_.restore(state);
    }

private:
    struct Part {
        std::string_view node;
        std::uint64_t stream;
        const runtime::HeldFrame* frame;

        bool operator<(const Part& other) const {
            return std::tie(node, stream, frame->number) <
                   std::tie(other.node, other.stream, other.frame->number);
        }
        ByteCount size() const { return sizeof(EventRow) + node.size() + frame->size; }
    };
    using Event = std::pmr::vector<Part>;

    struct Saved {
        Moment width = 0;
        /// The highest event that went out because every source had passed it.
        SliceKey passed;
        /// The event that is going out, and what its pieces say.
        std::optional<SliceKey> sending;
        std::uint32_t missing = 0;
        WallTime arrival = 0;
    };

    /// The builder reuses HeldFrame::moment as a flag: whether the slice adds to an event already decided.
    static bool is_straggler(const runtime::HeldFrame& frame) { return frame.moment != 0; }

    /// The frame must be a slice.
    static SliceMark mark_of(const runtime::HeldFrame& frame) {
        return read_slice_mark(frame.bytes()).value_or(SliceMark{});
    }

    void place(const runtime::HeldFrame& frame, ClockFollower::SourceId /*source*/, bool again) override {
        const transport::StreamInfo& stream = host_.stream_of(frame).info;
        const std::int64_t index =
            plus(load<SliceHead>(frame.bytes().data()).index, wraps_.shift_of(frame, mark_of(frame)).slices);
        SliceKey key = SliceKey::of(clocks_.epochs(), frame.epoch, index, saved_.width);
        if (frame.epoch == no_epoch) {
            // Wild slices of different sources have nothing in common, so each stream gets keys of its own.
            key.order -= frame.stream;
            frame.moment = 1;
        } else if (!again && !admit(frame, key, stream.id)) {
            blame_sources();
            host_.release(frame, ReleaseReason::late);
            return;
        }
        const Part part{std::string_view(stream.node).substr(0, longest_name), stream.id, &frame};
        Event& event = events_[key];
        event.insert(std::upper_bound(event.begin(), event.end(), part), part);
    }

    /// Records the source's progress, and returns false if the slice is late: it arrived in order, but its
    /// event was sent without it. A slice that a clock has put out of order is never late.
    bool admit(const runtime::HeldFrame& frame, const SliceKey& key, std::uint64_t stream) {
        const auto [in_turn, steps_back] = sources_.advance(stream, frame.number, key);
        const SentLog::Entry* sent = sent_.find(key);
        const bool forgotten = sent == nullptr && sent_.is_forgotten(key);
        frame.moment = sent != nullptr || forgotten || (steps_back && key < saved_.passed) ? 1 : 0;
        return !in_turn ||
               !(forgotten || (sent != nullptr && (!sent->whole || sources_.running() > wanted_)));
    }

    /// `width` is 0 for a frame that is no slice.
    void refuse(const runtime::HeldFrame& frame, Moment width) {
        if (!std::exchange(complained_, true)) {
            const transport::StreamInfo& stream = host_.stream_of(frame).info;
            const std::string what =
                width == 0 ? "they are not time slices"
                           : fmt::format("their width is {} ns, not {} ns", width, saved_.width);
            trouble_.set(fmt::format("it drops the frames of {} on node {}: {}", in_quotes(stream.device),
                                     in_quotes(stream.node), what));
        }
        host_.release(frame, ReleaseReason::malformed);
    }

    void blame_sources() {
        if (sources_.running() > wanted_ && !std::exchange(complained_, true)) {
            trouble_.set(fmt::format("it drops slices as late, and has met {} sources where 'sources' is {}",
                                     sources_.running(), wanted_));
        }
    }

    /// How many sources have finished the first event. With `begun`, having started on it is enough.
    std::size_t sources_done(bool begun) const {
        const auto& [key, event] = *events_.begin();
        std::size_t given = 0;
        for (std::size_t i = 0; i < event.size(); ++i) {
            if (is_straggler(*event[i].frame)) {
                return wanted_;
            }
            const bool is_next = i == 0 || event[i].stream != event[i - 1].stream;
            given += is_next && sources_.is_running(event[i].stream) ? 1 : 0;
        }
        // These slices were meant for a builder that is down. They arrive out of order, so their sources'
        // other progress means nothing.
        if (key < saved_.passed && key.epoch == saved_.passed.epoch) {
            return given + sources_.ended(wanted_);
        }
        return std::max(sources_.count_past(key, begun), begun ? given : 0) + sources_.ended(wanted_);
    }

    bool first_is_whole() const { return sources_done(false) >= wanted_; }

    Instant first_deadline() const {
        if (events_.empty()) {
            return never;
        }
        Instant touched{};
        for (const Part& part : events_.begin()->second) {
            touched = std::max(touched, part.frame->taken);
        }
        return touched + timeout_;
    }

    void close_first() {
        const SliceKey key = events_.begin()->first;
        const bool whole = first_is_whole();
        saved_.missing = static_cast<std::uint32_t>(wanted_ - std::min(wanted_, sources_done(true)));
        saved_.passed = whole ? std::max(saved_.passed, key) : saved_.passed;
        saved_.sending = key;
        if (sent_.find(key) == nullptr) {
            sent_.open(key).whole = whole;
            ++built_;
        }
        incomplete_ += saved_.missing != 0 ? 1 : 0;
    }

    bool send_piece(SliceKey key) {
        Event& event = events_.at(key);
        ByteCount size = sizeof(EventHead);
        WallTime arrival = saved_.arrival;
        auto end = event.begin();
        for (; end != event.end() && (end == event.begin() || size + end->size() <= max_size_); ++end) {
            size += end->size();
            arrival = std::max(arrival, end->frame->arrival);
        }
        const ByteSpan room = host_.emit(size, arrival);
        if (room.empty()) {
            return false;
        }
        const std::span<const Part> parts(event.begin(), end);
        write(room, parts, key.index, sent_.open(key).pieces++, end != event.end());
        for (const Part& part : parts) {
            host_.release(*part.frame, ReleaseReason::combined);
        }
        saved_.arrival = arrival;
        event.erase(event.begin(), end);
        if (event.empty()) {
            events_.erase(key);
            saved_.sending.reset();
        }
        return true;
    }

    void write(ByteSpan out, std::span<const Part> parts, std::int64_t index, std::uint32_t piece,
               bool more) const {
        store(out.data(),
              EventHead{.length = static_cast<std::uint32_t>(out.size()),
                        .index = index,
                        .width = saved_.width,
                        .start = static_cast<std::uint64_t>(index) * static_cast<std::uint64_t>(saved_.width),
                        .slices = static_cast<std::uint32_t>(parts.size()),
                        .piece = piece,
                        .missing = saved_.missing,
                        .more = more ? 1U : 0U});
        std::byte* row = out.data() + sizeof(EventHead);
        auto offset = static_cast<std::uint32_t>(sizeof(EventHead) + parts.size() * sizeof(EventRow));
        for (const auto& [node, stream, frame] : parts) {
            const auto letters = static_cast<std::uint32_t>(node.size());
            store(row, EventRow{stream, frame->number, offset + letters, frame->size, offset, letters});
            std::memcpy(out.data() + offset, node.data(), letters);
            std::memcpy(out.data() + offset + letters, frame->bytes().data(), frame->size);
            if (wraps_.shift_of(*frame, mark_of(*frame)).is_exact) {
                store(out.data() + offset + letters + offsetof(SliceHead, index), index);
            }
            row += sizeof(EventRow);
            offset += letters + frame->size;
        }
    }

    runtime::HoldingHost& host_;
    SharedText& trouble_;
    std::size_t wanted_;
    Duration timeout_;
    ByteCount max_size_;
    std::uint64_t& built_;
    std::uint64_t& incomplete_;

    ClockFollower clocks_;
    WrapAligner wraps_;
    Saved saved_;
    SlicerProgress sources_;
    SentLog sent_{remembered};

    std::pmr::unsynchronized_pool_resource nodes_;
    std::pmr::map<SliceKey, Event> events_{&nodes_};
    bool flushed_ = false;
    bool complained_ = false;
};

void check_builder(const Value& options, std::span<const runtime::Upstream> upstream) {
    auto width = static_cast<std::uint64_t>(stated_width(options));
    for (const runtime::Upstream& source : upstream) {
        // The format of a stream from another node has no fields until its frames arrive.
        if (source.format.time() == nullptr && source.format.fields().empty()) {
            continue;
        }
        const Value& format = source.format.description();
        if (format["slice"].is_null()) {
            options.fail(
                fmt::format("a builder joins time slices, and {} sends none: put a slicer in between",
                            in_quotes(source.device)));
        }
        const std::uint64_t own = format["time"]["factor"].as_count();
        if (width != 0 && own != width) {
            options.fail(
                fmt::format("a builder needs slices of one width, and those of {} have {} ns, not {} ns",
                            in_quotes(source.device), own, width));
        }
        width = own;
    }
}

runtime::Product builder_product(const Value& options, std::span<const runtime::Upstream> upstream) {
    ByteCount longest = options["max_size"].as_size();
    for (const runtime::Upstream& source : upstream) {
        longest = std::max(longest, sizeof(EventHead) + sizeof(EventRow) + longest_name + source.slot_size);
    }
    Value description = parse_json(R"({
        "byte_order": "little", "header": 48, "magic": {"offset": 0, "text": "WEVT"},
        "length": {"offset": 4, "size": 4}, "time": {"offset": 24, "size": 8, "rate": 1000000000},
        "fields": {"index": {"offset": 8, "size": 8}, "width": {"offset": 16, "size": 8},
                   "slices": {"offset": 32, "size": 4}, "piece": {"offset": 36, "size": 4},
                   "missing": {"offset": 40, "size": 4}, "more": {"offset": 44, "size": 4}}})");
    description.set("max_length", std::min(longest, gib));
    return {.kind = runtime::Product::Kind::derived,
            .format = format::Format::parse(description),
            .longest = longest,
            .holds = options["max_size"].as_size()};
}

}  // namespace

const runtime::DeviceType& builder_type() {
    static const runtime::DeviceType type{
        .name = "builder",
        .summary = "Joins the time slices that have one index into an event, which is one frame.",
        .kind = runtime::DeviceKind::holding_stage,
        .schema =
            {
                {.name = "sources",
                 .kind = OptionKind::count,
                 .help = "How many slicers send to it.",
                 .required = true,
                 .least = 1,
                 .most = runtime::max_streams},
                {.name = "timeout",
                 .kind = OptionKind::duration,
                 .help = "How long after its latest slice an event waits for a source that is silent.",
                 .fallback = "5 s",
                 .least = 1,
                 .most = longest_span.count()},
                {.name = "width",
                 .kind = OptionKind::duration,
                 .help = "Slices of another width are refused. Without it, the first slice decides.",
                 .least = 1,
                 .most = longest_span.count()},
                {.name = "max_size",
                 .kind = OptionKind::size,
                 .help = "An event that is larger goes out in pieces.",
                 .fallback = "8 MiB",
                 .least = 128,
                 .most = gib},
                runtime::holding_buffer_option(),
            },
        .check = check_builder,
        .make_holding_stage = [](const runtime::DeviceContext& context, runtime::HoldingHost& host)
            -> std::unique_ptr<runtime::HoldingStage> { return std::make_unique<Builder>(context, host); },
        .product = builder_product,
    };
    return type;
}

}  // namespace weir::devices
