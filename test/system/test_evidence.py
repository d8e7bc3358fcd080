"""What a node makes of the senders' addresses, the arrival times and the order of the frames."""

import os
import signal
import socket
import json
import struct

import pytest

import analysis  # noqa: F401
from nodes import board, chain, pcap
from support import Node, run_node, weir
from timed import LiveBoard, frame, timed_format
from weir import DamageWarning, Error, open as open_recording
from wire import ethernet, ipv4, udp

COUNTED = timed_format(source=None, sequence={"offset": 4, "size": 4})


def replay_of(path, description):
    return chain({"type": "readout", "driver": {"type": "sim", "replay": path}, "format": description})


def capture(path, datagrams):
    """Each datagram is (the last byte of its sender's address, the counters of its frames)."""
    packets = [ethernet(ipv4(udp(b"".join(frame(0, flag=host, serial=serial) for serial in serials)),
                             source=f"10.0.0.{host}")) for host, serials in datagrams]
    records = (struct.pack("<4I", 0, 0, len(packet), len(packet)) + packet for packet in packets)
    path.write_bytes(pcap([]) + b"".join(records))
    return path


def counts(view):
    return [(each["id"].get("address"), each["frames"], each["missing"], each["repeated"], each["resets"])
            for each in view["sources"]]


APART = [("10.0.0.1", 100, 0, 0, 0), ("10.0.0.2", 98, 2, 0, 0)]
SENDERS = {
    "in turn": ([(host, [n]) for n in range(100) for host in (1, 2)
                 if host == 1 or n not in (50, 51)], APART),
    "two frames each": ([(host, [n, n + 1]) for n in range(0, 100, 2) for host in (1, 2)
                         if (host, n) != (2, 50)], APART),
    "one after the other": ([(host, [n]) for host in (1, 2) for n in range(100)
                             if host == 1 or n not in (50, 51)], APART),
    "one counter": ([(1 + n % 2, [n]) for n in range(100)], [(None, 100, 0, 0, 0)]),
}


@pytest.mark.parametrize("name", SENDERS)
def test_boards_without_an_id_are_told_apart_by_address_and_a_replay_agrees(tmp_path, name):
    datagrams, wanted = SENDERS[name]
    played = capture(tmp_path / "in", datagrams)
    for folder in "first", "second", "third":
        assert counts(run_node(tmp_path / folder, replay_of(played, COUNTED), expect=0).report) == wanted
        played = tmp_path / folder / "data"
        assert counts(weir("inspect", played, "--json", expect=0).json()) == wanted
    weir("export", played, "--to", "raw", "--as-sent", "-o", tmp_path / "sent", expect=0)
    assert (tmp_path / "sent").read_bytes() == b"".join(
        frame(0, flag=host, serial=serial) for host, serials in datagrams for serial in serials)


@pytest.mark.parametrize("name", ["two frames each", "one after the other"])
def test_export_and_python_choose_a_board_by_its_address(tmp_path, name):
    datagrams = SENDERS[name][0]
    run_node(tmp_path, replay_of(capture(tmp_path / "in", datagrams), COUNTED), expect=0)
    stream = open_recording(tmp_path / "data").stream()
    export = ("export", tmp_path / "data", "--to", "raw", "-o", tmp_path / "out", "--source")
    for host, source in (1, "address=10.0.0.1"), (2, "flag=2,address=10.0.0.2"):
        sent = b"".join(frame(0, flag=host, serial=serial)
                        for sender, serials in datagrams if sender == host for serial in serials)
        weir(*export, source, expect=0)
        assert (tmp_path / "out").read_bytes() == sent
        assert stream.select(address=f"10.0.0.{host}").array().tobytes() == sent
    assert "no source with the address '10.0.0.3'" in weir(*export, "address=10.0.0.3", expect=2).stderr
    with pytest.raises(Error, match="it has 10.0.0.1, 10.0.0.2"):
        stream.select(address="10.0.0.3")


def test_a_mended_format_and_an_exported_capture_still_tell_the_boards_apart(tmp_path):
    wrong = {**COUNTED, "magic": {"offset": 0, "text": "no"}}
    run_node(tmp_path, replay_of(capture(tmp_path / "in", SENDERS["in turn"][0]), wrong), expect=1)
    assert counts(run_node(tmp_path / "b", replay_of(tmp_path / "data", COUNTED), expect=0).report) == APART
    weir("export", tmp_path / "b" / "data", "--to", "pcap", "--as-sent", "-o", tmp_path / "out", expect=0)
    assert counts(run_node(tmp_path / "c", replay_of(tmp_path / "out", COUNTED), expect=0).report) == APART


def test_one_file_of_boards_that_are_known_by_address_shows_no_false_loss(tmp_path):
    datagrams = [(host, [host * 100_000 + n]) for n in range(1000) for host in (1, 2)]
    config = replay_of(capture(tmp_path / "in", datagrams), COUNTED)
    config["devices"]["board"]["driver"]["rate"] = "20 kHz"
    config["devices"]["disk"]["rotate"] = {"size": "48 KiB"}
    run_node(tmp_path, config, expect=0)
    found = [weir("inspect", path, "--json", expect=0).json() for path in tmp_path.glob("data/*/*.weir")]
    assert len(found) > 2 and not any(each["missing"] for each in found)
    # A file alone does not say who sent its first frames, and the readers do not guess.
    for path in sorted(tmp_path.glob("data/*/*.weir"))[1:3]:
        result = weir("export", path, "--to", "raw", "-o", tmp_path / "out", "--source", "address=10.0.0.2")
        assert result.status == 1 and "do not say who sent them" in result.stderr
        with pytest.warns(DamageWarning, match="do not say who sent them"):
            chosen = open_recording(path).stream().select(address="10.0.0.2").array().tobytes()
        assert chosen == (tmp_path / "out").read_bytes() and set(chosen[2::24]) <= {2}


def test_the_addresses_of_live_boards_outlast_kills_of_their_readout_and_of_its_replay(tmp_path):
    def kill_after(node, frames):
        node.wait_for(lambda status: status["devices"]["board"]["frames_in"] >= frames)
        os.kill(node.pid_of("board"), signal.SIGKILL)

    live = LiveBoard(source=None, sequence={"offset": 4, "size": 4})
    with Node(tmp_path, chain(live.config), "--frames", 600) as node:
        node.wait_for(lambda status: status["state"] == "running")
        for first in range(0, 300, 30):
            for host in 1, 2:
                with socket.socket(type=socket.SOCK_DGRAM) as sender:
                    sender.bind((f"127.0.0.{host}", 0))
                    for serial in range(first, first + 30):
                        sender.sendto(frame(0, flag=host, serial=serial), live.address)
            if first == 90:
                kill_after(node, 240)
            elif first != 270:
                node.wait_for(lambda status: status["devices"]["board"]["frames_in"] == 2 * (first + 30))
        wanted = [(f"127.0.0.{host}", 300, 0, 0, 0) for host in (1, 2)]
        assert counts(node.wait().expect(0).report) == wanted
    config = replay_of(tmp_path / "data", COUNTED)
    config["devices"]["board"]["driver"]["rate"] = "500 Hz"
    with Node(tmp_path / "again", config) as node:
        kill_after(node, 40)
        assert counts(node.wait().expect(0).report) == wanted


@pytest.mark.parametrize("description, told", [("srs", True),
                                               ({"preset": "srs", "time": {"rate": "44.44 MHz"}}, False)])
def test_a_clock_that_disagrees_with_its_rate_is_told_and_is_no_loss(tmp_path, description, told):
    datagrams = [struct.pack(">I3sxI4x", serial, b"VM3", serial * 444_400) for serial in range(1000)]
    (tmp_path / "in").write_bytes(pcap(datagrams, interval=0.01))
    result = run_node(tmp_path, replay_of(tmp_path / "in", description), expect=0)
    assert (result.report["quality"], result.report["losses"]) == ("good", [])
    for text in result.stderr, str(result.report["events"]):
        assert ("ticks at 44.4" in text) == told


def test_a_swap_of_the_first_frame_is_no_reset(tmp_path):
    source = board(frames=100)
    source["driver"]["faults"] = {"swap": {"at": [0]}}
    [counts] = run_node(tmp_path, chain(source), expect=0).report["sources"]
    assert (counts["reordered"], counts["resets"], counts["missing"]) == (1, 0, 0)


def counted(numbers):
    return [frame(0, serial=number) for number in numbers]


def scans():
    return b"".join(struct.pack("<4I48x", 1000 + at // 10, at % 10, 8 | 1 << 29, 1)
                    for at in [*range(30), *range(80, 120)])


@pytest.mark.parametrize("data, description, quality, losses", [
    (pcap(counted(range(9))) + pcap([b"other"] * 200, port=53)[24:], COUNTED, "good", {}),
    (pcap([*counted([0, 1, 4]), b"?", *counted([5, 6])])[:-3], COUNTED, "degraded",
     {"missing": 2, "malformed": 1, "cut_captures": 1}),
    (pcap([b"?"] * 100), COUNTED, "failed", {"malformed": 100, "wrong_format": 1}),
    (scans() + b"?", "vdif", "degraded", {"interruptions": 1, "skipped_bytes": 1}),
], ids=["other traffic", "cut capture", "wrong format", "scans"])
def test_inspect_gives_a_file_the_verdict_of_its_replay(tmp_path, data, description, quality, losses):
    (tmp_path / "in").write_bytes(data)
    status = int(quality == "failed")
    report = run_node(tmp_path, replay_of(tmp_path / "in", description), expect=status).report
    (tmp_path / "format").write_text(json.dumps(description))
    for view in report, weir("inspect", tmp_path / "in", "--json", "--format", tmp_path / "format").json():
        assert view["quality"] == quality
        assert {loss["kind"]: loss["count"] for loss in view["losses"]} == losses


def test_fail_on_repeated_covers_the_frames_that_a_board_sends_twice(tmp_path):
    (tmp_path / "in").write_bytes(pcap(counted([0, 1, 1, 2])))
    config = replay_of(tmp_path / "in", COUNTED) | {"fail_on": ["repeated"]}
    report = run_node(tmp_path, config, expect=1).report
    assert report["failures"] == ["board: 1 repeated (fail_on: repeated)"]
