#pragma once

#include <memory>
#include <vector>

#include "core/outcome.h"
#include "transport/link/pool.h"

namespace weir {

using JobId = std::uint32_t;

/// Hears of finished jobs. It must not open one.
class JobListener {
public:
    virtual ~JobListener() = default;
    virtual void job_done(const Receipt& receipt, std::span<const Outcome> outcomes) = 0;
};

/// The handles that a device is sending on. A job is done when nothing holds it any more: no open ticket, no
/// part that waits for credit, and no lease of a dead receiver. Only then may its memory be used again.
class Jobs {
public:
    explicit Jobs(JobListener& listener) : listener_(listener) {}

    /// The caller has the one hold on the new job.
    JobId open(const std::shared_ptr<Origin>& origin, const Receipt& receipt) {
        if (free_.empty()) {
            free_.push_back(static_cast<JobId>(jobs_.size()));
            jobs_.emplace_back();
        }
        const JobId id = free_.back();
        free_.pop_back();
        Job& job = jobs_[id];
        job.holds = 1;
        job.receipt = receipt;
        // A finished job keeps its origin, which is nearly always the next one's too.
        if (job.origin != origin) {
            job.origin = origin;
        }
        return id;
    }

    void add(JobId id, const Outcome& outcome) {
        std::vector<Outcome>& outcomes = jobs_[id].outcomes;
        for (Outcome& known : outcomes) {
            if (known.edge == outcome.edge && known.fate == outcome.fate) {
                known.count += outcome.count;
                return;
            }
        }
        outcomes.push_back(outcome);
    }

    void hold(JobId id) { ++jobs_[id].holds; }

    void release(JobId id) {
        Job& job = jobs_[id];
        if (--job.holds == 0) {
            listener_.job_done(job.receipt, job.outcomes);
            job.outcomes.clear();
            free_.push_back(id);
        }
    }

    const Origin& origin(JobId id) const { return *jobs_[id].origin; }
    bool all_done() const { return free_.size() == jobs_.size(); }

private:
    struct Job {
        std::uint32_t holds = 0;
        Receipt receipt;
        std::shared_ptr<Origin> origin;
        std::vector<Outcome> outcomes;
    };

    JobListener& listener_;
    std::vector<Job> jobs_;
    std::vector<JobId> free_;
};

}  // namespace weir
