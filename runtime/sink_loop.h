#pragma once

#include <map>

#include "runtime/consumer_loop.h"
#include "runtime/sink_feeder.h"
#include "runtime/write_marks.h"

namespace weir::runtime {

/// The process of a sink. It takes batches from the links, and passes them through a SinkFeeder.
class SinkLoop final : public ConsumerLoop, private SinkFeeder {
public:
    explicit SinkLoop(ProcessContext& process);
    ~SinkLoop() override { detach(); }

private:
    bool work(Instant time) override;
    bool finished(Instant time) override;
    Instant prepare_to_sleep(Instant time) override;
    bool ready() const override { return sink().ready(); }
    void take(const transport::Inputs::Delivery& delivery) override;
    void retire(const transport::Origin& origin) override { pins_.erase(&origin); }
    void connect(EdgeIndex edge, Fd socket, transport::ConnectionId connection) override;
    void take_assessment(const RunAssessment& assessment) override { sink().take_assessment(assessment); }

    void complete(const OpenBatch& batch) override;
    void refuse(const transport::Receipt& receipt, std::uint32_t stored) override;
    void show_held(std::uint64_t frames) override { page_.held.set(frames); }

    State state() const override { return {started(), stopping(), orphaned(), upstream()}; }
    void fail_run(const std::string& cause) override;
    void file_closed(const std::string& path) override;
    bool await_last_assessment() override { return has_last_assessment(); }
    std::shared_ptr<const transport::StreamInfo> pin_batch() override;
    bool has_stand_in() const override;

    bool must_hurry() const;
    void sync_if_wanted();

    WriteMarks marks_{process_.write_marks, process_.topology, process_.self};
    /// The request that the sink is working on.
    std::optional<Instant> syncing_;

    /// Where the batch that is being written comes from.
    const transport::Origin* origin_ = nullptr;
    /// Copies of the senders' origins. Each keeps a pool mapped and its leases open.
    std::map<const transport::Origin*, std::shared_ptr<transport::Origin>> pins_;

    bool hurried_ = false;
    /// Set for a short while after a link has been made again.
    std::optional<Instant> catch_up_until_;
    DeviceContext context_;
};

}  // namespace weir::runtime
