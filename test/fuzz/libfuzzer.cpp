// weir-fuzz --list, weir-fuzz --seed=TARGET FOLDER, or weir-fuzz --target=TARGET LIBFUZZER_ARGUMENT...
// The list gives each name, and the inputs of its short run.
// libFuzzer passes over arguments that start with two dashes.

#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "target.h"

namespace weir::fuzz {
namespace {

const Target* chosen = nullptr;

void write_seeds(const Target& target, const std::string& folder) {
    std::size_t count = 0;
    for (const std::string& seed : target.seeds()) {
        std::ofstream file(folder + "/seed-" + std::to_string(count++), std::ios::binary);
        require((file << seed).flush().good(), "the folder takes the seeds");
    }
}

void start(const std::vector<std::string>& arguments) {
    const std::string first = arguments.empty() ? "" : arguments[0];
    std::string names;
    for (const Target* target : targets()) {
        const std::string name(target->name);
        if (first == "--target=" + name) {
            chosen = target;
            return;
        }
        if (first == "--seed=" + name && arguments.size() == 2) {
            write_seeds(*target, arguments[1]);
            std::exit(0);
        }
        names += name + ' ' + std::to_string(target->short_run) + '\n';
    }
    if (first == "--list") {
        std::fputs(names.c_str(), stdout);
        std::exit(0);
    }
    std::fputs("weir-fuzz: the first argument must be --target=NAME, with a name from --list\n", stderr);
    std::exit(2);
}

}  // namespace
}  // namespace weir::fuzz

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
    weir::fuzz::start({*argv + 1, *argv + *argc});
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    weir::fuzz::chosen->run({reinterpret_cast<const char*>(data), size});
    return 0;
}
