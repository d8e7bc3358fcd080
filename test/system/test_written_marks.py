"""A frame that went to another node is written there, or a run says that it was not."""

import json
import os
import signal
import struct

import pytest

from events import events
from nodes import board, stored
from peers import peers_fixture  # noqa: F401
from support import Node, run_node, wait_until, weir
from timed import DISK, LiveBoard, file_board, frame, recorded, timed_format
from wire_peer import FRAMES_HEAD, PULL, PUSH, WirePeer, frames_head

UPLINK = "stage.out.0"
WIDTH = 1000
# Such a node waits less long for a receiver that has died.
IMPATIENT = {"supervision": {"drain": "3 s"}}


@pytest.fixture(name="address")
def address_fixture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("n")
    return lambda name="a": f"ipc://{folder}/{name}"


def chain(name, devices, *path, first=(), last=(), **top):
    """`first` and `last` are further keys of the first and the last link."""
    links = [{"from": start, "to": end} for start, end in zip(path, path[1:])]
    links[0].update(first)
    links[-1].update(last)
    return {"name": name, "devices": devices, "links": links, **top}


def store(address, **link):
    return chain("store", {"disk": DISK}, address, "disk", first=link)


def builder(address, **top):
    """Without the second sender, it holds what it gets for longer than any test runs."""
    stage = {"type": "builder", "sources": 2, "timeout": "10 min"}
    return chain("builder", {"stage": stage, "disk": DISK}, address, "stage", "disk", first={"senders": 2},
                 **top)


def slicing(name, source, address, last=(), **top):
    stage = {"type": "slicer", "width": f"{WIDTH} ns", "timeout": "10 ms"}
    return chain(name, {"board": source, "stage": stage}, "board", "stage", address, last=last, **top)


def slices(folder, name, address, count=10, **keys):
    """A node that sends `count` slices and ends."""
    source = file_board(folder / f"{name}.in", [frame(index * WIDTH) for index in range(count)])
    return slicing(name, source, address, **keys)


def losses(report):
    return {loss["kind"]: loss["count"] for loss in report["losses"]}


def wait_for_unwritten(node, count, uplink=UPLINK):
    node.wait_for(lambda status: status["devices"][uplink].get("awaiting_write") == count)


def kill(node):
    """Ends all its processes, so that none of them drains."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in node.processes():
            os.kill(pid, number)
    wait_until(lambda: not node.processes())


def kill_device(node, device):
    pid = node.pid_of(device)
    os.kill(pid, signal.SIGKILL)
    node.wait_for(lambda status: status["devices"][device]["pid"] not in (None, pid)
                  and status["devices"][device]["state"] in ("running", "draining"))


@pytest.mark.parametrize("stage, last", [
    ({"type": "trigger", "before": "1 s", "after": "1 s", "when": {"flag": 0}}, {}),
    ({"type": "relay"}, {"when_full": "drop_newest"})], ids=["holding", "lossy"])
def test_a_store_keeps_all_that_two_equal_nodes_pass_on(tmp_path, address, stage, last):
    """One worker gets the odd frames and one the even, so the floor of each would hide the other's frames."""
    source = file_board(tmp_path / "in", [frame(number, source=number % 2) for number in range(200)])

    def worker(name):
        return chain("worker", {"stage": stage}, address(name), "stage", address(),
                     first={"format": timed_format()}, last=last)

    sender = chain("sender", {"board": source}, "board", [address("even"), address("odd")],
                   last={"pattern": "push", "route_by": "source", "reroute_after": "10 min"})
    with Node(tmp_path, store(address(), senders=2)) as far, \
            Node(tmp_path / "even", worker("even")) as even, Node(tmp_path / "odd", worker("odd")) as odd:
        far.wait_for_log(r"(?s)has joined.*has joined")
        run_node(tmp_path / "from", sender, expect=0)
        reports = [node.wait().expect(0).report for node in (even, odd, far)]
    assert [report["quality"] for report in reports] == ["good"] * 3
    assert [number for number, _ in recorded(tmp_path)] == list(range(200))


@pytest.mark.quick
def test_a_sender_ends_once_its_slices_are_written_though_gateways_and_stages_die(tmp_path, address):
    with Node(tmp_path, builder(address())) as far, \
            Node(tmp_path / "a", slices(tmp_path, "a", address())) as a:
        wait_for_unwritten(a, 10)
        for node, device in [(far, "stage"), (far, "stage.in.0"), (a, UPLINK)]:
            kill_device(node, device)
            wait_for_unwritten(a, 10)
        assert stored(far.status()) == 0
        second = run_node(tmp_path / "b", slices(tmp_path, "b", address()), expect=0)
        reports = [second.report, a.wait().expect(0).report, far.wait().expect(0).report]
    assert [(report["quality"], report["losses"]) for report in reports] == [("good", [])] * 3
    assert [len(event.slices) for event in events(tmp_path)] == [2] * 10


def test_a_sender_does_not_wait_for_the_later_slices_of_one_that_goes_on(tmp_path, address):
    live = LiveBoard()
    with Node(tmp_path, builder(address())) as far, \
            Node(tmp_path / "b", slicing("b", live.config, address())) as b:
        live.send(b, *(frame(index * WIDTH) for index in range(20)))
        wait_for_unwritten(b, 20)
        report = run_node(tmp_path / "a", slices(tmp_path, "a", address()), expect=0).report
        assert report["quality"] == "good" and stored(far.status()) >= 10
        assert b.stop().expect(0).report["quality"] == "good"
        far.wait().expect(0)


def test_a_trigger_lets_go_of_a_sender_that_has_ended(tmp_path, address):
    stage = {"type": "trigger", "before": "10 ms", "timeout": "10 ms", "when": {"flag": 1}}
    config = chain("store", {"stage": stage, "disk": DISK}, address(), "stage", "disk",
                   first={"senders": 2, "format": timed_format()})
    with Node(tmp_path, config) as far:
        for name in "ab":
            source = file_board(tmp_path / name, [frame(0, flag=1), frame(1), frame(2)])
            run_node(tmp_path / "from", chain(name, {"board": source}, "board", address()), expect=0)
        assert far.wait().expect(0).report["devices"]["stage"]["frames_in"] == 6


def test_what_a_dead_builder_held_is_counted_and_what_it_wrote_is_not(tmp_path, address):
    lives = {name: LiveBoard() for name in "ab"}
    with Node(tmp_path, builder(address())) as far, \
            Node(tmp_path / "a", slicing("a", lives["a"].config, address(), **IMPATIENT)) as a, \
            Node(tmp_path / "b", slicing("b", lives["b"].config, address(), **IMPATIENT)) as b:
        for index in range(5):
            lives["a"].send(a, frame(index * WIDTH))
            wait_for_unwritten(a, index + 1)
        lives["b"].send(b, frame(3 * WIDTH))
        wait_for_unwritten(a, 2)
        wait_for_unwritten(b, 1)
        assert stored(far.status()) == 3
        kill(far)
        with Node(tmp_path / "again", builder(address())) as again:
            a.wait_for(lambda status: losses(status) == {"unwritten": 2})
            again.wait_for_log(r"(?s)has joined.*has joined")
            for node in (a, b):
                node.send_signal(signal.SIGINT)
            found = [losses(node.wait().expect(1).report) for node in (a, b)]
            assert found == [{"unwritten": 2}, {"unwritten": 1}]
            again.wait().expect(0)


def test_a_dead_store_that_had_written_all_is_no_loss(tmp_path, address):
    sender = chain("sender", {"board": board("2 kHz")}, "board", [address("a"), address("b")],
                   last={"pattern": "push"})
    with Node(tmp_path / "a", store(address("a"))) as a, Node(tmp_path / "from", sender) as near:
        a.wait_for(lambda status: stored(status) > 100)
        kill(a)
        with Node(tmp_path / "b", store(address("b"))), Node(tmp_path / "a", store(address("a"))):
            near.wait_for_log(r"(?s)(has joined.*){3}")
            report = near.stop().expect(0).report
    assert (report["quality"], report["losses"]) == ("good", [])


def test_the_mark_and_a_loss_come_back_through_a_middle_node(tmp_path, address):
    middle = chain("middle", {"stage": {"type": "relay"}}, address("middle"), "stage", address(), **IMPATIENT)
    with Node(tmp_path, builder(address())) as far, Node(tmp_path / "middle", middle) as between, \
            Node(tmp_path / "a", slices(tmp_path, "a", address("middle"))) as a:
        wait_for_unwritten(a, 10)
        wait_for_unwritten(between, 10)
        kill(far)
        assert losses(a.wait().expect(1).report) == {"failed_receivers": 1}
        assert losses(between.wait().expect(1).report) == {"unwritten": 10}


def test_a_stop_gives_up_on_a_builder_after_the_drain_but_a_lossy_link_never_waits(tmp_path, address):
    with Node(tmp_path, builder(address())) as far:
        lossy = slices(tmp_path, "a", address(), last={"when_full": "drop_oldest"})
        impatient = slices(tmp_path, "b", address("other"), supervision={"drain": "1 s"})
        with Node(tmp_path / "other", builder(address("other"))), Node(tmp_path / "b", impatient) as b:
            assert run_node(tmp_path / "a", lossy, expect=0).report["quality"] == "good"
            wait_for_unwritten(b, 10)
            report = b.stop().expect(1).report
        assert stored(far.status()) == 0
    assert report["complete"] and losses(report) == {"unwritten": 10}


@pytest.mark.unsanitized
def test_the_end_of_a_sender_makes_a_store_sync_that_goes_on(tmp_path, address):
    config = store(address(), senders=2)
    config["devices"] = {"disk": {**DISK, "sync": "1 h"}}
    middle = chain("middle", {"hop": {"type": "relay"}}, address("middle"), "hop", address(),
                   first={"senders": 2})
    trace = tmp_path / "trace"
    launcher = ["strace", "-f", "--seccomp-bpf", "-qq", "-y", "-e", "trace=fsync,fdatasync", "-o", trace]
    with Node(tmp_path, config, launcher=launcher), Node(tmp_path / "middle", middle):
        sender = chain("a", {"board": board(frames=10)}, "board", address("middle"))
        run_node(tmp_path / "from", sender, expect=0)
        assert ".weir.part>" in trace.read_text()


@pytest.mark.parametrize("victim", ["supervisor", "node"])
def test_a_dead_sender_fails_the_receiving_run(tmp_path, address, victim):
    with Node(tmp_path, store(address())) as far, \
            Node(tmp_path / "from", chain("a", {"board": board("1 kHz")}, "board", address())) as near:
        far.wait_for(lambda status: stored(status) > 10)
        if victim == "supervisor":
            near.process.kill()
            result = far.wait()
        else:
            kill(near)
            result = far.stop()
    assert (result.expect(1).report["quality"], losses(result.report)) == ("failed", {"lost_senders": 1})


def test_a_builders_timeout_stands_still_while_its_sender_is_paused(tmp_path, address):
    config = builder(address())
    config["devices"]["stage"]["timeout"] = "1500 ms"
    live = LiveBoard()
    name = f"paused-{os.getpid()}"
    with Node(tmp_path, config) as far, Node(tmp_path / "a", slicing(name, live.config, address())) as a:
        live.send(a, frame(0))
        wait_for_unwritten(a, 1)
        weir("ctl", "pause", "--node", name, expect=0)
        later = far.status()["elapsed_seconds"] + 2
        assert stored(far.wait_for(lambda status: status["elapsed_seconds"] > later)) == 0
        weir("ctl", "resume", "--node", name, expect=0)
        wait_for_unwritten(a, 0)


def test_a_receiver_that_sends_no_marks_is_trusted(tmp_path, address, peers):
    sender = chain("a", {"board": board(frames=100)}, "board", "@" + address())
    with Node(tmp_path, sender) as near:
        peer, kinds, frames = WirePeer(peers, address(), PULL), set(), 0
        for ticket, (_, parts) in enumerate(peer.messages()):
            head = FRAMES_HEAD.unpack(parts[0])
            kinds.add(head[1])
            frames += head[7]
            peer.send(b"A", struct.pack("<QIB", ticket, 1, 0))
        report = near.wait().expect(0).report
    assert (frames, report["quality"], max(kinds)) == (100, "good", 7)


def test_a_sender_that_asks_for_no_marks_gets_none(tmp_path, address, peers):
    texts = [b"peer", b"board", json.dumps(timed_format()).encode()]
    stream = struct.pack("<QQ", 7, 0) + b"".join(struct.pack("<Q", len(each)) + each for each in texts)
    messages = [(frames_head(1, 9), b"peer"), (frames_head(2), stream),
                (frames_head(3, 7, count=2, length=len(frame(0))), frame(0) + frame(1)),
                (frames_head(7, 9), b"")]
    with Node(tmp_path, store(address())) as far:
        peer = WirePeer(peers, address(), PUSH)
        for token, (head, body) in enumerate(messages):
            peer.send(struct.pack("<cQI", b"D", token, 0xffffffff), head, b"", body)
        answers = list(peer.messages())
        assert far.wait().expect(0).report["quality"] == "good"
    assert {head for head, _ in answers} == {b"A"}
    assert sum(count for _, (runs,) in answers for _, count, _ in struct.iter_unpack("<QIB", runs)) == 4
    assert recorded(tmp_path) == [(0, frame(0)), (1, frame(1))]
