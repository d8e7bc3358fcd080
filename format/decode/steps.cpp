#include "format/decode/steps.h"

#include <set>
#include <utility>

#include "format/decode/cursor.h"
#include "format/decode/row_writer.h"
#include "format/decode/syntax.h"
#include "format/field_reader.h"

namespace weir::format::decoding {
namespace {

constexpr unsigned deepest_step = 12;
/// LLVM compiles this many instructions in a few seconds.
constexpr std::size_t most_instructions = 20000;
constexpr unsigned most_each = 4096;
/// The rounds of `each` and the numbers that sum(), min() and max() go through, for a frame and for each
/// byte.
constexpr unsigned rounds_a_frame = 4096;
constexpr unsigned rounds_a_byte = 64;

class StepWriter final : private Names {
public:
    StepWriter(Purpose purpose, const Value& framing, Facts& facts, Program& program)
        : purpose_(purpose),
          framing_(framing),
          is_big_endian_(framing["byte_order"].as_text() == "big"),
          facts_(facts),
          program_(program),
          scope_(code_, facts, !is_open()),
          rows_(code_, facts, purpose == Purpose::decode) {}

    std::string write(const Value& steps) {
        const Register result = code_.variable("0");
        if (is_open()) {
            write_frame(steps, "%input", "%count");
            code_.set(result, cursor_->position().value);
        } else {
            const Register frames = code_.address("%input", "0", "i64");
            code_.loop("%count", [&](const Register& index) {
                code_.set(result, index);
                const Register frame = code_.word(frames, code_.op("mul i64 {}, 3", index));
                const Register bytes = code_.op("inttoptr i64 {} to i8*", code_.get(frame));
                tag_ = code_.get(code_.word(frame, "2"));
                write_frame(steps, bytes, code_.get(code_.word(frame, "1")));
            });
            code_.set(result, "%count");
            rows_.finish();
        }
        code_.jump("stop");
        code_.begin("stop");
        code_.put("ret i64 {}", code_.get(result));
        program_.needs_header |= scope_.has_used_header();
        return code_.finish(
            "i8* %input, i64 %count, i64* noalias %words, i64* noalias %state, i64* noalias %header");
    }

private:
    /// Whether the steps have to find the end of their data.
    bool is_open() const { return purpose_ == Purpose::read_header || purpose_ == Purpose::measure; }

    void write_frame(const Value& steps, const Register& bytes, const Register& size) {
        cursor_.emplace(code_, bytes, size, is_open(), [this](std::string_view text) { return blame(text); });
        spent_ = code_.variable("0");
        if (purpose_ != Purpose::read_header) {
            provide_stream_header();
            provide_frame_header();
        }
        run(steps);
        if (purpose_ == Purpose::read_header) {
            keep_stream_header();
        } else if (has_length("any")) {
            // Such a frame is an arbitrary part of the stream, so unread bytes would be lost records.
            step_text_ = "the layout";
            code_.require(code_.op("icmp eq i64 {}, 0", cursor_->remaining().value),
                          blame("leaves bytes unread; with `length: any` it needs `repeat: to_end`"));
        }
    }

    void keep_stream_header() {
        facts_.header.clear();
        for (const auto& [name, entry] : scope_.entries()) {
            if (const Operand value = *scope_.find(name); !value.is_list()) {
                const std::size_t word = 2 * facts_.header.size();
                code_.set(code_.word("%header", std::to_string(word)),
                          code_.op("bitcast {} {} to i64", value.type(), value.value));
                code_.set(code_.word("%header", std::to_string(word + 1)),
                          math_.from_truth(value.known).value);
                facts_.header.emplace_back(name, value);
            }
        }
    }

    void provide_stream_header() {
        std::size_t word = 0;
        for (auto [name, value] : facts_.header) {
            const Register bits = code_.get(code_.word("%header", std::to_string(word++)));
            const Register known = code_.get(code_.word("%header", std::to_string(word++)));
            value.value = code_.op("bitcast i64 {} to {}", bits, value.type());
            value.known = value.known == "true" ? "true" : code_.op("icmp ne i64 {}, 0", known);
            scope_.provide(name, value, true);
        }
    }

    /// Reads a field in its canonical form.
    Operand header_field(const Value& field) {
        if (field.has("coarse")) {
            const Operand coarse = header_field(field["coarse"]);
            const Operand whole = math_.binary("*", coarse, constant(field["factor"].as_count()));
            return math_.binary("+", whole, header_field(field["fine"]));
        }
        const Register offset = field["offset"].as_text();
        const auto size = static_cast<unsigned>(field["size"].as_count());
        if (field.has("decimal")) {
            return cursor_->read_decimal(size, offset);
        }
        const bool is_big = field.has("byte_order") ? field["byte_order"].as_text() == "big" : is_big_endian_;
        const Element whole{.size = 8 * size, .width = 8 * size, .is_big_endian = is_big};
        return cursor_->read(field.has("bits") ? read_bit_field(field["bits"], whole).element : whole,
                             offset);
    }

    /// Reads a `sequence` or a `time` that has a `when`. It is unknown in the frames that lack it.
    Operand optional_field(const Value& field) {
        if (is_open()) {
            return {.range = Range::of_bits(64), .is_hidden = true};
        }
        const Register value = code_.variable("0");
        const Register known = code_.variable("false", "i1");
        const std::string end = code_.new_label();
        code_.enter_if(code_.op("icmp uge i64 {}, {}", cursor_->frame_size(), reach_of(field)), end);
        const Operand wanted = constant(field["when"]["equals"].as_count());
        code_.enter_if(math_.truth(math_.binary("==", header_field(field["when"]), wanted)), end);
        Operand found = header_field(field);
        code_.set(value, found.value);
        code_.set(known, found.known, "i1");
        code_.jump(end);
        code_.begin(end);
        found.value = code_.get(value);
        found.known = code_.get(known, "i1");
        return found;
    }

    /// Makes the frame's named fields visible, and moves to its payload.
    void provide_frame_header() {
        const std::uint64_t header = framing_["header"].as_count();
        cursor_->take(std::to_string(header));
        for (const char* key : {"sequence", "time"}) {
            if (const Value& field = framing_[key]; !field.is_null()) {
                scope_.provide(key, field.has("when") ? optional_field(field) : header_field(field));
            }
        }
        for (const char* key : {"source", "fields"}) {
            for (const Value::Entry& entry : framing_[key].entries()) {
                scope_.provide(entry.key, header_field(entry.value));
            }
        }
        const Value& payload = framing_["payload"];
        if (payload.is_null()) {
            return;
        }
        if (!payload.is_map()) {
            cursor_->seek(std::to_string(payload.as_count()), true);
            return;
        }
        const Operand choice = header_field(payload);
        Operand start = constant(header);
        Wide index = 0;
        for (const Value& option : payload["starts"].items()) {
            const Operand is_chosen = math_.binary("==", choice, constant(index++));
            start =
                math_.choose(is_chosen, constant(std::clamp<Wide>(option.as_count(), header, gib)), start);
        }
        cursor_->seek(start.value, true);
    }

    bool has_length(std::string_view length) const {
        return framing_["length"].is_scalar() && framing_["length"].as_text() == length;
    }

    bool is_all_header() const {
        return !framing_.has("payload") && has_length(framing_["header"].as_text());
    }

    std::int64_t blame(std::string_view complaint) {
        std::string cause = fmt::format("{} {}", step_text_, complaint);
        if (!is_open() && depth_ != 0 && complaint == Cursor::past_the_end && is_all_header()) {
            cause += ", as the steps start after `header`; `payload: 0` starts them at the first byte";
        }
        auto found = std::ranges::find(program_.causes, cause);
        if (found == program_.causes.end()) {
            found = program_.causes.insert(found, cause);
        }
        return Program::first_cause + (found - program_.causes.begin());
    }

    std::optional<Operand> find(const std::string& name) override {
        std::optional<Operand> found = scope_.find(name);
        if (!found && (name == "position" || name == "remaining")) {
            return name == "position" ? cursor_->position() : cursor_->remaining();
        }
        if (!found && defined_.contains(name)) {
            throw Mistake(
                fmt::format("'{}' belongs to another loop, `within` or branch; to use a value after "
                            "a loop, `let` a name before it and `set` that inside",
                            name));
        }
        return found;
    }

    std::vector<std::string> all() const override { return scope_.all(); }

    Operand ahead(const Operand& distance) override {
        ++looks_ahead_;
        return cursor_->ahead(distance);
    }

    void spend(const Register& rounds) override {
        const Register bytes = is_open() ? cursor_->position().value : cursor_->frame_size();
        const Register most =
            code_.op("add i64 {}, {}", code_.op("mul i64 {}, {}", bytes, rounds_a_byte), rounds_a_frame);
        const Register spent = code_.op("add i64 {}, {}", code_.get(spent_), rounds);
        code_.require(code_.op("icmp ule i64 {}, {}", spent, most),
                      blame("is too much work for a frame of this size"));
        code_.set(spent_, spent);
        cursor_->count_rounds(rounds);
    }

    /// Gives a Mistake the place of `value`.
    template <class Write>
    static auto at(const Value& value, Write write) {
        try {
            return write();
        } catch (const Mistake& mistake) {
            value.fail(value.is_scalar() ? fmt::format("in {}: {}", value.describe(), mistake.what())
                                         : mistake.what());
        }
    }

    Operand value_of(const Value& given) {
        if (!given.is_scalar()) {
            given.fail(fmt::format("expected a number or an expression, not {}", given.describe()));
        }
        return at(given, [&] {
            Operand value = evaluate(given.as_text(), code_, *this);
            check_size();
            return value;
        });
    }

    void check_size() const {
        if (code_.instructions() > most_instructions) {
            throw Mistake(
                fmt::format("the steps up to here take more than {} instructions, which is the limit",
                            most_instructions));
        }
    }

    /// The value of an expression that decides where the position goes.
    Operand visible(const Value& given) {
        Operand value = value_of(given);
        if (value.is_hidden && blind_ == 0) {
            refuse_hidden(given);
        }
        return value;
    }

    [[noreturn]] static void refuse_hidden(const Value& given) {
        given.fail(
            "with `length: layout`, a frame's length cannot depend on state, or on what is set inside "
            "`within`");
    }

    Register count_of(const Value& given) {
        const Operand value = visible(given);
        return at(given, [&] { return cursor_->count(value); });
    }

    std::optional<Register> optional_count(const Value& given) {
        return given.is_null() ? std::nullopt : std::optional(count_of(given));
    }

    void require_known(const Operand& value) {
        code_.require(value.is_hidden ? "true" : value.known, blame("tests a value that is unknown"));
    }

    Register truth_of(const Value& given, const Operand& value) {
        require_known(value);
        return at(given, [&] { return math_.truth(value); });
    }

    void define(const std::string& name, const Place& place, const Operand& value) {
        scope_.define(checked_name(name, place), value, loops_);
        defined_.insert(name);
    }

    void run(const Value& steps) {
        if (!steps.is_list() && !steps.is_null()) {
            steps.fail("expected a list of steps, each of which starts with '- '");
        }
        if (++depth_ > deepest_step) {
            steps.fail(fmt::format("steps may nest at most {} deep", deepest_step));
        }
        for (const Value& given : steps.items()) {
            const Step step = read_step(given, is_big_endian_);
            const std::string outer = std::exchange(step_text_, step.text());
            at(given, [&] {
                write_step(step);
                check_size();
            });
            step_text_ = outer;
        }
        --depth_;
    }

    void write_step(const Step& step) {
        const std::string_view kind = step.kind;
        if (step.element) {
            write_read(step);
        } else if (kind == "decimal" || kind == "chars") {
            write_characters(step);
        } else if (kind == "text" || kind == "hex") {
            cursor_->expect(read_bytes(step));
        } else if (kind == "skip_past") {
            cursor_->skip_past(read_bytes(step));
        } else if (kind == "skip") {
            cursor_->take(count_of(step.value));
        } else if (kind == "seek") {
            cursor_->seek(count_of(step.value), loops_ == 0);
        } else if (kind == "align") {
            const Operand unit = visible(step.value);
            cursor_->take(
                cursor_->count(math_.binary("%", math_.binary("-", {}, cursor_->position()), unit)));
        } else if (kind == "expect") {
            const Operand value = value_of(step.value);
            const Register holds = truth_of(step.value, value);
            code_.require(value.is_hidden ? "true" : holds, blame("does not hold"));
        } else if (kind == "let" || kind == "set") {
            write_assignments(step);
        } else if (kind == "if" || kind == "switch") {
            write_branches(step);
        } else if (kind == "within") {
            write_within(step.value, [&] { run(step["do"]); });
        } else if (kind == "row") {
            write_row(step);
        } else if (kind == "repeat" && step.value.is_map()) {
            write_within(read_repeat_bytes(step), [&] { write_loop(step, true); });
        } else {
            write_loop(step, kind == "repeat" && is_to_end(step.value));
        }
    }

    void write_read(const Step& step) {
        const std::optional<Register> offset = optional_count(step["at"]);
        const std::vector<ReadName> names = read_names(step);
        if (step.given.has("count")) {
            const auto count =
                is_to_end(step["count"]) ? std::nullopt : std::optional(count_of(step["count"]));
            const std::optional<Register> stride = optional_count(step["stride"]);
            define(names[0].name, names[0].place,
                   cursor_->read_list(names[0].bits.element, count, stride, offset));
            return;
        }
        Operand word;
        for (const ReadName& name : names) {
            const bool is_part = step.value.is_map();
            if (!is_part || &name == names.data()) {
                word = cursor_->read(*step.element, offset);
            }
            const Element& part = name.bits.element;
            Operand value = is_part ? math_.bits(word, part.low, part.width, part.is_signed) : word;
            value = name.bits.coding == "gray"  ? math_.from_gray(value)
                    : name.bits.coding == "bcd" ? math_.from_bcd(value)
                                                : value;
            define(name.name, name.place, value);
        }
    }

    void write_characters(const Step& step) {
        const bool is_decimal = step.kind == "decimal";
        const std::uint64_t size = step["size"].as_count();
        if (const unsigned most = is_decimal ? 18 : 8; size == 0 || size > most) {
            step["size"].fail(fmt::format("`{}` reads 1 to {} characters", step.kind, most));
        }
        const std::optional<Register> offset = optional_count(step["at"]);
        const auto bits = static_cast<unsigned>(8 * size);
        define(step.value.as_text(), step.value.place(),
               is_decimal ? cursor_->read_decimal(bits / 8, offset)
                          : cursor_->read({.size = bits, .width = bits, .is_big_endian = true}, offset));
    }

    void write_assignments(const Step& step) {
        if (!step.value.is_map()) {
            step.value.fail(fmt::format("`{}` takes names and their values, as in {{x: y + 1}}", step.kind));
        }
        for (const auto& [name, place, given] : step.value.entries()) {
            Operand value = value_of(given);
            if (step.kind == "set") {
                value.is_hidden |= blind_ != 0;
                code_.require(scope_.set(name, value, tag_),
                              blame("has a key that is unknown, or one key too many"));
                continue;
            }
            const auto old = scope_.entries().find(name);
            if (old != scope_.entries().end() && old->second.loops != 0 && old->second.loops <= loops_) {
                place.fail(fmt::format(
                    "'{}' is defined outside this loop or `within`; use `set` to change it", name));
            }
            define(name, place, value);
        }
    }

    void write_row(const Step& step) {
        if (purpose_ == Purpose::read_header) {
            step.given.fail("a `stream_header` cannot have rows; its values are visible in the `layout`");
        }
        const std::string table =
            step.given.has("table") ? checked_name(step["table"].as_text(), step["table"].place()) : "hits";
        if (purpose_ == Purpose::measure) {
            return;
        }
        RowWriter::Row row;
        for (const Value& item : step.value.items()) {
            if (!item.is_map()) {
                row.emplace_back(checked_name(item.as_text(), item.place()), value_of(item));
                continue;
            }
            for (const auto& [name, place, given] : item.entries()) {
                // YAML reads {x, y: 1} as an x with no value.
                Value same(name);
                same.set_place(place);
                row.emplace_back(checked_name(name, place), value_of(given.is_null() ? same : given));
            }
        }
        if (row.empty()) {
            step.given.fail("a row needs at least one column");
        }
        rows_.add(table, row);
    }

    /// Writes code that the framer only checks, and never runs. It goes on at the label `after` instead.
    void write_blind(const std::string& after, const std::function<void()>& body) {
        code_.enter_if("false", after);
        ++blind_;
        body();
        --blind_;
    }

    void write_within(const Value& size, const std::function<void()>& body) {
        const Scope::Entries outer = scope_.entries();
        cursor_->within(count_of(size), [&] {
            ++loops_;
            if (purpose_ == Purpose::measure) {
                const std::string end = code_.new_label();
                write_blind(end, body);
                code_.jump(end);
                code_.begin(end);
            } else {
                body();
            }
            --loops_;
        });
        scope_.restore(outer);
    }

    void write_branches(const Step& step) {
        const Operand subject = value_of(step.value);
        const Scope::Entries outer = scope_.entries();
        const std::size_t moves = cursor_->moves();
        std::vector<Scope::Branch> branches;
        const auto write_branch = [&](const Value& steps) {
            run(steps);
            code_.jump(branches.emplace_back(Scope::Branch{code_.new_label(), scope_.entries()}).end);
            scope_.restore(outer);
        };
        const auto write_case = [&](const Register& holds, const Value& steps) {
            const std::string next = code_.new_label();
            code_.enter_if(holds, next);
            write_branch(steps);
            code_.begin(next);
        };
        const auto write_all = [&] {
            if (step.kind == "if") {
                write_case(truth_of(step.value, subject), step["then"]);
            } else {
                require_known(subject);
                for (const Case& option : read_cases(step, subject)) {
                    write_case(is_among(subject, option.values), *option.steps);
                }
                code_.require(step.given.has("else") ? "true" : "false", blame("has no case for its value"));
            }
            write_branch(step["else"]);
        };
        if (subject.is_hidden && blind_ == 0) {
            write_blind(std::string(branches.emplace_back(Scope::Branch{code_.new_label(), outer}).end),
                        write_all);
            if (cursor_->moves() != moves) {
                refuse_hidden(step.value);
            }
        } else {
            write_all();
        }
        scope_.merge(branches, subject.is_hidden);
    }

    Register is_among(const Operand& number, std::vector<Range> values) {
        // Neighbours become one range, which saves a branch that the data would make hard to predict.
        std::ranges::sort(values, {}, &Range::least);
        std::vector<Range> ranges;
        for (const Range& range : values) {
            if (ranges.empty() || ranges.back().most + 1 != range.least) {
                ranges.push_back(range);
            }
            ranges.back().most = range.most;
        }
        Register found = "false";
        for (const Range& range : ranges) {
            const Register above = code_.op("sub i64 {}, {}", number.value, constant(range.least).value);
            found = code_.either(
                found, code_.op("icmp ule i64 {}, {}", above, constant(range.most - range.least).value));
        }
        return found;
    }

    /// With `length: layout`, a `while` may look ahead for the start of the next frame. The decoder cannot
    /// see that frame, and the last frame has none after it. So such a loop also goes to `end` where the
    /// bytes do.
    Operand while_condition(const Step& step, const std::string& end) {
        const std::size_t looks = looks_ahead_;
        Operand condition = visible(step.value);
        if (looks_ahead_ != looks && has_length("layout") && purpose_ != Purpose::read_header &&
            !cursor_->is_within()) {
            code_.enter_if(code_.op("icmp ult i64 {}, {}", cursor_->position().value, cursor_->frame_size()),
                           end);
        }
        return condition;
    }

    void write_loop(const Step& step, bool to_end) {
        const bool is_each = step.kind == "each";
        const bool is_counted = !to_end && step.kind != "while";
        const Operand rounds = is_counted ? visible(step.value) : constant(Range::of_bits(32).most);
        const Register count = at(step.value, [&] { return cursor_->count(rounds); });
        if (is_each) {
            if (rounds.range.least > most_each) {
                step.value.fail(fmt::format("`each` has at most {} rounds", most_each));
            }
            code_.require(code_.op("icmp ule i64 {}, {}", count, most_each), blame("has too many rounds"));
            spend(count);
        }
        const Range indices{0,
                            std::clamp<Wide>(rounds.range.most - 1, 0, is_each ? most_each - 1 : UINT32_MAX)};
        const Scope::Entries outer = scope_.entries();
        const std::size_t moves = cursor_->moves();
        const std::string end = code_.new_label();
        ++loops_;
        code_.loop(is_counted ? std::optional(count) : std::nullopt, [&](const Register& index) {
            if (step.given.has("index")) {
                define(step["index"].as_text(), step["index"].place(), {.value = index, .range = indices});
            }
            if (!is_counted) {
                code_.enter_if(
                    truth_of(step.value, to_end ? cursor_->remaining() : while_condition(step, end)), end);
            }
            const Register start = cursor_->position().value;
            cursor_->count_rounds("1");
            run(step["do"]);
            if (!is_each) {
                code_.require(code_.op("icmp ugt i64 {}, {}", cursor_->position().value, start),
                              blame("has a round that reads nothing"));
            }
        });
        code_.jump(end);
        code_.begin(end);
        --loops_;
        scope_.restore(outer);
        if (!is_each && cursor_->moves() == moves) {
            step.given.fail(
                fmt::format("each round of `{}` must read or skip something; `each` need not", step.kind));
        }
    }

    Purpose purpose_;
    const Value& framing_;
    bool is_big_endian_;
    Facts& facts_;
    Program& program_;
    Code code_;
    Arithmetic math_{code_};
    Scope scope_;
    RowWriter rows_;
    std::optional<Cursor> cursor_;
    Register tag_ = "0";
    /// The address of the count that spend() adds to.
    Register spent_;
    std::string step_text_ = "the frame's header";
    unsigned depth_ = 0;
    /// How many loops and `within` steps are around the current step.
    unsigned loops_ = 0;
    unsigned blind_ = 0;
    std::size_t looks_ahead_ = 0;
    /// Every name that a step has defined so far, even if it is no longer visible.
    std::set<std::string> defined_;
};

}  // namespace

std::string write_function(Purpose purpose, const Value& steps, const Value& framing, Facts& facts,
                           Program& program) {
    return StepWriter(purpose, framing, facts, program).write(steps);
}

}  // namespace weir::format::decoding
