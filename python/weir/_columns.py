"""A table's columns as flat arrays, and their conversion to and from the arrays that users get."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Container, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import Error

Mask = NDArray[np.bool_]


def free_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def stand_in(dtype: np.dtype[Any]) -> Any:
    """What takes the place of an unknown value. It is not 0, so that it shows where a mask is ignored."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if dtype.kind == "i" else np.iinfo(dtype).max
    return np.nan if dtype.kind == "f" else dtype.type()


@dataclass(frozen=True, eq=False)
class Column:
    """Some rows of one column."""

    # Of a list column: the values of all rows, end to end.
    values: NDArray[Any]
    # None if the column cannot hold an unknown value.
    known: Mask | None = None
    # The size of each row's list, or None if each row has one value.
    sizes: NDArray[np.int64] | None = None
    # If there are any, the values are positions in them.
    labels: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.values if self.sizes is None else self.sizes)

    def offsets(self) -> NDArray[np.int64]:
        """Of a list column: where each list starts in `values`, and where the last one ends."""
        assert self.sizes is not None
        return np.append(np.int64(0), np.cumsum(self.sizes))

    def cut(self, borders: Sequence[int]) -> Iterator["Column"]:
        """The rows from each border to the next."""
        places = borders if self.sizes is None else self.offsets()[list(borders)].tolist()
        for (first, last), (begin, end) in zip(pairwise(borders), pairwise(places)):
            yield Column(self.values[begin:end], None if self.known is None else self.known[first:last],
                         None if self.sizes is None else self.sizes[first:last], self.labels)

    def where(self, chosen: Mask) -> "Column":
        values = self.values[chosen if self.sizes is None else np.repeat(chosen, self.sizes)]
        return replace(self, values=values, known=None if self.known is None else self.known[chosen],
                       sizes=None if self.sizes is None else self.sizes[chosen])

    def equals(self, value: int | str) -> Mask:
        """Whether each row has this number or label. An unknown value equals nothing."""
        if isinstance(value, str):
            value = self.labels.index(value)
        limits = np.iinfo(self.values.dtype)
        if not limits.min <= value <= limits.max:
            return np.zeros(len(self), bool)
        same: Mask = self.values == self.values.dtype.type(value)
        return same if self.known is None else same & self.known

    def filled(self) -> NDArray[Any]:
        """`values`, with text for labels and with stand_in() for each unknown value."""
        values: NDArray[Any] = np.array(self.labels)[self.values] if self.labels else self.values
        if self.known is None or self.sizes is not None or self.known.all():
            return values
        return np.where(self.known, values, np.array(stand_in(values.dtype), values.dtype))

    def lists(self) -> NDArray[np.object_]:
        """Of a list column: an array for each row, as a view of the values."""
        offsets = self.offsets().tolist()
        parts = map(slice, offsets, offsets[1:])
        return np.fromiter(map(self.filled().__getitem__, parts), object, len(self))

    def to_array(self) -> NDArray[Any]:
        """The column as docs/guide/python.md describes it."""
        unknown = None if self.known is None else ~self.known
        if self.sizes is None:
            array = self.filled()
        elif np.all(self.sizes == self.sizes[:1]) and (unknown is None or not unknown.any()):
            array = self.filled().reshape(len(self), self.sizes[0] if len(self) else 0)
            unknown = None if unknown is None else np.zeros(array.shape, bool)
        else:
            array = self.lists()
        if unknown is None:
            return array
        fill = None if array.dtype == object else stand_in(array.dtype)
        return np.ma.MaskedArray(array, unknown, fill_value=fill)  # type: ignore[no-untyped-call]


def from_array(name: str, given: ArrayLike) -> Column:
    """The reverse of Column.to_array()."""
    array = np.asarray(given)
    known = None
    if isinstance(given, np.ma.MaskedArray):
        known = ~np.broadcast_to(given.mask, array.shape)
    if array.ndim == 1 and array.dtype.kind in "biuf":
        return Column(array, known)
    if array.ndim == 1 and array.dtype.kind == "U":
        labels, positions = np.unique(array, return_inverse=True)
        return Column(positions, known, labels=labels.tolist() or [""])
    if array.ndim == 2 and array.dtype.kind in "biuf":
        values, sizes = array.ravel(), np.full(len(array), array.shape[1])
        # A list is known or unknown as a whole.
        known = None if known is None else known.all(axis=1)
    elif array.ndim == 1 and set(map(type, array)) <= {np.ndarray}:
        values = np.concatenate(array.tolist() or [[]])
        sizes = np.fromiter(map(len, array), np.int64, len(array))
    else:
        raise Error(f"the column '{name}' is no array of numbers, of texts or of lists of numbers")
    if known is None or known.all():
        return Column(values, known, sizes)
    return Column(values[np.repeat(known, sizes)], known, np.where(known, sizes, 0))


def joined(parts: Sequence[Column]) -> Column:
    """The rows of several pieces of one column."""
    def join(part_name: str) -> Any:
        arrays = [getattr(part, part_name) for part in parts]
        return arrays[0] if arrays[0] is None or len(arrays) == 1 else np.concatenate(arrays)

    return Column(join("values"), join("known"), join("sizes"), parts[0].labels)


@dataclass(frozen=True, eq=False)
class Piece:
    """Some rows of a table. `clock` is as in the key `stored_tables`."""

    name: str
    clock: dict[str, Any] | None
    columns: dict[str, Column]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))
