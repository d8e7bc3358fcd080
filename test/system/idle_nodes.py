"""A node that waits for its runs, and a live board for it."""

import socket
import struct
import uuid

from support import Node, weir

DISK = {"type": "recorder", "directory": "data"}
COUNTED = {"header": 4, "length": 64, "byte_order": "little", "sequence": {"offset": 0, "size": 4}}
UDP = {"type": "readout", "driver": {"type": "udp", "listen": "127.0.0.1:0"}, "format": COUNTED,
       "pool": {"size": "4 MiB"}}


def recording(source, **keys):
    return {"devices": {"board": source, "disk": DISK}, "links": [{"from": "board", "to": "disk"}], **keys}


class IdleNode(Node):
    def __init__(self, folder, config, *arguments, **options):
        self.name = config.setdefault("name", uuid.uuid4().hex)
        super().__init__(folder, config, "--idle", *arguments, **options)

    def __enter__(self):
        self.wait_for(lambda status: status["state"] == "idle")
        return self

    def ctl(self, *arguments, expect=0):
        return weir("ctl", *arguments, "--node", self.name, expect=expect)


class Board:
    """Sends numbered datagrams to a node."""

    def __init__(self, node):
        self.address = ("127.0.0.1", int(node.wait_for_log(r"listening on UDP \S+:(\d+)")[1]))
        self.sent = 0

    def send(self, count):
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for _ in range(count):
                sender.sendto(struct.pack("<I60x", self.sent), self.address)
                self.sent += 1


def between(status):
    return status["between_runs"]["board"]["frames"]
