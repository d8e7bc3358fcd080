#include "drivers/drivers.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <map>
#include <set>

#include "core/checksums.h"
#include "drivers/sim/generator.h"
#include "drivers/sim/pacer.h"
#include "recording/recording_file.h"
#include "support/fake_intake.h"
#include "support/packets.h"
#include "support/temp_dir.h"

namespace weir::test {
namespace {

using namespace transport;
using namespace format;
using namespace recording;
using namespace runtime;
using namespace readout;
using namespace drivers;

using Strings = std::vector<std::string>;
using Numbers = std::vector<std::uint64_t>;
using Injected = std::map<std::string, std::uint64_t>;

struct Sim : BoardRig {
    explicit Sim(const std::string& keys, std::string_view format_text = "",
                 std::optional<DriverCursor> resume = {})
        : BoardRig(sim_driver(), "{" + keys + "}", format_text, resume) {}

    /// Those that are not 0.
    Injected injected() const {
        Injected result;
        for (const CounterReading& reading : counters->read()) {
            if (reading.value != 0) {
                result[reading.name.substr(reading.name.find('.') + 1)] = reading.value;
            }
        }
        return result;
    }
};

sim::SimHeader header_of(const std::string& frame) {
    return load<sim::SimHeader>(text_bytes(frame).data());
}

bool is_intact(const std::string& frame) {
    return header_of(frame).crc32c == crc32c(text_bytes(frame).subspan(sizeof(sim::SimHeader)));
}

Numbers sequences(const Strings& frames) {
    Numbers result;
    for (const std::string& frame : frames) {
        result.push_back(header_of(frame).sequence);
    }
    return result;
}

Strings generated(std::size_t frames, std::size_t size = 100) {
    return Sim(fmt::format("generate: {{frames: {}, size: {}}}", frames, size)).run().frames;
}

std::string join(std::span<const std::string> parts) {
    std::string result;
    for (const std::string& part : parts) {
        result += part;
    }
    return result;
}

std::string refusal(const std::string& keys) {
    try {
        const Sim refused(keys);
    } catch (const UsageError& error) {
        return error.what();
    }
    return "accepted";
}

#define EXPECT_REFUSED(keys, words) EXPECT_PRED_FORMAT2(testing::IsSubstring, words, refusal(keys))

class SimReplay : public testing::Test {
protected:
    /// Two frames a datagram, 1 ms apart.
    std::string capture(std::span<const std::string> frames, const std::string& name = "capture") const {
        Strings packets;
        for (std::size_t index = 0; index < frames.size(); index += 2) {
            packets.push_back(ethernet(ipv4(udp(join(frames.subspan(index, 2))))));
        }
        return folder.write(name, CaptureForm().file(packets, 1ms));
    }

    /// One stream for each of `readouts`. Frame i arrives at i + 1 microseconds, and an empty one is a hole.
    std::string recording(const Strings& frames, const char* format = "sim",
                          const Strings& readouts = {"board"}) {
        const std::string pool = join(frames);
        std::vector<StreamInfo> streams;
        streams.reserve(readouts.size());
        std::vector<Batch> batches;
        for (const std::string& readout : readouts) {
            streams.push_back({++ids, "node", readout, to_json(Format::parse(format).description())});
            std::uint64_t offset = 0;
            for (std::size_t index = 0; index < frames.size(); offset += frames[index++].size()) {
                const auto size = static_cast<std::uint32_t>(frames[index].size());
                if (size != 0) {
                    batches.emplace_back(streams.back(), 0, text_bytes(pool),
                                         Handle{index, 0, offset, (index + 1) * 1000, size, 1, size, size});
                }
            }
        }
        std::string path = folder / fmt::format("{}.weir", ids);
        write_recording(path, {"node", "disk", 1, {}}, batches);
        return path;
    }

    /// The same frames from each kind of source.
    Strings sources(std::size_t count, std::size_t size = 100) {
        const Strings frames = generated(count, size);
        const std::string all = join(frames);
        Strings reads;
        for (std::size_t offset = 0; offset < all.size(); offset += size * 3 / 4 + 2) {
            reads.push_back(all.substr(offset, size * 3 / 4 + 2));
        }
        return {fmt::format("generate: {{frames: {}, size: {}}}", count, size),
                "replay: " + folder.write("stream", all),
                "replay: " + folder.write("packed", gzip(all)),
                "replay: " + capture(frames),
                "replay: " + recording(frames),
                "replay: " + recording(reads, "raw")};
    }

    TempDir folder;
    std::uint64_t ids = 0;
};

TEST(SimGenerator, EveryFrameHasItsChecksumAndDiffersFromTheRest) {
    for (const std::size_t size : {32, 33, 39, 40, 41, 1024, 300'001}) {
        const Strings frames = generated(20, size);
        ASSERT_EQ(frames.size(), 20U);
        std::set<std::string> payloads;
        for (const std::string& frame : frames) {
            EXPECT_EQ(frame.size(), size);
            EXPECT_TRUE(is_intact(frame)) << size;
            payloads.insert(frame.substr(32));
        }
        EXPECT_TRUE(size < 39 || payloads.size() == frames.size());
    }
}

TEST(SimGenerator, SourcesTakeTurnsAndTheContentDependsOnlyOnSeedAndPosition) {
    const std::string keys = "generate: {frames: 7, sources: 3, seed: 5}";
    const Strings frames = Sim(keys).run().frames;
    EXPECT_EQ(sequences(frames), (Numbers{0, 0, 0, 1, 1, 1, 2}));
    EXPECT_EQ(header_of(frames[5]).source, 2U);
    EXPECT_EQ(header_of(frames[6]).time, 2000U);

    Sim cramped(keys);
    cramped.intake.room_size = 2500;
    EXPECT_EQ(cramped.run().frames, frames);
    EXPECT_EQ(Sim(keys + ", rate: 1 MHz").run().frames, frames);
    EXPECT_EQ(Sim(keys, "raw").run().frames, frames);
    EXPECT_NE(Sim("generate: {frames: 7, sources: 3, seed: 6}").run().frames, frames);
}

TEST(SimGenerator, WaitsForRoomAndMakesNoMoreThanIsWanted) {
    Sim endless("generate: {}");
    endless.intake.full = true;
    EXPECT_EQ(endless.drain(), Board::Poll::full);
    endless.intake.full = false;
    endless.intake.limit = 1000;
    ASSERT_EQ(endless.run().joined().size(), 1U);
    EXPECT_EQ(endless.intake.joined()[0].second.size(), 1000 * kib);
    EXPECT_LT(endless.intake.pieces.size(), 10U);
}

TEST_F(SimReplay, EverySourceGivesItsFramesPouredOrPaced) {
    for (const std::string& source : sources(100, 1000)) {
        for (const char* rate : {"max", "1 MHz", "1 GB/s"}) {
            Sim replay(source + ", rate: " + rate, "sim");
            EXPECT_TRUE(replay.run().frames == generated(100, 1000)) << source << rate;
            EXPECT_EQ(replay.intake.malformed + replay.intake.skipped_bytes, 0U);
        }
    }
}

TEST_F(SimReplay, AListIsPlayedInOrderForEachLoop) {
    const Strings frames = generated(6);
    const std::string stream = folder.write("stream", frames[0] + frames[1].substr(0, 60));
    const std::string recorded = recording({frames[4]});
    Sim replay(fmt::format("replay: [{}, {}, {}, {}], loops: 2", stream,
                           capture(std::span(frames).subspan(2, 2)), recorded, recorded));
    EXPECT_EQ(sequences(replay.run().frames), (Numbers{0, 2, 3, 4, 4, 0, 2, 3, 4, 4}));
    EXPECT_EQ(replay.intake.skipped_bytes, 120U);
    EXPECT_TRUE(replay.needs.gives_stream);
}

TEST_F(SimReplay, EndlessLoopsEndOnlyWhenThereIsNoData) {
    Sim endless("loops: 0, replay: " + capture(generated(2)), "sim");
    endless.intake.limit = 51;
    EXPECT_EQ(endless.run().frames.size(), 51U);
    EXPECT_TRUE(Sim("loops: 0, replay: " + folder.write("empty", "")).run().frames.empty());
}

TEST_F(SimReplay, RecordedFormatAndArrivalTimesAreKept) {
    Sim recorded("replay: " + recording(generated(3)));
    EXPECT_EQ(to_json(recorded.format.description()), to_json(Format::parse("sim").description()));
    EXPECT_EQ(recorded.needs.longest, 100U);
    EXPECT_EQ(recorded.run().pieces[2].arrival, 3000U);
    EXPECT_EQ(Sim("replay: " + capture(generated(4))).run().pieces[1].arrival,
              CaptureForm::first_time + 1'000'000);
}

TEST_F(SimReplay, RawDatagramsCanBeDescribedLater) {
    const std::string path = recording({"WEone", "no", "WEthree"}, "raw");
    Sim replay("replay: " + path,
               "{byte_order: big, header: 2, magic: {offset: 0, text: WE}, length: datagram}");
    EXPECT_EQ(replay.run().frames, (Strings{"WEone", "WEthree"}));
    EXPECT_EQ(replay.intake.malformed, 1U);
}

TEST_F(SimReplay, NoFrameIsMadeAcrossAHoleInARawRecording) {
    const Strings frames = generated(3);
    const std::string path =
        recording({frames[0].substr(0, 50), "", frames[1].substr(50) + frames[2]}, "raw");
    EXPECT_EQ(Sim("replay: " + path, "sim").run().frames, Strings{frames[2]});
}

TEST_F(SimReplay, TheStreamsAreThoseOfThisReadoutOrOfTheOneNamed) {
    const Strings frames = generated(2);
    EXPECT_EQ(Sim("replay: " + recording(frames, "sim", {"a", "board"})).run().frames, frames);
    EXPECT_EQ(Sim("replay: " + recording(frames, "sim", {"only"})).run().frames, frames);
    const std::string two = "replay: " + recording(frames, "sim", {"a", "b"});
    EXPECT_EQ(Sim(two + ", device: b").run().frames, frames);
    EXPECT_REFUSED(two, "test.yaml:1:10: the recording has no readout 'board', but 'a', 'b'");
    EXPECT_REFUSED("device: c, " + two, "test.yaml:1:10: the recording has no readout 'c'");
}

TEST_F(SimReplay, BadOptionsAreRefusedWithThePlace) {
    const std::string stream = folder.write("stream", "bytes");
    EXPECT_REFUSED("", "test.yaml:1:1: the sim driver of 'board' needs either 'replay' or 'generate'");
    EXPECT_REFUSED("generate: {}, replay: " + stream, "not both");
    EXPECT_REFUSED("replay: [" + stream + ",\n /absent]", "test.yaml:2:2: cannot read /absent: no such file");
    EXPECT_REFUSED("replay: " + folder.path(), "test.yaml:1:10: ");
    EXPECT_REFUSED("replay: " + folder.write("packed", gzip("\x89WEIR\r\n\x1a")), "is a gzipped recording");
    EXPECT_REFUSED("rate: recorded, replay: " + stream, "is a raw stream, which has no recorded times");
    EXPECT_REFUSED("rate: recorded, generate: {}", "test.yaml:1:8: generated frames have no recorded times");
    EXPECT_REFUSED("rate: 0 Hz, generate: {}", "test.yaml:1:8: ");
    EXPECT_REFUSED("loops: 2, generate: {}", "'loops' goes with 'replay'");
    EXPECT_REFUSED("generate: {size: 31}", "at least 32");
    EXPECT_REFUSED("generate: {}, faults: {drop: {}}", "fault 'drop' needs 'at' or 'probability'");
    EXPECT_REFUSED("generate: {}, faults: {drop: {probability: 5}}", "must be from 0 to 1, not 5");
}

TEST_F(SimReplay, EachFaultTakesEffectOnEverySource) {
    for (const std::string& source : sources(12)) {
        SCOPED_TRACE(source);
        Sim faulty(
            source + R"(, faults: {drop: {at: [1, 99]}, repeat: {at: 2}, swap: {at: [4]}, corrupt: {at: [7]},
            truncate: {at: [8]}, stall: {at: [9], duration: 1 ms}, disconnect: {at: [10], duration: 1 ms}})",
            "sim");
        const Strings frames = faulty.run().frames;
        ASSERT_EQ(sequences(frames), (Numbers{0, 2, 2, 3, 5, 4, 6, 7, 9, 10, 11}));
        EXPECT_EQ(std::count_if(frames.begin(), frames.end(), is_intact), 10);
        EXPECT_FALSE(is_intact(frames[7]));
        EXPECT_EQ(faulty.intake.malformed, 1U);
        EXPECT_EQ(faulty.intake.skipped_bytes, 0U);
        EXPECT_EQ(faulty.intake.interruptions, 1U);
        EXPECT_EQ(faulty.injected(), (Injected{{"drop", 1},
                                               {"repeat", 1},
                                               {"swap", 1},
                                               {"corrupt", 1},
                                               {"truncate", 1},
                                               {"stall", 1},
                                               {"disconnect", 1}}));
    }
}

TEST(SimFaults, OnlyFaultsThatTookEffectAreCounted) {
    Sim faulty(R"(generate: {frames: 9}, faults: {drop: {at: [0, 3]}, truncate: {at: [0, 1]},
        swap: {at: [0, 1, 2, 4, 8]}, repeat: {at: [0, 1, 6]}, corrupt: {at: [0, 1, 6]}})");
    const Strings frames = faulty.run().frames;
    ASSERT_EQ(sequences(frames), (Numbers{4, 2, 5, 6, 6, 7, 8}));
    EXPECT_EQ(std::count_if(frames.begin(), frames.end(), is_intact), 6);
    EXPECT_EQ(faulty.injected(),
              (Injected{{"drop", 2}, {"truncate", 1}, {"swap", 1}, {"repeat", 1}, {"corrupt", 1}}));

    Sim bare("generate: {size: 32}, faults: {corrupt: {probability: 1}, repeat: {probability: 1}}");
    bare.intake.limit = 5;
    EXPECT_EQ(sequences(bare.run().frames), (Numbers{0, 0, 1, 1, 2}));
    EXPECT_EQ(bare.injected(), (Injected{{"repeat", 2}}));
}

TEST(SimFaults, ChancesRepeatForOneSeedAndComeAtTheirRate) {
    const std::string keys = "generate: {frames: 10000, size: 32}, faults: {drop: {probability: 0.1}";
    Sim first(keys + "}");
    EXPECT_EQ(first.run().frames.size() + first.counter("injected.drop"), 10000U);
    EXPECT_NEAR(static_cast<double>(first.counter("injected.drop")), 1000, 120);
    EXPECT_TRUE(Sim(keys + "}").run().frames == first.intake.frames);
    EXPECT_FALSE(Sim(keys + ", seed: 1}").run().frames == first.intake.frames);
}

TEST_F(SimReplay, FaultsLeavePaddingTrailersAndStrayBytesAsTheyCount) {
    const char* format =
        "{byte_order: big, header: 1, magic: {offset: 0, text: F}, length: 4, stride: 6, "
        "trailer: {hex: '2e2e'}}";
    const std::string replay = "replay: " + folder.write("stream", "xxxFa..__Fb..__yFc..__Fd..");
    Sim swapped(replay + ", faults: {swap: {at: [0, 2]}}", format);
    EXPECT_EQ(swapped.run().frames, (Strings{"Fb..", "Fa..", "Fd..", "Fc.."}));
    EXPECT_EQ(swapped.intake.skipped_bytes, 4U);

    Sim corrupted(replay + ", faults: {corrupt: {probability: 1}}", format);
    EXPECT_EQ(corrupted.run().frames.size(), 4U);
    EXPECT_EQ(corrupted.counter("injected.corrupt"), 4U);
}

TEST(SimFaults, ADisconnectedBoardSaysSoAndCanStillBeStopped) {
    Sim faulty("generate: {}, faults: {disconnect: {at: [3], duration: 1 h}}");
    EXPECT_EQ(faulty.drain(), Board::Poll::idle);
    EXPECT_EQ(faulty.intake.frames.size(), 3U);
    EXPECT_GT(faulty.board->deadline(), now() + 59min);
    EXPECT_NE(faulty.trouble.get(), "");
    faulty.board->stop();
    EXPECT_EQ(faulty.board->poll(), Board::Poll::ended);
    EXPECT_EQ(faulty.trouble.get(), "");
}

TEST_F(SimReplay, ASlowBoardSleepsUntilItsNextFrameAndResumesWithIt) {
    for (const std::string& source : sources(4)) {
        for (const char* rate : {"0.001 Hz", "0.1 B/s"}) {
            SCOPED_TRACE(source + rate);
            const std::string keys = source + ", faults: {drop: {at: [9]}}, rate: " + rate;
            Sim slow(keys, "sim");
            EXPECT_EQ(slow.drain(), Board::Poll::idle);
            EXPECT_EQ(sequences(slow.intake.frames), Numbers{0});
            EXPECT_NEAR(to_seconds(slow.board->deadline() - now()), 1000, 60);

            Sim successor(keys, "sim", slow.intake.marks.back().mark);
            EXPECT_EQ(successor.drain(), Board::Poll::idle);
            EXPECT_EQ(sequences(successor.intake.frames), Numbers{1});
        }
    }
}

TEST(SimPacer, TimesCountFromOneOriginSoNothingDrifts) {
    sim::Pacer pacer({sim::Pace::Kind::frames, 3e6});
    pacer.start(Instant());
    for (int turn = 0; turn < 3000; ++turn) {
        pacer.schedule(1000, 0, 0);
    }
    EXPECT_EQ(pacer.schedule(1, 0, 0), Instant(1s));
}

TEST(SimPacer, RecordedTimesSurviveDisorderClockStepsAndNewFiles) {
    sim::Pacer pacer({sim::Pace::Kind::recorded});
    pacer.start(Instant());
    const auto due = [&](Duration arrival) { return pacer.schedule(1, 0, arrival.count()) - Instant(); };
    EXPECT_EQ(due(100s), 0ms);
    EXPECT_EQ(due(100s + 5ms), 5ms);
    EXPECT_EQ(due(100s + 3ms), 5ms);
    EXPECT_EQ(due(100s + 6ms), 6ms);
    EXPECT_EQ(due(50s), 6ms);
    EXPECT_EQ(due(50s + 1ms), 7ms);
    pacer.forget_arrivals();
    EXPECT_EQ(due(900s), 7ms);
}

/// Opens a successor at each of a run's marks, and holds it to the rest of that run.
void expect_resumes(const std::string& keys, const char* format) {
    SCOPED_TRACE(keys);
    Sim first(keys, format);
    first.intake.room_size = 30000;
    const FakeIntake& all = first.run();
    ASSERT_GT(all.marks.size(), 2U);
    for (const FakeIntake::Marked& marked : all.marks) {
        Sim successor(keys, format, marked.mark);
        ASSERT_TRUE(successor.run().joined() == all.joined(marked.pieces)) << "after piece " << marked.pieces;
        ASSERT_EQ(successor.injected(), first.injected());
    }
}

TEST_F(SimReplay, ASuccessorGivesTheSamePiecesFromEveryMark) {
    // Each stall ends a poll, and so makes a mark.
    const std::string faults = R"(, faults: {drop: {probability: 0.1}, repeat: {probability: 0.1},
        swap: {probability: 0.2}, corrupt: {probability: 0.1}, truncate: {probability: 0.1},
        stall: {probability: 0.5, duration: 1 ns}, disconnect: {probability: 0.1, duration: 1 ns}})";
    Strings all = sources(12, 9000);
    const std::string damaged = join(generated(16, 9000)).substr(5).insert(60000, noise(9000, 1));
    all.push_back(fmt::format("replay: [{}, {}, {}], loops: 2",
                              folder.write("damaged", damaged.substr(0, 140000)),
                              capture(generated(2), "short"), recording(generated(2))));
    for (const std::string& source : all) {
        expect_resumes(source, "sim");
        expect_resumes(source + ", rate: 5 kHz", "sim");
        expect_resumes(source + faults, "sim");
    }
    expect_resumes(all.back() + faults, "raw");
    expect_resumes(all.back() + faults, "{preset: sim, length: 100, stride: 70000}");
}

}  // namespace
}  // namespace weir::test
