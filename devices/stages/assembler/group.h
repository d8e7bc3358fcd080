#pragma once

#include <functional>
#include <list>

#include "core/containers.h"
#include "devices/stages/assembler/cut.h"
#include "devices/stages/assembler/pass.h"

namespace weir::devices {

/// What the groups of one assembler share.
struct GroupContext {
    /// How long a complete image waits for a lower key of which nothing has come, or for a doubt to pass.
    Duration grace() const { return std::min<Duration>(200ms, timeout); }

    runtime::HoldingHost& host;
    std::uint32_t parts = 0;
    std::uint64_t last_key = 0;
    Duration timeout{};
    /// Equal for packets of one group, key and part.
    runtime::HoldingHost::Identify identify;
    /// Hears of two packets that differ and claim one place. `in_turns` says that two senders seem to take
    /// turns, so that no image can be trusted.
    std::function<void(const runtime::HeldFrame& kept, const runtime::HeldFrame& other, bool in_turns)>
        on_clash;
    /// Images that are done with, kept for their memory.
    std::vector<Images::node_type> spare;
};

/// Sorts the packets of one `per` group into images, and says which image is next and when.
///
/// Keys rise within a Pass; a board that uses a key again begins the next. A packet for a place that is used
/// up could be late, a copy, or the start of a pass, so it joins an image that is *on trial*. Packets with
/// other bytes than before begin a pass, and so do whole images that come again. If the old keys go on
/// instead, or the timeout passes, copies are let go as repeated, and other bytes go out as an image.
///
/// A packet that fills a hole out of order could be the first of the next pass. It gets a Doubt, and its
/// image waits until the pass goes on, or until the next pass shows whether it has a packet of its own there.
///
/// group.cpp places the packets, group_trial.cpp begins passes where find_cut() says, and group_output.cpp
/// chooses what goes out.
class Group {
public:
    explicit Group(GroupContext& context) : context_(context) { add_pass(); }

    /// Returns whether due() may have changed.
    bool add(std::uint64_t key, const ImagePart& part);

    /// When the next decision is to be made. `never` if it keeps no packet.
    Instant due() const;

    /// Makes the decision that is due at `time`, or that brings the release of `oldest` nearer if that is not
    /// null. Returns the image to send, or null if the decision was another.
    Image* decide(Instant time, const runtime::HeldFrame* oldest);
    /// The image from decide() has gone out, and its packets are let go.
    void sent(const Image& image);

    /// Appends every packet that it keeps.
    void list_packets(std::vector<const runtime::HeldFrame*>& packets) const;

    void save(Packer& state) const;
    void restore(Unpacker& state);

private:
    struct Packet {
        Position position;
        ImagePart part;
    };

    Pass& add_pass();
    Image& open(Images& images, Position position, Instant time);
    Image& open_in(Pass& pass, Position position, Instant time);
    bool fill(Pass& pass, Image* image, Position position, const ImagePart& part);
    static void doubt(const Pass& pass, Image& image, ImagePart& part, Doubt reason);
    bool has_left_behind(const Pass& pass, const Packet& packet) const;
    bool place_lagging(std::uint64_t key, const ImagePart& part);
    bool place_straggler(std::uint64_t key, const ImagePart& part);
    bool place_in_closed(std::list<Pass>::iterator pass, Packet packet, bool doubtful);
    bool take_place_over(Image& image, const Packet& packet);
    bool equals_earlier(const ImagePart& part) const;
    void release(const ImagePart& part, ReleaseReason use) const { context_.host.release(*part.frame, use); }
    bool is_complete(const Image& image) const { return image.parts.size() == context_.parts; }
    std::uint32_t rank_of(std::uint32_t index) const {
        return direction_ < -1 ? context_.parts - 1 - index : index;
    }

    const PartSet* earlier_parts(Position position) const;
    /// Returns false if it has begun a pass, and the packet is still to be placed.
    bool put_on_trial(Packet packet);
    bool is_convincing(const Image& image, const PartSet* earlier) const;
    bool has_looped(const Image& image, const ImagePart& copy) const;
    bool stands_alone(const Image& image) const;
    void watch_for_turns(const Image& earlier, const Packet& packet);
    bool came_last(const ImagePart& part) const;
    void begin_pass(const Packet& cause);
    Cut cut_before(const Packet& cause) const;
    void adopt(Images::node_type node);
    void mark_doubts(const Pass& old, Image& image, const Packet& cause, const Cut& cut);
    void move_leading_parts(Image& image, Pass& next);
    void end_trial();

    const Image* successor_of(const Image& image) const;
    void settle_doubts(Image& image);
    Instant trial_due() const;
    Instant head_due() const;
    Instant tail_due() const;
    void drop_empty_passes();

    GroupContext& context_;
    /// Never empty. Only the first has sent any image, and it has open ones unless it is the last.
    std::list<Pass> passes_;
    Images trial_;
    /// Oldest first.
    Queue<Image*> trial_order_;
    std::size_t convincing_ = 0;
    std::size_t conflicts_ = 0;
    /// Packets that belong to no pass for certain. They go out at once, as images of their own.
    std::list<Image> loose_;

    /// The latest packet that came in order.
    std::uint16_t ordered_stream_ = 0;
    std::uint64_t ordered_number_ = 0;
    /// Keys have been seen to count in ones, so a distance between them is a number of images.
    bool dense_ = false;
    /// Rises when a part follows the one below it, and falls when it follows the one above it.
    int direction_ = 0;
    /// Rises when two senders seem to take turns, and falls with each pass.
    unsigned turns_ = 0;
};

}  // namespace weir::devices
