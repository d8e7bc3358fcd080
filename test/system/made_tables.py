"""Makes recordings of tables with chosen rows. It packs their frames by docs/reference/layouts.md."""

import json
import struct

import numpy as np

from analysis import record, replayed, sample
from support import SAMPLES

EXPECTED = SAMPLES / "tables.json"
SAMPLE_TABLES = json.loads(EXPECTED.read_text()) if EXPECTED.exists() else []

HITS = {"name": "hits", "clock": {"column": "ticks", "rate": 4e7, "modulus": 0, "board": []},
        "columns": [{"name": "channel", "type": "uint8"},
                    {"name": "ticks", "type": "uint64", "unknown": True},
                    {"name": "offset", "type": "int64", "unknown": True},
                    {"name": "energy", "type": "float32", "unknown": True},
                    {"name": "kind", "type": "uint8", "unknown": True, "labels": ["=β, γ", "pulser"]},
                    {"name": "samples", "type": "int16", "list": True, "unknown": True},
                    {"name": "pair", "type": "uint32", "list": True},
                    {"name": "nsamples", "type": "uint16"}]}
TRIGGERS = {"name": "triggers", "columns": [{"name": "input", "type": "int8"}]}


def hit(number):
    """A row of HITS. None is unknown. The 64-bit values are odd, so that no double can hold them."""
    return {"channel": number % 7,
            "ticks": None if number % 5 == 1 else 2**64 - 3 - 2 * number,
            "offset": None if number % 4 == 2 else -2**62 + 1 + 2 * number,
            "energy": None if number % 3 == 2 else number / 4,
            "kind": None if number % 11 == 3 else HITS["columns"][4]["labels"][number % 2],
            "samples": None if number % 6 == 4 else [-(number % 1000) - step for step in range(number % 4)],
            "pair": [number, 2**32 - 1],
            "nsamples": number % 9}


def by_column(rows, table=HITS):
    return {column["name"]: [row[column["name"]] for row in rows] for column in table["columns"]}


def table_frame(rows, table=HITS, readout=0):
    arrays = []
    for column, cells in zip(table["columns"], by_column(rows, table).values()):
        if column.get("list"):
            arrays.append(np.cumsum([0, *(len(cell or []) for cell in cells)]).astype("<u4"))
            values = [value for cell in cells for value in cell or []]
        else:
            values = [column["labels"].index(cell) if isinstance(cell, str) else cell or 0 for cell in cells]
        arrays.append(np.array(values, column["type"]))
        if column.get("unknown"):
            arrays.append(np.array([cell is not None for cell in cells], "u1"))
    body = b"".join(array.tobytes() + bytes(-array.nbytes % 8) for array in arrays)
    return struct.pack("<4sIIHH", b"WTAB", 16 + len(body), len(rows), table is TRIGGERS, readout) + body


def record_frames(folder, frames, readouts=("board",), **recorder):
    folder.mkdir(exist_ok=True)
    (folder / "frames").write_bytes(b"".join(frames))
    description = {"byte_order": "little", "header": 16, "magic": {"offset": 0, "text": "WTAB"},
                   "length": {"offset": 4, "size": 4}, "max_length": "1 MiB",
                   "stored_tables": {"tables": [HITS, TRIGGERS], "readouts": readouts}}
    return record(folder, replayed(folder / "frames", description), **recorder)


def record_decoded(folder, entry, **recorder):
    """A run in which a `decode` stage turns a sample into tables."""
    return record(folder, sample(entry), {"type": "decode"}, **recorder)
