"""Users' own devices: the examples of each topology, and what <weir/device.h> promises."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import cbor2
import pytest
import zmq

from support import BIN_DIR, ROOT, TIMEOUT, Node, run_node, wait_until, weir, write_config

PLUGINS = BIN_DIR.parent / "plugins"
EXAMPLES = ROOT / "examples" / "topologies"
TRANSPORTS = ["shmem", "zeromq"]

# By example: (device, channel, counter, the sum over its sub-channels).
COUNTS = {
    "1-1": [("sampler", "out", "messages_tx", 1000), ("sink", "in", "bytes_rx", 1000 * 1024)],
    "1-n-1": [("sampler", "out", "messages_tx", 3000), ("sink", "in", "bytes_rx", 3000 * (1024 + 10))],
    "copy-push": [("sink1", "in", "messages_rx", 1000), ("sink2", "in", "messages_rx", 1000)],
    "request-reply": [("server", "requests", "messages_tx", 150), ("client2", "requests", "messages_rx", 50)],
    "multiple-channels": [("sampler", "start", "messages_rx", 1), ("sink", "in", "messages_rx", 1000)],
    "multipart": [("sink", "in", "messages_rx", 1000), ("sink", "in", "bytes_rx", 3000 * 1024)],
    "multiple-transports": [("sink", "in", "messages_rx", 1500)],
    "readout": [("builder", "in", "messages_rx", 2000), ("receiver", "in", "bytes_rx", 2000 * 1024 + 3000)],
    "slow-control": [("sensor", "out", "messages_tx", 17), ("monitor", "in", "messages_rx", 12)],
}


@pytest.fixture
def folder():
    """Short enough for the path of a socket."""
    with tempfile.TemporaryDirectory(prefix="weir-") as name:
        yield Path(name)


@pytest.fixture
def peer(folder):
    """Makes a pyzmq socket that connects to an ipc address in the folder."""
    context = zmq.Context()
    sockets = []

    def connect(kind, name):
        sockets.append(context.socket(kind))
        sockets[-1].rcvtimeo = sockets[-1].sndtimeo = TIMEOUT * 1000
        sockets[-1].connect(f"ipc://{folder}/{name}")
        return sockets[-1]

    yield connect
    context.destroy(linger=0)


def device(library, channels=None, **options):
    return {"type": "plugin", "library": PLUGINS / f"{library}.so", "options": options,
            **({"channels": channels} if channels else {})}


def socket(kind, method, name, transport="zeromq", **keys):
    return {"type": kind, "method": method, "address": f"ipc://{name}", "transport": transport, **keys}


def total(report, name, channel, counter):
    return sum(each[counter] for each in report["devices"][name]["channels"] if each["channel"] == channel)


def run_example(folder, name, *arguments, expect=0):
    (folder / "build").symlink_to(PLUGINS)
    config = shutil.copy(EXAMPLES / f"{name}.yaml", folder)
    return run_node(folder, config, "--set", "monitoring.listen=off", *arguments, expect=expect)


@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.quick) if name == "readout" else name
                                  for name in sorted(COUNTS)])
def test_example_ends_by_itself_with_the_right_counts(folder, name):
    result = run_example(folder, name)
    assert result.report["complete"] and result.report["balanced"]
    assert [(*place, total(result.report, *place)) for *place, _ in COUNTS[name]] == COUNTS[name]
    assert not any(each["restarts"] for each in result.report["devices"].values())
    if name == "slow-control":
        assert [result.report["devices"]["monitor"][key] for key in ("readings", "alarms")] == [10, 1]
        assert "/lab1/fec2/alarm: too hot, the limit is 60" in result.stderr
        assert "fec1/temperature was last 45" in result.stderr and "/lab2" not in result.stderr


def test_the_balancer_admits_workers_by_their_advert(folder):
    (folder / "build").symlink_to(PLUGINS)
    config = shutil.copy(EXAMPLES / "balancer.yaml", folder)
    with Node(folder, config, "--set", "monitoring.listen=127.0.0.1:0") as node:
        node.wait_for(lambda status: sum(status["devices"][f"new{i}"].get("good", 0) for i in (1, 2)) == 1000)
        assert node.stop().expect(0).report["devices"]["old"]["good"] == 0


def test_a_sink_that_misses_its_count_fails_the_run(folder):
    result = run_example(folder, "1-1", "--set", "devices.sink.options.expect=1001",
                         "--set", "supervision.restarts=0", expect=1)
    assert "1000 messages came, and not 1001" in result.stderr


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_slow_chain_loses_nothing_when_its_source_ends(folder, transport):
    def push(name):
        return socket("push", "connect", name, transport, linger="1 min", snd_buf_size=4)

    def pull(name, size):
        return socket("pull", "bind", name, transport, rcv_buf_size=size)

    report = run_node(folder, {"devices": {
        "sampler": device("sampler", {"out": push("a")}, count=200, size="16 KiB"),
        "relay": device("processor", {"in": pull("a", 1000), "out": push("b")}),
        "slow": device("tester", {"in": pull("b", 4)}, mode="slow")}}, expect=0).report
    assert total(report, "slow", "in", "messages_rx") == 200


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_killed_devices_are_restarted_and_messages_flow_again(folder, transport):
    config = {"devices": {
        "sampler": device("sampler", {"out": socket("push", "connect", "a", transport)}, period="1 ms"),
        "sink": device("sink", {"in": socket("pull", "bind", "a", transport)})}}
    with Node(folder, config) as node:
        def flows():
            before = node.status()["devices"]["sink"].get("good", 0)
            node.wait_for(lambda status: status["devices"]["sink"].get("good", 0) > before + 20)

        for name in ("sink", "sampler"):
            flows()
            os.kill(node.pid_of(name), signal.SIGKILL)
            node.wait_for(lambda status: status["devices"][name]["restarts"] == 1
                          and status["devices"][name]["state"] == "running")
        flows()
        assert node.status()["devices"]["sink"]["channel_state"] == "run"
        report = node.stop().expect(1).report
    assert report["devices"]["sink"]["channel_state"] == "reset"
    assert {(loss["device"], loss["count"]) for loss in report["losses"]
            if loss["kind"] == "channel_restarts"} == {("sink", 1), ("sampler", 1)}


@pytest.mark.quick
def test_a_stop_ends_a_source_an_idle_and_a_blocked_device(folder, peer):
    config = {"devices": {
        "source": device("sampler", {"out": socket("pub", "bind", "a")}, period="1 ms"),
        "idle": device("sink", {"in": socket("pull", "bind", "b")}),
        "blocked": device("sampler", {"out": socket("push", "bind", "c")}),
        "stage": device("processor", {"in": socket("pull", "bind", "d"),
                                      "out": socket("push", "bind", "e")})}}
    with Node(folder, config) as node:
        peer(zmq.PUSH, "d").send(b"stuck")
        node.wait_for(lambda status: total(status, "source", "out", "messages_tx") and all(
            total(status, name, "out", "blocked_seconds") for name in ("blocked", "stage")))
        report = node.stop().expect(0).report
    assert report["complete"] and total(report, "blocked", "out", "messages_tx") == 0


def test_a_peer_that_keeps_sending_does_not_hold_up_a_stop(folder, peer):
    config = {"devices": {"slow": device("tester", {"in": socket("pull", "bind", "a", rcv_buf_size=10)},
                                         mode="slow")}}
    with Node(folder, config) as node:
        flood = peer(zmq.PUSH, "a")
        flood.send(b"first")
        node.wait_for(lambda status: total(status, "slow", "in", "messages_rx"))

        def ended():
            for _ in range(100):
                if flood.poll(0, zmq.POLLOUT):
                    flood.send(b"more")
            return node.process.poll() is not None

        ended()
        node.send_signal(signal.SIGINT)
        wait_until(ended)
        node.wait().expect(0)


def test_a_blocked_device_ends_with_its_supervisor(folder):
    config = {"devices": {"blocked": device("sampler", {"out": socket("push", "bind", "a")})},
              "supervision": {"drain": "1 h"}}
    with Node(folder, config) as node:
        node.wait_for(lambda status: total(status, "blocked", "out", "blocked_seconds"))
        node.send_signal(signal.SIGKILL)
        wait_until(lambda: not node.processes())


def test_a_poll_takes_turns_and_keeps_to_its_limit_on_what_was_queued_at_the_stop(folder):
    config = {"devices": {"one": device("sampler", count=4), "two": device("sampler", count=2),
                          "poller": device("tester", mode="fair")},
              "links": [{"from": "one", "to": "poller"}, {"from": "two", "to": "poller"}]}
    # It could hear from outside, and so goes on after the samplers have ended.
    config["devices"]["poller"]["channels"] = {"spare": socket("pull", "bind", "a")}
    with Node(folder, config) as node:
        node.wait_for(lambda status: [each.get("made") for each in status["devices"].values()][:2] == [4, 2])
        log = node.stop().expect(0).stderr
    assert "turns: both 010 100." in log or "turns: both 101 000." in log


def test_the_timer_runs_while_nothing_comes_and_events_tell_of_peers(folder, peer):
    config = {"devices": {"timer": device("tester", {"in": socket("pull", "bind", "a")}, mode="timer")}}
    with Node(folder, config) as node:
        node.wait_for(lambda status: status["devices"]["timer"].get("idle_calls", 0) > 3)
        first = peer(zmq.PUSH, "a")
        node.wait_for(lambda status: status["devices"]["timer"].get("connects") == 1)
        first.close()
        node.wait_for(lambda status: status["devices"]["timer"].get("disconnects") == 1)
        peer(zmq.PUSH, "a").send(b"finish")
        node.wait().expect(0)


def test_an_exception_in_the_timer_fails_the_device(folder):
    timer = device("tester", {"in": socket("pull", "bind", "a")}, mode="failing_timer")
    result = run_node(folder, {"devices": {"timer": timer}, "supervision": {"restarts": 0}}, expect=1)
    assert "the timer broke" in result.stderr
    assert result.report["devices"]["timer"]["channel_state"] == "error"


def test_each_call_tells_what_became_of_it(folder):
    channels = {"in": socket("pull", "bind", "a", "shmem", rcv_timeout_ms=1),
                "out": socket("push", "connect", "a", "shmem")}
    log = run_node(folder, {"devices": {"one": device("tester", channels, mode="results")}}, expect=0).stderr
    assert "results: timeout:0 timeout:0 error:0 error:0 done:0 done:5 done:5 interrupted:0 in." in log


def test_threads_send_on_a_concurrent_channel_each_in_order(folder, peer):
    channels = {"out": socket("push", "bind", "a", concurrent=True, linger="1 min")}
    with Node(folder, {"devices": {"threads": device("tester", channels, mode="threads")}}) as node:
        pull = peer(zmq.PULL, "a")
        messages = [tuple(map(int, pull.recv_multipart())) for _ in range(1000)]
        node.wait().expect(0)
    assert sorted(messages, key=lambda pair: pair[0]) == [(t, i) for t in range(4) for i in range(250)]


def nested(depth):
    return {"x": nested(depth - 1)} if depth > 1 else {}


@pytest.mark.quick
def test_typed_messages_are_cbor_and_malformed_ones_are_counted(folder, peer):
    fields = {"count": 2**64 - 1, "integer": -2**63, "real": 0.1, "flag": True, "text": "µs\0",
              "bytes": b"\x00\x7f\xff", "list": [1, "two", [None], {}], "nested": {"x": -1.5}}
    good = cbor2.dumps(["echo", fields])
    start = b"\x82" + cbor2.dumps("echo")
    malformed = [b"", b"text", good[:-1], good + b"\0", start + b"\xa2\x61a\x01\x61a\x02",
                 start + b"\xa1\x61a\x61\xff", start + b"\xa1\x61a" + b"\x7f" * 500000,
                 start + b"\xa1" + b"\x7f\x60" * 250000, start + b"\xa1\x61a" + b"\x81" * 500000,
                 start + b"\xa1\x61a\x5b" + b"\x7f" * 8, b"\x5f" * 500000,
                 start + b"\xa1\x61a\xff", start + b"\xbf\x61a\xff", start + b"\xbf"]
    # Lists and maps of indefinite length, which hold a real of 16 bits.
    indefinite = b"\x9f\x64echo\xbf\x61b\x9f\xf9\x3e\x00\xff\x61a\x20\xff\xff"
    malformed += map(cbor2.dumps, [
        fields, 1, [], ["echo"], [1, {}], [{}], ["echo", []], ["echo", "echo", {}], ["echo", {}, {}],
        ["echo", {1: 2}], ["echo", {"a": 2**64}], ["echo", {"a": -2**63 - 1}], ["echo", nested(33)],
        ["echo", {"a": bytes(2**20)}], ["echo", {"a": [0] * 65536}], ["read", {}],
        ["read", {**fields, "count": -1}], ["read", {**fields, "text": b"bytes"}]])
    config = {"devices": {"echo": device("tester", {"in": socket("pair", "bind", "a")}, mode="echo")}}
    with Node(folder, config) as node:
        pair = peer(zmq.PAIR, "a")
        for message in (*malformed, good, cbor2.dumps(["echo", nested(32)]), cbor2.dumps(["read", fields]),
                        cbor2.dumps(["other", {}]), indefinite):
            pair.send(message)
        assert cbor2.loads(pair.recv()) == ["echo", fields]
        assert cbor2.loads(pair.recv()) == ["echo", nested(32)]
        del fields["nested"]
        assert cbor2.loads(pair.recv()) == ["found", {**fields, "list": [4, -1.5]}]
        assert pair.recv() == b"default"
        assert pair.recv() == start + b"\xa2\x61a\x20\x61b\x81\xfa\x3f\xc0\x00\x00"
        entry = node.stop().expect(0).report["devices"]["echo"]
    assert entry["channels"][0]["dropped"] == {"malformed": len(malformed)}
    assert (entry["errors"], entry["restarts"]) == (len(malformed), 0)


@pytest.mark.parametrize("mode, name, message", [
    ("timer", "data", "there is no channel 'in': the device has 'data'"),
    ("index", "in", "there is no sub-channel in[3]"),
])
def test_an_unknown_channel_ends_the_run_at_its_start(folder, mode, name, message):
    config = {"devices": {"one": device("tester", {name: socket("pull", "bind", "a")}, mode=mode)}}
    result = run_node(folder, config, expect=1)
    assert message in result.stderr and result.report["devices"]["one"]["restarts"] == 0


def test_a_device_is_no_driver_and_takes_no_recording(folder):
    config = {"devices": {"board": {"type": "readout", "driver": device("sampler")}}}
    assert "is a device, and no driver" in weir("check", write_config(folder, config), expect=2).stderr
