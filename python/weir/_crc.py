"""CRC-32C, from the package crc32c if it is installed, and from numpy if not."""

import functools
import importlib
from typing import Callable

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint32]
# How many words fold into one at each level.
GROUP = 64
# The most bytes folded at once, so that the temporary arrays stay in the cache.
PIECE = 64 * 1024


def _byte_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [value >> 1 ^ (0x82F63B78 if value & 1 else 0) for value in table]
    return table


BYTE_TABLE = _byte_table()


def _advance(state: int, data: bytes) -> int:
    for byte in data:
        state = BYTE_TABLE[(state ^ byte) & 255] ^ state >> 8
    return state


def _apply(shift: Words, words: Words) -> Words:
    result: Words = np.bitwise_xor.reduce([shift[byte][words >> 8 * byte & 255] for byte in range(4)])
    return result


@functools.cache
def _level(level: int) -> tuple[Words, Words]:
    """A CRC is linear, so each byte of a group adds a value that depends only on the byte and its place.

    Returns those values for words that lie 4 * GROUP**level bytes apart, and the shift past a whole group.
    """
    identity = np.array([[value << 8 * byte for value in range(256)] for byte in range(4)], np.uint32)
    if level == 0:
        shift = np.array([[_advance(word, bytes(4)) for word in row] for row in identity.tolist()], np.uint32)
    else:
        shift = _level(level - 1)[1]
    places = [identity]
    for _ in range(GROUP):
        places.append(_apply(shift, places[-1]))
    return np.array(places[GROUP - 1::-1]).reshape(-1), places[GROUP]


def _fold(state: int, data: bytes) -> int:
    """_advance(), for one or more whole words."""
    words = np.frombuffer(data, "<u4").copy()
    words[0] ^= state
    level = 0
    while len(words) > 1:
        groups = np.concatenate([np.zeros(-len(words) % GROUP, "<u4"), words]).astype("<u4", copy=False)
        places = groups.view(np.uint8).reshape(-1, 4 * GROUP) + np.arange(0, 4 * GROUP * 256, 256)
        words = np.bitwise_xor.reduce(_level(level)[0].take(places, mode="wrap"), axis=1)
        level += 1
    return _advance(int(words[0]), bytes(4))


def numpy_crc32c(data: bytes) -> int:
    state = 0xFFFFFFFF
    folded = len(data) // 4 * 4 if len(data) > 512 else 0
    for start in range(0, folded, PIECE):
        state = _fold(state, data[start:min(start + PIECE, folded)])
    return _advance(state, data[folded:]) ^ 0xFFFFFFFF


crc32c: Callable[[bytes], int]
try:
    crc32c = importlib.import_module("crc32c").crc32c
except (ImportError, AttributeError):
    crc32c = numpy_crc32c
