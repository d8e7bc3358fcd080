#include "devices/network/remote_frame_writer.h"

#include <algorithm>

#include "format/unframed.h"

namespace weir::devices {
namespace {

using frame_wire::Kind;

// The kept memory: the journal, the streams, and two copies of the state.
constexpr ByteCount streams_offset = runtime::Journal::size;
constexpr ByteCount state_offset = streams_offset + 48 * mib;
constexpr ByteCount state_size = (runtime::kept_memory_size - state_offset) / 2;

/// Stands in the journal where a readout has its board's mark.
struct Record {
    std::uint64_t streams = 0;
    std::uint64_t state_size = 0;
};

Record record_of(const runtime::Publisher& publisher) {
    return load<Record>(publisher.committed().place.mark.data());
}

}  // namespace

RemoteFrameWriter::RemoteFrameWriter(const runtime::ProcessContext& process, runtime::Publisher& publisher,
                                     Senders& senders)
    : process_(process),
      publisher_(publisher),
      senders_(senders),
      emitter_(publisher, false),
      streams_(process.memory.subspan(streams_offset, runtime::StreamTable::memory_size),
               record_of(publisher).streams) {
    for (const runtime::HeldStream& stream : streams_.all()) {
        places_.emplace(std::pair(stream.info.id, stream.branch), places_.size());
        publisher_.add_passed_stream(stream.info, stream.branch);
    }
    if (const std::uint64_t commits = publisher.committed().place.units; commits != 0) {
        Unpacker state(state_memory(commits).first(record_of(publisher).state_size));
        senders_.restore(state);
        held_.restore(state.rest());
    }
}

ByteSpan RemoteFrameWriter::state_memory(std::uint64_t commit) const {
    return process_.memory.subspan(state_offset + commit % 2 * state_size, state_size);
}

void RemoteFrameWriter::begin(transport::PeerId peer, const transport::Message& message) {
    const frame_wire::Head& head = reader_.emplace(message).head();
    const ByteView body = reader_->body();
    next_ = 0;
    if (Senders::concerns(head.kind)) {
        senders_.take(peer, head, bytes_text(body));
    } else if (!senders_.knows(peer)) {
        throw Error("its sender has not greeted");
    } else if (head.kind == Kind::stream) {
        Unpacker description(body);
        const auto [info, branch] = runtime::unpack_stream(description);
        if (places_.emplace(std::pair(info.id, branch), streams_.place_of(info, branch, false)).second) {
            publisher_.add_passed_stream(info, branch);
        }
    } else {
        const auto place = places_.find({head.stream, head.branch});
        if (place == places_.end()) {
            throw Error("its stream has not been described");
        }
        stream_ = place->second;
        if (reader_->shortest() < streams_.all()[stream_].format.header()) {
            throw Error("a frame is shorter than its format's header");
        }
        if (head.kind == Kind::note &&
            (head.length != 0 ? !format::decode_unframed(body) : !format::decode_note(body))) {
            throw Error("its note cannot be read");
        }
    }
}

ByteCount RemoteFrameWriter::limit() const {
    return head().kind == Kind::note ? process_.plan->table_size() / 2 : process_.plan->slot_size;
}

std::uint64_t RemoteFrameWriter::wanted() const {
    const std::uint64_t limit = process_.frame_limit.value_or(UINT64_MAX);
    return limit - std::min(limit, publisher_.totals().frames);
}

bool RemoteFrameWriter::resume() {
    const frame_wire::Head& head = reader_->head();
    if (head.kind == Kind::note) {
        return publisher_.add_passed_note(stream_,
                                          {.first = head.first,
                                           .arrival = head.arrival,
                                           .bytes = head.bytes,
                                           .length = head.length,
                                           .kind = transport::HandleKind::note},
                                          reader_->body());
    }
    if (head.count != 0 && !(head.kind == Kind::frames ? take_frames() : take_whole())) {
        return false;
    }
    if (head.count != 0) {
        emitter_.decided_below(stream_, head.floor);
    }
    return true;
}

/// A key is held only once there is room for its frame, since the next commit says that both are safe.
bool RemoteFrameWriter::take_frames() {
    const frame_wire::Head& head = reader_->head();
    while (next_ != head.count) {
        // Between resends, every other frame may need a handle of its own.
        if (publisher_.next_serial() - publisher_.committed().oldest > runtime::Journal::window / 2) {
            return false;
        }
        const ByteCount room = emitter_.make_room(reader_->longest(), head.count - next_);
        const auto count = static_cast<std::uint32_t>(
            std::min<std::uint64_t>({head.count - next_, room / std::max(reader_->longest(), 1U), wanted()}));
        if (count == 0) {
            return false;
        }
        held_.add({head.stream, head.branch, head.floor, head.first + next_, count}, fresh_);
        for (const runtime::Verdict::Run& run : fresh_) {
            for (std::uint32_t index = next_ + run.index; index < next_ + run.index + run.count; ++index) {
                publisher_.add_passed(stream_, head.first + index, emitter_.copy_in(reader_->frame(index)),
                                      reader_->arrival(index));
            }
        }
        next_ += count;
    }
    return true;
}

/// Compressed frames cannot be taken apart, so they go on if any is fresh. The sinks know the other keys.
bool RemoteFrameWriter::take_whole() {
    const frame_wire::Head& head = reader_->head();
    if (wanted() == 0 || emitter_.make_room(head.bytes, 1) == 0) {
        return false;
    }
    held_.add({head.stream, head.branch, head.floor, head.first, head.count}, fresh_);
    if (!fresh_.empty()) {
        publisher_.add_passed_packed(stream_,
                                     {.first = head.first,
                                      .arrival = head.arrival,
                                      .count = head.count,
                                      .length = head.length,
                                      .stride = head.codec},
                                     emitter_.copy_in(reader_->body()));
    }
    return true;
}

runtime::BoardPlace RemoteFrameWriter::write_state() {
    runtime::BoardPlace place{.units = publisher_.committed().place.units + 1};
    // Into the copy that the last commit does not use.
    Packer state(state_memory(place.units));
    senders_.save(state);
    store(place.mark.data(), Record{streams_.all().size(), state.size() + held_.save(state.rest())});
    return place;
}

// Death before a commit: nothing of it was acknowledged, so it comes again and is fresh. Death after it: the
// successor sends the frames on, and knows their keys when they come again.
void RemoteFrameWriter::commit() {
    publisher_.publish(write_state());
}

bool RemoteFrameWriter::commit_end() {
    return publisher_.publish_end(write_state());
}

}  // namespace weir::devices
