#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "format/decode/decoder.h"

// A readout whose format has a stream header or state sends contexts as notes, ahead of the frames that they
// describe. Recordings store them. docs/reference/recording-format.md gives the layout.

namespace weir::format {

/// All that a decoder needs in order to start at one frame of a stream.
struct Context {
    /// A recorder has worked it out from its own frames, so a decoder that has seen the frame before knows
    /// at least as much.
    static constexpr std::uint64_t derived = 1;
    /// Only the header is known.
    static constexpr std::uint64_t lacks_state = 2;

    /// The number of the frame before which it holds.
    std::uint64_t frame = 0;
    std::uint64_t flags = 0;
    std::vector<std::byte> header;
    /// What Decoder::save_state() wrote.
    std::vector<std::byte> state;
};

/// Whether the frames of this format cannot be decoded each on its own.
bool needs_context(const Format& format);

/// Whether a note that is not unframed is a context. If not, it has totals: see format/note.h.
bool is_context(ByteView note);
/// Appends the context to `bytes`.
void encode_context(const Context& context, std::vector<std::byte>& bytes);
/// Nothing if the bytes are no context, as those of any other note are not.
std::optional<Context> decode_context(ByteView bytes);

/// Decodes numbered frames of one stream, and adopts each context at its frame. So any part of a stream gives
/// the same rows as it does within the whole. Frames that are absent or out of order count as a loss.
class StreamDecoder {
public:
    /// The format has a layout or a stream header.
    explicit StreamDecoder(const Format& format, Decoder::Output output = Decoder::Output::rows);

    /// For its tables() and undecoded().
    Decoder& decoder() { return decoder_; }

    /// Keeps the context until decode() comes to its frame. Contexts may come twice, and in any order. No
    /// frame below `floor` will come any more.
    void add_context(Context context, std::uint64_t floor = 0);

    /// As Decoder::decode(), for frames with consecutive numbers from `first` on. It may use fewer frames
    /// also because a context stands between them.
    std::size_t decode(std::uint64_t first, std::span<const ByteView> frames);

    // For a caller that finds the frames itself.

    /// A new stream starts here, with this header and no state.
    void start_stream(ByteView header);
    /// Frames may be absent here. That makes the state stale, unless the format's counter would show it.
    void note_gap();
    /// Takes over a context at once, whatever its frame.
    void adopt(const Context& context);

    /// The context of the frame after the last one that was decoded.
    Context context() const;

    /// Replaces `bytes` with all that restore() needs, in another process, to go on from here.
    void save(std::vector<std::byte>& bytes) const;
    /// Takes what save() wrote. No bytes change nothing.
    void restore(ByteView bytes);

private:
    void adopt_header(ByteView header);
    void move_to(std::uint64_t frame);
    void drop_first_waiting();

    Format format_;
    Decoder decoder_;
    /// The number after that of the last frame, or nothing before the first.
    std::optional<std::uint64_t> next_;
    /// The contexts that decode() has not come to, by rising frame, and the size of their contents.
    std::deque<Context> waiting_;
    ByteCount waiting_size_ = 0;
};

}  // namespace weir::format
