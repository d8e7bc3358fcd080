"""Reads undamaged recordings by docs/reference/recording-format.md, and shares no code with weir."""

import json
import struct
from pathlib import Path

import lz4.block
import zstandard


def crc_of_byte(value):
    for _ in range(8):
        value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    return value


CRC_TABLE = [crc_of_byte(value) for value in range(256)]


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ CRC_TABLE[(crc ^ byte) & 0xFF]
    return crc ^ 0xFFFFFFFF


def varints(data):
    value = shift = 0
    for byte in data:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            yield value
            value = shift = 0


def signed(value):
    return -(value + 1) // 2 if value & 1 else value // 2


def table_rows(table):
    """(number, length, arrival) for each frame."""
    number = arrival = 0
    for step, count, length, delay in zip(*[varints(table)] * 4):
        number = (number + signed(step)) % 2**64
        arrival = (arrival + signed(delay)) % 2**64
        for _ in range(count):
            yield number, length, arrival
            number += 1


def decompress(codec, body):
    size, = struct.unpack_from("<I", body)
    if codec == 1:
        return lz4.block.decompress(body[4:], uncompressed_size=size)
    assert codec == 2
    return zstandard.ZstdDecompressor().decompress(body[4:], max_output_size=size)


class PlainRecording:
    """`frames` maps (stream, number) to (arrival, bytes), and `chunks` lists (kind, offset, size, frames)."""

    def __init__(self, path):
        data = Path(path).read_bytes()
        magic, version, length, self.run, _, self.part, self.tag, body_crc, head_crc = struct.unpack_from(
            "<8sIIQQIIII", data)
        assert (magic, version, head_crc) == (b"\x89WEIR\r\n\x1a", 1, crc32c(data[:44]))
        offset = 48 + length
        assert crc32c(data[48:offset]) == body_crc
        self.origin = json.loads(data[48:offset])
        self.frames, self.streams, self.totals, self.chunks, self.extents = {}, {}, {}, [], []
        self.codecs = set()
        # (the next frame's number, serial, bytes)
        self.unframed = []
        # (frame, flags, header, the state's words)
        self.contexts = []
        while offset < len(data):
            offset += self._read_chunk(data, offset)
        assert self.chunks[-1][:2] == (5, len(data) - 64)

    def _read_chunk(self, data, offset):
        magic, kind, codec, tag, length, stream, first, last, count, _, table, _, body_crc, head_crc = (
            struct.unpack_from("<4sHHIIQQQIIIIII", data, offset))
        body = data[offset + 64:offset + 64 + length]
        assert (magic, tag) == (b"WCHK", self.tag) and (codec == 0 or kind == 1)
        assert (head_crc, body_crc) == (crc32c(data[offset:offset + 60]), crc32c(body))
        self.chunks.append((kind, offset, 64 + length, count))
        if kind == 1:
            self.codecs.add(codec)
            body = decompress(codec, body) if codec else body
            at = 0
            for number, size, arrival in table_rows(body[len(body) - table:]):
                assert first <= number <= last
                self.frames[stream, number] = arrival, body[at:at + size]
                at += size
        elif kind == 2:
            self.streams[stream] = json.loads(body)
        elif kind == 3:
            *totals, ended, gaps, sources = struct.unpack_from("<8QII", body)
            assert length == 72 + 32 * gaps + 152 * sources
            if ended:
                missing = sum(row[13] for row in struct.iter_unpack("<19Q", body[72 + 32 * gaps:]))
                self.totals[stream] = {"frames": totals[0], "bytes": totals[1], "missing": missing}
        elif kind == 8:
            at = 8
            while at < length:
                frame, _, size, piece_kind, flags = struct.unpack_from("<QQIBB", body, at)
                stored = body[at + 24:at + 24 + (1 if flags & 2 else size)]
                if piece_kind <= 5 or piece_kind == 12:
                    self.unframed.append((frame, first, stored * size if flags & 2 else stored))
                at += 24 + len(stored)
        elif kind == 11:
            mark, frame, flags, header, state = struct.unpack_from("<3Q2I", body)
            assert (mark, frame, length) == (2**64 - 1, first, 32 + header + state)
            words = struct.unpack_from(f"<{state // 8}Q", body, 32 + header)
            self.contexts.append((frame, flags, body[32:32 + header], words))
        elif kind == 4:
            self.extents = list(struct.iter_unpack("<6Q", body))
        return 64 + length

    def raw(self):
        return b"".join(self.frames[key][1] for key in sorted(self.frames))

    def as_sent(self):
        frames = [(number, 2**64, data) for (_, number), (_, data) in self.frames.items()]
        return b"".join(item[2] for item in sorted(self.unframed + frames, key=lambda item: item[:2]))
