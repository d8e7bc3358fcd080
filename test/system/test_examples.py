"""Every file in examples/ is valid. Those with simulated boards run, and do what their comments say."""

import re
import shutil

import pytest

from support import BIN_DIR, ROOT, run_node, weir

EXAMPLES = sorted(path.name for path in (ROOT / "examples").glob("*.yaml"))
# A sanitizer build has no modules.
NEED_A_MODULE = {"hdf5.yaml"}


def run_example(folder, name, *arguments, expect=0):
    config = shutil.copy(ROOT / "examples" / name, folder)
    return run_node(folder, config, "--set", "monitoring.listen=off", *arguments, expect=expect).report


@pytest.mark.quick
@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.unsanitized) if name in NEED_A_MODULE
                                  else name for name in EXAMPLES])
def test_example_is_valid_and_balances(tmp_path, name):
    devices = weir("check", ROOT / "examples" / name, "--json", expect=0).json()["devices"]
    free_ports = [f"--set=devices.{key}.address=tcp://127.0.0.1:0" for key, device in devices.items()
                  if device["type"] == "tap"]
    if {device["driver"]["type"] for device in devices.values() if "driver" in device} != {"sim"}:
        # It needs a board or peers, and other tests supply them.
        return
    report = run_example(tmp_path, name, "--frames", 1000, *free_ports)
    assert report["complete"] and report["balanced"]
    assert report["devices"]["board"]["frames_out"] == 1000


def test_the_quickstarts_replay_gives_what_was_recorded(tmp_path):
    recorded = run_example(tmp_path, "simulated.yaml")
    replayed = run_example(tmp_path, "simulated.yaml", "--replay", "data/run-000001", "--output", "replayed")
    assert replayed["sources"] == recorded["sources"]
    assert replayed["devices"]["disk"]["frames_out"] == 20000
    assert replayed["devices"]["check"]["corrupt"] == 0


@pytest.mark.unsanitized
def test_the_quickstart_builds_all_that_is_installed():
    build = BIN_DIR.parent
    line, = re.findall(r"^cmake --build .*", (ROOT / "deploy/quickstart.sh").read_text(), re.MULTILINE)
    targets = line.partition("--target")[2].split() or ["all"]
    commands = weir("-C", build, "-t", "commands", *targets, program="ninja", expect=0).stdout
    scripts = "".join(path.read_text() for path in [build / "cmake_install.cmake",
                                                    *build.glob("*/cmake_install.cmake")])
    installed = re.findall(rf'FILES "{re.escape(str(build))}/((?:bin|lib|share)/[^"]+)"', scripts)
    assert "share/weir.1" in installed
    assert [path for path in installed if path not in commands] == []


def test_workers_share_the_frames(tmp_path):
    devices = run_example(tmp_path, "workers.yaml")["devices"]
    assert devices["worker1"]["frames_in"] + devices["worker2"]["frames_in"] == 20000
    assert devices["disk"]["frames_out"] == 20000


def test_the_side_branch_accounts_for_all_that_it_left_out(tmp_path):
    devices = run_example(tmp_path, "side-branch.yaml")["devices"]
    left_out = devices["thin"]["filtered"] + sum(devices["thin"]["dropped"].values())
    assert devices["disk"]["frames_out"] == devices["samples"]["frames_out"] + left_out == 20000


def test_the_faulty_board_is_found_out(tmp_path):
    report = run_example(tmp_path, "faulty-board.yaml", "--fail-on", "missing,corrupt", expect=1)
    assert [report["sources"][0][key] for key in ("missing", "repeated", "reordered")] == [3, 1, 1]
    assert report["devices"]["check"]["corrupt"] == 2
    assert len(report["failures"]) == 2
