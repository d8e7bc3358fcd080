#pragma once

#include "runtime/consumer_loop.h"
#include "runtime/write_marks.h"

namespace weir::runtime {

/// Feeds a Sink.
class SinkLoop final : public ConsumerLoop, private SinkHost {
public:
    explicit SinkLoop(ProcessContext& process);
    /// For a sink that needs more of its loop than SinkHost offers.
    SinkLoop(ProcessContext& process,
             const std::function<std::unique_ptr<Sink>(const DeviceContext&, SinkLoop&)>& make);

    SinkHost& host() { return *this; }
    /// See Inputs::complete_with_drops().
    void complete_with_drops(transport::Receipt receipt, std::uint32_t queue_full,
                             std::uint32_t no_subscriber);

private:
    bool work(Instant time) override;
    bool finished(Instant time) override;
    Instant prepare_to_sleep(Instant time) override;
    bool ready() const override { return sink_->ready(); }
    void take(const transport::Inputs::Delivery& delivery) override;
    void connect(EdgeIndex edge, Fd socket, transport::ConnectionId connection) override;
    void take_assessment(const RunAssessment& assessment) override { sink_->take_assessment(assessment); }

    void complete(transport::Receipt receipt) override;
    void set_held(std::uint64_t frames) override { page_.held.set(frames); }
    void file_closed(const std::string& path) override;
    void fail_run(const std::string& cause) override {
        tell({.kind = Control::Kind::run_error, .text = cause});
    }
    bool await_last_assessment() override { return has_last_assessment(); }
    bool has_stand_in() const override;
    void give_back(transport::Receipt receipt, std::uint32_t stored) override;

    bool must_hurry() const;
    void sync_if_wanted();

    WriteMarks marks_{process_.write_marks, process_.topology, process_.self};
    /// The request that the sink is working on.
    std::optional<Instant> syncing_;

    bool hurried_ = false;
    /// Set for a short while after a link has been made again.
    std::optional<Instant> catch_up_until_;
    DeviceContext context_;
    std::unique_ptr<Sink> sink_;
};

}  // namespace weir::runtime
