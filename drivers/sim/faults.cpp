#include "drivers/sim/faults.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/checksums.h"
#include "readout/context_keeper.h"

namespace weir::drivers::sim {
namespace {

struct FaultText {
    std::string_view name;
    std::string_view help;
    std::string_view counted;
};

constexpr std::array<FaultText, FaultPlan::kinds> texts = {{
    {"drop", "Leaves the frame out.", "Frames that the simulated board left out."},
    {"repeat", "Sends the frame twice.", "Frames that the simulated board sent twice."},
    {"swap", "Sends the frame after the next one.", "Frames that the simulated board sent after the next."},
    {"corrupt", "Flips a bit of the payload.", "Frames in which the simulated board flipped a bit."},
    {"truncate", "Cuts the frame short, so that it is malformed.",
     "Frames that the simulated board cut short."},
    {"stall", "Sends nothing for a while before the frame.", "Times that the simulated board stalled."},
    {"disconnect", "Breaks the data off for a while before the frame.",
     "Times that the simulated board broke off."},
}};

}  // namespace

Option FaultPlan::option() {
    Option faults{
        .name = "faults", .kind = OptionKind::section, .help = "Faults to inject, the same in every run."};
    for (std::size_t fault = 0; fault < kinds; ++fault) {
        Option rule{.name = texts[fault].name, .kind = OptionKind::section, .help = texts[fault].help};
        rule.keys.push_back(
            {.name = "at", .kind = OptionKind::count, .help = "Frame positions, from 0.", .many = true});
        rule.keys.push_back({"probability", OptionKind::number, "The chance for each frame, from 0 to 1."});
        if (fault == stall || fault == disconnect) {
            rule.keys.push_back({.name = "duration",
                                 .kind = OptionKind::duration,
                                 .help = "How long it lasts; 100 ms unless given.",
                                 .most = static_cast<std::uint64_t>(Duration(24h).count())});
        }
        faults.keys.push_back(std::move(rule));
    }
    faults.keys.push_back(
        {"seed", OptionKind::count, "Decides the chances; that of `generate`, or 0, unless given."});
    return faults;
}

FaultPlan::FaultPlan(const Value& faults, std::uint64_t seed)
    : seed_(faults["seed"].is_null() ? seed : faults["seed"].as_count()) {
    for (std::size_t fault = 0; fault < kinds; ++fault) {
        const Value& given = faults[texts[fault].name];
        if (given.is_null()) {
            continue;
        }
        if (!given.has("at") && !given.has("probability")) {
            given.fail(fmt::format("fault '{}' needs 'at' or 'probability'", texts[fault].name));
        }
        empty_ = false;
        Rule& rule = rules_[fault];
        for (const Value& position : given["at"].items()) {
            rule.at.push_back(position.as_count());
        }
        std::sort(rule.at.begin(), rule.at.end());
        if (const Value& chance = given["probability"]; !chance.is_null()) {
            rule.probability = chance.as_number();
            if (!(rule.probability >= 0 && rule.probability <= 1)) {
                chance.fail(fmt::format("'probability' must be from 0 to 1, not {}", chance.as_text()));
            }
        }
        if (!given["duration"].is_null()) {
            rule.duration = given["duration"].as_duration();
        }
    }
}

std::uint64_t FaultPlan::draw(Fault fault, std::uint64_t position) const {
    return mix(mix(seed_, fault), position);
}

bool FaultPlan::hits(Fault fault, std::uint64_t position) const {
    const Rule& rule = rules_[fault];
    // The top 53 bits, as a number below 1.
    return (rule.probability > 0 &&
            static_cast<double>(draw(fault, position) >> 11U) * 0x1p-53 < rule.probability) ||
           std::binary_search(rule.at.begin(), rule.at.end(), position);
}

Injector::Injector(FaultPlan plan, const readout::BoardContext& context, const State& from)
    : plan_(std::move(plan)),
      intake_(context.intake),
      framer_(context.format, context.format.longest()),
      header_(context.format.header()),
      needs_context_(format::needs_context(context.format)),
      state_(from) {
    framer_.resume_header(intake_.stream_header());
    if (!plan_.empty()) {
        for (const FaultText& text : texts) {
            counters_.push_back(&context.counters.get(fmt::format("injected.{}", text.name), text.counted));
        }
    }
}

void Injector::publish() const {
    for (std::size_t fault = 0; fault < counters_.size(); ++fault) {
        counters_[fault]->set(state_.injected[fault]);
    }
}

Injector::Pause Injector::pause_before(const Step& step) {
    Pause pause;
    if (plan_.empty() || step.frames == 0 || std::exchange(state_.paused, true)) {
        return pause;
    }
    if (plan_.hits(FaultPlan::stall, state_.position)) {
        ++state_.injected[FaultPlan::stall];
        pause.time += plan_.duration(FaultPlan::stall);
    }
    if (plan_.hits(FaultPlan::disconnect, state_.position)) {
        pass({.arrival = step.piece.arrival, .kind = readout::Piece::Kind::interruption});
        ++state_.injected[FaultPlan::disconnect];
        pause.time += plan_.duration(FaultPlan::disconnect);
        pause.disconnected = true;
    }
    return pause;
}

void Injector::pass(const readout::Piece& piece) {
    const bool is_stream = piece.kind == readout::Piece::Kind::bytes;
    if (is_stream && piece.data.empty()) {
        return;
    }
    if (std::exchange(state_.in_stream, is_stream) && !is_stream &&
        piece.kind != readout::Piece::Kind::stream_end && !needs_context_) {
        // Stray bytes must not grow into a frame. But the end of a stream would also end its header and
        // state.
        deliver_piece(intake_, {.kind = readout::Piece::Kind::stream_end});
    }
    readout::adopt_header(framer_, piece);
    deliver_piece(intake_, piece);
}

void Injector::deliver(const Step& step) {
    if (plan_.empty() || step.frames == 0) {
        pass(step.piece);
        return;
    }
    const std::uint64_t position = state_.position++;
    const readout::Piece& frame = step.piece;
    state_.paused = false;

    if (plan_.hits(FaultPlan::drop, position)) {
        ++state_.injected[FaultPlan::drop];
    } else if (plan_.hits(FaultPlan::truncate, position)) {
        pass({frame.data.first(frame.data.size() / 2), frame.arrival, readout::Piece::Kind::cut_datagram});
        ++state_.injected[FaultPlan::truncate];
    } else if (held_) {
        send(frame, position);
        // It arrives late, so with the frame that overtook it.
        held_->arrival = frame.arrival;
        state_.injected[FaultPlan::swap] += send_held() ? 1 : 0;
    } else if (plan_.hits(FaultPlan::swap, position)) {
        held_bytes_.assign(frame.data.begin(), frame.data.end());
        held_ = {position, frame.arrival};
    } else {
        send(frame, position);
    }
}

void Injector::finish() {
    if (held_) {
        send_held();
    }
}

bool Injector::send_held() {
    const HeldFrame held = *held_;
    held_.reset();
    return send({held_bytes_, held.arrival, readout::Piece::Kind::frame}, held.position);
}

bool Injector::send(const readout::Piece& frame, std::uint64_t position) {
    if (intake_.wanted() == 0) {
        return false;
    }
    if (plan_.hits(FaultPlan::corrupt, position) && make_corrupt(frame.data, position)) {
        pass({corrupt_bytes_, frame.arrival, frame.kind, frame.sender});
        ++state_.injected[FaultPlan::corrupt];
    } else {
        pass(frame);
    }
    if (plan_.hits(FaultPlan::repeat, position) && intake_.wanted() != 0) {
        pass(frame);
        ++state_.injected[FaultPlan::repeat];
    }
    return true;
}

bool Injector::make_corrupt(ByteView frame, std::uint64_t position) {
    corrupt_bytes_.assign(frame.begin(), frame.end());
    const ByteSpan payload = ByteSpan(corrupt_bytes_).subspan(header_);
    const std::uint64_t bit = mix(plan_.draw(FaultPlan::corrupt, position), 0);
    const std::byte flip = std::byte{1} << (bit % 8);
    // A flip that breaks or makes a trailer would lose the frame, so the next byte is tried.
    for (std::size_t tried = 0; tried < payload.size(); ++tried) {
        std::byte& victim = payload[(bit / 8 + tried) % payload.size()];
        victim ^= flip;
        if (framer_.is_frame(corrupt_bytes_)) {
            return true;
        }
        victim ^= flip;
    }
    return false;
}

}  // namespace weir::drivers::sim
