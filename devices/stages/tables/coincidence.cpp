#include <algorithm>
#include <bit>
#include <deque>
#include <utility>

#include "devices/device_types.h"
#include "devices/stages/tables/coincidence_plan.h"
#include "runtime/holding/frame_order.h"

namespace weir::devices {
namespace {

/// The events of about this many hits go out together.
constexpr std::size_t hits_a_batch = 1U << 16U;

/// Goes through the sorted hits once. The hits of the groups that have closed form a batch, which goes out as
/// hits and then as events. Only then do its frames go, so a successor can form the same batch again.
class Coincidence final : public runtime::HoldingStage {
public:
    Coincidence(const runtime::DeviceContext& context, runtime::HoldingHost& host)
        : host_(host),
          plan_(context.options, context.upstream),
          extends_(context.options["extend"].as_flag()),
          counts_sources_(!context.options["distinct"].items().empty()),
          multiplicity_(context.options["multiplicity"].as_count()),
          timeout_(context.options["timeout"].as_duration()),
          cut_(host.counter("cut", "Hits that belong to no event.")),
          cut_rows_(host.counter("cut_rows", "The same, if the table that is grouped is not `hits`.")),
          events_(host.counter("events", "Events that have gone out.")),
          closed_early_(
              host.counter("closed_early", "Groups that closed on the timeout, or for lack of room.")),
          order_(context, host, {.grace = timeout_, .learns_gaps = true},
                 [this](const runtime::HeldFrame& frame, bool again) { take(frame, again); }),
          gatherer_(plan_.output, plan_.table, host),
          event_rows_(plan_.output.tables.back()) {}

    void add(const runtime::HeldFrame& frame, bool restored) override { order_.add(frame, restored); }

    bool step(Instant time) override {
        if (!passing_.empty()) {
            return pass_first();
        }
        if (saved_.is_sending) {
            return send();
        }
        if (order_.step(flushed_ ? never : time)) {
            return true;
        }
        scan(UINT64_MAX);
        if (decided_ == 0 && !group_.empty() && (flushed_ || time >= last_taken_ + timeout_)) {
            closed_early_ += flushed_ ? 0 : 1;
            close_group();
        }
        return seal();
    }

    Instant deadline() const override {
        return std::min(order_.deadline(), group_.empty() ? never : last_taken_ + timeout_);
    }

    void evict(const runtime::HeldFrame& /*oldest*/) override {
        if (order_.step(never)) {
            return;
        }
        if (++split_ == 1) {
            host_.fail_run("the hits of one event fill the buffer, so the event was split: shorten 'window'");
        }
        ++closed_early_;
        close_group();
        seal();
    }

    void flush() override { flushed_ = true; }

    void save(Packer& state) const override {
        state.put(saved_);
        order_.save(state);
    }

    void restore(Unpacker& state) override {
        saved_ = state.get<Saved>();
        order_.restore(state);
    }

private:
    struct SortedFrame {
        const runtime::HeldFrame* frame = nullptr;
        format::TableView view;
    };

    struct Event {
        std::int64_t time = 0;
        std::int64_t duration = 0;
        std::uint32_t hits = 0;
        Hit first;
    };

    struct Saved {
        /// The rows of the first frame that earlier batches have used.
        std::uint64_t first_row = 0;
        /// The frames of hits that have been put in order. HeldFrame::moment is a frame's place among them.
        std::int64_t ordered = 0;
        /// Whether a batch is going out, the input rows that it covers, and how much of it has gone.
        bool is_sending = false;
        std::uint64_t rows = 0;
        std::uint64_t sent_hits = 0;
        std::uint64_t sent_events = 0;
    };

    void take(const runtime::HeldFrame& frame, bool again) {
        SortedFrame taken{&frame, {}};
        const std::optional<format::TableHead> head =
            has_planned_tables(frame) ? format::read_table_frame(frame.bytes(), *plan_.input, taken.view)
                                      : std::nullopt;
        if (!head || head->rows == 0) {
            host_.release(frame, head ? ReleaseReason::combined : ReleaseReason::malformed);
        } else if (head->table != plan_.table) {
            passing_.push_back(&frame);
        } else {
            frame.moment = again ? frame.moment : saved_.ordered++;
            const auto place = std::ranges::upper_bound(
                frames_, frame.moment, {}, [](const SortedFrame& each) { return each.frame->moment; });
            frames_.insert(place, std::move(taken));
            last_taken_ = std::max(last_taken_, frame.taken);
        }
    }

    bool has_planned_tables(const runtime::HeldFrame& frame) {
        if (frame.stream != known_stream_) {
            const format::TableSet* set = host_.stream_of(frame).format.stored_tables();
            known_stream_ =
                set != nullptr && *set == *plan_.input ? std::optional(frame.stream) : known_stream_;
        }
        return frame.stream == known_stream_;
    }

    bool pass_first() {
        const runtime::HeldFrame& frame = *passing_.front();
        const ByteSpan copy = host_.emit(frame.size, frame.arrival);
        if (copy.empty()) {
            return false;
        }
        std::ranges::copy(frame.bytes(), copy.begin());
        host_.release(frame, ReleaseReason::combined);
        passing_.pop_front();
        return true;
    }

    /// Goes on through the rows until a batch is large enough, or, if `most` is given, covers that many.
    void scan(std::uint64_t most) {
        const auto is_done = [&] {
            return most == UINT64_MAX ? decided_ >= hits_a_batch : decided_ + group_.size() == most;
        };
        while (next_frame_ < frames_.size() && !is_done()) {
            const SortedFrame& frame = frames_[next_frame_];
            if (marked_ != frame.frame) {
                mark_sources(frame);
            }
            const format::ColumnView times = frame.view.columns[plan_.time_column];
            std::size_t row = std::max<std::size_t>(next_row_, next_frame_ == 0 ? saved_.first_row : 0);
            for (; row < frame.view.rows && !is_done(); ++row) {
                const auto time = times.at<std::int64_t>(row);
                // The time goes back where the clocks have restarted.
                if (!group_.empty() &&
                    (time < group_.back().time ||
                     time - (extends_ ? group_.back() : group_.front()).time > plan_.window)) {
                    close_group();
                }
                group_.push_back(
                    {time, static_cast<std::uint32_t>(next_frame_), static_cast<std::uint32_t>(row)});
                present_ |= marks_[row];
            }
            next_frame_ += row == frame.view.rows ? 1 : 0;
            next_row_ = row == frame.view.rows ? 0 : row;
        }
    }

    void mark_sources(const SortedFrame& frame) {
        marked_ = frame.frame;
        marks_.assign(frame.view.rows, 0);
        for (std::size_t source = 0; source < plan_.required.size(); ++source) {
            plan_.required[source].select(frame.view, selected_);
            for (const std::uint32_t row : selected_) {
                marks_[row] |= std::uint64_t{1} << source;
            }
        }
    }

    bool has_multiplicity() {
        if (group_.size() < multiplicity_ || !counts_sources_) {
            return group_.size() >= multiplicity_;
        }
        const auto value_of = [this](const Hit& hit, std::size_t column) {
            const format::TableView& view = frames_[hit.source].view;
            return std::pair(view.columns[column].is_known(hit.row), whole_number_at(view, column, hit.row));
        };
        const auto is_before = [&](const Hit& one, const Hit& other) {
            for (const std::size_t column : plan_.distinct) {
                if (value_of(one, column) != value_of(other, column)) {
                    return value_of(one, column) < value_of(other, column);
                }
            }
            return false;
        };
        by_source_ = group_;
        std::ranges::sort(by_source_, is_before);
        std::uint64_t sources = 1;
        for (std::size_t index = 1; index < by_source_.size(); ++index) {
            sources += is_before(by_source_[index - 1], by_source_[index]) ? 1U : 0U;
        }
        return sources >= multiplicity_;
    }

    void close_group() {
        if (!group_.empty() && std::cmp_equal(std::popcount(present_), plan_.required.size()) &&
            has_multiplicity()) {
            // In `kept_`, Hit::time is the event's number.
            const auto number = static_cast<std::int64_t>(events_ + batch_events_.size());
            for (const Hit& hit : group_) {
                kept_.push_back({number, hit.source, hit.row});
            }
            batch_events_.push_back({group_.front().time, group_.back().time - group_.front().time,
                                     static_cast<std::uint32_t>(group_.size()), group_.front()});
        }
        decided_ += group_.size();
        group_.clear();
        present_ = 0;
    }

    bool seal() {
        saved_.rows = decided_;
        saved_.is_sending = decided_ != 0;
        return saved_.is_sending;
    }

    bool send() {
        if (decided_ == 0) {
            // A predecessor began to send this batch.
            scan(saved_.rows);
            close_group();
        }
        if (sources_.empty()) {
            for (std::size_t index = 0; index <= next_frame_ && index < frames_.size(); ++index) {
                sources_.push_back({&frames_[index].view, &plan_.kept_map, 0, frames_[index].frame->arrival});
            }
        }
        if (saved_.sent_hits < kept_.size()) {
            const std::size_t count = gatherer_.send(std::span(kept_).subspan(saved_.sent_hits), sources_);
            saved_.sent_hits += count;
            return count != 0;
        }
        if (saved_.sent_events < batch_events_.size()) {
            return send_events();
        }
        finish_batch();
        return true;
    }

    bool send_events() {
        constexpr std::size_t events_a_frame = 8192;
        const std::size_t count = std::min(batch_events_.size() - saved_.sent_events, events_a_frame);
        event_rows_.reserve(count);
        const auto put = [this]<class T>(std::size_t column, std::size_t row, T value) {
            store(event_rows_.column(column).values.data() + row * sizeof value, value);
        };
        for (std::size_t row = 0; row < count; ++row) {
            const Event& event = batch_events_[saved_.sent_events + row];
            put(0, row, events_ + saved_.sent_events + row);
            put(1, row, event.time);
            put(2, row, event.duration);
            put(3, row, event.hits);
            if (plan_.readout_column) {
                const format::TableView& view = frames_[event.first.source].view;
                put(4, row, view.columns[*plan_.readout_column].at<std::uint16_t>(event.first.row));
            }
        }
        event_rows_.set_size(count);
        const ByteSpan frame = host_.emit(format::table_frame_size(event_rows_.view(), count),
                                          sources_[kept_.back().source].arrival);
        if (frame.empty()) {
            return false;
        }
        format::write_table_frame(frame,
                                  {.rows = static_cast<std::uint32_t>(count),
                                   .table = static_cast<std::uint16_t>(plan_.output.tables.size() - 1)},
                                  event_rows_.view());
        saved_.sent_events += count;
        return true;
    }

    void finish_batch() {
        (plan_.input->tables[plan_.table].name == "hits" ? cut_ : cut_rows_) += decided_ - kept_.size();
        events_ += batch_events_.size();
        std::uint64_t row = saved_.first_row + decided_;
        std::uint32_t released = 0;
        for (; !frames_.empty() && row >= frames_.front().view.rows; frames_.pop_front(), ++released) {
            row -= frames_.front().view.rows;
            marked_ = marked_ == frames_.front().frame ? nullptr : marked_;
            host_.release(*frames_.front().frame, ReleaseReason::combined);
        }
        for (Hit& hit : group_) {
            hit.source -= released;
        }
        next_frame_ -= released;
        saved_ = {.first_row = row, .ordered = saved_.ordered};
        decided_ = 0;
        kept_.clear();
        batch_events_.clear();
        sources_.clear();
    }

    runtime::HoldingHost& host_;
    CoincidencePlan plan_;
    bool extends_;
    bool counts_sources_;
    std::uint64_t multiplicity_;
    Duration timeout_;
    std::uint64_t& cut_;
    std::uint64_t& cut_rows_;
    /// It is also the number of the batch's first event.
    std::uint64_t& events_;
    std::uint64_t& closed_early_;
    std::uint64_t split_ = 0;

    runtime::FrameOrder order_;
    std::optional<std::uint16_t> known_stream_;
    std::deque<const runtime::HeldFrame*> passing_;
    std::deque<SortedFrame> frames_;
    Instant last_taken_{};
    Saved saved_;
    bool flushed_ = false;

    /// The next row to look at.
    std::size_t next_frame_ = 0;
    std::size_t next_row_ = 0;
    /// For each row of the frame `marked_`, a bit for each required source that it is of.
    const runtime::HeldFrame* marked_ = nullptr;
    std::vector<std::uint64_t> marks_;
    std::vector<std::uint32_t> selected_;
    /// The open group, and the required sources among its hits.
    std::vector<Hit> group_;
    std::uint64_t present_ = 0;
    std::vector<Hit> by_source_;

    /// The batch: how many hits its groups have, and those of them that are events.
    std::uint64_t decided_ = 0;
    std::vector<Hit> kept_;
    std::vector<Event> batch_events_;
    std::vector<RowSource> sources_;
    RowGatherer gatherer_;
    format::Rows event_rows_;
};

}  // namespace

const runtime::DeviceType& coincidence_type() {
    static const runtime::DeviceType type{
        .name = "coincidence",
        .summary = "Groups sorted hits into events, and cuts the hits that are in none.",
        .kind = runtime::DeviceKind::holding_stage,
        .schema =
            {
                {.name = "window",
                 .help = "An event takes all hits up to this time after its first, such as 50 ns or 800 ps.",
                 .required = true},
                {.name = "require",
                 .kind = OptionKind::any,
                 .help =
                     "Sources that must each have a hit: readouts, values such as {fec: 2}, or expressions."},
                {.name = "multiplicity",
                 .kind = OptionKind::count,
                 .help = "The fewest hits that make an event.",
                 .fallback = "1",
                 .least = 1},
                {.name = "distinct",
                 .help = "Hits that agree in these columns count as one for `multiplicity`.",
                 .many = true},
                {.name = "extend",
                 .kind = OptionKind::flag,
                 .help = "Each hit starts the window again, so that an event ends at the first longer gap.",
                 .fallback = "false"},
                {.name = "table", .help = "The table whose rows are grouped.", .fallback = "hits"},
                {.name = "timeout",
                 .kind = OptionKind::duration,
                 .help = "How long the last event stays open if no more hits come.",
                 .fallback = "30 s",
                 .least = 1,
                 .most = static_cast<std::uint64_t>(Duration(24h * 365).count())},
                runtime::holding_buffer_option(),
            },
        .make_holding_stage = [](const runtime::DeviceContext& context,
                                 runtime::HoldingHost& host) -> std::unique_ptr<runtime::HoldingStage> {
            return std::make_unique<Coincidence>(context, host);
        },
        .product =
            [](const Value& options, std::span<const runtime::Upstream> upstream) {
                return gathered_product(CoincidencePlan(options, upstream).output, upstream, 1);
            },
    };
    return type;
}

}  // namespace weir::devices
