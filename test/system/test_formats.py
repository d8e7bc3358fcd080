"""The presets, on real files and on files made here, and `weir formats`."""

import csv
import json
import random
import struct

import jsonschema
import pytest
import yaml

from analysis import weir as reader
from support import SAMPLES, run_node, weir

TABLES = SAMPLES / "tables.json"
ENTRIES = {entry["file"]: entry for entry in json.loads(TABLES.read_text())} if TABLES.exists() else {}
FRAMES = {"caen/one_channel_WD1.dat": 10002, "caen/three_channels_WD2.bin": 82, "drs4/test.dat": 1000,
          "km3net/clb.dqd": 3, "merlin/Single_9_Frame_CounterDepth_12_Rows_256.mib": 9,
          "velodyne/vlp-16-test-90deg-1-50-frames.pcap": 1902}


def inspect(folder, data, description):
    (folder / "data.bin").write_bytes(data)
    return weir("inspect", folder / "data.bin", "--format", description, "--json").json()


def rows(folder, description):
    """The table `hits` of the file that inspect() has written."""
    table = weir("export", folder / "data.bin", "--format", description, "--to", "csv", "--table", "hits",
                 "-o", "-", expect=0).stdout
    return list(csv.DictReader(table.splitlines()))


def total(found, count):
    return sum(source[count] for source in found["sources"])


@pytest.mark.quick
def test_each_listed_preset_prints_as_a_file_that_weir_and_editors_accept(tmp_path):
    validator = jsonschema.Draft7Validator(weir("schema").json())
    lines = dict(line.split(maxsplit=1) for line in weir("formats", expect=0).stdout.splitlines())
    assert {"srs", "compass", "vlp16"} < set(lines)
    formats = {}
    for name, summary in lines.items():
        text = weir("formats", name, expect=0).stdout
        assert text.startswith(f"# {summary}\n")
        formats[name] = json.loads(json.dumps(yaml.safe_load(text.replace("#length:", "length:"))))
    board = {"type": "readout", "driver": {"type": "sim", "generate": {"frames": 1}}}
    node = {"formats": formats, "devices": {"board": board, "bin": {"type": "discard"}},
            "links": [{"from": "board", "to": "bin"}]}
    validator.validate(node)
    (tmp_path / "node.yaml").write_text(json.dumps(node))
    weir("check", tmp_path / "node.yaml", expect=0)
    formats["srs"]["layout"][0]["do"].append({"skpi": 1})
    assert not validator.is_valid(node)
    assert "did you mean 'compass'" in weir("formats", "compas", expect=2).stderr


@pytest.mark.parametrize("name", FRAMES)
def test_a_sample_has_its_frames_and_no_loss(samples, tmp_path, name):
    (tmp_path / "mine.yaml").write_text(weir("formats", ENTRIES[name]["format"], expect=0).stdout)
    found = weir("inspect", SAMPLES / name, "--format", tmp_path / "mine.yaml", "--json", expect=0).json()
    assert (found["frames"], found["quality"], found["warnings"]) == (FRAMES[name], "good", [])
    assert [total(found, count) for count in ("missing", "repeated", "reordered", "resets")] == [0] * 4


def compass_hit(flags, rng):
    samples = rng.randrange(40)
    parts = [struct.pack("<H", 900), struct.pack("<d", 1.5), struct.pack("<H", 80)]
    return (struct.pack("<HHQ", 0, rng.randrange(4), rng.getrandbits(50))
            + b"".join(part for bit, part in enumerate(parts) if flags >> bit & 1) + struct.pack("<I", 0x4000)
            + (struct.pack("<BI", 1, samples) + rng.randbytes(2 * samples) if flags & 8 else b""))


@pytest.mark.parametrize("flags", [0, 5, 10, 15])
def test_a_compass_files_header_tells_what_its_hits_hold(tmp_path, flags):
    rng = random.Random(flags)
    hits = b"".join(compass_hit(flags, rng) for _ in range(300))
    found = inspect(tmp_path, struct.pack("<H", 0xCAE0 | flags) + hits, "compass")
    assert (found["frames"], found["bytes"], found["quality"]) == (300, len(hits), "good")
    cells = {(row["energy"], row["energy_short"], row["flags"]) for row in rows(tmp_path, "compass")}
    assert cells == {("900" if flags & 1 else "", "80" if flags & 4 else "", "16384")}
    found = inspect(tmp_path, hits, "compass")
    assert (found["frames"], found["skipped_bytes"]) == (0, len(hits))
    assert "stream_header" in found["warnings"][0]


def sis3316_event(bits, rng):
    raw, averaged = rng.randrange(30), rng.randrange(3)
    blocks = sum(words for bit, words in enumerate([7, 2, 3, 2]) if bits >> bit & 1)
    counts = [0xA << 28 | raw, 0xE << 28 | averaged] if averaged else [0xE << 28 | raw]
    words = [5 << 4 | bits, rng.getrandbits(28), *[77] * blocks, *counts, *[0x20002001] * (raw + averaged)]
    return struct.pack(f"<{len(words)}I", *words)


@pytest.mark.parametrize("header", [b"", b"LArI" + struct.pack("<4HI", 0, 0, 2, 88, 2) + bytes(176)],
                         ids=["live", "file"])
def test_sis3316_events_are_found_again_after_damage(tmp_path, header):
    rng = random.Random(1)
    events = [sis3316_event(index % 16, rng) for index in range(200)]
    found = inspect(tmp_path, header + b"".join(events), "sis3316")
    assert (found["frames"], found["quality"]) == (200, "good")
    for index, row in enumerate(rows(tmp_path, "sis3316")):
        assert (row["peak"], row["max_energy"]) == ("77" if index & 1 else "", "77" if index & 8 else "")
        assert {*row["samples"].split(), *row["averaged"].split()} <= {"8192", "8193"}
    found = inspect(tmp_path, header + b"".join([*events[:96], bytes(400), *events[96:]]), "sis3316")
    assert found["frames"] == 200 and found["skipped_bytes"] > 0


def vlp16_packets(numbers, mode, start):
    interval = 663.552 if mode == 0x39 else 1327.104
    return b"".join((b"\xff\xee" + bytes(98)) * 12
                    + struct.pack("<IBB", int(start + number * interval) % 3600_000_000, mode, 0x22)
                    for number in numbers)


@pytest.mark.parametrize("mode", [0x37, 0x39])
def test_a_lidars_clock_shows_lost_packets_across_the_hour(tmp_path, mode):
    start = 3600_000_000 - 100_000
    found = inspect(tmp_path, vlp16_packets(range(400), mode, start), "vlp16")
    assert (found["quality"], total(found, "missing"), total(found, "resets")) == ("good", 0, 0)
    numbers = [0, *range(2, 70), *range(160, 300), 301, *range(20301, 20400)]
    found = inspect(tmp_path, vlp16_packets(numbers, mode, start), "vlp16")
    assert (total(found, "missing"), total(found, "resets")) == (20400 - len(numbers), 0)


def test_km3nets_datagrams_show_a_loss_in_either_preset(tmp_path):
    datagrams = [b"TTDC" + struct.pack(">6I", 7, number, 100, 6250000 * part, 8080, 0) + bytes(6)
                 for part in range(5) for number in range(3 + part % 2)
                 if (part, number) not in ((1, 1), (3, 0))]
    dump = b"".join(struct.pack("<I", len(datagram)) + datagram for datagram in datagrams)
    for found in (inspect(tmp_path, dump, "km3net"),
                  inspect(tmp_path, b"".join(datagrams), "{preset: km3net_udp, length: 34}")):
        assert (found["frames"], total(found, "missing")) == (15, 2)
        assert found["sources"][0]["id"] == {"module": 8080}


def test_a_clock_that_a_frame_lacks_is_unknown_in_its_rows(tmp_path):
    description = """{byte_order: big, header: 1, length: {offset: 0, size: 1},
                      layout: [{row: [ticks: time]}],
                      time: {offset: 2, size: 2, rate: 1 MHz, when: {offset: 1, size: 1, equals: 9}}}"""
    inspect(tmp_path, bytes([4, 9, 1, 2, 1, 4, 8, 1, 2, 3, 9, 1, 4, 9, 0, 0]), description)
    assert [row["ticks"] for row in rows(tmp_path, description)] == ["258", "", "", "", "0"]


def test_python_reads_digits_a_fields_own_order_and_an_optional_counter(tmp_path):
    description = {
        "byte_order": "little", "header": 9, "length": {"offset": 0, "size": 4, "decimal": True},
        "fields": {"size": {"offset": 0, "size": 4, "decimal": True},
                   "wide": {"offset": 4, "size": 5, "byte_order": "big"}},
        "sequence": {"offset": 10, "size": 2, "when": {"offset": 9, "size": 1, "equals": 1}}}
    tails = [b"\1\7\0", b"", b"\0\x63\0", b"\1\x09\0", b"\1\x0a\0", b"\1"]
    (tmp_path / "data.bin").write_bytes(b"".join(b"%4d\1\0\0\0\2" % (9 + len(tail)) + tail for tail in tails))
    board = {"type": "readout", "driver": {"type": "sim", "replay": "data.bin"}, "format": description}
    devices = {"board": board, "disk": {"type": "recorder", "directory": "data"}}
    node = {"devices": devices, "links": [{"from": "board", "to": "disk"}]}
    report = run_node(tmp_path, node, expect=0).report
    assert total(report, "missing") == 1
    stream = reader.open(tmp_path / "data" / "run-000001").stream()
    counters = [7, None, None, 9, 10, None]
    assert stream.fields()["sequence"].tolist() == [frame.sequence for frame in stream] == counters
    for name, values in {"size": [9 + len(tail) for tail in tails], "wide": [2**32 + 2] * 6}.items():
        assert stream.fields()[name].tolist() == [frame.fields[name] for frame in stream] == values
