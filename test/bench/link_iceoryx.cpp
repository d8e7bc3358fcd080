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

#include "core/waiter.h"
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
                    (load.size + 7) / 8 * 8, queue_of(load) + 16);
    const Fd file(::memfd_create("roudi.toml", 0));
    if (::write(file.get(), config.data(), config.size()) != std::ssize(config)) {
        throw_errno("cannot write its configuration");
    }
    ::dup2(STDOUT_FILENO, STDERR_FILENO);
    const std::string path = fmt::format("/proc/self/fd/{}", file.get());
    become({"iox-roudi", "--config-file", path, "--monitoring-mode", "off", "--log-level", "error",
            "--kill-delay", "1"});
}

void join(std::string_view role) {
    iox_set_loglevel(Iceoryx_LogLevel_Error);
    iox_runtime_init(fmt::format("weir-bench-{}", role).c_str());
}

class IceoryxWriter {
public:
    /// Returns once it has its subscriber.
    IceoryxWriter(const Load& load, const char* topic) : size_(load.size) {
        iox_pub_options_t options;
        iox_pub_options_init(&options);
        options.subscriberTooSlowPolicy = ConsumerTooSlowPolicy_WAIT_FOR_CONSUMER;
        publisher_ = iox_pub_init(&storage_, "weir", "bench", topic, &options);
        wait_for_subscriber(true);
    }
    IceoryxWriter(const IceoryxWriter&) = delete;
    ~IceoryxWriter() { iox_pub_deinit(publisher_); }

    void write(std::uint64_t number) {
        void* chunk = nullptr;
        if (iox_pub_loan_chunk(publisher_, &chunk, size_) != AllocationResult_SUCCESS) {
            throw Error("cannot loan a chunk");
        }
        store(static_cast<std::byte*>(chunk), number);
        iox_pub_publish_chunk(publisher_, chunk);
    }

    void wait_for_subscriber(bool present) {
        while (iox_pub_has_subscribers(publisher_) != present) {
            std::this_thread::sleep_for(1ms);
        }
    }

private:
    std::uint32_t size_;
    iox_pub_storage_t storage_{};
    iox_pub_t publisher_;
};

class IceoryxReader {
public:
    IceoryxReader(const Load& load, const char* topic) {
        iox_sub_options_t options;
        iox_sub_options_init(&options);
        options.queueCapacity = queue_of(load);
        options.queueFullPolicy = QueueFullPolicy_BLOCK_PRODUCER;
        subscriber_ = iox_sub_init(&storage_, "weir", "bench", topic, &options);
    }
    IceoryxReader(const IceoryxReader&) = delete;
    ~IceoryxReader() { iox_sub_deinit(subscriber_); }

    std::uint64_t read() {
        const void* chunk = nullptr;
        while (iox_sub_take_chunk(subscriber_, &chunk) != ChunkReceiveResult_SUCCESS) {
            cpu_pause();
        }
        const auto number = weir::load<std::uint64_t>(static_cast<const std::byte*>(chunk));
        iox_sub_release_chunk(subscriber_, chunk);
        return number;
    }

private:
    iox_sub_storage_t storage_{};
    iox_sub_t subscriber_;
};

class IceoryxConversation final : public Conversation {
public:
    IceoryxConversation(const Load& load, bool leads)
        : in_(load, leads ? "back" : "there"), out_(load, leads ? "there" : "back") {}

    void say(std::uint64_t number) override { out_.write(number); }
    std::uint64_t hear() override { return in_.read(); }

private:
    IceoryxReader in_;
    IceoryxWriter out_;
};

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
        IceoryxWriter writer(load_, "link");
        for (std::uint64_t number = 0; number != last_number;) {
            writer.write(number = numbers.next());
        }
        writer.wait_for_subscriber(false);
    }

    void receive(Checker& checker) override {
        join("receiver");
        IceoryxReader reader(load_, "link");
        for (std::uint64_t number = reader.read(); checker.take(&number);) {
            number = reader.read();
        }
    }

    void converse(bool leads, const std::function<void(Conversation&)>& talk) override {
        join(leads ? "sender" : "receiver");
        IceoryxConversation conversation(load_, leads);
        talk(conversation);
    }

private:
    Load load_;
    Process roudi_;
};

}  // namespace

std::unique_ptr<LinkPeer> make_iceoryx_peer(const Load& load) {
    return std::make_unique<IceoryxPeer>(load);
}

}  // namespace weir::bench
