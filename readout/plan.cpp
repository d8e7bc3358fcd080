#include "readout/plan.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/options/units.h"
#include "core/text.h"

namespace weir::readout {
namespace {

constexpr ByteCount usual_slot = mib;
constexpr ByteCount usual_pool = 64 * mib;
constexpr ByteCount largest_slot = gib;
constexpr std::size_t usual_slots = 8;
/// Where nothing states the frames' length, a slot keeps room for the largest datagram if it can.
constexpr ByteCount usual_frame = 64 * kib;

/// Works out the slot size and the number of slots.
class PoolSizer {
public:
    PoolSizer(const ReadoutPlan& plan, const Value& options, const std::string& where)
        : pool_(options["pool"]),
          options_(options),
          where_(where),
          room_(plan.needs.room),
          known_(std::max(plan.needs.longest, plan.format.longest_is_stated() ? plan.format.longest() : 0)),
          shortest_(std::max<ByteCount>({known_, plan.format.header(), 1})),
          likely_(known_ != 0 ? shortest_
                              : std::max(shortest_, std::min(plan.format.longest(), usual_frame))),
          fewest_slots_(runtime::reserved_slots + std::max<std::size_t>(1, plan.needs.borrowed_slots)),
          wanted_slots_(std::max(usual_slots, runtime::reserved_slots + 2 * plan.needs.borrowed_slots)) {}

    /// The longest frame that the format or the driver states, or 0.
    ByteCount known() const { return known_; }

    ByteCount slot_size() const {
        const Value& stated = pool_["slot"];
        if (!stated.is_null() && shortest_ > stated.as_size()) {
            stated.fail(
                fmt::format("a frame of {} bytes is larger than a slot of {} in {}: raise pool.slot, or "
                            "leave it out",
                            count_text(shortest_), size_text(stated.as_size()), where_));
        }
        if (shortest_ > largest_slot || slot_for(shortest_) > largest_slot) {
            options_.fail(
                fmt::format("a frame of {} bytes is larger than a slot can hold in {}: the limit is "
                            "1 GiB, less {} for the driver's next read",
                            count_text(shortest_), where_, size_text(room_)));
        }
        if (!stated.is_null()) {
            // The driver's room is nothing that users know of, so a slot that lacks only that gets it added.
            return std::max(round_up(stated.as_size(), page_size),
                            slot_for(std::min(likely_, stated.as_size())));
        }
        const ByteCount usual = std::max(usual_slot, slot_for(likely_));
        if (pool_["size"].is_null()) {
            return usual;
        }
        const ByteCount comfortable = std::clamp(share(wanted_slots_), slot_for(likely_), usual);
        return std::max(slot_for(shortest_), std::min(comfortable, share(fewest_slots_)));
    }

    std::size_t slots(ByteCount slot_size) const {
        const Value& stated = pool_["size"];
        if (stated.is_null()) {
            return std::max<std::size_t>(wanted_slots_, (usual_pool + slot_size - 1) / slot_size);
        }
        if (stated.as_size() / slot_size < fewest_slots_) {
            const std::string frames =
                known_ == 0 ? "" : fmt::format(" for a frame of {} bytes", count_text(known_));
            stated.fail(
                fmt::format("a pool of {} is too small{} in {}: it needs {} slots of {}, so raise "
                            "pool.size to {} KiB or more",
                            size_text(stated.as_size()), frames, where_, fewest_slots_, size_text(slot_size),
                            fewest_slots_ * slot_size / kib));
        }
        return stated.as_size() / slot_size;
    }

private:
    ByteCount slot_for(ByteCount frame) const { return round_up(frame + room_, page_size); }
    /// The largest slot of which the stated pool holds `slots`.
    ByteCount share(std::size_t slots) const {
        return pool_["size"].as_size() / slots / page_size * page_size;
    }

    const Value& pool_;
    const Value& options_;
    const std::string& where_;
    ByteCount room_;
    ByteCount known_;
    /// A slot must hold a frame this long, and should hold one of `likely_`.
    ByteCount shortest_;
    ByteCount likely_;
    std::size_t fewest_slots_;
    std::size_t wanted_slots_;
};

ReadoutPlan plan_format(const Value& options, const BoardNeeds& needs) {
    const Value& format = options["format"];
    return {{.format = format::Format::parse(format.is_null() ? needs.format : format),
             .latency = options["latency"].as_duration()},
            nullptr,
            {},
            needs};
}

void size_pool(ReadoutPlan& plan, const Value& options, const std::string& where) {
    const PoolSizer sizer(plan, options, where);
    plan.slot_size = sizer.slot_size();
    plan.slots = sizer.slots(plan.slot_size);
    plan.longest = std::max(sizer.known(), std::min(plan.format.longest(), plan.slot_size - plan.needs.room));
}

}  // namespace

ReadoutPlan plan_source(const std::string& name, const Value& options, ByteCount longest) {
    ReadoutPlan plan = plan_format(options, {.longest = longest});
    size_pool(plan, options, "device " + in_quotes(name));
    return plan;
}

ReadoutPlan plan_readout(const std::string& name, const Value& options,
                         const std::vector<const DriverType*>& drivers, const std::string& folder) {
    const std::string where = "device " + in_quotes(name);
    const std::string driver_where = "the driver of " + where;
    const DriverType& driver = find_type(options["driver"], drivers, driver_where);
    Schema schema = driver.schema;
    schema.insert(schema.begin(), {.name = "type", .kind = OptionKind::choice, .choices = {driver.name}});
    Value driver_options = apply_schema(schema, options["driver"], driver_where, folder);
    const BoardNeeds needs = driver.needs != nullptr ? driver.needs(driver_options, name) : BoardNeeds();

    const Value& format = options["format"];
    ReadoutPlan plan = plan_format(options, needs);
    plan.driver = &driver;
    plan.driver_options = std::move(driver_options);
    if (needs.gives_stream && plan.format.length() == format::Format::Length::datagram) {
        (format.is_null() ? options : format)
            .fail(fmt::format(
                "the format of {} has 'length: datagram', but its driver gives a byte stream, which "
                "has no datagrams: give the format a length, or use a capture",
                where));
    }
    if (needs.gives_stream && !needs.ends_transfers &&
        plan.format.length() == format::Format::Length::transfer) {
        format.fail(fmt::format(
            "the format of {} has 'length: transfer', but its driver cannot tell where a transfer "
            "ends: give the format a length or a trailer",
            where));
    }

    size_pool(plan, options, where);
    return plan;
}

}  // namespace weir::readout
