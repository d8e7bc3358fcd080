#include "devices/device_types.h"
#include "devices/stages/conditions.h"
#include "runtime/per_format.h"

namespace weir::devices {
namespace {

class Filter final : public runtime::Stage {
public:
    explicit Filter(const Value& options)
        : conditions_(read_conditions(options, "keep")),
          prescale_(options["prescale"].as_count()),
          selections_([this](const format::Format& format) { return Selection(conditions_, format); }) {}

    void process(const transport::Batch& batch, runtime::Verdict& verdict) override {
        const Selection* selection = conditions_.empty() ? nullptr : &selections_.of(batch.stream());
        const std::uint64_t first = (prescale_ - batch.first() % prescale_) % prescale_;
        // The bound keeps the index from wrapping.
        const std::uint64_t step = std::min<std::uint64_t>(prescale_, batch.size());
        for (std::uint64_t index = first; index < batch.size(); index += step) {
            if (selection == nullptr || selection->keeps(batch.frame(static_cast<std::uint32_t>(index)))) {
                verdict.keep(static_cast<std::uint32_t>(index));
            }
        }
    }

private:
    std::vector<Condition> conditions_;
    std::uint64_t prescale_;
    runtime::PerFormat<Selection> selections_;
};

void check_filter(const Value& options, std::span<const runtime::Upstream> upstream) {
    check_conditions(options, "keep", upstream);
}

}  // namespace

const runtime::DeviceType& filter_type() {
    static const runtime::DeviceType type{
        .name = "filter",
        .summary = "Forwards some frames, and counts the others as filtered.",
        .schema =
            {
                {.name = "keep",
                 .kind = OptionKind::any,
                 .help = "For each named field, the value, list or {min, max} that a frame must have."},
                {.name = "prescale",
                 .kind = OptionKind::count,
                 .help = "Keeps only frames whose number in their stream is a multiple of this.",
                 .fallback = "1",
                 .least = 1},
            },
        .check = check_filter,
        .make_stage = [](const runtime::DeviceContext& context) -> std::unique_ptr<runtime::Stage> {
            return std::make_unique<Filter>(context.options);
        },
    };
    return type;
}

}  // namespace weir::devices
