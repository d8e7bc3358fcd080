#pragma once

#include "core/checkpoint.h"
#include "devices/held_keys.h"
#include "devices/loop/consumer_loop.h"
#include "devices/loop/guarded_stage.h"
#include "transport/outputs.h"

namespace weir {

/// Feeds a Stage, and forwards what it keeps. An input ticket completes only when all that was forwarded from
/// it has. At the end of a branch, it counts the distinct keys instead.
class StageLoop final : public ConsumerLoop, private JobListener {
public:
    explicit StageLoop(Launch& launch);

private:
    bool work(Instant time) override;
    bool finished(Instant time) override;
    void announce(Instant time) override;
    Instant prepare_to_sleep(Instant time) override;
    void wake_up() override;
    void connect(EdgeIndex edge, Fd socket, ConnectionId connection) override;
    void end(EdgeIndex edge) override;
    bool ready() const override { return outputs_.ready(); }
    void take(const Inputs::Delivery& delivery) override;
    void retire(const Origin& origin) override { outputs_.retire(origin); }
    void job_done(const Receipt& receipt, std::span<const Outcome> outcomes) override;

    void process(JobId job, const Batch& batch, EdgeIndex edge);

    DeviceContext context_;
    GuardedStage stage_;
    Verdict verdict_;
    Outputs outputs_;
    Checkpoint checkpoint_;
    HeldKeys held_;
    std::vector<Verdict::Run> fresh_;
};

}  // namespace weir
