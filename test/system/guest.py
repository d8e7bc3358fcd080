"""Runs tests under a real kernel, in QEMU. Files named guest_*.py hold the tests that need one."""

import subprocess
from pathlib import Path

from support import BIN_DIR, ROOT, Result


def run_in_guest(folder, tests, *selection, qemu="", append="", modules="", timeout=540, **options):
    """Runs pytest on test/system/`tests`, and asserts that all of it passed.

    `folder` is the working directory, and the one that host and guest can both write. `options` go to
    subprocess.run.
    """
    pytest = ["/usr/bin/python3", "-B", "-m", "pytest", "-q", "--tb=short", "--durations=3", "--color=no",
              "-p", "no:cacheprovider", Path(__file__).parent / tests, *selection]
    command = [ROOT / "test/rigs/guest.sh", "--qemu", qemu, "--append", append, "--modules", modules,
               "--timeout", timeout, "--", "env", f"WEIR_BIN_DIR={BIN_DIR}", "CI=true",
               "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", *pytest]
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, errors="replace",
                          **options)
    print(done.stdout)
    return Result(done.returncode, done.stdout, done.stderr).expect(0)
