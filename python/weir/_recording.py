"""Some recording files, read as one."""

import os
import re
import warnings
from typing import Iterable

from ._catalog import Catalog
from ._chunks import FRAMES, NOTE
from ._errors import DamageWarning, Error
from ._file import SUFFIXES, File, open_file
from ._notes import read_note
from ._stream import Stream

Path = str | os.PathLike[str]
DEAD_LETTERS = "dead-letter"
PART_NAME = re.compile(r"(.*-run[0-9]+)-([0-9]+)\.weir(?:\.part)?", re.DOTALL)


def _members(directory: str) -> list[str]:
    found = []
    for folder, folders, names in os.walk(directory):
        folders[:] = [name for name in folders if name != DEAD_LETTERS]
        # Copying through macOS leaves a "._" file of attributes beside each file.
        found += [os.path.join(folder, name) for name in names
                  if name.endswith(SUFFIXES) and not name.startswith("._")]
    if not found:
        raise Error(f"{directory} holds no recording (no file named *.weir or *.weir.part)")
    return sorted(found)


def _absent(paths: list[str], listed: set[str]) -> list[str]:
    """The holes in each recorder's series. Whoever names files one by one has chosen them."""
    parts = sorted((name[1], int(name[2]), path) for path in paths
                   if (name := PART_NAME.fullmatch(os.path.basename(path))))
    lines = []
    for (series, before, path), (other, after, _) in zip(parts, parts[1:]):
        if series == other and after > before + 1 and path in listed:
            first, last = before + 1, after - 1
            which = f"file {first:04} is" if first == last else f"files {first:04} to {last:04} are"
            lines.append(f"{series}: {which} absent: removed, archived or in another directory")
    return lines


class Recording:
    """Made by weir.open(). It keeps no file open, and sees each as long as it was at that call.

    `streams` are in the order of the paths, then by run, then by device. `files` are their paths.
    """

    def __init__(self, paths: Iterable[Path]) -> None:
        catalog = Catalog()
        files: dict[object, File] = {}
        listed: set[str] = set()
        order: list[int] = []
        for path in [os.fspath(given) for given in paths]:
            members = [path]
            if os.path.isdir(path):
                members = _members(path)
                # Dead letters are not numbered in a row.
                listed.update([] if DEAD_LETTERS in path else members)
            for member in members:
                self._add(member, files, catalog)
            new = list(catalog.entries.values())[len(order):]
            order += [entry.id for entry in sorted(new, key=lambda entry: (entry.run, entry.device))]
        if not files:
            raise Error("no recording was named")
        self._files = list(files.values())
        self.files = [file.path for file in self._files]
        self.streams = [Stream(catalog.entries[stream]) for stream in order]
        self._lacks = _absent(self.files, listed) + [
            f"{file.path}: unfinished: it is still being written, or was cut short"
            for file in self._files if not file.complete]
        # Every file has its end mark, and none is absent.
        self.complete = not self._lacks
        for line in self._lacks:
            warnings.warn(line, DamageWarning, stacklevel=3)

    @staticmethod
    def _add(path: str, files: dict[object, File], catalog: Catalog) -> None:
        if os.path.exists(path) and not os.path.isfile(path):
            raise Error(f"{path} is not a regular file")
        with open_file(path) as handle:
            status = os.fstat(handle.fileno())
        # Some network file systems give no inode numbers.
        identity = (status.st_dev, status.st_ino or path)
        if identity not in files:
            files[identity] = File(path, status.st_size)
            catalog.add(files[identity])

    def __repr__(self) -> str:
        return f"<weir.Recording of {len(self.files)} files, with {self.streams}>"

    def stream(self, device: str | None = None, run: int | None = None) -> Stream:
        """The one stream that fits. Raises Error if there is none, or more."""
        found = [stream for stream in self.streams
                 if device in (None, stream.device) and run in (None, stream.run)]
        if len(found) != 1:
            choice = ", ".join(f"'{stream.device}' of run {stream.run}" for stream in self.streams) or "none"
            raise Error(f"{len(found)} streams fit device={device!r}, run={run}; the recording has {choice}")
        return found[0]

    @property
    def faults(self) -> list[str]:
        """A line for each absent or unfinished file, and for each stretch passed over so far."""
        return self._lacks + [line for file in self._files for _, line in sorted(file.damage.items())]

    def check(self) -> list[str]:
        """Reads every chunk, and returns `faults`, with no warnings."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DamageWarning)
            for stream in self.streams:
                for _ in stream.batches():
                    pass
            for file in self._files:
                with file.reader() as reader:
                    for head in reader.walk(file.start, file.size):
                        if head.kind == NOTE:
                            read_note(file, reader, head)
                        elif head.kind != FRAMES:
                            reader.body(head)
        return self.faults


def open(*paths: Path | Iterable[Path]) -> Recording:
    """Opens files, directories that have them at any depth, or lists of those, merged by key.

    Raises Error for a path that holds no recording, and OSError for one that cannot be opened.
    """
    return Recording(path for given in paths
                     for path in ([given] if isinstance(given, (str, os.PathLike)) else given))
