"""Reads the values that a frame format describes: from one frame, or from many at once."""

from typing import Any, Callable, TypeVar

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.uint64]
# A format's description, or a part of one, as JSON gives it.
Description = dict[str, Any]
Number = TypeVar("Number")


def named_fields(description: Description) -> dict[str, Description]:
    return {**description.get("source", {}), **description.get("fields", {})}


def bit_range(field: Description) -> tuple[int, int]:
    """The field's lowest bit, and the mask of its value."""
    bits = str(field.get("bits", f"0..{8 * field['size'] - 1}")).split("..")
    return int(bits[0]), (1 << int(bits[-1]) - int(bits[0]) + 1) - 1


def terms(value: Description, read: Callable[[Description], Number]) -> list[tuple[Number, int]]:
    """A `sequence` or a `time` is the sum of these values, each times its factor."""
    if "coarse" in value:
        return [(read(value["coarse"]), int(value["factor"])), (read(value["fine"]), 1)]
    return [(read(value), 1)]


def read_one(description: Description, field: Description, frame: bytes) -> int:
    if len(frame) < description["header"]:
        return 0
    low, mask = bit_range(field)
    word = frame[field["offset"]:field["offset"] + field["size"]]
    return int.from_bytes(word, description["byte_order"]) >> low & mask


def read_many(description: Description, field: Description, data: NDArray[np.uint8],
              starts: NDArray[np.int64]) -> Counts:
    """`starts` are the offsets of whole headers in `data`."""
    places = np.arange(field["offset"], field["offset"] + field["size"])
    words = np.zeros((len(starts), 8), np.uint8)
    words[:, :len(places)] = data[starts[:, None] + places[::-1 if description["byte_order"] == "big" else 1]]
    low, mask = bit_range(field)
    values: Counts = words.view("<u8")[:, 0] >> np.uint64(low) & np.uint64(mask)
    return values
