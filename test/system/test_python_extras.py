"""pyarrow, pandas and uproot read the Parquet and ROOT files that the Python package writes."""

import json
import math
from pathlib import Path

import pytest

from extras import python
from made_tables import SAMPLE_TABLES, by_column, hit, record_frames, table_frame

# These tests are about Python and its libraries, so a sanitizer has nothing to add to them.
pytestmark = pytest.mark.unsanitized

ROWS = [hit(number) for number in range(600)]


def read_back(folder, function, *arguments):
    script = Path(__file__).with_name("read_back.py")
    return python(script, function, json.dumps(arguments, default=str), cwd=folder).json()


@pytest.fixture
def run(tmp_path):
    frames = [table_frame(ROWS[start:start + 50]) for start in range(0, len(ROWS), 50)]
    return record_frames(tmp_path / "node", frames)


def test_every_kind_of_column_comes_back_exactly(tmp_path, run):
    found = read_back(tmp_path, "written", run)
    cut = [row for row in ROWS if row["channel"] == 3]
    doubled = {"double": [None if row["energy"] is None else 2 * row["energy"] for row in cut]}
    for way, expected in {"pieces": by_column(ROWS), "whole": by_column(ROWS), "empty": by_column([]),
                          "cut": {**by_column(cut), **doubled}}.items():
        assert found[way]["parquet"] == expected
        assert found[way]["pandas"][:5] == ["uint8", "UInt64", "Int64", "Float32", "category"]
        assert found[way]["classes"] == {"hits;1": "TTree"}
        branches = found[way]["root"]
        for name, cells in expected.items():
            known = branches.get(f"{name}_known", [True] * len(cells))
            assert [cell if is_known else None for cell, is_known in zip(branches[name], known)] == cells
        assert found[way]["types"].items() >= {
            "ticks": "uint64_t", "ticks_known": "bool", "kind": "char*", "samples": "int16_t[]",
            "nsamples": "uint16_t", "nsamples_": "int32_t"}.items()

    branches = found["pieces"]["root"]
    assert (branches["ticks"][1], branches["offset"][2], branches["kind"][3]) == (2**64 - 1, -2**63, "")
    assert math.isnan(branches["energy"][2])
    assert found["pieces"]["baskets"] > 1


def test_the_samples_have_their_sums_in_both_kinds_of_file(samples, tmp_path):
    found = read_back(tmp_path, "all_sums", samples, SAMPLE_TABLES)
    for entry in SAMPLE_TABLES:
        sums = {name: pytest.approx(value, rel=1e-9) if isinstance(value, float) else value
                for name, value in entry["sums"].items()}
        expected = {"rows": entry["rows"], "sums": sums, "unknown": entry["unknown"]}
        assert found[entry["file"]] == dict.fromkeys(["pyarrow", "pandas", "uproot"], expected), entry["file"]


def test_the_command_writes_whole_files_or_none(tmp_path, run):
    def command(*arguments, expect):
        return python("-m", "weir", *arguments, cwd=tmp_path, expect=expect)

    # uproot would take this name for that of an object in a file.
    name = "a.root:b c.root"
    assert command(run, "--table", "hits", "-o", name, expect=0).stdout == f"{name}: 600 rows\n"
    written = (tmp_path / name).read_bytes()
    assert written.startswith(b"root")
    assert "no table 'hit'" in command(run, "--table", "hit", "-o", name, expect=1).stderr
    assert "--to" in command(run, "-o", "hits.txt", expect=2).stderr
    recording = max(run.glob("*.weir"), key=lambda path: path.stat().st_size)
    assert "overwrite" in command(run, "--to", "root", "-o", recording, expect=2).stderr
    assert (tmp_path / name).read_bytes() == written

    recording.write_bytes(recording.read_bytes()[:-1])
    damaged = command(run, "--columns", "ticks,kind", "-o", "hits.parquet", expect=1)
    assert "unfinished" in damaged.stderr and damaged.stdout == "hits.parquet: 600 rows\n"
    assert sorted(path.name for path in tmp_path.iterdir()) == [name, "hits.parquet", "node"]
