"""Takes the figures of docs/reference/performance.md: survey.py FOLDER

Runs each benchmark whose result is not in FOLDER yet, prints the ratios, and draws ratios.png and soak.png
there. It takes about 25 minutes, and wants a host with nothing else to do.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

BENCH = Path(__file__).resolve().parents[2] / "build" / "bin" / "weir-bench"


class Measure(NamedTuple):
    title: str
    command: str
    row: str
    reference: str
    aim: float
    is_time: bool = False


MEASURES = [
    *(Measure(f"Link, {size}", f"link --size '{size}' --peers iceoryx", "", "iceoryx", 12)
      for size in ("64 B", "1 KiB", "64 KiB", "1 MiB")),
    Measure("Link, bursts of 32", "link --burst 32 --peers iceoryx", "", "iceoryx", 50),
    Measure("Link, the same in 32 handles", "link --burst 32 --separate --peers iceoryx", "", "iceoryx", 50),
    *(Measure(f"Round trip, {mode}, {what}", "round-trip", f"{mode}, {what}", reference, 0.5, is_time=True)
      for mode, reference in (("polling", "iceoryx"), ("sleeping", "zeromq"))
      for what in ("median", "99th percentile")),
    Measure("Node of three devices", "node", "1 KiB", "zeromq", 10),
    Measure("Framing", "framing", "64 B", "by hand", 0.5),
    *(Measure(f"Recorder, {size}", "recorder", size, "fio", 0.9) for size in ("64 B", "8 KiB", "1 MiB")),
    *(Measure(f"udp, {size}", "udp", size, "recvmmsg", 0.9) for size in ("1 KiB", "8 KiB")),
    *(Measure(f"dpdk, {size}", "dpdk", size, "testpmd", 0.5) for size in ("64 B", "1.46 KiB")),
    Measure("chardev", "chardev", "FIFO", "dd", 0.9),
]


def output_of(command: str, folder: Path, **environment: str) -> str:
    path = folder / f"{command.split()[0]}-{hashlib.sha256(command.encode()).hexdigest()[:8]}.json"
    if not path.exists():
        output = subprocess.check_output([BENCH, *shlex.split(command)], env=os.environ | environment)
        path.write_bytes(output)
    return path.read_text()


def compare(measure: Measure, folder: Path) -> tuple[float, float, dict[str, Any]]:
    """weir's figure, the reference's and their ratio. Of a reference's settings, the best one counts."""
    results = json.loads(output_of(measure.command + " --json", folder))
    if measure.row:
        row = next(row for row in results["rows"] if row["label"] == measure.row)
        figures, ratios = row["figures"], row["first_over"]
    else:
        figures, ratios = results["messages_per_second"], results["weir_over"]
    best = min((name for name in ratios if name.startswith(measure.reference)),
               key=lambda name: ratios[name]["median"])
    return figures["weir"]["median"], figures[best]["median"], ratios[best]


def draw_ratios(ratios: list[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(8, 6), layout="constrained")
    axes = figure.subplots()
    for place, (measure, ratio) in enumerate(zip(MEASURES, ratios)):
        least, median, most = sorted(measure.aim / ratio[key] if measure.is_time else ratio[key] / measure.aim
                                     for key in ("min", "median", "max"))
        axes.errorbar(median, place, xerr=[[median - least], [most - median]], fmt="o",
                      color="tab:blue" if median >= 1 else "tab:red")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(MEASURES)), [measure.title for measure in MEASURES])
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.set_xlabel("times better than the aim: median and range of the pairs")
    figure.savefig(path, dpi=90)


def draw_soak(lines: list[dict[str, float]], path: Path) -> None:
    figure = Figure(figsize=(8, 4), layout="constrained")
    rate, memory = figure.subplots(2, sharex=True)
    minutes = [line["seconds"] / 60 for line in lines]
    for axes, key, unit, label in ((rate, "frames_per_second", 1e6, "million frames/s"),
                                   (memory, "private_mib", 1, "private MiB")):
        values = [line[key] / unit for line in lines]
        axes.plot(minutes, values)
        axes.set(ylabel=label, ylim=(0, 1.2 * max(values)))
        axes.grid(alpha=0.3)
    memory.set_xlabel("minutes")
    figure.savefig(path, dpi=90)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    ratios = []
    for measure in MEASURES:
        ours, theirs, ratio = compare(measure, folder)
        ratios.append(ratio)
        print(f"{measure.title:<38}{ours:>9.3g}{theirs:>9.3g}  {ratio['median']:.3g} "
              f"({ratio['min']:.3g} to {ratio['max']:.3g}), aim {measure.aim}", flush=True)
    draw_ratios(ratios, folder / "ratios.png")
    *lines, last = map(json.loads, output_of("soak", folder, TMPDIR="/dev/shm").splitlines())
    draw_soak(lines, folder / "soak.png")
    print("Soak:", last)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
