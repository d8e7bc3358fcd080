"""A stream's header and its decoder's state reach every file, so any part decodes as it does in the whole."""

import itertools
import json
import os
import re
import signal
import socket
import struct
import subprocess
import uuid

import pytest

from idle_nodes import UDP, Board, IdleNode, between, recording
from nodes import chain, stored
from plain_reader import PlainRecording
from support import TIMEOUT, WEIR, Node, run_node, wait_until, weir

FILES = {"srs": "srs/example.pcapng", "tpx3": "tpx3/suann_socket_background_serval32.tpx3",
         "evt2": "evt2/evt2.raw", "drs4": "drs4/test.dat"}
ROTATING = {"type": "recorder", "directory": "data", "rotate": {"size": "300 KiB"}}
COMPRESS = {"type": "compress", "codec": "lz4"}
# With a fault, the driver finds the frames itself.
STALLING = {"faults": {"stall": {"at": [1], "duration": "1 ms"}}}
EVT2_HEADER = b"% evt 2.0\n% end\n"
# The flags say that each hit has an energy.
COMPASS_HEADER = struct.pack("<H", 0xCAE1)


def compass_hits(first, count):
    return b"".join(struct.pack("<HHQHI", 0, n % 4, 1000 * n, n % 4096, 0)
                    for n in range(first, first + count))


def evt2_words(high, count):
    """A high time, unless it is None, and that many events."""
    words = ([] if high is None else [8 << 28 | high]) + [(n % 64) << 22 | n % 480 for n in range(count)]
    return struct.pack(f"<{len(words)}I", *words)


def replaying(paths, name=None, **keys):
    driver = {"type": "sim", "replay": paths, **keys}
    return {"type": "readout", "driver": driver, **({"format": name} if name else {})}


def sample(samples, name, **keys):
    return replaying(samples / FILES[name], name, **({"udp_port": 6006} if name == "srs" else {}), **keys)


def record(folder, config):
    """Runs the node, which must take all that its input has, and returns its files."""
    report = run_node(folder, config, expect=0).report
    assert {loss["kind"] for loss in report["losses"]} <= {"missing"}
    return files_in(folder)


def files_in(folder, run=1):
    return sorted((folder / "data" / f"run-{run:06}").glob("*.weir"))


def exported(folder, *arguments):
    target = folder / f"{uuid.uuid4().hex}.raw"
    weir("export", *arguments, "--to", "raw", "-o", target, expect=0)
    return target.read_bytes()


def header_size(name, data):
    return {"drs4": data.find(b"EHDR"), "evt2": data.find(b"\n", data.rfind(b"\n%", 0, 1000) + 1) + 1}[name]


@pytest.mark.parametrize("name", ["evt2", "drs4"])
def test_a_raw_export_of_any_file_starts_with_the_header(tmp_path, samples, name):
    data = (samples / FILES[name]).read_bytes()
    header = data[:header_size(name, data)]
    files = record(tmp_path, chain(sample(samples, name), ROTATING))
    assert len(files) > 5
    assert exported(tmp_path, *files) == exported(tmp_path, *files, "--as-sent") == data
    parts = [part for part in (exported(tmp_path, file) for file in files) if part]
    assert all(part.startswith(header) for part in parts)
    assert header + b"".join(part[len(header):] for part in parts) == data


def test_each_file_starts_with_the_high_time_that_the_words_before_it_have_set(tmp_path, samples):
    highs, high = {}, None
    for file in record(tmp_path, chain(sample(samples, "evt2"), ROTATING, COMPRESS)):
        plain = PlainRecording(file)
        numbers = sorted(number for _, number in plain.frames)
        for (_, number), (_, frame) in sorted(plain.frames.items()):
            highs[number] = high
            high = next((word & 0xFFFFFFF for word, in reversed(list(struct.iter_unpack("<I", frame)))
                         if word >> 28 == 8), high)
        assert not numbers or numbers[0] in [context[0] for context in plain.contexts]
        for frame, _, header, words in plain.contexts:
            expected = highs.get(frame, high)
            assert header.startswith(b"% ") and words == (() if expected is None else (0, expected, 1))


@pytest.mark.parametrize("keys", [{}, {"rate": "100 MB/s"}, STALLING])
@pytest.mark.parametrize("name", ["evt2", "drs4"])
def test_a_replay_of_a_recording_or_of_one_of_its_files_has_the_header(tmp_path, samples, name, keys):
    files = record(tmp_path, chain(sample(samples, name, **keys), ROTATING))
    whole = record(tmp_path / "whole", chain(replaying(files, **keys)))
    assert exported(tmp_path, *whole, "--as-sent") == (samples / FILES[name]).read_bytes()
    part = record(tmp_path / "part", chain(replaying(files[2], **keys)))
    assert exported(tmp_path, *part) == exported(tmp_path, files[2])


def test_a_recording_without_a_format_is_framed_anew_with_its_header(tmp_path, samples):
    files = record(tmp_path, chain(replaying(samples / FILES["evt2"], "raw")))
    again = record(tmp_path / "again", chain(replaying(files, "evt2")))
    plain = PlainRecording(again[0])
    assert plain.contexts[0][2] + plain.raw() == (samples / FILES["evt2"]).read_bytes()
    assert plain.contexts[0][2].endswith(b"\n")


def test_one_file_is_framed_anew_with_the_header_of_its_stream(tmp_path, samples):
    files = record(tmp_path, chain(sample(samples, "drs4"), ROTATING))
    changed = {"preset": "drs4", "layout": [{"skip": "event_bytes"}, {"row": ["sequence"]}]}
    part = record(tmp_path / "part", chain(replaying(files[2], changed)))
    assert exported(tmp_path, *part) == exported(tmp_path, files[2])


def emitted(folder, *arguments):
    """What each connection to `weir emit` gets."""
    folder.mkdir(exist_ok=True)
    streams = []
    command = [WEIR, "emit", *map(str, arguments), "--to", "tcp://127.0.0.1:0"]
    with open(folder / "emit.log", "w") as log, subprocess.Popen(command, stdout=log, stderr=log) as emit:
        try:
            def port():
                return re.findall(r"waiting for a client on TCP \S+:(\d+)",
                                  (folder / "emit.log").read_text())[len(streams):]

            while wait_until(lambda: port() or emit.poll() is not None) is not True:
                with socket.create_connection(("127.0.0.1", int(port()[0])), TIMEOUT) as client:
                    streams.append(b"".join(iter(lambda: client.recv(1 << 16), b"")))
        finally:
            emit.kill()
    return streams


def test_emit_starts_each_connection_with_the_header_and_sends_it_nowhere_else(tmp_path):
    hits, other = compass_hits(0, 30000), struct.pack("<H", 0xCAE4)
    (tmp_path / "a.bin").write_bytes(COMPASS_HEADER + hits)
    (tmp_path / "b.bin").write_bytes(other + hits)
    a, b = (tmp_path / "a.bin", "--format", "compass"), tmp_path / "b.bin"
    assert emitted(tmp_path, *a, "--loops", 2) == [COMPASS_HEADER + 2 * hits]
    assert emitted(tmp_path, b, *a) == [other + hits, COMPASS_HEADER + hits]
    assert emitted(tmp_path, *a, "--fault", "disconnect=10:1ms") == [COMPASS_HEADER + compass_hits(0, 10),
                                                                     COMPASS_HEADER + compass_hits(10, 29990)]
    files = record(tmp_path, chain(replaying(a[0], "compass"), ROTATING))
    assert emitted(tmp_path, *files) == [COMPASS_HEADER + hits]
    assert emitted(tmp_path, files[1]) == [exported(tmp_path, files[1])]


def kill(node, device):
    pid = node.pid_of(device)
    os.kill(pid, signal.SIGKILL)
    node.wait_for(lambda status: status["devices"][device]["pid"] not in (pid, None, 0))


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(TIMEOUT)
        yield server


def connecting(listener, name):
    return {"type": "readout", "format": name,
            "driver": {"type": "tcp", "connect": f"127.0.0.1:{listener.getsockname()[1]}"}}


def test_later_runs_on_one_connection_keep_its_header_also_if_the_readout_dies(tmp_path, listener):
    config = recording(connecting(listener, "compass"))
    with IdleNode(tmp_path, config) as node, listener.accept()[0] as board:
        board.sendall(COMPASS_HEADER + compass_hits(0, 5))
        node.wait_for(lambda status: between(status) == 5)
        for run in (1, 2):
            node.ctl("start")
            board.sendall(compass_hits(100 * run, 10))
            node.wait_for(lambda status: stored(status) == 10)
            if run == 2:
                kill(node, "board")
            board.sendall(compass_hits(100 * run + 10, 10))
            node.wait_for(lambda status: stored(status) == 20)
            node.ctl("stop")
            raw = exported(tmp_path, *files_in(tmp_path, run))
            assert raw == COMPASS_HEADER + compass_hits(100 * run, 20)
    again = record(tmp_path / "again", chain(replaying(files_in(tmp_path, 2))))
    assert exported(tmp_path, *again) == COMPASS_HEADER + compass_hits(200, 20)


def rows(*arguments):
    """The lines of the table `hits`, without the one that names the columns."""
    return weir("export", *arguments, "--to", "csv", "-o", "-", expect=0).stdout.splitlines()[1:]


def rows_of_each(files):
    return [row for file in files if PlainRecording(file).frames for row in rows(file)]


def sample_rows(samples, name):
    whole = rows(samples / FILES[name], "--format", name, *(["--udp-port", 6006] if name == "srs" else []))
    expected = json.loads((samples / "tables.json").read_text())
    assert len(whole) == next(entry["rows"] for entry in expected if entry["file"] == FILES[name])
    return whole


def rows_of_bytes(folder, data, name):
    (folder / "sent.bin").write_bytes(data)
    return rows(folder / "sent.bin", "--format", name)


def assert_same(found, expected):
    """Unlike a plain comparison, it fails quickly for long lists."""
    assert next((pair for pair in itertools.zip_longest(found, expected) if pair[0] != pair[1]), None) is None


@pytest.mark.parametrize("name", FILES)
def test_files_decode_alone_as_in_the_whole_though_readout_and_recorder_are_killed(tmp_path, samples, name):
    source = sample(samples, name, rate=f"{(samples / FILES[name]).stat().st_size // 3} B/s")
    with Node(tmp_path, chain(source, ROTATING), "--hold") as node:
        for victim in ("disk", "board", "disk"):
            before = stored(node.status())
            node.wait_for(lambda status: stored(status) > before or status["state"] != "running")
            kill(node, victim)
        node.wait_for(lambda status: status["state"] not in ("starting", "running", "draining"))
        node.stop().expect(0)
    files, whole = files_in(tmp_path), sample_rows(samples, name)
    assert len(files) > 2
    assert_same(rows(*files), whole)
    assert_same(rows_of_each(files), whole)


def decoding(source):
    return chain(source, stage={"type": "decode"})


@pytest.mark.parametrize("name", ["srs", "tpx3"])
def test_a_replay_of_one_file_decodes_as_that_file_does(tmp_path, samples, name):
    file = record(tmp_path, chain(sample(samples, name), ROTATING))[2]
    assert_same(rows(*record(tmp_path / "again", decoding(replaying(file)))), rows(file))


def test_each_loop_and_each_file_of_a_replay_starts_without_state(tmp_path):
    data = EVT2_HEADER + evt2_words(None, 3) + evt2_words(5, 3)
    once = rows_of_bytes(tmp_path, data, "evt2")
    files = record(tmp_path, chain(replaying(2 * [tmp_path / "sent.bin"], "evt2", loops=2)))
    assert rows(*files) == 4 * once
    assert rows(*record(tmp_path / "again", decoding(replaying(files, loops=2)))) == 8 * once
    assert exported(tmp_path, *files, "--as-sent") == 4 * data


def test_contexts_reach_recorders_behind_workers_and_on_another_node(tmp_path, samples, tmp_path_factory):
    address = f"ipc://{tmp_path_factory.mktemp('n')}/a"
    near = chain(sample(samples, "tpx3"), COMPRESS, {"type": "relay", "replicas": 2})
    near["links"].append({"from": "disk", "to": address})
    far = {"name": "far", "devices": {"disk": ROTATING}, "links": [{"from": address, "to": "disk"}]}
    with Node(tmp_path / "far", far) as receiver:
        run_node(tmp_path, near, expect=0)
        receiver.wait().expect(0)
    files = files_in(tmp_path / "far")
    assert_same(rows(*files), sample_rows(samples, "tpx3"))
    assert all(PlainRecording(file).contexts for file in files[1:])


def test_a_later_run_on_one_connection_has_the_state_that_came_before_it(tmp_path, listener):
    config = recording(connecting(listener, "evt2"))
    with IdleNode(tmp_path, config) as node, listener.accept()[0] as board:
        for run in (1, 2):
            frames = between(node.status())
            board.sendall((EVT2_HEADER if run == 1 else b"") + evt2_words(7 * run, 2))
            node.wait_for(lambda status: between(status) > frames)
            node.ctl("start")
            board.sendall(evt2_words(None, 5))
            node.wait_for(lambda status: stored(status) != 0)
            node.ctl("stop")
            expected = rows_of_bytes(tmp_path, EVT2_HEADER + evt2_words(7 * run, 5), "evt2")
            assert rows(*files_in(tmp_path, run)) == expected


MARKED = {"byte_order": "little", "header": 1, "length": 2, "magic": {"offset": 0, "hex": "AA"},
          "state": {"mark": {}},
          "layout": [{"u8": "value"},
                     {"if": "value >= 100", "then": [{"set": {"mark": "value"}}],
                      "else": [{"row": ["value", "mark"]}]}]}


def marked(*values):
    return b"".join(bytes([0xAA, value]) for value in values)


def test_state_is_stale_from_skipped_bytes_until_it_is_set_again(tmp_path):
    (tmp_path / "sent.bin").write_bytes(marked(100, 1) + b"junk" + marked(2, 101, 3) + b"x" + marked(4))
    source = replaying(tmp_path / "sent.bin", MARKED)
    for name, config in (("stored", chain(source)), ("live", decoding(source))):
        run_node(tmp_path / name, config)
        assert rows(*files_in(tmp_path / name)) == ["1,100,0", "2,100,1", "3,101,0", "4,101,1"]


def test_state_follows_the_datagrams_between_runs_and_in_a_pause(tmp_path):
    counted = {**MARKED, "header": 2, "length": 3, "sequence": {"offset": 1, "size": 1}}
    with IdleNode(tmp_path, recording({**UDP, "format": counted})) as node, \
            socket.socket(type=socket.SOCK_DGRAM) as board:
        board.connect(Board(node).address)
        board.send(bytes([0xAA, 0, 100]))
        node.wait_for(lambda status: between(status) == 1)
        node.ctl("start")
        board.send(bytes([0xAA, 1, 1]))
        node.wait_for(lambda status: stored(status) == 1)
        node.ctl("pause")
        board.send(bytes([0xAA, 2, 101]))
        node.wait_for(lambda status: status["devices"]["board"].get("paused_frames") == 1)
        node.ctl("resume")
        board.send(bytes([0xAA, 3, 2]))
        node.wait_for(lambda status: stored(status) == 2)
        node.ctl("stop")
    again = record(tmp_path / "again", decoding(replaying(files_in(tmp_path))))
    assert rows(*files_in(tmp_path)) == rows(*again) == ["1,100,0", "2,101,0"]
