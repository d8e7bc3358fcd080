"""One real run suffers every kind of loss in the table, and each view must show them all."""

import json
import os
import re
import resource
import signal
import socket
import struct
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import pytest
import zmq

from analysis import verdict_of
from nodes import board, chain
from support import BIN_DIR, ROOT, WEIR, Node, run_node, wait_until, weir
from timed import DISK, LiveBoard, frame
from watchers import DASHBOARDS, Browser, shipped_prometheus

DISCARD = {"type": "discard"}
SIZED = {"byte_order": "little", "header": 8, "magic": {"offset": 0, "text": "LOSS"},
         "length": {"offset": 4, "size": 4}}


def sized(length):
    return struct.pack("<4sI", b"LOSS", length).ljust(length, b"\0")


def send(live, *datagrams):
    with socket.socket(type=socket.SOCK_DGRAM) as wire:
        for datagram in datagrams:
            wire.sendto(datagram, live.address)


def names(losses):
    return {(loss["kind"], loss["effect"]) for loss in losses}


class Misfortunes:
    """A node with a part for each loss that can be brought about without hardware.

    The device `claims` counts the other kinds, as their drivers and stages do.
    """

    REAL = {"missing", "corrupt", "malformed", "interruptions", "skipped_bytes", "too_large", "filtered",
            "no_data", "evicted", "late", "repeated", "incomplete", "pool_full", "paused_frames", "oversized",
            "unrecorded", "peer_gone", "queue_full", "receiver_gone", "sender_restarted", "dead_lettered",
            "abandoned", "no_subscriber", "channel_restarts"}

    def __init__(self, folder, kinds):
        self.folder = folder
        self.live = {name: LiveBoard()
                     for name in ("mute", "packets", "copied", "pusher", "poison", "shared")}
        self.live["flood"] = LiveBoard(length=8192)
        good = sized(64) * 9
        (folder / "stream.raw").write_bytes(good + b"junk" + good + sized(200_000) + good)
        small = {"pool": {"size": "8 MiB"}}
        faulty, fast = board(frames=200) | small, board(frames=16000, size=1024) | small
        faulty["driver"]["faults"] = {"drop": {"at": [5]}, "corrupt": {"at": [20]}, "truncate": {"at": [40]},
                                      "disconnect": {"at": [60]}}
        devices = {name: live.config | small for name, live in self.live.items()} | {
            "faulty": faulty, "check": {"type": "verify"}, "thin": {"type": "filter", "prescale": 2},
            "claims": {"type": "claimant", "kinds": sorted({kind["kind"] for kind in kinds} - self.REAL)},
            "stream": {"type": "readout", "driver": {"type": "sim", "replay": "stream.raw"}, "format": SIZED,
                       "pool": {"size": "2 MiB", "slot": "64 KiB"}},
            "fast": fast, "window": {"type": "trigger", "before": "1 s", "buffer": "12 MiB"},
            "join": {"type": "assembler", "key": "flag", "index": "source", "parts": 2, "timeout": "200 ms",
                     "payload": {"offset": 0}, "buffer": "16 MiB"},
            "holder": {"type": "trigger", "before": "1 h", "buffer": "12 MiB"}, "spare": DISCARD,
            "slow": DISCARD, "viewer": DISCARD, "doomed": {"type": "fragile"}, "disk": DISK,
            "inbox": DISCARD | {"channels": {"in": {"type": "pull", "address": f"@ipc://{folder}/in",
                                                    "transport": "zeromq", "max_message_size": "1 KiB",
                                                    "record": "in.cbor"}}}}
        devices["flood"]["pool"] = {"size": "2 MiB"}
        devices["pusher"]["channels"] = {
            "sure": {"type": "push", "address": f"@ipc://{folder}/sure", "transport": "shmem"},
            "news": {"type": "pub", "address": f"@ipc://{folder}/news"},
            "spare": {"type": "push", "address": f"@ipc://{folder}/spare", "when_full": "drop_newest"}}
        steps = [("faulty", "check"), ("check", "thin"), ("thin", "claims"), ("fast", "window"),
                 ("packets", "join"), ("flood", "slow"), ("poison", "doomed"),
                 (["claims", "stream", "mute", "window", "join", "holder"], "disk")]
        links = [{"from": sender, "to": receiver} for sender, receiver in steps]
        links.append({"from": "copied", "to": "viewer", "when_full": "drop_newest", "queue": 1})
        links.append({"from": "shared", "to": ["holder", "spare"], "pattern": "push"})
        self.config = {"control": {"socket": "control"}, "devices": devices, "links": links,
                       "supervision": {"heartbeat": "1 min", "dead_letters": 1, "restarts": 5}}

    def befall(self, node):
        self.node = node
        node.wait_for(lambda status: status["state"] == "running")
        self.spoil_images()
        self.fill_a_pool()
        self.break_a_lossy_link()
        self.upset_channels()
        self.crash_a_holder()
        self.suffered("faulty", "missing")
        self.suffered("window", "evicted")
        self.ctl("pause")
        send(self.live["packets"], frame(0, flag=9))
        self.suffered("packets", "paused_frames")
        self.ctl("resume")
        send(self.live["poison"], frame(0))
        self.suffered("doomed", "dead_lettered")
        # The stage fails for good on the second frame, which ends the run.
        send(self.live["poison"], frame(1))
        return node.wait_for(lambda status: status["state"] == "finished")

    def ctl(self, action):
        return weir("ctl", action, "--socket", "control", cwd=self.folder, expect=0).stdout

    def suffered(self, device, kind, provoke=lambda: None):
        self.node.wait_for(lambda status: provoke() or any(
            (loss["device"], loss["kind"]) == (device, kind) for loss in status["losses"]))

    def signal(self, device, number):
        os.kill(self.node.pid_of(device), number)

    def spoil_images(self):
        send(self.live["packets"], frame(0), frame(0), frame(0, source=7))
        self.suffered("join", "incomplete")
        send(self.live["packets"], frame(0, source=1),
             *(frame(key, source=part, flag=key) for key in range(1, 7) for part in (0, 1)))
        self.suffered("join", "late")

    def fill_a_pool(self):
        self.signal("slow", signal.SIGSTOP)
        self.suffered("flood", "pool_full", lambda: send(self.live["flood"], *[bytes(8192)] * 10))
        self.signal("slow", signal.SIGCONT)

    def break_a_lossy_link(self):
        def send_one():
            send(self.live["copied"], frame(0))

        self.signal("viewer", signal.SIGSTOP)
        self.suffered("viewer", "queue_full", send_one)
        self.signal("copied", signal.SIGKILL)
        self.node.wait_for(lambda status: status["devices"]["copied"]["restarts"] == 1
                           and status["devices"]["copied"]["state"] == "running")
        self.kill_until("viewer", "receiver_gone", signal.SIGKILL, send_one)

    def crash_a_holder(self):
        """It shares its link with `spare`, so the run goes on without it."""
        self.node.wait_for(lambda status: send(self.live["shared"], frame(0))
                           or status["devices"]["holder"]["waiting"])
        self.kill_until("holder", "abandoned", signal.SIGABRT)

    def kill_until(self, device, kind, number, provoke=lambda: None):
        def kill():
            if pid := self.node.status()["devices"][device]["pid"]:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
            provoke()

        self.suffered(device, kind, kill)

    def upset_channels(self):
        resource.prlimit(self.node.pid_of("inbox.in.0"), resource.RLIMIT_FSIZE, (1, 1))
        with zmq.Context() as context, context.socket(zmq.PUSH) as sender:
            sender.linger = 0
            sender.connect(f"ipc://{self.folder}/in")
            sender.send(bytes(2048))
            self.suffered("inbox", "oversized")
            self.suffered("inbox", "unrecorded", lambda: sender.send(b"short", zmq.NOBLOCK))
        self.signal("inbox.in.0", signal.SIGKILL)

        def channel(status):
            return next(each for each in status["devices"]["pusher"]["channels"] if each["channel"] == "sure")

        command = [WEIR, "channel", "pull", f"ipc://{self.folder}/sure", "--transport", "shmem"]
        with subprocess.Popen(command) as peer:
            try:
                self.node.wait_for(lambda status: channel(status)["peers"])
                peer.send_signal(signal.SIGSTOP)
                send(self.live["pusher"], frame(0))
                self.node.wait_for(lambda status: channel(status)["messages_tx"])
            finally:
                peer.kill()
        self.node.wait_for(lambda status: channel(status)["dropped"])


@pytest.fixture(scope="module", name="kinds")
def kinds_fixture(tmp_path_factory):
    with Node(tmp_path_factory.mktemp("kinds"), chain(board(frames=1), DISCARD), "--hold") as node:
        return json.loads(node.get("/api/loss-kinds")[1])


@pytest.fixture(scope="module", name="run")
def run_fixture(tmp_path_factory, kinds):
    """The ended run, whose node still serves. `lines` has the text that people get for each loss."""
    misfortunes = Misfortunes(tmp_path_factory.mktemp("run"), kinds)
    with Node(misfortunes.folder, misfortunes.config, "--hold", program=BIN_DIR / "weir-faulty") as node:
        report = misfortunes.befall(node)
        node.wait_for_log("holding until")
        assert names(report["losses"]) == names(kinds)
        lines = ["{device}: {count:,} {kind} ({unit}). {sentence}".format_map(loss | kind)
                 for loss in report["losses"] for kind in kinds if names([loss]) == names([kind])]
        yield SimpleNamespace(node=node, report=node.status(), lines=lines, ctl=misfortunes.ctl,
                              folder=misfortunes.folder, data=misfortunes.folder / "data" / "run-000001")


def absent(lines, text):
    return [line for line in lines if line not in text]


def test_each_loss_reaches_the_summary_the_log_the_events_ctl_and_top(run):
    events = "\n".join(f"{event['device']}: {event['text']}" for event in run.report["events"])
    top = weir("top", "--node", run.node.url, expect=0).stdout
    for text in (run.node.stdout, run.node.stderr, events, run.ctl("status"), top):
        assert absent(run.lines, text) == []
    assert "The quality of the run is failed" in run.node.stdout and "accounted for" not in run.node.stdout
    assert "quality: failed" in run.ctl("status") and top.splitlines()[0].endswith("failed")


def test_each_loss_on_this_host_is_a_reason_for_the_exit_status(run):
    named = {re.fullmatch(r"(\S+): [\d,]+ (?:dropped as )?(\w+) \(fail_on: \w+\)", line).groups()
             for line in run.report["failures"] if line not in run.report["errors"]}
    assert named == {(loss["device"], loss["kind"]) for loss in run.report["losses"]
                     if loss["effect"] == "failed"}
    weir("ctl", "wait", "--socket", "control", cwd=run.folder, expect=1)


@pytest.mark.unsanitized
def test_each_loss_reaches_the_page(run, tmp_path):
    with Browser(tmp_path) as browser:
        browser.get(run.node.url)
        browser.shows("#verdict", "The quality of the run is failed")
        assert absent(run.lines, browser.texts("#losses td")) == []
        chosen = [line for line, loss in zip(run.lines, run.report["losses"]) if loss["effect"] == "chosen"]
        assert absent(run.lines, browser.texts("#verdict div")) == chosen


@pytest.mark.unsanitized
def test_each_loss_reaches_the_metrics_the_alerts_and_the_dashboards(run, tmp_path):
    losses = run.report["losses"]
    panels = {"degraded": "Lost before weir", "failed": "Lost in weir", "chosen": "Left out by choice"}
    with shipped_prometheus(tmp_path, run.node) as server:
        def plotted(dashboard, effect):
            [panel] = [each for each in DASHBOARDS[dashboard]["panels"] if each["title"] == panels[effect]]
            [target] = panel["targets"]
            # A rate shows nothing of a run that has ended, so this asks for the series behind it.
            selector = re.search(r"rate\((.*?)\[", target["expr"])[1].replace("$node", "test")
            instance = run.node.url.removeprefix("http://")
            return names(server.query(selector.replace("$instance", instance) + " > 0"))

        alerts = wait_until(lambda: server.query('ALERTS{alertname="WeirFramesLost", alertstate="firing"}'))
        assert names(alerts) == names(loss for loss in losses if loss["effect"] != "chosen")
        assert {(labels["device"], labels["kind"], labels["effect"], value)
                for labels, value in server.values("weir_losses_total > 0")} == {
                    (loss["device"], loss["kind"], loss["effect"], loss["count"]) for loss in losses}
        for effect in panels:
            wanted = names(loss for loss in losses if loss["effect"] == effect)
            assert plotted("node.json", effect) == wanted
            assert effect == "chosen" or plotted("fleet.json", effect) == wanted


def test_each_loss_reaches_the_recording_inspect_the_hdf5_export_and_python(run, tmp_path):
    def entries(view):
        return sorted(sorted(loss.items()) for loss in view["losses"])

    stored = verdict_of(tmp_path, run.data)
    assert (stored["quality"], entries(stored)) == ("failed", entries(run.report))


def test_the_manual_has_the_table_of_the_code(kinds):
    page = (ROOT / "docs" / "reference" / "losses.md").read_text()
    rows = re.findall(r"^\| `\w+` \| (?:failed|degraded|chosen) \|.*$", page, re.MULTILINE)
    assert rows == ["| `{kind}` | {effect} | {unit} | {sentence} |".format_map(kind) for kind in kinds]


@pytest.mark.quick
def test_verify_names_each_corrupt_frame_and_the_run_is_degraded(tmp_path):
    source = board(frames=100, sources=2)
    source["driver"]["faults"] = {"corrupt": {"at": [4, 51]}}
    result = run_node(tmp_path, chain(source, DISCARD, {"type": "verify"}), expect=0)
    assert re.findall(r"frame (\d+) of 'board' \(\w+=(\d), sequence (\d+)\) is corrupt", result.stderr) == [
        ("4", "0", "2"), ("51", "1", "25")]
    assert result.report["quality"] == "degraded"
    assert result.report["losses"] == [
        {"device": "relay", "kind": "corrupt", "count": 2, "effect": "degraded"}]


@pytest.mark.parametrize("frames_each", [1, 4])
def test_kernel_drops_are_not_missing_too_and_hide_no_gap(tmp_path, frames_each):
    live = LiveBoard(sequence={"offset": 4, "size": 4})
    live.config["driver"]["buffer"] = "16 KiB"

    def send_frames(first, end):
        send(live, *(b"".join(frame(number, serial=number) for number in range(at, at + frames_each))
                     for at in range(first, end, frames_each)))

    def overflow(first, end):
        pid = node.pid_of("board")
        os.kill(pid, signal.SIGSTOP)
        send_frames(first, end)
        os.kill(pid, signal.SIGCONT)
        node.wait_for(lambda status: status["devices"]["board"]["frames_in"] + 4
                      + frames_each * status["devices"]["board"]["kernel_drops"] == end)

    with Node(tmp_path, chain(live.config, DISCARD)) as node:
        node.wait_for(lambda status: status["state"] == "running")
        send_frames(0, 8)
        overflow(12, 2000)
        overflow(2000, 4000)
        report = node.stop().expect(1).report
    dropped = (3996 - report["devices"]["disk"]["frames_out"]) // frames_each
    assert {loss["kind"]: loss["count"] for loss in report["losses"]} == {
        "kernel_drops": dropped, "missing": 4}


def test_frames_in_a_pause_do_not_make_the_kernels_drops_missing(tmp_path):
    live = LiveBoard(sequence={"offset": 4, "size": 4})
    live.config["driver"]["buffer"] = "16 KiB"

    def send_up_to(first, end):
        send(live, *(frame(number, serial=number) for number in range(first, end)))

    def wait_for_all(sent):
        node.wait_for(lambda status: sent == sum(
            status["devices"]["board"].get(key, 0) for key in ("frames_in", "paused_frames", "kernel_drops")))

    with Node(tmp_path, chain(live.config, DISCARD) | {"control": {"socket": "control"}}) as node:
        node.wait_for(lambda status: status["state"] == "running")
        send_up_to(0, 4)
        wait_for_all(4)
        weir("ctl", "pause", "--socket", "control", cwd=tmp_path, expect=0)
        send_up_to(4, 12)
        wait_for_all(12)
        weir("ctl", "resume", "--socket", "control", cwd=tmp_path, expect=0)
        os.kill(node.pid_of("board"), signal.SIGSTOP)
        send_up_to(12, 1000)
        os.kill(node.pid_of("board"), signal.SIGCONT)
        wait_for_all(1000)
        send_up_to(1000, 1008)
        wait_for_all(1008)
        report = node.stop().expect(1).report
    assert {loss["kind"] for loss in report["losses"]} == {"kernel_drops", "paused_frames"}


def test_a_board_that_falls_silent_is_told_of_and_the_run_stays_good(tmp_path):
    live = LiveBoard()
    with Node(tmp_path, chain(live.config, DISCARD) | {"control": {"socket": "control"}}) as node:
        node.wait_for(lambda status: status["state"] == "running")
        send(live, frame(0))
        node.wait_for_log("board: the board is silent")
        status = node.status()
        assert "silent" in status["events"][-1]["text"] and status["devices"]["board"]["trouble"] is None
        assert "board: the board has been silent for" in weir(
            "ctl", "status", "--socket", "control", cwd=tmp_path, expect=0).stdout
        report = node.stop().expect(0).report
    assert (report["quality"], report["losses"]) == ("good", [])


def test_a_node_that_has_not_run_is_good_and_has_an_empty_pool(tmp_path):
    config = chain(LiveBoard().config, DISCARD) | {"control": {"socket": "control"}}
    with Node(tmp_path, config, "--idle") as node:
        status = node.wait_for(lambda status: status["state"] == "idle")
        assert (status["quality"], status["losses"]) == ("good", [])
        assert node.metrics().total("weir_pool_slots", state="used") == 0
        pool = status["devices"]["board"]["pool"]
        assert pool["free_slots"] == pool["slots"] > 0
