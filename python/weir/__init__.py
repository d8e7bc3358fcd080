"""Reads weir's recordings and taps, and controls its runs.

    import weir

    stream = weir.open("data/run-000001").stream("board")
    sequence = stream.select(fec=2).fields()["sequence"]
    for frame in stream:
        print(frame.number, frame.fields, len(frame.data))

The reader is written in Python, and does not call the C++ one, so that it runs where weir is not installed.

The names below are the whole interface. The modules are private.
"""

from ._batch import Batch
from ._control import Node, Nodes
from ._errors import DamageWarning, Error
from ._frame import Frame, Image, Slice
from ._notes import Source, Totals
from ._recording import Recording, open
from ._stream import Stream
from ._tap import Sample, Subscription, subscribe
from ._unframed import Unframed

__version__ = "0.1.0"
__all__ = ["Batch", "DamageWarning", "Error", "Frame", "Image", "Node", "Nodes", "Recording", "Sample",
           "Slice", "Source", "Stream", "Subscription", "Totals", "Unframed", "open", "subscribe"]
