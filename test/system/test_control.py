"""`weir run --idle`, `weir ctl`, and the same calls from Python."""

import json
import os
import re
import signal
import socket
import struct
import subprocess
import sys
import uuid

import numpy
import pytest

from idle_nodes import DISK, UDP, Board, IdleNode, between, recording
from nodes import board, stored
from support import ROOT, WEIR, Node, weir, write_config

sys.path.insert(0, str(ROOT / "python"))
import weir as package  # noqa: E402


@pytest.mark.quick
def test_runs_get_numbers_comments_and_tags_and_what_comes_between_them_enters_none(tmp_path):
    with IdleNode(tmp_path, recording(UDP, tags="hall A")) as node:
        live = Board(node)
        assert node.get("/readyz")[0] == 200 and "idle, with no run yet" in node.ctl("status").stdout
        live.send(7)
        node.wait_for(lambda status: between(status) == 7)
        comment = "kühl <b>\n2nd line"
        started = node.ctl("start", "--run", 41, "--comment", comment, "--tag", "a=1")
        assert "run 41 is running" in started.stdout
        assert "run 41 is running: stop it first" in node.ctl("start", expect=1).stderr
        live.send(100)
        first = node.ctl("stop", "--json").json()
        live.send(5)
        node.ctl("start", "--frames", 10)
        live.send(13)
        second = node.ctl("wait", "--json").json()
        node.wait_for(lambda status: between(status) == 15)
        assert node.metrics().total("weir_frames_between_runs_total") == 15
        assert "has been taken" in node.ctl("start", "--run", 41, expect=2).stderr
        assert "--frames" in node.ctl("start", "--frames", "many", expect=2).stderr
        node.stop().expect(0)
    assert [(each["run"], each["balanced"], each["sources"][0]["first_sequence"], stored(each), each["tags"])
            for each in (first, second)] == [(41, True, 7, 100, ["hall A", "a=1"]),
                                             (42, True, 112, 10, ["hall A"])]
    run = tmp_path / "data" / "run-000041"
    assert json.loads((run / "report.json").read_text())["comment"] == comment
    assert weir("inspect", run, "--json", expect=0).json()["comment"] == comment
    assert "Tags: hall A, a=1" in weir("inspect", run, expect=0).stdout
    stream = package.open(run).stream()
    assert (stream.comment, stream.tags) == (comment, ["hall A", "a=1"])


def test_counters_count_from_the_start_of_the_node_and_reports_from_the_start_of_the_run(tmp_path):
    with IdleNode(tmp_path, recording(UDP)) as node:
        live, control = Board(node), package.Node(node.name)
        for earlier in (0, 10, 20):
            control.start()
            for name in "weir_frames_total", "weir_device_frames_out_total", "weir_frames_acquired_total":
                assert not earlier or node.metrics().total(name, device="board") == earlier
            live.send(10)
            assert stored(control.stop()) == 10
            assert node.metrics().total("weir_frames_delivered_total") == earlier + 10
            assert node.metrics().total("weir_frame_latency_seconds_count") == earlier + 10


def test_a_pause_leaves_a_live_boards_frames_out_without_calling_them_missing(tmp_path):
    with IdleNode(tmp_path, recording(UDP)) as node:
        live = Board(node)
        assert "the node is idle" in node.ctl("pause", expect=1).stderr
        node.ctl("start")
        live.send(10)
        node.wait_for(lambda status: stored(status) == 10)
        assert "is paused" in node.ctl("pause").stdout
        live.send(20)
        node.wait_for(lambda status: status["devices"]["board"].get("paused_frames") == 20)
        assert "board: 20 paused_frames" in node.ctl("status").stdout
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.sendto(b"malformed", live.address)
        node.wait_for(lambda status: status["devices"]["board"]["paused_frames"] == 21)
        node.ctl("resume")
        live.send(10)
        report = node.ctl("stop", "--json").json()
    assert report["balanced"] and stored(report) == 20 and report["sources"][0]["missing"] == 0
    assert report["quality"] == "good"


def test_frames_of_a_pause_are_not_missing_after_the_readout_is_killed_in_it(tmp_path):
    with IdleNode(tmp_path, recording(UDP)) as node:
        live = Board(node)
        node.ctl("start")
        live.send(10)
        node.wait_for(lambda status: stored(status) == 10)
        node.ctl("pause")
        live.send(20)
        node.wait_for(lambda status: status["devices"]["board"].get("paused_frames") == 20)
        os.kill(node.pid_of("board"), signal.SIGKILL)
        live.send(5)
        node.wait_for(lambda status: status["devices"]["board"].get("paused_frames") == 25)
        node.ctl("resume")
        live.send(10)
        report = node.ctl("stop", "--json").json()
    assert stored(report) == 20 and report["sources"][0]["missing"] == 0
    assert {loss["kind"]: loss["count"] for loss in report["losses"]} == {"paused_frames": 25}


def test_a_pause_holds_a_board_that_can_wait_also_across_a_kill(tmp_path):
    config = recording(board("2 kHz"), name=uuid.uuid4().hex)
    with Node(tmp_path, config) as node:
        control = package.Node(config["name"])
        node.wait_for(stored)
        held = stored(control.pause(), "board")
        os.kill(node.pid_of("board"), signal.SIGKILL)
        node.wait_for(lambda status: stored(status) == held and status["devices"]["board"]["restarts"] == 1
                      and status["devices"]["board"]["state"] == "running")
        assert stored(control.pause(), "board") == held
        control.resume()
        node.wait_for(lambda status: stored(status) > held)
        with pytest.raises(package.Error, match="without --idle"):
            control.start()
        report = control.stop()
        assert report["complete"] and report["sources"][0]["missing"] == 0
        node.wait().expect(0)


def test_a_reload_counts_from_the_next_run_and_one_that_fails_changes_nothing(tmp_path):
    with IdleNode(tmp_path, recording(board(frames=10))) as node:
        text = node.config.read_text()

        def run():
            node.ctl("start")
            return stored(node.ctl("wait", "--json").json())

        node.config.write_text(text.replace("frames: 10", "frams: 20"))
        assert re.search(r"yaml:\d+:\d+: unknown key 'frams'", node.ctl("reload", expect=2).stderr)
        node.config.write_text(text.replace("frames: 10", "frames: 20").replace(node.name, "other"))
        assert "'name' changes only" in node.ctl("reload", expect=2).stderr
        assert run() == 10
        node.config.write_text(text.replace("frames: 10", "frames: 20"))
        node.ctl("reload")
        assert run() == 20


def test_a_run_that_cannot_start_or_that_fails_is_told_and_the_node_stays(tmp_path):
    source = {**UDP, "driver": {"type": "chardev", "path": "absent"}}
    with IdleNode(tmp_path, recording(source)) as node:
        assert "absent" in node.wait_for(lambda status: status["devices"]["board"]["trouble"])["devices"][
            "board"]["trouble"]
        assert "run 1 did not start: board:" in node.ctl("start", expect=1).stderr
        (tmp_path / "absent").write_bytes(struct.pack("<I60xI60x", 0, 5))
        text = node.config.read_text().replace("chardev", "sim").replace("path:", "replay:")
        node.config.write_text(text + "fail_on: missing\n")
        node.ctl("reload")
        node.ctl("start")
        assert "failed: board: 4 missing" in node.ctl("wait", expect=1).stdout
        node.stop().expect(0)


@pytest.mark.parametrize("caller", ["command", "python"])
def test_a_list_has_one_number_and_its_sinks_start_first_and_stop_last(tmp_path, tmp_path_factory, caller):
    address = f"ipc://{tmp_path_factory.mktemp('c')}/s"
    (tmp_path / "store" / "data" / "run-000006").mkdir(parents=True)
    weir("keygen", tmp_path / "store", tmp_path / "shift", tmp_path / "stranger", expect=0)
    remote = {"listen": "127.0.0.1:0", "curve": {"key": "../store.key_secret", "allow": "../shift.key"}}
    with IdleNode(tmp_path / "front", {"devices": {"board": board("5 kHz")},
                                       "links": [{"from": "board", "to": address}]}) as front, \
            IdleNode(tmp_path / "store", {"devices": {"disk": DISK}, "control": remote,
                                          "links": [{"from": address, "to": "disk"}]}) as store:
        there = store.wait_for_log(r"taking commands on (\S+)")[1]
        listed = tmp_path / "hall.yaml"
        listed.write_text(f"key: shift.key_secret\nnodes:\n- '{front.name}'\n"
                          f"- {{node: '{there}', server: store.key}}")
        both = package.Nodes([front.name, package.Node(there, key=tmp_path / "shift.key_secret",
                                                       server=tmp_path / "store.key")])

        def call(action):
            if caller == "python":
                return getattr(both, action)()
            return weir("ctl", action, "--nodes", listed, "--json", expect=0).json()

        started = call("start")
        store.wait_for(stored)
        ended = call("stop")
        assert [report["run"] for report in started + ended] == 4 * [7]
        assert started[1]["started"] <= started[0]["started"]
        assert stored(ended[0], "board") == stored(ended[1]) and not ended[0]["failures"]

        refused = weir("ctl", "start", "--node", there, "--key", tmp_path / "stranger.key_secret",
                       "--server", tmp_path / "store.key", expect=1)
        assert "does not allow ours" in refused.stderr
        lame = weir("ctl", "start", "--node", f"{store.name},absent", expect=1)
        assert "absent: no running node" in lame.stderr and store.status()["state"] == "idle"


@pytest.fixture
def hall(tmp_path, tmp_path_factory):
    """Two nodes with boards, and one that records both."""
    address = f"ipc://{tmp_path_factory.mktemp('c')}/s"
    front = {"devices": {"board": board()}, "links": [{"from": "board", "to": address}]}
    with IdleNode(tmp_path / "a", dict(front)) as a, IdleNode(tmp_path / "b", dict(front)) as b, \
            IdleNode(tmp_path / "store", {"devices": {"disk": DISK},
                                          "links": [{"from": address, "to": "disk"}]}) as store:
        yield a, b, store


def ctl_all(nodes, *arguments, expect=0):
    return weir("ctl", *arguments, "--node", ",".join(node.name for node in nodes), expect=expect)


def test_a_held_receiver_outlasts_a_sender_that_ends_before_the_next_starts(hall):
    a, b, store = (package.Node(node.name) for node in hall)
    store._ask(action="start", hold=True)
    for front in a, b:
        front.start(frames=5)
        front.wait()
    store._ask(action="release")
    assert stored(store.wait()) == 10


@pytest.mark.parametrize("caller", ["ctl", "python"])
def test_a_short_run_of_a_list_has_the_frames_of_every_board(hall, caller):
    if caller == "python":
        package.Nodes(node.name for node in hall).start(frames=numpy.int64(5), duration=numpy.float32(60))
    else:
        ctl_all([*hall, hall[0]], "start", "--frames", 5)
    assert stored(ctl_all(hall, "wait", "--json").json()[2]) == 10


def test_a_mistake_changes_no_node_of_a_list(tmp_path, hall):
    assert "--frames" in ctl_all(hall, "start", "--frames", "abc", expect=2).stderr
    assert not list(tmp_path.glob("store/data/run-*"))
    with open(next(tmp_path.glob("b/*.yaml")), "a") as config:
        config.write("\nbad: 1\n")
    results = ctl_all(hall, "reload", "--json", expect=2).json()
    assert [result["node"] for result in results if result["error"]] == [node.name for node in hall]
    with pytest.raises(package.Error):
        package.Nodes(node.name for node in hall).reload()
    assert not any("reloaded" in node.stderr for node in hall)


def test_limits_are_refused_for_a_board_that_also_receives(tmp_path, tmp_path_factory):
    address = f"ipc://{tmp_path_factory.mktemp('c')}/s"
    mixed = recording(board("1 kHz"))
    mixed["links"].append({"from": address, "to": "disk"})
    with IdleNode(tmp_path / "a", {"devices": {"board": board()},
                                   "links": [{"from": "board", "to": address}]}) as front, \
            IdleNode(tmp_path / "b", mixed) as both:
        assert "also receives" in ctl_all([front, both], "start", "--frames", 5, expect=2).stderr
        with pytest.raises(package.Error, match="also receives"):
            package.Nodes([front.name, both.name]).start(duration=1)


def test_watch_goes_on_past_nodes_that_are_down_or_hang(hall):
    a, b, _ = hall
    polled = weir("watch", "/*/state", "--once", "--node", f"absent,{a.name}", expect=1).stdout
    assert "/absent/state unreachable" in polled and f"/{a.name}/state idle" in polled
    os.kill(b.pid, signal.SIGSTOP)
    with subprocess.Popen([WEIR, "watch", "/*/state", "--node", f"{b.name},{a.name}"], text=True,
                          stdout=subprocess.PIPE) as watcher:
        try:
            assert f"/{a.name}/state idle" in watcher.stdout.readline()
            assert f"/{b.name}/state unreachable" in watcher.stdout.readline()
            os.kill(b.pid, signal.SIGCONT)
            assert f"/{b.name}/state idle" in watcher.stdout.readline()
        finally:
            os.kill(b.pid, signal.SIGCONT)
            watcher.terminate()


def test_the_highest_run_number_has_no_successor(tmp_path):
    with IdleNode(tmp_path, recording(board(frames=1))) as node:
        node.ctl("start", "--run", 2**32 - 1)
        node.ctl("wait")
        assert "no number is higher" in node.ctl("start", expect=2).stderr
        node.ctl("start", "--run", 5)


def test_members_of_the_control_group_may_start_a_run(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("acting as another user needs root")
    with IdleNode(tmp_path, recording(board(frames=1), control={"group": "daemon"})) as node, \
            open(WEIR, "rb") as program:
        def start_as(*groups):
            return weir("ctl", "start", "--node", node.name, user=65534, group=65534, extra_groups=groups,
                        cwd="/", program=f"/proc/self/fd/{program.fileno()}", pass_fds=[program.fileno()])

        assert "control.group" in start_as().expect(1).stderr
        start_as("daemon").expect(0)


def test_systemd_hears_that_the_node_is_ready_alive_and_stopping(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        name = uuid.uuid4().hex
        manager.bind("\0" + name)
        manager.settimeout(60)

        def hear(word):
            while word not in manager.recv(4096).split():
                pass

        environment = {**os.environ, "NOTIFY_SOCKET": "@" + name, "WATCHDOG_USEC": "300000"}
        with Node(tmp_path, recording(board(), name=name), "--idle", env=environment) as node:
            hear(b"READY=1")
            hear(b"WATCHDOG=1")
            node.send_signal(signal.SIGTERM)
            hear(b"STOPPING=1")
            node.wait().expect(0)


@pytest.mark.parametrize("control, complaint", [
    ({"listen": "0.0.0.0:9411"}, "needs both 'listen' and 'curve'"), ({"group": "no such"}, "has no group")])
def test_control_that_cannot_work_is_refused(tmp_path, control, complaint):
    path = write_config(tmp_path, recording(board(), control=control))
    assert complaint in weir("check", path, expect=2).stderr
