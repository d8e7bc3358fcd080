"""Gives tables to pandas and pyarrow, and writes them as Parquet and ROOT files."""

import itertools
import json
import os
from contextlib import closing, contextmanager
from typing import Any, BinaryIO, Generator, Iterator

import numpy as np

from ._columns import Column, Piece, free_name
from ._errors import Error, require
from ._file import Path

# At least one piece, all with the same columns.
Pieces = Generator[Piece, None, None]


def to_pandas(piece: Piece) -> Any:
    pandas = require("pandas", "pandas", "python3-pandas", "to_pandas()")

    def convert(column: Column) -> Any:
        known = np.ones(len(column), bool) if column.known is None else column.known
        if column.sizes is not None:
            lists = column.lists()
            lists[~known] = None
            return lists
        if column.labels:
            codes = np.where(known, column.values.astype(int), -1)
            return pandas.Categorical.from_codes(codes, column.labels)
        if column.known is None:
            return column.values
        kinds = {"f": pandas.arrays.FloatingArray, "b": pandas.arrays.BooleanArray}
        return kinds.get(column.values.dtype.kind, pandas.arrays.IntegerArray)(column.values, ~known)

    return pandas.DataFrame({name: convert(column) for name, column in piece.columns.items()})


def _pandas_metadata(piece: Piece) -> str:
    """Tells pandas to use nullable types. It would otherwise round integers with nulls to doubles."""
    columns = []
    for name, column in piece.columns.items():
        if column.known is not None and column.sizes is None and not column.labels:
            plain = column.values.dtype.name
            nullable = "boolean" if plain == "bool" else plain.capitalize().replace("Uint", "UInt")
            columns.append({"name": name, "field_name": name, "pandas_type": plain, "numpy_type": nullable,
                            "metadata": None})
    return json.dumps({"index_columns": [], "column_indexes": [], "columns": columns})


def to_arrow(piece: Piece) -> Any:
    arrow = require("pyarrow", "pyarrow", None, "to_arrow()")

    def convert(column: Column) -> Any:
        unknown = None if column.known is None else ~column.known
        mask = unknown if column.sizes is None else None
        values = arrow.array(column.values.astype(np.int32) if column.labels else column.values, mask=mask)
        if column.labels:
            values = arrow.DictionaryArray.from_arrays(values, arrow.array(column.labels))
        if column.sizes is None:
            return values
        # A null offset makes the list that starts there null.
        offsets = arrow.array(column.offsets(), mask=None if unknown is None else np.append(unknown, False))
        return arrow.LargeListArray.from_arrays(offsets, values)

    about = json.dumps({"table": piece.name, "clock": piece.clock})
    return arrow.table({name: convert(column) for name, column in piece.columns.items()},
                       metadata={"weir": about, "pandas": _pandas_metadata(piece)})


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that gets this name only once it is whole.

    The libraries get the open file and not its name, since they would take some names for URLs.
    """
    target = os.path.realpath(path)
    if os.path.exists(target) and not os.path.isfile(target):
        raise Error(f"{os.fspath(path)} is not a regular file")
    unfinished = os.path.join(os.path.dirname(target), f".weir-{os.urandom(8).hex()}.part")
    try:
        file = open(unfinished, "x+b")
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        with file:
            yield file
        os.replace(unfinished, target)
    except BaseException:
        os.remove(unfinished)
        raise


def write_parquet(pieces: Pieces, path: Path) -> int:
    parquet = require("pyarrow.parquet", "pyarrow", None, "writing Parquet")
    rows = 0
    with closing(pieces), _replacing(path) as file:
        tables = map(to_arrow, pieces)
        table = next(tables)
        with parquet.ParquetWriter(file, table.schema, version="2.6") as writer:
            for table in itertools.chain([table], tables):
                if len(table):
                    writer.write_table(table)
                    rows += len(table)
    return rows


def _branches(piece: Piece, awkward: Any) -> dict[str, Any]:
    """A TTree has no nulls, so a column that can be unknown gets a second branch, NAME_known."""
    branches = {}
    for name, column in piece.columns.items():
        if column.sizes is not None:
            branches[name] = awkward.unflatten(column.values, column.sizes)
        elif column.labels:
            positions = column.values.astype(np.int64)
            if column.known is not None:
                positions[~column.known] = len(column.labels)
            branches[name] = awkward.to_packed(awkward.Array([*column.labels, ""])[positions])
        else:
            branches[name] = column.filled()
        if column.known is not None:
            branches[free_name(f"{name}_known", {*piece.columns, *branches})] = column.known
    return branches


def write_root(pieces: Pieces, path: Path) -> int:
    uproot = require("uproot", "uproot", None, "writing ROOT files")
    awkward = require("awkward", "awkward", None, "writing ROOT files")
    rows = 0
    with closing(pieces), _replacing(path) as file, uproot.recreate(file) as root:
        tree = None
        for piece in pieces:
            branches = _branches(piece, awkward)
            if tree is None:
                types = {name: array.dtype if isinstance(array, np.ndarray) else array.type.content
                         for name, array in branches.items()}
                clock = piece.clock
                title = f"{clock['column']} counts at {clock['rate']:.15g} Hz" if clock else ""
                tree = root.mktree(piece.name, types, title,
                                   counter_name=lambda name: free_name(f"n{name}", types))
            if len(piece):
                tree.extend(branches)
                rows += len(piece)
    return rows
