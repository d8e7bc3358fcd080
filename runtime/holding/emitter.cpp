#include "runtime/holding/emitter.h"

#include <algorithm>

#include "core/copy.h"

namespace weir::runtime {

ByteCount Emitter::make_room(ByteCount least, std::size_t frames) {
    settle();
    if (!publisher_.has_room(frames)) {
        return 0;
    }
    if (slot_.size() - filled_ < std::max<ByteCount>(least, 1)) {
        const ByteSpan next = publisher_.slots().take();
        if (next.empty()) {
            return 0;
        }
        if (least > next.size()) {
            throw Error("the stage made a frame that is longer than it had declared");
        }
        if (!slot_.empty()) {
            publisher_.slots().put_back(slot_, publisher_.next_serial());
            publisher_.slots().completed(publisher_.completed_serial());
        }
        slot_ = next;
        filled_ = 0;
    }
    return slot_.size() - filled_;
}

ByteSpan Emitter::room(std::size_t size) {
    return make_room(size, 1) == 0 ? ByteSpan() : slot_.subspan(std::exchange(filled_, filled_ + size), size);
}

ByteView Emitter::copy_in(ByteView bytes) {
    const ByteSpan copy = slot_.subspan(std::exchange(filled_, filled_ + bytes.size()), bytes.size());
    copy_bytes(bytes, copy.data());
    return copy;
}

ByteSpan Emitter::emit(std::size_t size, WallTime arrival) {
    const ByteSpan frame = room(size);
    unsettled_ = frame;
    arrival_ = arrival;
    return frame;
}

void Emitter::settle() {
    if (!unsettled_.empty()) {
        publisher_.tracker().count(unsettled_, publisher_.totals().frames, arrival_);
        publisher_.add(std::exchange(unsettled_, {}), arrival_);
    }
    if (singly_) {
        publisher_.close_handle();
    }
}

bool Emitter::pass(const HeldFrame& frame) {
    const ByteSpan copy = room(frame.size);
    if (copy.data() != nullptr) {
        copy_bytes(frame.bytes(), copy.data());
        publisher_.add_passed(frame.stream, frame.number, copy, frame.arrival);
    }
    return copy.data() != nullptr;
}

void Emitter::decided_below(std::uint16_t stream, std::uint64_t floor) {
    decided_.resize(std::max<std::size_t>(decided_.size(), stream + 1U));
    if (floor <= decided_[stream]) {
        return;
    }
    decided_[stream] = floor;
    // Some of those frames may have been passed on just now, so the floor holds once all so far has
    // completed.
    const Floor next{publisher_.next_serial(), stream, floor};
    if (!floors_.empty() && floors_.back().serial == next.serial && floors_.back().stream == stream) {
        floors_.back() = next;
    } else if (floors_.size() < Journal::window) {
        floors_.push_back(next);
    }
}

void Emitter::raise_floors() {
    for (; !floors_.empty() && floors_.front().serial <= publisher_.completed_serial(); floors_.pop_front()) {
        publisher_.set_passed_floor(floors_.front().stream, floors_.front().floor);
    }
}

std::size_t Emitter::free_slots() const {
    const bool idle = !slot_.empty() && publisher_.next_serial() == publisher_.completed_serial();
    return publisher_.slots().free() + (idle ? 1 : 0);
}

}  // namespace weir::runtime
