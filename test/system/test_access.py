"""Nothing is open to strangers by default, and no output holds a secret."""

import json
import socket
import subprocess

import pytest

from namespaces import Network
from nodes import board
from peers import channel
from support import WEIR, Node, wait_until, weir, write_config

DISK = {"type": "recorder", "directory": "data"}
ANYWHERE = "tcp://*:5555"


def listening(kind, address=ANYWHERE):
    """A node with one socket of that kind, which binds."""
    if kind == "tap":
        return {"devices": {"board": board(rate="200 Hz"), "look": {"type": "tap", "address": address}},
                "links": [{"from": "board", "to": "look"}]}
    if kind == "pub":
        out = {"type": "pub", "method": "bind", "address": address, "transport": "zeromq"}
        return {"devices": {"board": {**board(rate="200 Hz"), "channels": {"out": out}}}}
    return {"devices": {"disk": DISK}, "links": [{"from": address, "to": "disk", "protocol": kind}]}


KINDS = ["weir", "plain", "pub", "tap"]


@pytest.mark.quick
@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_lets_anyone_connect_is_refused_with_the_line_to_add(tmp_path, kind):
    path = write_config(tmp_path, listening(kind))
    for command in ("check", "run"):
        stderr = weir(command, path, expect=2).stderr
        assert "node.yaml:" in stderr and ANYWHERE in stderr and "'allow_from: [" in stderr
    weir("check", write_config(tmp_path, {**listening(kind), "allow_from": "any"}), expect=0)
    weir("check", write_config(tmp_path, listening(kind, "tcp://127.0.0.2:5555")), expect=0)


@pytest.mark.parametrize("hosts", [["store1"], ["10.0.0.0/33"], ["10.0.0.0/"], ["10.0.0"], ["::/129"], []])
def test_allow_from_takes_only_addresses_and_networks(tmp_path, hosts):
    path = write_config(tmp_path, {**listening("weir"), "allow_from": hosts})
    assert "node.yaml:" in weir("check", path, expect=2).stderr


def visit(stack, host, folder, kind, address):
    """Starts a peer on `host`. Returns a function that says whether it got any data."""
    if kind == "weir":
        sender = host.start(folder, {"name": "sender", "devices": {"board": board(rate="200 Hz")},
                                     "links": [{"from": "board", "to": address}]})
        return lambda: sender.status()["devices"]["board.out.0"]["frames_out"] > 0
    folder.mkdir()
    words = ["push", address, "--send", "x"] if kind == "plain" else ["sub", address, "--count", "1"]
    with host.entered():
        peer = subprocess.Popen([WEIR, "channel", *words], stdout=subprocess.DEVNULL,
                                stderr=subprocess.DEVNULL)
    stack.callback(lambda: (peer.kill(), peer.wait()))
    return lambda: peer.poll() == 0


def refused(node):
    devices = node.status()["devices"].values()
    return sum(each["refused"] for device in devices for each in [device, *device.get("channels", [])]
               if "refused" in each)


@pytest.mark.parametrize("kind", KINDS)
def test_only_the_listed_hosts_get_in(tmp_path, kind):
    with Network() as network:
        home, friend, neighbour, stranger = (network.add_host() for _ in range(4))
        node = home.start(tmp_path / "home", {**listening(kind), "allow_from": ["fd00::/8", "10.77.0.2/31"]})
        address = f"tcp://{home.address}:5555"
        stranger_got_data = visit(network, stranger, tmp_path / "stranger", kind, address)
        node.wait_for_log(f"{stranger.address} may not connect.*--allow-from {stranger.address}")
        wait_until(lambda: refused(node))
        for name, host in (("friend", friend), ("neighbour", neighbour)):
            wait_until(visit(network, host, tmp_path / name, kind, address), what=name)
        assert not stranger_got_data()


@pytest.mark.parametrize("allowed", [False, True])
def test_a_lone_device_admits_its_own_host_unless_told_otherwise(tmp_path, allowed):
    with Network() as network:
        home, other = network.add_host(), network.add_host()
        keys = tmp_path / "keys.yaml"
        keys.write_text("type: discard")
        flags = ["--id", "end", "--channel-config", f"name=in,type=pull,method=bind,address={ANYWHERE}"]
        flags += ["--allow-from", f"{other.address},{home.address}"] if allowed else []
        with home.entered(), Node(tmp_path, keys, *flags, command=("device", "--config")) as node:
            address = f"tcp://{home.address}:5555"
            for name, host in (("own", home), ("other", other)):
                visit(network, host, tmp_path / name, "plain", address)
            if not allowed:
                node.wait_for_log(f"--allow-from {other.address}")
            node.wait_for(lambda status: (channel(status, "end", "in")["messages_rx"], refused(node) > 0) ==
                          (1 + allowed, not allowed))


@pytest.fixture
def absent_broker():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@pytest.mark.parametrize("words", [
    ["--password", "my SECRET"], ["--password=my SECRET"], ["sh -c 'PASSWORD=\"my SECRET\" copy'"],
    ["copy --token\tSECRET\nsync"], ["-H", "X-Api-Key: SECRET"], ["Authorization: token SECRET"],
    ['{"password":"SECRET"}'], ["--user=daq:SECRET"], ["-udaq:SECRET"], ["sshpass", "-p", "SECRET"],
    ["https://daq:a/SECRET@archive/in"], ["https://SECRET@archive/in"]], ids=" ".join)
def test_a_secret_in_a_command_is_hidden_however_it_is_written(tmp_path, words):
    plain = ["rsync", "-a", "ssh://daq@archive:22/in", " a  b "]
    config = {"devices": {"board": board(frames=10), "disk": {**DISK, "on_close": ["true", *words, *plain]}},
              "links": [{"from": "board", "to": "disk"}]}
    checked = weir("check", write_config(tmp_path, config), "--json", expect=0).stdout
    assert "SECRET" not in checked
    assert json.loads(checked)["devices"]["disk"]["on_close"][-4:] == plain


def test_properties_that_are_no_map_show_no_password(tmp_path):
    farm = {"type": "kafka", "brokers": "127.0.0.1:1", "topic": "t", "properties": "sasl.password=SECRET"}
    config = {"devices": {"board": board(), "farm": farm}, "links": [{"from": "board", "to": "farm"}]}
    error = weir("check", write_config(tmp_path, config), expect=2).stderr
    assert "needs keys with values" in error and "SECRET" not in error


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_properties_file_with_colons_is_read_and_shows_no_password(tmp_path, line_end):
    (tmp_path / "p").write_text("! Java's form\nsasl.password: SECRET==\nsasl.pasword: SECRET==\n",
                                newline=line_end)
    farm = {"type": "kafka", "brokers": "127.0.0.1:1", "topic": "t", "properties_file": tmp_path / "p"}
    source = board(frames=10) | {"format": {"preset": "sim", "max_length": "2 MiB"}}
    config = {"devices": {"board": source, "farm": farm}, "links": [{"from": "board", "to": "farm"}]}
    error = weir("check", write_config(tmp_path, config), expect=2).stderr
    assert "p:3" in error and "sasl.pasword" in error and "SECRET" not in error


def test_no_output_holds_a_secret(tmp_path, absent_broker):
    secret = "made-up-secret"
    upload = ["true", f"https://daq:{secret}@archive/in", "--token", secret, f"--api-key={secret}", "-u",
              f"daq:{secret}", f"Authorization: Bearer {secret}", f"sh -c 'PASSWORD={secret} copy'"]
    properties = {"security.protocol": "sasl_plaintext", "sasl.mechanism": "PLAIN", "sasl.username": "daq",
                  "sasl.password": secret, "ssl.key.password": secret, "debug": "conf,security"}
    farm = {"type": "kafka", "brokers": absent_broker, "topic": "t", "properties": properties}
    config = {"supervision": {"drain": "500 ms"},
              "devices": {"board": board(frames=10), "disk": {**DISK, "on_close": upload}, "farm": farm},
              "links": [{"from": "board", "to": "disk"},
                        {"from": "board", "to": "farm", "when_full": "drop_newest"}]}
    path = write_config(tmp_path, config)
    with Node(tmp_path, path) as node:
        node.wait_for_log("run 1 started")
        result = node.stop()
    checked = weir("check", path, "--json", expect=0).stdout
    assert json.loads(checked)["devices"]["farm"]["properties"]["sasl.username"] == "daq"
    assert json.loads(checked)["devices"]["disk"]["on_close"][1] == "https://daq:(hidden)@archive/in"
    texts = [result.stdout, result.stderr, json.dumps(result.report), checked, weir("check", path).stdout,
             weir("inspect", tmp_path / "data", "--json").stdout]
    files = [each for each in (tmp_path / "data").rglob("*") if each.is_file()]
    assert any(".weir" in each.name for each in files)
    assert [text for text in texts if secret in text] == []
    assert [each for each in files if secret.encode() in each.read_bytes()] == []
