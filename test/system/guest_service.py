"""weir@.service under systemd, which is process 1 of a namespace here. test_service.py runs this in a guest.

The guest's root is a throw-away copy, so this installs into it as docs/start/install.md says.
"""

import os
import subprocess
from pathlib import Path

import pytest

from conformance import FRAMED, make_frames
from nodes import board, stored
from support import wait_until, weir, write_config
from usb_rig import Fx3Rig
from xdma_rig import SHARED_FOLDER, XdmaRig

WEIR = "/usr/local/bin/weir"
UNITS = Path("/run/units")
LOG = Path("/run/weir.log")
# An emulated CPU on a loaded host may be this slow.
PATIENCE = 240


class Host:
    def __init__(self, pid):
        self._enter = ["--target", pid, "--pid", "--mount"]

    def run(self, *command, expect=0):
        return weir(*self._enter, *command, program="nsenter", expect=expect, timeout=PATIENCE)

    def systemctl(self, *arguments, expect=0):
        return self.run("systemctl", *arguments, expect=expect)

    def show(self, name):
        lines = self.systemctl("show", f"weir@{name}", "-p", "ActiveState,Result,MainPID,NRestarts,"
                               "ExecMainStatus,WatchdogTimestampMonotonic").stdout.splitlines()
        return dict(line.split("=", 1) for line in lines)

    def shows(self, name, **properties):
        return self.show(name).items() >= properties.items()

    def ctl(self, name, *arguments, groups="weir", expect=0):
        """As a user who is neither root nor weir."""
        return self.run("setpriv", "--reuid=nobody", "--regid=nogroup", f"--groups={groups}", WEIR, "ctl",
                        *arguments, "--node", name, expect=expect)

    def wait_for_frames(self, name, count=1):
        wait_until(lambda: stored(self.ctl(name, "status", "--json").json()) >= count, PATIENCE)

    def report(self, name, run, folder="data"):
        """Read as a member of the group."""
        file = f"/var/lib/weir/{name}/{folder}/run-{run:06}/report.json"
        report = self.run("setpriv", "--reuid=nobody", "--regid=weir", "--clear-groups", "cat", file).json()
        assert report["balanced"] and report["complete"]
        return report


def configure(name, source=None, folder="data", **recorder):
    devices = {"board": {"pool": {"size": "4 MiB"}, **(source or board("50 Hz"))},
               "disk": {"type": "recorder", "directory": Path("/var/lib/weir", name, folder), **recorder}}
    write_config("/etc/weir", {"devices": devices, "links": [{"from": "board", "to": "disk"}],
                               "control": {"socket": "overruled"},
                               "supervision": {"heartbeat": "5 min", "drain": "5 min"}}, f"{name}.yaml")


@pytest.fixture(scope="module")
def host():
    subprocess.run(["cp", "-r", SHARED_FOLDER / "installed/usr/local", "/usr"], check=True)
    subprocess.run(["systemd-sysusers", "weir.conf"], check=True)
    # Debian's own units would take a minute to start.
    (UNITS / "weir@.service.d").mkdir(parents=True)
    for target in ("sysinit", "basic", "default"):
        (UNITS / f"{target}.target").write_text("[Unit]\nDescription=empty\n")
    (UNITS / "weir@.service.d/test.conf").write_text(
        f"[Service]\nStandardOutput=append:{LOG}\nTimeoutStartSec={PATIENCE}\nRestartSec=0\n")
    environment = {**os.environ, "container": "other",
                   "SYSTEMD_UNIT_PATH": f"{UNITS}:/usr/local/lib/systemd/system"}
    with subprocess.Popen(["unshare", "--pid", "--kill-child", "--mount-proc", "/lib/systemd/systemd",
                           "--system", "--unit=default.target"], env=environment) as parent:
        try:
            wait_until(Path("/run/systemd/private").exists, PATIENCE)
            yield Host(Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().strip())
        finally:
            parent.kill()


@pytest.fixture(autouse=True)
def log():
    LOG.write_text("")
    yield
    print(LOG.read_text())


def test_it_starts_idle_reloads_restarts_and_stops_cleanly(host):
    configure("lab")
    host.systemctl("start", "weir@lab")
    first = host.show("lab")
    process = host.run("cat", *(f"/proc/{first['MainPID']}/{file}" for file in ("status", "limits"))).stdout
    process = " ".join(process.split())
    assert f"Uid: {host.run('id', '-u', 'weir').stdout.strip()} " in process
    assert "CapBnd: 0000000000000000" in process and "Max locked memory unlimited" in process
    assert host.ctl("lab", "status", "--json").json()["state"] == "idle"
    assert host.ctl("lab", "start", groups="nogroup", expect=None).status != 0

    Path("/etc/weir/lab.yaml").write_text("devices: 7")
    host.systemctl("reload", "weir@lab", expect=1)
    configure("lab", folder="reloaded")
    host.systemctl("reload", "weir@lab")
    host.ctl("lab", "start")
    host.wait_for_frames("lab")
    fed = host.show("lab")["WatchdogTimestampMonotonic"]
    wait_until(lambda: host.show("lab")["WatchdogTimestampMonotonic"] != fed, PATIENCE)
    assert host.show("lab")["MainPID"] == first["MainPID"]

    host.systemctl("restart", "weir@lab")
    assert stored(host.report("lab", 1, "reloaded")) > 0
    assert host.show("lab")["MainPID"] not in ("0", first["MainPID"])
    host.systemctl("stop", "weir@lab")
    assert host.shows("lab", ActiveState="inactive", Result="success")


def test_a_bad_file_fails_the_start_and_is_not_tried_again(host):
    Path("/etc/weir").mkdir(exist_ok=True)
    Path("/etc/weir/bad.yaml").write_text("devices: 7")
    host.systemctl("start", "weir@bad", expect=1)
    assert host.shows("bad", ActiveState="failed", ExecMainStatus="2", NRestarts="0")
    assert "/etc/weir/bad.yaml:1:" in LOG.read_text()


def take_data(host, name):
    (UNITS / f"weir@{name}.service.d").mkdir()
    (UNITS / f"weir@{name}.service.d/take-data.conf").symlink_to("/usr/local/share/weir/take-data.conf")
    host.systemctl("daemon-reload")
    host.systemctl("start", f"weir@{name}")


def test_a_killed_node_comes_back_and_takes_data_again(host):
    configure("auto")
    take_data(host, "auto")
    host.wait_for_frames("auto")
    host.systemctl("kill", "--kill-whom=main", "--signal=KILL", "weir@auto")
    wait_until(lambda: host.shows("auto", ActiveState="active", NRestarts="1"), PATIENCE)
    host.wait_for_frames("auto")
    host.systemctl("stop", "weir@auto")
    assert stored(host.report("auto", 2)) > 0
    # The devices had drained and closed their file before systemd went on.
    assert [path.suffix for path in Path("/var/lib/weir/auto/data/run-000001").glob("*.weir*")] == [".weir"]


def test_a_stop_lets_a_running_on_close_command_finish(host):
    state = Path("/var/lib/weir/closing")
    wait = f"touch {state}/began; until [ -e {state}/go ]; do sleep 0.1; done"
    configure("closing", board(frames=5), on_close=["sh", "-c", wait])
    take_data(host, "closing")
    wait_until((state / "began").exists, PATIENCE)
    host.systemctl("stop", "--no-block", "weir@closing")
    wait_until(lambda: "stopping" in LOG.read_text(), PATIENCE)
    (state / "go").touch()
    wait_until(lambda: host.shows("closing", ActiveState="inactive", Result="success"), PATIENCE)
    assert host.report("closing", 1)["errors"] == []


@pytest.mark.parametrize("rig_type", [Fx3Rig, XdmaRig])
def test_the_udev_rules_and_the_sandbox_let_it_read_a_board(host, tmp_path, rig_type):
    rig = rig_type(tmp_path)
    name = rig.driver["type"]
    # udevadm applies the rules to one device as the daemon would.
    device = rig.sysfs if name == "usb" else next(Path("/sys/class/vfio").iterdir())
    subprocess.run(["udevadm", "test", "--action=add", device], check=True, capture_output=True)
    configure(name, {"type": "readout", "driver": rig.driver, "format": FRAMED})
    take_data(host, name)
    frames = make_frames(range(10), 4096)
    for frame in frames:
        rig.transmit(frame)
    host.wait_for_frames(name, len(frames))
    host.systemctl("stop", f"weir@{name}")
    rig.close()
    assert stored(host.report(name, 1)) == len(frames)
