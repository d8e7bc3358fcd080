// Counts what comes on any sub-channel of `in`, and fails the run if that is not what it expects.

#include <weir/device.h>

using namespace weir::plugin;

class CountingSink : public Device {
public:
    static Description describe() {
        return {.options = {{"expect", Kind::count, "How many messages must have come by the end."},
                            {"parts", Kind::count, "The parts that each must have.", "1"}}};
    }

    explicit CountingSink(const Host& host)
        : Device(host), host_(host), good_(host.counter("good", "Messages with the right number of parts")) {
        on_message("in", [this, parts = host.count("parts")](Message& message) {
            if (message.parts.size() != parts) {
                throw Malformed("a message has " + std::to_string(message.parts.size()) + " parts");
            }
            good_.add();
        });
    }

    void run() override {
        // This returns once every sender has ended, and all their messages have been handled.
        Device::run();
        if (host_.has("expect") && good_.get() != host_.count("expect")) {
            throw std::runtime_error(std::to_string(good_.get()) + " messages came, and not " +
                                     host_.text("expect"));
        }
    }

private:
    Host host_;
    Counter good_;
};

WEIR_PLUGIN(CountingSink)
