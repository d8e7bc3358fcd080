"""push and pull with `protocol: weir`, directly and through the `proxy` device.

A worker is a `weir channel pull` whose output is a pipe that holds less than one message. So it finishes
a message only when the test reads it, and its speed is the test's choice however loaded the host is.
"""

import contextlib
import fcntl
import os
import select
import shutil
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from peers import channel
from support import ROOT, TIMEOUT, WEIR, Node, wait_until, weir, write_config

LINE = 8192
# A worker that waits for the test sends no heartbeat. Where that must not matter, it has this long.
PATIENT = "1 min"
QUICK = "200 ms"


def lines(numbers):
    return b"".join(b"%0*d\n" % (LINE - 1, number) for number in numbers)


class Worker:
    def __init__(self, process):
        self.process = process
        self.numbers = []
        self._rest = b""

    def fileno(self):
        return self.process.stdout.fileno()

    def read(self):
        """Reads on, but not beyond the end of a message."""
        data = os.read(self.fileno(), LINE - len(self._rest))
        assert data, "the worker has ended"
        self._rest += data
        if len(self._rest) == LINE:
            self.numbers.append(int(self._rest.lstrip(b"0").strip() or 0))
            self._rest = b""

    def work(self, count):
        goal = len(self.numbers) + count
        while len(self.numbers) < goal:
            first_busy([self]).read()


def first_busy(workers):
    ready = select.select(workers, [], [], TIMEOUT)[0]
    assert ready, f"no message came; so far {[len(worker.numbers) for worker in workers]}"
    return ready[0]


def work_until(workers, numbers):
    """Returns the numbers that they have got, once `numbers` are among them."""
    while not set(numbers) <= set(got := [number for worker in workers for number in worker.numbers]):
        first_busy(workers).read()
    return sorted(got)


class Site:
    def __init__(self, folder, stack):
        self.folder = folder
        self._stack = stack

    def address(self, names):
        """`@` before a name binds it."""
        return ",".join(f"{'@' if name[0] == '@' else '>'}ipc://{self.folder}/{name.lstrip('@')}"
                        for name in names.split(","))

    def _start(self, kind, names, flags, keys, **options):
        settings = [f"--set={key}={value}" for key, value in {"protocol": "weir", **keys}.items()]
        process = subprocess.Popen([WEIR, "channel", kind, self.address(names), *flags, *settings], **options)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def worker(self, names, heartbeat=PATIENT, **keys):
        worker = Worker(self._start("pull", names, [], {"heartbeat": heartbeat, **keys},
                                    stdout=subprocess.PIPE))
        fcntl.fcntl(worker, fcntl.F_SETPIPE_SZ, 4096)
        return worker

    def push(self, names, count, peers=0, heartbeat=PATIENT, **keys):
        """Sends the numbers below `count`. Its thread `feeder` ends when it has read nearly all."""
        process = self._start("push", names, [f"--wait-for-peers={peers}"], {"heartbeat": heartbeat, **keys},
                              stdin=subprocess.PIPE)

        def feed():
            with contextlib.suppress(BrokenPipeError), process.stdin:
                process.stdin.write(lines(range(count)))

        process.feeder = threading.Thread(target=feed, daemon=True)
        process.feeder.start()
        return process

    def proxies(self, **devices):
        """Each device is the addresses of its front and its back."""
        config = {name: {"type": "proxy", "channels": {"front": {"address": self.address(front)},
                                                       "back": {"address": self.address(back)}}}
                  for name, (front, back) in devices.items()}
        node = self._stack.enter_context(Node(self.folder, {"devices": config}))
        node.wait_for(lambda status: status["state"] == "running")
        return node


@pytest.fixture
def site():
    # Short enough for the path of a socket.
    with tempfile.TemporaryDirectory(prefix="weir-") as name, contextlib.ExitStack() as stack:
        yield Site(Path(name), stack)


def one_and_four(site, count, **keys):
    node = site.proxies(small=("@a", "@one"), large=("@b", "@four"))
    workers = [site.worker(name, **keys) for name in ["one"] + 4 * ["four"]]
    return node, site.push("a,b", count, peers=5), workers


@pytest.mark.quick
def test_one_worker_behind_a_proxy_and_four_behind_another_get_a_fifth_each(site):
    node, push, workers = one_and_four(site, 1000)
    # Each has credit for all, so only the push's choice decides.
    push.feeder.join(TIMEOUT)
    assert work_until(workers, range(1000)) == list(range(1000))
    assert [len(worker.numbers) for worker in workers] == pytest.approx(5 * [200], abs=30)
    assert push.wait(TIMEOUT) == 0
    report = node.stop().expect(0).report
    for name, share in ("small", len(workers[0].numbers)), ("large", 1000 - len(workers[0].numbers)):
        assert channel(report, name, "front")["bytes_rx"] >= share * (LINE - 1)
        assert channel(report, name, "back")["bytes_tx"] >= share * (LINE - 1)


def test_under_saturation_a_worker_at_half_speed_gets_half_a_share(site):
    speeds, rounds, capacity = [2, 2, 2, 2, 1], 100, 2
    count = rounds * sum(speeds) + 5 * capacity
    _, push, workers = one_and_four(site, count, rcv_buf_size=capacity)
    for _ in range(rounds):
        for worker, speed in zip(workers, speeds):
            worker.work(speed)
    assert work_until(workers, range(count)) == list(range(count))
    assert [len(worker.numbers) for worker in workers] == pytest.approx([200, 200, 200, 200, 100], abs=10)
    assert push.wait(TIMEOUT) == 0


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_what_a_lost_worker_had_not_finished_goes_to_another(site, fate):
    site.proxies(hub=("@front", "@back"))
    victim = site.worker("back", QUICK)
    push = site.push("front", 50, heartbeat=QUICK)
    victim.work(10)
    first_busy([victim])
    victim.process.send_signal(fate)
    assert push.poll() is None
    heir = site.worker("back", QUICK)
    work_until([heir], range(10, 50))
    assert victim.numbers == list(range(10))


def test_a_killed_proxy_loses_nothing_and_repeats_nothing(site):
    node = site.proxies(hub=("@front", "@back"))
    worker = site.worker("back", QUICK, rcv_buf_size=20)
    push = site.push("front", 100, heartbeat=QUICK)
    worker.work(30)
    os.kill(node.pid_of("hub"), signal.SIGKILL)
    worker.work(70)
    assert worker.numbers == list(range(100))
    assert push.wait(TIMEOUT) == 0
    assert node.stop().report["devices"]["hub"]["restarts"] == 1


def test_a_worker_that_closes_hands_back_exactly_what_it_has_not_taken(site):
    push = site.push("@push", 20)
    settings = ["--set", "protocol=weir", "--set", f"heartbeat={PATIENT}"]
    outputs = [weir("channel", "pull", site.address("push"), "--count", count, *settings, expect=0).stdout
               for count in (7, 13)]
    assert outputs == [lines(range(7)).decode(), lines(range(7, 20)).decode()]
    assert push.wait(TIMEOUT) == 0


def test_a_failover_list_goes_on_to_the_next_address(site):
    workers = [site.worker(name, QUICK) for name in ("@first", "@second")]
    site.push("absent,first,second", 30, heartbeat=QUICK, failover="true")
    used = first_busy(workers)
    used.process.kill()
    workers.remove(used)
    assert set(work_until(workers, range(30))) == set(range(30))


@pytest.mark.parametrize("target, shares", [("c", [False, False, True]), ("farm", [True, True, False])])
def test_send_to_reaches_only_a_name_or_a_group(site, target, shares):
    site.proxies(hub=("@front", "@back"))
    workers = [site.worker("back", peer_name=name, group=group, rcv_buf_size=2)
               for name, group in (("a", "farm"), ("b", "farm"), ("c", "spare"))]
    site.push("front", 20, peers=3, send_to=target)
    wait_until(lambda: len(select.select(workers, [], [], 0)[0]) >= sum(shares), what="the first messages")
    assert work_until(workers, range(20)) == list(range(20))
    assert [bool(worker.numbers) for worker in workers] == shares


def test_the_example_runs_until_it_is_stopped(site):
    ports = [f"--set=devices.hub.channels.{name}.address=ipc://{site.folder}/{name}"
             for name in ("front", "back")]
    config = shutil.copy(ROOT / "examples" / "proxy.yaml", site.folder)
    with Node(site.folder, config, "--set=monitoring.listen=off", *ports) as node:
        site.push("front", 3)
        assert work_until([site.worker("back")], range(3)) == [0, 1, 2]
        assert "hub.front[0]" in node.stop().expect(0).stdout


@pytest.mark.parametrize("keys, cause", [
    ({}, "a proxy needs 'channels'"),
    ({"channels": {"front": {"address": "@ipc://x", "protocol": "plain"}}}, "protocol: weir"),
])
def test_a_proxy_that_could_carry_nothing_is_refused(tmp_path, keys, cause):
    config = write_config(tmp_path, {"devices": {"hub": {"type": "proxy", **keys}}})
    assert cause in weir("check", config, expect=2).stderr
