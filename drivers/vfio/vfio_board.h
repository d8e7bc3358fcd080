#pragma once

#include "drivers/vfio/dma_stream.h"

namespace weir::drivers {

/// A card's life in a readout: picking it up, sleeping until it has data, losing it, and stopping it.
class VfioBoard final : public readout::Board {
public:
    VfioBoard(const readout::BoardContext& context, const EngineType& engine_type,
              const EngineSettings& settings);
    ~VfioBoard() override;

    void start() override;
    Poll poll() override;
    Instant deadline() const override;
    void stop() override;
    std::uint64_t attachment() const override { return state_ == State::away ? 0 : attachments_.get(); }
    std::shared_ptr<readout::RegisterBus> registers(const Value& bus) override;

private:
    enum class State { away, attached, running, halting };

    void attach();
    void run();
    Poll receive(Instant time);
    Poll finish(Instant time);
    void look_for_card(Instant time);
    void lose(const std::string& cause);
    void close();
    void complain(const std::string& cause);

    const readout::BoardContext& context_;
    const EngineType& engine_type_;
    EngineSettings settings_;
    std::string address_;
    Duration poll_interval_;
    Counter& attachments_;
    Counter& interrupts_;
    Counter& engine_errors_;

    Bell interrupt_;
    Bell release_request_;
    Waiter::Watch interrupt_watch_;
    Waiter::Watch release_watch_;
    bool interrupted_ = false;
    bool release_requested_ = false;

    std::shared_ptr<VfioDevice> device_;
    std::unique_ptr<DmaEngine> engine_;
    std::optional<DmaStream> stream_;
    State state_ = State::away;
    bool polling_ = false;
    bool stopping_ = false;
    /// When to look for the card again, to check on it, or to give up waiting for it to halt.
    Instant due_{};
    std::string complaint_;
};

}  // namespace weir::drivers
