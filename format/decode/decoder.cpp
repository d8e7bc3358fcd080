#include "format/decode/decoder.h"

#include <array>
#include <utility>

#include "core/checksums.h"
#include "format/counter_ruler.h"
#include "format/decode/jit.h"
#include "format/decode/program.h"
#include "format/layout.h"

namespace weir::format {
namespace {

using State = Program::State;

static_assert(std::is_same_v<CompiledSteps, Program::Function>);

/// decode() returns early once the tables hold this much.
constexpr ByteCount enough_output = 64 * mib;
/// A failure repeats the frames before it in its call, so a call has no more than this.
constexpr std::size_t frames_a_call = 4096;
constexpr std::size_t most_counted_sources = 4096;
constexpr unsigned tag_flag_bits = 2;
/// In the saved state, a record starts with the position of its state, or with one of these. The first is
/// added to that position for the value of all keys that have no record.
constexpr std::uint64_t saved_rest = 256;
constexpr std::uint64_t saved_count = 512;

CompiledSteps compiled(const std::string& text) {
    return reinterpret_cast<CompiledSteps>(decoding::compile_to_machine_code(text));
}

std::uint64_t find_state_slot(std::uint64_t* table, std::uint64_t key, std::uint64_t adds) {
    std::uint64_t& count = table[0];
    std::uint64_t* keys = table + 1;
    for (std::uint64_t slot = mix(0, key);; ++slot) {
        slot %= State::hash_slots;
        if (keys[slot] == key + 1) {
            return slot;
        }
        if (keys[slot] == 0) {
            if (adds == 0 || count == State::most_keys) {
                return State::hash_slots;
            }
            ++count;
            keys[slot] = key + 1;
            return slot;
        }
    }
}

std::uint64_t as_word(const void* pointer) {
    return reinterpret_cast<std::uintptr_t>(pointer);
}

ByteCount row_bytes(const TableInfo& table) {
    ByteCount bytes = 0;
    for (const ColumnInfo& column : table.columns) {
        bytes += (column.is_list ? 4 : size_of(column.type)) + (column.may_be_unknown ? 1 : 0);
    }
    return bytes;
}

}  // namespace

StreamHeader::StreamHeader(const Format& format) : format_(format), is_usable_(true) {
    if (const Program* program = format.program(); program != nullptr && !program->read_header.empty()) {
        read_ = compiled(program->read_header);
        values_.resize(program->header_words);
        is_usable_ = !program->needs_header;
        read({}, true);
    }
}

Extent StreamHeader::run(CompiledSteps steps, ByteView data, bool closed, std::uint64_t* values) const {
    std::array<std::uint64_t, 2> words = {closed ? 1U : 0U, 0};
    std::int64_t status = 0;
    const std::size_t length = steps(data.data(), std::min<std::size_t>(data.size(), UINT32_MAX),
                                     words.data(), nullptr, values, &status);
    if (status < Program::first_cause) {
        return {status == 0 ? Extent::found : Extent::needs_more, length, {}, words[1]};
    }
    return {Extent::mismatch, 0, format_.program()->causes[status - Program::first_cause], words[1]};
}

Extent StreamHeader::read(ByteView data, bool closed) {
    // The steps write the values only when they have succeeded.
    const Extent extent = read_ == nullptr ? Extent() : run(read_, data, closed, values_.data());
    if (extent.kind == Extent::found) {
        bytes_ = std::vector(data.begin(), data.begin() + static_cast<std::ptrdiff_t>(extent.length));
        is_usable_ = true;
    }
    return extent;
}

Extent StreamHeader::measure_frame(ByteView data, bool closed) const {
    if (!is_usable_) [[unlikely]] {
        return {Extent::mismatch, 0, "the stream's header is missing"};
    }
    if (measure_ == nullptr) [[unlikely]] {
        measure_ = compiled(format_.program()->measure);
    }
    return run(measure_, data, closed, values_.data());
}

Decoder::Decoder(const Format& format, Output output)
    : format_(format), header_(format), words_{reinterpret_cast<std::uintptr_t>(&find_state_slot)} {
    static_assert(sizeof(Input) == sizeof(Program::Frame));
    const Program& program = *format.program();
    if (const std::string& text = output == Output::rows ? program.decode : program.follow; !text.empty()) {
        steps_ = compiled(text);
    }
    for (const TableInfo& table :
         std::span(program.tables).first(output == Output::rows ? program.tables.size() : 0)) {
        buffers_.push_back({tables_.size(), std::nullopt, words_.size() + 1, most_output / row_bytes(table)});
        words_.resize(words_.size() + 2);
        for (std::size_t column = 0; column < table.columns.size(); ++column) {
            if (table.columns[column].is_list) {
                buffers_.push_back({tables_.size(), column, words_.size() + Program::value_room_word,
                                    most_output / size_of(table.columns[column].type)});
            }
            words_.resize(words_.size() + Program::column_words);
        }
        tables_.emplace_back(table);
    }
    for (Buffer& buffer : buffers_) {
        buffer.limit /= buffers_.size();
    }
    may_go_stale_ = std::ranges::any_of(program.states, &State::goes_stale);
    reset_state();
}

void Decoder::reset_state() {
    const std::vector<State>& states = format_.program()->states;
    state_.assign(states.empty() ? 0 : states.back().end(), 0);
    counts_.clear();
    for (const State& state : states) {
        for (std::size_t slot = 0; state.initial && slot < state.slots(); ++slot) {
            state_[state.offset + 2 * slot] = static_cast<std::uint64_t>(*state.initial);
            state_[state.offset + 2 * slot + 1] = State::is_set;
        }
    }
}

void Decoder::note_loss() {
    mark_stale(State::is_set);
}

/// A tag without a source stands for every source.
void Decoder::mark_stale(std::uint64_t tag) {
    const std::uint64_t source = tag >> tag_flag_bits;
    for (const State& state : format_.program()->states) {
        for (std::size_t slot = 0; state.goes_stale && slot < state.slots(); ++slot) {
            std::uint64_t& own = state_[state.offset + 2 * slot + 1];
            const std::uint64_t setter = own >> tag_flag_bits;
            if (own != 0 && (!state.is_per_source || source == 0 || setter == 0 || setter == source)) {
                own |= State::is_stale;
            }
        }
    }
}

Decoder::CountChange Decoder::follow_count(Input& frame) {
    const Layout& layout = format_.layout();
    if (frame.size < layout.header) {
        return {};
    }
    std::uint64_t source = 0;
    for (const NamedField& field : std::span(layout.fields).first(layout.source_names.size())) {
        source = mix(source, field.field.read(frame.bytes));
    }
    frame.tag |= source << tag_flag_bits;
    if (!layout.sequence ||
        (layout.sequence->when && !layout.sequence->when->holds({frame.bytes, frame.size}))) {
        return {};
    }
    if (counts_.size() >= most_counted_sources && !counts_.contains(frame.tag)) {
        return {.is_jump = true};
    }
    const Sequence& sequence = *layout.sequence;
    Count& count = counts_[frame.tag];
    const Count now{static_cast<std::uint64_t>(sequence.counter.read(frame.bytes)),
                    sequence.restarts_with ? sequence.restarts_with->read(frame.bytes) : 0, true};
    const Ticks next = Ticks{count.number} + sequence.step;
    const Ticks expected = now.period != count.period ? 0
                           : next > sequence.top      ? next - sequence.top - 1
                                                      : next;
    const bool is_jump =
        count.is_known && (sequence.follows_clock ? frames_since(layout, count.number, frame.bytes) != 1
                                                  : now.number != expected);
    return {&count, std::exchange(count, now), is_jump};
}

std::size_t Decoder::decode(std::span<const ByteView> frames) {
    if (steps_ == nullptr) {
        return frames.size();
    }
    std::size_t used = 0;
    do {
        const std::span<const ByteView> part =
            frames.subspan(used, std::min(frames.size() - used, frames_a_call));
        inputs_.resize(part.size());
        std::ranges::transform(part, inputs_.begin(), [](ByteView frame) {
            return Input{frame.data(), frame.size(), State::is_set};
        });
        changes_.resize(may_go_stale_ ? part.size() : 0);
        for (std::size_t index = 0; index < changes_.size(); ++index) {
            changes_[index] = follow_count(inputs_[index]);
        }
        std::size_t done = 0;
        while (done < part.size() && (used + done == 0 || !is_full())) {
            std::size_t end = part.size();
            if (may_go_stale_) {
                if (changes_[done].is_jump) {
                    mark_stale(inputs_[done].tag);
                }
                for (end = done + 1; end < part.size() && !changes_[end].is_jump; ++end) {
                }
            }
            done += run_unbroken(std::span(inputs_).subspan(done, end - done));
        }
        for (std::size_t index = changes_.size(); index-- > done;) {
            if (changes_[index].count != nullptr) {
                *changes_[index].count = changes_[index].before;
            }
        }
        used += done;
    } while (used < frames.size() && !is_full());
    return used;
}

std::size_t Decoder::run_unbroken(std::span<const Input> frames) {
    if (!header_.is_usable()) {
        for (const Input& frame : frames) {
            reject(frame, "the stream's header is missing");
        }
        return frames.size();
    }
    for (;;) {
        snapshot_ = state_;
        std::int64_t status = 0;
        const std::size_t good = call(frames, status);
        if (status == 0) {
            return good;
        }
        // The failed frame may have set state. So go back, and run only the frames before it.
        state_.swap(snapshot_);
        std::int64_t success = 0;
        call(frames.first(good), success);
        const bool may_retry = status < 0 && (grow(static_cast<std::size_t>(-status)) || good != 0);
        if (!may_retry) {
            reject(frames[good],
                   status < 0 ? "it gives more rows than one frame may"
                              : std::string_view(format_.program()->causes[status - Program::first_cause]));
            return good + 1;
        }
        if (good != 0) {
            return good;
        }
    }
}

void Decoder::reject(const Input& frame, std::string_view cause) {
    ++undecoded_.frames;
    undecoded_.bytes += frame.size;
    undecoded_.cause = cause;
    mark_stale(frame.tag);
}

std::pair<std::size_t, std::size_t> Decoder::used_and_room(const Buffer& buffer) {
    Rows& rows = tables_[buffer.table];
    if (!buffer.column) {
        return {rows.size(), rows.capacity()};
    }
    const Rows::Column& column = rows.column(*buffer.column);
    return {column.starts[rows.size()],
            column.values.size() / size_of(rows.info().columns[*buffer.column].type)};
}

bool Decoder::is_full() {
    return std::ranges::any_of(buffers_, [this](const Buffer& buffer) {
        return used_and_room(buffer).first >= buffer.limit / (most_output / enough_output);
    });
}

bool Decoder::grow(std::size_t word) {
    const Buffer& buffer = *std::ranges::find(buffers_, word, &Buffer::word);
    const auto [used, room] = used_and_room(buffer);
    if (room - used >= buffer.limit) {
        return false;
    }
    const std::size_t wanted = std::min(std::max<std::size_t>(2 * room, 16 * kib), used + buffer.limit);
    if (buffer.column) {
        tables_[buffer.table].reserve_values(*buffer.column, wanted);
    } else {
        tables_[buffer.table].reserve(wanted);
    }
    return true;
}

std::size_t Decoder::call(std::span<const Input> frames, std::int64_t& status) {
    for (const Buffer& buffer : buffers_) {
        // No call gets more room than one frame may take, so whether a frame fits does not depend on the
        // others.
        const auto [used, room] = used_and_room(buffer);
        words_[buffer.word] = std::min(room, used + buffer.limit);
        if (buffer.column) {
            continue;
        }
        words_[buffer.word - 1] = used;
        Rows& rows = tables_[buffer.table];
        for (std::size_t index = 0; index < rows.info().columns.size(); ++index) {
            std::uint64_t* words = &words_[buffer.word + 1 + Program::column_words * index];
            words[Program::values_word] = as_word(rows.column(index).values.data());
            words[Program::known_word] = as_word(rows.column(index).known.data());
            words[Program::starts_word] = as_word(rows.column(index).starts.data());
        }
    }
    const std::size_t good =
        steps_(frames.data(), frames.size(), words_.data(), state_.data(), header_.values_.data(), &status);
    for (const Buffer& buffer : buffers_) {
        if (!buffer.column) {
            tables_[buffer.table].set_size(words_[buffer.word - 1]);
        }
    }
    return good;
}

// The saved state is a list of 64-bit words. docs/reference/recording-format.md gives their meaning.

void Decoder::save_state(std::vector<std::byte>& bytes) const {
    bytes.clear();
    const auto put = [&bytes](std::uint64_t word) {
        bytes.resize(bytes.size() + sizeof word);
        store(bytes.data() + bytes.size() - sizeof word, word);
    };
    const std::vector<State>& states = format_.program()->states;
    for (std::size_t index = 0; index < states.size(); ++index) {
        const State& state = states[index];
        const std::uint64_t blank_tag = state.initial ? State::is_set : 0;
        for (std::size_t slot = 0; slot < state.slots(); ++slot) {
            const std::uint64_t* words = &state_[state.offset + 2 * slot];
            const bool is_rest = state.is_hashed() && slot == State::hash_slots;
            const std::uint64_t key =
                state.is_hashed() && !is_rest ? state_[state.table_offset() + 1 + slot] - 1 : slot;
            const bool is_blank =
                words[1] == blank_tag && words[0] == static_cast<std::uint64_t>(state.initial.value_or(0));
            if (is_blank || key == UINT64_MAX) {
                continue;
            }
            put(is_rest ? saved_rest + index : index);
            unsigned shift = state.total_bits();
            for (const unsigned bits : std::span(state.key_bits).first(is_rest ? 0 : state.key_bits.size())) {
                shift -= bits;
                put(key >> shift & ((std::uint64_t{1} << bits) - 1));
            }
            put(words[0]);
            put(words[1]);
        }
    }
    for (const auto& [tag, count] : counts_) {
        if (count.is_known) {
            for (const std::uint64_t word : {saved_count, tag, count.number, count.period}) {
                put(word);
            }
        }
    }
}

bool Decoder::restore_state(ByteView bytes) {
    std::vector<std::uint64_t> words(bytes.size() / sizeof(std::uint64_t));
    std::ranges::copy(bytes.first(words.size() * sizeof(std::uint64_t)),
                      reinterpret_cast<std::byte*>(words.data()));
    reset_state();
    const bool fits = bytes.size() % sizeof(std::uint64_t) == 0 && read_state(words);
    if (!fits) {
        reset_state();
    }
    return fits;
}

bool Decoder::read_state(std::span<const std::uint64_t> words) {
    const std::vector<State>& states = format_.program()->states;
    while (!words.empty()) {
        if (words[0] == saved_count && words.size() >= 4) {
            counts_[words[1]] = {words[2], words[3], true};
            words = words.subspan(4);
            continue;
        }
        const bool is_rest = words[0] >= saved_rest;
        const std::uint64_t index = words[0] - (is_rest ? saved_rest : 0);
        if (index >= states.size()) {
            return false;
        }
        const State& state = states[index];
        const std::size_t parts = is_rest ? 0 : state.key_bits.size();
        if (words.size() < 3 + parts || (is_rest && !state.is_hashed())) {
            return false;
        }
        std::uint64_t slot = 0;
        for (std::size_t part = 0; part < parts; ++part) {
            if (words[1 + part] >> state.key_bits[part] != 0) {
                return false;
            }
            slot = slot << state.key_bits[part] | words[1 + part];
        }
        const std::uint64_t value = words[1 + parts];
        const std::uint64_t tag = words[2 + parts];
        const decoding::Wide number =
            state.range.is_signed() ? decoding::Wide{static_cast<std::int64_t>(value)} : value;
        if (tag != 0 && !state.range.contains({number, number})) {
            return false;
        }
        if (state.is_hashed()) {
            slot = is_rest ? State::hash_slots : find_state_slot(&state_[state.table_offset()], slot, 1);
        }
        state_[state.offset + 2 * slot] = value;
        state_[state.offset + 2 * slot + 1] = tag;
        words = words.subspan(3 + parts);
    }
    return true;
}

}  // namespace weir::format
