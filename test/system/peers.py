"""Plain pyzmq sockets, as the far ends of weir's channels."""

import pytest
import zmq

from support import TIMEOUT


class Peers:
    def __init__(self):
        self.context = zmq.Context()
        self.sockets = []

    def open(self, kind):
        socket = self.context.socket(kind)
        socket.rcvtimeo = socket.sndtimeo = TIMEOUT * 1000
        self.sockets.append(socket)
        return socket

    def bind(self, kind):
        """The socket and its address."""
        socket = self.open(kind)
        socket.bind("tcp://127.0.0.1:*")
        return socket, socket.last_endpoint.decode()

    def connect(self, kind, address):
        socket = self.open(kind)
        socket.connect(address)
        return socket


@pytest.fixture(name="peers")
def peers_fixture():
    peers = Peers()
    yield peers
    peers.context.destroy(linger=0)


def channel(status, device, name, index=0):
    """One sub-channel of a report."""
    return next(each for each in status["devices"][device]["channels"]
                if (each["channel"], each["index"]) == (name, index))


def bound_address(node, device, name):
    return channel(node.wait_for(lambda status: status["state"] == "running"), device, name)["address"]
