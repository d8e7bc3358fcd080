#include "benchmarks.h"
#include "node/cli.h"

int main(int argc, char** argv) {
    const weir::Program program = {"weir-bench",
                                   "weir-bench measures weir beside its peers, on this host.",
                                   {weir::bench::link_command(), weir::bench::network_command(),
                                    weir::bench::recovery_command(), weir::bench::stages_command()}};
    return weir::run_cli(program, argc, argv);
}
