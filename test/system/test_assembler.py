"""The `assembler` stage, against a plain model of its images."""

import json
import os
import random
import re
import shutil
import signal
import socket
import struct
from pathlib import Path

import pytest

from nodes import stored
from support import ROOT, SAMPLES, Node, run_node, weir, write_config
from test_chaos import signal_devices

EXPECTED = SAMPLES / "expected.json"
ENTRIES = json.loads(EXPECTED.read_text()) if EXPECTED.exists() else []
EVENTS = {entry["file"]: entry for entry in ENTRIES if "events" in entry}
TINY = {
    "byte_order": "little", "header": 8, "length": 16,
    "fields": {"scan": {"offset": 0, "size": 2}, "row": {"offset": 2, "size": 2},
               "unit": {"offset": 4, "size": 4}},
}
JOIN = {"key": "scan", "index": "row", "parts": 4, "timeout": "1 h"}


def packet(key, part, unit=0, salt=0):
    return struct.pack("<HHI4H", key % 65536, part, unit, key % 65536, part, unit, salt + 1)


def packets(keys, parts=range(4), **more):
    return [packet(key, part, **more) for key in keys for part in parts]


def image(key, payloads, parts=4, per=(), time=0):
    """`payloads` maps each part that is present to its bytes."""
    size = len(next(iter(payloads.values())))
    mask = sum(1 << part for part in range(parts) if part not in payloads)
    head = struct.pack(f"<QIIQ{len(per)}Q", key, parts, len(payloads), time, *per)
    head += mask.to_bytes((parts + 7) // 8, "little")
    body = head + bytes(-(8 + len(head)) % 64) + b"".join(payloads.get(p, bytes(size)) for p in range(parts))
    return b"WIMG" + struct.pack("<I", 8 + len(body)) + body


def images(keys, parts=range(4), per=(), **more):
    return [image(key % 65536, {part: packet(key, part, *per, **more)[8:] for part in parts}, per=per)
            for key in keys]


def shuffled(items, window, seed):
    """No item moves past `window` others."""
    dice = random.Random(seed)
    places = [at + dice.uniform(0, window) for at in range(len(items))]
    return [item for _, item in sorted(zip(places, items))]


def node_of(driver, description=TINY, **options):
    return {
        "devices": {"board": {"type": "readout", "driver": driver, "format": description},
                    "join": {"type": "assembler", **options},
                    "disk": {"type": "recorder", "directory": "data"}},
        "links": [{"from": "board", "to": "join"}, {"from": "join", "to": "disk"}],
    }


def replay_of(folder, units, name="input.bin", **more):
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(b"".join(units))
    return {"type": "sim", "replay": folder / name, **more}


def exported(folder):
    weir("export", folder / "data" / "run-000001", "--to", "raw", "-o", folder / "export", expect=0)
    return (folder / "export").read_bytes()


def recorded(folder):
    data, found, at = exported(folder), [], 0
    while at < len(data):
        found.append(data[at:at + struct.unpack_from("<I", data, at + 4)[0]])
        at += len(found[-1])
    return found


def run(folder, config, *arguments, expect=0):
    report = run_node(folder, config, *arguments, expect=expect).report
    assert report["complete"] and report["balanced"]
    return report


def assemble(folder, units, description=TINY, **options):
    """The assembler's part of the report, and the images."""
    config = node_of(replay_of(folder, units), description, **{**JOIN, **options})
    return run(folder, config, "--fail-on", "none")["devices"]["join"], recorded(folder)


def counts(device, *names):
    return tuple(device[name] for name in names)


def sample_node(entry, driver=None, **more):
    own = {"type": "sim", "replay": SAMPLES / entry["file"], **more}
    if "udp_port" in entry:
        own["udp_port"] = entry["udp_port"]
    options = {key: entry["events"][key] for key in ("key", "index", "step", "parts")}
    return node_of(driver or own, entry["format"], **options)


@pytest.mark.parametrize("name", list(EVENTS) or ["none"])
def test_a_sample_assembles_to_its_counts_and_to_the_same_bytes_when_shuffled(samples, tmp_path, name):
    entry = EVENTS[name]
    wanted = counts(entry["events"], "assembled", "incomplete")
    config = sample_node(entry)
    assert counts(run(tmp_path / "plain", config)["devices"]["join"], "assembled", "incomplete") == wanted
    plain = recorded(tmp_path / "plain")
    assert len(plain) == sum(wanted)

    config["devices"]["join"] = {"type": "relay"}
    run(tmp_path / "packets", config)
    data, size = exported(tmp_path / "packets"), entry["bytes"] // entry["frames"]
    units = [data[at:at + size] for at in range(0, len(data), size)]
    assert all(unit[48:] in b"".join(plain) for unit in units)
    for seed, window in enumerate([4, 16, 1000]):
        folder = tmp_path / f"shuffled-{window}"
        report = run(folder, sample_node(entry, replay_of(folder, shuffled(units, window, seed))))
        assert counts(report["devices"]["join"], "assembled", "incomplete") == wanted
        assert recorded(folder) == plain

    run(tmp_path / "loops", sample_node(entry, loops=5))
    assert recorded(tmp_path / "loops") == plain * 5


def test_jungfrau_with_lost_packets_gives_the_right_images_masks_and_missing(tmp_path):
    dice = random.Random(1)
    lost = {(2, 0), (2, 127), (3, 64), *((5, part) for part in range(128)), *((6, p) for p in range(1, 128))}
    units, wanted = [], []
    for frame in range(1, 9):
        payloads = {part: dice.randbytes(8192) for part in range(128) if (frame, part) not in lost}
        units += [struct.pack("<QIIQQ16x", frame, 0, part, 0, 1000 * frame + part) + payload
                  for part, payload in payloads.items()]
        if payloads:
            wanted.append(image(frame, payloads, 128, time=1000 * frame + min(payloads)))
    options = {"key": "frame", "index": "packet", "parts": 128, "shape": [512, 1024], "dtype": "uint16"}
    for folder, order in [(tmp_path / "a", units), (tmp_path / "b", units[:1] + shuffled(units[1:], 300, 2))]:
        report = run(folder, node_of(replay_of(folder, order), "jungfrau", timeout="1 h", **options))
        assert counts(report["devices"]["join"], "assembled", "incomplete") == (4, 3)
        assert [each["missing"] for each in report["sources"] if each["device"] == "board"] == [len(lost)]
        assert recorded(folder) == wanted
    description = weir("inspect", folder / "data" / "run-000001", "--json", expect=0).json()["streams"][0]
    assert description["format"]["image"] == {"offset": 64, "shape": [512, 1024], "dtype": "<u2",
                                              "mask_offset": 32, "parts": 128}


@pytest.mark.parametrize("seed", range(4))
def test_shuffled_lossy_streams_match_the_model_across_a_wrap(tmp_path, seed):
    dice = random.Random(seed)
    kept = {key: [part for part in range(4) if dice.random() > 0.1] for key in range(65000, 66500)}
    units = [packet(key, part) for key, parts in kept.items() for part in parts]
    copies = [unit for unit in units[200:] if dice.random() < 0.05]
    order = {unit: at for at, unit in enumerate(units)}
    join, found = assemble(tmp_path, shuffled(sorted(units + copies, key=order.get), 30, seed))
    assert found == [images([key], parts)[0] for key, parts in kept.items() if parts]
    assert counts(join, "repeated", "late") == (len(copies), 0)


@pytest.mark.parametrize("lengths", [(1, 1, 1), (2, 2, 5), (40, 3, 40), (3000, 3000), (30, 1)])
def test_keys_that_start_again_are_not_late(tmp_path, lengths):
    join, found = assemble(tmp_path, [unit for salt, length in enumerate(lengths)
                                      for unit in packets(range(length), salt=salt)])
    assert found == [each for salt, length in enumerate(lengths) for each in images(range(length), salt=salt)]
    assert counts(join, "repeated", "late") == (0, 0)


def test_keys_start_again_while_one_part_never_comes(tmp_path):
    _, found = assemble(tmp_path, packets(range(20), range(3)) + packets(range(20), range(3), salt=1))
    assert found == images(range(20), range(3)) + images(range(20), range(3), salt=1)


def test_a_part_of_the_next_second_does_not_fill_a_hole_in_this_one(tmp_path):
    description = {**TINY, "sequence": {"offset": 0, "size": 2, "restarts_with": {"offset": 4, "size": 4}}}
    first = packets(range(10), unit=7)
    _, found = assemble(tmp_path, first[1:] + packets(range(10), unit=8), description)
    assert found == images([0], [1, 2, 3], unit=7) + images(range(1, 10), unit=7) + images(range(10), unit=8)


def test_a_stray_key_costs_no_other_image_a_part(tmp_path):
    _, found = assemble(tmp_path, packets(range(20)) + [packet(9000, 2)] + packets(range(20, 60)))
    assert sorted(found) == sorted(images(range(60)) + images([9000], [2]))


def test_a_thousand_groups_are_kept_apart_and_each_in_order(tmp_path):
    units = [packet(key, part, unit) for key in range(5) for part in range(4) for unit in range(1000)]
    _, found = assemble(tmp_path, shuffled(units, 6000, 1), per="unit")
    found.sort(key=lambda each: struct.unpack_from("<Q", each, 32))
    assert found == [each for unit in range(1000) for each in images(range(5), per=[unit])]


def test_the_parts_of_two_boards_are_joined(tmp_path):
    config = node_of(replay_of(tmp_path, packets(range(5000), [0, 1])), **JOIN)
    other = replay_of(tmp_path, packets(range(5000), [2, 3]), "other.bin")
    config["devices"]["other"] = {**config["devices"]["board"], "driver": other}
    config["links"].append({"from": "other", "to": "join"})
    run(tmp_path, config)
    assert recorded(tmp_path) == images(range(5000))


VARYING = {**TINY, "length": {"offset": 4, "size": 4}}


def sized(key, part, payload):
    return struct.pack("<HHI", key, part, 8 + len(payload)) + payload


def test_parts_that_vary_are_padded_to_the_longest_and_keep_their_sizes(tmp_path):
    _, found = assemble(tmp_path, [sized(1, 0, b"a"), sized(1, 3, b"bcd"), sized(1, 1, b"")], VARYING)
    assert found == [struct.pack("<4sIQIIQB3x4I12x", b"WIMG", 76, 1, 4, 3, 0, 0b0100, 1, 0, 0, 3)
                     + b"a" + bytes(8) + b"bcd"]


def test_short_packets_and_indexes_out_of_range_are_malformed(tmp_path):
    units = [sized(1, 0, b"-ab-"), sized(1, 2, b"-c"), sized(1, 3, b"-de"), sized(1, 8, b"-fg"),
             sized(1, 6, b"-hi")]
    join, found = assemble(tmp_path, units, VARYING, step=2, payload={"offset": 9, "size": 2})
    assert found == [image(1, {0: b"ab", 3: b"hi"})]
    assert join["dropped"]["malformed"] == 3


@pytest.fixture
def wire():
    """A udp driver, and a function that sends to it."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        target = probe.getsockname()
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        driver = {"type": "udp", "listen": "%s:%d" % target}
        yield driver, lambda units: sender.sendto(b"".join(units), target)


def wait_for_start(node):
    node.wait_for(lambda status: all(each["state"] == "running" for each in status["devices"].values()))


def test_after_the_timeout_packets_are_late_or_repeated_even_for_a_successor(tmp_path, wire):
    driver, send = wire
    with Node(tmp_path, node_of(driver, **{**JOIN, "timeout": "50 ms"}), "--fail-on", "none") as node:
        wait_for_start(node)
        send(packets([1], [0, 2, 2]) + packets([2]))
        node.wait_for(lambda status: stored(status) == 2)
        os.kill(node.pid_of("join"), signal.SIGKILL)
        send([packet(1, 1), packet(1, 0), packet(2, 3), *packets([3])])
        node.wait_for(lambda status: counts(status["devices"]["join"], "late", "repeated") == (1, 3))
        report = node.stop().expect(0).report
    assert report["balanced"]
    assert counts(report["devices"]["join"], "assembled", "incomplete") == (2, 1)
    assert recorded(tmp_path) == images([1], [0, 2]) + images([2, 3])


def test_complete_images_do_not_wait_for_the_timeout(tmp_path, wire):
    driver, send = wire
    with Node(tmp_path, node_of(driver, **JOIN)) as node:
        wait_for_start(node)
        for count, key in enumerate([7, 8, 20], 1):
            send(packets([key]))
            node.wait_for(lambda status: stored(status) == count)


def generated(frames, size, rate="max", faults=None, **options):
    driver = {"type": "sim", "generate": {"frames": frames, "sources": 4, "size": size}, "rate": rate}
    description = {"preset": "sim", "fields": {"shot": {"offset": 16, "size": 8}}}
    return node_of({**driver, "faults": faults}, description,
                   **{"key": "shot", "index": "source", "parts": 4, "timeout": "1 h", **options})


def keys_of(found):
    return [struct.unpack_from("<Q", each, 8)[0] for each in found]


def test_a_small_buffer_sends_images_early_and_never_hangs(tmp_path):
    join = run(tmp_path, generated(4000, 8192, parts=5, buffer="8 MiB"))["devices"]["join"]
    assert counts(join, "assembled", "incomplete", "combined") == (0, 1000, 4000)
    assert join["cut_short"] > 500
    assert keys_of(recorded(tmp_path)) == list(range(1000))


def test_kills_change_no_image(tmp_path):
    config = generated(20000, 256, "10 kHz", {"drop": {"at": [9001, 15002]}})
    with Node(tmp_path, config, "--hold") as node:
        for goal in range(1000, 20000, 3000):
            node.wait_for(lambda status: stored(status, "board") >= goal)
            signal_devices(node, ["join"], signal.SIGKILL)
        node.wait_for_log("the run has ended")
        report = node.stop().expect(0).report
    assert report["balanced"] and report["devices"]["join"]["restarts"] > 0
    assert counts(report["devices"]["join"], "assembled", "incomplete", "combined") == (4998, 2, 19998)
    found = recorded(tmp_path)
    assert keys_of(found) == list(range(5000))
    config["devices"]["board"]["driver"]["rate"] = "max"
    run(tmp_path / "calm", config)
    assert [each[32:] for each in found] == [each[32:] for each in recorded(tmp_path / "calm")]


def test_the_buffer_is_in_memory_before_the_first_packet(tmp_path):
    with Node(tmp_path, node_of({"type": "udp", "listen": "127.0.0.1:0"}, **JOIN, buffer="48 MiB")) as node:
        node.wait_for_log("run 1 started")
        mappings = Path(f"/proc/{node.pid_of('join')}/smaps").read_text()
        resident_kib = int(re.search(r"weir-buffer-join.*?^Rss: +(\d+)", mappings, re.S | re.M)[1])
    assert resident_kib >= 48 * 1024


def test_the_examples_incomplete_image_fails_the_run_if_asked(tmp_path):
    config = shutil.copy(ROOT / "examples" / "images.yaml", tmp_path)
    report = run(tmp_path, config, "--set", "monitoring.listen=off", "--fail-on", "incomplete", expect=1)
    assert counts(report["devices"]["join"], "assembled", "incomplete") == (999, 1)


@pytest.mark.parametrize("options, message", [
    ({"key": "scna"}, "did you mean 'scan'"),
    ({"index": "scan"}, "must be different"),
    ({"per": "row"}, "only once"),
    ({"step": 30000}, "no image could have 4 parts"),
    ({"payload": {"size": 9}}, "does not fit the frames of 'board'"),
    ({"shape": [4, 4]}, "make 16 bytes, but 4 parts of 8 bytes are 32"),
    ({"dtype": "uint12"}, "unknown 'dtype'"),
    ({"buffer": "1 KiB"}, "too small"),
])
def test_what_cannot_work_is_refused(tmp_path, options, message):
    config = write_config(tmp_path, node_of(replay_of(tmp_path, packets([1])), **{**JOIN, **options}))
    assert message in weir("check", config, expect=2).stderr
