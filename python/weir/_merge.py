"""Merges a stream's chunks by frame number."""

import heapq
import itertools
from typing import Iterator

import numpy as np

from ._batch import Batch, empty_batch, merged
from ._catalog import Entry, Extent
from ._chunks import FRAMES, Head, decode_frames
from ._file import File

# Above every frame's number.
NO_LIMIT = 2**64 - 1


def _heads(file: File, extent: Extent) -> Iterator[Head]:
    with file.reader() as reader:
        for head in reader.walk(extent.begin, extent.end):
            if head.kind != FRAMES or head.stream != extent.stream:
                continue
            if head.first < extent.first or head.last > extent.last:
                file.pass_over(head.offset, head.end, "the chunk does not agree with the index")
            else:
                yield head


def _load(file: File, head: Head, blank: Batch) -> Batch:
    with file.reader() as reader:
        body = reader.body(head)
    try:
        return blank if body is None else decode_frames(head, body, blank)
    except ValueError as cause:
        file.pass_over(head.offset, head.end, str(cause))
        return blank


def _split(batch: Batch, number: int) -> tuple[Batch, Batch]:
    """The frames below a number, and the rest."""
    position = int(np.searchsorted(batch.number, np.uint64(number)))
    return batch[:position], batch[position:]


def merge(entry: Entry, start: int, stop: int) -> Iterator[Batch]:
    """The frames from `start` to before `stop`, each once.

    Extents and chunks wait unread in one queue, by the lowest number that each may give. So only chunks whose
    numbers interleave are in memory together.
    """
    blank = empty_batch(entry.device, entry.format)
    queue: list[tuple[int, int, File, Extent | Head]] = []
    turn = itertools.count()

    def enter(file: File, item: Extent | Head) -> None:
        if item.last >= start and item.first < stop:
            heapq.heappush(queue, (item.first, next(turn), file, item))

    for file, extent in entry.extents:
        enter(file, extent)
    held: list[Batch] = []
    while queue:
        _, _, file, item = heapq.heappop(queue)
        if isinstance(item, Extent):
            for head in _heads(file, item):
                enter(file, head)
        else:
            batch = _load(file, item, blank)
            held.append(batch if item.first >= start else _split(batch, start)[1])
        halves = [_split(batch, queue[0][0] if queue else stop) for batch in held]
        held = [later for _, later in halves if len(later)]
        if ready := [now for now, _ in halves if len(now)]:
            yield merged(ready)
