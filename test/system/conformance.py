"""What every driver must do. A driver's test file supplies a Rig, and derives a class from Conformance:

    class TestUdp(Conformance):
        rig_type = UdpRig
"""

import os
import queue
import random
import signal
import struct
import threading

import pytest

from nodes import stored
from support import Node, weir, write_config

MAGIC = b"\xfe\xed\xfa\xce"
COUNTED = {"byte_order": "little", "header": 12, "sequence": {"offset": 8, "size": 4}}
FRAMED = {**COUNTED, "magic": {"offset": 0, "hex": MAGIC.hex()}, "length": {"offset": 4, "size": 4},
          "max_length": 16384}


def make_frames(numbers, longest):
    """Their lengths are multiples of 4. Some end just at, before or after a USB packet or a page."""
    awkward = [size for size in (12, 508, 512, 516, 1024, 4092, 4096, 4100, 8192, longest) if size <= longest]
    frames = []
    for number in numbers:
        dice = random.Random(number)
        size = awkward[number // 2 % len(awkward)] if number % 2 else 4 * dice.randint(3, longest // 4)
        frames.append(MAGIC + struct.pack("<II", size, number) + dice.randbytes(size - 12))
    return frames


class Rig:
    """A stand-in for one board. It is there from the start, and `driver` is the map that reads it."""

    # The format's `length` that ends a frame with each unit that is sent: "datagram", "transfer" or None.
    unit_ends = None
    # Whether a full pool holds it back.
    can_wait = True
    # Whether the driver can tell that it has gone.
    seen_to_vanish = True
    # Whether the successor of a killed readout goes on without a break.
    resumes = False
    longest = 8972
    # In bytes: as small a pool as the driver works with.
    small_pool = 2**20
    # How many slots stay free when the driver can take no more: those that the readout lends to nobody.
    spare_slots = 0
    # More options for Node.
    node_options = {}

    def __init__(self, folder):
        self.folder = folder
        self.driver = {}

    def transmit(self, unit):
        """Sends one datagram, transfer or piece of the stream. It may block until a readout takes it."""
        raise NotImplementedError

    def vanish(self):
        """Pulls the plug."""

    def come_back(self):
        pass

    def readout_replaced(self):
        """A successor has the board now."""

    def close(self):
        pass


class Bench:
    """A rig, and a node that records it. Units go out from a thread, since the board may be held back."""

    def __init__(self, rig, node):
        self.rig, self.node = rig, node
        self.sent = 0
        self._units = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._transmit_all, daemon=True)
        self._thread.start()
        self.wait_until_attached()

    def _transmit_all(self):
        while (unit := self._units.get()) is not None:
            self.rig.transmit(unit)

    def wait_for(self, predicate):
        return self.node.wait_for(lambda status: predicate(status["devices"]["board"]))

    def wait_until_attached(self):
        self.node.wait_for(lambda status: status["state"] == "running")
        self.wait_for(lambda board: board["state"] == "running" and not board["trouble"])

    def send(self, units):
        """A board that cannot wait sends in bursts that no buffer on the way should drop."""
        burst = len(units) if self.rig.can_wait else 16
        for start in range(0, len(units), burst):
            for unit in units[start:start + burst]:
                self._units.put(unit)
                self.sent += 1
            if not self.rig.can_wait:
                self.wait_for(lambda board: board["frames_in"] >= self.sent)

    def wait_for_bytes(self, units):
        self.wait_for(lambda board: board["bytes"] >= sum(map(len, units)))

    def finish(self, units=None, expect=0):
        """Ends the run, once `units` have come, and checks that the recording holds just them."""
        if units:
            self.wait_for_bytes(units)
        self._units.put(None)
        report = self.node.stop().expect(expect).report
        assert report["complete"] and report["balanced"]
        if units:
            assert self.exported() == b"".join(units)
        return report

    def exported(self):
        weir("export", self.rig.folder / "data", "--to", "raw", "-o", self.rig.folder / "out.raw", expect=0)
        return (self.rig.folder / "out.raw").read_bytes()


def recording_node(rig, description):
    return {
        "devices": {"board": {"type": "readout", "driver": rig.driver, "format": description,
                              "pool": {"size": rig.small_pool}},
                    "disk": {"type": "recorder", "directory": "data"}},
        "links": [{"from": "board", "to": "disk"}],
        "supervision": {"heartbeat": "5 min", "drain": "20 s"},
    }


class Conformance:
    rig_type = Rig

    @pytest.fixture
    def rig(self, tmp_path):
        made = self.rig_type(tmp_path)
        yield made
        made.close()

    @staticmethod
    def node(rig, description):
        return Node(rig.folder, recording_node(rig, description), **rig.node_options)

    def test_frames_arrive_intact_and_in_order(self, rig):
        frames = make_frames(range(200), rig.longest)
        with self.node(rig, FRAMED) as node:
            bench = Bench(rig, node)
            bench.send(frames)
            report = bench.finish(frames)
        (source,) = report["sources"]
        assert (source["frames"], source["missing"], source["reordered"], stored(report)) == (200, 0, 0, 200)
        assert report["devices"]["board"]["skipped_bytes"] == report["devices"]["board"]["malformed"] == 0

    def test_headerless_data_arrives_intact(self, rig):
        units = [frame[4:] for frame in make_frames(range(50), rig.longest)]
        with self.node(rig, "raw") as node:
            bench = Bench(rig, node)
            bench.send(units)
            assert bench.finish(units)["devices"]["board"]["skipped_bytes"] == 0

    def test_frames_end_with_the_transfer_or_the_format_is_refused(self, rig):
        description = {**COUNTED, "length": rig.unit_ends or "transfer", "max_length": 16384}
        if not rig.unit_ends:
            refusal = weir("check", write_config(rig.folder, recording_node(rig, description)), expect=2)
            assert "length: transfer" in refusal.stderr
            return
        frames = make_frames(range(50), rig.longest)
        with self.node(rig, description) as node:
            bench = Bench(rig, node)
            bench.send(frames)
            (source,) = bench.finish(frames)["sources"]
        assert (source["frames"], source["missing"], source["resets"]) == (50, 0, 0)

    def test_it_stops_with_no_data_flowing(self, rig):
        with self.node(rig, FRAMED) as node:
            assert stored(Bench(rig, node).finish()) == 0

    def test_a_full_pool_holds_the_board_back_or_is_counted(self, rig):
        frames = []
        while sum(map(len, frames)) < rig.small_pool + 2**18:
            frames += make_frames(range(len(frames), len(frames) + 32), rig.longest)
        with self.node(rig, FRAMED) as node:
            bench = Bench(rig, node)
            os.kill(node.pid_of("disk"), signal.SIGSTOP)
            bench.send(frames)
            bench.wait_for(lambda board: board["in_flight"] and
                           board["pool"]["free_slots"] <= rig.spare_slots)
            os.kill(node.pid_of("disk"), signal.SIGCONT)
            report = bench.finish(frames) if rig.can_wait else bench.finish(expect=1)
        dropped = report["devices"]["board"]["dropped"].get("pool_full", 0)
        assert (dropped == 0) == rig.can_wait
        assert stored(report) + dropped == len(frames) and report["sources"][0]["missing"] == 0

    def test_a_board_that_vanishes_and_returns_is_picked_up_with_the_gap_reported(self, rig):
        before, after = make_frames(range(20), rig.longest), make_frames(range(27, 50), rig.longest)
        with self.node(rig, FRAMED) as node:
            bench = Bench(rig, node)
            bench.send(before)
            bench.wait_for_bytes(before)
            rig.vanish()
            if rig.seen_to_vanish:
                bench.wait_for(lambda board: board["trouble"])
            rig.come_back()
            bench.wait_until_attached()
            bench.send(after)
            report = bench.finish(before + after)
        board = report["devices"]["board"]
        assert (report["sources"][0]["missing"], board["restarts"]) == (7, 0)
        assert board["interruptions"] == (1 if rig.seen_to_vanish else 0)

    def test_a_killed_readout_picks_the_board_up_with_the_gap_reported(self, rig):
        before, after = make_frames(range(20), rig.longest), make_frames(range(27, 50), rig.longest)
        with self.node(rig, FRAMED) as node:
            bench = Bench(rig, node)
            bench.send(before)
            bench.wait_for_bytes(before)
            os.kill(node.pid_of("board"), signal.SIGKILL)
            bench.wait_for(lambda board: board["restarts"] == 1 and board["state"] == "running")
            rig.readout_replaced()
            bench.wait_until_attached()
            bench.send(after)
            report = bench.finish(before + after)
        assert report["sources"][0]["missing"] == 7
        assert report["devices"]["board"]["interruptions"] == (0 if rig.resumes else 1)
