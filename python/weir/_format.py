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


def reach(value: Description) -> int:
    """How many bytes a frame needs to hold a field, or the fields of a `sequence` or a `time`."""
    parts = [reach(value[key]) for key in ("coarse", "fine", "restarts_with", "when") if key in value]
    return max([int(value.get("offset", 0) + value.get("size", 0)), *parts])


def is_present(description: Description, value: Description, frame: bytes) -> bool:
    """Whether the frame has this `sequence` or `time`."""
    if "when" not in value:
        return True
    when = value["when"]
    return len(frame) >= reach(value) and bool(read_one(description, when, frame) == when["equals"])


def read_one(description: Description, field: Description, frame: bytes) -> int:
    if len(frame) < description["header"]:
        return 0
    word = frame[field["offset"]:field["offset"] + field["size"]]
    if field.get("decimal"):
        # The low four bits are a digit's value, and 0 for a space.
        return sum((digit & 15) * 10**power for power, digit in enumerate(reversed(word)))
    low, mask = bit_range(field)
    return int.from_bytes(word, field.get("byte_order", description["byte_order"])) >> low & mask


def read_many(description: Description, field: Description, data: NDArray[np.uint8],
              starts: NDArray[np.int64]) -> Counts:
    """`starts` are the offsets in `data` of frames that are long enough to hold the field."""
    places = np.arange(field["offset"], field["offset"] + field["size"])
    if field.get("decimal"):
        powers = np.uint64(10) ** np.arange(len(places), dtype=np.uint64)[::-1]
        numbers: Counts = (data[starts[:, None] + places] & 15).astype(np.uint64) @ powers
        return numbers
    is_big = field.get("byte_order", description["byte_order"]) == "big"
    words = np.zeros((len(starts), 8), np.uint8)
    words[:, :len(places)] = data[starts[:, None] + places[::-1 if is_big else 1]]
    low, mask = bit_range(field)
    values: Counts = words.view("<u8")[:, 0] >> np.uint64(low) & np.uint64(mask)
    return values
