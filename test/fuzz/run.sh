#!/usr/bin/env bash
# Builds the fuzz targets and runs them, one at a time: run.sh [SECONDS [TARGET...]]
# Without SECONDS each gets a short run, from its seeds alone and with a fixed random seed.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

if [[ ! ${1:-1} =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 [SECONDS [TARGET...]]" >&2
    exit 2
fi
deploy/install-packages.sh build test fuzz
cmake --preset fuzz --log-level=WARNING
cmake --build --preset fuzz
fuzzer=build-fuzz/bin/weir-fuzz

# Recording each allocation's whole stack, and holding much freed memory back, slow the search.
export ASAN_OPTIONS=${ASAN_OPTIONS:-quarantine_size_mb=16:malloc_context_size=2}
export UBSAN_OPTIONS=print_stacktrace=1

# fuzz TARGET CORPUS LIBFUZZER_ARGUMENT...
fuzz() {
    local target=$1 corpus=$2
    shift 2
    mkdir -p "$corpus"
    "$fuzzer" "--seed=$target" "$corpus"
    if ! "$fuzzer" "--target=$target" "$@" -max_len=4096 -timeout=20 -print_funcs=0 \
        "-artifact_prefix=build-fuzz/$target-" "$corpus" 2>"$corpus.log"; then
        grep -av '^#[0-9]' "$corpus.log" >&2
        exit 1
    fi
    echo "$target: $(grep -a DONE "$corpus.log")"
}

list=$("$fuzzer" --list)
if (($# == 0)); then
    rm -rf build-fuzz/short
    while read -r target runs; do
        fuzz "$target" "build-fuzz/short/$target" -seed=1 "-runs=$runs" -reload=0
    done <<<"$list"
else
    mapfile -t targets < <(cut -d ' ' -f 1 <<<"$list")
    if (($# > 1)); then
        targets=("${@:2}")
    fi
    for target in "${targets[@]}"; do
        fuzz "$target" "build-fuzz/corpus/$target" "-max_total_time=$1"
    done
fi
