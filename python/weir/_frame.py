"""One frame, and the images and time slices that a frame can hold."""

import json
import math
import struct
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import Error
from ._format import Description, is_present, named_fields, read_one, terms

SLICE_HEAD = struct.Struct("<4sIqQII")
SLICE_ROW = struct.Struct("<QqIIIi")


@dataclass(frozen=True, eq=False)
class Image:
    """What an assembler made. `mask[i]` is True if part i is missing, and its pixels are then 0.

    If the parts vary in size, `data` has one axis, and `sizes` gives the bytes of each part.
    """

    key: int
    fields: dict[str, int]
    data: NDArray[Any] = field(repr=False)
    mask: NDArray[np.bool_] = field(repr=False)
    sizes: NDArray[np.uint32] | None = field(default=None, repr=False)

    @property
    def complete(self) -> bool:
        return not self.mask.any()


@dataclass(frozen=True, eq=False)
class Slice:
    """What a slicer made. It starts at `index * width`, and `times` count from there. Both are in ns."""

    index: int
    width: int
    piece: int
    frames: list["Frame"] = field(repr=False)
    times: NDArray[np.int64] = field(repr=False)
    epoch: int = 0


@dataclass(frozen=True)
class Frame:
    """`device` made the frame, and `number` is its place in that stream. `arrival` is in ns since 1970."""

    device: str
    number: int
    arrival: int
    data: bytes = field(repr=False)
    format: Description = field(repr=False, hash=False)

    @property
    def fields(self) -> dict[str, int]:
        """The format's `source` and `fields` entries."""
        return {name: self._read(place) for name, place in named_fields(self.format).items()}

    @property
    def sequence(self) -> int | None:
        """The board's counter, if the frame has one."""
        return self._compound("sequence")

    @property
    def time(self) -> int | None:
        """The board's clock in ticks, if the frame has one."""
        return self._compound("time")

    def image(self) -> Image:
        """The frame as an assembler's image. The pixels are a read-only view of `data`."""
        layout = self._contents("image", "an assembler")
        rest = max(0, len(self.data) - layout["offset"])
        shape = layout.get("shape") or [rest // np.dtype(layout["dtype"]).itemsize]
        sizes = None
        try:
            pixels = np.frombuffer(self.data, layout["dtype"], math.prod(shape), layout["offset"])
            if layout.get("sizes_offset") is not None:
                sizes = np.frombuffer(self.data, "<u4", layout["parts"], layout["sizes_offset"])
            bits = np.frombuffer(self.data, np.uint8, (layout["parts"] + 7) // 8, layout["mask_offset"])
        except ValueError as error:
            raise Error(f"frame {self.number} of '{self.device}' is too short for its image") from error
        mask = np.unpackbits(bits, count=layout["parts"], bitorder="little").astype(bool)
        fields = self.fields
        return Image(fields["key"], fields, pixels.reshape(shape), mask, sizes)

    def slice(self) -> Slice:
        """The frame as a slicer's time slice. The frames inside have the slice's `arrival`."""
        readouts = [(readout["name"], as_description(readout["format"]))
                    for readout in self._contents("slice", "a slicer")["readouts"]]
        frames, times, epoch = [], [], 0
        try:
            _, _, index, width, count, piece = SLICE_HEAD.unpack_from(self.data)
            for row in range(count):
                number, time, offset, length, readout, epoch = SLICE_ROW.unpack_from(
                    self.data, SLICE_HEAD.size + row * SLICE_ROW.size)
                name, description = readouts[readout]
                if offset + length > len(self.data):
                    raise IndexError("a frame ends outside it")
                data = self.data[offset:offset + length]
                frames.append(Frame(name, number, self.arrival, data, description))
                times.append(time)
        except (struct.error, IndexError) as error:
            raise Error(f"frame {self.number} of '{self.device}' is not a whole slice: {error}") from error
        return Slice(index, width, piece, frames, np.array(times, np.int64), epoch)

    def _contents(self, key: str, maker: str) -> Any:
        if key not in self.format:
            raise Error(f"the frames of '{self.device}' hold no {key}: they do not come from {maker}")
        return self.format[key]

    def _read(self, place: Description) -> int:
        return read_one(self.format, place, self.data)

    def _compound(self, key: str) -> int | None:
        if key not in self.format or not is_present(self.format, self.format[key], self.data):
            return None
        return sum(value * factor for value, factor in terms(self.format[key], self._read))


def as_description(value: Any) -> Description:
    """From an object or its JSON. Null stands for the format `raw`."""
    parsed = json.loads(value) if isinstance(value, str) else value
    return dict(parsed or {"byte_order": "little", "header": 0, "length": "any"})
