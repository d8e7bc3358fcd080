#include <algorithm>

#include "core/error.h"
#include "devices/device_types.h"
#include "devices/sinks/recorder/write_thread.h"
#include "format/unframed.h"
#include "recording/paths.h"

namespace weir::devices {
namespace {

constexpr std::size_t buffer_count = 4;
/// A buffer is handed over at this size. It has as much room again for the batch that fills it.
constexpr std::size_t buffer_size = 4 * mib;
/// Bounds a buffer's lists, which fill first when each batch is one small frame.
constexpr std::size_t buffer_batches = 16384;
/// The longest that a frame waits for a buffer to fill.
constexpr Duration linger = 100ms;
/// No unframed note is overtaken by this many, as that is 16 times what a sender can have open.
constexpr std::uint64_t most_notes_late = 1U << 18U;

/// The node's other recorders that begin their run in `directory`.
std::vector<std::string> recorders_in(const std::string& directory, const runtime::DeviceContext& context) {
    std::vector<std::string> names;
    for (const runtime::ConfiguredDevice& device : context.devices) {
        if (device.type == &recorder_type() && device.name != context.name &&
            recording::run_directory((*device.options)["directory"].items().front().as_text(), context.run) ==
                directory) {
            names.emplace_back(device.name);
        }
    }
    return names;
}

RecorderSettings read_settings(const runtime::DeviceContext& context) {
    const Value& rotate = context.options["rotate"];
    RecorderSettings settings{.origin = {context.node, context.name, context.run, context.configuration},
                              .rotate_size = rotate["size"].as_size(),
                              .rotate_age = rotate["age"].is_null() ? 0ns : rotate["age"].as_duration(),
                              .sync = context.options["sync"].as_duration()};
    for (const Value& directory : context.options["directory"].items()) {
        settings.directories.push_back(recording::run_directory(directory.as_text(), context.run));
        settings.beside.push_back(recorders_in(settings.directories.back(), context));
    }
    return settings;
}

std::vector<WriteBuffer> make_buffers(const FileSeries& series) {
    // Files are cut between chunks, so small files need small chunks.
    const std::size_t chunk_size =
        std::min<ByteCount>(series.settings().rotate_size / 8, recording::usual_chunk_size);
    std::vector<WriteBuffer> buffers;
    for (std::size_t i = 0; i < buffer_count; ++i) {
        WriteBuffer& buffer = buffers.emplace_back(
            WriteBuffer{recording::ChunkBuffer(series.tag(), 2 * buffer_size, chunk_size)});
        buffer.entries.reserve(buffer_batches + transport::max_handle_frames);
        buffer.receipts.reserve(buffer_batches);
    }
    return buffers;
}

/// Copies batches into buffers, and completes them when the writing thread has committed them.
class Recorder final : public runtime::Sink {
public:
    Recorder(const runtime::DeviceContext& context, runtime::SinkHost& host)
        : host_(host),
          duplicates_(context.counters.get("duplicates", "Resent frames that were not stored again")),
          series_(read_settings(context), context.memory, context.counters),
          held_(series_.held()),
          buffers_(make_buffers(series_)),
          writer_(series_, buffers_, context, host.has_stand_in()) {
        fresh_.reserve(transport::max_handle_frames);
        host_.set_held(held_.count());
    }

    bool ready() const override { return writer_.submitted() - completed_ < buffers_.size(); }

    // Death before the buffer is committed: nothing of it has completed, so all of it comes again.
    void take(const transport::Batch& batch, transport::Receipt receipt) override {
        WriteBuffer& buffer = filling();
        if (std::find(described_.begin(), described_.end(), batch.stream().id) == described_.end()) {
            described_.push_back(batch.stream().id);
            buffer.builder.add_stream(batch.stream());
        }
        if (batch.is_unframed()) {
            add_unframed(buffer, batch);
        } else if (batch.is_note()) {
            buffer.builder.add_note(batch);
        } else if (batch.is_packed()) {
            add_packed(buffer, batch);
        } else {
            add_fresh_frames(buffer, batch);
        }
        buffer.receipts.push_back(
            {receipt, {batch.stream().id, batch.branch(), batch.floor(), batch.first(), batch.size()}});
        if (due_ == never) {
            due_ = now() + linger;
        }
        if (buffer.builder.size() >= buffer_size ||
            std::max(buffer.receipts.size(), buffer.entries.size()) >= buffer_batches) {
            submit();
        }
    }

    bool poll(Instant time, bool hurry) override {
        bool worked = writer_.announce(host_);
        const std::uint64_t written = writer_.written();
        // Read after `written`, so that it covers all that completes below.
        host_.set_held(writer_.held());
        for (; completed_ < written; ++completed_) {
            complete(buffers_[completed_ % buffers_.size()]);
            worked = true;
        }
        if (std::optional<runtime::HeldKeys> committed = writer_.take_refusal()) {
            give_back(std::move(*committed));
            worked = true;
        }
        // While the disk is in doubt, frames do not wait for a write that is likely to fail.
        if (due_ != never && writer_idle() && (hurry || writer_.in_doubt() || time >= due_)) {
            submit();
            worked = true;
        }
        return worked;
    }

    // While the writer is busy the buffer may as well fill, and the writer wakes us when it is done.
    Instant deadline() const override { return writer_idle() ? due_ : never; }

    bool sync() override { return writer_.sync(); }

    bool finish() override {
        if (due_ != never) {
            submit();
        }
        writer_.settle();
        const bool settled = writer_.settled();
        const bool finished = writer_.finished();
        poll(now(), true);
        // The last file waits for the verdict on the whole run, in which any harm to that file must count.
        if (settled && host_.await_last_assessment()) {
            writer_.finish();
        }
        return finished;
    }

    void take_assessment(const RunAssessment& assessment) override { writer_.add_assessment(assessment); }

private:
    WriteBuffer& filling() { return buffers_[writer_.submitted() % buffers_.size()]; }
    bool writer_idle() const { return completed_ == writer_.submitted(); }

    void add_fresh_frames(WriteBuffer& buffer, const transport::Batch& batch) {
        held_.add(batch, fresh_);
        std::uint32_t stored = 0;
        for (auto [index, count] : fresh_) {
            stored += count;
            while (count != 0) {
                const std::uint32_t taken = buffer.builder.add_frames(batch, index, count);
                buffer.entries.push_back(
                    {{batch.stream().id, batch.branch(), batch.floor(), batch.first() + index, taken},
                     buffer.builder.chunk_offset()});
                index += taken;
                count -= taken;
            }
        }
        duplicates_.add(batch.size() - stored);
    }

    /// An unframed note that is resent, or that comes by two branches, is stored once.
    void add_unframed(WriteBuffer& buffer, const transport::Batch& batch) {
        const std::uint64_t index = format::unframed_index(batch.note());
        const runtime::HeldKeys::Range key{batch.stream().id, runtime::HeldKeys::uncounted,
                                           index - std::min(index, most_notes_late), index, 1};
        held_.add(key, fresh_);
        if (!fresh_.empty()) {
            buffer.entries.push_back({key, buffer.builder.seal().size()});
            buffer.builder.add_note(batch);
        }
    }

    /// It cannot be taken apart here, so resent frames are stored again beside a fresh one. Readers take each
    /// key once.
    void add_packed(WriteBuffer& buffer, const transport::Batch& batch) {
        held_.add(batch, fresh_);
        if (fresh_.empty()) {
            duplicates_.add(batch.size());
            return;
        }
        buffer.builder.add_packed(batch);
        buffer.entries.push_back(
            {{batch.stream().id, batch.branch(), batch.floor(), batch.first(), batch.size()},
             buffer.builder.chunk_offset()});
    }

    void submit() {
        WriteBuffer& buffer = filling();
        buffer.chunks = buffer.builder.seal();
        due_ = never;
        writer_.submit();
    }

    // Death in here: what has not completed comes again, and the successor finds its keys held.
    void complete(WriteBuffer& buffer) {
        for (const WriteBuffer::Taken& taken : buffer.receipts) {
            host_.complete(taken.receipt);
        }
        clear(buffer);
    }

    /// Returns to their senders all frames that are not `committed`, so that other recorders get them.
    void give_back(runtime::HeldKeys committed) {
        host_.set_held(committed.count());
        held_ = committed;
        const std::uint64_t end = writer_.submitted() + (due_ != never ? 1 : 0);
        for (std::uint64_t serial = completed_; serial < end; ++serial) {
            WriteBuffer& buffer = buffers_[serial % buffers_.size()];
            for (const auto& [receipt, keys] : buffer.receipts) {
                if (keys.count == 0) {
                    host_.give_back(receipt, 0);
                    continue;
                }
                // A batch is written in order, so the frames before the first fresh one are stored.
                runtime::HeldKeys probe = committed;
                probe.add(keys, fresh_);
                if (fresh_.empty()) {
                    host_.complete(receipt);
                } else {
                    host_.give_back(receipt, fresh_.front().index);
                }
            }
            clear(buffer);
        }
        completed_ = writer_.submitted();
        due_ = never;
        described_.clear();
    }

    static void clear(WriteBuffer& buffer) {
        buffer.builder.clear();
        buffer.entries.clear();
        buffer.receipts.clear();
    }

    runtime::SinkHost& host_;
    Counter& duplicates_;
    /// The writing thread's, once that has started.
    FileSeries series_;
    /// The keys that are committed or in a buffer.
    runtime::HeldKeys held_;
    std::vector<runtime::Verdict::Run> fresh_;
    std::vector<std::uint64_t> described_;
    std::vector<WriteBuffer> buffers_;
    std::uint64_t completed_ = 0;
    /// When the buffer being filled must go; `never` while it is empty.
    Instant due_ = never;
    WriteThread writer_;
};

void check_options(const Value& options, std::span<const runtime::Upstream> /*upstream*/) {
    if (options["directory"].items().empty()) {
        options["directory"].fail("'directory' needs at least one directory");
    }
    const Value& command = options["on_close"];
    if (command.is_null()) {
        return;
    }
    if (!command.is_list() || command.items().empty()) {
        command.fail("'on_close' is a command as a list, such as [gzip, --keep]; no shell reads it");
    }
    for (const Value& word : command.items()) {
        if (!word.is_scalar()) {
            word.fail("each item of 'on_close' is one word of the command");
        }
    }
    if (command.items().front().as_text().empty()) {
        command.fail("the first item of 'on_close' names the program, and cannot be empty");
    }
}

Schema make_schema() {
    const Option size{.name = "size",
                      .kind = OptionKind::size,
                      .help = "The most that a file holds.",
                      .fallback = "2 GiB",
                      .least = 4 * kib};
    const Option age{.name = "age",
                     .kind = OptionKind::duration,
                     .help = "The longest that a file stays open.",
                     .least = Duration(1ms).count(),
                     .most = Duration(24h * 3650).count()};
    return {
        {.name = "directory",
         .kind = OptionKind::path,
         .help = "Where run directories go. Of a list, the next is used when one is full or fails.",
         .required = true,
         .many = true},
        {.name = "rotate",
         .kind = OptionKind::section,
         .help = "When to start a new file.",
         .keys = {size, age}},
        {.name = "on_close",
         .kind = OptionKind::any,
         .help = "A command as a list, which is run with each finished file as its last argument."},
        {.name = "sync",
         .kind = OptionKind::duration,
         .help = "The longest that written frames wait to be made safe from a power cut.",
         .fallback = "5 s",
         .most = Duration(24h).count()},
    };
}

std::unique_ptr<runtime::Sink> make_recorder(const runtime::DeviceContext& context, runtime::SinkHost& host) {
    return std::make_unique<Recorder>(context, host);
}

}  // namespace

const runtime::DeviceType& recorder_type() {
    static const runtime::DeviceType type{.name = "recorder",
                                          .summary = "Writes recordings",
                                          .role = Role::sink,
                                          .schema = make_schema(),
                                          .check = check_options,
                                          .make_sink = make_recorder,
                                          .buffers = buffer_count * 2 * buffer_size + 8 * mib,
                                          .takes_packed = true,
                                          .assessments = runtime::DeviceType::Assessments::until_run_ends,
                                          .records = true};
    return type;
}

}  // namespace weir::devices
