#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace weir::bench {

/// Empty if the file cannot be read.
std::string text_of(const std::string& path);

/// A new folder under TMPDIR, which goes with this object.
class Scratch {
public:
    Scratch();
    Scratch(const Scratch&) = delete;
    ~Scratch();

    std::string operator/(std::string_view name) const { return path_ + "/" + std::string(name); }

    /// Turns this process into a `weir run` of the program that lies beside this one, which writes `log` and
    /// `report.json` here.
    [[noreturn]] void become_weir(std::string_view configuration,
                                  const std::vector<std::string>& flags = {}) const;

private:
    std::string path_;
};

}  // namespace weir::bench
