#!/usr/bin/env bash
# From a fresh Debian 12 to a first run: installs packages, builds weir, records a simulated board, and
# replays the recording.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

step() {
    printf '\n== %s\n' "$*"
}

step "Building build/bin/weir"
deploy/install-packages.sh build
cmake --preset release -DWEIR_TESTS=OFF --log-level=WARNING
# With the modules and the man page too, since `cmake --install` needs them.
cmake --build --preset release

# Recordings go beside the configuration, so a copy keeps them out of the source tree.
folder=build/quickstart
rm -rf "$folder"
mkdir -p "$folder"
cp examples/simulated.yaml "$folder"

step "Recording a simulated board"
build/bin/weir run "$folder/simulated.yaml"

step "Replaying the recording through the same node"
build/bin/weir run "$folder/simulated.yaml" --replay "$folder/data/run-000001" --output "$folder/replayed"

step "Done. Next, try:"
echo "  build/bin/weir inspect $folder/data/run-000001"
echo "  build/bin/weir run examples/live.yaml    # and open http://127.0.0.1:9410/metrics"
