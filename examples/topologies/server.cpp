// Answers each request on `requests`.

#include <weir/device.h>

using namespace weir::plugin;

class Server : public Device {
public:
    explicit Server(const Host& host) : Device(host) {
        on_message("requests",
                   [](Message& request) { request.channel.send(request.channel.encode(answer(request))); });
    }

private:
    /// A rep takes no further request until it has replied, so even a bad one gets an answer.
    static Record answer(const Message& request) try {
        const Record record = request.record();
        if (record.type() != "square") {
            throw Malformed("the only request is 'square'");
        }
        return Record("answer").set("value", record["of"].real() * record["of"].real());
    } catch (const Malformed& fault) {
        request.channel.reject(fault.what());
        return Record("refusal").set("cause", fault.what());
    }
};

WEIR_PLUGIN(Server)
