"""The node and the commands know drivers and device types only by what those say of themselves.

`weir-faulty` adds the driver `pigeon` with one line.
"""

import re

import pytest

from support import BIN_DIR, ROOT, weir, write_config

pytestmark = pytest.mark.quick

# Commands whose very subject is one driver or type.
SPECIAL_COMMANDS = ("cli/emit/", "cli/tap/", "cli/try.cpp")
# The devices that the node makes by itself.
NODES_OWN = {"readout", "discard"}
# Headers that belong to no single driver or type, and those of the gateways that the node adds for sockets.
COMMON_HEADERS = ("drivers/drivers.h", "drivers/host/", "drivers/registers/", "devices/device_types.h",
                  "devices/services/service.h", "devices/network/", "drivers/channel/")
# All that a device may include of the runtime and the links. None of it has a journal, a ticket or a key set.
DEVICE_INTERFACES = {"runtime/device.h", "runtime/source.h", "runtime/holding_stage.h", "runtime/sink.h",
                     "runtime/holding/frame_order.h", "runtime/per_format.h", "runtime/process_context.h",
                     "runtime/hit_counter.h", "transport/link/batch.h"}


def known(result):
    return set(re.search(r"known: (.*)\)", result.stderr)[1].split(", "))


def faulty(*arguments, expect=0):
    return weir(*arguments, program=BIN_DIR / "weir-faulty", expect=expect)


def test_the_node_and_the_commands_name_no_driver_or_device_type(tmp_path):
    drivers = known(weir("init", "--driver", "qqqqqqqq", expect=2))
    types = known(weir("check", write_config(tmp_path, {"devices": {"a": {"type": "qqqqqqqq"}}}), expect=2))
    assert "udp" in drivers and "recorder" in types
    names = "|".join((drivers | types) - NODES_OWN)
    naming = re.compile(rf'(type|driver)[^"]*(==|!=|,) "({names})"|"type", "({names})"'
                        rf'|\b({names})_(type|driver|description)\b')
    offences = []
    for folder in ["node", "cli", "readout", "monitoring"]:
        for path in [*(ROOT / folder).rglob("*.cpp"), *(ROOT / folder).rglob("*.h")]:
            name = str(path.relative_to(ROOT))
            for line in [] if name.startswith(SPECIAL_COMMANDS) else path.read_text().splitlines():
                header = re.match(r'#include "((drivers|devices)/.*)"', line)
                if naming.search(line) or (header and not header[1].startswith(COMMON_HEADERS)):
                    offences.append(f"{name}: {line.strip()}")
    assert offences == [], "make it a property of DeviceType or DriverDescription"


def test_no_device_includes_the_runtimes_recovery():
    offences = []
    for path in [*(ROOT / "devices").rglob("*.cpp"), *(ROOT / "devices").rglob("*.h")]:
        headers = set(re.findall(r'#include "((?:runtime|transport/link)/.*)"', path.read_text()))
        # A service has no frames, and so runs a loop of its own.
        own_loop = {"runtime/device_loop.h"} if path.parent.name == "services" else set()
        offences += [f"{path.relative_to(ROOT)}: {each}" for each in headers - DEVICE_INTERFACES - own_loop]
    assert offences == [], "ask the runtime for it through the device's host"


def test_a_new_driver_is_known_to_list_init_doctor_and_replay(tmp_path):
    assert faulty("list").stdout.endswith("\nLofts\n  Loft 7\n      driver: {type: pigeon, loft: 7}\n")

    path = tmp_path / "node.yaml"
    faulty("init", "--driver", "pigeon", "-o", path)
    assert "      # Where they land.\n      loft: 7\n" in path.read_text()

    findings = {each["check"]: each
                for each in faulty("doctor", path, "--no-speed", "--json", expect=1).json()["findings"]}
    assert findings["loft"]["fix"].endswith("--set devices.board.driver.loft=8")
    assert "memlock" in findings and "the run takes" in findings["disk_space"]["text"]

    (tmp_path / "input").write_bytes(b"some bytes")
    replayed = faulty("check", path, "--replay", tmp_path / "input", "--output", tmp_path, "--json").json()
    assert int(replayed["devices"]["board"]["driver"]["udp_port"]) == 7
