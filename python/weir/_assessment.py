"""What a node says of its run: its quality and its losses."""

import json
from dataclasses import dataclass
from typing import TypedDict

from ._chunks import Head
from ._file import File, Reader

# Both go from the mildest to the gravest, and an effect leads to the quality at its position.
QUALITIES = ("good", "degraded", "failed")
EFFECTS = ("chosen", "degraded", "failed")


class _OwnLoss(TypedDict):
    device: str
    kind: str
    count: int
    effect: str


class Loss(_OwnLoss, total=False):
    """It has `node` unless it happened on the one node that wrote all the files."""

    node: str


@dataclass(frozen=True)
class Assessment:
    id: str
    serial: int
    node: str
    run: int
    ended: bool
    quality: str
    losses: list[Loss]
    errors: list[str]


def _one_of(word: str, words: tuple[str, ...]) -> str:
    if word not in words:
        raise ValueError(word)
    return word


def read_assessment(file: File, reader: Reader, head: Head) -> Assessment | None:
    """None if the chunk had to be passed over."""
    body = reader.body(head)
    if body is None:
        return None
    try:
        about = json.loads(body)
        losses = [Loss(device=str(loss["device"]), kind=str(loss["kind"]), count=int(loss["count"]),
                       effect=_one_of(loss["effect"], EFFECTS)) for loss in about["losses"]]
        return Assessment(str(about["id"]), int(about["serial"]), str(about["node"]), int(about["run"]),
                          bool(about["ended"]), _one_of(about["quality"], QUALITIES), losses,
                          [str(error) for error in about["errors"]])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        file.pass_over(head.offset, head.end, "a run's assessment makes no sense")
        return None
