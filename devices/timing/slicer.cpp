#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <memory_resource>
#include <unordered_map>

#include "core/hash.h"
#include "core/text.h"
#include "devices/device_types.h"
#include "devices/timing/slice_frame.h"
#include "devices/timing/timeline.h"

namespace weir {
namespace {

using Index = std::int64_t;

constexpr Index no_slice = -moment_limit - 1;
/// Any further sources count as one.
constexpr std::size_t max_sources = 65536;
constexpr std::size_t max_strays = 256;

/// Each source holds the slice of its latest frame open, so the first slice is complete once nothing holds
/// it. A timeout sends it anyway, and the sources that held it then hold nothing until they speak again.
///
/// A frame far ahead of its source's last proves nothing until a second frame agrees. A slice beyond all that
/// is proven is a stray: sending it does not close the slices before it.
class Slicer final : public Collector {
public:
    Slicer(const DeviceContext& context, CollectorHost& host)
        : host_(host),
          width_(context.options["width"].as_duration().count()),
          timeout_(context.options["timeout"].as_duration()),
          max_size_(context.options["max_size"].as_size()),
          readouts_(slice_readouts(context.upstream)),
          heard_(readouts_.size()),
          unheard_(readouts_.size()),
          timeouts_(host.counter("timeouts", "Slices that went out because their timeout had passed.")),
          cut_(host.counter("cut_slices", "Slices that went out in several pieces.")),
          timeline_(context, host, {.grace = timeout_},
                    [this](const Kept& frame, Moment moment, bool again) { place(frame, moment, again); }) {}

    void add(const Kept& frame, bool restored) override { timeline_.add(frame, restored); }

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

    void evict(const Kept& oldest) override {
        if (timeline_.drain()) {
            return;
        }
        const auto slice = slices_.find(index_of(timeline_.moment_of(oldest)));
        if (slice != slices_.begin() && slice->first > saved_.proven) {
            for (const SliceEntry& entry : slice->second.entries) {
                release(*entry.frame, Use::evicted);
            }
            erase(slice);
        } else if (slice == slices_.begin() && slice->first == saved_.proven) {
            // No source has passed it, so more will come: it is larger than the buffer.
            saved_.open_from = slice->first;
            start_sending(slice);
        } else {
            stop_waiting();
            close_first();
        }
    }

    void flush() override { flushed_ = true; }

    void save(Packer& state) const override {
        timeline_.save(state);
        state.put(saved_);
        state.put_list(strays_);
    }

    void restore(Unpacker& state) override {
        timeline_.restore(state);
        saved_ = state.get<Saved>();
        strays_ = state.get_list<Index>();
    }

private:
    struct Slice {
        std::vector<SliceEntry> entries;
        std::uint64_t serial = 0;
        std::size_t holders = 0;
        /// When its latest frame was taken in.
        Instant touched{};
    };
    using Slices = std::pmr::map<Index, Slice>;

    struct Source {
        /// The slice that it holds, if that is still there.
        Index mark = no_slice;
        std::uint64_t serial = 0;
        /// The slice of its latest frame, and how far that was ahead of the one before.
        Index latest = no_slice;
        std::uint64_t stride = 0;
        /// The `wait_` in which it was last found to be behind.
        std::uint64_t behind_in = 0;
    };

    struct Stream {
        std::uint32_t readout = 0;
        std::span<const NamedField> source_fields;
    };

    /// What a successor cannot tell from the frames.
    struct Saved {
        /// Frames for slices before this are late.
        Index open_from = no_slice;
        /// The furthest slice that two frames agree has begun.
        Index proven = no_slice;
        /// The slice that is being sent, or was last, and its next piece.
        Index sending = no_slice;
        std::uint64_t piece = 0;
        WallTime arrival = 0;
    };

    Index index_of(Moment moment) const { return moment / width_ - (moment % width_ < 0 ? 1 : 0); }

    const Stream& stream_of(const Kept& frame) {
        std::optional<Stream>& known = streams_.at(frame.stream);
        if (!known) {
            const KeptStream& stream = host_.stream_of(frame);
            const auto readout = std::ranges::find(readouts_, stream.info.device, &Upstream::device);
            if (readout == readouts_.end()) {
                throw Error(fmt::format("it got frames of {}, which is not upstream", stream.info.device));
            }
            known = {static_cast<std::uint32_t>(readout - readouts_.begin()),
                     stream.format.fields().first(stream.format.source_names().size())};
        }
        return *known;
    }

    Source& source_of(const Kept& frame, const Stream& stream) {
        std::uint64_t key = mix(0, frame.stream);
        for (const NamedField& entry : stream.source_fields) {
            key = mix(key, entry.field.read(frame.bytes().data()));
        }
        return sources_[sources_.size() < max_sources || sources_.contains(key) ? key : 0];
    }

    void place(const Kept& frame, Moment moment, bool again) {
        const Stream& stream = stream_of(frame);
        const SliceEntry entry{moment, stream.readout, &frame};
        const Index index = index_of(moment);
        Source& source = source_of(frame, stream);
        if (std::exchange(heard_[stream.readout], pause_) != pause_ && unheard_ != 0) {
            --unheard_;
        }
        if (index >= saved_.open_from && std::ranges::find(strays_, index) == strays_.end()) {
            Slice& slice = open(index);
            slice.entries.push_back(entry);
            slice.touched = std::max(slice.touched, frame.taken);
            move(source, index, slice);
        } else if (again) {
            // The predecessor had begun to send this slice.
            out_.push_back(entry);
            sorted_ = false;
        } else {
            release(frame, Use::late);
            // One that lags would stay late for good, unless the slices waited for it again.
            if (source.mark < saved_.open_from && std::exchange(source.behind_in, wait_) != wait_) {
                ++behind_;
            }
        }
    }

    Slice& open(Index index) {
        if (recent_ == slices_.end() || recent_->first != index) {
            recent_ = slices_.try_emplace(slices_.end(), index);
            if (Slice& slice = recent_->second; slice.serial == 0) {
                slice.serial = ++serial_;
                slice.entries.swap(spare_);
            }
        }
        return recent_->second;
    }

    /// Notes that the source's latest frame is in `slice`.
    void move(Source& source, Index index, Slice& slice) {
        if (std::exchange(source.behind_in, 0) == wait_) {
            --behind_;
        }
        const Index before = std::exchange(source.latest, index);
        const std::uint64_t stride =
            index > before ? static_cast<std::uint64_t>(index) - static_cast<std::uint64_t>(before) : 0;
        const bool proven = slice.entries.size() > 1 || (before != no_slice && stride / 4 <= source.stride);
        source.stride = before == no_slice ? 0 : stride;
        // Coming back from a wild timestamp proves nothing about the way there.
        if (proven && (index >= before || slice.entries.size() > 1)) {
            saved_.proven = std::max(saved_.proven, index);
        }
        if (source.serial == slice.serial) {
            return;
        }
        if (const auto held = slices_.find(source.mark);
            held != slices_.end() && held->second.serial == source.serial) {
            if (!proven) {
                return;
            }
            if (--held->second.holders == 0 && source.mark == saved_.proven && index < source.mark) {
                saved_.proven = index;
            }
        }
        source.mark = index;
        source.serial = slice.serial;
        ++slice.holders;
    }

    bool first_is_complete() const {
        const auto& [index, slice] = *slices_.begin();
        return slice.holders == 0 && unheard_ == 0 && behind_ == 0 && index < saved_.proven;
    }

    void stop_waiting() {
        unheard_ = 0;
        behind_ = 0;
        ++wait_;
    }

    bool time_out() {
        if (timeline_.drain()) {
            return true;
        }
        ++timeouts_;
        stop_waiting();
        close_first();
        if (slices_.empty()) {
            // All have paused. Whichever readout is first to go on must wait for the others, as at the start.
            ++pause_;
            unheard_ = readouts_.size();
        }
        return true;
    }

    void close_first() {
        const Index index = slices_.begin()->first;
        if (index <= saved_.proven) {
            saved_.open_from = index + 1;
            std::erase_if(strays_, [&](Index stray) { return stray < index; });
        } else {
            if (strays_.size() == max_strays) {
                strays_.erase(strays_.begin());
            }
            strays_.push_back(index);
        }
        start_sending(slices_.begin());
        erase(slices_.begin());
    }

    void start_sending(Slices::iterator slice) {
        if (std::exchange(saved_.sending, slice->first) != slice->first) {
            saved_.piece = 0;
        }
        out_.clear();
        out_.swap(slice->second.entries);
        sent_ = 0;
        sorted_ = false;
    }

    void erase(Slices::iterator slice) {
        spare_.swap(slice->second.entries);
        spare_.clear();
        slices_.erase(slice);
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
            const Kept& frame = *out_[end].frame;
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
        const auto piece = static_cast<std::uint32_t>(saved_.piece++);
        write_slice(room, {.index = saved_.sending, .width = width_, .piece = piece},
                    std::span(out_).subspan(sent_, end - sent_));
        for (; sent_ < end; ++sent_) {
            release(*out_[sent_].frame, Use::combined);
        }
        saved_.arrival = arrival;
        cut_ += piece == 1 ? 1 : 0;
        return true;
    }

    void release(const Kept& frame, Use use) {
        timeline_.forget(frame);
        host_.release(frame, use);
    }

    CollectorHost& host_;
    Moment width_;
    Duration timeout_;
    ByteCount max_size_;
    std::vector<const Upstream*> readouts_;

    /// By readout, the `pause_` after which it was last heard.
    std::vector<std::uint64_t> heard_;
    std::uint64_t pause_ = 1;
    /// Readouts that have not spoken yet, and sources whose frames are late. Both hold every slice.
    std::size_t unheard_;
    std::size_t behind_ = 0;
    std::uint64_t wait_ = 1;

    std::uint64_t& timeouts_;
    std::uint64_t& cut_;
    Timeline timeline_;
    Saved saved_;
    /// The slices from `open_from` on that have been sent.
    std::vector<Index> strays_;

    std::array<std::optional<Stream>, 256> streams_;
    std::unordered_map<std::uint64_t, Source> sources_;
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

void check(const Value& options, std::span<const Upstream> upstream) {
    for (const Upstream& source : upstream) {
        if (source.format.time() == nullptr) {
            options.fail(fmt::format("a slicer goes by the format's 'time', and the format of {} has none",
                                     in_quotes(source.device)));
        }
    }
    check_offsets(options, upstream);
}

Product product(const Value& options, std::span<const Upstream> upstream) {
    ByteCount longest = options["max_size"].as_size();
    for (const Upstream& source : upstream) {
        longest = std::max(longest, sizeof(SliceHead) + sizeof(SliceRow) +
                                        std::min(source.format.longest(), source.slot_size));
    }
    return {.kind = Product::Kind::derived,
            .format = slice_format(options["width"].as_duration(), longest, upstream),
            .longest = longest,
            .holds = options["max_size"].as_size()};
}

}  // namespace

const DeviceType& slicer_type() {
    static const DeviceType type{
        .name = "slicer",
        .summary = "Merges the frames of all sources into time slices, each of which is one frame.",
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
                collector_buffer_option(),
            },
        .check = check,
        .make_collector = [](const DeviceContext& context, CollectorHost& host)
            -> std::unique_ptr<Collector> { return std::make_unique<Slicer>(context, host); },
        .product = product,
    };
    return type;
}

}  // namespace weir
