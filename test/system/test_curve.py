"""Encrypted links, and the keys for them."""

import pytest
import zmq
import zmq.auth

from nodes import board, stored
from peers import bound_address, channel, peers_fixture  # noqa: F401
from support import Node, run_node, weir, write_config

DISK = {"type": "recorder", "directory": "data"}


@pytest.fixture(name="keys")
def keys_fixture(tmp_path):
    (tmp_path / "allowed").mkdir()
    weir("keygen", tmp_path / "store", tmp_path / "allowed" / "friend", tmp_path / "stranger", expect=0)
    return tmp_path


def receiver(keys, address="tcp://127.0.0.1:0", **link):
    curve = {"key": keys / "store.key_secret", "allow": keys / "allowed"}
    return {"devices": {"disk": DISK}, "links": [{"from": address, "to": "disk", "curve": curve, **link}]}


def sender(keys, address, name, server="store"):
    curve = name and {"key": keys / f"{name}.key_secret", "server": keys / f"{server}.key"}
    return {"devices": {"board": board(frames=1000)}, "supervision": {"drain": "100 ms"},
            "links": [{"from": "board", "to": address, "curve": curve}]}


@pytest.mark.quick
def test_only_an_allowed_key_gets_through_and_the_others_are_logged_and_counted(keys):
    with Node(keys / "to", receiver(keys)) as far:
        address = bound_address(far, "disk", "in")
        for name, server in ("stranger", "store"), ("allowed/friend", "stranger"), (None, None):
            before = channel(far.status(), "disk", "in")["refused"]
            with Node(keys / "wrong", sender(keys, address, name, server)) as near:
                far.wait_for(lambda status: channel(status, "disk", "in")["refused"] > before)
                assert stored(near.status(), "board.out.0") == 0
        assert stored(far.status()) == 0
        run_node(keys / "right", sender(keys, address, "allowed/friend"), expect=0)
        result = far.wait().expect(0)
    assert stored(result.report) == 1000
    stranger = zmq.auth.load_certificate(keys / "stranger.key")[0].decode()
    assert f'the key "{stranger}" from 127.0.0.1 is not in' in result.stderr
    assert "turned a peer away" in result.stderr
    secret = zmq.auth.load_certificate(keys / "store.key_secret")[1]
    assert not any(secret in path.read_bytes() for path in (keys / "to").rglob("*") if path.is_file())


def test_a_proxy_and_a_direct_receiver_have_keys_of_their_own(keys, tmp_path_factory):
    front, back, direct = (f"ipc://{tmp_path_factory.mktemp('n')}/s" for _ in range(3))
    friend = keys / "allowed" / "friend.key_secret"
    curve = {"key": keys / "stranger.key_secret", "allow": keys / "allowed"}
    hub = {"type": "proxy", "channels": {"front": {"address": "@" + front, "curve": curve},
                                         "back": {"address": "@" + back, "curve": curve}}}
    behind = receiver(keys, ">" + back, curve={"key": friend, "server": keys / "stranger.key"})
    link = {"from": "board", "to": [front, direct], "pattern": "push", "route_by": "source",
            "reroute_after": "10 min",
            "curve": {"key": friend, "server": [keys / "stranger.key", keys / "store.key"]}}
    config = {"devices": {"board": board(frames=1000, sources=2)}, "links": [link]}
    with Node(keys / "hub", {"devices": {"hub": hub}}), Node(keys / "a", behind) as a, \
            Node(keys / "b", receiver(keys, direct)) as b:
        run_node(keys / "from", config, expect=0)
        assert [stored(node.wait().expect(0).report) for node in (a, b)] == [500, 500]


def test_each_receiver_of_pub_has_a_key_of_its_own(keys, tmp_path_factory):
    first, second = (f"ipc://{tmp_path_factory.mktemp('n')}/s" for _ in range(2))
    curve = {"key": keys / "allowed" / "friend.key_secret",
             "server": [keys / "stranger.key", keys / "store.key"]}
    config = {"devices": {"board": board(frames=1000)},
              "links": [{"from": "board", "to": [first, second], "pattern": "pub", "curve": curve}]}
    other = receiver(keys, first, curve={"key": keys / "stranger.key_secret", "allow": keys / "allowed"})
    with Node(keys / "a", other) as a, Node(keys / "b", receiver(keys, second)) as b:
        run_node(keys / "from", config, expect=0)
        assert [stored(node.wait().expect(0).report) for node in (a, b)] == [1000, 1000]


@pytest.mark.parametrize("encoding, newline", [("ascii", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_plain_peer_with_zeromqs_own_key_files_gets_through(keys, peers, encoding, newline):
    public_file, secret_file = zmq.auth.create_certificates(keys / "allowed", "python")
    text = (keys / public_file).read_text()
    (keys / public_file).write_bytes(text.replace("\n", newline).encode(encoding))
    with Node(keys / "to", receiver(keys, protocol="plain"), "--frames", 1) as far:
        push = peers.open(zmq.PUSH)
        push.curve_publickey, push.curve_secretkey = zmq.auth.load_certificate(secret_file)
        push.curve_serverkey = zmq.auth.load_certificate(keys / "store.key")[0]
        push.connect(bound_address(far, "disk", "in"))
        push.send(b"frame")
        assert stored(far.wait().expect(0).report) == 1


def test_a_secret_key_is_private_and_never_overwritten(keys):
    before = (keys / "store.key_secret").read_text()
    assert (keys / "store.key_secret").stat().st_mode & 0o077 == 0
    assert "never overwritten" in weir("keygen", keys / "store", expect=1).stderr
    assert (keys / "store.key_secret").read_text() == before


@pytest.mark.parametrize("curve, complaint", [
    ({"key": "store.key_secret"}, "needs 'allow'"),
    ({"key": "store.key", "allow": "allowed"}, "has only a public key"),
    ({"key": "absent", "allow": "allowed"}, "cannot read the key file"),
    ({"key": "store.key_secret", "allow": "node.yaml"}, "holds no CURVE key"),
    ({"key": "store.key_secret", "alow": "allowed"}, "did you mean 'allow'")])
def test_keys_that_cannot_work_are_refused_with_their_place(keys, curve, complaint):
    stderr = weir("check", write_config(keys, receiver(keys, curve=curve)), expect=2).stderr
    assert complaint in stderr and "node.yaml:" in stderr


def test_an_encrypted_link_may_listen_anywhere_without_allow_from(keys):
    weir("check", write_config(keys, receiver(keys, "tcp://*:5555")), expect=0)
