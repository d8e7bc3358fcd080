#pragma once

#include <list>
#include <map>

#include "core/queue.h"
#include "devices/assembler/history.h"

namespace weir {

/// The packets of one key that have come so far.
struct Image {
    Position position = 0;
    /// In the order taken.
    std::vector<ImagePart> parts;
    PartSet present;
    Instant opened;
    /// How many images its pass had opened before it.
    std::uint64_t serial = 0;
    /// On trial: how many of its parts the earlier image of that key had as well.
    std::uint32_t echoes = 0;
    /// On trial: it has enough of them to look like a new use of the key.
    bool convincing = false;
};

using Images = std::map<Position, Image>;

/// What the groups of one assembler share.
struct GroupContext {
    CollectorHost& host;
    std::uint32_t parts = 0;
    std::uint64_t last_key = 0;
    Duration timeout{};
    /// Images that are done with, kept for their memory.
    std::vector<Images::node_type> spare;
};

/// Sorts the packets of one `per` group into images, and says which image is next and when.
///
/// Keys rise within a *pass*; a board that restarts its keys begins the next. A packet for a key that is used
/// up could be late, a copy, or the start of a pass, and only the packets after it can tell. So it joins an
/// image that is *on trial*. Two convincing ones begin a pass. If the old keys go on instead, or the timeout
/// passes, their packets are let go as late or repeated.
class Group {
public:
    explicit Group(GroupContext& context) : context_(context), passes_(1) {}

    /// Returns whether due() may have changed.
    bool add(std::uint64_t key, const ImagePart& part);

    /// When the next decision is to be made. `never` if it keeps no packet.
    Instant due() const;

    /// Makes the decision that is due at `time`, or that brings the release of `oldest` nearer if that is not
    /// null. Returns the image to send, or null if the decision was another.
    Image* decide(Instant time, const Kept* oldest);
    /// The image from decide() has gone out, and its packets are let go.
    void sent(const Image& image);

    void save(Packer& state) const;
    void restore(Unpacker& state);

private:
    /// How far one part has got in a pass.
    struct Reach {
        Position position = 0;
        std::uint64_t period = 0;
        bool seen = false;
    };

    struct Pass {
        Images open;
        History history;
        std::vector<Reach> reach;
        /// The lowest and the highest position, once `opened` is not 0.
        Position bottom = 0;
        Position top = 0;
        std::uint64_t opened = 0;
    };

    struct Packet {
        Position position;
        const ImagePart& part;
    };

    Position position_of(std::uint64_t key) const;
    bool has_left_behind(const Pass& pass, const Packet& packet) const;
    Image* straggler_of(const Packet& packet);
    Image& open(Images& images, const Packet& packet);
    void count_opening(Pass& pass, Image& image);
    static void advance(Pass& pass, Position position, const ImagePart& part);
    bool put(Pass& pass, Image& image, const Packet& packet) const;
    const PartSet* earlier_parts(Position position) const;
    void put_on_trial(const Packet& packet);
    bool is_convincing(const Image& image, const PartSet* earlier) const;
    bool stands_alone(const Image& image) const;
    void begin_pass();
    void end_trial();
    Instant trial_due() const;
    Instant head_due() const;
    Instant tail_due() const;
    bool is_complete(const Image& image) const { return image.parts.size() == context_.parts; }

    GroupContext& context_;
    /// Never empty. All but the last have open images, and only the first has sent any.
    std::list<Pass> passes_;
    Images trial_;
    /// Oldest first.
    Queue<Image*> trial_order_;
    std::size_t convincing_ = 0;
    /// Keys have been seen to count in ones, so a distance between them is a number of images.
    bool dense_ = false;
};

}  // namespace weir
