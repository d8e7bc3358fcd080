#include "recording/write_thread.h"

#include <pthread.h>

#include <algorithm>
#include <csignal>

#include "core/error.h"
#include "core/log.h"

namespace weir::recording {
namespace {

constexpr Duration retry_interval = 100ms;
/// How long a file that has all its frames stays open for the run's last assessment.
constexpr Duration assessment_patience = 5s;

}  // namespace

WriteThread::WriteThread(FileSeries& series, ChunkQueue& queue, Owner owner)
    : series_(series),
      queue_(queue),
      owner_(std::move(owner)),
      errors_(owner_.counters.get("write_errors", "Attempts to write, sync or close a file that failed")),
      watch_(owner_.waiter.watch(event_.fd(), [this] { event_.clear(); })),
      thread_([this] { run(); }) {}

WriteThread::~WriteThread() {
    stopping_.store(true);
    work_.ring();
    thread_.join();
}

bool WriteThread::sync() {
    const Sync state = sync_.load();
    if (state == Sync::idle) {
        sync_.store(Sync::wanted);
        work_.ring();
    } else if (state == Sync::done) {
        sync_.store(Sync::idle);
    }
    return state == Sync::done;
}

void WriteThread::resume() {
    refusing_.store(false, std::memory_order_release);
    work_.ring();
}

void WriteThread::add_assessment(const RunAssessment& assessment) {
    const std::lock_guard lock(reports_mutex_);
    assessments_.push_back(assessment);
    has_assessments_.store(true);
    work_.ring();
}

void WriteThread::settle() {
    if (!settling_.exchange(true)) {
        work_.ring();
    }
}

void WriteThread::finish() {
    if (!finishing_.exchange(true)) {
        work_.ring();
    }
}

bool WriteThread::announce() {
    if (!has_reports_.load(std::memory_order_acquire)) {
        return false;
    }
    std::vector<std::string> paths;
    std::vector<std::string> losses;
    {
        const std::lock_guard lock(reports_mutex_);
        paths.swap(closed_);
        losses.swap(losses_);
        has_reports_.store(false);
    }
    std::ranges::for_each(losses, owner_.on_loss);
    std::ranges::for_each(paths, owner_.on_closed);
    announced_.fetch_add(paths.size());
    work_.ring();
    return true;
}

void WriteThread::run() {
    // Signals are for the device's thread. With SIGXFSZ blocked, a limit on file size is a failed write.
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
    ::pthread_setname_np(::pthread_self(), "weir-write");
    owner_.trouble.set("");

    Waiter waiter;
    const Waiter::Watch watch = waiter.watch(work_.fd(), [this] { work_.clear(); });
    while (!stopping_.load()) {
        try {
            if (!step()) {
                if (!in_doubt()) {
                    recovered();
                }
                waiter.wait(
                    std::min({early_close_, series_.close_due(), series_.sync_due(), series_.look_due()}));
            }
        } catch (const Error& error) {
            fail(error);
            // Each directory gets one try at once.
            if (failures_ % series_.settings().directories.size() == 0 && !(owner_.may_refuse && refuse())) {
                const Instant retry = now() + retry_interval;
                while (now() < retry && !stopping_.load()) {
                    waiter.wait(retry);
                }
            }
        }
    }
}

void WriteThread::pass_on(const std::vector<std::string>& closed) {
    const std::vector<std::string> losses = series_.take_losses();
    if (!closed.empty() || !losses.empty()) {
        const std::lock_guard lock(reports_mutex_);
        closed_.insert(closed_.end(), closed.begin(), closed.end());
        losses_.insert(losses_.end(), losses.begin(), losses.end());
        has_reports_.store(true, std::memory_order_release);
        event_.ring();
    }
}

/// Does the most urgent piece of work, and returns whether there was one.
bool WriteThread::step() {
    series_.announced(announced_.load());
    pass_on(series_.publish());
    if (now() >= series_.look_due()) {
        series_.look();
    }

    // Read before the queue and the assessments, so that the last of each is seen too.
    const bool settling = settling_.load();
    const bool finishing = finishing_.load();
    const Instant time = now();
    if (time >= std::min(series_.close_due(), early_close_)) {
        early_close_ = time >= early_close_ ? never : early_close_;
        series_.close();
    } else if (time >= series_.sync_due()) {
        series_.sync();
    } else if (sync_.load() == Sync::wanted) {
        if (series_.sync_due() != never) {
            series_.sync();
        }
        sync_.store(Sync::done);
        event_.ring();
    } else if (store_assessment()) {
        return true;
    } else if (has_buffer()) {
        write_some();
    } else {
        return settling && wind_up(finishing);
    }
    return true;
}

bool WriteThread::has_buffer() const {
    return !is_refusing() && queue_.has_submitted();
}

bool WriteThread::store_assessment() {
    if (!has_assessments_.load()) {
        return false;
    }
    std::unique_lock lock(reports_mutex_);
    const RunAssessment next = assessments_.front();
    lock.unlock();
    series_.add_assessment(next);
    lock.lock();
    assessments_.pop_front();
    has_assessments_.store(!assessments_.empty());
    return true;
}

/// Takes the next step towards the end, once all buffers are written. Returns whether there was one.
bool WriteThread::wind_up(bool finishing) {
    if (finished() || (settled() && !finishing)) {
        return false;
    }
    if (!settled()) {
        series_.settle();
        pass_on({});
        early_close_ = now() + assessment_patience;
        settled_.store(true, std::memory_order_release);
    } else if (!series_.finished()) {
        series_.finish();
    } else {
        recovered();
        finished_.store(true, std::memory_order_release);
    }
    event_.ring();
    return true;
}

/// Every directory has failed, and other recorders can take the frames. Returns whether that left less to do.
bool WriteThread::refuse() {
    if (has_buffer()) {
        in_doubt_.store(true);
        refusing_.store(true, std::memory_order_release);
        event_.ring();
        return true;
    }
    // With no frame left to write, the run need not wait for this disk to come back.
    if (finishing_.load() && !finished()) {
        if (series_.has_written()) {
            const std::lock_guard lock(reports_mutex_);
            losses_.push_back("its last file could not be written: " + owner_.trouble.get());
            has_reports_.store(true, std::memory_order_release);
        }
        finished_.store(true, std::memory_order_release);
    }
    settled_.store(settling_.load(), std::memory_order_release);
    event_.ring();
    return false;
}

void WriteThread::write_some() {
    if (!queue_.is_buffer_written()) {
        // After a failure it goes a chunk at a time, to use whatever room there is.
        series_.extend(queue_, failures_ != 0 ? 1 : SIZE_MAX);
    }
    if (queue_.is_buffer_written()) {
        recovered();
        queue_.release();
        event_.ring();
    }
}

void WriteThread::fail(const std::exception& error) {
    ++failures_;
    errors_.add();
    const std::string message = error.what();
    owner_.trouble.set(message);
    // The file's number changes from try to try, so only a new directory or cause is worth a line.
    const std::string cause = series_.directory() + message.substr(message.rfind(':') + 1);
    if (std::find(logged_.begin(), logged_.end(), cause) == logged_.end()) {
        logged_.push_back(cause);
        log_error("{}; {} the frames that are not yet written, and trying again", message,
                  owner_.may_refuse ? "offering other recorders" : "keeping");
    }
    series_.roll_back();
    series_.move_on();
    pass_on({});
    // The device shows how many frames it holds, which has changed if the buffer is written in part.
    event_.ring();
}

void WriteThread::recovered() {
    if (failures_ != 0) {
        failures_ = 0;
        in_doubt_.store(false);
        logged_.clear();
        owner_.trouble.set("");
        log_info("writing again, in {}", series_.directory());
    }
}

}  // namespace weir::recording
