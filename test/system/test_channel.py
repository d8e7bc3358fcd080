"""`weir channel`, against itself."""

import json
import re
import resource
import signal
import subprocess
import time
from contextlib import contextmanager

import pytest
import zmq

from peers import peers_fixture  # noqa: F401
from support import TIMEOUT, WEIR, Result, weir


@pytest.fixture(params=["shmem", "zeromq"])
def place(request, tmp_path_factory):
    """An address and its transport, as arguments."""
    return [f"ipc://{tmp_path_factory.mktemp('c')}/s", "--transport", request.param]


@contextmanager
def bound(*arguments):
    """Yields a process that has bound, and the address that it reported."""
    command = [WEIR, "channel", *map(str, arguments), "--bind"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process, process.stderr.readline().split()[-1]
        finally:
            process.kill()


def finish(process):
    output = process.communicate(timeout=TIMEOUT)
    return Result(process.returncode, *output).expect(0)


def test_lines_arrive_as_they_stand_at_the_port_that_was_picked(place):
    numbers = "".join(f"{i}\n" for i in range(5000))
    with bound("pull", "tcp://127.0.0.1:0", *place[1:], "--count", 5003) as (receiver, address):
        sender = weir("channel", "push", address, *place[1:], stdin=None, input=numbers + "a|b\\\r\n\nend")
        assert finish(receiver).stdout == numbers + "a\\|b\\\\\n\nend\n"
    assert "sent: 5003 messages" in sender.expect(0).stderr


def test_binary_parts_are_echoed_and_never_reach_the_terminal_raw(place):
    text = r"grün|\x1b[2J\xc2\x9b\x7f\n||\xff\x00"
    with bound("rep", *place, "--echo", "--json") as (server, _):
        assert weir("channel", "req", *place, "-e", "--send", text, expect=0).stdout == text + "\n"
        server.send_signal(signal.SIGINT)
        result = finish(server)
    assert result.stdout.strip().isprintable()
    assert result.json()["parts"] == ["grün", "\x1b[2J\x9b\x7f\n", "", {"hex": "ff00"}]
    assert "received: 1 messages, 15 bytes" in result.stderr


def test_a_recorded_subscription_is_shown_and_played(place, tmp_path):
    file = tmp_path / "messages"
    values = ["--send", "/a/t|1", "--send", "/a/v|2", "--send", "/b/t|3"]
    lines = ["/a/t|1", "/b/t|3"]
    with bound("pub", *place, "-e", *values, "--wait-for-peers", 1):
        subscriber = weir("channel", "sub", *place, "--subscribe", "/*/t", "--record", file, "--count", 2)
    assert subscriber.expect(0).stdout.splitlines() == lines
    shown = weir("channel", "--show", file, expect=0).stdout
    assert [line.split()[1:] for line in shown.splitlines()] == [["rx", line] for line in lines]
    with bound("pull", *place, "--count", 2) as (receiver, _):
        weir("channel", "push", *place, "--play", file, expect=0)
        assert finish(receiver).stdout.splitlines() == lines

    file.write_bytes(file.read_bytes()[:-1])
    cut = weir("channel", "--show", file, "--json", expect=1)
    assert json.loads(cut.stdout)["parts"] == lines[0].split("|")
    assert "ends inside a message" in cut.stderr


def test_playing_keeps_the_recorded_pace_unless_told_otherwise(tmp_path):
    def played(gap, *flags):
        records = (b"\x84\x1b" + at.to_bytes(8, "big") + b"\x62tx\x00\x81\x41x" for at in (5, 5 + gap))
        (tmp_path / "in").write_bytes(b"\x83\x6dweir messages\x01\x60" + b"".join(records))
        start = time.monotonic()
        result = weir("channel", "pub", "@inproc://a", "--play", tmp_path / "in", *flags, expect=0)
        assert "sent: 2 messages" in result.stderr
        return time.monotonic() - start

    assert played(200_000_000) >= 0.2
    assert played(3600 * 10**9, "--at-once") < 3600


@pytest.mark.parametrize("arguments, status, text", [
    (["pull", "@inproc://a", "--timeout", "10ms"], 0, "received: 0 messages"),
    (["pull", "@inproc://a", "--timeout", "10ms", "--count", 1], 1, "the time ran out"),
    (["push", "@inproc://a", "--timeout", "10ms", "--send", "x"], 1, "the time ran out"),
    (["pub", "@inproc://a", "--set", "max_message_size=2", "--send", "abc"], 1, "max_message_size"),
    (["pull", "@inproc://a", "--send", "x"], 2, "a pull does not send"),
    (["push", "@inproc://a", "-e", "--send", r"\xg0"], 2, "--send: a backslash"),
    (["pull", "@inproc://a", "--set", "lingre=1"], 2, "did you mean 'linger'"),
    (["pull"], 2, "give TYPE and ADDRESS"),
])
def test_the_status_says_whether_the_work_was_done(arguments, status, text):
    assert text in weir("channel", *arguments, expect=status).stderr


def test_messages_that_a_plain_peer_has_not_taken_when_the_linger_ends_are_counted(tmp_path_factory, peers):
    address = f"ipc://{tmp_path_factory.mktemp('c')}/s"
    pull = peers.context.socket(zmq.PULL)
    pull.rcvhwm = 1
    pull.bind(address)
    result = weir("channel", "push", address, "--set", "linger=100ms", expect=1, stdin=None,
                  input=("x" * 50_000 + "\n") * 100)
    assert 50 < int(re.search(r"peer_gone (\d+)", result.stderr)[1]) <= 100
    pull.close()


def test_a_message_file_that_cannot_be_written_fails_the_command(tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    path = tmp_path / "sent.cbor"
    result = weir("channel", "pub", f"@ipc://{tmp_path}/out", "--record", path, expect=1, stdin=None,
                  input=("x" * 1000 + "\n") * 1000, preexec_fn=limit_files)
    sent, lacking = map(int, re.search(r"(?s)sent: (\d+).*lacks the last (\d+)", result.stderr).groups())
    assert 0 < len(weir("channel", "--show", path).stdout.splitlines()) == sent - lacking < sent
