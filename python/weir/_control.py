"""Run control: the calls of `weir ctl`."""

import json
import operator
import os
import socket as sockets
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Iterable

from crc32c import crc32c  # type: ignore[import]

from ._errors import Error, require

Report = dict[str, Any]
Path = str | os.PathLike[str]
# A node replies within three seconds, if only to say that it is still at work.
PATIENCE = 10
LONGEST_REQUEST = 96 << 10


def _socket_of(name: str) -> bytes:
    """This user's node of that name, or else another's."""
    text = name.encode()
    tail = text if len(text) <= 80 else text[:80] + b"/%08x" % crc32c(text)
    own = b"@weir/%d/%s" % (os.geteuid(), tail)
    with open("/proc/net/unix", "rb") as table:
        found = [line[line.index(b" @weir/") + 1:-1] for line in table if b" @weir/" in line]
    others = [each for each in found if each.split(b"/", 2)[-1] == tail]
    return own if own in found or not others else others[0]


def _start_request(run: int | None, frames: int | None, duration: float | str | None, comment: str | None,
                   tags: Iterable[str]) -> dict[str, Any]:
    """numpy's numbers count as numbers."""
    return {"action": "start", "run": None if run is None else operator.index(run),
            "frames": None if frames is None else operator.index(frames), "comment": comment,
            "duration": duration if duration is None or isinstance(duration, str) else f"{duration:.9f} s",
            "tags": [tags] if isinstance(tags, str) else list(tags)}


class Node:
    """A running node: by its name, by its `socket`, or as "tcp://host:port" with our `key` and its `server`.

    The calls return its report, and raise Error if it refuses or does not answer.
    """

    def __init__(self, node: str | None = None, *, socket: Path | None = None, key: Path | None = None,
                 server: Path | None = None) -> None:
        if (node is None) == (socket is None):
            raise Error("give either a node or a socket")
        self._label = node or os.fspath(socket or "")
        self._socket = socket
        self._keys = (key, server) if key and server else None
        if self._label.startswith("http://"):
            raise Error(f"{node} is read-only: give the node's name, its socket, or its tcp:// address")
        if "://" in (node or "") and not self._keys:
            raise Error(f"{node} needs a key, our .key_secret file, and a server, the node's .key file")

    def __repr__(self) -> str:
        return f"<weir.Node '{self._label}'>"

    def status(self) -> Report:
        return self._ask(action="status")

    def start(self, run: int | None = None, *, frames: int | None = None, duration: float | str | None = None,
              comment: str | None = None, tags: Iterable[str] = ()) -> Report:
        """Returns once the run is running. A `duration` is in seconds, or has its unit."""
        return self._ask(**_start_request(run, frames, duration, comment, tags))

    def stop(self) -> Report:
        """Returns once the run has ended. The report's `failures` are empty if it went well."""
        return self._ask(action="stop")

    def wait(self) -> Report:
        """The same for a run that ends by itself."""
        return self._ask(action="wait")

    def pause(self) -> Report:
        return self._ask(action="pause")

    def resume(self) -> Report:
        return self._ask(action="resume")

    def reload(self) -> None:
        self._ask(action="reload")

    def trigger(self, device: str | None = None) -> list[str]:
        """Returns the devices that were triggered."""
        return list(self._ask(action="trigger", device=device)["triggered"])

    def _ask(self, **request: Any) -> Report:
        while True:
            text = json.dumps(request, ensure_ascii=False).encode()
            if len(text) > LONGEST_REQUEST:
                raise Error("the comment and the tags are too long: a request holds 96 KiB")
            reply = json.loads(self._exchange_remotely(text) if self._keys else self._exchange_locally(text))
            if "result" in reply:
                return dict(reply["result"])
            if "again" not in reply:
                raise Error(f"{self._label}: {reply.get('usage') or reply['error']}")
            request = reply["again"]

    def _exchange_locally(self, request: bytes) -> bytes:
        address = _socket_of(self._label) if self._socket is None else os.fsencode(self._socket)
        try:
            with sockets.socket(sockets.AF_UNIX, sockets.SOCK_SEQPACKET) as client:
                client.settimeout(PATIENCE)
                client.connect(b"\0" + address[1:] if address.startswith(b"@") else address)
                client.send(request)
                reply = b"".join(iter(lambda: client.recv(1 << 16), b""))
        except OSError as error:
            raise Error(f"{self._label}: no running node answers: {error}") from None
        if not reply:
            raise Error(f"{self._label}: the node hung up without an answer")
        return reply

    def _exchange_remotely(self, request: bytes) -> bytes:
        zmq, auth = (require(name, "pyzmq", "python3-zmq", "CURVE") for name in ("zmq", "zmq.auth"))
        own, server = map(auth.load_certificate, self._keys or ())
        with zmq.Context.instance().socket(zmq.REQ) as client:
            client.linger = 0
            client.ipv6 = "[" in self._label
            client.curve_publickey, client.curve_secretkey = own
            client.curve_serverkey = server[0]
            client.connect(self._label)
            client.send(request)
            if not client.poll(1000 * PATIENCE):
                raise Error(f"{self._label}: no answer in {PATIENCE} s: no node is there, or a key is wrong")
            return bytes(client.recv())


class Nodes:
    """Several nodes that take each run together. The calls return a report for each, in the order given."""

    def __init__(self, nodes: Iterable[Node | str]) -> None:
        given = [nodes] if isinstance(nodes, str) else nodes
        self.nodes = [node if isinstance(node, Node) else Node(node) for node in given]
        if not self.nodes:
            raise Error("the list names no node")

    def status(self) -> list[Report]:
        return self._ask_all("status")

    def start(self, run: int | None = None, *, frames: int | None = None, duration: float | str | None = None,
              comment: str | None = None, tags: Iterable[str] = ()) -> list[Report]:
        """Sinks start first. All get one number, or none stays running."""
        request = _start_request(run, frames, duration, comment, tags)
        about = self._ask_all(**request, dry=True)
        request["run"] = max(each["next_run"] for each in about) if run is None else request["run"]
        senders = [sum(other["rank"] > each["rank"] for other in about) for each in about]
        for each, count in zip(about, senders):
            if each["has_board"] and count and (frames, duration) != (None, None):
                raise Error(f"{each['node']} has a board and also receives, so frames or a duration would "
                            "cut its senders off. Use stop()")
        reports: dict[int, Report] = {}
        try:
            for at in sorted(range(len(about)), key=senders.__getitem__, reverse=True):
                # A receiver ends with its senders, and not before the last of them has started.
                own = {"frames": None, "duration": None, "hold": senders[at] > 1} if senders[at] else {}
                reports[at] = self.nodes[at]._ask(**request | own)
            for at in (at for at, count in enumerate(senders) if count > 1):
                self.nodes[at]._ask(action="release")
        except Error:
            for at in reversed(reports):
                self.nodes[at].stop()
            raise
        return [reports[at] for at in range(len(about))]

    def stop(self) -> list[Report]:
        """Sinks stop last. If a node does not answer, the others are stopped before the Error."""
        with ThreadPoolExecutor(len(self.nodes)) as pool:
            calls = [pool.submit(node._ask, action="describe") for node in self.nodes]
            ranks = [-1 if call.exception() else call.result()["rank"] for call in calls]
            for rank in (2, 1, 0):
                calls = [pool.submit(node.stop) if own == rank else call
                         for node, own, call in zip(self.nodes, ranks, calls)]
                for call in calls:
                    call.exception()
        return [call.result() for call in calls]

    def wait(self) -> list[Report]:
        return self._ask_all("wait")

    def pause(self) -> list[Report]:
        return self._ask_all("pause")

    def resume(self) -> list[Report]:
        return self._ask_all("resume")

    def reload(self) -> None:
        """Reloads all, or none if one finds a mistake."""
        self._ask_all("reload", dry=True)
        self._ask_all("reload")

    def _ask_all(self, action: str, **request: Any) -> list[Report]:
        with ThreadPoolExecutor(len(self.nodes)) as pool:
            calls = [pool.submit(node._ask, action=action, **request) for node in self.nodes]
        return [call.result() for call in calls]
