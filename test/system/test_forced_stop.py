"""A stop that cannot drain gives up the devices that hold it up, and no others."""

import pytest

from disks import disks_fixture  # noqa: F401
from nodes import board, stored
from support import Node, weir

FULL = "no space left on device"


def two_disks(full, relay):
    sender = "relay" if relay else "board"
    devices = {"board": {**board(size=1000), "pool": {"size": "16 MiB"}},
               "full": {"type": "recorder", "directory": full},
               "healthy": {"type": "recorder", "directory": "data", "on_close": ["touch", "closed"]}}
    links = [{"from": sender, "to": ["full", "healthy"], "pattern": "pub"}]
    if relay:
        devices["relay"] = {"type": "relay"}
        links.append({"from": "board", "to": "relay"})
    return {"devices": devices, "links": links, "supervision": {"drain": "2 s"}}


@pytest.mark.parametrize("relay", [pytest.param(False, marks=pytest.mark.quick), True])
def test_a_full_disk_does_not_take_the_healthy_recorder_with_it(tmp_path, disks, relay):
    config = two_disks(disks.make("small", "size=1m"), relay)
    with Node(tmp_path, config, "--frames", 8000) as node:
        node.wait_for_log(FULL)
        report = node.stop().expect(1).report
    states = {name: device["state"] for name, device in report["devices"].items()}
    assert states == dict.fromkeys(states, "finished") | {"full": "failed"}
    assert not [error for error in report["errors"] if "healthy" in error]
    assert (tmp_path / "closed").exists() and not list((tmp_path / "data").rglob("*.part"))
    assert weir("inspect", tmp_path / "data", "--json").json()["frames"] == stored(report, "healthy")
    assert stored(report, "healthy") == stored(report, "board")
