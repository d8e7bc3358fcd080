"""A board that sends Ethernet frames on a network interface, for the tests of the `dpdk` driver."""

import socket
import struct
import subprocess

from conformance import Rig

BOARD_IP, WEIR_IP, PORT = "10.77.0.1", "10.77.0.2", 6006
BOARD_MAC, WEIR_MAC = "02:00:00:00:77:01", "02:00:00:00:77:02"


def ip(command):
    return subprocess.check_output(["ip", *command.split()], text=True)


def ethernet(payload, kind=0x0800, vlan=None, to=WEIR_MAC):
    tag = struct.pack("!HH", 0x8100, vlan) if vlan else b""
    return bytes.fromhex((to + BOARD_MAC).replace(":", "")) + tag + struct.pack("!H", kind) + payload


def ipv4(payload, protocol=17, source=BOARD_IP, to=WEIR_IP, place=0):
    header = struct.pack("!BBHHHBBH", 0x45, 0, 20 + len(payload), 1, place, 1, protocol, 0)
    return header + socket.inet_aton(source) + socket.inet_aton(to) + payload


def udp(payload, port=PORT):
    return struct.pack("!HHHH", 5000, port, 8 + len(payload), 0) + payload


def packet_socket(interface, protocol=0):
    made = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    made.bind((interface, protocol))
    return made


class WireRig(Rig):
    """It sends on `interface`, which must be up, from the other end of the NIC's cable."""

    unit_ends = "datagram"
    can_wait = False
    small_pool = 8 * 2**20

    def __init__(self, folder, interface, **driver):
        super().__init__(folder)
        self.interface = interface
        self.socket = packet_socket(interface)
        self.driver = {"type": "dpdk", "ip": WEIR_IP, "udp_port": PORT, "mtu": 9000, "descriptors": 64,
                       **driver}

    def transmit(self, unit):
        self.socket.send(ethernet(ipv4(udp(unit))))

    def close(self):
        self.socket.close()
