#pragma once

#include <algorithm>
#include <functional>
#include <map>

#include "runtime/held_keys.h"
#include "runtime/holding/emitter.h"
#include "runtime/holding/frame_store.h"

namespace weir::runtime {

/// The recovery of a source whose frames have their keys already, as those of other nodes do. It copies each
/// frame into the publisher's pool once, however often it comes, and commits the keys with the frames.
class Importer {
public:
    /// Adds the source's own state to a commit.
    using Save = std::function<void(Packer&)>;

    /// Goes on from the publisher's last commit. If there is one, `restore` reads what `save` wrote for it.
    Importer(Publisher& publisher, Save save, const std::function<void(Unpacker&)>& restore);

    /// Does nothing if the stream is known. Throws Error when there is no room, or its format cannot be read.
    void add_stream(const transport::StreamInfo& info, std::uint64_t branch);
    std::optional<std::uint16_t> find_stream(std::uint64_t id, std::uint64_t branch) const;
    const HeldStream& stream(std::uint16_t index) const { return streams_.all()[index]; }

    /// Takes frames from `next` on, out of the `batch.count` that `batch` names, and at most `most`. Returns
    /// how many it has taken, which is 0 when there is no room. `frames` has frame(i), arrival(i) and
    /// longest().
    template <class Frames>
    std::uint32_t add_frames(std::uint16_t index, const transport::Handle& batch, Frames& frames,
                             std::uint32_t next, std::uint64_t most) {
        // A key is held only once there is room for its frame, since the next commit says that both are safe.
        const auto count =
            static_cast<std::uint32_t>(std::min(room_for(frames.longest(), batch.count - next), most));
        if (count == 0) {
            return 0;
        }
        add_keys(index, batch.floor, batch.first + next, count);
        for (const Verdict::Run& run : fresh_) {
            for (std::uint32_t at = next + run.index; at < next + run.index + run.count; ++at) {
                publisher_.add_passed(index, batch.first + at, emitter_.copy_in(frames.frame(at)),
                                      frames.arrival(at));
            }
        }
        return count;
    }

    /// Takes compressed frames, or returns false when there is no room.
    bool add_packed(std::uint16_t index, const transport::Handle& batch, ByteView bytes);

    /// Publishes all that has been taken.
    void commit();
    /// The same for the last time. Returns false when there is no room for that yet.
    bool commit_end();

    Emitter& emitter() { return emitter_; }

private:
    /// How many of that many frames fit the pool now.
    std::uint64_t room_for(std::uint32_t longest, std::uint32_t frames);
    void add_keys(std::uint16_t index, std::uint64_t floor, std::uint64_t first, std::uint32_t count);
    StateRecord write_state();

    Publisher& publisher_;
    Save save_;
    Emitter emitter_;
    StreamTable streams_;
    /// The index of each stream, by its id and branch.
    std::map<std::pair<std::uint64_t, std::uint64_t>, std::uint16_t> indexes_;
    HeldKeys held_;
    std::vector<Verdict::Run> fresh_;
};

}  // namespace weir::runtime
