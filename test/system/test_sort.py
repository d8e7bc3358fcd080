"""The stages `sort` and `coincidence`, against a brute-force model and on real data."""

import bisect
import json
import os
import random
import signal
import socket
import struct
from fractions import Fraction

import numpy as np
import pytest

from plain_tables import read_table_frame, recorded_tables
from support import SAMPLES, Node, run_node, weir, write_config
from timed import DISK, LiveBoard, kill_in_turn, stage_when

TABLES = SAMPLES / "tables.json"
ENTRIES = {entry["file"]: entry for entry in json.loads(TABLES.read_text())} if TABLES.exists() else {}
PULSE = 63
HIT = struct.Struct("<QIB")
UNKNOWN = 2**64 - 1


def hit_format(row=(), **clock):
    return {"byte_order": "little", "header": 8, "length": {"offset": 0, "size": 4},
            "source": {"card": {"offset": 4, "size": 4}},
            "layout": [{"u64": "stamp"}, {"u32": "serial"}, {"u8": "channel"},
                       {"row": ["card", "serial", "channel", *row,
                                {"ticks": f"unknown if stamp == {UNKNOWN} else stamp"}]}],
            "clocks": {"hits": {"rate": "1 GHz", **clock}}}


def repeated(description):
    return {**description, "layout": [{"repeat": "to_end", "do": description["layout"]}]}


def packet(card, hits):
    """Each hit is (ticks, serial, channel)."""
    return struct.pack("<II", 8 + HIT.size * len(hits), card) + b"".join(HIT.pack(*hit) for hit in hits)


def packets(card, hits, dice, longest=200):
    at, cut = 0, []
    while at < len(hits):
        cut.append(packet(card, hits[at:(at := at + dice.randint(1, longest))]))
    return cut


def interleaved(dice, *boards):
    turns = [index for index, board in enumerate(boards) for _ in board]
    dice.shuffle(turns)
    sources = [iter(board) for board in boards]
    return [next(sources[turn]) for turn in turns]


def replayed(path, frames, rate="max", **format_keys):
    path.write_bytes(b"".join(frames))
    return {"type": "readout", "driver": {"type": "sim", "replay": path, "rate": rate},
            "format": repeated(hit_format(**format_keys))}


def chain(boards, sort=None, **later):
    """Each board has a `decode` of its own. They feed the sort `stage`, and the `later` stages follow."""
    devices = {"stage": {"type": "sort", **(sort or {})}, **later, "disk": DISK}
    links = [{"from": one, "to": other} for one, other in zip(devices, list(devices)[1:])]
    for name, board in boards.items():
        devices.update({name: board, f"{name}_hits": {"type": "decode"}})
        links += [{"from": name, "to": f"{name}_hits"}, {"from": f"{name}_hits", "to": "stage"}]
    return {"devices": devices, "links": links}


def rows(table, *names):
    return list(zip(*(table[name].tolist() for name in names)))


def shuffled_nearby(hits, dice, reach=30):
    return [hit for _, hit in sorted((index + dice.randrange(reach), hit) for index, hit in enumerate(hits))]


class TwoBoards:
    """Card 1 is 12.3 ms ahead of card 0 and 20 ppm fast. Each misses some sync pulses."""

    def __init__(self, count=8000):
        dice = random.Random(5)
        true = [[], []]
        time = 0
        for _ in range(count):
            time += dice.randrange(1, 12000)
            for card in dice.choice([[0], [1], [0, 1], [0, 1], [0, 1, 1]]):
                true[card].append((time + dice.randrange(130), dice.randrange(8)))
        pulses = range(500_000, time, 1_000_000)
        missed = [{7, 20}, {3, 20, 21, 30}]
        for card in 0, 1:
            true[card] += [(at, PULSE) for index, at in enumerate(pulses) if index not in missed[card]]
        clocks = [lambda at: at, lambda at: 12_345_678 + at + at // 50_000]
        self.hits = [shuffled_nearby([(clocks[card](at), serial, channel)
                                      for serial, (at, channel) in enumerate(sorted(true[card]))], dice)
                     for card in (0, 1)]
        self.knots = [(clocks[1](at), at) for index, at in enumerate(pulses)
                      if index not in missed[0] | missed[1]]

    def common(self, card, ticks):
        if card == 0:
            return ticks
        end = min(max(bisect.bisect_left(self.knots, (ticks,)), 1), len(self.knots) - 1)
        (own, common), (next_own, next_common) = self.knots[end - 1:end + 1]
        return common + (Fraction((ticks - own) * (next_common - common), next_own - own) * 2 + 1) // 2

    def events(self, window):
        """Each is a list of (time, card, serial)."""
        hits = sorted((self.common(card, ticks), card, row, serial)
                      for card in (0, 1) for row, (ticks, serial, _) in enumerate(self.hits[card]))
        groups = []
        for time, card, _, serial in hits:
            if not groups or time - groups[-1][0][0] > window:
                groups.append([])
            groups[-1].append((time, card, serial))
        return [group for group in groups if {card for _, card, _ in group} == {0, 1}]

    def check(self, folder, report):
        wanted, tables = self.events(100), recorded_tables(folder)
        assert rows(tables["hits"], "event", "time", "card", "serial") == [
            (number, *hit) for number, event in enumerate(wanted) for hit in event]
        assert rows(tables["events"], "event", "time", "duration", "hits") == [
            (number, event[0][0], event[-1][0] - event[0][0], len(event))
            for number, event in enumerate(wanted)]
        assert report["devices"]["events"]["cut"] == sum(map(len, self.hits)) - sum(map(len, wanted))
        assert report["balanced"]


TWO = TwoBoards()
SYNC = f"channel == {PULSE}"


@pytest.mark.quick
@pytest.mark.parametrize("longest, mixed", [(3, True), (2000, True), (200, False)])
def test_two_drifting_cards_give_the_models_events_however_they_are_cut(tmp_path, longest, mixed):
    dice = random.Random(longest)
    cards = [packets(card, TWO.hits[card], dice, longest) for card in (1, 0)]
    board = replayed(tmp_path / "in", interleaved(dice, *cards) if mixed else cards[0] + cards[1])
    clocks = [{"board": {"card": 1}, "follows": {"card": 0}, "sync": SYNC}]
    config = chain({"board": board}, {"clocks": clocks},
                   events={"type": "coincidence", "window": "100 ns", "require": [{"card": 0}, "card == 1"]})
    TWO.check(tmp_path, run_node(tmp_path, config, expect=0).report)


def test_kills_change_no_event_of_two_readouts(tmp_path):
    dice = random.Random(2)
    boards = {name: replayed(tmp_path / name, packets(card, TWO.hits[card], dice, 20), "150 Hz")
              for card, name in enumerate(["left", "right"])}
    config = chain(boards, {"clocks": {"board": "right", "follows": "left", "sync": SYNC},
                            "delay": "100 ms", "timeout": "1 s"},
                   events={"type": "coincidence", "window": "100 ns", "require": ["left", "right"]})
    with Node(tmp_path, config) as node:
        for name in "stage", "events", "stage", "events":
            sent = node.status()["devices"]["events"]["frames_out"]
            node.wait_for(lambda status: status["devices"]["events"]["frames_out"] > sent)
            kill_in_turn(node, [name], 0)
        TWO.check(tmp_path, node.wait().expect(0).report)


@pytest.mark.parametrize("name", [
    "srs/example.pcapng", "srs/example_pad.pcapng", "srs/example_xyu.pcapng", "ess/example_LET.pcapng",
    "tpx3/suann_socket_background_serval32.tpx3", "evt2/evt2.raw", "km3net/clb.dqd",
    "caen/one_channel_WD1.dat", "caen/three_channels_WD2.bin"])
def test_a_real_sample_is_sorted_whole(tmp_path, name):
    if name not in ENTRIES:
        pytest.skip(f"{TABLES} is absent")
    entry = ENTRIES[name]
    port = {"udp_port": entry["udp_port"]} if "udp_port" in entry else {}
    driver = {"type": "sim", "replay": SAMPLES / name, **port}
    config = chain({"board": {"type": "readout", "driver": driver, "format": entry["format"]}})
    config["deterministic"] = entry["format"] in ("ess", "tpx3")
    stage = run_node(tmp_path, config, expect=0).report["devices"]["stage"]
    assert (stage["late"], stage["strays"], stage["clock_restarts"]) == (0, 0, 0)
    tables = recorded_tables(tmp_path)
    hits, parts = tables["hits"], [tables[table] for table in ("hits", "untimed") if table in tables]
    assert (np.diff(hits["time"]) >= 0).all()
    assert sum(len(part["ticks"]) for part in parts) == entry["rows"]
    for column, total in entry["sums"].items():
        found = sum(sum(np.concatenate(part[column]).tolist() if isinstance(part[column], list)
                        else part[column].compressed().tolist()) for part in parts)
        assert found == (pytest.approx(total) if isinstance(total, float) else total)
    if entry["format"] == "ess":
        assert hits["time"].tolist() == [ticks * 10**9 // 88052500 for ticks in hits["ticks"].tolist()]


def test_readouts_with_other_columns_clocks_and_wraps_are_united(tmp_path):
    dice = random.Random(3)
    left = [(700 * n % 2**16, n, 1) for n in range(500)]
    left[100] = UNKNOWN, 100, 1
    right = [(5_600_001 * n, n, 2) for n in range(400)]
    boards = {"left": replayed(tmp_path / "l", packets(0, left, dice), rate="max", modulus=2**16,
                               row=[{"level": "-1 - serial"}, {"time": "serial"}]),
              "right": replayed(tmp_path / "r", packets(0, right, dice), row=[{"level": "f32(serial)"}])}
    boards["left"]["format"]["clocks"]["hits"]["rate"] = "125 MHz"
    boards["right"]["format"]["clocks"]["hits"]["rate"] = 1e12
    run_node(tmp_path, chain(boards, {"offsets": {"right": "-2.5 ns"}}), expect=0)
    tables = recorded_tables(tmp_path)
    assert rows(tables["hits"], "time", "readout", "level", "board_time") == sorted(
        [(5_600_000 * n, 0, -1 - n, n) for n in range(500) if n != 100]
        + [(ticks - 2500, 1, n, None) for ticks, n, _ in right])
    assert rows(tables["untimed"], "serial", "ticks", "readout") == [(100, None, 0)]


def crowd(count, card=0, start=0):
    """Large frames of hits that are 10 ns apart, nearly in order."""
    hits = np.zeros(count, [("ticks", "<u8"), ("serial", "<u4"), ("channel", "u1")])
    hits["serial"] = np.arange(count)
    hits["ticks"] = start + 10 * hits["serial"] + np.random.default_rng(card).integers(0, 500, count)
    return hits


def crowd_packets(card, hits):
    return [struct.pack("<II", 8 + part.nbytes, card) + part.tobytes()
            for part in np.split(hits, len(hits) // 1000)]


def test_a_full_buffer_garbage_and_a_restart_lose_nothing(tmp_path):
    runs = [[crowd(250_000, card, start) for card in (0, 1)] for start in (10**11, 0)]
    runs[0][0]["ticks"][1234] = 10**15
    frames = [frame for run in runs for pair in zip(*(crowd_packets(*each) for each in enumerate(run)))
              for frame in pair]
    config = chain({"board": replayed(tmp_path / "in", frames, "1 kHz")}, {"buffer": "6 MiB"})
    config["devices"]["board_hits"]["max_size"] = "64 KiB"
    with Node(tmp_path, config) as node:
        for _ in range(3):
            sent = node.status()["devices"]["stage"]["frames_out"]
            node.wait_for(lambda status: status["devices"]["stage"]["frames_out"] > sent)
            kill_in_turn(node, ["stage"], 0)
        stage = node.wait().expect(0).report["devices"]["stage"]
    assert (stage["late"], stage["strays"], stage["clock_restarts"]) == (0, 1, 2)
    tables = recorded_tables(tmp_path)
    assert rows(tables["untimed"], "ticks") == [(10**15,)]
    assert rows(tables["hits"], "time", "card", "serial") == [
        hit for run in runs for hit in sorted((ticks, card, serial) for card in (0, 1)
                                              for ticks, serial, _ in run[card].tolist() if ticks != 10**15)]


@pytest.mark.unsanitized
def test_kills_in_the_middle_of_what_is_due_change_no_waveform(tmp_path):
    dice = random.Random(4)
    hits = [(dice.randrange(100), serial, serial % 2) for serial in range(2400)]
    frames = [struct.pack("<II", 8 + HIT.size + 2**15, hit[2]) + HIT.pack(*hit) + bytes([hit[0]]) * 2**15
              for hit in hits]
    board = replayed(tmp_path / "in", frames, "2 kHz", row=["wave"])
    board["format"]["layout"][0]["do"].insert(3, {"u8": "wave", "count": "to_end"})
    config = chain({"board": board}, events={"type": "coincidence", "window": "49 ns"})
    with Node(tmp_path, {**config, "supervision": {"heartbeat": "5 min"}}) as node:
        node.wait_for(lambda status: status["state"] == "running")
        disk = node.pid_of("disk")
        os.kill(disk, signal.SIGSTOP)
        for name in "events", "stage":
            node.wait_for(lambda status: status["devices"][name]["frames_out"] > 50)
            kill_in_turn(node, [name], 0)
        os.kill(disk, signal.SIGCONT)
        node.wait().expect(0)
    # The plain reader would take too long over the checksums of so many bytes.
    weir("export", tmp_path / "data" / "run-000001", "--to", "tables", "--table", "hits",
         "-o", tmp_path / "out", expect=0)
    found = []
    with open(tmp_path / "out", "rb") as exported:
        description = json.loads(exported.readline())
        while head := exported.read(8):
            _, part = read_table_frame(head + exported.read(struct.unpack("<4xI", head)[0] - 8), description)
            for wave, time in zip(part["wave"], part["time"]):
                assert wave.tobytes() == bytes([time]) * 2**15
            found += rows(part, "time", "card", "serial", "event")
    assert found == sorted((ticks, card, serial, ticks // 50) for ticks, serial, card in hits)


def test_a_follower_keeps_its_times_when_the_buffer_is_full(tmp_path):
    cards = [crowd(200_000, card) for card in (0, 1)]
    for hits in cards:
        hits["ticks"][::5000], hits["channel"][::5000] = 10 * hits["serial"][::5000], PULSE
    wanted = [hits["ticks"].astype(np.int64) for hits in cards]
    cards[1]["ticks"] += cards[1]["ticks"] // 50_000 + 777_777
    frames = [frame for pair in zip(*(crowd_packets(*each) for each in enumerate(cards))) for frame in pair]
    config = chain({"board": replayed(tmp_path / "in", frames)},
                   {"buffer": "6 MiB", "clocks": {"follows": {"card": 0}, "sync": SYNC}})
    config["devices"]["board_hits"]["max_size"] = "64 KiB"
    run_node(tmp_path, config, expect=0)
    found = recorded_tables(tmp_path)["hits"]
    assert len(found["time"]) == 400_000 and (np.diff(found["time"]) >= 0).all()
    assert abs(found["time"] - np.array(wanted)[found["card"], found["serial"]]).max() <= 1


def test_a_silent_card_stalls_nothing_and_its_late_hits_are_counted(tmp_path):
    board = LiveBoard()
    board.config["format"] = repeated(hit_format())
    with (Node(tmp_path, chain({"board": board.config}, {"timeout": "200 ms"})) as node,
          socket.socket(type=socket.SOCK_DGRAM) as sender):
        node.wait_for(lambda status: status["state"] == "running")
        sender.sendto(packet(0, [(1000 + n, n, 0) for n in range(20)] + [(10**15, 20, 0)]), board.address)
        stage_when(node, frames_out=1)
        sender.sendto(packet(1, [(5, 0, 0), (1019, 1, 0), (1020, 2, 0)]), board.address)
        stage_when(node, late=2)
        result = node.stop()
    assert "'board' (card 1)" in result.stderr and result.report["balanced"]
    assert recorded_tables(tmp_path)["hits"]["time"].tolist() == [*range(1000, 1021), 10**15]


@pytest.mark.parametrize("keys, wanted", [
    ({}, [[0, 1, 2], [3, 4], [5]]),
    ({"multiplicity": 2}, [[0, 1, 2], [3, 4]]),
    ({"multiplicity": 2, "distinct": "channel"}, [[3, 4]]),
    ({"multiplicity": 2, "extend": True}, [[0, 1, 2, 3, 4]]),
    ({"require": ["board", {"channel": 2}]}, [[3, 4], [5]]),
])
def test_the_rule_for_an_event(tmp_path, keys, wanted):
    hits = [(0, 0, 1), (4, 1, 1), (10, 2, 1), (11, 3, 1), (21, 4, 2), (32, 5, 2), (UNKNOWN, 6, 0)]
    board = replayed(tmp_path / "in", [packet(0, hits[::-1])], row=[{"event": "serial"}])
    run_node(tmp_path, chain({"board": board}, events={"type": "coincidence", "window": "10 ns", **keys}),
             expect=0)
    tables = recorded_tables(tmp_path)
    assert rows(tables["hits"], "event", "board_event") == [
        (number, serial) for number, event in enumerate(wanted) for serial in event]
    assert rows(tables["untimed"], "serial") == [(6,)]


@pytest.mark.parametrize("sort, events, message", [
    ({"clocks": {"board": "bord", "offset": "1 ns"}}, {}, "did you mean 'board'?"),
    ({"clocks": {"board": {"channel": 1}, "offset": "1 ns"}}, {}, "not among the 'board' columns"),
    ({"clocks": {"board": {"card": 1}, "follows": {"card": 0}}}, {}, "needs 'sync'"),
    ({"clocks": {"follows": {"card": 0}, "sync": "chanel == 1"}}, {}, "chanel"),
    ({"offsets": {"board": "5"}}, {}, "needs a unit"),
    ({}, {"require": [{"crad": 1}]}, "has no column 'crad'"),
    ({}, {"require": ["bord"]}, "did you mean 'board'?"),
    ({}, {"window": "-1 ns"}, "negative"),
    ({"type": "relay"}, {}, "put a 'sort' stage before it"),
])
def test_a_mistake_is_refused_with_its_line(tmp_path, sort, events, message):
    config = chain({"board": replayed(tmp_path / "in", [packet(0, [])])}, sort,
                   events={"type": "coincidence", "window": "1 ns", **events})
    refusal = weir("check", write_config(tmp_path, config), expect=2).stderr
    assert message in refusal and "node.yaml:" in refusal
