"""`weir run --replay --deterministic`."""

import struct
import subprocess
import sys
from contextlib import contextmanager

import pytest

from nodes import board, export_digest, pcap, stored
from support import run_node, weir, write_config


@contextmanager
def cpu_load():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as burner:
        try:
            yield
        finally:
            burner.kill()


def two_boards():
    return {"fast": board("40 kHz", frames=12000, sources=2), "slow": board("5 kHz", frames=1000)}


def captured_board(path, count, sources, interval):
    frames = [struct.pack("<4sIIIQQ", b"WEIR", 256, n % sources, 0, n // sources, n * 1000).ljust(256, b".")
              for n in range(count)]
    path.write_bytes(pcap(frames, interval=interval))
    return {"type": "readout", "driver": {"type": "sim", "replay": str(path)}, "format": "sim"}


def record_two_boards(folder):
    """From captures, so that the recorded times of arrival do not depend on the host."""
    boards = {"fast": captured_board(folder / "fast.pcap", 12000, 2, 25e-6),
              "slow": captured_board(folder / "slow.pcap", 1000, 1, 200e-6)}
    config = {"devices": {**boards, "disk": {"type": "recorder", "directory": "beam"}},
              "links": [{"from": ["fast", "slow"], "to": "disk"}]}
    run_node(folder, config, expect=0)
    return folder / "beam"


def timing_dependent_node():
    """The boards' clocks disagree, so what is late or inside a window is up to timeouts and order."""
    devices = {
        **two_boards(),
        "a": {"type": "filter", "prescale": 3}, "b": {"type": "filter", "prescale": 173},
        "slices": {"type": "slicer", "width": "100 us", "timeout": "2 ms"},
        "window": {"type": "trigger", "before": "1 ms", "time": "arrival", "timeout": "1 ms"},
        "disk": {"type": "recorder", "directory": "data"},
    }
    links = [{"from": "fast", "to": ["a", "b"], "pattern": "push", "queue": 2},
             {"from": ["a", "b", "slow"], "to": "slices", "when_full": "drop_oldest", "queue": 1},
             {"from": "slow", "to": "window"}, {"from": "b", "to": "window.trigger"},
             {"from": ["slices", "window"], "to": "disk"}]
    return {"devices": devices, "links": links, "fail_on": "none"}


def replay(folder, beam):
    flags = "--replay", beam, "--output", folder / "out", "--deterministic"
    report = run_node(folder, timing_dependent_node(), *flags, expect=0).report
    assert stored(report, "slices") > 10 and 0 < stored(report, "window") < 1000
    counts = [(each["frames_in"], each["frames_out"], each["dropped"]) for each in report["devices"].values()]
    return export_digest(folder / "out"), counts


@pytest.mark.unsanitized
def test_ten_replays_under_load_export_the_same_bytes(tmp_path):
    beam = record_two_boards(tmp_path)
    first = replay(tmp_path / "calm", beam)
    with cpu_load():
        for attempt in range(10):
            assert replay(tmp_path / str(attempt), beam) == first


@pytest.mark.quick
def test_a_lossy_link_blocks_and_a_starved_merge_does_not_hang(tmp_path):
    _, counts = replay(tmp_path / "replay", record_two_boards(tmp_path))
    assert not any("queue_full" in dropped for _, _, dropped in counts)


def test_it_is_refused_without_a_replay(tmp_path):
    path = write_config(tmp_path, timing_dependent_node())
    assert "add --replay" in weir("run", path, "--deterministic", expect=2).stderr


@pytest.mark.parametrize("stage", [{"type": "relay"}, {"type": "slicer", "width": "1 ms"}])
def test_branches_that_meet_again_do_not_wait_for_each_other(tmp_path, stage):
    source = {"type": "readout", "driver": {"type": "sim", "generate": {"frames": 4000, "size": 256}}}
    disk = {"type": "recorder", "directory": "beam"}
    config = {"devices": {"board": source, "disk": disk}, "links": [{"from": "board", "to": "disk"}]}
    run_node(tmp_path, config, expect=0)
    config["devices"].update(half={"type": "filter", "prescale": 2}, stage=stage)
    ends = ("board", "half"), ("half", "stage"), ("stage", "disk"), ("half", "disk")
    config["links"] = [{"from": one, "to": other, "queue": 1} for one, other in ends]
    flags = "--replay", tmp_path / "beam", "--output", tmp_path / "out", "--deterministic"
    devices = run_node(tmp_path, config, *flags, expect=0).report["devices"]
    assert devices["disk"]["frames_in"] == 2000 + devices["stage"]["frames_out"]
