#include <array>
#include <set>

#include "core/source_counts.h"
#include "devices/assembler/group.h"
#include "devices/device_types.h"
#include "readout/format/layout.h"

namespace weir {
namespace {

/// Idle groups are forgotten only beyond this number.
constexpr std::size_t usual_groups = 4096;
/// One step sends many small images, or the input would outrun the steps until the buffer is full.
constexpr unsigned step_decisions = 512;
constexpr ByteCount step_bytes = 64 * kib;

/// The options, bound to the format of one stream.
struct Binding {
    const Field* key = nullptr;
    const Field* index = nullptr;
    const Field* period = nullptr;
    std::vector<const Field*> per;
    ByteCount payload_offset = 0;
    /// A recording may be replayed with another format than the one that was checked.
    bool usable = false;
};

class Assembler final : public Collector {
public:
    Assembler(const DeviceContext& context, CollectorHost& host)
        : options_(context.options),
          host_(host),
          plan_(options_, context.upstream),
          step_(options_["step"].as_count()),
          shared_{host, plan_.parts(), plan_.last_key(), options_["timeout"].as_duration()},
          assembled_(host.counter("assembled", "Images that were sent with all their parts.")),
          incomplete_(host.counter("incomplete", "Images that were sent with parts missing.")),
          cut_short_(host.counter("cut_short", "Incomplete images that were sent early, to make room.")) {}

    void add(const Kept& frame, bool /*restored*/) override {
        // There was room after all, and this packet may cause the oldest to be let go.
        oldest_ = nullptr;
        const Binding& binding = binding_of(frame);
        const std::byte* header = frame.bytes().data();
        const std::optional<ByteView> payload = plan_.payload(frame.bytes(), binding.payload_offset);
        const std::uint64_t index = binding.usable ? binding.index->read(header) : 0;
        if (!binding.usable || !payload || index % step_ != 0 || index / step_ >= plan_.parts()) {
            host_.release(frame, Use::malformed);
            return;
        }
        const ImagePart part{.frame = &frame,
                             .payload = *payload,
                             .period = binding.period != nullptr ? binding.period->read(header) : 0,
                             .index = static_cast<std::uint32_t>(index / step_)};
        Entry& entry = entry_of(frame);
        if (entry.second.group.add(binding.key->read(header) & plan_.last_key(), part)) {
            reschedule(entry);
        }
    }

    bool step(Instant time) override {
        const ByteCount enough = bytes_sent_ + step_bytes;
        unsigned made = 0;
        while (made < step_decisions && bytes_sent_ < enough && decide(time)) {
            ++made;
        }
        return made != 0;
    }

    Instant deadline() const override { return schedule_.empty() ? never : schedule_.begin()->due; }
    void evict(const Kept& oldest) override { oldest_ = &oldest; }
    void flush() override { flushed_ = true; }

    void save(Packer& state) const override {
        state.put(groups_.size());
        for (const auto& [id, slot] : groups_) {
            for (const std::uint64_t value : values_of(id)) {
                state.put(value);
            }
            slot.group.save(state);
        }
    }

    void restore(Unpacker& state) override {
        for (auto left = state.get<std::size_t>(); left > 0; --left) {
            GroupId id{};
            std::generate_n(id.begin(), plan_.per().size(), [&] { return state.get<std::uint64_t>(); });
            groups_.try_emplace(id, shared_).first->second.group.restore(state);
        }
    }

private:
    using GroupId = std::array<std::uint64_t, max_source_fields>;

    struct Slot {
        explicit Slot(GroupContext& context) : group(context) {}

        Group group;
        /// As it stands in the schedule, which has no entry for `never`.
        Instant due = never;
    };
    using Entry = std::pair<const GroupId, Slot>;

    struct Turn {
        Instant due;
        Entry* entry;

        bool operator<(const Turn& other) const {
            return due != other.due ? due < other.due : entry->first < other.entry->first;
        }
    };

    std::span<const std::uint64_t> values_of(const GroupId& id) const {
        return std::span(id).first(plan_.per().size());
    }

    const Binding& binding_of(const Kept& frame) {
        if (frame.stream >= bindings_.size()) {
            bindings_.resize(frame.stream + 1U);
        }
        std::optional<Binding>& binding = bindings_[frame.stream];
        if (!binding) {
            binding = bind(host_.stream_of(frame).format);
        }
        return *binding;
    }

    Binding bind(const Format& format) const {
        Binding binding{.key = format.field(options_["key"].as_text()),
                        .index = format.field(options_["index"].as_text()),
                        .payload_offset = plan_.payload_offset(format)};
        const std::optional<Sequence>& sequence = format.layout().sequence;
        if (sequence && sequence->restarts_with) {
            binding.period = &*sequence->restarts_with;
        }
        binding.usable = binding.key != nullptr && binding.index != nullptr;
        for (const std::string& name : plan_.per()) {
            binding.usable &= binding.per.emplace_back(format.field(name)) != nullptr;
        }
        return binding;
    }

    Entry& entry_of(const Kept& frame) {
        GroupId id{};
        std::ranges::transform(binding_of(frame).per, id.begin(),
                               [&](const Field* field) { return field->read(frame.bytes().data()); });
        if (latest_ == nullptr || latest_->first != id) {
            if (groups_.size() > most_groups_) {
                std::erase_if(groups_, [](const Entry& entry) { return entry.second.due == never; });
                most_groups_ = std::max(usual_groups, 2 * groups_.size());
            }
            latest_ = &*groups_.try_emplace(id, shared_).first;
        }
        return *latest_;
    }

    void reschedule(Entry& entry) {
        const Instant due = entry.second.group.due();
        const Instant before = std::exchange(entry.second.due, due);
        if (due == before) {
            return;
        }
        if (before != never) {
            spare_turns_.push_back(schedule_.extract({before, &entry}));
        }
        if (due != never && spare_turns_.empty()) {
            schedule_.insert({due, &entry});
        } else if (due != never) {
            spare_turns_.back().value() = {due, &entry};
            schedule_.insert(std::move(spare_turns_.back()));
            spare_turns_.pop_back();
        }
    }

    bool decide(Instant time) {
        if (oldest_ == nullptr && (schedule_.empty() || (!flushed_ && deadline() > time))) {
            return false;
        }
        Entry& entry = oldest_ != nullptr ? entry_of(*oldest_) : *schedule_.begin()->entry;
        if (Image* image = entry.second.group.decide(flushed_ ? never : time, oldest_)) {
            if (!send(entry.first, *image)) {
                // By the time that there is room for it, the buffer may not be full any more.
                oldest_ = nullptr;
                return false;
            }
            entry.second.group.sent(*image);
        }
        oldest_ = nullptr;
        reschedule(entry);
        return true;
    }

    bool send(const GroupId& id, Image& image) {
        WallTime arrival = 0;
        for (const ImagePart& part : image.parts) {
            arrival = std::max(arrival, part.frame->arrival);
        }
        const ByteSpan frame = host_.emit(plan_.length(image.parts), arrival);
        if (frame.empty()) {
            return false;
        }
        if (!std::ranges::is_sorted(image.parts, {}, &ImagePart::index)) {
            std::ranges::sort(image.parts, {}, &ImagePart::index);
        }
        const Kept& lowest = *image.parts.front().frame;
        const Timestamp* stamp = host_.stream_of(lowest).format.time();
        const Ticks time = stamp != nullptr ? stamp->ticks.read(lowest.bytes().data()) : 0;
        plan_.write(frame, static_cast<std::uint64_t>(image.position) & plan_.last_key(),
                    static_cast<std::uint64_t>(time), values_of(id), image.parts);
        for (const ImagePart& part : image.parts) {
            host_.release(*part.frame, Use::combined);
        }
        bytes_sent_ += frame.size();
        const bool complete = image.parts.size() == plan_.parts();
        ++(complete ? assembled_ : incomplete_);
        cut_short_ += !complete && oldest_ != nullptr ? 1 : 0;
        return true;
    }

    const Value& options_;
    CollectorHost& host_;
    ImagePlan plan_;
    std::uint64_t step_;
    GroupContext shared_;
    std::uint64_t& assembled_;
    std::uint64_t& incomplete_;
    std::uint64_t& cut_short_;

    std::vector<std::optional<Binding>> bindings_;
    std::map<GroupId, Slot> groups_;
    std::size_t most_groups_ = usual_groups;
    Entry* latest_ = nullptr;
    std::set<Turn> schedule_;
    std::vector<std::set<Turn>::node_type> spare_turns_;
    /// Set from evict() to the next step.
    const Kept* oldest_ = nullptr;
    ByteCount bytes_sent_ = 0;
    bool flushed_ = false;
};

Schema assembler_schema() {
    constexpr auto longest_timeout = static_cast<std::uint64_t>(Duration(24h).count());
    return {
        {.name = "key", .help = "The field that all packets of one image agree in.", .required = true},
        {.name = "index", .help = "The field that gives a packet's place in its image.", .required = true},
        {.name = "step",
         .kind = OptionKind::count,
         .help = "What `index` adds from one part to the next.",
         .fallback = "1",
         .least = 1},
        {.name = "parts",
         .kind = OptionKind::count,
         .help = "The packets in a complete image.",
         .required = true,
         .least = 1,
         .most = 65536},
        {.name = "timeout",
         .kind = OptionKind::duration,
         .help = "How long an image waits for its other parts after the first has come.",
         .fallback = "1 s",
         .least = 1000,
         .most = longest_timeout},
        {.name = "per",
         .help = "Fields that keep sources apart. By default the packets of all sources are joined.",
         .many = true},
        {.name = "payload",
         .kind = OptionKind::section,
         .help = "The bytes of each packet that go into the image.",
         .keys = {{.name = "offset",
                   .kind = OptionKind::size,
                   .help = "Where they start. By default after the format's header.",
                   .most = gib},
                  {.name = "size",
                   .kind = OptionKind::size,
                   .help = "How many they are. By default the rest of the packet.",
                   .least = 1,
                   .most = gib}}},
        {.name = "shape",
         .kind = OptionKind::count,
         .help = "The image's dimensions, slowest first. By default it is flat.",
         .many = true,
         .least = 1},
        {.name = "dtype", .help = "The type of a pixel, such as `uint16` or `>f4`. By default bytes."},
        collector_buffer_option(),
    };
}

}  // namespace

const DeviceType& assembler_type() {
    static const DeviceType type{
        .name = "assembler",
        .summary = "Joins packets into images or scans.",
        .schema = assembler_schema(),
        .make_collector = [](const DeviceContext& context, CollectorHost& host)
            -> std::unique_ptr<Collector> { return std::make_unique<Assembler>(context, host); },
        .product = [](const Value& options,
                      std::span<const Upstream> upstream) { return ImagePlan(options, upstream).product(); },
    };
    return type;
}

}  // namespace weir
