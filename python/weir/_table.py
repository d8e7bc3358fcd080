"""Tables of hits: whole, or piece by piece."""

import itertools
from contextlib import closing
from dataclasses import replace
from typing import Any, Callable, Generator, Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ._batch import Batch
from ._columns import Column, Mask, Piece, from_array, joined
from ._convert import to_arrow, to_pandas, write_parquet, write_root
from ._errors import Error
from ._file import Path
from ._format import Description
from ._table_frames import column_descriptions, frames_of_table, read_columns

PIECE_SIZE = 16 << 20

# Gives batches of table frames. The first batch is empty, and is there for its format.
FrameSource = Callable[[], Generator[Batch, None, None]]
# A row is wanted if it has all the values of one of these.
RowSelection = Sequence[Mapping[str, int | str]]


def table_names(description: Description) -> list[str]:
    return [table["name"] for table in description["stored_tables"]["tables"]]


class Table(dict[str, NDArray[Any]]):
    """A dict of numpy columns, each with an item for each row.

    A column that can hold unknown values is a masked array. A list column is a 2-D array if all its rows
    have one length, and otherwise an array of arrays. `clock` is None, or says which `column` has each
    row's time, at what `rate`. Columns that you add or change are converted and written like the others.
    """

    def __init__(self, columns: Mapping[str, NDArray[Any]], name: str = "hits",
                 clock: dict[str, Any] | None = None) -> None:
        super().__init__(columns)
        self.name = name
        self.clock = clock

    def __repr__(self) -> str:
        return f"<weir.Table '{self.name}' of {self.rows} rows: {', '.join(self)}>"

    @property
    def rows(self) -> int:
        return len(next(iter(self.values()), ()))

    def where(self, chosen: NDArray[np.bool_]) -> "Table":
        """The rows for which `chosen` is true, as in `hits.where(hits["adc"] > 50)`. Unknown is not true."""
        rows = np.ma.filled(chosen, False)  # type: ignore[no-untyped-call]
        return Table({name: column[rows] for name, column in self.items()}, self.name, self.clock)

    def to_pandas(self) -> Any:
        """A pandas.DataFrame. A column that can hold unknown values has a nullable type, such as Int64."""
        return to_pandas(self._piece())

    def to_arrow(self) -> Any:
        """A pyarrow.Table, in which an unknown value is null."""
        return to_arrow(self._piece())

    def to_parquet(self, path: Path) -> int:
        """Writes a Parquet file, and returns the number of rows."""
        return write_parquet(self._pieces(), path)

    def to_root(self, path: Path) -> int:
        """Writes a ROOT file with one TTree, and returns the number of rows."""
        return write_root(self._pieces(), path)

    def _piece(self) -> Piece:
        columns = {name: from_array(name, array) for name, array in self.items()}
        if len({len(column) for column in columns.values()}) != 1:
            lengths = ", ".join(f"{name} has {len(column)}" for name, column in columns.items())
            raise Error(f"the columns of '{self.name}' need one length, but {lengths or 'there are none'}")
        return Piece(self.name, self.clock, columns)

    def _pieces(self) -> Generator[Piece, None, None]:
        whole = self._piece()
        row_bytes = np.zeros(len(whole), np.int64)
        for column in whole.columns.values():
            width = column.values.itemsize
            row_bytes += width if column.sizes is None else width * column.sizes
        borders = [0, *(np.flatnonzero(np.diff(np.cumsum(row_bytes) // PIECE_SIZE)) + 1).tolist(), len(whole)]
        for parts in zip(*(column.cut(borders) for column in whole.columns.values())):
            yield replace(whole, columns=dict(zip(whole.columns, parts)))


class TablePieces:
    """A table that is read a piece at a time. Iterating gives a Table for each piece, and none is empty.

    It holds no rows, and each use reads the files anew.
    """

    def __init__(self, source: FrameSource, name: str | None, columns: Iterable[str] | None, size: int,
                 selections: Sequence[RowSelection] = ()) -> None:
        self._source = source
        self._name = name
        self._columns = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
        self._size = size
        self._selections = selections
        if self._columns == []:
            raise Error("`columns` is empty: name at least one, or leave it out")

    def __iter__(self) -> Iterator[Table]:
        for piece in self._pieces():
            if len(piece):
                yield Table({name: column.to_array() for name, column in piece.columns.items()},
                            piece.name, piece.clock)

    def whole(self) -> Table:
        """All the rows in one Table."""
        pieces = list(self._pieces())
        # Each column's pieces are freed once they are joined.
        columns = {name: joined([piece.columns.pop(name) for piece in pieces]).to_array()
                   for name in list(pieces[0].columns)}
        return Table(columns, pieces[0].name, pieces[0].clock)

    def to_parquet(self, path: Path) -> int:
        """Writes a Parquet file, and returns the number of rows."""
        return write_parquet(self._pieces(), path)

    def to_root(self, path: Path) -> int:
        """Writes a ROOT file with one TTree, and returns the number of rows."""
        return write_root(self._pieces(), path)

    def _pieces(self) -> Generator[Piece, None, None]:
        """There is at least one, so that a table without rows still has its columns."""
        with closing(self._source()) as batches:
            blank = next(batches)
            position = self._find_table(blank)
            table = blank.format["stored_tables"]["tables"][position]
            descriptions = column_descriptions(blank.format["stored_tables"], table)
            wanted = list(descriptions) if self._columns is None else self._columns
            tested = [name for selection in self._selections for values in selection for name in values]
            for name in wanted + tested:
                if name not in descriptions:
                    raise Error(f"the table '{table['name']}' of '{blank.device}' has no column '{name}'; "
                                f"it has {', '.join(descriptions)}")
            for values in itertools.chain.from_iterable(self._selections):
                for name, value in values.items():
                    _check_selection(descriptions[name], value)
            frames = (frames_of_table(batch, position) for batch in batches)
            for batch in _regrouped(blank, frames, self._size):
                columns = read_columns(batch, table, list(dict.fromkeys(wanted + tested)))
                if self._selections:
                    chosen = _chosen_rows(columns, self._selections)
                    columns = {name: columns[name].where(chosen) for name in wanted}
                yield Piece(table["name"], table.get("clock"), columns)

    def _find_table(self, blank: Batch) -> int:
        names = table_names(blank.format)
        name = self._name if self._name is not None else names[0] if len(names) == 1 else "hits"
        if name not in names:
            raise Error(f"'{blank.device}' has no table '{name}'; it has {', '.join(names) or 'none'}")
        return names.index(name)


def _check_selection(column: Description, value: int | str) -> None:
    name, labels = column["name"], column.get("labels")
    if column.get("list") or column["type"].startswith("float"):
        raise Error(f"select() cannot use the column '{name}', which holds neither whole numbers nor text")
    if value not in labels if labels else isinstance(value, str):
        raise Error(f"the column '{name}' cannot be {value!r}; it holds {', '.join(labels or ['numbers'])}")


def _chosen_rows(columns: dict[str, Column], selections: Sequence[RowSelection]) -> Mask:
    def has_all(values: Mapping[str, int | str]) -> Mask:
        matches = np.ones(len(next(iter(columns.values()))), bool)
        for name, value in values.items():
            matches &= columns[name].equals(value)
        return matches

    chosen: Mask = np.all([np.any([has_all(values) for values in selection], axis=0)
                           for selection in selections], axis=0)
    return chosen


def _regrouped(blank: Batch, batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """The same frames end to end, in at least one batch. Each but the last has just reached `size` bytes."""
    data, lengths, numbers = bytearray(), [blank.length], [blank.number]
    given = False

    def gathered() -> Batch:
        length, number = np.concatenate(lengths), np.concatenate(numbers)
        return replace(blank, data=np.frombuffer(data, np.uint8), offset=np.cumsum(length) - length,
                       length=length, number=number, arrival=np.zeros_like(number))

    for rest in batches:
        ends = np.cumsum(rest.length)
        while len(rest):
            count = int(np.searchsorted(ends, ends[0] - rest.length[0] + size - len(data))) + 1
            taken, rest, ends = rest[:count], rest[count:], ends[count:]
            data += taken.tobytes()
            lengths.append(taken.length)
            numbers.append(taken.number)
            if len(data) >= size:
                yield gathered()
                data, lengths, numbers = bytearray(), [blank.length], [blank.number]
                given = True
    if data or not given:
        yield gathered()
