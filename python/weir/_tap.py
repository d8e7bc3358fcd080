"""Live frames from a `tap` device."""

import json
import math
import time
from dataclasses import dataclass
from typing import Iterator

from ._errors import Error, require
from ._frame import Frame, as_description

# A viewer wants recent frames, so few may wait for a slow one.
BACKLOG = 16


@dataclass(frozen=True)
class Sample(Frame):
    """A frame from a tap. `source` is spelt as in the metrics, and `stream` is the Stream's `id`."""

    node: str
    source: str
    stream: int


class Subscription:
    """Made by weir.subscribe(). Iterate over it, or call receive(). One thread uses it."""

    def __init__(self, address: str, device: str | None, source: str | None) -> None:
        zmq = require("zmq", "pyzmq", "python3-zmq", "a tap")
        self._address, self._device, self._source = address, device, source
        self._socket = zmq.Context.instance().socket(zmq.SUB)
        self._socket.linger = 0
        self._socket.rcvhwm = BACKLOG
        self._socket.ipv6 = "[" in address
        self._socket.subscribe("" if device is None else f"{device}/{source}" if source else device)
        try:
            self._socket.connect(address if "://" in address else f"tcp://{address}")
        except zmq.ZMQError as error:
            self.close()
            raise Error(f"cannot connect to '{address}': {error}. Write it like tcp://host:5555") from None

    def receive(self, timeout: float | None = None) -> Sample:
        """The next frame. Raises TimeoutError if none comes in `timeout` seconds."""
        start = time.monotonic()
        while True:
            left = None if timeout is None else max(0, math.ceil(1000 * (start + timeout - time.monotonic())))
            if self._socket.poll(left):
                sample = self._decode(self._socket.recv_multipart())
                # ZeroMQ matches only the start of a topic, so fec=2 also brings fec=20.
                if self._device in (None, sample.device) and self._source in (None, sample.source):
                    return sample
            if left == 0:
                raise TimeoutError(f"no frame came from {self._address} in {timeout} s")

    def _decode(self, parts: list[bytes]) -> Sample:
        try:
            topic, text, data = parts
            about = json.loads(text)
            return Sample(about["device"], int(about["number"]), int(about["arrival"]), data,
                          as_description(about["format"]), about["node"],
                          topic.decode(errors="replace")[len(about["device"]) + 1:], int(about["stream"], 16))
        except (ValueError, KeyError, TypeError) as error:
            raise Error(f"{self._address} sent a message that is not a tap's") from error

    def __iter__(self) -> Iterator[Sample]:
        while True:
            yield self.receive()

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> "Subscription":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def subscribe(address: str, device: str | None = None, source: str | None = None) -> Subscription:
    """Connects to a tap, which may start later or restart. `source` is spelt like "station=1,thread=0"."""
    return Subscription(address, device, source)
