"""Reads a builder's events by the layout in docs/reference/layouts.md."""

import struct
from collections import namedtuple

from timed import recorded

Event = namedtuple("Event", "index piece missing more slices")
Slice = namedtuple("Slice", "node stream number frames")


def frames_of(data, index):
    magic, length, own, _, count, _ = struct.unpack_from("<4sIqQII", data)
    assert (magic, length, own) == (b"WSLC", len(data), index)
    rows = struct.iter_unpack("<QqIIII", data[32:32 + 32 * count])
    return [data[at:at + size] for _, _, at, size, _, _ in rows]


def events(folder):
    for _, data in recorded(folder):
        magic, length, index, width, start, count, *rest = struct.unpack_from("<4sIqqqIIII", data)
        assert (magic, length, start) == (b"WEVT", len(data), index * width)
        rows = struct.iter_unpack("<QQIIII", data[48:48 + 32 * count])
        yield Event(index, *rest, [
            Slice(data[name:name + letters].decode(), stream, number, frames_of(data[at:at + size], index))
            for stream, number, at, size, name, letters in rows])
