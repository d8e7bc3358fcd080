"""A run directory knows its files, and a recorder copes with what others do to them and to its disk."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from analysis import export_raw, generated, record, verdict_of
from disks import disks_fixture  # noqa: F401
from nodes import board, stored
from plain_reader import PlainRecording
from support import Node, run_node, wait_until, weir

SMALL_FILES = {"type": "recorder", "directory": "data", "rotate": {"size": "32 KiB"}}
FULL = "no space left on device"


def node_of(source, pattern="pub", **recorders):
    return {"devices": {"board": source, **recorders},
            "links": [{"from": "board", "to": list(recorders), "pattern": pattern}]}


def files_of(run, recorder):
    return sorted(run.glob(f"test-{recorder}-*.weir"))


@pytest.fixture(name="two_recorders", scope="module")
def two_recorders_fixture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    run_node(folder, node_of(generated(600, size=200), a=SMALL_FILES, b=SMALL_FILES), expect=0)
    return folder / "data" / "run-000001"


@pytest.mark.unsanitized
@pytest.mark.parametrize("gone, said", [
    (slice(0, 1), "file 0000 is absent"), (slice(1, 3), "files 0001 to 0002 are absent"),
    (slice(-1, None), "the files after"), (slice(None), "all files are absent")])
def test_a_run_directory_names_the_files_that_it_lacks(tmp_path, two_recorders, gone, said):
    run = Path(shutil.copytree(two_recorders, tmp_path / "run-000001"))
    (run / "report.json").unlink()
    (tmp_path / "archive").mkdir()
    for path in files_of(run, "b")[gone]:
        path.rename(tmp_path / "archive" / path.name)
    found = verdict_of(tmp_path, run, expect=1)
    assert (found["complete"], found["quality"], len(found["absent"])) == (False, "failed", 1)
    assert found["absent"][0].startswith(f"test-b-run000001: {said}")
    assert said in export_raw(tmp_path, run, expect=1)[1]
    assert verdict_of(tmp_path, run, tmp_path / "archive")["quality"] == "good"


@pytest.mark.unsanitized
def test_a_file_that_is_named_alone_is_whole(tmp_path, two_recorders):
    files = files_of(two_recorders, "a")
    for path in (files[0], files[1], files[-1]):
        found = verdict_of(tmp_path, path)
        assert (found["complete"], found["quality"]) == (True, "good")


@pytest.mark.unsanitized
def test_an_archive_of_one_recorder_is_whole_under_any_names(tmp_path):
    (tmp_path / "archive").mkdir()
    mover = SMALL_FILES | {"on_close": ["mv", "-t", tmp_path / "archive"]}
    run_node(tmp_path, node_of(generated(600, size=200), a=mover, b=SMALL_FILES), expect=0)
    for number, path in enumerate(sorted((tmp_path / "archive").iterdir(), reverse=True)):
        path.rename(path.with_name(f"{number}.weir"))
    assert verdict_of(tmp_path, tmp_path / "archive")["quality"] == "good"
    (tmp_path / "archive" / "0.weir").unlink()
    assert "the files after" in verdict_of(tmp_path, tmp_path / "archive", expect=1)["absent"][0]


def test_one_run_does_not_stand_in_for_another_of_the_same_name(tmp_path):
    runs = [record(tmp_path / name, generated(600, size=200), rotate={"size": "32 KiB"}) for name in "xy"]
    files_of(runs[0], "disk")[1].unlink()
    assert "file 0001 is absent" in weir("inspect", *runs, expect=1).stdout


def open_file(node, folder):
    node.wait_for(stored)
    return next((folder / "data").rglob("*.part"))


def cut(path):
    os.truncate(path, 100)


def replace(path):
    os.rename(shutil.copy(path, path.parent / "copy"), path)


def move_directory(path):
    path.parent.rename(path.parent.with_name("moved"))


@pytest.mark.quick
@pytest.mark.parametrize("harm", [Path.unlink, cut, replace, move_directory])
def test_harm_to_the_open_file_fails_the_run_and_later_frames_are_safe(tmp_path, harm):
    with Node(tmp_path, node_of(board("1 kHz", size=1000), disk=SMALL_FILES | {"rotate": {}})) as node:
        node.wait_for(lambda status: stored(status) > 20)
        part = open_file(node, tmp_path)
        harm(part)
        node.wait_for_log("by someone else while it was open")
        report = node.stop().expect(1).report
    assert str(part) in report["errors"][0]
    last, = (tmp_path / "data" / "run-000001").glob("*.weir")
    found = weir("inspect", last, "--json", expect=0).json()
    assert found["quality"] == "failed" and str(part) in found["errors"][0]
    assert found["streams"][0]["last_number"] == stored(report) - 1


def test_names_that_are_taken_cost_no_frame_and_raise_no_alarm(tmp_path):
    with Node(tmp_path, node_of(board("1 kHz"), disk=SMALL_FILES | {"rotate": {"size": "256 KiB"}})) as node:
        part = open_file(node, tmp_path)
        squatters = [part.with_suffix(""), part.with_name(part.name.replace("-0000.weir.part", "-0001.weir"))]
        for path in squatters:
            path.write_text("someone else's")
        wait_until(lambda: list(part.parent.glob("*-0002.weir*")))
        report = node.stop().expect(0).report
    for path in squatters:
        assert path.read_text() == "someone else's"
        path.unlink()
    assert part.with_name(part.name.replace(".weir.part", ".1.weir")).exists()
    found = weir("inspect", part.parent, "--json", expect=0).json()
    assert (found["frames"], found["quality"], found["streams"][0]["whole"]) == (stored(report), "good", True)


def recorder_in(directory):
    return {"type": "recorder", "directory": directory}


def big_board(frames):
    return generated(frames, size=1000) | {"pool": {"size": "8 MiB"}}


@pytest.mark.parametrize("room", ["1m", "4k"])
def test_behind_push_a_full_disk_leaves_its_frames_to_the_other_recorder(tmp_path, disks, room):
    small = disks.make("small", f"size={room}")
    config = node_of(big_board(30000), "push", full=recorder_in(small), fine=recorder_in("data"))
    result = run_node(tmp_path, config, expect=0)
    assert FULL in result.stderr and result.report["balanced"]
    assert stored(result.report, "full") + stored(result.report, "fine") == 30000
    used = [small] * (room == "1m") + [tmp_path / "data"]
    found = weir("inspect", *used, "--json", expect=0).json()
    assert (found["frames"], found["quality"], found["streams"][0]["whole"]) == (30000, "good", True)


def test_behind_push_frames_wait_while_every_disk_is_full(tmp_path, disks):
    both = [disks.make(name, "size=256k") for name in "ab"]
    config = node_of(big_board(1000), "push", a=recorder_in(both[0]), b=recorder_in(both[1]))
    with Node(tmp_path, config) as node:
        node.wait_for(lambda status: all(FULL in (status["devices"][name]["trouble"] or "") for name in "ab"))
        disks.change(both[1], "size=8m")
        assert node.wait().expect(0).report["balanced"]
    copies = sum(len(PlainRecording(path).frames) for disk in both for path in disk.rglob("*.weir"))
    assert copies == weir("inspect", *both, "--json", expect=0).json()["frames"] == 1000


@pytest.mark.unsanitized
def test_devices_say_that_they_give_up_on_a_full_disk_without_their_supervisor(tmp_path, disks):
    small = disks.make("small", "size=1m")
    config = node_of(big_board(30000), disk=recorder_in(small)) | {"supervision": {"drain": "1 s"}}
    with Node(tmp_path, config) as node:
        node.wait_for(lambda status: FULL in (status["devices"]["disk"]["trouble"] or ""))
        node.send_signal(signal.SIGKILL)
        wait_until(lambda: not node.processes())
        assert "disk: giving up 1 s after the supervisor died" in node.stderr
    found = verdict_of(tmp_path, small, expect=1)
    assert (found["complete"], found["quality"]) == (False, "failed")
