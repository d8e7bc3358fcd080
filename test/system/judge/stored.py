"""Finds the boards' frames in recordings, by the layouts in the manual and with no code of weir's."""

import json
import struct

from judge.board import HEADER, PARTS, TOKEN
from plain_reader import decompress, table_rows

CHUNK_HEAD = struct.Struct("<4sHHIIQQQIIIIII")
FRAMES_CHUNK, STREAM_CHUNK = 1, 2


def recorded_frames(paths):
    """(format, frame) for each key, in the order of the keys. An unfinished file gives its whole chunks."""
    frames, formats = {}, {}
    for path in paths:
        data = path.read_bytes()
        offset = 48 + int.from_bytes(data[12:16], "little")
        while data[offset:offset + 4] == b"WCHK" and offset + CHUNK_HEAD.size <= len(data):
            _, kind, codec, _, length, stream, _, _, _, _, table, *_ = CHUNK_HEAD.unpack_from(data, offset)
            offset += CHUNK_HEAD.size + length
            if offset > len(data):
                break
            body = data[offset - length:offset]
            if kind == STREAM_CHUNK:
                formats[stream] = json.loads(json.loads(body)["format"])
            elif kind == FRAMES_CHUNK:
                body, at = decompress(codec, body) if codec else body, 0
                for number, size, _ in table_rows(body[len(body) - table:]):
                    assert frames.setdefault((stream, number), body[at:at + size]) == body[at:at + size]
                    at += size
    return [(formats[key[0]], frames[key]) for key in sorted(frames)]


def rows(frame, start, count):
    """The pieces that the rows of a slice or an event point to."""
    spans = (struct.unpack_from("<II", frame, start + 32 * row + 16) for row in range(count))
    return [frame[offset:offset + length] for offset, length in spans]


class Stored:
    """`frames` are the sent frames that were found, once for each copy. It asserts that each is unchanged."""

    def __init__(self, paths, sent):
        self.by_token = {(frame.card, frame.serial): frame for frame in sent}
        self.frames, self.slices, self.images = [], [], []
        recorded = recorded_frames(paths)
        self.count = len(recorded)
        for description, frame in recorded:
            self._take(frame, description)

    def _take(self, frame, description):
        if frame.startswith(b"WEVT"):
            for piece in rows(frame, 48, int.from_bytes(frame[32:36], "little")):
                assert piece[8:16] == frame[8:16], "an event holds a slice of another index"
                self._take(piece, None)
        elif frame.startswith(b"WSLC"):
            index, width, count = struct.unpack_from("<qQI", frame, 8)
            self.slices.append((index, width, [self._add(each) for each in rows(frame, 32, count)]))
        elif frame.startswith(b"WIMG"):
            self._take_image(frame, description["image"])
        else:
            self._add(frame)

    def _add(self, data, skipped=0):
        """`data` lacks the first `skipped` bytes of its frame."""
        frame = self.by_token.get(TOKEN.unpack_from(data, HEADER.size - skipped))
        assert frame and frame.data[skipped:] == data, "a frame was stored that no board sent"
        self.frames.append(frame)
        return frame

    def _take_image(self, frame, layout):
        start, mask = int(layout["offset"]), frame[int(layout["mask_offset"])]
        size = (len(frame) - start) // PARTS
        parts = {part: self._add(frame[start + part * size:][:size], HEADER.size)
                 for part in range(PARTS) if not mask >> part & 1}
        self.images.append((int.from_bytes(frame[8:16], "little"), parts))
