"""Many frames of one stream, as arrays."""

from dataclasses import dataclass, replace
from typing import Any, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ._errors import Error
from ._format import Counts, Description, named_fields, reach, read_many, terms
from ._frame import Frame

Sizes = NDArray[np.int64]


@dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """Frames by rising number. Frame i is `data[offset[i]:][:length[i]]`, and other bytes may lie between."""

    device: str
    format: Description
    data: NDArray[np.uint8]
    offset: Sizes
    length: Sizes
    number: Counts
    arrival: Counts

    def __len__(self) -> int:
        return len(self.number)

    def __iter__(self) -> Iterator[Frame]:
        view = self.data.data
        for number, arrival, offset, length in zip(self.number.tolist(), self.arrival.tolist(),
                                                   self.offset.tolist(), self.length.tolist()):
            yield Frame(self.device, number, arrival, bytes(view[offset:offset + length]), self.format)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Batch":
        """Some of the frames: by a slice, a mask or an array of positions."""
        return replace(self, offset=self.offset[rows], length=self.length[rows], number=self.number[rows],
                       arrival=self.arrival[rows])

    def fields(self, *names: str) -> dict[str, NDArray[Any]]:
        """An array for each name, or for all that there are. See Stream.fields()."""
        named = named_fields(self.format)
        known = ["number", "arrival", "length", *(["sequence"] if "sequence" in self.format else []),
                 *(["time", "seconds"] if "time" in self.format else []), *named]
        for name in names:
            if name not in known:
                raise Error(f"'{self.device}' has no field '{name}'; it has {', '.join(known)}")
        return {name: self._read(named[name]) if name in named else self._column(name)
                for name in names or known}

    def tobytes(self, skip: int = 0) -> bytes:
        """The frames end to end, each without its first `skip` bytes."""
        if skip < 0:
            raise ValueError("skip cannot be negative")
        if len(self) == 0:
            return b""
        ends = self.offset + self.length
        starts = np.minimum(self.offset + skip, ends)
        # Neighbours are copied together.
        apart = starts[1:] != ends[:-1]
        spans = zip(starts[np.append(True, apart)].tolist(), ends[np.append(apart, True)].tolist())
        view = self.data.data
        return b"".join([view[start:end] for start, end in spans])

    def _read(self, field: Description) -> Counts:
        whole = self.length >= max(self.format["header"], reach(field))
        values = np.zeros(len(self), np.uint64)
        values[whole] = read_many(self.format, field, self.data, self.offset[whole])
        return values

    def _column(self, name: str) -> Any:
        if name not in ("sequence", "time", "seconds"):
            return getattr(self, name)
        keys = self.format["time" if name == "seconds" else name]
        column = sum(values * (factor / keys["rate"] if name == "seconds" else np.uint64(factor))
                     for values, factor in terms(keys, self._read))
        if "when" not in keys:
            return column
        differs = self._read(keys["when"]) != np.uint64(keys["when"]["equals"])
        absent = differs | (self.length < reach(keys))
        return np.ma.MaskedArray(column, absent)  # type: ignore[no-untyped-call]


def empty_batch(device: str, description: Description) -> Batch:
    sizes, counts = np.zeros(0, np.int64), np.zeros(0, np.uint64)
    return Batch(device, description, np.zeros(0, np.uint8), sizes, sizes, counts, counts)


def in_order(batch: Batch) -> Batch:
    """By rising number, each once."""
    if np.all(batch.number[1:] > batch.number[:-1]):
        return batch
    return batch[np.unique(batch.number, return_index=True)[1]]


def merged(batches: Sequence[Batch]) -> Batch:
    """One batch from several that are each in order."""
    if len(batches) == 1:
        return batches[0]
    length = np.concatenate([batch.length for batch in batches])
    return in_order(replace(batches[0], offset=np.cumsum(length) - length, length=length,
                            data=np.frombuffer(b"".join(batch.tobytes() for batch in batches), np.uint8),
                            number=np.concatenate([batch.number for batch in batches]),
                            arrival=np.concatenate([batch.arrival for batch in batches])))
