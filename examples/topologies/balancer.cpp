// Shares the messages of `in` among the peers of the mux `workers` whose advert is the option `wants`.

#include <weir/device.h>

#include <deque>

using namespace weir::plugin;

class Balancer : public Device {
public:
    static Description describe() {
        return {.options = {{"wants", Kind::text, "The advert of a fit worker."}}};
    }

    explicit Balancer(const Host& host) : Device(host), wanted_(host.text("wants")) {}

    void event(const Event& event) override {
        using enum Event::Kind;
        const bool is_there = event.kind == connect || event.kind == advert;
        if (event.channel == workers_ && (is_there || event.kind == disconnect || event.kind == silent)) {
            std::erase(admitted_, event.peer);
            if (is_there && event.advert == wanted_) {
                admitted_.emplace_back(event.peer);
            }
        }
    }

    void run() override {
        for (Message message; channel("in").receive(message);) {
            while (!offer(message) && sleep(std::chrono::milliseconds(1))) {
            }
        }
    }

private:
    /// A mux never waits: a send to a peer without room fails, and the next one is tried.
    bool offer(const Message& message) {
        for (std::size_t tried = 0; tried < admitted_.size(); ++tried) {
            const std::string name = admitted_.front();
            admitted_.pop_front();
            admitted_.push_back(name);
            std::vector<Part> parts{name};
            parts.insert(parts.end(), message.parts.begin(), message.parts.end());
            if (workers_.send(parts)) {
                return true;
            }
        }
        return false;
    }

    Channel workers_ = channel("workers");
    std::string wanted_;
    std::deque<std::string> admitted_;
};

WEIR_PLUGIN(Balancer)
