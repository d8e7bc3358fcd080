"""Frames between nodes, over `protocol: weir`."""

import json
import os
import random
import signal

import pytest

from nodes import board, export_digest, stored
from support import Node, run_node, weir, write_config

DISK = {"type": "recorder", "directory": "data"}
UPLINK, DOWNLINK = "board.out.0", "disk.in.0"


@pytest.fixture(name="address")
def address_fixture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("n")
    return lambda name="a": f"ipc://{folder}/{name}"


def sender(source, to, **link):
    return {"name": "sender", "devices": {"board": source}, "links": [{"from": "board", "to": to, **link}]}


def receiver(address, name="receiver", sink=DISK, **link):
    return {"name": name, "devices": {"disk": sink}, "links": [{"from": address, "to": "disk", **link}]}


def calm_digest(folder, source):
    config = {"devices": {"board": source, "disk": DISK}, "links": [{"from": "board", "to": "disk"}]}
    run_node(folder / "calm", config, expect=0)
    return export_digest(folder / "calm" / "data")


def inspect(*paths):
    return json.loads(weir("inspect", *paths, "--json", expect=0).stdout)


@pytest.mark.quick
@pytest.mark.parametrize("size, frames", [(64, 50000), (8192, 3000), (3 << 20, 30)])
def test_frames_keys_and_the_end_of_the_run_cross_the_link(tmp_path, address, size, frames):
    source = board(frames=frames, size=size, sources=3)
    source["driver"]["faults"] = {"drop": {"at": [7]}}
    with Node(tmp_path / "to", receiver(address())) as far:
        near = run_node(tmp_path / "from", sender(source, address()), expect=0).report
        report = far.wait().expect(0).report
    assert near["balanced"] and report["balanced"] and report["complete"]
    assert stored(near, UPLINK) == stored(report) == report["devices"][DOWNLINK]["frames_in"] == frames - 1
    assert export_digest(tmp_path / "to" / "data") == calm_digest(tmp_path, source)
    assert inspect(tmp_path / "to" / "data")["sources"] == inspect(tmp_path / "calm" / "data")["sources"]


def test_compressed_and_scattered_frames_cross_it_and_the_sender_may_bind(tmp_path, address):
    def thinned(to):
        devices = {"board": board(frames=5000), "thin": {"type": "filter", "prescale": 3},
                   "small": {"type": "compress", "codec": "lz4"}}
        links = [{"from": "board", "to": "thin"}, {"from": "thin", "to": "small"},
                 {"from": "small", "to": to}]
        return {"devices": {**devices, "disk": DISK} if to == "disk" else devices, "links": links}

    with Node(tmp_path / "from", thinned("@" + address())) as near:
        near.wait_for(lambda status: "no receiver" in (status["devices"]["small.out.0"]["trouble"] or ""))
        run_node(tmp_path / "to", receiver(">" + address()), expect=0)
        near.wait().expect(0)
    run_node(tmp_path / "calm", thinned("disk"), expect=0)
    assert export_digest(tmp_path / "to" / "data") == export_digest(tmp_path / "calm" / "data")


def test_kills_on_both_sides_lose_and_repeat_nothing(tmp_path, address):
    chance = random.Random(7)
    with Node(tmp_path / "to", receiver(address())) as far, \
            Node(tmp_path / "from", sender(board("20 kHz"), address())) as near:
        for node, device in [(far, "disk"), (far, DOWNLINK), (near, UPLINK), (near, "board")] * 3:
            goal = stored(far.status()) + chance.randrange(1, 3000)
            far.wait_for(lambda status: stored(status) > goal)
            os.kill(node.wait_for(lambda status: status["devices"][device]["state"] == "running")
                    ["devices"][device]["pid"], signal.SIGKILL)
        goal = stored(far.status()) + 5000
        far.wait_for(lambda status: stored(status) > goal)
        sent = near.stop().expect(0).report
        report = far.wait().expect(0).report
    frames = stored(sent, "board")
    assert stored(sent, UPLINK) == stored(report) == report["devices"][DOWNLINK]["frames_in"] == frames
    assert export_digest(tmp_path / "to" / "data") == calm_digest(tmp_path, board(frames=frames))


def test_a_receiver_that_stops_leaves_the_rest_to_another(tmp_path, address):
    source = board(frames=20000)
    config = sender(source, [address("a"), address("b")], pattern="push", heartbeat="1 min")
    with Node(tmp_path / "from", config) as near:
        first = run_node(tmp_path / "a", receiver(address("a")), "--frames", 5001, expect=0)
        run_node(tmp_path / "b", receiver(address("b")), expect=0)
        near.wait().expect(0)
    assert stored(first.report) == 5001 and "has been lost" not in first.stderr
    both = tmp_path / "both.raw"
    weir("export", tmp_path / "a" / "data", tmp_path / "b" / "data", "--to", "raw", "-o", both, expect=0)
    calm_digest(tmp_path, source)
    weir("export", tmp_path / "calm" / "data", "--to", "raw", "-o", tmp_path / "calm.raw", expect=0)
    assert both.read_bytes() == (tmp_path / "calm.raw").read_bytes()


def test_a_sender_whose_frames_are_all_stored_ends_well_after_its_receiver(tmp_path, address):
    with Node(tmp_path / "from", sender(board("0.001 Hz"), address(), heartbeat="1 min")) as near:
        run_node(tmp_path / "to", receiver(address()), "--frames", 1, expect=0)
        report = near.stop().expect(0).report
    assert report["complete"] and stored(report, UPLINK) == 1


@pytest.mark.parametrize("link, shares", [
    ({"pattern": "pub"}, [[0, 1, 2, 3], [0, 1, 2, 3]]),
    ({"pattern": "push", "route_by": "source", "reroute_after": "10 min"}, [[0, 2], [1, 3]])])
def test_pub_gives_all_to_each_and_route_by_a_fixed_share(tmp_path, address, link, shares):
    with Node(tmp_path / "a", receiver(address("a"), "a")) as a, \
            Node(tmp_path / "b", receiver(address("b"), "b")) as b:
        config = sender(board(frames=2000, sources=4), [address("a"), address("b")], **link)
        run_node(tmp_path / "from", config, expect=0)
        counts = [stored(node.wait().expect(0).report) for node in (a, b)]
    assert counts == [500 * len(each) for each in shares]
    for name, share in zip("ab", shares):
        for source in share:
            weir("export", tmp_path / name / "data", "--source", f"source={source}", "--to", "raw", "-o",
                 tmp_path / f"{name}{source}.raw", expect=0)
            assert (tmp_path / f"{name}{source}.raw").stat().st_size == 500 * 256


def test_a_receiver_waits_for_as_many_senders_as_it_is_told(tmp_path, address):
    with Node(tmp_path / "to", receiver(address(), senders=2)) as far:
        for name in "ab":
            run_node(tmp_path / name, sender(board(frames=100), address()), expect=0)
        report = far.wait().expect(0).report
    assert stored(report) == 200 and report["devices"][DOWNLINK]["senders_ended"] == 2


def test_a_frame_that_the_receiver_cannot_hold_stays_with_its_sender(tmp_path, address):
    with Node(tmp_path / "from", sender(board(frames=3, size=2 << 20), address())) as near:
        refused = run_node(tmp_path / "small", receiver(address(), pool={"slot": "1 MiB"}), expect=1)
        assert "raise the link's pool.slot" in refused.stderr
        assert stored(run_node(tmp_path / "large", receiver(address()), expect=0).report) == 3
        near.wait().expect(0)


def test_a_message_above_the_receivers_limit_fails_its_run_and_stays_with_the_sender(tmp_path, address):
    socket = {"type": "pull", "transport": "zeromq", "protocol": "weir", "address": "@" + address(),
              "max_message_size": "16 KiB"}
    small = {"devices": {"disk": {**DISK, "channels": {"in": socket}}}}
    with Node(tmp_path / "from", sender(board(frames=3, size=32768), address())) as near:
        assert "raise the channel's max_message_size" in run_node(tmp_path / "small", small, expect=1).stderr
        assert stored(run_node(tmp_path / "large", receiver(address()), expect=0).report) == 3
        near.wait().expect(0)


def test_route_by_refuses_a_receiver_that_is_listed_twice(tmp_path, address):
    config = sender(board(), [address(), address()], pattern="push", route_by="source")
    assert "in the list twice" in weir("check", write_config(tmp_path, config), expect=2).stderr


@pytest.mark.parametrize("link, complaint", [
    ({"route_by": "sorce"}, "did you mean 'source'"),
    ({"route_by": "source", "pattern": "pub"}, "pattern: push"),
    ({"senders": 2}, "only for frames that come in"),
    ({"frames_per_message": 2}, "only for 'protocol: plain'")])
def test_a_key_that_cannot_apply_is_refused(tmp_path, link, complaint):
    path = write_config(tmp_path, sender(board(), "tcp://127.0.0.1:5555", **link))
    assert complaint in weir("check", path, expect=2).stderr
