"""`weir guess` finds the frames of real and of random boards, and says so when there are none."""

import json
import math
import random
import struct

import pytest

from analysis import ENTRIES
from nodes import pcap
from random_boards import random_dump
from support import weir

# The frames of the files that expected.json lacks, from their sizes and headers.
OTHER_SAMPLES = {"caen/one_channel_WD1.dat": ("wavedump1", 10002),
                 "caen/three_channels_WD2.bin": ("wavedump2", 82),
                 "drs4/test.dat": ("drs4", 1000), "km3net/clb.dqd": ("km3net", 3),
                 "merlin/Single_9_Frame_CounterDepth_12_Rows_256.mib": ("merlin", 9),
                 "velodyne/vlp-16-test-90deg-1-50-frames.pcap": ("vlp16", 1902)}
SAMPLES_WITH_PRESETS = ["srs/example.pcapng", "ess/example_LET.pcapng", "vita49/Example1_1Msps_8bits.pcapng",
                        "vdif/sample_mwa.vdif", "mark5b/sample.m5b",
                        "tpx3/suann_socket_background_serval32.tpx3", "sls/jungfrau_double_d0_f0_0.raw"]


def guess(folder, data, *flags, expect=0):
    (folder / "board.bin").write_bytes(data)
    return weir("guess", folder / "board.bin", *flags, expect=expect)


def counts(report):
    sources = report["sources"]
    return report["frames"], len(sources), sum(source["missing"] or 0 for source in sources)


def expected(name):
    if name in OTHER_SAMPLES:
        return OTHER_SAMPLES[name][0], (OTHER_SAMPLES[name][1], 1, 0)
    described = ENTRIES[name]["format"]
    return described.get("preset") if isinstance(described, dict) else described, counts(ENTRIES[name])


def waveform(samples):
    rng = random.Random(1)
    values = [int(2000 + 50 * math.sin(i / 77) + rng.gauss(0, 4)) for i in range(samples)]
    return struct.pack(f"<{samples}H", *values)


def plain_frames(numbers, size=100):
    rng = random.Random(1)
    return [struct.pack(">HHH", 0xA55B, 0, number % 65536) + rng.randbytes(size - 6) for number in numbers]


@pytest.mark.parametrize("name", [*SAMPLES_WITH_PRESETS, "ouster/OS-0-32-U1_v2.2.0_1024x10.pcap",
                                  *OTHER_SAMPLES])
def test_a_real_file_gives_its_counts_without_presets(samples, name):
    found = weir("guess", samples / name, "--no-presets", "--json", expect=0).json()
    assert counts(found) == expected(name)[1]


@pytest.mark.parametrize("name", [*SAMPLES_WITH_PRESETS, "sls/scan242_d0_f0_3.raw", *OTHER_SAMPLES])
def test_a_real_file_gives_its_preset(samples, name):
    found = weir("guess", samples / name, "--json", expect=0).json()
    assert (found["preset"], counts(found)) == expected(name)


@pytest.mark.parametrize("seed", range(24))
def test_a_random_layout_gives_its_counts_and_a_format_that_works_unchanged(tmp_path, seed):
    dump = random_dump(seed)
    proposal = tmp_path / "guess.yaml"
    proposal.write_text(guess(tmp_path, dump.data).stdout)
    report = weir("inspect", tmp_path / "board.bin", "--format", proposal, "--json", expect=0).json()
    assert counts(report) == (dump.frames, dump.sources, dump.missing), dump.about
    assert "preset:" not in proposal.read_text()


@pytest.mark.parametrize("data, cause", [
    (b"", "it is empty"),
    (bytes(72000), "all its bytes are the same"),
    ("".join(f"line {i:05}\n" for i in range(999)).encode(), "it is text"),
    (random.Random(1).randbytes(72000), "no magic"),
    (waveform(9000), "no magic"),
    (pcap([random.Random(i).randbytes(7200) for i in range(20)]), "no magic"),
    (pcap([]), "no UDP datagram"),
], ids=["empty", "zeros", "text", "noise", "waveform", "noise in datagrams", "no datagrams"])
def test_a_file_without_frames_gives_no_format(tmp_path, data, cause):
    result = guess(tmp_path, data, "--json", expect=1)
    assert cause in result.stderr and json.loads(result.stdout)["found"] is False


@pytest.mark.quick
def test_the_port_with_the_most_bytes_is_chosen_and_named(tmp_path):
    data = pcap([b"ping"] * 90, port=53) + pcap(plain_frames(range(50)), port=7000)[24:]
    text = guess(tmp_path, data).stdout
    assert "to UDP port 7000" in text and "53 (90 datagrams)" in text and "frames: 50 " in text
    assert "no whole datagram to UDP port 9" in guess(tmp_path, data, "--udp-port", 9, expect=1).stderr


def test_arrival_times_give_the_rate_of_the_clock(tmp_path):
    rng = random.Random(1)
    frames = [struct.pack("<4sII", b"BORD", i, 62500 * i + rng.randrange(99)) + rng.randbytes(20)
              for i in range(300)]
    found = guess(tmp_path, pcap(frames), "--json").json()
    assert found["format"]["time"] == {"offset": 8, "size": 4, "rate": 62500000}
    assert found["findings"]["sequence"]["certainty"] == "sure"


def test_a_file_header_is_passed_over(tmp_path):
    data = random.Random(2).randbytes(777) + b"".join(plain_frames(range(200)))
    found = guess(tmp_path, data, "--json").json()
    assert (found["frames"], found["skipped_bytes"]) == (200, 0)
    assert "777" in found["findings"]["stream_header"]["value"]


def test_several_frames_in_a_datagram_are_told_apart(tmp_path):
    frames = plain_frames(range(300))
    found = guess(tmp_path, pcap([b"".join(frames[i:i + 3]) for i in range(0, 300, 3)]), "--json").json()
    assert (found["format"]["length"], counts(found)) == (100, (300, 1, 0))


def test_a_wrap_beyond_the_sample_narrows_the_counter(tmp_path):
    found = guess(tmp_path, b"".join(plain_frames(range(63000, 66000), size=500)), "--json").json()
    assert found["format"]["sequence"] == {"offset": 4, "size": 2} and found["sources"][0]["resets"] == 0


def test_nothing_is_sure_if_the_rest_of_the_file_contradicts_it(tmp_path):
    data = b"".join(plain_frames(range(2200), size=500)) + b"".join(plain_frames(range(400), size=730))
    found = guess(tmp_path, data, "--json").json()
    assert "sure" not in [finding["certainty"] for finding in found["findings"].values()]
