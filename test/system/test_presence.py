"""The socket types of `protocol: weir` other than push and pull, through `weir channel`."""

import contextlib
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import TIMEOUT, WEIR, Node, wait_until, weir


class Talker:
    """A running `weir channel`, whose standard input stays open."""

    def __init__(self, stack, folder, arguments):
        self._out, self._log = (Path(tempfile.mkstemp(dir=folder)[1]) for _ in range(2))
        with open(self._out, "w") as out, open(self._log, "w") as log:
            self.process = subprocess.Popen([WEIR, "channel", *arguments], stdin=subprocess.PIPE, stdout=out,
                                            stderr=log, text=True)
        stack.enter_context(self.process)
        stack.callback(self.process.kill)

    def say(self, *lines):
        self.process.stdin.write("".join(f"{line}\n" for line in lines))
        self.process.stdin.flush()

    def lines(self, count=0):
        wait_until(lambda: self._out.read_text().count("\n") >= count, what=lambda: self.log())
        return self._out.read_text().splitlines()

    def log(self, text=""):
        wait_until(lambda: text in self._log.read_text(), what=lambda: f"{text} in {self._log.read_text()}")
        return self._log.read_text()

    def missed(self):
        return sum(map(int, re.findall(r"missed (\d+) of", self.log())))

    def end(self):
        self.process.stdin.close()
        assert self.process.wait(TIMEOUT) == 0, self.log()


class Site:
    def __init__(self, folder, stack):
        self.folder = folder
        self.stack = stack

    def address(self, names):
        return ",".join(f"{'@' if name[0] == '@' else '>'}ipc://{self.folder}/{name.lstrip('@')}"
                        for name in names.split(","))

    def start(self, kind, names, *flags, **keys):
        keys = {"protocol": "weir", "heartbeat": "1 min", **keys}
        return Talker(self.stack, self.folder, [kind, self.address(names), *map(str, flags),
                                                *(f"--set={key}={value}" for key, value in keys.items())])

    def proxy(self, front, back):
        channels = {"front": {"address": self.address(front)}, "back": {"address": self.address(back)}}
        config = {"devices": {"hub": {"type": "proxy", "channels": channels}}}
        return self.stack.enter_context(Node(self.folder, config))


@pytest.fixture
def site():
    with tempfile.TemporaryDirectory(prefix="weir-") as name, contextlib.ExitStack() as stack:
        yield Site(Path(name), stack)


@pytest.mark.quick
def test_a_request_that_gets_no_reply_goes_to_another_peer_and_the_silent_one_is_shunned(site):
    mute = site.start("rep", "@a", peer_name="mute")
    client = site.start("req", "a,b", retry_after="100 ms")
    client.say("first")
    assert mute.lines(1) == ["first"]
    client.log("mute: no reply in 100 ms")
    site.start("rep", "@b", "--echo", heartbeat="200 ms")
    client.say(*range(20))
    assert client.lines(21) == ["first", *map(str, range(20))]
    # A late beat of the handshake may earn it another try. If it were not shunned, it would get ten.
    assert client.log().count("mute: no reply") < 5


def test_a_request_survives_the_death_of_its_replier(site):
    site.proxy("@front", "@back")
    doomed = site.start("rep", "back")
    client = site.start("req", "front", retry_after="1 h")
    client.say("question")
    doomed.lines(1)
    doomed.process.kill()
    site.start("rep", "back", "--echo")
    assert client.lines(1) == ["question"]


def test_a_reply_finds_its_way_back_over_another_route(site):
    first = site.proxy("@a", "@b")
    server, client = site.start("rep", "b,d"), site.start("req", "a,c", retry_after="1 h")
    client.say("question")
    server.lines(1)
    second = site.proxy("@c", "@d")
    second.wait_for(lambda status: all(each["peers"] for each in status["devices"]["hub"]["channels"]))
    first.stop()
    server.say("answer", "answer")
    assert client.lines(1) == ["answer"]


@pytest.mark.parametrize("kind", ["router", "mux"])
def test_a_message_goes_to_a_name_or_to_any_member_of_a_group(site, kind):
    other = "dealer" if kind == "router" else "mux"
    peers = [site.start(other, "hub", peer_name=name, group=group, advert=f"I am {name}")
             for name, group in (("a", "farm"), ("b", "farm"), ("c", "spare"))]
    hub = site.start(kind, "@hub", "-e", "--wait-for-peers", 3, peer_name="hub")
    hub.say("c|yours", *(f"farm|{i}" for i in range(10)))
    prefix = "hub|" if kind == "mux" else ""
    assert peers[2].lines(1) == [prefix + "yours"]
    wait_until(lambda: len(peers[0].lines() + peers[1].lines()) == 10)
    assert peers[0].lines() and peers[1].lines()
    assert "b: is there, with the advert I am b" in hub.log()
    hub.say("nobody|lost")
    if kind == "mux":
        assert hub.process.wait(TIMEOUT) == 1 and "no peer of that name or group has room" in hub.log()
    else:
        peers[2].say("back")
        assert hub.lines(1) == ["c|back"]


def test_a_pair_talks_both_ways_within_its_credit(site):
    site.start("pair", "@p", "--echo", rcv_buf_size=2)
    near = site.start("pair", "p", rcv_buf_size=3)
    near.say(*range(500))
    assert near.lines(500) == list(map(str, range(500)))


@pytest.mark.quick
def test_a_subscriber_learns_exactly_how_many_it_missed_and_that_the_end_was_clean(site):
    slow, brisk = site.start("sub", "@s", rcv_buf_size=5), site.start("sub", "@b")
    publisher = site.start("pub", "s,b", "--wait-for-peers", 2, peer_name="source")
    publisher.say("first")
    slow.lines(1)
    slow.process.send_signal(signal.SIGSTOP)
    publisher.say(*range(900))
    brisk.lines(901)
    slow.process.send_signal(signal.SIGCONT)
    publisher.end()
    slow.log("source: left")
    wait_until(lambda: len(slow.lines()) + slow.missed() == 901)
    assert slow.missed() >= 895 and f"queue_full {slow.missed()}," in publisher.log()


def test_a_subscriber_counts_what_was_published_while_its_route_was_down_and_tells_a_crash(site):
    proxy = site.proxy("@front", "@back")
    publisher = site.start("pub", "front,@near", "--wait-for-peers", 2, peer_name="source")
    far, near = site.start("sub", "back", peer_name="far"), site.start("sub", "near")
    publisher.say("before")
    far.lines(1)
    proxy.stop()
    publisher.log("far: fell silent")
    publisher.say(*range(7))
    near.lines(8)
    site.proxy("@front", "@back")
    far.log("source: missed 7 of its messages")
    publisher.say("after")
    assert far.lines(2) == ["before", "after"]
    publisher.process.kill()
    assert "left" not in near.log("source: fell silent")


def test_a_late_joiner_gets_the_history_of_its_subjects(site):
    publisher = site.start("pub", "@p", "-e", history=2)
    early = site.start("sub", "p")
    publisher.say("/a|1", "/a|2", "/b|1", "/a|3")
    wait_until(lambda: "/a|3" in early.lines())
    late = site.start("sub", "p", "--subscribe", "/a")
    assert late.lines(2) == ["/a|2", "/a|3"] and late.missed() == 0


@pytest.mark.parametrize("sending, receiving", [("push", "pull"), ("pub", "sub"), ("dealer", "dealer")])
def test_an_oversized_message_is_dropped_alone(site, sending, receiving):
    far = site.start(receiving, "@a", max_message_size=100, rcv_buf_size=1)
    near = site.start(sending, "a", "--wait-for-peers", 1, when_full="block")
    near.say("one", "x" * 101, "two")
    assert far.lines(2) == ["one", "two"]
    wait_until(lambda: far.missed() == (receiving == "sub"))
    far.process.send_signal(signal.SIGINT)
    assert "fell silent" not in far.log("malformed 0, oversized 1;")


def test_a_timeout_does_not_wait_for_acknowledgements(site):
    # A downlink acknowledges nothing but frames.
    config = {"devices": {"disk": {"type": "discard"}}, "links": [{"from": site.address("@a"), "to": "disk"}]}
    with Node(site.folder, config) as node:
        node.wait_for(lambda status: status["state"] == "running")
        near = site.start("push", "a", "--send", "no frame", "--timeout", "500 ms", linger="1 h")
        assert near.process.wait(TIMEOUT) == 1 and "the time ran out" in near.log()


@pytest.mark.parametrize("arguments, complaint", [
    (["mux"], "a mux needs 'protocol: weir'"),
    (["req", "--set=retry_after=1s"], "only for 'protocol: weir'"),
    (["push", "--set=protocol=weir", "--transport=shmem"], "needs 'transport: zeromq'"),
    (["push", "--set=protocol=weir", "--set=retry_after=1s"], "only a req")])
def test_a_key_that_would_do_nothing_is_refused(arguments, complaint):
    assert complaint in weir("channel", arguments[0], "ipc:///none", *arguments[1:], expect=2).stderr
