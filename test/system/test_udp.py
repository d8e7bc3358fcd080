"""The `udp` driver, on loopback and in network namespaces."""

import os
import signal
import socket

import pytest

from conformance import FRAMED, Bench, Conformance, Rig, make_frames, recording_node
from nodes import stored
from support import Node, run_node


def free_port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class UdpRig(Rig):
    unit_ends = "datagram"
    can_wait = False
    seen_to_vanish = False
    resumes = True

    def __init__(self, folder, host="127.0.0.1", **driver):
        super().__init__(folder)
        self.target = (host, free_port())
        self.socket = socket.socket(type=socket.SOCK_DGRAM)
        self.socket.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton("127.0.0.1"))
        self.driver = {"type": "udp", "listen": f"127.0.0.1:{self.target[1]}", **driver}

    def transmit(self, unit):
        self.socket.sendto(unit, self.target)

    def close(self):
        self.socket.close()


class TestUdp(Conformance):
    rig_type = UdpRig


def test_datagrams_of_every_size_come_whole_and_an_empty_one_is_malformed(tmp_path):
    rig = UdpRig(tmp_path)
    units = [bytes([number]) * size for number, size in enumerate([1, 65507, 3, 9000, 65507, 1] * 5)]
    description = {"byte_order": "big", "header": 0, "length": "datagram"}
    with Node(tmp_path, recording_node(rig, description)) as node:
        bench = Bench(rig, node)
        rig.transmit(b"")
        for unit in units:
            bench.send([unit])
        report = bench.finish(units)
    assert (stored(report), report["devices"]["board"]["malformed"]) == (len(units), 1)


@pytest.mark.parametrize("driver", [{"multicast": ["239.7.7.1", "239.7.7.2"]},
                                    {"listen": "239.7.7.2", "interface": "lo"}])
def test_it_gets_its_own_multicast_groups_and_no_others(tmp_path, driver):
    rig = UdpRig(tmp_path, "239.7.7.2", **driver)
    if "listen" in driver:
        rig.driver["listen"] += f":{rig.target[1]}"
    frames = make_frames(range(20), 1400)
    with Node(tmp_path, recording_node(rig, FRAMED)) as node, socket.socket(type=socket.SOCK_DGRAM) as other:
        bench = Bench(rig, node)
        group = socket.inet_aton("239.7.7.3") + socket.inet_aton("127.0.0.1")
        other.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, group)
        rig.socket.sendto(b"not for weir", ("239.7.7.3", rig.target[1]))
        bench.send(frames)
        assert bench.finish(frames)["devices"]["board"]["malformed"] == 0


def test_what_the_kernel_drops_is_counted_even_at_the_very_end(tmp_path):
    rig = UdpRig(tmp_path, buffer="16 KiB")
    with Node(tmp_path, recording_node(rig, FRAMED)) as node:
        Bench(rig, node)
        readout = node.pid_of("board")
        os.kill(readout, signal.SIGSTOP)
        for frame in make_frames(range(500), 1400):
            rig.transmit(frame)
        os.kill(readout, signal.SIGCONT)
        result = node.stop().expect(1)
    board = result.report["devices"]["board"]
    assert board["kernel_drops"] > 0 and board["kernel_drops"] + board["frames_in"] == 500
    assert "the kernel is dropping datagrams" in result.stderr and "kernel_drops" in result.stdout


def test_a_capped_socket_buffer_is_named_with_the_sysctl_to_change(tmp_path):
    config = recording_node(UdpRig(tmp_path, buffer="1000 MiB"), FRAMED)
    # Root may pass the cap, but not from inside a user namespace.
    with Node(tmp_path, config, "--duration", "1 ms", launcher=["unshare", "--map-root-user"]) as node:
        result = node.wait().expect(0)
    assert "capped at" in result.stderr and f"net.core.rmem_max={1000 * 2**20}" in result.stderr
    assert 0 < result.report["devices"]["board"]["socket_buffer_bytes"] < 1000 * 2**20


def test_a_silent_source_shows_the_time_since_its_last_frame(tmp_path):
    rig = UdpRig(tmp_path)
    with Node(tmp_path, recording_node(rig, FRAMED)) as node:
        Bench(rig, node).send(make_frames([0], 100))
        assert node.wait_for(lambda status: status["sources"][0]["idle_seconds"] > 0.2)


@pytest.mark.parametrize("driver, status, message", [
    ({"listen": "192.0.2.1:6006"}, 1, "an address of this host, not the board's"),
    ({"interface": "nic9"}, 1, "no network interface 'nic9'. This host has: lo"),
    ({"listen": "127.0.0.1"}, 2, "expected an address such as"),
    ({"multicast": "10.0.0.1"}, 2, "expected a multicast group"),
])
def test_a_mistake_is_named_with_its_cure(tmp_path, driver, status, message):
    config = recording_node(UdpRig(tmp_path, **driver), FRAMED)
    assert message in run_node(tmp_path, config, expect=status).stderr


def test_a_port_that_is_taken_is_never_shared(tmp_path):
    rig = UdpRig(tmp_path)
    rig.socket.bind(rig.target)
    assert "address already in use" in run_node(tmp_path, recording_node(rig, FRAMED), expect=1).stderr
