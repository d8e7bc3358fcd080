"""`weir doctor` in mount and network namespaces of its own. PCIe, USB and NUMA are a made-up /sys.

Only fixes whose effect stays inside those namespaces are carried out.
"""

import json
import os
import shlex
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import BIN_DIR, TIMEOUT, WEIR, Result, weir, write_config

NOBODY = "setpriv --reuid=nobody --regid=nogroup --clear-groups"
SIM = {"type": "sim", "generate": {}}
CARD = "0000:03:00.0"
VFIO = {"type": "vfio", "address": "03:00.0"}
AWKWARD = "it's $(a) b"


def node(driver=SIM, disk=None, **board):
    sink = {"type": "recorder", "directory": disk} if disk else {"type": "discard"}
    return {"devices": {"board": {"type": "readout", "driver": driver, **board}, "disk": sink},
            "links": [{"from": "board", "to": "disk"}]}


class Verdict:
    def __init__(self, result):
        assert result.status in (0, 1) and result.stderr == "", result
        self.findings = result.json()["findings"]
        self.problems = [finding["check"] for finding in self.findings if finding["level"] == "problem"]
        assert (result.status, result.json()["problems"]) == (bool(self.problems), len(self.problems))

    def one(self, check, level):
        found = [each for each in self.findings if (each["check"], each["level"]) == (check, level)]
        assert len(found) == 1, self.findings
        assert level == "ok" or found[0]["fix"] or found[0]["look"]
        return found[0]


class Sandbox:
    """Its home is a tmpfs that every user can enter, with the program and no modules."""

    def __init__(self, pid, home):
        self.pid, self.home = pid, home
        self.sh(f"mount -t tmpfs -o mode=755 none {home}; cd {home}; mkdir bin; touch bin/weir\n"
                f"mount --bind {shlex.quote(str(WEIR))} bin/weir; ip link set lo up")

    def sh(self, script, check=True):
        script = f'umask 022; cd {self.home}; PATH=$PWD/bin:$PATH:/usr/sbin; sudo() {{ "$@"; }}\n{script}'
        done = subprocess.run(["nsenter", "-t", str(self.pid), "-m", "-n", "bash", "-ec", script],
                              capture_output=True, text=True, timeout=TIMEOUT)
        return Result(done.returncode, done.stdout, done.stderr).expect(0 if check else None)

    def write(self, files):
        """A value that starts with -> makes a symbolic link."""
        for path, text in files.items():
            inside = Path(f"/proc/{self.pid}/root{self.home / path}")
            self.sh(f"mkdir -p {Path(path).parent}; rm -f {path}")
            if text.startswith("->"):
                inside.symlink_to(text[2:])
            else:
                inside.write_text(text + "\n")
                inside.chmod(0o644)

    def add_modules(self):
        self.sh(f"mkdir lib; mount --bind {shlex.quote(str(BIN_DIR.parent / 'lib'))} lib")

    def make_up_hardware(self):
        self.sh("mount -t tmpfs -o mode=755 none /sys; mount -t tmpfs -o mode=755 none /dev")

    def weir(self, command, config, flags="", launcher=""):
        self.write({"node.yaml": json.dumps({"monitoring": "off", **config})})
        return self.sh(f"{launcher} weir {command} node.yaml {flags}", check=False)

    def doctor(self, config, flags="", launcher=""):
        return Verdict(self.weir("doctor", config, "--json " + flags, launcher))

    def mend(self, config, check, level="problem", launcher=""):
        """Finds one fault, runs its fix, and finds it gone."""
        finding = self.doctor(config, launcher=launcher).one(check, level)
        self.sh(finding["fix"])
        assert {each["level"] for each in self.doctor(config, launcher=launcher).findings
                if each["check"] == check} == {"ok"}
        return finding


@pytest.fixture
def box():
    if os.geteuid() != 0:
        pytest.skip("needs root, for namespaces and another user")
    holder = ["unshare", "-m", "-n", "sh", "-c", "echo; exec cat"]
    with tempfile.TemporaryDirectory(dir="/tmp") as home, \
            subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield Sandbox(process.pid, Path(home))


@pytest.mark.quick
def test_a_sound_host_passes_and_is_left_as_it_was(tmp_path):
    path = write_config(tmp_path, node(disk="data/new"))
    before = tmp_path.stat().st_mtime_ns
    text = weir("doctor", path, expect=0).stdout
    assert "disk_speed" in text and "test: 0 problems" in text
    assert list(tmp_path.iterdir()) == [path] and tmp_path.stat().st_mtime_ns == before
    assert "disk_speed" not in weir("doctor", path, "--no-speed", expect=0).stdout


@pytest.mark.parametrize("flags, message", [(["--rate", "10 kHz"], "expected a byte rate"),
                                            (["--set", "devices.board.pol=1"], "did you mean 'pool'")])
def test_bad_usage_is_not_a_finding(tmp_path, flags, message):
    assert message in weir("doctor", write_config(tmp_path, node()), *flags, expect=2).stderr


def test_taken_ports_are_found(tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as udp, socket.create_server(("127.0.0.1", 0)) as tcp:
        udp.bind(("127.0.0.1", 0))
        taken = f"127.0.0.1:{tcp.getsockname()[1]}"
        config = node({"type": "udp", "listen": f"127.0.0.1:{udp.getsockname()[1]}", "buffer": "4 KiB"})
        config["devices"]["view"] = {"type": "tap", "address": f"tcp://{taken}"}
        config["links"] += [{"from": "board", "to": "view"}, {"from": "board", "to": f"@tcp://{taken}"}]
        verdict = Verdict(weir("doctor", write_config(tmp_path, config, listen=taken), "--json"))
        assert verdict.problems == ["port"] * 4
        assert sum("is taken" in finding["text"] for finding in verdict.findings) == 4


@pytest.mark.parametrize("first, second, problems", [
    ({"listen": "6006"}, {"listen": "127.0.0.1:6006"}, ["port"]),
    ({"listen": "127.0.0.2:6006"}, {"listen": "127.0.0.1:6006"}, []),
    ({"listen": "239.1.2.3:6006"}, {"listen": "239.1.2.3:6006"}, []),
    ({"listen": "6007"}, {"listen": "10.9.9.9:6006"}, ["port"]),
    ({"listen": "6007"}, {"listen": "6006", "interface": "absent0"}, ["interface"]),
])
def test_two_readouts_are_held_against_each_other_and_the_host(box, first, second, problems):
    config = node({"type": "udp", **first})
    config["devices"]["other"] = {"type": "readout", "driver": {"type": "udp", **second}}
    config["links"].append({"from": "other", "to": "disk"})
    assert box.doctor(config).problems == problems


def test_a_low_port_needs_privilege(box):
    box.sh("echo 1024 > /proc/sys/net/ipv4/ip_unprivileged_port_start")
    box.mend(node({"type": "udp", "listen": "127.0.0.1:600"}), "port", launcher=NOBODY)


def test_the_cap_on_socket_buffers_binds_only_other_users(box):
    wanted = int(Path("/proc/sys/net/core/rmem_max").read_text()) + 4096
    config = node({"type": "udp", "listen": "127.0.0.1:6006", "buffer": wanted})
    finding = box.doctor(config, launcher=NOBODY).one("socket_buffer", "problem")
    assert finding["fix"] == f"sudo sysctl -w net.core.rmem_max={wanted}"
    assert box.doctor(config).problems == []


def test_an_interface_must_be_up_and_take_the_frames(box):
    box.sh("ip link add near type veth peer name far; ip address add 10.9.0.1/24 dev near")
    driver = {"type": "udp", "listen": "10.9.0.1:6006"}
    box.sh(box.doctor(node(driver)).one("interface", "problem")["fix"])
    assert "no carrier" in box.doctor(node(driver)).one("interface", "warning")["text"]
    box.doctor(node(driver, format="srs")).one("mtu", "warning")
    box.doctor(node(driver, format={"preset": "jungfrau", "length": 1472})).one("mtu", "ok")
    anywhere = {**driver, "listen": 6006}
    box.doctor(node(anywhere, format={"preset": "jungfrau", "length": 1473})).one("mtu", "problem")
    assert "needs 8268" in box.mend(node(driver, format="jungfrau"), "mtu")["text"]


def test_a_tcp_board_needs_a_route_and_is_not_contacted(box, tmp_path):
    assert box.doctor(node({"type": "tcp", "connect": "10.9.9.9"})).problems == ["route"]
    with socket.create_server(("127.0.0.1", 0)) as board:
        config = node({"type": "tcp", "connect": f"127.0.0.1:{board.getsockname()[1]}"})
        weir("doctor", write_config(tmp_path, config), expect=0)
        board.setblocking(False)
        with pytest.raises(BlockingIOError):
            board.accept()


def test_the_fixes_for_a_fifo_and_a_directory_work_whatever_their_names(box):
    config = node({"type": "chardev", "path": AWKWARD})
    box.sh("umask 077; " + box.doctor(config).one("board", "problem")["fix"])
    box.mend(config, "access", launcher=NOBODY)

    config = node(disk=f"new/{AWKWARD}")
    box.weir("run", config, "--frames 10", NOBODY).expect(1)
    box.mend(config, "access", launcher=NOBODY)
    box.weir("run", config, "--frames 10", NOBODY).expect(0)
    assert box.sh("stat -c %U . new").stdout.split() == ["root", "root"]


def test_a_group_that_has_access_is_the_fix(box):
    box.sh("mkfifo -m 640 board; chgrp daemon board")
    finding = box.doctor(node({"type": "chardev", "path": "board"}), launcher=NOBODY).one("access", "problem")
    assert finding["fix"].startswith("sudo usermod -aG daemon nobody")


def test_space_is_held_against_the_run(box):
    box.sh("mkdir a b; mount -t tmpfs -o size=8M none a; mount -t tmpfs -o size=8M none b")
    assert box.doctor(node(disk="a"), "--frames 5000").problems == []
    assert box.doctor(node(disk="a"), "--frames 10000").problems == ["disk_space"]
    box.weir("run", node(disk="a/x"), "--frames 5000").expect(0)
    assert box.doctor(node(disk="a"), "--frames 5000").problems == ["disk_space"]
    box.sh("fallocate -l 2500K a/x/more")
    assert box.doctor(node(disk="a")).problems == ["disk_space"]
    box.sh("rm -r a/x")
    assert box.doctor(node(disk=["a", "b"]), "--frames 10000").problems == []
    assert box.doctor(node(disk=["a/1", "a/2"]), "--frames 10000").problems == ["disk_space"]
    assert box.doctor(node({**SIM, "rate": "1 kHz"}, "a"), "--duration 10s").problems == ["disk_space"]
    assert box.doctor(node(disk="a"), "--rate 1kB/s --duration 3h").problems == ["disk_space"]

    shared = node(disk="a")
    shared["devices"]["copy"] = {"type": "recorder", "directory": "a/copy"}
    shared["links"].append({"from": "board", "to": "copy"})
    assert box.doctor(shared, "--frames 5000").one("disk_space", "problem")["device"] == "copy"


def test_one_directory_that_works_is_enough(box):
    box.sh("mkdir a b; touch file; mount -t tmpfs -o ro none a")
    assert "not a directory" in box.doctor(node(disk="file/x")).one("access", "problem")["text"]
    assert box.doctor(node(disk="/proc/data")).problems == ["access"]
    box.doctor(node(disk=["a", "b"]), "--no-speed").one("access", "warning")
    assert "read-only" in box.mend(node(disk="a"), "access")["text"]


def test_a_rate_that_no_disk_takes_is_a_problem(box):
    box.sh("mkdir a; mount -t tmpfs -o size=8M none a")
    assert box.doctor(node(disk="a"), "--rate 1000TB/s").problems == ["disk_speed"]


def test_on_close_needs_its_program_and_module(box):
    config = node(disk="data")
    box.write({"copy.sh": "#!/bin/sh"})
    config["devices"]["disk"]["on_close"] = ["./copy.sh"]
    box.mend(config, "on_close")
    for command, problems in [(["true"], []), (["absent-program"], ["on_close"]),
                              (["weir", "export", "--to", "hdf5", "-o", "out/"], ["module"])]:
        config["devices"]["disk"]["on_close"] = command
        assert box.doctor(config, "--no-speed").problems == problems


@pytest.mark.parametrize("driver", [VFIO, {"type": "dpdk", "nic": CARD}])
def test_a_card_is_followed_from_absent_to_ready(box, driver):
    box.make_up_hardware()
    box.add_modules()
    card, config = f"/sys/bus/pci/devices/{CARD}", node(driver)
    assert "no PCI device" in box.doctor(config).one("board", "problem")["text"]
    box.write({f"{card}/driver": "->xdma"})
    assert box.doctor(config).problems == ["iommu"]
    box.write({f"{card}/iommu_group": "->7"})
    assert f"echo {CARD} > {card}/driver/unbind" in box.doctor(config).one("board", "problem")["fix"]
    box.write({f"{card}/driver": "->vfio-pci", "/dev/vfio/7": ""})
    assert box.doctor(config).one("access", "problem")["fix"] == "sudo modprobe vfio-pci"
    box.sh("install -m 666 /dev/vfio/7 /dev/vfio/vfio")
    assert box.doctor(config).problems == []
    box.mend(config, "access", launcher=NOBODY)
    box.write({"/sys/kernel/iommu_groups/7/devices/0000:03:00.1/driver": "->snd_hda_intel"})
    assert "snd_hda_intel" in box.doctor(config).one("iommu", "problem")["text"]


def test_locked_memory_must_cover_the_pool(box):
    config = node(VFIO, pool={"size": "1 MiB"})
    box.doctor(config, launcher=f"prlimit --memlock={1 << 20} {NOBODY}").one("memlock", "problem")
    box.doctor(config, launcher=f"prlimit --memlock=0:{6 << 20} {NOBODY}").one("memlock", "ok")
    box.doctor(config, launcher="prlimit --memlock=0").one("memlock", "ok")


def test_dpdk_needs_its_module_its_mtu_and_the_huge_pages_that_it_was_told_to_use(box):
    box.make_up_hardware()
    driver = {"type": "dpdk", "eal": ["--vdev=net_af_packet0,iface=lo"]}
    assert box.doctor(node(driver)).problems == ["module"]
    box.add_modules()
    verdict = box.doctor(node(driver, format="jungfrau"))
    verdict.one("module", "ok")
    verdict.one("huge_pages", "warning")
    assert verdict.one("mtu", "problem")["fix"] == "weir run node.yaml --set devices.board.driver.mtu=9000"

    driver["eal"].append("--in-memory")
    wanted = int(box.doctor(node(driver)).one("huge_pages", "problem")["fix"].split("=")[1])
    wanted -= int(Path("/proc/sys/vm/nr_hugepages").read_text())
    for pages, problems in [(wanted - 1, ["huge_pages"]), (wanted, [])]:
        box.write({"/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages": str(pages)})
        assert box.doctor(node(driver)).problems == problems


def test_a_usb_board_must_be_there_and_open_to_the_user(box):
    box.make_up_hardware()
    driver = {"type": "usb", "chip": "ft601"}
    assert box.doctor(node(driver)).problems == ["board"]
    facts = {"idVendor": "0403", "idProduct": "601f", "busnum": "2", "devnum": "5", "speed": "480"}
    box.write({f"/sys/bus/usb/devices/2-1/{name}": text for name, text in facts.items()})
    box.write({"/dev/bus/usb/002/005": "", "/sys/module/usbcore/parameters/usbfs_memory_mb": "16"})
    assert "USB 3" in box.doctor(node(driver)).one("board", "warning")["text"]
    box.mend(node(driver), "access", launcher=NOBODY)
    box.mend(node({**driver, "transfers": 64}), "usb_memory")


def test_a_readout_belongs_on_the_numa_node_of_its_card(box):
    box.make_up_hardware()
    box.write({"/sys/devices/system/node/online": "0-1", "/sys/devices/system/node/node1/cpulist": "4-7,12",
               f"/sys/bus/pci/devices/{CARD}/numa_node": "1"})
    for board in [{}, {"numa": 0, "cpus": 5}, {"numa": 1, "cpus": "3-4"}]:
        fix = box.doctor(node(VFIO, **board), "--set 'name=a b'").one("numa", "warning")["fix"]
        assert fix.startswith("weir run node.yaml --set 'name=a b' --set devices.board.")
        Verdict(box.sh(fix.replace(" run ", " doctor --json "), check=False)).one("numa", "ok")
