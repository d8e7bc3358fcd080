"""Tables out of `weir export`, read with Python's csv module, pandas and h5py."""

import csv
import gzip
import io
import json
import struct
import subprocess

import h5py
import numpy as np
import pandas
import pytest

from analysis import export_raw, record, replayed
from support import SAMPLES, WEIR, run_node, weir

pytestmark = pytest.mark.unsanitized
csv.field_size_limit(1 << 30)

TABLES = SAMPLES / "tables.json"
ENTRIES = {entry["file"]: entry for entry in json.loads(TABLES.read_text())} if TABLES.exists() else {}

FRAMING = {"byte_order": "little", "header": 8, "magic": {"offset": 0, "hex": "CAFE"},
           "length": {"offset": 2, "size": 2}, "source": {"board": {"offset": 4, "size": 1}}}
# A word with bit 15 is a marker, which holds for all boards. Any other word is a hit, unless it is 0.
LAYOUT = {"state": {"marker": {}},
          "layout": [{"repeat": "to_end", "do": [
              {"u16": {"is_marker": 15, "value": "0..14"}},
              {"expect": "value != 0"},
              {"if": "is_marker",
               "then": [{"set": {"marker": "value"}}, {"table": "markers", "row": ["value"]}],
               "else": [{"row": {"board": "board", "adc": "value", "ticks": "marker"}}]}]}]}
TDC = {**FRAMING, **LAYOUT}
MARKER = 0x8000


def frame(payload, board=1):
    return struct.pack("<2sHB3x", b"\xca\xfe", 8 + len(payload), board) + payload


def words(*values, board=1):
    return frame(struct.pack(f"<{len(values)}H", *values), board)


STREAM = words(5) + words(MARKER + 100, 6, board=2) + words(7, 8)
HITS = [["1", "5", ""], ["2", "6", "100"], ["1", "7", "100"], ["1", "8", "100"]]


def raw(folder, data, description=TDC, name="input.bin"):
    """The arguments that export these bytes."""
    (folder / name).write_bytes(data)
    return folder / name, "--format", json.dumps(description)


def table(*arguments, columns=("board", "adc", "ticks"), expect=0):
    """The rows of the CSV, and the log."""
    result = weir("export", *arguments, "--to", "csv", expect=expect)
    rows = csv.DictReader(io.StringIO(result.stdout))
    return [[row[name] for name in columns] for row in rows], result.stderr


def hdf5(folder, *arguments, expect=0):
    weir("export", *arguments, "--to", "hdf5", "-o", folder / "out.h5", expect=expect)
    return h5py.File(folder / "out.h5")


def assert_sums(entry, rows, sums, unknown):
    assert rows == entry["rows"]
    assert {name: count for name, count in unknown.items() if count} == entry["unknown"]
    for name, total in entry["sums"].items():
        assert sums[name] == (pytest.approx(total, rel=1e-12) if isinstance(total, float) else total), name


def total_of(values):
    """Exact, however large."""
    values = np.asarray(values).ravel()
    if values.dtype.kind == "f":
        return values.sum(dtype=np.float64)
    return sum(values.tolist()) if values.itemsize == 8 and values.max() >= 1 << 32 else int(values.sum())


def check_csv(path, entry):
    frame_ = pandas.read_csv(path, usecols=list(entry["sums"]), dtype={"ticks": "UInt64"})
    sums = {}
    for name, total in entry["sums"].items():
        known = frame_[name].dropna()
        sums[name] = total_of(np.fromstring(" ".join(known), type(total), sep=" ") if known.dtype == object
                              else known.to_numpy(np.int64))
    assert_sums(entry, len(frame_), sums, frame_.isna().sum().to_dict())
    with open(path, newline="") as file:
        lines = csv.reader(file)
        width = len(next(lines))
        assert [len(line) for line in lines] == [width] * entry["rows"]


def check_hdf5(hits, entry):
    unknown = {name: np.sum(hits.get(f"{name}.unknown", [])[:]) for name in entry["sums"]}
    assert {len(hits[name]) for name in entry["sums"]} == {entry["rows"]}
    assert_sums(entry, hits.attrs["rows"], {name: total_of(hits[name][:]) for name in entry["sums"]}, unknown)


@pytest.mark.parametrize("name", list(ENTRIES) or ["none"])
def test_a_sample_and_its_recording_give_the_expected_table(samples, tmp_path, name):
    entry = ENTRIES[name]
    board = replayed(samples / name, entry["format"])
    flags = ["--format", entry["format"]]
    if "udp_port" in entry:
        board["driver"]["udp_port"] = entry["udp_port"]
        flags += ["--udp-port", entry["udp_port"]]
    run = record(tmp_path, board)
    weir("export", samples / name, *flags, "--to", "csv", "--table", "hits", "-o", tmp_path / "a.csv",
         expect=0)
    check_csv(tmp_path / "a.csv", entry)
    weir("export", run, "--to", "csv", "-o", tmp_path / "b.csv", expect=0)
    assert (tmp_path / "a.csv").read_bytes() == (tmp_path / "b.csv").read_bytes()
    for source in ([samples / name, *flags], [run]):
        with hdf5(tmp_path, *source) as file:
            check_hdf5(file["hits"], entry)
            assert ("board" in file) == (source == [run])


def test_numbers_of_every_type_are_exact_in_csv_and_hdf5(tmp_path):
    types = ["u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "f32", "f64"]
    dtype = np.dtype([(f"of_{key}", f"<{key[0]}{int(key[1:]) // 8}") for key in types])
    rows = np.frombuffer(np.random.default_rng(1).bytes(500 * dtype.itemsize), dtype).copy()
    for name in dtype.names:
        if dtype[name].kind == "f":
            edges = [0.0, -0.0, 3.0, -3.0, 0.1, 1e22, np.inf, -np.inf, np.nan, 1e-45]
        else:
            least, most = np.iinfo(dtype[name]).min, np.iinfo(dtype[name]).max
            edges = [least, most, *(10 ** power - less for power in range(len(str(most))) for less in (0, 1))]
        rows[name][:len(edges)] = np.array(edges, dtype[name])
    description = {"byte_order": "little", "header": 1, "payload": 0, "length": dtype.itemsize,
                   "layout": [{"seek": 0}, *({key: f"of_{key}"} for key in types), {"row": dtype.names}]}
    source = raw(tmp_path, rows.tobytes(), description)
    cells = zip(*table(*source, columns=dtype.names)[0])
    with hdf5(tmp_path, *source) as file:
        for name, column in zip(dtype.names, cells):
            parse = float if dtype[name].kind == "f" else int
            assert [repr(parse(cell)) for cell in column] == list(map(repr, rows[name].tolist()))
            assert file["hits"][name].dtype == dtype[name]
            assert np.array_equal(file["hits"][name][:], rows[name], equal_nan=True)


@pytest.mark.parametrize("lengths", [[], [3, 3], [0, 0], [0, 2, 5], [20000] * 60, [20000] * 60 + [7, 20000]])
def test_waveforms_are_a_matrix_or_have_offsets(tmp_path, lengths):
    waves = [np.arange(row, row + length, dtype="<i2") - 5 for row, length in enumerate(lengths)]
    description = {**FRAMING, "layout": [{"i16": "samples", "count": "to_end"},
                                         {"if": "board == 1", "then": [{"row": ["samples"]}]}]}
    frames = [frame(wave.tobytes()) for wave in waves] + [frame(b"", board=2)]
    source = raw(tmp_path, b"".join(frames), description)
    assert table(*source, columns=["samples"])[0] == [[" ".join(map(str, wave.tolist()))] for wave in waves]
    with hdf5(tmp_path, *source) as file:
        hits = file["hits"]
        assert hits["samples"][:].tobytes() == b"".join(wave.tobytes() for wave in waves)
        if len(set(lengths)) == 1 and lengths[0]:
            assert (list(hits), hits["samples"].shape) == (["samples"], (len(lengths), lengths[0]))
        else:
            assert hits["samples"].ndim == 1
            assert hits["samples.offsets"][:].tolist() == [0, *np.cumsum(lengths)]


def test_a_row_whose_only_cell_is_unknown_is_kept(tmp_path):
    description = {**FRAMING, "layout": [{"u16": "value"}, {"row": {"ratio": "12 // value"}}]}
    source = raw(tmp_path, words(0) + words(4) + words(0), description)
    text = weir("export", *source, "--to", "csv", expect=0).stdout
    assert pandas.read_csv(io.StringIO(text))["ratio"].fillna(-1).tolist() == [-1, 3, -1]
    with hdf5(tmp_path, *source) as file:
        assert file["hits/ratio.unknown"][:].tolist() == [True, False, True]


def test_flags_choose_the_table_and_rows_without_changing_them(tmp_path):
    source = raw(tmp_path, gzip.compress(STREAM))
    for given in (source, [record(tmp_path, replayed(source[0], TDC))]):
        assert table(*given)[0] == HITS
        assert table(*given, "--table", "markers", columns=["value"])[0] == [["100"]]
        assert table(*given, "--source", "board=1")[0] == [HITS[0], *HITS[2:]]
        assert table(*given, "--frames", "2..")[0] == HITS[2:]
        assert table(*given, "--frames", "0..1")[0] == HITS[:2]


def test_damage_is_counted_and_costs_only_its_own_rows(tmp_path):
    rows, log = table(*raw(tmp_path, STREAM + words(9, 0) + words(10)), columns=["adc", "stale"], expect=1)
    assert rows == [["5", "0"], ["6", "0"], ["7", "0"], ["8", "0"], ["10", "1"]]
    assert "1 frame (12 B) cannot be decoded" in log and "value != 0" in log
    rows, log = table(*raw(tmp_path, STREAM + b"junk" + words(10)), columns=["adc", "stale"], expect=1)
    assert rows[-2:] == [["8", "0"], ["10", "1"]] and "4 skipped_bytes" in log


def test_hdf5_keeps_the_frames_of_a_recording_that_cannot_be_decoded(tmp_path):
    run = record(tmp_path, replayed(raw(tmp_path, STREAM + words(0))[0], TDC))
    for flags, groups, status in [([], ["board", "hits", "markers"], 0), (["--no-tables"], ["board"], 0),
                                  (["--table", "hits"], ["hits"], 1)]:
        with hdf5(tmp_path, run, *flags, expect=status) as file:
            assert sorted(file) == groups


def test_several_files_get_a_readout_column_that_stays_text(tmp_path):
    names = ['a,"b"\n', "=1+1"]
    for name in names:
        (tmp_path / name).write_bytes(words(5))
    result = weir("export", *names, "--format", json.dumps(TDC), "--to", "csv", cwd=tmp_path, expect=0)
    assert [row["readout"] for row in csv.DictReader(io.StringIO(result.stdout))] == [names[0], "'=1+1"]


def test_readouts_and_runs_are_told_apart(tmp_path):
    path = raw(tmp_path, STREAM)[0]
    other = {**FRAMING, "layout": [{"row": ["board"]}]}
    boards = {"left": replayed(path, TDC), "right": replayed(path, TDC), "other": replayed(path, other)}
    config = {"devices": {**boards, "disk": {"type": "recorder", "directory": "data"}},
              "links": [{"from": name, "to": "disk"} for name in boards]}
    for _ in range(2):
        run_node(tmp_path, config, expect=0)
    data = tmp_path / "data"
    assert "other columns. Choose with --device" in table(data, expect=2)[1]
    rows = table(data, "--device", "left", "--device", "right", columns=["run", "readout", "adc"])[0]
    assert rows == [[run, name, hit[1]] for run in "12" for name in ("left", "right") for hit in HITS]
    with hdf5(tmp_path, data / "run-000001", "--table", "hits") as file:
        assert {name: file[name].attrs["rows"] for name in file} == {"hits#left": 8, "hits#other": 3}
        readout = file["hits#left/readout"]
        labels = json.loads(readout.attrs["labels"])
        assert [labels[index] for index in readout] == ["left"] * 4 + ["right"] * 4


def test_hits_come_once_where_frames_and_tables_of_them_are_recorded(tmp_path):
    devices = {"board": replayed(raw(tmp_path, STREAM)[0], TDC), "hits": {"type": "decode"},
               "disk": {"type": "recorder", "directory": "data"}}
    links = [{"from": "board", "to": "disk"}, {"from": "board", "to": "hits"}, {"from": "hits", "to": "disk"}]
    run_node(tmp_path, {"devices": devices, "links": links}, expect=0)
    run = tmp_path / "data" / "run-000001"
    rows, log = table(run)
    assert rows == HITS and "--device board" in log
    for flags in (["--device", "board"], ["--device", "hits"], ["--format", json.dumps(TDC)]):
        assert table(run, *flags)[0] == HITS
    assert table(run, "--source", "board=2")[0] == [HITS[1]]
    with hdf5(tmp_path, run) as file:
        assert sorted(file) == ["board", "hits", "markers"] and file["hits/adc"][:].tolist() == [5, 6, 7, 8]
    streams = weir("inspect", run, "--json", expect=0).json()["streams"]
    assert [[each["rows"] for each in stream["tables"]] for stream in streams] == [[], [1, 4]]

    devices["again"] = {"type": "decode"}
    links += [{"from": "board", "to": "again"}, {"from": "again", "to": "disk"}]
    run_node(tmp_path, {"devices": devices, "links": links}, expect=0)
    run = tmp_path / "data" / "run-000002"
    assert "would come twice. Choose with --device" in table(run, expect=2)[1]
    rows, log = table(run, "--device", "hits", "--device", "again")
    assert rows == 2 * HITS and "may have rows twice" in log


def test_sorted_hits_keep_their_readouts(tmp_path):
    timed = {**FRAMING, "layout": [{"u16": "ticks"}, {"row": ["ticks"]}],
             "clocks": {"hits": {"rate": "1 GHz"}}}
    boards = {name: replayed(raw(tmp_path, b"".join(map(words, times)), name=name)[0], timed)
              for name, times in {"left": [10, 500], "right": [12, 900]}.items()}
    chain = {"hits": {"type": "decode"}, "order": {"type": "sort"},
             "events": {"type": "coincidence", "window": "5 ns"},
             "disk": {"type": "recorder", "directory": "data"}}
    links = [{"from": sender, "to": receiver} for sender, receiver in zip([list(boards), *chain], chain)]
    run_node(tmp_path, {"devices": {**boards, **chain}, "links": links}, expect=0)
    data = tmp_path / "data"
    assert table(data, columns=["readout", "ticks"])[0] == [
        ["left", "10"], ["right", "12"], ["left", "500"], ["right", "900"]]
    assert table(data, "--device", "right", columns=["ticks"])[0] == [["12"], ["900"]]
    events = table(data, "--table", "events", columns=["time", "hits"])[0]
    assert events == [["10", "2"], ["500", "1"], ["900", "1"]]


def test_table_frames_come_back_as_the_same_rows(tmp_path):
    weir("export", *raw(tmp_path, STREAM), "--to", "tables", "-o", tmp_path / "tables", expect=0)
    line, frames = (tmp_path / "tables").read_bytes().split(b"\n", 1)
    assert [each["name"] for each in json.loads(line)["tables"]] == ["markers", "hits"]
    description = {"byte_order": "little", "header": 16, "length": {"offset": 4, "size": 4},
                   "stored_tables": json.loads(line)}
    source = raw(tmp_path, frames, description, "frames")
    assert table(*source)[0] == HITS
    assert table(*source, "--source", "board=2")[0] == [HITS[1]]


def test_format_gives_a_recording_its_layout(tmp_path):
    run = record(tmp_path, replayed(raw(tmp_path, STREAM)[0], FRAMING))
    assert "give one with --format" in table(run, expect=2)[1]
    for description in (TDC, LAYOUT):
        assert table(run, "--format", json.dumps(description))[0] == HITS


def test_format_frames_a_recording_anew(tmp_path):
    data = struct.pack("<H", 1000) + STREAM
    scaled = {**FRAMING, "stream_header": [{"u16": "gain"}],
              "layout": [{"u16": "adc"}, {"row": {"adc": "adc * gain"}}]}
    source = raw(tmp_path, data, scaled)
    runs = [record(tmp_path, replayed(source[0], description)) for description in ("raw", FRAMING, scaled)]
    for run in runs:
        rows = table(run, "--format", json.dumps({**scaled, "max_length": 100}), columns=["adc"])[0]
        assert rows == [["5000"], [f"{MARKER + 100}000"], ["7000"]]
    for given in (source, runs[-1:]):
        assert export_raw(tmp_path, *given)[0] == data


def test_inspect_counts_rows_and_frames_that_cannot_be_decoded(tmp_path):
    source = raw(tmp_path, STREAM + words(0))
    found = weir("inspect", *source, "--json", expect=0).json()
    assert {each["name"]: each["rows"] for each in found["tables"]} == {"markers": 1, "hits": 4}
    assert (found["frames"], found["undecoded_frames"], found["undecoded_bytes"]) == (4, 1, 10)
    text = weir("inspect", *source, expect=0).stdout
    assert "Table hits: 4 rows of board uint8, adc uint16" in text and "1 frame (10 B) cannot be" in text


def test_tap_shows_the_rows_of_a_file_or_a_recording(tmp_path):
    source = raw(tmp_path, STREAM + words(0))
    for given in (source, [record(tmp_path, replayed(source[0], TDC))]):
        lines = weir("tap", *given, "--json", "--source", "board=1", "--rows", 1, expect=0).stdout
        first, second, bad = map(json.loads, lines.splitlines())
        assert first["tables"]["hits"]["first"][0]["ticks"] is None
        assert second["tables"] == {
            "hits": {"rows": 2, "first": [{"board": 1, "adc": 7, "ticks": 100, "stale": 0}]}}
        assert (bad["number"], bad["tables"]) == (3, {}) and "value != 0" in bad["undecoded"]
        text = weir("tap", *given, "--count", 1, expect=0).stdout
        assert text.endswith("#0  10 bytes  board=1\n  hits: 1 row\n"
                             "    board=1  adc=5  ticks=unknown  stale=0\n")


def test_a_file_goes_to_raw_pcap_and_hdf5_without_a_layout(tmp_path):
    source = raw(tmp_path, STREAM, FRAMING)
    weir("export", *source, "--to", "pcap", "-o", tmp_path / "out.pcap", expect=0)
    assert table(tmp_path / "out.pcap", "--format", json.dumps(TDC), "--udp-port", 6006)[0] == HITS
    weir("export", tmp_path / "out.pcap", "--to", "raw", "-o", f"{tmp_path}/again/", expect=0)
    assert (tmp_path / "again" / "out.raw").read_bytes() == STREAM
    with hdf5(tmp_path, *source) as file:
        assert file["stream/bytes"][:].tobytes() == STREAM


@pytest.mark.parametrize("flags, status, message", [
    (["--to", "csv"], 2, "give --format"),
    (["--to", "csv", "--format", "vdif"], 2, "has no `layout`"),
    (["--to", "csv", "--format", "tdc.yaml", "--table", "hit"], 2, "'markers', 'hits'"),
    (["--to", "csv", "--format", "tdc.yaml", "--source", "bord=1"], 2, "'board'"),
    (["--to", "csv", "--format", "tdc.yaml", "--device", "board"], 2, "is for a recording"),
    (["--to", "csv", "--format", "tdc.yaml", "--udp-port", "6006"], 2, "has no UDP ports"),
    (["--to", "csv", "--format", "tdc.yaml", "-o", "input.bin"], 2, "would overwrite the input"),
    (["./input.bin", "--to", "csv", "--format", "tdc.yaml"], 2, "the same file"),
    (["--to", "hdf5", "--format", "tdc.yaml"], 2, "--output is required"),
    (["--to", "csv", "--format", "tpx3"], 1, "nothing in it matches"),
])
def test_a_mistake_is_named(tmp_path, flags, status, message):
    raw(tmp_path, STREAM)
    (tmp_path / "tdc.yaml").write_text(json.dumps(TDC))
    assert message in weir("export", "input.bin", *flags, cwd=tmp_path, expect=status).stderr
    assert (tmp_path / "input.bin").read_bytes() == STREAM


def test_a_reader_that_has_seen_enough_is_no_error(tmp_path):
    command = [WEIR, "export", *raw(tmp_path, words(*range(1, 30000)) * 20), "--to", "csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as export:
        assert export.stdout.readline().startswith(b"board,adc,ticks")
        export.stdout.close()
        assert (export.stderr.read(), export.wait()) == (b"", 0)
