#pragma once

#include <string>
#include <string_view>

namespace weir {

/// An optional part of weir, which needs a library that most users lack. weir_module() in CMake builds it as
/// NAME.so in module_folder(). It may call any function of the program.
///
/// The program and the module share a header that declares a struct of functions. The module defines it:
///
///     extern "C" const DpdkModule weir_module_entry{.open = open_board};
struct ModuleName {
    std::string_view name;
    /// The Debian packages needed to build the module and to run it, for error messages.
    std::string_view build_packages;
    std::string_view run_packages;
};

/// lib/weir, beside the folder of the running program.
std::string module_folder();

/// Loads a module, which is never unloaded, and returns its `weir_module_entry`. Throws Error with advice if
/// the module is missing, lacks a library or belongs to another version.
const void* load_module_entry(const ModuleName& module, const std::string& folder = module_folder());

template <class Entry>
const Entry& load_module(const ModuleName& module) {
    return *static_cast<const Entry*>(load_module_entry(module));
}

}  // namespace weir
