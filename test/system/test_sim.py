"""The sim driver in a real node: what it injects is what the report says."""

import gzip
import json
import os
import signal
import struct
import time

import pytest

from nodes import pcap
from support import Node, run_node, weir, write_config

SIZE = 100
NONE_INJECTED = dict.fromkeys(["drop", "repeat", "swap", "corrupt", "truncate", "stall", "disconnect"], 0)


def frames(first, end):
    """Frames in the format `sim`, without their checksums."""
    return [struct.pack("<4sIIIQQ", b"WEIR", SIZE, 0, 0, n, n).ljust(SIZE, b".") for n in range(first, end)]


def write(path, data):
    path.write_bytes(data)
    return path


def config(sink=None, **driver):
    board = {"type": "readout", "driver": {"type": "sim", **driver}, "format": "sim",
             "pool": {"size": "16 MiB"}}
    return {"devices": {"board": board, "sink": sink or {"type": "discard"}},
            "links": [{"from": "board", "to": "sink"}]}


def recorder(folder):
    return {"type": "recorder", "directory": folder}


def record(folder, **driver):
    run_node(folder, config(recorder(folder), **driver), expect=0)
    return folder / "run-000001"


def exported(run):
    weir("export", run, "--to", "raw", "-o", run.parent / "frames.raw", expect=0)
    return (run.parent / "frames.raw").read_bytes()


def counts(result):
    (source,) = result.report["sources"]
    return tuple(source[key] for key in ("frames", "missing", "repeated", "reordered", "resets"))


def board(result):
    return result.report["devices"]["board"]


def source_keys(kind, folder, count):
    """The driver's keys for `count` frames of one source."""
    generate = {"generate": {"frames": count, "size": SIZE}}
    if kind == "stream":
        return {"replay": write(folder / "stream", b"".join(frames(0, count)))}
    if kind == "capture":
        return {"replay": write(folder / "capture", pcap(frames(0, count)))}
    return {"replay": record(folder / "first", **generate)} if kind == "recording" else generate


every_source = pytest.mark.parametrize("kind", ["generate", "stream", "capture", "recording"])


@every_source
def test_drops_repeats_and_swaps_are_reported_exactly(tmp_path, kind):
    faults = {"drop": {"at": [5, 6, 500]}, "repeat": {"at": [0, 999]}, "swap": {"at": [1, 20, 30, 997]}}
    result = run_node(tmp_path, config(faults=faults, **source_keys(kind, tmp_path, 1000)), expect=0)
    assert counts(result) == (999, 3, 2, 4, 0)
    assert board(result)["injected"] == {**NONE_INJECTED, "drop": 3, "repeat": 2, "swap": 4}
    assert result.report["balanced"]


@pytest.mark.quick
def test_faults_by_chance_are_reported_exactly(tmp_path):
    faults = dict.fromkeys(["drop", "repeat", "swap", "truncate"], {"probability": 0.02})
    result = run_node(tmp_path, config(generate={"frames": 50000, "size": SIZE}, faults=faults), expect=0)
    injected = board(result)["injected"]
    assert all(800 < injected[fault] < 1200 for fault in faults)
    # This seed spares both ends, where a sequence number could not show a loss.
    assert [result.report["sources"][0][end] for end in ("first_sequence", "last_sequence")] == [0, 49999]
    lost = injected["drop"] + injected["truncate"]
    repeated = injected["repeat"]
    assert counts(result) == (50000 - lost + repeated, lost, repeated, injected["swap"], 0)
    assert board(result)["malformed"] == injected["truncate"]


def test_verify_finds_exactly_the_corrupt_frames(tmp_path):
    faults = {"corrupt": {"probability": 0.1}, "repeat": {"probability": 0.1}}
    node = config({"type": "verify"}, generate={"frames": 5000}, faults=faults)
    result = run_node(tmp_path, node, expect=0)
    assert result.report["devices"]["sink"]["corrupt"] == board(result)["injected"]["corrupt"] > 400


def test_a_stall_and_a_disconnect_take_their_time_and_lose_nothing(tmp_path):
    faults = {"stall": {"at": [3], "duration": "200 ms"}, "disconnect": {"at": [6], "duration": "200 ms"}}
    start = time.monotonic()
    result = run_node(tmp_path, config(generate={"frames": 10}, faults=faults), expect=0)
    assert time.monotonic() - start > 0.4
    assert counts(result) == (10, 0, 0, 0, 0)
    assert board(result)["injected"] == {**NONE_INJECTED, "stall": 1, "disconnect": 1}


def test_a_list_of_files_of_any_kind_is_looped_in_order(tmp_path):
    files = [write(tmp_path / "a b.pcap", b"".join(frames(0, 10))),
             write(tmp_path / "é.raw", gzip.compress(pcap(frames(10, 20)))),
             write(tmp_path / "c", gzip.compress(b"".join(frames(20, 30)))),
             record(tmp_path / "first", replay=write(tmp_path / "d", b"".join(frames(30, 40))))]
    assert exported(record(tmp_path / "second", replay=files, loops=3)) == b"".join(frames(0, 40)) * 3


def arrival_times(run):
    weir("export", run, "--to", "pcap", "-o", run.parent / "frames.pcap", expect=0)
    data = (run.parent / "frames.pcap").read_bytes()
    unit = 1e-9 if struct.unpack_from("<I", data) == (0xA1B23C4D,) else 1e-6
    times, offset = [], 24
    while offset < len(data):
        seconds, part, size = struct.unpack_from("<III", data, offset)
        times.append(seconds + part * unit)
        offset += 16 + size
    return times


@pytest.mark.parametrize("kind, rate", [("generate", "1 kHz"), ("stream", "100 kB/s")])
def test_frames_come_no_sooner_than_their_rate_allows(tmp_path, kind, rate):
    times = arrival_times(record(tmp_path / "out", rate=rate, **source_keys(kind, tmp_path, 301)))
    assert len(times) == 301
    assert 0.25 < times[-1] - times[0] < 3


def test_the_recorded_pace_and_times_are_kept(tmp_path):
    capture = write(tmp_path / "capture", pcap(frames(0, 3), interval=0.25))
    start = time.monotonic()
    run = record(tmp_path / "out", replay=capture, rate="recorded")
    assert time.monotonic() - start > 0.5
    assert arrival_times(run) == pytest.approx([10**9, 10**9 + 0.25, 10**9 + 0.5], abs=1e-5, rel=0)


@pytest.mark.parametrize("keys", [{}, {"rate": "1 MHz"}, {"faults": {"drop": {"at": []}}}], ids=json.dumps)
def test_a_stream_loses_only_its_cut_and_damaged_frames(tmp_path, keys):
    data = bytearray(b"".join(frames(0, 2000)))
    data[700 * SIZE] ^= 0xFF
    data[1500 * SIZE:1500 * SIZE] = b"noise"
    result = run_node(tmp_path, config(replay=write(tmp_path / "stream", data[30:-40]), **keys), expect=0)
    assert counts(result) == (1997, 1, 0, 0, 0)
    assert board(result)["skipped_bytes"] == 70 + SIZE + 5 + 60


@pytest.mark.parametrize("data, port, taken, malformed, words", [
    (pcap(frames(0, 10))[:-7], None, 9, 0, "the capture is cut short"),
    (pcap(frames(0, 10), snap=96), None, 0, 10, "a snap length of 96 bytes cut 10 datagrams short"),
    (pcap(frames(0, 10)), 7, 0, 0, "no datagram was sent to udp_port 7. UDP ports seen: 6006 (10 datagrams)"),
    (pcap([b"other"], port=53), None, 0, 1, "no datagram matches the format. UDP ports seen: 53 (1 "),
], ids=["cut", "snap", "port", "format"])
def test_a_poor_capture_is_explained_once(tmp_path, data, port, taken, malformed, words):
    result = run_node(tmp_path, config(replay=write(tmp_path / "capture", data), udp_port=port))
    assert (board(result)["frames_out"], board(result)["malformed"]) == (taken, malformed)
    assert result.stderr.count(words) == 1


def test_a_cut_recording_gives_its_whole_chunks_and_a_warning(tmp_path):
    (file,) = record(tmp_path / "first", generate={"frames": 8000}).glob("*.weir")
    cut = write(tmp_path / "cut.weir.part", file.read_bytes()[:file.stat().st_size * 3 // 4])
    result = run_node(tmp_path, config(replay=cut), expect=1)
    assert 3000 < counts(result)[0] < 8000 and counts(result)[1:] == (0, 0, 0, 0)
    assert any("warning" in line and str(cut) in line for line in result.stderr.splitlines())


def test_data_recorded_raw_can_be_framed_later(tmp_path):
    node = config(recorder(tmp_path), **source_keys("stream", tmp_path, 9000))
    del node["devices"]["board"]["format"]
    run_node(tmp_path, node, expect=0)
    assert counts(run_node(tmp_path, config(replay=tmp_path / "run-000001"), expect=0)) == (9000, 0, 0, 0, 0)


def test_a_missing_file_is_refused_with_its_place(tmp_path):
    path = write_config(tmp_path, config(replay="absent.pcap"))
    line = next(n for n, text in enumerate(path.read_text().splitlines(), 1) if "absent" in text)
    message = weir("run", path, expect=2).stderr
    assert f"node.yaml:{line}:" in message and f"cannot read {tmp_path}/absent.pcap: no such file" in message


@every_source
def test_a_killed_readout_goes_on_in_place(tmp_path, kind):
    keys = source_keys(kind, tmp_path, 3000)
    keys["faults"] = dict.fromkeys(["drop", "repeat", "swap", "corrupt"], {"probability": 0.05})
    calm = run_node(tmp_path, config(recorder(tmp_path / "calm"), **keys), expect=0)
    with Node(tmp_path, config(recorder(tmp_path / "killed"), rate="3 kHz", **keys)) as node:
        status = node.wait_for(lambda status: status["devices"]["board"]["frames_out"] > 100)
        os.kill(status["devices"]["board"]["pid"], signal.SIGKILL)
        killed = node.wait().expect(0)
    assert board(killed)["restarts"] == 1
    assert (counts(killed), board(killed)["injected"]) == (counts(calm), board(calm)["injected"])
    assert exported(tmp_path / "killed/run-000001") == exported(tmp_path / "calm/run-000001")


@pytest.mark.parametrize("loops", [1, 0])
def test_a_stream_in_which_nothing_matches_gets_a_warning(tmp_path, loops):
    path = write(tmp_path / "other.raw", bytes(100_000))
    with Node(tmp_path, config(replay=path, loops=loops), "--hold") as node:
        node.wait_for_log("nothing in .* of the stream matches the format")
    assert node.stderr.count("matches the format") == 1


def test_the_frame_that_a_stop_cuts_is_not_skipped_bytes(tmp_path):
    path = write(tmp_path / "frames.raw", b"".join(frames(0, 50_000)))
    for _ in range(3):
        result = run_node(tmp_path, config(replay=path, loops=0), "--duration", "50 ms", expect=0)
        assert board(result)["skipped_bytes"] == 0
        assert "matches the format" not in result.stderr
