#include "drivers/vfio/vfio.h"

#include <fmt/core.h>

#include <algorithm>

#include "drivers/host/pci.h"
#include "drivers/vfio/bar_bus.h"
#include "drivers/vfio/vfio_board.h"

namespace weir::drivers {
namespace {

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
