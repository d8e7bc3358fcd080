"""A recording's streams are told apart by node, by stage and by run, and keep their order."""

import os
import struct

import h5py
import numpy as np
import pytest

import support
from analysis import export_raw, generated, record, replayed, verdict_of
from support import BIN_DIR, Node, run_node

import weir

pytestmark = pytest.mark.unsanitized

DISK = {"type": "recorder", "directory": "data"}
PROBE = {"type": "plugin", "library": BIN_DIR.parent / "plugins" / "probe.so"}


def record_senders(folder, senders):
    """Each sender is a name and a readout, and they run in turn. Returns the store's directory."""
    address = f"ipc://@weir-test-{os.getpid()}-{folder.name}"
    store = {"name": "store", "devices": {"disk": DISK},
             "links": [{"from": address, "to": "disk", "senders": len(senders)}]}
    with Node(folder, store) as node:
        for name, source in senders:
            config = {"name": name, "devices": {"board": source}, "links": [{"from": "board", "to": address}]}
            run_node(folder / name, config, expect=0)
        node.wait().expect(0)
    return folder / "data"


def to_hdf5(folder, *arguments):
    support.weir("export", *arguments, "--to", "hdf5", "-o", folder / "out.h5", expect=0)
    return h5py.File(folder / "out.h5")


@pytest.fixture(name="two_nodes", scope="module")
def two_nodes_fixture(tmp_path_factory):
    senders = [("west", generated(30)), ("east", generated(20))]
    return record_senders(tmp_path_factory.mktemp("nodes"), senders)


def test_every_reader_can_choose_by_node(tmp_path, two_nodes):
    recording = weir.open(two_nodes)
    for name, frames in (("east", 20), ("west", 30)):
        found = support.weir("inspect", two_nodes, "--node", name, "--json", expect=0).json()
        assert (found["frames"], [stream["node"] for stream in found["streams"]]) == (frames, [name])
        raw, _ = export_raw(tmp_path, two_nodes, "--node", name, "--device", "board")
        assert len(raw) == 64 * frames and raw == recording.stream("board", node=name).array().tobytes()
    assert "board of node east: 20 frames" in support.weir("inspect", two_nodes, expect=0).stdout
    assert "'east'" in support.weir("inspect", two_nodes, "--node", "eest", expect=2).stderr
    with pytest.raises(weir.Error, match="node 'east'.*node 'west'"):
        recording.stream("board")
    with to_hdf5(tmp_path, two_nodes) as file:
        nodes = {name: group.attrs["node"] for name, group in file.items()}
    assert nodes == {"board": "east", "board#2": "west"}


def test_a_replay_takes_one_node_and_never_merges_two(tmp_path, two_nodes):
    def config(name, **driver):
        return {"name": name, "devices": {"board": replayed(two_nodes, "sim", **driver), "disk": DISK},
                "links": [{"from": "board", "to": "disk"}]}

    def frames(*arguments):
        return run_node(tmp_path, *arguments, expect=0).report["devices"]["disk"]["frames_out"]

    assert "'east', 'west'. Choose one" in run_node(tmp_path, config("other"), expect=2).stderr
    assert "no stream of node 'north'" in run_node(tmp_path, config("other", node="north"), expect=2).stderr
    assert frames(config("other", node="west")) == 30
    replay = ["--replay", two_nodes, "--output", tmp_path / "again"]
    assert frames(config("east"), *replay) == 20
    assert frames(config("east"), *replay, "--set", "devices.board.driver.node=west") == 30


def test_the_runs_of_one_sender_come_in_their_order(tmp_path):
    data = record_senders(tmp_path, [("front", generated(count, sources=1)) for count in range(1, 7)])
    streams = weir.open(data).streams
    assert [len(list(stream)) for stream in streams] == list(range(1, 7))
    assert export_raw(tmp_path, data)[0] == b"".join(stream.array().tobytes() for stream in streams)
    assert verdict_of(tmp_path, data)["quality"] == "good"


def test_a_rewritten_stream_has_the_name_of_its_stage(tmp_path):
    source = generated(40, faults={"drop": {"at": [9]}})
    links = [{"from": "board", "to": ["fix", "fix_too"], "pattern": "push"}, {"from": "board", "to": "disk"},
             {"from": ["fix", "fix_too"], "to": "disk"}]
    devices = {"board": source, "fix": PROBE, "fix_too": PROBE, "disk": DISK}
    run_node(tmp_path, {"devices": devices, "links": links}, expect=0)
    data = tmp_path / "data"
    found = verdict_of(tmp_path, data)
    names = [(each["device"], each["readout"]) for each in found["streams"]]
    assert names == [("board", "board"), ("fix", "board")]
    assert (found["missing"], len(found["sources"])) == (1, 2)
    with to_hdf5(tmp_path, data) as file:
        shapes = {name: group["frames"].shape for name, group in file.items()}
    assert shapes == {"board": (39, 64), "fix": (39, 40)}
    for name, size in (("board", 64), ("fix", 40)):
        raw, _ = export_raw(tmp_path, data, "--device", name)
        assert len(raw) == 39 * size and raw == weir.open(data).stream(name).array().tobytes()
    again = record(tmp_path / "again", replayed(data, "sim"))
    assert export_raw(tmp_path, again)[0] == export_raw(tmp_path, data, "--device", "board")[0]


def test_a_readout_names_the_rewritten_stream_where_its_own_is_absent(tmp_path):
    run = record(tmp_path, generated(10), PROBE)
    assert weir.open(run).stream("board").device == "stage"
    assert len(export_raw(tmp_path, run, "--device", "board")[0]) == 400


@pytest.mark.parametrize("sizes", [[(6, 6), (6, 6)], [(6, 2), (10, 4)]], ids=["equal", "varied"])
def test_images_without_a_shape_are_read_whole(tmp_path, sizes):
    parts = [[bytes(range(10 * key + index, 10 * key + index + size)) for index, size in enumerate(row)]
             for key, row in enumerate(sizes)]
    packets = [struct.pack("<HBB", 4 + len(part), key, index) + part
               for key, row in enumerate(parts) for index, part in enumerate(row)]
    (tmp_path / "parts").write_bytes(b"".join(packets))
    description = {"byte_order": "little", "header": 4, "length": {"offset": 0, "size": 2}, "max_length": 64,
                   "fields": {"shot": {"offset": 2, "size": 1}, "row": {"offset": 3, "size": 1}}}
    stage = {"type": "assembler", "key": "shot", "index": "row", "parts": 2, "dtype": "<u2"}
    run = record(tmp_path, replayed(tmp_path / "parts", description), stage)
    expected = [b"".join(part.ljust(max(map(len, row)), b"\0") for part in row) for row in parts]

    images = list(weir.open(run).stream().images())
    assert [(image.data.tobytes(), tuple(image.sizes)) for image in images] == list(zip(expected, sizes))
    assert all(image.complete and image.data.dtype == np.uint16 for image in images)
    with to_hdf5(tmp_path, run) as file:
        group = file["stage"]
        if sizes[0] == sizes[1]:
            rows = group["images"][:]
        else:
            rows = np.split(group["pixels"][:], group["offsets"][1:-1].astype(int))
        assert [row.tobytes() for row in rows] == expected
        assert [tuple(row) for row in group["sizes"][:]] == sizes
