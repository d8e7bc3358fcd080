#include "core/module.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>

#include "core/error.h"
#include "core/version.h"

namespace weir {

std::string module_folder() {
    std::error_code error;
    const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
    if (error) {
        throw_errno("cannot find this program through /proc/self/exe", error.value());
    }
    return program.parent_path().parent_path() / "lib/weir";
}

const void* load_module_entry(const ModuleName& module, const std::string& folder) {
    const std::string path = fmt::format("{}/{}.so", folder, module.name);
    if (::access(path.c_str(), R_OK) != 0) {
        const std::string cause = errno_text();
        throw Error(
            fmt::format("cannot read the {0} module, {1}: {2}. Install the package weir-{0}; or, from "
                        "source, install {3} and build weir again",
                        module.name, path, cause, module.build_packages));
    }
    const std::string_view rebuild = "Build and install the program and its modules together";
    // The module is never closed, because such libraries leave threads and exit handlers behind.
    void* handle = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) {
        const std::string cause = ::dlerror();
        // The loader's message starts with the file at fault.
        const bool lacks_library = !cause.starts_with(path);
        throw Error(fmt::format("cannot load the {} module: {}. {}", module.name, cause,
                                lacks_library ? fmt::format("Install {}", module.run_packages) : rebuild));
    }
    const auto* its_version = static_cast<const char*>(::dlsym(handle, "weir_module_version"));
    const void* entry = ::dlsym(handle, "weir_module_entry");
    if (its_version == nullptr || entry == nullptr) {
        throw Error(fmt::format("{} is not a module of weir. {}", path, rebuild));
    }
    if (its_version != version()) {
        throw Error(fmt::format("{} belongs to weir {}, and this is weir {}. {}", path, its_version,
                                version(), rebuild));
    }
    return entry;
}

}  // namespace weir
