"""Slicers, triggers and builders behind clocks that restart, wrap or disagree, and behind links."""

import struct
import time
from collections import Counter

import pytest

import analysis  # noqa: F401
from events import events
from nodes import export_digest
from support import Node, run_node, weir, write_config
from timed import DISK, FRAME, file_board, frame, kill_in_turn, node_of, recorded, stage_when, timed_format
from weir import open as open_recording

MS = 10**6
SLICER = {"type": "slicer", "width": "10 ms", "timeout": "10 min"}


def clock(count, restart=None, start=600_000 * MS, flag=0):
    """A frame each millisecond. From frame `restart` on, the clock counts from 0."""
    times = (start + n * MS if restart is None or n < restart else (n - restart) * MS for n in range(count))
    return [frame(ticks, flag=flag, serial=n) for n, ticks in enumerate(times)]


def slices(folder):
    """(epoch, index, [(flag, serial)]) for each stored slice."""
    found = []
    for _, data in recorded(folder):
        index, _, count = struct.unpack_from("<qQI", data, 8)
        rows = list(struct.iter_unpack("<QqIIIi", data[32:32 + 32 * count]))
        (epoch,) = {row[5] for row in rows}
        found.append((epoch, index, sorted(FRAME.unpack_from(data, row[2])[1:3] for row in rows)))
    return found


def ten_each(epoch, first_index, serials, flags=(0,)):
    return [(epoch, first_index + i, [(flag, n) for flag in flags for n in serials[10 * i:10 * i + 10]])
            for i in range(len(serials) // 10)]


def told(result, text):
    """Whether it is in the log and in an event."""
    return text in result.stderr and any(text in event["text"] for event in result.report["events"])


def two_boards(folder, left, right, pace="max"):
    return {"left": file_board(folder / "left", left, pace),
            "right": file_board(folder / "right", right, pace)}


@pytest.mark.quick
def test_boards_that_restart_together_share_a_new_epoch_through_kills(tmp_path):
    boards = two_boards(tmp_path, clock(3000, 1000), clock(3000, 1000, flag=1), "3 kHz")
    with Node(tmp_path, node_of(SLICER, True, **boards), "--hold") as node:
        kill_in_turn(node, ["stage", "stage"], 1900)
        node.wait_for_log("holding until")
        result = node.stop().expect(0)
    assert slices(tmp_path) == (ten_each(0, 60000, range(1000), (0, 1))
                                + ten_each(1, 0, range(1000, 3000), (0, 1)))
    assert told(result, "where epoch 1 begins") and result.report["quality"] == "good"


def test_a_board_that_restarts_alone_gets_its_own_slices_and_degrades_the_run(tmp_path):
    config = node_of(SLICER, **two_boards(tmp_path, clock(1000, start=0), clock(1000, 500, start=0, flag=1)))
    report = run_node(tmp_path, config, expect=0).report
    assert sorted(slices(tmp_path)) == (ten_each(0, 0, range(500), (0, 1)) + ten_each(0, 50, range(500, 1000))
                                        + ten_each(1, 0, range(500, 1000), (1,)))
    assert report["quality"] == "degraded"
    assert report["losses"] == [{"device": "stage", "kind": "split_clocks", "count": 1, "effect": "degraded"}]


def test_a_clock_may_wrap_at_any_modulus(tmp_path):
    hourly = {"offset": 8, "size": 4, "rate": 10**6, "modulus": 3600 * 10**6}
    frames = [frame((3599_500 + n) * 1000 % hourly["modulus"], serial=n) for n in range(1000)]
    config = node_of(SLICER, board=file_board(tmp_path / "in", frames, time=hourly))
    assert run_node(tmp_path, config, expect=0).report["quality"] == "good"
    assert slices(tmp_path) == ten_each(0, 359950, range(1000))


@pytest.mark.parametrize("offsets, warns", [({}, True), ({"right": "-30 s"}, False)])
def test_clocks_that_are_far_apart_are_named(tmp_path, offsets, warns):
    boards = two_boards(tmp_path, clock(500, start=0), clock(500, start=30_000 * MS, flag=1))
    result = run_node(tmp_path, node_of({**SLICER, "offsets": offsets}, **boards), expect=0)
    assert told(result, "s apart") == warns and len(slices(tmp_path)) == (100 if warns else 50)


def test_two_branches_put_each_frame_into_its_slice_once(tmp_path):
    config = node_of(SLICER, True, board=file_board(tmp_path / "in", clock(1000, start=0)))
    config["links"][1]["pattern"] = "pub"
    config["links"][1]["when_full"] = "block"
    assert run_node(tmp_path, config, expect=0).report["quality"] == "good"
    assert slices(tmp_path) == ten_each(0, 0, range(1000))


def test_a_pause_cuts_no_slice(tmp_path):
    board = file_board(tmp_path / "in", clock(3000, start=0), "2 kHz")
    config = node_of({**SLICER, "width": "1 h", "timeout": "1 s"}, board=board)
    config["control"] = {"socket": "s"}
    with Node(tmp_path, config) as node:
        node.wait_for(lambda status: status["devices"]["stage"]["frames_in"] > 0)
        weir("ctl", "pause", "--socket", "s", cwd=tmp_path, expect=0)
        # The pause itself is the input here: it lasts longer than the slicer's timeout.
        time.sleep(1.5)
        weir("ctl", "resume", "--socket", "s", cwd=tmp_path, expect=0)
        node.wait().expect(0)
    assert slices(tmp_path) == [(0, 0, [(0, n) for n in range(3000)])]


def test_a_deterministic_replay_of_broken_clocks_gives_the_same_bytes(tmp_path):
    left = clock(2000, 700)
    left[300:302] = [frame(2**60)] * 2
    boards = two_boards(tmp_path, left, clock(2000, 1200, flag=1), "20 kHz")
    run_node(tmp_path, node_of({"type": "relay"}, **boards), expect=0)
    digests = set()
    for name in "abc":
        flags = "--replay", tmp_path / "data", "--output", tmp_path / name, "--deterministic"
        report = run_node(tmp_path, node_of({**SLICER, "timeout": "5 ms"}, **boards), *flags, expect=0).report
        assert report["devices"]["stage"]["combined"] == 4000
        digests.add(export_digest(tmp_path / name))
    assert len(digests) == 1


@pytest.fixture(name="sockets")
def sockets_fixture(tmp_path_factory):
    return f"ipc://{tmp_path_factory.mktemp('n')}"


def test_a_slicer_behind_a_link_waits_for_its_senders(tmp_path, sockets):
    links = [{"from": f"{sockets}/a", "to": "stage", "senders": 2, "format": timed_format()},
             {"from": "stage", "to": "disk"}]
    stage = {**SLICER, "offsets": {"board1": "-1 s"}}

    def sender(flag):
        board = file_board(tmp_path / f"in{flag}", clock(500, start=flag * 1000 * MS, flag=flag))
        return {"name": f"node{flag}", "devices": {f"board{flag}": board},
                "links": [{"from": f"board{flag}", "to": f"{sockets}/a"}]}

    with (Node(tmp_path, {"devices": {"stage": stage, "disk": DISK}, "links": links}) as store,
          Node(tmp_path / "first", sender(0)) as first):
        stage_when(store, frames_in=500)
        run_node(tmp_path / "second", sender(1), expect=0)
        first.wait().expect(0)
        assert store.wait().expect(0).report["quality"] == "good"
    assert slices(tmp_path) == ten_each(0, 0, range(500), (0, 1))

    del links[0]["format"]
    path = write_config(tmp_path, {"devices": {"stage": stage, "disk": DISK}, "links": links})
    assert "give the link the senders' 'format'" in weir("check", path, expect=2).stderr


@pytest.mark.parametrize("restart, quality, sizes",
                         [(400, "good", {2: 100}), (None, "degraded", {2: 40, 1: 120})])
def test_builders_join_the_nodes_that_restarted_together(tmp_path, sockets, restart, quality, sizes):
    addresses = [f"{sockets}/{name}" for name in "ab"]

    def builder(name, address):
        devices = {"events": {"type": "builder", "sources": 2, "timeout": "10 min"}, "disk": DISK}
        links = [{"from": address, "to": "events", "senders": 2}, {"from": "events", "to": "disk"}]
        return Node(tmp_path / name, {"name": name, "devices": devices, "links": links})

    def readout(flag, frames):
        devices = {"board": file_board(tmp_path / f"in{flag}", frames), "slices": SLICER}
        links = [{"from": "board", "to": "slices"},
                 {"from": "slices", "to": addresses, "pattern": "push", "route_by": "index"}]
        return Node(tmp_path / f"node{flag}", {"name": f"node{flag}", "devices": devices, "links": links})

    with (builder("a", addresses[0]) as even, builder("b", addresses[1]) as odd,
          readout(0, clock(1000, 400, start=0)) as one,
          readout(1, clock(1000, restart, start=0, flag=1)) as other):
        reports = [node.wait().expect(0).report for node in (one, other, even, odd)]
    assert [report["quality"] for report in reports] == ["good", "good", quality, quality]
    built = [*events(tmp_path / "a"), *events(tmp_path / "b")]
    assert Counter(len(event.slices) for event in built) == sizes
    for event in built:
        assert len({FRAME.unpack(part.frames[0])[2] for part in event.slices}) == 1


def test_several_builders_count_a_node_that_starts_in_another_wrap(tmp_path, sockets):
    wrapping = {"time": {"offset": 8, "size": 8, "rate": 1e9, "modulus": 100_000 * MS}}
    addresses = [f"{sockets}/{name}" for name in "ab"]
    builder = {"type": "builder", "sources": 2, "timeout": "10 min"}
    store = {"devices": {"a": builder, "b": {**builder}, "disk": DISK},
             "links": [*({"from": f"{sockets}/{name}", "to": name, "senders": 2} for name in "ab"),
                       {"from": ["a", "b"], "to": "disk"}]}

    def readout(name, start):
        frames = [frame((start + n) % 100_000 * MS) for n in range(500)]
        devices = {"board": file_board(tmp_path / f"{name}.bin", frames, **wrapping), "slices": SLICER}
        links = [{"from": "board", "to": "slices"},
                 {"from": "slices", "to": addresses, "pattern": "push", "route_by": "index"}]
        return Node(tmp_path / name, {"name": name, "devices": devices, "links": links})

    with Node(tmp_path, store) as builders, readout("early", 99_900), readout("late", 100):
        result = builders.wait().expect(0)
    assert result.report["quality"] == "degraded" and told(result, "start all senders within one wrap")


def test_python_shows_the_epoch(tmp_path):
    frames = clock(400, 200, start=0)
    frames[305] = frame(2**60)
    run_node(tmp_path, node_of(SLICER, board=file_board(tmp_path / "in", frames)), expect=0)
    found = Counter(piece.epoch for piece in open_recording(tmp_path / "data").stream().slices())
    assert found == {0: 20, 1: 20, -1: 1}
