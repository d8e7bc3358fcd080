"""Random kills and stops. WEIR_CHAOS_KILLS and WEIR_CHAOS_SEED choose another run than the usual one."""

import os
import random
import signal

import pytest

from nodes import board, chain, descriptors, diamond, export_digest, every_stage, private_kib, stored
from support import Node, run_node, wait_until

KILLS = int(os.environ.get("WEIR_CHAOS_KILLS", 50))
SEED = int(os.environ.get("WEIR_CHAOS_SEED", 1))


def signal_devices(node, names, number):
    """Signals those of the devices that have a process, and returns their ids."""
    devices = node.status()["devices"]
    reached = []
    for pid in filter(None, (devices[name]["pid"] for name in names)):
        try:
            os.kill(pid, number)
            reached.append(pid)
        except ProcessLookupError:
            pass
    return reached


def wait_for_flow(node):
    """Until every device runs, and frames that were acquired after that have completed."""
    status = node.wait_for(lambda now: all(each["state"] == "running" for each in now["devices"].values()))
    return node.wait_for(lambda now: now["devices"]["disk"]["frames_in"] > stored(status, "board"))


def restarts(status):
    return sum(device["restarts"] for device in status["devices"].values())


def havoc(node, victims, kills, dice, recovered=wait_for_flow):
    """Most blows fall while the node is still recovering from the last."""
    goal = restarts(node.status()) + kills
    while restarts(node.status()) < goal:
        stopped = signal_devices(node, dice.sample(victims, dice.choice([0, 0, 1, 2])), signal.SIGSTOP)
        doomed = dice.sample(victims, dice.choice([1, 1, 1, 2, len(victims)]))
        killed = signal_devices(node, doomed, signal.SIGKILL)
        node.wait_for(lambda status: all(each["pid"] not in killed for each in status["devices"].values()))
        for pid in set(stopped) - set(killed):
            os.kill(pid, signal.SIGCONT)
        if dice.random() < 0.3:
            assert recovered(node)["balanced"]


def footprint(node):
    pids = {name: each["pid"] for name, each in wait_for_flow(node)["devices"].items()} | {"": node.pid}
    return {name: (len(descriptors(pid)), private_kib(pid)) for name, pid in pids.items()}


def assert_no_growth(node, before):
    def settled():
        now = footprint(node)
        return all(now[name][0] <= before[name][0] for name in before) and now

    after = wait_until(settled, what=lambda: f"descriptors to fall to {before} from {footprint(node)}")
    if "asan" not in os.environ.get("WEIR_BIN_DIR", ""):
        # A recorder touches its 32 MiB of buffers only as far as a backlog makes it.
        assert all(after[name][1] - before[name][1] < (36 if name == "disk" else 2) * 1024 for name in before)


def assert_every_frame_once(folder, report):
    frames = stored(report, "board")
    assert report["complete"] and report["balanced"]
    assert stored(report) == report["devices"]["disk"]["frames_in"] == frames
    for device in report["devices"].values():
        assert (device["corrupt"], device["dead_lettered"], device["dropped"]) == (0, 0, {})
    pool = report["devices"]["board"]["pool"]
    assert pool["free_slots"] == pool["slots"]
    assert [each["missing"] + each["repeated"] + each["resets"] for each in report["sources"]] == [0, 0, 0]

    # The generator's frames depend on their position alone, so a calm run gives the very bytes.
    config = chain(board(frames=frames, sources=3), stage={"type": "verify"})
    calm = run_node(folder / "calm", config, expect=0)
    assert calm.report["devices"]["relay"]["corrupt"] == 0
    assert export_digest(folder / "data") == export_digest(folder / "calm/data")


def busy_diamond():
    # A small pool goes round many times a second, so a slot that is reused too early shows.
    config = diamond({**board("10 MB/s", sources=3), "pool": {"size": "2 MiB"}})
    config["devices"]["disk"]["rotate"] = {"size": "8 MiB"}
    return config


@pytest.mark.quick
def test_random_kills_and_stops_lose_no_frame(tmp_path):
    config = busy_diamond()
    with Node(tmp_path, config) as node:
        wait_for_flow(node)
        before = footprint(node)
        havoc(node, list(config["devices"]), KILLS, random.Random(SEED))
        assert_no_growth(node, before)
        report = node.stop().expect(0).report
    assert restarts(report) >= KILLS
    assert_every_frame_once(tmp_path, report)


@pytest.mark.parametrize("victims", [["a", "b"], ["board", "disk"]])
def test_the_survivors_of_many_deaths_keep_nothing_of_the_dead(tmp_path, victims):
    with Node(tmp_path, busy_diamond()) as node:
        wait_for_flow(node)
        before = footprint(node)
        havoc(node, victims, KILLS // 3, random.Random(SEED))
        assert_no_growth(node, before)
        report = node.stop().expect(0).report
    assert_every_frame_once(tmp_path, report)


def test_a_readout_that_dies_often_above_a_stuck_receiver_keeps_few_pools(tmp_path):
    config = {**chain({**board("1 MB/s"), "pool": {"size": "2 MiB"}}), "supervision": {"heartbeat": "1 min"}}
    with Node(tmp_path, config) as node:
        wait_for_flow(node)
        signal_devices(node, ["disk"], signal.SIGSTOP)
        node.wait_for(lambda status: stored(status, "board") > stored(status))
        for _ in range(8):
            killed = signal_devices(node, ["board"], signal.SIGKILL)
            node.wait_for(lambda status: status["devices"]["board"]["pid"] not in killed
                          and status["devices"]["board"]["state"] == "running")
        assert sum("weir-pool" in target for target in descriptors(node.pid)) <= 3
        signal_devices(node, ["disk"], signal.SIGCONT)
        wait_for_flow(node)
        report = node.stop().expect(0).report
    assert stored(report) == stored(report, "board")


def test_kills_while_the_node_drains_lose_no_frame(tmp_path):
    config = busy_diamond()
    dice = random.Random(SEED)
    with Node(tmp_path, config, "--hold") as node:
        wait_for_flow(node)
        signal_devices(node, ["disk"], signal.SIGSTOP)
        node.send_signal(signal.SIGINT)
        node.wait_for_log("stopping")
        for name in dice.sample(["board", "a", "b", "relay"], 4) + ["disk", "relay", "board"]:
            signal_devices(node, [name], signal.SIGKILL)
        node.wait_for_log("holding")
        report = node.stop().expect(0).report
    assert_every_frame_once(tmp_path, report)


def test_kills_on_a_lossy_branch_leave_the_ledger_balanced(tmp_path):
    config = busy_diamond()
    config["devices"] |= {"thin": {"type": "filter", "prescale": 7}, "viewer": {"type": "verify"}}
    config["links"] += [{"from": "relay", "to": "thin", "when_full": "drop_oldest"},
                        {"from": "thin", "to": "viewer"}]
    with Node(tmp_path, config) as node:
        wait_for_flow(node)
        havoc(node, ["board", "relay", "thin", "viewer"], KILLS // 2, random.Random(SEED))
        report = node.stop().expect(0).report
    assert stored(report) == stored(report, "board") and report["devices"]["viewer"]["corrupt"] == 0


def wait_for_output(node):
    status = node.wait_for(lambda now: all(each["state"] == "running" for each in now["devices"].values()))
    return node.wait_for(lambda now: stored(now) > stored(status))


@pytest.mark.quick
def test_kills_in_a_chain_of_every_stage_give_each_output_once(tmp_path):
    config = every_stage(board("2 MB/s"))
    with Node(tmp_path, config) as node:
        wait_for_output(node)
        havoc(node, list(config["devices"]), KILLS, random.Random(SEED), wait_for_output)
        report = node.stop().expect(0).report
    calm = run_node(tmp_path / "calm", every_stage(board(frames=stored(report, "board"))), expect=0).report

    def counts(of):
        keys = "frames_in", "frames_out", "filtered", "assembled", "incomplete", "triggers"
        return {(name, key): of["devices"][name].get(key) for key in keys
                for name in ("join", "slices", "window", "squeeze", "disk")}

    assert counts(report) == counts(calm)
    assert stored(report) > 0 and report["devices"]["window"]["filtered"] > 0
    assert export_digest(tmp_path / "data") == export_digest(tmp_path / "calm/data")
