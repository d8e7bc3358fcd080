// A stage that shows the system tests what a plugin is given. It replaces each frame by a row of what it saw.

#include <weir/plugin.h>

#include <array>

using namespace weir::plugin;

class Probe final : public Stage {
public:
    static Description describe() {
        return {
            .options =
                {{.name = "label", .kind = Kind::text},
                 {.name = "file", .kind = Kind::path, .fallback = "notes.txt"},
                 {.name = "loud", .kind = Kind::flag, .fallback = "false"},
                 {.name = "throw_at", .kind = Kind::count, .most = 1'000'000},
                 {.name = "gain", .kind = Kind::number, .fallback = "1.5"},
                 {.name = "window", .kind = Kind::size, .fallback = "4 KiB"},
                 {.name = "timer", .kind = Kind::duration},
                 {.name = "counter", .kind = Kind::text, .fallback = "seen"},
                 {.name = "mode", .kind = Kind::choice, .fallback = "rows", .choices = {"rows", "padded"}}},
            .fields = {"source"},
            .rewrites = true,
            .format = "{byte_order: little, header: 40, length: 40, source: {source: {offset: 8, size: 8}}}"};
    }

    explicit Probe(const Host& host)
        : throw_at_(host.has("throw_at") ? host.count("throw_at") : UINT64_MAX),
          padded_(host.text("mode") == "padded"),
          seen_(host.counter(host.text("counter").c_str(), "Frames seen")),
          idles_(host.counter("idles", "Calls of the timer")),
          idle_time_(host.gauge("idle_time", "The time of the last of them")),
          finishes_(host.counter("finishes", "Calls at the end")) {
        host.set_timer(host.duration("timer"));
        host.log("options: " + host.text("label") + '|' + host.text("file") + '|' +
                 std::to_string(host.flag("loud")) + '|' + std::to_string(host.number("gain")) + '|' +
                 std::to_string(host.size("window")) + '|' + std::to_string(host.duration("timer").count()) +
                 '|' + host.text("mode"));
    }

    bool process(Frame& frame) override {
        if (frame.number() == throw_at_) {
            throw std::runtime_error("no good: a frame of " + std::string(frame.readout()));
        }
        seen_.add();
        if (frame.field("source") == 3) {
            return false;
        }
        const std::array<std::uint64_t, 5> row = {frame.number(), frame.field("source"), frame.bytes().size(),
                                                  frame.time().value_or(Time{}).ticks, frame.arrival()};
        if (padded_) {
            frame.replace(sizeof row);
        } else {
            frame.replace(std::as_bytes(std::span(row)));
        }
        return true;
    }

    void idle(std::uint64_t time) override {
        idles_.add();
        idle_time_.set(time);
    }

    void finish() override { finishes_.add(); }

private:
    std::uint64_t throw_at_;
    bool padded_;
    Counter seen_;
    Counter idles_;
    Counter idle_time_;
    Counter finishes_;
};

WEIR_PLUGIN(Probe)
