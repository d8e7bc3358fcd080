#include "core/losses.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <functional>
#include <random>

#include "core/error.h"
#include "core/options/units.h"
#include "core/options/value.h"

namespace weir {
namespace {

using enum LossEffect;
constexpr LossKind::Origin accounts = LossKind::Origin::accounts;
constexpr LossKind::Origin intake = LossKind::Origin::intake_counter;

/// To add a kind, add its row here and count into the device's NamedCounters under its name. A lost frame
/// must count under exactly one kind.
constexpr LossKind table[] = {
    // Lost on the way into a readout.
    {"kernel_drops", "datagrams", failed,
     "The kernel dropped them, as the socket's buffer was full or their checksum was wrong.", intake},
    {"nic_drops", "packets", failed, "The network card dropped them, as its queue was full.", intake},
    {"nic_error_drops", "packets", failed, "The network card found them damaged, or longer than its MTU.",
     intake},
    {"overrun_drops", "overruns", failed, "The FTDI chip dropped bytes, as the host did not read in time."},
    {"holed_byte_drops", "bytes", failed, "They came in XDMA reads that had holes in unknown places.",
     intake},
    {"pool_full", "frames", failed, "The pool had no free slot, and the board cannot wait.", accounts},
    {"too_large", "frames", failed, "They do not fit a slot of the pool.", accounts},

    // Lost in a stage, or on a link or a channel.
    {"dead_lettered", "frames", failed, "The stage failed on them, so they were set aside.", accounts},
    {"late", "frames or hits", failed, "They came after their image or event, or later hits, had gone out.",
     accounts},
    {"late_rows", "rows", failed, "They came too late to be sorted, in a table other than `hits`."},
    {"oversized_rows", "rows", failed, "They do not fit a table frame. Raise the stage's `max_size`."},
    {"evicted", "frames", failed, "The stage's buffer could not hold them for long enough.", accounts},
    {"malformed", "frames", failed, "They do not fit the stage's keys, as with an index out of range.",
     accounts},
    {"receiver_gone", "frames", failed, "The device that they were sent to had failed for good.", accounts},
    {"unwritten", "frames", failed,
     "Another node had them only in its memory, and never confirmed that it wrote them."},
    {"failed_receivers", "receivers", failed,
     "They took frames that were then lost further on. The node that lost them has the count."},
    {"lost_senders", "senders", failed, "They died, or were cut off, before the end of their run."},
    {"abandoned", "frames", failed,
     "They were still on their way, or waiting in a stage, when their device failed or the stop was forced.",
     accounts},
    {"wrong_format", "readouts", failed,
     "Less than half of the data fits the format. Mend the format, and replay the recording."},
    {"oversized", "messages", failed, "They are larger than the channel takes.", accounts},
    {"channel_restarts", "restarts", failed,
     "The device died, and with it any messages that it and its sockets held.", accounts},
    {"unrecorded", "messages", failed, "The channel's `record` file could not take them.", accounts},
    {"peer_gone", "messages", failed, "Their peer had gone, or `linger` ran out before it took them.",
     accounts},

    // Absent or wrong before it came here.
    {"missing", "frames", degraded, "The board's counter skipped them, so they never reached this host.",
     accounts},
    {"cut_captures", "files", degraded, "A capture ends inside a packet, so its end may be missing."},
    {"fragment_drops", "datagrams", degraded, "One of their IP fragments never came, or was wrong.", intake},
    {"malformed", "packets", degraded, "They do not fit the format, or the channel's protocol.", accounts},
    {"skipped_bytes", "bytes", degraded, "They lie between frames, and fit no frame of the format.",
     accounts},
    {"interruptions", "breaks", degraded,
     "The board's stream broke off, and what it sent meanwhile is unknown.", accounts},
    {"corrupt", "frames", degraded, "Their checksum is wrong.", accounts},
    {"undecoded", "frames", degraded,
     "They do not fit the format's layout. The log names the step that failed."},
    {"incomplete", "images or events", degraded, "They went out with parts missing."},
    {"split_clocks", "times", degraded,
     "A source's clock started again, jumped or wrapped apart from the others, so its frames cannot be "
     "joined with theirs."},
    {"no_data", "readouts", degraded, "The readout got nothing from its board in the whole run.", accounts},

    // Asked for by the user.
    {"filtered", "frames", chosen, "The stage chose not to keep them.", accounts},
    {"cut", "hits", chosen, "They failed a filter's condition, or belong to no event."},
    {"repeated", "frames", chosen, "The stage had an equal frame already, and kept that one.", accounts},
    {"paused_frames", "frames", chosen, "They came while the run was paused."},
    {"queue_full", "frames or messages", chosen, "A lossy link, or a channel that may drop, had no room.",
     accounts},
    {"receiver_gone", "frames", chosen,
     "The receiver of a lossy link was dead, or had not taken them by the end.", accounts},
    {"no_subscriber", "frames", chosen, "They were published while nobody had subscribed.", accounts},
    {"sender_restarted", "frames", chosen, "They were on a lossy link when its sender died.", accounts},
    {"peer_gone", "messages", chosen, "The peer of a channel that may drop had gone.", accounts},
};

constexpr std::array<std::string_view, 3> effect_names{"chosen", "degraded", "failed"};
constexpr std::array<std::string_view, 3> quality_names{"good", "degraded", "failed"};

template <typename Enum>
Enum read_word(const Value& word, const std::array<std::string_view, 3>& names, std::string_view what) {
    const auto* const found = std::ranges::find(names, word.as_text());
    if (found == names.end()) {
        throw Error(fmt::format("{} is no {}", word.describe(), what));
    }
    return static_cast<Enum>(found - names.begin());
}

Quality quality_after(LossEffect effect) {
    if (effect == chosen) {
        return Quality::good;
    }
    return effect == degraded ? Quality::degraded : Quality::failed;
}

}  // namespace

std::string_view to_text(LossEffect effect) {
    return effect_names.at(static_cast<std::size_t>(effect));
}

std::string_view to_text(Quality quality) {
    return quality_names.at(static_cast<std::size_t>(quality));
}

std::span<const LossKind> loss_kinds() {
    return table;
}

const LossKind* find_loss_kind(std::string_view name, LossEffect effect) {
    const auto* const found = std::ranges::find_if(
        table, [&](const LossKind& kind) { return kind.name == name && kind.effect == effect; });
    return found != std::end(table) ? found : nullptr;
}

void Assessment::add(const Loss& loss) {
    if (loss.count == 0) {
        return;
    }
    quality = std::max(quality, quality_after(loss.effect));
    const auto same = std::ranges::find_if(losses, [&](const Loss& other) {
        return other.device == loss.device && other.kind == loss.kind && other.effect == loss.effect;
    });
    if (same != losses.end()) {
        same->count += loss.count;
    } else {
        losses.push_back(loss);
    }
}

std::string describe(const Loss& loss) {
    const std::string head = fmt::format("{}: {} {}", loss.device, count_text(loss.count), loss.kind);
    const LossKind* const kind = find_loss_kind(loss.kind, loss.effect);
    return kind != nullptr ? fmt::format("{} ({}). {}", head, kind->unit, kind->sentence) : head;
}

void write_assessment(const Assessment& assessment, Value& map) {
    map.set("quality", to_text(assessment.quality));
    Value& list = map.set("losses", Value::list());
    for (const Loss& loss : assessment.losses) {
        Value& entry = list.push(Value::map());
        entry.set("device", loss.device);
        entry.set("kind", loss.kind);
        entry.set("count", loss.count);
        entry.set("effect", to_text(loss.effect));
    }
}

Assessment read_assessment(const Value& map) {
    Assessment assessment{read_word<Quality>(map["quality"], quality_names, "quality"), {}};
    for (const Value& entry : map["losses"].items()) {
        assessment.losses.push_back(
            {entry["device"].as_text(), entry["kind"].as_text(), entry["count"].as_count(),
             read_word<LossEffect>(entry["effect"], effect_names, "effect of a loss")});
    }
    return assessment;
}

namespace {

constexpr std::size_t longest_text = 60 * kib;

std::string to_text(const RunAssessment& assessment) {
    Value json;
    // The id is a string because many JSON readers round 64-bit numbers.
    json.set("id", fmt::format("0x{:016x}", assessment.id));
    json.set("serial", assessment.serial);
    json.set("node", assessment.node);
    json.set("run", assessment.run);
    json.set("ended", assessment.ended);
    write_assessment(assessment.assessment, json);
    Value& errors = json.set("errors", Value::list());
    for (const std::string& error : assessment.errors) {
        errors.push(error);
    }
    return to_json(json);
}

}  // namespace

std::uint64_t random_assessment_id() {
    std::random_device source;
    return std::uniform_int_distribution<std::uint64_t>()(source);
}

std::string encode_assessment(RunAssessment assessment) {
    std::vector<Loss>& losses = assessment.assessment.losses;
    std::string text = to_text(assessment);
    while (text.size() > longest_text && !(assessment.errors.empty() && losses.empty())) {
        if (!assessment.errors.empty()) {
            assessment.errors.resize(assessment.errors.size() / 2);
        } else {
            std::ranges::stable_sort(losses, std::greater(), &Loss::effect);
            losses.resize(losses.size() * 3 / 4);
        }
        text = to_text(assessment);
    }
    return text;
}

std::optional<RunAssessment> decode_assessment(std::string_view text) {
    try {
        const Value json = parse_json(text);
        RunAssessment assessment{.id = json["id"].as_count(),
                                 .serial = json["serial"].as_count(),
                                 .node = json["node"].as_text(),
                                 .run = json["run"].as_count(),
                                 .ended = json["ended"].as_flag(),
                                 .assessment = read_assessment(json)};
        for (const Value& error : json["errors"].items()) {
            assessment.errors.push_back(error.as_text());
        }
        return assessment;
    } catch (const Error&) {
        return std::nullopt;
    }
}

bool RunAssessments::learn(const RunAssessment& assessment) {
    const auto [known, is_new] = all_.try_emplace(assessment.id, assessment);
    if (!is_new && known->second.serial >= assessment.serial) {
        return false;
    }
    known->second = assessment;
    return true;
}

}  // namespace weir
