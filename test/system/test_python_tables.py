"""The Python package gives tables as numpy columns and as pandas frames."""

import os
import random
import struct
import sys
import tracemalloc

import numpy as np
import pandas
import pytest

from analysis import VERSION_1, record, replayed, sample
from made_tables import (HITS, SAMPLE_TABLES, TRIGGERS, by_column, hit, record_decoded, record_frames,
                         table_frame)
from support import WEIR, run_node, weir as run_weir

import weir

pytestmark = pytest.mark.filterwarnings("error::weir.DamageWarning", "error::RuntimeWarning",
                                        "ignore::weir.QualityWarning")

# Each card's marker word holds the upper bits of the time of its later hits, also in later frames.
MARKED = {"byte_order": "little", "header": 2, "length": 6, "source": {"card": {"offset": 0, "size": 1}},
          "fields": {"spill": {"offset": 1, "size": 1}}, "state": {"high": {"by": ["card"]}},
          "layout": [{"u32": {"is_marker": 31, "value": "0..15"}},
                     {"if": "is_marker", "then": [{"set": {"high": "value"}},
                                                  {"table": "markers", "row": ["card", "value"]}],
                      "else": [{"row": ["card", "spill", {"ticks": "high * 65536 + value"}]}]}]}


@pytest.fixture(autouse=True)
def program(monkeypatch):
    monkeypatch.setenv("WEIR_PROGRAM", str(WEIR))


def plain(table):
    """Lists of Python values, with None for what is unknown."""
    return {name: [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in column.tolist()]
            for name, column in table.items()}


def joined(pieces):
    parts = [plain(piece) for piece in pieces]
    return {name: [cell for part in parts for cell in part[name]] for name in parts[0]}


def marked_file(folder):
    """300 frames, of which every 50th and the one after it are markers. Returns it and each hit's frame."""
    data, rows, high = b"", {}, {}
    for number in range(300):
        card, is_marker = number % 2, number >= 50 and number % 50 < 2
        data += struct.pack("<BBI", card, number // 100, is_marker << 31 | number)
        if is_marker:
            high[card] = number
        else:
            rows[number] = card, number // 100, high[card] * 65536 + number if card in high else None
    (folder / "marked.bin").write_bytes(data)
    return folder / "marked.bin", rows


def marked_rows(table):
    return list(zip(*(table[name].tolist() for name in ("card", "spill", "ticks"))))


@pytest.mark.quick
def test_stored_tables_need_no_program_and_give_every_kind_of_column(tmp_path, monkeypatch):
    rows = [hit(number) for number in range(900)]
    frames = [table_frame(rows[:1]), table_frame([]), table_frame([{"input": -3}], TRIGGERS),
              table_frame(rows[1:4]), table_frame(rows[4:])]
    stream = weir.open(record_frames(tmp_path, frames)).stream()
    monkeypatch.setenv("WEIR_PROGRAM", "/nowhere")
    assert stream.tables == ["hits", "triggers"]
    hits = stream.table("hits")
    assert plain(hits) == plain(stream.table()) == by_column(rows)
    assert (hits.name, hits.rows, hits.clock["rate"]) == ("hits", 900, 4e7)
    assert type(hits["channel"]) is np.ndarray and hits["channel"].dtype == np.uint8
    assert (hits["pair"].shape, hits["pair"].dtype, hits["samples"].shape) == ((900, 2), np.uint32, (900,))
    assert plain(stream.table("triggers")) == {"input": [-3]}
    assert list(stream.table(columns=["ticks", "channel"])) == ["ticks", "channel"]
    # Code that ignores the mask does not find a 0 either.
    assert (np.asarray(hits["ticks"])[1], np.asarray(hits["offset"])[2]) == (2**64 - 1, -2**63)
    assert np.isnan(np.asarray(hits["energy"])[2])
    assert plain(hits.where(hits["energy"] < 1)) == by_column([rows[0], rows[1], rows[3]])


def test_pieces_of_any_size_add_up_to_the_table(tmp_path):
    rows = [hit(number) for number in range(3000)]
    stream = weir.open(record_frames(tmp_path, [table_frame([row]) for row in rows])).stream()
    for size, count in (110_000, 4), (1 << 30, 1):
        pieces = list(stream.table_pieces("hits", size=size))
        assert len(pieces) == count and joined(pieces) == by_column(rows)
    assert joined(stream.between(0, 30).table_pieces(size=1)) == by_column(rows[:30])
    assert list(stream.table_pieces("triggers")) == []
    empty = stream.between(0, 0).table()
    assert (empty.rows, list(empty), empty["ticks"].dtype) == (0, list(by_column([])), np.uint64)


def test_select_chooses_rows_of_stored_tables_and_between_their_frames(tmp_path):
    rows = [hit(number) for number in range(100)]
    frames = [table_frame(rows[start:start + 10], readout=start // 50) for start in range(0, 100, 10)]
    stream = weir.open(record_frames(tmp_path, frames, ["left", "right"])).stream()

    def numbers(chosen):
        return [pair[0] for pair in chosen.table(columns=["pair"])["pair"].tolist()]

    assert stream.table()["readout"].tolist() == 50 * ["left"] + 50 * ["right"]
    assert numbers(stream.between(2, 4)) == list(range(20, 40))
    assert numbers(stream.select(readout="right").select({"channel": 1}, {"channel": 2}).between(0, 6)) == [
        50, 51, 57, 58]
    assert numbers(stream.select(kind="pulser", channel=3)) == [17, 31, 45, 59, 73, 87]
    assert numbers(stream.select(ticks=2**64 - 7)) == [2]
    assert numbers(stream.select(ticks=0)) == numbers(stream.select(channel=-1)) == []
    for message, use in [("has a column 'fec'", lambda: stream.select(fec=1)),
                         ("no column 'input'", stream.select(input=1).table),
                         ("cannot be 'up'; it holds left, right", stream.select(readout="up").table),
                         ("cannot use the column 'pair'", stream.select(pair=1).table),
                         ("chosen rows", stream.select(channel=1).array)]:
        with pytest.raises(weir.Error, match=message):
            use()


def test_a_frame_that_does_not_fit_its_table_costs_only_its_own_rows(tmp_path):
    chance = random.Random(1)
    rows = [hit(number) for number in range(2400)]
    frames = [bytearray(table_frame(rows[start:start + 4])) for start in range(0, 2400, 4)]
    for frame in frames[1::2]:
        frame[chance.randrange(8, len(frame))] ^= 1 << chance.randrange(8)
    frames[1] = struct.pack("<4sIIHH", b"WTAB", 19, 0, 0, 0) + b"odd"
    frames[3] = struct.pack("<4sIIHH", b"WTAB", 16, 2**32 - 1, 0, 0)
    stream = weir.open(record_frames(tmp_path, frames)).stream()
    with pytest.warns(weir.DamageWarning, match=r"skipped \d+ frames of 'board' that do not fit its tables"):
        found = plain(stream.table())
    given = {repr(dict(zip(found, cells))) for cells in zip(*found.values())}
    assert given >= {repr(row) for number, row in enumerate(rows) if number // 4 % 2 == 0}


def test_a_damaged_chunk_costs_only_its_own_rows(tmp_path):
    rows = [hit(number) for number in range(20_000)]
    run = record_frames(tmp_path, [table_frame(rows[start:start + 100]) for start in range(0, 20_000, 100)])
    path = max(run.glob("*.weir"), key=os.path.getsize)
    data = bytearray(path.read_bytes())
    data[data.index(table_frame(rows[10_000:10_100])) + 100] ^= 1
    path.write_bytes(data)
    with pytest.warns(weir.DamageWarning, match="wrong checksum"):
        hits = weir.open(run).table("hits")
    numbers = hits["pair"][:, 0].tolist()
    assert 10_000 not in numbers and len(numbers) > 10_000
    assert plain(hits) == by_column([rows[number] for number in numbers])


@pytest.mark.unsanitized
def test_pieces_take_bounded_memory(tmp_path):
    run = record_frames(tmp_path, [table_frame([hit(number) for number in range(1000)])] * 300)
    tracemalloc.start()
    try:
        assert sum(piece.rows for piece in weir.table_pieces(run, size=1 << 17)) == 300_000
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()


def test_pandas_gets_nullable_types_and_exact_integers(tmp_path):
    rows = [hit(number) for number in range(50)]
    frame = weir.table(record_frames(tmp_path, [table_frame(rows)])).to_pandas()
    assert list(map(str, frame.dtypes)) == ["uint8", "UInt64", "Int64", "Float32", "category", "object",
                                            "object", "uint16"]
    for column in HITS["columns"]:
        name = column["name"]
        assert [None if unknown else np.asarray(cell).tolist()
                for cell, unknown in zip(frame[name], pandas.isna(frame[name]))] == by_column(rows)[name]


def assert_has_the_sums(table, entry):
    assert table.rows == entry["rows"]
    for name, expected in entry["sums"].items():
        assert np.ma.count_masked(table[name]) == entry["unknown"].get(name, 0)
        values = np.ma.compressed(table[name])
        total = values.sum(dtype=np.float64 if values.dtype.kind == "f" else np.int64).item()
        assert total == (pytest.approx(expected, rel=1e-9) if isinstance(expected, float) else expected)


@pytest.mark.parametrize("entry", SAMPLE_TABLES or [None], ids=lambda entry: entry and entry["file"])
def test_a_sample_gives_the_same_right_table_from_its_file_and_from_recordings(samples, tmp_path, entry):
    hits = weir.table(samples / entry["file"], "hits", format=entry["format"], udp_port=entry.get("udp_port"))
    assert_has_the_sums(hits, entry)
    assert len(hits.to_pandas()) == entry["rows"]
    for run in record_decoded(tmp_path, entry), record(tmp_path, sample(entry)):
        stream = weir.open(run).stream()
        assert "hits" in stream.tables
        stored = stream.table("hits")
        assert list(stored) == list(hits)
        for name, column in hits.items():
            assert stored[name].dtype == column.dtype and np.array_equal(stored[name], column)


@pytest.mark.quick
def test_a_selection_of_undecoded_frames_gives_the_rows_that_they_have_in_the_whole(tmp_path):
    path, rows = marked_file(tmp_path)
    stream = weir.open(record(tmp_path, replayed(path, MARKED))).stream()
    assert sorted(stream.tables) == ["hits", "markers"]
    assert marked_rows(stream.table()) == marked_rows(weir.table(path, format=MARKED)) == list(rows.values())
    assert stream.table("markers")["value"].tolist() == sorted(set(range(300)) - set(rows))
    for chosen in [stream.between(120, 210), stream.between(299), stream.between(5, 5), stream.select(card=1),
                   stream.select(spill=1).select({"card": 0}, {"spill": 2}).between(60, 180),
                   stream.select(card=0).select(card=1), stream.select(card=-1), stream.select()]:
        numbers = chosen.fields("number")["number"].tolist()
        assert marked_rows(chosen.table()) == [rows[number] for number in numbers if number in rows]


def test_a_recording_finds_the_one_stream_with_the_table(tmp_path):
    path, rows = marked_file(tmp_path)
    (tmp_path / "more.bin").write_bytes(path.read_bytes() + b"end")
    devices = {"board": replayed(tmp_path / "more.bin", MARKED), "other": replayed(path, "raw"),
               "hits": {"type": "decode"}, "tables": {"type": "recorder", "directory": "tables"},
               "all": {"type": "recorder", "directory": "all"}}
    links = [{"from": "board", "to": ["hits", "all"], "pattern": "pub"}, {"from": "other", "to": "all"},
             {"from": "hits", "to": ["tables", "all"], "pattern": "pub"}]
    run_node(tmp_path, {"devices": devices, "links": links}, "--fail-on", "none", expect=0)
    tables, everything = weir.open(tmp_path / "tables"), weir.open(tmp_path / "all")
    for hits in tables.stream().table(), tables.table(), tables.table(device="board"), everything.table():
        assert marked_rows(hits) == list(rows.values())
    with pytest.warns(weir.QualityWarning, match="quality is 'degraded'"):
        tables.table()
    assert everything.stream("other").tables == []
    with pytest.raises(weir.Error, match="no layout"):
        everything.table(device="other")
    board = tables.stream("board")
    assert [piece.data for piece in board.unframed()] == [b"end"]
    assert sorted(board.tables) == ["hits", "markers"]
    assert marked_rows(board.table("hits")) == list(rows.values())
    assert marked_rows(board.select(card=1).table()) == [row for row in rows.values() if row[0] == 1]
    with pytest.raises(weir.Error, match="stored only as what a stage made"):
        board.between(5, 10).table()


def test_stored_rows_answer_to_their_readout_and_to_a_filter_with_replicas(tmp_path):
    path, rows = marked_file(tmp_path)
    (tmp_path / "one.bin").write_bytes(struct.pack("<BBI", 1, 7, 5))
    devices = {"left": replayed(path, MARKED), "right": replayed(tmp_path / "one.bin", MARKED),
               "hits": {"type": "decode"}, "pick": {"type": "filter", "where": "card == 1", "replicas": 2},
               "disk": {"type": "recorder", "directory": "data"}}
    links = [{"from": ["left", "right"], "to": "hits"}, {"from": "hits", "to": "pick"},
             {"from": "pick", "to": "disk"}]
    run_node(tmp_path, {"devices": devices, "links": links}, expect=0)
    recording, kept = weir.open(tmp_path / "data"), [row for row in rows.values() if row[0] == 1]
    assert marked_rows(recording.stream("left").table("hits")) == kept
    assert marked_rows(recording.stream("right").table("hits")) == [(1, 7, None)]
    assert recording.table(device="pick").rows == len(kept) + 1
    exported = run_weir("export", tmp_path / "data", "--to", "csv", "--device", "pick", expect=0)
    assert len(exported.stdout.splitlines()) == 1 + len(kept) + 1


def test_the_programs_warnings_are_passed_on(tmp_path):
    path, rows = marked_file(tmp_path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.warns(weir.DamageWarning, match="5 skipped_bytes"):
        assert weir.table(path, format=MARKED).rows == len(rows) - 1


def test_leaving_the_pieces_early_ends_the_program(tmp_path):
    (tmp_path / "zeros").write_bytes(bytes(6 * 10**6))
    pieces = iter(weir.table_pieces(tmp_path / "zeros", format=MARKED, size=1))
    assert next(pieces).rows
    pieces.close()
    with pytest.raises(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)


def test_mistakes_are_named(tmp_path, monkeypatch):
    path, _ = marked_file(tmp_path)
    stored = weir.open(record_frames(tmp_path, [table_frame([hit(0)])]))
    monkeypatch.setitem(sys.modules, "uproot", None)
    for message, use in [("no table 'hit'; it has hits, triggers", lambda: stored.table("hit")),
                         ("no column 'adc'; it has channel, ", lambda: stored.table(columns=["adc"])),
                         ("pip install uproot", lambda: stored.table().to_root(tmp_path / "hits.root")),
                         ("has no layout", weir.open(VERSION_1).table),
                         ("A capture or a raw file needs a format", lambda: weir.table(path)),
                         ("srss", lambda: weir.table(path, format="srss")),
                         ("table 'hit'", lambda: weir.table(path, "hit", format=MARKED)),
                         ("nowhere", lambda: weir.table(tmp_path / "nowhere", format="srs"))]:
        with pytest.raises(weir.Error, match=message):
            use()
    monkeypatch.delenv("WEIR_PROGRAM")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(weir.Error, match="needs the program `weir`, but it is not on PATH"):
        weir.table(path, format=MARKED)
