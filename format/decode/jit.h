#pragma once

#include <string>

namespace weir::format::decoding {

/// Compiles LLVM's text for this processor, and returns the address of its function `run`. The code stays for
/// the life of the process, and the same text is compiled only once. Throws Error.
void* compile_to_machine_code(const std::string& text);

/// The module that holds LLVM, which only a process that decodes has to load.
struct JitModule {
    /// Returns null, and sets `error`, on failure.
    void* (*compile)(const std::string& text, std::string& error);
};

}  // namespace weir::format::decoding
