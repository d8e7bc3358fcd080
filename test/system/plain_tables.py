"""Reads table frames by docs/reference/layouts.md, and shares no code with weir."""

import json
import struct
from collections import defaultdict

import numpy as np

from plain_reader import PlainRecording


def read_table_frame(data, description):
    """The table's name and columns. A column is a list of arrays, or an array that masks unknown values."""
    magic, length, rows, position, readout = struct.unpack_from("<4sIIHH", data)
    assert (magic, length) == (b"WTAB", len(data))
    at = 16

    def take(dtype, count):
        nonlocal at
        array = np.frombuffer(data, np.dtype(dtype).newbyteorder("<"), count, at)
        at += -(-array.nbytes // 8) * 8
        return array

    table = description["tables"][position]
    columns = {"@readout": np.ma.array([description["readouts"][readout]] * rows, dtype=object)}
    for column in table["columns"]:
        starts = take("uint32", rows + 1) if column.get("list") else None
        values = take(column["type"], rows if starts is None else starts[-1])
        unknown = take("uint8", rows) == 0 if column.get("unknown") else False
        columns[column["name"]] = (np.ma.array(values, mask=unknown) if starts is None
                                   else [values[start:end] for start, end in zip(starts, starts[1:])])
    assert at == length
    return table["name"], columns


def recorded_tables(folder, directory="data"):
    """By table and column, the rows of the recordings, in the order of their streams and frames."""
    frames = {}
    for path in (folder / directory).glob("run-*/*.weir"):
        recording = PlainRecording(path)
        formats = {stream: json.loads(info["format"]) for stream, info in recording.streams.items()}
        for key, (_, data) in recording.frames.items():
            assert key not in frames
            frames[key] = data, formats[key[0]]["stored_tables"]
    parts = defaultdict(lambda: defaultdict(list))
    for key in sorted(frames):
        name, columns = read_table_frame(*frames[key])
        for column, values in columns.items():
            parts[name][column].append(values)
    return {name: {column: [row for piece in pieces for row in piece] if isinstance(pieces[0], list)
                   else np.ma.concatenate(pieces) for column, pieces in columns.items()}
            for name, columns in parts.items()}
