// Plugins that take whole batches, for the system tests. The macro PLUGIN picks one.

#include <unistd.h>
#include <weir/plugin.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <deque>
#include <map>
#include <set>

using namespace weir::plugin;

/// Drops the frames of source 3, and cuts the others to the input's header. It logs its options.
class Cutter final : public BatchStage {
public:
    static Description describe() {
        return {
            .options =
                {{.name = "backwards", .kind = Kind::flag},
                 {.name = "channels", .kind = Kind::count, .fallback = "[1, 2]", .most = 63, .list = true},
                 {.name = "files", .kind = Kind::map, .keys = {{"*", Kind::path}}},
                 {.name = "cuts",
                  .kind = Kind::map,
                  .list = true,
                  .keys = {{.name = "field", .kind = Kind::field, .required = true},
                           {.name = "wait", .kind = Kind::duration, .fallback = "1 us"}}}},
            .rewrites = true,
            .choose_format = [](const Host&, const ConfigValue& input) -> OutputFormat {
                const std::uint64_t header = input["header"].size();
                if (header == 0) {
                    throw std::runtime_error("the input has no header");
                }
                return {"{byte_order: little, header: 0, length: " + std::to_string(header) + "}", header};
            }};
    }

    explicit Cutter(const Host& host)
        : backwards_(host.flag("backwards")), largest_(host.gauge("largest", "The largest batch")) {
        std::string text = "options:";
        for (const ConfigValue& channel : host.value("channels").items()) {
            text += ' ' + std::to_string(channel.count());
        }
        for (const ConfigValue& file : host.value("files").items()) {
            text += ' ' + file.key() + '=' + file.text();
        }
        for (const ConfigValue& cut : host.value("cuts").items()) {
            text += ' ' + cut["field"].text() + '/' + std::to_string(cut["wait"].duration().count());
        }
        host.log(text + (host.has("cuts") ? "." : " and no cuts."));
    }

    void process(std::span<Frame> batch) override {
        largest_.set(std::max<std::uint64_t>(largest_.get(), batch.size()));
        if (backwards_) {
            std::ranges::for_each(batch.rbegin(), batch.rend(), &Frame::keep);
            return;
        }
        for (Frame& frame : batch) {
            if (frame.field("source") != 3) {
                frame.replace(32);
            }
        }
    }

private:
    bool backwards_;
    Counter largest_;
};

/// Adds up the numbers of the frames that it has flushed.
class Adder final : public BatchSink {
public:
    explicit Adder(const Host& host) : total_(host.counter("total", "")) {}

    void write(std::span<const Frame> batch) override {
        for (const Frame& frame : batch) {
            unflushed_ += frame.number();
        }
    }
    void flush() override { total_.add(std::exchange(unflushed_, 0)); }

private:
    Counter total_;
    std::uint64_t unflushed_ = 0;
};

/// Sends `number % 4` frames for each that it gets, and one at the end. Each starts with five words that show
/// its state. It kills its own process in the middle of a batch, once at each frame of `die_at`.
class Fanout final : public HoldingStage {
public:
    static Description describe() {
        return {.options = {{.name = "size", .kind = Kind::size, .fallback = "40"},
                            {.name = "timer", .kind = Kind::duration},
                            {.name = "die_at", .kind = Kind::count, .list = true}}};
    }

    explicit Fanout(const Host& host) : size_(host.size("size")), seen_(host.counter("seen", "")) {
        host.set_timer(host.duration("timer"));
        for (const ConfigValue& number : host.value("die_at").items()) {
            die_at_.insert(number.count());
        }
    }

    void process(std::span<const Frame> batch, Output& output) override {
        for (const Frame& frame : batch) {
            seen_.add();
            const auto source = static_cast<std::uint8_t>(frame.field("source"));
            sums_[source] += frame.number();
            names_.insert("source " + std::to_string(source));
            recent_.push_back(frame.number());
            if (recent_.size() > 3) {
                recent_.pop_front();
            }
            for (std::uint64_t copy = 0; copy < frame.number() % 4; ++copy) {
                send(output, frame.number());
            }
            // The link is made only once, so the next process gets past this frame.
            if (die_at_.contains(frame.number()) &&
                ::symlink("died", std::to_string(frame.number()).c_str()) == 0) {
                ::raise(SIGKILL);
            }
        }
    }

    void idle(std::uint64_t /*time*/, Output& output) override { send(output, UINT64_MAX - 1); }
    void finish(Output& output) override { send(output, UINT64_MAX); }
    void state(SavedState& saved) override { saved(sent_, sums_, names_, recent_); }

private:
    void send(Output& output, std::uint64_t number) {
        const std::array<std::uint64_t, 5> row = {number, sent_++, sums_[0], sums_[1],
                                                  names_.contains("source 0") ? recent_.front() : 0};
        std::memcpy(output.emit(size_).data(), row.data(), sizeof row);
    }

    std::size_t size_;
    Counter seen_;
    std::set<std::uint64_t> die_at_;
    std::uint64_t sent_ = 0;
    std::map<std::uint8_t, std::uint64_t> sums_;
    std::set<std::string> names_;
    std::deque<std::uint64_t> recent_;
};

/// A driver that gives 60 bytes, in frames of the length that its option says.
class Zeros final : public Driver {
public:
    static Description describe() {
        return {
            .options = {{"length"}}, .choose_format = [](const Host& host, const ConfigValue&) {
                return OutputFormat{"{byte_order: little, header: 0, length: " + host.text("length") + "}"};
            }};
    }

    Read read(std::span<std::byte> buffer) override {
        std::ranges::fill(buffer.first(60), std::byte{});
        return std::exchange(done_, true) ? Read::end() : Read::data(60);
    }

private:
    bool done_ = false;
};

WEIR_PLUGIN(PLUGIN)
