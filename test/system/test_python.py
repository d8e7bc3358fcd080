"""The Python package reads what `weir export` and `weir inspect` read."""

import dataclasses
import hashlib
import os
import random
import re
import shutil
import socket
import struct
import subprocess
import sys
import tracemalloc
import warnings

import numpy as np
import pytest

import plain_reader
import support
from analysis import ENTRIES, VERSION_1, export_raw, generated, record, record_images, replayed, sample
from support import ROOT, TIMEOUT, Node, run_node

import weir

pytestmark = pytest.mark.filterwarnings("error::weir.DamageWarning", "error::RuntimeWarning")


def contents(recording):
    return b"".join(stream.array().tobytes() for stream in recording.streams)


def assert_agrees_with_export(folder, path):
    exported, log = export_raw(folder, path, expect=None)
    recording = weir.open(path)
    assert contents(recording) == exported
    faults = recording.check()
    assert all(fault in log for fault in faults), log
    assert len(faults) == len(re.findall(": skipped |: unfinished| absent: ", log)), log
    return recording


@pytest.mark.quick
def test_version_1_reads_as_it_was_written(tmp_path):
    stream = assert_agrees_with_export(tmp_path, VERSION_1).stream()
    assert (stream.node, stream.device, stream.run) == ("lab", "board", 1)
    assert stream.configuration == {"name": "lab"}
    assert stream.totals == weir.Totals(40, 2710, 0, 0, 0, 0, 0, True)
    assert stream.gaps().tolist() == [(11, 5, 1, 0), (13, 6, 1, 1)]
    assert stream.fields("arrival")["arrival"][[0, 39]].tolist() == [17 * 10**17, 17 * 10**17 + 41000]
    assert [frame.number for frame in stream.between(9, 14).select(source=1)] == [9, 10, 13]
    assert len(stream.select({"source": 0}, {"source": 1}).fields()["time"]) == 40
    assert stream.select(source=-1).fields()["time"].tolist() == []


@pytest.mark.parametrize("name", list(ENTRIES) or ["none"])
def test_a_sample_gives_the_expected_bytes_counts_and_fields(samples, tmp_path, name):
    entry = ENTRIES[name]
    run = record(tmp_path, sample(entry))
    stream = assert_agrees_with_export(tmp_path, run).stream("board")
    frames = list(stream)
    assert hashlib.sha256(b"".join(frame.data for frame in frames)).hexdigest() == entry["frames_sha256"]
    for key in ("frames", "bytes", "malformed", "skipped_bytes"):
        assert getattr(stream.totals, key) == entry[key]

    assert len(stream.sources) == len(entry["sources"])
    for source in entry["sources"]:
        assert source in map(dataclasses.asdict, stream.sources)
        fields = stream.select(source["id"]).fields()
        assert (len(fields["length"]), fields["length"].sum()) == (source["frames"], source["bytes"])
        if source["missing"] is not None:
            assert fields["sequence"][[0, -1]].tolist() == [source["first_sequence"], source["last_sequence"]]
    if chosen := entry["sources"][-1]["id"]:
        text = ",".join(f"{field}={value}" for field, value in chosen.items())
        assert stream.select(**chosen).array().tobytes() == export_raw(tmp_path, run, "--source", text)[0]

    fields = stream.fields()
    for frame in frames[::len(frames) // 100 + 1]:
        assert frame.fields == {field: int(fields[field][frame.number]) for field in frame.fields}
        if frame.time is not None:
            assert frame.time % 2**64 == int(fields["time"][frame.number])
            seconds = frame.time / stream.format["time"]["rate"]
            assert fields["seconds"][frame.number] == pytest.approx(seconds, rel=1e-14)


def test_headerless_data_is_one_typed_array(tmp_path):
    values = np.arange(300_000, dtype=">i4")
    (tmp_path / "adc").write_bytes(values.tobytes() + b"x")
    stream = weir.open(record(tmp_path, replayed(tmp_path / "adc", "raw"))).stream()
    assert np.array_equal(stream.array(">i4"), values)


def test_an_array_can_leave_out_each_header():
    stream = weir.open(VERSION_1).stream()
    assert stream.array(skip=63).tobytes() == b"".join(frame.data[63:] for frame in stream)


@pytest.mark.quick
def test_files_that_share_and_repeat_frames_merge_by_key(tmp_path):
    disks = {name: {"type": "recorder", "directory": name, "rotate": {"size": "64 KiB"}} for name in "abc"}
    devices = {"one": generated(6000), "two": generated(500, 100), "thin": {"type": "filter", "prescale": 7}}
    links = [{"from": "one", "to": ["a", "b"], "pattern": "push"}, {"from": "one", "to": "thin"},
             {"from": "thin", "to": "c"}, {"from": "two", "to": "a"}]
    run_node(tmp_path, {"devices": {**devices, **disks}, "links": links}, expect=0)
    paths = [tmp_path / name for name in "cba"]
    recording = weir.open(paths, paths[0])
    assert contents(recording) == export_raw(tmp_path, *paths)[0]
    assert recording.stream("one").fields("number")["number"].tolist() == list(range(6000))
    assert [frame.number for frame in recording.stream("one").between(2999, 4100)] == list(range(2999, 4100))
    with pytest.raises(weir.Error, match="2 streams fit.*'one' of run 1, 'two' of run 1"):
        recording.stream()


def test_dead_letters_are_read_only_when_named_and_absent_files_are_told(tmp_path):
    run = record(tmp_path, generated(3000), rotate={"size": "32 KiB"})
    (run / "dead-letter").mkdir()
    shutil.copy(VERSION_1, run / "dead-letter")
    assert weir.open(run).stream().totals.frames == 3000
    assert weir.open(run / "dead-letter").stream().totals.frames == 40
    sorted(run.glob("*.weir"))[1].unlink()
    with pytest.warns(weir.DamageWarning, match="file 0001 is absent"):
        assert not assert_agrees_with_export(tmp_path, run).complete


@pytest.mark.parametrize("codec", [None, "lz4", "zstd"])
def test_plain_and_compressed_files_give_what_export_gives_however_they_are_damaged(tmp_path, codec):
    (tmp_path / "input").write_bytes(b"".join(struct.pack("<I996x", number) for number in range(2000)))
    board = replayed(tmp_path / "input", {"byte_order": "little", "header": 4, "length": 1000})
    path, = record(tmp_path, board, codec and {"type": "compress", "codec": codec}).glob("*.weir")
    whole = path.read_bytes()
    assert contents(weir.open(path)) == (tmp_path / "input").read_bytes()
    assert (len(whole) < 200_000) == bool(codec)

    chance = random.Random(5)
    heads = [0, *(match.start() for match in re.finditer(b"WCHK", whole))]
    for _ in range(30):
        at = chance.choice([chance.randrange(len(whole)), chance.choice(heads) + chance.randrange(64)])
        flipped = bytes([whole[at] ^ 1]) + whole[at + 1:]
        rest = chance.choice([b"", whole[at + 9:], b"junk" + whole[at:], flipped])
        path.write_bytes(whole[:at] + rest)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", weir.DamageWarning)
            assert assert_agrees_with_export(tmp_path, path).faults


def test_damage_is_never_silent(tmp_path):
    data = bytearray(VERSION_1.read_bytes())
    data[data.index(b"WEIR@")] ^= 1
    (tmp_path / "bad.weir").write_bytes(data)
    stream = weir.open(tmp_path / "bad.weir").stream()
    with pytest.warns(weir.DamageWarning, match=r"bad.weir: skipped \d+ bytes at offset \d+: wrong checksum"):
        assert len(list(stream)) < 40


@pytest.mark.parametrize("codec, module, package",
                         [("lz4", "lz4.block", "lz4"), ("zstd", "zstandard", "zstandard")])
def test_a_missing_codec_names_its_package(tmp_path, monkeypatch, codec, module, package):
    (tmp_path / "zeros").write_bytes(bytes(100_000))
    run = record(tmp_path, replayed(tmp_path / "zeros", "raw"), {"type": "compress", "codec": codec})
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(weir.Error, match=f"is compressed.*pip install {package}"):
        weir.open(run).stream().array()


def test_mistakes_are_named(tmp_path):
    with pytest.raises(weir.Error, match="holds no recording"):
        weir.open(tmp_path)
    with pytest.raises(weir.Error, match="is not a recording"):
        weir.open(__file__)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        weir.open(tmp_path / "nowhere")
    stream = weir.open(VERSION_1).stream()
    with pytest.raises(weir.Error, match="no field 'fec'; it has source, crc32c"):
        stream.select(fec=1)
    with pytest.raises(weir.Error, match="hold no image"):
        next(stream.images())
    with pytest.raises(weir.Error, match="cannot connect to 'nonsense://'"):
        weir.subscribe("nonsense://")


@pytest.mark.unsanitized
def test_memory_does_not_grow_with_the_run(tmp_path):
    run = record(tmp_path, generated(16_000, 4096), rotate={"size": "24 MiB"})
    tracemalloc.start()
    try:
        assert sum(len(frame.data) for frame in weir.open(run).stream()) == 16_000 * 4096
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_images_come_as_arrays_with_their_masks(tmp_path):
    run, expected = record_images(tmp_path, ">u2")
    images = sorted(weir.open(run).stream().images(), key=lambda image: image.key)
    assert [image.data.tobytes() for image in images] == expected
    assert (images[0].data.shape, images[0].data[1, 0]) == ((10, 16), 0x0102)
    assert [np.flatnonzero(image.mask).tolist() for image in images] == [[], [9], []]
    assert [image.complete for image in images] == [True, False, True]


def test_slices_give_back_the_frames_inside(tmp_path):
    packets = [struct.pack("<HB", tick, 7) for tick in range(0, 1000, 7)]
    (tmp_path / "ticks").write_bytes(b"".join(packets))
    description = {"byte_order": "little", "header": 2, "length": 3,
                   "time": {"offset": 0, "size": 2, "rate": 1000}}
    run = record(tmp_path, replayed(tmp_path / "ticks", description), {"type": "slicer", "width": "100 ms"})
    slices = list(weir.open(run).stream().slices())
    assert [piece.index for piece in slices] == list(range(10))
    inside = [(frame.device, frame.number, frame.data) for piece in slices for frame in piece.frames]
    assert inside == [("board", number, packet) for number, packet in enumerate(packets)]
    for piece in slices:
        times = piece.index * piece.width + piece.times
        assert times.tolist() == [10**6 * frame.time for frame in piece.frames]


def test_a_subscription_gets_the_frames_of_its_source_alone(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    devices = {"board": generated(10**9, sources=13, rate="1 kHz"),
               "look": {"type": "tap", "address": address, "rate": "1 kHz"}}
    with weir.subscribe(address, "board", "source=1") as subscription:
        with pytest.raises(TimeoutError):
            subscription.receive(timeout=0.01)
        with Node(tmp_path, {"devices": devices, "links": [{"from": "board", "to": "look"}]}) as node:
            node.pid_of("look")
            frames = [subscription.receive(TIMEOUT) for _ in range(5)]
            node.stop().expect(0)
    for frame in frames:
        assert (frame.node, frame.device, frame.source) == ("test", "board", "source=1")
        assert frame.fields == {"source": 1, "crc32c": plain_reader.crc32c(frame.data[32:])}
        assert frame.number == 13 * frame.sequence + 1


def test_the_example_plots_a_real_sample(samples, tmp_path):
    run = record(tmp_path, sample(ENTRIES["sls/jungfrau_double_d0_f0_0.raw"]))
    subprocess.run([sys.executable, "-B", ROOT / "examples" / "python" / "plot.py", run,
                    "-o", tmp_path / "plot.png", "--skip", "112", "--dtype", "<u2", "--width", "1024"],
                   check=True, timeout=TIMEOUT,
                   env={**os.environ, "PYTHONPATH": str(ROOT / "python"), "MPLBACKEND": "agg"})
    picture = (tmp_path / "plot.png").read_bytes()
    # Empty axes take a fraction of that.
    assert picture.startswith(b"\x89PNG") and len(picture) > 100_000


def test_the_package_has_the_programs_version():
    assert weir.__version__ in support.weir("--version", expect=0).stdout.split()
