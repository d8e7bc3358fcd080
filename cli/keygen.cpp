#include <fmt/core.h>
#include <unistd.h>

#include "cli/flags.h"
#include "core/error.h"
#include "transport/channel/zeromq/curve_keys.h"

namespace weir::cli {
namespace {

int keygen(const Arguments& arguments) {
    const std::vector<std::string> names = arguments.all("NAME");
    for (const std::string& name : names) {
        if (name.empty() || name.ends_with('/')) {
            throw UsageError("weir keygen: give a name for the files, such as keys/store1");
        }
        for (const std::string& path : {name + ".key", name + ".key_secret"}) {
            if (::access(path.c_str(), F_OK) == 0) {
                throw Error(path + " exists, and a key is never overwritten");
            }
        }
    }
    for (const std::string& name : names) {
        const transport::zeromq::KeyPair keys = transport::zeromq::make_key_pair();
        write_new_file(name + ".key_secret", transport::zeromq::certificate_text(keys), 0600);
        write_new_file(name + ".key", transport::zeromq::certificate_text({.public_key = keys.public_key}),
                       0644);
        fmt::print("{0}.key_secret  stays on its node\n{0}.key         goes to its peers\n", name);
    }
    return 0;
}

}  // namespace

Command keygen_command() {
    return {.name = "keygen",
            .summary = "Make a CURVE key pair: NAME.key and NAME.key_secret",
            .parameters = {{.names = "NAME",
                            .help = "The path of the files, without their ending; may be repeated",
                            .required = true,
                            .repeats = true}},
            .run = keygen,
            .footer = "Example:\n  weir keygen store1 readout1 readout2"};
}

}  // namespace weir::cli
