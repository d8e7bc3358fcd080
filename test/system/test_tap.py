"""The `tap` device, and `weir tap`. All traffic stays on loopback."""

import json
import os
import re
import signal
import socket
import struct
import subprocess
import time
from collections import Counter
from contextlib import contextmanager

import pytest
import zmq

from nodes import board, stored
from support import TIMEOUT, WEIR, Node, Result, run_node, wait_until, weir, write_config

CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def tapped(source, **keys):
    return {"devices": {"board": source, "end": {"type": "discard"},
                        "view": {"type": "tap", "address": "tcp://127.0.0.1:0", **keys}},
            "links": [{"from": "board", "to": "end"}, {"from": "board", "to": "view"}]}


def address_of(node):
    return node.wait_for_log(r"publishing on (tcp://\S+)")[1]


@contextmanager
def zmq_socket(kind):
    with zmq.Context() as context, context.socket(kind) as end:
        end.linger = 0
        end.rcvtimeo = TIMEOUT * 1000
        yield end


@contextmanager
def viewer(node):
    with zmq_socket(zmq.SUB) as subscriber:
        subscriber.subscribe("")
        subscriber.connect(address_of(node))
        yield subscriber


@contextmanager
def first_look(*arguments):
    """Yields a function that sends the datagrams to `weir tap udp://` and returns its Result."""
    command = [WEIR, "tap", "udp://127.0.0.1:0", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        def send(datagrams, then=None):
            port = next(match for line in process.stderr if (match := re.search(r"on UDP .*:(\d+)", line)))[1]
            with socket.socket(type=socket.SOCK_DGRAM) as sender:
                for datagram in datagrams:
                    sender.sendto(datagram, ("127.0.0.1", int(port)))
            shown = then(process) if then else ""
            return Result(process.wait(TIMEOUT), shown + process.stdout.read(), process.stderr.read())

        try:
            yield send
        finally:
            process.kill()


def srs(sequence, fec):
    return struct.pack(">I3sBII", sequence, b"VM3", fec << 4, 40, 0) + bytes(12)


@pytest.mark.quick
def test_a_tap_publishes_each_source_in_turn_within_its_rate(tmp_path):
    start = time.monotonic()
    config = tapped(board("100 kHz", sources=5), rate="100 Hz")
    with Node(tmp_path, config) as node, viewer(node) as subscriber:
        messages = [subscriber.recv_multipart() for _ in range(40)]
        report = node.stop().expect(0).report
    assert 40 <= report["devices"]["view"]["published"] <= 1 + 100 * (time.monotonic() - start)
    assert report["balanced"] and stored(report, "end") == stored(report, "board")
    for topic, about, frame in messages:
        about = json.loads(about)
        magic, size, source = struct.unpack_from("<4sII", frame)
        assert (magic, size, topic.decode()) == (b"WEIR", len(frame), f"board/source={source}")
        assert (about["node"], about["device"], about["fields"]["source"]) == ("test", "board", source)
        assert about["format"]["header"] == 32 and len(about["stream"]) == 16 and about["arrival"] > 0
        assert about["number"] % 5 == source
    turns = Counter(topic for topic, _, _ in messages)
    assert len(turns) == 5 and max(turns.values()) <= 12


def test_a_quiet_board_is_seen_beside_a_busy_one(tmp_path):
    config = tapped(board("100 kHz"), rate="50 Hz")
    config["devices"]["quiet"] = board("100 Hz")
    config["links"] += [{"from": "quiet", "to": "end"}, {"from": "quiet", "to": "view"}]
    with Node(tmp_path, config) as node, viewer(node) as subscriber:
        turns = Counter(subscriber.recv_multipart()[0] for _ in range(20))
    assert min(turns[b"quiet/source=0"], turns[b"board/source=0"]) >= 5


def test_a_byte_rate_bounds_the_bytes_and_does_not_delay_the_end(tmp_path):
    result = run_node(tmp_path, tapped(board(frames=50_000), rate="1 B/s"), expect=0)
    view = result.report["devices"]["view"]
    assert (view["published"], view["published_bytes"]) == (1, 256)
    assert result.report["balanced"] and stored(result.report, "end") == 50_000
    assert not any("receiver_gone" in device["dropped"] for device in result.report["devices"].values())
    assert "beyond loopback" not in result.stderr


def test_a_viewer_that_never_reads_holds_nothing_up(tmp_path):
    config = tapped(board("2 kHz", size=65536), rate="1 kHz")
    with Node(tmp_path, config) as node, zmq_socket(zmq.SUB) as stuck:
        stuck.rcvhwm = 1
        stuck.rcvbuf = 4096
        stuck.subscribe("")
        stuck.connect(address_of(node))
        stuck.recv_multipart()
        before = node.status()["devices"]["view"]["published"]
        node.wait_for(lambda status: status["devices"]["view"]["published"] > before + 200)
        assert node.stop().expect(0).report["balanced"]


def test_a_killed_tap_comes_back_on_its_port(tmp_path):
    with Node(tmp_path, tapped(board("10 kHz"), rate="100 Hz")) as node, viewer(node) as subscriber:
        for kills in 1, 2:
            subscriber.recv_multipart()
            os.kill(node.pid_of("view"), signal.SIGKILL)
            status = node.wait_for(lambda status: status["devices"]["view"]["restarts"] == kills)
            wait_until(lambda: json.loads(subscriber.recv_multipart()[1])["number"] > stored(status, "board"))
        report = node.stop().expect(0).report
    assert report["balanced"] and stored(report, "end") == stored(report, "board")


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"tcp://127.0.0.1:{taken.getsockname()[1]}"
        result = run_node(tmp_path, tapped(board("1 kHz"), address=address), expect=1)
    assert f"cannot listen on {address}: address already in use" in result.stderr


def test_check_refuses_a_bad_address_and_a_blocking_link(tmp_path):
    config = tapped(board(), address="udp://127.0.0.1:1")
    assert "tcp://" in weir("check", write_config(tmp_path, config), expect=2).stderr
    config = tapped(board())
    config["links"][1]["when_full"] = "block"
    assert "lossy" in weir("check", write_config(tmp_path, config), expect=2).stderr


@pytest.mark.quick
def test_weir_tap_decodes_and_selects_a_taps_frames(tmp_path):
    with Node(tmp_path, tapped(board("10 kHz", sources=3), rate="200 Hz")) as node:
        flags = ["tap", address_of(node), "--rate", "max", "--count", 3, "--source", "source=2"]
        lines = weir(*flags, "--json", "--device", "board", expect=0).stdout.splitlines()
        text = weir(*flags, expect=0).stdout
        dump = weir(*flags, "--hex", "--bytes", 16, expect=0).stdout
    frames = [json.loads(line) for line in lines]
    assert [(frame["source"], frame["size"]) for frame in frames] == [("source=2", 256)] * 3
    line = r"\S+  board  #\d+  256 bytes  source=2  crc32c=\d+  sequence=\d+  time=\d+\n"
    assert re.fullmatch(3 * line, text) and "hex" not in frames[0]
    assert dump.count("  0000  57 45 49 52 00 01 00 00  02 00 00 00 ") == 3 and dump.count("\n") == 6


def test_a_first_look_dumps_bytes_and_suggests_a_preset():
    with first_look("--rate", "max", "--count", 4) as send:
        result = send([srs(7, 2), srs(8, 2), srs(9, 2), b"\x1b[2J\x9b\x07"]).expect(0)
    assert re.search(r"127\.0\.0\.1:\d+  #0  28 bytes\n  0000  00 00 00 07 56 4d 33 20  00 ", result.stdout)
    assert "|.[2J..|" in result.stdout and not CONTROLS.search(result.stdout)
    assert "datagrams: 4, 90 B, of 6 to 28 bytes" in result.stderr and "--format srs" in result.stderr


def test_a_first_look_with_a_format_decodes_and_marks_what_does_not_fit():
    with first_look("--rate", "max", "--count", 3, "--format", "srs", "--json") as send:
        result = send([srs(7, 2), b"", b"hello"]).expect(0)
    good, empty, bad = map(json.loads, result.stdout.splitlines())
    assert (good["fields"], good["sequence"], good["time"], good["malformed"]) == ({"fec": 2}, 7, 40, False)
    assert (empty["size"], bad["malformed"], bad["hex"]) == (0, True, b"hello".hex())
    assert "malformed: 2" in result.stderr


def test_a_first_look_decodes_rows_with_the_state_of_frames_that_it_does_not_show():
    description = {"byte_order": "little", "header": 1, "length": 2, "state": {"last": {}},
                   "source": {"kind": {"offset": 0, "size": 1}},
                   "layout": [{"i8": "value"}, {"row": ["value", "last"]}, {"set": {"last": "value"}}]}
    with first_look("--count", 1, "--format", json.dumps(description), "--source", "kind=2") as send:
        result = send([b"\x01\x07", b"\x02\xfe"]).expect(0)
    assert "\n  hits: 1 row\n    value=-2  last=7" in result.stdout


def test_a_first_look_keeps_to_its_rate_and_gives_totals_when_interrupted():
    def interrupt(process):
        line = process.stdout.readline()
        process.send_signal(signal.SIGINT)
        return line

    with first_look("--rate", "0.001 Hz", "--json") as send:
        result = send([b"\xff" * 10] * 50, interrupt).expect(0)
    assert result.stdout.count("\n") == 1
    assert "each of 10 bytes" in result.stderr and "no preset fits" in result.stderr


def test_silence_ends_with_the_duration_and_status_1():
    assert "datagrams: 0" in weir("tap", "udp://127.0.0.1:0", "--duration", "10ms", expect=1).stderr


@pytest.mark.parametrize("flags, sound", [([], True), (["--json"], True), ([], False)])
def test_names_from_the_other_end_cannot_steer_the_terminal(flags, sound):
    name = "a\x1b[2J\x9b\x7f\r"
    about = {"node": name, "device": name, "stream": name, "number": 1, "arrival": 1,
             "format": "raw" if sound else name}
    with zmq_socket(zmq.XPUB) as publisher:
        port = publisher.bind_to_random_port("tcp://127.0.0.1")
        command = [WEIR, "tap", f"tcp://127.0.0.1:{port}", "--count", "1", "--duration", "60s", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            publisher.recv()
            publisher.send_multipart([b"a/", json.dumps(about).encode(), name.encode()])
            output = process.communicate()[0].decode()
    assert process.returncode == (0 if sound else 1)
    assert "a\\u001b[2J\\u009b" in output and not CONTROLS.search(output)


@pytest.mark.parametrize("arguments, message", [
    (["6006"], "udp://HOST:PORT"),
    (["udp://127.0.0.1"], "port"),
    (["udp://127.0.0.1:0", "--rate", "0 Hz"], "--rate"),
    (["udp://127.0.0.1:0", "--count", "0"], "--count"),
    (["udp://127.0.0.1:0", "--format", "srs", "--source", "fek=1"], "did you mean 'fec'"),
])
def test_weir_tap_names_a_bad_argument(arguments, message):
    assert message in weir("tap", *arguments, expect=2).stderr
