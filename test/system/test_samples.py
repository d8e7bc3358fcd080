"""Real detector data, from a replay through three processes to a recording and back."""

import hashlib
import re
import struct

import pytest
import yaml

from support import ROOT, SAMPLES, Node, expected_samples, run_node, weir

ENTRIES = expected_samples()
SOURCE_KEYS = ("id", "frames", "bytes", "first_sequence", "last_sequence",
               "missing", "repeated", "reordered", "resets")


def readout(entry, replay=None):
    driver = {"type": "sim", "replay": replay or SAMPLES / entry["file"]}
    if "udp_port" in entry and not replay:
        driver["udp_port"] = entry["udp_port"]
    return {"type": "readout", "driver": driver, "format": entry["format"]}


def chain(**boards):
    return {
        "devices": {**boards, "hop": {"type": "relay"}, "disk": {"type": "recorder", "directory": "data"}},
        "links": [*({"from": name, "to": "hop"} for name in boards), {"from": "hop", "to": "disk"}],
    }


def counts(sources, device=None):
    """In an order that does not depend on which source spoke first."""
    chosen = [{key: source[key] for key in SOURCE_KEYS} for source in sources
              if device in (None, source.get("device"))]
    return sorted(chosen, key=lambda source: sorted(source["id"].items()))


def recording(folder):
    return folder / "data" / "run-000001"


def exported_digest(folder, *arguments):
    output = folder / "-".join(["export", *arguments])
    weir("export", recording(folder), "--to", "raw", "-o", output, *arguments, expect=0)
    return hashlib.sha256(output.read_bytes()).hexdigest()


def record_and_compare(folder, entry, replay=None):
    """Returns the readout's part of the report."""
    report = run_node(folder, chain(board=readout(entry, replay)), expect=0).report
    assert report["complete"] and report["balanced"]
    assert counts(report["sources"]) == counts(entry["sources"])
    frames_out = {name: device["frames_out"] for name, device in report["devices"].items()}
    assert frames_out == dict.fromkeys(["board", "hop", "disk"], entry["frames"])

    stored = weir("inspect", recording(folder), "--json", expect=0).json()
    assert (stored["frames"], stored["bytes"]) == (entry["frames"], entry["bytes"])
    assert counts(stored["sources"]) == counts(entry["sources"])
    assert exported_digest(folder) == entry["frames_sha256"]
    return report["devices"]["board"]


@pytest.mark.parametrize("name", list(ENTRIES) or ["none"])
def test_a_sample_and_its_recording_give_the_expected_counts_and_bytes(samples, tmp_path, name):
    entry = ENTRIES[name]
    board = record_and_compare(tmp_path / "first", entry)
    assert (board["malformed"], board["skipped_bytes"]) == (entry["malformed"], entry["skipped_bytes"])

    board = record_and_compare(tmp_path / "again", entry, replay=recording(tmp_path / "first"))
    assert (board["malformed"], board["skipped_bytes"]) == (0, 0)


def test_readout_relay_and_recorder_are_three_processes(samples, tmp_path):
    board = readout(ENTRIES["vdif/sample.vdif"])
    board["driver"].update(loops=10000, rate="100 Hz")
    with Node(tmp_path, chain(board=board)) as node:
        pids = {node.pid_of(device) for device in ("board", "hop", "disk")}
        assert len(pids - {node.pid}) == 3 and pids <= set(node.processes())
        node.stop().expect(0)


@pytest.mark.quick
def test_two_boards_of_different_formats_share_one_recorder(samples, tmp_path):
    entries = {"gem": ENTRIES["srs/example.pcapng"],
               "pixels": ENTRIES["tpx3/suann_socket_background_serval32.tpx3"]}
    config = chain(**{name: readout(entry) for name, entry in entries.items()})
    report = run_node(tmp_path, config, expect=0).report
    assert report["balanced"]
    assert len(list(recording(tmp_path).glob("*.weir"))) == 1
    stored = weir("inspect", recording(tmp_path), "--json", expect=0).json()
    for name, entry in entries.items():
        assert counts(report["sources"], name) == counts(stored["sources"], name) == counts(entry["sources"])
        assert exported_digest(tmp_path, "--device", name) == entry["frames_sha256"]


def digitiser_event(board, counter, samples):
    header = struct.pack(">HHI", 0xA55A, samples, board << 28 | counter % 2**24) + bytes(6)
    return header + bytes(2 * samples) + bytes([0xE0, counter % 256])


@pytest.mark.quick
def test_the_manuals_board_with_no_preset_works_from_yaml_alone(tmp_path):
    manual = (ROOT / "docs" / "reference" / "formats.md").read_text()
    example = yaml.safe_load(re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)[-1])
    # Board 3 loses one event as its counter wraps, and board 9 one to damage.
    events = [digitiser_event(board, start + index, 10 * index) for index in range(100)
              for board, start in ((3, 2**24 - 50), (9, 0)) if (board, index) != (3, 50)]
    damaged = events.pop(21)[:-3]
    (tmp_path / "dump.bin").write_bytes(b"start" + b"".join(events[:21]) + damaged + b"".join(events[21:]))

    report = run_node(tmp_path, {**example, **chain(adc=example["devices"]["adc"])}, expect=0).report
    assert report["devices"]["adc"]["skipped_bytes"] == len(b"start" + damaged)
    assert [(source["id"], source["frames"], source["missing"], source["resets"])
            for source in counts(report["sources"])] == [({"board": 3}, 99, 1, 0), ({"board": 9}, 99, 1, 0)]
    assert exported_digest(tmp_path) == hashlib.sha256(b"".join(events)).hexdigest()
