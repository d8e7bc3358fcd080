"""Pieces of configuration, and questions about a running node, that several test files use."""

import hashlib
import os
import struct
from pathlib import Path

from support import weir


def board(rate="max", **generate):
    return {"type": "readout", "driver": {"type": "sim", "generate": {"size": 256, **generate}, "rate": rate}}


def chain(source, sink=None, stage=None):
    return {
        "devices": {"board": source, "relay": stage or {"type": "relay"},
                    "disk": sink or {"type": "recorder", "directory": "data"}},
        "links": [{"from": "board", "to": "relay"}, {"from": "relay", "to": "disk"}],
    }


def diamond(source, worker=None):
    worker = worker or {"type": "verify"}
    return {
        "devices": {"board": source, "a": worker, "b": worker, "relay": {"type": "relay"},
                    "disk": {"type": "recorder", "directory": "data"}},
        "links": [{"from": "board", "to": ["a", "b"], "pattern": "push"},
                  {"from": ["a", "b"], "to": "relay"}, {"from": "relay", "to": "disk"}],
    }


def every_stage(source):
    """Four packets make an image, ten images a slice, and every fifth slice triggers a window of three.

    No timeout is short enough to matter, so the output depends on the frames alone.
    """
    fields = {"image": {"offset": 16, "size": 8, "bits": "2..63"},
              "part": {"offset": 16, "size": 1, "bits": "0..1"}}
    patient = {"timeout": "10 min"}
    devices = {
        "board": {**source, "format": {"preset": "sim", "length": 256, "fields": fields}},
        "a": {"type": "relay"}, "b": {"type": "relay"},
        "join": {"type": "assembler", "key": "image", "index": "part", "parts": 4, **patient},
        "slices": {"type": "slicer", "width": "40 us", **patient},
        "thin": {"type": "filter", "prescale": 5},
        "window": {"type": "trigger", "before": "40 us", "after": "40 us", **patient},
        "squeeze": {"type": "compress", "codec": "lz4"},
        "disk": {"type": "recorder", "directory": "data"},
    }
    steps = [("board", "join"), ("join", "slices"), (["a", "b"], "window"), ("slices", "thin"),
             ("thin", "window.trigger"), ("window", "squeeze"), ("squeeze", "disk")]
    return {"devices": devices, "links": [{"from": "slices", "to": ["a", "b"], "pattern": "push"},
                                          *({"from": sender, "to": receiver} for sender, receiver in steps)]}


def pcap(payloads, port=6006, snap=65535, interval=0.001):
    data = bytearray(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, snap, 1))
    for index, payload in enumerate(payloads):
        udp = struct.pack(">HHHH", 40000, port, len(payload) + 8, 0) + payload
        packet = bytes(12) + struct.pack(">HBxH5xB10x", 0x0800, 0x45, len(udp) + 20, 17) + udp
        seconds, micros = divmod(round(index * interval * 1e6), 10**6)
        data += struct.pack("<IIII", 10**9 + seconds, micros, min(len(packet), snap), len(packet))
        data += packet[:snap]
    return bytes(data)


def stored(status, device="disk"):
    return status["devices"][device]["frames_out"]


def export_digest(path):
    target = Path(path).parent / "export.raw"
    weir("export", path, "--to", "raw", "-o", target, expect=0)
    with open(target, "rb") as exported:
        digest = hashlib.file_digest(exported, "sha256").hexdigest()
    target.unlink()
    return digest


def private_kib(pid):
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields["RssAnon"].split()[0])


def descriptors(pid):
    """What the process has open, but for network sockets, which come and go with each request."""
    unix = {f"socket:[{line.split()[6]}]" for line in Path("/proc/net/unix").read_text().splitlines()}
    found = []
    for path in Path(f"/proc/{pid}/fd").iterdir():
        try:
            target = os.readlink(path)
        except FileNotFoundError:
            continue
        if not target.startswith("socket:") or target in unix:
            found.append(target)
    return found
