"""Small disks that a test can fill."""

import ctypes
import subprocess

import pytest

LIBC = ctypes.CDLL(None, use_errno=True)


class Disks:
    """Small file systems in a mount namespace that only this process and its children see."""

    def __init__(self, folder):
        self.folder = folder
        self.mounted = []

    def make(self, name, options):
        path = self.folder / name
        path.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", path], check=True)
        self.mounted.append(path)
        return path

    def change(self, path, options):
        subprocess.run(["mount", "-o", f"remount,{options}", path], check=True)


@pytest.fixture(name="disks")
def disks_fixture(tmp_path):
    clone_newns = 0x20000
    if LIBC.unshare(clone_newns) != 0:
        pytest.skip("mounting a tmpfs needs root")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    made = Disks(tmp_path)
    yield made
    for path in made.mounted:
        subprocess.run(["umount", "--lazy", path], check=True)
