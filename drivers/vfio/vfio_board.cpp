#include "drivers/vfio/vfio_board.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "drivers/host/pci.h"
#include "drivers/vfio/bar_bus.h"

namespace weir::drivers {
namespace {

/// A card that has gone raises no interrupt, so a quiet one is asked this often.
constexpr Duration check_interval = 250ms;
constexpr Duration retry_interval = 250ms;
/// An engine whose buffer waits for data that never comes stays busy for good.
constexpr Duration longest_halt = 100ms;
constexpr Duration halt_interval = 1ms;

}  // namespace

VfioBoard::VfioBoard(const readout::BoardContext& context, const EngineType& engine_type,
                     const EngineSettings& settings)
    : context_(context),
      engine_type_(engine_type),
      settings_(settings),
      address_(parse_pci_address(context.options["address"])),
      poll_interval_(context.options["poll_interval"].as_duration()),
      attachments_(context.counters.get("attachments", "Times that the card was opened and set up")),
      interrupts_(context.counters.get("interrupts", "Times that an interrupt from the card was answered")),
      engine_errors_(
          context.counters.get("engine_errors", "Times that the DMA engine failed and was restarted")),
      interrupt_watch_(context.waiter.watch(interrupt_.fd(),
                                            [this] {
                                                interrupt_.clear();
                                                interrupted_ = true;
                                            })),
      release_watch_(context.waiter.watch(release_request_.fd(), [this] {
          release_request_.clear();
          release_requested_ = true;
      })) {
    try {
        attach();
    } catch (const Error& error) {
        close();
        if (!context.successor) {
            throw;
        }
        complain(error.what());
    }
}

VfioBoard::~VfioBoard() {
    close();
}

void VfioBoard::attach() {
    release_request_.clear();
    release_requested_ = false;
    device_ = std::make_shared<VfioDevice>(address_);
    device_->route_release_request(release_request_);
    engine_ = engine_type_.open(*device_, settings_);
    const Iova pool =
        device_->map(context_.intake.pool(), engine_->address_bits(), VfioDevice::CardMay::write);
    stream_.emplace(context_.intake, *engine_, settings_, pool);

    const bool wanted = context_.options["interrupts"].as_flag();
    const std::string_view interrupt = wanted ? device_->route_interrupt(interrupt_) : "";
    polling_ = interrupt.empty();
    if (wanted && polling_) {
        log_warning(
            "PCI device {} gives neither MSI-X nor MSI, so it is polled. Enable one in the FPGA design",
            address_);
    }
    log_info("reading {} channel {} of PCI device {}, with {}", engine_type_.name, settings_.channel,
             address_, polling_ ? "polling" : interrupt);
    state_ = State::attached;
    attachments_.add();
    complaint_.clear();
    context_.trouble.set("");
}

void VfioBoard::start() {
    if (state_ == State::attached) {
        run();
    }
}

void VfioBoard::run() {
    if (!device_->set_bus_master(true)) {
        lose(all_ones_text(address_));
        return;
    }
    engine_->start(!polling_);
    stream_->refill();
    state_ = State::running;
    due_ = now() + check_interval;
}

readout::Board::Poll VfioBoard::poll() {
    const Instant time = now();
    if (stopping_) {
        return finish(time);
    }
    if (state_ == State::running) {
        return receive(time);
    }
    look_for_card(time);
    return state_ == State::running ? Poll::busy : Poll::idle;
}

readout::Board::Poll VfioBoard::receive(Instant time) {
    if (release_requested_) {
        lose(fmt::format(
            "the kernel took PCI device {} back, as it was unbound or removed. Bind it to vfio-pci",
            address_));
        return Poll::busy;
    }
    const bool worked = stream_->collect(time);
    stream_->refill();
    // While data flows the interrupt stays unanswered, so the card raises no more and is never read.
    if (worked) {
        due_ = time + check_interval;
        return Poll::busy;
    }
    if (interrupted_ || time >= due_) {
        interrupts_.add(std::exchange(interrupted_, false) ? 1 : 0);
        due_ = time + check_interval;
        try {
            engine_->check();
        } catch (const Error& error) {
            engine_errors_.add(device_->decodes() ? 1 : 0);
            lose(error.what());
        }
        // A buffer that was filled just before the check has raised no interrupt of its own.
        return Poll::busy;
    }
    // A readout that is told `full` keeps no deadline, and the lingering buffers have one.
    return stream_->starved() && stream_->deadline() == never ? Poll::full : Poll::idle;
}

Instant VfioBoard::deadline() const {
    if (state_ == State::running) {
        return std::min({due_, stream_->deadline(), polling_ ? now() + poll_interval_ : never});
    }
    return state_ == State::halting ? now() + halt_interval : due_;
}

void VfioBoard::stop() {
    stopping_ = true;
    if (state_ == State::running) {
        engine_->halt();
        state_ = State::halting;
        due_ = now() + longest_halt;
    }
}

readout::Board::Poll VfioBoard::finish(Instant time) {
    if (state_ == State::halting) {
        if (time < due_ && engine_->busy()) {
            return Poll::idle;
        }
        device_->set_bus_master(false);
        stream_->drain();
    }
    return Poll::ended;
}

void VfioBoard::lose(const std::string& cause) {
    state_ = State::away;
    device_->retire();
    complain(cause);
    engine_->halt();
    device_->set_bus_master(false);
    stream_->drain();
    context_.intake.deliver(std::array{readout::Piece{{}, wall_time(), readout::Piece::Kind::interruption}});
    due_ = now() + retry_interval;
}

void VfioBoard::look_for_card(Instant time) {
    if (release_requested_) {
        release_requested_ = false;
        close();
    }
    if (time < due_) {
        return;
    }
    due_ = time + retry_interval;
    // Closing restores the BARs as they were at opening. A reloaded FPGA needs that, and must be there for
    // it.
    if (device_ && !device_->on_bus()) {
        return;
    }
    close();
    try {
        attach();
    } catch (const Error& error) {
        close();
        complain(error.what());
        return;
    }
    run();
}

void VfioBoard::close() {
    if (device_) {
        device_->retire();
        device_->set_bus_master(false);
    }
    stream_.reset();
    engine_.reset();
    device_.reset();
    state_ = State::away;
}

void VfioBoard::complain(const std::string& cause) {
    if (std::exchange(complaint_, cause) != cause) {
        log_warning("{}", cause);
        context_.trouble.set(cause);
    }
}

std::shared_ptr<readout::RegisterBus> VfioBoard::registers(const Value& bus) {
    if (state_ == State::away || bus["type"].as_text() != "bar") {
        return nullptr;
    }
    return std::make_shared<BarBus>(device_, bus);
}

}  // namespace weir::drivers
