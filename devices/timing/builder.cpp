#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <memory_resource>

#include "core/text.h"
#include "devices/collector.h"
#include "devices/collector/frame_store.h"
#include "devices/device_types.h"
#include "devices/timing/slice_frame.h"

namespace weir {
namespace {

using Index = std::int64_t;

constexpr Index no_event = std::numeric_limits<Index>::min();
/// How many of the events that it has sent a builder remembers. Anything before them is late.
constexpr std::size_t remembered = 1024;
constexpr std::size_t longest_name = 255;

/// The start of an event. docs/builder.md describes the layout.
struct EventHead {
    std::array<char, 4> magic = {'W', 'E', 'V', 'T'};
    std::uint32_t length = 0;
    std::int64_t index = 0;
    std::int64_t width = 0;
    std::uint64_t start = 0;
    std::uint32_t slices = 0;
    std::uint32_t piece = 0;
    std::uint32_t missing = 0;
    std::uint32_t more = 0;
};
static_assert(sizeof(EventHead) == 48 && offsetof(EventHead, start) == 24 && offsetof(EventHead, more) == 44);

/// One for each slice follows the head.
struct EventRow {
    std::uint64_t stream;
    std::uint64_t number;
    std::uint32_t offset;
    std::uint32_t length;
    std::uint32_t node_offset;
    std::uint32_t node_length;
};
static_assert(sizeof(EventRow) == 32 && offsetof(EventRow, offset) == 16);

/// 0 if there is none.
Moment stated_width(const Value& options) {
    return options["width"].is_null() ? 0 : options["width"].as_duration().count();
}

/// No piece of a slice says that it is the last, so only a later slice shows that a source has given all.
class Builder final : public Collector {
public:
    Builder(const DeviceContext& context, CollectorHost& host)
        : host_(host),
          trouble_(context.trouble),
          wanted_(context.options["sources"].as_count()),
          timeout_(context.options["timeout"].as_duration()),
          max_size_(context.options["max_size"].as_size()),
          built_(host.counter("built", "Events that went out, complete or not.")),
          incomplete_(
              host.counter("incomplete", "Events that went out before every source had reached them.")) {
        saved_.width = stated_width(context.options);
        sources_.reserve(wanted_);
        sent_.reserve(remembered + 1);
    }

    void add(const Kept& frame, bool restored) override {
        const StreamInfo& stream = host_.stream_of(frame).info;
        const SliceHead head = frame.size < sizeof head ? SliceHead{} : load<SliceHead>(frame.bytes().data());
        if (head.magic != SliceHead{}.magic || head.length != frame.size || head.width <= 0) {
            refuse(frame, 0);
            return;
        }
        saved_.width = saved_.width == 0 ? head.width : saved_.width;
        if (head.width != saved_.width) {
            refuse(frame, head.width);
            return;
        }
        if (!restored) {
            advance(stream.id, frame.number, head.index);
            if (head.index <= saved_.forgotten || std::ranges::binary_search(sent_, head.index)) {
                blame_sources();
                host_.release(frame, Use::late);
                return;
            }
        }
        const Part part{std::string_view(stream.node).substr(0, longest_name), stream.id, &frame};
        Event& event = events_[head.index];
        event.insert(std::upper_bound(event.begin(), event.end(), part), part);
    }

    bool step(Instant time) override {
        if (saved_.sending == no_event) {
            if (events_.empty() || !(flushed_ || first_is_whole() || time >= deadline())) {
                return false;
            }
            close_first();
            return true;
        }
        return send_piece();
    }

    Instant deadline() const override {
        if (events_.empty()) {
            return never;
        }
        Instant touched{};
        for (const Part& part : events_.begin()->second) {
            touched = std::max(touched, part.frame->taken);
        }
        return touched + timeout_;
    }

    void evict(const Kept& /*oldest*/) override {
        if (saved_.sending == no_event) {
            close_first();
        }
    }

    void flush() override { flushed_ = true; }

    void save(Packer& state) const override {
        state.put(saved_);
        state.put_list(sources_);
        state.put_list(sent_);
    }

    void restore(Unpacker& state) override {
        saved_ = state.get<Saved>();
        sources_ = state.get_list<Source>();
        sent_ = state.get_list<Index>();
    }

private:
    struct Part {
        std::string_view node;
        std::uint64_t stream;
        const Kept* frame;

        bool operator<(const Part& other) const {
            return std::tie(node, stream, frame->number) <
                   std::tie(other.node, other.stream, other.frame->number);
        }
        ByteCount size() const { return sizeof(EventRow) + node.size() + frame->size; }
    };
    using Event = std::pmr::vector<Part>;

    /// A stream's newest slice. It is not the highest index, so that a wild timestamp does no lasting harm.
    struct Source {
        std::uint64_t stream;
        std::uint64_t number;
        Index index;
    };

    struct Saved {
        Moment width = 0;
        /// The highest index that has left `sent_`.
        Index forgotten = no_event;
        /// The highest index that went out because every source had passed it.
        Index passed = no_event;
        /// The event that is going out, and what its next piece says.
        Index sending = no_event;
        std::uint32_t piece = 0;
        std::uint32_t missing = 0;
        WallTime arrival = 0;
    };

    /// `width` is 0 for a frame that is no slice.
    void refuse(const Kept& frame, Moment width) {
        if (!std::exchange(complained_, true)) {
            const StreamInfo& stream = host_.stream_of(frame).info;
            const std::string what =
                width == 0 ? "they are not time slices"
                           : fmt::format("their width is {} ns, not {} ns", width, saved_.width);
            trouble_.set(fmt::format("it drops the frames of {} on node {}: {}", in_quotes(stream.device),
                                     in_quotes(stream.node), what));
        }
        host_.release(frame, Use::malformed);
    }

    void blame_sources() {
        if (sources_.size() > wanted_ && !std::exchange(complained_, true)) {
            trouble_.set(fmt::format("it drops slices as late, and has met {} sources where 'sources' is {}",
                                     sources_.size(), wanted_));
        }
    }

    void advance(std::uint64_t stream, std::uint64_t number, Index index) {
        const auto source = std::ranges::lower_bound(sources_, stream, {}, &Source::stream);
        if (source == sources_.end() || source->stream != stream) {
            sources_.insert(source, {stream, number, index});
        } else if (number > source->number) {
            *source = {stream, number, index};
        }
    }

    /// How many sources have given the first event all that they have for it; or with `begun`, at least some.
    std::size_t sources_done(bool begun) const {
        const auto& [index, event] = *events_.begin();
        std::size_t given = 0;
        for (std::size_t i = 0; i < event.size(); ++i) {
            given += i == 0 || event[i].stream != event[i - 1].stream ? 1 : 0;
        }
        // These slices were meant for a builder that is away. They come out of turn, so what else their
        // sources have given says nothing.
        if (index < saved_.passed) {
            return given;
        }
        const auto beyond = std::ranges::count_if(sources_, [first = index, begun](const Source& source) {
            return source.index > first || (begun && source.index == first);
        });
        return std::max(static_cast<std::size_t>(beyond), begun ? given : 0);
    }

    bool first_is_whole() const { return sources_done(false) >= wanted_; }

    void close_first() {
        const Index index = events_.begin()->first;
        saved_.missing = static_cast<std::uint32_t>(wanted_ - std::min(wanted_, sources_done(true)));
        if (first_is_whole()) {
            saved_.passed = std::max(saved_.passed, index);
        }
        saved_.sending = index;
        saved_.piece = 0;
        sent_.insert(std::ranges::upper_bound(sent_, index), index);
        if (sent_.size() > remembered) {
            saved_.forgotten = std::max(saved_.forgotten, sent_.front());
            sent_.erase(sent_.begin());
        }
        ++built_;
        incomplete_ += saved_.missing != 0 ? 1 : 0;
    }

    bool send_piece() {
        Event& event = events_.at(saved_.sending);
        ByteCount size = sizeof(EventHead);
        WallTime arrival = saved_.arrival;
        auto end = event.begin();
        for (; end != event.end() && (end == event.begin() || size + end->size() <= max_size_); ++end) {
            size += end->size();
            arrival = std::max(arrival, end->frame->arrival);
        }
        const ByteSpan room = host_.emit(size, arrival);
        if (room.empty()) {
            return false;
        }
        const std::span<const Part> parts(event.begin(), end);
        write(room, parts, end != event.end());
        for (const Part& part : parts) {
            host_.release(*part.frame, Use::combined);
        }
        saved_.arrival = arrival;
        ++saved_.piece;
        event.erase(event.begin(), end);
        if (event.empty()) {
            events_.erase(std::exchange(saved_.sending, no_event));
        }
        return true;
    }

    void write(ByteSpan out, std::span<const Part> parts, bool more) const {
        store(out.data(), EventHead{.length = static_cast<std::uint32_t>(out.size()),
                                    .index = saved_.sending,
                                    .width = saved_.width,
                                    .start = static_cast<std::uint64_t>(saved_.sending) *
                                             static_cast<std::uint64_t>(saved_.width),
                                    .slices = static_cast<std::uint32_t>(parts.size()),
                                    .piece = saved_.piece,
                                    .missing = saved_.missing,
                                    .more = more ? 1U : 0U});
        std::byte* row = out.data() + sizeof(EventHead);
        auto offset = static_cast<std::uint32_t>(sizeof(EventHead) + parts.size() * sizeof(EventRow));
        for (const auto& [node, stream, frame] : parts) {
            const auto letters = static_cast<std::uint32_t>(node.size());
            store(row, EventRow{stream, frame->number, offset + letters, frame->size, offset, letters});
            std::memcpy(out.data() + offset, node.data(), letters);
            std::memcpy(out.data() + offset + letters, frame->bytes().data(), frame->size);
            row += sizeof(EventRow);
            offset += letters + frame->size;
        }
    }

    CollectorHost& host_;
    SharedText& trouble_;
    std::size_t wanted_;
    Duration timeout_;
    ByteCount max_size_;
    std::uint64_t& built_;
    std::uint64_t& incomplete_;

    Saved saved_;
    /// Both are sorted: by stream, and by index.
    std::vector<Source> sources_;
    std::vector<Index> sent_;

    std::pmr::unsynchronized_pool_resource nodes_;
    std::pmr::map<Index, Event> events_{&nodes_};
    bool flushed_ = false;
    bool complained_ = false;
};

void check(const Value& options, std::span<const Upstream> upstream) {
    auto width = static_cast<std::uint64_t>(stated_width(options));
    for (const Upstream& source : upstream) {
        // What comes from another node has a format without fields until it is here.
        if (source.format.time() == nullptr && source.format.fields().empty()) {
            continue;
        }
        const Value& format = source.format.description();
        if (format["slice"].is_null()) {
            options.fail(
                fmt::format("a builder joins time slices, and {} sends none: put a slicer in between",
                            in_quotes(source.device)));
        }
        const std::uint64_t own = format["time"]["factor"].as_count();
        if (width != 0 && own != width) {
            options.fail(
                fmt::format("a builder needs slices of one width, and those of {} have {} ns, not {} ns",
                            in_quotes(source.device), own, width));
        }
        width = own;
    }
}

Product product(const Value& options, std::span<const Upstream> upstream) {
    ByteCount longest = options["max_size"].as_size();
    for (const Upstream& source : upstream) {
        longest = std::max(longest, sizeof(EventHead) + sizeof(EventRow) + longest_name + source.slot_size);
    }
    Value description = parse_json(R"({
        "byte_order": "little", "header": 48, "magic": {"offset": 0, "text": "WEVT"},
        "length": {"offset": 4, "size": 4}, "time": {"offset": 24, "size": 8, "rate": 1000000000},
        "fields": {"index": {"offset": 8, "size": 8}, "width": {"offset": 16, "size": 8},
                   "slices": {"offset": 32, "size": 4}, "piece": {"offset": 36, "size": 4},
                   "missing": {"offset": 40, "size": 4}, "more": {"offset": 44, "size": 4}}})");
    description.set("max_length", std::min(longest, gib));
    return {.kind = Product::Kind::derived,
            .format = Format::parse(description),
            .longest = longest,
            .holds = options["max_size"].as_size()};
}

}  // namespace

const DeviceType& builder_type() {
    static const DeviceType type{
        .name = "builder",
        .summary = "Joins the time slices that have one index into an event, which is one frame.",
        .schema =
            {
                {.name = "sources",
                 .kind = OptionKind::count,
                 .help = "How many slicers send to it.",
                 .required = true,
                 .least = 1,
                 .most = StreamTable::max_streams},
                {.name = "timeout",
                 .kind = OptionKind::duration,
                 .help = "How long after its latest slice an event waits for a source that is silent.",
                 .fallback = "5 s",
                 .least = 1,
                 .most = longest_span.count()},
                {.name = "width",
                 .kind = OptionKind::duration,
                 .help = "Slices of another width are refused. Without it, the first slice decides.",
                 .least = 1,
                 .most = longest_span.count()},
                {.name = "max_size",
                 .kind = OptionKind::size,
                 .help = "An event that is larger goes out in pieces.",
                 .fallback = "8 MiB",
                 .least = 128,
                 .most = gib},
                collector_buffer_option(),
            },
        .check = check,
        .make_collector = [](const DeviceContext& context, CollectorHost& host)
            -> std::unique_ptr<Collector> { return std::make_unique<Builder>(context, host); },
        .product = product,
    };
    return type;
}

}  // namespace weir
