"""The stage `trigger`, against a model that knows every frame's true time, and `weir ctl`."""

import os
import random
import socket
import struct
import uuid

import pytest

from support import Node, run_node, weir, write_config
from timed import LiveBoard, file_board, frame, kill_in_turn, node_of, recorded, stage_when


def trigger(before=500, after=300, **keys):
    return {"type": "trigger", "before": f"{before} ns", "after": f"{after} ns", "timeout": "10 min", **keys}


def flagged(count, sources=4):
    """(time, flag, bytes) from a 16-bit clock that wraps often, with frames a little out of time order."""
    dice = random.Random(2)
    board = []
    for serial in range(count):
        time, flag = 65000 + 100 * serial + dice.randrange(400), int(dice.random() < 0.03)
        board.append((time, flag, frame(time, serial % sources, flag, serial, bits=16)))
    return board


def model(board, triggers, before=500, after=300):
    return [(number, data) for number, (time, _, data) in enumerate(board)
            if any(moment - before <= time <= moment + after for moment in triggers)]


def flagged_node(folder, board, workers, pace):
    return node_of(trigger(when={"flag": 1}), workers,
                   board=file_board(folder / "in", [data for *_, data in board], pace, bits=16))


def expect_windows(folder, board, report):
    triggers = [time for time, flag, _ in board if flag]
    wanted = model(board, triggers)
    assert recorded(folder) == wanted
    stage = report["devices"]["stage"]
    assert (stage["triggers"], stage["frames_out"]) == (len(triggers), len(wanted))
    assert stage["filtered"] == len(board) - len(wanted) and report["balanced"]


@pytest.mark.parametrize("sources, workers", [(4, True), (1000, False)])
def test_a_condition_releases_each_frame_of_its_windows_once(tmp_path, sources, workers):
    board = flagged(6000, sources)
    report = run_node(tmp_path, flagged_node(tmp_path, board, workers, "50 kHz"), expect=0).report
    expect_windows(tmp_path, board, report)


def test_kills_change_no_window(tmp_path):
    board = flagged(9000)
    with Node(tmp_path, flagged_node(tmp_path, board, True, "3 kHz")) as node:
        kill_in_turn(node, ["stage", "b", "stage", "stage"], 700)
        expect_windows(tmp_path, board, node.wait().expect(0).report)


def with_channel(stage, board, channel):
    config = node_of(stage, board=board.config)
    config["devices"]["channel"] = channel.config
    config["links"].append({"from": "channel", "to": "stage.trigger"})
    return config


def test_a_channel_may_be_late_or_early_and_has_its_own_clock(tmp_path):
    board, channel = LiveBoard(bits=16), LiveBoard(bits=16, rate=1e9)
    times = range(64000, 69000, 100)
    with Node(tmp_path, with_channel(trigger(offsets={"channel": "-1 us"}), board, channel)) as node:
        board.send(node, *(frame(time, bits=16) for time in times[:30]))
        channel.send(node, frame(66400, bits=16), frame(69000, bits=16))
        board.send(node, *(frame(time, bits=16) for time in times[30:]))
        report = node.stop().expect(0).report
    assert recorded(tmp_path) == model([(time, 0, frame(time, bits=16)) for time in times], [65400, 68000])
    assert report["devices"]["stage"]["triggers"] == 2 and report["balanced"]


def test_only_frames_older_than_before_go_at_the_timeout(tmp_path):
    board = LiveBoard()
    with Node(tmp_path, node_of(trigger(timeout="50 ms", when={"flag": 1}), board=board.config)) as node:
        board.send(node, frame(0), frame(2**60), frame(600), frame(1000), frame(1000))
        stage_when(node, filtered=2)
        board.send(node, frame(1100, flag=1))
        node.stop().expect(0)
    assert [number for number, _ in recorded(tmp_path)] == [2, 3, 4, 5]


def test_a_format_without_time_goes_by_arrival(tmp_path):
    board = LiveBoard()
    del board.config["format"]["time"]
    with Node(tmp_path, node_of(trigger(3600 * 10**9, 0, when={"flag": 1}), board=board.config)) as node:
        for data in (frame(2**63), frame(0, flag=1), frame(0)):
            board.send(node, data)
        node.stop().expect(0)
    assert [number for number, _ in recorded(tmp_path)] == [0, 1]


@pytest.mark.parametrize("before, evicts", [(10**9, True), (10**5, False)])
def test_a_full_buffer_evicts_only_what_before_should_have_kept(tmp_path, before, evicts):
    board = {"type": "readout", "driver": {"type": "sim", "generate": {"frames": 50000, "size": 1024}}}
    report = run_node(tmp_path, node_of(trigger(before, buffer="12 MiB"), board=board)).report
    stage = report["devices"]["stage"]
    assert (stage["evicted"] > 0, stage["evicted"] + stage["filtered"]) == (evicts, 50000)
    assert report["balanced"] and report["complete"]


def test_behind_a_slicer_it_passes_the_slices_that_a_window_touches(tmp_path):
    board, channel = LiveBoard(), LiveBoard()
    config = with_channel(trigger(500, 300), board, channel)
    config["devices"]["cut"] = {"type": "slicer", "width": "1 us", "timeout": "10 min"}
    config["links"][1]["to"] = "cut"
    config["links"].append({"from": "cut", "to": "stage"})
    with Node(tmp_path, config) as node:
        channel.send(node, frame(4400))
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for time in range(0, 8000, 250):
                sender.sendto(frame(time), board.address)
        node.wait_for(lambda status: status["devices"]["cut"]["frames_in"] == 32)
        node.stop().expect(0)
    assert [struct.unpack_from("<q", data, 8)[0] for _, data in recorded(tmp_path)] == [3, 4]


def test_behind_an_assembler_it_passes_whole_images(tmp_path):
    packets = [frame(60000 + 1000 * key, part, key, bits=16) for key in range(100) for part in range(2)]
    board = file_board(tmp_path / "in", packets, bits=16)
    config = node_of(trigger(2000, 1000, when={"key": [5, 70]}), board=board)
    config["devices"]["join"] = {"type": "assembler", "key": "flag", "index": "source", "parts": 2,
                                 "payload": {"offset": 8}}
    config["links"][1]["to"] = "join"
    config["links"].append({"from": "join", "to": "stage"})
    run_node(tmp_path, config, expect=0)
    keys = [struct.unpack_from("<Q", data, 8)[0] for _, data in recorded(tmp_path)]
    assert keys == [3, 4, 5, 6, 68, 69, 70, 71]


@pytest.mark.parametrize("stage, message", [
    (trigger(when={"flga": 1}), "has no field 'flga' (did you mean 'flag'?)"),
    (trigger(when={"flag": {"min": 2, "max": 1}}), "'when.flag' has a 'min' of 2"),
])
def test_a_mistake_is_refused(tmp_path, stage, message):
    path = write_config(tmp_path, node_of(stage, board=LiveBoard().config))
    assert message in weir("check", path, expect=2).stderr


def named_node(board):
    return {"name": uuid.uuid4().hex, **node_of(trigger(), board=board.config)}


def test_a_command_triggers_at_the_newest_time(tmp_path):
    board = LiveBoard()
    config = named_node(board)
    where = ["--node", config["name"]]
    with Node(tmp_path, config) as node:
        board.send(node, *map(frame, range(0, 1001, 200)))
        assert weir("ctl", "trigger", *where, expect=0).stdout == "triggered stage\n"
        stage_when(node, triggers=1)
        board.send(node, frame(1200), frame(1400))
        assert "did you mean 'stage'" in weir("ctl", "trigger", "stag", *where, expect=2).stderr
        assert "is running" in weir("ctl", "status", *where, expect=0).stdout
        assert weir("ctl", "status", "--json", *where, expect=0).json()["devices"]["stage"]["triggers"] == 1
        node.stop().expect(0)
    assert [number for number, _ in recorded(tmp_path)] == [3, 4, 5, 6]
    assert "no running node" in weir("ctl", "status", *where, expect=1).stderr


def test_a_second_node_of_the_same_name_warns_and_runs(tmp_path):
    board = LiveBoard()
    config = named_node(board)
    with Node(tmp_path / "first", config) as node:
        board.send(node, frame(0))
        other = node_of(trigger(), board=file_board(tmp_path / "in", [frame(0)]))
        second = run_node(tmp_path / "second", {**other, "name": config["name"]}, expect=0)
        assert "'weir ctl' will not reach this node" in second.stderr
        weir("ctl", "status", "--node", config["name"], expect=0)


def test_a_socket_file_is_replaced_after_a_kill_and_removed_at_the_end(tmp_path):
    board = LiveBoard()
    config = {**named_node(board), "control": {"socket": "s"}}
    for _ in range(2):
        with Node(tmp_path, config) as node:
            board.send(node, frame(0))
            weir("ctl", "status", "--socket", "s", cwd=tmp_path, expect=0)
        assert (tmp_path / "s").is_socket()
    with Node(tmp_path, config) as node:
        board.send(node, frame(0))
        node.stop().expect(0)
    assert not (tmp_path / "s").exists()


def test_clients_that_are_silent_or_wrong_hold_nothing_up(tmp_path):
    board = LiveBoard()
    config = named_node(board)
    with Node(tmp_path, config) as node:
        board.send(node, frame(0))
        clients = [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(40)]
        for client in clients:
            client.connect(f"\0weir/{os.geteuid()}/{config['name']}")
        clients[-1].send(b"{")
        assert b"error" in clients[-1].recv(4096)
        weir("ctl", "status", "--node", config["name"], expect=0)
        node.stop().expect(0)
        for client in clients:
            client.close()


def test_one_sender_may_feed_both_inputs(tmp_path):
    board = {"type": "readout", "driver": {"type": "sim", "generate": {"frames": 1000, "size": 256}}}
    config = node_of(trigger(), board=board)
    config["links"].append({"from": "board", "to": "stage.trigger"})
    stage = run_node(tmp_path, config, expect=0).report["devices"]["stage"]
    assert (stage["triggers"], stage["frames_out"]) == (1000, 1000)
