"""h5py opens `weir export --to hdf5`, and finds what the Python package finds."""

import hashlib
import json
import os
import resource
import shutil
import signal
import subprocess

import h5py
import numpy as np
import pytest

import support
from analysis import ENTRIES, VERSION_1, export_raw, generated, record, record_images, replayed, sample
from support import ROOT, WEIR, run_node

import weir

pytestmark = pytest.mark.unsanitized


def export(folder, *arguments, expect=0):
    support.weir("export", *arguments, "--to", "hdf5", "-o", folder / "out.h5", expect=expect)
    return h5py.File(folder / "out.h5")


def frame_bytes(group):
    return group["frames" if "frames" in group else "bytes"][:].tobytes()


def assert_same(group, stream):
    assert frame_bytes(group) == stream.array().tobytes()
    fields = stream.fields()
    lengths = fields.pop("length")
    if len(set(lengths)) == 1:
        assert group["frames"].shape == (len(lengths), lengths[0])
    else:
        assert group["offsets"][:].tolist() == [0, *np.cumsum(lengths)]
    if "seconds" in fields:
        assert np.allclose(group["seconds"][:], fields.pop("seconds"), rtol=1e-14, atol=0)
    for name, values in fields.items():
        assert np.array_equal(group["fields"].get(name, group.get(name))[:], values), name
    assert group["gaps"][:].tolist() == stream.gaps().tolist()
    assert (group.attrs["frames"], group.attrs["bytes"]) == (len(lengths), lengths.sum())
    assert (group.attrs["node"], group.attrs["run"]) == (stream.node, stream.run)
    assert json.loads(group.attrs["format"]) == stream.format
    assert json.loads(group.attrs["configuration"]) == stream.configuration


@pytest.mark.parametrize("name", list(ENTRIES) or ["none"])
def test_a_sample_gives_the_expected_bytes_counts_and_fields(samples, tmp_path, name):
    entry = ENTRIES[name]
    run = record(tmp_path, sample(entry))
    with export(tmp_path, run) as file:
        group = file["board"]
        assert hashlib.sha256(frame_bytes(group)).hexdigest() == entry["frames_sha256"]
        assert_same(group, weir.open(run).stream())
        totals = [group.attrs[key] for key in ("total_frames", "total_bytes", "malformed", "ended")]
        assert totals == [entry["frames"], entry["bytes"], entry["malformed"], 1]
        assert len(group["sources"]) == len(entry["sources"])
        for row in group["sources"]:
            found = {key: row[key] if key in row.dtype.names else None for key in entry["sources"][0]}
            found["id"] = {} if found["id"] is None else dict(zip(row["id"].dtype.names, row["id"]))
            assert found in entry["sources"]


@pytest.mark.parametrize("source", [0, 5])
def test_source_selects_frames_or_none(tmp_path, source):
    with export(tmp_path, VERSION_1, "--source", f"source={source}") as file:
        assert_same(file["board"], weir.open(VERSION_1).stream().select(source=source))
        assert json.loads(file.attrs["faults"]) == []


def test_each_stream_has_a_group_and_device_selects(tmp_path):
    config = {"devices": {"one": generated(10), "two": generated(20),
                          "disk": {"type": "recorder", "directory": "data"}},
              "links": [{"from": "one", "to": "disk"}, {"from": "two", "to": "disk"}]}
    for _ in range(2):
        run_node(tmp_path, config, expect=0)
    with export(tmp_path, tmp_path / "data") as file:
        assert {name: (group.attrs["run"], len(group["frames"])) for name, group in file.items()} == {
            "one": (1, 10), "two": (1, 20), "one#2": (2, 10), "two#2": (2, 20)}
    with export(tmp_path, tmp_path / "data" / "run-000002", "--device", "two") as file:
        assert list(file) == ["two"]


def test_any_field_name_is_one_dataset(tmp_path):
    names = {"a/b": "a%2Fb", "a%2Fb": "a%252Fb", ".": "%2E", "..": "..", "/": "%2F",
             "é x": "é x", "number": "number"}
    (tmp_path / "input").write_bytes(bytes(range(7)))
    description = {"byte_order": "big", "header": 7, "length": 7,
                   "source": {name: {"offset": offset, "size": 1} for offset, name in enumerate(names)}}
    with export(tmp_path, record(tmp_path, replayed(tmp_path / "input", description))) as file:
        found = {name: data[0] for name, data in file["board/fields"].items()}
        assert found == dict(zip(names.values(), range(7)))


@pytest.mark.parametrize("dtype", ["|u1", ">u2", "<i4", "<f2", ">f8", "<c8"])
def test_images_are_an_array_of_their_shape_and_dtype(tmp_path, dtype):
    run, expected = record_images(tmp_path, dtype)
    with export(tmp_path, run) as file:
        group = file["stage"]
        order = np.argsort(group["fields/key"][:])
        assert (group["images"].dtype, group["images"].shape) == (dtype, (3, 10, 32 // int(dtype[2:])))
        assert group["images"][:][order].tobytes() == b"".join(expected)
        assert group["masks"].dtype == bool and np.argwhere(group["masks"][:][order]).tolist() == [[1, 9]]


def test_a_damaged_recording_gives_its_whole_chunks_and_says_so(tmp_path):
    path, = record(tmp_path, generated(2000, 1024)).glob("*.weir")
    os.truncate(path, path.stat().st_size // 2)
    with export(tmp_path, path, expect=1) as file:
        assert frame_bytes(file["board"]) == export_raw(tmp_path, path, expect=1)[0] != b""
        assert "unfinished" in json.loads(file.attrs["faults"])[0]


@pytest.mark.parametrize("room", [0, 3000, 1_500_000])
def test_a_failed_export_leaves_no_file(tmp_path, room):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    run = record(tmp_path, generated(2000, 1024))
    result = support.weir("export", run, "--to", "hdf5", "-o", f"{tmp_path}/out/", expect=1,
                          preexec_fn=limit_files)
    assert "out/run-000001.h5: file too large" in result.stderr
    assert list((tmp_path / "out").iterdir()) == []


def test_outputs_that_cannot_be_are_refused(tmp_path):
    copy = shutil.copy(VERSION_1, tmp_path / "copy.weir")
    for arguments, status, cause in [(["-o", "-"], 2, "needs a regular file"),
                                     (["-o", copy], 2, "would overwrite"),
                                     ([VERSION_1, "-o", tmp_path], 2, "no one name"),
                                     (["-o", tmp_path / "no" / "x.h5"], 1, "x.h5: no such file")]:
        assert cause in support.weir("export", copy, *arguments, "--to", "hdf5", expect=status).stderr


def test_memory_does_not_grow_with_the_run(tmp_path):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (48 << 20, 48 << 20))

    run = record(tmp_path, generated(24_000, 4096))
    support.weir("export", run, "--to", "hdf5", "-o", tmp_path, expect=0, preexec_fn=limit_memory)
    with h5py.File(tmp_path / "run-000001.h5") as file:
        assert file["board/frames"].shape == (24_000, 4096)


def test_the_program_needs_hdf5_only_for_this_export(tmp_path):
    assert "hdf5" not in subprocess.run(["ldd", WEIR], capture_output=True, text=True, check=True).stdout
    (tmp_path / "bin").mkdir()
    result = support.weir("export", VERSION_1, "--to", "hdf5", "-o", tmp_path, expect=1,
                          program=shutil.copy(WEIR, tmp_path / "bin"))
    assert "the package weir-hdf5" in result.stderr and "install libhdf5-dev" in result.stderr


def test_the_example_delivers_each_file_without_weir_on_the_path(tmp_path):
    config = shutil.copy(ROOT / "examples" / "hdf5.yaml", tmp_path)
    run_node(tmp_path, config, "--set", "monitoring.listen=off", expect=0, env={**os.environ, "PATH": ""})
    recorded = sorted((tmp_path / "data").glob("run-*/*.weir"))
    delivered = sorted((tmp_path / "data" / "hdf5").iterdir())
    assert [path.name for path in delivered] == [path.stem + ".h5" for path in recorded] and len(recorded) > 1
    numbers = np.concatenate([h5py.File(path)["board/number"][:] for path in delivered])
    assert numbers.tolist() == list(range(20000))
