#!/usr/bin/env bash
# Makes sure that some Python has pyarrow and uproot, for the tests of Parquet and ROOT. Debian 12 has neither.
# If /usr/bin/python3 lacks them, micromamba installs another Python with them, where test/system/extras.py finds it.
set -euo pipefail

environment=${XDG_CACHE_HOME:-$HOME/.cache}/weir/python-extras

has_extras() {
    "$1" -c 'import crc32c, pandas, pyarrow.parquet, uproot' 2>/dev/null
}

if has_extras /usr/bin/python3 || has_extras "$environment/bin/python3"; then
    exit 0
fi
if ! command -v micromamba >/dev/null; then
    echo "The tests of Parquet and ROOT will skip, which fails with CI=true: there is no pyarrow or no uproot." \
        "Install micromamba and run $0, or install both for /usr/bin/python3." >&2
    exit 0
fi

echo "Installing pyarrow and uproot into $environment" >&2
rm -rf "$environment"
# pyarrow-core with libparquet is the smallest pyarrow that writes Parquet.
micromamba create --yes --quiet --no-pyc --prefix "$environment" --override-channels --channel conda-forge \
    pyarrow-core libparquet uproot pandas crc32c
has_extras "$environment/bin/python3"
