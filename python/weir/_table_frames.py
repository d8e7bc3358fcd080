"""Reads the columns of many table frames at once. docs/reference/layouts.md gives their bytes."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._batch import Batch, Sizes
from ._columns import Column, Mask, free_name
from ._errors import DamageWarning
from ._format import Description

HEAD = np.dtype([("magic", "S4"), ("length", "<u4"), ("rows", "<u4"), ("table", "<u2"), ("readout", "<u2")])
MAGIC = b"WTAB"
# Each array of a frame starts at a multiple of this, and so does the frame's end.
ALIGNMENT = 8
READOUT = "readout"
# From this many values in a frame on, copying them as a slice is quicker than indexing each.
LONG_RUN = 128


def column_descriptions(table_set: Description, table: Description) -> dict[str, Description]:
    """By name. With several readouts, the first column names each row's, as in `weir export`."""
    columns = {column["name"]: column for column in table["columns"]}
    # Where the tables have such a column of their own, as behind `sort`, a frame's head names no readout.
    has_own = any(column["name"].rstrip("_") == READOUT and column.get("labels")
                  for other in table_set["tables"] for column in other["columns"])
    if has_own or len(table_set["readouts"]) <= 1:
        return columns
    name = free_name(READOUT, columns)
    return {name: {"name": name, "type": "uint16", "labels": table_set["readouts"]}, **columns}


def _heads(batch: Batch) -> NDArray[Any]:
    heads: NDArray[Any] = batch.data[batch.offset[:, None] + np.arange(HEAD.itemsize)].view(HEAD)[:, 0]
    return heads


def _without_damaged(batch: Batch, good: Mask) -> Batch:
    if good.all():
        return batch
    warnings.warn(f"skipped {np.count_nonzero(~good)} frames of '{batch.device}' that do not fit its tables, "
                  f"from frame {batch.number[~good][0]} on", DamageWarning)
    return batch[good]


def frames_of_table(batch: Batch, table: int) -> Batch:
    """The frames with rows of the table at this position. It warns of frames whose head is wrong."""
    table_set = batch.format["stored_tables"]
    batch = _without_damaged(batch, (batch.length >= HEAD.itemsize) & (batch.length % ALIGNMENT == 0))
    heads = _heads(batch)
    good = ((heads["magic"] == MAGIC) & (heads["length"] == batch.length)
            & (heads["table"] < len(table_set["tables"]))
            & (heads["readout"] < max(1, len(table_set["readouts"]))))
    return _without_damaged(batch, good)[heads["table"][good] == table]


def _gather(data: NDArray[np.uint8], dtype: np.dtype[Any], at: Sizes, counts: Sizes) -> NDArray[Any]:
    """Joins the arrays that start at the bytes `at`, and have `counts` values."""
    values: NDArray[Any] = data.view(dtype)
    starts = at // dtype.itemsize
    total = int(counts.sum())
    if total > LONG_RUN * len(at):
        spans = zip(starts.tolist(), (starts + counts).tolist())
        values = np.concatenate([values[start:end] for start, end in spans])
    else:
        values = values.take(np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(total))
    return values


class _Place(NamedTuple):
    """Where the arrays of one column start in each frame, and how many values it has there."""

    dtype: np.dtype[Any]
    values: Sizes
    counts: Sizes
    known: Sizes | None
    sizes: Sizes | None


class _Walk:
    """Goes through the columns of all frames side by side. `good` says which frames have fitted so far."""

    def __init__(self, batch: Batch, rows: Sizes) -> None:
        self._data = batch.data
        self._rows = rows
        self._at = batch.offset + HEAD.itemsize
        self._end = batch.offset + batch.length
        self.good: Mask = np.ones(len(batch), bool)

    def _take(self, size: Sizes) -> Sizes:
        start = self._at
        self._at = start + (size + (ALIGNMENT - 1)) // ALIGNMENT * ALIGNMENT
        self.good &= self._at <= self._end
        return start

    def _list_sizes(self) -> tuple[Sizes, Sizes]:
        """The size of each row's list, and their sum for each frame."""
        at = self._take(4 * (self._rows + 1))
        # Of a frame that is too short, only its first word is read.
        counts = np.where(self.good, self._rows + 1, 1)
        starts = _gather(self._data, np.dtype("<u4"), np.where(self.good, at, 0), counts).astype(np.int64)
        last = np.cumsum(counts) - 1
        self.good &= starts[last + 1 - counts] == 0
        steps = np.diff(starts, append=0)
        steps[last] = 0
        self.good[np.searchsorted(last, np.flatnonzero(steps < 0))] = False
        return np.delete(steps, last), starts[last]

    def column(self, description: Description) -> _Place:
        dtype = np.dtype(description["type"])
        sizes, counts = self._list_sizes() if description.get("list") else (None, self._rows)
        values = self._take(counts * dtype.itemsize)
        known = self._take(self._rows) if description.get("unknown") else None
        if labels := description.get("labels"):
            readable = counts * self.good
            positions = _gather(self._data, dtype, values * self.good, readable)
            strays = np.flatnonzero((positions < 0) | (positions >= len(labels)))
            self.good[np.searchsorted(np.cumsum(readable), strays, side="right")] = False
        return _Place(dtype, values, counts, known, sizes)

    def finish(self) -> None:
        self.good &= self._at == self._end


def read_columns(batch: Batch, table: Description, names: list[str]) -> dict[str, Column]:
    """The named columns of frames that frames_of_table() gave and that start at multiples of 8 bytes.

    It warns of frames that do not fit the table, and leaves them out.
    """
    heads = _heads(batch)
    rows = heads["rows"].astype(np.int64)
    walk = _Walk(batch, rows)
    places = {column["name"]: walk.column(column) for column in table["columns"]}
    walk.finish()
    if not walk.good.all():
        return read_columns(_without_damaged(batch, walk.good), table, names)

    descriptions = column_descriptions(batch.format["stored_tables"], table)
    columns = {}
    for name in names:
        labels = descriptions[name].get("labels", ())
        if (place := places.get(name)) is None:
            columns[name] = Column(np.repeat(heads["readout"], rows), labels=labels)
            continue
        values = _gather(batch.data, place.dtype, place.values, place.counts)
        known = None if place.known is None else _gather(batch.data, np.dtype("u1"), place.known, rows) != 0
        columns[name] = Column(values, known, place.sizes, labels)
    return columns
