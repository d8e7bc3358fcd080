"""Writes tables as Parquet and ROOT, and prints as JSON what pyarrow, pandas and uproot read from the files.

It runs in the Python of extras.py: `read_back.py FUNCTION ARGUMENTS_AS_JSON`.
"""

import json
import sys

import awkward
import numpy as np
import pandas
import pyarrow.compute
import pyarrow.parquet
import uproot

import weir


def contents(stem):
    table = pyarrow.parquet.read_table(f"{stem}.parquet")
    with open(f"{stem}.root", "rb") as file, uproot.open(file) as root:
        tree = root["hits"]
        return {"parquet": table.to_pydict(), "root": awkward.to_list(tree.arrays(how=dict)),
                "classes": root.classnames(), "types": tree.typenames(), "baskets": tree["pair"].num_baskets,
                "pandas": [str(dtype) for dtype in table.to_pandas().dtypes]}


def written(run):
    """What comes of a recording by each way to write it."""
    stream = weir.open(run).stream()
    cut = stream.table()
    cut["double"] = 2 * cut["energy"]
    ways = {"pieces": stream.table_pieces(size=4096), "whole": stream.table(),
            "empty": stream.between(0, 0).table_pieces(), "cut": cut.where(cut["channel"] == 3)}
    for name, table in ways.items():
        table.to_parquet(f"{name}.parquet")
        table.to_root(f"{name}.root")
    assert stream.table().to_arrow().to_pydict() == contents("whole")["parquet"]
    return {name: contents(name) for name in ways}


def total(values):
    values = np.asarray(values)
    return values.sum(dtype=np.float64 if values.dtype.kind == "f" else np.int64).item()


def sums(path, entry):
    """For each reader, the table's rows, sums and unknown values, as tables.json has them."""
    pieces = weir.table_pieces(path, "hits", format=entry["format"], udp_port=entry.get("udp_port"))
    pieces.to_parquet("hits.parquet")
    pieces.to_root("hits.root")
    table, frame = pyarrow.parquet.read_table("hits.parquet"), pandas.read_parquet("hits.parquet")
    with uproot.open("hits.root") as root:
        branches = root["hits"].arrays(how=dict)
        rows = {"pyarrow": len(table), "pandas": len(frame), "uproot": root["hits"].num_entries}
    found = {reader: {"rows": count, "sums": {}, "unknown": {}} for reader, count in rows.items()}
    for name in entry["sums"]:
        is_list = pyarrow.types.is_large_list(table[name].type)
        known = {"pyarrow": table[name].drop_null(), "pandas": frame[name].dropna(),
                 "uproot": branches[name][branches.get(f"{name}_known", slice(None))]}
        flatten = {"pyarrow": pyarrow.compute.list_flatten, "uproot": awkward.flatten,
                   "pandas": lambda lists: np.concatenate(lists.tolist())}
        for reader, values in known.items():
            found[reader]["sums"][name] = total(flatten[reader](values) if is_list else values)
            if len(values) != rows[reader]:
                found[reader]["unknown"][name] = rows[reader] - len(values)
    return found


def all_sums(folder, entries):
    return {entry["file"]: sums(f"{folder}/{entry['file']}", entry) for entry in entries}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
