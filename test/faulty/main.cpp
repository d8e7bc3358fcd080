// `weir` with more device types, each faulty in a way that no real one should be, and a driver that the
// commands know only from its description.

#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <random>
#include <set>

#include "cli/cli.h"
#include "core/error.h"
#include "devices/device_types.h"
#include "drivers/drivers.h"
#include "readout/driver_description.h"
#include "runtime/sink.h"

namespace weir {
namespace {

using namespace transport;
using namespace runtime;
using namespace devices;
using namespace cli;

/// Overwrites the pages in which this process completes its tickets.
void scribble_on_rings() {
    std::mt19937_64 random(static_cast<std::uint64_t>(::getpid()));
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
        if (line.find("weir-completion") == std::string::npos) {
            continue;
        }
        auto* word = reinterpret_cast<volatile std::uint64_t*>(std::stoull(line, nullptr, 16));
        auto* end =
            reinterpret_cast<std::uint64_t*>(std::stoull(line.substr(line.find('-') + 1), nullptr, 16));
        for (; word != end; ++word) {
            *word = random();
        }
    }
}

/// Fails on the frames whose numbers are in `at`, or on all; with `once`, only while that file is absent.
class Fragile final : public Stage {
public:
    explicit Fragile(const Value& options) : how_(options["how"].as_text()), once_(options["once"]) {
        for (const Value& number : options["at"].items()) {
            at_.insert(number.as_count());
        }
    }

    void process(const Batch& batch, Verdict& verdict) override {
        const auto next = at_.lower_bound(batch.first());
        if ((at_.empty() || (next != at_.end() && *next < batch.first() + batch.size())) && is_due()) {
            fail();
        }
        verdict.keep(0, batch.size());
    }

private:
    bool is_due() const {
        return once_.is_null() ||
               (::access(once_.as_text().c_str(), F_OK) != 0 && std::ofstream(once_.as_text()));
    }

    void fail() const {
        if (how_ == "throw") {
            throw Error("this frame is not to my taste");
        }
        if (how_ == "scribble") {
            scribble_on_rings();
        }
        while (how_ != "crash") {
            ::pause();
        }
        std::abort();
    }

    std::string how_;
    Value once_;
    std::set<std::uint64_t> at_;
};

/// Says that it has stored every frame, and commits one too few.
class Leaky final : public Sink {
public:
    Leaky(const DeviceContext& /*context*/, SinkHost& host) : store_(host.position_store()) {}

    void write(const Batch& batch) override {
        store_.hand_over();
        store_.commit(0, batch.size() - (batch.first() == 0 ? 1 : 0));
    }

private:
    recording::PositionStore& store_;
};

/// Claims a loss of each kind in `kinds`, as drivers do whose hardware a test lacks.
class Claimant final : public Stage {
public:
    explicit Claimant(const DeviceContext& context) {
        for (const Value& kind : context.options["kinds"].items()) {
            context.counters.get(kind.as_text(), "A claimed loss").set(7);
        }
    }

    void process(const Batch& batch, Verdict& verdict) override { verdict.keep(0, batch.size()); }
};

const DeviceType claimant{.name = "claimant",
                          .output_optional = true,
                          .schema = {{.name = "kinds", .many = true}},
                          .make_stage = [](const DeviceContext& context) -> std::unique_ptr<Stage> {
                              return std::make_unique<Claimant>(context);
                          }};

const DeviceType fragile{.name = "fragile",
                         .output_optional = true,
                         .schema = {{.name = "how",
                                     .kind = OptionKind::choice,
                                     .fallback = "crash",
                                     .choices = {"crash", "hang", "throw", "scribble"}},
                                    {.name = "at", .kind = OptionKind::count, .many = true},
                                    {.name = "once", .kind = OptionKind::path}},
                         .make_stage = [](const DeviceContext& context) -> std::unique_ptr<Stage> {
                             return std::make_unique<Fragile>(context.options);
                         }};

const DeviceType leaky{.name = "leaky", .kind = DeviceKind::sink, .make_sink = make_sink<Leaky>};

const DeviceType stillborn{
    .name = "stillborn",
    .make_stage = [](const DeviceContext&) -> std::unique_ptr<Stage> { throw Error("it cannot be made"); }};

const readout::DriverDescription pigeon_description{
    .starting_keys = {{"loft", "7"}},
    .list =
        [](bool /*all*/) {
            return parse_json(R"([{"title": "Loft 7", "yaml": "driver: {type: pigeon, loft: 7}"}])");
        },
    .section = {"lofts", "Lofts"},
    .host_use =
        [](const Value&) { return readout::HostUse{.locked = mib, .frames = 1000, .frame_size = kib}; },
    .check_board =
        [](const readout::CheckedReadout& board, readout::Findings& findings) {
            findings.push_back({readout::Level::problem, "loft", board.device, "the loft is empty",
                                board.run_with("driver.loft", "8")});
        },
    .udp_port = [](const Value& options) { return options["loft"]; }};

const readout::DriverType pigeon{
    .name = "pigeon",
    .summary = "Waits for pigeons.",
    .schema = {{.name = "loft", .kind = OptionKind::count, .help = "Where they land.", .required = true}},
    .needs = [](const Value&, const std::string&) { return readout::BoardNeeds(); },
    .open = [](const readout::BoardContext&) -> std::unique_ptr<readout::Board> {
        throw Error("no pigeon came");
    },
    .description = &pigeon_description};

}  // namespace
}  // namespace weir

int main(int argc, char** argv) {
    const rlimit no_core{0, 0};
    ::setrlimit(RLIMIT_CORE, &no_core);
    for (const weir::runtime::DeviceType* type :
         {&weir::claimant, &weir::fragile, &weir::leaky, &weir::stillborn}) {
        weir::devices::device_types().push_back(type);
    }
    weir::drivers::driver_types().push_back(&weir::pigeon);
    return weir::cli::run_cli(argc, argv);
}
