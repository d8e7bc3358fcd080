// Joins the frames that come on `in`, one in each message, into larger messages on `out`.

#include <weir/device.h>

#include <algorithm>

using namespace weir::plugin;

class Builder : public Device {
public:
    static Description describe() {
        return {.options = {{"frames", Kind::count, "The frames in each message.", "10", false, 1}}};
    }

    explicit Builder(const Host& host)
        : Device(host), in_(channel("in")), out_(channel("out")), wanted_(host.count("frames")) {}

    void run() override {
        for (Message message; in_.receive(message);) {
            // Keeping a part keeps the sender's memory, and copies nothing.
            frames_.insert(frames_.end(), message.parts.begin(), message.parts.end());
            if (frames_.size() >= wanted_) {
                build();
            }
        }
        if (!frames_.empty()) {
            build();
        }
    }

private:
    void build() {
        std::size_t size = 0;
        for (const Part& frame : frames_) {
            size += frame.size();
        }
        Part built = out_.allocate(size);
        std::byte* place = built.writable().data();
        for (const Part& frame : frames_) {
            place = std::copy(frame.bytes().begin(), frame.bytes().end(), place);
        }
        frames_.clear();
        if (const Result result = out_.send(built); result.status == Result::Status::error) {
            throw std::runtime_error(std::string(result.cause));
        }
    }

    Channel in_;
    Channel out_;
    std::size_t wanted_;
    std::vector<Part> frames_;
};

WEIR_PLUGIN(Builder)
