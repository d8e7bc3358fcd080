"""What the assembler, the slicer and the trigger have in common."""

import json
import os
import signal
import struct
import time

import pytest

from peers import peers_fixture  # noqa: F401
from support import Node
from timed import DISK, file_board, frame, node_of, recorded, timed_format
from wire_peer import PUSH, WirePeer, frames_head

STREAMS = 300


@pytest.mark.parametrize("stage, outputs", [
    ({"type": "assembler", "key": "flag", "index": "source", "parts": STREAMS, "payload": {"offset": 8}}, 1),
    ({"type": "slicer", "width": "1 s"}, 1),
    ({"type": "trigger", "when": {"flag": 0}}, STREAMS),
], ids=["assembler", "slicer", "trigger"])
def test_it_takes_more_than_256_streams(tmp_path, tmp_path_factory, peers, stage, outputs):
    address = f"ipc://{tmp_path_factory.mktemp('n')}/a"
    description = timed_format()
    messages = [(frames_head(1, 9), b"peer")]
    for source in range(STREAMS):
        texts = [b"peer", b"board%d" % source, json.dumps(description).encode()]
        stream = struct.pack("<QQ", source + 1, 0) + b"".join(struct.pack("<Q", len(t)) + t for t in texts)
        data = frame(5, source)
        messages += [(frames_head(2), stream), (frames_head(3, source + 1, count=1, length=len(data)), data)]
    config = {"devices": {"stage": {**stage, "timeout": "10 min"}, "disk": DISK},
              "links": [{"from": address, "to": "stage", "format": description},
                        {"from": "stage", "to": "disk"}],
              "supervision": {"heartbeat": "5 min"}}
    with Node(tmp_path, config) as node:
        peer = WirePeer(peers, address, PUSH)
        # All the streams begin while the stage is busy.
        node.wait_for(lambda status: status["state"] == "running")
        busy = node.pid_of("stage")
        os.kill(busy, signal.SIGSTOP)
        for token, (head, body) in enumerate([*messages, (frames_head(7, 9), b"")]):
            peer.send(struct.pack("<cQI", b"D", token, 0xffffffff), head, b"", body)
        node.wait_for(lambda status: status["devices"]["stage.in.0"]["frames_in"] == STREAMS)
        os.kill(busy, signal.SIGCONT)
        list(peer.messages())
        report = node.wait().expect(0).report
    found = report["devices"]["stage"]
    assert (report["quality"], found["frames_in"], found["restarts"]) == ("good", STREAMS, 0)
    assert len(recorded(tmp_path)) == outputs


@pytest.mark.parametrize("cause", ["held back", "restarting"])
def test_its_timeout_stands_still_with_its_sender(tmp_path, cause):
    board = file_board(tmp_path / "in", [frame(n) for n in range(2000)], "2 kHz")
    config = node_of({"type": "slicer", "width": "1 h", "timeout": "1 s"}, board=board)
    config["devices"]["other"] = {"type": "discard"}
    config["links"].append({"from": "board", "to": "other", "queue": 2})
    config["supervision"] = {"heartbeat": "5 min"}
    with Node(tmp_path, config) as node:
        node.wait_for(lambda status: status["devices"]["stage"]["frames_in"] > 0)
        sender = node.pid_of("board")
        stopped = node.pid_of("other") if cause == "held back" else node.process.pid
        os.kill(stopped, signal.SIGSTOP)
        if cause == "restarting":
            os.kill(sender, signal.SIGKILL)
        # The stall itself is the input here: it lasts longer than the slicer's timeout.
        time.sleep(1.5)
        os.kill(stopped, signal.SIGCONT)
        stage = node.wait().expect(0).report["devices"]["stage"]
    assert (stage["timeouts"], stage["reopened"], len(recorded(tmp_path))) == (0, 0, 1)
