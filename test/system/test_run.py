"""`weir run`: topologies, how a run ends, and what it leaves behind."""

import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from nodes import board, chain, private_kib, stored
from support import WEIR, Node, run_node, wait_until, weir, write_config


@pytest.mark.quick
def test_push_shares_frames_among_workers_and_fans_them_in_again(tmp_path):
    config = {
        "devices": {"board": board(frames=50000), "a": {"type": "verify"}, "b": {"type": "verify"},
                    "disk": {"type": "recorder", "directory": "data"}},
        "links": [{"from": "board", "to": ["a", "b"], "pattern": "push", "queue": 2},
                  {"from": ["a", "b"], "to": "disk"}],
    }
    report = run_node(tmp_path, config, expect=0).report
    assert stored(report, "a") > 0 and stored(report, "b") > 0
    assert stored(report, "a") + stored(report, "b") == stored(report) == 50000
    assert weir("inspect", tmp_path / "data", "--json", expect=0).json()["frames"] == 50000


def test_pub_pair_and_two_links_each_give_every_frame(tmp_path):
    config = {
        "devices": {"board": board(frames=20000), **{name: {"type": "discard"} for name in "abc"}},
        "links": [{"from": "board", "to": ["a", "b"], "pattern": "pub"},
                  {"from": "board", "to": "c", "pattern": "pair", "queue": 1}],
    }
    report = run_node(tmp_path, config, expect=0).report
    assert [stored(report, name) for name in "abc"] == [20000] * 3


def test_two_branches_into_one_sink_are_not_taken_for_resends(tmp_path):
    config = chain(board(frames=1000))
    config["links"].append({"from": "board", "to": "disk"})
    assert stored(run_node(tmp_path, config, expect=0).report) == 2000
    assert weir("inspect", tmp_path / "data", "--json", expect=0).json()["frames"] == 1000


@pytest.mark.quick
@pytest.mark.parametrize("policy", ["drop_newest", "drop_oldest", "latest"])
def test_a_stopped_lossy_receiver_holds_nothing_back(tmp_path, policy):
    config = chain({**board("50 MB/s"), "pool": {"size": "2 MiB"}}, {"type": "discard"})
    config["devices"]["viewer"] = {"type": "verify"}
    config["links"].append({"from": "relay", "to": "viewer", "when_full": policy, "queue": 4})
    config["supervision"] = {"heartbeat": "10 min"}
    with Node(tmp_path, config) as node:
        node.wait_for(lambda status: stored(status, "viewer") > 0)
        os.kill(node.pid_of("viewer"), signal.SIGSTOP)
        many_pools_on = stored(node.status()) + 40000
        node.wait_for(lambda status: stored(status) > many_pools_on)
        os.kill(node.pid_of("viewer"), signal.SIGCONT)
        report = node.stop().expect(0).report
    viewer = report["devices"]["viewer"]
    assert viewer["dropped"]["queue_full"] > 0 and viewer["corrupt"] == 0
    assert viewer["frames_in"] + sum(viewer["dropped"].values()) == stored(report)


def test_in_a_replay_one_readouts_count_does_not_cut_the_others_off(tmp_path):
    config = {"devices": {"few": board(frames=10), "many": board(frames=500),
                          "disk": {"type": "recorder", "directory": "data"}},
              "links": [{"from": ["few", "many"], "to": "disk"}]}
    run_node(tmp_path, config, expect=0)
    config["stop_after"] = {"frames": 5, "device": "few"}
    devices = run_node(tmp_path, config, "--replay", "data", "--output", "again",
                       "--set", "devices.many.driver.rate=1kHz", expect=0).report["devices"]
    assert (devices["few"]["frames_out"], devices["many"]["frames_out"]) == (5, 500)


def test_stop_after_counts_one_readout_exactly_and_ends_the_others(tmp_path):
    config = chain(board())
    config["devices"]["slow"] = board("100 Hz")
    config["links"].append({"from": "slow", "to": "disk"})
    config["stop_after"] = {"frames": 12345, "device": "board"}
    report = run_node(tmp_path, config, expect=0).report
    assert stored(report, "board") == 12345
    assert stored(report) == 12345 + stored(report, "slow")


def test_a_duration_ends_an_endless_board(tmp_path):
    report = run_node(tmp_path, chain(board("1 kHz")), "--duration", "200 ms", expect=0).report
    assert report["complete"] and report["elapsed_seconds"] >= 0.2


def test_fail_on_decides_the_exit_status(tmp_path):
    config = chain(board(frames=100))
    config["devices"]["board"]["driver"]["faults"] = {"drop": {"at": [50]}}
    run_node(tmp_path, config, expect=0)
    assert "missing" in run_node(tmp_path, config, "--fail-on", "missing", expect=1).stdout


def test_a_run_number_is_never_used_twice(tmp_path):
    config = chain(board(frames=1))
    assert run_node(tmp_path, config, "--run", "7", expect=0).report["run"] == 7
    (tmp_path / "data/run-000007").rename(tmp_path / "archived")
    assert "next free number is 8" in run_node(tmp_path, config, "--run", "7", expect=2).stderr
    report = run_node(tmp_path, config, expect=0).report
    assert report["run"] == 8
    assert json.loads((tmp_path / "data/run-000008/report.json").read_text()) == report


def test_a_report_path_that_cannot_be_written_is_refused_before_the_run(tmp_path):
    path = write_config(tmp_path, chain(board(frames=1)))
    assert "absent/r.json" in weir("run", path, "--report", tmp_path / "absent/r.json", expect=2).stderr
    assert not (tmp_path / "data").exists()
    assert weir("run", path, "--report", "-", expect=0).json()["balanced"]


@pytest.mark.quick
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_group_drains_and_leaves_nothing_behind(tmp_path, number):
    with Node(tmp_path, chain(board("20 MB/s"))) as node:
        node.wait_for(stored)
        for pid in node.processes():
            held = [os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir() if pid != node.pid]
            assert "/dev/shm" not in " ".join(held) + Path(f"/proc/{pid}/maps").read_text()
        os.killpg(node.pid, number)
        result = node.wait().expect(0)
        assert node.processes() == []
    assert result.report["complete"] and "ledger balances" in result.stdout
    assert all(device["restarts"] == 0 for device in result.report["devices"].values())
    summary = weir("inspect", tmp_path / "data", "--json", expect=0).json()
    assert summary["complete"] and summary["frames"] == result.report["devices"]["board"]["frames_in"]
    assert not [path for path in tmp_path.rglob("*") if path.is_socket() or path.suffix == ".part"]


def test_a_second_signal_stops_at_once_and_counts_what_was_in_flight(tmp_path):
    config = {**chain(board("1 MB/s")), "supervision": {"heartbeat": "10 min", "drain": "10 min"}}
    with Node(tmp_path, config) as node:
        node.wait_for(stored)
        os.kill(node.pid_of("disk"), signal.SIGSTOP)
        node.wait_for(lambda status: status["devices"]["board"]["in_flight"] > 2000)
        node.send_signal(signal.SIGINT)
        node.wait_for_log("stopping")
        report = node.stop().expect(1).report
        assert node.processes() == []
    assert not report["complete"] and report["devices"]["board"]["in_flight"] > 2000


def test_a_terminal_that_hangs_up_twice_still_drains_the_node(tmp_path):
    config = {**chain(board("1 MB/s")), "supervision": {"heartbeat": "10 min", "drain": "10 min"}}
    with Node(tmp_path, config) as node:
        node.wait_for(stored)
        disk = node.pid_of("disk")
        os.kill(disk, signal.SIGSTOP)
        node.send_signal(signal.SIGHUP)
        node.wait_for_log("stopping")
        node.send_signal(signal.SIGHUP)
        os.kill(disk, signal.SIGCONT)
        assert node.wait().expect(0).report["complete"]


def test_the_timeout_command_drains_the_node(tmp_path):
    path = write_config(tmp_path, chain(board("1 kHz")))
    for _ in range(10):
        with subprocess.Popen(["timeout", "--preserve-status", "60", WEIR, "run", path], text=True,
                              stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as wrapper:
            assert any("started" in line for line in wrapper.stderr)
            wrapper.send_signal(signal.SIGALRM)
            log = wrapper.stderr.read()
        assert wrapper.returncode == 0, log


def test_two_nodes_run_side_by_side_from_one_file(tmp_path):
    path = write_config(tmp_path, {**chain(board("1 kHz")), "monitoring": {}})
    with Node(tmp_path, path) as one, Node(tmp_path, path) as two:
        assert one.url != two.url
        runs = {node.wait_for(stored)["run"] for node in (one, two)}
        assert runs == {1, 2}
        assert one.stop().status == two.stop().status == 0


def test_progress_shows_on_a_terminal_and_nowhere_else(tmp_path):
    path = write_config(tmp_path, chain(board("1 kHz"), {"type": "discard"}))
    ours, theirs = pty.openpty()
    seen = bytearray()
    with subprocess.Popen([WEIR, "run", path], stdout=subprocess.DEVNULL, stderr=theirs) as process:
        try:
            os.close(theirs)
            wait_until(lambda: seen.extend(os.read(ours, 4096)) or b"frames/s" in seen)
        finally:
            process.terminate()
    os.close(ours)
    assert "\x1b" not in weir("run", path, "--frames", 10, expect=0).stderr


def cpu_seconds(pids):
    return sum(int(path.read_text().split()[0])
               for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


@pytest.mark.unsanitized
def test_an_idle_node_sleeps(tmp_path):
    with Node(tmp_path, chain(board("1 Hz"))) as node:
        node.wait_for(stored)
        devices = [pid for pid in node.processes() if pid != node.pid]
        before = cpu_seconds(devices)
        first = stored(node.status())
        node.wait_for(lambda status: stored(status) >= first + 2)
        # A loop that spun would use a hundred times this. It is time on a core, which load does not stretch.
        assert cpu_seconds(devices) - before < 0.02


@pytest.mark.unsanitized
def test_memory_does_not_grow_with_the_run_even_behind_a_filter(tmp_path):
    config = chain({**board(size=64), "pool": {"size": "8 MiB"}}, {"type": "discard"})
    config["devices"]["relay"] = {"type": "filter", "prescale": 50}
    with Node(tmp_path, config) as node:
        sizes = []
        for frames in (2_000_000, 20_000_000):
            node.wait_for(lambda status: stored(status, "board") > frames)
            sizes.append(sum(private_kib(node.pid_of(name)) for name in config["devices"]))
        node.stop().expect(0)
    assert sizes[1] - sizes[0] < 1024


def test_a_replay_is_not_cut_short_by_the_length_of_data_taking(tmp_path):
    run_node(tmp_path, chain(board(frames=100)), expect=0)
    config = {**chain(board(), {"type": "discard"}), "stop_after": {"duration": "1 ms"}}
    slowly = ["--set", "devices.board.driver.rate=500 Hz"]
    assert stored(run_node(tmp_path, config, "--replay", tmp_path / "data", *slowly, expect=0).report) == 100
