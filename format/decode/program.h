#pragma once

#include <optional>
#include <string>
#include <vector>

#include "format/decode/arithmetic.h"

namespace weir::format {

/// The steps of a description, checked and turned into LLVM's text. The classes of decoder.h run them.
struct Program {
    /// One entry of the key `state`. For each value of its key, it has two words of memory: a value and a
    /// tag.
    struct State {
        // A tag of 0 says that the value is unknown. The bits above these two tell which source has set it.
        static constexpr std::uint64_t is_set = 1;
        static constexpr std::uint64_t is_stale = 2;

        /// A key with more bits than this is looked up in a hash table. That table has a count and then a
        /// word for each slot, which is 0 or the key plus 1.
        static constexpr unsigned direct_bits = 12;
        static constexpr std::size_t hash_slots = 4096;
        static constexpr std::size_t most_keys = 3072;

        std::string name;
        /// The bits of each part of the key. The first part has the highest bits.
        std::vector<unsigned> key_bits;
        decoding::Range range;
        std::optional<std::int64_t> initial;
        bool goes_stale = true;
        /// Its key tells the sources apart, so a loss leaves the other sources' values good.
        bool is_per_source = false;
        /// Where its words start in the memory of all state. A hash table follows them.
        std::size_t offset = 0;

        unsigned total_bits() const;
        bool is_hashed() const { return total_bits() > direct_bits; }
        /// The last slot of a hashed state stands for every key that has not been set.
        std::size_t slots() const { return is_hashed() ? hash_slots + 1 : std::size_t{1} << total_bits(); }
        std::size_t table_offset() const { return offset + 2 * slots(); }
        std::size_t end() const { return table_offset() + (is_hashed() ? 1 + hash_slots : 0); }
    };

    /// Each text below defines a function of this type, which sets `*status` unless it succeeds.
    ///
    /// `read_header` and `measure` get bytes and their number, and return a length. `words[0]` says whether
    /// the stream ends after those bytes. They add the rounds of their loops to `words[1]`.
    ///
    /// `decode` and `follow` get Frame records and their number, and return how many they have finished.
    /// `words[0]` is a FindSlot. For each table there follow the number of its rows, the most that fit, and
    /// for each column a ColumnWords. The number of rows is updated only on success.
    using Function = std::uint64_t (*)(const void* input, std::uint64_t count, std::uint64_t* words,
                                       std::uint64_t* state, std::uint64_t* header, std::int64_t* status);
    struct Frame {
        const std::byte* bytes;
        std::uint64_t size;
        /// The tag of the state that this frame sets.
        std::uint64_t tag;
    };
    enum ColumnWords : unsigned { values_word, known_word, starts_word, value_room_word, column_words };
    /// Returns the slot of a key. If it is absent, and is not or cannot be added, that is `hash_slots`.
    using FindSlot = std::uint64_t (*)(std::uint64_t* table, std::uint64_t key, std::uint64_t adds);

    /// A status from `first_cause` on is a position in `causes`. A negative one says that the room in
    /// `words[-status]` was too small.
    static constexpr std::int64_t needs_more = 1;
    static constexpr std::int64_t first_cause = 2;

    std::vector<TableInfo> tables;
    std::vector<State> states;
    /// Each value of the stream's header has two words: the value, and whether it is known.
    std::size_t header_words = 0;
    /// Whether the layout refers to a value of the stream's header.
    bool needs_header = false;
    /// Why data did not fit, for the user.
    std::vector<std::string> causes;

    /// Empty without the key `stream_header`.
    std::string read_header;
    /// Finds the end of a frame. Empty without `length: layout`.
    std::string measure;
    /// Empty without the key `layout`.
    std::string decode;
    /// Like `decode`, but it only keeps the state up to date. Empty without state.
    std::string follow;
};

/// Compiles the keys `stream_header`, `state`, `layout` and `clocks` of `description`. `framing` is the
/// canonical form of its other keys. Throws UsageError with the place.
Program compile_program(const Value& description, const Value& framing);

}  // namespace weir::format
