#include "format/decode/code.h"

#include <mutex>

#include "core/error.h"
#include "core/module.h"
#include "core/text.h"
#include "format/decode/jit.h"

namespace weir::format::decoding {
namespace {

/// Returns the instruction with each of its registers replaced by what `replace` gives for it.
std::string with_registers(std::string_view instruction,
                           const std::function<Register(const Register&)>& replace) {
    std::string text;
    for (std::size_t at = instruction.find("%t"); at != std::string_view::npos; at = instruction.find("%t")) {
        const std::size_t end =
            std::min(instruction.find_first_not_of("0123456789", at + 2), instruction.size());
        text.append(instruction.substr(0, at)).append(replace(Register(instruction.substr(at, end - at))));
        instruction.remove_prefix(end);
    }
    return text.append(instruction);
}

}  // namespace

void Code::add(const std::string& instruction) {
    body_.append("  ").append(instruction).append("\n");
    ++instructions_;
}

Register Code::add_result(const std::string& instruction) {
    Register name = fmt::format("%t{}", ++names_);
    put("{} = {}", name, instruction);
    results_[name] = instruction;
    return name;
}

std::string Code::new_label() {
    return fmt::format("b{}", ++names_);
}

void Code::begin(const std::string& label) {
    body_.append(label).append(":\n");
}

void Code::jump(const std::string& label) {
    put("br label %{}", label);
}

void Code::enter_if(const Register& condition, const std::string& otherwise) {
    const std::string label = new_label();
    put("br i1 {}, label %{}, label %{}", condition, label, otherwise);
    begin(label);
}

void Code::require(const Register& condition, std::int64_t failure) {
    if (condition != "true") {
        failures_.insert(failure);
        const std::string label = new_label();
        put("br i1 {}, label %{}, label %failure{}, !prof !0", condition, label, failure);
        begin(label);
    }
}

void Code::loop(const std::optional<Register>& count, const std::function<void(const Register&)>& body) {
    const Register counter = variable("0");
    const std::string top = new_label();
    const std::string end = new_label();
    jump(top);
    begin(top);
    const Register index = get(counter);
    enter_if(count ? op("icmp ult i64 {}, {}", index, *count) : "true", end);
    body(index);
    set(counter, op("add nuw i64 {}, 1", index));
    jump(top);
    begin(end);
}

Register Code::variable(const Register& first, std::string_view type) {
    Register name = fmt::format("%v{}", ++names_);
    variables_ += fmt::format("  {} = alloca {}\n", name, type);
    set(name, first, type);
    return name;
}

Register Code::get(const Register& address, std::string_view type) {
    return op("load {0}, {0}* {1}, align 1", type, address);
}

void Code::set(const Register& address, const Register& value, std::string_view type) {
    put("store {0} {1}, {0}* {2}, align 1", type, value, address);
}

Register Code::word(const Register& array, const Register& index) {
    return op("getelementptr i64, i64* {}, i64 {}", array, index);
}

Register Code::address(const Register& bytes, const Register& offset, std::string_view type) {
    return op("bitcast i8* {} to {}*", op("getelementptr i8, i8* {}, i64 {}", bytes, offset), type);
}

Register Code::choose(const Register& condition, const Register& yes, const Register& no,
                      std::string_view type) {
    if (condition == "true" || yes == no) {
        return yes;
    }
    return condition == "false" ? no : op("select i1 {0}, {1} {2}, {1} {3}", condition, type, yes, no);
}

Register Code::call(std::string_view name, std::string_view type, const Register& argument) {
    const std::string function = fmt::format("{} @llvm.{}.{}", type, name, type == "double" ? "f64" : type);
    declarations_.insert(fmt::format("declare {}({})", function, type));
    return op("call {}({} {})", function, type, argument);
}

void Code::copy(const Register& to, const Register& from, const Register& bytes) {
    declarations_.insert("declare void @llvm.memcpy.p0i8.p0i8.i64(i8*, i8*, i64, i1)");
    put("call void @llvm.memcpy.p0i8.p0i8.i64(i8* {}, i8* {}, i64 {}, i1 false)", to, from, bytes);
}

Register Code::both(const Register& one, const Register& other) {
    if (one == "true" || other == "false" || one == other) {
        return other;
    }
    return other == "true" || one == "false" ? one : op("and i1 {}, {}", one, other);
}

Register Code::either(const Register& one, const Register& other) {
    if (one == "false" || other == "true" || one == other) {
        return other;
    }
    return other == "false" || one == "true" ? one : op("or i1 {}, {}", one, other);
}

Register Code::negated(const Register& truth) {
    return truth == "true" ? "false" : truth == "false" ? "true" : op("xor i1 {}, true", truth);
}

std::optional<std::string> Code::source_type(const Register& name) const {
    const std::vector<std::string_view> words = split(results_.at(name), ' ');
    if (words[0] == "load" || words[0] == "phi") {
        return std::string(words[1].substr(0, words[1].find(',')));
    }
    // A number of 3, 5, 6 or 7 bytes has no place in an array until it has been widened.
    const bool is_odd = words[1] == "i24" || words[1] == "i40" || words[1] == "i48" || words[1] == "i56";
    const bool widens = words[0] == "zext" && is_odd;
    return widens ? std::optional<std::string>("i64") : std::nullopt;
}

std::vector<Code::Source> Code::sources_of(const std::vector<Register>& results) const {
    std::vector<Source> sources;
    std::set<Register> seen;
    for (std::vector<Register> waiting = results; !waiting.empty();) {
        const Register name = waiting.back();
        waiting.pop_back();
        if (!results_.contains(name) || !seen.insert(name).second) {
            continue;
        }
        if (const std::optional<std::string> type = source_type(name)) {
            sources.push_back({name, *type});
        } else {
            with_registers(results_.at(name),
                           [&](const Register& operand) { return waiting.emplace_back(operand); });
        }
    }
    return sources;
}

Register Code::repeat(const Code& other, const Register& result, std::map<Register, Register>& known) {
    // A stack of its own, since the arithmetic may be thousands of instructions deep.
    for (std::vector<Register> waiting = {result}; !waiting.empty();) {
        const Register name = waiting.back();
        if (known.contains(name) || !other.results_.contains(name)) {
            known.emplace(name, name);
            waiting.pop_back();
            continue;
        }
        const std::string text = with_registers(other.results_.at(name), [&](const Register& operand) {
            return known.contains(operand) ? known[operand] : waiting.emplace_back(operand);
        });
        if (waiting.back() == name) {
            known[name] = add_result(text);
        }
    }
    return known[result];
}

Register Code::array(std::size_t bytes) {
    Register name = fmt::format("%v{}", ++names_);
    variables_ += fmt::format("  {} = alloca i8, i64 {}, align 64\n", name, bytes);
    return name;
}

std::string Code::add_function(const Code& other, std::string_view parameters) {
    std::string name = fmt::format("@part{}", ++names_);
    functions_ += fmt::format("define internal void {}({}) noinline nounwind {{\nentry:\n{}{}}}\n", name,
                              parameters, other.variables_, other.body_);
    instructions_ += other.instructions_;
    return name;
}

std::string Code::finish(std::string_view parameters) const {
    std::string text = fmt::format("define i64 @run({}, i64* noalias %status) nounwind {{\nentry:\n{}{}",
                                   parameters, variables_, body_);
    for (const std::int64_t failure : failures_) {
        text += fmt::format("failure{0}:\n  store i64 {0}, i64* %status\n  br label %stop\n", failure);
    }
    text += "}\n!0 = !{!\"branch_weights\", i32 100000, i32 1}\n" + functions_;
    for (const std::string& declaration : declarations_) {
        text += declaration + "\n";
    }
    return text;
}

void* compile_to_machine_code(const std::string& text) {
    static std::mutex mutex;
    static std::map<std::string, void*> compiled;
    const std::scoped_lock lock(mutex);
    void*& function = compiled[text];
    if (function == nullptr) {
        static const auto& module = load_module<JitModule>({"jit", "llvm-dev", "libllvm14"});
        std::string error;
        function = module.compile(text, error);
        if (function == nullptr) {
            throw Error("LLVM cannot compile the format's layout: " + error);
        }
    }
    return function;
}

}  // namespace weir::format::decoding
