"""`weir device` in a chain of pyzmq peers."""

import hashlib
import json
import struct

import pytest
import zmq

from nodes import board, export_digest
from peers import bound_address, channel, peers_fixture  # noqa: F401
from support import Node, weir

PULL = "name=in,type=pull,method=bind,address=tcp://127.0.0.1:*"


def device(folder, keys, *arguments):
    path = folder / f"{keys['type']}.yaml"
    path.write_text(json.dumps(keys))
    return Node(folder, path, *arguments, command=("device", "--config"))


def push_to(address):
    return f"name=out,type=push,method=connect,address={address}"


@pytest.mark.quick
def test_a_relay_takes_its_place_from_a_fairmq_file(tmp_path, peers):
    (push, source), (pull, sink) = peers.bind(zmq.PUSH), peers.bind(zmq.PULL)
    channels = [{"name": "data1", "sockets": [{"type": "pull", "method": "connect", "address": source}]},
                {"name": "data2", "type": "push", "method": "connect", "sockets": [{"address": sink}]}]
    topology = tmp_path / "topology.json"
    topology.write_text(json.dumps({"fairMQOptions": {"devices": [{"key": "hop", "channels": channels}]}}))
    flags = "--id p1 --config-key hop --control static --severity info --session a --color false".split()
    messages = [b"one", bytes(2_000_000), b"three"]
    with device(tmp_path, {"type": "relay"}, "--mq-config", topology, *flags) as node:
        for message in messages:
            push.send(message)
        assert [pull.recv() for _ in messages] == messages
        report = node.stop().expect(0).report
    assert channel(report, "p1", "data1")["messages_rx"] == channel(report, "p1", "data2")["messages_tx"] == 3


def test_a_filter_reads_the_fields_of_its_format(tmp_path, peers):
    pull, sink = peers.bind(zmq.PULL)
    keys = {"type": "filter", "keep": {"kind": 1}, "format": "pair",
            "formats": {"pair": {"byte_order": "big", "header": 1, "length": 2,
                                 "fields": {"kind": {"offset": 0, "size": 1}}}}}
    with device(tmp_path, keys, "--id", "f", "--frames", 10, "--channel-config", PULL, push_to(sink)) as node:
        push = peers.connect(zmq.PUSH, bound_address(node, "f", "in"))
        for number in range(10):
            push.send(struct.pack("BB", number % 2, number))
        assert [pull.recv()[1] for _ in range(5)] == [1, 3, 5, 7, 9]
        assert node.wait().expect(0).report["devices"]["f"]["filtered"] == 5


def test_a_readout_feeds_a_recorder_and_a_peer(tmp_path, peers):
    pull, sink = peers.bind(zmq.PULL)
    keys = {"type": "recorder", "directory": "data", "format": "sim"}
    with device(tmp_path, keys, "--id", "disk", "--frames", 40, "--channel-config", PULL) as disk:
        both = f"{push_to(bound_address(disk, 'disk', 'in'))},address={sink}"
        with device(tmp_path, board(frames=40), "--id", "board", "--channel-config", both) as source:
            frames = b"".join(pull.recv() for _ in range(40))
            source.wait().expect(0)
        assert disk.wait().expect(0).report["sources"][0]["missing"] == 0
    assert export_digest(tmp_path / "data/run-000001") == hashlib.sha256(frames).hexdigest()


def test_check_only_shows_the_channels():
    result = weir("device", "--id", "end", "--set", "type=discard", "--channel-config", PULL, "--check")
    assert "end.in[0]  pull on zeromq" in result.expect(0).stdout


@pytest.mark.parametrize("arguments, message", [
    (["--channel-config", PULL, "--transport", "shmem"], "weir's shmem is not FairMQ's"),
    (["--channel-config", PULL + ",transport=shmem"], "weir's shmem is not FairMQ's"),
    (["--channel-config", PULL, "--control", "dds"], "give 'static'"),
    (["--channel-config", PULL, "--mq-config", "a.json"], "either"),
    (["--channel-config", PULL, "--set", "links=[]"], "'weir run'"),
    ([], "has no channel"),
])
def test_what_cannot_be_honoured_is_refused(arguments, message):
    assert message in weir("device", "--id", "end", "--set", "type=discard", *arguments, expect=2).stderr


def test_a_key_that_fairmq_ignores_is_ignored_with_a_warning(tmp_path):
    socket = {"type": "pull", "method": "connect", "address": "tcp://127.0.0.1:5555", "colour": {"a": 1}}
    channels = [{"name": "data", "owner": "daq", "_note": "", "sockets": [socket]}]
    topology = tmp_path / "topology.json"
    topology.write_text(json.dumps({"fairMQOptions": {"devices": [{"id": "end", "channels": channels}]}}))
    flags = ["--id", "end", "--set", "type=discard", "--mq-config", topology, "--check"]
    stderr = weir("device", *flags, expect=0).stderr
    assert "unknown key 'colour'" in stderr and "unknown key 'owner'" in stderr and "_note" not in stderr
