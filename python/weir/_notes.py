"""A readout's own account of its stream."""

import ipaddress
import struct
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._chunks import Head
from ._file import File, Reader

NOTE_HEAD = struct.Struct("<8QII")
SOURCE = struct.Struct("<19Q")
GAP = np.dtype({"names": ["frame", "sequence", "count", "source"], "formats": ["<u8", "<u8", "<u8", "<u4"],
                "itemsize": 32})
HAS_SEQUENCE, IS_OVERFLOW, HAS_ADDRESS = 1, 2, 4


def address_text(stored: bytes) -> str:
    address = ipaddress.IPv6Address(stored)
    return str(address.ipv4_mapped or address)


@dataclass(frozen=True)
class Totals:
    """Counted from the start of the run. They are final if `ended`."""

    frames: int
    bytes: int
    malformed: int
    skipped_bytes: int
    pool_full: int
    too_large: int
    interruptions: int
    ended: bool


@dataclass(frozen=True)
class Source:
    """As in the run's report. `id` is None for the entry that all sources past the first 4,096 share."""

    id: dict[str, int | str] | None
    frames: int
    bytes: int
    first_sequence: int | None = None
    last_sequence: int | None = None
    missing: int | None = None
    repeated: int | None = None
    reordered: int | None = None
    resets: int | None = None


@dataclass(frozen=True)
class Note:
    serial: int
    totals: Totals
    gaps: NDArray[Any]
    source_rows: bytes
    # The part of `totals.malformed` that was a capture's other traffic, and so is no loss.
    foreign: int

    def own_totals(self) -> Totals:
        return replace(self.totals, malformed=self.totals.malformed - self.foreign)

    def sources(self, names: list[str]) -> list[Source]:
        found = []
        for row in SOURCE.iter_unpack(self.source_rows):
            flags, frames, size, first, last, missing, _, repeated, reordered, resets, _ = row[8:]
            counts = (first, last, missing, repeated, reordered, resets) if flags & HAS_SEQUENCE else ()
            values: dict[str, int | str] | None = None if flags & IS_OVERFLOW else dict(zip(names, row))
            if flags & HAS_ADDRESS:
                values = {"address": address_text(struct.pack("<2Q", *row[:2]))}
            found.append(Source(values, frames, size, *counts))
        return found


def read_note(file: File, reader: Reader, head: Head) -> Note | None:
    """None if the chunk had to be passed over."""
    body = reader.body(head)
    if body is None:
        return None
    values = NOTE_HEAD.unpack_from(body.ljust(NOTE_HEAD.size))
    frames, size, malformed, skipped, pool_full, too_large, interruptions, ended, gaps, sources = values
    rows = NOTE_HEAD.size + gaps * GAP.itemsize
    end = rows + sources * SOURCE.size
    foreign = int.from_bytes(body[end:end + 8], "little")
    if len(body) != end + (8 if foreign else 0) or foreign > malformed:
        file.pass_over(head.offset, head.end, "a note makes no sense")
        return None
    totals = Totals(frames, size, malformed, skipped, pool_full, too_large, interruptions, bool(ended))
    return Note(head.first, totals, np.frombuffer(body[NOTE_HEAD.size:rows], GAP), body[rows:end], foreign)
