"""A readout that is killed or hangs loses nothing that its socket holds, and stores nothing twice."""

import os
import random
import signal
import socket
import struct

import pytest

from conformance import FRAMED, Bench, make_frames, recording_node
from nodes import stored
from support import Node, weir
from test_chardev import FifoRig
from test_tcp import TcpRig
from test_udp import UdpRig
from tracer import RECVMMSG, Traced

KILLS = int(os.environ.get("WEIR_CHAOS_KILLS", 12))
SEED = int(os.environ.get("WEIR_CHAOS_SEED", 1))
on_both_sockets = pytest.mark.parametrize("rig_type", [UdpRig, TcpRig])


def start(rig, *arguments, latency="1 ms", heartbeat="5 min"):
    config = recording_node(rig, FRAMED)
    config["name"] = f"restarts-{os.getpid()}"
    config["devices"]["board"]["latency"] = latency
    config["supervision"] |= {"heartbeat": heartbeat, "restarts": 1000}
    return Node(rig.folder, config, *arguments)


def control(command):
    weir("ctl", command, "--node", f"restarts-{os.getpid()}", expect=0)


def successor(bench, pid):
    """The id of the next readout, once it is ready."""
    status = bench.wait_for(lambda board: board["pid"] not in (pid, 0, None) and board["state"] == "running")
    return status["devices"]["board"]["pid"]


def kill(bench):
    pid = bench.node.pid_of("board")
    os.kill(pid, signal.SIGKILL)
    successor(bench, pid)


def kill_after_reading(bench, units, instructions=0):
    """The readout dies so many instructions after the kernel has given it the first of the units."""
    pid = bench.node.pid_of("board")
    with Traced(pid) as readout:
        for unit in units:
            bench.rig.transmit(unit)
        readout.run_until(RECVMMSG, lambda messages: messages > 0)
        readout.step(instructions)
    return successor(bench, pid)


def connected(rig, node):
    """The bench, and a first frame that shows that data flows."""
    bench = Bench(rig, node)
    frames = make_frames([0], 100)
    rig.transmit(frames[0])
    return bench, frames


def losses(report):
    return {loss["kind"]: loss["count"] for loss in report["losses"]}


def assert_good(report, frames):
    assert (report["quality"], losses(report), stored(report)) == ("good", {}, len(frames))
    assert (report["sources"][0]["frames"], report["sources"][0]["repeated"]) == (len(frames), 0)


@pytest.mark.unsanitized
@on_both_sockets
def test_no_instruction_after_a_read_is_a_bad_one_to_die_at(tmp_path, rig_type):
    dice = random.Random(SEED)
    rig = rig_type(tmp_path)
    with start(rig) as node:
        bench, frames = connected(rig, node)
        held = b""
        for number in range(KILLS):
            units = make_frames(range(len(frames), len(frames) + dice.randint(2, 8)), dice.choice([60, 3000]))
            frames += units
            if rig_type is TcpRig:
                data = held + b"".join(units)
                units, held = [data[:-5]], data[-5:]
            kill_after_reading(bench, units, int(4000 ** dice.random()) if number else 0)
        if held:
            rig.transmit(held)
        report = bench.finish(frames)
    assert_good(report, frames)
    assert report["devices"]["board"].get("connections", 1) == 1


@pytest.mark.quick
@on_both_sockets
def test_frames_that_wait_for_their_handle_outlive_two_deaths(tmp_path, rig_type):
    rig = rig_type(tmp_path)
    with start(rig, latency="1 h") as node:
        bench, frames = connected(rig, node)
        for longest in (3000, 3000, 3000, 12, 3000):
            frames += make_frames(range(len(frames), len(frames) + 10), longest)
            for frame in frames[-10:]:
                rig.transmit(frame)
        kill(bench)
        kill(bench)
        assert_good(bench.finish(), frames)
        assert bench.exported() == b"".join(frames)


def test_a_frame_that_came_in_parts_to_three_readouts_is_whole(tmp_path):
    rig = TcpRig(tmp_path)
    with start(rig) as node:
        bench, frames = connected(rig, node)
        frames += make_frames([1, 2], 3000)
        kill_after_reading(bench, [frames[1] + frames[2][:7]])
        bench.wait_for_bytes(frames[:2])
        kill(bench)
        kill_after_reading(bench, [frames[2][7:30]])
        rig.transmit(frames[2][30:])
        assert_good(bench.finish(frames), frames)


@on_both_sockets
def test_a_readout_that_hangs_in_the_stop_is_followed_by_one_that_reads(tmp_path, rig_type):
    rig = rig_type(tmp_path)
    with start(rig, heartbeat="1 s") as node:
        bench, frames = connected(rig, node)
        bench.wait_for_bytes(frames)
        os.kill(node.pid_of("board"), signal.SIGSTOP)
        frames += make_frames(range(1, 40), 500)
        for frame in frames[1:]:
            rig.transmit(frame)
        assert_good(bench.finish(), frames)
        assert bench.exported() == b"".join(frames)


@on_both_sockets
def test_deaths_behind_a_stuck_recorder_lose_nothing(tmp_path, rig_type):
    rig = rig_type(tmp_path)
    with start(rig) as node:
        bench, frames = connected(rig, node)
        os.kill(node.pid_of("disk"), signal.SIGSTOP)
        for _ in range(4):
            frames += make_frames(range(len(frames), len(frames) + 10), 500)
            for frame in frames[-10:]:
                rig.transmit(frame)
            kill(bench)
        os.kill(node.pid_of("disk"), signal.SIGCONT)
        assert_good(bench.finish(frames), frames)


def test_with_a_full_pool_each_datagram_is_stored_or_counted_once(tmp_path):
    rig = UdpRig(tmp_path)
    frames = make_frames(range(420), 8972)
    with start(rig) as node:
        bench = Bench(rig, node)
        os.kill(node.pid_of("disk"), signal.SIGSTOP)
        bench.send(frames[:410])
        bench.wait_for(lambda board: board["dropped"]["pool_full"])
        kill_after_reading(bench, frames[410:])
        os.kill(node.pid_of("disk"), signal.SIGCONT)
        report = bench.finish(expect=1)
        assert bench.exported().endswith(b"".join(frames[410:]))
    assert losses(report) == {"pool_full": len(frames) - stored(report)}


def test_a_death_in_a_pause_counts_each_paused_frame_once(tmp_path):
    rig = UdpRig(tmp_path)
    frames = make_frames(range(40), 500)
    with start(rig) as node:
        bench = Bench(rig, node)
        kill_after_reading(bench, frames[:10])
        control("pause")
        kill_after_reading(bench, frames[10:20])
        bench.wait_for(lambda board: board["paused_frames"] == 10)
        kill(bench)
        kill_after_reading(bench, frames[20:30], 500)
        bench.wait_for(lambda board: board["paused_frames"] == 20)
        control("resume")
        for frame in frames[30:]:
            rig.transmit(frame)
        report = bench.finish(frames[:10] + frames[30:])
    assert (report["quality"], losses(report)) == ("good", {"paused_frames": 20})


def test_a_pause_stores_what_had_come_before_it_to_a_hung_readout(tmp_path):
    rig = UdpRig(tmp_path)
    frames = make_frames(range(30), 500)
    with start(rig, heartbeat="1 s") as node:
        bench = Bench(rig, node)
        os.kill(node.pid_of("board"), signal.SIGSTOP)
        for frame in frames:
            rig.transmit(frame)
        control("pause")
        assert_good(bench.finish(frames), frames)


def test_what_the_kernel_drops_around_restarts_is_counted_once(tmp_path):
    rig = UdpRig(tmp_path, buffer="16 KiB")
    frames = make_frames(range(600), 500)
    with start(rig) as node:
        bench = Bench(rig, node)
        for count in (200, 400, 600):
            kill_after_reading(bench, frames[count - 200:count])
            bench.wait_for(lambda board: board["kernel_drops"] + board["frames_in"] == count)
        report = bench.finish(expect=1)
    assert losses(report) == {"kernel_drops": 600 - stored(report)}


@pytest.mark.parametrize("reset", [False, True])
def test_a_connection_that_ends_during_a_restart_gives_all_its_bytes(tmp_path, reset):
    rig = TcpRig(tmp_path)
    rig.driver["reconnect"] = False
    with start(rig) as node:
        bench, frames = connected(rig, node)
        frames += make_frames(range(1, 20), 500)
        with Traced(node.pid_of("board")):
            rig.transmit(b"".join(frames[1:]))
            rig.client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
            rig.hang_up()
        if reset:
            rig.server.accept()[0].close()
        report = node.wait().expect(0).report
        assert bench.exported() == b"".join(frames)
    assert losses(report) == ({"interruptions": 1} if reset else {})


def test_the_node_closes_the_connection_when_the_run_ends(tmp_path):
    rig = TcpRig(tmp_path)
    with start(rig, "--hold") as node:
        bench, frames = connected(rig, node)
        kill(bench)
        bench.wait_for_bytes(frames)
        control("stop")
        rig.client.settimeout(30)
        assert rig.client.recv(1) == b""


def test_a_driver_that_cannot_resume_counts_a_restart_before_the_first_frame(tmp_path):
    rig = FifoRig(tmp_path)
    frames = make_frames(range(5), 500)
    with start(rig) as node:
        bench = Bench(rig, node)
        kill(bench)
        bench.send(frames)
        report = bench.finish(frames)
    assert (report["quality"], losses(report)) == ("degraded", {"interruptions": 1})
