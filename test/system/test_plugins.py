"""Stages, sinks and drivers as plugins, the installed package, and `weir try`."""

import os
import shutil
import signal
import struct
import subprocess
import time

import pytest

from nodes import board, stored
from support import BIN_DIR, ROOT, Node, run_node, wait_until, weir, write_config

PLUGINS = BIN_DIR.parent / "plugins"
DISK = {"type": "recorder", "directory": "data"}
FRAMES = 4000

# In C, and with its structs written out as version 1 has them: it stands for a plugin built long ago.
OLD_PLUGIN = r"""
#include <stdint.h>
#include <string.h>
#include <unistd.h>

static uint64_t at;
static int count_up(void* self, unsigned char* buffer, size_t capacity, size_t* length) {
    if (at >= LIMIT) return 3;
    for (*length = 0; *length < 7 && at < LIMIT; ++at) buffer[(*length)++] = at % 251;
    return 0;
}
struct frame { uint32_t size; void* context; const void* data; size_t length; uint64_t stream, number; };
static int keep_even(void* self, const struct frame* frame) { return frame->number % 2; }

static const struct {
    uint32_t size, abi, kind, flags;
    const void *options, *fields, *format;
    uint64_t longest;
    void *create, *destroy, *frame, *idle, *flush, *finish, *start, *read, *stop;
} table = {120, ABI, KIND, FLAGS, .frame = keep_even, .read = count_up};
const void* ENTRY(void) { return &table; }
"""


def old_plugin(folder, **changes):
    macros = {"ABI": 1, "KIND": 1, "FLAGS": 0, "LIMIT": 1000, "ENTRY": "weir_plugin_entry", **changes}
    path = folder / "old.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path,
                    *(f"-D{name}={value}" for name, value in macros.items())],
                   input=OLD_PLUGIN, text=True, check=True)
    return path


def plugin(name, **options):
    library = PLUGINS / f"{name}.so" if isinstance(name, str) else name
    return {"type": "plugin", "library": library, **({"options": options} if options else {})}


def line(source=None, **devices):
    devices = {"board": source or board(frames=FRAMES, sources=4), **devices}
    names = list(devices)
    return {"devices": devices, "links": [{"from": one, "to": other} for one, other in zip(names, names[1:])]}


def fixed(length):
    return {"byte_order": "little", "header": 0, "length": length}


def exported(folder):
    weir("export", folder / "run-000001", "--to", "raw", "-o", folder / "frames.raw", expect=0)
    return (folder / "frames.raw").read_bytes()


def rows(folder):
    """What the probe saw of each frame: number, source, length, time and arrival."""
    return list(struct.iter_unpack("<5Q", exported(folder)))


def table(path):
    return [[int(cell) for cell in row.split(",")] for row in path.read_text().splitlines()]


def kill(node, name, times):
    """Kills a device several times, each after it has passed on more."""
    for restarts in range(times):
        before = stored(node.status(), name)
        status = node.wait_for(lambda now: now["devices"][name]["restarts"] == restarts
                               and now["devices"][name]["pid"] and stored(now, name) > before)
        os.kill(status["devices"][name]["pid"], signal.SIGKILL)
        node.wait_for(lambda now: now["devices"][name]["restarts"] > restarts)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A run directory, and its frames."""
    folder = tmp_path_factory.mktemp("recorded")
    run_node(folder, line(board("20 kHz", frames=FRAMES, sources=4), disk=DISK), expect=0)
    data = exported(folder / "data")
    return folder / "data" / "run-000001", [data[at:at + 256] for at in range(0, len(data), 256)]


def source_of(frame):
    return struct.unpack_from("<I", frame, 8)[0]


@pytest.mark.unsanitized
def test_a_stage_builds_against_an_installed_weir_and_its_crash_costs_one_frame(tmp_path):
    for component in ("program", "development"):
        subprocess.run(["cmake", "--install", BIN_DIR.parent, "--prefix", tmp_path / "first",
                        "--component", component], check=True)
    prefix = (tmp_path / "first").rename(tmp_path / "moved since")
    project = shutil.copytree(ROOT / "examples" / "plugins", tmp_path / "project",
                              ignore=shutil.ignore_patterns("build"))
    source = (project / "threshold.cpp").read_text()
    crash = "if (frame.number() == 1234) { __builtin_trap(); }\n        const bool hit"
    source = source.replace("const bool hit", crash)
    assert len(source.splitlines()) < 40
    (project / "threshold.cpp").write_text(source)
    subprocess.run(["cmake", "-GNinja", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}"], cwd=project,
                   check=True)
    subprocess.run(["cmake", "--build", "build", "--target", "threshold"], cwd=project, check=True)

    stage = {"type": "plugin", "library": "build/threshold.so", "options": {"field": "source", "level": 0}}
    report = run_node(project, line(cut=stage, disk=DISK), program=prefix / "bin" / "weir", expect=1).report
    assert report["complete"] and report["balanced"]
    assert (report["devices"]["cut"]["dead_lettered"], stored(report)) == (1, FRAMES - 1)
    [letter] = (project / "data" / "run-000001" / "dead-letter").iterdir()
    assert "000000001234" in letter.name


@pytest.mark.quick
def test_the_three_examples_run_in_a_row(tmp_path):
    (tmp_path / "build").symlink_to(PLUGINS)
    config = shutil.copy(ROOT / "examples" / "plugins" / "node.yaml", tmp_path)
    report = run_node(tmp_path, config, "--set", "monitoring.listen=off", expect=0).report
    assert [(row[1], row[3], row[4]) for row in table(tmp_path / "pulses.csv")] == [
        (pulse, 8, pulse) for pulse in range(900, 1000)]
    assert (report["devices"]["cut"]["hits"], report["devices"]["cut"]["filtered"]) == (100, 900)
    assert report["devices"]["board"]["pulses"] >= 1000 and report["sources"][0]["missing"] == 0


@pytest.mark.quick
def test_an_exception_counts_as_a_crash_on_that_frame(tmp_path):
    result = run_node(tmp_path, line(probe=plugin("probe", throw_at=40), disk=DISK), expect=1)
    assert "the plugin failed: no good: a frame of board" in result.stderr
    assert result.report["balanced"] and result.report["devices"]["probe"]["dead_lettered"] == 1
    assert [row[0] for row in rows(tmp_path / "data")] == [n for n in range(FRAMES) if n % 4 != 3 and n != 40]


def test_options_arrive_with_their_types_and_defaults(tmp_path):
    given = plugin("probe", label="a é", file="x y", loud="yes", gain="2e3", window="1 MB", timer="2 min",
                   mode="Padded")
    log = run_node(tmp_path, line(given=given, bare=plugin("threshold", field="source")), expect=0).stderr
    assert f"options: a é|{tmp_path}/x y|1|2000.000000|1000000|120000000000|padded" in log
    log = run_node(tmp_path, line(bare=plugin("probe")), expect=0).stderr
    assert f"options: |{tmp_path}/notes.txt|0|1.500000|4096|0|rows" in log


@pytest.mark.parametrize("device, word, message", [
    (plugin("probe", gian=2), "gian", "(did you mean 'gain'?)"),
    (plugin("probe", mode="paded"), "paded", "(did you mean 'padded'?)"),
    (plugin("probe", window="wide"), "wide", "key 'window'"),
    (plugin("probe", throw_at=2000000), "2000000", "expected at most 1000000"),
    (plugin("threshold", field="sorce"), "sorce", "the format of 'board' lacks (did you mean 'source'?)"),
    (plugin("cutter", channels=[5, 6400]), "6400", "expected at most 63"),
    (plugin("cutter", cuts=[{"field": "source", "wiat": "1 s"}]), "wiat", "(did you mean 'wait'?)"),
    (plugin("cutter", cuts=[{"field": "source"}, {"field": "sorce"}]), "sorce", "(did you mean 'source'?)"),
    (plugin("cutter", files="plain"), "plain", "expected keys with values"),
    (plugin("threshold"), "mine", "needs the key 'field'"),
    ({"type": "plugin", "libary": "a.so"}, "libary", "(did you mean 'library'?)"),
    (plugin("absent"), str(PLUGINS), "no such file"),
    (plugin("pulser"), str(PLUGINS), "is a driver, and no stage or sink"),
    (plugin(ROOT / "README.md"), str(ROOT), "as a shared library"),
])
def test_check_refuses_a_mistake_at_its_place(tmp_path, device, word, message):
    path = write_config(tmp_path, line(mine=device))
    number, text = next(pair for pair in enumerate(path.read_text().splitlines(), 1) if word in pair[1])
    error = weir("check", path, expect=2).stderr
    assert f"node.yaml:{number}:{text.index(word) + 1}: " in error and message in error


@pytest.mark.parametrize("changes, message", [
    ({"ABI": 999}, "was built for version 999 of the plugin interface"),
    ({"ENTRY": "other"}, "is no weir plugin"),
    ({"KIND": 7}, "neither a stage, a sink, a driver nor a device"),
    ({"FLAGS": 4}, "a flag that is not for a stage"),
])
def test_a_library_that_does_not_fit_is_refused(tmp_path, changes, message):
    config = line(mine=plugin(old_plugin(tmp_path, **changes)))
    assert message in weir("check", write_config(tmp_path, config), expect=2).stderr


def test_a_library_that_was_cut_short_is_refused(tmp_path):
    (tmp_path / "cut.so").write_bytes((PLUGINS / "threshold.so").read_bytes()[:3000])
    config = line(mine=plugin(tmp_path / "cut.so"))
    assert "is cut short" in weir("check", write_config(tmp_path, config), expect=2).stderr


def test_a_stage_is_no_driver(tmp_path):
    config = line({"type": "readout", "driver": plugin("probe")}, disk=DISK)
    assert "is a stage, and no driver" in weir("check", write_config(tmp_path, config), expect=2).stderr


def test_a_plugin_of_the_first_version_runs(tmp_path):
    report = run_node(tmp_path, line(mine=plugin(old_plugin(tmp_path))), expect=0).report
    assert (stored(report, "mine"), report["devices"]["mine"]["filtered"]) == (FRAMES // 2, FRAMES // 2)


@pytest.mark.parametrize("prefix", ["old", "rebuilt"])
def test_the_examples_of_the_first_release_run(tmp_path, prefix):
    config = line({"type": "readout", "driver": plugin(f"{prefix}_pulser", period="100 us")},
                  cut=plugin(f"{prefix}_threshold", field="pulse", level=90),
                  table=plugin(f"{prefix}_csv", file="out.csv", field="pulse"))
    report = run_node(tmp_path, config, "--frames", 100, expect=0).report
    assert [row[4] for row in table(tmp_path / "out.csv")] == list(range(90, 100))
    assert report["devices"]["cut"]["hits"] == 10


def test_the_header_is_plain_c():
    subprocess.run(["cc", "-std=c99", "-pedantic", "-Wall", "-Werror", "-fsyntax-only", "-xc", "-",
                    "-I", ROOT / "include"], input="#include <weir/device_abi.h>\n", text=True, check=True)


def test_a_counter_cannot_take_a_name_of_the_report(tmp_path):
    result = run_node(tmp_path, line(probe=plugin("probe", counter="filtered")), expect=1)
    assert "the counter name 'filtered' is one of weir's own" in result.stdout + result.stderr


def test_counters_show_in_metrics_and_the_timer_runs_while_idle(tmp_path):
    began = time.time()
    with Node(tmp_path, line(board("2 Hz"), probe=plugin("probe", timer="5 ms"))) as node:
        node.wait_for(lambda now: now["devices"]["probe"].get("idles", 0) > 5
                      and now["devices"]["probe"]["seen"] > 0)
        metrics = node.metrics()
        probe = node.stop().expect(0).report["devices"]["probe"]
    assert metrics.total("weir_plugin_seen_total", device="probe") > 0
    assert metrics.total("weir_plugin_idles_total", device="probe") > 5
    assert "# TYPE weir_plugin_idle_time gauge" in metrics.text
    assert began < probe["idle_time"] / 1e9 < time.time()
    assert (probe["seen"], probe["finishes"]) == (probe["frames_in"], 1)


def test_a_killed_rewriting_stage_gives_each_frame_once(tmp_path):
    with Node(tmp_path, line(board("20 kHz", sources=4), probe=plugin("probe"), disk=DISK)) as node:
        kill(node, "probe", 3)
        report = node.stop().expect(0).report
    wanted = [(n, n % 4, 256) for n in range(stored(report, "board")) if n % 4 != 3]
    assert [row[:3] for row in rows(tmp_path / "data")] == wanted
    assert report["balanced"] and stored(report) == len(wanted)


def test_a_killed_sink_loses_nothing(tmp_path):
    config = line(board("20 kHz"), csv=plugin("csv", file="out.csv", field="source"))
    with Node(tmp_path, config) as node:
        kill(node, "csv", 3)
        report = node.stop().expect(0).report
    assert {row[1] for row in table(tmp_path / "out.csv")} == set(range(stored(report, "board")))
    assert report["balanced"] and stored(report, "csv") == stored(report, "board")


def test_a_sink_sees_no_resend_when_the_stage_before_it_is_killed(tmp_path):
    sink = {**plugin("csv", file="out.csv", field="source"), "flush": "50 ms"}
    with Node(tmp_path, line(board("20 kHz"), relay={"type": "relay"}, csv=sink)) as node:
        kill(node, "relay", 3)
        report = node.stop().expect(0).report
    assert sorted(row[1] for row in table(tmp_path / "out.csv")) == list(range(stored(report, "board")))


def test_a_replay_runs_no_driver_and_only_a_safe_sink(tmp_path, recorded):
    config = line({"type": "readout", "driver": plugin("absent")},
                  csv=plugin("csv", file="out.csv", field="source"))
    report = run_node(tmp_path, config, "--replay", recorded[0], expect=0).report
    assert (report["devices"]["csv"]["type"], stored(report, "csv")) == ("discard", FRAMES)
    assert not (tmp_path / "out.csv").exists()

    config["devices"]["csv"] = plugin(old_plugin(tmp_path, KIND=2, FLAGS=2))
    report = run_node(tmp_path, config, "--replay", recorded[0], "--frames", 1, expect=0).report
    assert (report["devices"]["csv"]["type"], stored(report, "csv")) == ("plugin", 1)


def test_a_drivers_bytes_are_framed(tmp_path):
    source = {"type": "readout", "driver": plugin(old_plugin(tmp_path, KIND=3)), "format": fixed(10)}
    assert stored(run_node(tmp_path, line(source, disk=DISK), expect=0).report) == 100
    assert exported(tmp_path / "data") == bytes(at % 251 for at in range(1000))


def test_a_driver_that_never_runs_dry_still_stops(tmp_path):
    driver = plugin(old_plugin(tmp_path, KIND=3, LIMIT="UINT64_MAX"))
    config = line({"type": "readout", "driver": driver, "format": fixed(1000)}, bin={"type": "discard"})
    report = run_node(tmp_path, config, "--duration", "100ms", expect=0).report
    assert report["complete"] and stored(report, "bin") > 0


def test_a_driver_that_cannot_wait_has_its_drops_counted(tmp_path):
    driver = plugin(old_plugin(tmp_path, KIND=3, FLAGS=12, LIMIT="UINT64_MAX"))
    source = {"type": "readout", "driver": driver, "pool": {"size": "1 MiB"}}
    with Node(tmp_path, line(source, bin={"type": "discard"})) as node:
        node.wait_for(lambda now: stored(now, "bin") > 0)
        os.kill(pid := node.pid_of("bin"), signal.SIGSTOP)
        wait_until(lambda: node.status()["devices"]["board"]["dropped"].get("pool_full"))
        os.kill(pid, signal.SIGCONT)
        assert node.stop().expect(1).report["balanced"]


def test_try_prints_the_counts_and_records_what_is_kept(tmp_path, recorded):
    run, frames = recorded
    result = weir("try", PLUGINS / "threshold.so", run, "--option", "field=source", "--option", "level=3",
                  "-o", tmp_path / "kept", expect=0)
    assert "hits 1,000 Frames that reached the level" in " ".join(result.stdout.split())
    assert exported(tmp_path / "kept") == b"".join(frame for frame in frames if source_of(frame) == 3)


def test_try_gives_the_same_frames_and_timer_calls_each_time(tmp_path, recorded):
    run, frames = recorded
    probes = [weir("try", PLUGINS / "probe.so", run, "--option", "timer=100us", "--json", "-o", tmp_path / to,
                   expect=0).json()["devices"]["plugin"] for to in "ab"]
    seen = rows(tmp_path / "a")
    assert seen == rows(tmp_path / "b")
    assert [row[:4] for row in seen] == [(n, source_of(frame), 256, struct.unpack_from("<Q", frame, 24)[0])
                                         for n, frame in enumerate(frames) if source_of(frame) != 3]
    assert probes[0]["idles"] == probes[1]["idles"] > 0
    assert seen[0][4] < probes[0]["idle_time"] == probes[1]["idle_time"] < seen[-1][4] + 10**9


def test_a_replacement_starts_as_a_copy_of_the_frame(tmp_path):
    (tmp_path / "raw").write_bytes(b"".join(bytes([n, 9, 9]) for n in range(4)))
    weir("try", PLUGINS / "probe.so", tmp_path / "raw", "--option", "mode=padded", "-o", tmp_path / "out",
         "--format", "{byte_order: little, header: 1, length: 3, source: {source: {offset: 0, size: 1}}}",
         expect=0)
    assert exported(tmp_path / "out") == b"".join(bytes([n, 9, 9]) + bytes(37) for n in range(3))


def test_try_runs_a_sink(tmp_path, recorded):
    weir("try", PLUGINS / "csv.so", recorded[0], "--option", "file=out.csv", "--option", "field=source",
         cwd=tmp_path, expect=0)
    assert [row[4] for row in table(tmp_path / "out.csv")] == list(map(source_of, recorded[1]))


@pytest.mark.parametrize("name, option, status, message", [
    ("probe", "throw_at=5", 1, "1 dead_lettered"),
    ("probe", "gian=5", 2, "--option: unknown key 'gian'"),
    ("probe", "gain", 2, "expected KEY=VALUE"),
    ("pulser", "period=1s", 2, "is a driver"),
])
def test_try_fails_with_a_status_that_says_why(tmp_path, recorded, name, option, status, message):
    result = weir("try", PLUGINS / f"{name}.so", recorded[0], "--option", option, cwd=tmp_path, expect=status)
    assert message in result.stdout + result.stderr


def test_lists_and_maps_arrive_with_their_types_and_defaults(tmp_path):
    given = plugin("cutter", channels="0x10", files={"a.b": "one", "c": "/two"},
                   cuts=[{"field": "source"}, {"field": "source", "wait": "2 ms"}])
    log = run_node(tmp_path, line(given=given), expect=0).stderr
    assert f"options: 16 a.b={tmp_path}/one c=/two source/1000 source/2000000." in log
    assert "options: 1 2 and no cuts." in run_node(tmp_path, line(bare=plugin("cutter")), expect=0).stderr


def test_a_batch_stage_takes_its_format_from_its_input(tmp_path):
    report = run_node(tmp_path, line(cutter=plugin("cutter"), disk=DISK), expect=0).report
    assert report["devices"]["cutter"]["largest"] > 1
    assert [source_of(frame) for frame, in struct.iter_unpack("32s", exported(tmp_path / "data"))] == [
        n % 4 for n in range(FRAMES) if n % 4 != 3]
    behind = line(cutter=plugin("cutter"), cut=plugin("threshold", field="source"))
    assert "reads the field 'source', which" in weir("check", write_config(tmp_path, behind), expect=2).stderr


def test_a_driver_takes_its_format_from_its_options(tmp_path):
    config = line({"type": "readout", "driver": plugin("zeros", length=12)}, disk=DISK)
    assert stored(run_node(tmp_path, config, expect=0).report) == 5


def test_a_plugin_can_refuse_the_format_of_its_input(tmp_path):
    source = {"type": "readout", "driver": plugin("pulser"), "format": fixed(8)}
    error = weir("check", write_config(tmp_path, line(source, cutter=plugin("cutter"))), expect=2).stderr
    assert "node.yaml:" in error and "cannot be used here: the input has no header" in error


def test_a_batch_sink_gets_each_frame_once(tmp_path):
    with Node(tmp_path, line(board("20 kHz"), relay={"type": "relay"}, adder=plugin("adder"))) as node:
        kill(node, "relay", 2)
        report = node.stop().expect(0).report
    assert report["devices"]["adder"]["total"] == sum(range(stored(report, "board")))


def fanned_out(frames):
    """What the plugin `fanout` makes of that many frames from two sources."""
    made, sums = [], [0, 0]
    for number in range(frames):
        sums[number % 2] += number
        for _ in range(number % 4):
            made.append((number, len(made), *sums, max(number - 2, 0)))
    return made + [(2**64 - 1, len(made), *sums, frames - 3)]


@pytest.mark.quick
def test_a_holding_stage_that_is_killed_has_exact_state_and_output(tmp_path):
    config = line(board("20 kHz", sources=2), fanout=plugin("fanout", die_at=[3, 1002]), disk=DISK)
    with Node(tmp_path, config) as node:
        node.wait_for(lambda now: now["devices"]["fanout"].get("seen", 0) > 2000)
        os.kill(node.pid_of("fanout"), signal.SIGKILL)
        node.wait_for(lambda now: now["devices"]["fanout"]["restarts"] == 3)
        report = node.stop().expect(0).report
    frames = stored(report, "board")
    assert rows(tmp_path / "data") == fanned_out(frames)
    assert report["balanced"] and report["devices"]["fanout"]["seen"] == frames


def test_a_holding_stage_that_is_killed_while_its_output_is_stuck_loses_nothing(tmp_path):
    config = line(board("400 Hz", sources=2), fanout=plugin("fanout", size="100 KiB"), disk=DISK)
    config["supervision"] = {"heartbeat": "60 s"}
    with Node(tmp_path, config) as node:
        node.wait_for(lambda now: stored(now) > 0)
        os.kill(pid := node.pid_of("disk"), signal.SIGSTOP)
        node.wait_for(lambda now: now["devices"]["fanout"]["waiting"] > 0
                      and now["devices"]["fanout"]["pool"]["free_slots"] == 0)
        os.kill(node.pid_of("fanout"), signal.SIGKILL)
        node.wait_for(lambda now: now["devices"]["fanout"]["restarts"] == 1)
        os.kill(pid, signal.SIGCONT)
        report = node.stop().expect(0).report
    data = exported(tmp_path / "data")
    assert [struct.unpack_from("<5Q", data, at) for at in range(0, len(data), 100 * 1024)] == fanned_out(
        stored(report, "board"))


def test_a_holding_stage_can_emit_while_no_frame_comes(tmp_path):
    config = line(board("2 Hz", sources=2), fanout=plugin("fanout", timer="5 ms"), disk=DISK)
    with Node(tmp_path, config) as node:
        node.wait_for(lambda now: stored(now) > 20)
        node.stop().expect(0)
    made = rows(tmp_path / "data")
    assert [row[1] for row in made] == list(range(len(made)))
    assert made[-1][0] == 2**64 - 1 and 2**64 - 2 in [row[0] for row in made]


def test_try_runs_a_holding_stage_with_a_list_option(tmp_path, recorded):
    command = ["try", PLUGINS / "sum.so", recorded[0], "--option", "fields=[source]",
               "--option", "frames=300"]
    assert weir(*command, "--json", cwd=tmp_path, expect=0).json()["devices"]["plugin"]["frames_out"] == 14
    weir(*command, "-o", tmp_path / "sums", expect=0)
    assert exported(tmp_path / "sums") == struct.pack("<14Q", *[450] * 13, 150)
    # The new frames have the format that the plugin chose.
    kept = weir("try", PLUGINS / "threshold.so", tmp_path / "sums" / "run-000001", "--option", "field=source",
                "--option", "level=450", "--json", cwd=tmp_path, expect=0).json()
    assert kept["devices"]["plugin_"]["hits"] == 13


def test_try_gives_a_holding_stage_the_same_timer_calls_each_time(tmp_path, recorded):
    for to in "ab":
        weir("try", PLUGINS / "fanout.so", recorded[0], "--option", "timer=20us", "-o", tmp_path / to,
             expect=0)
    assert rows(tmp_path / "a") == rows(tmp_path / "b")
    assert 2**64 - 2 in [row[0] for row in rows(tmp_path / "a")]


def test_a_holding_stage_that_always_fails_uses_up_its_restarts(tmp_path):
    config = line(fanout=plugin("fanout", size="2 MiB"), disk=DISK)
    result = run_node(tmp_path, {**config, "supervision": {"restarts": 2}}, expect=1)
    assert "it emits a frame of 2097152 bytes" in result.stderr
    assert "its restarts are used up" in result.stdout + result.stderr


def test_frames_that_are_kept_out_of_order_are_an_error(tmp_path):
    result = run_node(tmp_path, line(cutter=plugin("cutter", backwards=True)), "--frames", 3, expect=0)
    assert "only in the order of the batch" in result.stderr
