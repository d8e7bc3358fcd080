"""One device's frames in one run."""

import copy
import heapq
import operator
from typing import Any, Iterator, Mapping

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._batch import Batch, empty_batch
from ._catalog import Entry
from ._chunks import NOTE
from ._errors import Error
from ._format import named_fields
from ._frame import Frame, Image, Slice
from ._merge import NO_LIMIT, merge
from ._notes import GAP, Source, Totals, read_note
from ._unframed import Senders, Unframed, read_unframed


class Stream:
    """The frames of a readout, an assembler or a slicer: by rising number, each once.

    It holds no frames, and each method reads the files anew. `totals`, `sources` and `gaps()` are the
    readout's own counts, which a selection does not change.
    """

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._start, self._stop = 0, NO_LIMIT
        self._selections: tuple[list[dict[str, Any]], ...] = ()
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

        Boards that were told apart by address are chosen as `select(address="10.0.0.2")`.
        """
        wanted: list[dict[str, Any]] = [{**source, **fields} for source in sources or (fields,)]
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

    def between(self, start: int, stop: int | None = None) -> "Stream":
        """The frames numbered from `start` to before `stop`. Only the chunks that hold them are read."""
        chosen = copy.copy(self)
        chosen._start = max(self._start, int(start))
        chosen._stop = self._stop if stop is None else min(self._stop, int(stop))
        return chosen

    def batches(self) -> Iterator[Batch]:
        """The frames, about a chunk at a time. No batch is empty."""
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
        return {name: (np.ma if np.ma.isMA(first) else np).concatenate([part[name] for part in parts])
                for name, first in parts[0].items()}

    def array(self, dtype: DTypeLike = np.uint8, skip: int = 0) -> NDArray[Any]:
        """The frames end to end as one array, each without its first `skip` bytes.

        An item may span frames. Bytes at the end that make no whole item are left out.
        """
        data = bytearray()
        for batch in self.batches():
            data += batch.tobytes(skip)
        return np.frombuffer(data, dtype, len(data) // np.dtype(dtype).itemsize)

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


def _matches(batch: Batch, source: dict[str, Any], sent_by: NDArray[np.str_]) -> NDArray[np.bool_]:
    matches: NDArray[np.bool_] = batch.length >= batch.format["header"]
    for name, value in source.items():
        if isinstance(value, str):
            matches &= sent_by == value
        else:
            matches &= 0 <= value < 2**64 and batch.fields(name)[name] == np.uint64(value)
    return matches
