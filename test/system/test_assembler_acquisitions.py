"""The `assembler` joins only packets of one acquisition and one module, and drops no bytes that differ."""

import os
import random
import signal
import struct

import pytest

from nodes import stored
from support import Node, run_node
from test_assembler import (JOIN, TINY, assemble, counts, image, images, node_of, packet, packets,
                            recorded, replay_of, run, shuffled, wait_for_start, wire)

__all__ = ["wire"]

MODULES = {**TINY, "fields": {name: TINY["fields"][name] for name in ("scan", "row")},
           "source": {"unit": TINY["fields"]["unit"]}}


def series(*runs):
    """Each run is (keys, parts, salt). Gives its packets, and an image for each key."""
    return ([unit for keys, parts, salt in runs for unit in packets(keys, parts, salt=salt)],
            [each for keys, parts, salt in runs for each in images(keys, parts, salt=salt)])


ALL = range(4)


def without(hole):
    return [part for part in ALL if part != hole]


SERIES = {
    "test_shot": [([1], ALL, 9), (range(1, 11), ALL, 1)],
    "step_back": [(range(1, 21), ALL, 0), (range(15, 26), ALL, 1)],
    "step_back_by_one": [(range(1, 21), ALL, 0), (range(20, 26), ALL, 1)],
    "below_the_first_key": [(range(5, 10), ALL, 0), (range(1, 10), ALL, 1)],
    "one_key_for_ever": [([7], ALL, salt) for salt in range(9)],
    "one_key_with_a_hole": [([7], without(0) if salt == 2 else ALL, salt) for salt in range(9)],
    "whole_image_again": [(range(1, 9), ALL, 0), ([7], ALL, 0), (range(9, 20), ALL, 0)],
    "each_image_twice": [([key], ALL, 0) for key in range(6) for _ in range(2)],
    "falling_parts": [([1], [3, 2, 1, 0], 9), (range(1, 5), [3, 2, 1, 0], 1)],
    "restart_at_a_wrap": [(range(65530, 65540), ALL, 0), (range(65534, 65545), ALL, 1)],
    "restart_below_twice": [(range(9, 12), ALL, 0), (range(5, 10), ALL, 1), (range(3, 8), ALL, 2)],
    "restart_below_with_a_hole": [(range(9, 12), ALL, 0), ([7], without(0), 1), (range(8, 11), ALL, 1),
                                  (range(6, 11), ALL, 2)],
    "falling_parts_with_a_hole": [([1], [2, 1, 0], 9), (range(1, 5), [3, 2, 1, 0], 1)],
    "falling_parts_with_a_later_hole": [(range(1, 4), [3, 2, 1, 0], 0), (range(1, 4), [3, 0], 1)],
    "rotated_parts": [([1], [2, 3, 0, 1], 9), (range(1, 5), [2, 3, 0, 1], 1)],
    **{f"hole_{hole}_in_{key}": [(range(1, key), ALL, 0), ([key], without(hole), 0),
                                 (range(key + 1, 4), ALL, 0), (range(1, 4), ALL, 1)]
       for key in (1, 2, 3) for hole in (0, 3)},
    **{f"test_shot_without_{hole}": [([1], without(hole), 9), (range(1, 4), ALL, 1)] for hole in (0, 2, 3)},
}


@pytest.mark.parametrize("name", SERIES)
def test_each_use_of_a_key_is_an_image_of_its_own(tmp_path, name):
    units, wanted = series(*SERIES[name])
    join, found = assemble(tmp_path, units)
    assert found == wanted
    assert counts(join, "repeated", "late") == (0, 0)


def test_a_part_that_is_equal_in_two_acquisitions_is_in_both_images(tmp_path):
    second = [packet(1, 0), *packets([1], [1, 2, 3], salt=1)]
    join, found = assemble(tmp_path, packets([1], [0, 1, 3]) + second)
    assert found == images([1], [0, 1, 3]) + [image(1, {part: second[part][8:] for part in ALL})]
    assert counts(join, "assembled", "repeated") == (1, 0)


def test_disorder_across_the_reuse_of_a_key_gives_no_complete_image_of_both(tmp_path):
    old, new = packets([3]), packets([3], salt=1)
    units = packets([1, 2]) + [old[1], old[2], new[0], old[3], new[3], new[1], old[0], new[2]]
    join, found = assemble(tmp_path, units + packets([4, 5], salt=1))
    whole = [each for each in found if struct.unpack_from("<I", each, 20) == (4,)]
    assert whole == images([1, 2]) + images([4, 5], salt=1)
    assert join["incomplete"] != 0 and join["combined"] == 24


def test_packets_that_all_come_twice_give_each_image_once(tmp_path):
    units, wanted = series((range(10), ALL, 0), (range(10), ALL, 1))
    join, found = assemble(tmp_path, [unit for unit in units for _ in range(2)])
    assert (found, join["repeated"]) == (wanted, len(units))


def test_the_first_packet_of_an_acquisition_may_fit_a_hole_and_come_twice(tmp_path):
    units, wanted = series(([1], without(0), 0), ([2, 3], ALL, 0), ([1, 2], ALL, 1))
    units.insert(11, units[11])
    join, found = assemble(tmp_path, units)
    assert (found, join["repeated"]) == (wanted, 1)


def test_one_packet_with_other_bytes_goes_out_alone_and_harms_no_image(tmp_path):
    units = packets(range(20))
    units.insert(38, packet(3, 1, salt=5))
    join, found = assemble(tmp_path, units)
    assert sorted(found) == sorted(images(range(20)) + images([3], [1], salt=5))
    assert counts(join, "repeated", "late") == (0, 0)


def test_two_boards_may_start_again_at_different_times(tmp_path):
    halves = [[unit for salt in range(3) for unit in packets(range(2000), parts, salt=salt)]
              for parts in ([0, 1], [2, 3])]
    config = node_of(replay_of(tmp_path, halves[0]), **JOIN)
    config["devices"]["other"] = {**config["devices"]["board"],
                                  "driver": replay_of(tmp_path, halves[1], "other.bin", rate="40 kHz")}
    config["links"].append({"from": "other", "to": "join"})
    run(tmp_path, config)
    assert recorded(tmp_path) == [each for salt in range(3) for each in images(range(2000), salt=salt)]


@pytest.mark.parametrize("salts", [(0, 1, 2), (0, 0, 0)])
def test_boards_with_one_part_each_may_be_whole_acquisitions_apart(tmp_path, salts):
    runs = list(zip([range(3), range(3), range(2 if salts[1] == 0 else 1)], salts))
    config = node_of({}, **JOIN)
    board = config["devices"].pop("board")
    for part in ALL:
        units = [unit for keys, salt in runs for unit in packets(keys, [part], salt=salt)]
        config["devices"][f"board{part}"] = {**board, "driver": replay_of(tmp_path, units, f"{part}.bin")}
    config["links"][:1] = [{"from": f"board{part}", "to": "join"} for part in ALL]
    run(tmp_path, config)
    assert recorded(tmp_path) == [each for keys, salt in runs for each in images(keys, salt=salt)]


def test_a_successor_tells_a_copy_from_the_next_acquisition(tmp_path, wire):
    driver, send = wire
    with Node(tmp_path, node_of(driver, **JOIN)) as node:
        wait_for_start(node)
        send(packets([1], salt=9))
        node.wait_for(lambda status: stored(status) == 1)
        os.kill(node.pid_of("join"), signal.SIGKILL)
        send([packet(1, 2, salt=9), *packets(range(1, 11))])
        node.wait_for(lambda status: stored(status) == 11)
        join = node.stop().expect(0).report["devices"]["join"]
    assert (recorded(tmp_path), join["repeated"]) == (images([1], salt=9) + images(range(1, 11)), 1)


@pytest.mark.parametrize("kills", [False, True])
def test_packets_that_overtake_a_stopped_worker_mix_no_acquisitions(tmp_path, wire, kills):
    driver, send = wire
    config = node_of(driver, **{**JOIN, "parts": 3})
    config["devices"].update(a={"type": "relay"}, b={"type": "relay"})
    config["links"][:1] = [{"from": "board", "to": ["a", "b"], "pattern": "push"},
                           {"from": ["a", "b"], "to": "join"}]
    units = [packet(1, part, salt=salt) for salt in range(6) for part in range(3)]
    with Node(tmp_path, config) as node:
        wait_for_start(node)
        worker = node.pid_of("a")
        os.kill(worker, signal.SIGSTOP)
        for count, unit in enumerate(units, 1):
            send([unit])
            node.wait_for(lambda status: status["devices"]["board"]["frames_out"] == count)
        if kills:
            os.kill(node.pid_of("join"), signal.SIGKILL)
        os.kill(worker, signal.SIGCONT)
        assert node.stop().expect(0).report["quality"] == "good"
    assert recorded(tmp_path) == [image(1, {part: packet(1, part, salt=salt)[8:] for part in range(3)}, 3)
                                  for salt in range(6)]


@pytest.mark.parametrize("window", [1, 12])
def test_two_modules_fail_the_run_with_the_line_to_add_and_are_not_mixed(tmp_path, window):
    units = [packet(key, part, unit) for key in range(5) for part in ALL for unit in (0, 1)]
    config = node_of(replay_of(tmp_path, shuffled(units, window, 1)), MODULES, **JOIN)
    assert "`per: [unit]`" in run_node(tmp_path, config, expect=1).stderr
    assert sorted(recorded(tmp_path)) == sorted(images(range(5)) + images(range(5), unit=1))


@pytest.mark.parametrize("burst", [1, 2])
def test_two_senders_that_take_turns_fail_the_run_though_no_source_names_them(tmp_path, burst):
    units = [packet(key, start + part, unit) for key in range(5) for start in range(0, 4, burst)
             for unit in (0, 1) for part in range(burst)]
    assert "`per: [unit]`" in run_node(tmp_path, node_of(replay_of(tmp_path, units), **JOIN), expect=1).stderr


def jungfrau(frame, number, row=0):
    return struct.pack("<QIIQQHHH10x", frame, 0, number, 0, frame, 0, row, 0) + bytes([number + row]) * 8192


def test_the_manuals_keys_keep_the_halves_of_a_jungfrau_apart(tmp_path):
    units = [jungfrau(frame, number, row) for frame in (1, 2) for number in range(64) for row in (0, 1)]
    options = {"key": "frame", "index": "packet", "parts": 64}
    per = ["module", "row", "column"]
    join, found = assemble(tmp_path / "right", units, "jungfrau_half", per=per, **options)
    assert join["assembled"] == 4
    rows = sorted(each[-64 * 8192::8192] for each in found)
    assert rows == [bytes(range(64))] * 2 + [bytes(range(1, 65))] * 2
    config = node_of(replay_of(tmp_path, units), "jungfrau_half", per="module", **options)
    assert "`per: [module, row]`" in run_node(tmp_path, config, expect=1).stderr


def test_a_jungfrau_on_two_interfaces_misses_only_what_was_lost(tmp_path):
    units = [jungfrau(frame, number, row) for frame in (1, 2, 3) for number in range(64) for row in (0, 1)]
    del units[201]
    options = {"key": "frame", "index": "packet", "parts": 64, "per": ["module", "row", "column"]}
    report = run(tmp_path, node_of(replay_of(tmp_path, units), "jungfrau_half", **options))
    assert [(source["id"]["row"], source["missing"]) for source in report["sources"]] == [(0, 0), (1, 1)]


@pytest.mark.parametrize("version, header", [(0, 30), (1, 32)])
def test_the_parts_of_ess_packets_start_after_the_header_of_their_version(tmp_path, version, header):
    units = [struct.pack("<BB3sBHB17xI", 0, version, b"ESS", 7, header + 4, queue, 0).ljust(header, b"?")
             + bytes([queue + 1]) * 4 for queue in range(2)]
    _, [found] = assemble(tmp_path, units, "ess", key="instrument", index="queue", parts=2)
    assert found[64:] == bytes([1] * 4 + [2] * 4)


def test_a_module_that_sends_only_its_middle_parts_completes_its_images(tmp_path):
    units = [jungfrau(frame, number) for frame in (1, 2) for number in range(32, 96)]
    options = {"key": "frame", "index": "packet", "parts": 64}
    join, found = assemble(tmp_path / "right", units, "jungfrau", first=32, **options)
    assert counts(join, "assembled", "incomplete") == (2, 0)
    assert [each[64::8192] for each in found] == [bytes(range(32, 96))] * 2
    config = node_of(replay_of(tmp_path, units), "jungfrau", **options)
    assert "64 is no part of an image, which has 0 to 63" in run_node(tmp_path, config, expect=1).stderr


def test_a_second_assembler_marks_an_incomplete_image_as_missing_and_keeps_its_bytes(tmp_path):
    config = node_of(replay_of(tmp_path, packets([1]) + packets([1], [0, 1], unit=1)), **JOIN, per="unit")
    config["devices"]["full"] = {"type": "assembler", "key": "key", "index": "unit", "parts": 2}
    config["links"][1:] = [{"from": "join", "to": "full"}, {"from": "full", "to": "disk"}]
    assert counts(run(tmp_path, config)["devices"]["full"], "assembled", "incomplete") == (0, 1)
    [found] = recorded(tmp_path)
    assert struct.unpack_from("<II8xB", found, 16) == (2, 1, 0b10)
    assert found[64:] == images([1])[0][64:] + images([1], [0, 1], unit=1)[0][64:]


def misbehave(dice, unit, loss):
    """The packets of one module as they arrive: acquisitions whose keys restart, step back or wrap, with
    losses, repeats and reordering.

    Nothing could tell a hole at the end of one acquisition from one at the start of the next, so the images
    on both sides of a restart lose no packet, and no copy crosses it."""
    sent, end = [], dice.choice([20, 65530])
    for acquisition in range(8):
        length = dice.randint(3, 25)
        start = end - dice.randint(1, 20)
        keys, end = range(start, start + length), start + length
        own = []
        for key in keys:
            parts = [part for part in ALL if key in (keys[0], keys[-1]) or dice.random() >= loss]
            own += [each for each in packets([key], parts, unit=unit, salt=acquisition)
                    for _ in range(1 if dice.random() > 0.04 else 2)]
        sent += own[:4] + shuffled(own[4:-4], dice.choice([1, 3, 8]), dice.random()) + own[-4:]
    return sent


def parts_of(found):
    """The (key, part, unit, acquisition) of each part that is present."""
    return [struct.unpack_from("<4H", found, 64 + 8 * part) for part in ALL if not found[40] >> part & 1]


@pytest.mark.parametrize("seed, loss", [(0, 0), (1, 0.03), (2, 0.2)])
def test_no_image_mixes_acquisitions_and_no_packet_vanishes(tmp_path, seed, loss):
    dice = random.Random(seed)
    units = [each for unit in range(150) for each in misbehave(dice, unit, loss)]
    config = node_of(replay_of(tmp_path, units), **JOIN, per="unit")
    replay = ("--replay", tmp_path / "input.bin", "--deterministic")
    join = run(tmp_path, config, *replay, "--output", tmp_path / "data")["devices"]["join"]
    found = [parts_of(each) for each in recorded(tmp_path)]

    assert [parts for parts in found if len({(key, unit, salt) for key, _, unit, salt in parts}) != 1] == []
    assert {part for parts in found for part in parts} == {struct.unpack("<4H", each[8:]) for each in units}
    assert sum(map(len, found)) == join["combined"] == len(units) - join["repeated"]
    assert join["assembled"] == sum(len(parts) == 4 for parts in found)
    if loss == 0:
        assert join["incomplete"] == 0
    run(tmp_path / "again", config, *replay, "--output", tmp_path / "again" / "data")
    assert recorded(tmp_path / "again") == recorded(tmp_path)
