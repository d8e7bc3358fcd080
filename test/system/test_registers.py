"""Registers: the buses through `weir reg`, the checks, and the sequences and polls of a node."""

import os
import shutil
import signal
import socket
import struct
import subprocess

import pytest

from register_boards import IpbusBoard, RbcpBoard
from support import ROOT, Node, run_node, wait_until, weir, write_config

CONTROL, STATUS, TEMPERATURE, ERRORS, COMMAND = 0x10, 0x11, 0x20, 0x30, 0x40
MEMORY = {CONTROL: 0x02, STATUS: 1, TEMPERATURE: 0x01, TEMPERATURE + 1: 0x2C, ERRORS: 7, COMMAND: 0}
MAP = {
    "control": {"address": CONTROL, "fields": {"run": 0, "mode": "4..7"}},
    "status": {"address": STATUS, "access": "read", "fields": {"ready": 0}},
    "errors": {"address": ERRORS, "side_effects": True},
    "command": {"address": COMMAND, "access": "write", "reset": 0x80, "fields": {"go": 0, "gain": "3:2"}},
}
RUN = {"on_start": [{"write": "control.run", "value": 1}], "on_stop": [{"write": "control.run", "value": 0}]}
RAN = [(CONTROL, 0x03), (CONTROL, 0x02)]
QUIET = {"type": "udp", "listen": "127.0.0.1:0"}
# For tests that lose packets on purpose: long enough that a loaded host loses no others.
SHORT = "300 ms"


def config(bus, driver=QUIET, **registers):
    board = {"type": "readout", "driver": driver, "registers": {"bus": bus, "map": MAP, **registers}}
    return {"devices": {"board": board, "sink": {"type": "discard"}},
            "links": [{"from": "board", "to": "sink"}]}


def reg(folder, node, *words, expect=0):
    return weir("reg", write_config(folder, node), *words, expect=expect)


def wait_for_board(node, predicate):
    return node.wait_for(lambda status: predicate(status["devices"]["board"]))["devices"]["board"]


def wait_for_setups(node, count):
    return wait_for_board(node, lambda board: board.get("register_setups") == count)


@pytest.fixture
def rbcp():
    with RbcpBoard(MEMORY) as board:
        yield board


@pytest.fixture
def ipbus():
    with IpbusBoard(MEMORY) as board:
        yield board


@pytest.fixture(params=["rbcp", "ipbus"])
def board(request):
    return request.getfixturevalue(request.param)


def test_a_field_write_keeps_the_other_bits(tmp_path, board):
    reg(tmp_path, config(board.bus()), "write", "control.mode", "0xA", "control.run=1")
    assert board.writes == [(CONTROL, 0xA2), (CONTROL, 0xA3)]
    values = reg(tmp_path, config(board.bus()), "read", "control", "control.mode", "17", "--json").json()
    assert values == {"control": 0xA3, "control.mode": 10, "0x11": 1}


def test_dump_skips_unsafe_reads_and_goes_on_after_a_bus_error(tmp_path, board):
    node = config(board.bus(), map={"absent": 0x99, **MAP})
    dump = reg(tmp_path, node, "dump", "--json", expect=1).json()
    assert "bus error" in dump["absent"]["error"]
    assert dump["control"] == {"address": CONTROL, "value": 2, "fields": {"run": 0, "mode": 0}}
    assert dump["errors"]["value"] is dump["command"]["value"] is None
    assert board.log == [("read", CONTROL), ("read", STATUS)]
    assert "status.ready = 1" in reg(tmp_path, config(board.bus()), "dump").stdout


def test_a_refused_write_names_the_address(tmp_path, board):
    result = reg(tmp_path, config(board.bus()), "write", "0x99", "1", expect=1)
    assert "cannot write 1 to 0x99: the board reports a bus error" in result.stderr


def test_a_silent_board_is_named(tmp_path, board):
    board.silent = True
    result = reg(tmp_path, config(board.bus(timeout="10 ms")), "read", "control", expect=1)
    assert f"no answer from {board.bus()['address']} within 10 ms" in result.stderr


@pytest.mark.parametrize("order, value", [("big", 0x012C), ("little", 0x2C01)])
def test_rbcp_orders_the_bytes_of_a_wide_register(tmp_path, rbcp, order, value):
    node = config(rbcp.bus(byte_order=order))
    assert reg(tmp_path, node, "read", "0x20", "--size", 2, "--json").json() == {"0x20": value}
    reg(tmp_path, node, "write", "0x20", value, "--size", 2)
    assert rbcp.writes == [(TEMPERATURE, 0x012C)]


@pytest.mark.parametrize("fate", ["lost", "unanswered", "late"])
def test_rbcp_repeats_a_safe_read_and_takes_no_stale_answer(tmp_path, rbcp, fate):
    rbcp.fates = [fate, lambda: rbcp.memory.update({CONTROL: 9})]
    assert reg(tmp_path, config(rbcp.bus(timeout=SHORT)), "read", "control").stdout == "control = 9\n"


@pytest.mark.parametrize("words", [("write", "control", 1), ("read", "errors"), ("read", "0x10")])
def test_rbcp_repeats_nothing_that_may_have_side_effects(tmp_path, rbcp, words):
    rbcp.fates = ["unanswered"]
    assert "no answer" in reg(tmp_path, config(rbcp.bus(timeout=SHORT)), *words, expect=1).stderr
    assert len(rbcp.log) == 1


def test_rbcp_ids_wrap(tmp_path, rbcp):
    reg(tmp_path, config(rbcp.bus()), "read", *["control"] * 300)
    assert len(rbcp.log) == 300


# The packets go: status, request, and after a loss status again, then the request or a resend.
@pytest.mark.parametrize("fates", [["lost"], [None, "lost"], [None, "unanswered"], [None, "late"],
                                   ["late", "unanswered"], [None, "unanswered", "lost", None, "unanswered"]])
def test_ipbus_runs_each_write_once_whatever_is_lost(tmp_path, ipbus, fates):
    ipbus.next_id = 0xFFFF
    ipbus.fates = list(fates)
    reg(tmp_path, config(ipbus.bus(timeout=SHORT, retries=5)), "write", "command=0xDEADBEEF", "command=2")
    assert ipbus.writes == [(COMMAND, 0xDEADBEEF), (COMMAND, 2)]
    assert ipbus.next_id == 2


def test_ipbus_does_not_take_another_clients_reply_for_its_own(tmp_path, ipbus):
    def other_client():
        ipbus.answer(struct.pack("<3I", 0x200000F0 | ipbus.next_id << 8, 0x2000010F, STATUS))

    ipbus.fates = [None, other_client]
    reg(tmp_path, config(ipbus.bus(timeout=SHORT)), "write", "command", 5)
    assert ipbus.log == [("read", STATUS), ("write", COMMAND, 5)]


def test_a_file_serves_as_a_bar(tmp_path):
    bar = tmp_path / "resource0"
    bar.write_bytes(b"\xff" * 0x3000)
    (tmp_path / "my map.yaml").write_text("a: {address: 4, fields: {f: 15 downto 8}}\n"
                                          "b: {address: 0x2000, size: 8}\nc: {address: 10, size: 2}\n")
    node = config({"type": "bar", "path": "resource0"}, map="my map.yaml")
    reg(tmp_path, node, "write", "a.f=0x12", "b=0xFEDCBA9876543211", "c=0")
    assert bar.read_bytes()[:16].hex() == "ffffffff" "ff12ffff" "ffff0000" "ffffffff"
    assert bar.read_bytes()[0x2000:0x2008] == struct.pack("<Q", 0xFEDCBA9876543211)
    assert reg(tmp_path, node, "read", "b", "--json").json() == {"b": 0xFEDCBA9876543211}
    assert "ends at 0x3000" in reg(tmp_path, node, "read", "0x3000", expect=1).stderr
    assert "multiple of its size" in reg(tmp_path, node, "read", "2", expect=2).stderr
    bar.unlink()
    weir("check", write_config(tmp_path, node), expect=0)
    assert f"on_start failed: cannot open the BAR {bar}" in run_node(tmp_path, node, expect=1).stderr


@pytest.mark.parametrize("command, status", [(0x0006, 0), (0xFFFF, 1), (0x0000, 1)])
def test_all_ones_in_a_bar_are_a_value_only_while_the_card_answers(tmp_path, command, status):
    (tmp_path / "resource0").write_bytes(b"\xff" * 0x1000)
    (tmp_path / "config").write_bytes(struct.pack("<HHH", 0x10EE, 0x7024, command))
    node = config({"type": "bar", "path": "resource0"}, map={"status": {"address": 4, "fields": {"up": 0}}},
                  on_start=[{"expect": "status.up", "value": 1}])
    for words in (["start"], ["write", "status=0"]):
        assert ("does not answer" in reg(tmp_path, node, *words, expect=status).stderr) == bool(status)


@pytest.mark.parametrize("keys, message", [
    ({"on_start": [{"write": "contrl.run", "value": 1}]}, "did you mean 'control'?"),
    ({"on_stop": [{"write": "control.mod", "value": 1}]}, "did you mean 'mode'?"),
    ({"on_start": [{"write": "control.mode", "value": 16}]}, "has 4 bits and holds at most 0xf (15)"),
    ({"on_start": [{"expect": "control", "value": 256}]}, "has 8 bits"),
    ({"on_start": [{"write": "status", "value": 1}]}, "cannot be written"),
    ({"on_start": [{"write": "control"}]}, "step 1 of on_start needs the key 'value'"),
    ({"on_start": [{"write": "control", "wait": "1 s"}]}, "just one of"),
    ({"on_start": [{"write": "control", "value": 1, "timeout": "1 s"}]}, "'timeout' does not go with"),
    ({"poll": {"registers": ["command"]}}, "cannot be read"),
    ({"map": {"a": {"address": 0, "fields": {"f": "4..8"}}}}, "has bits 0..7"),
    ({"map": {"a": {"address": 0, "fields": {"f": "x"}}}}, "expected a bit"),
    ({"map": {"a": {"adress": 0}}}, "did you mean 'address'?"),
    ({"map": {"a.b": 0}}, "register name 'a.b'"),
    ({"map": {"a": 1 << 32}}, "32 bits"),
    ({"map": "absent.yaml"}, "absent.yaml"),
    ({"map": {"a": {"address": 0, "access": "write", "fields": {"f": 0}}},
      "on_start": [{"write": "a.f", "value": 1}]}, "give it 'reset'"),
    ({"bus": {"type": "rbpc"}}, "did you mean 'rbcp'?"),
    ({"bus": {"type": "bar", "bar": 0}}, "needs a 'vfio' driver"),
    ({"bus": {"type": "usb", "read_request": 1, "write_request": 2}}, "needs a 'usb' driver"),
])
def test_check_refuses_with_the_place(tmp_path, rbcp, keys, message):
    path = write_config(tmp_path, config(**{"bus": rbcp.bus(), **keys}))
    error = weir("check", path, expect=2).stderr
    assert error.startswith(f"{path}:") and error.split(":")[1].isdigit() and message in error


@pytest.mark.parametrize("words, message", [
    (["raed"], "did you mean 'read'?"),
    (["write", "control"], "needs a value"),
    (["write", "control", 1, "control.run", 2], "does not fit"),
    (["write", "command.go", 1], "write all of it"),
    (["dump", "--device", "bord"], "did you mean 'board'?"),
])
def test_bad_usage_touches_nothing(tmp_path, rbcp, words, message):
    assert message in reg(tmp_path, config(rbcp.bus()), *words, expect=2).stderr
    assert not rbcp.log


def test_reg_runs_the_sequences(tmp_path, rbcp):
    for action in ("start", "stop"):
        reg(tmp_path, config(rbcp.bus(), **RUN), action)
    assert rbcp.writes == RAN


def test_check_and_replay_touch_no_register(tmp_path, rbcp):
    node = config(rbcp.bus(), **RUN, poll={"registers": "status"})
    weir("check", write_config(tmp_path, node), expect=0)
    (tmp_path / "raw").write_bytes(bytes(1000))
    node["devices"]["board"]["format"] = {"byte_order": "big", "header": 0, "length": 100}
    report = run_node(tmp_path, node, "--replay", "raw", expect=0).report
    assert report["devices"]["sink"]["frames_in"] == 10 and not rbcp.log


@pytest.mark.parametrize("limit", [None, 3])
def test_the_example_board_sends_from_on_start_until_on_stop(tmp_path, rbcp, limit):
    example = shutil.copy(ROOT / "examples" / "registers.yaml", tmp_path)
    flags = ["--set", f"devices.board.registers.bus.address={rbcp.bus()['address']}",
             "--set", "devices.board.driver.listen=127.0.0.1:0", "--set", "monitoring.listen=127.0.0.1:0"]
    with Node(tmp_path, example, *flags, *(["--frames", limit] if limit else [])) as node:
        def send(_):
            # Five frames when the run bit is set, and five from its buffer when that is cleared.
            port = int(node.wait_for_log(r"listening on UDP \S+:(\d+)")[1])
            for _ in range(5 if len(rbcp.writes) > 1 else 0):
                rbcp.socket.sendto(bytes(64), ("127.0.0.1", port))

        rbcp.on_write = send
        if not limit:
            wait_for_board(node, lambda board: board["frames_in"] == 5)
        report = (node.wait() if limit else node.stop()).expect(0).report
    assert report["devices"]["disk"]["frames_out"] == (limit or 10)
    assert rbcp.writes == [(CONTROL, 0x32), (CONTROL, 0x33), (CONTROL, 0x32)]


def test_both_sequences_run_for_a_stream_that_ends_at_once(tmp_path, board):
    driver = {"type": "sim", "generate": {"frames": 1}}
    run_node(tmp_path, config(board.bus(), driver, **RUN), expect=0)
    assert board.writes == RAN


def test_a_failed_on_start_ends_the_whole_run_at_once(tmp_path, rbcp):
    steps = [*RUN["on_start"], {"expect": "control.mode", "value": 5, "timeout": "20 ms"}]
    node = config(rbcp.bus(), on_start=steps, on_stop=RUN["on_stop"])
    node["devices"]["other"] = {"type": "readout", "driver": QUIET}
    node["links"].append({"from": "other", "to": "sink"})
    report = run_node(tmp_path, node, expect=1).report
    assert report["failures"] == ["board: step 2 of on_start failed: expected 5 in 'control.mode' at 0x10, "
                                  "but found 0 after 20 ms"]
    assert report["devices"]["board"]["restarts"] == 0 and rbcp.writes == RAN


def test_a_failed_on_stop_fails_the_run(tmp_path, rbcp):
    node = config(rbcp.bus(), on_stop=[{"write": 0x99, "value": 0}])
    with Node(tmp_path, node) as running:
        wait_for_setups(running, 1)
        assert "step 1 of on_stop" in running.stop().expect(1).report["failures"][0]


def test_a_slow_bus_holds_up_neither_data_nor_the_heartbeat(tmp_path, rbcp):
    rbcp.fates = ["lost"]
    driver = {"type": "sim", "generate": {"size": 64}, "rate": "1 kHz"}
    node = {**config(rbcp.bus(timeout="2500 ms"), driver, **RUN), "supervision": {"heartbeat": "2 s"}}
    with Node(tmp_path, node) as running:
        assert wait_for_board(running, lambda board: board["frames_in"] > 20)["register_setups"] == 0
        assert wait_for_setups(running, 1)["restarts"] == 0


def test_a_stop_breaks_off_on_start(tmp_path, rbcp):
    steps = [*RUN["on_start"], {"wait": "1 h"}, {"write": "command", "value": 1}]
    with Node(tmp_path, config(rbcp.bus(), on_start=steps, on_stop=RUN["on_stop"])) as node:
        wait_until(lambda: rbcp.writes)
        node.stop().expect(0)
    assert rbcp.writes == RAN


def test_a_board_that_returns_is_set_up_again_until_that_works(tmp_path, rbcp):
    steps = [{"expect": "status.ready", "value": 1}, *RUN["on_start"]]
    with socket.create_server(("127.0.0.1", 0)) as server:
        driver = {"type": "tcp", "connect": "%s:%d" % server.getsockname()}
        with Node(tmp_path, config(rbcp.bus(), driver, on_start=steps)) as node:
            wait_for_setups(node, 1)
            rbcp.memory.update({STATUS: 0, CONTROL: 0})
            server.accept()[0].close()
            away = wait_for_board(node, lambda board: "step 1 of on_start" in (board.get("trouble") or ""))
            assert away["registers_ready"] == 0
            rbcp.memory[STATUS] = 1
            wait_for_board(node, lambda board: board["register_setups"] == 2 and not board.get("trouble"))
            node.stop().expect(0)
    assert rbcp.writes == [(CONTROL, 3), (CONTROL, 1)]


@pytest.mark.parametrize("on_restart, setups", [("on_start", 2), ("skip", 1)])
def test_a_successor_knows_a_write_only_register(tmp_path, rbcp, on_restart, setups):
    node = config(rbcp.bus(), on_restart=on_restart, on_stop=[{"write": "command.go", "value": 0}],
                  on_start=[{"write": "command.gain", "value": 3}, {"write": "command.go", "value": 1}],
                  poll={"every": "10 ms", "registers": "status"})
    with Node(tmp_path, node) as running:
        os.kill(wait_for_setups(running, 1)["pid"], signal.SIGKILL)
        polls = wait_for_board(running, lambda board: board["restarts"] == 1)["register_polls"]
        wait_for_board(running, lambda board: board["register_polls"] > polls)
        running.stop().expect(0)
    assert rbcp.writes == [(COMMAND, 0x8C), (COMMAND, 0x8D)] * setups + [(COMMAND, 0x8C)]
    assert ("read", COMMAND) not in rbcp.log


def test_polled_values_are_gauges_and_failed_polls_are_counted(tmp_path, board):
    poll = {"every": "10 ms", "registers": ["control", "control.mode", "late"]}
    with Node(tmp_path, config(board.bus(), map={**MAP, "late": 0x99}, poll=poll)) as node:
        status = wait_for_board(node, lambda board: board.get("register_polls") and board.get("trouble"))
        assert status["registers"] == {"control": 2, "control.mode": 0} and "'late'" in status["trouble"]
        board.memory.update({CONTROL: 0x52, 0x99: 8})
        wanted = {"control": 0x52, "control.mode": 5, "late": 8}
        wait_for_board(node, lambda board: board["registers"] == wanted and not board.get("trouble"))
        metrics = node.metrics()
    assert metrics.total("weir_register_value", device="board", register="control.mode") == 5
    assert metrics.total("weir_readout_register_poll_failures_total") > 0
    subprocess.run(["promtool", "check", "metrics"], input=metrics.text, text=True, check=True)
