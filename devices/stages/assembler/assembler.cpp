#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <deque>
#include <set>

#include "core/checksums.h"
#include "core/source_counts.h"
#include "devices/device_types.h"
#include "devices/stages/assembler/group.h"
#include "format/layout.h"
#include "runtime/holding/frame_order.h"
#include "runtime/holding_stage.h"

namespace weir::devices {
namespace {

/// Called for two different packets that claim the same place in an image. If they come from two senders that
/// `options` does not separate, returns the message that fails the run, with the configuration to add.
/// Otherwise returns an empty string. `in_turns` means that the order of the packets shows two senders.
std::string describe_clash(const runtime::HoldingHost& host, const Value& options,
                           const runtime::HeldFrame& kept, const runtime::HeldFrame& other, bool in_turns) {
    const runtime::HeldStream& first = host.stream_of(kept);
    const runtime::HeldStream& second = host.stream_of(other);
    // Fields outside `source` may change from one acquisition to the next.
    const auto fields = second.format.fields();
    const std::size_t sources = second.format.source_names().size();
    std::vector<std::string> differing;
    for (std::size_t at = 0; at < fields.size() && (at < sources || (in_turns && differing.empty())); ++at) {
        const format::Field* own = first.format.field(fields[at].name);
        if (own != nullptr && own->read(kept.bytes().data()) != fields[at].field.read(other.bytes().data())) {
            differing.push_back(fields[at].name);
        }
    }
    const bool same_board = first.info.node == second.info.node && first.info.device == second.info.device;
    if (differing.empty() && same_board && !in_turns) {
        return {};
    }

    const auto value_of = [&](const char* option) {
        const std::string name = options[option].as_text();
        return fmt::format("{} {}", name, second.format.field(name)->read(other.bytes().data()));
    };
    const std::string fault = fmt::format("two senders both send {} of {}, so its images may mix them",
                                          value_of("index"), value_of("key"));
    if (differing.empty() && !same_board) {
        return fmt::format("{}: give '{}' of node '{}' and '{}' of node '{}' an assembler each", fault,
                           first.info.device, first.info.node, second.info.device, second.info.node);
    }
    if (differing.empty()) {
        return fault +
               ": name the field that tells them apart in the format's 'source', and in `per: [FIELD]`";
    }
    std::vector<std::string> per;
    for (const Value& name : options["per"].items()) {
        per.push_back(name.as_text());
    }
    per.insert(per.end(), differing.begin(), differing.end());
    return fmt::format("{}: keep them apart with `per: [{}]`", fault, fmt::join(per, ", "));
}

/// Idle groups are forgotten only beyond this number.
constexpr std::size_t usual_groups = 4096;
/// One step sends many small images. Otherwise the input would outrun the steps and fill the buffer.
constexpr unsigned step_decisions = 512;
constexpr ByteCount step_bytes = 64 * kib;

/// The options, bound to the format of one stream.
struct Binding {
    const format::Field* key = nullptr;
    const format::Field* index = nullptr;
    const format::Field* period = nullptr;
    std::vector<const format::Field*> per;
    const format::Format* format = nullptr;
    /// Where the mask is, if the packets are images themselves.
    ByteCount mask_offset = 0;
    ByteCount mask_size = 0;
    /// A recording may be replayed with another format than the one that was checked.
    bool usable = false;
};

class Assembler final : public runtime::HoldingStage {
public:
    Assembler(const runtime::DeviceContext& context, runtime::HoldingHost& host)
        : options_(context.options),
          host_(host),
          plan_(options_, context.upstream),
          step_(options_["step"].as_count()),
          first_(options_["first"].as_count()),
          shared_{host,
                  plan_.parts(),
                  plan_.last_key(),
                  options_["timeout"].as_duration(),
                  [this](const runtime::HeldFrame& frame) { return identify(frame); },
                  [this](const runtime::HeldFrame& kept, const runtime::HeldFrame& other, bool in_turns) {
                      report_clash(kept, other, in_turns);
                  },
                  [this](const runtime::HeldFrame& frame) { return sender_of(frame, binding_of(frame)); }},
          order_(context, host, {.grace = shared_.timeout, .learns_gaps = true},
                 std::bind_front(&Assembler::take, this)),
          assembled_(host.counter("assembled", "Images that were sent with all their parts.")),
          incomplete_(host.counter("incomplete", "Images that were sent with parts missing.")),
          cut_short_(host.counter("cut_short", "Incomplete images that were sent early, to make room.")) {}

    void add(const runtime::HeldFrame& frame, bool restored) override {
        // There was room after all, so cancel the eviction. This packet may also release the oldest one.
        oldest_ = nullptr;
        if (!restored) {
            take_restored();
        }
        order_.add(frame, restored);
    }

    bool step(Instant time) override {
        take_restored();
        if (order_.step(flushed_ || oldest_ != nullptr ? never : time)) {
            oldest_ = nullptr;
            return true;
        }
        const ByteCount enough = bytes_sent_ + step_bytes;
        unsigned made = 0;
        while (made < step_decisions && bytes_sent_ < enough && decide(time)) {
            ++made;
        }
        return made != 0;
    }

    Instant deadline() const override { return std::min(order_.deadline(), first_due()); }
    void evict(const runtime::HeldFrame& oldest) override { oldest_ = &oldest; }
    void flush() override { flushed_ = true; }

    void save(Packer& state) const override {
        order_.save(state);
        state.put(taken_);
        state.put(by_sender_);
        state.put(groups_.size());
        for (const auto& [id, slot] : groups_) {
            for (const std::uint64_t value : values_of(id)) {
                state.put(value);
            }
            state.put(id.back());
            slot.group.save(state);
        }
    }

    void restore(Unpacker& state) override {
        order_.restore(state);
        taken_ = state.get<std::int64_t>();
        clashed_ = by_sender_ = state.get<bool>();
        for (auto left = state.get<std::size_t>(); left > 0; --left) {
            GroupId id{};
            std::generate_n(id.begin(), plan_.per().size(), [&] { return state.get<std::uint64_t>(); });
            id.back() = state.get<std::uint64_t>();
            groups_.try_emplace(id, shared_).first->second.group.restore(state);
        }
    }

private:
    /// The `per` values. The last word identifies the sender, if senders are kept apart.
    using GroupId = std::array<std::uint64_t, max_source_fields + 1>;

    struct Slot {
        explicit Slot(GroupContext& context) : group(context) {}

        Group group;
        /// The group's time in the schedule, which has no entry for `never`.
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

    Instant first_due() const { return schedule_.empty() ? never : schedule_.begin()->due; }

    /// Takes a packet in its readout's order, which the groups need to tell where an acquisition begins.
    void take(const runtime::HeldFrame& frame, bool again) {
        if (again) {
            restored_.push_back(&frame);
        } else {
            frame.moment = ++taken_;
            place_or_regroup(frame);
        }
    }

    void place_or_regroup(const runtime::HeldFrame& frame) {
        place(frame);
        if (clashed_ && !by_sender_) {
            regroup_by_sender();
        }
    }

    /// Takes the packets that a predecessor had taken, in the same order. HeldFrame::moment records it.
    void take_restored() {
        if (!restored_.empty()) {
            std::ranges::stable_sort(restored_, {}, &runtime::HeldFrame::moment);
            for (const runtime::HeldFrame* frame : std::exchange(restored_, {})) {
                place_or_regroup(*frame);
            }
        }
    }

    void place(const runtime::HeldFrame& frame) {
        const Binding& binding = binding_of(frame);
        const std::byte* header = frame.bytes().data();
        const std::optional<ByteView> payload = plan_.payload(frame.bytes(), *binding.format);
        if (!binding.usable || !payload) {
            host_.release(frame, ReleaseReason::malformed);
            return;
        }
        const std::uint64_t index = binding.index->read(header);
        if (index < first_ || (index - first_) % step_ != 0 || (index - first_) / step_ >= plan_.parts()) {
            report_index(index);
            host_.release(frame, ReleaseReason::malformed);
            return;
        }
        const ImagePart part{.frame = &frame,
                             .payload = *payload,
                             .period = binding.period != nullptr ? binding.period->read(header) : 0,
                             .index = static_cast<std::uint32_t>((index - first_) / step_),
                             .has_holes = binding.mask_size != 0 && has_holes(frame, binding)};
        Entry& entry = entry_of(frame);
        if (entry.second.group.add(binding.key->read(header) & plan_.last_key(), part)) {
            reschedule(entry);
        }
    }

    /// Gives each sender its own groups from now on. The run has failed, but its images can still be right.
    void regroup_by_sender() {
        std::vector<const runtime::HeldFrame*> packets;
        for (const auto& [id, slot] : groups_) {
            slot.group.list_packets(packets);
        }
        std::ranges::sort(packets, {}, [](const runtime::HeldFrame* frame) {
            return std::pair(frame->stream, frame->number);
        });
        schedule_.clear();
        groups_.clear();
        latest_ = nullptr;
        by_sender_ = true;
        for (const runtime::HeldFrame* frame : packets) {
            place(*frame);
        }
    }

    const Binding& binding_of(const runtime::HeldFrame& frame) {
        if (frame.stream >= bindings_.size()) {
            bindings_.resize(frame.stream + 1U);
        }
        std::optional<Binding>& binding = bindings_[frame.stream];
        if (!binding) {
            binding = bind(host_.stream_of(frame).format);
        }
        return *binding;
    }

    Binding bind(const format::Format& format) const {
        Binding binding{.key = format.field(options_["key"].as_text()),
                        .index = format.field(options_["index"].as_text()),
                        .format = &format};
        if (const Value& image = format.description()["image"]; !image.is_null()) {
            binding.mask_offset = image["mask_offset"].as_size();
            binding.mask_size = (image["parts"].as_count() + 7) / 8;
        }
        const std::optional<format::Sequence>& sequence = format.layout().sequence;
        if (sequence && sequence->is_in_every_frame() && sequence->restarts_with) {
            binding.period = &*sequence->restarts_with;
        }
        binding.usable = binding.key != nullptr && binding.index != nullptr;
        for (const std::string& name : plan_.per()) {
            binding.usable &= binding.per.emplace_back(format.field(name)) != nullptr;
        }
        return binding;
    }

    static std::uint64_t sender_of(const runtime::HeldFrame& frame, const Binding& binding) {
        std::uint64_t sender = frame.stream;
        const format::Format& format = *binding.format;
        for (const format::NamedField& source : format.fields().first(format.source_names().size())) {
            if (&source.field != binding.index && &source.field != binding.key) {
                sender = mix(sender, source.field.read(frame.bytes().data()));
            }
        }
        return sender;
    }

    static bool has_holes(const runtime::HeldFrame& frame, const Binding& binding) {
        return frame.size < binding.mask_offset + binding.mask_size ||
               std::ranges::any_of(frame.bytes().subspan(binding.mask_offset, binding.mask_size),
                                   [](std::byte bits) { return bits != std::byte{0}; });
    }

    std::optional<std::uint64_t> identify(const runtime::HeldFrame& frame) {
        const Binding& binding = binding_of(frame);
        if (!binding.usable || frame.size < binding.format->header()) {
            return std::nullopt;
        }
        const std::byte* header = frame.bytes().data();
        std::uint64_t identity = mix(mix(0, binding.key->read(header)), binding.index->read(header));
        for (const format::Field* field : binding.per) {
            identity = mix(identity, field->read(header));
        }
        return by_sender_ ? mix(identity, sender_of(frame, binding)) : identity;
    }

    void report_clash(const runtime::HeldFrame& kept, const runtime::HeldFrame& other, bool in_turns) {
        const std::string cause = clashed_ ? "" : describe_clash(host_, options_, kept, other, in_turns);
        if (!cause.empty()) {
            clashed_ = true;
            host_.fail_run(cause);
        }
    }

    void report_index(std::uint64_t index) {
        if (!std::exchange(reported_index_, true)) {
            host_.notice(fmt::format(
                "{} {} is no part of an image, which has {} to {}: check 'first', 'step' and 'parts'",
                options_["index"].as_text(), index, first_, first_ + (plan_.parts() - 1) * step_));
        }
    }

    Entry& entry_of(const runtime::HeldFrame& frame) {
        GroupId id{};
        std::ranges::transform(binding_of(frame).per, id.begin(),
                               [&](const format::Field* field) { return field->read(frame.bytes().data()); });
        id.back() = by_sender_ ? sender_of(frame, binding_of(frame)) : 0;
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
        if (oldest_ == nullptr && (schedule_.empty() || (!flushed_ && first_due() > time))) {
            return false;
        }
        Entry& entry = oldest_ != nullptr ? entry_of(*oldest_) : *schedule_.begin()->entry;
        if (Image* image = entry.second.group.decide(flushed_ ? never : time, oldest_)) {
            // The parts that the image lacks may be waiting behind a gap.
            if (image->parts.size() != plan_.parts() && order_.deadline() != never) {
                reschedule(entry);
                return order_.step(never);
            }
            if (!send(entry.first, *image)) {
                // Cancel the eviction: by the time the output has room, the buffer may no longer be full.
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
        const runtime::HeldFrame& lowest = *image.parts.front().frame;
        const format::Timestamp* stamp = host_.stream_of(lowest).format.time();
        const format::Ticks time = stamp != nullptr ? stamp->ticks.read(lowest.bytes().data()) : 0;
        const bool complete =
            plan_.write(frame, static_cast<std::uint64_t>(image.position) & plan_.last_key(),
                        static_cast<std::uint64_t>(time), values_of(id), image.parts);
        for (const ImagePart& part : image.parts) {
            host_.release(*part.frame, ReleaseReason::combined);
        }
        bytes_sent_ += frame.size();
        ++(complete ? assembled_ : incomplete_);
        cut_short_ += image.parts.size() != plan_.parts() && oldest_ != nullptr ? 1 : 0;
        return true;
    }

    const Value& options_;
    runtime::HoldingHost& host_;
    ImagePlan plan_;
    std::uint64_t step_;
    std::uint64_t first_;
    GroupContext shared_;
    runtime::FrameOrder order_;
    std::uint64_t& assembled_;
    std::uint64_t& incomplete_;
    std::uint64_t& cut_short_;

    /// A deque, since identify() may add one while add() uses another.
    std::deque<std::optional<Binding>> bindings_;
    std::map<GroupId, Slot> groups_;
    std::size_t most_groups_ = usual_groups;
    Entry* latest_ = nullptr;
    std::set<Turn> schedule_;
    std::vector<std::set<Turn>::node_type> spare_turns_;
    /// Set from evict() to the next step.
    const runtime::HeldFrame* oldest_ = nullptr;
    std::vector<const runtime::HeldFrame*> restored_;
    std::int64_t taken_ = 0;
    ByteCount bytes_sent_ = 0;
    bool flushed_ = false;
    /// Whether two senders have claimed the same part, and whether the groups have been split as a result.
    bool clashed_ = false;
    bool by_sender_ = false;
    bool reported_index_ = false;
};

Schema assembler_schema() {
    constexpr auto longest_timeout = static_cast<std::uint64_t>(Duration(24h).count());
    return {
        {.name = "key", .help = "The field that all packets of one image agree in.", .required = true},
        {.name = "index", .help = "The field that gives a packet's place in its image.", .required = true},
        {.name = "first",
         .kind = OptionKind::count,
         .help = "The `index` of an image's first part.",
         .fallback = "0"},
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
        runtime::holding_buffer_option(),
    };
}

}  // namespace

const runtime::DeviceType& assembler_type() {
    static const runtime::DeviceType type{
        .name = "assembler",
        .summary = "Joins packets into images or scans.",
        .kind = runtime::DeviceKind::holding_stage,
        .schema = assembler_schema(),
        .make_holding_stage = [](const runtime::DeviceContext& context, runtime::HoldingHost& host)
            -> std::unique_ptr<runtime::HoldingStage> { return std::make_unique<Assembler>(context, host); },
        .product =
            [](const Value& options, std::span<const runtime::Upstream> upstream) {
                return ImagePlan(options, upstream).product();
            },
    };
    return type;
}

}  // namespace weir::devices
