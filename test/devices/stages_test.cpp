#include <gtest/gtest.h>

#include "core/checksums.h"
#include "core/error.h"
#include "core/options/yaml.h"
#include "devices/device_types.h"

namespace weir {
namespace {

using namespace transport;
using namespace format;
using namespace runtime;
using namespace devices;

using Numbers = std::vector<std::uint64_t>;

/// A frame of the preset `sim`.
struct SimFrame {
    std::array<char, 4> magic = {'W', 'E', 'I', 'R'};
    std::uint32_t length = sizeof(SimFrame);
    std::uint32_t source = 0;
    std::uint32_t crc = 0;
    std::uint64_t sequence = 0;
    std::uint64_t time = 0;
    std::uint64_t payload = 0;
};

/// Frame i has the source i.
std::vector<SimFrame> sim_frames(std::uint32_t count) {
    std::vector<SimFrame> frames;
    for (std::uint32_t index = 0; index < count; ++index) {
        const std::uint64_t payload = 7 * index;
        frames.push_back({.source = index, .crc = crc32c(bytes_of(payload)), .payload = payload});
    }
    return frames;
}

Format format_of(std::string_view yaml) {
    return Format::parse(parse_yaml(yaml, "format"));
}

StreamInfo stream_of(std::uint64_t id, std::string_view format) {
    return {.id = id, .format = to_json(format_of(format).description())};
}

Value options_of(const DeviceType& type, std::string_view yaml) {
    return apply_schema(type.schema, parse_yaml(yaml, "node.yaml"), "the device", "/");
}

/// A stage with no process around it.
class Bench {
public:
    explicit Bench(const DeviceType& type, std::string_view options = "{}")
        : options_(options_of(type, options)),
          stage_(type.make_stage({name_, name_, 1, options_, options_, *counters_, trouble_, waiter_, {}})) {}

    /// The numbers of the frames that the stage keeps. Each frame is cut to `length` bytes.
    Numbers kept(std::span<const SimFrame> frames, std::uint64_t first = 0,
                 std::uint32_t length = sizeof(SimFrame)) {
        const auto count = static_cast<std::uint32_t>(frames.size());
        const Handle handle{.first = first,
                            .bytes = count * length,
                            .count = count,
                            .length = length,
                            .stride = sizeof(SimFrame)};
        verdict.clear();
        stage_->process(Batch(stream, 0, std::as_bytes(frames), handle), verdict);
        Numbers numbers;
        for (const Verdict::Run& run : verdict.kept()) {
            for (std::uint32_t index = 0; index < run.count; ++index) {
                numbers.push_back(first + run.index + index);
            }
        }
        return numbers;
    }

    StreamInfo stream = stream_of(1, "sim");
    Verdict verdict;

private:
    std::string name_ = "test";
    Value options_;
    std::unique_ptr<NamedCounters> counters_ = std::make_unique<NamedCounters>();
    SharedText trouble_;
    Waiter waiter_;
    std::unique_ptr<Stage> stage_;
};

std::string refusal(const DeviceType& type, std::string_view options,
                    std::string_view second_format = "sim") {
    const std::vector<Upstream> upstream = {{"one", format_of("sim")}, {"two", format_of(second_format)}};
    try {
        type.check(options_of(type, options), upstream);
    } catch (const UsageError& error) {
        return error.what();
    }
    return "accepted";
}

TEST(Stages, RelayKeepsEveryFrame) {
    EXPECT_EQ(Bench(relay_type()).kept(sim_frames(3)), (Numbers{0, 1, 2}));
}

TEST(Verify, CountsWrongChecksumsAndKeepsEveryFrame) {
    std::vector<SimFrame> frames = sim_frames(4);
    frames[1].payload ^= 1ULL << 63U;
    frames[2].crc ^= 1U;
    Bench bench(verify_type());
    EXPECT_EQ(bench.kept(frames), (Numbers{0, 1, 2, 3}));
    EXPECT_EQ(bench.verdict.corrupt(), 2U);
}

TEST(Verify, AFrameShorterThanTheHeaderIsCorrupt) {
    Bench bench(verify_type());
    bench.kept(sim_frames(2), 0, 31);
    EXPECT_EQ(bench.verdict.corrupt(), 2U);
}

TEST(Verify, RefusesAFormatWithoutAChecksum) {
    EXPECT_EQ(refusal(verify_type(), "{}"), "accepted");
    EXPECT_EQ(refusal(verify_type(), "{}", "srs"),
              "node.yaml:1:1: verify cannot check the frames of 'two': their format has no 32-bit field "
              "'crc32c', as 'sim' has");
}

TEST(Filter, KeepsValuesListsAndRanges) {
    const std::pair<const char*, Numbers> cases[] = {
        {"{}", {0, 1, 2, 3, 4, 5, 6, 7}},
        {"keep: {source: 0x3}", {3}},
        {"keep: {source: [6, 1, 2, 1]}", {1, 2, 6}},
        {"keep: {source: {min: 2, max: 4}}", {2, 3, 4}},
        {"keep: {source: [{min: 6}, {max: 1}]}", {0, 1, 6, 7}},
        {"keep: {source: [{min: 1, max: 5}, 2, {min: 3, max: 4}]}", {1, 2, 3, 4, 5}},
        {"keep: {source: {max: 3}, crc32c: 1}", {}},
        {"{keep: {source: {min: 3}}, prescale: 2}", {4, 6}},
        {"prescale: 0xffffffffffffffff", {0}},
    };
    for (const auto& [options, numbers] : cases) {
        EXPECT_EQ(Bench(filter_type(), options).kept(sim_frames(8)), numbers) << options;
    }
}

TEST(Filter, PrescaleDoesNotDependOnHowFramesAreBatched) {
    for (std::uint32_t size = 1; size <= 12; ++size) {
        Bench bench(filter_type(), "prescale: 5");
        Numbers all;
        for (std::uint32_t first = 1; first < 24; first += size) {
            const Numbers some = bench.kept(sim_frames(std::min(size, 24 - first)), first);
            all.insert(all.end(), some.begin(), some.end());
        }
        EXPECT_EQ(all, (Numbers{5, 10, 15, 20})) << size;
    }
}

TEST(Filter, ReadsEachStreamByItsOwnFormat) {
    Bench bench(filter_type(), "keep: {source: 7}");
    for (int round = 0; round < 2; ++round) {
        bench.stream = stream_of(1, "sim");
        EXPECT_EQ(bench.kept(sim_frames(8)), Numbers{7});
        bench.stream = stream_of(2, "{preset: sim, header: 40, source: {source: {offset: 32, size: 1}}}");
        EXPECT_EQ(bench.kept(sim_frames(8)), Numbers{1});
        bench.stream = stream_of(3, "raw");
        EXPECT_EQ(bench.kept(sim_frames(8)), Numbers());
    }
}

TEST(Filter, AFrameShorterThanTheHeaderHasNoFields) {
    EXPECT_EQ(Bench(filter_type(), "keep: {source: 0}").kept(sim_frames(2), 0, 8), Numbers());
}

TEST(Filter, ChecksFieldNamesAgainstEveryUpstreamFormat) {
    EXPECT_EQ(refusal(filter_type(), "keep: {source: 1}"), "accepted");
    EXPECT_EQ(refusal(filter_type(), "keep: {sorce: 1}"),
              "node.yaml:1:8: the format of 'one' has no field 'sorce' (did you mean 'source'?)");
    EXPECT_EQ(refusal(filter_type(), "keep: {source: 1}", "srs"),
              "node.yaml:1:8: the format of 'two' has no field 'source' (known: fec). To cut on the columns "
              "of hits, put a 'decode' stage first");
}

TEST(Filter, RefusesConditionsThatCannotHold) {
    const std::pair<const char*, const char*> cases[] = {
        {"keep: [1]", "must be a map"},
        {"keep: {source: []}", "needs a value"},
        {"keep: {source: {}}", "needs 'min', 'max' or both"},
        {"keep: {source: {min: 2, max: 1}}", "above its 'max'"},
        {"keep: {source: {minimum: 2}}", "did you mean 'min'"},
        {"keep: {source: 0x100000000}", "too narrow"},
        {"keep: {source: one}", "'one'"},
        {"prescale: 0", "prescale"},
    };
    for (const auto& [options, cause] : cases) {
        const std::string message = refusal(filter_type(), options);
        EXPECT_TRUE(message.starts_with("node.yaml:1:") && message.find(cause) != std::string::npos)
            << message;
    }
}

}  // namespace
}  // namespace weir
