#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>

#include "core/containers.h"
#include "core/text.h"
#include "devices/device_types.h"
#include "devices/stages/readouts.h"
#include "format/context.h"
#include "runtime/hit_counter.h"
#include "runtime/holding/frame_order.h"

namespace weir::devices {
namespace {

/// The input that is decoded at once, so that its rows are still in the cache when they are sent.
constexpr ByteCount decoded_at_once = 256 * kib;
/// A table frame is longer than this only if it has a single row. A few of them fill a slot with little
/// waste.
constexpr ByteCount usual_table_frame = 256 * kib;
/// The log names the step at which a frame failed no more often than this.
constexpr Duration undecoded_log_interval = 10s;

/// Turns frames into table frames. It decodes a group of one stream's frames, sends their rows, and only then
/// releases the frames and saves the stream's new state. A successor therefore decodes the same group from
/// the same state, and leaves out the rows that have been sent.
///
/// A group is whatever has arrived, up to a limit. So no frame waits for others, and a backlog makes the
/// table frames larger.
class Decode final : public runtime::HoldingStage {
public:
    Decode(const runtime::DeviceContext& context, runtime::HoldingHost& host, ByteCount longest)
        : host_(host),
          readouts_(distinct_readouts(context.upstream)),
          longest_(longest),
          decoded_(host.counter("decoded", "Hits that were decoded.")),
          undecoded_(host.counter("undecoded", "Frames that do not fit the format's layout.")),
          undecoded_bytes_(host.counter("undecoded_bytes", "The bytes of those frames.")),
          oversized_(host.counter("oversized_rows", "Rows that are longer than `max_size`.")),
          order_(context, host, {.grace = context.options["timeout"].as_duration()},
                 [this](const runtime::HeldFrame& frame, bool again) { take_in_order(frame, again); }) {
        // The layouts are compiled now, when no heartbeat is due yet. The process keeps the machine code for
        // all its streams and runs.
        for (const runtime::Upstream* readout : readouts_) {
            const format::Decoder compiled(readout->format);
        }
    }

    void add(const runtime::HeldFrame& frame, bool restored) override {
        ++stream_of(frame).held;
        order_.add(frame, restored);
    }

    void add_note(const runtime::HeldStream& from, const transport::Batch& note) override {
        std::optional<format::Context> context =
            note.is_unframed() ? std::nullopt : format::decode_context(note.note());
        if (!context) {
            return;
        }
        if (Stream& stream = stream_of(from); stream.decoder) {
            // The floor counts a frame as complete while it still waits here.
            stream.decoder->add_context(std::move(*context), stream.held == 0 ? note.floor() : 0);
            stream.decoder->save(stream.saved);
        }
    }

    bool step(Instant time) override {
        // A successor gets the frames in the order of their arrival, and all before its first step.
        std::ranges::sort(restored_, {}, &runtime::HeldFrame::moment);
        for (const runtime::HeldFrame* frame : std::exchange(restored_, {})) {
            enqueue(*frame);
        }
        if (current_ == nullptr) {
            order_.step(flushed_ ? never : time);
            if (!begin_group()) {
                return false;
            }
        }
        if (!send_rows()) {
            return false;
        }
        end_group();
        return true;
    }

    Instant deadline() const override { return order_.deadline(); }
    void evict(const runtime::HeldFrame& /*oldest*/) override { order_.step(never); }
    void flush() override { flushed_ = true; }

    void save(Packer& state) const override {
        order_.save(state);
        state.put(turns_given_);
        state.put(group_);
        state.put(streams_.size());
        for (const auto& [id, stream] : streams_) {
            state.put(id);
            state.put_list(stream.saved);
        }
    }

    void restore(Unpacker& state) override {
        order_.restore(state);
        turns_given_ = state.get<std::int64_t>();
        group_ = state.get<Group>();
        for (auto left = state.get<std::size_t>(); left != 0; --left) {
            Stream& stream = streams_[state.get<std::uint64_t>()];
            stream.saved = state.get_list<std::byte>();
        }
    }

private:
    struct Stream {
        /// Null until this process has seen the stream.
        const runtime::HeldStream* source = nullptr;
        /// Nothing if the stream's format gives other tables than the stage sends.
        std::optional<format::StreamDecoder> decoder;
        std::uint16_t readout = 0;
        /// The decoder as it was before the first frame of `queue`.
        std::vector<std::byte> saved;
        /// The frames in the order in which they are decoded. HeldFrame::moment keeps it for a successor.
        Queue<const runtime::HeldFrame*> queue;
        /// The frames in `queue`, and those that still wait for earlier ones.
        std::size_t held = 0;
        /// Whether it is in `ready_`.
        bool is_ready = false;
        Instant next_log{};
    };

    /// The first `frames` of a stream's queue are decoded and counted. Their tables before `table` have been
    /// sent, and so have the first `rows` rows of that one.
    struct Group {
        std::uint64_t stream = 0;
        std::uint64_t frames = 0;
        std::uint64_t table = 0;
        std::uint64_t rows = 0;
    };

    Stream& stream_of(const runtime::HeldStream& source) {
        Stream& stream = streams_[source.info.id];
        if (stream.source == nullptr) {
            stream.source = &source;
            stream.readout = static_cast<std::uint16_t>(readout_of(readouts_, source));
            if (source.format.tables() == readouts_.front()->format.tables()) {
                stream.decoder.emplace(source.format).restore(stream.saved);
            }
        }
        return stream;
    }

    Stream& stream_of(const runtime::HeldFrame& frame) {
        by_place_.resize(std::max<std::size_t>(by_place_.size(), frame.stream + 1U));
        Stream*& stream = by_place_[frame.stream];
        if (stream == nullptr) {
            stream = &stream_of(host_.stream_of(frame));
        }
        return *stream;
    }

    void make_ready(Stream& stream) {
        if (!std::exchange(stream.is_ready, true)) {
            ready_.push_back(&stream);
        }
    }

    void take_in_order(const runtime::HeldFrame& frame, bool again) {
        if (again) {
            restored_.push_back(&frame);
        } else {
            frame.moment = ++turns_given_;
            enqueue(frame);
        }
    }

    void enqueue(const runtime::HeldFrame& frame) {
        Stream& stream = stream_of(frame);
        stream.queue.push_back(&frame);
        make_ready(stream);
    }

    /// Decodes the next group, and returns whether there was one.
    bool begin_group() {
        if (group_.frames != 0) {
            current_ = &streams_.at(group_.stream);
            for (std::size_t done = 0; done < group_.frames && current_->decoder;) {
                done += decode_run(done, group_.frames);
            }
            return true;
        }
        for (; current_ == nullptr; ready_.pop_front()) {
            if (ready_.empty()) {
                return false;
            }
            ready_.front()->is_ready = false;
            current_ = ready_.front()->queue.empty() ? nullptr : ready_.front();
        }
        group_.stream = current_->source->info.id;
        ByteCount bytes = 0;
        for (; group_.frames < current_->queue.size() && bytes < decoded_at_once; ++group_.frames) {
            bytes += current_->queue[group_.frames]->size;
        }
        if (!current_->decoder) {
            count_undecoded({group_.frames, bytes, "its format gives other tables than the link's 'format'"});
            return true;
        }
        format::Decoder& decoder = current_->decoder->decoder();
        const format::Decoder::Undecoded before = decoder.undecoded();
        std::size_t done = 0;
        while (done < group_.frames && !has_many_rows(decoder)) {
            done += decode_run(done, group_.frames);
        }
        group_.frames = done;
        for (const format::Rows& rows : decoder.tables()) {
            decoded_ +=
                runtime::is_table_of_hits(rows.info(), current_->source->format.tables()) ? rows.size() : 0;
        }
        const format::Decoder::Undecoded& after = decoder.undecoded();
        count_undecoded({after.frames - before.frames, after.bytes - before.bytes, after.cause});
        return true;
    }

    static bool has_many_rows(format::Decoder& decoder) {
        return std::ranges::any_of(decoder.tables(), [](const format::Rows& rows) {
            return format::table_frame_size(rows.view(), rows.size()) > 16 * decoded_at_once;
        });
    }

    /// Decodes some frames of the queue from `start` on, which have consecutive numbers. Returns how many.
    std::size_t decode_run(std::size_t start, std::size_t end) {
        Queue<const runtime::HeldFrame*>& queue = current_->queue;
        const std::uint64_t first = queue[start]->number;
        run_.clear();
        for (std::size_t at = start; at < end && queue[at]->number == first + run_.size(); ++at) {
            run_.push_back(queue[at]->bytes());
        }
        return current_->decoder->decode(first, run_);
    }

    void count_undecoded(const format::Decoder::Undecoded& failed) {
        undecoded_ += failed.frames;
        undecoded_bytes_ += failed.bytes;
        if (failed.frames != 0 && now() >= current_->next_log) {
            current_->next_log = now() + undecoded_log_interval;
            host_.notice(fmt::format("cannot decode a frame of {}: {}. 'undecoded' counts such frames",
                                     in_quotes(current_->source->info.device), failed.cause));
        }
    }

    /// Returns false if the receivers have left no room for the rest of the group's rows.
    bool send_rows() {
        const std::span<format::Rows> tables =
            current_->decoder ? current_->decoder->decoder().tables() : std::span<format::Rows>();
        for (; group_.table < tables.size(); ++group_.table, group_.rows = 0) {
            unsent_ = tables[group_.table].view();
            unsent_.drop_front(group_.rows);
            while (unsent_.rows != 0) {
                const std::size_t rows = std::max<std::size_t>(
                    format::rows_that_fit(unsent_, std::min(usual_table_frame, longest_)), 1);
                if (!send_frame(rows)) {
                    return false;
                }
                unsent_.drop_front(rows);
                group_.rows += rows;
            }
        }
        return true;
    }

    bool send_frame(std::size_t rows) {
        const ByteCount size = format::table_frame_size(unsent_, rows);
        if (size > longest_) {
            if (++oversized_ == 1) {
                host_.notice(fmt::format("a row of {} takes {} bytes, and is dropped: raise 'max_size'",
                                         in_quotes(unsent_.info->name), size));
            }
            return true;
        }
        const ByteSpan room = host_.emit(size, current_->queue[group_.frames - 1]->arrival);
        if (!room.empty()) {
            format::write_table_frame(room,
                                      {.rows = static_cast<std::uint32_t>(rows),
                                       .table = static_cast<std::uint16_t>(group_.table),
                                       .readout = current_->readout},
                                      unsent_);
        }
        return !room.empty();
    }

    void end_group() {
        Stream& stream = *std::exchange(current_, nullptr);
        for (std::uint64_t left = std::exchange(group_, {}).frames; left != 0; --left) {
            host_.release(*stream.queue.front(), ReleaseReason::combined);
            stream.queue.pop_front();
            --stream.held;
        }
        if (stream.decoder) {
            std::ranges::for_each(stream.decoder->decoder().tables(), &format::Rows::clear);
            stream.decoder->save(stream.saved);
        }
        if (!stream.queue.empty()) {
            make_ready(stream);
        }
    }

    runtime::HoldingHost& host_;
    std::vector<const runtime::Upstream*> readouts_;
    ByteCount longest_;
    std::uint64_t& decoded_;
    std::uint64_t& undecoded_;
    std::uint64_t& undecoded_bytes_;
    std::uint64_t& oversized_;
    runtime::FrameOrder order_;

    /// By the stream's id.
    std::map<std::uint64_t, Stream> streams_;
    /// By HeldFrame::stream.
    std::vector<Stream*> by_place_;
    /// The streams that wait for their turn.
    Queue<Stream*> ready_;
    /// The frames that were in the predecessor's queues.
    std::vector<const runtime::HeldFrame*> restored_;
    std::int64_t turns_given_ = 0;
    Group group_;
    /// The stream of `group_`, once this process has decoded that.
    Stream* current_ = nullptr;
    std::vector<ByteView> run_;
    format::TableView unsent_;
    bool flushed_ = false;
};

/// The size of a frame with one row, whose lists are empty.
ByteCount single_row_frame(const format::TableInfo& table) {
    // The padding makes each of a column's arrays 8 bytes long.
    ByteCount size = sizeof(format::TableHead);
    for (const format::ColumnInfo& column : table.columns) {
        size += column.may_be_unknown ? 16 : 8;
    }
    return size;
}

ByteCount longest_table_frame(const Value& options, std::span<const runtime::Upstream> upstream) {
    if (!options["max_size"].is_null()) {
        return options["max_size"].as_size();
    }
    // A row's lists come from one frame, and unpacking at most doubles numbers of 4 bits or more.
    ByteCount longest = usual_table_frame;
    for (const runtime::Upstream& source : upstream) {
        const ByteCount frame = std::min(source.format.longest(), source.slot_size);
        for (const format::TableInfo& table : source.format.tables()) {
            const bool has_list = std::ranges::any_of(table.columns, &format::ColumnInfo::is_list);
            longest = std::max(longest, 2 * single_row_frame(table) + (has_list ? 2 * frame : 0));
        }
    }
    return std::min(longest, gib);
}

void check_decode(const Value& options, std::span<const runtime::Upstream> upstream) {
    for (const runtime::Upstream& source : upstream) {
        const std::string name = in_quotes(source.device);
        if (source.format.stored_tables() != nullptr) {
            options.fail(fmt::format("the frames of {} are tables already, and need no decode", name));
        }
        if (source.format.tables().empty()) {
            options.fail(fmt::format(
                "a decode needs a format with a 'layout' that has a 'row', and the format of {} has none{}",
                name, source.is_remote() ? ": give the link the senders' 'format'" : ""));
        }
        if (source.format.tables() != upstream.front().format.tables()) {
            options.fail(
                fmt::format("the formats of {} and {} give different tables: use one decode for each",
                            in_quotes(upstream.front().device), name));
        }
        for (const format::TableInfo& table : source.format.tables()) {
            if (const ByteCount least = single_row_frame(table);
                least > longest_table_frame(options, upstream)) {
                options["max_size"].fail(fmt::format("'max_size' is too small: one row of {} needs {} bytes",
                                                     in_quotes(table.name), least));
            }
        }
    }
}

runtime::Product decode_product(const Value& options, std::span<const runtime::Upstream> upstream) {
    format::TableSet set;
    for (const runtime::Upstream* readout : distinct_readouts(upstream)) {
        set.tables = readout->format.tables();
        set.readouts.push_back(readout->device);
    }
    return {.kind = runtime::Product::Kind::derived,
            .format = format::table_format(set),
            .longest = longest_table_frame(options, upstream)};
}

}  // namespace

const runtime::DeviceType& decode_type() {
    static const runtime::DeviceType type{
        .name = "decode",
        .summary = "Turns frames into tables of hits, as their format's `layout` says.",
        .kind = runtime::DeviceKind::holding_stage,
        .schema =
            {
                {.name = "timeout",
                 .kind = OptionKind::duration,
                 .help =
                     "How long a frame that has overtaken others, through `push` workers, waits for them.",
                 .fallback = "1 s",
                 .least = 1,
                 .most = Duration(1h).count()},
                {.name = "max_size",
                 .kind = OptionKind::size,
                 .help =
                     "The longest table frame. By default it holds a row with twice the longest input frame.",
                 .least = 1,
                 .most = gib},
                runtime::holding_buffer_option(),
            },
        .check = check_decode,
        .make_holding_stage = [](const runtime::DeviceContext& context,
                                 runtime::HoldingHost& host) -> std::unique_ptr<runtime::HoldingStage> {
            return std::make_unique<Decode>(context, host,
                                            longest_table_frame(context.options, context.upstream));
        },
        .product = decode_product,
    };
    return type;
}

}  // namespace weir::devices
