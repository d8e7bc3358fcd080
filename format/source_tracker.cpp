#include "format/source_tracker.h"

#include <cstring>
#include <new>
#include <utility>

#include "core/checksums.h"
#include "format/counter_judge.h"
#include "format/in_order_counter.h"

namespace weir::format {
namespace {

/// The table is at most a quarter full, which keeps probing short.
constexpr unsigned table_bits = 14;
constexpr std::size_t table_size = std::size_t{1} << table_bits;
constexpr std::uint16_t vacant = UINT16_MAX;
static_assert(table_size >= 4 * max_sources && max_sources < vacant);

std::size_t home_of(std::uint64_t key) {
    // Fibonacci hashing spreads consecutive ids evenly.
    return (key * 0x9e3779b97f4a7c15U) >> (64 - table_bits);
}

std::uint64_t reduced(const Sequence& rule, Ticks counter) {
    const bool needs_division = counter > rule.top && rule.top != UINT64_MAX;
    return static_cast<std::uint64_t>(needs_division ? counter % (rule.top + 1) : counter);
}

void settle_up_to(SourceState& source, std::uint64_t missing) {
    if (missing > source.missing_settled) {
        std::uint64_t& for_good = source.counts.missing_for_good;
        for_good += std::min(missing - source.missing_settled, UINT64_MAX - for_good);
        source.missing_settled = missing;
    }
}

}  // namespace

SourceTracker::SourceTracker(const Format& format, std::span<FramePrint> prints)
    : format_(format),
      printer_(format.header()),
      has_unusual_counter_(format.has_sequence() && !format.layout().sequence->is_in_every_frame()),
      table_(table_size, vacant),
      prints_(prints.data()) {
    const auto fields = format.fields().first(format.source_names().size());
    unsigned bits = 0;
    for (const NamedField& entry : fields) {
        const unsigned below = bits;
        bits += entry.field.width();
        key_is_exact_ = bits <= 64;
        key_parts_.push_back({entry.field, key_is_exact_ ? std::uint64_t{1} << below : mix(0, bits) | 1U});
    }
    const std::size_t most = fields.empty() && !format.has_sequence() ? 1 : max_sources + 1;
    sources_.reserve(most);
    keys_.reserve(most);
    progress_.reserve(most);
    changes_.reserve(most);
    changed_.reserve(most);
    gaps_.reserve(format.has_sequence() ? max_gaps : 0);
    trial_gaps_.reserve(format.tells_senders_apart() ? max_gaps : 0);
    if (prints.empty() && format.has_sequence()) {
        own_prints_.reset(static_cast<FramePrint*>(std::calloc(all_prints, sizeof(FramePrint))));
        prints_ = own_prints_ ? own_prints_.get() : throw std::bad_alloc();
    }
    if (InOrderCounter::suits(format_.layout())) {
        in_order_ = std::make_unique<InOrderCounter>(format_.layout());
    }
}

SourceTracker::SourceTracker(SourceTracker&&) noexcept = default;
SourceTracker& SourceTracker::operator=(SourceTracker&&) noexcept = default;
SourceTracker::~SourceTracker() = default;

[[gnu::always_inline]] inline std::uint32_t SourceTracker::find(const std::byte* frame) {
    std::uint64_t key = 0;
    for (const KeyPart& part : key_parts_) {
        key += part.field.read(frame) * part.weight;
    }
    for (std::size_t slot = home_of(key); table_[slot] != vacant; slot = (slot + 1) % table_size) {
        const std::uint32_t position = table_[slot];
        if (keys_[position] == key && (key_is_exact_ || same_id(frame, sources_[position].counts)))
            [[likely]] {
            return position;
        }
    }
    SourceCounts identity;
    for (std::size_t index = 0; index < key_parts_.size(); ++index) {
        identity.id[index] = key_parts_[index].field.read(frame);
    }
    return admit(frame, identity);
}

[[gnu::noinline]] bool SourceTracker::same_id(const std::byte* frame, const SourceCounts& counts) const {
    for (std::size_t index = 0; index < key_parts_.size(); ++index) {
        if (key_parts_[index].field.read(frame) != counts.id[index]) {
            return false;
        }
    }
    return true;
}

[[gnu::noinline]] std::uint32_t SourceTracker::admit(const std::byte* frame, const SourceCounts& identity) {
    if (sources_.size() >= max_sources) {
        if (sources_.size() == max_sources) {
            append({.counts = {.flags = SourceCounts::is_overflow}});
            touch(max_sources);
        }
        return max_sources;
    }
    SourceState source{.counts = identity, .ring = sources_.empty() ? 0 : sources_.back().ring + 1};
    if (const std::optional<Sequence>& rule = format_.layout().sequence; rule && !has_unusual_counter_) {
        source.counts.flags |= SourceCounts::has_sequence;
        source.counts.first_sequence = static_cast<std::uint64_t>(rule->counter.read(frame));
    }
    const auto position = static_cast<std::uint32_t>(sources_.size());
    append(source);
    touch(position);
    return position;
}

void SourceTracker::append(const SourceState& source) {
    sources_.push_back(source);
    keys_.push_back(0);
    progress_.emplace_back(source);
    changes_.push_back(Change::none);
    enter(static_cast<std::uint32_t>(sources_.size() - 1));
}

void SourceTracker::enter(std::uint32_t position) {
    const SourceState& source = sources_[position];
    std::uint64_t key = 0;
    for (std::size_t index = 0; index < key_parts_.size(); ++index) {
        key += source.counts.id[index] * key_parts_[index].weight;
    }
    if ((source.counts.flags & SourceCounts::has_address) != 0) {
        key = mix(source.counts.id[0], source.counts.id[1]);
    }
    if ((source.counts.flags & SourceCounts::is_overflow) == 0) {
        std::size_t slot = home_of(key);
        while (table_[slot] != vacant) {
            slot = (slot + 1) % table_size;
        }
        table_[slot] = static_cast<std::uint16_t>(position);
    }
    keys_[position] = key;
}

std::uint32_t SourceTracker::find_sender(const std::byte* frame) {
    const auto [high, low] = sender_.words;
    for (std::size_t slot = home_of(mix(high, low)); table_[slot] != vacant; slot = (slot + 1) % table_size) {
        if (sources_[table_[slot]].counts.address() == sender_) {
            return table_[slot];
        }
    }
    const std::uint64_t trial_flag = stage() == SenderTrial::Stage::open ? SourceCounts::is_on_trial : 0;
    return admit(frame, {.id = {high, low}, .flags = SourceCounts::has_address | trial_flag});
}

void SourceTracker::keep_only(std::size_t first, std::size_t count) {
    forget_changes();
    // Within the capacity, so nothing is allocated.
    const auto trim = [from = static_cast<std::ptrdiff_t>(first), count](auto& list) {
        list.erase(list.begin(), list.begin() + from);
        list.erase(list.begin() + static_cast<std::ptrdiff_t>(count), list.end());
    };
    trim(sources_);
    trim(progress_);
    keys_.resize(count);
    changes_.resize(count);
    std::ranges::fill(table_, vacant);
    for (std::uint32_t position = 0; position < count; ++position) {
        enter(position);
        touch(position);
    }
}

SourceState& SourceTracker::state_of(std::uint32_t position) const {
    const SourceProgress& progress = progress_[position];
    progress.copy_to(sources_[position]);
    if (progress.has_sequence) {
        progress.write_prints(ring_of(progress));
    }
    return sources_[position];
}

CounterJudge SourceTracker::judge_of(std::uint32_t position) {
    SourceState& source = state_of(position);
    std::vector<Gap>& gaps = stage() == SenderTrial::Stage::open ? trial_gaps_ : gaps_;
    return {format_.layout(), source.counter, ring_of(source), gaps, position};
}

void SourceTracker::reload(std::uint32_t position) {
    SourceProgress& progress = progress_[position] = SourceProgress(sources_[position]);
    progress.read_prints(ring_of(progress));
    touch(position);
}

[[gnu::always_inline]] inline void SourceTracker::advance(SourceProgress& source, FramePrint print) {
    auto& latest = source.last_prints;
    latest[source.position++ % latest.size()] = print;
    if (source.position % latest.size() == 0) {
        const std::size_t first = (source.position - latest.size()) % CounterState::prints;
        std::memcpy(ring_of(source) + first, &latest, sizeof latest);
    }
}

[[gnu::always_inline]] inline void SourceTracker::follow(std::uint32_t position, ByteView frame,
                                                         std::uint64_t number, Ticks counter) {
    const Layout& layout = format_.layout();
    const Sequence& rule = *layout.sequence;
    SourceProgress& source = progress_[position];
    source.last_sequence = static_cast<std::uint64_t>(counter);
    const Sighting sighting{
        .value = reduced(rule, counter),
        .period = rule.restarts_with ? rule.restarts_with->read(frame.data()) : 0,
        .time = layout.time ? static_cast<std::uint64_t>(layout.time->ticks.read(frame.data())) : 0,
        .frame = number,
        .print = printer_(frame.data(), frame.size())};
    CounterCursor& next = source.next;
    if (!source.is_calm || sighting.value != next.value || sighting.period != next.period ||
        (layout.time && !take_interval(*layout.time, source.pace, next.time, sighting.time))) [[unlikely]] {
        judge_of(position).take(sighting);
        reload(position);
        return;
    }
    next = {successor(rule, sighting.value), sighting.period, sighting.time};
    advance(source, sighting.print);
}

[[gnu::noinline]] void SourceTracker::follow_unusual(std::uint32_t position, ByteView frame,
                                                     std::uint64_t number) {
    const Layout& layout = format_.layout();
    const Sequence& rule = *layout.sequence;
    if ((sources_[position].counts.flags & SourceCounts::is_overflow) != 0) {
        return;
    }
    const SourceProgress& source = progress_[position];
    Ticks counter = rule.follows_clock ? 0 : rule.counter.read(frame.data());
    if (!source.has_sequence) {
        SourceCounts& counts = state_of(position).counts;
        counts.flags |= SourceCounts::has_sequence;
        counts.first_sequence = static_cast<std::uint64_t>(counter);
        reload(position);
    } else if (rule.follows_clock) {
        // The number is counted on from the latest frame, so that the errors of the interval do not add up.
        const auto& waiting = sources_[position].counter.waiting;
        const Sighting latest = waiting.empty()
                                    ? Sighting{.value = source.next.value - 1, .time = source.next.time}
                                    : waiting[waiting.size() - 1];
        counter = latest.value + static_cast<std::uint64_t>(frames_since(layout, latest.time, frame.data()));
    }
    follow(position, frame, number, counter);
}

template <bool is_unusual>
[[gnu::always_inline]] inline void SourceTracker::count_as(std::uint32_t position, ByteView frame,
                                                           std::uint64_t number, WallTime arrival) {
    SourceProgress& source = progress_[position];
    if (!is_ignoring_) {
        ++source.frames;
        source.bytes += frame.size();
    }
    source.last_arrival = arrival;
    const std::optional<Sequence>& rule = format_.layout().sequence;
    if constexpr (is_unusual) {
        if (!rule->when || rule->when->holds(frame)) {
            follow_unusual(position, frame, number);
        }
    } else if (source.has_sequence) {
        follow(position, frame, number, rule->counter.read(frame.data()));
    }
    touch(position, source.has_second_ends ? Change::state : Change::progress);
}

void SourceTracker::count_for(std::uint32_t position, ByteView frame, std::uint64_t number,
                              WallTime arrival) {
    has_unusual_counter_ ? count_as<true>(position, frame, number, arrival)
                         : count_as<false>(position, frame, number, arrival);
}

template <bool is_unusual>
[[gnu::noinline]] void SourceTracker::count_each(ByteView data, std::span<const FrameSpan> frames,
                                                 std::uint64_t number, WallTime arrival) {
    for (const FrameSpan span : frames) {
        const ByteView frame = data.subspan(span.offset, span.length);
        count_as<is_unusual>(find(frame.data()), frame, number++, arrival);
    }
}

std::uint32_t SourceTracker::count_one(ByteView frame, std::uint64_t number, WallTime arrival) {
    if (goes_by_sender_) [[unlikely]] {
        return count_by_sender(frame, number, arrival);
    }
    const std::uint32_t position = find(frame.data());
    count_for(position, frame, number, arrival);
    return position;
}

void SourceTracker::count(ByteView frame, std::uint64_t number, WallTime arrival) {
    const std::uint32_t position = count_one(frame, number, arrival);
    if (rate_check_ && rate_check_->wants_frames() && !(rate_needs_sender_ && sender_.empty())) {
        rate_check_->observe(position, frame.data(), arrival);
    }
}

void SourceTracker::count(ByteView data, std::span<const FrameSpan> frames, std::uint64_t number,
                          WallTime arrival) {
    if (frames.empty()) {
        return;
    }
    // The last frame is the one that arrived nearest to `arrival`, so the rate is checked on it alone.
    const FrameSpan last = frames.back();
    frames = frames.first(frames.size() - 1);
    if (goes_by_sender_) {
        for (std::size_t at = 0; at < frames.size(); ++at) {
            count_one(data.subspan(frames[at].offset, frames[at].length), number + at, arrival);
        }
    } else if (!in_order_ || !all_have_counter(data, frames)) {
        has_unusual_counter_ ? count_each<true>(data, frames, number, arrival)
                             : count_each<false>(data, frames, number, arrival);
    } else if (key_parts_.empty() || in_order_->pays(data.data(), frames, sources_.size())) {
        count_in_order(data, frames, number, arrival);
    } else if (format_.layout().sequence->counter.fine.order() == ByteOrder::big) {
        count_mixed<true>(data, frames, number, arrival);
    } else {
        count_mixed<false>(data, frames, number, arrival);
    }
    count(data.subspan(last.offset, last.length), number + frames.size(), arrival);
}

bool SourceTracker::all_have_counter(ByteView data, std::span<const FrameSpan> frames) const {
    const std::optional<Condition>& when = format_.layout().sequence->when;
    return !when || std::ranges::all_of(frames, [data, test = *when](FrameSpan span) {
        return test.holds(data.subspan(span.offset, span.length));
    });
}

void SourceTracker::count_in_order(ByteView data, std::span<const FrameSpan> frames, std::uint64_t number,
                                   WallTime arrival) {
    for (std::size_t at = 0; (at += in_order_->count(data.data(), frames.subspan(at))) != frames.size();
         ++at) {
        // This handles each source's first frame in the batch, and any frame that needs the judge.
        const ByteView frame = data.subspan(frames[at].offset, frames[at].length);
        in_order_->close(frame.data());
        SourceProgress& source = progress_[count_one(frame, number + at, arrival)];
        in_order_->open(frame.data(), source, ring_of(source));
    }
    in_order_->close_all();
}

template <bool is_big_endian>
[[gnu::noinline]] void SourceTracker::count_mixed(ByteView data, std::span<const FrameSpan> frames,
                                                  std::uint64_t number, WallTime arrival) {
    // Copies, which the compiler can keep in registers.
    const Sequence rule = *format_.layout().sequence;
    const std::optional<Timestamp> stamp = format_.layout().time;
    const FramePrinter printer = printer_;
    const KeyPart id = key_parts_.front();

    std::uint32_t position = 0;
    for (const FrameSpan span : frames) {
        const std::byte* const frame = data.data() + span.offset;
        // Sources often take turns in the order in which they first came, which saves the look-up.
        if (++position >= std::min(keys_.size(), max_sources) || keys_[position] != id.field.read(frame)) {
            position = find(frame);
        }
        SourceProgress& source = progress_[position];
        const std::uint64_t value = rule.counter.fine.read_long<is_big_endian>(frame);
        const auto time = stamp ? static_cast<std::uint64_t>(stamp->ticks.read(frame)) : 0;
        if (source.is_calm && value == source.next.value &&
            (!stamp || take_interval(*stamp, source.pace, source.next.time, time))) [[likely]] {
            ++source.frames;
            source.bytes += span.length;
            source.last_sequence = value;
            source.last_arrival = arrival;
            source.next = {successor(rule, value), 0, time};
            advance(source, printer(frame, span.length));
            touch(position, Change::progress);
        } else {
            count_for(position, data.subspan(span.offset, span.length), number, arrival);
        }
        ++number;
    }
}

void SourceTracker::ignore(ByteView frame, std::uint64_t number, WallTime arrival) {
    is_ignoring_ = true;
    count_one(frame, number, arrival);
    is_ignoring_ = false;
}

void SourceTracker::pass_pause() {
    for (std::uint32_t position = 0; position < sources_.size(); ++position) {
        if (progress_[position].has_sequence) {
            judge_of(position).pass_pause();
            reload(position);
        }
    }
}

void SourceTracker::show(SourceState& source, const CounterState::Counts& counts) {
    source.counts.missing = counts.missing;
    source.counts.repeated = counts.repeated;
    source.counts.reordered = counts.reordered;
    source.counts.resets = counts.resets;
    source.missing_settled = std::min(source.missing_settled, counts.missing);
    if ((source.counts.flags & SourceCounts::is_on_trial) == 0) {
        is_unsettled_ = is_unsettled_ || counts.missing != source.missing_settled;
        interruptions_ = std::max(interruptions_, source.counter.counts.interruptions);
    }
}

void SourceTracker::update() {
    for (const std::uint32_t position : changed_) {
        if (changes_[position] == Change::state && progress_[position].has_sequence) {
            SourceState& source = state_of(position);
            show(source, CounterJudge::preview(format_.layout(), source.counter, ring_of(source)).counts);
        }
    }
}

void SourceTracker::settle() {
    if (stage() == SenderTrial::Stage::open && weigh_trial(false) >= Evidence::some_for_split) {
        // What is missing may only be the distance between two boards' counters.
        return;
    }
    is_unsettled_ = false;
    // This also brings the states up to date.
    const std::size_t shown = sources().size();
    for (std::uint32_t position = 0; position < shown; ++position) {
        SourceState& source = sources_[position];
        if (source.counts.missing == source.missing_settled && source.missing_at_mark == 0) {
            continue;
        }
        const auto [counts, reached] =
            CounterJudge::preview(format_.layout(), source.counter, ring_of(source));
        const std::uint64_t came_late = std::min(source.missing_at_mark, counts.late_before_mark);
        settle_up_to(source, std::min(source.missing_at_mark - came_late, counts.missing));
        source.counter.mark = reached;
        source.counter.counts.late_before_mark = 0;
        // Late frames that are still waiting will be counted again when they are judged.
        const std::uint64_t waiting_late =
            CounterJudge::preview(format_.layout(), source.counter, ring_of(source)).counts.late_before_mark;
        source.missing_at_mark = counts.missing > source.missing_settled ? counts.missing + waiting_late : 0;
        show(source, counts);
        touch(position);
    }
}

void SourceTracker::finish() {
    if (stage() == SenderTrial::Stage::open) {
        close_trial(weigh_trial(true) == Evidence::split);
    }
    for (std::uint32_t position = 0; position < sources_.size(); ++position) {
        SourceState& source = sources_[position];
        if ((source.counts.flags & SourceCounts::has_sequence) != 0) {
            judge_of(position).finish();
            reload(position);
            show(source, source.counter.counts);
            settle_up_to(source, source.counts.missing);
        }
    }
    is_unsettled_ = false;
    if (rate_check_) {
        rate_check_->finish();
    }
}

std::span<const SourceState> SourceTracker::sources() const {
    return states().first(stage() == SenderTrial::Stage::open ? 1 : sources_.size());
}

std::span<const SourceState> SourceTracker::states() const {
    for (std::uint32_t position = 0; position < sources_.size(); ++position) {
        state_of(position);
    }
    return sources_;
}

void SourceTracker::forget_changes() {
    for (const std::uint32_t position : changed_) {
        changes_[position] = Change::none;
    }
    changed_.clear();
}

std::uint64_t SourceTracker::take_interruptions() {
    return interruptions_ - std::exchange(interruptions_taken_, interruptions_);
}

void SourceTracker::check_rate(bool needs_sender) {
    // The sim board's clock counts frames, whatever their pace.
    static const std::string sim = to_json(Format::parse("sim").description());
    if (format_.time() != nullptr && to_json(format_.description()) != sim) {
        rate_check_.emplace(*format_.time());
        rate_needs_sender_ = needs_sender;
    }
}

std::optional<std::string> SourceTracker::take_rate_warning() {
    return rate_check_ ? rate_check_->take_warning() : std::nullopt;
}

void SourceTracker::restore(std::span<const SourceState> states) {
    for (const SourceState& source : states) {
        append(source);
        if (progress_.back().has_sequence) {
            progress_.back().write_prints(ring_of(source));
            show(sources_.back(),
                 CounterJudge::preview(format_.layout(), source.counter, ring_of(source)).counts);
        }
    }
    interruptions_taken_ = interruptions_;
    if (!sources_.empty()) {
        set_sender(sources_.front().trial.sender);
    }
}

}  // namespace weir::format
