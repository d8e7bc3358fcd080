#include "cli/cli.h"

int main(int argc, char** argv) {
    return weir::cli::run_cli(argc, argv);
}
