"""Disks that fill or fail, and recordings that were cut or damaged."""

import ctypes
import errno
import hashlib
import os
import platform
import random
import re
import resource
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import pytest

from disks import LIBC, disks_fixture  # noqa: F401
from plain_reader import PlainRecording
from support import Node, run_node, wait_until, weir

SIZE = 1000
FRAMES = 6000
FULL = "no space left on device"


def fill(disk, leave=0):
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - leave))


def generated(frames=None, **driver):
    return {"generate": {"size": SIZE, **({"frames": frames} if frames else {})}, **driver}


def node(driver, directory="data", drain="30 s", **recorder):
    return {"supervision": {"drain": drain},
            "devices": {"board": {"type": "readout", "format": "sim", "driver": {"type": "sim", **driver},
                                  "pool": {"size": "16 MiB"}},
                        "disk": {"type": "recorder", "directory": directory, **recorder}},
            "links": [{"from": "board", "to": "disk"}]}


def export(folder, *paths, expect=0):
    result = weir("export", *paths, "--to", "raw", "-o", folder / "exported", expect=expect)
    return (folder / "exported").read_bytes(), result.stderr


def exported_hash(folder, *paths):
    return hashlib.sha256(export(folder, *paths)[0]).hexdigest()


def inspect(*paths, expect=0):
    return weir("inspect", *paths, "--json", expect=expect).json()


def wait_for_trouble(running, cause):
    return running.wait_for(lambda status: cause in (status["devices"]["disk"]["trouble"] or ""))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A recording of 6 MB, and the hash of its frames."""
    folder = tmp_path_factory.mktemp("source")
    run_node(folder, node(generated(FRAMES)), expect=0)
    return folder / "data", exported_hash(folder, folder / "data")


@pytest.mark.parametrize("cure", [pytest.param("delete", marks=pytest.mark.quick), "grow"])
def test_full_disk_is_shown_and_loses_nothing_once_it_is_cleared(tmp_path, disks, source, cure):
    disk = disks.make("small", "size=8m")
    fill(disk, leave=2 << 20)
    with Node(tmp_path, node({"replay": source[0]}, disk)) as running:
        wait_for_trouble(running, FULL)
        running.wait_for_log(f"(?s)will be full in about.*{FULL}")
        wait_until(lambda: list(disk.rglob("*.weir")))
        metrics = running.metrics()
        assert metrics.total("weir_device_trouble", device="disk") == 1
        assert metrics.total("weir_recorder_write_errors_total") > 0
        assert metrics.total("weir_recorder_free_bytes") < 512 << 10
        assert metrics.total("weir_recorder_seconds_left") == 0
        assert running.get("/readyz")[0] == 503
        assert inspect(*disk.rglob("*.weir"))["frames"] > 1500

        if cure == "delete":
            (disk / "filler").unlink()
        else:
            disks.change(disk, "size=16m")
        result = running.wait().expect(0)
    assert "writing again" in result.stderr
    assert result.report["balanced"] and result.report["devices"]["disk"]["frames_out"] == FRAMES
    assert exported_hash(tmp_path, disk) == source[1]


@pytest.mark.parametrize("rate", ["max", "20 MB/s"])
def test_archiver_makes_room_on_a_disk_smaller_than_one_file(tmp_path, disks, source, rate):
    disk = disks.make("small", "size=2m")
    (tmp_path / "archive").mkdir()
    config = node({"replay": source[0], "rate": rate}, disk, on_close=["mv", "-t", tmp_path / "archive"])
    assert FULL in run_node(tmp_path, config, expect=0).stderr
    assert exported_hash(tmp_path, tmp_path / "archive") == source[1]


def test_trickle_leaves_room_to_close_its_file(tmp_path, disks):
    disk = disks.make("small", "size=64k")
    with Node(tmp_path, node(generated(rate="100 Hz"), disk)) as running:
        wait_for_trouble(running, FULL)
        assert inspect(*wait_until(lambda: list(disk.rglob("*.weir"))))["frames"] > 0


@pytest.mark.parametrize("fault", ["fills", "full", "read-only", "absent"])
def test_recorder_goes_on_in_the_next_directory(tmp_path, disks, source, fault):
    first = disks.make("first", "size=2m,ro" if fault in ("read-only", "absent") else "size=2m")
    if fault == "full":
        fill(first)
    directory = first / "unmounted" if fault == "absent" else first
    result = run_node(tmp_path, node({"replay": source[0]}, [directory, "second"]), expect=0)
    assert (FULL if fault in ("fills", "full") else "read-only file system") in result.stderr
    used = [first] * (fault == "fills") + [tmp_path / "second"]
    # Where there are two, neither is whole without the other.
    assert all(inspect(each, expect=len(used) - 1)["frames"] > 0 for each in used)
    assert exported_hash(tmp_path, *used) == source[1]
    assert (tmp_path / "second" / "run-000001" / "report.json").exists()
    assert all(path.stat().st_size > 0 for path in first.rglob("report.json"))


def test_recorder_without_a_usable_directory_ends_the_run_at_once(tmp_path, disks):
    disk = disks.make("disk", "size=1m,ro")
    result = run_node(tmp_path, node(generated(10), [disk, disk / "other"]), expect=1)
    assert result.stderr.count("read-only file system") == 2


def test_disk_that_turns_read_only_holds_the_run_until_it_is_back(tmp_path, disks, source):
    disk = disks.make("disk", "size=8m")
    fill(disk, leave=1 << 20)
    with Node(tmp_path, node({"replay": source[0]}, disk)) as running:
        wait_for_trouble(running, FULL)
        # The kernel refuses while the recorder has a file open for another try.
        wait_until(lambda: subprocess.run(["mount", "-o", "remount,ro,size=16m", disk]).returncode == 0)
        wait_for_trouble(running, "read-only file system")
        disks.change(disk, "rw")
        running.wait().expect(0)
    assert exported_hash(tmp_path, disk) == source[1]


def test_limit_on_file_size_loses_nothing(tmp_path):
    with Node(tmp_path, node(generated(rate="2 MB/s"))) as running:
        recorder = running.wait_for(lambda s: s["devices"]["disk"]["frames_out"])["devices"]["disk"]["pid"]
        _, hard = resource.prlimit(recorder, resource.RLIMIT_FSIZE)
        resource.prlimit(recorder, resource.RLIMIT_FSIZE, (100, hard))
        wait_for_trouble(running, "file too large")
        resource.prlimit(recorder, resource.RLIMIT_FSIZE, (hard, hard))
        report = running.stop().expect(0).report
    assert report["devices"]["disk"]["restarts"] == 0
    assert inspect(tmp_path / "data")["frames"] == report["sources"][0]["frames"]


def test_warning_comes_while_there_is_still_room(tmp_path, disks):
    disk = disks.make("small", "size=32m")
    with Node(tmp_path, node(generated(rate="1 MB/s"), disk, sync="1 h")) as running:
        running.wait_for_log(r"has .* left, and will be full in about \d+ s")
        metrics = running.metrics()
        assert 0 < metrics.total("weir_recorder_seconds_left") < 600
        assert 0 < metrics.total("weir_recorder_free_bytes") < 32 << 20
        result = running.stop().expect(0)
    assert result.stderr.count("will be full") == 1 and FULL not in result.stderr


@pytest.mark.parametrize("arguments", [[], ["--duration", "500 ms"]], ids=["signal", "duration"])
def test_stop_on_a_full_disk_ends_and_counts_what_was_not_written(tmp_path, disks, arguments):
    disk = disks.make("small", "size=1m")
    with Node(tmp_path, node(generated(), disk, drain="500 ms"), *arguments) as running:
        running.wait_for_log(FULL)
        result = (running.wait(20) if arguments else running.stop(timeout=20)).expect(1)
    assert re.search(f"waiting for disk .*{FULL}.* 500 ms", result.stderr)
    lost = result.report["sources"][0]["frames"] - inspect(*disk.rglob("*.weir"))["frames"]
    line, = [error for error in result.report["errors"] if error.startswith("disk: ")]
    assert line.startswith(f"disk: {lost:,} frames were not written") and line.endswith(FULL)
    assert line in result.stdout and not result.report["complete"]


def fail_every_fdatasync():
    """Gives this process a seccomp filter under which fdatasync returns EIO."""
    number = {"x86_64": 75, "aarch64": 83}[platform.machine()]
    load_number, jump_if_equal, give, give_errno, allow = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
    steps = [(load_number, 0, 0, 0), (jump_if_equal, 0, 1, number),
             (give, 0, 0, give_errno | errno.EIO), (give, 0, 0, allow)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    set_no_new_privs, set_seccomp, mode_filter = 38, 22, 2
    assert LIBC.prctl(set_no_new_privs, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    assert LIBC.prctl(set_seccomp, ctypes.c_ulong(mode_filter), program) == 0


@pytest.mark.parametrize("sync", ["1 ms", "1 h"], ids=["while open", "at the close"])
def test_failed_sync_fails_the_run_and_names_the_file(tmp_path, sync):
    config = node(generated(300, rate="1 kHz"), sync=sync)
    result = run_node(tmp_path, config, expect=1, preexec_fn=fail_every_fdatasync)
    files = sorted((tmp_path / "data").rglob("*.weir"))
    assert result.report["errors"] == [
        f"disk: cannot sync {path}.part: input/output error; frames in that file may be lost"
        for path in files]
    assert inspect(*files)["frames"] == 300


def test_removing_the_open_file_fails_the_run(tmp_path):
    with Node(tmp_path, node(generated(rate="1 kHz"))) as running:
        running.wait_for(lambda status: status["devices"]["disk"]["frames_out"])
        path, = tmp_path.rglob("*.part")
        path.unlink()
        assert str(path) in running.stop().expect(1).report["errors"][0]


def test_killed_recorder_stores_nothing_twice_though_its_files_are_archived(tmp_path):
    archive = tmp_path / "archive"
    archive.mkdir()
    config = node(generated(rate="500 kB/s"), rotate={"size": "32 KiB"}, on_close=["mv", "-t", archive])
    with Node(tmp_path, config) as running:
        for kills in range(10):
            archived = len(list(archive.iterdir()))
            wait_until(lambda: len(list(archive.iterdir())) > archived)
            status = running.wait_for(lambda s: s["devices"]["disk"]["restarts"] == kills
                                      and s["devices"]["disk"]["state"] == "running")
            os.kill(status["devices"]["disk"]["pid"], signal.SIGKILL)
        report = running.stop().expect(0).report
    assert report["devices"]["disk"]["restarts"] == 10 and not list((tmp_path / "data").rglob("*.weir*"))
    stored = sum(frames for path in archive.iterdir()
                 for kind, _, _, frames in PlainRecording(path).chunks if kind == 1)
    assert stored == inspect(archive)["frames"] == report["sources"][0]["frames"]


@pytest.fixture(scope="module")
def rotated(tmp_path_factory):
    """A run directory of several files, each with several chunks."""
    folder = tmp_path_factory.mktemp("rotated")
    run_node(folder, node(generated(250), rotate={"size": "64 KiB"}), expect=0)
    return folder / "data" / "run-000001"


class Specimen:
    def __init__(self, run):
        path = sorted(run.glob("*.weir"))[1]
        self.content = path.read_bytes()
        plain = PlainRecording(path)
        self.chunks, self.raw = plain.chunks, plain.raw()

    def offsets(self, kind):
        return [offset for found, offset, _, _ in self.chunks if found == kind]

    def frames_left_in(self, content):
        kept, at = b"", 0
        for kind, offset, size, frames in self.chunks:
            if kind == 1:
                if content[offset:offset + size] == self.content[offset:offset + size]:
                    kept += self.raw[at:at + frames * SIZE]
                at += frames * SIZE
        return kept


def expect_readers_give(folder, path, frames, named):
    """inspect, export and replay each give these frames, say `named` and end with status 1."""
    assert inspect(path, expect=1)["frames"] * SIZE == len(frames)
    assert named in weir("inspect", path, expect=1).stdout
    exported, log = export(folder, path, expect=1)
    assert exported == frames and named in log
    result = run_node(folder, node({"replay": path}, "again"), expect=1)
    assert named in result.stderr and "damaged or unfinished" in result.report["errors"][0]
    assert export(folder, Path(result.report["directories"][0]))[0] == frames


def test_cut_recording_gives_every_whole_chunk(tmp_path, rotated):
    specimen = Specimen(rotated)
    size, second = len(specimen.content), specimen.offsets(1)[1]
    cuts = [0, 5, 47, 60, specimen.offsets(2)[0] + 70, second - 1, second, second + 1, second + 64,
            specimen.offsets(4)[0] + 70, size - 64, size - 1, *random.Random(1).sample(range(size), 6)]
    for cut in cuts:
        path = tmp_path / f"cut-{cut}.weir"
        path.write_bytes(specimen.content[:cut])
        expect_readers_give(tmp_path, path, specimen.frames_left_in(specimen.content[:cut]),
                            f"{path}: unfinished")


@pytest.mark.parametrize("place", ["magic", "header", "chunk head", "frames", "index", "end mark",
                                   "first block", "middle blocks", "last block"])
def test_damaged_recording_gives_every_whole_chunk(tmp_path, rotated, place):
    specimen = Specimen(rotated)
    content, middle = bytearray(specimen.content), specimen.offsets(1)[2]
    flips = {"magic": 1, "header": 60, "chunk head": middle + 20, "frames": middle + 500,
             "index": specimen.offsets(4)[0] + 70, "end mark": len(content) - 10}
    if place in flips:
        content[flips[place]] ^= 0x10
    else:
        start, size = {"first block": (0, 4096), "middle blocks": (20480, 12288),
                       "last block": (len(content) - 4096, 4096)}[place]
        content[start:start + size] = bytes(size)
    path = tmp_path / "damaged.weir"
    path.write_bytes(content)
    expect_readers_give(tmp_path, path, specimen.frames_left_in(content), f"{path}: skipped")


def test_file_of_a_killed_node_gives_every_completed_frame(tmp_path):
    with Node(tmp_path, node(generated(rate="1 kHz"))) as running:
        stored = running.wait_for(lambda s: s["devices"]["disk"]["frames_out"])["devices"]["disk"]
        os.kill(stored["pid"], signal.SIGSTOP)
        running.send_signal(signal.SIGSTOP)
        os.kill(stored["pid"], signal.SIGKILL)
    frames, _ = export(tmp_path, tmp_path / "data", expect=1)
    assert len(frames) >= stored["frames_out"] * SIZE
    expect_readers_give(tmp_path, tmp_path / "data", frames, ".part: unfinished")


def test_absent_middle_file_is_named(tmp_path, rotated):
    run = Path(shutil.copytree(rotated, tmp_path / "run"))
    files = sorted(run.glob("*.weir"))
    files.pop(1).unlink()
    frames, _ = export(tmp_path, *files)
    expect_readers_give(tmp_path, run, frames, "test-disk-run000001: file 0001 is absent")
    assert not inspect(run, expect=1)["complete"]
    files[0].unlink()
    assert "files 0000 to 0001 are absent" in inspect(run, expect=1)["absent"][0]


def test_dead_letters_are_read_only_when_named(tmp_path, rotated):
    run = Path(shutil.copytree(rotated, tmp_path / "run"))
    (run / "dead-letter").mkdir()
    first = sorted(run.glob("*.weir"))[0]
    frames = PlainRecording(first).raw()
    letter = first.rename(run / "dead-letter" / "stage.weir")
    assert inspect(run, expect=1)["frames"] == 250 - len(frames) // SIZE
    for path in (letter, letter.parent):
        assert export(tmp_path, path)[0] == frames
        report = run_node(tmp_path, node({"replay": path}), expect=0).report
        assert report["devices"]["disk"]["frames_out"] * SIZE == len(frames)
