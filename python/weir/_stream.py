"""One device's frames in one run."""

import copy
import heapq
import itertools
import operator
from contextlib import closing
from typing import Any, Generator, Iterable, Iterator, Mapping

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._batch import Batch, empty_batch
from ._catalog import Entry
from ._chunks import NOTE
from ._errors import Error
from ._export import exported_frames
from ._file import present_path
from ._format import named_fields
from ._frame import Frame, Image, Slice
from ._merge import NO_LIMIT, merge
from ._notes import GAP, Source, Totals, read_note
from ._table import PIECE_SIZE, Table, TablePieces, table_names
from ._table_frames import column_descriptions
from ._unframed import Senders, Unframed, read_unframed


class Stream:
    """The frames of a readout, or of a stage that makes its own: by rising number, each once.

    It holds no frames, and each method reads the files anew. `totals`, `sources` and `gaps()` are the
    readout's own counts, which a selection does not change.
    """

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._start, self._stop = 0, NO_LIMIT
        self._selections: tuple[list[dict[str, Any]], ...] = ()
        self._row_selections: tuple[list[dict[str, Any]], ...] = ()
        # If a readout's frames were not stored, these are the streams of tables that hold its rows.
        self._decoded: list[Stream] = []
        self.id = entry.id
        self.node = entry.node
        self.device = entry.device
        self.readout = entry.readout
        self.run = entry.run
        self.format = entry.format
        self.configuration: Any = next((file.configuration for file in entry.files if file.start), None)
        self.comment: str | None = (self.configuration or {}).get("comment")
        self.tags: list[str] = (self.configuration or {}).get("tags", [])
        self.totals: Totals | None = entry.account.totals if entry.account else None

    def __repr__(self) -> str:
        return f"<weir.Stream '{self.device}' of node '{self.node}', run {self.run}>"

    @property
    def sources(self) -> list[Source]:
        account = self._entry.account
        return account.sources(list(self.format.get("source", {}))) if account else []

    def _addresses(self) -> list[str]:
        """Empty unless the boards were told apart by address."""
        return [address for source in self.sources
                if isinstance(address := (source.id or {}).get("address"), str)]

    def select(self, /, *sources: Mapping[str, int | str], **fields: int | str) -> "Stream":
        """The frames with these field values: `select(fec=2)`, or of several: `select({"fec": 1}, ...)`.

        Boards that were told apart by address are chosen as `select(address="10.0.0.2")`. In a stream of
        tables, the names are those of columns, and choose the rows that `table()` gives.
        """
        wanted: list[dict[str, Any]] = [{**source, **fields} for source in sources or (fields,)]
        if "stored_tables" in self.format and any(wanted):
            return self._select_rows(wanted)
        known = named_fields(self.format)
        for source in wanted:
            for name, value in source.items():
                if name == "address" and isinstance(value, str):
                    if value not in self._addresses():
                        raise Error(f"'{self.device}' has no source with the address '{value}'; "
                                    f"it has {', '.join(self._addresses()) or 'none'}")
                elif name in known:
                    source[name] = operator.index(value)
                else:
                    raise Error(f"'{self.device}' has no field '{name}'; it has {', '.join(known) or 'none'}")
        chosen = copy.copy(self)
        chosen._selections += (wanted,)
        return chosen

    def _select_rows(self, wanted: list[dict[str, Any]]) -> "Stream":
        table_set = self.format["stored_tables"]
        known = {name for table in table_set["tables"] for name in column_descriptions(table_set, table)}
        for name in itertools.chain.from_iterable(wanted):
            if name not in known:
                raise Error(f"no table of '{self.device}' has a column '{name}'; "
                            f"they have {', '.join(sorted(known))}")
        chosen = copy.copy(self)
        chosen._row_selections += ([{name: value if isinstance(value, str) else operator.index(value)
                                     for name, value in values.items()} for values in wanted],)
        return chosen

    def between(self, start: int, stop: int | None = None) -> "Stream":
        """The frames numbered from `start` to before `stop`. Only the chunks that hold them are read."""
        chosen = copy.copy(self)
        chosen._start = max(self._start, int(start))
        chosen._stop = self._stop if stop is None else min(self._stop, int(stop))
        return chosen

    def batches(self) -> Iterator[Batch]:
        """The frames, about a chunk at a time. No batch is empty."""
        if self._row_selections:
            raise Error(f"select() has chosen rows of '{self.device}', not frames: read them with table()")
        by_address = any(isinstance(source.get("address"), str)
                         for sources in self._selections for source in sources)
        senders = Senders(self._entry, self._addresses()[0]) if by_address else None
        for batch in merge(self._entry, self._start, self._stop):
            if self._selections:
                sent_by = np.array(list(senders.of(batch.number.tolist())) if senders else [], str)
                batch = batch[np.all([np.any([_matches(batch, source, sent_by) for source in sources], axis=0)
                                      for sources in self._selections], axis=0)]
            if len(batch):
                yield batch

    def __iter__(self) -> Iterator[Frame]:
        for batch in self.batches():
            yield from batch

    def images(self) -> Iterator[Image]:
        """Each frame as an assembler's image."""
        return (frame.image() for frame in self)

    def slices(self) -> Iterator[Slice]:
        """Each frame as a slicer's time slice."""
        return (frame.slice() for frame in self)

    def fields(self, *names: str) -> dict[str, NDArray[Any]]:
        """An array for each name, or for all that there are, with an item for each frame.

        There are `number`, `arrival` and `length`; `sequence`, `time` (ticks, modulo 2**64) and `seconds` if
        the format has them; and its `source` and `fields` entries, which take the place of any of those.
        """
        parts = [empty_batch(self.device, self.format).fields(*names)]
        parts += [batch.fields(*names) for batch in self.batches()]
        # A `sequence` or a `time` that only some frames have is masked in the others.
        joiners: dict[str, Any] = {name: np.ma if isinstance(first, np.ma.MaskedArray) else np
                                   for name, first in parts[0].items()}
        return {name: joiner.concatenate([part[name] for part in parts]) for name, joiner in joiners.items()}

    def array(self, dtype: DTypeLike = np.uint8, skip: int = 0) -> NDArray[Any]:
        """The frames end to end as one array, each without its first `skip` bytes.

        An item may span frames. Bytes at the end that make no whole item are left out.
        """
        data = bytearray()
        for batch in self.batches():
            data += batch.tobytes(skip)
        return np.frombuffer(data, dtype, len(data) // np.dtype(dtype).itemsize)

    @property
    def tables(self) -> list[str]:
        """The names that `table()` takes. For undecoded frames, it asks the program `weir`."""
        if len(self._decoded) == 1:
            return self._decoded[0].tables
        if not self._has_tables() or self._entry.is_only_unframed:
            return []
        with closing(self._table_frames(None)) as batches:
            return table_names(next(batches).format)

    def table(self, name: str | None = None, *, columns: Iterable[str] | None = None) -> Table:
        """A whole table, or only some of its columns. By default it is `hits`, or the only one.

        Frames that were stored undecoded are decoded by the program `weir`, with the layout of their format.
        """
        return self.table_pieces(name, columns=columns).whole()

    def table_pieces(self, name: str | None = None, *, columns: Iterable[str] | None = None,
                     size: int = PIECE_SIZE) -> TablePieces:
        """The same rows as `table()`, in pieces of about `size` bytes."""
        if len(self._decoded) == 1 and (self._start, self._stop) == (0, NO_LIMIT):
            rows = self._decoded[0]
            for sources in self._selections:
                rows = rows.select(*sources)
            return rows.table_pieces(name, columns=columns, size=size)
        if self._entry.is_only_unframed:
            raise Error(f"the frames of '{self.device}' were stored only as what a stage made of them. "
                        f"For its tables, use recording.table(device='{self.device}')")
        if not self._has_tables():
            raise Error(f"'{self.device}' has no tables, since its format has no layout. To decode it with "
                        "one that has, use weir.table(path, format=...)")
        return TablePieces(lambda: self._table_frames(name), name, columns, size, self._row_selections)

    def _has_tables(self) -> bool:
        return "stored_tables" in self.format or "layout" in self.format

    def _table_frames(self, name: str | None) -> Generator[Batch, None, None]:
        if "stored_tables" in self.format:
            yield empty_batch(self.device, self.format)
            yield from merge(self._entry, self._start, self._stop)
            return
        flags = [f"--stream={self.id}", *([] if name is None else [f"--table={name}"])]
        # Each call of select() narrows the choice, while each --source widens it.
        sources = [{field: value for part in parts for field, value in part.items()}
                   for parts in itertools.product(*self._selections) if _can_all_match(parts)]
        if all(sources):
            flags += ["--source=" + ",".join(f"{field}={value}" for field, value in source.items())
                      for source in sources]
        is_empty = not sources or self._start >= self._stop
        if not is_empty and (self._start, self._stop) != (0, NO_LIMIT):
            flags.append(f"--frames={self._start}..{self._stop - 1}")
        paths = [present_path(file.path) for file in self._entry.files]
        with closing(exported_frames(self.device, paths, flags)) as batches:
            yield from itertools.islice(batches, 1 if is_empty else None)

    def unframed(self) -> Iterator[Unframed]:
        """What the board sent besides its frames, in order. `between()` applies to it, and `select()` not."""
        return (piece for piece in read_unframed(self._entry) if self._start <= piece.frame < self._stop)

    def as_sent(self) -> Iterator[bytes]:
        """The frames and what `unframed()` gives, in the order in which the board sent them."""
        pieces = ((piece.frame, piece.data) for piece in self.unframed())
        frames = ((frame.number, bytes(frame.data)) for frame in self)
        # The merge is stable, so a piece comes before the frame whose number it has.
        return (data for _, data in heapq.merge(pieces, frames, key=operator.itemgetter(0)))

    def gaps(self) -> NDArray[Any]:
        """The jumps in the sources' counters, as records.

        `frame` is the number of the frame that showed the jump, `sequence` the first value passed over,
        `count` how many were, and `source` a position in `sources`. Some may have come later.
        """
        found = {}
        for file in self._entry.files:
            with file.reader() as reader:
                for head in reader.walk(file.start, file.size):
                    ours = head.kind == NOTE and head.stream == self.id
                    if ours and (note := read_note(file, reader, head)) and len(note.gaps):
                        found[note.serial] = note.gaps.tobytes()
        return np.frombuffer(b"".join(found[serial] for serial in sorted(found)), GAP)


def _can_all_match(sources: Iterable[dict[str, Any]]) -> bool:
    values: dict[str, Any] = {}
    return all(values.setdefault(name, value) == value and (isinstance(value, str) or 0 <= value < 2**64)
               for source in sources for name, value in source.items())


def _matches(batch: Batch, source: dict[str, Any], sent_by: NDArray[np.str_]) -> NDArray[np.bool_]:
    matches: NDArray[np.bool_] = batch.length >= batch.format["header"]
    for name, value in source.items():
        if isinstance(value, str):
            matches &= sent_by == value
        else:
            matches &= 0 <= value < 2**64 and batch.fields(name)[name] == np.uint64(value)
    return matches
