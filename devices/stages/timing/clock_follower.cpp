#include "devices/stages/timing/clock_follower.h"

#include <algorithm>

#include "core/checksums.h"
#include "devices/stages/timing/time_axis.h"
#include "runtime/holding/frame_order.h"

namespace weir::devices {
namespace {

/// Any further sources of a stream count as one.
constexpr std::size_t max_sources = 65536;
/// A shorter pause may be the host's and not the board's, so it says nothing of the board's clock.
constexpr Moment long_pause = span_of(5s);
/// How many epochs of one slicer are followed at a time.
constexpr std::size_t max_stated_epochs = 16;

}  // namespace

ClockFollower::ClockFollower(const runtime::DeviceContext& context, runtime::HoldingHost& host,
                             const Settings& settings, Receiver& receiver)
    : context_(context),
      host_(host),
      settings_(settings),
      receiver_(receiver),
      deterministic_(runtime::is_deterministic(context)),
      notices_(host),
      epochs_(notices_.splits(), settings.resolution),
      skews_(settings.resolution) {
    settings_.resolution = bounded(settings.resolution);
}

ClockFollower::Stream& ClockFollower::stream_of(const runtime::HeldFrame& frame) {
    if (frame.stream >= streams_.size()) {
        streams_.resize(frame.stream + 1U);
        stream_clocks_.resize(std::max(stream_clocks_.size(), streams_.size()));
    }
    std::optional<Stream>& stream = streams_[frame.stream];
    if (!stream) {
        const runtime::HeldStream& kept = host_.stream_of(frame);
        const format::Format& format = kept.format;
        stream = {.axis = {settings_.by_arrival ? nullptr : format.time(), offset_of(context_, kept)},
                  .source_fields = format.fields().first(format.source_names().size()),
                  .side = kept.side,
                  .states_epoch = !settings_.by_arrival && holds_slices(format)};
    }
    return *stream;
}

ClockFollower::SourceId ClockFollower::source_of(const runtime::HeldFrame& frame, Stream& stream,
                                                 Epoch stated) {
    const std::uint64_t stream_key = mix(static_cast<std::uint64_t>(stated), frame.stream);
    std::uint64_t key = stream_key;
    for (const format::NamedField& entry : stream.source_fields) {
        key = mix(key, entry.field.read(frame.bytes().data()));
    }
    if (stream.recent < sources_.size() && sources_[stream.recent].key == key) {
        return stream.recent;
    }
    key = sources_.size() < max_sources || ids_.contains(key) ? key : stream_key;
    const auto [known, is_new] = ids_.try_emplace(key, static_cast<SourceId>(sources_.size()));
    if (is_new) {
        sources_.push_back({.key = key, .stated = stated, .stream = frame.stream});
        waiting_.emplace_back();
    }
    stream.recent = known->second;
    return stream.recent;
}

Moment ClockFollower::arrival_of(const runtime::HeldFrame& frame) {
    if (!deterministic_ && arrivals_.needs_look(frame.arrival)) {
        arrivals_.look(frame.arrival, wall_time(), now());
    }
    return arrivals_.steady(frame.arrival);
}

ClockFollower::Step ClockFollower::step_of(const Source& source, const runtime::HeldFrame& frame) {
    const Stream& stream = *streams_[frame.stream];
    const SourceClock& clock = source.clock;
    const Moment arrival = arrival_of(frame);
    const auto near = [&](Moment moment) {
        return clock.step_to(stream.axis.nearest(frame.bytes(), arrival, moment, clock.latest.wraps),
                             arrival);
    };
    const Step step = near(clock.latest.moment);
    const Moment period = stream.axis.period();
    if (period == 0) {
        return step;
    }
    // Triggers may be many wraps apart, so each goes by the data.
    if (stream.side && epochs_.at(clock.epoch).has_data) {
        return near(epochs_.at(clock.epoch).latest);
    }
    const StreamClock& others = stream_clocks_[frame.stream];
    const bool shared = others.epoch == clock.epoch;
    const Moment known = shared ? others.moment : clock.latest.moment;
    const Moment pause = minus(arrival, shared ? others.arrival : clock.arrival);
    // A board that was held up continues where it stopped, however long the pause was.
    const bool was_held_up = clock.is_usual(step) && clock.stride < period / 64;
    if (pause > long_pause && pause > period / 4 && !was_held_up) {
        return near(plus(known, pause));
    }
    return minus(known, step.reading.moment) > period / 4 * 3 ? near(known) : step;
}

void ClockFollower::add(const runtime::HeldFrame& frame, bool again) {
    Stream& stream = stream_of(frame);
    if (const auto mark = stream.states_epoch ? read_slice_mark(frame.bytes()) : std::nullopt) {
        add_slice(frame, *mark, again);
        return;
    }
    const SourceId id = source_of(frame, stream, no_epoch);
    Source& source = sources_[id];
    const bool overtaken = frame.number < source.next;
    source.next = std::max(source.next, frame.number + 1);
    if (frame.number >= source.waiting_from) {
        wait(id, frame);
        if (!again) {
            decide(id, Instant::min());
        }
    } else if (again) {
        receiver_.place(frame, id, true);
    } else if (source.clock.epoch == no_epoch) {
        begin(id, frame);
    } else if (overtaken) {
        add_overtaken(id, frame);
    } else if (!place_if_clear(id, frame)) {
        wait(id, frame);
    }
}

/// Takes a source's first frame.
void ClockFollower::begin(SourceId id, const runtime::HeldFrame& frame) {
    const Stream& stream = *streams_[frame.stream];
    const Moment arrival = arrival_of(frame);
    const Moment literal = stream.axis.read(frame.bytes(), arrival, 0);
    const EpochTable::Entry& entry = epochs_.nearest(literal, arrival, stream.axis.period());
    const StreamClock& others = stream_clocks_[frame.stream];
    const Moment near = others.epoch == entry.id ? others.moment
                        : entry.is_paced()       ? plus(entry.latest, minus(arrival, entry.latest_arrival))
                                                 : entry.latest;
    SourceClock& clock = sources_[id].clock;
    clock.set({stream.axis.nearest(frame.bytes(), arrival, near, 0), arrival}, entry.id);
    if (entry.id == 0) {
        skews_.add(id, {clock.latest.moment, arrival}, !stream.side, frame.taken);
    }
    place_believed(id, frame);
}

/// Takes a frame that arrived after later ones of its source. It says nothing of the clock's present state.
void ClockFollower::add_overtaken(SourceId id, const runtime::HeldFrame& frame) {
    const Source& source = sources_[id];
    const SourceClock& clock = source.clock;
    const bool before_break = frame.number < source.epoch_from && clock.previous != no_epoch;
    const Moment arrival = arrival_of(frame);
    const Moment near =
        before_break ? clock.previous_left : plus(clock.latest.moment, minus(arrival, clock.arrival));
    place(id, frame, streams_[frame.stream]->axis.nearest(frame.bytes(), arrival, near, 0).moment,
          before_break ? clock.previous : clock.epoch);
}

/// Places the frame and returns true, unless its time needs witnesses.
bool ClockFollower::place_if_clear(SourceId id, const runtime::HeldFrame& frame) {
    SourceClock& clock = sources_[id].clock;
    const Step step = step_of(sources_[id], frame);
    const Stream& stream = *streams_[frame.stream];
    // A source that rarely sends may have restarted without its time stepping back.
    const bool fell_behind =
        step.gap - step.size > span_of(2s) && (stream.side || step.size > step.gap / 256);
    if (clock.is_usual(step) && !fell_behind) [[likely]] {
        believe(id, frame, step);
        return true;
    }
    if (step.size < 0 && clock.undoes_leap(step)) {
        correct(id, frame, step);
        return true;
    }
    const bool jump = clock.is_jump(step, stream.axis, epochs_.at(clock.epoch), settings_.resolution);
    if (step.size < 0 && !jump) {
        clock.note_disorder(step);
        place(id, frame, step.reading.moment, clock.epoch);
        return true;
    }
    if (epochs_.count() > 1 && epochs_.match(clock.break_at(step, stream.axis))) {
        // For a source with few frames, the sources already in that epoch serve as witnesses.
        if (!stream.side && !fell_behind) {
            return false;
        }
        change_epoch(id, frame, step);
        return true;
    }
    const StreamClock& others = stream_clocks_[frame.stream];
    const bool others_agree =
        others.epoch == clock.epoch && std::abs(minus(step.reading.moment, others.moment)) <=
                                           std::max(4 * clock.stride, settings_.resolution);
    if (jump || !(stream.side || others_agree || clock.is_plausible(step, settings_.resolution))) {
        return false;
    }
    believe(id, frame, step);
    return true;
}

void ClockFollower::wait(SourceId id, const runtime::HeldFrame& frame) {
    Source& source = sources_[id];
    std::vector<const runtime::HeldFrame*>& frames = waiting_[id];
    frames.insert(std::ranges::upper_bound(frames, frame.number, {}, &runtime::HeldFrame::number), &frame);
    source.waiting_from = std::min(source.waiting_from, frame.number);
    due_ = std::min(due_, due(id));
    if (!std::exchange(source.doubted, true)) {
        receiver_.doubt(frame, id);
    }
}

bool ClockFollower::is_waiting(const runtime::HeldFrame& frame) {
    Stream& stream = stream_of(frame);
    return due_ != never && !(stream.states_epoch && read_slice_mark(frame.bytes())) &&
           frame.number >= sources_[source_of(frame, stream, no_epoch)].waiting_from;
}

Instant ClockFollower::due(SourceId id) const {
    const Source& source = sources_[id];
    const Duration three_frames(streams_[source.stream]->side ? 0 : source.clock.stride / 2 * 7);
    return waiting_[id].front()->taken + std::max(settings_.patience, std::min<Duration>(three_frames, 1min));
}

/// Places as many of the source's frames as the witnesses or the time allow.
void ClockFollower::decide(SourceId id, Instant time) {
    std::vector<const runtime::HeldFrame*>& frames = waiting_[id];
    while (!frames.empty() && decide_first(id, frames.size() > SourceClock::witnesses || time >= due(id))) {
        auto rest = frames.begin() + 1;
        while (rest != frames.end() && place_if_clear(id, **rest)) {
            ++rest;
        }
        frames.erase(frames.begin(), rest);
    }
    sources_[id].waiting_from = frames.empty() ? no_frame : frames.front()->number;
    due_ = frames.empty() ? due_ : std::min(due_, due(id));
}

/// Places the first frame that waits and returns true, if its witnesses have refuted it or it is due `now`.
bool ClockFollower::decide_first(SourceId id, bool now) {
    SourceClock& clock = sources_[id].clock;
    const runtime::HeldFrame& frame = *waiting_[id].front();
    const Stream& stream = *streams_[frame.stream];
    const TimeAxis& axis = stream.axis;
    const Step step = step_of(sources_[id], frame);
    const bool jump = clock.is_jump(step, axis, epochs_.at(clock.epoch), settings_.resolution);

    SourceClock::Votes votes;
    TimeAxis::Reading last = step.reading;
    for (const runtime::HeldFrame* witness : std::span(waiting_[id]).subspan(1)) {
        // A witness has the previous frame's wrap count if it continues from it, and otherwise the clock's.
        const Moment arrival = arrivals_.steady(witness->arrival);
        const TimeAxis::Reading next = axis.nearest(witness->bytes(), arrival, last.moment, last.wraps);
        const Moment size = minus(next.moment, last.moment);
        last = size >= 0 && size <= axis.period() / 8 * 3
                   ? next
                   : axis.nearest(witness->bytes(), arrival, clock.latest.moment, clock.latest.wraps);
        clock.vote(votes, step, last.moment, jump);
        if (votes.refute()) {
            break;
        }
    }
    if (!now && !votes.refute()) {
        return false;
    }

    const bool matches = votes.confirm_gap() && epochs_.match(clock.break_at(step, axis));
    if (jump && !matches && votes.confirm_jump() && clock.steps < SourceClock::first_steps && !stream.side) {
        notices_.wrong_start(frame, step.size);
        correct(id, frame, step);
    } else if (matches || (jump && votes.confirm_jump())) {
        change_epoch(id, frame, step);
    } else if (!jump && step.size >= 0 && votes.confirm_gap()) {
        believe(id, frame, step);
    } else if (clock.is_wild(step)) {
        notices_.wild(frame, step.size);
        place(id, frame, axis.read(frame.bytes(), step.arrival, 0), no_epoch);
    } else {
        place(id, frame, step.reading.moment, clock.epoch);
    }
    return true;
}

bool ClockFollower::decide_due(Instant time) {
    if (due_ == never || time < due_) {
        return false;
    }
    due_ = never;
    bool any = false;
    for (SourceId id = 0; id < waiting_.size(); ++id) {
        if (!waiting_[id].empty() && time >= due(id)) {
            decide(id, time);
            any = true;
        } else if (!waiting_[id].empty()) {
            // Limit how soon this runs again, or each of a thousand sources would cause a scan of them all.
            due_ = std::min(due_, std::max(due(id), time + settings_.patience / 16));
        }
    }
    return any;
}

bool ClockFollower::step(Instant time) {
    bool any = decide_due(time);
    if (time == never && epochs_.count() > 1 && !std::exchange(noted_end_, true)) {
        for (const Source& source : sources_) {
            if (source.stated == no_epoch && !host_.stream_of({.stream = source.stream}).side) {
                epochs_.note_end(source.clock.epoch, source.clock.latest.moment);
            }
        }
    }
    const auto latest = [this](SourceId id) {
        const SourceClock& clock = sources_[id].clock;
        return clock.epoch == 0 ? std::optional(SkewWatch::Sample{clock.latest.moment, clock.arrival})
                                : std::nullopt;
    };
    while (const std::optional<SkewWatch::Skew> skew = skews_.check(time, latest)) {
        notices_.skew(sources_[skew->source].stream, sources_[skew->reference].stream, skew->ahead);
        any = true;
    }
    notices_.tell_splits();
    return any;
}

void ClockFollower::believe(SourceId id, const runtime::HeldFrame& frame, const Step& step) {
    sources_[id].clock.advance(step);
    place_believed(id, frame);
}

/// The clock's time was wrong, and this frame has the right one.
void ClockFollower::correct(SourceId id, const runtime::HeldFrame& frame, const Step& step) {
    SourceClock& clock = sources_[id].clock;
    if (!streams_[frame.stream]->side && epochs_.at(clock.epoch).latest == clock.latest.moment) {
        epochs_.retreat(clock.epoch, step.reading.moment, step.arrival);
    }
    clock.stride = clock.steps < SourceClock::first_steps ? 0 : clock.stride;
    clock.set(step, clock.epoch);
    place_believed(id, frame);
}

void ClockFollower::change_epoch(SourceId id, const runtime::HeldFrame& frame, Step step) {
    Source& source = sources_[id];
    const TimeAxis& axis = streams_[frame.stream]->axis;
    // A new epoch begins in wrap 0, and a source that joins one takes that epoch's wrap.
    if (axis.period() != 0 && source.stated == no_epoch) {
        step.reading = {axis.read(frame.bytes(), step.arrival, 0), 0};
        const ClockBreak broken = source.clock.break_at(step, axis);
        if (const std::optional<Epoch> known = epochs_.match(broken)) {
            step.reading = axis.nearest(frame.bytes(), step.arrival, epochs_.expected(*known, broken), 0);
        }
    }
    const Epoch before = epochs_.count();
    const Epoch epoch = epochs_.enter(source.clock.break_at(step, axis));
    if (epochs_.count() != before) {
        notices_.new_epoch(frame, source.clock.latest.moment, step.reading.moment, epoch);
    }
    source.clock.set(step, epoch);
    source.epoch_from = frame.number;
    place_believed(id, frame);
}

void ClockFollower::place_believed(SourceId id, const runtime::HeldFrame& frame) {
    Source& source = sources_[id];
    const SourceClock& clock = source.clock;
    source.doubted = false;
    stream_clocks_[frame.stream] = {clock.latest.moment, clock.arrival, clock.epoch};
    epochs_.advance(clock.epoch, clock.latest.moment, clock.arrival, !streams_[frame.stream]->side);
    place(id, frame, clock.latest.moment, clock.epoch);
}

void ClockFollower::place(SourceId id, const runtime::HeldFrame& frame, Moment moment, Epoch epoch) {
    frame.moment = moment;
    frame.epoch = epoch;
    receiver_.place(frame, id, false);
}

Epoch ClockFollower::nearest_epoch(const runtime::HeldFrame& frame) {
    return epochs_.nearest(frame.moment, arrival_of(frame), streams_[frame.stream]->axis.period()).id;
}

void ClockFollower::save(Packer& state) const {
    notices_.save(state);
    epochs_.save(state);
    state.put(skews_);
    state.put(arrivals_);
    state.put_list(stream_clocks_);
    state.put_list(sources_);
}

void ClockFollower::restore(Unpacker& state) {
    notices_.restore(state);
    epochs_.restore(state);
    skews_ = state.get<SkewWatch>();
    skews_.restart();
    arrivals_ = state.get<SteadyArrivals>();
    stream_clocks_ = state.get_list<StreamClock>();
    sources_ = state.get_list<Source>();
    waiting_.resize(sources_.size());
    for (SourceId id = 0; id < sources_.size(); ++id) {
        ids_[sources_[id].key] = id;
    }
}

/// Each epoch in a stream of slices counts as a separate source, since several may run side by side.
void ClockFollower::add_slice(const runtime::HeldFrame& frame, const SliceMark& mark, bool again) {
    Stream& stream = stream_of(frame);
    const SourceId id = source_of(frame, stream, mark.epoch);
    if (again) {
        receiver_.place(frame, id, true);
        return;
    }
    Source& source = sources_[id];
    const Step step = source.clock.step_to({plus(mark.start, stream.axis.offset())}, arrival_of(frame));
    source.clock.stride = std::max(source.clock.stride, bounded(mark.width));
    source.next = std::max(source.next, frame.number + 1);
    if (mark.epoch == no_epoch) {
        place(id, frame, step.reading.moment, no_epoch);
    } else if (source.clock.epoch == no_epoch) {
        begin_slices(id, frame, step);
    } else if (step.size >= 0) {
        believe(id, frame, step);
    } else if (source.clock.steps < SourceClock::first_steps && source.clock.is_wild(step)) {
        correct(id, frame, step);
    } else {
        place(id, frame, step.reading.moment, source.clock.epoch);
    }
}

/// Takes the first slice of an epoch that its stream has not stated before.
void ClockFollower::begin_slices(SourceId id, const runtime::HeldFrame& frame, const Step& step) {
    Source& source = sources_[id];
    std::vector<Source*> earlier;
    const Source* namesake = nullptr;
    bool is_first = true;
    for (Source& other : sources_) {
        if (other.clock.epoch == no_epoch || other.stated == no_epoch) {
            continue;
        }
        is_first = false;
        namesake = other.stated == source.stated ? &other : namesake;
        if (other.stream == source.stream) {
            earlier.push_back(&other);
        }
    }
    if (!earlier.empty()) {
        const auto [oldest, newest] = std::ranges::minmax(earlier, {}, &Source::next);
        source.clock = newest->clock;
        for (const Source* other : earlier) {
            source.clock.highest = std::max(source.clock.highest, other->clock.highest);
        }
        source.clock.previous = no_epoch;
        if (earlier.size() >= max_stated_epochs && &source == &sources_.back()) {
            // Replace the oldest, so that the state does not grow with each clock restart.
            ids_.erase(oldest->key);
            ids_[source.key] = static_cast<SourceId>(oldest - sources_.data());
            id = ids_[source.key];
            *oldest = source;
            sources_.pop_back();
            waiting_.pop_back();
        }
        change_epoch(id, frame, sources_[id].clock.step_to(step.reading, step.arrival));
        return;
    }
    const EpochTable::Entry& entry = epochs_.nearest(step.reading.moment, step.arrival, 0);
    if (is_first || namesake != nullptr) {
        source.clock.set(step, is_first || source.stated == 0 ? entry.id : namesake->clock.epoch);
        if (source.clock.epoch == 0) {
            skews_.add(id, {step.reading.moment, step.arrival}, !streams_[frame.stream]->side, frame.taken);
        }
        place_believed(id, frame);
    } else {
        // This slicer has counted different breaks from the rest, so it joins them only if its clock agrees.
        source.clock.set({{entry.latest}, entry.latest_arrival}, entry.id);
        source.clock.highest = no_epoch;
        change_epoch(id, frame, source.clock.step_to(step.reading, step.arrival));
    }
}

}  // namespace weir::devices
