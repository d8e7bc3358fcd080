// Publishes the readings of two boards and one alarm on `out`, and stays for subscribers that come late.

#include <weir/device.h>

using namespace weir::plugin;

class Sensor : public Device {
public:
    explicit Sensor(const Host& host) : Device(host), out_(channel("out")) {}

    void run() override {
        for (int step = 1; step <= 5; ++step) {
            publish("/lab1/fec1/temperature", Record("reading").set("value", 40.0 + step).set("unit", "C"));
            publish("/lab1/fec2/temperature", Record("reading").set("value", 60.0 + step).set("unit", "C"));
            publish("/lab2/fec1/temperature", Record("reading").set("value", 20.0).set("unit", "C"));
        }
        publish("/lab1/fec2/alarm", Record("alarm")
                                        .set("cause", "too hot")
                                        .set("limits", Record().set("low", 10).set("high", 60))
                                        .set("chips", Value::list({0, 3})));
        publish("/lab1/shift", Record("note").set("text", "over"));
        sleep(forever);
    }

private:
    void publish(const char* subject, const Record& record) { out_.send({subject, out_.encode(record)}); }

    Channel out_;
};

WEIR_PLUGIN(Sensor)
