"""The `usb` driver, through the kernel's USB stack. test_usb.py runs this in the guest."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from conformance import FRAMED, Bench, Conformance, make_frames, recording_node
from support import WEIR, Node, run_node, wait_until, weir, write_config
from usb_rig import FIRST_REGISTER, REGISTER_BUS, Ft232hRig, Ft601Rig, Ft2232hRig, Fx3Rig, UsbRig


class TestBulk(Conformance):
    rig_type = UsbRig


class TestFt232h(Conformance):
    rig_type = Ft232hRig


class TestFt601(Conformance):
    rig_type = Ft601Rig


@pytest.fixture
def plug(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda kind=UsbRig, **more: stack.enter_context(contextlib.closing(kind(tmp_path, **more)))


def start(rig, description=FRAMED, **keys):
    rig.driver.update(keys)
    return Node(rig.folder, recording_node(rig, description))


def refusal(rig, **keys):
    config = recording_node(rig, FRAMED)
    config["devices"]["board"]["driver"] = {**rig.driver, **keys}
    return run_node(rig.folder, config, expect=1).stderr


@pytest.mark.parametrize("kind", [Fx3Rig, Ft2232hRig])
def test_long_blocks_and_trickles_arrive_intact(plug, kind):
    rig = plug(kind)
    frames = make_frames(range(320), rig.longest)
    units = [b"".join(frames[:150]), *frames[150:170], b"".join(frames[170:])]
    with start(rig, transfer_size="16 KiB") as node:
        bench = Bench(rig, node)
        bench.send(units)
        assert bench.finish(units)["sources"][0]["frames"] == 320


def test_a_block_that_ends_on_a_packet_boundary_comes_out_and_a_stall_is_cleared(plug):
    rig = plug()
    frames = make_frames(range(20), rig.longest)
    assert len(frames[5]) == 512
    with start(rig) as node:
        bench = Bench(rig, node)
        assert rig.order("B", frames[5])
        bench.wait_for_bytes(frames[5:6])
        assert rig.order("S")
        bench.send(frames[6:])
        board = bench.finish(frames[5:])["devices"]["board"]
    assert (board["stalls"], board["interruptions"], board["connections"]) == (1, 1, 1)


@pytest.mark.parametrize("unplugged", [False, True])
def test_an_unfinished_transfer_is_delivered_at_a_stop_or_an_unplug(plug, unplugged):
    rig = plug()
    (frame,) = make_frames([13], rig.longest)
    assert len(frame) == 4096
    with start(rig, latency="1 h") as node:
        bench = Bench(rig, node)
        assert rig.order("B", frame) and node.status()["devices"]["board"]["bytes"] == 0
        if unplugged:
            rig.vanish()
            bench.wait_for(lambda board: "Check its cable" in (board["trouble"] or ""))
        bench.finish()
    assert bench.exported() == frame


def test_a_frame_of_whole_transfers_ends_with_the_empty_packet(plug):
    rig = plug()
    units = [bytes([size % 251]) * size for size in (1024, 2048, 1536, 1, 5000, 1024)]
    with start(rig, {"byte_order": "little", "header": 0, "length": "transfer"}, transfer_size=1024) as node:
        bench = Bench(rig, node)
        bench.send(units)
        assert bench.finish(units)["devices"]["board"]["frames_out"] == len(units)


def test_trickles_share_a_slot_while_the_receiver_is_stuck(plug):
    rig = plug()
    frames = make_frames(range(100), 100)
    with start(rig) as node:
        bench = Bench(rig, node)
        os.kill(node.pid_of("disk"), signal.SIGSTOP)
        bench.send(frames)
        bench.wait_for_bytes(frames)
        os.kill(node.pid_of("disk"), signal.SIGCONT)
        assert bench.finish(frames)["devices"]["board"]["transfers"] == 100


def test_serial_or_path_chooses_among_boards(plug):
    first, second = plug(), plug(port=1, serial="0042")
    message = refusal(first)
    assert "choose one with 'serial' or 'path'" in message
    assert "1209:0001 at 2-1 with serial '0042'" in message
    frames = make_frames(range(4), 100)
    config = recording_node(first, FRAMED)
    board = config["devices"]["board"]
    config["devices"]["other"] = {**board, "driver": {**board["driver"], "serial": "0042"}}
    board["driver"] = {"type": "usb", "path": first.path}
    config["links"].append({"from": "other", "to": "disk"})
    with Node(first.folder, config) as node:
        Bench(first, node)
        first.transmit(frames[0])
        second.transmit(b"".join(frames[1:]))
        node.wait_for(lambda status: status["devices"]["board"]["frames_in"] == 1 and
                      status["devices"]["other"]["frames_in"] == 3)
        assert "another program or readout has it" in refusal(first, path=first.path)


def test_a_wrong_choice_is_refused_with_the_cure(plug):
    rig = plug(Ft601Rig)
    plug(port=1, ids=(0x04B4, 0x00F3))
    assert "This host has 0403:601f at 1-1 with serial 'A1'" in refusal(rig, serial="B2")
    assert "has no channel 1" in refusal(rig, channel=1)
    assert "0x82 in interface 1" in refusal(rig, chip="bulk", endpoint=0x83)
    assert "04b4:00f3 at 2-1 has the ids of a Cypress chip" in refusal(rig, chip="fx3", vendor="0x04b4")
    assert "usbfs_memory_mb" in refusal(rig, transfers=64)


def test_a_user_without_permission_is_told_of_the_udev_rule(plug):
    rig = plug()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        config = write_config(folder, recording_node(rig, FRAMED))
        result = weir("run", config, program=shutil.copy(WEIR, folder), cwd=folder, user=65534, expect=1)
    assert "permission denied" in result.stderr and "60-weir.rules" in result.stderr


def test_a_kernel_driver_gives_way_only_when_asked(plug):
    rig = plug()
    subprocess.run(["modprobe", "usbserial", "vendor=0x1209", "product=0x0001"], check=True)
    owner = rig.sysfs / "1-1:1.0/driver"
    wait_until(owner.exists)
    assert "the kernel driver usbserial_generic has it. Set 'detach: true'" in refusal(rig)
    frames = make_frames(range(4), 100)
    with start(rig, detach=True) as node:
        bench = Bench(rig, node)
        bench.send(frames)
        bench.finish(frames)
    assert owner.resolve().name == "usbserial_generic"
    subprocess.run(["rmmod", "usbserial"], check=True)


def test_an_ftdi_overrun_is_counted(plug):
    rig = plug(Ft232hRig)
    frames = make_frames(range(2), 2000)
    with start(rig) as node:
        bench = Bench(rig, node)
        assert rig.order("T", frames[0]) and rig.order("O", frames[1])
        assert bench.finish(frames, expect=1)["devices"]["board"]["overrun_drops"] == 1


def test_registers_are_set_up_again_after_a_replug_and_reached_beside_a_run(plug):
    rig = plug(Fx3Rig)
    config = recording_node(rig, FRAMED)
    config["devices"]["board"]["registers"] = {
        "bus": {**REGISTER_BUS, "byte_order": "big"},
        "map": {"version": FIRST_REGISTER, "control": FIRST_REGISTER + 4,
                "last_byte": {"address": FIRST_REGISTER + 7, "size": 1}},
        "on_start": [{"expect": "version", "value": 0x78563412}, {"write": "control", "value": 0x0102},
                     {"expect": "last_byte", "value": 2}],
        "poll": {"every": "50 ms", "registers": ["control"]}}
    frames = make_frames(range(20), rig.longest)
    with Node(rig.folder, config) as node:
        bench = Bench(rig, node)
        bench.wait_for(lambda board: board["register_setups"] == 1)
        rig.vanish()
        rig.come_back()
        bench.wait_for(lambda board: board["register_setups"] == 2)
        bench.send(frames)
        assert "102" in weir("reg", node.config, "read", "control", expect=0).stdout
        assert "refuses with a stall" in weir("reg", node.config, "read", "0x20000", expect=1).stderr
        bench.finish(frames)
