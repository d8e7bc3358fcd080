"""The `vfio` driver, through vfio-pci, against a model of the card. test_vfio.py runs this in a guest."""

import os
import re
import signal

import pytest

from conformance import COUNTED, FRAMED, Bench, Conformance, make_frames, recording_node
from support import Node, run_node, wait_until, weir, write_config
from xdma_rig import ADDRESS, PCI, UNSAFE_INTERRUPTS, USER_BAR_ID, Order, XdmaRig, bind, group_node, unbind


class PolledRig(XdmaRig):
    """Frames span descriptors, and the ring is shorter than a slot."""

    options = {"interrupts": False, "poll_interval": "5 ms", "channel": 1, "descriptor_size": 1024,
               "descriptors": 24}


class TestInterrupts(Conformance):
    rig_type = XdmaRig


class TestPolling:
    rig_type = PolledRig
    rig, node = Conformance.rig, staticmethod(Conformance.node)
    test_frames = Conformance.test_frames_arrive_intact_and_in_order
    test_headerless_data = Conformance.test_headerless_data_arrives_intact
    test_transfers = Conformance.test_frames_end_with_the_transfer_or_the_format_is_refused


@pytest.fixture
def rig(tmp_path):
    made = XdmaRig(tmp_path)
    yield made
    made.close()


def send(bench, frames):
    bench.send(frames)
    bench.wait_for(lambda board: board["frames_in"] >= bench.sent)


def test_a_stream_without_packets_laps_the_ring_and_is_all_delivered_at_stop(rig):
    rig.driver.update(descriptor_size=64, channel=1)
    frames = make_frames(range(60), 4000)
    with Node(rig.folder, recording_node(rig, FRAMED)) as node:
        bench = Bench(rig, node)
        stream = b"".join(frames)
        assert len(stream) > 1024 * 64
        rig.transmit(stream[:-20000], ends_packet=False)
        rig.wait_until_sent()
        bench.wait_for(lambda board: board["frames_in"] >= 30)
        # The readout meets the order to stop with these bytes unread in its pool.
        readout = node.pid_of("board")
        os.kill(readout, signal.SIGSTOP)
        rig.transmit(stream[-20000:])
        rig.wait_until_sent()
        node.send_signal(signal.SIGINT)
        node.wait_for(lambda status: status["state"] != "running")
        os.kill(readout, signal.SIGCONT)
        assert node.wait().expect(0).report["complete"]
    assert bench.exported() == stream and not rig.is_bus_master()


def test_it_stops_although_the_engine_stays_busy(rig):
    frames = make_frames(range(3), 2000)
    with Node(rig.folder, recording_node(rig, {**COUNTED, "length": "transfer"})) as node:
        bench = Bench(rig, node)
        send(bench, frames)
        rig.transmit(b"the rest never comes", ends_packet=False)
        rig.wait_until_sent()
        bench.finish(frames)
    assert not rig.is_bus_master()


def test_engine_errors_and_all_ones_are_named_and_overcome(rig):
    frames = make_frames(range(20), 2000)
    with Node(rig.folder, recording_node(rig, FRAMED)) as node:
        bench = Bench(rig, node)
        send(bench, frames[:5])
        rig.order(Order.READ_ERROR)
        node.wait_for_log("XDMA channel 0 .* status 0x200: it could not read from the card's own logic")
        send(bench, frames[5:10])
        rig.order(Order.BAD_RECORD)
        rig.transmit(b"lost")
        node.wait_for_log("wrote a record that makes no sense")
        send(bench, frames[10:15])
        rig.vanish()
        bench.wait_for(lambda board: "registers read as all ones" in (board["trouble"] or ""))
        rig.come_back()
        send(bench, frames[15:])
        board = bench.finish(frames)["devices"]["board"]
    assert (board["engine_errors"], board["interruptions"], board["restarts"]) == (2, 3, 0)


def test_it_lets_the_kernel_remove_the_card_and_uses_whatever_interrupt_it_returns_with(rig):
    frames = iter(make_frames(range(12), 2000))
    with Node(rig.folder, recording_node(rig, FRAMED)) as node:
        bench = Bench(rig, node)
        for attachment, (offer, name) in enumerate(
                [(Order.OFFER_MSI, "MSI"), (Order.OFFER_NEITHER, "polling"), (Order.OFFER_MSIX, "MSI-X")], 2):
            rig.replug(offer)
            bench.wait_for(lambda board: board["attachments"] == attachment and not board["trouble"])
            assert node.stderr.rpartition("reading xdma")[2].splitlines()[0].endswith(f"with {name}")
            for _ in range(4):
                before = node.status()["devices"]["board"]["interrupts"]
                send(bench, [next(frames)])
                bench.wait_for(lambda board: (board["interrupts"] > before) == (name != "polling"))
        assert bench.finish(make_frames(range(12), 2000))["devices"]["board"]["interruptions"] == 3


def test_registers_in_a_bar_are_set_up_again_after_a_reload_and_reached_without_a_node(rig):
    config = recording_node(rig, FRAMED)
    config["devices"]["board"]["registers"] = {
        "bus": {"type": "bar", "bar": 0},
        "map": {"id": 0, "mask": 4, "mode": {"address": 9, "size": 1}, "wide": {"address": 16, "size": 8}},
        "on_start": [{"expect": "id", "value": USER_BAR_ID}, {"write": "mask", "value": 0xFFFFFFFF},
                     {"write": "mode", "value": 7}],
        "on_stop": [{"write": "wide", "value": 0x1122334455667788}],
        "poll": {"every": "100 ms", "registers": ["mask", "mode"]},
    }
    with Node(rig.folder, config) as node:
        bench = Bench(rig, node)
        bench.wait_for(lambda board: board.get("registers") == {"mask": 0xFFFFFFFF, "mode": 7})
        rig.vanish()
        bench.wait_for(lambda board: "all ones" in (board["trouble"] or "") and board["interruptions"])
        rig.come_back()
        bench.wait_for(lambda board: board["register_setups"] == 2 and not board["trouble"])
        bench.finish()
    # The model cannot be reset, so it still holds what the run wrote.
    path = write_config(rig.folder, config)
    result = weir("reg", path, "read", "0x1000", expect=1)
    assert "outside BAR 0" in result.stderr
    values = weir("reg", path, "read", "8", "wide", expect=0).stdout.lower()
    assert "0x00000700" in values and "0x1122334455667788" in values


def refusal(rig, launcher=(), **driver):
    config = {"devices": {"board": {"type": "readout", "driver": {**rig.driver, **driver},
                                    "pool": {"size": rig.small_pool}}, "bin": {"type": "discard"}},
              "links": [{"from": "board", "to": "bin"}]}
    return run_node(rig.folder, config, expect=1, launcher=launcher).stderr


@pytest.mark.parametrize("driver, message", [
    ({"channel": 2}, "is memory-mapped, and gives no stream. Build the core with AXI-Stream"),
    ({"channel": 3}, "the card has 3 card-to-host channels"),
    ({"dma_bar": 0}, "no XDMA registers in BAR 0"),
    ({"address": "00:00.0"}, "bound to no driver, and must be bound to vfio-pci. As root, run `modprobe"),
], ids=["memory_mapped", "no_channel", "no_engine", "not_bound"])
def test_the_wrong_card_or_channel_is_refused(rig, driver, message):
    assert message in refusal(rig, **driver)


def test_a_group_that_is_in_use_is_refused(rig):
    with open(group_node(), "rb"):
        message = refusal(rig)
    assert "is in use" in message and "two channels of one card" in message


def test_a_group_that_is_not_viable_names_the_other_member(rig):
    # The chipset's SATA and SMBus functions share a group.
    sata, smbus = "0000:00:1f.2", "0000:00:1f.3"
    bind(smbus, "i801_smbus")
    bind(sata)
    message = refusal(rig, address=sata)
    assert f"is not viable: PCI device {sata} shares it with {smbus} (i801_smbus)" in message
    unbind(sata)


def test_a_host_without_interrupt_remapping_is_refused(rig):
    UNSAFE_INTERRUPTS.write_text("0")
    message = refusal(rig)
    assert "without interrupt remapping" in message and "allow_unsafe_interrupts" in message


def test_a_card_in_no_iommu_group_is_refused(rig):
    # Without an IOMMU, the card's folder has no `iommu_group`.
    hide = ["unshare", "-m", "sh", "-c", f'mount -t tmpfs none {PCI}/devices/{ADDRESS}/ && exec "$@"', "-"]
    message = refusal(rig, hide)
    assert "is in no IOMMU group" in message and "intel_iommu=on" in message


def test_a_user_needs_the_groups_node_and_enough_locked_memory(rig):
    # Only capabilities set root apart here, and this way the test's folders stay within reach.
    user = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    wait_until(group_node().exists)
    os.chown(group_node(), 65534, 65534)
    try:
        message = refusal(rig, user)
    finally:
        os.chown(group_node(), 0, 0)
    assert f"cannot open {group_node()}" in message and "permission denied" in message and "udev" in message

    message = refusal(rig, ["prlimit", "--memlock=1048576", *user])
    assert "cannot map" in message and "(RLIMIT_MEMLOCK) is 1 MiB" in message and "LimitMEMLOCK" in message

    # The limit that the message asks for is enough, and a soft limit below it is no obstacle.
    frames = make_frames(range(5), 2000)
    asked = int(re.search(r"Raise it to (\d+) MiB", message)[1])
    launcher = ["prlimit", f"--memlock=4096:{asked * 2**20}", *user]
    with Node(rig.folder, recording_node(rig, FRAMED), launcher=launcher) as node:
        bench = Bench(rig, node)
        bench.send(frames)
        bench.finish(frames)
