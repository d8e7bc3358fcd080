#include <algorithm>
#include <random>

#include "benchmarks.h"
#include "contest.h"
#include "core/error.h"
#include "devices/stages/tables/sort_hits.h"
#include "devices/stages/tables/sort_output.h"
#include "format/decode/decoder.h"
#include "recording/capture/frame_file.h"

namespace weir::bench {
namespace {

using devices::Hit;

/// The hits of a sample whose time is known, in the order in which they are decoded.
std::vector<Hit> hits_of_sample(const std::string& path, const char* preset) {
    const format::Format format = format::Format::parse(preset);
    recording::FrameFile file(path, format, std::nullopt);
    format::Decoder decoder(format);
    format::Rows& rows = decoder.tables()[0];
    const std::size_t ticks = rows.info().find("ticks").value_or(0);
    const double tick = 1e9 / rows.info().clock.value_or(format::TableClock{.rate = 1e9}).rate;
    std::vector<Hit> hits;
    for (std::uint32_t source = 0; const recording::FrameFile::Batch* batch = file.next(); ++source) {
        for (std::span<const ByteView> frames = batch->frames; !frames.empty(); rows.clear()) {
            frames = frames.subspan(decoder.decode(frames));
            for (std::uint32_t row = 0; row < rows.size(); ++row) {
                if (rows.view().columns[ticks].is_known(row)) {
                    const auto count =
                        static_cast<long double>(devices::whole_number_at(rows.view(), ticks, row));
                    hits.push_back({static_cast<std::int64_t>(count * tick), source, row});
                }
            }
        }
    }
    return hits;
}

/// Each board's hits are out of order by up to `disorder` places.
std::vector<Hit> hits_of_boards(std::uint32_t boards, std::uint64_t disorder) {
    constexpr std::uint64_t count = 500'000;
    constexpr std::uint64_t spacing = 1000;
    std::mt19937_64 dice(boards);
    std::vector<Hit> hits;
    for (std::uint32_t board = 0; board < boards; ++board) {
        for (std::uint32_t row = 0; row < count / boards; ++row) {
            hits.push_back(
                {static_cast<std::int64_t>(row * spacing + dice() % (disorder * spacing)), board, row});
        }
    }
    return hits;
}

/// Millions of hits a second. The copy before each sort is not timed.
template <class Sort>
double time_sorts(const std::vector<Hit>& hits, Duration duration, Sort sort) {
    std::vector<Hit> copy;
    Duration spent{};
    std::uint64_t sorted = 0;
    for (const Instant end = now() + duration; sorted == 0 || now() < end; sorted += hits.size()) {
        copy = hits;
        const Instant start = now();
        sort(copy);
        spent += now() - start;
    }
    return static_cast<double>(sorted) / to_seconds(spent) / 1e6;
}

void compare_sorts(Results& results, Duration duration, std::string_view label,
                   const std::vector<Hit>& hits) {
    devices::HitSorter sorter;
    const auto by_weir = [&sorter](std::vector<Hit>& some) { sorter.sort(some); };
    const auto by_library = [](std::vector<Hit>& some) {
        std::sort(some.begin(), some.end(),
                  [](const Hit& one, const Hit& other) { return one.time < other.time; });
    };
    std::vector<Hit> found = hits;
    std::vector<Hit> wanted = hits;
    by_weir(found);
    std::ranges::stable_sort(wanted, {}, &Hit::time);
    if (hits.empty() || found != wanted) {
        throw Error(std::string(label) +
                    ": there are no hits, or weir's order is not that of std::stable_sort");
    }
    results.hold(label, "M hits/s",
                 {{"weir", [&] { return time_sorts(hits, duration, by_weir); }},
                  {"std::sort", [&] { return time_sorts(hits, duration, by_library); }}});
}

int run_sort(const Arguments& arguments) {
    const Rounds rounds(arguments);
    Results results(rounds);
    const std::string folder = arguments.get("--samples").value_or(WEIR_SAMPLES);
    for (const auto& [preset, file] : {std::pair{"srs", "/srs/example.pcapng"},
                                       {"ess", "/ess/example_LET.pcapng"},
                                       {"tpx3", "/tpx3/suann_socket_background_serval32.tpx3"},
                                       {"evt2", "/evt2/evt2.raw"}}) {
        compare_sorts(results, rounds.duration, preset, hits_of_sample(folder + file, preset));
    }
    compare_sorts(results, rounds.duration, "2 boards", hits_of_boards(2, 100));
    compare_sorts(results, rounds.duration, "64 boards", hits_of_boards(64, 100));
    compare_sorts(results, rounds.duration, "shuffled", hits_of_boards(64, 1'000'000));
    return results.print(arguments);
}

}  // namespace

Command sort_command() {
    return {
        .name = "sort",
        .summary = "Sorting the hits of real samples and of many boards, beside std::sort",
        .parameters = Rounds::parameters({{"--samples", "The folder of samples (../shared/samples)", "DIR"}}),
        .run = run_sort};
}

}  // namespace weir::bench
