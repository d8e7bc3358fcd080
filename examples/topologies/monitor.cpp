// Follows one laboratory on `in`, with a handler for a subject, one for a type, and a default.

#include <weir/device.h>

using namespace weir::plugin;

class Monitor : public Device {
public:
    explicit Monitor(const Host& host)
        : Device(host),
          host_(host),
          readings_(host.counter("readings", "Temperatures that have come")),
          alarms_(host.counter("alarms", "Alarms that have come")) {
        on_subject("in", "/lab1/*/temperature", [this](Message& message) {
            // Throws Malformed, and so drops the message, unless it has such a number.
            message.record()["value"].real();
            temperatures_.keep(message);
            readings_.add();
        });
        on_type("in", "alarm", [this](Message& message, const Record& alarm) {
            host_.warn(std::string(message.subject()) + ": " + alarm["cause"].text() + ", the limit is " +
                       std::to_string(alarm["limits"]["high"].integer()));
            alarms_.add();
        });
        on_message("in", [this](Message& message) {
            if (message.subject() == "/lab1/shift") {
                sum_up();
                end_run();
            }
        });
    }

    void event(const Event& event) override {
        if (event.kind == Event::Kind::error) {
            host_.warn(std::string(event.text));
        }
    }

private:
    void sum_up() const {
        for (const Message* last : temperatures_.matching("/lab1/...")) {
            host_.log(std::string(last->subject()) + " was last " +
                      std::to_string(last->record()["value"].real()));
        }
    }

    Host host_;
    LastValues temperatures_;
    Counter readings_;
    Counter alarms_;
};

WEIR_PLUGIN(Monitor)
