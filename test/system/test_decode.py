"""The stage `decode`, filters on its tables, and the ledger of hits."""

import json
import os
import random
import signal
import struct

import numpy as np
import pytest

from disks import disks_fixture  # noqa: F401
from nodes import pcap
from plain_tables import recorded_tables
from support import SAMPLES, Node, run_node, wait_until, weir, write_config
from timed import DISK, kill_in_turn, node_of, recorded

TABLES = SAMPLES / "tables.json"
ENTRIES = {entry["file"]: entry for entry in json.loads(TABLES.read_text())} if TABLES.exists() else {}
DECODE = {"type": "decode"}
PATIENT = {"heartbeat": "5 min"}

# A word of kind 0 is a hit, of kind 1 the upper bits of the time, and of kind 2 a trigger.
FORMAT = {
    "byte_order": "little", "header": 8, "length": {"offset": 0, "size": 2},
    "source": {"board": {"offset": 2, "size": 2}}, "sequence": {"offset": 4, "size": 4},
    "state": {"epoch": {"by": ["board"]}},
    "layout": [{"repeat": "to_end", "do": [
        {"u32": {"kind": "30..31", "channel": "24..29", "charge": "12..23 signed", "fine": "0..11"}},
        {"switch": "kind", "cases": {
            "0": [{"row": ["board", "channel", "charge", {"volts": "f32(charge / 10)"},
                           {"ticks": "epoch * 4096 + fine"}]}],
            "1": [{"set": {"epoch": "fine"}}],
            "2": [{"table": "triggers", "row": ["fine"]}]}}]}],
}


def packet(number, words, board=0):
    return struct.pack(f"<HHI{len(words)}I", 8 + 4 * len(words), board, number, *words)


class Beam:
    """Random frames of FORMAT from two boards. `hits` has (board, channel, charge, ticks or None)."""

    def __init__(self, frames=600):
        draw = random.Random(1)
        self.frames, self.hits, self.triggers = [], [], []
        epochs = {}
        for number in range(frames):
            board, words = number % 2, []
            for kind in draw.choices([0, 1, 2], [90, 1, 4], k=draw.randrange(60)):
                channel, charge, fine = draw.randrange(64), draw.randrange(-2048, 2048), draw.randrange(4096)
                words.append(kind << 30 | channel << 24 | charge % 4096 << 12 | fine)
                if kind == 0:
                    self.hits.append((board, channel, charge,
                                      epochs[board] * 4096 + fine if board in epochs else None))
                elif kind == 1:
                    epochs[board] = fine
                else:
                    self.triggers.append(fine)
            self.frames.append(packet(number // 2, words, board))


BEAM = Beam()


def replayed(folder, frames=BEAM.frames, rate="max", description=FORMAT, name="in"):
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(pcap(frames))
    return {"type": "readout", "driver": {"type": "sim", "replay": folder / name, "rate": rate},
            "format": description}


def through(board, **stages):
    """The board feeds `stage`, which decodes. The other stages and a recorder follow in a row."""
    devices = {"board": board, "stage": DECODE, **stages, "disk": DISK}
    return {"devices": devices, "supervision": PATIENT,
            "links": [{"from": one, "to": other} for one, other in zip(devices, list(devices)[1:])]}


def hit_rows(tables):
    return list(zip(*(tables["hits"][name].tolist() for name in ("board", "channel", "charge", "ticks"))))


def hits_to(report, *ends):
    """The counts of one branch that are not 0."""
    assert report["balanced"], report["ledger"]["imbalances"]
    branch, = [branch for branch in report["ledger"]["hits"] if branch["to"] == list(ends)]
    return {name: count for name, count in branch.items() if name != "to" and count}


def losses(report):
    return {(loss["kind"], loss["effect"]): loss["count"] for loss in report["losses"]}


def kill(node, name):
    pid = node.pid_of(name)
    os.kill(pid, signal.SIGKILL)
    node.wait_for(lambda status: status["devices"][name]["pid"] not in (pid, None))


def stop_recorder(node):
    """The run cannot end until the returned process goes on or dies."""
    node.wait_for(lambda status: status["state"] != "starting")
    os.kill(pid := node.pid_of("disk"), signal.SIGSTOP)
    return pid


def exact_sum(column):
    if isinstance(column, list):
        return sum(row.sum(dtype=float if row.dtype.kind == "f" else np.int64).item() for row in column)
    return sum(column.compressed().tolist())


@pytest.mark.parametrize("name", list(ENTRIES) or ["none"])
def test_a_sample_gives_its_table_though_the_stage_and_the_recorder_are_killed(samples, tmp_path, name):
    entry = ENTRIES[name]
    driver = {"type": "sim", "replay": samples / name, "rate": f"{(samples / name).stat().st_size} B/s",
              **{key: entry[key] for key in ["udp_port"] if key in entry}}
    config = through({"type": "readout", "driver": driver, "format": entry["format"]})
    with Node(tmp_path, config, "--hold") as node:
        recorder = stop_recorder(node)
        node.wait_for(lambda status: status["devices"]["stage"]["frames_in"] > 0)
        kill(node, "stage")
        os.kill(recorder, signal.SIGKILL)
        node.wait_for(lambda status: status["complete"])
        report = node.stop().expect(0).report
    assert report["devices"]["stage"]["restarts"] == 1 and report["devices"]["stage"]["undecoded"] == 0
    assert hits_to(report, "disk") == {"decoded": entry["rows"], "stored": entry["rows"]}
    hits = recorded_tables(tmp_path)["hits"]
    for column, total in entry["sums"].items():
        assert len(hits[column]) == entry["rows"]
        wanted = pytest.approx(total) if isinstance(total, float) else total
        assert exact_sum(hits[column]) == wanted, column
        if not isinstance(hits[column], list):
            assert np.ma.count_masked(hits[column]) == entry["unknown"].get(column, 0), column


def test_rows_keep_their_order_and_state_behind_workers_and_under_kills(tmp_path):
    config = node_of({**DECODE, "timeout": "5 min"}, workers=True, board=replayed(tmp_path, rate="200 Hz"))
    config["devices"]["board"]["driver"]["faults"] = {"stall": {"at": [590], "duration": "2 s"}}
    with Node(tmp_path, config) as node:
        kill_in_turn(node, ["stage", "a", "stage", "disk", "stage"], 60)
        report = node.wait().expect(0).report
    tables = recorded_tables(tmp_path)
    assert hit_rows(tables) == BEAM.hits and not tables["hits"]["stale"].any()
    assert tables["triggers"]["fine"].tolist() == BEAM.triggers
    assert hits_to(report, "disk") == {"decoded": len(BEAM.hits), "stored": len(BEAM.hits)}


def test_a_kill_between_two_table_frames_of_one_input_repeats_no_row(tmp_path):
    # Each frame gives 13 MB, so the stage's pool fills in the middle of the third.
    wide = {"byte_order": "little", "header": 8, "length": {"offset": 0, "size": 2},
            "state": {"count": {"initial": 0}},
            "layout": [{"repeat": "to_end", "do": [
                {"skip": 1}, {"set": {"count": "count + 1"}},
                {"row": [{f"c{index}": f"u64(count + {index})"} for index in range(32)]}]}]}
    board = replayed(tmp_path, [packet(0, [0] * 12_500)] * 4, "4 Hz", wide)
    config = through(board, last={"type": "filter", "where": "c31 == c0 + 31 and c0 % 100 == 0"})
    with Node(tmp_path, config) as node:
        node.wait_for(lambda status: status["state"] != "starting")
        os.kill(stopped := node.pid_of("last"), signal.SIGSTOP)
        node.wait_for(lambda status: status["devices"]["stage"]["waiting"] > 0
                      and status["devices"]["stage"]["pool"]["free_slots"] == 0)
        kill(node, "stage")
        os.kill(stopped, signal.SIGCONT)
        report = node.wait().expect(0).report
    assert recorded_tables(tmp_path)["hits"]["c0"].tolist() == list(range(100, 200_001, 100))
    assert hits_to(report, "disk") == {"decoded": 200_000, "stored": 2000, "cut": 198_000}


def test_a_deterministic_replay_gives_the_same_table_frames_each_time(tmp_path):
    config = through(replayed(tmp_path), pick={"type": "filter", "where": "charge > 0"})
    for name in ("first", "second"):
        run_node(tmp_path / name, config, "--replay", tmp_path / "in", "--deterministic", "--output", "data",
                 expect=0)
    assert recorded(tmp_path / "first") == recorded(tmp_path / "second")
    assert hit_rows(recorded_tables(tmp_path / "first")) == [hit for hit in BEAM.hits if hit[2] > 0]


def test_each_readout_has_its_own_state(tmp_path):
    boards = {"one": replayed(tmp_path), "two": replayed(tmp_path, [packet(0, [5])], name="other")}
    run_node(tmp_path, node_of(DECODE, **boards), expect=0)
    tables = recorded_tables(tmp_path)
    rows = list(zip(tables["hits"]["@readout"].tolist(), hit_rows(tables)))
    assert [row for name, row in rows if name == "one"] == BEAM.hits
    assert [row for name, row in rows if name == "two"] == [(0, 0, 0, None)]


def test_a_frame_that_cannot_be_decoded_is_counted_and_logged_once(tmp_path):
    frames = [packet(0, [1 << 30 | 1, 7]), *(packet(n, [8, 3 << 30]) for n in range(1, 51)), packet(51, [9])]
    result = run_node(tmp_path, through(replayed(tmp_path, frames, "1 kHz")), expect=0)
    assert (result.report["quality"], losses(result.report)) == ("degraded", {("undecoded", "degraded"): 50})
    assert result.report["devices"]["stage"]["undecoded_bytes"] == 50 * 16
    line, = [line for line in result.stderr.splitlines() if "cannot decode" in line]
    assert "switch" in line
    hits = recorded_tables(tmp_path)["hits"]
    assert (hits["ticks"].tolist(), hits["stale"].tolist()) == ([4103, 4105], [0, 1])


def test_a_frame_that_the_board_sent_twice_gives_its_hits_twice(tmp_path):
    frames = [packet(0, [1 << 30 | 1]), packet(1, [7]), packet(1, [7]), packet(2, [1 << 30 | 2, 9])]
    run_node(tmp_path, through(replayed(tmp_path, frames)), "--fail-on", "repeated", expect=1)
    hits = recorded_tables(tmp_path)["hits"]
    assert (hits["ticks"].tolist(), hits["stale"].tolist()) == ([4103, 4103, 8201], [0, 1, 0])


def test_a_row_that_is_too_long_fails_the_run_and_is_no_imbalance(tmp_path):
    waves = {"byte_order": "little", "header": 8, "length": {"offset": 0, "size": 2},
             "layout": [{"u32": "samples", "count": "to_end"}, {"row": ["samples"]}]}
    config = through(replayed(tmp_path, [packet(0, [1] * size) for size in (5, 500, 6)], description=waves))
    config["devices"]["stage"] = {**DECODE, "max_size": 100}
    report = run_node(tmp_path, config, expect=1).report
    assert losses(report) == {("oversized_rows", "failed"): 1}
    assert hits_to(report, "disk") == {"decoded": 3, "stored": 2, "dropped": 1}


@pytest.mark.parametrize("keys, passes", [
    ({"keep": {"channel": [3, {"min": 60}], "charge": {"min": -100.5, "max": 900}}},
     lambda board, channel, charge, ticks: (channel == 3 or channel >= 60) and -100 <= charge <= 900),
    ({"keep": {"volts": {"min": -50.1, "max": 0.3}, "ticks": {"min": 0}}},
     lambda board, channel, charge, ticks: -501 <= charge <= 3 and ticks is not None),
    ({"where": "ticks % 2 == 0 and charge < -channel", "keep": {"board": 1}},
     lambda board, channel, charge, ticks: board == 1 and charge < -channel and ticks is not None
     and ticks % 2 == 0),
], ids=["integers", "floats", "expression"])
def test_a_filter_cuts_rows_and_passes_other_tables(tmp_path, keys, passes):
    result = run_node(tmp_path, through(replayed(tmp_path), pick={"type": "filter", **keys}), expect=0)
    kept = [hit for hit in BEAM.hits if passes(*hit)]
    cut = len(BEAM.hits) - len(kept)
    tables = recorded_tables(tmp_path)
    assert hit_rows(tables) == kept and tables["triggers"]["fine"].tolist() == BEAM.triggers
    assert hits_to(result.report, "disk") == {"decoded": len(BEAM.hits), "stored": len(kept), "cut": cut}
    assert (result.report["quality"], losses(result.report)) == ("good", {("cut", "chosen"): cut})
    summary = [line.split() for line in result.stdout.splitlines()]
    assert ["disk", f"{len(BEAM.hits):,}", f"{len(kept):,}", f"{cut:,}", "0"] in summary
    stored = weir("inspect", tmp_path / "data", "--json", expect=0).json()
    assert losses(stored) == losses(result.report)


def test_a_filter_cuts_the_table_that_it_names(tmp_path):
    pick = {"type": "filter", "table": "triggers", "where": "fine < 100"}
    report = run_node(tmp_path, through(replayed(tmp_path), pick=pick), expect=0).report
    assert report["devices"]["pick"]["cut_rows"] == sum(fine >= 100 for fine in BEAM.triggers)
    tables = recorded_tables(tmp_path)
    assert tables["triggers"]["fine"].tolist() == [fine for fine in BEAM.triggers if fine < 100]
    assert hit_rows(tables) == BEAM.hits


def test_equal_filters_on_two_boards_each_name_their_own_rows(tmp_path):
    pick = {"type": "filter", "where": "charge >= 0"}
    devices = {"disk": DISK}
    links = []
    for side, fine in ("left", 5), ("right", 6):
        row = {side: replayed(tmp_path, [packet(0, [1 << 30, fine])], name=side), f"{side}_hits": DECODE,
               f"{side}_pick": pick}
        devices.update(row)
        links += [{"from": one, "to": other} for one, other in zip(row, [*list(row)[1:], "disk"])]
    run_node(tmp_path, {"devices": devices, "links": links}, expect=0)
    for name, line in ("left_pick", "0,0,0,0.0,5,0"), ("right_pick", "0,0,0,0.0,6,0"):
        exported = weir("export", tmp_path / "data", "--to", "csv", "--device", name, expect=0)
        assert exported.stdout.splitlines()[1:] == [line]


def test_an_expression_chooses_frames_by_their_fields(tmp_path):
    config = {"devices": {"board": replayed(tmp_path), "pick": {"type": "filter", "where": "board - 1 >= 0"},
                          "stage": DECODE, "disk": DISK},
              "links": [{"from": "board", "to": "pick"}, {"from": "pick", "to": "stage"},
                        {"from": "stage", "to": "disk"}]}
    report = run_node(tmp_path, config, expect=0).report
    assert losses(report) == {("filtered", "chosen"): 300}
    tables = recorded_tables(tmp_path)
    assert hit_rows(tables) == [hit for hit in BEAM.hits if hit[0] == 1] and not tables["hits"]["stale"].any()


@pytest.mark.quick
def test_every_branch_balances_under_kills(tmp_path):
    config = through(replayed(tmp_path, rate="200 Hz"),
                     pick={"type": "filter", "where": "charge > 0", "replicas": 2}, pack={"type": "compress"})
    config["devices"]["board"]["driver"]["faults"] = {"stall": {"at": [590], "duration": "2 s"}}
    config["devices"].update(all={"type": "discard"}, view={"type": "tap", "address": "tcp://127.0.0.1:0"})
    config["links"] += [{"from": "stage", "to": "all"}, {"from": "stage", "to": "view"}]
    kept = [hit for hit in BEAM.hits if hit[2] > 0]
    with Node(tmp_path, config, "--hold") as node:
        kill_in_turn(node, ["pick-1", "pack", "stage", "disk", "all"], 60)
        node.wait_for(lambda status: status["complete"])
        metrics = node.metrics()
        report = node.stop().expect(0).report
    decoded = len(BEAM.hits)
    assert hit_rows(recorded_tables(tmp_path)) == kept
    assert hits_to(report, "disk") == {"decoded": decoded, "stored": len(kept), "cut": decoded - len(kept)}
    assert hits_to(report, "all") == {"decoded": decoded, "stored": decoded}
    seen = hits_to(report, "view")
    assert decoded + seen.get("copied", 0) == seen.get("stored", 0) + seen.get("dropped", 0)
    assert metrics.total("weir_run_hits", to="disk", count="stored") == len(kept)
    assert metrics.total("weir_losses_total", kind="cut") == decoded - len(kept)


@pytest.mark.parametrize("clocked", ["hits", "triggers"])
def test_rows_in_untimed_count_as_hits_only_if_they_were_hits(tmp_path, clocked):
    description = json.loads(json.dumps(FORMAT)) | {"clocks": {clocked: {"column": "ticks", "rate": "1 GHz"}}}
    description["layout"][0]["do"][1]["cases"]["2"][0]["row"].append({"ticks": "epoch * 4096 + fine"})
    frames = [packet(0, [1, 2 << 30, 2 << 30, 1 << 30 | 1, 5, 2 << 30 | 6, 7])]
    config = through(replayed(tmp_path, frames, description=description), order={"type": "sort"})
    assert hits_to(run_node(tmp_path, config, expect=0).report, "disk") == {"decoded": 3, "stored": 3}


def test_hits_for_a_receiver_that_has_failed_are_dropped_and_no_imbalance(tmp_path):
    config = through(replayed(tmp_path, rate="300 Hz"))
    config["supervision"] = {**PATIENT, "restarts": 0}
    with Node(tmp_path, config) as node:
        recorder = stop_recorder(node)
        wait_until(lambda: node.status()["devices"]["stage"]["decoded"] == len(BEAM.hits))
        os.kill(recorder, signal.SIGKILL)
        report = node.wait().expect(1).report
    hits = hits_to(report, "disk")
    assert hits["dropped"] > 0 and hits["dropped"] + hits.get("stored", 0) == hits["decoded"]


def test_hits_that_a_full_disk_leaves_to_another_recorder_are_stored_once(tmp_path, disks):
    config = through(replayed(tmp_path, rate="2 kHz"))
    config["devices"]["full"] = {"type": "recorder", "directory": disks.make("small", "size=64k")}
    config["links"][-1].update(to=["disk", "full"], pattern="push")
    result = run_node(tmp_path, config, expect=0)
    assert "no space left" in result.stderr
    assert hits_to(result.report, "disk", "full") == {"decoded": len(BEAM.hits), "stored": len(BEAM.hits)}


@pytest.mark.parametrize("near, far", [
    ({"stage": DECODE}, {"pick": {"type": "filter", "table": "hits", "where": "charge > 0"}}),
    ({"stage": DECODE, "pick": {"type": "filter", "where": "charge > 0"}, "pack": {"type": "compress"}}, {}),
    ({}, {"stage": DECODE, "pick": {"type": "filter", "where": "charge > 0"}}),
], ids=["tables", "compressed tables", "frames"])
def test_hits_cross_a_link_between_nodes(tmp_path, tmp_path_factory, near, far):
    address = f"ipc://{tmp_path_factory.mktemp('n')}/a"

    def node(name, devices, row):
        links = [{"from": one, "to": other} for one, other in zip(row, row[1:])]
        links[0].update({"format": FORMAT} if name == "far" and "stage" in far else {})
        return {"name": name, "devices": devices, "links": links}

    with Node(tmp_path / "far", node("far", {**far, "disk": DISK}, [address, *far, "disk"])) as receiver:
        sender = node("near", {"board": replayed(tmp_path), **near}, ["board", *near, address])
        run_node(tmp_path / "near", sender, expect=0)
        report = receiver.wait().expect(0).report
    kept = [hit for hit in BEAM.hits if hit[2] > 0]
    assert hit_rows(recorded_tables(tmp_path / "far")) == kept
    hits = hits_to(report, "disk")
    came = hits["decoded" if "stage" in far else "received"]
    assert hits["stored"] == len(kept) == came - hits.get("cut", 0)


@pytest.mark.parametrize("changes, line, cause", [
    ({"board": {"format": "sim"}}, "stage:", "needs a format with a 'layout'"),
    ({"stage": {"max_size": 20}}, "max_size", "one row of 'hits' needs"),
    ({"pick": {"type": "decode"}}, "pick:", "tables already"),
    ({"pick": {"keep": {"chanel": 1}}}, "chanel", "no column 'chanel' (did you mean 'channel'"),
    ({"pick": {"keep": {"channel": -1}}}, "channel: -1", "would keep nothing"),
    ({"pick": {"keep": {"channel": "many"}}}, "many", "'many'"),
    ({"pick": {"where": "charge >"}}, "where", "charge >"),
    ({"pick": {"where": "adc > 1"}}, "where", "'adc'"),
    ({"pick": {"table": "trigger", "where": "fine"}}, "table: trigger", "did you mean 'triggers'"),
    ({"stage": {"type": "filter", "where": "charge > 1"}}, "where", "put a 'decode' stage first"),
])
def test_a_mistake_is_refused_with_its_line(tmp_path, changes, line, cause):
    config = through(replayed(tmp_path, []), pick={"type": "filter"})
    for name, keys in changes.items():
        config["devices"][name] = {**config["devices"][name], **keys}
    path = write_config(tmp_path, config)
    message = weir("check", path, expect=2).stderr
    assert cause in message
    assert line in path.read_text().splitlines()[int(message.split("node.yaml:")[1].split(":")[0]) - 1]


def test_readouts_with_different_tables_need_a_decode_each(tmp_path):
    boards = {"one": replayed(tmp_path, []), "two": replayed(tmp_path, [], description="srs")}
    path = write_config(tmp_path, node_of(DECODE, **boards))
    assert "use one decode for each" in weir("check", path, expect=2).stderr
