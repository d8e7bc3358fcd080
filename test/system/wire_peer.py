"""One end of a link between nodes, written from docs/reference/wire-format.md. It knows nothing of marks."""

import struct

import zmq

HEADER = struct.Struct("<4sBBBxQQQQQ")
FRAMES_HEAD = struct.Struct("<4sIQQQQQIIII")
PUSH, PULL = 0, 1
HELLO, BEAT, DATA, BYE, FAREWELL = 1, 4, 5, 6, 7
OWN_ID, EPOCH = 1, 50
AN_HOUR = 3600 * 10**9


def text(data):
    return struct.pack("<I", len(data)) + data


def frames_head(kind, stream=0, first=0, count=0, length=0):
    return FRAMES_HEAD.pack(b"WFR1", kind, stream, 0, first, 0, 1, count, count * length, length, 0)


class WirePeer:
    """Connects, and returns once the session has started."""

    def __init__(self, peers, address, socket_type):
        self.socket = peers.connect(zmq.DEALER, address)
        self.other = self.echo = self.sent = 0
        card = struct.pack("<BqB", socket_type, AN_HOUR, 0)
        self.socket.send(HEADER.pack(b"weir", 1, HELLO, 0, OWN_ID, 0, 0, 0, 0) + card)
        presence = struct.pack("<BI", socket_type, 1000) + text(b"peer") + text(b"") + text(b"")
        known = 0
        while known != EPOCH:
            _, _, kind, _, self.other, _, epoch, known, _ = HEADER.unpack_from(self.socket.recv())
            if kind == BEAT:
                self.echo = epoch
                self.say(BEAT, presence)

    def say(self, kind, body=b""):
        header = HEADER.pack(b"weir", 1, kind, 0, OWN_ID, self.other, EPOCH, self.echo, self.sent)
        self.socket.send(header + body)
        self.sent += kind in (DATA, BYE)

    def send(self, head, *parts):
        self.say(DATA, text(head) + struct.pack("<I", len(parts)) + b"".join(map(text, parts)))

    def messages(self):
        """Yields (head, parts) until the other end says goodbye."""
        while True:
            first, *attached = self.socket.recv_multipart()
            kind, at = first[5], HEADER.size
            if kind == BYE:
                self.say(FAREWELL)
                return

            def number():
                nonlocal at
                at += 4
                return struct.unpack_from("<I", first, at - 4)[0]

            def part():
                nonlocal at
                if (size := number()) == 0xffffffff:
                    return attached.pop(0)
                at += size
                return first[at - size:at]

            while kind == DATA and at < len(first):
                head = part()
                yield head, [part() for _ in range(number())]
