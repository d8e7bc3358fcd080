"""The `dpdk` driver, on veth pairs in network namespaces and on captures."""

import ctypes
import hashlib
import os
import shutil
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pytest

from conformance import FRAMED, Bench, Conformance, make_frames, recording_node
from nodes import stored
from support import BIN_DIR, SAMPLES, TIMEOUT, WEIR, Node, run_node, wait_until, weir, write_config
from test_samples import ENTRIES, counts
from wire import BOARD_IP, BOARD_MAC, PORT, WEIR_IP, WEIR_MAC, WireRig, ethernet, ip, ipv4, packet_socket, udp

# A sanitizer build has no module.
pytestmark = pytest.mark.unsanitized

CAPTURES = [name for name in ENTRIES if ".pcap" in name] or ["none"]
GROUP = "239.7.7.1"
NEW_USER, NEW_NET = 0x10000000, 0x40000000


def unshare(flags):
    assert ctypes.CDLL(None, use_errno=True).unshare(flags) == 0, os.strerror(ctypes.get_errno())


@pytest.fixture(scope="module")
def home_network():
    """A user who is not root stays in a namespace of their own from here on."""
    if (user := os.geteuid()) != 0:
        group = os.getegid()
        unshare(NEW_USER | NEW_NET)
        for name, text in (("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1")):
            Path("/proc/self", name).write_text(text)
        ip("link set lo up")
    with open("/proc/thread-self/ns/net") as home:
        yield home


@pytest.fixture(autouse=True)
def private_network(home_network):
    unshare(NEW_NET)
    ip("link set lo up")
    yield
    assert ctypes.CDLL(None).setns(home_network.fileno(), NEW_NET) == 0


def lay_cable():
    ip(f"link add nic address {WEIR_MAC} mtu 9000 type veth peer name peer address {BOARD_MAC} mtu 9000")
    for end in ("nic", "peer"):
        # Without an IPv6 address the kernel sends nothing of its own.
        ip(f"link set {end} addrgenmode none")
        ip(f"link set {end} up")
    wait_until(lambda: "state UP" in ip("link show peer"))


class VethRig(WireRig):
    # The kernel's ring has 128 frames, and the pool enough room for the zero-copy path.
    small_pool = 24 * 2**20

    def __init__(self, folder, **driver):
        lay_cable()
        usual = {"eal": ["--vdev", "net_af_packet0,iface=nic"], "descriptors": 128}
        super().__init__(folder, "peer", **{**usual, **driver})

    def vanish(self):
        ip("link set peer down")

    def come_back(self):
        ip("link set peer up")
        wait_until(lambda: "state UP" in ip("link show peer"))
        self.socket.close()
        self.socket = packet_socket("peer")


class CopyingRig(VethRig):
    small_pool = 2**20


def veth_rig(folder, **driver):
    rig = VethRig(folder)
    rig.driver = {key: value for key, value in {**rig.driver, **driver}.items() if value is not None}
    return rig


class TestZeroCopy(Conformance):
    rig_type = VethRig


class TestCopy(Conformance):
    rig_type = CopyingRig


def read_capture(path):
    """The packets of a little-endian pcap or pcapng file."""
    data = path.read_bytes()
    is_next_generation = data.startswith(b"\n\r\r\n")
    at = 0 if is_next_generation else 24
    while at < len(data):
        if is_next_generation:
            kind, size = struct.unpack_from("<II", data, at)
            if kind == 6:
                yield data[at + 28:at + 28 + struct.unpack_from("<I", data, at + 20)[0]]
        else:
            size = 16 + struct.unpack_from("<I", data, at + 8)[0]
            yield data[at + 16:at + size]
        at += size


def write_capture(path, packets):
    records = (struct.pack("<IIII", 0, 0, len(packet), len(packet)) + packet for packet in packets)
    path.write_bytes(struct.pack("<IHHIIII", 0xa1b2c3d4, 2, 4, 0, 0, 65535, 1) + b"".join(records))
    return path


def capture_node(path, description, parameters="", **driver):
    driver = {"type": "dpdk", "eal": [f"--vdev=net_pcap0,rx_pcap={path}{parameters}"], **driver}
    return {"devices": {"board": {"type": "readout", "driver": driver, "format": description},
                        "disk": {"type": "recorder", "directory": "data"}},
            "links": [{"from": "board", "to": "disk"}]}


def exported(folder):
    weir("export", folder / "data", "--to", "raw", "-o", folder / "out.raw", expect=0)
    return (folder / "out.raw").read_bytes()


def assert_as_expected(folder, report, entry):
    board = report["devices"]["board"]
    assert (stored(report), board["malformed"]) == (entry["frames"], entry["malformed"])
    assert board["zero_copy"] == 1
    assert counts(report["sources"]) == counts(entry["sources"])
    assert hashlib.sha256(exported(folder)).hexdigest() == entry["frames_sha256"]


@pytest.mark.parametrize("name", CAPTURES)
def test_a_real_capture_through_net_pcap_ends_with_its_counts_and_digest(tmp_path, samples, name):
    entry = ENTRIES[name]
    config = capture_node(SAMPLES / name, entry["format"], udp_port=entry.get("udp_port", []))
    assert_as_expected(tmp_path, run_node(tmp_path, config, expect=0).report, entry)


@pytest.mark.parametrize("name", CAPTURES)
def test_a_real_capture_on_a_veth_pair_gives_its_counts_and_digest(tmp_path, samples, name):
    entry = ENTRIES[name]
    rig = veth_rig(tmp_path, ip=None, udp_port=entry.get("udp_port"), descriptors=1024)
    rig.small_pool = 64 * 2**20
    with Node(tmp_path, recording_node(rig, entry["format"])) as node:
        bench = Bench(rig, node)
        for packet in read_capture(SAMPLES / name):
            rig.socket.send(packet)
        assert_as_expected(tmp_path, bench.finish(), entry)


def test_buffers_are_used_again_and_long_packets_and_fragments_are_joined(tmp_path):
    frames = make_frames(range(20000), 1400) + make_frames(range(20000, 20100), 8972)
    packets = [ethernet(ipv4(udp(frame))) for frame in frames]
    frames += make_frames([20100], 12)
    whole = udp(frames[-1])
    packets += [ethernet(ipv4(whole[8:], place=1)), ethernet(ipv4(whole[:8], place=0x2000)),
                ethernet(ipv4(whole[:8], source="10.77.0.9", place=0x2000))]
    config = capture_node(write_capture(tmp_path / "in put.pcap", packets), FRAMED, descriptors=64)
    config["devices"]["board"]["pool"] = {"size": "8 MiB"}
    result = run_node(tmp_path, config, expect=0)
    board = result.report["devices"]["board"]
    assert exported(tmp_path) == b"".join(frames) and "on the zero-copy path" in result.stderr
    assert (board["zero_copy"], board["fragment_drops"], board["ignored_packets"]) == (1, 1, 0)
    # The pool has room for some 2,400 buffers.
    assert 0 < board["copied_datagrams"] < len(frames) - 2500


def test_a_lost_fragment_spoils_no_other_datagram_of_its_ip_id(tmp_path):
    frames = make_frames(range(10), 24)
    packets = [ethernet(ipv4(udp(frame)[at:at + 16], place=at // 8 | 0x2000 * (at + 8 < len(frame))))
               for number, frame in enumerate(frames) for at in range(0, 8 + len(frame), 16)
               if (number, at) != (3, 0)]
    run_node(tmp_path, capture_node(write_capture(tmp_path / "in.pcap", packets), FRAMED), expect=0)
    assert exported(tmp_path) == b"".join(frames[:3] + frames[4:])


def block(kind, body):
    size = struct.pack("<I", 12 + len(body) + -len(body) % 4)
    return struct.pack("<I", kind) + size + body + bytes(-len(body) % 4) + size


@pytest.mark.parametrize("flaw, quality, cause", [("cut", "degraded", "cut_captures"),
                                                  ("damaged", "failed", "is damaged"),
                                                  ("mixed", "failed", "only 128 of the 256 packets")])
def test_a_file_that_net_pcap_cannot_read_to_its_end_is_not_good(tmp_path, flaw, quality, cause):
    packets = [ethernet(ipv4(udp(frame))) for frame in make_frames(range(128), 99)]
    whole = block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)) + block(1, struct.pack("<II", 1, 0))
    records = b"".join(block(6, struct.pack("<12xII", len(each), len(each)) + each) for each in packets)
    rest = {"cut": records[:50], "damaged": struct.pack("<II", 6, 1) + records,
            "mixed": block(1, struct.pack("<II", 101, 0)) + records}
    (tmp_path / "in").write_bytes(whole + records + rest[flaw])
    result = run_node(tmp_path, capture_node(tmp_path / "in", FRAMED), expect=int(quality == "failed"))
    assert (result.report["quality"], stored(result.report)) == (quality, 128) and cause in result.stdout


@pytest.mark.parametrize("driver, reason", [({"zero_copy": False}, "`zero_copy` is off"),
                                            ({"descriptors": 4096}, "Raise pool.size to")])
def test_the_copy_path_is_named_with_its_reason_and_an_endless_file_stops(tmp_path, driver, reason):
    capture = write_capture(tmp_path / "in.pcap", [ethernet(ipv4(udp(*make_frames([0], 99))))])
    config = capture_node(capture, FRAMED, ",infinite_rx=1", **driver)
    config["devices"]["board"]["pool"] = {"size": "16 MiB"}
    result = run_node(tmp_path, config, "--frames", 5000, expect=0)
    board = result.report["devices"]["board"]
    assert (stored(result.report), board["zero_copy"]) == (5000, 0)
    assert "on the copy path" in result.stderr and reason in result.stderr


def test_a_killed_readout_goes_on_in_its_file(tmp_path):
    frames = make_frames(range(3000), 1400)
    whole = write_capture(tmp_path / "whole.pcap", [ethernet(ipv4(udp(frame))) for frame in frames])
    # The first readout gets a pipe with half of the file, and so is sure to be in the middle.
    os.mkfifo(capture := tmp_path / "in.pcap")
    config = {**capture_node(capture, FRAMED), "supervision": {"heartbeat": "5 min"}}
    config["devices"]["board"]["pool"] = {"size": "1 MiB"}
    with Node(tmp_path, config) as node, open(capture, "wb", buffering=0) as pipe:
        pipe.write(whole.read_bytes()[:whole.stat().st_size // 2])
        node.wait_for(lambda status: status["devices"]["board"]["frames_in"])
        whole.replace(capture)
        os.kill(node.pid_of("board"), signal.SIGKILL)
        assert node.wait().expect(0).report["devices"]["board"]["restarts"] == 1
    assert exported(tmp_path) == b"".join(frames)


def test_the_kernel_finds_it_by_arp(tmp_path):
    rig = veth_rig(tmp_path)
    ip(f"address add {BOARD_IP}/24 dev peer")
    frames = make_frames(range(20), rig.longest)
    with Node(tmp_path, recording_node(rig, FRAMED)) as node, socket.socket(type=socket.SOCK_DGRAM) as board:
        rig.transmit = lambda unit: board.sendto(unit, (WEIR_IP, PORT))
        bench = Bench(rig, node)
        # Later ones would overtake those that wait for the answer.
        bench.send(frames[:1])
        bench.send(frames[1:])
        bench.finish(frames)
    assert f"{WEIR_IP} lladdr {WEIR_MAC}" in ip("neighbour show dev peer")


def test_what_a_full_queue_drops_is_counted(tmp_path):
    rig = veth_rig(tmp_path)
    with Node(tmp_path, recording_node(rig, FRAMED)) as node:
        Bench(rig, node)
        readout = node.pid_of("board")
        os.kill(readout, signal.SIGSTOP)
        for frame in make_frames(range(500), 1400):
            rig.transmit(frame)
        os.kill(readout, signal.SIGCONT)
        result = node.stop().expect(1)
    board = result.report["devices"]["board"]
    assert board["nic_drops"] > 0 and board["nic_drops"] + board["frames_in"] == 500
    assert "the NIC is dropping packets" in result.stderr and "nic_drops" in result.stdout


def next_packet(listener, wanted):
    listener.settimeout(TIMEOUT)
    while not wanted(packet := listener.recv(10000)):
        pass
    return packet


def test_it_announces_itself_joins_before_the_run_answers_queries_and_leaves(tmp_path):
    rig = veth_rig(tmp_path, multicast=GROUP)
    frames = make_frames(range(2), 100)
    group = socket.inet_aton(GROUP)

    def report(kind):
        return lambda packet: packet[23] == 2 and packet[38] == kind and group in packet[38:]

    with packet_socket("peer", 0x0806) as arp, packet_socket("peer", 0x0800) as listener:
        with Node(tmp_path, recording_node(rig, FRAMED)) as node:
            bench = Bench(rig, node)
            assert report(0x22)(listener.recv(100, socket.MSG_DONTWAIT))
            announcement = arp.recv(100, socket.MSG_DONTWAIT)
            assert announcement[28:32] == announcement[38:42] == socket.inet_aton(WEIR_IP)
            query = ipv4(bytes.fromhex("1164ee9b00000000"), 2, to="224.0.0.1")
            rig.socket.send(ethernet(query, to="01:00:5e:00:00:01"))
            next_packet(listener, report(0x16))
            for to, frame in zip([GROUP, "239.7.7.2"], frames):
                rig.socket.send(ethernet(ipv4(udp(frame), to=to), to="01:00:5e:07:07:01"))
            bench.finish(frames[:1])
        next_packet(listener, report(0x17))


def test_a_snooping_bridge_learns_the_group(tmp_path):
    rig = veth_rig(tmp_path, multicast=GROUP)
    ip("link add switch up type bridge mcast_snooping 1")
    ip("link set peer master switch")
    with Node(tmp_path, recording_node(rig, FRAMED)) as node:
        Bench(rig, node)
        wait_until(lambda: f"port peer grp {GROUP}" in subprocess.check_output(["bridge", "mdb"], text=True))


def test_other_vlans_hosts_and_ports_are_ignored_and_counted(tmp_path):
    rig = veth_rig(tmp_path, vlan=7)
    frames = make_frames(range(10), 8972)
    with Node(tmp_path, recording_node(rig, FRAMED)) as node:
        # Until net_af_packet has bound its socket it hears every interface, and so would hear a request
        # for the status on loopback.
        node.wait_for_log("run 1 started")
        bench = Bench(rig, node)
        for packet, vlan in [(ipv4(udp(b"a")), None), (ipv4(udp(b"b")), 8), (ipv4(udp(b"c", 53)), 7),
                             (ipv4(udp(b"d"), to="10.77.0.3"), 7)]:
            rig.socket.send(ethernet(packet, vlan=vlan))
        rig.transmit = lambda unit: rig.socket.send(ethernet(ipv4(udp(unit)), vlan=7))
        bench.send(frames)
        board = bench.finish(frames)["devices"]["board"]
    assert (board["ignored_packets"], board["zero_copy"], board["copied_datagrams"]) == (4, 1, 0)


def test_several_queues_keep_each_boards_order(tmp_path):
    rig = veth_rig(tmp_path, queues=4)
    description = {"byte_order": "big", "header": 2, "length": "datagram",
                   "source": {"board": {"offset": 0, "size": 1}}, "sequence": {"offset": 1, "size": 1}}
    with Node(tmp_path, recording_node(rig, description)) as node:
        bench = Bench(rig, node)
        rig.transmit = lambda unit: rig.socket.send(ethernet(ipv4(udp(unit), source=f"10.77.1.{unit[0]}")))
        bench.send([bytes([board, number]) for number in range(10) for board in range(16)])
        sources = bench.finish()["sources"]
    assert [(each["frames"], each["missing"], each["reordered"]) for each in sources] == [(10, 0, 0)] * 16


def test_a_nic_that_is_removed_is_waited_for(tmp_path):
    rig = veth_rig(tmp_path)
    frames = make_frames(range(5), 100)
    with Node(tmp_path, recording_node(rig, FRAMED)) as node:
        bench = Bench(rig, node)
        ip("link delete nic")
        bench.wait_for(lambda board: "no network interface" in (board["trouble"] or ""))
        lay_cable()
        rig.come_back()
        bench.wait_until_attached()
        bench.send(frames)
        bench.finish(frames)


def test_it_is_not_pinned_sleeps_when_idle_and_leaves_nothing_behind(tmp_path):
    rig = veth_rig(tmp_path)
    (tmp_path / "runtime").mkdir()
    environment = {**os.environ, "RUNTIME_DIRECTORY": str(tmp_path / "runtime")}
    with Node(tmp_path, recording_node(rig, FRAMED), env=environment) as node:
        Bench(rig, node)
        readout = node.pid_of("board")
        assert os.sched_getaffinity(readout) == os.sched_getaffinity(0)
        status = Path(f"/proc/{readout}/status")
        wait_until(lambda: int(status.read_text().split("\nvoluntary_ctxt_switches:")[1].split()[0]) > 500)
        assert "EAL" not in node.stop().expect(0).stdout
    assert not list((tmp_path / "runtime").iterdir())


@pytest.mark.parametrize("driver, status, message", [
    ({"eal": None, "nic": "fffe:ff:1f.7"}, 1, "there is no PCI device fffe:ff:1f.7"),
    ({"eal": None, "nic": "peer"}, 1, "--vdev=net_af_packet0,iface=peer"),
    ({"eal": ["--vdev net_af_packet0,iface=nic9"]}, 1, "there is no network interface 'nic9'"),
    ({"eal": ["--vdev=net_pcap0,rx_pcap=absent.pcap"]}, 1, "cannot read the capture absent.pcap"),
    ({"eal": ["--no-pci"]}, 1, "DPDK finds no NIC"),
    ({"eal": ["--vdev=net_null0", "--vdev=net_null1"]}, 1, "NICs that DPDK has: net_null0, net_null1"),
    ({"eal": ["--no-pci", "--bogus"]}, 2, "DPDK refuses its arguments"),
    ({"eal": ["--vdev=net_af_packet0", "iface=nic"]}, 2, "put the whole value in quotes"),
    ({"ip": "239.0.0.1"}, 2, "expected an IPv4 address of one host"),
    ({"multicast": "10.0.0.1"}, 2, "expected a multicast group"),
    ({"descriptors": 1000}, 2, "a power of two, such as 1024"),
])
def test_a_mistake_is_named_with_its_cure(tmp_path, driver, status, message):
    result = run_node(tmp_path, recording_node(veth_rig(tmp_path, **driver), FRAMED), expect=status)
    assert message in result.stderr and "EAL" not in result.stdout


@pytest.mark.parametrize("version, message", [(None, "install libdpdk-dev"),
                                              (b"9.9.9", "belongs to weir 9.9.9")])
def test_without_its_own_module_weir_checks_but_does_not_run(tmp_path, version, message):
    (tmp_path / "bin").mkdir()
    program = shutil.copy(WEIR, tmp_path / "bin")
    if version:
        own = weir("--version").stdout.split()[-1].encode()
        (tmp_path / "lib/weir").mkdir(parents=True)
        module = (BIN_DIR.parent / "lib/weir/dpdk.so").read_bytes()
        other = module.replace(own + b"\0", version.ljust(len(own) + 1, b"\0"))
        (tmp_path / "lib/weir/dpdk.so").write_bytes(other)
    config = write_config(tmp_path, recording_node(veth_rig(tmp_path), FRAMED))
    weir("check", config, program=program, expect=0)
    assert message in run_node(tmp_path, config, program=program, expect=1).stderr


def test_weir_itself_needs_no_dpdk():
    assert "librte" not in subprocess.check_output(["ldd", WEIR], text=True)
