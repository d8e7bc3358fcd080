#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <memory_resource>

#include "core/text.h"
#include "devices/device_types.h"
#include "devices/stages/readouts.h"
#include "devices/stages/timing/sent_log.h"
#include "devices/stages/timing/slice_frame.h"
#include "devices/stages/timing/time_axis.h"
#include "devices/stages/timing/timeline.h"

namespace weir::devices {
namespace {

/// How many of the slices that it has sent a slicer remembers.
constexpr std::size_t remembered_slices = 256;

struct SliceEntry {
    Moment moment;
    std::uint32_t readout;
    const runtime::HeldFrame* frame;

    /// The order in a slice: by time, readout and number.
    bool operator<(const SliceEntry& other) const {
        return std::tie(moment, readout, frame->number) <
               std::tie(other.moment, other.readout, other.frame->number);
    }
};

/// Fills `out`, which has exactly the right size. The caller sets the index, width and piece in `head`.
void write_slice(ByteSpan out, SliceHead head, Epoch epoch, std::span<const SliceEntry> entries) {
    head.length = static_cast<std::uint32_t>(out.size());
    head.frames = static_cast<std::uint32_t>(entries.size());
    store(out.data(), head);
    std::byte* row = out.data() + sizeof head;
    auto offset = static_cast<std::uint32_t>(sizeof head + entries.size() * sizeof(SliceRow));
    for (const auto& [moment, readout, frame] : entries) {
        store(row,
              SliceRow{frame->number, moment - head.index * head.width, offset, frame->size, readout, epoch});
        std::memcpy(out.data() + offset, frame->bytes().data(), frame->size);
        row += sizeof(SliceRow);
        offset += frame->size;
    }
}

/// The format of a slicer's output. Its `time` is the slice's start.
format::Format slice_format(Duration width, ByteCount longest, std::span<const runtime::Upstream> upstream) {
    // A rate of 1 / width would be rounded. So the time is index * width + a bit that is always 0.
    Value description = parse_json(R"({
        "byte_order": "little", "header": 32, "magic": {"offset": 0, "text": "WSLC"},
        "length": {"offset": 4, "size": 4},
        "time": {"coarse": {"offset": 8, "size": 8}, "fine": {"offset": 16, "size": 8, "bits": "63..63"},
                 "rate": 1000000000},
        "fields": {"index": {"offset": 8, "size": 8}, "width": {"offset": 16, "size": 8},
                   "frames": {"offset": 24, "size": 4}, "piece": {"offset": 28, "size": 4}}})");
    description.find("time")->set("factor", static_cast<std::uint64_t>(width.count()));
    description.set("max_length", std::min(longest, gib));
    Value& readouts = description.set("slice", Value::map()).set("readouts", Value::list());
    for (const runtime::Upstream* source : distinct_readouts(upstream)) {
        Value& readout = readouts.push(Value::map());
        readout.set("name", source->device);
        readout.set("format", source->format.description());
    }
    return format::Format::parse(description);
}

/// Each source holds back the slice that its clock has reached, so the first slice is complete once no source
/// holds it. A timeout sends it anyway, and its holders then hold nothing until they send again. A frame
/// whose slice has already been sent reopens that slice, for a further piece.
class Slicer final : public runtime::HoldingStage, private ClockFollower::Receiver {
public:
    Slicer(const runtime::DeviceContext& context, runtime::HoldingHost& host)
        : host_(host),
          width_(context.options["width"].as_duration().count()),
          timeout_(context.options["timeout"].as_duration()),
          max_size_(context.options["max_size"].as_size()),
          readouts_(distinct_readouts(context.upstream)),
          timeouts_(host.counter("timeouts", "Slices that went out because their timeout had passed.")),
          cut_(host.counter("cut_slices", "Slices that went out in several pieces.")),
          reopened_(host.counter("reopened", "Times that a frame came for a slice that had gone out.")),
          timeline_(context, host, timeout_, {.patience = timeout_ / 2, .resolution = width_}, *this) {
        await_all();
    }

    void add(const runtime::HeldFrame& frame, bool restored) override {
        if (stream_of(frame).has_time) {
            timeline_.add(frame, restored);
        } else {
            host_.release(frame, ReleaseReason::malformed);
        }
    }

    bool step(Instant time) override {
        if (sent_ == out_.size()) {
            if (timeline_.step(flushed_ ? never : time)) {
                return true;
            }
            if (slices_.empty()) {
                return false;
            }
            if (!flushed_ && !first_is_complete()) {
                return time >= slices_.begin()->second.touched + timeout_ && time_out();
            }
            close_first();
        }
        return sent_ == out_.size() || send_piece();
    }

    Instant deadline() const override {
        return std::min(timeline_.deadline(),
                        slices_.empty() ? never : slices_.begin()->second.touched + timeout_);
    }

    void evict(const runtime::HeldFrame& oldest) override {
        // The oldest frame may still be waiting in the timeline, and so be in no slice yet.
        if (timeline_.close_gaps() || (timeline_.clocks().is_waiting(oldest) && timeline_.drain())) {
            return;
        }
        stop_waiting();
        close_first();
    }

    void flush() override { flushed_ = true; }

    void save(Packer& state) const override {
        timeline_.save(state);
        log_.save(state);
        state.put(saved_);
    }

    void restore(Unpacker& state) override {
        timeline_.restore(state);
        log_.restore(state);
        saved_ = state.get<Saved>();
    }

private:
    using SourceId = ClockFollower::SourceId;

    struct Slice {
        /// Empty if the slice exists only because a source holds it.
        std::vector<SliceEntry> entries;
        std::uint64_t serial = 0;
        std::size_t holders = 0;
        /// When its latest frame was taken in.
        Instant touched{};
    };
    using Slices = std::pmr::map<SliceKey, Slice>;

    /// The slice that a source holds, if that is still there.
    struct Hold {
        SliceKey key;
        std::uint64_t serial = 0;
    };

    struct Stream {
        std::uint32_t readout = 0;
        bool has_time = false;
        /// The value of `pause_` when the stream last sent a frame.
        std::uint64_t heard = 0;
    };

    /// The state that a restarted slicer cannot derive from the frames.
    struct Saved {
        /// The slice that is being sent, if some of its pieces are still to come.
        std::optional<SliceKey> sending;
        WallTime arrival = 0;
    };

    Stream& stream_of(const runtime::HeldFrame& frame) {
        if (frame.stream >= streams_.size()) {
            streams_.resize(frame.stream + 1U);
        }
        std::optional<Stream>& known = streams_[frame.stream];
        if (!known) {
            const runtime::HeldStream& stream = host_.stream_of(frame);
            const std::size_t readout = readout_of(readouts_, stream);
            known = {static_cast<std::uint32_t>(readout), stream.format.time() != nullptr};
            if (!known->has_time || !same_format(readouts_[readout]->format, stream.format)) {
                host_.notice(fmt::format("the format of {} on node {} {}", in_quotes(stream.info.device),
                                         in_quotes(stream.info.node),
                                         known->has_time
                                             ? "is not the link's, which is the one that its slices name"
                                             : "has no 'time', so its frames cannot be sliced"));
            }
        }
        return *known;
    }

    void place(const runtime::HeldFrame& frame, SourceId source, bool again) override {
        Stream& stream = *streams_[frame.stream];
        if (std::exchange(stream.heard, pause_) != pause_ && awaited_[stream.readout] != 0) {
            --awaited_[stream.readout];
            --unheard_;
        }
        const SliceEntry entry{frame.moment, stream.readout, &frame};
        if (again && saved_.sending == key_of(frame.epoch, frame.moment)) {
            // This slice was being sent before the restart.
            out_.push_back(entry);
            sorted_ = false;
            return;
        }
        const auto slice = open(frame.epoch, frame.moment, frame.taken);
        if (slice->second.entries.empty()) {
            slice->second.entries.swap(spare_);
            if (!again && frame.epoch != no_epoch) {
                note_if_sent(slice->first, frame);
            }
        }
        slice->second.entries.push_back(entry);
        if (frame.epoch != no_epoch) {
            hold(source, frame.taken);
        }
    }

    /// If this source's clock has restarted, the slices of the new epoch must wait for it too.
    void doubt(const runtime::HeldFrame& frame, SourceId source) override { hold(source, frame.taken); }

    void note_if_sent(const SliceKey& key, const runtime::HeldFrame& frame) {
        if ((log_.find(key) != nullptr || log_.is_forgotten(key)) && ++reopened_ == 1) {
            host_.notice(
                fmt::format("frame {} of {} came after slice {} had gone out, so that slice gets a further "
                            "piece: 'reopened' counts these",
                            frame.number, in_quotes(host_.stream_of(frame).info.device), key.index));
        }
    }

    SliceKey key_of(Epoch epoch, Moment moment) const {
        return SliceKey::of(timeline_.epochs(), epoch, moment / width_ - (moment % width_ < 0 ? 1 : 0),
                            width_);
    }

    Slices::iterator open(Epoch epoch, Moment moment, Instant time) {
        if (recent_ == slices_.end() || recent_->first.epoch != epoch ||
            static_cast<std::uint64_t>(moment) - static_cast<std::uint64_t>(recent_->first.index * width_) >=
                static_cast<std::uint64_t>(width_)) {
            recent_ = slices_.try_emplace(slices_.end(), key_of(epoch, moment));
            recent_->second.serial = recent_->second.serial == 0 ? ++serial_ : recent_->second.serial;
        }
        recent_->second.touched = std::max(recent_->second.touched, time);
        return recent_;
    }

    /// Makes the source hold the earliest slice for which it may still have a frame.
    void hold(SourceId source, Instant time) {
        const SourceClock& clock = timeline_.clocks().clock_of(source);
        auto& [key, slice] = *open(clock.epoch, minus(clock.latest.moment, clock.disorder), time);
        if (source >= holds_.size()) {
            holds_.resize(source + 1U);
        }
        Hold& held = holds_[source];
        if (held.serial == slice.serial) {
            return;
        }
        if (const auto before = slices_.find(held.key);
            before != slices_.end() && before->second.serial == held.serial) {
            --before->second.holders;
        }
        held = {key, slice.serial};
        ++slice.holders;
    }

    bool first_is_complete() const {
        const auto& [key, slice] = *slices_.begin();
        return key.epoch == no_epoch || (slice.holders == 0 && unheard_ == 0);
    }

    /// Until every readout and every sender on a link has sent a frame, a slice goes out only on its timeout.
    void await_all() {
        ++pause_;
        awaited_.clear();
        unheard_ = 0;
        for (const runtime::Upstream* readout : readouts_) {
            unheard_ += awaited_.emplace_back(std::max<std::uint64_t>(readout->senders, 1));
        }
    }

    void stop_waiting() {
        std::ranges::fill(awaited_, 0);
        unheard_ = 0;
    }

    bool time_out() {
        if (timeline_.close_gaps()) {
            return true;
        }
        ++timeouts_;
        stop_waiting();
        close_first();
        if (slices_.empty()) {
            // All sources have paused. The first to resume must wait for the others, as at the start.
            await_all();
        }
        return true;
    }

    void close_first() {
        const auto first = slices_.begin();
        if (!first->second.entries.empty()) {
            saved_.sending = first->first;
            out_.clear();
            out_.swap(first->second.entries);
            spare_.swap(first->second.entries);
            sent_ = 0;
            sorted_ = false;
        }
        slices_.erase(first);
        recent_ = slices_.end();
    }

    bool send_piece() {
        if (!std::exchange(sorted_, true) && !std::is_sorted(out_.begin(), out_.end())) {
            std::stable_sort(out_.begin(), out_.end());
        }
        ByteCount size = sizeof(SliceHead);
        WallTime arrival = saved_.arrival;
        std::size_t end = sent_;
        for (; end < out_.size(); ++end) {
            const runtime::HeldFrame& frame = *out_[end].frame;
            if (end != sent_ && size + sizeof(SliceRow) + frame.size > max_size_) {
                break;
            }
            size += sizeof(SliceRow) + frame.size;
            arrival = std::max(arrival, frame.arrival);
        }
        const ByteSpan room = host_.emit(size, arrival);
        if (room.empty()) {
            return false;
        }
        const SliceKey key = saved_.sending.value_or(SliceKey{});
        const std::uint32_t piece = log_.open(key).pieces++;
        write_slice(room, {.index = key.index, .width = width_, .piece = piece}, key.epoch,
                    std::span(out_).subspan(sent_, end - sent_));
        for (; sent_ < end; ++sent_) {
            host_.release(*out_[sent_].frame, ReleaseReason::combined);
        }
        if (sent_ == out_.size()) {
            saved_.sending.reset();
        }
        saved_.arrival = arrival;
        cut_ += piece == 1 ? 1 : 0;
        return true;
    }

    runtime::HoldingHost& host_;
    Moment width_;
    Duration timeout_;
    ByteCount max_size_;
    std::vector<const runtime::Upstream*> readouts_;

    /// The streams not heard since the last pause, by readout and in total. They hold every slice.
    std::vector<std::uint64_t> awaited_;
    std::uint64_t unheard_ = 0;
    std::uint64_t pause_ = 0;

    std::uint64_t& timeouts_;
    std::uint64_t& cut_;
    std::uint64_t& reopened_;
    Timeline timeline_;
    SentLog log_{remembered_slices};
    Saved saved_;

    std::vector<std::optional<Stream>> streams_;
    /// By source.
    std::vector<Hold> holds_;
    std::pmr::unsynchronized_pool_resource nodes_;
    Slices slices_{&nodes_};
    Slices::iterator recent_ = slices_.end();
    std::vector<SliceEntry> spare_;
    std::uint64_t serial_ = 0;

    /// The frames of the slice that is being sent. The first `sent_` are gone.
    std::vector<SliceEntry> out_;
    std::size_t sent_ = 0;
    bool sorted_ = true;
    bool flushed_ = false;
};

void check_slicer(const Value& options, std::span<const runtime::Upstream> upstream) {
    for (const runtime::Upstream& source : upstream) {
        if (source.format.time() == nullptr) {
            options.fail(fmt::format("a slicer goes by the format's 'time', and the format of {} has none{}",
                                     in_quotes(source.device),
                                     source.is_remote() ? ": give the link the senders' 'format'" : ""));
        }
    }
    check_offsets(options, upstream);
}

runtime::Product slicer_product(const Value& options, std::span<const runtime::Upstream> upstream) {
    ByteCount longest = options["max_size"].as_size();
    for (const runtime::Upstream& source : upstream) {
        longest = std::max(longest, sizeof(SliceHead) + sizeof(SliceRow) +
                                        std::min(source.format.longest(), source.slot_size));
    }
    return {.kind = runtime::Product::Kind::derived,
            .format = slice_format(options["width"].as_duration(), longest, upstream),
            .longest = longest,
            .holds = options["max_size"].as_size()};
}

}  // namespace

const runtime::DeviceType& slicer_type() {
    static const runtime::DeviceType type{
        .name = "slicer",
        .summary = "Merges the frames of all sources into time slices, each of which is one frame.",
        .kind = runtime::DeviceKind::holding_stage,
        .schema =
            {
                {.name = "width",
                 .kind = OptionKind::duration,
                 .help = "How much of the boards' time one slice covers.",
                 .required = true,
                 .least = 1,
                 .most = longest_span.count()},
                {.name = "timeout",
                 .kind = OptionKind::duration,
                 .help = "How long after its latest frame a slice waits for a source that is silent.",
                 .fallback = "1 s",
                 .least = 1,
                 .most = longest_span.count()},
                offsets_option(),
                {.name = "max_size",
                 .kind = OptionKind::size,
                 .help = "A slice that is larger goes out in pieces.",
                 .fallback = "8 MiB",
                 .least = 128,
                 .most = gib},
                runtime::holding_buffer_option(),
            },
        .check = check_slicer,
        .make_holding_stage = [](const runtime::DeviceContext& context, runtime::HoldingHost& host)
            -> std::unique_ptr<runtime::HoldingStage> { return std::make_unique<Slicer>(context, host); },
        .product = slicer_product,
    };
    return type;
}

}  // namespace weir::devices
