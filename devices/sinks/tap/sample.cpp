#include "devices/sinks/tap/sample.h"

#include <fmt/core.h>

#include "core/checksums.h"
#include "core/source_counts.h"

namespace weir::devices {
namespace {

/// A garbled source field must not exhaust memory.
constexpr std::size_t most_turns = 4 * max_sources;
/// Keeps the slowest rate inside the clock's range.
constexpr double longest_pause_seconds = 1e9;

std::span<const format::NamedField> source_fields(const format::Format& format, ByteView frame) {
    return format.fields().first(frame.size() < format.header() ? 0 : format.source_names().size());
}

}  // namespace

Value decode_fields(const format::Format& format, ByteView frame) {
    Value fields = Value::map();
    if (frame.size() >= format.header()) {
        for (const auto& [name, field] : format.fields()) {
            fields.set(name, field.read(frame.data()));
        }
    }
    return fields;
}

std::string source_of(const format::Format& format, ByteView frame) {
    std::string label;
    for (const auto& [name, field] : source_fields(format, frame)) {
        label += fmt::format("{}{}={}", label.empty() ? "" : ",", name, field.read(frame.data()));
    }
    return label;
}

std::uint64_t source_key(std::uint64_t origin, const format::Format& format, ByteView frame) {
    for (const format::NamedField& part : source_fields(format, frame)) {
        origin = mix(origin, part.field.read(frame.data()));
    }
    return origin;
}

Sampler::Sampler(const Value& rate) {
    if (rate.as_text() != "max") {
        rate_ = rate.as_rate();
    }
}

bool Sampler::offer(std::uint64_t source) {
    if (chosen_ == source) {
        return true;
    }
    const auto known = turns_.find(source);
    const std::uint64_t turn = known == turns_.end() ? 0 : known->second;
    if (chosen_ && turn >= chosen_turn_) {
        return false;
    }
    chosen_ = source;
    chosen_turn_ = turn;
    return true;
}

void Sampler::sent(Instant time, ByteCount bytes) {
    if (turns_.size() == most_turns) {
        turns_.clear();
    }
    turns_[chosen_.value_or(0)] = ++turn_;
    chosen_.reset();
    if (rate_) {
        const auto cost =
            static_cast<double>(rate_->of == Rate::Of::bytes ? std::max<ByteCount>(bytes, 1) : 1);
        const std::chrono::duration<double> pause(std::min(cost / rate_->per_second, longest_pause_seconds));
        next_ = time + std::chrono::duration_cast<Duration>(pause);
    }
}

}  // namespace weir::devices
