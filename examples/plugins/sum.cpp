// A holding stage: adds up some fields over a number of frames, and sends the sums as one new frame.

#include <weir/plugin.h>

using namespace weir::plugin;

class Sum final : public HoldingStage {
public:
    static Description describe() {
        return {.options = {{.name = "fields",
                             .kind = Kind::field,
                             .help = "The fields to add up.",
                             .required = true,
                             .list = true},
                            {.name = "frames",
                             .kind = Kind::count,
                             .help = "The frames in one sum.",
                             .fallback = "100",
                             .least = 1}},
                .choose_format = choose_format};
    }

    /// A new frame has 8 bytes for each sum, under the name of its field.
    static OutputFormat choose_format(const Host& host, const ConfigValue& /*input*/) {
        std::string fields;
        std::size_t size = 0;
        for (const ConfigValue& field : host.value("fields").items()) {
            fields += field.text() + ": {offset: " + std::to_string(size) + ", size: 8}, ";
            size += 8;
        }
        const std::string length = std::to_string(size);
        return {"{byte_order: little, header: " + length + ", length: " + length + ", fields: {" + fields +
                "}}"};
    }

    explicit Sum(const Host& host) : frames_(host.count("frames")) {
        for (const ConfigValue& field : host.value("fields").items()) {
            fields_.push_back(field.text());
        }
        sums_.resize(fields_.size());
    }

    void process(std::span<const Frame> batch, Output& output) override {
        for (const Frame& frame : batch) {
            for (std::size_t i = 0; i < fields_.size(); ++i) {
                sums_[i] += frame.field(fields_[i]);
            }
            if (++count_ == frames_) {
                send(output);
            }
        }
    }

    void finish(Output& output) override {
        if (count_ != 0) {
            send(output);
        }
    }

    /// These two survive the death of the process.
    void state(SavedState& saved) override { saved(count_, sums_); }

private:
    void send(Output& output) {
        output.emit(std::as_bytes(std::span(sums_)));
        sums_.assign(sums_.size(), 0);
        count_ = 0;
    }

    std::uint64_t frames_;
    std::vector<std::string> fields_;
    std::uint64_t count_ = 0;
    std::vector<std::uint64_t> sums_;
};

WEIR_PLUGIN(Sum)
