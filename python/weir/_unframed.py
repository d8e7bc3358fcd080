"""What a board sent besides its frames."""

import heapq
import itertools
import struct
import warnings
from dataclasses import dataclass, replace
from typing import Any, Iterable, Iterator

from ._catalog import Entry
from ._chunks import UNFRAMED, Head
from ._errors import DamageWarning
from ._notes import address_text

NOTE_INDEX = struct.Struct("<Q")
PIECE = struct.Struct("<QQIBB2x")
LONGEST_PIECE = 64 * 1024
KINDS = {1: "malformed", 2: "skipped", 3: "too_large", 4: "padding", 5: "unfinished", 9: "sender",
         12: "header"}
CONTINUED, UNIFORM = 1, 2


@dataclass(frozen=True)
class Unframed:
    """A malformed datagram, or up to 64 KiB of other bytes. They stand before the frame numbered `frame`.

    `kind` is "malformed", "skipped", "too_large", "padding", "unfinished" or "header".
    """

    frame: int
    arrival: int
    kind: str
    data: bytes


def _pieces(body: bytes) -> list[tuple[Unframed, bool]]:
    """Each piece of a known kind, and whether the next goes on with it. Raises ValueError."""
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


def _notes(entry: Entry) -> Iterator[tuple[int, list[tuple[Unframed, bool]]]]:
    """The index and the pieces of each note, once. An extent is searched only when its turn comes."""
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
        yield NOTE_INDEX.unpack_from(body)[0], pieces


def read_unframed(entry: Entry) -> Iterator[Unframed]:
    begun = b""
    for piece, continued in itertools.chain.from_iterable(pieces for _, pieces in _notes(entry)):
        if piece.kind == "sender":
            continue
        if piece.kind != "malformed":
            yield piece
        elif continued:
            begun += piece.data
        else:
            yield replace(piece, data=begun + piece.data)
            begun = b""


def _sender_spans(entry: Entry, first: str) -> Iterator[tuple[float, str]]:
    """Each sender in turn, after the number at which its frames end. It is "" where notes are absent."""
    sender, expected = "", 0
    for index, pieces in _notes(entry):
        # The first sender has no piece of its own: addresses are recorded only from the second on.
        sender = "" if index != expected else first if index == 0 else sender
        expected = index + 1
        for piece, _ in pieces:
            if piece.kind == "sender":
                yield piece.frame, sender
                sender = address_text(piece.data)
    # Notes can be stored after their frames, so unless the stream has ended, the next may be absent.
    yield float("inf"), sender if entry.account and entry.account.totals.ended else ""


class Senders:
    """Tells which address sent each frame, in a stream whose boards were told apart by address."""

    def __init__(self, entry: Entry, first: str) -> None:
        self._spans = _sender_spans(entry, first)
        self._end, self._sender = next(self._spans)
        self._warned = False

    def of(self, numbers: Iterable[int]) -> Iterator[str]:
        """The numbers must rise, also from one call to the next. An unknown sender is ""."""
        for number in numbers:
            while number >= self._end:
                self._end, self._sender = next(self._spans)
            if not self._sender and not self._warned:
                self._warned = True
                warnings.warn("frames are left out, as these files do not say who sent them", DamageWarning)
            yield self._sender
