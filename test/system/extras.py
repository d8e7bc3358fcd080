"""Finds the Python that has pyarrow and uproot. test/install-extras.sh installs it."""

import functools
import importlib.util
import os
import sys
from pathlib import Path

import pytest

from support import ROOT, WEIR, weir

INSTALLED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "weir" / "python-extras"
# Compiled modules are kept for the next test, but not in the source tree.
ENVIRONMENT = {"PYTHONPATH": str(ROOT / "python"), "WEIR_PROGRAM": str(WEIR),
               "PYTHONPYCACHEPREFIX": str(INSTALLED.with_name("pycache"))}


@functools.cache
def interpreter():
    """Skips the test if there is none."""
    if all(map(importlib.util.find_spec, ["pyarrow", "uproot"])):
        return Path(sys.executable)
    if not (INSTALLED / "bin" / "python3").exists():
        pytest.skip("there is no pyarrow or no uproot: run test/install-extras.sh")
    return INSTALLED / "bin" / "python3"


def python(*arguments, expect=0, **options):
    return weir(*arguments, program=interpreter(), expect=expect, env={**os.environ, **ENVIRONMENT},
                **options)
