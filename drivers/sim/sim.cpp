#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "core/log.h"
#include "drivers/drivers.h"
#include "drivers/sim/faults.h"
#include "drivers/sim/file_feeds.h"
#include "drivers/sim/generator.h"
#include "drivers/sim/pacer.h"
#include "readout/driver_description.h"

namespace weir::drivers::sim {
namespace {

/// Plays a playlist's parts in turn, with a `stream_end` after each, and logs each of their warnings once.
class Replay final : public Feed {
public:
    /// With 0 `loops` it goes on for as long as a loop finds any data.
    Replay(std::vector<Track> parts, ReadSettings settings, std::uint64_t loops, const FeedPosition& from)
        : parts_(std::move(parts)), settings_(std::move(settings)), loops_(loops), start_(from) {
        open();
    }

    std::optional<readout::Piece> next() override {
        if (!current_) {
            return {};
        }
        return current_->ended() ? advance() : current_->next();
    }

    bool pour(readout::Intake& intake) override {
        if (current_ && current_->ended()) {
            deliver_piece(intake, advance());
        }
        return !current_ || current_->pour(intake);
    }

    bool ended() const override { return !current_; }
    FeedPosition position() const override {
        FeedPosition position = start_;
        if (current_) {
            position.inner = current_->position().inner;
        }
        return position;
    }

private:
    void open() {
        current_.reset();
        if (start_.part < parts_.size()) {
            const Track& part = parts_[start_.part];
            current_ = open_part(part, settings_, start_);
            if (part.recording) {
                // Now, since the run may stop before the part ends.
                warn(part, part.recording->faults());
            }
        }
    }

    /// Moves on to the next part, and returns the piece that stands between the two.
    readout::Piece advance() {
        warn(parts_[start_.part], current_->warnings());
        if (start_.loop == 0 && settings_.counters != nullptr) {
            current_->count_losses(*settings_.counters);
        }
        const bool found_data = start_.found_data != 0 || current_->found_data();
        start_ = {.loop = start_.loop, .part = start_.part + 1, .found_data = found_data ? 1U : 0U};
        if (start_.part == parts_.size() && found_data && start_.loop + 1 != loops_) {
            start_ = {.loop = start_.loop + 1};
        }
        open();
        return {.kind = readout::Piece::Kind::stream_end};
    }

    void warn(const Track& part, const std::vector<std::string>& warnings) {
        for (const std::string& warning : warnings) {
            if (start_.loop == 0 && warned_.insert(warning).second) {
                log_line(LogLevel::warning, warning);
            }
        }
        if (start_.loop == 0 && current_->is_damaged()) {
            settings_.on_fault(part.path);
        }
    }

    std::vector<Track> parts_;
    ReadSettings settings_;
    std::uint64_t loops_;
    /// Where `current_` was opened.
    FeedPosition start_;
    std::unique_ptr<FileFeed> current_;
    std::set<std::string> warned_;
};

/// The least that the driver asks for as BoardNeeds::room.
constexpr ByteCount least_room = 64 * kib;
/// A fast pace is kept in bursts this far apart, since waking for each frame would take a whole core.
constexpr Duration shortest_sleep = 500us;

/// What the board keeps in a DriverCursor.
struct Progress {
    static Progress from(const std::optional<runtime::DriverCursor>& mark) {
        return mark ? load<Progress>(mark->data()) : Progress();
    }

    Splitter::Position splitter;
    Injector::State faults;
};
static_assert(sizeof(Progress) <= sizeof(runtime::DriverCursor));

/// Plays a feed into the intake: poured in bursts where it can, and frame by frame for a pace or faults.
class SimBoard final : public readout::Board {
public:
    /// `feed` stands where `context.resume` says.
    SimBoard(const readout::BoardContext& context, std::unique_ptr<Feed> feed, Pace pace, FaultPlan faults)
        : intake_(context.intake),
          trouble_(context.trouble),
          feed_(std::move(feed)),
          pours_(pace.kind == Pace::Kind::max && faults.empty()),
          splitter_(*feed_, context.format, intake_.slot_size() - least_room,
                    faults.empty() ? Splitter::Mode::keep : Splitter::Mode::frames,
                    Progress::from(context.resume).splitter, intake_.stream_header()),
          injector_(std::move(faults), context, Progress::from(context.resume).faults),
          pacer_(pace) {
        // A predecessor may have died while disconnected.
        trouble_.set("");
    }

    Poll poll() override {
        deadline_ = never;
        if (stopped_ || intake_.wanted() == 0) {
            if (std::exchange(disconnected_, false)) {
                trouble_.set("");
            }
            return Poll::ended;
        }
        if (!std::exchange(started_, true)) {
            mark();
        }
        const Poll result = pours_ ? pour() : play();
        mark();
        injector_.publish();
        return result;
    }

    Instant deadline() const override { return deadline_; }
    void stop() override { stopped_ = true; }
    void resume(Duration paused) override {
        if (due_ != Instant()) {
            due_ += paused;
            pacer_.delay(paused);
        }
    }

private:
    Poll pour() {
        if (feed_->ended()) {
            return Poll::ended;
        }
        return feed_->pour(intake_) ? Poll::busy : Poll::full;
    }

    Poll play() {
        const Instant time = now();
        if (due_ == Instant()) {
            // Nothing has been scheduled. The time spent on finding the first data is no lateness to make up
            // for.
            pacer_.start(time);
        }
        ByteCount bytes = 0;
        for (std::size_t turn = 0;
             turn < burst_pieces && bytes < burst_bytes && intake_.wanted() != 0 && !intake_.blocked();
             ++turn) {
            if (!pending_) {
                if (splitter_.ended()) {
                    injector_.finish();
                    return Poll::ended;
                }
                fetch();
                continue;
            }
            if (due_ > time) {
                deadline_ = std::max(due_, time + shortest_sleep);
                return Poll::idle;
            }
            if (const Injector::Pause pause = injector_.pause_before(*pending_); pause.time > 0ns) {
                due_ = now() + pause.time;
                pacer_.delay(pause.time);
                disconnected_ = pause.disconnected;
                trouble_.set(disconnected_ ? "disconnected by an injected fault" : "");
                return Poll::busy;
            }
            if (std::exchange(disconnected_, false)) {
                trouble_.set("");
            }
            injector_.deliver(*pending_);
            bytes += pending_->piece.data.size();
            pending_.reset();
        }
        return Poll::busy;
    }

    /// Makes the splitter's next step the pending one, if it has one.
    void fetch() {
        before_pending_ = splitter_.position();
        pending_ = splitter_.next();
        if (!pending_) {
            return;
        }
        const readout::Piece& piece = pending_->piece;
        if (piece.kind == readout::Piece::Kind::stream_end) {
            // It takes no time, so the run ends with its last frame and not one period later.
            pacer_.forget_arrivals();
        } else if (piece.kind != readout::Piece::Kind::context) {
            due_ = pacer_.schedule(pending_->frames, piece.data.size(), piece.arrival);
        }
    }

    void mark() {
        // If the process dies while a frame is held, its successor starts at an earlier mark, and reads that
        // frame again.
        if (!injector_.holds_frame()) {
            runtime::DriverCursor mark{};
            store(mark.data(),
                  Progress{pending_ ? before_pending_ : splitter_.position(), injector_.state()});
            intake_.mark(mark);
        }
    }

    readout::Intake& intake_;
    SharedText& trouble_;
    std::unique_ptr<Feed> feed_;
    bool pours_;
    Splitter splitter_;
    Injector injector_;
    Pacer pacer_;

    /// The step that is not yet due, and the splitter's position before it.
    std::optional<Step> pending_;
    Splitter::Position before_pending_;
    Instant due_;
    Instant deadline_ = never;

    bool started_ = false;
    bool stopped_ = false;
    bool disconnected_ = false;
};

// No key of a section has a fallback, since that would make the section appear where the user left it out.
Schema schema() {
    const Schema generate = {
        {"frames", OptionKind::count, "How many frames, of all sources together; endless unless given."},
        {.name = "size",
         .kind = OptionKind::size,
         .help = "The size of a frame, with its 32-byte header; 1 KiB unless given.",
         .least = sizeof(SimHeader),
         .most = 16 * mib},
        {.name = "sources",
         .kind = OptionKind::count,
         .help = "How many sources take turns; 1 unless given.",
         .least = 1,
         .most = UINT32_MAX},
        {"seed", OptionKind::count, "Decides the payloads; 0 unless given."},
    };
    return {
        {.name = "replay",
         .kind = OptionKind::path,
         .help = "Recordings, run directories, captures or raw streams, to play in turn.",
         .many = true},
        {"device", OptionKind::text,
         "Whose streams to take from a recording; this readout's, or the only one's."},
        {"node", OptionKind::text, "Which node's streams to take from a recording that has several."},
        {.name = "udp_port",
         .kind = OptionKind::count,
         .help = "Takes from a capture only the datagrams sent to this port.",
         .most = UINT16_MAX},
        {"loops", OptionKind::count, "How often to play `replay`; once unless given, and without end for 0."},
        {.name = "generate",
         .kind = OptionKind::section,
         .help = "Makes frames in the format `sim`.",
         .keys = generate},
        {.name = "rate",
         .kind = OptionKind::rate,
         .help = "The pace: as fast as the node takes it, as recorded, or a frame or byte rate.",
         .fallback = "max",
         .choices = {"max", "recorded"}},
        FaultPlan::option(),
    };
}

FaultPlan fault_plan(const Value& options) {
    return {options["faults"], GeneratorSettings::parse(options["generate"]).seed};
}

readout::BoardNeeds generator_needs(const Value& options, const Pace& pace) {
    for (const char* key : {"device", "node", "udp_port", "loops"}) {
        if (!options[key].is_null()) {
            options[key].fail(fmt::format("'{}' goes with 'replay', not with 'generate'", key));
        }
    }
    if (pace.kind == Pace::Kind::recorded) {
        options["rate"].fail("generated frames have no recorded times: give 'rate' a frame or byte rate");
    }
    const ByteCount size = GeneratorSettings::parse(options["generate"]).size;
    return {.longest = size, .room = std::max(least_room, size), .format = "sim"};
}

readout::BoardNeeds replay_needs(const Value& options, const std::string& device, const Pace& pace) {
    readout::BoardNeeds needs{.room = least_room};
    for (const Track& part : make_playlist(options, device)) {
        if (part.kind == Track::Kind::stream && pace.kind == Pace::Kind::recorded) {
            options["rate"].fail(fmt::format(
                "{} is a raw stream, which has no recorded times: give 'rate' a frame or byte rate",
                part.path));
        }
        needs.gives_stream = needs.gives_stream || part.kind == Track::Kind::stream;
        if (part.recording) {
            needs.longest = std::max(needs.longest, part.recorded().longest);
            if (needs.format.is_null()) {
                needs.format = parse_json(part.recorded().info.format);
            }
        }
    }
    return needs;
}

readout::BoardNeeds needs(const Value& options, const std::string& device) {
    const bool replays = !options["replay"].items().empty();
    if (replays == options.has("generate")) {
        options.fail(fmt::format("the sim driver of '{}' needs either 'replay' or 'generate'{}", device,
                                 replays ? ", not both" : ""));
    }
    fault_plan(options);
    const Pace pace = Pace::parse(options["rate"]);
    readout::BoardNeeds result =
        replays ? replay_needs(options, device, pace) : generator_needs(options, pace);
    result.resumes = true;
    result.reopens = true;
    return result;
}

std::unique_ptr<Feed> open_feed(const readout::BoardContext& context, const Pace& pace) {
    const Value& options = context.options;
    const FeedPosition from = Progress::from(context.resume).splitter.feed;
    if (options.has("generate")) {
        return std::make_unique<Generator>(GeneratorSettings::parse(options["generate"]), context.format,
                                           from);
    }
    ReadSettings settings{.format = context.format};
    if (!options["udp_port"].is_null()) {
        settings.udp_port = static_cast<std::uint16_t>(options["udp_port"].as_count());
    }
    if (pace.kind == Pace::Kind::bytes && context.format.length() == format::Format::Length::any) {
        // Here each read is a frame, so only short reads can make a slow pace even.
        constexpr double reads_per_second = 100;
        settings.piece_size = static_cast<std::size_t>(
            std::clamp(pace.per_second / reads_per_second, 1.0, static_cast<double>(settings.piece_size)));
    }
    const std::uint64_t loops = options["loops"].is_null() ? 1 : options["loops"].as_count();
    settings.on_fault = [fail_run = context.fail_run](const std::string& path) {
        fail_run("the input " + path + " is damaged or unfinished");
    };
    settings.counters = &context.counters;
    std::vector<Track> parts = make_playlist(options, context.device, settings.on_fault);
    return std::make_unique<Replay>(std::move(parts), std::move(settings), loops, from);
}

std::unique_ptr<readout::Board> open(const readout::BoardContext& context) {
    const Pace pace = Pace::parse(context.options["rate"]);
    return std::make_unique<SimBoard>(context, open_feed(context, pace), pace, fault_plan(context.options));
}

}  // namespace

}  // namespace weir::drivers::sim

namespace weir::drivers {
namespace {

readout::HostUse host_use(const Value& options) {
    readout::HostUse use;
    if (options.has("generate")) {
        const auto generated = sim::GeneratorSettings::parse(options["generate"]);
        use.frames = generated.frames;
        use.frame_size = generated.size;
    }
    const auto pace = sim::Pace::parse(options["rate"]);
    (pace.kind == sim::Pace::Kind::frames ? use.frames_per_second : use.bytes_per_second) = pace.per_second;
    return use;
}

const readout::DriverDescription& sim_description() {
    static const readout::DriverDescription description{
        .starting_keys = {{"generate", "{frames: 10000, size: 1 KiB, sources: 2}"}},
        .starting_flag = {"--replay", "For sim: the capture, recording or raw stream to play", "PATH"},
        .generated_format = "sim",
        .host_use = host_use,
    };
    return description;
}

}  // namespace

const readout::DriverType& sim_driver() {
    static const readout::DriverType type = {
        .name = "sim",
        .summary = "A board in software, which generates frames or replays files.",
        .schema = sim::schema(),
        .needs = sim::needs,
        .open = sim::open,
        .simulated = true,
        .reads_between_runs = false,
        .description = &sim_description()};
    return type;
}

const readout::DriverType& replay_driver() {
    return sim_driver();
}

void use_replay_driver(Value& device, ReplayInput input) {
    const Value live = device["driver"].is_map() ? device["driver"] : Value();
    if (device["format"].is_null() && live.has("generate")) {
        device.set("format", sim_description().generated_format);
    }
    Value driver = Value::map();
    driver.set_place(input.paths.place());
    driver.set("type", sim_driver().name);
    if (input.paths.items().empty()) {
        driver.set("generate", Value::map()).set("frames", 0U);
    } else {
        if (!input.node.empty() && !live["node"].place().is_flag()) {
            driver.set("node", input.node);
        }
        driver.set("replay", std::move(input.paths));
        driver.set("udp_port", std::move(input.udp_port));
        for (const Value::Entry& entry : live.entries()) {
            // What `--set` gave is meant for the replay.
            if (entry.value.place().is_flag() &&
                (entry.key == "rate" || entry.key == "loops" || entry.key == "device" ||
                 entry.key == "node" || entry.key == "faults")) {
                driver.append(entry);
            }
        }
    }
    device.set("driver", std::move(driver));
}

}  // namespace weir::drivers
