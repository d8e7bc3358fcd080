#pragma once

#include <functional>
#include <list>

#include "core/containers.h"
#include "devices/stages/assembler/pass.h"

namespace weir::devices {

/// A board does not stop for this many nanoseconds within an image.
inline constexpr WallTime board_pause = 100'000'000;

/// Where a new acquisition began among the packets of one readout. `first` and `unsure` are frame numbers.
struct Cut {
    /// Packets from here on seem to belong to the new acquisition.
    std::uint64_t first = 0;
    /// Packets from here up to `first` may belong to either acquisition.
    std::uint64_t unsure = 0;
    /// The key stepped back and then continued in order, so the cut needs no further confirmation.
    bool is_clear = false;
};

/// What the groups of one assembler share.
struct GroupContext {
    /// How long a complete image waits for a lower key that has no packet yet, or for a Doubt to be resolved.
    Duration grace() const { return std::min<Duration>(200ms, timeout); }

    runtime::HoldingHost& host;
    std::uint32_t parts = 0;
    std::uint64_t last_key = 0;
    Duration timeout{};
    /// Gives the same value for packets of the same group, key and part.
    runtime::HoldingHost::Identify identify;
    /// Called when two different packets claim the same place. `in_turns` means that two senders seem to
    /// alternate, so that no image can be trusted.
    std::function<void(const runtime::HeldFrame& kept, const runtime::HeldFrame& other, bool in_turns)>
        on_clash;
    /// Gives the same value for packets of the same readout and source.
    std::function<std::uint64_t(const runtime::HeldFrame&)> sender_of;
    /// Finished images, whose memory is reused.
    std::vector<Images::node_type> spare;
};

/// Sorts the packets of one `per` group into images, and decides which image goes out next and when.
///
/// A place is one part of one key. Keys rise within a Pass, and a board that reuses a key begins the next
/// pass. A packet for a used place could be late, a duplicate, or the start of a pass, so it joins an image
/// that is *on trial*. A new pass begins if the packets' bytes differ from before, or if whole images repeat.
/// If the old keys continue instead, or the timeout passes, duplicates are released as repeated and other
/// packets go out as an image.
///
/// A packet that fills a hole out of order could be the first of the next pass, so it gets a Doubt. Its image
/// waits until the current pass continues, or the next pass shows whether it has its own packet for that
/// place.
///
/// group.cpp places the packets, group_trial.cpp begins passes at the right Cut, and group_output.cpp
/// chooses what goes out.
class Group {
public:
    explicit Group(GroupContext& context) : context_(context) { add_pass(); }

    /// Returns whether due() may have changed.
    bool add(std::uint64_t key, const ImagePart& part);

    /// When the next decision is due, or `never` if the group holds no packet.
    Instant due() const;

    /// Makes the decision that is due at `time`. If `oldest` is not null, it instead works towards releasing
    /// that frame. Returns the image to send, or null if the decision produced none.
    Image* decide(Instant time, const runtime::HeldFrame* oldest);
    /// Call it once the image from decide() has been sent and its packets released.
    void sent(const Image& image);

    /// Appends every packet that the group holds.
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
    /// The image at that position in the pass before the last, or null.
    Image* previous_image(Position position) {
        return passes_.size() > 1 ? find_image(std::next(passes_.rbegin())->open, position) : nullptr;
    }
    std::uint32_t rank_of(std::uint32_t index) const {
        return direction_ < -1 ? context_.parts - 1 - index : index;
    }

    const PartSet* earlier_parts(Position position) const;
    /// Returns false if it began a new pass, in which case the packet must still be placed.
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
    void split_if_unproven(Image& image);
    Instant trial_due() const;
    Instant head_due() const;
    Instant tail_due() const;
    void drop_empty_passes();

    GroupContext& context_;
    /// Never empty. Only the first pass has sent any image, and it has open images unless it is the last.
    std::list<Pass> passes_;
    Images trial_;
    /// Oldest first.
    Queue<Image*> trial_order_;
    std::size_t convincing_ = 0;
    std::size_t conflicts_ = 0;
    /// Packets whose pass is uncertain. They go out at once, as separate images.
    std::list<Image> loose_;

    /// The latest packet that came in order.
    std::uint16_t ordered_stream_ = 0;
    std::uint64_t ordered_number_ = 0;
    /// The arrival of the latest packet, and how many packets have come since the last pause.
    WallTime arrival_ = 0;
    std::uint64_t since_pause_ = 0;
    /// A hash of the order in which the parts of the last complete image came, or 0.
    std::uint64_t sent_order_ = 0;
    /// Whether consecutive keys have been seen. If so, the distance between two keys is a number of images.
    bool dense_ = false;
    /// Votes on the order of parts: up when the index rises by one, and down when it falls by one.
    int direction_ = 0;
    /// Rises when two senders seem to alternate, and falls with each pass.
    unsigned turns_ = 0;
};

}  // namespace weir::devices
