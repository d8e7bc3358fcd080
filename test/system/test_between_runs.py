"""What an idle node keeps from run to run: its processes and its boards, but no frame."""

import os
import select
import signal
import socket
import struct
import sys
import threading
from pathlib import Path

import pytest

from idle_nodes import UDP, Board, IdleNode, between, recording
from nodes import board, descriptors, every_stage, private_kib, stored
from support import ROOT, wait_until

sys.path.insert(0, str(ROOT / "python"))
import weir as package  # noqa: E402


class StreamBoard:
    """Sends numbered frames over TCP, and counts the connections that it has accepted."""

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.config = {**UDP, "driver": {"type": "tcp", "connect": address}}
        self.listener.settimeout(60)
        self.connection = None
        self.sent = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.close()
        if self.connection:
            self.connection.close()

    def accept(self):
        if self.connection:
            self.connection.close()
        self.connection = self.listener.accept()[0]
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def is_called_again(self):
        return bool(select.select([self.listener], [], [], 0)[0])

    def frames(self, count):
        self.sent += count
        return b"".join(struct.pack("<I60x", number) for number in range(self.sent - count, self.sent))

    def send(self, count):
        self.connection.sendall(self.frames(count))


def sequences(report):
    """The first sequence number and the number of frames, of a run that must have been good."""
    assert report["balanced"] and report["complete"] and not report["failures"] and not report["losses"]
    return report["sources"][0]["first_sequence"], stored(report)


@pytest.mark.unsanitized
@pytest.mark.parametrize("kind", ["udp", "tcp"])
def test_runs_back_to_back_get_exactly_their_own_frames_and_nothing_grows(tmp_path, kind):
    runs = int(os.environ.get("WEIR_RUNS", 100))
    with StreamBoard() as stream, \
            IdleNode(tmp_path, recording(UDP if kind == "udp" else stream.config)) as node:
        live, control = Board(node) if kind == "udp" else stream, package.Node(node.name)
        if kind == "tcp":
            stream.accept()
            node.wait_for_log("connected to")

        def footprint():
            return {pid: (private_kib(pid), len(descriptors(pid))) for pid in node.processes()}

        footprints = []
        for run in range(1, runs + 1):
            live.send(3)
            control.start()
            first, count = live.sent, 1 + run % 7
            live.send(count)
            if run in (20, runs):
                node.wait_for(lambda status: stored(status) == count)
                footprints.append(footprint())
            report = control.stop()
            assert (report["run"], sequences(report)) == (run, (first, count))
        assert between(control.status()) == 3 * runs and not stream.is_called_again()
    before, after = footprints
    assert after.keys() == before.keys()
    for pid, (kib, open_files) in before.items():
        assert after[pid][0] < kib + 2048 and after[pid][1] <= open_files + 2


@pytest.mark.parametrize("kind", ["udp", "tcp"])
def test_each_frame_of_a_board_that_never_pauses_is_in_one_run_or_between_two(tmp_path, kind):
    with StreamBoard() as stream, \
            IdleNode(tmp_path, recording(UDP if kind == "udp" else stream.config)) as node:
        live, control = Board(node) if kind == "udp" else stream, package.Node(node.name)
        done = threading.Event()
        if kind == "tcp":
            stream.accept()
            node.wait_for_log("connected to")

        def keep_sending():
            while not done.wait(0.001):
                live.send(2)

        sender = threading.Thread(target=keep_sending, daemon=True)
        sender.start()
        reports = []
        for _ in range(10):
            control.start()
            reports.append(control.stop())
            control.start(frames=5)
            reports.append(control.wait())
        done.set()
        sender.join()
        node.wait_for(lambda status: between(status) + sum(map(stored, reports)) == live.sent)
        assert not stream.is_called_again()
    for report in reports:
        assert report["balanced"] and not report["failures"]
        # A run may be over before the board's next frame comes.
        assert [loss["kind"] for loss in report["losses"]] == ([] if stored(report) else ["no_data"])


def test_a_frame_that_the_end_of_a_run_cuts_in_two_is_finished_on_the_same_connection(tmp_path):
    with StreamBoard() as stream, IdleNode(tmp_path, recording(stream.config)) as node:
        control = package.Node(node.name)
        stream.accept()
        node.wait_for_log("connected to")
        control.start(frames=2)
        data = stream.frames(6)
        stream.connection.sendall(data[:4 * 64 + 10])
        assert sequences(control.wait()) == (0, 2)
        control.start()
        stream.connection.sendall(data[4 * 64 + 10:])
        node.wait_for(lambda status: stored(status) == 2)
        os.kill(node.pid_of("board"), signal.SIGKILL)
        stream.send(1)
        node.wait_for(lambda status: stored(status) == 3)
        assert not stream.is_called_again()
        assert sequences(control.stop()) == (4, 3) and between(control.status()) == 2


def test_a_process_outlives_runs_until_it_dies_or_a_reload_changes_its_memory(tmp_path):
    config = every_stage(board("1 kHz"))
    with IdleNode(tmp_path, config) as node:
        control = package.Node(node.name)

        def run():
            pids = {name: device["pid"] for name, device in control.start()["devices"].items()}
            node.wait_for(lambda status: stored(status, "join"))
            report = control.stop()
            assert report["balanced"] and report["complete"] and not report["failures"]
            assert not any(device["restarts"] for device in report["devices"].values())
            return pids

        first = run()
        assert run() == first
        os.kill(first["join"], signal.SIGKILL)
        wait_until(lambda: first["join"] not in node.processes())
        text = node.config.read_text()
        node.config.write_text(text.replace("type: slicer", "type: slicer\n    buffer: 32 MiB"))
        control.reload()
        assert {name for name, pid in run().items() if pid != first[name]} == {"join", "slices"}
        node.stop().expect(0)
        assert not node.processes()


def test_processes_that_wait_for_a_run_end_with_a_killed_node(tmp_path):
    with IdleNode(tmp_path, recording(UDP)) as node:
        node.ctl("start")
        node.ctl("stop")
        node.send_signal(signal.SIGKILL)
        wait_until(lambda: not node.processes())


def test_a_fifo_stays_open_and_its_frames_are_in_one_run_or_between_two(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    data = b"".join(struct.pack("<I60x", number) for number in range(9))
    with IdleNode(tmp_path, recording({**UDP, "driver": {"type": "chardev", "path": "fifo"}})) as node, \
            open(tmp_path / "fifo", "wb", buffering=0) as fifo:
        control = package.Node(node.name)
        reader_gone = select.poll()
        reader_gone.register(fifo, select.POLLERR)
        pid = control.start(frames=2)["devices"]["board"]["pid"]
        fifo.write(data[:4 * 64 + 10])
        assert sequences(control.wait()) == (0, 2) and not reader_gone.poll(0)
        assert control.start()["devices"]["board"]["pid"] == pid
        fifo.write(data[4 * 64 + 10:7 * 64 + 10])
        assert sequences(control.stop()) == (4, 3) and not reader_gone.poll(0)
        fifo.write(data[7 * 64 + 10:])
        node.wait_for(lambda status: between(status) == 4)


def test_a_device_is_opened_again_by_the_same_process(tmp_path):
    source = {"type": "readout", "driver": {"type": "chardev", "path": "/dev/zero"},
              "format": {"byte_order": "big", "header": 0, "length": 1000}}
    with IdleNode(tmp_path, recording(source)) as node:
        control = package.Node(node.name)
        processes = set(node.processes())
        for _ in range(2):
            control.start(frames=5)
            report = control.wait()
            assert stored(report) == 5 and not report["failures"]
        assert set(node.processes()) == processes


def process_of(node, device):
    for pid in node.processes():
        try:
            if Path(f"/proc/{pid}/comm").read_text() == f"weir:{device}\n":
                return pid
        except OSError:
            pass


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_waiting_process_is_replaced_before_the_next_run(tmp_path, fate):
    with IdleNode(tmp_path, recording(UDP, supervision={"heartbeat": "10 min"})) as node:
        live, control = Board(node), package.Node(node.name)
        wait_until(lambda: process_of(node, "disk"))
        old = process_of(node, "disk")
        os.kill(old, fate)
        wait_until(lambda: process_of(node, "disk") not in (None, old))
        new = process_of(node, "disk")
        os.kill(process_of(node, "board"), fate)
        live.send(3)
        assert control.start()["devices"]["disk"]["pid"] == new
        live.send(2)
        report = control.stop()
        assert sequences(report) == (3, 2) and between(control.status()) == 3
        assert not any(device["restarts"] for device in report["devices"].values())
