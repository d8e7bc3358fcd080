"""A recording alone tells the quality and the losses of its run, the same to every reader."""

import os
import signal
import socket
import struct

import pytest

from analysis import VERSION_1, generated, replayed, verdict_of
from nodes import board, stored
from plain_reader import PlainRecording, crc32c
from support import Node, run_node, wait_until, weir

pytestmark = pytest.mark.unsanitized

DISK = {"type": "recorder", "directory": "data"}
COUNTED = {"byte_order": "little", "header": 8, "length": "datagram", "sequence": {"offset": 0, "size": 8}}


def line(source, **devices):
    devices = {"board": source, **devices}
    names = list(devices)
    return {"devices": devices, "links": [{"from": one, "to": other} for one, other in zip(names, names[1:])]}


def counts(found):
    return {(loss.get("node"), loss["device"], loss["kind"]): loss["count"] for loss in found["losses"]}


def agreed(folder, report):
    """The report's quality and losses, which the recording must give too."""
    (folder / "data" / "run-000001" / "report.json").unlink()
    found = verdict_of(folder, folder / "data")
    assert (found["quality"], found["losses"]) == (report["quality"], report["losses"])
    return found["quality"], {loss["kind"]: loss["count"] for loss in found["losses"]}


class UdpBoard:
    def __init__(self, **driver):
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.bind(("127.0.0.1", 0))
            self.target = probe.getsockname()
        self.readout = {"type": "readout", "format": COUNTED,
                        "driver": {"type": "udp", "listen": f"127.0.0.1:{self.target[1]}", **driver}}

    def send(self, numbers, size=64):
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for number in numbers:
                sender.sendto(struct.pack("<Q", number).ljust(size, b"x"), self.target)


def running(node):
    return node.wait_for(lambda status: status["state"] == "running")


@pytest.mark.parametrize("faults, stage, quality, losses", [
    ({}, {"type": "relay"}, "good", {}),
    ({}, {"type": "filter", "prescale": 4}, "good", {"filtered": 750}),
    ({"drop": {"at": [5, 998]}}, {"type": "relay"}, "degraded", {"missing": 2}),
    ({"corrupt": {"at": [5, 6, 999]}}, {"type": "verify"}, "degraded", {"corrupt": 3}),
])
def test_the_recording_agrees_with_the_report(tmp_path, faults, stage, quality, losses):
    config = line(generated(1000, sources=1, faults=faults), stage=stage, disk=DISK)
    assert agreed(tmp_path, run_node(tmp_path, config, expect=0).report) == (quality, losses)


def test_a_loss_on_another_branch_is_in_the_recording(tmp_path):
    config = line(generated(10), disk=DISK)
    config["devices"] |= {"slow": generated(50, rate="100 Hz", faults={"corrupt": {"at": [49]}}),
                          "check": {"type": "verify"}}
    config["links"].append({"from": "slow", "to": "check"})
    assert agreed(tmp_path, run_node(tmp_path, config, expect=0).report) == ("degraded", {"corrupt": 1})


def test_a_recorder_whose_board_ends_early_closes_its_frames_and_still_gets_the_verdict(tmp_path):
    config = line(generated(10), disk=DISK)
    config["devices"] |= {"endless": board("100 Hz"), "sink": {"type": "discard"}}
    config["links"].append({"from": "endless", "to": "sink"})
    with Node(tmp_path, config) as node:
        first, = wait_until(lambda: list(tmp_path.rglob("*.weir")))
        assert len(PlainRecording(first).frames) == 10
        assert agreed(tmp_path, node.stop().expect(0).report) == ("good", {})


def test_kernel_drops_that_no_frame_follows_are_in_the_recording(tmp_path):
    udp = UdpBoard(buffer="64 KiB")
    with Node(tmp_path, line(udp.readout, disk=DISK)) as node:
        readout = running(node)["devices"]["board"]["pid"]
        os.kill(readout, signal.SIGSTOP)
        udp.send(range(2000))
        os.kill(readout, signal.SIGCONT)
        report = node.stop().expect(1).report
    assert agreed(tmp_path, report) == ("failed", {"kernel_drops": 2000 - stored(report)})


def test_a_full_pool_is_in_the_recording(tmp_path):
    udp = UdpBoard()
    with Node(tmp_path, line(udp.readout | {"pool": {"size": "2 MiB"}}, disk=DISK)) as node:
        recorder = running(node)["devices"]["disk"]["pid"]
        os.kill(recorder, signal.SIGSTOP)
        for first in range(0, 60, 20):
            udp.send(range(first, first + 20), size=60000)
            node.wait_for(lambda status: sum(each["frames"] for each in status["sources"]) == first + 20)
        os.kill(recorder, signal.SIGCONT)
        report = node.stop().expect(1).report
    assert agreed(tmp_path, report) == ("failed", {"pool_full": 60 - stored(report)})


def test_a_pause_is_in_the_recording_and_leaves_it_good(tmp_path):
    udp, name = UdpBoard(), f"paused-{os.getpid()}"
    with Node(tmp_path, line(udp.readout, disk=DISK) | {"name": name}) as node:
        running(node)
        udp.send(range(10))
        node.wait_for(lambda status: stored(status) == 10)
        weir("ctl", "pause", "--node", name, expect=0)
        udp.send(range(10, 30))
        node.wait_for(lambda status: status["devices"]["board"].get("paused_frames") == 20)
        weir("ctl", "resume", "--node", name, expect=0)
        udp.send(range(30, 40))
        assert agreed(tmp_path, node.stop().expect(0).report) == ("good", {"paused_frames": 20})
    recording = tmp_path / "data"
    for folder in tmp_path / "replay", tmp_path / "replay of the replay":
        config = line(replayed(recording, udp.readout["format"]), disk=DISK)
        report = run_node(folder, config, expect=0).report
        assert (report["quality"], report["losses"], stored(report)) == ("good", [], 20)
        recording = folder / "data"


def test_a_run_that_failed_without_a_loss_says_why(tmp_path):
    (tmp_path / "cut.weir").write_bytes(VERSION_1.read_bytes()[:-1])
    report = run_node(tmp_path, line(replayed(tmp_path / "cut.weir", "raw"), disk=DISK), expect=1).report
    assert agreed(tmp_path, report)[0] == "failed"
    assert verdict_of(tmp_path, tmp_path / "data")["errors"] == [f"node 'test', run 1: {report['errors'][0]}"]


def test_a_killed_recorder_still_stores_the_verdict(tmp_path):
    config = line(board("1 kHz") | {"format": "sim"}, disk=DISK)
    config["devices"]["board"]["driver"]["faults"] = {"drop": {"at": [3]}}
    with Node(tmp_path, config) as node:
        os.kill(node.wait_for(stored)["devices"]["disk"]["pid"], signal.SIGKILL)
        node.wait_for(lambda status: status["devices"]["disk"]["restarts"] == 1)
        assert agreed(tmp_path, node.stop().expect(0).report) == ("degraded", {"missing": 1})


def test_a_run_whose_supervisor_died_is_not_good(tmp_path):
    with Node(tmp_path, line(board("1 kHz"), disk=DISK)) as node:
        node.wait_for(stored)
        node.send_signal(signal.SIGKILL)
        wait_until(lambda: not node.processes())
    found = verdict_of(tmp_path, tmp_path / "data")
    assert (found["complete"], found["quality"]) == (True, "failed")
    assert "the supervisor died" in "".join(found["errors"])


def test_losses_add_up_over_runs_and_a_file_alone_has_those_so_far(tmp_path):
    config = line(generated(2000, size=200, faults={"drop": {"at": [1500]}}),
                  disk=DISK | {"rotate": {"size": "64 KiB"}})
    for _ in range(2):
        run_node(tmp_path, config, expect=0)
    assert counts(verdict_of(tmp_path, tmp_path / "data")) == {(None, "board", "missing"): 2}
    files = sorted((tmp_path / "data" / "run-000001").glob("*.weir"))
    assert counts(verdict_of(tmp_path, files[-1])) == {(None, "board", "missing"): 1}


@pytest.fixture(name="address")
def address_fixture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("q")
    return lambda name="a": f"ipc://{folder}/{name}"


def sending(name, config, address):
    last = list(config["devices"])[-1]
    return {**config, "name": name, "links": [*config["links"], {"from": last, "to": address}]}


def store(address):
    return {"name": "store", "devices": {"disk": DISK}, "links": [{"from": address, "to": "disk"}]}


def test_a_store_records_the_losses_of_the_nodes_before_it(tmp_path, address):
    udp = UdpBoard(buffer="64 KiB")
    middle = {"name": "middle", "devices": {"thin": {"type": "filter", "prescale": 2}},
              "links": [{"from": address("a"), "to": "thin"}, {"from": "thin", "to": address("b")}]}
    with (Node(tmp_path, store(address("b"))) as far, Node(tmp_path / "middle", middle) as between,
          Node(tmp_path / "front", sending("front", line(udp.readout), address("a"))) as near):
        readout = running(near)["devices"]["board"]["pid"]
        os.kill(readout, signal.SIGSTOP)
        udp.send(range(2000))
        os.kill(readout, signal.SIGCONT)
        kept = stored(near.stop().expect(1).report, "board")
        between.wait().expect(0)
        far.wait().expect(0)
    found = verdict_of(tmp_path, tmp_path / "data")
    assert (found["quality"], found["errors"]) == ("failed", [])
    assert counts(found) == {("front", "board", "kernel_drops"): 2000 - kept,
                             ("middle", "thin", "filtered"): kept - found["frames"]}


def test_a_store_behind_a_healthy_sender_is_good(tmp_path, address):
    with Node(tmp_path, store(address())) as far:
        run_node(tmp_path / "front", sending("front", line(generated(100)), address()), expect=0)
        assert agreed(tmp_path, far.wait().expect(0).report) == ("good", {})


def test_a_store_that_stops_before_its_sender_is_not_good(tmp_path, address):
    with Node(tmp_path, store(address())) as far:
        with Node(tmp_path / "front", sending("front", line(board("1 kHz")), address())):
            far.wait_for(stored)
            far.stop()
    found = verdict_of(tmp_path, tmp_path / "data")
    assert found["quality"] != "good"
    assert "node 'front', run 1: it had not ended when the recording was closed" in found["errors"]


def with_totals(**changes):
    """The first sample of version 1, with other totals in its notes."""
    names = ["frames", "bytes", "malformed", "skipped_bytes", "pool_full", "too_large", "interruptions",
             "ended"]
    content = bytearray(VERSION_1.read_bytes())
    for kind, offset, size, _ in PlainRecording(VERSION_1).chunks:
        for name, value in changes.items() if kind == 3 else []:
            struct.pack_into("<Q", content, offset + 64 + 8 * names.index(name), value)
            struct.pack_into("<I", content, offset + 56, crc32c(content[offset + 64:offset + size]))
            struct.pack_into("<I", content, offset + 60, crc32c(content[offset:offset + 60]))
    return content


@pytest.mark.parametrize("changes, quality, errors", [
    ({}, "degraded", 0),
    ({"pool_full": 7, "too_large": 1}, "failed", 0),
    ({"malformed": 3, "skipped_bytes": 9, "interruptions": 2}, "degraded", 0),
    ({"malformed": 60}, "failed", 1),
    ({"ended": 0}, "degraded", 1),
])
def test_a_recording_without_assessments_is_judged_by_its_notes(tmp_path, changes, quality, errors):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "old.weir").write_bytes(with_totals(**changes))
    found = verdict_of(tmp_path, tmp_path / "old")
    assert (found["quality"], len(found["errors"])) == (quality, errors)
    expected = {"missing": 2, **{kind: count for kind, count in changes.items() if count}}
    assert {loss["kind"]: loss["count"] for loss in found["losses"]} == expected


def test_an_unfinished_or_damaged_recording_has_failed(tmp_path):
    run_node(tmp_path, line(generated(100), disk=DISK), expect=0)
    path, = (tmp_path / "data").rglob("*.weir")
    content = path.read_bytes()
    frames = next(offset for kind, offset, _, _ in PlainRecording(path).chunks if kind == 1) + 100
    for spoiled in (content[:-64], content[:frames] + bytes([content[frames] ^ 1]) + content[frames + 1:]):
        path.write_bytes(spoiled)
        assert verdict_of(tmp_path, path, expect=1)["quality"] == "failed"
