"""Some recording files, read as one."""

import json
import os
import warnings
from typing import Any, Iterable, Mapping

from ._assessment import Loss
from ._catalog import Catalog, Entry
from ._chunks import FRAMES, NOTE
from ._errors import DamageWarning, Error, NotARecording, QualityWarning
from ._export import exported_frames
from ._file import SUFFIXES, File, Path, open_file
from ._membership import find_absent
from ._notes import read_note
from ._quality import Verdict
from ._stream import Stream
from ._table import PIECE_SIZE, Table, TablePieces

DEAD_LETTERS = "dead-letter"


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


def _place(entry: Entry) -> tuple[int, str, str, str, int, tuple[str, int]]:
    # Where the files do not say when a stream was first seen, its place in them does.
    start = (entry.extents[0][0].path, entry.extents[0][1].begin) if entry.extents else ("", 0)
    return entry.run, entry.device, entry.node, entry.readout, entry.seen, start


def _readouts(stream: Stream) -> list[str]:
    """The readouts whose rows a stream of tables holds."""
    return list(stream.format.get("stored_tables", {}).get("readouts", []))


class Recording:
    """Made by weir.open(). It keeps no file open, and sees each as long as it was at that call.

    `streams` are in the order of the paths, then by run, by device and by node, and then as they came.
    `files` are their paths.
    """

    def __init__(self, paths: Iterable[Path]) -> None:
        catalog = Catalog()
        files: dict[object, File] = {}
        order: list[int] = []
        for path in [os.fspath(given) for given in paths]:
            is_directory = os.path.isdir(path)
            for member in _members(path) if is_directory else [path]:
                # Dead letters are not numbered in a row.
                self._add(member, is_directory and DEAD_LETTERS not in path, files, catalog)
            new = list(catalog.entries.values())[len(order):]
            order += [entry.id for entry in sorted(new, key=_place)]
        if not files:
            raise Error("no recording was named")
        self._files = list(files.values())
        self._only_unframed = {entry.id for entry in catalog.entries.values() if entry.is_only_unframed}
        self.files = [file.path for file in self._files]
        self.streams = [Stream(catalog.entries[stream]) for stream in order]
        for stream in self.streams:
            if stream.id in self._only_unframed:
                stream._decoded = self._rows_of(stream.readout, stream.run, stream.node)
        self._verdict = Verdict(self._files, [catalog.entries[stream] for stream in order],
                                catalog.assessments)
        self._lacks = find_absent(self._files) + [
            f"{file.path}: unfinished: it is still being written, or was cut short"
            for file in self._files if not file.complete]
        # Every file has its end mark, and none is absent.
        self.complete = not self._lacks
        for line in self._lacks:
            warnings.warn(line, DamageWarning, stacklevel=3)

    @staticmethod
    def _add(path: str, listed: bool, files: dict[object, File], catalog: Catalog) -> None:
        if os.path.exists(path) and not os.path.isfile(path):
            raise Error(f"{path} is not a regular file")
        with open_file(path) as handle:
            status = os.fstat(handle.fileno())
        # Some network file systems give no inode numbers.
        identity = (status.st_dev, status.st_ino or path)
        if identity not in files:
            files[identity] = File(path, status.st_size, listed)
            catalog.add(files[identity])

    def __repr__(self) -> str:
        return f"<weir.Recording of {len(self.files)} files, with {self.streams}>"

    def stream(self, device: str | None = None, run: int | None = None, node: str | None = None) -> Stream:
        """The one stream that fits. Raises Error if there is none, or more.

        A readout's name stands for what a stage made of its frames only where its own are absent.
        """
        found = self._fitting(device, run, node) or self._rows_of(device, run, node)
        return self._only(found, device, run, node)

    def table(self, name: str | None = None, *, columns: Iterable[str] | None = None,
              device: str | None = None, run: int | None = None, node: str | None = None) -> Table:
        """Stream.table() of the one stream that fits and has this table.

        If a readout's frames and a stage's tables of them are both here, this gives the stage's, unless
        `device` names the readout. If only the tables are here, the readout's name chooses its rows.
        """
        return self.table_pieces(name, columns=columns, device=device, run=run, node=node).whole()

    def table_pieces(self, name: str | None = None, *, columns: Iterable[str] | None = None,
                     size: int = PIECE_SIZE, device: str | None = None, run: int | None = None,
                     node: str | None = None) -> TablePieces:
        """The same rows as `table()`, in pieces of about `size` bytes."""
        found = self._fitting(device, run, node)
        found = ([stream for stream in found if stream.id not in self._only_unframed]
                 or self._rows_of(device, run, node))
        decoded = {(stream.run, readout) for stream in found for readout in _readouts(stream)}
        found = [stream for stream in found if "stored_tables" in stream.format
                 or "layout" in stream.format and (stream.run, stream.readout) not in decoded] or found
        if len(found) > 1:
            found = [stream for stream in found if (name or "hits") in stream.tables] or found
        stream = self._only(found, device, run, node)
        # Of undecoded frames, `weir export` gives this warning.
        if "stored_tables" in stream.format and self.quality != "good" and not self.faults:
            warnings.warn(f"the recording's quality is '{self.quality}': `weir inspect` says why",
                          QualityWarning, stacklevel=2)
        return stream.table_pieces(name, columns=columns, size=size)

    def _fitting(self, device: str | None, run: int | None, node: str | None) -> list[Stream]:
        near = [stream for stream in self.streams
                if run in (None, stream.run) and node in (None, stream.node)]
        found = ([stream for stream in near if device in (None, stream.device)]
                 or [stream for stream in near if device == stream.readout])
        if device is None:
            found = [stream for stream in found if stream.id not in self._only_unframed] or found
        return found

    def _rows_of(self, readout: str | None, run: int | None, node: str | None) -> list[Stream]:
        """The streams of tables that hold a readout's rows, each narrowed to those rows."""
        if readout is None:
            return []
        return [stream.select(readout=readout) if len(_readouts(stream)) > 1 else stream
                for stream in self._fitting(None, run, node) if readout in _readouts(stream)]

    def _only(self, found: list[Stream], device: str | None, run: int | None, node: str | None) -> Stream:
        if len(found) != 1:
            several = len({stream.node for stream in self.streams}) > 1
            choice = ", ".join(f"'{stream.device}' of run {stream.run}"
                               + (f" on node '{stream.node}'" if several else "")
                               for stream in self.streams) or "none"
            raise Error(f"{len(found)} streams fit device={device!r}, run={run}, node={node!r}; "
                        f"the recording has {choice}")
        return found[0]

    @property
    def quality(self) -> str:
        """One of "good", "degraded" and "failed". Damage counts once it has been met, as by `check()`."""
        return "failed" if self.faults else self._verdict.quality

    @property
    def losses(self) -> list[Loss]:
        """As in the run's report: a dict with `device`, `kind`, `count` and `effect` for each."""
        return self._verdict.losses

    @property
    def errors(self) -> list[str]:
        """The reasons for `quality` that are neither among `losses` nor among `faults`."""
        return self._verdict.errors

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
    return Recording(path for given in paths for path in _listed(given))


def _listed(given: Path | Iterable[Path]) -> list[str]:
    return [os.fspath(path) for path in ([given] if isinstance(given, (str, os.PathLike)) else given)]


def table(path: Path | Iterable[Path], name: str | None = None, *, columns: Iterable[str] | None = None,
          format: Path | Mapping[str, Any] | None = None, udp_port: int | None = None,
          device: str | None = None, run: int | None = None, node: str | None = None) -> Table:
    """A table of a recording, or with `format`, of a capture or a raw file.

    `format` is a preset's name, a YAML file, YAML text or a dict. With it, the program `weir` decodes the
    frames, also those of a recording. `udp_port` chooses among a capture's datagrams.
    """
    return table_pieces(path, name, columns=columns, format=format, udp_port=udp_port, device=device, run=run,
                        node=node).whole()


def table_pieces(path: Path | Iterable[Path], name: str | None = None, *,
                 columns: Iterable[str] | None = None, size: int = PIECE_SIZE,
                 format: Path | Mapping[str, Any] | None = None, udp_port: int | None = None,
                 device: str | None = None, run: int | None = None, node: str | None = None) -> TablePieces:
    """The same rows as `table()`, in pieces of about `size` bytes."""
    paths = _listed(path)
    if format is None:
        if udp_port is not None:
            raise Error("a UDP port goes with a capture, which needs a format too")
        try:
            recording = Recording(paths)
        except NotARecording as error:
            raise Error(f"{error}. A capture or a raw file needs a format") from None
        return recording.table_pieces(name, columns=columns, size=size, device=device, run=run, node=node)
    if run is not None:
        raise Error("a run's number does not go with a format: name that run's directory instead")
    given = {"format": json.dumps(dict(format)) if isinstance(format, Mapping) else os.fspath(format),
             "udp-port": udp_port, "table": name, "device": device, "node": node}
    flags = [f"--{flag}={value}" for flag, value in given.items() if value is not None]
    return TablePieces(lambda: exported_frames(", ".join(paths), paths, flags), name, columns, size)
