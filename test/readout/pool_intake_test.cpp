#include "readout/pool_intake.h"

#include <gtest/gtest.h>

#include <random>

#include "core/error.h"
#include "core/options/yaml.h"
#include "readout/plan.h"
#include "support/bench_wiring.h"
#include "transport/link/inputs.h"

namespace weir {
namespace {

using namespace transport;
using namespace format;
using namespace runtime;
using namespace readout;

using Frames = std::map<std::uint64_t, std::string>;

constexpr std::size_t slot = 16 * kib;
constexpr std::size_t most_read = 4 * kib;

struct Killed {};

/// Frames of random lengths: a magic, a length, a counter and letters.
std::vector<std::string> make_frames(std::mt19937& random, std::size_t count, std::size_t longest) {
    std::vector<std::string> frames;
    std::size_t size = 8;
    for (std::uint32_t number = 0; number < count; ++number) {
        size = random() % 50 == 0 ? 8 + random() % (random() % 4 == 0 ? longest - 8 : 100) : size;
        std::string& frame = frames.emplace_back(size, static_cast<char>('a' + number % 26));
        frame.replace(0, 8,
                      "\xfe\xed" + std::string(bytes_text(bytes_of(static_cast<std::uint16_t>(size)))) +
                          std::string(bytes_text(bytes_of(number))));
    }
    return frames;
}

Frames numbered(const std::vector<std::string>& frames) {
    Frames by_number;
    for (const std::string& frame : frames) {
        by_number.emplace(by_number.size(), frame);
    }
    return by_number;
}

/// A readout and its receiver in one thread, with what the supervisor would keep between its processes.
class Readout : public testing::Test {
protected:
    void start_process(std::optional<std::uint64_t> limit = {}) {
        intake_.reset();
        publisher_.reset();
        process_.generation = generation_++;
        process_.resident = std::make_shared<Resident>();
        process_.earlier_pools = pools_;
        publisher_.emplace(process_, sending_.links, [this](std::uint32_t done) { pools_.erase(done); });
        pools_[process_.generation] = open_pool(Fd::copy_of(publisher_->pool().fd()));
        intake_.emplace(plan_, *publisher_, limit, false);
        auto [ours, theirs] = MessageSocket::make_pair();
        publisher_->outputs().connect(0, std::move(ours), generation_);
        inputs_.connect(0, std::move(theirs), generation_);
    }

    /// Frames are read only now, as late as can be, so that a slot which was reused too early shows.
    void consume() {
        if (mortal_ && random_() % 4 == 0) {
            throw Killed{};
        }
        publisher_->poll();
        waiter_.wait(now());
        for (Inputs::Delivery delivery{}; inputs_.receive(delivery);) {
            const Batch batch = delivery.received.batch();
            for (std::uint32_t i = 0; i < batch.size(); ++i) {
                const std::string frame(bytes_text(batch.frame(i)));
                ASSERT_EQ(received_.emplace(batch.first() + i, frame).first->second, frame);
            }
            if (batch.is_unframed()) {
                const std::string note(bytes_text(batch.note()));
                ASSERT_EQ(notes_.emplace(batch.first(), note).first->second, note);
            }
            inputs_.complete(delivery.receipt, Fate::delivered);
        }
        inputs_.flush();
        if (mortal_ && random_() % 4 == 0) {
            throw Killed{};
        }
        publisher_->poll();
    }

    /// Does what the readout's loop does until `step` has found room.
    template <class Step>
    void retry(Step step) {
        while (!std::invoke(step, *intake_)) {
            intake_->publish_if_due(PoolIntake::Occasion::boundary);
            consume();
        }
    }

    template <class Ask>
    ByteSpan wait_for(Ask ask) {
        ByteSpan memory;
        retry(&PoolIntake::take_deferred);
        while ((memory = ask()).empty()) {
            intake_->publish();
            consume();
        }
        return memory;
    }

    /// Gives the stream from `at` on in random pieces, each in one of the ways that a driver has.
    void play(std::string_view stream, std::size_t at = 0) {
        while (at < stream.size()) {
            DriverCursor mark{};
            store(mark.data(), at);
            intake_->mark(mark);
            const ByteView data = text_bytes(stream.substr(at, 1 + random_() % (most_read - 64)));
            const std::size_t hole = random_() % 2 * (random_() % 64);
            const unsigned way = random_() % 3;
            const ByteSpan memory = way == 0   ? wait_for([&] { return intake_->room(most_read); })
                                    : way == 1 ? wait_for([&] { return intake_->borrow(); })
                                               : ByteSpan();
            if (!memory.empty()) {
                std::ranges::copy(data, memory.data() + hole);
            }
            const ByteView placed = memory.empty() ? data : memory.subspan(hole, data.size());
            const std::size_t cut = random_() % data.size();
            intake_->deliver(
                std::array{Piece{placed.first(cut), at}, Piece{placed.subspan(cut), at + way % 2}});
            if (way == 1) {
                intake_->give_back(memory);
            }
            at += data.size();
            // A driver may go on for a while after the intake is blocked.
            if (way != 2 || random_() % 2 == 0) {
                retry(&PoolIntake::take_deferred);
            }
        }
    }

    void finish() {
        if (publisher_->committed().totals.ended == 0) {
            retry(&PoolIntake::take_deferred);
            intake_->end_input(false);
            retry(&PoolIntake::publish_end);
        }
        while (!publisher_->all_complete()) {
            consume();
        }
    }

    std::string with_noise(const std::vector<std::string>& frames) {
        std::string stream;
        for (const std::string& frame : frames) {
            const std::size_t noise =
                random_() % 100 == 0 ? random_() % (random_() % 4 == 0 ? 8 * slot : 20) : 0;
            stream += std::string(noise, '?') + frame;
            noise_ += noise;
        }
        return stream;
    }

    /// The frames and the unframed pieces, each in its place.
    std::string as_sent() const {
        std::vector<std::byte> sent;
        auto frame = received_.begin();
        const auto add_frames = [&](std::uint64_t before) {
            for (; frame != received_.end() && frame->first < before; ++frame) {
                std::ranges::copy(text_bytes(frame->second), std::back_inserter(sent));
            }
        };
        std::uint64_t index = 0;
        for (const auto& [serial, bytes] : notes_) {
            const UnframedNote note = decode_unframed(text_bytes(bytes)).value();
            EXPECT_EQ(note.index, index++);
            for (const UnframedPiece& piece : note.pieces) {
                add_frames(piece.head.frame);
                piece.append_to(sent);
            }
        }
        add_frames(UINT64_MAX);
        return std::string(bytes_text(sent));
    }

    Journal::Snapshot last_commit() { return Journal(memory_.bytes(), 1).read(); }

    std::mt19937 random_{1};
    ReadoutPlan plan_{
        {.format = Format::parse(parse_yaml("{byte_order: little, header: 8, magic: {offset: 0, hex: FEED},"
                                            " length: {offset: 2, size: 2}, sequence: {offset: 4, size: 4}}",
                                            "test")),
         .longest = slot - most_read,
         .slot_size = slot,
         .slots = 5},
        nullptr,
        {},
        {.room = most_read}};
    Topology topology_{{{"board"}, {"sink"}}, {{.from = 0, .to = 1, .queue = 3}}};
    SharedMemory page_ = SharedMemory::create("page", sizeof(CounterPage));
    SharedMemory memory_ = SharedMemory::create("kept", kept_memory_size);
    std::string node_;
    Value nothing_;
    MessageSocket control_;
    ProcessContext process_{.node = node_,
                            .configuration = nothing_,
                            .topology = topology_,
                            .type = readout_type(),
                            .options = nothing_,
                            .control = control_,
                            .page = page_.as<CounterPage>(),
                            .memory = memory_.bytes(),
                            .plan = &plan_};
    Waiter waiter_;
    test::BenchWiring sending_{topology_, 0, waiter_};
    test::BenchWiring receiving_{topology_, 1, waiter_};
    Inputs inputs_{receiving_.links, {}};
    std::map<std::uint32_t, Pool> pools_;
    std::uint32_t generation_ = 0;
    std::optional<Publisher> publisher_;
    std::optional<PoolIntake> intake_;
    Frames received_;
    /// The unframed ones, by serial.
    Frames notes_;
    std::size_t noise_ = 0;
    bool mortal_ = false;
};

TEST_F(Readout, FramesAreTheSameHoweverTheDriverCutsAndPlacesTheStream) {
    const std::vector<std::string> frames = make_frames(random_, 5000, plan_.longest);
    start_process();
    const std::string stream = with_noise(frames) + "\xfe\xed";
    play(stream);
    finish();
    EXPECT_TRUE(as_sent() == stream);
    EXPECT_TRUE(received_ == numbered(frames));
    EXPECT_EQ(last_commit().record.totals.skipped_bytes, noise_ + 2);
    EXPECT_EQ(intake_->free_slots(), plan_.slots);
}

TEST_F(Readout, ASuccessorGoesOnInPlaceAndCountsNothingTwice) {
    const std::vector<std::string> frames = make_frames(random_, 3000, plan_.longest);
    const std::string stream = with_noise(frames);
    mortal_ = true;
    for (bool done = false; !done;) {
        try {
            start_process();
            play(stream, load<std::size_t>(publisher_->committed().place.mark.data()));
            finish();
            done = true;
        } catch (const Killed&) {
            ASSERT_LT(generation_, 10000U);
        }
    }
    EXPECT_GT(generation_, 20U);
    EXPECT_TRUE(as_sent() == stream);
    EXPECT_TRUE(received_ == numbered(frames));
    const Journal::Snapshot last = last_commit();
    EXPECT_EQ(last.record.totals.skipped_bytes, noise_);
    EXPECT_EQ(last.tally[0][static_cast<std::size_t>(Fate::delivered)], frames.size());
    EXPECT_EQ(last.sources.at(0).frames, frames.size());
    EXPECT_EQ(last.sources.at(0).repeated, 0U);
    EXPECT_EQ(pools_.size(), 1U);
}

TEST_F(Readout, TheFrameLimitIsExact) {
    std::vector<std::string> frames = make_frames(random_, 1000, 100);
    start_process(777);
    play(with_noise(frames));
    finish();
    frames.resize(777);
    EXPECT_TRUE(received_ == numbered(frames));
}

TEST_F(Readout, ABoardThatCannotWaitHasItsDropsCountedAndNotTakenForMissing) {
    plan_.needs.can_wait = false;
    start_process();
    const std::vector<std::string> frames = make_frames(random_, 5000, 2000);
    for (const std::string& frame : frames) {
        intake_->deliver(std::array{Piece{text_bytes(frame), 1, Piece::Kind::datagram}});
    }
    finish();
    const Journal::Snapshot last = last_commit();
    EXPECT_GT(last.record.totals.pool_full, 0U);
    EXPECT_EQ(last.record.totals.pool_full + received_.size(), frames.size());
    EXPECT_EQ(last.sources.at(0).missing, 0U);
}

TEST_F(Readout, AMalformedDatagramIsKeptOrElseCountedAsDropped) {
    plan_.needs.can_wait = false;
    start_process();
    const std::string datagram(1000, '?');
    for (int count = 0; count < 200; ++count) {
        intake_->deliver(std::array{Piece{text_bytes(datagram), 1, Piece::Kind::datagram}});
    }
    finish();
    const StreamTotals totals = last_commit().record.totals;
    EXPECT_GT(totals.malformed, plan_.slots * slot / datagram.size() * 3 / 4);
    EXPECT_GT(totals.pool_full, 0U);
    EXPECT_EQ(totals.malformed + totals.pool_full, 200U);
    EXPECT_EQ(as_sent().size(), totals.malformed * datagram.size());
    EXPECT_EQ(intake_->free_slots(), plan_.slots);
}

TEST_F(Readout, AFullPoolSetsDataAsideAndTakesItLaterInOrder) {
    start_process();
    const std::vector<std::string> frames = make_frames(random_, 3000, 2000);
    std::string sent;
    std::string buffer;
    for (std::size_t at = 0; at < frames.size(); ++at) {
        buffer = frames[at] + (at % 7 == 0 ? "?" : "");
        sent += buffer;
        intake_->deliver(std::array{Piece{text_bytes(buffer), 1, Piece::Kind::datagram}});
    }
    ASSERT_TRUE(intake_->blocked());
    EXPECT_TRUE(intake_->room(1).empty());
    finish();
    EXPECT_TRUE(as_sent() == sent);
    const ReadoutRecord last = last_commit().record;
    EXPECT_EQ(last.totals.malformed, (frames.size() + 6) / 7);
    EXPECT_EQ(last.place.counts.datagrams + last.totals.malformed, frames.size());
    EXPECT_EQ(last.place.counts.malformed_bytes + last.totals.bytes, sent.size());
}

TEST_F(Readout, ASlotCannotBeGivenBackTwice) {
    start_process();
    const ByteSpan borrowed = intake_->borrow();
    intake_->give_back(borrowed);
    EXPECT_THROW(intake_->give_back(borrowed), Error);
    EXPECT_EQ(intake_->free_slots(), plan_.slots);
}

}  // namespace
}  // namespace weir
