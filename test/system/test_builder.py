"""The stage `builder` within one node, against a model that knows every frame's time."""

import random
from collections import defaultdict

import pytest

from events import events
from support import Node, run_node, weir, write_config
from timed import DISK, LiveBoard, file_board, frame, kill_in_turn, stage_when

WIDTH = 1000


def two_slicers(left, right, slicer=(), **keys):
    slicer = {"type": "slicer", "width": f"{WIDTH} ns", "timeout": "10 min", **dict(slicer)}
    stage = {"type": "builder", "sources": 2, "timeout": "10 min", **keys}
    links = [("left", "a"), ("right", "b"), (["a", "b"], "stage"), ("stage", "disk")]
    devices = {"left": left, "right": right, "a": slicer, "b": {**slicer}, "stage": stage, "disk": DISK}
    return {"devices": devices,
            "links": [{"from": start, "to": end} for start, end in links]}


def boards_and_model(folder, pace="max"):
    """Two boards that each leave some slices empty, and the frames of each event."""
    dice, boards, model = random.Random(1), [], defaultdict(list)
    for flag in range(2):
        times = sorted(dice.sample(range(2000 * WIDTH), 6000)) + [2000 * WIDTH]
        boards.append(file_board(folder / f"in{flag}", [frame(time, flag=flag) for time in times], pace))
        for time in times:
            model[time // WIDTH].append(frame(time, flag=flag))
    return boards, [(index, sorted(frames)) for index, frames in sorted(model.items())]


def joined(folder):
    found, piece = [], 0
    for event in events(folder):
        assert (event.piece, event.missing) == (piece, 0)
        assert {part.node for part in event.slices} == {"test"}
        if piece == 0:
            found.append((event.index, []))
        found[-1][1].extend(data for part in event.slices for data in part.frames)
        piece = piece + 1 if event.more else 0
    return [(index, sorted(frames)) for index, frames in found]


@pytest.mark.parametrize("sizes", [{}, {"max_size": 200}])
def test_events_match_the_model_whole_or_in_pieces(tmp_path, sizes):
    boards, model = boards_and_model(tmp_path)
    report = run_node(tmp_path, two_slicers(*boards, sizes, **sizes), expect=0).report
    assert report["balanced"] and joined(tmp_path) == model
    counters = report["devices"]["stage"]
    assert (counters["built"], counters["incomplete"]) == (len(model), 0)
    weir("inspect", tmp_path / "data", expect=0)


def test_kills_change_no_event(tmp_path):
    boards, model = boards_and_model(tmp_path, "5 kHz")
    with Node(tmp_path, two_slicers(*boards, max_size=300), "--hold") as node:
        kill_in_turn(node, ["stage"], 500)
        node.wait_for_log("holding until")
        assert node.stop().expect(0).report["balanced"]
    assert joined(tmp_path) == model


def test_a_silent_source_makes_an_event_incomplete_and_its_slice_late(tmp_path):
    left, right = LiveBoard(), LiveBoard()
    config = two_slicers(left.config, right.config, {"timeout": "10 ms"}, timeout="20 ms")
    with Node(tmp_path, config) as node:
        left.send(node, frame(5))
        stage_when(node, frames_out=1)
        right.send(node, frame(6))
        stage = node.stop().report["devices"]["stage"]
    assert (stage["incomplete"], stage["dropped"]["late"]) == (1, 1)
    assert [(event.index, event.missing, len(event.slices)) for event in events(tmp_path)] == [(0, 1, 1)]


def test_unequal_widths_and_frames_that_are_no_slices_are_refused(tmp_path):
    config = two_slicers(LiveBoard().config, LiveBoard().config)
    config["devices"]["b"]["width"] = "2 us"
    assert "2000 ns, not 1000 ns" in weir("check", write_config(tmp_path, config), expect=2).stderr
    config["devices"]["b"] = {"type": "relay"}
    assert "put a slicer in between" in weir("check", write_config(tmp_path, config), expect=2).stderr


def test_too_few_sources_are_named_as_the_cause_of_late_slices(tmp_path):
    left, right = LiveBoard(), LiveBoard()
    config = two_slicers(left.config, right.config, {"timeout": "10 ms"}, sources=1, timeout="20 ms")
    with Node(tmp_path, config) as node:
        left.send(node, frame(5))
        stage_when(node, frames_out=1)
        right.send(node, frame(6))
        node.wait_for(lambda status: "2 sources where 'sources' is 1" in str(status["devices"]["stage"]))


def test_boards_that_end_at_different_times_leave_no_event_incomplete(tmp_path):
    boards = [file_board(tmp_path / f"in{count}", [frame(n * WIDTH) for n in range(count)])
              for count in (5, 9)]
    assert run_node(tmp_path, two_slicers(*boards), expect=0).report["quality"] == "good"
    assert [(len(event.slices), event.missing) for event in events(tmp_path)] == [(2, 0)] * 5 + [(1, 0)] * 4
