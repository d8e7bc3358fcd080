// A stage: keeps the frames in which a field reaches a level.

#include <weir/plugin.h>

using namespace weir::plugin;

class Threshold final : public Stage {
public:
    static Description describe() {
        return {.options = {
                    {.name = "field", .kind = Kind::field, .help = "The field to test.", .required = true},
                    {.name = "level", .kind = Kind::count, .help = "The least to keep.", .fallback = "1"},
                }};
    }

    explicit Threshold(const Host& host)
        : field_(host.text("field")),
          level_(host.count("level")),
          hits_(host.counter("hits", "Frames that reached the level")) {}

    bool process(Frame& frame) override {
        const bool hit = frame.field(field_) >= level_;
        hits_.add(hit ? 1 : 0);
        return hit;
    }

private:
    std::string field_;
    std::uint64_t level_;
    Counter hits_;
};

WEIR_PLUGIN(Threshold)
