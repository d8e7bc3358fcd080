"""Stand-ins on loopback for RBCP and IPbus 2.0 boards, written from the protocols' descriptions."""

import socket
import struct
import threading


class StandIn:
    """Serves `memory`, a dict by address. Any other address is a bus error.

    `fates` says what becomes of the next requests: None, "lost", "unanswered" or "late" (answered only when
    the next request comes). `log` has each access that ran. `on_write(address)` runs before the answer.
    """

    def __init__(self, memory):
        self.memory = dict(memory)
        self.fates = []
        self.log = []
        self.silent = False
        self.on_write = lambda address: None
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.1", 0))
        self.thread = threading.Thread(target=self.serve, daemon=True)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.socket.sendto(b"", self.socket.getsockname())
        self.thread.join()
        self.socket.close()

    def bus(self, **keys):
        return {"type": self.TYPE, "address": "%s:%d" % self.socket.getsockname(), **keys}

    @property
    def writes(self):
        return [entry[1:] for entry in self.log if entry[0] == "write"]

    def serve(self):
        late = []
        while True:
            request, client = self.socket.recvfrom(2000)
            if not request:
                return
            while late:
                self.socket.sendto(*late.pop())
            fate = "lost" if self.silent else self.fates.pop(0) if self.fates else None
            if callable(fate):
                fate = fate()
            if fate == "lost" or not (reply := self.answer(request)):
                continue
            if fate == "late":
                late.append((reply, client))
            elif fate != "unanswered":
                self.socket.sendto(reply, client)


class RbcpBoard(StandIn):
    TYPE = "rbcp"

    def answer(self, request):
        version, command, number, length, address = struct.unpack_from(">BBBBI", request)
        assert (version, command, len(request)) in [(0xFF, 0xC0, 8), (0xFF, 0x80, 8 + length)]
        cells = range(address, address + length)
        if not all(cell in self.memory for cell in cells):
            return struct.pack(">BBBBI", version, command | 9, number, length, address)
        if command == 0x80:
            self.memory.update(zip(cells, request[8:]))
            self.log.append(("write", address, int.from_bytes(request[8:], "big")))
            self.on_write(address)
        else:
            self.log.append(("read", address))
        data = bytes(self.memory[cell] for cell in cells)
        return struct.pack(">BBBBI", version, command | 8, number, length, address) + data


class IpbusBoard(StandIn):
    TYPE = "ipbus"

    def __init__(self, memory):
        super().__init__(memory)
        self.next_id = 1
        self.replies = {}

    def answer(self, request):
        order = ">" if request[0] == 0x20 else "<"
        header, *words = struct.unpack(f"{order}{len(request) // 4}I", request)
        assert header & 0xFF0000F0 == 0x200000F0
        number, kind = header >> 8 & 0xFFFF, header & 0xF
        if kind == 1:
            assert (order, number, words) == (">", 0, [0] * 15)
            return struct.pack(">16I", header, 1500, 4, 0x200000F0 | self.next_id << 8, *[0] * 12)
        if kind == 2:
            assert (order, words) == (">", [])
            return self.replies.get(number)
        if number not in (0, self.next_id):
            return None
        reply = [header, *self.transact(*words)]
        self.replies[number] = struct.pack(f"{order}{len(reply)}I", *reply)
        if number:
            self.next_id = number % 0xFFFF + 1
        return self.replies[number]

    def transact(self, header, address, *data):
        assert header & 0xF000FFEF == 0x2000010F
        writes = header >> 4 & 1
        assert len(data) == writes
        if address not in self.memory:
            return [header & 0xFFFF00F0 | 4 + writes]
        if not writes:
            self.log.append(("read", address))
            return [header & ~0xF, self.memory[address]]
        self.memory[address] = data[0]
        self.log.append(("write", address, data[0]))
        self.on_write(address)
        return [header & ~0xF]
