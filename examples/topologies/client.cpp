// Asks the server on `requests` for squares, and checks each answer.

#include <weir/device.h>

using namespace weir::plugin;

class Client : public Device {
public:
    static Description describe() { return {.options = {{"count", Kind::count, "How many to ask.", "100"}}}; }

    explicit Client(const Host& host)
        : Device(host),
          server_(channel("requests")),
          count_(host.count("count")),
          answered_(host.counter("answered", "Requests that had the right answer")) {}

    void run() override {
        Message reply;
        for (std::uint64_t number = answered_.get(); number < count_; ++number) {
            if (!server_.send(server_.encode(Record("square").set("of", number))) ||
                !server_.receive(reply)) {
                return;
            }
            if (reply.record()["value"].real() != static_cast<double>(number * number)) {
                throw std::runtime_error("the square of " + std::to_string(number) + " is wrong");
            }
            answered_.add();
        }
    }

private:
    Channel server_;
    std::uint64_t count_;
    Counter answered_;
};

WEIR_PLUGIN(Client)
