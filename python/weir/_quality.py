"""The verdict on a recording, found from its files alone as `weir inspect` finds it."""

from ._assessment import EFFECTS, QUALITIES, Assessment, Loss
from ._catalog import Entry
from ._file import File
from ._notes import Note, Totals

# A readout that has had this much, and has framed less than half of it, had a wrong format.
ENOUGH_DATAGRAMS = 100
ENOUGH_BYTES = 64 * 1024


def _losses_in(note: Note, device: str) -> list[Loss]:
    totals = note.own_totals()
    got_some = (totals.frames or totals.pool_full or totals.too_large or totals.malformed
                or totals.skipped_bytes)
    rows = [("pool_full", totals.pool_full, "failed"),
            ("too_large", totals.too_large, "failed"),
            ("missing", sum(source.missing or 0 for source in note.sources([])), "degraded"),
            ("malformed", totals.malformed, "degraded"),
            ("skipped_bytes", totals.skipped_bytes, "degraded"),
            ("interruptions", totals.interruptions, "degraded"),
            ("no_data", int(totals.ended and not got_some), "degraded")]
    return [Loss(device=device, kind=kind, count=count, effect=effect) for kind, count, effect in rows]


def _framed_less_than_half(totals: Totals) -> bool:
    frames = totals.frames + totals.pool_full + totals.too_large
    return ((totals.malformed > frames and totals.malformed + frames >= ENOUGH_DATAGRAMS)
            or (frames == totals.frames and totals.skipped_bytes > totals.bytes
                and totals.skipped_bytes + totals.bytes >= ENOUGH_BYTES))


class Verdict:
    """What the files say of their runs. It leaves out the faults of the files themselves."""

    def __init__(self, files: list[File], streams: list[Entry], assessments: dict[str, Assessment]) -> None:
        self.quality = "good"
        self.errors: list[str] = []
        self._writers = {file.node for file in files if file.node}
        self._by_node: dict[str, dict[tuple[str, str, str], Loss]] = {}
        self._counted_notes: set[object] = set()

        in_last_files = {name for file in files if file.is_last for name in file.assessments}
        for run in sorted(assessments.values(), key=lambda run: (run.run, run.node, run.id)):
            self._add_run(run, run.id in in_last_files)
        for stream in streams:
            # What the stream's node has said of itself in the stream's last file.
            runs = [assessments[name] for name in stream.files[-1].assessments
                    if assessments[name].node == stream.node]
            # The notes of a stage's images or slices say nothing of a board.
            if stream.account and "image" not in stream.format and "slice" not in stream.format:
                self._add_note(stream, stream.account, runs)
            if not runs:
                self._check_end(stream)
        self.losses = [loss for node in sorted(self._by_node) for loss in self._by_node[node].values()]

    def _lower_to(self, quality: str) -> None:
        self.quality = max(self.quality, quality, key=QUALITIES.index)

    def _add_error(self, quality: str, node: str, run: int, text: str) -> None:
        self._lower_to(quality)
        self.errors.append(f"node '{node}', run {run}: {text}")

    def _add_loss(self, node: str, loss: Loss) -> None:
        if not loss["count"]:
            return
        self._lower_to(QUALITIES[EFFECTS.index(loss["effect"])])
        node = "" if self._writers == {node} else node
        entry = self._by_node.setdefault(node, {}).setdefault(
            (loss["device"], loss["kind"], loss["effect"]),
            Loss(device=loss["device"], kind=loss["kind"], count=0, effect=loss["effect"]))
        entry["count"] += loss["count"]
        if node:
            entry["node"] = node

    def _add_run(self, run: Assessment, is_in_last_file: bool) -> None:
        self._lower_to(run.quality)
        for loss in run.losses:
            self._add_loss(run.node, loss)
        for error in run.errors:
            self._add_error("failed", run.node, run.run, error)
        if is_in_last_file and not run.ended:
            self._add_error("degraded", run.node, run.run, "it had not ended when the recording was closed")

    def _add_note(self, stream: Entry, note: Note, runs: list[Assessment]) -> None:
        """Adds what a readout's note shows beyond what its node has said."""
        # A stage that rewrites frames gives its stream the notes of its input, which must count once.
        identity = (stream.node, stream.run, stream.readout, note.totals, note.source_rows)
        if any(run.ended for run in runs) or identity in self._counted_notes:
            return
        self._counted_notes.add(identity)
        told = [loss for run in runs for loss in run.losses if loss["device"] == stream.readout]
        for loss in _losses_in(note, stream.readout):
            # What the driver has dropped leaves gaps, and is not missing as well.
            covered = sum(other["count"] for other in told if other["kind"] == loss["kind"]
                          or (loss["kind"] == "missing" and other["effect"] == "failed"))
            loss["count"] = max(0, loss["count"] - covered)
            self._add_loss(stream.node, loss)
        if note.totals.ended and _framed_less_than_half(note.own_totals()):
            self._add_error("failed", stream.node, stream.run,
                            f"{stream.readout}: less than half of its data fits its format")

    def _check_end(self, stream: Entry) -> None:
        """Where a node has said nothing of itself, only a readout's last note shows that it has ended."""
        should_hold_the_end = any(file.is_last if file.series else file.listed for file in stream.files)
        if stream.account and not stream.account.totals.ended and should_hold_the_end:
            self._add_error("degraded", stream.node, stream.run,
                            f"{stream.readout}: its stream does not end in these files")
