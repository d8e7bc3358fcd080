// Passes each message from `in` on to `out`, with its own name as one more part.

#include <weir/device.h>

using namespace weir::plugin;

struct Processor : Device {
    explicit Processor(const Host& host) : Device(host) {
        on_message("in", [host, out = channel("out")](Message& message) {
            message.parts.emplace_back(host.device());
            if (const Result result = out.send(message.parts); result.status == Result::Status::error) {
                host.warn(std::string(result.cause));
            }
        });
    }
};

WEIR_PLUGIN(Processor)
