"""Boards whose timestamps a test chooses, for the tests of `slicer` and `trigger`."""

import os
import signal
import socket
import struct

from plain_reader import PlainRecording
from support import wait_until

FRAME = struct.Struct("<HHIQQ")
DISK = {"type": "recorder", "directory": "data"}


def frame(ticks, source=0, flag=0, serial=0, bits=64):
    return FRAME.pack(source, flag, serial, ticks % 2**bits, 0)


def timed_format(bits=64, rate=1e9, **changes):
    return {"byte_order": "little", "header": FRAME.size, "length": FRAME.size,
            "source": {"source": {"offset": 0, "size": 2}}, "fields": {"flag": {"offset": 2, "size": 2}},
            "time": {"offset": 8, "size": bits // 8, "rate": rate}, **changes}


def file_board(path, frames, pace="max", **format_keys):
    path.write_bytes(b"".join(frames))
    return {"type": "readout", "driver": {"type": "sim", "replay": path, "rate": pace},
            "format": timed_format(**format_keys)}


class LiveBoard:
    """Sends datagrams to a readout, when the test says so."""

    def __init__(self, **format_keys):
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.bind(("127.0.0.1", 0))
            self.address = probe.getsockname()
        self.config = {"type": "readout", "driver": {"type": "udp", "listen": "%s:%d" % self.address},
                       "format": timed_format(**format_keys)}

    def send(self, node, *frames):
        """Returns once the device `stage` has taken them."""
        before = node.wait_for(lambda status: status["state"] == "running")["devices"]["stage"]["frames_in"]
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for each in frames:
                sender.sendto(each, self.address)
        return stage_when(node, frames_in=before + len(frames))


def stage_when(node, **wanted):
    found = node.wait_for(lambda status: wanted.items() <= status["devices"]["stage"].items())
    return found["devices"]["stage"]


def node_of(stage, workers=False, **boards):
    """The boards feed `stage`, through two `push` workers if asked, and that feeds a recorder."""
    config = {"devices": {**boards, "stage": stage, "disk": DISK},
              "links": [{"from": "stage", "to": "disk"}]}
    if workers:
        config["devices"].update(a={"type": "relay"}, b={"type": "relay"})
        config["links"] += [{"from": name, "to": ["a", "b"], "pattern": "push"} for name in boards]
    config["links"].append({"from": ["a", "b"] if workers else list(boards), "to": "stage"})
    return config


def recorded(folder, directory="data"):
    """(number, bytes) of each stored frame, by stream and number."""
    frames = {}
    for path in (folder / directory).glob("run-*/*.weir"):
        frames.update(PlainRecording(path).frames)
    return [(key[1], frames[key][1]) for key in sorted(frames)]


def kill_in_turn(node, names, step):
    """Kills each device once `stage` has taken `step` frames more."""
    for turn, name in enumerate(names, 1):
        node.wait_for(lambda status: status["devices"]["stage"]["frames_in"] >= turn * step)
        pid = node.pid_of(name)
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: node.pid_of(name) != pid)
