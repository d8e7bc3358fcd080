#!/usr/bin/env bash
# Installs packages, builds everything and runs every test. Arguments go to ctest: -L unit, -R system.cli.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

options=()
if [[ ${CI:-} == true ]]; then
    options+=(-DWEIR_WERROR=ON)
fi

deploy/install-packages.sh build dpdk hdf5 kafka python test bench package deploy
test/install-extras.sh
cmake --preset release --log-level=WARNING "${options[@]}"
cmake --build --preset release
# Most tests wait for much of their time, so three of them share two cores.
ctest --preset release --parallel "$(($(nproc) * 3 / 2))" --no-tests=error "$@"
