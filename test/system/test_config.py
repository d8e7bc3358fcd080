"""Configuration as users write it, seen through `weir check`."""

import json
import resource
import struct

import pytest
import yaml

from support import ROOT, run_node, weir, write_config

PLAIN = """\
name: lab1
formats:
  adc: {byte_order: big, header: 8, length: 1000, sequence: {offset: 4, size: 4}}
devices:
  board:
    type: readout
    driver: {type: sim, replay: données/run 1.raw}
    format: adc
    pool: {size: 16 MiB}
  disk:
    type: recorder
    directory: my data
links:
  - {from: board, to: disk}
"""
BOARD = {"type": "readout", "driver": {"type": "sim", "generate": {"frames": 10}}}
LIVE = {"type": "readout", "driver": {"type": "udp", "listen": "127.0.0.1:6006"}, "format": "sim"}


@pytest.fixture
def check(tmp_path):
    (tmp_path / "données").mkdir()
    (tmp_path / "données" / "run 1.raw").write_bytes(bytes(1000))

    def run(content, *arguments, expect=0, **options):
        path = tmp_path / "node.yaml"
        if isinstance(content, dict):
            write_config(tmp_path, content)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return weir("check", path, *arguments, expect=expect, **options)

    return run


def graph(links, **devices):
    types = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in devices.items()}
    return {"devices": {"board": BOARD, **types}, "links": links}


def link(source, target, **keys):
    return {"from": source, "to": target, **keys}


@pytest.mark.quick
def test_check_shows_topology_memory_and_the_branches_that_can_stall(check):
    links = [link("board", "hop"), link("hop", "end"), link("hop", "view", when_full="latest")]
    text = check(graph(links, hop="relay", end="discard", view="discard")).stdout
    assert "hop -> view  (push, queue 1024, latest, buffer 16 MiB)" in text
    assert "Memory needed: 84 MiB" in text
    assert text.split("stall a readout")[1].splitlines()[2:] == ["    board -> hop -> end"]


FORMS = {
    "crlf": PLAIN.replace("\n", "\r\n"),
    "bom": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "utf-32": PLAIN.encode("utf-32"),
    "no final newline": PLAIN.rstrip(),
    "comments": PLAIN.replace("\n", "  # it's: [a note\n"),
    "large comment": PLAIN + "# [[{, - a: 'b\n" * 200_000,
    "merge": "x-base: &base {type: recorder, directory: no}\n" + PLAIN.replace("type: recorder", "<<: *base"),
    "hex": PLAIN.replace("1000", "0x3E8"),
    "underscore": PLAIN.replace("1000", "1_000"),
    "exponent": PLAIN.replace("1000", "1e3"),
    "quoted number": PLAIN.replace("1000", '"1000"'),
    "unit": PLAIN.replace("16 MiB", "16mib"),
    "json": json.dumps(yaml.safe_load(PLAIN), indent="\t"),
    "json on one line": json.dumps(yaml.safe_load(PLAIN), separators=(",", ":")),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_gives_the_same_result(check, tmp_path, form):
    expected = check(PLAIN).stdout
    assert f"directory {tmp_path}/my data" in expected and "frames up to 1,000 bytes" in expected
    assert check(FORMS[form]).stdout == expected


@pytest.mark.parametrize("old, new, message", [
    ("directory", "directroy", ":12:5: unknown key 'directroy' in device 'disk' (did you mean 'directory'?)"),
    ("type: recorder", "tpye: recorder", ":11:5: unknown key 'tpye' in device 'disk' (did you mean 'type'?)"),
    ("type: recorder", "type: recoder", ":11:11: unknown type 'recoder' of device 'disk' (did you mean 'rec"),
    ("to: disk", "to: dsik", ":14:23: unknown device 'dsik' (did you mean 'disk'?)"),
    ("to: disk", "to: disk.out", "(did you mean 'disk.in'?)"),
    ("format: adc", "format: acd", ":8:13: unknown format 'acd' (did you mean 'adc'?)"),
    ("    format", "\tformat", ":8:1: a tab"),
    ("  disk:", "  board:", ":10:3: repeated key 'board'"),
    ("formats:", "formats:\n  unused: {header: 4, length: 8}", "byte_order"),
    ("formats:", "formats:\n  a: {preset: b}\n  b: a", "starts from itself"),
    ("lab1", "a/b", ":1:7: the node name 'a/b' holds a '/'"),
    ("  disk:", '  "a\\nb":', "control character"),
    ("16 MiB", "900 TiB", ":9:18: the pool of device 'board' is larger than the memory available"),
    ("size: 16 MiB", "slot: 512", "a frame of 1,000 bytes is larger than a slot"),
    ("format: adc", "cpus: 8000", "no CPU 8000"),
    ("length: 1000", "length: datagram", "byte stream"),
    ("name: lab1", "stop_after: {duration: 10}", "needs a unit"),
    ("name: lab1", "stop_after: {frames: 5, device: disk}", "'disk' is no readout"),
])
def test_a_mistake_is_refused_with_its_place_and_cause(check, old, new, message):
    result = check(PLAIN.replace(old, new), expect=2)
    assert message in result.stderr and "node.yaml:" in result.stderr and not result.stdout


@pytest.mark.parametrize("links, message", [
    ([link("board", "a"), link("a", "b"), link("b", "a"), link("b", "end")], "cycle: 'b' -> 'a' -> 'b'"),
    ([link("a", "a")], "cycle: 'a' -> 'a'"),
    ([link("a", "board")], "a readout has no input"),
    ([link("end", "a")], "a discard has no output"),
    ([link("board", "a"), link("a", "end"), link("b", "end")], "'b' has no input"),
    ([link("board", "a"), link("a", "end"), link("a", "b")], "'b' has no output"),
    ([], "'board' has no output"),
    ([link("board", "a"), link("board.out", "a")], "'board' is linked to 'a' twice"),
    ([link("board", ["a", "b"])], "needs a 'pattern'"),
    ([link("board", ["a", "b"], pattern="pair")], "exactly one device on each side"),
    ([link("board", "a", queue=0)], "at least 1"),
    ([link("board", "a"), link("a", "b"), link("b", "end", when_full="latest", buffer="2MiB")], "3072 KiB"),
])
def test_a_graph_that_cannot_run_is_refused(check, links, message):
    assert message in check(graph(links, a="relay", b="relay", end="discard"), expect=2).stderr


def test_the_limits_of_a_graph_are_named(check):
    ends = {f"end{i}": "discard" for i in range(256)}
    assert "256 devices" in check(graph([], **ends), expect=2).stderr
    del ends["end0"]
    assert "64 links" in check(graph([link("board", end) for end in ends], **ends), expect=2).stderr
    hops = {f"hop{i}": "relay" for i in range(33)}
    ends = {f"end{i}": "discard" for i in range(33)}
    links = [link(list(hops), list(ends), pattern="push")]
    assert "1024 pairs" in check(graph(links, **hops, **ends), expect=2).stderr


def test_a_device_is_checked_against_the_formats_above_it(check):
    config = graph([link("board", "pick"), link("pick", "end")], end="discard",
                   pick={"type": "filter", "keep": {"no_such_field": 1}})
    assert "no_such_field" in check(config, expect=2).stderr


def test_ordinary_words_serve_as_names(check):
    text = check(PLAIN.replace("lab1", "off").replace("board", "no").replace("disk", "salle 2.é")).stdout
    assert "node off " in text and "no -> salle 2.é" in text
    assert "node node " in check(PLAIN.replace("name: lab1", "")).stdout


def test_a_named_format_can_be_the_start_of_another(check):
    changed = PLAIN.replace("format: adc", "format: {preset: adc, length: 500, sequence: null}")
    found = check(changed, "--json").json()["devices"]["board"]["format"]
    assert (found["length"], found["header"], found.get("sequence")) == (500, 8, None)


def laughs(item, levels):
    lines = [f"l{i}: &l{i} [{', '.join([f'*l{i - 1}'] * 10)}]\n" for i in range(1, levels)]
    return f"l0: &l0 {item}\n" + "".join(lines)


LIMITS = {
    "size": (lambda: "# padding\n" * 420_000, "4 MiB"),
    "open brackets": (lambda: "[" * 4_000_000, "64 levels"),
    "nested lists": (lambda: "- " * 900_000, "64 levels"),
    "indentation": (lambda: "".join(" " * i + "a:\n" for i in range(2000)), "64 levels"),
    "aliases": (lambda: laughs("x", 10), "1,000,000 nodes"),
    "long aliases": (lambda: laughs("x" * 100_000, 6), "64 MiB"),
    "flow items": (lambda: "[" + "0," * 1_000_001 + "]", "1,000,000 nodes"),
    "block items": (lambda: "- 0\n" * 1_000_001, "1,000,000 nodes"),
}


@pytest.mark.unsanitized
@pytest.mark.parametrize("limit", LIMITS)
def test_a_limit_is_refused_by_name_within_a_second_of_cpu(check, limit):
    make, message = LIMITS[limit]
    result = check(make(), expect=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (1, 1)))
    assert message in result.stderr


def test_what_is_no_configuration_is_named(check, tmp_path):
    assert "is empty" in check("", expect=2).stderr
    assert "not YAML text" in check(b"\x7fELF\x02\x01", expect=2).stderr
    assert "is a directory" in weir("check", tmp_path, expect=2).stderr
    assert "no such file" in weir("check", tmp_path / "absent.yaml", expect=2).stderr


def test_flags_change_the_file(check, tmp_path):
    here = tmp_path / "données"
    found = check(PLAIN, "--json", "--set", "devices.disk.directory=out", "--set", "links.0.queue=4",
                  "--set", "links[0].when_full=latest", "--set", "devices.board.format.length=500",
                  "--set", "devices.more={type: discard}", "--set", "links.1={from: board, to: more}",
                  "--frames", "7", "--duration", "2s", "--fail-on", "missing,corrupt", cwd=here).json()
    assert found["devices"]["disk"]["directory"] == [f"{here}/out"]
    assert found["devices"]["board"]["driver"]["replay"] == [f"{here}/run 1.raw"]
    assert found["devices"]["board"]["format"]["length"] == 500
    assert (found["links"][0]["queue"], found["links"][0]["when_full"]) == ("4", "latest")
    assert found["links"][1]["to"] == ["more"]
    assert found["stop_after"] == {"frames": "7", "duration": "2s"}
    assert found["fail_on"] == ["missing", "corrupt"]


@pytest.mark.parametrize("arguments, message", [
    (["--set", "name"], "--set: expected KEY=VALUE"),
    (["--set", "links.5.queue=1"], "a list of 1"),
    (["--set", "name.first=a"], "single value"),
    (["--set", "devices.dsik.directory=a"], "unknown device 'dsik' (did you mean 'disk'?)"),
    (["--set", "devices.disk.directroy=a"], "--set devices.disk.directroy: unknown key"),
    (["--frames", "1,000"], "--frames: expected a whole number"),
    (["--fail-on", "mising"], "(did you mean 'missing'?)"),
    (["--replay", "absent.weir"], "no such file"),
    (["--replay", "baord=x"], "(did you mean 'board'?)"),
])
def test_a_bad_flag_is_named(check, arguments, message):
    assert message in check(PLAIN, *arguments, expect=2).stderr


def empty_capture(folder):
    (folder / "in.pcap").write_bytes(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1))
    return folder / "in.pcap"


def test_replay_leaves_nothing_live(check, tmp_path):
    capture = empty_capture(tmp_path)
    disks = {name: {"type": "recorder", "directory": directory, "on_close": ["archive"]}
             for name, directory in [("a", "/live/1"), ("b", ["/live/2", "/spare"]), ("c", "/live/1/")]}
    config = graph([link("board", list(disks), pattern="push")], board={**LIVE, "cpus": 8000}, **disks)
    assert "--output" in check(config, "--replay", capture, expect=2).stderr
    devices = check(config, "--replay", "in.pcap", "--output", "out", "--json",
                    "--set", "devices.board.driver.loops=2", cwd=tmp_path).json()["devices"]
    assert devices["board"]["driver"] == {
        "type": "sim", "replay": [str(capture)], "udp_port": "6006", "loops": "2", "rate": "max"}
    assert [devices[name]["directory"] for name in disks] == [[f"{tmp_path}/out/{name}"] for name in "aba"]
    assert not any("on_close" in device for device in devices.values())


def test_replay_of_a_capture_needs_to_know_whose_it_is(check, tmp_path):
    capture = empty_capture(tmp_path)
    config = graph([link(["board", "other"], "end")], board=LIVE, other=LIVE, end="discard")
    assert "DEVICE=PATH" in check(config, "--replay", capture, expect=2).stderr
    assert "no data for the readout 'other'" in check(config, "--replay", f"board={capture}").stderr
    check(config, "--replay", capture, "--set", "devices.other.driver.listen=127.0.0.1:6007")


def test_replay_gives_each_stream_to_the_readout_of_its_name(tmp_path):
    disk = {"type": "recorder", "directory": "data"}
    run_node(tmp_path, graph([link("board", "disk")], disk=disk), expect=0)
    config = graph([link(["other", "board"], "end")], board=LIVE, other=LIVE, end="discard")
    for argument, expected in [("data", [10, 0]), ("other=data", [0, 10])]:
        devices = run_node(tmp_path, config, "--replay", argument, expect=0).report["devices"]
        assert [devices[name]["frames_out"] for name in ("board", "other")] == expected
    config = graph([link(["a", "b"], "end")], a=LIVE, b=LIVE, end="discard")
    del config["devices"]["board"]
    assert "(known: board)" in run_node(tmp_path, config, "--replay", "data", expect=2).stderr


def test_the_reference_page_is_current():
    page = (ROOT / "docs" / "reference" / "keys.md").read_text()
    assert page == weir("keys", expect=0).stdout, "regenerate it: weir keys > docs/reference/keys.md"
