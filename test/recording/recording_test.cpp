#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <sstream>

#include "core/checksums.h"
#include "recording/census.h"
#include "recording/layout.h"
#include "recording/recording_file.h"
#include "support/numbered_frames.h"
#include "support/temp_dir.h"

namespace weir::test {
namespace {

using namespace transport;
using namespace recording;

std::string content_of(const std::string& path) {
    std::ostringstream content;
    content << std::ifstream(path, std::ios::binary).rdbuf();
    return content.str();
}

struct Located {
    ChunkHead head;
    std::size_t offset;

    std::size_t end() const { return offset + head.size(); }
};

std::vector<Located> chunks_of(const std::string& content) {
    const std::size_t start = sizeof(FileHead) + load<FileHead>(text_bytes(content).data()).length;
    std::vector<Located> chunks;
    for_each_chunk(text_bytes(content).subspan(start), [&](const ChunkHead& head, ByteView, std::size_t at) {
        chunks.push_back({head, start + at});
    });
    return chunks;
}

class RecordingTest : public testing::Test {
protected:
    std::string record(const std::string& name, const std::vector<Batch>& batches) {
        write_recording(folder_ / name, {"lab", "disk", 3}, batches);
        return folder_ / name;
    }

    /// A small file in which two streams take turns, so that it has many chunks.
    std::string small_file() {
        std::vector<Batch> batches;
        for (std::uint64_t first = 0; first < 12; first += 3) {
            batches.push_back(varied_.batch(first, 3));
            batches.push_back(uniform_.batch(first, 3));
        }
        return content_of(record("small.weir", batches));
    }

    /// The frames of `varied_` in the chunks that lie wholly outside the bytes from `begin` to `end`.
    static Numbers spared(const std::string& content, std::size_t begin, std::size_t end) {
        Numbers numbers;
        for (const Located& chunk : chunks_of(content)) {
            if (chunk.head.kind == ChunkKind::frames && chunk.head.stream == 7 &&
                (chunk.end() <= begin || chunk.offset >= end)) {
                const Numbers more = numbers_from(chunk.head.first, chunk.head.frames);
                numbers.insert(numbers.end(), more.begin(), more.end());
            }
        }
        return numbers;
    }

    Recording open_changed(const std::string& content) {
        // Truncating a file would make ext4 flush it.
        std::filesystem::remove(folder_ / "changed.weir");
        return Recording({folder_.write("changed.weir", content)});
    }

    TempDir folder_;
    NumberedFrames varied_{0};
    NumberedFrames uniform_{64, 8, "adc"};
};

TEST_F(RecordingTest, GivesBackFramesStreamsAndOrigin) {
    const std::string path =
        record("a.weir", {varied_.batch(0, 4096), uniform_.batch(5, 4096), varied_.batch(4096, 9)});
    const Recording recording({path});
    EXPECT_TRUE(is_recording(path));
    ASSERT_EQ(recording.streams().size(), 2U);
    EXPECT_EQ(recording.streams()[0].info.device, "adc");
    EXPECT_EQ(recording.streams()[0].longest, 64U);
    EXPECT_EQ(recording.files()[0].device, "disk");
    EXPECT_EQ(recording.files()[0].run, 3U);
    EXPECT_EQ(varied_.read(recording), numbers_from(0, 4105));
    EXPECT_EQ(uniform_.read(recording), numbers_from(5, 4096));
    EXPECT_EQ(varied_.read(recording, 4000, 1), numbers_from(4000, 105));
    recording.survey();
    EXPECT_TRUE(recording.faults().empty());
}

TEST_F(RecordingTest, MergesShuffledAndRepeatedBatchesOfSeveralFilesByKey) {
    for (unsigned seed = 0; seed < 8; ++seed) {
        std::mt19937 random(seed);
        std::vector<Batch> files[3];
        std::vector<bool> sent(30000);
        for (int i = 0; i < 150; ++i) {
            const std::uint64_t first = random() % 29000;
            const auto count = static_cast<std::uint32_t>(1 + random() % 500);
            files[random() % 3].push_back(varied_.batch(first, count));
            std::fill_n(sent.begin() + static_cast<std::ptrdiff_t>(first), count, true);
        }
        const std::string run = std::to_string(seed);
        std::filesystem::create_directory(folder_ / run);
        for (int i = 0; i < 3; ++i) {
            record(run + "/" + std::to_string(i) + ".weir", files[i]);
        }
        const std::uint64_t from = seed % 2 * (random() % 30000);
        Numbers expected = numbers_from(from, sent.size() - from);
        std::erase_if(expected, [&](std::uint64_t number) { return !sent[number]; });
        EXPECT_EQ(varied_.read(Recording({folder_ / run}), from, 1 + random() % 700), expected) << seed;
    }
}

TEST_F(RecordingTest, SmallFramesCostLittleMoreThanTheirBytes) {
    std::vector<Batch> dense;
    std::vector<Batch> sparse;
    for (std::uint64_t i = 0; i < 10000; ++i) {
        dense.push_back(uniform_.batch(i, 1));
        sparse.push_back(uniform_.batch(10 * i, 1));
    }
    EXPECT_LT(std::filesystem::file_size(record("dense.weir", dense)), 640000 + 1000U);
    EXPECT_LT(std::filesystem::file_size(record("sparse.weir", sparse)), 680000 + 1000U);
}

TEST_F(RecordingTest, CutFileGivesEveryWholeChunk) {
    const std::string content = small_file();
    for (std::size_t size = 0; size < content.size(); size += 3) {
        const Recording recording = open_changed(content.substr(0, size));
        ASSERT_EQ(varied_.read(recording), spared(content, size, SIZE_MAX)) << size;
        ASSERT_FALSE(recording.complete()) << size;
    }
}

TEST_F(RecordingTest, WrongByteCostsOnlyItsChunkAndIsNamed) {
    const std::string content = small_file();
    for (std::size_t at = 0; at < content.size(); at += 3) {
        std::string changed = content;
        changed[at] ^= 0x41;
        const Recording recording = open_changed(changed);
        ASSERT_EQ(varied_.read(recording), spared(content, at, at + 1)) << at;
        take_census(recording);
        const std::vector<Damage> damage = recording.damage();
        ASSERT_EQ(damage.size(), 1U) << at;
        ASSERT_TRUE(damage[0].offset <= at && at < damage[0].offset + damage[0].size) << at;
        ASSERT_EQ(recording.streams().back().info.device, "board") << at;
    }
}

TEST_F(RecordingTest, BytesLostFromTheMiddleCostOnlyTheirChunks) {
    const std::string content = small_file();
    for (std::size_t at = 1; at + 40 < content.size(); at += 11) {
        const Recording recording = open_changed(std::string(content).erase(at, 37));
        const Numbers read = varied_.read(recording);
        const Numbers expected = spared(content, at, at + 37);
        ASSERT_TRUE(std::includes(read.begin(), read.end(), expected.begin(), expected.end())) << at;
        take_census(recording);
        ASSERT_FALSE(recording.faults().empty()) << at;
    }
}

TEST_F(RecordingTest, NonsenseUnderGoodChecksumsIsSurvived) {
    const std::string content = small_file();
    const std::vector<Located> chunks = chunks_of(content);
    std::mt19937 random(1);
    int noticed = 0;
    for (int round = 0; round < 1500; ++round) {
        std::string changed = content;
        const Located& chunk = chunks[random() % chunks.size()];
        const std::size_t near = random() % std::min<std::size_t>(60, chunk.head.size());
        changed[round % 2 == 0 ? chunk.offset + near : chunk.end() - 1 - near] = static_cast<char>(random());
        auto head = load<ChunkHead>(text_bytes(changed).data() + chunk.offset);
        head.body_crc = crc32c(text_bytes(changed).subspan(chunk.offset + sizeof head, chunk.head.length));
        head.head_crc = crc32c(bytes_of(head).first(offsetof(ChunkHead, head_crc)));
        std::memcpy(&changed[chunk.offset], &head, sizeof head);

        const Recording recording = open_changed(changed);
        for (std::size_t i = 0; i < recording.streams().size(); ++i) {
            FrameCursor cursor = recording.frames(i);
            for (auto frames = cursor.next(); !frames.empty(); frames = cursor.next()) {
                ASSERT_LT(frames.back().bytes.size(), content.size());
            }
        }
        recording.survey();
        noticed += recording.faults().empty() ? 0 : 1;
    }
    EXPECT_GT(noticed, 300);
}

TEST_F(RecordingTest, RecordingInsideADamagedChunkIsNotTakenForChunks) {
    const std::string inner = small_file();
    const StreamInfo stream{1, "lab", "outer", "null"};
    const auto size = static_cast<std::uint32_t>(inner.size());
    const Batch batch(stream, 0, text_bytes(inner),
                      {.bytes = size, .count = 1, .length = size, .stride = size});
    std::string content = content_of(record("outer.weir", {batch}));
    content[chunks_of(content)[1].offset] = 'X';
    content.pop_back();
    EXPECT_EQ(open_changed(content).streams().size(), 1U);
}

TEST_F(RecordingTest, FinishedFileOpensFromItsIndexAlone) {
    std::string content = small_file();
    const std::vector<Located> chunks = chunks_of(content);
    std::fill(&content[chunks.front().offset], &content[chunks.back().head.first], 'x');
    const Recording recording = open_changed(content);
    EXPECT_EQ(recording.streams().at(0).longest, 64U);
    EXPECT_TRUE(recording.damage().empty());
    recording.survey();
    EXPECT_EQ(recording.damage().size(), 1U);
}

TEST_F(RecordingTest, IndexOfATerabyteStaysSmall) {
    std::vector<Extent> index;
    for (ByteCount offset = 0; offset < 1024 * gib; offset += 4 * mib) {
        index_chunk(index, {.length = 4 * mib - sizeof(ChunkHead), .stream = 1}, offset);
    }
    EXPECT_LT(index.size(), 600U);
    EXPECT_EQ(index.back().end, 1024 * gib);
}

TEST_F(RecordingTest, LaterVersionIsRefusedByName) {
    std::string content = small_file();
    auto head = load<FileHead>(text_bytes(content).data());
    head.version = 2;
    head.head_crc = crc32c(bytes_of(head).first(offsetof(FileHead, head_crc)));
    std::memcpy(content.data(), &head, sizeof head);
    try {
        open_changed(content);
        FAIL();
    } catch (const Error& error) {
        EXPECT_NE(std::string(error.what()).find("format version 2"), std::string::npos);
    }
}

TEST_F(RecordingTest, OtherFilesAreNoRecordings) {
    const std::string path = folder_.write("notes.txt", "WEIR and some more text");
    EXPECT_FALSE(is_recording(path));
    EXPECT_FALSE(is_recording(folder_.path()));
    EXPECT_THROW(Recording({path}), UsageError);
    EXPECT_THROW(Recording({folder_.path()}), UsageError);
    EXPECT_THROW(Recording({folder_ / "absent"}), UsageError);
}

TEST_F(RecordingTest, WriterNeverOverwrites) {
    folder_.write("taken.weir", "precious");
    EXPECT_THROW(record("taken.weir", {varied_.batch(0, 1)}), Error);
    EXPECT_EQ(content_of(folder_ / "taken.weir"), "precious");
    EXPECT_FALSE(std::filesystem::exists(folder_ / "taken.weir.part"));
}

TEST_F(RecordingTest, CensusCountsWhatTheReadoutNumberedAndIsNotHere) {
    const std::vector<Batch> frames = {varied_.batch(10, 5), varied_.batch(20, 5)};
    const StreamCensus part = take_census(Recording({record("part.weir", frames)})).at(0);
    EXPECT_FALSE(part.totals);
    EXPECT_EQ(part.not_recorded, 5U);

    const Batch end = varied_.note(0, {.frames = 100, .ended = 1});
    const StreamCensus whole =
        take_census(Recording({record("whole.weir", {frames[0], end, frames[1]})})).at(0);
    EXPECT_EQ(whole.frames, 10U);
    EXPECT_EQ(whole.not_recorded, 90U);
}

}  // namespace
}  // namespace weir::test
