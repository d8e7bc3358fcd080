// fuzz-test [FOLDER]: runs each target on its seeds, and on the files FOLDER/TARGET-*.

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "target.h"

namespace weir::fuzz {
namespace {

void replay(const std::filesystem::path& path) {
    std::fprintf(stderr, "%s\n", path.c_str());
    const std::string name = path.filename();
    const auto target = std::ranges::find(targets(), name.substr(0, name.find('-')), &Target::name);
    require(target != targets().end(), "a kept input's name starts with its target's and a dash");
    std::ifstream file(path, std::ios::binary);
    require(file.good(), "a kept input can be read");
    (*target)->run(std::string(std::istreambuf_iterator<char>(file), {}));
}

}  // namespace
}  // namespace weir::fuzz

int main(int argc, char** argv) {
    for (const weir::fuzz::Target* target : weir::fuzz::targets()) {
        std::fprintf(stderr, "the seeds of %s\n", std::string(target->name).c_str());
        for (const std::string& seed : target->seeds()) {
            target->run(seed);
        }
    }
    if (argc > 1) {
        for (const auto& entry : std::filesystem::directory_iterator(argv[1])) {
            weir::fuzz::replay(entry.path());
        }
    }
}
