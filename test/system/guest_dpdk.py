"""Runs in the guest of test_dpdk_vfio.py: DPDK has the NIC in slot 5, and the kernel the one in slot 6."""

import os
import signal
import socket
from pathlib import Path

import pytest

from conformance import FRAMED, Bench, make_frames, recording_node
from support import Node, run_node, wait_until
from wire import BOARD_IP, PORT, WEIR_IP, WEIR_MAC, WireRig, ip

NIC, PEER = "0000:00:05.0", "0000:00:06.0"
DEVICES = Path("/sys/bus/pci/devices")
HUGE_PAGES = Path("/proc/sys/vm/nr_hugepages")


@pytest.fixture(scope="module")
def peer():
    (DEVICES / NIC / "driver_override").write_text("vfio-pci")
    (DEVICES / NIC / "driver/unbind").write_text(NIC)
    Path("/sys/bus/pci/drivers_probe").write_text(NIC)
    (name,) = os.listdir(DEVICES / PEER / "net")
    ip(f"link set {name} mtu 9000 up")
    ip(f"address add {BOARD_IP}/24 dev {name}")
    wait_until(lambda: "state UP" in ip(f"link show {name}"))
    return name


@pytest.fixture
def rig(tmp_path, peer):
    made = WireRig(tmp_path, peer, nic="00:05.0")
    made.small_pool = 16 * 2**20
    yield made
    made.close()


def refusal(rig, **options):
    return run_node(rig.folder, recording_node(rig, FRAMED), expect=1, **options).stderr


def without(*capabilities):
    return ["setpriv", "--bounding-set=" + ",".join(f"-{name}" for name in capabilities)]


def test_a_nic_that_the_kernel_has_is_named_with_the_command_to_bind_it(rig):
    rig.driver["nic"] = PEER
    message = refusal(rig)
    assert "bound to e1000e" in message and f"dpdk-devbind.py --bind=vfio-pci {PEER}" in message


def test_a_group_that_is_taken_or_forbidden_is_named(rig):
    group = Path("/dev/vfio", (DEVICES / NIC / "iommu_group").resolve().name)
    with open(group):
        assert "another process has the NIC" in refusal(rig)
    group.chmod(0)
    message = refusal(rig, launcher=without("dac_override"))
    group.chmod(0o600)
    assert f"cannot open {group}" in message and "udev rule" in message


def test_a_lack_of_huge_pages_is_named_with_the_sysctl(rig):
    rig.driver["eal"] = ["--in-memory"]
    assert "sysctl vm.nr_hugepages=" in refusal(rig)


def test_a_dma_mapping_that_fails_is_an_error(rig):
    # The limit covers DPDK's own memory, and not the pool.
    rig.driver["eal"] = ["--no-huge", "-m", "32"]
    message = refusal(rig, launcher=["prlimit", f"--memlock={40 * 2**20}", *without("ipc_lock")])
    assert "cannot map the pool" in message and "memlock limit is 40 MiB" in message


def test_jumbo_frames_land_in_the_pool_also_after_a_kill(rig):
    HUGE_PAGES.write_text("64")
    frames = make_frames(range(200), rig.longest)
    with Node(rig.folder, recording_node(rig, FRAMED)) as node, socket.socket(type=socket.SOCK_DGRAM) as host:
        bench = Bench(rig, node)
        host.sendto(b"this makes the kernel ask by ARP", (WEIR_IP, PORT + 1))
        wait_until(lambda: WEIR_MAC in ip(f"neighbour show {WEIR_IP}"))
        bench.send(frames[:150])
        bench.wait_for_bytes(frames[:150])
        os.kill(node.pid_of("board"), signal.SIGKILL)
        bench.wait_for(lambda board: board["restarts"] == 1 and board["state"] == "running")
        bench.wait_until_attached()
        bench.send(frames[150:])
        counters = bench.finish(frames)["devices"]["board"]
        assert "--in-memory" in node.stderr
    # This NIC's buffer sizes are powers of two, so it spreads a packet of over 8 KiB across two.
    spread = sum(len(frame) + 42 > 8192 for frame in frames)
    # A short datagram is copied too, if its burst has no longer one.
    short = sum(len(frame) <= 128 for frame in frames)
    assert spread <= counters["copied_datagrams"] <= spread + short
    assert (counters["zero_copy"], counters["nic_drops"]) == (1, 0)
    assert Path("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages").read_text() == "64\n"
