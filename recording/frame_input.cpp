#include "recording/frame_input.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.h"
#include "format/presets.h"
#include "recording/census.h"
#include "recording/contexts.h"
#include "recording/sent_cursor.h"

namespace weir::recording {

class InputCursor::Feed {
public:
    virtual ~Feed() = default;

    virtual std::span<const RecordedFrame> next() = 0;
    virtual IpAddress sender_of(std::uint64_t frame) = 0;
    virtual bool may_have_sender(const std::string& address) const = 0;
    virtual std::optional<ByteView> new_header(std::uint64_t frame) = 0;
    virtual void finish(InputFindings& findings) = 0;
};

namespace {

/// The keys of a format that have no say in where its frames start and end, unless its length is `layout`.
constexpr std::array<std::string_view, 8> decoding_keys = {"layout", "state",  "clocks",   "payload",
                                                           "fields", "source", "sequence", "time"};

std::string framing_of(const format::Format& format) {
    Value keys = format.description();
    for (const std::string_view key : decoding_keys) {
        if (key != "layout" || format.length() != format::Format::Length::layout) {
            keys.erase(key);
        }
    }
    return to_json(keys);
}

/// The frames of a recording's stream, as they were recorded.
class RecordedFeed final : public InputCursor::Feed {
public:
    RecordedFeed(const FrameInput& input, format::StreamDecoder* decoder)
        : input_(input),
          decoder_(decoder),
          frames_(input.recording->frames(input.stream, uses_contexts() ? 0 : input.first_frame)),
          senders_(*input.recording, input.stream),
          contexts_(*input.recording, input.stream, input.format) {}

    std::span<const RecordedFrame> next() override {
        const std::span<const RecordedFrame> frames = frames_.next();
        if (!frames.empty() && uses_contexts()) {
            contexts_.feed(*decoder_, frames.back().number);
        }
        return frames;
    }

    std::optional<ByteView> new_header(std::uint64_t frame) override {
        const format::Context* context = contexts_.latest(frame);
        if (context == nullptr || std::exchange(last_context_, context->frame) == context->frame) {
            return std::nullopt;
        }
        return context->header;
    }

    IpAddress sender_of(std::uint64_t frame) override {
        return senders_.addresses().empty() ? IpAddress() : senders_.sender_of(frame);
    }

    bool may_have_sender(const std::string& address) const override {
        return std::ranges::count(senders_.addresses(), address, &IpAddress::text) != 0;
    }

    void finish(InputFindings& findings) override {
        if (senders_.has_met_unknown() && !input_.sources.empty()) {
            findings.faults.push_back(fmt::format(
                "frames of {} are left out, as these files do not say who sent them", input_.title()));
        }
    }

private:
    bool uses_contexts() const { return decoder_ != nullptr && format::needs_context(input_.format); }

    const FrameInput& input_;
    format::StreamDecoder* decoder_;
    FrameCursor frames_;
    SenderCursor senders_;
    ContextCursor contexts_;
    /// The frame of the context that new_header() has last seen.
    std::optional<std::uint64_t> last_context_;
};

FrameFile open_frame_file(const FrameInput& input) {
    if (input.recording == nullptr) {
        return {input.path, input.format, input.udp_port};
    }
    const std::optional<format::Context> first =
        ContextCursor(*input.recording, input.stream, input.format).next();
    return {*input.recording, input.stream, input.format, first ? ByteView(first->header) : ByteView()};
}

/// The frames that the input's format finds in its bytes.
class FramingFeed final : public InputCursor::Feed {
public:
    FramingFeed(const FrameInput& input, format::StreamDecoder* decoder)
        : input_(input), decoder_(decoder), file_(open_frame_file(input)) {}

    std::span<const RecordedFrame> next() override {
        const FrameFile::Batch* batch = file_.next();
        frames_.clear();
        if (batch == nullptr) {
            return {};
        }
        has_new_header_ |= batch->starts_stream;
        if (decoder_ != nullptr && batch->starts_stream) {
            decoder_->start_stream(header());
        }
        if (decoder_ != nullptr && batch->follows_gap) {
            decoder_->note_gap();
        }
        sender_ = batch->sender;
        for (const ByteView frame : batch->frames) {
            frames_.push_back({batch->number + frames_.size(), batch->arrival, frame});
        }
        return frames_;
    }

    std::optional<ByteView> new_header(std::uint64_t /*frame*/) override {
        return std::exchange(has_new_header_, false) ? std::optional(header()) : std::nullopt;
    }

    IpAddress sender_of(std::uint64_t /*frame*/) override { return sender_; }
    bool may_have_sender(const std::string& /*address*/) const override { return true; }

    void finish(InputFindings& findings) override {
        const FileCensus& census = findings.census.emplace(file_.finish());
        (census.is_damaged || census.frames == 0 ? findings.faults : findings.warnings) = census.warnings;
        for (Loss loss : census.assessment.losses) {
            // What the board never sent is no damage of the file.
            const bool is_damage = loss.kind != "missing" && loss.kind != "interruptions";
            loss.device = input_.title();
            (is_damage ? findings.faults : findings.warnings).push_back(describe(loss));
        }
    }

private:
    ByteView header() const { return file_.stream_header() ? ByteView(*file_.stream_header()) : ByteView(); }

    const FrameInput& input_;
    format::StreamDecoder* decoder_;
    FrameFile file_;
    std::vector<RecordedFrame> frames_;
    IpAddress sender_;
    bool has_new_header_ = false;
};

}  // namespace

std::string FrameInput::title() const {
    return recording != nullptr ? "'" + name + "'" : path;
}

void FrameInput::replace_format(const Value& description) {
    const auto only_decodes = [](const Value::Entry& entry) {
        return entry.key == "stream_header" || std::ranges::count(decoding_keys, entry.key) != 0;
    };
    const bool is_partial = description.is_map() && std::ranges::all_of(description.entries(), only_decodes);
    format = format::Format::parse(
        is_partial ? format::with_changes(format_of(*recorded()).description(), description) : description);
    try {
        is_reframed = framing_of(format) != framing_of(format_of(*recorded()));
    } catch (const Error&) {
        // The recorded description is damaged, so the user's says what the recorded frames are.
        is_reframed = false;
    }
}

InputCursor::InputCursor(FrameInput& input, format::StreamDecoder* decoder) : input_(input) {
    if (input.recording != nullptr && !input.is_reframed) {
        feed_ = std::make_unique<RecordedFeed>(input, decoder);
    } else {
        feed_ = std::make_unique<FramingFeed>(input, decoder);
    }
    for (const WantedSource& source : input.sources) {
        Alternative wanted{.address = source.address};
        for (const auto& [name, value] : source.fields) {
            if (const format::Field* field = input.format.field(name)) {
                wanted.tests.push_back({field, value});
            }
        }
        if (wanted.tests.size() == source.fields.size() &&
            (source.address.empty() || feed_->may_have_sender(source.address))) {
            alternatives_.push_back(std::move(wanted));
        }
    }
}

InputCursor::~InputCursor() = default;

std::span<const RecordedFrame> InputCursor::next() {
    const std::span<const RecordedFrame> frames = feed_->next();
    return !frames.empty() && frames.front().number > input_.last_frame ? frames.first(0) : frames;
}

IpAddress InputCursor::sender_of(const RecordedFrame& frame) {
    return feed_->sender_of(frame.number);
}

std::optional<ByteView> InputCursor::new_header(const RecordedFrame& frame) {
    return feed_->new_header(frame.number);
}

const std::string& InputCursor::sender_text(const RecordedFrame& frame) {
    if (const IpAddress sender = sender_of(frame); sender != sender_) {
        sender_ = sender;
        sender_text_ = sender.empty() ? "" : sender.text();
    }
    return sender_text_;
}

bool InputCursor::wants(const RecordedFrame& frame) {
    if (frame.number < input_.first_frame || frame.number > input_.last_frame) {
        return false;
    }
    // The source of a stream of tables is in its rows, where read_rows() looks for it.
    if (input_.sources.empty() || input_.format.stored_tables() != nullptr) {
        return true;
    }
    const auto holds = [&](const FieldTest& test) {
        return test.field->read(frame.bytes.data()) == test.value;
    };
    const auto matches = [&](const Alternative& wanted) {
        return std::ranges::all_of(wanted.tests, holds) &&
               (wanted.address.empty() || wanted.address == sender_text(frame));
    };
    return frame.bytes.size() >= input_.format.header() && std::ranges::any_of(alternatives_, matches);
}

void InputCursor::finish() {
    input_.findings = {};
    feed_->finish(input_.findings);
}

void read_frames(FrameInput& input, const std::function<void(const RecordedFrame&)>& visit) {
    InputCursor cursor(input);
    for (auto frames = cursor.next(); !frames.empty(); frames = cursor.next()) {
        for (const RecordedFrame& frame : frames) {
            if (cursor.wants(frame)) {
                visit(frame);
            }
        }
    }
    cursor.finish();
}

}  // namespace weir::recording
