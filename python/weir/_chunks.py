"""The layout of a chunk: its head, its codecs and its frame table."""

import struct
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from crc32c import crc32c  # type: ignore[import]

from ._batch import Batch, in_order
from ._errors import require
from ._format import Counts

FRAMES, STREAM, NOTE, INDEX, END, ASSESSMENT = 1, 2, 3, 4, 5, 7
# In the flags of an end mark: the recorder wrote no later file in this run.
LAST_FILE = 1
UNFRAMED, UNFRAMED_INDEX = 8, 10
PLAIN, LZ4, ZSTD = 0, 1, 2
MAGIC = b"WCHK"
HEAD = struct.Struct("<4xHHIIQQQIIIII4x")
MOST_IN_A_ROW = 4096


class Head(NamedTuple):
    """A chunk's head, and where in its file it starts."""

    offset: int
    kind: int
    codec: int
    tag: int
    length: int
    stream: int
    first: int
    last: int
    frames: int
    longest: int
    table: int
    flags: int
    checksum: int

    @property
    def end(self) -> int:
        return self.offset + HEAD.size + self.length


def is_sealed(head: bytes, magic: bytes, size: int) -> bool:
    """Whether a file's or a chunk's head has its magic, and ends with its own checksum."""
    return (len(head) == size and head.startswith(magic)
            and crc32c(head[:-4]) == int.from_bytes(head[-4:], "little"))


def decompress(head: Head, body: bytes, path: str) -> bytes:
    """The plain body. Raises ValueError with the cause if there is none."""
    if head.codec == PLAIN:
        return body
    if head.codec not in (LZ4, ZSTD) or head.kind != FRAMES:
        raise ValueError(f"this weir does not know codec {head.codec}")
    size = int.from_bytes(body[:4], "little")
    plain: bytes | None = None
    if size <= head.frames * head.longest + head.table:
        plain = (_from_lz4 if head.codec == LZ4 else _from_zstd)(body[4:], size, f"{path} is compressed, and")
    if plain is None or len(plain) != size:
        raise ValueError(f"cannot decompress {head.frames} frames numbered {head.first} to {head.last}")
    return plain


def _from_lz4(data: bytes, size: int, purpose: str) -> bytes | None:
    lz4 = require("lz4.block", "lz4", "python3-lz4", purpose)
    try:
        return bytes(lz4.decompress(data, uncompressed_size=size))
    except (lz4.LZ4BlockError, OverflowError):
        return None


def _from_zstd(data: bytes, size: int, purpose: str) -> bytes | None:
    zstd = require("zstandard", "zstandard", "python3-zstandard", purpose)
    try:
        if zstd.frame_content_size(data) not in (size, -1):
            return None
        return bytes(zstd.ZstdDecompressor().decompress(data, max_output_size=size))
    except zstd.ZstdError:
        return None


def _check(condition: object) -> None:
    if not condition:
        raise ValueError("the frame table does not fit its chunk")


def _varints(table: bytes) -> Counts:
    data = np.frombuffer(table, np.uint8)
    _check(data[-1] < 128)
    ends = np.flatnonzero(data < 128) + 1
    starts = np.append(0, ends[:-1])
    places = np.arange(len(data)) - np.repeat(starts, ends - starts)
    _check(places.max() < 10)
    shifted = (data & 127).astype(np.uint64) << (7 * places).astype(np.uint64)
    values: Counts = np.bitwise_or.reduceat(shifted, starts)
    return values


def _signed(values: Counts) -> Counts:
    """In two's complement, as sums wrap."""
    one = np.uint64(1)
    signed: Counts = values >> one ^ np.negative(values & one)
    return signed


def decode_frames(head: Head, body: bytes, blank: Batch) -> Batch:
    """Fills a stream's empty batch from a plain body. Raises ValueError with the cause if it cannot."""
    _check(head.table <= len(body) and head.longest <= len(body))
    if head.table == 0:
        _check(head.frames == 0 and not body)
        return blank
    size = len(body) - head.table
    values = _varints(body[size:])
    _check(len(values) % 4 == 0)
    steps, counts, lengths, delays = values.reshape(-1, 4).T
    _check(1 <= counts.min() and counts.max() <= MOST_IN_A_ROW and lengths.max() <= head.longest)
    _check(counts.sum() == head.frames and (counts * lengths).sum() == size)

    repeats = counts.astype(np.int64)
    number = np.repeat(np.cumsum(_signed(steps)), repeats) + np.arange(head.frames, dtype=np.uint64)
    _check(head.first <= int(number.min()) and int(number.max()) <= head.last)
    length = np.repeat(lengths.astype(np.int64), repeats)
    arrival = np.repeat(np.cumsum(_signed(delays)), repeats)
    return in_order(replace(blank, data=np.frombuffer(body, np.uint8, size), length=length,
                            offset=np.cumsum(length) - length, number=number, arrival=arrival))
