"""weir@.service, as `cmake --install` lays it out. What needs a real systemd is in guest_service.py."""

import os
import subprocess

import pytest

import usb_rig
from support import BIN_DIR, weir
from xdma_rig import run_with_xdma

pytestmark = pytest.mark.unsanitized


def install(prefix, **environment):
    for component in ("program", "service"):
        subprocess.run(["cmake", "--install", BIN_DIR.parent, "--prefix", prefix, "--component", component],
                       check=True, env={**os.environ, **environment}, umask=0o022)


def test_systemd_knows_every_key_and_rates_the_exposure_low(tmp_path):
    install(tmp_path)
    unit = tmp_path / "lib/systemd/system/weir@.service"
    weir("verify", "--man=no", "--recursive-errors=no", unit, program="systemd-analyze", expect=0)
    weir("security", "--offline=yes", "--threshold=22", unit, program="systemd-analyze", expect=0)


def test_it_runs_under_a_real_systemd(tmp_path):
    install("/usr/local", DESTDIR=tmp_path / "installed")
    run_with_xdma(tmp_path, "guest_service.py", modules=usb_rig.MODULES, append=usb_rig.APPEND)
