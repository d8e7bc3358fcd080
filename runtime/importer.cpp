#include "runtime/importer.h"

namespace weir::runtime {

Importer::Importer(Publisher& publisher, Save save, const std::function<void(Unpacker&)>& restore)
    : publisher_(publisher),
      save_(std::move(save)),
      emitter_(publisher, false),
      streams_(publisher.stream_memory(), publisher.committed().state.store.streams) {
    for (const HeldStream& known : streams_.all()) {
        indexes_.emplace(std::pair(known.info.id, known.branch), indexes_.size());
        publisher_.add_passed_stream(known.info, known.branch);
    }
    if (publisher.committed().state.commits != 0) {
        Unpacker state(publisher.committed_state());
        restore(state);
        held_.restore(state.rest());
    }
}

void Importer::add_stream(const transport::StreamInfo& info, std::uint64_t branch) {
    if (indexes_.emplace(std::pair(info.id, branch), streams_.place_of(info, branch, false)).second) {
        publisher_.add_passed_stream(info, branch);
    }
}

std::optional<std::uint16_t> Importer::find_stream(std::uint64_t id, std::uint64_t branch) const {
    const auto found = indexes_.find({id, branch});
    return found != indexes_.end() ? std::optional(found->second) : std::nullopt;
}

std::uint64_t Importer::room_for(std::uint32_t longest, std::uint32_t frames) {
    // Between resends, every other frame may need a handle of its own.
    if (publisher_.next_serial() - publisher_.completed_serial() > Journal::window / 2) {
        return 0;
    }
    return std::min<std::uint64_t>(frames, emitter_.make_room(longest, frames) / std::max(longest, 1U));
}

void Importer::add_keys(std::uint16_t index, std::uint64_t floor, std::uint64_t first, std::uint32_t count) {
    held_.add({stream(index).info.id, stream(index).branch, floor, first, count}, fresh_);
}

// Compressed frames cannot be taken apart, so they all go on if any is new. The sinks know the other keys.
bool Importer::add_packed(std::uint16_t index, const transport::Handle& batch, ByteView bytes) {
    if (emitter_.make_room(bytes.size(), 1) == 0) {
        return false;
    }
    add_keys(index, batch.floor, batch.first, batch.count);
    if (!fresh_.empty()) {
        publisher_.add_passed_packed(index, batch, emitter_.copy_in(bytes));
    }
    return true;
}

StateRecord Importer::write_state() {
    Packer state(publisher_.next_state());
    save_(state);
    return {.commits = publisher_.committed().state.commits + 1,
            .size = state.size() + held_.save(state.rest()),
            .store = {.streams = streams_.all().size()}};
}

// Death before a commit: nothing of it was acknowledged, so it comes again and is new. Death after it: the
// successor sends the frames on, and knows their keys when they come again.
void Importer::commit() {
    publisher_.publish({}, write_state());
}

bool Importer::commit_end() {
    return publisher_.publish_end({}, write_state());
}

}  // namespace weir::runtime
