#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <thread>

extern "C" {
#include <iceoryx_binding_c/log.h>
#include <iceoryx_binding_c/publisher.h>
#include <iceoryx_binding_c/runtime.h>
#include <iceoryx_binding_c/subscriber.h>
}

#include "core/spinner.h"
#include "link_peer.h"
#include "process.h"

namespace weir::bench {
namespace {

/// The longest queue that Debian's build allows.
constexpr std::uint32_t longest_queue = 256;

std::uint32_t queue_of(const Load& load) {
    return std::min(load.depth(), longest_queue);
}

/// One pool that fits the load, in place of the default's seven.
[[noreturn]] void become_roudi(const Load& load) {
    const std::string config =
        fmt::format("[general]\nversion = 1\n[[segment]]\n[[segment.mempool]]\nsize = {}\ncount = {}\n",
                    (load.size + 7) / 8 * 8, queue_of(load) + 8);
    const Fd file(::memfd_create("roudi.toml", 0));
    if (::write(file.get(), config.data(), config.size()) != std::ssize(config)) {
        throw_errno("cannot write its configuration");
    }
    ::dup2(STDOUT_FILENO, STDERR_FILENO);
    const std::string path = fmt::format("/proc/self/fd/{}", file.get());
    ::execlp("iox-roudi", "iox-roudi", "--config-file", path.c_str(), "--monitoring-mode", "off",
             "--log-level", "error", "--kill-delay", "1", nullptr);
    throw_errno("cannot run iox-roudi, of the package iceoryx");
}

/// Zero copy, and a subscriber that polls without ever sleeping, which is iceoryx's fastest way. It has no
/// call for a burst.
class IceoryxPeer : public LinkPeer {
public:
    explicit IceoryxPeer(const Load& load)
        : load_(load), roudi_("RouDi", [&]() -> std::string { become_roudi(load); }) {
        roudi_.wait_for("RouDi is ready");
    }

    void send(Numbers& numbers) override {
        join("sender");
        iox_pub_options_t options;
        iox_pub_options_init(&options);
        options.subscriberTooSlowPolicy = ConsumerTooSlowPolicy_WAIT_FOR_CONSUMER;
        iox_pub_storage_t storage;
        iox_pub_t publisher = iox_pub_init(&storage, "weir", "bench", "link", &options);
        wait_for_subscriber(publisher, true);
        for (std::uint64_t number = 0; number != last_number;) {
            void* chunk = nullptr;
            if (iox_pub_loan_chunk(publisher, &chunk, load_.size) != AllocationResult_SUCCESS) {
                throw Error("cannot loan a chunk");
            }
            number = numbers.next();
            store(static_cast<std::byte*>(chunk), number);
            iox_pub_publish_chunk(publisher, chunk);
        }
        wait_for_subscriber(publisher, false);
        iox_pub_deinit(publisher);
    }

    void receive(Checker& checker) override {
        join("receiver");
        iox_sub_options_t options;
        iox_sub_options_init(&options);
        options.queueCapacity = queue_of(load_);
        options.queueFullPolicy = QueueFullPolicy_BLOCK_PRODUCER;
        iox_sub_storage_t storage;
        iox_sub_t subscriber = iox_sub_init(&storage, "weir", "bench", "link", &options);
        for (bool more = true; more;) {
            const void* chunk = nullptr;
            if (iox_sub_take_chunk(subscriber, &chunk) == ChunkReceiveResult_SUCCESS) {
                more = checker.take(chunk);
                iox_sub_release_chunk(subscriber, chunk);
            } else {
                cpu_pause();
            }
        }
        iox_sub_deinit(subscriber);
    }

private:
    static void join(std::string_view role) {
        iox_set_loglevel(Iceoryx_LogLevel_Error);
        iox_runtime_init(fmt::format("weir-bench-{}", role).c_str());
    }

    static void wait_for_subscriber(iox_pub_t publisher, bool present) {
        while (iox_pub_has_subscribers(publisher) != present) {
            std::this_thread::sleep_for(1ms);
        }
    }

    Load load_;
    Process roudi_;
};

}  // namespace

std::unique_ptr<LinkPeer> make_iceoryx_peer(const Load& load) {
    return std::make_unique<IceoryxPeer>(load);
}

}  // namespace weir::bench
