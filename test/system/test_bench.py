"""weir-bench runs, and its arithmetic is right. How fast anything is does not matter here."""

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


def test_link_takes_odd_sizes_and_bursts():
    table = bench("--pairs", 1, "--size", 9001, "--burst", 7).stdout
    assert "bursts of 7" in table and "\niceoryx " in table


def test_link_refuses_a_message_with_no_room_for_its_number():
    assert "--size" in bench("--size", 7, expect=2).stderr
