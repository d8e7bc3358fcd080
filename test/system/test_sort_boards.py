"""`sort` on boards that are out of step: late starts, and files of very different rates."""

import random
import socket
import struct
import time

import numpy as np
import pytest

from plain_tables import recorded_tables
from support import Node, run_node
from test_sort import (HIT, PULSE, SYNC, chain, crowd, crowd_packets, hit_format, interleaved, packet,
                       packets, repeated, replayed, rows)
from timed import LiveBoard, kill_in_turn, stage_when

PERIOD = 1_000_000


def seen_twice(offset, starts, pulses=range(PERIOD // 2, 60 * PERIOD, PERIOD), shared=0.5,
               channels=(PULSE, PULSE)):
    """Each card's hits, whose serials are their true times. Card 1 is `offset` ahead and 20 ppm fast."""
    dice = random.Random(offset)
    true = [[(at, channel) for at in pulses] for channel in channels]
    for at in dice.sample(range(60 * PERIOD), 2000):
        for card in (0, 1) if dice.random() < shared else [dice.randrange(2)]:
            true[card].append((at + dice.randrange(50), 0))
    return [[(10**10 + at + card * (offset + at // 50_000), at, channel)
             for at, channel in sorted(true[card]) if at >= starts[card]] for card in (0, 1)]


def check_true_times(folder, cards, clock, row=None, within=25):
    dice = random.Random(1)
    board = replayed(folder / "in", interleaved(dice, *(packets(*each, dice) for each in enumerate(cards))))
    if row:
        board["format"]["layout"][0]["do"].append(row)
        board["format"]["clocks"][row["table"]] = {"rate": "1 GHz"}
    clocks = [{"follows": {"card": 0}, "sync": SYNC, **clock}]
    run_node(folder, chain({"board": board}, {"clocks": clocks}), expect=0)
    hits = recorded_tables(folder)["hits"]
    assert len(hits["time"]) == sum(map(len, cards))
    assert abs(hits["time"] - 10**10 - hits["serial"]).max() <= within


@pytest.mark.parametrize("offset, starts", [
    (PERIOD + 3000, (0, 0)), (-2 * PERIOD, (0, 0)), (700, (0, 20 * PERIOD)), (-5 * 10**9, (17 * PERIOD, 0))])
def test_the_hits_tell_regular_pulses_apart(tmp_path, offset, starts):
    check_true_times(tmp_path, seen_twice(offset, starts), {})


def test_irregular_pulses_place_a_late_board_that_shares_no_hits(tmp_path):
    pulses = [n * PERIOD + random.Random(n).randrange(PERIOD // 2) for n in range(60)]
    check_true_times(tmp_path, seen_twice(123_456_789, (0, 9 * PERIOD), pulses, shared=0), {})


def test_boards_that_share_no_hits_start_with_the_same_pulse(tmp_path):
    check_true_times(tmp_path, seen_twice(123_456_789, (0, 0), shared=0), {}, within=1)


def test_pulses_in_another_table_and_channel(tmp_path):
    check_true_times(tmp_path, seen_twice(-40_400_000, (0, 0), channels=(9, PULSE)),
                     {"sync_table": "marks", "sync": f"input == {PULSE}", "leader_sync": "input == 9"},
                     {"table": "marks", "row": ["card", {"input": "channel"}, {"ticks": "stamp"}]}, within=1)


def test_jitter_lets_unsteady_pulses_pair(tmp_path):
    cards = seen_twice(123_456_789, (0, 0))
    cards[1] = [(ticks + (9000 * (at // PERIOD % 2) if channel else 0), at, channel)
                for ticks, at, channel in cards[1]]
    check_true_times(tmp_path, cards, {"jitter": "30 us"}, within=14_000)
    hits = recorded_tables(tmp_path)["hits"]
    assert (hits["time"] - hits["serial"])[hits["channel"] == PULSE].tolist() == [10**10] * 120


def test_a_live_board_that_starts_late_is_in_the_others_wrap(tmp_path):
    board = LiveBoard()
    board.config["format"] = repeated(hit_format(modulus=2 * 10**9))
    times = range(0, 14 * 10**8, 10**8)
    with (Node(tmp_path, chain({"board": board.config})) as node,
          socket.socket(type=socket.SOCK_DGRAM) as sender):
        node.wait_for(lambda status: status["state"] == "running")
        for count, at in enumerate(times, 1):
            sender.sendto(packet(0, [(at, 0, 0)]), board.address)
            stage_when(node, frames_in=count)
            # The board's clock runs in real time.
            time.sleep(0.1)
        sender.sendto(packet(1, [(times[-1], 0, 0)]), board.address)
        stage_when(node, frames_in=len(times) + 1)
        node.stop().expect(0)
    assert rows(recorded_tables(tmp_path)["hits"], "time", "card") == [
        *((at, 0) for at in times), (times[-1], 1)]


@pytest.mark.unsanitized
@pytest.mark.parametrize("sparseness, follows", [(2, False), (200, True)])
def test_files_of_different_rates_stay_in_step(tmp_path, sparseness, follows):
    cards = [crowd(600_000), crowd(600_000 // sparseness, 1)]
    cards[1]["ticks"] *= sparseness
    for hits, step in zip(cards, (20_000, 20_000 // sparseness)):
        hits["ticks"][::step], hits["channel"][::step] = np.arange(30) * 200_000, PULSE
    wanted = np.sort(np.concatenate([hits["ticks"] for hits in cards]))
    keys = {"buffer": "6 MiB"}
    if follows:
        cards[1]["ticks"] += 10**9
        keys["clocks"] = {"follows": "busy", "sync": SYNC}
    config = chain({name: replayed(tmp_path / name, crowd_packets(card, cards[card]))
                    for card, name in enumerate(["busy", "quiet"])}, keys)
    for name in "busy_hits", "quiet_hits":
        config["devices"][name]["max_size"] = "64 KiB"
    run = run_node(tmp_path, config, expect=0)
    assert run.report["devices"]["stage"]["strays"] == 0
    assert np.array_equal(recorded_tables(tmp_path)["hits"]["time"], wanted)


@pytest.mark.unsanitized
def test_a_file_that_is_ahead_waits_in_front_of_a_shared_decode(tmp_path):
    wave = bytes(2**16)
    frames = (struct.pack("<II", 8 + HIT.size + len(wave), 0) + HIT.pack(n, n, n % 100 == 0) + wave
              for n in range(2600))
    slow = [packet(1, [(n, n, 1)]) for n in range(0, 2600, 100)]
    boards = {"fast": replayed(tmp_path / "fast", frames, row=["wave"]),
              "slow": replayed(tmp_path / "slow", slow, "10 Hz", row=["wave"])}
    for board in boards.values():
        board["format"]["layout"][0]["do"].insert(3, {"u8": "wave", "count": "to_end"})
    config = chain(boards, pick={"type": "filter", "keep": {"channel": 1}})
    del config["devices"]["slow_hits"]
    config["links"][-2:] = [{"from": "slow", "to": "fast_hits"}]
    run_node(tmp_path, config, expect=0)
    (tmp_path / "fast").unlink()
    assert rows(recorded_tables(tmp_path)["hits"], "time", "card") == [
        (n, card) for n in range(0, 2600, 100) for card in (0, 1)]


@pytest.mark.unsanitized
def test_kills_change_no_row_of_a_file_that_is_ahead(tmp_path):
    cards = [crowd(600_000), crowd(20_000, 1)]
    cards[1]["ticks"] *= 30
    config = chain({"busy": replayed(tmp_path / "busy", crowd_packets(0, cards[0]), "300 Hz"),
                    "quiet": replayed(tmp_path / "quiet", crowd_packets(1, cards[1]))}, {"buffer": "6 MiB"})
    with Node(tmp_path, config) as node:
        for _ in range(2):
            sent = node.status()["devices"]["stage"]["frames_out"]
            node.wait_for(lambda status: status["devices"]["stage"]["frames_out"] > sent + 1)
            kill_in_turn(node, ["stage"], 0)
        node.wait().expect(0)
    assert rows(recorded_tables(tmp_path)["hits"], "time", "card", "serial") == sorted(
        (ticks, card, serial) for card in (0, 1) for ticks, serial, _ in cards[card].tolist())
