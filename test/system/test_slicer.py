"""The stage `slicer`, against a model that knows every frame's true time."""

import random
import struct
from collections import defaultdict

import pytest

from support import Node, run_node, weir, write_config
from timed import FRAME, LiveBoard, file_board, frame, kill_in_turn, node_of, recorded, stage_when

PATIENT = "10 min"


def slicer(width=1000, **keys):
    return {"type": "slicer", "width": f"{width} ns", "timeout": PATIENT, **keys}


def pieces(folder, directory="data"):
    """(index, piece, [(time, readout, number, bytes)]) for each stored frame."""
    for _, data in recorded(folder, directory):
        magic, length, index, width, count, piece = struct.unpack_from("<4sIqQII", data)
        assert (magic, length) == (b"WSLC", len(data)) and count > 0
        rows = struct.iter_unpack("<QqIIII", data[32:32 + 32 * count])
        yield index, piece, [(index * width + time, readout, number, data[at:at + size])
                             for number, time, at, size, readout, _ in rows]


def slices(folder):
    """(index, rows) in the order sent, with the pieces joined."""
    joined, counts = {}, defaultdict(int)
    for index, piece, rows in pieces(folder):
        assert piece == counts[index]
        counts[index] += 1
        joined.setdefault(index, []).extend(rows)
    return list(joined.items())


def model(width, *boards):
    """Each board is a list of (true time, bytes)."""
    wanted = defaultdict(list)
    for readout, board in enumerate(boards):
        for number, (time, data) in enumerate(board):
            wanted[time // width].append((time, readout, number, data))
    return [(index, sorted(rows)) for index, rows in sorted(wanted.items())]


def wrapping(count, sources=4, start=65000, seed=1):
    """A 16-bit clock that wraps every 650 frames or so, whose sources are up to 300 ticks apart."""
    dice = random.Random(seed)
    skews = [0] + [dice.randrange(300) for _ in range(sources - 1)]
    board, clock = [], start
    for serial in range(count):
        clock += dice.randrange(800 // sources + 2)
        time = clock + skews[serial % sources]
        board.append((time, frame(time, serial % sources, serial=serial, bits=16)))
    return board


def board_of(folder, name, board, **keys):
    return file_board(folder / name, [data for _, data in board], **keys)


@pytest.mark.parametrize("sources, workers", [(4, False), (4, True), (1000, False)])
def test_slices_match_the_model_across_wraps(tmp_path, sources, workers):
    board = wrapping(10000, sources)
    config = node_of(slicer(), workers, board=board_of(tmp_path, "in", board, bits=16, pace="50 kHz"))
    if sources > 4:
        config["devices"]["board"]["driver"]["rate"] = "max"
    report = run_node(tmp_path, config, expect=0).report
    assert slices(tmp_path) == model(1000, board)
    assert report["balanced"] and report["devices"]["stage"]["combined"] == len(board)


def test_readouts_with_other_rates_and_offsets_share_one_axis(tmp_path):
    def vita(picoseconds):
        return struct.pack("<8xQQ", *divmod(picoseconds, 10**12))

    start = 1_700_000_000 * 10**9 - 20000
    left = [(start + 25 * n - 250, frame(start // 25 + n)) for n in range(2000)]
    right = [(start + 31 * n, vita((start + 31 * n) * 1000 + 999)) for n in range(2000)]
    time = {"coarse": {"offset": 8, "size": 4}, "fine": {"offset": 16, "size": 8}, "factor": 10**12,
            "rate": 10**12}
    config = node_of(slicer(offsets={"left": "-250 ns"}), left=board_of(tmp_path, "l", left, rate=40e6),
                     right=board_of(tmp_path, "r", right, time=time))
    run_node(tmp_path, config, expect=0)
    assert slices(tmp_path) == model(1000, left, right)


def test_readouts_that_start_on_either_side_of_the_wrap_agree(tmp_path):
    left, right = LiveBoard(bits=16), LiveBoard(bits=16)
    with Node(tmp_path, node_of(slicer(), left=left.config, right=right.config)) as node:
        right.send(node, frame(5), frame(65535), frame(7))
        left.send(node, frame(65530), frame(6))
        node.stop().expect(0)
    assert [(index, [row[0] for row in rows]) for index, rows in slices(tmp_path)] == [
        (-1, [-6, -1]), (0, [5, 6, 7])]


def test_a_slice_goes_out_when_every_source_has_passed_it(tmp_path):
    left, right = LiveBoard(), LiveBoard()
    with Node(tmp_path, node_of(slicer(), left=left.config, right=right.config)) as node:
        assert left.send(node, frame(1), frame(2, source=1), frame(1001), frame(2001))["frames_out"] == 0
        assert right.send(node, frame(3), frame(1003))["frames_out"] == 0
        left.send(node, frame(2002, source=1))
        stage_when(node, frames_out=1, combined=3)
        assert right.send(node, frame(4))["reopened"] == 1
        assert node.stop().expect(0).report["balanced"]
    assert [(piece, [row[0] for row in rows]) for index, piece, rows in pieces(tmp_path) if index == 0] == [
        (0, [1, 2, 3]), (1, [4])]


def test_a_silent_source_costs_one_timeout_and_may_come_back(tmp_path):
    board = [(time, frame(time)) for time in range(0, 300_000, 100)]
    board[1] = (100, frame(100, source=1))
    board[-2] = (299_800, frame(299_800, source=1))
    config = node_of(slicer(timeout="500 ms"), board=board_of(tmp_path, "in", board, pace="2 kHz"))
    report = run_node(tmp_path, config, expect=0).report
    assert slices(tmp_path) == model(1000, board)
    assert report["devices"]["stage"]["timeouts"] == 1


@pytest.mark.parametrize("bits, wild", [(64, 2**60), (32, 2**31), (32, 2**31 - 10**6), (32, 10**6)])
def test_one_wild_timestamp_costs_no_frame(tmp_path, bits, wild):
    board = LiveBoard(bits=bits)
    with Node(tmp_path, node_of(slicer(), board=board.config)) as node:
        for time in (100, 200, 300 + wild, 400, 1100, 1200, 2100):
            board.send(node, frame(time))
        assert node.stop().report["devices"]["stage"]["combined"] == 7
    assert [len(rows) for index, rows in slices(tmp_path) if 0 <= index < 3] == [3, 2, 1]


def test_a_wild_timestamp_that_times_out_closes_no_other_slice(tmp_path):
    board = LiveBoard()
    with Node(tmp_path, node_of(slicer(timeout="200 ms"), board=board.config)) as node:
        board.send(node, frame(100), frame(2**60))
        stage_when(node, frames_out=2)
        board.send(node, frame(1100))
        assert node.stop().report["devices"]["stage"]["combined"] == 3


def test_an_oversize_slice_is_cut_and_counted(tmp_path):
    board = wrapping(2000)
    config = node_of(slicer(10000, max_size=1024), board=board_of(tmp_path, "in", board, bits=16))
    report = run_node(tmp_path, config, expect=0).report
    wanted = model(10000, board)
    assert slices(tmp_path) == wanted
    assert max(len(data) for _, data in recorded(tmp_path)) <= 1024
    oversize = [rows for _, rows in wanted if 32 + len(rows) * (32 + FRAME.size) > 1024]
    assert report["devices"]["stage"]["cut_slices"] == len(oversize) > 0


def test_a_slice_larger_than_the_buffer_loses_nothing(tmp_path):
    board = {"type": "readout", "driver": {"type": "sim", "generate": {"frames": 50000, "size": 1024}}}
    config = node_of(slicer(10**9, max_size="1 MiB", buffer="12 MiB"), board=board)
    config["devices"]["disk"] = {"type": "discard"}
    stage = run_node(tmp_path, config, expect=0).report["devices"]["stage"]
    assert (stage["combined"], stage["cut_slices"]) == (50000, 1)


def test_each_slice_goes_whole_to_one_worker(tmp_path):
    board = wrapping(4000)
    config = node_of(slicer(), board=board_of(tmp_path, "in", board, bits=16, pace="20 kHz"))
    config["devices"]["other"] = {"type": "recorder", "directory": "other"}
    config["links"][0].update(to=["disk", "other"], pattern="push")
    run_node(tmp_path, config, expect=0)
    both = [*pieces(tmp_path), *pieces(tmp_path, "other")]
    assert sorted((index, rows) for index, _, rows in both) == model(1000, board)


def test_kills_change_no_slice(tmp_path):
    board = wrapping(12000)
    # Each slice spans several wraps, so a successor cannot tell its frames' times from the latest.
    config = node_of(slicer(300_000, max_size=4096), True,
                     board=board_of(tmp_path, "in", board, bits=16, pace="4 kHz"))
    with Node(tmp_path, config) as node:
        kill_in_turn(node, ["stage", "a", "stage", "stage"], 1000)
        assert node.wait().expect(0).report["balanced"]
    assert slices(tmp_path) == model(300_000, board)


@pytest.mark.parametrize("stage, time, message", [
    (slicer(), None, "the format of 'board' has none"),
    (slicer(offsets={"baord": "1 ns"}), ..., "did you mean 'board'?"),
    (slicer(offsets=["1 ns"]), ..., "must be a map"),
    (slicer(buffer="1 MiB"), ..., "too small"),
])
def test_a_mistake_is_refused(tmp_path, stage, time, message):
    board = LiveBoard().config
    if time is None:
        del board["format"]["time"]
    assert message in weir("check", write_config(tmp_path, node_of(stage, board=board)), expect=2).stderr


def test_a_share_of_a_push_link_is_refused(tmp_path):
    board = {"type": "readout", "driver": {"type": "sim", "generate": {"frames": 10, "size": 256}}}
    config = {"devices": {"board": board, "stage": slicer(), "disk": {"type": "discard"}},
              "links": [{"from": "board", "to": ["stage", "disk"], "pattern": "push"},
                        {"from": "stage", "to": "disk"}]}
    assert "must see them all" in weir("check", write_config(tmp_path, config), expect=2).stderr


def test_slices_are_not_replayed_as_the_boards_frames(tmp_path):
    board = {"type": "readout", "driver": {"type": "sim", "generate": {"frames": 10, "size": 256}}}
    config = node_of(slicer(), board=board)
    run_node(tmp_path, config, expect=0)
    flags = "--replay", tmp_path / "data", "--output", tmp_path / "out"
    assert "what stage 'stage' made" in weir("run", write_config(tmp_path, config), *flags, expect=2).stderr
