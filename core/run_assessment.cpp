#include "core/run_assessment.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <random>

#include "core/error.h"
#include "core/options/value.h"

namespace weir {
namespace {

constexpr std::size_t longest_text = 60 * kib;

std::string to_text(const RunAssessment& assessment) {
    Value json;
    // As text, since many JSON readers round a number of 64 bits.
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
