#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"
#include "devices/device_types.h"
#include "devices/stages/tables/sort_pacer.h"
#include "devices/stages/tables/sort_pulses.h"
#include "devices/stages/tables/sort_replays.h"

namespace weir::devices {
namespace {

/// When room is needed, this part of the held frames is sorted and sent in one go.
constexpr std::size_t freed_share = 16;
/// How often the replays that must wait are chosen anew, if few frames come.
constexpr Duration hold_interval = 20ms;

/// Keeps each frame until all its rows have gone out, and lets the frames of a lane go in the order in which
/// they came.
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
          replays_(context, plan_, host, frames_, context.options["timeout"].as_duration()),
          freed_below_(replays_.lanes()),
          progress_(plan_.output.tables.size()) {
        for (std::size_t table = 0; table < progress_.size(); ++table) {
            gatherers_.emplace_back(plan_.output, table, host);
        }
    }

    void add(const runtime::HeldFrame& frame, bool restored) override {
        if (restored) {
            restored_.push_back(&frame);
        } else {
            frame.serial = static_cast<std::uint32_t>(saved_.next_serial++);
            take(frame, false);
        }
    }

    bool step(Instant time) override {
        // A successor gets all frames before its first step, but those that were moved are out of order.
        std::ranges::sort(restored_, {},
                          [this](const runtime::HeldFrame* frame) { return serial_of(*frame); });
        for (const runtime::HeldFrame* frame : std::exchange(restored_, {})) {
            take(*frame, true);
        }
        if (sent_ < batch_.size()) {
            return send_sorted();
        }
        if (saved_.bypassed.serial < saved_.next_serial) {
            return send_bypass();
        }
        if (collect() || release_finished()) {
            return true;
        }
        if (HeldRows* rows = first_to_free()) {
            return send_strays(*rows);
        }
        if (flushed_ && !frames_.empty()) {
            free_frames(oldest_frames());
            return true;
        }
        weigh_replays(time);
        if (time < pacer_.deadline()) {
            return false;
        }
        begin_round(pacer_.goals_in_time(time));
        return true;
    }

    Instant deadline() const override { return pacer_.deadline(); }

    void evict(const runtime::HeldFrame& oldest) override {
        if (replays_.is_on() && held_bytes_ > host_.capacity() - host_.capacity() / (2 * freed_share)) {
            pacer_.pair_at_once();
            free_frames(replays_.earliest_frames(held_bytes_ / freed_share));
        } else if (!replays_.is_on() || !move_to_back(oldest)) {
            free_frames(oldest_frames());
        }
    }

    void flush() override { flushed_ = true; }

    void save(Packer& state) const override {
        state.put(saved_);
        state.put_list(freed_below_);
        state.put_list(progress_);
        boards_.save(state);
        sync_.save(state);
    }

    void restore(Unpacker& state) override {
        saved_ = state.get<Saved>();
        freed_below_ = state.get_list<std::uint64_t>();
        progress_ = state.get_list<Progress>();
        boards_.restore(state);
        sync_.restore(state);
    }

private:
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
        /// HeldRows::serial of the next frame.
        std::uint64_t next_serial = 0;
        /// The first row that may still have to bypass the sorting.
        RowPlace bypassed;
        /// The strays of this frame that lie before this row have gone out.
        RowPlace strayed;
    };

    /// The part that a source of the batch stands for.
    struct BatchPart {
        HeldPart* part;
        std::size_t frame;
    };

    static ByteCount room_of(const HeldRows& rows) { return sizeof(runtime::HeldFrame) + rows.frame->size; }

    /// A frame keeps the low bits of its serial.
    std::uint64_t serial_of(const runtime::HeldFrame& frame) const {
        return saved_.next_serial - static_cast<std::uint32_t>(saved_.next_serial - frame.serial);
    }

    void take(const runtime::HeldFrame& frame, bool restored) {
        const std::optional<std::size_t> stage = upstream_of(frame);
        HeldRows rows{.frame = &frame, .serial = serial_of(frame)};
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
        std::erase_if(rows.bypass, [&](const Hit& hit) {
            return RowPlace{rows.serial, hit.row} < saved_.bypassed;
        });
        held_bytes_ += room_of(rows);
        unweighed_bytes_ += room_of(rows);
        moves_ = 0;
        replays_.hear(rows);
        frames_.push_back(std::move(rows));
    }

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
        SortBoards::Reading reading = boards_.read(input, rows.readout, rows.view, floor, frame.arrival);
        rows.bypass = std::move(reading.untimed);
        if (!restored) {
            note_reading(rows, input, reading);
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
            pacer_.hear(part, {part.epoch, least}, frame.taken);
            if (restored) {
                drop_sent(part, rows.serial, progress.sent);
            } else {
                count_late(rows, part, late);
            }
        }
    }

    /// Counts what a new frame has shown, and takes its sync pulses.
    void note_reading(const HeldRows& rows, std::size_t input, const SortBoards::Reading& reading) {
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
        pulses_.take(input, rows.view, reading.parts);
    }

    /// Drops the hits of the frame that is being restored which a predecessor has sent.
    void drop_sent(HeldPart& part, std::uint64_t serial, const HitPlace& sent) const {
        const auto was_stray = [&](const Hit& hit) {
            return serial == saved_.strayed.serial && hit.row < saved_.strayed.row;
        };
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

    void weigh_replays(Instant time) {
        if (!replays_.is_on() || (unweighed_bytes_ < host_.capacity() / 64 && now() < next_weighing_)) {
            return;
        }
        if (unweighed_bytes_ != 0 && replays_.is_crowded(held_bytes_)) {
            pacer_.pair_at_once();
        }
        replays_.update_holds(time);
        unweighed_bytes_ = 0;
        next_weighing_ = now() + hold_interval;
    }

    /// Returns false if moving frames can gain no room.
    bool move_to_back(const runtime::HeldFrame& oldest) {
        HeldRows& rows = *std::ranges::lower_bound(frames_, serial_of(oldest), {}, &HeldRows::serial);
        const runtime::HeldFrame* moved = moves_ < frames_.size() ? host_.move_to_back(oldest) : nullptr;
        if (moved != nullptr && moved != &oldest) {
            ++moves_;
            rows.frame = moved;
            format::read_table_frame(moved->bytes(),
                                     *upstream_[upstream_of(*moved).value_or(0)].format.stored_tables(),
                                     rows.view);
        }
        return moved != nullptr;
    }

    std::vector<const HeldRows*> oldest_frames() const {
        std::vector<const HeldRows*> oldest;
        for (ByteCount freed = 0; oldest.size() < frames_.size() && freed <= held_bytes_ / freed_share;) {
            freed += room_of(*oldest.emplace_back(&frames_[oldest.size()]));
        }
        return oldest;
    }

    /// `chosen` are the first frames of their lanes.
    void free_frames(const std::vector<const HeldRows*>& chosen) {
        for (const HeldRows* rows : chosen) {
            freed_below_[replays_.lane_of(*rows)] = rows->serial + 1;
        }
        moves_ = 0;
        begin_round(pacer_.goals_to_free(chosen, flushed_));
    }

    /// The first frame that must go, or null.
    HeldRows* first_to_free() {
        const std::uint64_t end = std::ranges::max(freed_below_);
        for (auto rows = frames_.begin(); rows != frames_.end() && rows->serial < end; ++rows) {
            if (rows->serial < freed_below_[replays_.lane_of(*rows)]) {
                return &*rows;
            }
        }
        return nullptr;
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
        place = {{batch_epoch_, last.time}, from.part->board->key, {frames_[from.frame].serial, last.row}};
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
        for (auto rows = std::ranges::lower_bound(frames_, next.serial, {}, &HeldRows::serial);
             rows != frames_.end(); ++rows) {
            if (!rows->bypass.empty()) {
                const std::optional<std::uint64_t> end = send_unsorted(*rows, rows->bypass);
                next = end ? RowPlace{rows->serial, *end} : next;
                return end.has_value();
            }
        }
        next = {saved_.next_serial, 0};
        return true;
    }

    bool send_strays(HeldRows& rows) {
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
        saved_.strayed = {rows.serial, *end};
        const auto has_gone = [this](const Hit& hit) { return hit.row < saved_.strayed.row; };
        for (HeldPart& part : rows.parts) {
            count_strays(rows, part, part.drop_hits(has_gone) + part.drop_unmapped(has_gone));
        }
        return true;
    }

    bool release_finished() {
        const auto is_empty = [](const HeldPart& part) { return part.size() == 0; };
        is_waiting_.assign(replays_.lanes(), false);
        std::size_t waiting = 0;
        auto rows = frames_.begin();
        for (; rows != frames_.end() && waiting < is_waiting_.size(); ++rows) {
            const std::size_t lane = replays_.lane_of(*rows);
            if (is_waiting_[lane] || !std::ranges::all_of(rows->parts, is_empty)) {
                waiting += is_waiting_[lane] ? 0U : 1U;
                is_waiting_[lane] = true;
                continue;
            }
            for (const HeldPart& part : rows->parts) {
                part.board->saved_clock = part.clock_after;
            }
            held_bytes_ -= room_of(*rows);
            host_.release(*std::exchange(rows->frame, nullptr), ReleaseReason::combined);
        }
        const auto kept_end =
            std::remove_if(frames_.begin(), rows, [](const HeldRows& each) { return each.frame == nullptr; });
        const bool has_released = kept_end != rows;
        frames_.erase(kept_end, rows);
        return has_released;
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
    std::vector<const runtime::HeldFrame*> restored_;
    /// In the order of their serials.
    std::deque<HeldRows> frames_;
    ByteCount held_bytes_ = 0;
    SortBoards boards_;
    ClockSync sync_;
    PulseFinder pulses_{plan_, sync_};
    SortPacer pacer_;
    SortReplays replays_;
    /// The input since the replays were last weighed, and the frames that were moved since the last change.
    ByteCount unweighed_bytes_ = 0;
    Instant next_weighing_{};
    std::size_t moves_ = 0;
    /// By lane. The frames below this must go, so the hits that they have left after the round are strays.
    std::vector<std::uint64_t> freed_below_;
    /// By lane, whether release_finished() has met a frame that stays.
    std::vector<bool> is_waiting_;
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
