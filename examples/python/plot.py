"""Plots a recording: each source's progress, and the contents of the first frame.

    weir run examples/simulated.yaml
    PYTHONPATH=python python3 examples/python/plot.py examples/data/run-000001 -o run.png

With a recording of a JUNGFRAU half module's raw file (format `sls`), this shows the picture:

    python3 plot.py data/run-000001 --skip 112 --dtype '<u2' --width 1024 -o run.png
"""

import argparse
import sys
from typing import Any

import matplotlib.pyplot as plt  # type: ignore[import]
import numpy as np

import weir

MOST_SOURCES = 10


def plot_sources(axes: Any, stream: weir.Stream) -> None:
    """A source that stalls shows as a flat stretch, and a cross marks each gap in its counter."""
    gaps = stream.gaps()
    for position, source in enumerate(stream.sources[:MOST_SOURCES]):
        fields = {name: value for name, value in (source.id or {}).items() if isinstance(value, int)}
        # Only fields in the frames can select them, so a board that is known by its address has no curve.
        if fields != source.id:
            continue
        numbers = stream.select(fields).fields("number")["number"]
        name = ",".join(f"{field}={value}" for field, value in fields.items()) or "all"
        label = name if source.missing is None else f"{name}: {source.missing} missing"
        axes.plot(numbers, np.arange(1, len(numbers) + 1), ".-", markersize=3, label=label)
        jumps = gaps["frame"][gaps["source"] == position]
        axes.plot(jumps, np.searchsorted(numbers, jumps) + 1, "kx", markersize=10)
    axes.set(title="Sources", xlabel="frame number", ylabel="frames from the source")
    axes.locator_params(integer=True)
    if axes.lines:
        axes.legend()


def plot_contents(axes: Any, frame: weir.Frame, arguments: argparse.Namespace) -> None:
    if "image" in frame.format:
        values = frame.image().data
    else:
        payload = frame.data[frame.format["header"] if arguments.skip is None else arguments.skip:]
        values = np.frombuffer(payload, arguments.dtype, len(payload) // np.dtype(arguments.dtype).itemsize)
    if arguments.width:
        values = values.ravel()[:values.size - values.size % arguments.width].reshape(-1, arguments.width)
    if values.ndim == 2 and values.size:
        low, high = np.percentile(values, [1, 99])
        plt.colorbar(axes.imshow(values, vmin=low, vmax=high, aspect="auto"), label="value")
        axes.set(xlabel="column", ylabel="row")
    else:
        axes.plot(values.ravel(), linewidth=0.5)
        axes.set(xlabel="position", ylabel="value")
    axes.set_title(f"Frame {frame.number}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", nargs="+", help="recording files or directories")
    parser.add_argument("-o", "--output", help="the picture to write; without it, a window opens")
    parser.add_argument("--device", help="which stream, if there are several")
    parser.add_argument("--skip", type=int, help="bytes before a frame's values; by default its header")
    parser.add_argument("--dtype", default="u1", help="the values' type, as numpy spells it")
    parser.add_argument("--width", type=int, help="show the values as a picture with this many columns")
    arguments = parser.parse_args()

    stream = weir.open(arguments.path).stream(arguments.device)
    first = next(iter(stream), None)
    if first is None:
        sys.exit(f"'{stream.device}' has no frames")
    plt.rcParams["text.parse_math"] = False
    figure, (above, below) = plt.subplots(2, figsize=(9, 7), layout="constrained")
    figure.suptitle(f"{stream.node}/{stream.device}, run {stream.run}")
    plot_sources(above, stream)
    plot_contents(below, first, arguments)
    if arguments.output:
        figure.savefig(arguments.output)
    else:
        plt.show()


if __name__ == "__main__":
    try:
        main()
    except (weir.Error, OSError) as error:
        sys.exit(str(error))
