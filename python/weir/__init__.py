"""Reads weir's recordings and taps, and controls its runs.

    import weir

    stream = weir.open("data/run-000001").stream("board")
    sequence = stream.select(fec=2).fields()["sequence"]
    for frame in stream:
        print(frame.number, frame.fields, len(frame.data))
    adc = stream.table("hits")["adc"]

The reader is written in Python, and does not call the C++ one, so that it runs where weir is not installed.
The package has no decoder: for the tables of frames that were stored undecoded, it runs `weir export`.

The names below are the whole interface. The modules are private.
"""

from ._batch import Batch
from ._control import Node, Nodes
from ._errors import DamageWarning, Error, QualityWarning
from ._frame import Frame, Image, Slice
from ._notes import Source, Totals
from ._recording import Recording, open, table, table_pieces
from ._stream import Stream
from ._table import Table, TablePieces
from ._tap import Sample, Subscription, subscribe
from ._unframed import Unframed

__version__ = "0.1.0"
__all__ = ["Batch", "DamageWarning", "Error", "Frame", "Image", "Node", "Nodes", "QualityWarning",
           "Recording", "Sample", "Slice", "Source", "Stream", "Subscription", "Table", "TablePieces",
           "Totals", "Unframed", "open", "subscribe", "table", "table_pieces"]
