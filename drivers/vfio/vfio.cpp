#include "drivers/vfio/vfio.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "core/options/units.h"
#include "core/options/value.h"
#include "drivers/host/pci.h"
#include "drivers/vfio/dma_stream.h"
#include "drivers/vfio/vfio_device.h"
#include "readout/board.h"

namespace weir::drivers {
namespace {

/// The registers in one BAR. It does not keep the card open, and throws once the card is closed or retired.
class BarBus : public readout::RegisterBus {
public:
    /// `bus` is `{type: bar, bar: N}`. Throws Error if the card has no such BAR.
    BarBus(const std::shared_ptr<const VfioDevice>& device, const Value& bus)
        : device_(device), card_(device->address()) {
        const std::uint64_t bar = bus["bar"].is_null() ? 0 : bus["bar"].as_count();
        bar_ = static_cast<unsigned>(bar);
        if (bar >= bar_count || device->bar_size(bar_) == 0) {
            throw Error(fmt::format(
                "PCI device {0} has no BAR {1}. `lspci -vv -s {0}` lists its BARs as regions", card_, bar));
        }
    }

    std::uint64_t read(std::uint64_t address, unsigned size) override {
        const std::shared_ptr<const VfioDevice> device = reach(address, size);
        const std::uint64_t value = device->read(bar_, address, size);
        // A register may well hold all ones, so the configuration space decides.
        if (value == UINT64_MAX >> (64 - 8 * size) && !device->decodes()) {
            throw Error(all_ones_text(card_));
        }
        return value;
    }

    void write(std::uint64_t address, unsigned size, std::uint64_t value) override {
        const std::shared_ptr<const VfioDevice> device = reach(address, size);
        // A write gets no answer, so nothing else would show that it went nowhere.
        if (!device->decodes()) {
            throw Error(all_ones_text(card_));
        }
        device->write(bar_, address, size, value);
    }

private:
    std::shared_ptr<const VfioDevice> reach(std::uint64_t address, unsigned size) const {
        std::shared_ptr<const VfioDevice> device = device_.lock();
        if (!device || device->retired()) {
            throw Error(fmt::format("PCI device {} has gone", card_));
        }
        if (!std::has_single_bit(size) || size > 8 || address % size != 0) {
            throw Error(
                fmt::format("cannot reach {} bytes at {:#x} in a BAR: a register has 1, 2, 4 or 8, at a "
                            "multiple of its size",
                            size, address));
        }
        if (const ByteCount end = device->bar_size(bar_); address >= end || size > end - address) {
            throw Error(fmt::format("{:#x} is outside BAR {} of PCI device {}, which has {}", address, bar_,
                                    card_, size_text(end)));
        }
        return device;
    }

    std::weak_ptr<const VfioDevice> device_;
    std::string card_;
    unsigned bar_ = 0;
};

/// A card that has gone raises no interrupt, so a quiet one is asked this often.
constexpr Duration check_interval = 250ms;
constexpr Duration retry_interval = 250ms;
/// An engine whose buffer waits for data that never comes stays busy for good.
constexpr Duration longest_halt = 100ms;
constexpr Duration halt_interval = 1ms;

/// A card's life in a readout: picking it up, sleeping until it has data, losing it, and stopping it.
class VfioBoard final : public readout::Board {
public:
    VfioBoard(const readout::BoardContext& context, const EngineType& engine_type,
              const EngineSettings& settings)
        : context_(context),
          engine_type_(engine_type),
          settings_(settings),
          address_(parse_pci_address(context.options["address"])),
          poll_interval_(context.options["poll_interval"].as_duration()),
          attachments_(context.counters.get("attachments", "Times that the card was opened and set up")),
          interrupts_(
              context.counters.get("interrupts", "Times that an interrupt from the card was answered")),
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

    ~VfioBoard() override { close(); }

    void start() override {
        if (state_ == State::attached) {
            run();
        }
    }

    Poll poll() override {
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

    Instant deadline() const override {
        if (state_ == State::running) {
            return std::min({due_, stream_->deadline(), polling_ ? now() + poll_interval_ : never});
        }
        return state_ == State::halting ? now() + halt_interval : due_;
    }

    void stop() override {
        stopping_ = true;
        if (state_ == State::running) {
            engine_->halt();
            state_ = State::halting;
            due_ = now() + longest_halt;
        }
    }

    std::uint64_t attachment() const override { return state_ == State::away ? 0 : attachments_.get(); }
    std::shared_ptr<readout::RegisterBus> registers(const Value& bus) override {
        if (state_ == State::away || bus["type"].as_text() != "bar") {
            return nullptr;
        }
        return std::make_shared<BarBus>(device_, bus);
    }

private:
    enum class State { away, attached, running, halting };

    void attach() {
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

    void run() {
        if (!device_->set_bus_master(true)) {
            lose(all_ones_text(address_));
            return;
        }
        engine_->start(!polling_);
        stream_->refill();
        state_ = State::running;
        due_ = now() + check_interval;
    }

    Poll receive(Instant time) {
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

    Poll finish(Instant time) {
        if (state_ == State::halting) {
            if (time < due_ && engine_->busy()) {
                return Poll::idle;
            }
            device_->set_bus_master(false);
            stream_->drain();
        }
        return Poll::ended;
    }

    void look_for_card(Instant time) {
        if (release_requested_) {
            release_requested_ = false;
            close();
        }
        if (time < due_) {
            return;
        }
        due_ = time + retry_interval;
        // Closing restores the BARs as they were at opening. A reloaded FPGA needs that, and must be there
        // for it.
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

    void lose(const std::string& cause) {
        state_ = State::away;
        device_->retire();
        complain(cause);
        engine_->halt();
        device_->set_bus_master(false);
        stream_->drain();
        context_.intake.deliver(
            std::array{readout::Piece{{}, wall_time(), readout::Piece::Kind::interruption}});
        due_ = now() + retry_interval;
    }

    void close() {
        if (device_) {
            device_->retire();
            device_->set_bus_master(false);
        }
        stream_.reset();
        engine_.reset();
        device_.reset();
        state_ = State::away;
    }

    void complain(const std::string& cause) {
        if (std::exchange(complaint_, cause) != cause) {
            log_warning("{}", cause);
            context_.trouble.set(cause);
        }
    }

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

/// The first is the default.
const std::vector<const EngineType*>& engine_types() {
    static const std::vector<const EngineType*> types = {&xdma_engine()};
    return types;
}

std::vector<std::string_view> engine_names() {
    std::vector<std::string_view> names;
    for (const EngineType* type : engine_types()) {
        names.push_back(type->name);
    }
    return names;
}

const EngineType& engine_of(const Value& options) {
    const std::string name = options["engine"].as_text();
    return **std::ranges::find(engine_types(), name, &EngineType::name);
}

EngineSettings settings_of(const Value& options) {
    const EngineType& engine = engine_of(options);
    if (options["channel"].as_count() >= engine.channels) {
        options["channel"].fail(
            fmt::format("'channel' of engine {} is 0 to {}", engine.name, engine.channels - 1));
    }
    if (options["descriptors"].as_count() > engine.most_buffers) {
        options["descriptors"].fail(
            fmt::format("engine {} takes at most {} 'descriptors'", engine.name, engine.most_buffers));
    }
    if (options["descriptor_size"].as_size() % engine.buffer_unit != 0) {
        options["descriptor_size"].fail(
            fmt::format("'descriptor_size' of engine {} must be a multiple of {} bytes", engine.name,
                        engine.buffer_unit));
    }
    EngineSettings settings{.channel = static_cast<unsigned>(options["channel"].as_count()),
                            .buffer_size = options["descriptor_size"].as_size(),
                            .buffers = options["descriptors"].as_count()};
    if (!options["dma_bar"].is_null()) {
        settings.bar = static_cast<unsigned>(options["dma_bar"].as_count());
    }
    return settings;
}

readout::BoardNeeds needs(const Value& options, const std::string& /*device*/) {
    parse_pci_address(options["address"]);
    // The room makes every slot hold a buffer. A larger pool lends more slots than these.
    return {
        .reopens = true, .gives_stream = true, .room = settings_of(options).buffer_size, .borrowed_slots = 4};
}

/// Keeps its card open.
class OwningBarBus final : public BarBus {
public:
    OwningBarBus(const std::shared_ptr<const VfioDevice>& device, const Value& bus)
        : BarBus(device, bus), owned_(device) {}

private:
    std::shared_ptr<const VfioDevice> owned_;
};

}  // namespace

const readout::DriverType& vfio_driver() {
    static const readout::DriverType type{
        .name = "vfio",
        .summary = "Drives a PCIe card's DMA engine from user space, straight into the pool.",
        .schema = {{.name = "address",
                    .help = "The card's PCI address, such as 0000:03:00.0. It must be bound to vfio-pci.",
                    .required = true},
                   {.name = "engine",
                    .kind = OptionKind::choice,
                    .help = "The DMA engine in the card's design.",
                    .fallback = engine_types().front()->name,
                    .choices = engine_names()},
                   {.name = "channel",
                    .kind = OptionKind::count,
                    .help = "The card-to-host channel, from 0.",
                    .fallback = "0"},
                   {.name = "interrupts",
                    .kind = OptionKind::flag,
                    .help = "Whether to sleep until the card raises MSI-X or MSI. If not, it is polled.",
                    .fallback = "true"},
                   {.name = "poll_interval",
                    .kind = OptionKind::duration,
                    .help =
                        "How long to sleep between looks at an idle card that is polled. 0 s never sleeps.",
                    .fallback = "100 us",
                    .most = Duration(1s).count()},
                   {.name = "descriptor_size",
                    .kind = OptionKind::size,
                    .help = "The buffer of one descriptor. Each packet begins a new one, and data is seen "
                            "only when its buffer is full or its packet ends.",
                    .fallback = "16 KiB",
                    .least = 64,
                    .most = 128 * mib},
                   {.name = "descriptors",
                    .kind = OptionKind::count,
                    .help = "How many buffers the card may have at once, as far as the pool has them.",
                    .fallback = "1023",
                    .least = 1},
                   {.name = "dma_bar",
                    .kind = OptionKind::count,
                    .help = "The BAR with the engine's registers. If left out, each BAR of 32 KiB or more is "
                            "read until it is found.",
                    .most = bar_count - 1}},
        .needs = needs,
        .open = [](const readout::BoardContext& context) -> std::unique_ptr<readout::Board> {
            return std::make_unique<VfioBoard>(context, engine_of(context.options),
                                               settings_of(context.options));
        },
        .description = &vfio_description(),
    };
    return type;
}

std::shared_ptr<readout::RegisterBus> open_vfio_registers(const Value& driver_options, const Value& bus) {
    return std::make_shared<OwningBarBus>(
        std::make_shared<const VfioDevice>(parse_pci_address(driver_options["address"])), bus);
}

}  // namespace weir::drivers
