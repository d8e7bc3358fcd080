#pragma once

#include <unordered_map>

#include "format/table.h"

// Runs the steps of a description. Making any of these objects may compile the steps to machine code, which
// takes some tens of milliseconds, once in each process, and may throw Error. One thread uses each object.

namespace weir::format {

/// The type of Program::Function.
using CompiledSteps = std::uint64_t (*)(const void*, std::uint64_t, std::uint64_t*, std::uint64_t*,
                                        std::uint64_t*, std::int64_t*);

/// How far a stream's header or a frame reaches.
struct Extent {
    enum Kind { found, mismatch, needs_more };
    Kind kind = found;
    std::size_t length = 0;
    /// For `mismatch`: which step failed, and how. It lives as long as the format.
    std::string_view cause;
    /// How many rounds the loops of the steps have made, as a measure of their work.
    std::uint64_t rounds = 0;
};

/// The values of the header with which a stream or a file starts.
class StreamHeader {
public:
    explicit StreamHeader(const Format& format);

    /// Reads the header at the start of `data`. With `closed`, no more bytes will follow. Unless the header
    /// is found, nothing changes. A header may be empty, and without the key `stream_header` it always is.
    Extent read(ByteView data, bool closed);

    /// The header that was last found.
    ByteView bytes() const { return bytes_; }
    /// Whether frames can be measured and decoded: a header was found, or the layout can do without.
    bool is_usable() const { return is_usable_; }

    /// For `length: layout`: where the frame at the start of `data` ends. It does not look at the format's
    /// magic, `match` or limits.
    Extent measure_frame(ByteView data, bool closed) const;

private:
    friend class Decoder;

    Extent run(CompiledSteps steps, ByteView data, bool closed, std::uint64_t* values) const;

    Format format_;
    CompiledSteps read_ = nullptr;
    /// It is compiled when it is first needed.
    mutable CompiledSteps measure_ = nullptr;
    mutable std::vector<std::uint64_t> values_;
    std::vector<std::byte> bytes_;
    bool is_usable_;
};

/// Turns the frames of one stream, in their order, into rows.
///
/// A frame that does not fit the layout adds no row and sets no state. The state goes stale at such a frame,
/// at a jump in a source's counter, and at note_loss(). The rows do not depend on how the frames are cut into
/// calls.
class Decoder {
public:
    enum class Output { rows, state_only };

    /// The frames that did not fit.
    struct Undecoded {
        std::uint64_t frames = 0;
        ByteCount bytes = 0;
        /// Why the last one did not. It lives as long as the format.
        std::string_view cause;
    };

    /// The rows of one frame take at most this much, shared equally by the tables and their list columns.
    static constexpr ByteCount most_output = 256 * mib;

    /// The format has a layout.
    explicit Decoder(const Format& format, Output output = Output::rows);

    StreamHeader& header() { return header_; }
    const StreamHeader& header() const { return header_; }

    /// Adds the frames' rows to tables(), and returns how many frames it has used. That is all of them,
    /// unless the tables have grown so large that the caller should clear them first. It is at least one.
    std::size_t decode(std::span<const ByteView> frames);

    /// In the order of Format::tables(). The caller clears them when it has taken their rows.
    std::span<Rows> tables() { return tables_; }
    const Undecoded& undecoded() const { return undecoded_; }

    /// Frames of any source may be absent before the next one.
    void note_loss();

    /// Replaces `bytes` with all that the frames so far have left behind, apart from the header. Recordings
    /// store this form.
    void save_state(std::vector<std::byte>& bytes) const;
    /// Takes what save_state() wrote for this description; no bytes stand for the start of a stream. Returns
    /// false, and starts afresh, if they do not fit.
    bool restore_state(ByteView bytes);

private:
    struct Input {
        const std::byte* bytes;
        std::uint64_t size;
        std::uint64_t tag;
    };

    /// A source's last counter, and the field with which that restarts.
    struct Count {
        std::uint64_t number = 0;
        std::uint64_t period = 0;
        bool is_known = false;
    };

    /// What one frame has done to its source's count, so that this can be taken back.
    struct CountChange {
        Count* count = nullptr;
        Count before;
        bool is_jump = false;
    };

    /// A table's rows or a list column's values, which the steps fill.
    struct Buffer {
        std::size_t table;
        /// Nothing for the rows.
        std::optional<std::size_t> column;
        /// The position of its room among the words.
        std::size_t word;
        /// The most rows or values that one frame may add.
        std::size_t limit;
    };

    CountChange follow_count(Input& frame);
    /// Returns how many frames it has used.
    std::size_t run_unbroken(std::span<const Input> frames);
    std::size_t call(std::span<const Input> frames, std::int64_t& status);
    std::pair<std::size_t, std::size_t> used_and_room(const Buffer& buffer);
    /// Returns false if the buffer already has all the room that one frame may take.
    bool grow(std::size_t word);
    void reject(const Input& frame, std::string_view cause);
    void mark_stale(std::uint64_t tag);
    bool is_full();
    void reset_state();
    bool read_state(std::span<const std::uint64_t> words);

    Format format_;
    StreamHeader header_;
    CompiledSteps steps_ = nullptr;
    std::vector<Rows> tables_;
    std::vector<Buffer> buffers_;
    std::vector<std::uint64_t> words_;
    std::vector<std::uint64_t> state_;
    /// The state before the current call, to go back to when a frame fails.
    std::vector<std::uint64_t> snapshot_;
    bool may_go_stale_ = false;
    /// By the source's tag.
    std::unordered_map<std::uint64_t, Count> counts_;
    std::vector<Input> inputs_;
    std::vector<CountChange> changes_;
    Undecoded undecoded_;
};

}  // namespace weir::format
