"""What the supervisor does about each kind of faulty device. `weir-faulty` has the device types for it."""

import os
import resource
import signal
import subprocess
import uuid
from pathlib import Path

import pytest

from disks import disks_fixture  # noqa: F401
from nodes import board, chain, descriptors, diamond, stored
from support import BIN_DIR, WEIR, Node, run_node, wait_until, weir, write_config

FAULTY = BIN_DIR / "weir-faulty"


def fragile(**options):
    return {"type": "fragile", **options}


def run_faulty(folder, config, *arguments, expect):
    return run_node(folder, config, *arguments, expect=expect, program=FAULTY)


def sequences(path, size=256):
    raw = subprocess.check_output([FAULTY, "export", path, "--to", "raw", "-o", "-"])
    return [int.from_bytes(raw[at + 16:at + 24], "little") for at in range(0, len(raw), size)]


@pytest.mark.parametrize("how", [pytest.param("crash", marks=pytest.mark.quick), "throw", "hang"])
def test_a_poison_frame_is_dead_lettered_and_the_run_goes_on(tmp_path, how):
    config = chain(board(frames=5000), stage=fragile(how=how, at=[1234]))
    config["supervision"] = {"heartbeat": "500 ms" if how == "hang" else "1 min"}
    result = run_faulty(tmp_path, config, expect=1)
    relay = result.report["devices"]["relay"]
    assert result.report["complete"] and result.report["balanced"]
    assert (relay["dead_lettered"], relay["frames_out"], stored(result.report)) == (1, 4999, 4999)
    assert relay["restarts"] >= 4 and "relay: 1 dead_lettered" in result.stdout
    run = tmp_path / "data/run-000001"
    assert sequences(run) == [number for number in range(5000) if number != 1234]
    assert sequences(run / "dead-letter") == [1234]
    assert weir("inspect", run / "dead-letter", "--json", expect=0).json()["frames"] == 1

    again = run_node(tmp_path, chain(board(), {"type": "discard"}, {"type": "verify"}),
                     "--replay", run / "dead-letter", expect=0).report
    assert (stored(again), again["devices"]["relay"]["corrupt"]) == (1, 0)


@pytest.mark.parametrize("why", ["state directory", "read-only configuration"])
def test_a_service_without_a_recorder_keeps_dead_letters_where_it_can_write(tmp_path, disks, why):
    etc, state = disks.make("etc", "size=1m"), tmp_path / "state"
    config = write_config(etc, chain(board(frames=50), {"type": "discard"}, fragile(how="throw", at=[7])))
    disks.change(etc, "ro")
    state.mkdir()
    told = {"env": {**os.environ, "STATE_DIRECTORY": str(state)}}
    place = told if why == "state directory" else {"cwd": state}
    report = run_node(tmp_path, config, expect=1, program=FAULTY, **place).report
    assert (stored(report), sequences(state / "dead-letter")) == (49, [7])


def test_workers_share_what_they_learn_of_poison_frames(tmp_path):
    poison = [10, 11, 12, 13, 3000]
    config = diamond(board(frames=5000), fragile(at=poison))
    config["supervision"] = {"dead_letter_directory": "bad frames"}
    report = run_faulty(tmp_path, config, "--fail-on", "none", expect=0).report
    assert sum(report["devices"][name]["dead_lettered"] for name in "ab") == len(poison)
    assert sequences(tmp_path / "bad frames") == poison and stored(report) == 5000 - len(poison)


def test_one_crash_condemns_no_frame(tmp_path):
    config = chain(board(frames=5000), stage=fragile(at=[9], once="once"))
    report = run_faulty(tmp_path, config, expect=0).report
    assert (report["devices"]["relay"]["restarts"], stored(report)) == (1, 5000)


def test_a_stage_that_fails_on_everything_ends_the_run_with_every_frame_counted(tmp_path):
    config = {**chain(board("1 MB/s"), stage=fragile()), "supervision": {"dead_letters": 2}}
    result = run_faulty(tmp_path, config, expect=1)
    relay = result.report["devices"]["relay"]
    assert relay["state"] == "failed" and "more than 2 frames" in relay["trouble"]
    assert result.report["balanced"] and not result.report["complete"]
    assert relay["dropped"]["receiver_gone"] + relay["dead_lettered"] == stored(result.report, "board")


def test_a_device_that_cannot_start_is_not_tried_again(tmp_path):
    result = run_faulty(tmp_path, chain(board(), stage={"type": "stillborn"}), expect=1)
    assert "relay: it cannot be made" in result.stderr
    assert (result.report["devices"]["relay"]["restarts"], stored(result.report, "board")) == (0, 0)


def test_the_other_worker_takes_over_when_one_has_used_up_its_restarts(tmp_path):
    with Node(tmp_path, {**diamond(board("5 MB/s")), "supervision": {"restarts": 0}}) as node:
        node.wait_for(stored)
        os.kill(node.pid_of("a"), signal.SIGKILL)
        failed = node.wait_for(lambda status: status["devices"]["a"]["state"] == "failed")
        node.wait_for(lambda status: stored(status) > stored(failed, "board") + 1000)
        report = node.stop().expect(1).report
    assert report["balanced"] and stored(report) == stored(report, "board")


def test_a_stopped_device_is_replaced_and_blames_no_frame(tmp_path):
    with Node(tmp_path, {**chain(board("5 MB/s")), "supervision": {"heartbeat": "1 s"}}) as node:
        node.wait_for(stored)
        os.kill(node.pid_of("relay"), signal.SIGSTOP)
        node.wait_for_log("relay: it stood stopped for 1 s")
        report = node.stop().expect(0).report
    assert stored(report) == stored(report, "board")


def test_a_slot_stays_pinned_until_the_holder_below_a_dead_stage_is_gone(tmp_path):
    config = {**chain(board("5 MB/s")), "supervision": {"heartbeat": "1 s"}}
    config["devices"]["board"]["pool"] = {"size": "1 MiB"}
    config["devices"]["disk"] = {"type": "verify"}
    with Node(tmp_path, config) as node:
        node.wait_for(stored)
        os.kill(node.pid_of("disk"), signal.SIGSTOP)
        node.wait_for(lambda status: status["devices"]["board"]["pool"]["free_slots"] == 0)
        os.kill(node.pid_of("relay"), signal.SIGKILL)
        node.wait_for_log("disk: it stood stopped")
        report = node.stop().expect(0).report
    assert stored(report) == stored(report, "board") and report["devices"]["disk"]["corrupt"] == 0


@pytest.mark.quick
@pytest.mark.parametrize("when_full", ["block", "drop_newest"])
def test_a_receiver_that_writes_garbage_into_its_rings_is_cut_off(tmp_path, when_full):
    config = {**chain(board("5 MB/s", frames=10000)), "supervision": {"heartbeat": "10 min"}}
    config["devices"]["vandal"] = fragile(how="scribble", once="once")
    config["links"].append({"from": "board", "to": "vandal", "when_full": when_full})
    result = run_faulty(tmp_path, config, expect=0)
    assert "vandal: it was cut off by 'board'" in result.stderr
    assert {name: each["restarts"] for name, each in result.report["devices"].items()} == {
        "board": 0, "relay": 0, "disk": 0, "vandal": 1}
    assert sequences(tmp_path / "data") == list(range(10000))


def test_a_frame_that_is_lost_on_purpose_unbalances_the_ledger(tmp_path):
    result = run_faulty(tmp_path, chain(board(frames=100), {"type": "leaky"}), expect=1)
    assert result.report["complete"] and result.report["balanced"] is False
    assert "'disk': 100 frames were delivered to it, but it holds 99" in result.stdout


@pytest.mark.parametrize("stopped", [None, "relay"])
def test_after_a_killed_supervisor_the_devices_drain_and_exit(tmp_path, stopped):
    with Node(tmp_path, chain(board("5 MB/s"))) as node:
        acquired = stored(node.wait_for(stored), "board")
        if stopped:
            os.kill(node.pid_of(stopped), signal.SIGSTOP)
        node.send_signal(signal.SIGKILL)
        wait_until(lambda: not node.processes(), what="the devices to exit")
    summary = weir("inspect", tmp_path / "data", "--json", expect=0).json()
    assert summary["complete"] and summary["frames"] >= acquired and summary["not_recorded"] == 0


def test_the_devices_drain_through_the_signals_of_systemds_watchdog(tmp_path):
    def no_core_file():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGQUIT, signal.SIG_DFL)

    with Node(tmp_path, chain(board("5 MB/s")), preexec_fn=no_core_file) as node:
        acquired = stored(node.wait_for(stored), "board")
        os.killpg(node.pid, signal.SIGQUIT)
        os.killpg(node.pid, signal.SIGTERM)
        wait_until(lambda: not node.processes(), what="the devices to exit")
    assert not list((tmp_path / "data").rglob("*.part"))
    assert weir("inspect", tmp_path / "data", "--json").json()["frames"] >= acquired


def test_a_hung_device_does_not_outlive_its_supervisor(tmp_path):
    config = chain(board("5 MB/s"), stage=fragile(how="hang", at=[5000], once="hung"))
    config["supervision"] = {"heartbeat": "10 min", "drain": "1 s"}
    with Node(tmp_path, config, program=FAULTY) as node:
        wait_until((tmp_path / "hung").exists)
        node.send_signal(signal.SIGKILL)
        wait_until(lambda: not node.processes(), what="the devices to exit")
    assert weir("inspect", tmp_path / "data", "--json").json()["frames"] > 0


def test_another_user_finds_nothing_to_attach_to(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can act as another user")
    name = uuid.uuid4().hex
    with Node(tmp_path, {"name": name, **chain(board("1 kHz"))}) as node:
        node.wait_for(stored)
        rows = map(str.split, Path("/proc/net/unix").read_text().splitlines())
        named = {f"socket:[{row[6]}]" for row in rows if len(row) > 7 and row[7] != f"@weir/0/{name}"}
        for pid in node.processes():
            assert not named & set(descriptors(pid))
        pool = next(path for path in Path(f"/proc/{node.pid_of('board')}/fd").iterdir()
                    if "weir-pool" in os.readlink(path))
        reader = subprocess.run(["head", "-c1", pool], user=65534, group=65534, capture_output=True,
                                text=True, env={"PATH": os.environ["PATH"], "LC_ALL": "C"})
        assert reader.returncode != 0 and "Permission denied" in reader.stderr
        # The program is passed as a descriptor, since that user may not reach the build folder.
        with open(WEIR, "rb") as program:
            asked = weir("ctl", "status", "--socket", f"@weir/0/{name}", user=65534, group=65534, cwd="/",
                         program=f"/proc/self/fd/{program.fileno()}", pass_fds=[program.fileno()], expect=1)
        assert "only from its own user and root" in asked.stderr
        node.stop().expect(0)
