#include "transport/channel/message.h"

#include "core/copy.h"

namespace weir::transport {
namespace {

class HeapBytes final : public PartOwner {
public:
    explicit HeapBytes(std::size_t size) : bytes_(static_cast<std::byte*>(::operator new(size))) {}
    HeapBytes(const HeapBytes&) = delete;
    HeapBytes& operator=(const HeapBytes&) = delete;
    ~HeapBytes() override { ::operator delete(bytes_); }

    const std::byte* data() const { return bytes_; }

private:
    void released() override { delete this; }

    std::byte* bytes_;
};

}  // namespace

Part Part::on_heap(std::size_t size) {
    auto* owner = new HeapBytes(size);
    return Part(ByteView(owner->data(), size), owner);
}

Part Part::copy_of(ByteView bytes) {
    Part part = on_heap(bytes.size());
    copy_bytes(bytes, part.writable().data());
    return part;
}

}  // namespace weir::transport
