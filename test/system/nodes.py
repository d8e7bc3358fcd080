"""Pieces of configuration, and questions about a running node, that several test files use."""

import hashlib
import os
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
