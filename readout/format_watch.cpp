#include "readout/format_watch.h"

#include <algorithm>
#include <utility>

#include "core/log.h"
#include "core/options/units.h"
#include "format/wrong_format.h"

namespace weir::readout {
namespace {

/// A stream may start inside a large frame, so the next frames get this long to outweigh its rest.
constexpr Duration patience = 1s;

constexpr std::string_view counter_name = "wrong_format";
constexpr std::string_view trouble_text =
    "less than half of the data fits the format: check its magic, byte_order and length";

bool frames_too_little(const format::StreamTotals& totals, const runtime::InputCounts& counts) {
    // Frames that were found and then dropped do not speak against the format.
    if (totals.pool_full != 0 && totals.frames != 0) {
        return format::is_wrong_format({.datagrams = totals.frames + totals.pool_full},
                                       {.datagrams = totals.malformed});
    }
    const std::uint64_t framed = counts.datagrams != 0 ? counts.datagrams : totals.frames;
    // Where no frame is found at all, one that is too large may be a trailer that never comes.
    const ByteCount unframed =
        totals.skipped_bytes + counts.malformed_bytes + (framed == 0 ? counts.too_large_bytes : 0);
    return format::is_wrong_format({framed, totals.bytes}, {totals.malformed, unframed});
}

}  // namespace

void FormatWatch::update(const runtime::ReadoutRecord& record, Instant time) {
    const runtime::InputCounts& counts = record.place.counts;
    show_count(datagrams_, counts.datagrams, "datagrams", "Datagrams that divided into frames");
    show_count(foreign_, counts.foreign_datagrams, "foreign_datagrams",
               "Captured datagrams to ports on which nothing fits the format");
    // A stream may never end, so the verdict that the format is wrong is reason enough.
    if ((record.totals.ended != 0 || wrong_ != nullptr) && record.totals.frames == 0 &&
        record.totals.skipped_bytes != 0 && !std::exchange(warned_of_no_frame_, true)) {
        log_warning("nothing in {} of the stream matches the format: check its magic, byte_order and length",
                    size_text(record.totals.skipped_bytes));
    }
    const bool doubted = frames_too_little(record.totals, counts);
    doubted_since_ = doubted ? std::min(doubted_since_, time) : never;
    if (doubted && (record.totals.ended != 0 || time - doubted_since_ >= patience)) {
        doubted_since_ = time;
        show();
    } else if (!doubted && std::exchange(may_be_shown_, false)) {
        take_back();
    }
}

void FormatWatch::show_count(Counter*& counter, std::uint64_t count, std::string_view name,
                             std::string_view help) {
    if (count != 0) {
        counter = counter != nullptr ? counter : &page_.counters.get(name, help);
        counter->set(count);
    }
}

void FormatWatch::show() {
    may_be_shown_ = true;
    if (wrong_ == nullptr) {
        log_warning("{}", trouble_text);
        wrong_ = &page_.counters.get(counter_name, "1 if less than half of the data fits the format");
    }
    wrong_->set(1);
    // What a driver has to say, such as that its board is away, comes first.
    if (page_.trouble.get().empty()) {
        page_.trouble.set(trouble_text);
    }
}

void FormatWatch::take_back() {
    if (page_.trouble.get() == trouble_text) {
        page_.trouble.set("");
    }
    const std::vector<CounterReading> counters = page_.counters.read();
    if (std::ranges::find(counters, counter_name, &CounterReading::name) != counters.end()) {
        page_.counters.get(counter_name, "").set(0);
    }
}

}  // namespace weir::readout
