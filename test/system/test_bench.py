"""weir-bench runs, and its arithmetic is right. How fast anything is does not matter here."""

import json
import statistics

import pytest

from support import BIN_DIR, weir

pytestmark = pytest.mark.unsanitized


def bench(*arguments, expect=0):
    return weir("link", "--duration", "20ms", *arguments, program=BIN_DIR / "weir-bench", expect=expect)


def test_link_compares_every_peer_pair_by_pair():
    results = bench("--pairs", 2, "--json").json()
    rates = results["messages_per_second"]
    assert list(rates) == ["weir", "iceoryx", "zeromq"]
    assert (results["size"], results["burst"]) == (1024, 1)
    for peer in "iceoryx", "zeromq":
        ratios = [ours / theirs for ours, theirs in zip(rates["weir"]["each"], rates[peer]["each"])]
        assert len(ratios) == 2 and min(ratios) > 0
        assert results["weir_over"][peer]["each"] == pytest.approx(ratios)
        assert results["weir_over"][peer]["median"] == pytest.approx(statistics.median(ratios))


@pytest.mark.parametrize("flags", [[], ["--separate"]])
def test_link_takes_odd_sizes_and_bursts(flags):
    table = bench("--pairs", 1, "--size", 9001, "--burst", 7, *flags).stdout
    assert "bursts of 7" in table and "\niceoryx " in table


def test_link_refuses_a_message_with_no_room_for_its_number():
    assert "--size" in bench("--size", 7, expect=2).stderr


def test_recovery_kills_each_device_loses_nothing_and_cleans_up(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    results = weir("recovery", "--kills", 2, "--json", program=BIN_DIR / "weir-bench").json()
    assert results["restarts"] == {"readout": 2, "relay": 2, "recorder": 2}
    assert results["frames"] > 0
    for device in results["restarts"]:
        times = results["milliseconds"][device]
        assert len(times["each"]) == 2 and min(times["each"]) > 0
        assert times["median"] == pytest.approx(statistics.median(times["each"]))
        assert times["p90"] == times["max"] == max(times["each"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("flag, value", [("--kills", 0), ("--rate", "fast")])
def test_recovery_names_a_bad_flag(flag, value):
    assert flag in weir("recovery", flag, value, program=BIN_DIR / "weir-bench", expect=2).stderr


def test_stages_runs_each_stage_under_each_load(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    results = weir("stages", "--frames", 1, "--json", program=BIN_DIR / "weir-bench", expect=0).json()
    frames_out = {name: [stage[load]["frames_out"] for load in ("usual", "ten_times", "1000_sources")]
                  for name, stage in results["stages"].items()}
    every = [16_000, 160_000, 16_000]
    assert frames_out == {"relay": every, "lz4": every, "zstd": every, "assembler": [1000, 10_000, 1000],
                          "slicer": [16, 160, 16], "trigger": [8000, 80_000, 8000]}
    for stage in results["stages"].values():
        long = stage["ten_times"]
        assert long["bytes_per_second"] == pytest.approx(160_000 * 1024 / long["seconds"])
        ratio = long["bytes_per_second"] / stage["memcpy_bytes_per_second"]
        assert stage["over_memcpy"] == pytest.approx(ratio)
        assert long["peak_bytes"] > 0 and long["cpu_seconds"] > 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments, rows", [
    (["round-trip"], {"polling, median": ["iceoryx"], "polling, 99th percentile": ["iceoryx"],
                      "sleeping, median": ["zeromq"], "sleeping, 99th percentile": ["zeromq"]}),
    (["node"], {"1 KiB": ["zeromq"]}),
    (["scale"], {"sources": ["1"], "receivers": ["1"], "devices": ["2"], "scrapes": ["none"], "start": [],
                 "idle": []}),
    (["start", "--buffer", "16 MiB"], {"start, 16 MiB": [], "stop, 16 MiB": []}),
    (["recorder", "--sizes", "8 KiB"], {"8 KiB": ["fio", "fio, 4 at once"]}),
    (["udp", "--sizes", "1 KiB"], {"1 KiB": ["recvmmsg"]}),
    (["dpdk", "--sizes", 64], {"64 B": ["testpmd"]}),
    (["chardev"], {"FIFO": ["dd bs=64K", "dd bs=1M"]})], ids=lambda value: next(iter(value)))
def test_a_contest_gives_each_row_its_references_and_cleans_up(tmp_path, monkeypatch, arguments, rows):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    results = weir(*arguments, "--pairs", 1, "--duration", "50 ms", "--json", program=BIN_DIR / "weir-bench",
                   expect=0).json()
    assert {row["label"]: list(row["first_over"]) for row in results["rows"]} == rows
    for row in results["rows"]:
        first = next(iter(row["figures"].values()))["median"]
        for name, ratio in row["first_over"].items():
            if row["figures"][name]["median"]:
                assert ratio["median"] == pytest.approx(first / row["figures"][name]["median"])
    assert not list(tmp_path.iterdir())


def test_framing_compares_a_description_with_a_loop():
    table = weir("framing", "--pairs", 1, "--duration", "20 ms", program=BIN_DIR / "weir-bench", expect=0)
    assert "weir" in table.stdout and "by hand" in table.stdout


def test_decode_compares_each_preset_with_a_loop_that_gives_the_same_hits(samples):
    results = weir("decode", "--samples", samples, "--pairs", 1, "--duration", "10 ms", "--json",
                   program=BIN_DIR / "weir-bench", expect=0).json()
    assert [row["label"] for row in results["rows"]] == ["srs", "tpx3", "evt2", "wavedump1"]
    assert all(row["first_over"]["by hand"]["median"] > 0 for row in results["rows"])


def test_sort_gives_the_order_of_a_stable_sort_on_each_set_of_hits(samples):
    results = weir("sort", "--samples", samples, "--pairs", 1, "--duration", "10 ms", "--json",
                   program=BIN_DIR / "weir-bench", expect=0).json()
    assert len(results["rows"]) == 7
    assert all(row["first_over"]["std::sort"]["median"] > 0 for row in results["rows"])


def test_soak_kills_and_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    *rounds, last = map(json.loads, weir("soak", "--duration", "500 ms", "--interval", "200 ms",
                                         program=BIN_DIR / "weir-bench", expect=0).stdout.splitlines())
    assert last["balanced"] and last["frames"] == last["acquired"]
    assert 0 < sum(last["restarts"].values()) <= len(rounds)
    assert all(line["private_mib"] > 0 for line in rounds)
