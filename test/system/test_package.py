"""The Debian packages, `cmake --install` and the Ansible role, in a clean Debian that has no source tree."""

import json
import os
import re
import shutil
import subprocess

import pytest
import yaml

from conformance import FRAMED, make_frames
from debian_root import DebianRoot
from nodes import pcap, stored
from support import BIN_DIR, ROOT, weir

pytestmark = pytest.mark.unsanitized

PACKAGE = ROOT / "deploy/package.sh"
EXTRAS = ["python3-weir", "weir-dev", "weir-dpdk", "weir-hdf5", "weir-kafka"]
FRAMES = make_frames(range(200), 1400)
UDP = {"type": "udp", "listen": "127.0.0.1:6006"}


def node(driver=UDP, **sink):
    return {"monitoring": {"listen": "off"},
            "devices": {"board": {"type": "readout", "driver": driver, "format": FRAMED},
                        "disk": sink or {"type": "recorder", "directory": "data"}},
            "links": [{"from": "board", "to": "disk"}]}


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    subprocess.run([PACKAGE, "--from", BIN_DIR.parent, "--output", folder], check=True)
    return {file.name.partition("_")[0]: file for file in folder.iterdir()}


@pytest.fixture(scope="module")
def root(tmp_path_factory, packages):
    if os.geteuid() != 0:
        pytest.skip("debootstrap needs root")
    made = DebianRoot(tmp_path_factory.mktemp("root"))
    try:
        made.bootstrap()
        made.run("useradd", "--create-home", "--user-group", "shift")
        made.run("mkdir", "/packages")
        for file in packages.values():
            made.write(f"/packages/{file.name}", file.read_bytes())
        made.write("/srv/beam.pcap", pcap(FRAMES))
        yield made
    finally:
        made.close()


@pytest.fixture
def install(root, packages):
    return lambda *names: root.run("apt-get", "install", "-y",
                                   *(f"/packages/{packages[name].name}" if name in packages else name
                                     for name in names))


class Shift:
    """A user who is not root, in a new folder."""

    def __init__(self, root, program="weir"):
        self.root, self.program = root, program
        self.folder = root.run("mktemp", "-d", "-p", "/home/shift", user="shift").stdout.strip()
        self.files = root.files / self.folder[1:]

    def run(self, *command, expect=0):
        return self.root.run(*command, user="shift", folder=self.folder, expect=expect)

    def weir(self, *arguments, config=None, expect=0):
        if config:
            self.root.write(f"{self.folder}/node.yaml", json.dumps(config))
        return self.run(self.program, *arguments, expect=expect)

    def record(self, config, *arguments):
        self.weir("run", "node.yaml", "--report", "report.json", *arguments, config=config)
        report = json.loads((self.files / "report.json").read_text())
        assert report["balanced"] and stored(report) == len(FRAMES)
        self.weir("export", "data", "--to", "raw", "-o", "out.raw")
        assert (self.files / "out.raw").read_bytes() == b"".join(FRAMES)
        assert (self.files / "data").stat().st_uid != 0

    def replay(self):
        self.record(node(), "--replay", "/srv/beam.pcap", "--output", "data")

    def export_hdf5(self):
        self.weir("export", "data", "--to", "hdf5", "-o", "out.h5")
        assert (self.files / "out.h5").read_bytes().startswith(b"\x89HDF")


def test_lintian_finds_neither_errors_nor_warnings(packages):
    assert sorted(packages) == sorted(["weir", *EXTRAS])
    weir("--allow-root", "--fail-on", "error,warning", *packages.values(), program="lintian", timeout=400,
         expect=0)


def test_a_folder_without_a_build_is_refused(tmp_path):
    assert f"{tmp_path} has no bin/weir" in weir("--from", tmp_path, program=PACKAGE, expect=2).stderr


def test_the_package_weir_alone_records_a_capture(root, install):
    install("weir")
    Shift(root).replay()
    assert root.run("id", "-gn", "weir").stdout == "weir\n"
    assert "ExecStart=/usr/bin/weir " in root.run("cat", "/usr/lib/systemd/system/weir@.service").stdout
    assert not re.search("librte|libhdf5|librdkafka|python", root.run("dpkg-query", "-W", "-f${Depends}",
                                                                      "weir").stdout)


def test_each_further_package_brings_all_that_it_needs(root, install):
    install("weir", *EXTRAS, "?name(^librte-net-pcap[0-9]+$)")
    shift = Shift(root)
    shift.record(node({"type": "dpdk", "eal": ["--vdev=net_pcap0,rx_pcap=/srv/beam.pcap"]}))
    shift.export_hdf5()
    count = "import weir; print(sum(1 for _ in weir.open('data').stream()))"
    assert int(shift.run("python3", "-c", count).stdout) == len(FRAMES)
    # Only librdkafka knows its properties.
    kafka = node(type="kafka", brokers="127.0.0.1:9092", topic="frames", properties={"lingre.ms": 1})
    assert "No such configuration property" in shift.weir("check", "node.yaml", config=kafka, expect=2).stderr
    listed = root.run("dpkg-query", "-L", "weir-dev").stdout
    assert "/usr/include/weir/plugin.h\n" in listed and "/cmake/weir/weirConfig.cmake\n" in listed


def test_cmake_installs_all_that_a_host_without_the_trees_needs(root, install):
    # For their libraries.
    install("weir", "weir-hdf5")
    root.run("dpkg", "--purge", "weir", *EXTRAS)
    subprocess.run(["cmake", "--install", BIN_DIR.parent, "--prefix", "/opt/weir"], check=True, umask=0o022,
                   env={**os.environ, "DESTDIR": root.files}, stdout=subprocess.DEVNULL)
    root.run("test", "!", "-e", ROOT, "-a", "!", "-e", BIN_DIR, "-a", "!", "-e", "/usr/bin/weir")
    shift = Shift(root, "/opt/weir/bin/weir")
    shift.replay()
    shift.export_hdf5()
    shift.weir("check", "/opt/weir/share/doc/weir/examples/simulated.yaml")

    prefix = root.files / "opt/weir"
    assert "ExecStart=/opt/weir/bin/weir " in (prefix / "lib/systemd/system/weir@.service").read_text()
    assert "properties" in json.loads((prefix / "share/weir/weir.schema.json").read_text())
    for pattern in ("lib/weir/dpdk.so", "lib/weir/kafka.so", "lib/udev/rules.d/*", "lib/sysctl.d/*",
                    "share/man/man1/weir.1", "share/*/*completions*/weir*",
                    "share/doc/weir/docs/start/install.md",
                    "share/doc/weir/deploy/monitoring/*.y*ml"):
        assert any(file.stat().st_size for file in prefix.glob(pattern)), pattern


def test_the_role_sets_a_host_up_and_then_changes_nothing(root, install):
    install("ansible-core", "systemd")
    root.run("dpkg", "--purge", "weir", *EXTRAS)
    shutil.copytree(ROOT / "deploy/ansible", root.files / "srv/ansible")
    root.write("/srv/lab2.yaml", "# {{ as it is }}\n" + json.dumps(node()))
    nodes = {"lab1": {"config": node(type="recorder", directory="/data/lab 1"), "take_data": True,
                      "folders": ["/data/lab 1"]},
             "lab2": {"file": "/srv/lab2.yaml"}}

    def play(expect=0):
        """Returns the output and the number of changes."""
        host = {"ansible_connection": "local", "ansible_become": False, "ansible_pipelining": True,
                "weir_package_folder": "/packages", "weir_extra_packages": ["weir-hdf5"],
                "weir_operators": ["shift"], "weir_huge_pages": 64, "weir_nodes": nodes}
        root.write("/srv/hosts.json", json.dumps({"weir": {"hosts": {"localhost": host}}}))
        output = root.run("ansible-playbook", "-i", "/srv/hosts.json", "/srv/ansible/site.yml",
                          expect=expect).stdout
        return output, int(re.findall(r"changed=(\d+)", output)[-1])

    def enabled(name):
        return root.run("systemctl", "is-enabled", f"weir@{name}", expect=None).stdout == "enabled\n"

    assert play()[1] > 0
    output, changes = play()
    assert changes == 0, output

    etc = root.files / "etc"
    good = root.run("cat", "/etc/weir/lab1.yaml", user="shift").stdout
    assert yaml.safe_load(good) == nodes["lab1"]["config"]
    assert (etc / "weir/lab2.yaml").read_text().startswith("# {{ as it is }}")
    assert enabled("lab1") and enabled("lab2")
    root.run("test", "-w", "/data/lab 1", "-a", "-e", "/usr/lib/weir/hdf5.so", user="weir")
    unit = root.run("env", "SYSTEMD_LOG_LEVEL=debug", "systemd-analyze", "verify", "--man=no",
                    "--recursive-errors=no", "weir@lab1.service").stdout
    assert "ReadWritePaths: /data/lab 1" in unit and "/usr/bin/weir ctl start --node lab1" in unit

    nodes = {"lab2": {"state": "absent"}, "lab3": {"config": node(type="recorder", directroy="/data")}}
    assert "did you mean 'directory'" in play(expect=2)[0]
    assert not enabled("lab2") and not enabled("lab3")
    assert {file.name: file.read_text() for file in (etc / "weir").iterdir()} == {"lab1.yaml": good}
