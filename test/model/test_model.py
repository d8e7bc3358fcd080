"""Spin finds no fault in the models of the link, and finds the right one when a safeguard is taken out."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest


def search(folder, model, settings, optimise):
    """What the verifier prints."""
    assert shutil.which("spin"), "spin is missing: run deploy/install-packages.sh test"
    shutil.copy(Path(__file__).with_name(f"{model}.pml"), folder)
    for command in (
        ["spin", *(f"-D{setting}" for setting in settings.split()), "-a", f"{model}.pml"],
        ["gcc", optimise, "-w", "-DSAFETY", "-DMEMLIM=1024", "-o", "pan", "pan.c"],
        # -E: processes never end here, and each model has an assertion on the states where all stand still.
        ["./pan", "-E", "-n", "-w22"],
    ):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("model, settings", [
    ("wake", ""),
    ("chain", "FRAMES=2 SLOTS=1 DEATHS=2"),
    ("chain", "FRAMES=3 SLOTS=2 DEATHS=1"),
])
def test_a_full_search_finds_no_fault(tmp_path, model, settings):
    said = search(tmp_path, model, settings, "-O1")
    assert "errors: 0\n" in said and "Full statespace search" in said, said
    assert not re.search("Search not completed|depth too small|MEMLIM|out of memory", said), said
    # A model that stands still from the start would pass the rest.
    assert int(re.search(r"(\d+) states, stored", said)[1]) > 1000, said


@pytest.mark.parametrize("model, change, broken", [
    ("wake", "NO_SLEEPER_FENCE", "no_lost_wake_up"),
    ("wake", "NO_WAKER_FENCE", "no_lost_wake_up"),
    ("wake", "NO_SECOND_LOOK", "no_lost_wake_up"),
    ("chain", "NO_LEASE", "slot_is_intact"),
    ("chain", "FREE_BEFORE_COMMIT", "slot_is_intact"),
    ("chain", "NO_RESEND", "all_delivered"),
    ("chain", "NO_KEYS", "stored_once"),
])
def test_each_safeguard_is_needed(tmp_path, model, change, broken):
    said = search(tmp_path, model, change, "-O0")
    assert re.findall(r"assertion violated (\w+)", said) == [broken], said
