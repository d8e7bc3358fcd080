"""Every socket type against an unmodified pyzmq peer."""

import socket
import subprocess
from contextlib import contextmanager

import pytest
import zmq

from peers import peers_fixture  # noqa: F401
from support import TIMEOUT, WEIR, wait_until

PARTS, TEXT = [b"one", b"", b"\xff"], r"one||\xff"


@contextmanager
def started(kind, address, *flags):
    command = [WEIR, "channel", kind, address, "-e", "--id", "w", *map(str, flags)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def printed(process):
    output, errors = process.communicate(timeout=TIMEOUT)
    assert process.returncode == 0, errors
    return output.splitlines(), errors


def take(peer):
    assert peer.recv_multipart() == PARTS


def give(peer):
    peer.send_multipart(PARTS)


def subscribe_and_take(peer):
    peer.send(b"\x01on")
    take(peer)


def give_to_subscriber(peer):
    assert peer.recv() == b"\x01on"
    give(peer)


def ask(peer):
    give(peer)
    take(peer)


def answer(peer):
    take(peer)
    give(peer)


def route(peer):
    identity, *parts = peer.recv_multipart()
    assert identity.startswith(b"w.") and identity.endswith(b"[0].dealer") and parts == PARTS
    peer.send_multipart([identity, *parts])


SEND, ECHO, ONE = ["--send", TEXT], ["--echo"], ["--count", 1]
# weir's type and flags, the peer's type and its part, and what weir prints.
CASES = [
    ("push", SEND, zmq.PULL, take, []),
    ("pull", ONE, zmq.PUSH, give, [TEXT]),
    ("pub", [*SEND, "--wait-for-peers", 1], zmq.SUB, take, []),
    ("xpub", [*SEND, *ONE, "--wait-for-peers", 1], zmq.XSUB, subscribe_and_take, [r"\x01on"]),
    ("sub", [*ONE, "--subscribe", "on"], zmq.XPUB, give_to_subscriber, [TEXT]),
    ("xsub", [*ONE, "--send", r"\x01on"], zmq.XPUB, give_to_subscriber, [TEXT]),
    ("req", SEND, zmq.REP, answer, [TEXT]),
    ("rep", ECHO + ONE, zmq.REQ, ask, [TEXT]),
    ("pair", SEND + ONE, zmq.PAIR, answer, [TEXT]),
    ("dealer", SEND + ONE, zmq.ROUTER, route, [TEXT]),
    ("router", ECHO + ONE, zmq.DEALER, ask, ["py|" + TEXT]),
]


@pytest.mark.parametrize("first", ["binder", "connecter"])
@pytest.mark.parametrize("weir_binds", [True, False])
@pytest.mark.parametrize("kind, flags, peer_kind, play, lines", CASES, ids=[case[0] for case in CASES])
def test_each_type_exchanges_multipart_messages(tmp_path_factory, peers, kind, flags, peer_kind, play, lines,
                                                weir_binds, first):
    folder = tmp_path_factory.mktemp("z")
    address = f"ipc://{folder}/s"
    peer = peers.open(peer_kind)
    peer.identity, peer.reconnect_ivl = b"py", 10
    if peer_kind == zmq.SUB:
        peer.subscribe(b"on")
    attach = peer.connect if weir_binds else peer.bind
    weir_first = weir_binds == (first == "binder")
    if not weir_first:
        attach(address)
    with started(kind, ("@" if weir_binds else ">") + address, *flags, "--record", folder / "log") as process:
        if weir_first:
            wait_until((folder / "log").exists)
            attach(address)
        play(peer)
        assert printed(process)[0] == lines


def test_garbage_and_oversized_messages_are_counted_and_the_socket_goes_on(peers):
    with started("pull", "@tcp://127.0.0.1:0", *ONE, "--set", "max_message_size=1 KiB") as process:
        address = process.stderr.readline().split()[-1]
        with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as stranger:
            stranger.sendall(b"GET / HTTP/1.0\r\n\r\n" * 10)
            assert "ZMTP" in process.stderr.readline()
        peer = peers.connect(zmq.PUSH, address)
        peer.send_multipart([bytes(1000), bytes(25)])
        give(peer)
        lines, errors = printed(process)
    assert lines == [TEXT] and "oversized 1" in errors and "refused: 1" in errors
