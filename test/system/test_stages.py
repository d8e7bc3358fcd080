"""The stages `filter`, `verify` and `discard` in a running node."""

import struct

import pytest

from support import run_node, weir, write_config

FRAMES = 10000
SIZE = 64
DISK = {"type": "recorder", "directory": "data"}


def line(*, driver=None, **devices):
    """A simulated board, and then the devices one after the other."""
    driver = {"type": "sim", "generate": {"frames": FRAMES, "size": SIZE, "sources": 4}, **(driver or {})}
    devices = {"board": {"type": "readout", "driver": driver, "format": "sim"}, **devices}
    names = list(devices)
    return {"devices": devices, "links": [{"from": one, "to": other} for one, other in zip(names, names[1:])]}


def source_of(frame):
    return struct.unpack_from("<I", frame, 8)[0]


def recorded_frames(directory):
    output = directory / "frames.raw"
    weir("export", directory / "run-000001", "--to", "raw", "-o", output, expect=0)
    data = output.read_bytes()
    return [data[at:at + SIZE] for at in range(0, len(data), SIZE)]


@pytest.mark.parametrize("options, wanted", [
    ({"keep": {"source": [0, 3]}}, lambda number, source: source in (0, 3)),
    ({"prescale": 7}, lambda number, source: number % 7 == 0),
    ({"keep": {"source": {"min": 2}}, "prescale": 3}, lambda number, source: source >= 2 and number % 3 == 0),
    ({"keep": {"source": 99}}, lambda number, source: False),
], ids=["keep", "prescale", "both", "nothing"])
def test_a_filter_passes_exactly_the_wanted_frames(tmp_path, options, wanted):
    config = line(pick={"type": "filter", **options}, disk=DISK)
    config["devices"]["everything"] = {"type": "recorder", "directory": "all"}
    config["links"].append({"from": "board", "to": "everything"})
    report = run_node(tmp_path, config, expect=0).report

    frames = recorded_frames(tmp_path / "all")
    kept = [frame for number, frame in enumerate(frames) if wanted(number, source_of(frame))]
    assert len(frames) == FRAMES
    assert recorded_frames(tmp_path / "data") == kept
    pick = report["devices"]["pick"]
    assert (pick["frames_in"], pick["frames_out"]) == (FRAMES, len(kept))
    assert pick["filtered"] == FRAMES - len(kept)
    assert report["balanced"]


def test_a_misspelt_field_is_refused_with_its_place(tmp_path):
    path = write_config(tmp_path, line(pick={"type": "filter", "keep": {"sorce": 1}}, disk=DISK))
    number, text = next(pair for pair in enumerate(path.read_text().splitlines(), 1) if "sorce" in pair[1])
    message = "the format of 'board' has no field 'sorce' (did you mean 'source'?)"
    assert f"node.yaml:{number}:{text.index('sorce') + 1}: {message}" in weir("check", path, expect=2).stderr


def test_verify_may_end_a_branch(tmp_path):
    report = run_node(tmp_path, line(check={"type": "verify"}), expect=0).report
    assert (report["devices"]["check"]["frames_in"], report["devices"]["check"]["corrupt"]) == (FRAMES, 0)
    assert report["balanced"]


@pytest.mark.parametrize("fail_on, status", [([], 0), (["--fail-on", "corrupt"], 1)])
def test_verify_counts_corrupt_frames_and_forwards_them(tmp_path, fail_on, status):
    faults = {"corrupt": {"at": [0, 17, FRAMES - 1]}}
    config = line(driver={"faults": faults}, check={"type": "verify"}, bin={"type": "discard"})
    report = run_node(tmp_path, config, *fail_on, expect=status).report
    assert report["devices"]["check"]["corrupt"] == 3
    assert report["devices"]["bin"]["frames_out"] == FRAMES
    assert report["balanced"]


def test_verify_refuses_a_format_without_a_checksum(tmp_path):
    config = line(check={"type": "verify"})
    config["devices"]["board"]["format"] = {"preset": "sim", "fields": None}
    assert "no 32-bit field 'crc32c'" in weir("check", write_config(tmp_path, config), expect=2).stderr


def test_replicas_share_a_stages_input_even_on_a_pub_link(tmp_path):
    config = line(pick={"type": "filter", "prescale": 7, "replicas": 3}, disk=DISK,
                  driver={"generate": {"frames": FRAMES * 10, "size": SIZE}})
    config["devices"]["everything"] = {"type": "recorder", "directory": "all"}
    config["links"][0].update(to=["pick", "everything"], pattern="pub")
    devices = run_node(tmp_path, config, expect=0).report["devices"]

    assert sum(devices[f"pick-{number}"]["frames_in"] for number in (1, 2, 3)) == FRAMES * 10
    assert recorded_frames(tmp_path / "data") == recorded_frames(tmp_path / "all")[::7]

    # A replay rewrites a file that has endpoints, and never connects to them.
    config["links"].append({"from": "pick", "to": "tcp://127.0.0.1:1"})
    run_node(tmp_path, config, "--replay", tmp_path / "all", "--deterministic",
             "--output", tmp_path / "again", expect=0)
    assert recorded_frames(tmp_path / "again" / "disk") == recorded_frames(tmp_path / "data")


@pytest.mark.parametrize("devices, message", [
    ({"disk": {**DISK, "replicas": 2}}, "only for a stage"),
    ({"work": {"type": "relay", "replicas": 0}, "disk": DISK}, "replicas"),
    ({"work": {"type": "relay", "replicas": 2}, "work-2": DISK}, "like another device"),
])
def test_replicas_that_cannot_work_are_refused(tmp_path, devices, message):
    assert message in weir("check", write_config(tmp_path, line(**devices)), expect=2).stderr
