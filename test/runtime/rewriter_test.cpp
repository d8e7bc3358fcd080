#include "runtime/rewriter.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "support/bench_wiring.h"
#include "transport/link/inputs.h"

namespace weir {
namespace {

using namespace transport;
using namespace runtime;

/// A rewriter and its receiver in one thread. Each byte of a frame is the low byte of its number.
class Rewriting : public testing::Test, private BatchListener {
protected:
    static constexpr std::uint32_t frames = 16;

    Rewriting() {
        auto [ours, theirs] = MessageSocket::make_pair();
        outputs_.connect(0, std::move(ours), 1);
        inputs_.connect(0, std::move(theirs), 1);
    }

    /// Drops, keeps or replaces each frame of one batch. Returns whether the stage wrote into the pool.
    bool rewrite(std::size_t replaced_size) {
        while (!rewriter_.ready() || !outputs_.ready()) {
            consume();
        }
        std::array<std::byte, frames> bytes{};
        const ByteSpan room = rewriter_.room();
        verdict_.clear(room);
        for (std::uint32_t index = 0; index < frames; ++index) {
            bytes[index] = static_cast<std::byte>(next_ + index);
            if (const unsigned choice = random_() % 8; choice == 0) {
                verdict_.keep(index);
                expected_[next_ + index] = 1;
            } else if (choice != 1) {
                std::ranges::fill(verdict_.replace(index, replaced_size), bytes[index]);
                expected_[next_ + index] = replaced_size;
            }
        }
        const Handle handle{.first = next_, .bytes = frames, .count = frames, .length = 1, .stride = 1};
        next_ += frames;
        const PendingId id = outputs_.pending().open(rewriter_.origin_for(input_), {.link = next_});
        rewriter_.send(id, Batch(input_.stream, 0, bytes, handle), verdict_);
        outputs_.pending().release(id);
        return verdict_.content().data() == room.data();
    }

    /// Reads one handle, as late as can be, so that memory which was reused too early shows.
    void consume() {
        waiter_.wait(now());
        if (Inputs::Delivery delivery{}; inputs_.receive(delivery)) {
            const Batch batch = delivery.received.batch();
            EXPECT_LE(batch.bytes(), process_.product.longest);
            for (std::uint32_t index = 0; index < batch.size(); ++index) {
                const std::uint64_t number = batch.first() + index;
                EXPECT_TRUE(bytes_text(batch.frame(index)) ==
                            std::string(expected_[number], static_cast<char>(number)));
                expected_.erase(number);
            }
            inputs_.complete(delivery.receipt, Fate::delivered);
            inputs_.flush();
        }
        outputs_.poll();
        rewriter_.poll();
    }

    void drain() {
        while (!outputs_.pending().all_done()) {
            consume();
        }
        EXPECT_TRUE(expected_.empty());
    }

private:
    void batch_done(const Receipt& receipt, std::span<const Outcome> /*outcomes*/) override {
        rewriter_.batch_done(receipt);
    }

    std::mt19937 random_{1};
    Topology topology_{{{"stage"}, {"sink"}}, {{.from = 0, .to = 1, .queue = 4096}}};
    SharedMemory page_ = SharedMemory::create("page", sizeof(CounterPage));
    std::string node_;
    Value nothing_;
    DeviceType type_;
    MessageSocket control_;
    ProcessContext process_{.node = node_,
                            .configuration = nothing_,
                            .topology = topology_,
                            .type = type_,
                            .options = nothing_,
                            .control = control_,
                            .page = page_.as<CounterPage>(),
                            .product = {.kind = Product::Kind::packed, .longest = 2 * mib}};
    Waiter waiter_;
    test::BenchWiring sending_{topology_, 0, waiter_};
    test::BenchWiring receiving_{topology_, 1, waiter_};
    Inputs inputs_{receiving_.links, {}};
    Outputs outputs_{sending_.links, *this};
    Rewriter rewriter_{process_, outputs_};
    Origin input_;
    Verdict verdict_;
    std::uint64_t next_ = 0;
    /// The lengths of the frames that are on their way, by number.
    std::map<std::uint64_t, std::size_t> expected_;
};

TEST_F(Rewriting, AStageWritesInPlaceThoughItsPoolFillsAndWraps) {
    for (int batch = 0; batch < 40; ++batch) {
        EXPECT_TRUE(rewrite(200'001 - 5000 * std::min(batch, 10))) << batch;
    }
    drain();
}

TEST_F(Rewriting, OutputThatOutgrowsTheFreeRoomArrivesWhole) {
    for (int batch = 0; batch < 70; ++batch) {
        rewrite(50'001);
    }
    EXPECT_FALSE(rewrite(mib));
    EXPECT_TRUE(rewrite(3));
    drain();
}

}  // namespace
}  // namespace weir
