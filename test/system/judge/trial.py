"""Runs a scenario: starts its nodes, plays its boards, and brings on its misfortunes."""

import os
import queue
import signal
import socket
import threading
import time
from contextlib import ExitStack, suppress

from judge.scenario import STEPS
from support import TIMEOUT, Node, wait_until, weir

# This sets the boards' pace. No result depends on it.
STEP_SECONDS = 0.005


def unused_port(kind, host):
    with socket.socket(socket.AF_INET, kind) as probe:
        probe.bind((host, 0))
        return probe.getsockname()[1]


class UdpWire:
    def __init__(self, stack, host, cramped):
        self.address = host, unused_port(socket.SOCK_DGRAM, host)
        self.socket = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        self.driver = {"type": "udp", "listen": f"{host}:{self.address[1]}"}
        self.driver |= {"buffer": "64 KiB"} if cramped else {}

    def send(self, frames):
        for frame in frames:
            self.socket.sendto(frame.data, self.address)

    def close(self):
        self.socket.close()


class TcpWire:
    """It accepts one connection only, as the node must keep that through every restart."""

    def __init__(self, stack, host):
        self.listener = stack.enter_context(socket.create_server((host, 0)))
        self.listener.settimeout(TIMEOUT)
        self.driver = {"type": "tcp", "connect": f"{host}:{self.listener.getsockname()[1]}",
                       "reconnect": False}
        self.pending = queue.SimpleQueue()
        self.thread = threading.Thread(target=self._serve, daemon=True)
        self.thread.start()

    def _serve(self):
        with self.listener.accept()[0] as connection:
            for data in iter(self.pending.get, None):
                connection.sendall(data)

    def send(self, frames):
        # The two writes cut a frame in two.
        data = b"".join(frame.data for frame in frames)
        self.pending.put(data[:-7])
        self.pending.put(data[-7:])

    def close(self):
        self.pending.put(None)


class FileWire:
    def __init__(self, path, frames):
        path.write_bytes(b"".join(frame.data for frame in frames))
        self.driver = {"type": "sim", "replay": str(path),
                       "rate": f"{round(len(frames) / (STEPS * STEP_SECONDS))} Hz"}

    def send(self, frames):
        """The node reads the file by itself."""

    def close(self):
        """The file ends by itself."""


class Trial(ExitStack):
    """After run(), `results` has the result of each node that lived, and `history` what befell the nodes."""

    def __init__(self, scenario, folder, disks):
        super().__init__()
        self.scenario, self.folder = scenario, folder
        # An address of its own keeps its ports apart from those of other tests.
        self.host = f"127.{1 + scenario.seed % 200}.{os.getpid() // 250 % 250}.{1 + os.getpid() % 250}"
        self.disks = {node.name: disks.make(f"{node.name}-disk", "size=96m")
                      for node in scenario.nodes if node.records}
        self.nodes, self.names, self.wires, self.results = {}, {}, {}, {}
        self.history, self.cures = [], []

    def run(self):
        self._start()
        for step in range(STEPS):
            for misfortune in self.scenario.misfortunes:
                if misfortune.step == step:
                    self._bring_on(misfortune)
            self._cure(step)
            for board, wire in self.wires.items():
                count = len(board.frames)
                wire.send(board.frames[step * count // STEPS:(step + 1) * count // STEPS])
            time.sleep(STEP_SECONDS)
        self._cure(2 * STEPS)
        self._end()

    def _wire(self, node, board):
        if board.kind == "udp":
            return UdpWire(self, self.host, self.scenario.cramped)
        if board.kind == "tcp":
            return TcpWire(self, self.host)
        return FileWire(self.folder / f"{node.name}-{board.name}.raw", board.frames)

    def _start(self):
        first_port = unused_port(socket.SOCK_STREAM, self.host) % 10_000 + 10_000
        endpoints = {node.name: f"tcp://{self.host}:{first_port + index}"
                     for index, node in enumerate(self.scenario.nodes)}
        for node in reversed(self.scenario.nodes):
            self.wires |= {board: self._wire(node, board) for board in node.boards}
            drivers = {board.name: self.wires[board].driver for board in node.boards}
            config = self.scenario.config(node, drivers, self.disks.get(node.name), endpoints)
            self.names[node.name] = config["name"] = f"judge{os.getpid()}-{node.name}"
            self.nodes[node.name] = self.enter_context(Node(self.folder / node.name, config))
            self.nodes[node.name].wait_for_log(r"run \d+ started")

    def _devices(self, name):
        """The status of each of a node's devices. A node that has ended has none."""
        with suppress(OSError):
            return self.nodes[name].status()["devices"]
        return {}

    def _bring_on(self, misfortune):
        kind = misfortune.kind
        wanted = {"pause": lambda node: node.boards, "full disk": lambda node: node.records,
                  "store dies": lambda node: node.records}.get(kind, lambda node: True)
        names = [node.name for node in self.scenario.nodes if wanted(node) and node.name in self.nodes]
        name = names[int(misfortune.node * len(names))]
        cure = None
        if kind == "pause":
            weir("ctl", "pause", "--node", self.names[name])
            cure = lambda: weir("ctl", "resume", "--node", self.names[name])  # noqa: E731
        elif kind == "full disk":
            cure = self._fill(self.disks[name])
        elif kind == "store dies" and len(names) > 1:
            self._cut_power(self.nodes.pop(name))
        elif kind != "store dies":
            pids = {device: status["pid"] for device, status in self._devices(name).items() if status["pid"]}
            if not pids:
                return
            device, pid = sorted(pids.items())[int(misfortune.device * len(pids))]
            self._signal(name, pid, signal.SIGKILL if kind == "kill" else signal.SIGSTOP)
            if kind == "freeze":
                cure = lambda node=name: self._signal(node, pid, signal.SIGCONT)  # noqa: E731
            name = f"{name}/{device}"
        self.history.append((misfortune.step, kind, name))
        if cure:
            self.cures.append((misfortune.step + misfortune.steps, cure))

    def _signal(self, name, pid, number):
        """Signals the process only if it still is one of the node's."""
        with suppress(ProcessLookupError):
            if name in self.nodes and os.getsid(pid) == self.nodes[name].pid:
                os.kill(pid, number)

    @staticmethod
    def _cut_power(node):
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in node.processes():
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

    @staticmethod
    def _fill(disk):
        ballast = disk / "ballast"
        with open(ballast, "ab", buffering=0) as file, suppress(OSError):
            while file.write(bytes(1 << 20)):
                pass
        return lambda: ballast.unlink(missing_ok=True)

    def _cure(self, step):
        due = [cure for at, cure in self.cures if at <= step]
        self.cures = [(at, cure) for at, cure in self.cures if at > step]
        for cure in due:
            cure()

    def _end(self):
        for wire in self.wires.values():
            wire.close()
        # A UDP board has no end, so its node is stopped once the other boards have come to theirs.
        for node in self.scenario.tier(0):
            if any(board.kind == "udp" for board in node.boards):
                others = [board.name for board in node.boards if board.kind != "udp"]
                wait_until(lambda: all(status["state"] in ("draining", "finished")
                                       for name, status in self._devices(node.name).items()
                                       if name in others),
                           what=f"the boards of {node.name} to end")
                self.nodes[node.name].send_signal(signal.SIGINT)
        for node in self.scenario.nodes:
            if node.name in self.nodes:
                self.results[node.name] = self.nodes[node.name].wait()
