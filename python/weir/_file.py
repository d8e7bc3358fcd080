"""Finds the chunks of one recording file, also of a damaged one."""

import json
import os
import struct
import warnings
from contextlib import contextmanager
from typing import Any, BinaryIO, Iterator, NamedTuple

from crc32c import crc32c  # type: ignore[import]

from ._chunks import END, FRAMES, HEAD, MAGIC, Head, decompress, is_sealed
from ._errors import DamageWarning, Error, NotARecording

Path = str | os.PathLike[str]
FILE_MAGIC = b"\x89WEIR\r\n\x1a"
FILE_HEAD = struct.Struct("<8xIIQ8xIII4x")
SUFFIXES = (".weir", ".weir.part")
VERSION = 1
WINDOW = 64 * 1024
BLOCK = 4096


def present_path(path: str) -> str:
    """Follows a `.part` file that its recorder has finished since it was listed."""
    finished = path.removesuffix(".part")
    return finished if not os.path.exists(path) and os.path.exists(finished) else path


def open_file(path: str) -> BinaryIO:
    try:
        return open(path, "rb", buffering=0)
    except FileNotFoundError:
        return open(present_path(path), "rb", buffering=0)


class SeriesPlace(NamedTuple):
    """What the header of a recorder's file says of the files that belong with it."""

    previous: int | None
    beside: list[str]


class File:
    """What is known of a file. It is open only inside `reader()`, so a run may have any number."""

    def __init__(self, path: str, size: int, listed: bool = False) -> None:
        self.path = path
        self.size = size
        # It was found in a directory, and not named by itself.
        self.listed = listed
        self.node = ""
        self.device = ""
        self.run = 0
        self.part = 0
        self.series: SeriesPlace | None = None
        self.configuration: Any = None
        self.complete = False
        # Its recorder wrote no later file in the run.
        self.is_last = False
        # The ids of the assessments that it holds.
        self.assessments: set[str] = set()
        self.tag: int | None = None
        # Where the chunks begin: 0 if the header is damaged.
        self.start = 0
        # By offset.
        self.damage: dict[int, str] = {}

    @contextmanager
    def reader(self) -> Iterator["Reader"]:
        with open_file(self.path) as handle:
            yield Reader(self, handle)

    def pass_over(self, begin: int, end: int, cause: str) -> None:
        line = f"{self.path}: skipped {end - begin} bytes at offset {begin}: {cause}"
        # Each time, since every pass over the data lacks it.
        warnings.warn(self.damage.setdefault(begin, line), DamageWarning)


class Reader:
    """An open file."""

    def __init__(self, file: File, handle: BinaryIO) -> None:
        self._file = file
        self._handle = handle

    def _read(self, offset: int, size: int) -> bytes:
        """Less at the end of the file, and nothing where the disk fails."""
        try:
            self._handle.seek(offset)
            return self._handle.read(max(0, min(size, self._file.size - offset)))
        except OSError:
            return b""

    def read_header(self) -> None:
        file = self._file
        head = self._read(0, FILE_HEAD.size)
        if not is_sealed(head, FILE_MAGIC, FILE_HEAD.size):
            # A file that was cut to nothing, or wiped, is still a part of its run.
            if not head.startswith(FILE_MAGIC) and not file.path.endswith(SUFFIXES):
                raise NotARecording(f"{file.path} is not a recording")
            return
        version, length, file.run, file.part, file.tag, checksum = FILE_HEAD.unpack(head)
        if version != VERSION:
            raise Error(f"{file.path}: the recording has format version {version}, "
                        f"and this package reads version {VERSION}")
        text = self._read(FILE_HEAD.size, length)
        try:
            if crc32c(text) == checksum:
                origin = json.loads(text)
                file.node, file.device = str(origin["node"]), str(origin["device"])
                file.configuration = origin.get("configuration")
                if "previous" in origin:
                    previous = None if origin["previous"] is None else int(origin["previous"])
                    file.series = SeriesPlace(previous, [str(name) for name in origin.get("beside", [])])
                file.start = FILE_HEAD.size + length
        except (ValueError, KeyError, TypeError, RecursionError):
            file.start = 0

    def find_footer(self) -> int | None:
        mark = self._head_at(max(0, self._file.size - HEAD.size))
        return mark.first if mark and mark.kind == END and mark.first < mark.last == mark.offset else None

    def _head_at(self, offset: int) -> Head | None:
        data = self._read(offset, HEAD.size)
        if not is_sealed(data, MAGIC, HEAD.size):
            return None
        head = Head(offset, *HEAD.unpack(data))
        if self._file.tag is None:
            self._file.tag = head.tag
        return head if head.tag == self._file.tag else None

    def _search(self, start: int, limit: int) -> int:
        """The offset of the first good head from `start` on, or `limit` if there is none before that."""
        for base in range(start, limit, WINDOW):
            window = self._read(base, min(WINDOW, limit - base) + len(MAGIC) - 1)
            found = -1
            while (found := window.find(MAGIC, found + 1)) >= 0:
                if self._head_at(base + found):
                    return base + found
        return limit

    def _name_gap(self, begin: int, end: int) -> None:
        last = end == self._file.size
        if last and end - begin < BLOCK and end % BLOCK == 0 and not any(self._read(begin, BLOCK)):
            # The recorder's own filling of the last block of an open file.
            return
        if begin == 0:
            self._file.pass_over(begin, end, "the header is damaged")
        elif last and (end - begin < HEAD.size or self._head_at(begin)):
            self._file.pass_over(begin, end, "the file ends inside a chunk")
        else:
            self._file.pass_over(begin, end, "no chunk starts here")

    def walk(self, begin: int, end: int) -> Iterator[Head]:
        """The good heads that start in a stretch. What lies between them is passed over."""
        size = self._file.size
        offset = searched = begin
        while offset < min(end, size):
            head = self._head_at(offset)
            if head and head.end <= size:
                yield head
                searched, offset = offset + 1, head.end
                continue
            # If bytes were lost from the last chunk, the next one starts inside what that one claims.
            following = self._search(searched, offset)
            if following == offset:
                following = self._search(offset + 1, size)
                self._name_gap(offset, following)
            offset = searched = following

    def body(self, head: Head) -> bytes | None:
        """The checked and plain body, or None if the chunk had to be passed over."""
        body = self._read(head.offset + HEAD.size, head.length)
        try:
            if len(body) != head.length:
                raise ValueError("the chunk cannot be read")
            if crc32c(body) != head.checksum:
                frames = f"{head.frames} frames numbered {head.first} to {head.last}"
                what = frames if head.kind == FRAMES else "a chunk without frames"
                raise ValueError(f"wrong checksum of {what}")
            return decompress(head, body, self._file.path)
        except ValueError as cause:
            self._file.pass_over(head.offset, head.end, str(cause))
            return None
