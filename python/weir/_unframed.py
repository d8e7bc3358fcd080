"""What a board sent besides its frames."""

import heapq
import itertools
import struct
from dataclasses import dataclass, replace
from typing import Any, Iterator

from ._catalog import Entry
from ._chunks import UNFRAMED, Head

NOTE_INDEX = struct.Struct("<Q")
PIECE = struct.Struct("<QQIBB2x")
LONGEST_PIECE = 64 * 1024
KINDS = {1: "malformed", 2: "skipped", 3: "too_large", 4: "padding", 5: "unfinished"}
CONTINUED, UNIFORM = 1, 2


@dataclass(frozen=True)
class Unframed:
    """A malformed datagram, or up to 64 KiB of other bytes. They stand before the frame numbered `frame`.

    `kind` is "malformed", "skipped", "too_large", "padding" or "unfinished".
    """

    frame: int
    arrival: int
    kind: str
    data: bytes


def _pieces(body: bytes) -> list[tuple[Unframed, bool]]:
    """Each piece that has bytes of the board, and whether the next goes on with it. Raises ValueError."""
    found = []
    at = NOTE_INDEX.size
    while at + PIECE.size <= len(body):
        frame, arrival, length, kind, flags = PIECE.unpack_from(body, at)
        start = at + PIECE.size
        at = start + (1 if flags & UNIFORM else length)
        if length > LONGEST_PIECE:
            raise ValueError
        if kind in KINDS:
            data = body[start:at] * (length if flags & UNIFORM else 1)
            found.append((Unframed(frame, arrival, KINDS[kind], data), bool(flags & CONTINUED)))
    if at != len(body):
        raise ValueError
    return found


def _notes(entry: Entry) -> Iterator[list[tuple[Unframed, bool]]]:
    """By rising serial, each once. An extent is searched for its chunks only when its turn comes."""
    order = itertools.count()
    queue: list[tuple[int, int, Any, Any]] = [(extent.first, next(order), file, extent)
                                              for file, extent in entry.unframed]
    heapq.heapify(queue)
    given = -1
    while queue:
        serial, _, file, item = heapq.heappop(queue)
        with file.reader() as reader:
            if not isinstance(item, Head):
                for head in reader.walk(item.begin, item.end):
                    if head.kind == UNFRAMED and head.stream == entry.id:
                        heapq.heappush(queue, (head.first, next(order), file, head))
                continue
            body = reader.body(item) if serial > given else None
        if body is None:
            continue
        try:
            pieces = _pieces(body)
        except ValueError:
            file.pass_over(item.offset, item.end, "the pieces do not fit their chunk")
            continue
        given = serial
        yield pieces


def read_unframed(entry: Entry) -> Iterator[Unframed]:
    begun = b""
    for piece, continued in itertools.chain.from_iterable(_notes(entry)):
        if piece.kind != "malformed":
            yield piece
        elif continued:
            begun += piece.data
        else:
            yield replace(piece, data=begun + piece.data)
            begun = b""
