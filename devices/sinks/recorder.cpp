#include <algorithm>

#include "core/error.h"
#include "devices/device_types.h"
#include "recording/paths.h"
#include "recording/write_thread.h"
#include "runtime/sink.h"

namespace weir::devices {
namespace {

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

recording::RecorderSettings read_settings(const runtime::DeviceContext& context) {
    const Value& rotate = context.options["rotate"];
    recording::RecorderSettings settings{
        .origin = {context.node, context.name, context.run, context.configuration},
        .rotate_size = rotate["size"].as_size(),
        .rotate_age = rotate["age"].is_null() ? 0ns : rotate["age"].as_duration(),
        .sync = context.options["sync"].as_duration()};
    for (const Value& directory : context.options["directory"].items()) {
        settings.directories.push_back(recording::run_directory(directory.as_text(), context.run));
        settings.beside.push_back(recorders_in(settings.directories.back(), context));
    }
    return settings;
}

/// Copies batches into a queue of chunks. Their frames are safe once the writing thread has committed them.
class Recorder final : public runtime::Sink {
public:
    Recorder(const runtime::DeviceContext& context, runtime::SinkHost& host)
        : host_(host),
          store_(host.position_store()),
          duplicates_(context.counters.get("duplicates", "Resent frames that were not stored again")),
          series_(read_settings(context), store_, context.memory, context.counters),
          // Files are cut between chunks, so small files need small chunks.
          queue_(series_.tag(),
                 std::min<ByteCount>(series_.settings().rotate_size / 8, recording::usual_chunk_size)),
          writer_(series_, queue_,
                  {.waiter = context.waiter,
                   .counters = context.counters,
                   .trouble = context.trouble,
                   .on_loss = [&host](const std::string& cause) { host.fail_run(cause); },
                   .on_closed = [&host](const std::string& path) { host.file_closed(path); },
                   .may_refuse = host.has_stand_in()}) {}

    Traits traits() const override { return {.takes_notes = true, .duplicates = &duplicates_}; }
    std::uint64_t pending() const override { return queue_.pending(); }
    bool ready() const override { return queue_.has_room(); }

    void write(const transport::Batch& batch) override {
        queue_.add(batch);
        if (due_ == never) {
            due_ = now() + linger;
        }
    }

    bool poll(Instant time, bool hurry) override {
        bool worked = writer_.announce();
        worked |= queue_.recycle();
        if (writer_.is_refusing()) {
            host_.give_back();
            queue_.discard();
            due_ = never;
            writer_.resume();
            worked = true;
        }
        // While the disk is in doubt, frames do not wait for a write that is likely to fail.
        if (queue_.full() ||
            (due_ != never && queue_.all_recycled() && (hurry || writer_.in_doubt() || time >= due_))) {
            submit();
            worked = true;
        }
        return worked;
    }

    // While the writer is busy the buffer may as well fill, and the writer wakes us when it is done.
    Instant deadline() override { return queue_.all_recycled() ? due_ : never; }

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
    void submit() {
        store_.hand_over();
        queue_.submit();
        writer_.wake();
        due_ = never;
    }

    runtime::SinkHost& host_;
    recording::PositionStore& store_;
    Counter& duplicates_;
    /// Only the writing thread uses it, once that has started.
    recording::FileSeries series_;
    recording::ChunkQueue queue_;
    /// When the buffer that is being filled must be submitted; `never` while it is empty.
    Instant due_ = never;
    recording::WriteThread writer_;
};

void check_recorder(const Value& options, std::span<const runtime::Upstream> /*upstream*/) {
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

Schema recorder_schema() {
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
    constexpr ByteCount queue_size =
        recording::ChunkQueue::buffer_count * 2 * recording::ChunkQueue::buffer_size;
    static const runtime::DeviceType type{.name = "recorder",
                                          .summary = "Writes recordings",
                                          .kind = runtime::DeviceKind::sink,
                                          .schema = recorder_schema(),
                                          .check = check_recorder,
                                          .make_sink = runtime::make_sink<Recorder>,
                                          .buffers = queue_size + 8 * mib,
                                          .takes_packed = true,
                                          .assessments = runtime::DeviceType::Assessments::until_run_ends,
                                          .records = true};
    return type;
}

}  // namespace weir::devices
