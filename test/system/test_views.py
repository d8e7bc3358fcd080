"""What a night shift looks at: the status page in Chromium, `weir top` in tmux, and `weir watch`."""

import contextlib
import json
import os
import resource
import signal
import socket
import subprocess
import uuid
from pathlib import Path

import pytest

from nodes import board, stored
from support import WEIR, Node, wait_until, weir
from watchers import Browser

MARKUP = "<script>"


def config():
    """A stopped device is not killed in time to matter."""
    source = {**board("20 kHz", sources=2), "pool": {"size": "8 MiB"},
              "format": {"preset": "sim", "source": {"<img src=x>": {"offset": 8, "size": 4}}}}
    source["driver"]["faults"] = {"drop": {"at": [5]}}
    return {"name": uuid.uuid4().hex[:12], "supervision": {"heartbeat": "10 min"},
            "devices": {"board": source, MARKUP: {"type": "relay"}, "end": {"type": "discard"}},
            "links": [{"from": "board", "to": MARKUP}, {"from": MARKUP, "to": "end"}]}


@pytest.fixture(name="node")
def node_fixture(tmp_path):
    with Node(tmp_path, config(), "--comment", "<b>bold</b>") as node:
        node.name = node.wait_for(lambda status: stored(status, "end"))["node"]
        yield node


@contextlib.contextmanager
def stalled(node, device):
    pid = node.pid_of(device)
    os.kill(pid, signal.SIGSTOP)
    yield
    os.kill(pid, signal.SIGCONT)


def bottlenecks(status):
    return [name for name, device in status["devices"].items() if device["bottleneck"]]


@pytest.mark.quick
def test_the_bottleneck_is_the_device_that_frames_wait_for(node):
    for device in ("end", MARKUP):
        with stalled(node, device):
            node.wait_for(lambda status: bottlenecks(status) == [device])
            assert node.metrics().total("weir_device_bottleneck", device=device) == 1
        node.wait_for(lambda status: not bottlenecks(status))
    metrics = node.metrics()
    frames = metrics.total("weir_frame_latency_seconds_count")
    assert 0 < metrics.total("weir_frame_latency_seconds_bucket", le="0.3") < frames


@pytest.mark.unsanitized
def test_the_page_shows_a_healthy_node_a_stalled_one_and_one_that_has_gone(node, tmp_path):
    with Browser(tmp_path) as browser:
        texts, shows = browser.texts, browser.shows
        browser.get(node.url)
        shows("#verdict", "board: 1 missing (frames). The board's counter")
        shows("#ledger", "balanced")
        shows(".link", "MB/s")
        shows("#events", "is running")
        assert texts(".device .name") == ["board", MARKUP, "end"] and "pool" in texts(".device")[0]
        assert "<img src=x>=1" in texts("#sources td") and "<b>bold</b>" in texts("#run")[0]
        assert len(texts("script")) == 1 and not texts("img, b")
        with stalled(node, MARKUP):
            shows("#verdict", f"{MARKUP} has stalled, and is the bottleneck")
        os.kill(node.pid_of("end"), signal.SIGKILL)
        shows("#events", "restarted: it was killed by SIGKILL")
        loaded = browser.execute_script("return performance.getEntriesByType('resource').map(e => e.name)")
        assert all(url.startswith(node.url) for url in loaded) and not browser.get_log("browser")
        node.stop()
        shows("#verdict", "does not answer")


def test_top_marks_the_bottleneck_and_gives_the_terminal_back(node):
    server = ["tmux", "-u", "-L", uuid.uuid4().hex]

    def screen():
        return subprocess.check_output([*server, "capture-pane", "-p"], text=True)

    def row(name):
        rows = (line.split() for line in screen().splitlines() if line.startswith(name + "  "))
        return next(rows, [None] * 2)

    subprocess.run([*server, "-f", "/dev/null", "new-session", "-d", "-x", "80", "-y", "24", "sh", "-c",
                    'echo before; "$0" top --node "$1" --interval 100ms; echo "status $?"; read end', WEIR,
                    node.name], check=True)
    try:
        wait_until(lambda: row("end")[1] == "running", what=screen)
        with stalled(node, MARKUP):
            wait_until(lambda: row(MARKUP)[1:3] == ["BOTTLENECK", "0"], what=screen)
        wait_until(lambda: row(MARKUP)[1] == "running", what=screen)
        subprocess.run([*server, "send-keys", "q"], check=True)
        wait_until(lambda: screen().split() == ["before", "status", "0"], what=screen)
    finally:
        subprocess.run([*server, "kill-server"])
    assert node.name in weir("top", "--node", node.url, expect=0).stdout


def test_watch_gives_the_values_of_its_scope_and_then_each_change(node):
    where = ["--node", node.name]
    polled = weir("watch", f"/{node.name}/board/options/driver/rate", "--once", *where, expect=0).stdout
    assert polled.split(" ", 2)[2] == "20 kHz\n"
    for kind in "nodes devices queues traffic sources options subscriptions cpu memory".split():
        assert weir("watch", kind, "--once", *where, expect=0).stdout
    assert "did you mean 'queues'" in weir("watch", "queus", *where, expect=2).stderr
    command = [WEIR, "watch", "/*/*/restarts", "--json", *where]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watcher:
        def change():
            line = json.loads(watcher.stdout.readline())
            return line["subject"].split("/")[2], line["value"]

        try:
            assert {change() for _ in range(3)} == {("board", 0), (MARKUP, 0), ("end", 0)}
            os.kill(node.pid_of("end"), signal.SIGKILL)
            assert change() == ("end", 1)
        finally:
            watcher.terminate()
    assert watcher.returncode == 0


def test_clients_that_stall_keep_nobody_away(node):
    host, port = node.url.removeprefix("http://").split(":")
    with contextlib.ExitStack() as stack:
        for _ in range(200):
            stack.enter_context(socket.create_connection((host, port))).send(b"GET /metrics HTTP/1.1\r\nX: ")
        before = stored(node.status(), "end")
        node.wait_for(lambda status: stored(status, "end") > before)
        node.stop().expect(0)


def test_clients_that_stall_leave_the_descriptors_that_a_restart_needs(node):
    host, port = node.url.removeprefix("http://").split(":")
    victim = node.pid_of("end")
    limit = len(os.listdir(f"/proc/{node.pid}/fd")) + 48
    resource.prlimit(node.pid, resource.RLIMIT_NOFILE, (limit, limit))
    with contextlib.ExitStack() as stack:
        for _ in range(64):
            stack.enter_context(socket.create_connection((host, port))).send(b"GET /metrics HTTP/1.1\r\nX: ")
        # The server takes clients in turn, so by this answer it has taken all of them.
        before = stored(node.status(), "end")
        os.kill(victim, signal.SIGKILL)
        node.wait_for(lambda status: status["devices"]["end"]["restarts"] == 1
                      and status["devices"]["end"]["state"] == "running" and stored(status, "end") > before)
        node.stop().expect(0)


@pytest.mark.unsanitized
@pytest.mark.parametrize("start, endless", [
    (b"GET /", b"a"), (b"GET / HTTP/1.1\r\n", b"X: a\r\n"),
    (b"POST / HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", b"a")])
def test_an_endless_request_is_cut_off_and_takes_no_memory(node, start, endless):
    def peak_kib():
        return int(Path(f"/proc/{node.pid}/status").read_text().split("VmHWM:")[1].split()[0])

    before = peak_kib()
    with socket.create_connection(tuple(node.url.removeprefix("http://").split(":"))) as client:
        client.sendall(start)
        with pytest.raises(ConnectionError):
            for _ in range(100):
                client.sendall(endless * (2**20 // len(endless)))
    assert peak_kib() - before < 4096 and node.get("/healthz")[0] == 200
