"""Nodes on hosts of their own: network namespaces round a bridge, which has its own too.

    with Network() as network:
        host = network.add_host()
        node = host.start(tmp_path, config)
        host.cut_off()

The namespaces have no names and only descriptors hold them, so they go with this process however it ends.
"""

import ctypes
import os
import shutil
import signal
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from support import Node

LIBC = ctypes.CDLL(None, use_errno=True)
CLONE_NEWNET = 0x40000000
OWN = "/proc/thread-self/ns/net"


def check(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def moved(move):
    """`move()` takes this thread to another namespace until the end of the `with`."""
    with open(OWN) as home:
        check(move())
        try:
            yield
        finally:
            check(LIBC.setns(home.fileno(), CLONE_NEWNET))


class Namespace:
    def __init__(self, stack):
        with moved(lambda: LIBC.unshare(CLONE_NEWNET)):
            self._file = stack.enter_context(open(OWN))
        self.path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"

    def entered(self):
        return moved(lambda: LIBC.setns(self._file.fileno(), CLONE_NEWNET))

    def run(self, command, *lines):
        with self.entered():
            return subprocess.run(command.split(), input="\n".join(lines) + "\n", stdout=subprocess.PIPE,
                                  text=True, check=True).stdout

    def ip(self, *lines):
        self.run("ip -batch -", *lines)


class HostedNode(Node):
    def __init__(self, host, *arguments):
        self.host = host
        with host.entered():
            super().__init__(*arguments)

    def get(self, route):
        with self.host.entered():
            return super().get(route)

    def kill(self):
        """Kills all its processes. A device that outlived the supervisor would drain and close its files."""
        self.send_signal(signal.SIGSTOP)
        for pid in set(self.processes()) - {self.pid}:
            os.kill(pid, signal.SIGKILL)
        self.__exit__()


class Host(Namespace):
    def __init__(self, stack, switch, number):
        super().__init__(stack)
        self._stack = stack
        self.address = f"10.77.{number // 256}.{number % 256}"
        switch.ip(f"link add port{number} type veth peer name eth0 netns {self.path}",
                  f"link set port{number} master bridge0 up")
        self.ip(f"address add {self.address}/16 dev eth0", "link set eth0 up", "link set lo up")

    def start(self, folder, config, *arguments):
        return self._stack.enter_context(HostedNode(self, folder, config, *arguments))

    def lose(self, percent):
        """Drops this share of the packets in each direction, at random, in place of any earlier fault."""
        self._drop(f"numgen random mod 100 < {percent}")

    def cut_off(self):
        self._drop("")

    def heal(self):
        self.run("nft flush ruleset")

    def _drop(self, condition):
        self.run("nft -f -", "flush ruleset", "table inet faults {", *(
            f'chain {hook} {{ type filter hook {hook} priority 0; {side} "eth0" {condition} drop; }}'
            for hook, side in [("input", "iifname"), ("output", "oifname")]), "}")


class Network(ExitStack):
    """Leaving the `with` kills the nodes. It skips the test where namespaces cannot be made."""

    def __init__(self):
        super().__init__()
        if os.geteuid() != 0 or not shutil.which("nft"):
            pytest.skip("network namespaces need root and nftables")
        try:
            self._switch = Namespace(self)
        except PermissionError:
            pytest.skip("this root may not make network namespaces")
        self._switch.ip("link add bridge0 type bridge", "link set bridge0 up")
        self._hosts = 0

    def add_host(self):
        self._hosts += 1
        return Host(self, self._switch, self._hosts)
