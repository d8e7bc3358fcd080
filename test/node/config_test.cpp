#include <fmt/core.h>
#include <gtest/gtest.h>

#include "core/options/yaml.h"
#include "node/config/host.h"
#include "support/refusal.h"
#include "support/temp_dir.h"

namespace weir {
namespace {

using namespace runtime;
using namespace readout;
using namespace node;

using test::refuses;

NodeConfig read(const std::string& yaml) {
    return read_config(parse_yaml(yaml, "f"), "/etc/weir");
}

constexpr const char* diamond = R"(
x-board: &board {type: readout, driver: {type: sim, generate: {size: 1 KiB}}}
formats: {mine: {preset: sim, max_length: 8 MiB}}
devices:
  a: {<<: *board, cpus: [0, 2-3], numa: 1}
  b: {<<: *board, format: mine}
  left: {type: relay}
  right: {type: relay}
  disk: {type: recorder, directory: data}
  view: {type: discard}
links:
  - {from: [a, b.out], to: [left, right], pattern: push, queue: 8}
  - {from: [left, right], to: [disk.in, view], pattern: pub}
  - {from: b, to: view, when_full: latest}
stop_after: {frames: 1e6, device: b}
fail_on: missing, corrupt
)";

TEST(Config, NumbersLanesAndSocketsInTheOrderOfTheFile) {
    const NodeConfig config = read(diamond);
    std::string edges;
    for (const Edge& edge : config.topology.edges) {
        edges += fmt::format("{}[{}]>{}[{}]:{} ", config.devices[edge.from].name, edge.out_index,
                             config.devices[edge.to].name, edge.in_index, edge.lane);
    }
    EXPECT_EQ(
        edges,
        "a[0]>left[0]:0 a[0]>right[0]:0 b[0]>left[0]:0 b[0]>right[0]:0 left[0]>disk[0]:0 left[0]>view[0]:1 "
        "right[0]>disk[0]:0 right[0]>view[0]:1 b[1]>view[1]:1 ");
    EXPECT_EQ(config.topology.edges[0].queue, 8U);
    EXPECT_EQ(config.topology.edges[4].pattern, Pattern::pub);
    EXPECT_EQ(config.topology.edges[8].when_full, WhenFull::latest);
    EXPECT_EQ(config.topology.edges[8].buffer, 3 * config.devices[1].readout->slot_size);
    EXPECT_EQ(config.devices[0].cpus, (std::vector<unsigned>{0, 2, 3}));
    EXPECT_EQ(config.stop_after.frames, 1'000'000U);
    EXPECT_EQ(config.stop_after.device, 1);
    EXPECT_EQ(config.fail_on.words, (std::vector<std::string>{"missing", "corrupt"}));
}

TEST(Config, ItsDocumentGivesTheSameConfigurationAgain) {
    const NodeConfig first = read(diamond);
    const NodeConfig second = read_config(parse_json(to_json(first.document)), "/elsewhere");
    EXPECT_EQ(to_json(second.document), to_json(first.document));
    EXPECT_EQ(second.devices[1].readout->slot_size, first.devices[1].readout->slot_size);
    EXPECT_EQ(second.devices[4].options["directory"].items()[0].as_text(), "/etc/weir/data");
    EXPECT_FALSE(second.devices[1].options["format"].has("preset"));
    EXPECT_TRUE(second.monitoring->is_default);
}

TEST(Config, ReadsEveryFormOfAddress) {
    const auto address = [](const std::string& listen) {
        const auto found = read(diamond + ("monitoring: {listen: " + listen + "}")).monitoring;
        return found ? fmt::format("{} {}", found->host, found->port) : "none";
    };
    EXPECT_EQ(address("localhost:80"), "localhost 80");
    EXPECT_EQ(address("'[::1]:0'"), "::1 0");
    EXPECT_EQ(address("':9000'"), "0.0.0.0 9000");
    EXPECT_EQ(address("9000"), "127.0.0.1 9000");
    EXPECT_EQ(address("False"), "none");
    EXPECT_FALSE(read(diamond + std::string("monitoring: off")).monitoring);
    for (const char* bad : {"localhost", "127.0.0.1", "a:65536", "'::1'", "http://a:80"}) {
        EXPECT_TRUE(refuses([&] { address(bad); }, "expected an address")) << bad;
    }
}

ReadoutPlan plan(const std::string& format, const std::string& pool, const std::string& driver = "") {
    static const DriverType board = {
        .name = "board",
        .schema = {{"borrows", OptionKind::count, "", "0"}, {"stream", OptionKind::flag, "", "false"}},
        .needs = [](const Value& options, const std::string&) {
            return BoardNeeds{.gives_stream = options["stream"].as_flag(),
                              .borrowed_slots = options["borrows"].as_count()};
        }};
    const std::string yaml = fmt::format(
        "{{driver: {{type: board, {}}}, format: {}, pool: {{{}}}, latency: 1ms}}", driver, format, pool);
    return plan_readout("adc", parse_yaml(yaml, "f"), {&board}, "/");
}

std::string fixed(const std::string& length) {
    return "{byte_order: big, header: 8, length: " + length + "}";
}

TEST(ReadoutPlan, HasSixtyFourSlotsOfOneMebibyteByDefault) {
    const ReadoutPlan usual = plan("sim", "");
    EXPECT_EQ(usual.slot_size, mib);
    EXPECT_EQ(usual.slots, 64U);
    EXPECT_EQ(usual.longest, mib - 64 * kib);
}

TEST(ReadoutPlan, GrowsForLongFramesAndBorrowedSlots) {
    const ReadoutPlan large = plan(fixed("0x1000000"), "");
    EXPECT_EQ(large.slot_size, 16 * mib + 64 * kib);
    EXPECT_EQ(large.slots, 8U);
    EXPECT_EQ(large.longest, 16 * mib);
    EXPECT_EQ(plan("sim", "", "borrows: 100").slots, reserved_slots + 200);
}

TEST(ReadoutPlan, ShrinksTheSlotsOfASmallPool) {
    EXPECT_EQ(plan("sim", "size: 2 MiB").slots, 8U);
    EXPECT_EQ(plan("sim", "size: 512 KiB").longest, 64 * kib);
    EXPECT_EQ(plan(fixed("400000"), "size: 2 MiB").slots, 4U);
}

TEST(ReadoutPlan, AddsTheDriversRoomToASlotThatJustHoldsTheFrame) {
    EXPECT_EQ(plan(fixed("4096"), "slot: 4 KiB").slot_size, 68 * kib);
    EXPECT_EQ(plan(fixed("4096"), "slot: 128 KiB").slot_size, 128 * kib);
}

TEST(ReadoutPlan, RefusesWhatCannotFit) {
    EXPECT_TRUE(
        refuses([] { plan(fixed("4097"), "slot: 4 KiB"); }, "4,097 bytes is larger than a slot of 4 KiB"));
    EXPECT_TRUE(refuses([] { plan(fixed("2000000"), "size: 1 MiB"); }, "too small for a frame of 2,000,000"));
    EXPECT_TRUE(refuses([] { plan("sim", "size: 3 MiB, slot: 1 MiB"); }, "it needs 4 slots"));
    EXPECT_TRUE(refuses([] { plan(fixed("datagram"), "", "stream: yes"); }, "gives a byte stream"));
}

TEST(Host, OffersTheLeastOfItsMemoryAndItsGroupsLimits) {
    const test::TempDir root;
    for (const char* folder : {"proc/self", "sys/fs/cgroup/outer/inner", "sys/devices/system/cpu"}) {
        std::filesystem::create_directories(root / folder);
    }
    root.write("sys/devices/system/cpu/online", "0-1,4\n");
    root.write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 4096 kB\n");
    root.write("proc/self/cgroup", "0::/outer/inner\n");
    root.write("sys/fs/cgroup/outer/inner/memory.max", "max\n");
    EXPECT_EQ(Host::read(root.path()).memory, 4 * mib);
    EXPECT_EQ(Host::read(root.path()).cpus, (std::vector<unsigned>{0, 1, 4}));

    root.write("sys/fs/cgroup/outer/memory.max", "10000\n");
    root.write("sys/fs/cgroup/outer/memory.current", "6000\n");
    root.write("sys/fs/cgroup/outer/memory.stat", "anon 1000\ninactive_file 3000\nactive_file 2000\n");
    EXPECT_EQ(Host::read(root.path()).memory, 9000U);
}

TEST(Host, NamesWhatMakesAStageTooLarge) {
    const auto check = [](const std::string& stage) {
        check_host(read(R"(
name: large
devices:
  board:
    type: readout
    driver: {type: sim, generate: {size: 4096}}
    format: {preset: sim, fields: {exposure: {offset: 16, size: 8}}}
  sink: {type: discard}
  join: {type: assembler, key: exposure, index: source, )" +
                        stage + R"(}
links:
  - {from: board, to: join}
  - {from: join, to: sink}
)"),
                   {gib, {0}, {0}});
    };
    EXPECT_TRUE(refuses([&] { check("parts: 4, buffer: 2 GiB"); }, "the buffer of device 'join' is larger"));
    EXPECT_TRUE(refuses([&] { check("parts: 4, buffer: 2 GiB"); }, "Lower its buffer"));
    EXPECT_TRUE(refuses([&] { check("parts: 65536"); }, "follows from the longest frame"));
}

TEST(Host, RefusesWhatItLacks) {
    const NodeConfig config = read(diamond);
    const ByteCount needed = memory_needs(config).total();
    EXPECT_NO_THROW(check_host(config, {needed, {0, 2, 3}, {0, 1}}));
    EXPECT_TRUE(refuses([&] { check_host(config, {needed - 1, {0, 2, 3}, {0, 1}}); }, "pool of device 'b'"));
    EXPECT_TRUE(refuses([&] { check_host(config, {needed, {0, 1, 2}, {0, 1}}); }, "no CPU 3"));
    EXPECT_TRUE(refuses([&] { check_host(config, {needed, {0, 2, 3}, {0}}); }, "no NUMA node 1"));
}

}  // namespace
}  // namespace weir
