"""The `chardev` driver on FIFOs and the host's own devices. guest_chardev.py has XDMA."""

import os

import pytest

from conformance import FRAMED, Bench, Conformance, Rig, make_frames, recording_node
from guest import run_in_guest
from nodes import stored
from support import Node, run_node


class FifoRig(Rig):
    def __init__(self, folder, **driver):
        super().__init__(folder)
        self.path = folder / "board.fifo"
        os.mkfifo(self.path)
        self.driver = {"type": "chardev", "path": self.path, **driver}
        self.come_back()

    def come_back(self):
        # For reading too, so that it opens with no readout there.
        self.writer = open(self.path, "r+b", buffering=0)

    def transmit(self, unit):
        assert self.writer.write(unit) == len(unit)

    def vanish(self):
        self.writer.close()

    close = vanish


class TestFifo(Conformance):
    rig_type = FifoRig


def test_a_fifo_that_is_made_anew_is_picked_up_and_no_frame_spans_the_gap(tmp_path):
    rig = FifoRig(tmp_path)
    frames = make_frames(range(0, 6, 2), 2000)
    with Node(tmp_path, recording_node(rig, FRAMED)) as node:
        bench = Bench(rig, node)
        rig.transmit(frames[0] + frames[1][:20])
        rig.path.unlink()
        rig.vanish()
        bench.wait_for(lambda board: "mkfifo" in (board["trouble"] or ""))
        rig = FifoRig(tmp_path)
        rig.transmit(frames[1][20:] + frames[2])
        board = bench.finish(frames[::2])["devices"]["board"]
    assert (board["interruptions"], board["skipped_bytes"]) == (1, len(frames[1]))


@pytest.mark.parametrize("count", [0, 30])
def test_it_waits_for_the_first_writer_whose_leaving_can_end_the_run(tmp_path, count):
    rig = FifoRig(tmp_path, on_eof="end")
    rig.vanish()
    with Node(tmp_path, recording_node(rig, FRAMED)) as node:
        node.wait_for(lambda status: "no writer" in (status["devices"]["board"]["trouble"] or ""))
        rig.path.write_bytes(b"".join(make_frames(range(count), 2000)))
        report = node.wait().expect(0).report
    assert (stored(report), report["devices"]["board"]["interruptions"]) == (count, 0)


@pytest.mark.quick
def test_a_blocking_device_is_read_by_a_thread_through_many_slots(tmp_path):
    description = {"byte_order": "big", "header": 0, "length": 1000}
    config = recording_node(FifoRig(tmp_path, path="/dev/zero"), description)
    assert stored(run_node(tmp_path, config, "--frames", 5000, expect=0).report) == 5000


@pytest.mark.parametrize("driver, message", [
    ({"path": "absent"}, "no such file or directory. Load the board's kernel driver"),
    ({"path": __file__}, "use the sim driver's `replay`"),
    ({"kind": "xdma"}, "is a FIFO"),
    ({"packet": 100}, "'packet' is for XDMA"),
])
def test_a_mistake_is_named_with_its_cure(tmp_path, driver, message):
    assert message in run_node(tmp_path, recording_node(FifoRig(tmp_path, **driver), FRAMED), expect=1).stderr


def test_a_missing_permission_is_named_with_its_cure(tmp_path):
    rig = FifoRig(tmp_path)
    rig.path.chmod(0)
    # In a user namespace that maps nobody, not even root may pass a file's mode.
    stderr = run_node(tmp_path, recording_node(rig, FRAMED), launcher=["unshare", "--user"], expect=1).stderr
    assert "permission denied" in stderr and "60-weir.rules" in stderr


@pytest.mark.unsanitized
def test_xdma_and_weir_list_under_a_real_kernel(tmp_path):
    devices = ['qemu-xhci', 'usb-kbd,serial=a"}:#\\b', 'usb-mouse,serial=twin', 'usb-mouse,serial=twin',
               'edu,addr=5', 'e1000e,addr=6,romfile=']
    run_in_guest(tmp_path, "guest_chardev.py", append="intel_iommu=on", modules="cuse xhci-pci vfio-pci",
                 qemu=" ".join(f"-device {device}" for device in ["intel-iommu", *devices]))
