#include "devices/loop/stage_loop.h"

#include "core/error.h"

namespace weir {

StageLoop::StageLoop(Launch& launch)
    : ConsumerLoop(launch),
      context_(context()),
      stage_(launch, launch.type.make_stage(context_)),
      outputs_(wiring_, *this),
      checkpoint_(launch.memory) {
    held_.restore(checkpoint_.last());
    page_.held.set(held_.count());
}

bool StageLoop::work(Instant /*time*/) {
    if (orphaned()) {
        outputs_.give_up_absent();
    }
    const bool took = take_burst();
    if (took && outputs_.empty()) {
        // Death before this commit: no completion has been shown yet, so the frames come again and count
        // then. Death after it: they come again, and are known.
        checkpoint_.commit(held_.save(checkpoint_.spare()));
        page_.held.set(held_.count());
    }
    const bool moved = outputs_.poll();
    inputs_.flush();
    return took || moved;
}

void StageLoop::take(const Inputs::Delivery& delivery) {
    const Batch batch = delivery.received.batch();
    Jobs& jobs = outputs_.jobs();
    // Death from here until the job is done: the input ticket is still open, so its sender sends it again.
    const JobId job = jobs.open(*delivery.received.origin, delivery.receipt);
    if (batch.is_note()) {
        jobs.add(job, {0, delivery.edge, Fate::delivered});
        outputs_.send(job, batch);
    } else {
        process(job, batch, delivery.edge);
    }
    jobs.release(job);
}

void StageLoop::process(JobId job, const Batch& batch, EdgeIndex edge) {
    const auto note = [&](std::uint32_t count, Fate fate) {
        if (count != 0) {
            outputs_.jobs().add(job, {count, edge, fate});
        }
    };
    const std::uint32_t dead = stage_.process(batch, verdict_);
    std::uint32_t kept = 0;
    std::uint64_t next = 0;
    for (const Verdict::Run& run : verdict_.kept()) {
        if (run.index < next || std::uint64_t{run.index} + run.count > batch.size()) {
            throw Error("the stage kept frames out of order, or frames that are not in its batch");
        }
        next = run.index + run.count;
        kept += run.count;
        if (outputs_.empty()) {
            held_.add(batch.slice(run.index, run.count), fresh_);
        } else {
            outputs_.send(job, batch.slice(run.index, run.count));
        }
    }
    note(kept, outputs_.empty() ? Fate::delivered : Fate::forwarded);
    note(batch.size() - kept - dead, Fate::filtered);
    note(dead, Fate::dead_lettered);
    note(verdict_.corrupt(), Fate::corrupt);
}

void StageLoop::job_done(const Receipt& receipt, std::span<const Outcome> outcomes) {
    inputs_.complete(receipt, outcomes);
    page_.progress.add(receipt.count);
}

bool StageLoop::finished(Instant time) {
    return inputs_over() && outputs_.finish(time);
}

void StageLoop::announce(Instant time) {
    ConsumerLoop::announce(time);
    if (started()) {
        outputs_.announce(upstream(), time);
    }
}

Instant StageLoop::prepare_to_sleep(Instant time) {
    const Instant until = ConsumerLoop::prepare_to_sleep(time);
    return outputs_.prepare_to_sleep() ? until : time;
}

void StageLoop::wake_up() {
    ConsumerLoop::wake_up();
    outputs_.wake_up();
}

void StageLoop::connect(EdgeIndex edge, Fd socket, ConnectionId connection) {
    if (launch_.topology.edges.at(edge).from == launch_.self) {
        outputs_.connect(edge, std::move(socket), connection);
    } else {
        ConsumerLoop::connect(edge, std::move(socket), connection);
    }
}

void StageLoop::end(EdgeIndex edge) {
    if (launch_.topology.edges.at(edge).from == launch_.self) {
        outputs_.give_up(edge);
    } else {
        ConsumerLoop::end(edge);
    }
}

}  // namespace weir
