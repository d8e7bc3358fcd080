#pragma once

#include <string>
#include <string_view>

namespace weir {

/// A part of weir that needs a library which most users lack. It is the file NAME.so in module_folder(), made
/// by weir_module() in CMake, and may call whatever the program holds.
///
/// The program and the module share a header with a struct of functions, and the module defines one:
///
///     extern "C" const DpdkModule weir_module_entry{.open = open_board};
struct ModuleName {
    std::string_view name;
    /// For messages: the Debian packages that it takes to build it, and to run it.
    std::string_view build_packages;
    std::string_view run_packages;
};

/// lib/weir, beside the folder of the running program.
std::string module_folder();

/// Loads a module for the rest of the process's life, and returns its `weir_module_entry`. Throws Error with
/// the cure if it is absent, lacks a library or is of another version.
const void* load_module_entry(const ModuleName& module, const std::string& folder = module_folder());

template <class Entry>
const Entry& load_module(const ModuleName& module) {
    return *static_cast<const Entry*>(load_module_entry(module));
}

}  // namespace weir
