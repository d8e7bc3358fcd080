#include "transport/channel/shmem/socket_base.h"

namespace weir {
namespace {

class ShmemFactory final : public SocketFactory {
public:
    explicit ShmemFactory(ByteCount pool_size) : arena_(shmem::ShmemArena::create(pool_size)) {}

    std::unique_ptr<Socket> open(const SocketContext& context) override {
        using enum SocketType;
        switch (context.config.type) {
            case pub:
            case xpub:
            case sub:
            case xsub:
                return shmem::make_subscription_socket(context, *arena_);
            case req:
            case rep:
            case router:
                return shmem::make_envelope_socket(context, *arena_);
            default:
                return std::make_unique<shmem::ShmemSocket>(context, *arena_);
        }
    }

    Part allocate(std::size_t size) override {
        std::optional<Part> part = size == 0 ? Part() : arena_->allocate(size);
        return part ? std::move(*part) : Part::on_heap(size);
    }

private:
    shmem::ShmemArena::Owner arena_;
};

}  // namespace

std::unique_ptr<SocketFactory> make_shmem_factory(ByteCount pool_size) {
    return std::make_unique<ShmemFactory>(pool_size);
}

}  // namespace weir
