#include "benchmarks.h"
#include "cli/cli.h"

int main(int argc, char** argv) {
    using namespace weir::bench;
    const weir::cli::Program program = {
        "weir-bench",
        "weir-bench measures weir beside its peers, on this host.",
        {link_command(), round_trip_command(), node_command(), scale_command(), start_command(),
         framing_command(), decode_command(), sort_command(), recorder_command(), udp_command(),
         dpdk_command(), chardev_command(), network_command(), stages_command(), recovery_command(),
         soak_command()}};
    return weir::cli::run_cli(program, argc, argv);
}
