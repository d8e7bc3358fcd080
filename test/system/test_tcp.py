"""The `tcp` driver, against a stand-in on loopback."""

import socket
import struct

from conformance import FRAMED, Bench, Conformance, Rig, make_frames, recording_node
from nodes import stored
from support import TIMEOUT, Node


class TcpRig(Rig):
    resumes = True

    def __init__(self, folder):
        super().__init__(folder)
        self.port = 0
        self.client = None
        self.come_back()
        self.driver = {"type": "tcp", "connect": f"127.0.0.1:{self.port}"}

    def come_back(self):
        self.server = socket.create_server(("127.0.0.1", self.port))
        self.server.settimeout(TIMEOUT)
        self.port = self.server.getsockname()[1]

    def transmit(self, unit):
        self.client = self.client or self.server.accept()[0]
        self.client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.client.sendall(unit)

    def hang_up(self):
        if self.client:
            self.client.close()
        self.client = None

    def vanish(self):
        self.server.close()
        self.hang_up()

    close = vanish


class TestTcp(Conformance):
    rig_type = TcpRig


def test_it_waits_for_a_board_that_is_switched_on_later(tmp_path):
    rig = TcpRig(tmp_path)
    rig.vanish()
    frames = make_frames(range(5), 100)
    with Node(tmp_path, recording_node(rig, FRAMED)) as node:
        node.wait_for(lambda status: "connection refused" in (status["devices"]["board"]["trouble"] or ""))
        rig.come_back()
        bench = Bench(rig, node)
        bench.send(frames)
        assert bench.finish(frames)["devices"]["board"]["interruptions"] == 0


def test_parts_of_frames_around_a_reset_are_skipped_and_never_joined(tmp_path):
    rig = TcpRig(tmp_path)
    frames = make_frames(range(0, 10, 2), 2000)
    with Node(tmp_path, recording_node(rig, FRAMED)) as node:
        bench = Bench(rig, node)
        rig.transmit(frames[0][20:] + frames[1] + frames[2][:20])
        bench.wait_for_bytes(frames[1:2])
        rig.client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        rig.hang_up()
        rig.transmit(frames[2][20:] + frames[3])
        board = bench.finish([frames[1], frames[3]])["devices"]["board"]
    assert board["skipped_bytes"] == len(frames[0]) - 20 + len(frames[2])
    assert (board["interruptions"], board["connections"]) == (1, 2)


def test_without_reconnect_the_boards_close_ends_the_run(tmp_path):
    rig = TcpRig(tmp_path)
    rig.driver["reconnect"] = False
    with Node(tmp_path, recording_node(rig, FRAMED)) as node:
        rig.transmit(b"".join(make_frames(range(30), 2000)))
        rig.vanish()
        report = node.wait().expect(0).report
    assert (stored(report), report["devices"]["board"]["interruptions"]) == (30, 0)


def test_a_run_that_never_reaches_its_board_fails(tmp_path):
    rig = TcpRig(tmp_path)
    rig.vanish()
    with Node(tmp_path, recording_node(rig, FRAMED)) as node:
        node.wait_for_log("connection refused")
        assert "never reached the board" in node.stop().expect(1).stdout
