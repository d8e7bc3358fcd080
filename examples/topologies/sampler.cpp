// Sends numbered messages to every sub-channel of `out`. If it has a channel `start`, it waits for a message
// there first.

#include <weir/device.h>

using namespace weir::plugin;

class Sampler : public Device {
public:
    static Description describe() {
        return {.options = {{"count", Kind::count, "How many to send, or 0 for no end.", "0"},
                            {"size", Kind::size, "The length of each part.", "1 KiB", false, 8},
                            {"parts", Kind::count, "The parts of each message.", "1", false, 1, 100},
                            {"period", Kind::duration, "The pause after each message.", "0 s"}}};
    }

    explicit Sampler(const Host& host)
        : Device(host),
          outputs_(channels("out")),
          count_(host.count("count")),
          size_(host.size("size")),
          parts_(host.count("parts")),
          period_(host.duration("period")),
          made_(host.counter("made", "Messages that every output has taken")) {}

    void run() override {
        if (Message signal; count("start") != 0 && !channel("start").receive(signal)) {
            return;
        }
        // A counter outlives the process, so a restarted sampler goes on where it was.
        while ((count_ == 0 || made_.get() < count_) && running() && send(made_.get())) {
            made_.add();
            if (period_.count() != 0) {
                sleep(period_);
            }
        }
    }

private:
    bool send(std::uint64_t number) {
        for (Part& part : parts_) {
            part = outputs_.front().allocate(size_);
            std::memset(part.writable().data(), 0, size_);
            std::memcpy(part.writable().data(), &number, sizeof number);
        }
        // All outputs share the one copy.
        for (const Channel& output : outputs_) {
            const Result result = output.send(parts_);
            if (result.status == Result::Status::error) {
                throw std::runtime_error(std::string(result.cause));
            }
            if (!result) {
                return false;
            }
        }
        return true;
    }

    std::vector<Channel> outputs_;
    std::uint64_t count_;
    std::size_t size_;
    std::vector<Part> parts_;
    Timeout period_;
    Counter made_;
};

WEIR_PLUGIN(Sampler)
