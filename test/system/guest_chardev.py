"""The `chardev` driver on a model of XDMA's node, and `weir list` on emulated devices."""

import os
import struct
import subprocess
from pathlib import Path

import pytest

from conformance import FRAMED, Bench, Conformance, Rig, make_frames, recording_node
from support import BIN_DIR, Node, run_node, wait_until, weir
from test_list import checked_listing


class XdmaRig(Rig):
    def __init__(self, folder, name="xdma0_c2h_0", timeout_ms=0, **driver):
        super().__init__(folder)
        self.path = Path("/dev") / name
        self.command = [BIN_DIR / "xdma-node", name, str(timeout_ms)]
        self.driver = {"type": "chardev", "path": self.path, **driver}
        self.come_back()

    def come_back(self):
        self.model = subprocess.Popen(self.command, stdin=subprocess.PIPE, bufsize=0)
        wait_until(self.path.exists)

    def transmit(self, unit):
        self.model.stdin.write(struct.pack("<I", len(unit)) + unit)

    def vanish(self):
        self.model.kill()
        self.model.wait()
        wait_until(lambda: not self.path.exists())

    close = vanish


class TestXdma(Conformance):
    rig_type = XdmaRig


@pytest.fixture
def make_rig(tmp_path):
    rigs = []
    yield lambda **options: rigs.append(XdmaRig(tmp_path, **options)) or rigs[-1]
    for rig in rigs:
        rig.close()


def test_an_idle_spell_is_one_possible_gap_and_an_engine_error_is_survived(tmp_path, make_rig):
    rig = make_rig(timeout_ms=100)
    frames = make_frames(range(2), 100)
    with Node(tmp_path, recording_node(rig, FRAMED)) as node:
        bench = Bench(rig, node)
        assert bench.wait_for(lambda board: board["timeouts"] > 1)["devices"]["board"]["interruptions"] == 0
        rig.transmit(frames[0])
        seen = bench.wait_for(lambda board: board["frames_in"] == 1)["devices"]["board"]["timeouts"]
        status = bench.wait_for(lambda board: board["timeouts"] > seen + 5 and board["interruptions"])
        assert status["devices"]["board"]["interruptions"] == 1
        rig.transmit(b"")
        rig.transmit(frames[1])
        assert bench.finish(frames)["devices"]["board"]["read_errors"] == 1


def test_a_card_that_reads_as_all_ones_is_not_taken_for_an_idle_one(tmp_path, make_rig):
    rig = make_rig(timeout_ms=100)
    number = rig.path.stat().st_rdev
    # CUSE has no card behind it, so a file stands in for the configuration space.
    subprocess.run(["mount", "-t", "tmpfs", "cards", "/sys/dev/char"], check=True)
    try:
        config = Path(f"/sys/dev/char/{os.major(number)}:{os.minor(number)}/device/config")
        config.parent.mkdir(parents=True)
        config.write_bytes(b"\xff" * 64)
        with Node(tmp_path, recording_node(rig, FRAMED)) as node:
            node.wait_for(lambda status: "all ones" in (status["devices"]["board"]["trouble"] or ""))
            config.write_bytes(b"\x06\x00" * 32)
            Bench(rig, node).finish()
    finally:
        subprocess.run(["umount", "--lazy", "/sys/dev/char"], check=True)


def test_a_read_with_holes_is_counted_and_never_taken_for_data(tmp_path, make_rig):
    rig = make_rig(read_size="16 KiB")
    frames = make_frames(range(10), 1000)
    with Node(tmp_path, recording_node(rig, FRAMED)) as node:
        bench = Bench(rig, node)
        bench.send(frames)
        report = bench.finish(frames[:1] + frames[5:], expect=1)
    assert report["devices"]["board"]["holed_byte_drops"] == len(b"".join(frames[1:5]))


def test_packets_of_a_stated_size_come_whole(tmp_path, make_rig):
    rig = make_rig(packet=10000)
    packets = [os.urandom(10000) for _ in range(30)]
    with Node(tmp_path, recording_node(rig, "raw")) as node:
        bench = Bench(rig, node)
        bench.send(packets)
        assert bench.finish(packets)["devices"]["board"]["holed_byte_drops"] == 0


def test_a_node_that_is_in_use_is_named_with_the_cure(tmp_path, make_rig):
    rig = make_rig()
    with open(rig.path, "rb"):
        assert "one reader at a time" in run_node(tmp_path, recording_node(rig, FRAMED), expect=1).stderr


def test_list_selects_every_kind_of_device(tmp_path, make_rig):
    make_rig()
    make_rig(name="xillybus_read_32")
    Path("/sys/bus/pci/devices/0000:00:06.0/driver_override").write_text("vfio-pci")
    Path("/sys/bus/pci/drivers_probe").write_text("0000:00:06.0")
    wait_until(lambda: len(weir("list", "--json").json()["usb"]) == 3)
    found, drivers = checked_listing(tmp_path)

    def values(kind, key):
        return [driver[key] for driver in drivers if driver["type"] == kind and key in driver]

    assert values("usb", "serial") == ['a"}:#\\b'] and len(set(values("usb", "path"))) == 2
    assert values("chardev", "path") == ["/dev/xdma0_c2h_0", "/dev/xillybus_read_32"]
    assert (values("vfio", "address"), values("dpdk", "nic")) == (["0000:00:05.0"], ["0000:00:06.0"])
    assert [(card["vendor"], card["iommu_group"] is not None) for card in found["pcie"]] == [("1234", True)]
    assert any(card["class"].startswith("06") for card in weir("list", "--all", "--json").json()["pcie"])
