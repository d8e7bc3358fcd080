"""A clean Debian, made by debootstrap from this host's mirror.

It lives in memory, in a mount namespace that a pipe keeps, so it goes with this process however that ends.
"""

import os
import shutil
import subprocess
from pathlib import Path

from support import Result

SUITE = "bookworm"
TIMEOUT = 400


def mirrors():
    """The address of each suite of Debian in this host's apt sources."""
    listed = subprocess.check_output(["apt-get", "indextargets", "--format", "$(CODENAME) $(REPO_URI)",
                                      "Origin: Debian", "Identifier: Packages", "Component: main"], text=True)
    found = dict(line.split() for line in listed.splitlines())
    assert SUITE in found, f"apt has no list of Debian {SUITE}: run apt-get update"
    return {suite: address for suite, address in found.items() if suite.startswith(SUITE)}


class DebianRoot:
    """`files` is its / as this process sees it."""

    def __init__(self, folder):
        self._folder = folder
        keep = 'mount -t tmpfs -o mode=755 root "$0" && echo && read -r _'
        self._keeper = subprocess.Popen(["unshare", "--mount", "sh", "-c", keep, folder],
                                        stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._keeper.stdout.readline()
        self.files = Path(f"/proc/{self._keeper.pid}/root{folder}")
        self._environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C.UTF-8",
                             "DEBIAN_FRONTEND": "noninteractive",
                             **{key: value for key, value in os.environ.items() if key.endswith("_proxy")}}

    def close(self):
        self._keeper.communicate()

    def bootstrap(self):
        sources = mirrors()
        self._beside("debootstrap", "--variant=minbase", SUITE, self._folder, sources[SUITE]).expect(0)
        self._beside("mount", "-t", "proc", "proc", self._folder / "proc").expect(0)
        self._beside("mount", "-t", "tmpfs", "shm", self._folder / "dev/shm").expect(0)
        self._beside("mount", "--bind", "-o", "ro", "/sys", self._folder / "sys").expect(0)
        shutil.copy("/etc/hosts", self.files / "etc")
        lines = [f"deb {address} {suite} main\n" for suite, address in sources.items()]
        self.write("/etc/apt/sources.list", "".join(lines))
        self.write("/etc/apt/apt.conf.d/lean", 'APT::Install-Recommends "0"; Acquire::Languages "none";\n'
                                               'Acquire::Retries "3";\n')
        # Packages must start no daemon here.
        self.write("/usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n").chmod(0o755)
        self.run("apt-get", "update", "-qq")

    def write(self, path, content):
        file = self.files / path.lstrip("/")
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        file.chmod(0o644)
        return file

    def run(self, *command, user="root", folder="/", expect=0):
        become = ["setpriv", "--reuid", user, "--regid", user, "--init-groups"]
        return self._beside("chroot", self._folder, *become, "env", "-C", folder, *command).expect(expect)

    def _beside(self, *command):
        done = subprocess.run(["nsenter", "--mount", f"--target={self._keeper.pid}", *map(str, command)],
                              env=self._environment, stdin=subprocess.DEVNULL, capture_output=True,
                              errors="replace", timeout=TIMEOUT, umask=0o022)
        return Result(done.returncode, done.stdout, done.stderr)
