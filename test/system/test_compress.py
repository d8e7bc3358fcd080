"""The `compress` stage, and reading what it makes."""

import hashlib
import os
import random
import signal
import struct

import pytest

from nodes import board, chain, diamond, export_digest, stored
from plain_reader import PlainRecording, crc32c
from support import Node, run_node, weir, write_config
from test_samples import ENTRIES, counts, readout, recording

CODECS = {"lz4": 1, "zstd": 2}
KINDS = {name.partition("/")[0]: entry for name, entry in ENTRIES.items()}
FORMAT = {"byte_order": "little", "header": 8, "length": {"offset": 0, "size": 4},
          "sequence": {"offset": 4, "size": 4}}


def compress(codec, **keys):
    return {"type": "compress", "codec": codec, **keys}


def dull_board(folder, sizes, **driver):
    """A readout of frames that are mostly zeros, and those frames."""
    frames = [struct.pack("<II", size, number).ljust(size, b"\0") for number, size in enumerate(sizes)]
    (folder / "dump.bin").write_bytes(b"".join(frames))
    return {"type": "readout", "format": FORMAT,
            "driver": {"type": "sim", "replay": folder / "dump.bin", **driver}}, frames


def digest(frames):
    return hashlib.sha256(b"".join(frames)).hexdigest()


def only_file(folder):
    path, = recording(folder).glob("*.weir")
    return path


@pytest.mark.quick
@pytest.mark.parametrize("codec, level", [("lz4", 1), ("lz4", 9), ("zstd", 1), ("zstd", 9)])
def test_tiny_frames_shrink_and_come_back_through_inspect_export_and_replay(tmp_path, codec, level):
    source, frames = dull_board(tmp_path, random.Random(1).choices([32, 32, 32, 48], k=6000))
    report = run_node(tmp_path, chain(source, stage=compress(codec, level=level)), expect=0).report
    size = sum(map(len, frames))
    assert report["devices"]["relay"]["plain_bytes"] == size > 2 * report["devices"]["relay"]["packed_bytes"]

    summary = weir("inspect", recording(tmp_path), "--json", expect=0).json()
    assert (summary["frames"], summary["bytes"]) == (len(frames), size)
    assert summary["stored_bytes"] == only_file(tmp_path).stat().st_size < size / 2
    assert " to 1" in weir("inspect", recording(tmp_path), expect=0).stdout
    assert export_digest(recording(tmp_path)) == digest(frames)
    independent = PlainRecording(only_file(tmp_path))
    assert CODECS[codec] in independent.codecs and independent.raw() == b"".join(frames)

    source["driver"]["replay"] = recording(tmp_path)
    run_node(tmp_path / "again", chain(source), expect=0)
    assert export_digest(recording(tmp_path / "again")) == digest(frames)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("kind", list(KINDS) or ["none"])
def test_each_kind_of_sample_keeps_its_bytes_through_two_workers(samples, tmp_path, kind, codec):
    entry = KINDS[kind]
    assert run_node(tmp_path, diamond(readout(entry), compress(codec)), expect=0).report["balanced"]
    assert export_digest(recording(tmp_path)) == entry["frames_sha256"]
    summary = weir("inspect", recording(tmp_path), "--json", expect=0).json()
    assert counts(summary["sources"]) == counts(entry["sources"])


@pytest.mark.parametrize("codec", CODECS)
def test_frames_that_are_longer_than_their_file_replay_with_or_without_the_index(tmp_path, codec):
    source, frames = dull_board(tmp_path, [500_000] * 3)
    run_node(tmp_path, chain(source, stage=compress(codec)), expect=0)
    path = only_file(tmp_path)
    assert path.stat().st_size < 500_000
    source["driver"]["replay"] = path
    run_node(tmp_path / "again", chain(source), expect=0)
    assert export_digest(recording(tmp_path / "again")) == digest(frames)

    path.write_bytes(path.read_bytes()[:-64])
    assert weir("inspect", path, "--json", expect=1).json()["bytes"] == 1_500_000


@pytest.mark.parametrize("codec", CODECS)
def test_noise_goes_on_plain(tmp_path, codec):
    noise = random.Random(2).randbytes(200_000)
    (tmp_path / "noise.bin").write_bytes(noise)
    source = {"type": "readout", "format": {"byte_order": "little", "header": 0, "length": 1000},
              "driver": {"type": "sim", "replay": "noise.bin"}}
    report = run_node(tmp_path, chain(source, stage=compress(codec)), expect=0).report
    assert report["devices"]["relay"]["incompressible"] == 200
    independent = PlainRecording(only_file(tmp_path))
    assert independent.codecs == {0} and independent.raw() == noise


def test_a_lossy_link_behind_it_drops_whole_batches_and_counts_their_frames(tmp_path):
    source, frames = dull_board(tmp_path, [512] * 20_000, rate="20 kHz")
    config = chain(source, stage=compress("lz4"))
    config["links"][1].update(when_full="drop_newest", queue=2)
    report = run_node(tmp_path, config, expect=0).report
    disk = report["devices"]["disk"]
    dropped = sum(sum(device["dropped"].values()) for device in report["devices"].values())
    assert report["balanced"] and disk["frames_out"] + dropped == len(frames)
    kept = PlainRecording(only_file(tmp_path)).frames
    assert len(kept) == disk["frames_out"] > 0
    assert all(frame == frames[number] for (_, number), (_, frame) in kept.items())


def resealed(chunk, body):
    head = chunk[:56] + struct.pack("<I", crc32c(body))
    return head + struct.pack("<I", crc32c(head)) + body


@pytest.mark.quick
@pytest.mark.parametrize("codec", CODECS)
def test_a_damaged_chunk_costs_only_its_own_frames(tmp_path, codec):
    source, frames = dull_board(tmp_path, [1024] * 3000)
    run_node(tmp_path, chain(source, stage=compress(codec)), expect=0)
    data = only_file(tmp_path).read_bytes()
    chunks = PlainRecording(only_file(tmp_path)).chunks
    _, offset, size, count = next(chunk for chunk in chunks if chunk[0] == 1)
    chunk = data[offset:offset + size]
    plain_size, = struct.unpack_from("<I", chunk, 64)
    damaged = [(chunk[:-9] + bytes([chunk[-9] ^ 1]) + chunk[-8:], "wrong checksum"),
               (resealed(chunk, chunk[64:68] + b"\xff" * (size - 68)), "cannot decompress"),
               (resealed(chunk[:6] + b"\x09" + chunk[7:], chunk[64:]), "does not know codec 9")]
    damaged += [(resealed(chunk, struct.pack("<I", wrong) + chunk[68:]), "cannot decompress")
                for wrong in (0, plain_size - 1, plain_size + 1, 2**32 - 1)]
    for replacement, cause in damaged:
        (tmp_path / "bad.weir").write_bytes(data[:offset] + replacement + data[offset + size:])
        summary = weir("inspect", tmp_path / "bad.weir", "--json", expect=1).json()
        assert (summary["damaged_chunks"], summary["frames"]) == (1, len(frames) - count)
        assert cause in summary["damage"][0]["cause"]


@pytest.mark.parametrize("codec", CODECS)
def test_kills_of_the_workers_and_the_recorder_lose_nothing(tmp_path, codec):
    source, frames = dull_board(tmp_path, [512] * 2000, rate="50 kHz", loops=100_000)
    with Node(tmp_path, diamond(source, compress(codec))) as node:
        for victim in "a", "disk", "b", "relay":
            before = stored(node.status())
            node.wait_for(lambda status: stored(status) > before)
            os.kill(node.pid_of(victim), signal.SIGKILL)
            node.wait_for(lambda status: status["devices"][victim]["restarts"] == 1)
        report = node.stop().expect(0).report
    total = report["devices"]["board"]["frames_out"]
    assert report["balanced"] and stored(report) == total
    assert export_digest(recording(tmp_path)) == digest(frames[n % len(frames)] for n in range(total))


@pytest.mark.parametrize("stage, sink, message", [
    (compress("lz4", level=13), None, "from 1 to 12"),
    (compress("zstd", level=20), None, "from 1 to 19"),
    (compress("gzip"), None, "zstd"),
    (compress("lz4"), {"type": "verify"}, "put it before the 'compress' stage"),
])
def test_check_names_what_cannot_work(tmp_path, stage, sink, message):
    assert message in weir("check", write_config(tmp_path, chain(board(), sink, stage)), expect=2).stderr
