#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <random>
#include <set>
#include <thread>

#include "core/options/yaml.h"
#include "core/shared_memory.h"
#include "devices/device_types.h"
#include "recording/layout.h"
#include "recording/paths.h"
#include "runtime/sink_loop.h"
#include "support/numbered_frames.h"
#include "support/temp_dir.h"

namespace weir::test {
namespace {

using namespace transport;
using namespace format;
using namespace recording;
using namespace runtime;
using namespace devices;

namespace fs = std::filesystem;

TEST(HeldKeys, AgreesWithAPlainSetAcrossSaveAndRestore) {
    std::mt19937 random(1);
    HeldKeys held;
    std::set<std::pair<std::uint64_t, std::uint64_t>> model;
    std::vector<Verdict::Run> fresh;
    std::vector<std::byte> saved(mib);
    std::uint64_t floor = 0;
    for (int round = 0; round < 1500; ++round) {
        floor += random() % 60;
        const std::uint64_t branch = random() % 2;
        const std::uint64_t first = floor + random() % (round % 2 == 0 ? 9000 : 3) - std::min(floor, 1UL);
        const auto count = static_cast<std::uint32_t>(1 + random() % 150);
        Numbers expected = numbers_from(first, count);
        std::erase_if(expected,
                      [&](std::uint64_t key) { return key < floor || !model.emplace(branch, key).second; });

        held.add({1, branch, floor, first, count}, fresh);
        Numbers got;
        for (const Verdict::Run run : fresh) {
            const Numbers more = numbers_from(first + run.index, run.count);
            got.insert(got.end(), more.begin(), more.end());
        }
        ASSERT_EQ(got, expected) << round;
        ASSERT_EQ(held.count(), model.size());
        const std::size_t size = held.save(saved);
        ASSERT_LT(size, 5000U);
        held = {};
        held.restore(ByteView(saved).first(size));
    }
}

TEST(HeldKeys, KeysInOrderTakeAFewWords) {
    HeldKeys held;
    std::vector<Verdict::Run> fresh;
    for (std::uint64_t first = 0; first < 1'000'000; first += 1000) {
        held.add({1, 0, 0, first, 1000}, fresh);
    }
    std::array<std::byte, 40> saved{};
    EXPECT_EQ(held.save(saved), 40U);
    EXPECT_THROW(held.save(ByteSpan(saved).first(39)), Error);
}

TEST(PositionedKeys, SuccessorFindsExactlyTheKeysOfTheLastPosition) {
    const SharedMemory memory = SharedMemory::create("keys", 8 * kib);
    PositionedKeys keys(memory.bytes());
    keys.expect({1, 0, 0, 0, 10});
    keys.expect({1, 0, 0, 10, 10});
    keys.hand_over();
    keys.spare()[0] = std::byte{7};
    keys.commit(1, 13);
    // This position leaves no room for the keys.
    EXPECT_THROW(keys.commit(keys.spare().size(), 5), Error);
    keys.commit(0, 0);
    keys.spare()[0] = std::byte{8};
    keys.commit(1, 1);

    const PositionedKeys successor(memory.bytes());
    EXPECT_EQ(bytes_text(successor.last()), "\x08");
    std::vector<Verdict::Run> fresh;
    successor.committed().add({1, 0, 0, 0, 20}, fresh);
    ASSERT_EQ(fresh.size(), 1U);
    EXPECT_EQ(fresh[0].index, 14U);
    EXPECT_EQ(fresh[0].count, 6U);
}

/// What a supervisor and a sender would keep while recorders come and go.
struct Lasting {
    NamedCounters counters;
    SharedText trouble;
    Counter held;
    /// Frames below this number have completed.
    Counter floor;
    std::array<std::atomic<bool>, 4096> announced;
};

class RecorderTest : public testing::Test, public SinkFeeder {
protected:
    ~RecorderTest() override { detach(); }

    void configure(const std::string& yaml) {
        options_ = apply_schema(recorder_type().schema, parse_yaml(yaml, "test"), "recorder", folder_.path());
        recorder_type().check(options_, {});
    }

    void start() {
        detach();
        attach(recorder_type(),
               {node_, name_, 1, options_, options_, lasting_.counters, lasting_.trouble, waiter_,
                memory_.bytes()},
               keys_.bytes());
    }

    template <class Condition>
    void run_until(Condition condition, bool hurry = true) {
        const Instant limit = now() + 30s;
        while (!condition()) {
            if (now() > limit) {
                throw Error("the recorder is stuck: " + lasting_.trouble.get());
            }
            if (!poll_sink(now(), hurry) && !condition()) {
                // Nothing wakes this thread when `trouble` changes.
                waiter_.wait(std::min(sink_deadline(), now() + 20ms));
            }
        }
    }

    void send(const Batch& batch) {
        run_until([this] { return sink().ready(); });
        feed(batch, {batch.first(), 0, batch.size()});
        ++open_;
    }

    void settle(bool hurry = true) {
        run_until([this] { return open_ == 0; }, hurry);
    }

    void finish() {
        run_until([this] { return finish_sink(); });
        EXPECT_EQ(open_, 0);
    }

    void complete(const OpenBatch& batch) override {
        --open_;
        lasting_.floor.set(batch.receipt.link + batch.receipt.count);
    }

    void refuse(const OpenBatch& /*batch*/, std::uint32_t /*stored*/) override { ADD_FAILURE(); }
    void show_held(std::uint64_t frames) override { lasting_.held.set(frames); }
    State state() const override { return {}; }
    bool await_last_assessment() override { return true; }
    std::shared_ptr<const StreamInfo> pin_batch() override { return {}; }
    void show_unwritten(Instant /*oldest*/, bool /*lost*/) override {}
    bool has_stand_in() const override { return false; }

    void fail_run(const std::string& cause) override { ADD_FAILURE() << cause; }

    void file_closed(const std::string& path) override {
        closed_.push_back(path);
        lasting_.announced.at(std::stoul(path.substr(path.size() - 9))) = true;
    }

    std::uint64_t counter(std::string_view name) { return lasting_.counters.get(name, "").get(); }
    std::string file(std::uint32_t part, const std::string& directory = "data") const {
        return run_directory(folder_ / directory, 1) + "/" + recording_name(node_, name_, 1, part);
    }

    /// Counts every copy of a frame, which a Recording would merge.
    std::uint64_t stored_copies() const {
        std::uint64_t frames = 0;
        for (const std::string& path : find_recordings(folder_.path())) {
            Bytes content(fs::file_size(path));
            std::ifstream(path).read(reinterpret_cast<char*>(content.data()), std::ssize(content));
            const std::size_t start = sizeof(FileHead) + load<FileHead>(content.data()).length;
            for_each_chunk(ByteView(content).subspan(start),
                           [&](const ChunkHead& head, ByteView, std::size_t) { frames += head.frames; });
        }
        return frames;
    }

    void expect_exactly(const NumberedFrames& frames, std::uint64_t count) {
        const Recording recording({folder_.path()});
        EXPECT_TRUE(frames.read(recording) == numbers_from(0, count));
        recording.survey();
        ASSERT_EQ(recording.faults(), std::vector<std::string>());
        EXPECT_EQ(stored_copies(), count);
        EXPECT_EQ(lasting_.held.get(), count);
    }

    TempDir folder_;
    std::string node_ = "lab";
    std::string name_ = "disk";
    Value options_;
    SharedMemory page_ = SharedMemory::create("page", sizeof(Lasting));
    Lasting& lasting_ = page_.as<Lasting>();
    SharedMemory memory_ = SharedMemory::create("memory", 16 * mib);
    SharedMemory keys_ = SharedMemory::create("keys", 8 * mib);
    Waiter waiter_;
    int open_ = 0;
    std::vector<std::string> closed_;
    NumberedFrames frames_{1000};
};

/// Makes writes past some offset of any file fail.
class FileSizeLimit {
public:
    explicit FileSizeLimit(rlim_t size) {
        ::getrlimit(RLIMIT_FSIZE, &before_);
        const rlimit limit{size, before_.rlim_max};
        ::setrlimit(RLIMIT_FSIZE, &limit);
    }
    ~FileSizeLimit() { ::setrlimit(RLIMIT_FSIZE, &before_); }

private:
    rlimit before_{};
};

TEST_F(RecorderTest, RunWithoutFramesLeavesAValidFile) {
    configure("directory: data");
    start();
    finish();
    EXPECT_EQ(closed_, std::vector{folder_ / "data/run-000001/lab-disk-run000001-0000.weir"});
    expect_exactly(frames_, 0);
}

TEST_F(RecorderTest, FilesKeepToTheirSizeAndEachStandsAlone) {
    configure("{directory: data, rotate: {size: 3 MB}}");
    start();
    for (std::uint64_t first = 0; first < 20000; first += 1000) {
        send(frames_.batch(first, 1000));
    }
    finish();
    expect_exactly(frames_, 20000);
    ASSERT_EQ(closed_.size(), 7U);
    ByteCount bytes = 0;
    for (const std::string& path : closed_) {
        EXPECT_LE(fs::file_size(path), 3'000'000U);
        EXPECT_EQ(Recording({path}).streams().at(0).info.device, "board");
        bytes += fs::file_size(path);
    }
    EXPECT_EQ(counter("files"), 7U);
    EXPECT_EQ(counter("bytes_written"), bytes);
}

TEST_F(RecorderTest, FrameLargerThanTheBuffersAndTheFileIsStored) {
    configure("{directory: data, rotate: {size: 1 MiB}}");
    start();
    const StreamInfo stream{1, "lab", "camera", "null"};
    const Bytes image(20 * mib, std::byte{5});
    send({stream, 0, image, {.bytes = 20 * mib, .count = 1, .length = 20 * mib, .stride = 20 * mib}});
    finish();
    const Recording recording({folder_.path()});
    FrameCursor cursor = recording.frames(0);
    const auto frames = cursor.next();
    ASSERT_EQ(frames.size(), 1U);
    EXPECT_EQ(bytes_text(frames[0].bytes), bytes_text(image));
    EXPECT_EQ(closed_.size(), 1U);
}

TEST_F(RecorderTest, OldFileClosesThoughNothingArrives) {
    configure("{directory: data, rotate: {age: 20 ms}}");
    start();
    send(frames_.batch(0, 5));
    run_until([this] { return closed_.size() == 1; });
    send(frames_.batch(5, 5));
    run_until([this] { return closed_.size() == 2; });
    finish();
    // The last file has no frame, and says that the run has ended.
    EXPECT_EQ(closed_.size(), 3U);
    expect_exactly(frames_, 10);
}

TEST_F(RecorderTest, TrickleReachesTheFileUnhurriedAndDoesNotSwellIt) {
    configure("directory: data");
    start();
    const NumberedFrames small(64);
    for (std::uint64_t number = 0; number < 100; ++number) {
        send(small.batch(number, 1));
        settle(number != 0);
        const Recording recording({file(0) + ".part"});
        ASSERT_EQ(small.read(recording), numbers_from(0, number + 1));
        ASSERT_TRUE(recording.damage().empty());
    }
    EXPECT_EQ(sink_deadline(), never);
    finish();
    EXPECT_LT(fs::file_size(file(0)), 100 * 150U);
}

TEST_F(RecorderTest, ResendIsDroppedAndCompletesOnlyWithItsOriginal) {
    configure("directory: data");
    start();
    send(frames_.batch(10, 10));
    send(frames_.batch(10, 10));
    EXPECT_EQ(open_, 2);
    send(frames_.batch(0, 30));
    finish();
    EXPECT_EQ(counter("duplicates"), 20U);
    expect_exactly(frames_, 30);
}

TEST_F(RecorderTest, ExistingFilesAreLeftAlone) {
    configure("directory: data");
    fs::create_directories(folder_ / "data/run-000001");
    std::ofstream(file(0)) << "one";
    std::ofstream(file(1) + ".part") << "other";
    start();
    send(frames_.batch(0, 5));
    finish();
    EXPECT_EQ(fs::file_size(file(0)), 3U);
    EXPECT_EQ(fs::file_size(file(1) + ".part"), 5U);
    EXPECT_EQ(closed_, std::vector{file(2)});
}

TEST_F(RecorderTest, SuccessorRepeatsTheTotalsThatItsPredecessorHeard) {
    configure("{directory: data, rotate: {size: 64 KiB}}");
    start();
    send(frames_.note(4, {.frames = 200, .ended = 1}));
    settle();
    start();
    send(frames_.batch(0, 200));
    finish();
    std::uint64_t total = 0;
    ASSERT_GT(closed_.size(), 2U);
    Recording({closed_.back()}).survey([&](std::size_t, std::uint64_t, const Note& note) {
        total = note.totals.frames;
    });
    EXPECT_EQ(total, 200U);
}

TEST_F(RecorderTest, FailedWriteKeepsItsReceiptsUntilItSucceeds) {
    configure("directory: data");
    start();
    send(frames_.batch(0, 10));
    settle();
    {
        const FileSizeLimit limit(100 * kib);
        send(frames_.batch(10, 990));
        run_until([this] { return counter("write_errors") >= 2; });
        EXPECT_EQ(open_, 1);
        EXPECT_NE(lasting_.trouble.get().find("file too large"), std::string::npos);
    }
    finish();
    EXPECT_EQ(lasting_.trouble.get(), "");
    expect_exactly(frames_, 1000);
}

TEST_F(RecorderTest, GoesOnInTheNextDirectoryWhenOneFails) {
    configure("directory: [blocked, spare]");
    folder_.write("blocked", "a file, where a directory should be");
    start();
    send(frames_.batch(0, 10));
    finish();
    EXPECT_EQ(closed_, std::vector{file(0, "spare")});
    expect_exactly(frames_, 10);
}

TEST_F(RecorderTest, KilledRecorderStoresEachFrameOnceThoughItsFilesAreArchived) {
    configure("{directory: data, rotate: {size: 700 KiB}}");
    fs::create_directories(folder_ / "data");
    fs::create_directories(folder_ / "archive");
    std::mt19937 random(2);
    const auto send_from_floor = [&](std::uint64_t end) {
        for (std::uint64_t next = lasting_.floor.get(); next < end;) {
            const auto count =
                static_cast<std::uint32_t>(std::min<std::uint64_t>(1 + random() % 300, end - next));
            // A floor that lags, so that the held keys have to tell resends.
            send(frames_.batch(next, count, lasting_.floor.get() / 2));
            poll_sink(now(), random() % 3 == 0);
            next += count;
        }
    };

    std::uint64_t total = 0;
    for (int round = 0; round < 100; ++round) {
        total = std::max(total, lasting_.floor.get() + 1500);
        const pid_t child = ::fork();
        if (child == 0) {
            start();
            send_from_floor(total);
            run_until([] { return false; });
        }
        // This sleep is not a wait: it picks the moment of death.
        std::this_thread::sleep_for(std::chrono::microseconds(random() % 10000));
        ::kill(child, SIGKILL);
        ::waitpid(child, nullptr, 0);
        for (const fs::path path : find_recordings(folder_ / "data")) {
            if (path.extension() == ".weir") {
                fs::rename(path, folder_ / "archive" / path.filename());
            }
        }
    }
    start();
    send_from_floor(total);
    finish();
    expect_exactly(frames_, total);
    const Recording recording({folder_.path()});
    for (const RecordedFile& each : recording.files()) {
        EXPECT_TRUE(lasting_.announced.at(each.part)) << each.path;
    }
    EXPECT_EQ(counter("files"), recording.files().size());
}

TEST_F(RecorderTest, OnCloseMustBeAListOfWords) {
    for (const std::string command : {"gzip -k", "[]", "[[gzip]]", "['']"}) {
        EXPECT_THROW(configure("{directory: data, on_close: " + command + "}"), UsageError) << command;
    }
    EXPECT_NO_THROW(configure("{directory: data, on_close: [gzip, -9]}"));
}

}  // namespace
}  // namespace weir::test
