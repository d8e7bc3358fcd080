// A device for the system tests, which does what its option `mode` says.

#include <weir/device.h>

#include <atomic>
#include <thread>

using namespace weir::plugin;
using namespace std::chrono_literals;

class Tester : public Device {
public:
    static Description describe() { return {.options = {{"mode"}}}; }

    explicit Tester(const Host& host) : Device(host), host_(host), mode_(host.text("mode")) {
        if (mode_ == "timer" || mode_ == "failing_timer") {
            host.set_timer(5ms);
            on_message("in", [this](Message&) { finish(); });
        } else if (mode_ == "echo") {
            on_type("in", "echo", [](Message& message, const Record& record) {
                message.channel.send(message.channel.encode(record));
            });
            on_type("in", "read", [](Message& message, const Record& record) {
                Record found("found");
                found.set("count", record["count"].count()).set("integer", record["integer"].integer());
                found.set("real", record["real"].real()).set("flag", record["flag"].flag());
                found.set("text", record["text"].text()).set("bytes", record["bytes"].bytes());
                found.set("list", Value::list({record["list"].items().size(), record["nested"]["x"]}));
                message.channel.send(message.channel.encode(found));
            });
            on_message("in", [](Message& message) { message.channel.send("default"); });
        } else if (mode_ == "slow") {
            on_message("in", [this](Message& message) {
                std::this_thread::sleep_for(1ms);
                if (count("out") != 0) {
                    channel("out").send(message.parts);
                }
            });
        } else if (mode_ == "index") {
            channel("in", 3);
        }
    }

    void run() override {
        if (mode_ == "threads") {
            send_from_threads();
        } else if (mode_ == "fair") {
            poll_fairly();
        } else if (mode_ == "results") {
            show_results();
        } else {
            Device::run();
        }
    }

    void idle(std::uint64_t /*time*/) override {
        if (mode_ == "failing_timer") {
            throw std::runtime_error("the timer broke");
        }
        host_.counter("idle_calls", "").add();
    }

    void event(const Event& event) override {
        constexpr const char* names[] = {"connects", "disconnects", "errors", "congestions"};
        host_.counter(names[static_cast<int>(event.kind)], "").add();
    }

private:
    void send_from_threads() {
        std::atomic<int> working = 4;
        std::vector<std::jthread> threads;
        for (int thread = 0; thread < 4; ++thread) {
            threads.emplace_back([&working, thread, out = channel("out")] {
                for (int i = 0; i < 250; ++i) {
                    if (const Result result = out.send({std::to_string(thread), std::to_string(i)});
                        !result) {
                        break;
                    }
                }
                --working;
            });
        }
        while (working != 0 && sleep(1ms)) {
        }
    }

    /// Once both inputs have something, it logs whose turn it is in two polls.
    void poll_fairly() {
        const std::vector<Channel> inputs = channels("in");
        Poller poller(inputs);
        sleep(forever);
        poller.wait();
        std::string turns = poller.can_receive(inputs[0]) && poller.can_receive(inputs[1]) ? "both" : "one";
        for (const std::size_t limit : {3, 100}) {
            turns += " ";
            poller.poll(limit, [&](Message& message) { turns += std::to_string(message.channel.index()); });
        }
        host_.log("turns: " + turns + ".");
    }

    void show_results() {
        const Channel in = channel("in");
        const Channel out = channel("out");
        std::string text;
        const auto show = [&](const Result& result) {
            constexpr const char* names[] = {"done", "timeout", "interrupted", "error"};
            text += std::string(" ") + names[static_cast<int>(result.status)] + ":" +
                    std::to_string(result.bytes);
        };
        Message message;
        show(in.receive(message, 0s));
        show(in.receive(message));
        show(in.send("x"));
        std::jthread([&] { show(out.send("x")); }).join();
        show(Poller({}, {out}).wait());
        show(out.send({"ab", "cde"}));
        show(in.receive(message, forever));
        finish();
        show(in.receive(message, forever));
        host_.log("results:" + text + " " + std::string(in.name()) + ".");
    }

    Host host_;
    std::string mode_;
};

WEIR_PLUGIN(Tester)
