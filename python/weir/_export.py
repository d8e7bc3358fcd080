"""Has the program `weir` decode frames, and reads the table frames that it writes."""

import json
import os
import re
import shutil
import struct
import subprocess
import tempfile
import warnings
from dataclasses import replace
from typing import IO, Generator, Iterator, Sequence

import numpy as np

from ._batch import Batch, empty_batch
from ._errors import DamageWarning, Error, QualityWarning
from ._table_frames import HEAD

PROGRAM_VARIABLE = "WEIR_PROGRAM"
READ_SIZE = 1 << 20
LENGTH = struct.Struct("<4xI")
# The program's other lines say why it failed.
LOG_LINE = re.compile(r"[\d:.]+ (info|warning) \S+: (.*)")


def _find_program(subject: str) -> str:
    named = os.environ.get(PROGRAM_VARIABLE)
    if found := shutil.which(named or "weir"):
        return found
    cause = (f"{PROGRAM_VARIABLE} is '{named}', which is no program" if named
             else f"it is not on PATH. Install it, or set {PROGRAM_VARIABLE} to its path")
    raise Error(f"decoding the frames of '{subject}' needs the program `weir`, but {cause}")


def _split_frames(output: IO[bytes], blank: Batch) -> Iterator[Batch]:
    """Returns at the end of the output. A frame is cut short only if the program failed."""
    data, lacking, count = b"", 0, 0
    while more := output.read(max(READ_SIZE, lacking)):
        data += more
        borders, lacking = [0], 0
        while borders[-1] + HEAD.itemsize <= len(data) and not lacking:
            end = borders[-1] + max(HEAD.itemsize, LENGTH.unpack_from(data, borders[-1])[0])
            if not (lacking := max(0, end - len(data))):
                borders.append(end)
        number = np.arange(count, count + len(borders) - 1, dtype=np.uint64)
        yield replace(blank, data=np.frombuffer(data, np.uint8), offset=np.array(borders)[:-1],
                      length=np.diff(borders), number=number, arrival=np.zeros_like(number))
        data, count = data[borders[-1]:], count + len(number)


def _pass_on(log: str, status: int) -> None:
    lines = [(line, LOG_LINE.fullmatch(line)) for line in log.splitlines()]
    failure = "\n".join(line for line, logged in lines if not logged)
    faults = [logged[2] for _, logged in lines if logged and logged[1] == "warning"]
    # Status 1 with only warnings means that the input is damaged, and that all the rest was written.
    if status != 0 and (failure or status != 1 or not faults):
        raise Error("\n".join([*faults, failure or f"`weir export` ended with status {status}"]))
    for fault in faults:
        warnings.warn(fault, DamageWarning if status else QualityWarning)


def exported_frames(subject: str, paths: Sequence[str], flags: Sequence[str]) -> Generator[Batch, None, None]:
    """Runs `weir export --to tables`, as a FrameSource. `subject` names the input in messages.

    The program's warnings are passed on at its end. Closing the generator ends the program.
    """
    command = [_find_program(subject), "export", "--to", "tables", "-o", "-", *flags,
               *(os.path.join(".", path) if path.startswith("-") else path for path in paths)]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        program = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log)
        with program:
            assert program.stdout
            try:
                has_tables = (line := program.stdout.readline()).endswith(b"}\n")
                if has_tables:
                    yield (blank := empty_batch(subject, {"stored_tables": json.loads(line)}))
                    yield from _split_frames(program.stdout, blank)
                    program.wait()
                else:
                    program.communicate()
            finally:
                program.kill()
        log.seek(0)
        _pass_on(log.read(), program.returncode)
    if not has_tables:
        raise Error(f"{command[0]} gave no tables for '{subject}'")
