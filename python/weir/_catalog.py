"""Which streams some files hold, and where."""

import json
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from ._assessment import Assessment, read_assessment
from ._chunks import ASSESSMENT, END, FRAMES, INDEX, LAST_FILE, NOTE, STREAM, UNFRAMED, UNFRAMED_INDEX, Head
from ._file import File, Reader
from ._format import Description
from ._frame import as_description
from ._notes import Note, read_note

EXTENT = struct.Struct("<5Q8x")
# How much of a file without an index one extent spans.
EXTENT_SIZE = 16 << 20


class Extent(NamedTuple):
    """A stretch of a file, and the range of one stream's frame numbers in it, or of its unframed serials."""

    stream: int
    begin: int
    end: int
    first: int
    last: int
    unframed: bool = False


@dataclass
class Entry:
    """One stream. The defaults stay where every copy of its description is damaged."""

    id: int
    node: str = ""
    readout: str = "unknown"
    # The stage that last rewrote the readout's frames, if any did.
    stage: str = ""
    # When a recorder first met it, or 0 if that is not known.
    seen: int = 0
    format: Description = field(default_factory=lambda: as_description(None))
    run: int = 0
    files: list[File] = field(default_factory=list)
    extents: list[tuple[File, Extent]] = field(default_factory=list)
    unframed: list[tuple[File, Extent]] = field(default_factory=list)
    # The latest note that has the sources.
    account: Note | None = None

    @property
    def device(self) -> str:
        return self.stage or self.readout

    @property
    def is_only_unframed(self) -> bool:
        """Behind a stage that makes new frames, a readout's stream has only what fitted no frame."""
        return bool(self.unframed) and not self.extents and not self.account


class Catalog:
    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}
        # The latest of each node's run, by id.
        self.assessments: dict[str, Assessment] = {}

    def add(self, file: File) -> None:
        """Of a finished file, it reads only the header and the footer."""
        with file.reader() as reader:
            reader.read_header()
            if file.start == 0:
                # Names the damaged header now, as reading by the index would never come to it.
                list(reader.walk(0, 1))
            footer = reader.find_footer()
            file.complete = footer is not None
            index = None if footer is None else self._read_footer(file, reader, footer)
            for extent in self._scan(file, reader) if index is None else index:
                entry = self._meet(extent.stream, file)
                (entry.unframed if extent.unframed else entry.extents).append((file, extent))

    def _meet(self, stream: int, file: File) -> Entry:
        entry = self.entries.setdefault(stream, Entry(stream))
        entry.run = max(entry.run, file.run)
        if entry.files[-1:] != [file]:
            entry.files.append(file)
        return entry

    def _learn(self, file: File, reader: Reader, head: Head) -> None:
        if head.kind == STREAM and (body := reader.body(head)) is not None:
            try:
                about = json.loads(body)
                values = str(about["node"]), str(about["device"]), as_description(about["format"])
                stage, seen = str(about.get("stage", "")), int(about.get("seen", 0))
            except (ValueError, KeyError, TypeError, RecursionError):
                file.pass_over(head.offset, head.end, "a stream's description makes no sense")
                return
            entry = self._meet(head.stream, file)
            entry.node, entry.readout, entry.format = values
            entry.stage, entry.seen = stage, min(entry.seen or seen, seen)
        elif head.kind == ASSESSMENT and (assessment := read_assessment(file, reader, head)):
            file.assessments.add(assessment.id)
            if assessment.serial >= self.assessments.get(assessment.id, assessment).serial:
                self.assessments[assessment.id] = assessment
        elif head.kind == END:
            file.complete, file.is_last = True, bool(head.flags & LAST_FILE)
        elif head.kind == NOTE and head.stream in self.entries and (note := read_note(file, reader, head)):
            entry = self._meet(head.stream, file)
            if (note.source_rows or note.totals.ended) and (not entry.account
                                                            or note.serial > entry.account.serial):
                entry.account = note

    def _read_footer(self, file: File, reader: Reader, offset: int) -> list[Extent] | None:
        """The index, if the footer is whole."""
        damage = len(file.damage)
        indexes = {}
        for head in reader.walk(offset, file.size):
            self._learn(file, reader, head)
            body = reader.body(head) if head.kind in (INDEX, UNFRAMED_INDEX) else None
            if body is not None and len(body) % EXTENT.size == 0:
                indexes[head.kind] = [Extent(*row)._replace(unframed=head.kind == UNFRAMED_INDEX)
                                      for row in EXTENT.iter_unpack(body)]
        index = [row for rows in indexes.values() for row in rows]
        plausible = INDEX in indexes and all(row.begin < row.end <= offset for row in index)
        return index if plausible and len(file.damage) == damage else None

    def _scan(self, file: File, reader: Reader) -> list[Extent]:
        """Makes the index from the chunks' heads."""
        index: list[Extent] = []
        growing: dict[tuple[int, int], int] = {}
        for head in reader.walk(file.start, file.size):
            self._learn(file, reader, head)
            if head.kind not in (FRAMES, UNFRAMED):
                continue
            position = growing.get((head.stream, head.kind))
            if position is None or head.offset - index[position].begin >= EXTENT_SIZE:
                growing[head.stream, head.kind] = len(index)
                index.append(Extent(head.stream, head.offset, head.end, head.first, head.last,
                                    head.kind == UNFRAMED))
            else:
                row = index[position]
                index[position] = row._replace(end=head.end, first=min(row.first, head.first),
                                               last=max(row.last, head.last))
        return index
