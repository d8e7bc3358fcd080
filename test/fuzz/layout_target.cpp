// The compiler of layouts, the machine code that it makes, and the frames that hold tables.

#include <fmt/core.h>
#include <sys/mman.h>

#include <array>
#include <deque>
#include <numeric>
#include <random>

#include "core/error.h"
#include "core/options/yaml.h"
#include "format/decode/decoder.h"
#include "format/presets.h"
#include "target.h"

namespace weir::fuzz {
namespace {

using namespace format;

/// Bytes next to a page that cannot be read. No sanitizer sees into compiled steps, but the processor does.
class FencedBytes {
public:
    FencedBytes(std::string_view bytes, bool fence_is_behind)
        : size_(round_up(bytes.size() + 1, page_size) + 2 * page_size),
          memory_(static_cast<std::byte*>(
              ::mmap(nullptr, size_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
        require(::mprotect(memory_ + page_size, size_ - 2 * page_size, PROT_READ | PROT_WRITE) == 0,
                "there is memory for a frame");
        std::byte* start = memory_ + (fence_is_behind ? size_ - page_size - bytes.size() : page_size);
        std::ranges::copy(text_bytes(bytes), start);
        view = {start, bytes.size()};
    }
    FencedBytes(const FencedBytes&) = delete;
    ~FencedBytes() { ::munmap(memory_, size_); }

    ByteView view;

private:
    std::size_t size_;
    std::byte* memory_;
};

/// Turns any bytes into a description that is usually valid, so that the search reaches the machine code.
class LayoutMaker {
public:
    explicit LayoutMaker(std::string_view choices) : input_(choices) {}

    std::string description() {
        const char* order = pick({"little", "big"});
        const char* length = pick({"any", "any", "layout"});
        const std::string header = input_.byte() % 4 == 3 ? "[{u8: h}, {skip: h % 3}]" : "null";
        names_ = {"a", "b", "s", "k", "position"};
        if (header != "null") {
            names_.emplace_back("h");
        }
        const char* state = pick({"{}", "{initial: 1}", "{after_loss: good}"});
        const char* key = pick({"a", "b", "a, b"});
        const std::string body = steps(0);
        return fmt::format(R"({{byte_order: {}, header: 3, length: {}, stream_header: {},
            source: {{a: {{offset: 0, size: 1, bits: 0..1}}}}, fields: {{b: {{offset: 0, size: 2}}}},
            sequence: {{offset: 2, size: 1}}, state: {{s: {}, k: {{by: [{}]}}}},
            layout: [{{u8: w, count: 2, at: 1}}, {}{{set: {{s: b, k: s}}}}]}})",
                           order, length, header, state, key, body);
    }

private:
    const char* pick(std::initializer_list<const char*> options) {
        return options.begin()[input_.byte() % options.size()];
    }

    std::string expression(unsigned depth) {
        const unsigned kind = input_.byte() % (depth < 3 ? 10 : 3);
        if (kind < 2) {
            return names_[input_.byte() % names_.size()];
        }
        if (kind == 2) {
            return pick(
                {"1", "0", "2", "7", "64", "-1", "255", "0xFFFFFFFF", "0x7FFFFFFFFFFFFFFF", "unknown"});
        }
        const std::string one = expression(depth + 1);
        if (kind == 3) {
            return fmt::format("{}({})",
                               pick({"abs", "gray", "bcd", "u8", "i64", "known", "bit_count", "ahead"}), one);
        }
        if (kind == 4) {
            const std::string list = lists_[input_.byte() % lists_.size()];
            const char* function = pick({"", "size", "min", "max", "sum"});
            return *function == '\0' ? fmt::format("{}[{}]", list, one)
                                     : fmt::format("{}({}[0..{}])", function, list, one);
        }
        const std::string other = expression(depth + 1);
        if (kind == 5) {
            return fmt::format(
                fmt::runtime(pick({"({} if {} else 3)", "round({} / {})", "unwrap({}, 256, {})"})), one,
                other);
        }
        return fmt::format(
            "({} {} {})", one,
            pick({"+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>", "<", "==", "and", "or"}), other);
    }

    std::string new_name(std::vector<std::string>& names) {
        return names.emplace_back(fmt::format("n{}", ++count_));
    }

    /// Each step ends with a comma.
    std::string steps(unsigned depth) {
        std::string text;
        for (unsigned left = 1 + input_.byte() % 5; left != 0 && !input_.empty(); --left) {
            text += "{" + step(depth) + "}, ";
        }
        return text;
    }

    std::string block(unsigned depth) {
        const auto outer = std::pair(names_, lists_);
        const std::string first = new_name(names_);
        const std::string text = fmt::format("[{{u8: {}}}, {}]", first, steps(depth + 1));
        std::tie(names_, lists_) = outer;
        return text;
    }

    std::string step(unsigned depth) {
        const unsigned kind = input_.byte() % (depth < 3 ? 12 : 8);
        const std::string value = '"' + expression(0) + '"';
        const std::string at = input_.byte() % 4 == 0 ? ", at: " + value : "";
        switch (kind) {
            case 0:
                return fmt::format("{}: {}{}", pick({"u8", "i16", "u24be", "u40", "i56le", "u64"}),
                                   new_name(names_), at);
            case 1: {
                const char* type = pick({"u8", "u16", "i24", "u32be", "u12", "i5be", "u31"});
                const char* stride = pick({"", "", "", ", stride: a + 4"});
                const std::string count = input_.byte() % 4 == 0 ? "to_end" : value;
                return fmt::format("{}: {}, count: {}{}{}", type, new_name(lists_), count, stride, at);
            }
            case 2:
                return fmt::format("{}: {}", pick({"skip", "seek", "align", "expect"}), value);
            case 3:
                return fmt::format("let: {{{}: {}}}", new_name(names_), value);
            case 4:
                return fmt::format("set: {{{}: {}}}", input_.byte() % 2 == 0 ? "s" : names_.back(), value);
            case 5:
                return pick({"skip_past: ab", "text: a", "decimal: digits, size: 2", "f32: number"});
            case 6:
            case 7:
                return fmt::format("table: t{}, row: {{x: {}, list: {}}}", input_.byte() % 2, value,
                                   lists_.back());
            case 8: {
                const std::string yes = steps(depth + 1);
                return fmt::format("if: {}, then: [{}], else: {}", value, yes, block(depth));
            }
            case 9:
                return fmt::format("switch: {}, cases: {{0: [], 1..9: {}}}, else: []", value, block(depth));
            case 10:
                return fmt::format("repeat: {}, do: {}", at.empty() ? "to_end" : "{bytes: " + value + "}",
                                   block(depth));
            default: {
                const char* loop = pick({"repeat", "while", "each", "within"});
                return fmt::format("{}: {}, do: {}", loop, value, block(depth));
            }
        }
    }

    Input input_;
    std::vector<std::string> names_;
    std::vector<std::string> lists_ = {"w"};
    unsigned count_ = 0;
};

/// Each table as one frame.
std::vector<std::vector<std::byte>> table_frames(std::span<Rows> tables) {
    std::vector<std::vector<std::byte>> frames;
    for (const Rows& rows : tables) {
        auto& frame = frames.emplace_back(table_frame_size(rows.view(), rows.size()));
        write_table_frame(frame, {.rows = static_cast<std::uint32_t>(rows.size())}, rows.view());
        TableView view;
        require(read_table_frame(frame, {{rows.info()}}, view).has_value(), "a table frame reads back");
    }
    return frames;
}

/// The stream's header is the first piece, and each further piece is a frame.
void check_decoding(const Format& format, Input input) {
    Decoder whole(format);
    Decoder cut(format);
    const FencedBytes start(input.piece(), true);
    for (Decoder* decoder : {&whole, &cut}) {
        const Extent header = decoder->header().read(start.view, true);
        require(header.kind != Extent::found || header.length <= start.view.size(),
                "a header lies in its bytes");
    }
    std::deque<FencedBytes> memory;
    std::vector<ByteView> frames;
    while (!input.empty() && frames.size() < 32) {
        frames.push_back(memory.emplace_back(input.piece(), frames.size() % 4 != 3).view);
    }
    for (std::size_t used = 0; used < frames.size();) {
        used += whole.decode(std::span(frames).subspan(used));
    }
    std::vector<std::byte> state;
    for (const ByteView& frame : frames) {
        cut.decode(std::span(&frame, 1));
        cut.save_state(state);
        require(cut.restore_state(state), "saved state can be restored");
        if (format.length() == Format::Length::layout) {
            const Extent extent = cut.header().measure_frame(frame, frame.size() % 2 == 0);
            require(extent.kind != Extent::found || extent.length <= frame.size(),
                    "a frame lies in its bytes");
        }
    }
    require(table_frames(whole.tables()) == table_frames(cut.tables()), "the rows do not depend on the cuts");
    require(whole.undecoded().bytes == cut.undecoded().bytes, "the damage does not depend on the cuts");

    // Even state from a damaged recording cannot lead the steps out of a frame.
    if (cut.restore_state(start.view) && !frames.empty()) {
        cut.decode(frames);
    }
}

void run_layout(std::string_view bytes) {
    Input input(bytes);
    std::optional<Format> format;
    try {
        format = Format::parse(parse_yaml(LayoutMaker(input.piece()).description(), "input"));
    } catch (const UsageError& error) {
        require(std::string_view(error.what()).starts_with("input:"), "a refusal names its place");
        return;
    }
    check_decoding(*format, input);
}

/// Frames of mostly small numbers, which pass more of a layout's checks than noise does.
std::string some_frames(std::mt19937& random) {
    std::string frames;
    for (int count = 0; count < 8; ++count) {
        std::string frame(random() % 80, '\0');
        std::ranges::generate(frame,
                              [&] { return static_cast<char>(random() % (random() % 8 == 0 ? 256 : 4)); });
        frames += piece(frame);
    }
    return frames;
}

Seeds layout_seeds() {
    std::mt19937 random(1);
    Seeds seeds(40);
    for (std::string& seed : seeds) {
        std::string choices(200, '\0');
        std::ranges::generate(choices, [&] { return static_cast<char>(random()); });
        seed = piece(choices) + some_frames(random);
    }
    return seeds;
}

const std::vector<Format>& presets_with_layouts() {
    static const std::vector<Format> all = [] {
        std::vector<Format> formats;
        for (const std::string_view name : preset_names()) {
            if (preset_description(name).has("layout")) {
                formats.push_back(Format::parse(name));
            }
        }
        return formats;
    }();
    return all;
}

void run_decoder(std::string_view bytes) {
    Input input(bytes);
    const Format& format = presets_with_layouts()[input.byte() % presets_with_layouts().size()];
    check_decoding(format, input);
}

Seeds decoder_seeds() {
    std::mt19937 random(2);
    Seeds seeds;
    for (const Format& format : presets_with_layouts()) {
        seeds.push_back(raw(static_cast<std::uint8_t>(seeds.size())) + piece("\xef\xca") +
                        piece(std::string(format.header() + 120, '\x80')) + some_frames(random));
    }
    return seeds;
}

const TableSet stored_set = {{{"hits",
                               {{"x", ColumnType::u8},
                                {"ticks", ColumnType::i64, false, true},
                                {"samples", ColumnType::u16, true, true}}}}};

void run_table_frame(std::string_view bytes) {
    const auto frame = isolated(bytes);
    TableView view;
    if (read_table_frame(frame, stored_set, view)) {
        std::vector<std::uint32_t> all(view.rows);
        std::iota(all.begin(), all.end(), 0);
        Rows rows(stored_set.tables[0]);
        rows.append(view, all);
        require(table_frames(std::span(&rows, 1))[0].size() == frame.size(),
                "a copy of a table has its size");
    }
}

Seeds table_frame_seeds() {
    Rows rows(stored_set.tables[0]);
    rows.reserve(3);
    rows.reserve_values(2, 6);
    std::ranges::copy(std::array{0U, 1U, 1U, 6U}, rows.column(2).starts.begin());
    rows.set_size(3);
    return {std::string(bytes_text(table_frames(std::span(&rows, 1))[0]))};
}

}  // namespace

// Each new layout costs LLVM some tens of milliseconds.
const Target layout_target = {"layout", run_layout, layout_seeds, 150};
const Target decoder_target = {"decoder", run_decoder, decoder_seeds};
const Target table_target = {"table", run_table_frame, table_frame_seeds};

}  // namespace weir::fuzz
