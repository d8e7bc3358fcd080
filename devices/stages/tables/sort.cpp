#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"
#include "devices/device_types.h"
#include "devices/stages/tables/sort_pacer.h"

namespace weir::devices {
namespace {

/// When room is needed, this part of the held frames is sorted and sent in one go.
constexpr std::size_t freed_share = 16;

/// Keeps each frame until all its rows have gone out, and lets frames go in the order in which they came.
///
/// It works in rounds. The SortPacer sets a goal for each table; the hits up to it are collected, sorted and
/// sent. A successor works out the times of the held rows again, and leaves out those at or before the saved
/// place of the last hit that was sent.
class Sorter final : public runtime::HoldingStage {
public:
    Sorter(const runtime::DeviceContext& context, runtime::HoldingHost& host)
        : host_(host),
          upstream_(context.upstream),
          plan_(context.options, context.upstream),
          late_(host.counter("late", "Hits that came after later hits had gone out.")),
          late_rows_(host.counter("late_rows", "The same, for the rows of other tables.")),
          untimed_(host.counter("untimed", "Rows that went out unsorted, since their time is not known.")),
          strays_(host.counter("strays", "Those of them whose time did not fit that of the other rows.")),
          restarts_(host.counter("clock_restarts", "Times that a board's clock started again.")),
          split_(host.counter("split_clocks", "1 if a board's hits could not be placed among the others'.")),
          boards_(plan_, plan_.read_span(context.options["restart_after"])),
          sync_(plan_),
          pacer_(
              plan_, {context.options["delay"].as_duration(), context.options["timeout"].as_duration()},
              boards_, sync_, frames_,
              host.counter("unpaired_pulses", "Sync pulses that the board which is followed has not seen.")),
          progress_(plan_.output.tables.size()) {
        for (std::size_t table = 0; table < progress_.size(); ++table) {
            gatherers_.emplace_back(plan_.output, table, host);
        }
    }

    void add(const runtime::HeldFrame& frame, bool restored) override {
        const std::optional<std::size_t> stage = upstream_of(frame);
        HeldRows rows{.frame = &frame};
        const std::optional<format::TableHead> head =
            stage ? format::read_table_frame(frame.bytes(), *upstream_[*stage].format.stored_tables(),
                                             rows.view)
                  : std::nullopt;
        if (!stage || !head) {
            host_.release(frame, ReleaseReason::malformed);
            return;
        }
        const std::size_t input = plan_.first_inputs[*stage] + head->table;
        rows.input = &plan_.inputs[input];
        rows.readout = rows.input->readouts[head->readout];
        if (rows.input->info->clock) {
            add_timed(rows, input, restored);
        } else {
            for (std::uint32_t row = 0; row < rows.view.rows; ++row) {
                rows.bypass.push_back({.row = row});
            }
        }
        const std::uint64_t serial = saved_.first_serial + frames_.size();
        std::erase_if(rows.bypass, [&](const Hit& hit) {
            return RowPlace{serial, hit.row} < saved_.bypassed;
        });
        frames_.push_back(std::move(rows));
    }

    bool step(Instant time) override {
        if (sent_ < batch_.size()) {
            return send_sorted();
        }
        if (saved_.bypassed.serial < saved_.first_serial + frames_.size()) {
            return send_bypass();
        }
        if (collect() || release_finished()) {
            return true;
        }
        if (saved_.first_serial < saved_.freed_below) {
            return send_strays();
        }
        if (flushed_ && !frames_.empty()) {
            make_room();
            return true;
        }
        if (time < pacer_.deadline()) {
            return false;
        }
        begin_round(pacer_.goals_in_time(time));
        return true;
    }

    Instant deadline() const override { return pacer_.deadline(); }
    void evict(const runtime::HeldFrame& /*oldest*/) override { make_room(); }
    void flush() override { flushed_ = true; }

    void save(Packer& state) const override {
        state.put(saved_);
        state.put_list(progress_);
        boards_.save(state);
        sync_.save(state);
    }

    void restore(Unpacker& state) override {
        saved_ = state.get<Saved>();
        progress_ = state.get_list<Progress>();
        boards_.restore(state);
        sync_.restore(state);
    }

private:
    /// Frames are numbered in the order in which they came.
    struct RowPlace {
        std::uint64_t serial = 0;
        std::uint64_t row = 0;

        auto operator<=>(const RowPlace&) const = default;  // NOLINT(modernize-use-nullptr)
    };

    /// The order of the output.
    struct HitPlace {
        SortStamp stamp;
        BoardKey board;
        RowPlace row;

        auto operator<=>(const HitPlace&) const = default;  // NOLINT(modernize-use-nullptr)
    };

    /// Of one output table.
    struct Progress {
        /// The last hit that has gone out.
        HitPlace sent;
        /// The time of the last hit that has been collected. A new hit at or before it is late.
        SortStamp collected;
        /// The hits up to here are due. It is SortStamp{} between rounds.
        SortStamp goal;
    };

    struct Saved {
        /// The number of the oldest held frame.
        std::uint64_t first_serial = 0;
        /// The first row that may still have to bypass the sorting.
        RowPlace bypassed;
        /// The frames below this must go, so the hits that they have left after the round are strays.
        std::uint64_t freed_below = 0;
        /// The strays of the oldest frame that lie before this row have gone out.
        std::uint64_t stray_row = 0;
    };

    /// The part that a source of the batch stands for.
    struct BatchPart {
        HeldPart* part;
        std::size_t frame;
    };

    /// The position in `upstream_` of the stage whose tables a frame has.
    std::optional<std::size_t> upstream_of(const runtime::HeldFrame& frame) {
        const auto [known, is_new] = streams_.try_emplace(frame.stream);
        const runtime::HeldStream& stream = host_.stream_of(frame);
        if (const format::TableSet* set = stream.format.stored_tables(); is_new && set != nullptr) {
            for (std::size_t index = 0; index < upstream_.size() && !known->second; ++index) {
                if (*upstream_[index].format.stored_tables() == *set) {
                    known->second = index;
                }
            }
        }
        if (is_new && !known->second) {
            host_.notice(fmt::format("the tables of {} are not those that the configuration leads to here",
                                     in_quotes(stream.info.device)));
        }
        return known->second;
    }

    void add_timed(HeldRows& rows, std::size_t input, bool restored) {
        const runtime::HeldFrame& frame = *rows.frame;
        const Progress& progress = progress_[rows.input->sorted_table];
        if (!restored) {
            frame.moment = progress.collected.time;
            frame.epoch = static_cast<std::int32_t>(progress.collected.epoch);
        }
        const SortStamp floor{frame.epoch, frame.moment};
        SortBoards::Reading reading = boards_.read(input, rows.readout, rows.view, floor);
        rows.bypass = std::move(reading.untimed);
        if (!restored) {
            note_reading(rows, reading);
        }
        for (BoardHits& found : reading.parts) {
            HeldPart& part = rows.parts.emplace_back(
                found, sync_.follower_of(found.board->follows, found.epoch, found.board->key));
            if (part.epoch < floor.epoch) {
                // The other clocks have restarted and this one has not, so its times say nothing about
                // theirs.
                const auto added =
                    rows.bypass.insert(rows.bypass.end(), found.hits.begin(), found.hits.end());
                std::ranges::inplace_merge(rows.bypass, added, {}, &Hit::row);
                count_strays(rows, part, restored ? 0 : found.hits.size());
                continue;
            }
            std::size_t late = 0;
            if (part.follower != nullptr) {
                part.unmapped = std::move(found.hits);
                part.least_unmapped = part.own_least;
                late = part.map_hits(floor);
            } else {
                part.hits = std::move(found.hits);
                late = part.drop_late(floor);
            }
            // A few late hits must not hold the others back, but a board that is behind must be able to catch
            // up.
            const std::int64_t least = part.follower != nullptr || late == 0 ? part.own_least
                                       : part.hits.empty()                   ? part.own_most
                                                                             : part.least;
            pacer_.hear(*part.board, {part.epoch, least}, frame.taken);
            if (restored) {
                drop_sent(part, progress.sent);
            } else {
                count_late(rows, part, late);
            }
        }
    }

    /// Counts what a new frame has shown, and takes its sync pulses.
    void note_reading(const HeldRows& rows, const SortBoards::Reading& reading) {
        for (const SortBoard* board : reading.restarted) {
            if (++restarts_ <= 8) {
                host_.notice(fmt::format("the clock of {} has started again, so 'time' goes back",
                                         plan_.board_text(board->key, *rows.input)));
            }
        }
        if (reading.unfit != 0 && std::exchange(split_, 1) == 0) {
            host_.notice(
                fmt::format("hits of {} go out unsorted: their time does not fit 63 bits, or there are "
                            "more than {} boards",
                            in_quotes(plan_.output.readouts[rows.readout]), SortBoards::most_boards));
        }
        std::vector<SortInput::Pulses>& conditions = plan_.inputs[input_of(rows)].pulses;
        for (std::size_t rule = 0; rule < conditions.size(); ++rule) {
            for_each_pulse(
                conditions[rule].own, rows, reading,
                [&](const SortBoard& board) { return board.follows == rule; },
                [&](const SortBoard& board, SortStamp pulse) {
                    sync_.follower({rule, pulse.epoch, board.key}).map.add_pulse(pulse.time);
                });
            for_each_pulse(
                conditions[rule].leader, rows, reading,
                [&](const SortBoard& board) { return std::ranges::count(board.leads, rule) != 0; },
                [&](const SortBoard&, SortStamp pulse) { sync_.add_leader_pulse(rule, pulse); });
        }
    }

    std::size_t input_of(const HeldRows& rows) const {
        return static_cast<std::size_t>(rows.input - plan_.inputs.data());
    }

    template <class Wants, class Take>
    void for_each_pulse(std::optional<format::RowCondition>& condition, const HeldRows& rows,
                        const SortBoards::Reading& reading, Wants wants, Take take) {
        bool has_selected = false;
        for (const BoardHits& part : reading.parts) {
            if (!condition || !wants(*part.board)) {
                continue;
            }
            if (!std::exchange(has_selected, true)) {
                condition->select(rows.view, pulse_rows_);
            }
            for (const std::uint32_t row : pulse_rows_) {
                const auto hit = std::ranges::lower_bound(part.hits, row, {}, &Hit::row);
                if (hit != part.hits.end() && hit->row == row) {
                    take(*part.board, {part.epoch, hit->time});
                }
            }
        }
    }

    /// Drops the hits of the frame that is being restored which a predecessor has sent.
    void drop_sent(HeldPart& part, const HitPlace& sent) const {
        const std::uint64_t serial = saved_.first_serial + frames_.size();
        const auto was_stray = [&](const Hit& hit) { return frames_.empty() && hit.row < saved_.stray_row; };
        part.drop_unmapped(was_stray);
        part.drop_hits([&](const Hit& hit) {
            const SortStamp stamp{part.epoch, hit.time};
            return was_stray(hit) || stamp < sent.stamp ||
                   (stamp == sent.stamp && HitPlace{stamp, part.board->key, {serial, hit.row}} <= sent);
        });
    }

    void count_late(const HeldRows& rows, const HeldPart& part, std::size_t count) {
        if (count != 0 && late_ + late_rows_ == 0) {
            host_.notice(
                fmt::format("hits of {} came after later ones had gone out, and count as 'late': see to "
                            "its clock's offset, or raise 'buffer', 'delay' or 'timeout'",
                            plan_.board_text(part.board->key, *rows.input)));
        }
        (rows.input->info->name == "hits" ? late_ : late_rows_) += count;
    }

    void count_strays(const HeldRows& rows, const HeldPart& part, std::size_t count) {
        const bool is_unpaired = part.follower != nullptr && !part.follower->map.has_pair();
        const bool is_split = count != 0 && (is_unpaired || count >= BoardClock::confirming_rows);
        if ((is_split && std::exchange(split_, 1) == 0) || (count != 0 && strays_ == 0)) {
            host_.notice(fmt::format("hits of {} go out unsorted, in the table {}: {}",
                                     plan_.board_text(part.board->key, *rows.input),
                                     in_quotes(plan_.output.tables[rows.input->bypass_table].name),
                                     is_unpaired ? "it shares no sync pulse with the board that it follows"
                                                 : "their times lie far from those of the other hits"));
        }
        strays_ += count;
    }

    void make_room() {
        ByteCount held = 0;
        for (const HeldRows& rows : frames_) {
            held += rows.frame->size;
        }
        std::size_t count = 0;
        for (ByteCount freed = 0; count < frames_.size() && freed <= held / freed_share; ++count) {
            freed += frames_[count].frame->size;
        }
        saved_.freed_below = saved_.first_serial + count;
        begin_round(pacer_.goals_to_free(count, flushed_));
    }

    /// The followers' maps have grown, and a successor would map as far as they reach. So this does too.
    void begin_round(const std::vector<SortStamp>& goals) {
        for (HeldRows& rows : frames_) {
            for (HeldPart& part : rows.parts) {
                if (!part.unmapped.empty()) {
                    count_late(rows, part, part.map_hits(progress_[rows.input->sorted_table].collected));
                }
            }
        }
        SortStamp sent;
        for (std::size_t table = 0; table < goals.size(); ++table) {
            progress_[table].goal = goals[table];
            sent = std::max(sent, progress_[table].collected);
        }
        if (!plan_.rules.empty()) {
            pacer_.forget(sent);
        }
    }

    /// Makes a batch of the hits of one table and epoch that are due. Returns false if there are none.
    bool collect() {
        for (std::size_t table = 0; table < progress_.size(); ++table) {
            if (progress_[table].goal != SortStamp{} && collect(table)) {
                return true;
            }
            progress_[table].goal = {};
        }
        return false;
    }

    bool collect(std::size_t table) {
        Progress& progress = progress_[table];
        parts_.clear();
        batch_epoch_ = INT64_MAX;
        for (std::size_t index = 0; index < frames_.size(); ++index) {
            for (HeldPart& part : frames_[index].parts) {
                if (frames_[index].input->sorted_table == table && !part.hits.empty() &&
                    SortStamp{part.epoch, part.least} <= progress.goal) {
                    parts_.push_back({&part, index});
                    batch_epoch_ = std::min(batch_epoch_, part.epoch);
                }
            }
        }
        std::erase_if(parts_, [this](const BatchPart& each) { return each.part->epoch != batch_epoch_; });
        // The sort keeps this order among hits of equal time.
        std::ranges::stable_sort(
            parts_, {}, [](const BatchPart& each) -> const BoardKey& { return each.part->board->key; });
        const std::int64_t last = batch_epoch_ < progress.goal.epoch ? INT64_MAX : progress.goal.time;
        batch_.clear();
        sources_.clear();
        for (const auto& [part, frame] : parts_) {
            const HeldRows& rows = frames_[frame];
            const auto source = static_cast<std::uint32_t>(sources_.size());
            sources_.push_back({&rows.view, &rows.input->sorted_map, rows.readout, rows.frame->arrival});
            part->drop_hits([&](const Hit& hit) {
                if (hit.time <= last) {
                    batch_.push_back({hit.time, source, hit.row});
                }
                return hit.time <= last;
            });
        }
        sent_ = 0;
        if (batch_.empty()) {
            return false;
        }
        hit_sorter_.sort(batch_);
        batch_table_ = table;
        progress.collected = {batch_epoch_, batch_.back().time};
        return true;
    }

    bool send_sorted() {
        const std::size_t count = gatherers_[batch_table_].send(std::span(batch_).subspan(sent_), sources_);
        if (count == 0) {
            return false;
        }
        sent_ += count;
        const Hit& last = batch_[sent_ - 1];
        const BatchPart& from = parts_[last.source];
        HitPlace& place = progress_[batch_table_].sent;
        place = {
            {batch_epoch_, last.time}, from.part->board->key, {saved_.first_serial + from.frame, last.row}};
        if (sent_ == batch_.size()) {
            // From now on any other hit of this time is late, whichever board it is of.
            place.board.readout = UINT64_MAX;
        }
        return true;
    }

    /// Sends some of `hits` to the frame's bypass table, and drops them. Returns the row after the last of
    /// them.
    std::optional<std::uint64_t> send_unsorted(const HeldRows& rows, std::vector<Hit>& hits) {
        const RowSource source{&rows.view, &rows.input->bypass_map, rows.readout, rows.frame->arrival};
        const std::size_t count = gatherers_[rows.input->bypass_table].send(hits, {&source, 1});
        if (count == 0) {
            return std::nullopt;
        }
        untimed_ += plan_.output.tables[rows.input->bypass_table].name != rows.input->info->name ? count : 0;
        const std::uint64_t end = hits[count - 1].row + std::uint64_t{1};
        hits.erase(hits.begin(), hits.begin() + static_cast<std::ptrdiff_t>(count));
        return end;
    }

    bool send_bypass() {
        RowPlace& next = saved_.bypassed;
        for (; next.serial < saved_.first_serial + frames_.size(); next = {next.serial + 1, 0}) {
            if (HeldRows& rows = frames_[next.serial - saved_.first_serial]; !rows.bypass.empty()) {
                const std::optional<std::uint64_t> end = send_unsorted(rows, rows.bypass);
                next.row = end.value_or(next.row);
                return end.has_value();
            }
        }
        return true;
    }

    bool send_strays() {
        HeldRows& rows = frames_.front();
        std::vector<Hit> strays;
        for (const HeldPart& part : rows.parts) {
            strays.insert(strays.end(), part.hits.begin(), part.hits.end());
            strays.insert(strays.end(), part.unmapped.begin(), part.unmapped.end());
        }
        std::ranges::sort(strays, {}, &Hit::row);
        const std::optional<std::uint64_t> end = send_unsorted(rows, strays);
        if (!end) {
            return false;
        }
        saved_.stray_row = *end;
        const auto has_gone = [this](const Hit& hit) { return hit.row < saved_.stray_row; };
        for (HeldPart& part : rows.parts) {
            count_strays(rows, part, part.drop_hits(has_gone) + part.drop_unmapped(has_gone));
        }
        return true;
    }

    bool release_finished() {
        const auto is_empty = [](const HeldPart& part) { return part.size() == 0; };
        const std::uint64_t before = saved_.first_serial;
        for (; !frames_.empty() && std::ranges::all_of(frames_.front().parts, is_empty);
             frames_.pop_front()) {
            for (const HeldPart& part : frames_.front().parts) {
                part.board->saved_clock = part.clock_after;
            }
            host_.release(*frames_.front().frame, ReleaseReason::combined);
            ++saved_.first_serial;
            saved_.stray_row = 0;
        }
        return saved_.first_serial != before;
    }

    runtime::HoldingHost& host_;
    std::span<const runtime::Upstream> upstream_;
    SortPlan plan_;
    std::uint64_t& late_;
    std::uint64_t& late_rows_;
    std::uint64_t& untimed_;
    std::uint64_t& strays_;
    std::uint64_t& restarts_;
    std::uint64_t& split_;

    std::map<std::uint16_t, std::optional<std::size_t>> streams_;
    std::deque<HeldRows> frames_;
    SortBoards boards_;
    ClockSync sync_;
    SortPacer pacer_;
    std::vector<std::uint32_t> pulse_rows_;
    Saved saved_;
    /// Both are by output table.
    std::vector<Progress> progress_;
    std::deque<RowGatherer> gatherers_;

    /// The sorted hits that are being sent, of which the first `sent_` have gone. No frame goes meanwhile.
    std::vector<Hit> batch_;
    std::size_t sent_ = 0;
    std::size_t batch_table_ = 0;
    std::int64_t batch_epoch_ = 0;
    std::vector<BatchPart> parts_;
    std::vector<RowSource> sources_;
    HitSorter hit_sorter_;
    bool flushed_ = false;
};

runtime::Product sort_product(const Value& options, std::span<const runtime::Upstream> upstream) {
    const SortPlan plan(options, upstream);
    plan.read_span(options["restart_after"]);
    return gathered_product(plan.output, upstream, plan.growth);
}

}  // namespace

const runtime::DeviceType& sort_type() {
    constexpr auto longest_wait = static_cast<std::uint64_t>(Duration(24h * 365).count());
    static const runtime::DeviceType type{
        .name = "sort",
        .summary = "Merges the hits of all boards by their own times, which it adds as the column `time`.",
        .kind = runtime::DeviceKind::holding_stage,
        .schema =
            {
                {.name = "clocks",
                 .kind = OptionKind::section,
                 .help = "The boards whose clock has an offset, or follows that of another board.",
                 .many = true,
                 .keys = clock_rule_options()},
                {.name = "offsets",
                 .kind = OptionKind::any,
                 .help =
                     "For each named readout, a time that is added to its hits', such as {left: -250 ns}."},
                {.name = "delay",
                 .kind = OptionKind::duration,
                 .help = "How long a hit waits at least for earlier hits of its own board.",
                 .fallback = "1 s",
                 .most = longest_wait},
                {.name = "timeout",
                 .kind = OptionKind::duration,
                 .help = "How long hits wait for a board that is silent, or has not started.",
                 .fallback = "10 s",
                 .least = 1,
                 .most = longest_wait},
                {.name = "restart_after",
                 .kind = OptionKind::duration,
                 .help = "A clock that goes back by more than this has started again.",
                 .fallback = "10 s",
                 .least = 1,
                 .most = longest_wait},
                runtime::holding_buffer_option(),
            },
        .make_holding_stage = [](const runtime::DeviceContext& context, runtime::HoldingHost& host)
            -> std::unique_ptr<runtime::HoldingStage> { return std::make_unique<Sorter>(context, host); },
        .product = sort_product,
    };
    return type;
}

}  // namespace weir::devices
