#pragma once

#include "runtime/device_loop.h"
#include "transport/link/inputs.h"
#include "transport/link/outputs.h"

namespace weir::runtime {

/// What the loops of stages and sinks share: their inputs, and the upkeep of any outputs.
class ConsumerLoop : public DeviceLoop {
protected:
    explicit ConsumerLoop(ProcessContext& process);

    virtual transport::Outputs* outputs() { return nullptr; }

    /// Whether take() may be called now.
    virtual bool ready() const = 0;
    virtual void take(const transport::Inputs::Delivery& delivery) = 0;
    virtual void retire(const transport::Origin& /*origin*/) {}

    /// Passes a burst of handles to take(), and returns whether there were any.
    bool take_burst();

    /// Nothing more will come.
    bool inputs_over() const { return inputs_.all_ended() || (orphaned() && !inputs_.any_connected()); }

    /// The senders' state at the last announce().
    transport::LinkState upstream() const { return upstream_; }

    void announce(Instant time) override;
    Instant prepare_to_sleep(Instant time) override;
    void wake_up() override;
    void connect(EdgeIndex edge, Fd socket, transport::ConnectionId connection) override;
    void end(EdgeIndex edge) override;

    transport::Inputs inputs_;

private:
    transport::LinkState upstream_;
};

}  // namespace weir::runtime
