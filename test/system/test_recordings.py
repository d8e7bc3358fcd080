"""Recordings as a user meets them: the recorder's files, `weir inspect` and `weir export`."""

import hashlib
import json
import resource
import shutil
import struct

import pytest

from plain_reader import PlainRecording, crc32c
from support import Node, ROOT, expected_samples, run_node, wait_until, weir

# 40 generated frames of two sources, each of which lacks one. This file must never be made anew.
VERSION_1 = ROOT / "test" / "data" / "version1.weir"
VERSION_1_SHA256 = "82f4a789a91a08b1ca9fa16b1edfdc27033c0e78b9ef614c824604de1f95400c"


def inspect(*arguments, expect=0):
    return weir("inspect", *arguments, "--json", expect=expect).json()


def export(folder, *arguments, to="raw", expect=0):
    weir("export", *arguments, "--to", to, "-o", folder / "exported", expect=expect)
    return (folder / "exported").read_bytes()


def generator(frames, size=200, sources=1, **driver):
    generate = {"size": size, "sources": sources, **({"frames": frames} if frames else {})}
    return {"type": "readout", "driver": {"type": "sim", "generate": generate, **driver}}


def node(board, stage=None, **recorder):
    devices = {"board": board, **({"stage": stage} if stage else {}),
               "disk": {"type": "recorder", "directory": "data", **recorder}}
    names = list(devices)
    return {"devices": devices, "links": [{"from": a, "to": b} for a, b in zip(names, names[1:])]}


def files_in(folder):
    return sorted((folder / "data" / "run-000001").glob("*.weir"))


@pytest.mark.quick
def test_version_1_recording_still_opens(tmp_path):
    found = inspect(VERSION_1)
    assert (found["frames"], found["complete"], found["damaged_chunks"]) == (40, True, 0)
    assert [(s["id"], s["frames"], s["missing"]) for s in found["sources"]] == [
        ({"source": 0}, 20, 1), ({"source": 1}, 20, 1)]
    raw = export(tmp_path, VERSION_1)
    assert hashlib.sha256(raw).hexdigest() == VERSION_1_SHA256
    assert PlainRecording(VERSION_1).raw() == raw
    assert "2 missing" in weir("inspect", VERSION_1, expect=0).stdout


@pytest.mark.quick
def test_damaged_chunk_is_named_and_the_rest_exported(tmp_path):
    plain = PlainRecording(VERSION_1)
    _, offset, size, frames = next(chunk for chunk in plain.chunks if chunk[0] == 1)
    content = bytearray(VERSION_1.read_bytes())
    content[offset + size // 2] ^= 1
    damaged = tmp_path / "damaged {é}"
    damaged.write_bytes(content)

    found = inspect(damaged, expect=1)
    assert (found["frames"], found["not_recorded"], found["damaged_chunks"]) == (40 - frames, frames, 1)
    assert (found["damage"][0]["offset"], found["damage"][0]["size"]) == (offset, size)
    assert f"at offset {offset}" in weir("inspect", damaged, expect=1).stdout
    assert export(tmp_path, damaged, expect=1) == plain.raw()[frames * 64:]
    assert export(tmp_path, damaged, VERSION_1, expect=1) == plain.raw()


def test_cut_recording_is_unfinished_and_counted_from_its_frames(tmp_path):
    _, offset, _, _ = [chunk for chunk in PlainRecording(VERSION_1).chunks if chunk[0] == 1][1]
    cut = tmp_path / "cut.weir.part"
    cut.write_bytes(VERSION_1.read_bytes()[:offset + 100])
    found = inspect(tmp_path, expect=1)
    assert (found["frames"], found["complete"], found["missing"]) == (20, False, 2)
    assert not found["streams"][0]["whole"]
    assert sum(source["frames"] for source in found["sources"]) == 20


def test_gap_records_tell_missing_from_not_recorded_in_a_part(tmp_path):
    # The second frame chunk has frames 20 to 39, and the final totals follow it.
    content = bytearray(VERSION_1.read_bytes())
    _, offset, size, _ = [chunk for chunk in PlainRecording(VERSION_1).chunks if chunk[0] == 1][1]
    # Its table starts with the step to frame 30. Move all rows 20 frames on, which leaves a hole.
    table, = struct.unpack_from("<I", content, offset + 48)
    content[offset + size - table] += 2 * 20
    struct.pack_into("<2Q", content, offset + 24, 40, 59)
    struct.pack_into("<I", content, offset + 56, crc32c(content[offset + 64:offset + size]))
    struct.pack_into("<I", content, offset + 60, crc32c(content[offset:offset + 60]))
    (tmp_path / "part.weir").write_bytes(content[:offset + size])
    found = inspect(tmp_path, expect=1)
    assert (found["frames"], found["missing"], found["not_recorded"]) == (40, 2, 20)
    assert [source["missing"] for source in found["sources"]] == [None, None]


def test_export_selects_by_source(tmp_path):
    frames = [frame for _, (_, frame) in sorted(PlainRecording(VERSION_1).frames.items())]
    assert export(tmp_path, VERSION_1, "--source", "source=0x1") == b"".join(f for f in frames if f[8] == 1)
    assert export(tmp_path, VERSION_1, "--source", "source=1", "--source", "source=0") == b"".join(frames)


def test_pcap_keeps_arrival_times_and_has_good_ip_headers(tmp_path):
    capture = export(tmp_path, VERSION_1, to="pcap")
    offset = 24
    for _, (arrival, frame) in sorted(PlainRecording(VERSION_1).frames.items()):
        seconds, nanoseconds, size, _ = struct.unpack_from("<4I", capture, offset)
        packet = capture[offset + 16:offset + 16 + size]
        assert (seconds * 10**9 + nanoseconds, packet[42:]) == (arrival, frame)
        assert sum(struct.unpack("!10H", packet[14:34])) % 0xFFFF == 0
        offset += 16 + size
    assert offset == len(capture)


@pytest.mark.parametrize("arguments, status, message", [
    (["--to", "rwa", "-o", "out"], 2, "'raw'"),
    (["--to", "raw", "-o", "out", "--device", "bord"], 2, "'board'"),
    (["--to", "raw", "-o", "out", "--source", "fec=2"], 2, "no field 'fec'"),
    (["--to", "raw", "-o", "out", "--source", "2"], 2, "fec=2"),
    (["--to", "raw", "-o", "link"], 2, "would overwrite the input"),
    (["--to", "raw", "-o", "other.weir"], 2, "would overwrite the recording"),
    (["--to", "raw", "-o", "absent/out"], 1, "cannot create absent/out"),
])
def test_export_refuses_clearly_and_harms_nothing(tmp_path, arguments, status, message):
    for name in ("in.weir", "other.weir"):
        shutil.copy(VERSION_1, tmp_path / name)
    (tmp_path / "link").symlink_to("in.weir")
    assert message in weir("export", "in.weir", *arguments, cwd=tmp_path, expect=status).stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [VERSION_1.read_bytes()] * 3


def test_failed_write_is_an_error_and_leaves_no_part(tmp_path):
    result = weir("export", VERSION_1, "--to", "raw", "-o", tmp_path / "out", expect=1,
                  preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)))
    assert "file too large" in result.stderr
    assert not (tmp_path / "out").exists()


def test_inspect_says_what_is_wrong_with_a_path(tmp_path):
    assert "no such file" in weir("inspect", tmp_path / "absent", expect=2).stderr
    assert "holds no recording" in weir("inspect", tmp_path, expect=2).stderr
    (tmp_path / "notes").write_text("some text")
    assert "--format" in weir("inspect", tmp_path / "notes", expect=2).stderr
    assert "matches" in weir("inspect", tmp_path / "notes", "--format", "sim", expect=1).stderr


def test_inspect_takes_a_format_as_preset_file_or_text(tmp_path):
    stream = tmp_path / "stream"
    stream.write_bytes(b"junk!" + PlainRecording(VERSION_1).raw())
    (tmp_path / "format.yaml").write_text("preset: sim\n")
    for form in ("sim", tmp_path / "format.yaml", "{preset: sim}"):
        found = inspect(stream, "--format", form)
        assert (found["frames"], found["skipped_bytes"]) == (40, 5)


def test_inspect_gives_the_expected_counts_of_every_sample(samples):
    for entry in expected_samples().values():
        form = entry["format"] if isinstance(entry["format"], str) else json.dumps(entry["format"])
        port = ["--udp-port", entry["udp_port"]] if "udp_port" in entry else []
        found = inspect(samples / entry["file"], "--format", form, *port, expect=None)
        for key in ("frames", "bytes", "malformed", "skipped_bytes"):
            assert found[key] == entry[key], (entry["file"], key)
        for source in entry["sources"]:
            assert any(source.items() <= other.items() for other in found["sources"]), entry["file"]


@pytest.mark.quick
def test_rotated_files_each_stand_alone_and_together_equal_the_report(tmp_path):
    board = generator(2000, sources=3, faults={"drop": {"at": [100, 1500]}})
    copy = ["cp", "--target-directory", tmp_path / "my archive"]
    (tmp_path / "my archive").mkdir()
    report = run_node(tmp_path, node(board, rotate={"size": "64 KiB"}, on_close=copy), expect=0).report

    files = files_in(tmp_path)
    assert [path.name for path in files] == [f"test-disk-run000001-{i:04}.weir" for i in range(len(files))]
    assert len(files) >= 7 and all(path.stat().st_size <= 65536 for path in files)
    assert sorted(path.name for path in (tmp_path / "my archive").iterdir()) == [path.name for path in files]
    whole = inspect(tmp_path / "data")
    assert (whole["frames"], whole["missing"], whole["sources"]) == (1998, 2, report["sources"])

    parts = [inspect(path) for path in files]
    assert sum(source["frames"] for part in parts for source in part["sources"]) == 1998
    plain = [PlainRecording(path) for path in files]
    assert b"".join(each.raw() for each in plain) == export(tmp_path, *reversed(files))
    assert list(plain[-1].totals.values()) == [{"frames": 1998, "bytes": 1998 * 200, "missing": 2}]


def test_filtered_frames_are_not_recorded_rather_than_missing(tmp_path):
    board = generator(1000, faults={"drop": {"at": [500]}})
    report = run_node(tmp_path, node(board, {"type": "filter", "prescale": 3}), expect=0).report
    found = inspect(tmp_path / "data")
    assert (found["missing"], found["not_recorded"]) == (1, report["devices"]["stage"]["filtered"])
    assert found["sources"] == report["sources"]


def test_trickle_is_readable_while_the_run_goes_on_and_old_files_close(tmp_path):
    with Node(tmp_path, node(generator(None, rate="20 Hz"), rotate={"age": "300 ms"})) as running:
        def frames_in_open_file():
            assert running.process.poll() is None
            result = weir("inspect", tmp_path / "data", "--json")
            return result.status == 1 and result.stdout and result.json()["frames"]

        wait_until(frames_in_open_file)
        wait_until(lambda: len(files_in(tmp_path)) >= 2)
        report = running.stop().expect(0).report
    assert inspect(tmp_path / "data")["frames"] == report["devices"]["disk"]["frames_out"]
    assert not list(tmp_path.rglob("*.part"))


def test_second_run_leaves_the_first_alone(tmp_path):
    run_node(tmp_path, node(generator(10)), expect=0)
    first = [path.read_bytes() for path in files_in(tmp_path)]
    run_node(tmp_path, node(generator(20)), expect=0)
    assert [path.read_bytes() for path in files_in(tmp_path)] == first
    assert [(s["run"], s["frames"]) for s in inspect(tmp_path / "data")["streams"]] == [(1, 10), (2, 20)]


def test_exported_pcap_replays_to_the_same_frames(tmp_path):
    (tmp_path / "frames.pcap").write_bytes(export(tmp_path, VERSION_1, to="pcap"))
    board = {"type": "readout", "format": "sim", "driver": {"type": "sim", "replay": "frames.pcap"}}
    run_node(tmp_path, node(board), expect=0)
    assert export(tmp_path, tmp_path / "data") == PlainRecording(VERSION_1).raw()


def test_export_selects_by_readout_and_refuses_frames_too_large_for_udp(tmp_path):
    config = node(generator(10))
    config["devices"]["camera"] = generator(2, size=70000)
    config["links"].append({"from": "camera", "to": "disk"})
    run_node(tmp_path, config, expect=0)
    assert len(export(tmp_path, tmp_path / "data", "--device", "camera")) == 140000
    assert len(export(tmp_path, tmp_path / "data", "--device", "board", to="pcap")) == 24 + 10 * 258
    refusal = weir("export", tmp_path / "data", "--to", "pcap", "-o", tmp_path / "all.pcap", expect=1)
    assert "70,000 bytes" in refusal.stderr
    assert not (tmp_path / "all.pcap").exists()
