"""Frames that leave and enter a node as messages, and `channels` between its own devices."""

import hashlib
import json
import os
import signal

import pytest
import zmq

from nodes import board, export_digest
from peers import bound_address, channel, peers_fixture  # noqa: F401
from support import BIN_DIR, Node, run_node, weir, write_config

ANY_PORT = "tcp://127.0.0.1:*"
DISK = {"type": "recorder", "directory": "data"}


def sending(source, to, **keys):
    return {"devices": {"board": source}, "links": [{"from": "board", "to": to, "protocol": "plain", **keys}]}


def receiving(**keys):
    return {"devices": {"disk": DISK},
            "links": [{"from": ANY_PORT, "to": "disk", "protocol": "plain", **keys}]}


def socket(kind, method, address, **keys):
    return {"type": kind, "method": method, "address": address, **keys}


@pytest.mark.quick
@pytest.mark.parametrize("parts", [1, 7])
def test_a_plain_link_delivers_a_real_capture_intact(samples, tmp_path, peers, parts):
    entry = next(each for each in json.loads((samples / "expected.json").read_text()) if "udp_port" in each)
    pull, address = peers.bind(zmq.PULL)
    source = {"type": "readout", "format": entry["format"],
              "driver": {"type": "sim", "replay": samples / entry["file"], "udp_port": entry["udp_port"]}}
    with Node(tmp_path, sending(source, address, frames_per_message=parts)) as node:
        messages = []
        while sum(map(len, messages)) < entry["frames"]:
            messages.append(pull.recv_multipart())
        report = node.wait().expect(0).report
    assert max(map(len, messages)) == parts
    assert hashlib.sha256(b"".join(map(b"".join, messages))).hexdigest() == entry["frames_sha256"]
    sent = channel(report, "board", "out")
    assert (sent["messages_tx"], sent["bytes_tx"]) == (len(messages), entry["bytes"])
    assert report["devices"]["board.out.0"]["frames_out"] == entry["frames"]


def test_a_run_waits_for_a_late_peer_and_says_so(tmp_path, peers):
    with Node(tmp_path, sending(board(frames=50), "@" + ANY_PORT)) as node:
        status = node.wait_for(lambda status: status["devices"]["board.out.0"]["trouble"])
        address = channel(status, "board", "out")["address"]
        assert status["devices"]["board.out.0"]["trouble"] == f"no peer on out[0] ({address})"
        assert status["devices"]["board.out.0"]["frames_out"] == 0
        assert node.metrics().total("weir_socket_blocked_seconds_total", device="board") > 0
        pull = peers.connect(zmq.PULL, address)
        assert len({pull.recv() for _ in range(50)}) == 50
        node.wait().expect(0)


def test_a_peer_that_reads_only_after_the_last_frame_is_queued_loses_none(tmp_path, peers):
    pull = peers.open(zmq.PULL)
    pull.rcvhwm = 1
    pull.bind(ANY_PORT)
    with Node(tmp_path, sending(board(frames=400, size=60000), pull.last_endpoint.decode())) as node:
        node.wait_for(lambda status: status["devices"]["board"]["state"] == "finished")
        node.wait_for(lambda status: status["elapsed_seconds"] > 1.5)
        assert len({pull.recv() for _ in range(400)}) == 400
        node.wait().expect(0)


def test_a_lossy_link_without_a_peer_holds_nothing_back(tmp_path):
    report = run_node(tmp_path, sending(board(frames=500), "@" + ANY_PORT, when_full="drop_newest"),
                      expect=0).report
    assert sum(report["devices"]["board.out.0"]["dropped"].values()) == 500


def test_endpoints_of_one_push_link_share_the_frames(tmp_path, peers):
    pulls, addresses = zip(peers.bind(zmq.PULL), peers.bind(zmq.PULL))
    with Node(tmp_path, sending(board("1 kHz"), addresses, pattern="push")) as node:
        frames = {pull.recv() for pull in pulls for _ in range(20)}
        node.stop().expect(0)
    assert len(frames) == 40


def test_each_sub_channel_gets_every_frame(tmp_path, peers):
    pulls, addresses = zip(peers.bind(zmq.PULL), peers.bind(zmq.PULL))
    source = {**board(frames=30), "transport": "zeromq",
              "channels": {"data": [socket("push", "connect", address) for address in addresses]}}
    with Node(tmp_path, {"devices": {"board": source}}) as node:
        first, second = ([pull.recv() for _ in range(30)] for pull in pulls)
        report = node.wait().expect(0).report
    assert first == second
    assert channel(report, "board", "data", 1)["messages_tx"] == 30


def test_a_killed_gateway_is_replaced_and_sends_what_it_had_not(tmp_path, peers):
    address = f"ipc://{tmp_path}/s"
    with Node(tmp_path, sending(board(frames=200), address)) as node:
        node.wait_for(lambda status: status["devices"]["board.out.0"]["trouble"])
        os.kill(node.pid_of("board.out.0"), signal.SIGKILL)
        node.wait_for(lambda status: status["devices"]["board.out.0"]["restarts"] == 1)
        pull = peers.open(zmq.PULL)
        pull.bind(address)
        assert len({pull.recv() for _ in range(200)}) == 200
        report = node.wait().expect(0).report
    assert channel(report, "board", "out")["messages_tx"] == 200
    assert report["devices"]["board.out.0"]["frames_out"] == 200


def test_messages_are_recorded_and_the_same_file_replays_them(tmp_path, peers):
    frames = [bytes([number]) * (number + 1) for number in range(60)]
    config = receiving()
    config["links"][0].update(to=["disk", "hop"], pattern="pub")
    config["devices"]["hop"] = {"type": "relay"}
    config["links"].append({"from": "hop", "to": "@" + ANY_PORT, "protocol": "plain", "pattern": "pub"})
    with Node(tmp_path, config, "--frames", 60) as node:
        publisher = peers.connect(zmq.XPUB, bound_address(node, "disk.in.0", "in"))
        publisher.recv()
        for at in range(0, 60, 3):
            publisher.send_multipart(frames[at:at + 3])
        assert channel(node.wait().expect(0).report, "disk.in.0", "in")["messages_rx"] == 20
    wanted = hashlib.sha256(b"".join(frames)).hexdigest()
    assert export_digest(tmp_path / "data/run-000001") == wanted
    again = run_node(tmp_path, node.config, "--replay", "data/run-000001", "--output", "again", expect=0)
    assert again.report["devices"]["hop.out.0"]["type"] == "discard"
    assert export_digest(tmp_path / "again/run-000001") == wanted


def test_bad_messages_are_counted_and_the_gateway_goes_on(tmp_path, peers):
    keys = socket("pull", "bind", ANY_PORT, transport="zeromq", max_message_size=1000,
                  format={"byte_order": "big", "header": 1, "length": 8})
    with Node(tmp_path, {"devices": {"disk": {**DISK, "channels": {"data": keys}}}}) as node:
        push = peers.connect(zmq.PUSH, bound_address(node, "disk", "data"))
        for message in ([b"short"], [bytes(800), bytes(800)], [bytes(8), bytes(16)]):
            push.send_multipart(message)
        node.wait_for(lambda status: status["devices"]["disk"]["frames_out"] == 3)
        metrics = node.metrics()
        report = node.stop().expect(1).report
    labels = {"device": "disk", "channel": "data", "index": 0}
    assert metrics.total("weir_socket_messages_total", direction="rx", **labels) == 2
    assert metrics.total("weir_socket_bytes_total", direction="rx", **labels) == 29
    assert metrics.total("weir_socket_dropped_total", reason="oversized", **labels) == 1
    assert metrics.total("weir_socket_peers", **labels) == 1
    assert report["devices"]["disk.data.0"]["malformed"] == 1


def test_channels_that_meet_on_shmem_are_supervised_edges(tmp_path):
    source = {**board("1 kHz", frames=100),
              "channels": {"raw": socket("push", "bind", "ipc://hop", rate_logging="10 ms")}}
    worker = {"type": "discard", "channels": {"work": socket("pull", "connect", "ipc://hop")}}
    result = run_node(tmp_path, {"devices": {"board": source, "a": worker, "b": worker}}, expect=0)
    devices = result.report["devices"]
    assert list(devices) == ["board", "a", "b"]
    assert devices["a"]["frames_out"] + devices["b"]["frames_out"] == 100
    assert [(each["channel"], each["direction"], each["frames"]) for each in devices["board"]["sockets"]] == [
        ("raw", "tx", 100)]
    assert "board.raw[0]: in: 0.0 msg/s" in result.stderr


def through_a_service(source):
    service = {"type": "plugin", "library": BIN_DIR.parent / "plugins" / "processor.so"}
    return {"devices": {"board": source, "hop": service, "disk": DISK},
            "links": [{"from": "board", "to": "hop", "queue": 8}, {"from": "hop", "to": "disk", "queue": 8}]}


def test_frames_pass_through_a_service_and_a_replay_leaves_it_out(tmp_path):
    config = through_a_service(board(frames=3000))
    # The service adds a part to each message.
    assert run_node(tmp_path, config, expect=0).report["devices"]["disk"]["frames_out"] == 6000
    again = run_node(tmp_path, config, "--replay", "data/run-000001", "--output", "again", expect=0).report
    assert "hop" not in again["devices"]
    assert export_digest(tmp_path / "again/run-000001") == export_digest(tmp_path / "data/run-000001")


def test_a_stop_loses_no_message_on_the_way_through_a_service(tmp_path):
    with Node(tmp_path, through_a_service({**board("20 kHz"), "pool": {"size": "1 MiB"}})) as node:
        node.wait_for(lambda status: status["devices"]["disk"]["frames_out"] > 0)
        devices = node.stop().expect(0).report["devices"]
    assert devices["disk"]["frames_out"] == 2 * devices["board"]["frames_out"]


def test_check_shows_each_channel_and_its_output_reads_back(tmp_path):
    config = receiving()
    config["devices"]["board"] = {**board(), "channels": {"copy": socket("pub", "bind", "ipc://copy")}}
    config["links"].append({"from": "board", "to": "disk"})
    path = write_config(tmp_path, config)
    text = weir("check", path, expect=0).stdout
    assert "board.out[0]  frames to disk" in text
    assert "board.copy[0]  pub on shmem, binds ipc://" in text
    assert "disk.in[0]  pull on zeromq, binds tcp://127.0.0.1:" in text
    path.write_text(weir("check", path, "--json", expect=0).stdout)
    assert weir("check", path, expect=0).stdout == text


def with_channel(device, kind, address="ipc://a"):
    return {"devices": {"x": {**device, "channels": {"data": socket(kind, "bind", address)}}}}


@pytest.mark.parametrize("config, message", [
    (sending(board(), "tcp://127.0.0.1"), "port"),
    (sending(board(), "tcp://127.0.0.1:1", format="srs"), "'format' is only for"),
    (receiving(format="nonesuch"), "'nonesuch'"),
    (receiving(to="ipc://b"), "endpoints on both sides"),
    (with_channel(DISK, "push"), "a recorder has no output"),
    (with_channel(board(), "req"), "push, pull, pub, sub or pair"),
    (with_channel({"type": "relay"}, "pair"), "which way frames go"),
    (with_channel(DISK, "pull", "inproc://a"), "each device is a process"),
])
def test_a_channel_that_cannot_work_is_refused_with_its_place(tmp_path, config, message):
    path = write_config(tmp_path, config)
    error = weir("check", path, expect=2).stderr
    assert error.startswith(f"{path}:") and message in error
