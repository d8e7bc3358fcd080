#include <algorithm>

#include "core/error.h"
#include "devices/device_types.h"
#include "devices/sinks/recorder/write_thread.h"
#include "recording/paths.h"
#include "runtime/sink.h"

namespace weir::devices {
namespace {

constexpr std::size_t buffer_count = 4;
/// A buffer is handed over at this size. It has as much room again for the batch that fills it.
constexpr std::size_t buffer_size = 4 * mib;
/// Bounds a buffer's list of entries, which fills first when each batch is one small frame.
constexpr std::size_t buffer_batches = 16384;
/// The longest that a frame waits for a buffer to fill.
constexpr Duration linger = 100ms;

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
    }
    return buffers;
}

/// Copies batches into buffers. Their frames are safe once the writing thread has committed them.
class Recorder final : public runtime::Sink {
public:
    Recorder(const runtime::DeviceContext& context, runtime::SinkHost& host)
        : host_(host),
          duplicates_(context.counters.get("duplicates", "Resent frames that were not stored again")),
          series_(read_settings(context), context.memory, context.counters),
          keys_at_start_(series_.held()),
          buffers_(make_buffers(series_)),
          writer_(series_, buffers_, context, host.has_stand_in()) {}

    Traits traits() const override {
        return {.takes_notes = true, .own_keys = &keys_at_start_, .duplicates = &duplicates_};
    }

    std::uint64_t pending() const override { return pending_; }
    bool ready() const override { return !full_ && writer_.submitted() - recycled_ < buffers_.size(); }

    void write(const transport::Batch& batch) override {
        WriteBuffer& buffer = filling();
        if (std::find(described_.begin(), described_.end(), batch.stream().id) == described_.end()) {
            described_.push_back(batch.stream().id);
            buffer.builder.add_stream(batch.stream());
        }
        buffer.add(batch);
        pending_ += std::max(batch.size(), 1U);
        if (due_ == never) {
            due_ = now() + linger;
        }
        full_ = buffer.builder.size() >= buffer_size || buffer.entries.size() >= buffer_batches;
    }

    bool poll(Instant time, bool hurry) override {
        bool worked = writer_.announce(host_);
        const std::uint64_t written = writer_.written();
        // Read after `written`, so that it covers all that becomes safe below.
        host_.set_held(writer_.held());
        for (; recycled_ < written; ++recycled_) {
            WriteBuffer& buffer = buffers_[recycled_ % buffers_.size()];
            pending_ -= buffer.frames;
            buffer.clear();
            worked = true;
        }
        if (const auto committed = writer_.take_refusal()) {
            host_.give_back(*committed);
            forget_pending();
            worked = true;
        }
        // While the disk is in doubt, frames do not wait for a write that is likely to fail.
        if (full_ || (due_ != never && writer_idle() && (hurry || writer_.in_doubt() || time >= due_))) {
            submit();
            worked = true;
        }
        return worked;
    }

    // While the writer is busy the buffer may as well fill, and the writer wakes us when it is done.
    Instant deadline() override { return writer_idle() ? due_ : never; }

    bool sync(Instant /*requested*/) override { return writer_.sync(); }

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
    bool writer_idle() const { return recycled_ == writer_.submitted(); }

    void submit() {
        WriteBuffer& buffer = filling();
        buffer.chunks = buffer.builder.seal();
        due_ = never;
        full_ = false;
        writer_.submit();
    }

    /// Empties the buffers, whose frames now go to other recorders.
    void forget_pending() {
        std::ranges::for_each(buffers_, &WriteBuffer::clear);
        recycled_ = writer_.submitted();
        pending_ = 0;
        due_ = never;
        full_ = false;
        described_.clear();
    }

    runtime::SinkHost& host_;
    Counter& duplicates_;
    /// The writing thread's, once that has started.
    FileSeries series_;
    runtime::HeldKeys keys_at_start_;
    std::vector<std::uint64_t> described_;
    std::vector<WriteBuffer> buffers_;
    /// How many buffers have been written and emptied again.
    std::uint64_t recycled_ = 0;
    std::uint64_t pending_ = 0;
    /// The buffer being filled must go before the next batch.
    bool full_ = false;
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

}  // namespace

const runtime::DeviceType& recorder_type() {
    static const runtime::DeviceType type{.name = "recorder",
                                          .summary = "Writes recordings",
                                          .kind = runtime::DeviceKind::sink,
                                          .schema = make_schema(),
                                          .check = check_options,
                                          .make_sink = runtime::make_sink<Recorder>,
                                          .buffers = buffer_count * 2 * buffer_size + 8 * mib,
                                          .takes_packed = true,
                                          .assessments = runtime::DeviceType::Assessments::until_run_ends,
                                          .records = true};
    return type;
}

}  // namespace weir::devices
