#include "node/supervisor/assessment_feed.h"

#include <algorithm>

#include "monitoring/assessment.h"

namespace weir::node {
namespace {

/// A new kind of loss is sent at the next look, and a count that has only grown less often.
constexpr Duration look_interval = 250ms;
constexpr Duration count_interval = 1s;

runtime::Control message_of(const RunAssessment& assessment, bool is_last = false) {
    return {.kind = runtime::Control::Kind::assessment,
            .number = is_last ? 1U : 0U,
            .text = encode_assessment(assessment)};
}

}  // namespace

AssessmentFeed::AssessmentFeed(const NodeConfig& config, const Devices& devices,
                               std::function<monitoring::NodeStatus()> status)
    : config_(config), devices_(devices), status_(std::move(status)), own_{.id = random_assessment_id()} {}

void AssessmentFeed::take_message(DeviceIndex from, const runtime::Control& message) {
    if (message.kind == runtime::Control::Kind::ready &&
        config_.devices[from].type->assessments != runtime::DeviceType::Assessments::none) {
        // A restarted process knows nothing of what its predecessor was told.
        waiting_.erase(from);
        answered_.erase(from);
        listening_.insert(from);
        if (own_.serial != 0) {
            devices_[from]->send(message_of(own_));
        }
        for (const auto& [id, assessment] : senders_.all()) {
            devices_[from]->send(message_of(assessment));
        }
    } else if (message.kind == runtime::Control::Kind::await_assessment) {
        waiting_.insert(from);
    } else if (message.kind == runtime::Control::Kind::assessment) {
        // Where links form a ring, this node's own assessment comes back to it.
        const std::optional<RunAssessment> assessment = decode_assessment(message.text);
        if (assessment && assessment->id != own_.id && senders_.learn(*assessment)) {
            send_to_all(*assessment);
        }
    }
}

void AssessmentFeed::step(Instant time) {
    std::vector<DeviceIndex> early;
    bool is_over = true;
    for (DeviceIndex device = 0; device < static_cast<DeviceIndex>(devices_.size()); ++device) {
        const bool needs_only_its_inputs =
            config_.devices[device].type->assessments == runtime::DeviceType::Assessments::until_inputs_end;
        if (devices_[device]->over()) {
            listening_.erase(device);
            waiting_.erase(device);
        } else if (needs_only_its_inputs) {
            // Losses on the way from this device to other nodes still count for the recorders here.
            is_over = false;
            if (is_waiting(device)) {
                early.push_back(device);
            }
        } else {
            is_over &= is_waiting(device) || answered_.contains(device) || devices_[device]->has_sent_all();
        }
    }
    if (!early.empty()) {
        answer(early, false);
    } else if (is_over && !waiting_.empty()) {
        answer({waiting_.begin(), waiting_.end()}, true);
    } else if (!listening_.empty() && time >= next_look_) {
        look(time);
    }
}

RunAssessment AssessmentFeed::assess_now(bool is_over) const {
    monitoring::NodeStatus status = status_();
    if (is_over) {
        // This is how the report will see the run, if the waiting devices go on to close their files.
        status.state = monitoring::NodeState::finished;
        status.complete = std::ranges::none_of(status.devices, [](const monitoring::DeviceStatus& device) {
            return device.state == monitoring::DeviceState::failed;
        });
    }
    return {.id = own_.id,
            .serial = own_.serial,
            .node = status.node,
            .run = status.run,
            .assessment = monitoring::assess(status),
            .errors = status.errors};
}

void AssessmentFeed::look(Instant time) {
    next_look_ = time + look_interval;
    const RunAssessment present = assess_now(false);
    const bool only_counts_differ = own_.serial != 0 && present.errors == own_.errors &&
                                    present.assessment.quality == own_.assessment.quality &&
                                    present.assessment.losses.size() == own_.assessment.losses.size();
    if (present == own_ || (only_counts_differ && time < next_count_)) {
        return;
    }
    next_count_ = time + count_interval;
    own_ = present;
    ++own_.serial;
    send_to_all(own_);
}

void AssessmentFeed::answer(const std::vector<DeviceIndex>& askers, bool is_over) {
    RunAssessment last = assess_now(is_over);
    last.ended = true;
    last.serial = ++own_.serial;
    for (const DeviceIndex device : askers) {
        devices_[device]->send(message_of(last, true));
        listening_.erase(device);
        waiting_.erase(device);
        answered_.insert(device);
    }
    // For all others the run goes on.
    own_ = last;
    own_.ended = false;
    ++own_.serial;
    send_to_all(own_);
}

void AssessmentFeed::send_to_all(const RunAssessment& assessment) {
    for (const DeviceIndex device : listening_) {
        devices_[device]->send(message_of(assessment));
    }
}

}  // namespace weir::node
