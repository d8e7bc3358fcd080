"""Which files belong with those that are there."""

import os
import re
from typing import Iterator

from ._file import File

PART_NAME = re.compile(r"(.*-run[0-9]+)-([0-9]+)\.weir(?:\.part)?", re.DOTALL)

# The files of one recorder in one run, by part.
Parts = dict[int, File]


def _series_name(file: File, recorder: str) -> str:
    return f"{file.node}-{recorder}-run{file.run:06}".replace("/", "_")


def _sort_into_series(files: list[File]) -> dict[str, dict[int, Parts]]:
    """By name and then by tag, as two runs or two nodes can have one name."""
    found: dict[str, dict[int, Parts]] = {}
    for file in files:
        if file.series:
            parts = found.setdefault(_series_name(file, file.device), {}).setdefault(file.tag or 0, {})
            # Of two copies, the finished one tells more.
            if not (file.part in parts and parts[file.part].complete):
                parts[file.part] = file
    # A file whose header is damaged, or says nothing of its series, goes by its name.
    for file in files:
        if not file.series and (name := PART_NAME.fullmatch(os.path.basename(file.path))):
            by_tag = found.setdefault(name[1], {0: {}})
            by_tag[min(by_tag)].setdefault(int(name[2]), file)
    return found


def _absence(series: str, which: str) -> str:
    return f"{series}: {which} absent: removed, archived or in another directory"


def _holes(series: str, parts: Parts) -> Iterator[str]:
    expected = 0
    for part, file in sorted(parts.items()):
        # Without the header's word, only a hole between two names is evidence.
        previous = file.series.previous if file.series else part - 1 if expected else None
        if previous == expected:
            yield _absence(series, f"file {expected:04} is")
        elif previous is not None and previous > expected:
            yield _absence(series, f"files {expected:04} to {previous:04} are")
        expected = part + 1
    # An unfinished file is a fault of its own, and nothing says that another followed it.
    newest = parts[max(parts)]
    if newest.series and newest.complete and not newest.is_last:
        yield (f"{series}: the files after {newest.part:04} are absent: removed, archived, "
               "in another directory or never written")


def _lies_in_its_run_directory(file: File) -> bool:
    """An archive may well hold the files of one recorder alone, so only a run directory must have all."""
    return os.path.basename(os.path.dirname(os.path.realpath(file.path))) == f"run-{file.run:06}"


def find_absent(files: list[File]) -> list[str]:
    """A line for each stretch of absent files. Whoever names files one by one has chosen them."""
    found = _sort_into_series(files)
    lines = [line for series in sorted(found) for _, parts in sorted(found[series].items())
             if any(file.listed for file in parts.values()) for line in _holes(series, parts)]
    names = set(found)
    for file in files:
        for recorder in file.series.beside if file.series and file.listed else []:
            if (name := _series_name(file, recorder)) not in names and _lies_in_its_run_directory(file):
                names.add(name)
                lines.append(_absence(name, "all files are"))
    return lines
