#pragma once

#include "format/decode/scope.h"

namespace weir::format::decoding {

/// Which of a Program's functions is wanted.
enum class Purpose { read_header, measure, decode, follow };

/// Checks a list of steps and writes their function. It adds what it learns to `facts`, and the function is
/// right only if `facts.has_changed` stays false. `framing` is as for compile_program(). Throws UsageError
/// with the place.
std::string write_function(Purpose purpose, const Value& steps, const Value& framing, Facts& facts,
                           Program& program);

}  // namespace weir::format::decoding
