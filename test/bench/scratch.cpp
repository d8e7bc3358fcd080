#include "scratch.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "core/error.h"
#include "process.h"

namespace weir::bench {

namespace fs = std::filesystem;

std::string text_of(const std::string& path) {
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
}

Scratch::Scratch() : path_(fs::absolute(fs::temp_directory_path() / "weir-bench-XXXXXX")) {
    if (::mkdtemp(path_.data()) == nullptr) {
        throw_errno("cannot make " + path_);
    }
}

Scratch::~Scratch() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
}

void Scratch::become_weir(std::string_view configuration, const std::vector<std::string>& flags) const {
    const std::string weir = fs::read_symlink("/proc/self/exe").replace_filename("weir");
    std::ofstream(*this / "node.yaml") << configuration;
    const Fd log(::open((*this / "log").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
    ::dup2(log.get(), STDERR_FILENO);
    std::vector<std::string> words = {weir, "run", *this / "node.yaml", "--report", *this / "report.json"};
    words.insert(words.end(), flags.begin(), flags.end());
    become(std::move(words));
}

}  // namespace weir::bench
