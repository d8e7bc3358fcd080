#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "core/error.h"

namespace weir::test {

/// A folder that is removed, with all in it, when the object goes.
class TempDir {
public:
    TempDir() : path_((std::filesystem::temp_directory_path() / "weir-test-XXXXXX").string()) {
        if (::mkdtemp(path_.data()) == nullptr) {
            throw_errno("cannot make a temporary folder");
        }
    }
    TempDir(const TempDir&) = delete;
    TempDir& operator=(const TempDir&) = delete;
    ~TempDir() {
        std::error_code ignored;
        std::filesystem::remove_all(path_, ignored);
    }

    const std::string& path() const { return path_; }
    std::string operator/(std::string_view name) const { return path_ + "/" + std::string(name); }

    /// Writes a file into the folder, and returns its path.
    std::string write(std::string_view name, std::string_view content) const {
        std::ofstream(*this / name, std::ios::binary) << content;
        return *this / name;
    }

private:
    std::string path_;
};

}  // namespace weir::test
