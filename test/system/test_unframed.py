"""What fits no frame is kept, is given back as the board sent it, and is framed by a mended format."""

import gzip
import json
import os
import random
import signal
import socket
import struct

import pytest

import analysis  # noqa: F401
import weir as package
from nodes import pcap
from plain_reader import PlainRecording
from support import Node, run_node, weir, write_config

DISK = {"type": "recorder", "directory": "data"}
PADDED = {"preset": "sim", "stride": 128}
WRONG_MAGIC = {"preset": "sim", "magic": {"offset": 0, "text": "WEIX"}}
UNCHECKED = {"byte_order": "little", "header": 0, "length": 50}


def frames(count, first=0):
    return [struct.pack("<4sIIIQQ", b"WEIR", 100, 0, 0, n, 1000 * n) + random.Random(n).randbytes(68)
            for n in range(first, first + count)]


def damaged_stream(count=2000):
    """It has a title, noise in many places and a cut frame at its end."""
    draw = random.Random(1)
    noisy = (frame + b"?" * draw.choice([0] * 20 + [1, 7, 300]) for frame in frames(count))
    return b"a title\n" + b"".join(noisy) + frames(1, count)[0][:50]


def replay(path, description="sim", **driver):
    return {"type": "readout", "driver": {"type": "sim", "replay": path, **driver}, "format": description}


def file_board(folder, data, description="sim", **driver):
    (folder / "input").write_bytes(data)
    return replay(folder / "input", description, **driver)


def chain(board, *stages):
    devices = {"board": board, **{f"stage{at}": stage for at, stage in enumerate(stages)}, "disk": DISK}
    names = list(devices)
    return {"devices": devices, "links": [{"from": a, "to": b} for a, b in zip(names, names[1:])]}


def export(folder, *flags, kind="raw", expect=0):
    weir("export", folder / "data", "--to", kind, "-o", folder / "export", *flags, expect=expect)
    return (folder / "export").read_bytes()


def verdict(result):
    return result.report["quality"], {loss["kind"]: loss["count"] for loss in result.report["losses"]}


def mend(folder, description, **driver):
    """Replays a folder's recording, and returns the result and the frames."""
    result = run_node(folder / "mended", chain(replay(folder / "data", description, **driver)), expect=0)
    return result, [bytes(frame.data) for frame in package.open(folder / "mended" / "data").stream()]


@pytest.mark.quick
@pytest.mark.parametrize("stage", [{"type": "relay"}, {"type": "compress", "codec": "lz4"}], ids=json.dumps)
def test_a_damaged_stream_comes_back_as_it_was_sent(tmp_path, stage):
    data = damaged_stream()
    result = run_node(tmp_path, chain(file_board(tmp_path, data), stage), expect=0)
    skipped = len(data) - 2000 * 100
    assert verdict(result) == ("degraded", {"skipped_bytes": skipped})
    assert export(tmp_path) == b"".join(frames(2000))
    assert export(tmp_path, "--as-sent") == data

    stream = package.open(tmp_path / "data").stream()
    assert b"".join(stream.as_sent()) == data
    pieces = list(stream.unframed())
    assert (pieces[0].frame, pieces[0].kind, pieces[0].data) == (0, "skipped", b"a title\n")
    assert sum(len(piece.data) for piece in pieces) == skipped

    again, _ = mend(tmp_path, "sim")
    assert verdict(again) == verdict(result) and export(tmp_path / "mended", "--as-sent") == data


def test_the_manual_is_enough_to_read_them(tmp_path):
    data = damaged_stream(100)
    run_node(tmp_path, chain(file_board(tmp_path, data)), expect=0)
    (file,) = tmp_path.glob("data/*/*.weir")
    assert PlainRecording(file).as_sent() == data


def test_an_unfinished_file_and_rotated_files_give_them_too(tmp_path):
    data = damaged_stream()
    config = chain(file_board(tmp_path, data))
    config["devices"]["disk"] = {**DISK, "rotate": {"size": "32 KiB"}}
    run_node(tmp_path, config, expect=0)
    assert export(tmp_path, "--as-sent") == data
    for file in tmp_path.glob("data/*/*.weir"):
        file.write_bytes(file.read_bytes()[:-64])
    assert export(tmp_path, "--as-sent", expect=1) == data
    with pytest.warns(package.DamageWarning):
        assert b"".join(package.open(tmp_path / "data").stream().as_sent()) == data


@pytest.mark.parametrize("as_capture", [False, True], ids=["stream", "datagrams"])
def test_padding_is_kept_and_is_no_loss(tmp_path, as_capture):
    padded = [frame + (bytes(28) if n % 2 else random.Random(n).randbytes(28))
              for n, frame in enumerate(frames(3000))]
    data = pcap(b"".join(padded[at:at + 3]) for at in range(0, 3000, 3)) if as_capture else b"".join(padded)
    assert verdict(run_node(tmp_path, chain(file_board(tmp_path, data, PADDED)))) == ("good", {})
    assert export(tmp_path, "--as-sent") == b"".join(padded)
    assert b"".join(package.open(tmp_path / "data").stream().as_sent()) == b"".join(padded)
    again, found = mend(tmp_path, PADDED, rate="1 MHz")
    assert verdict(again) == ("good", {}) and found == frames(3000)
    if as_capture:
        assert export(tmp_path / "mended", "--as-sent") == b"".join(padded)


@pytest.mark.parametrize("driver", [{}, {"rate": "1 MHz"}], ids=json.dumps)
@pytest.mark.parametrize("wrong", [WRONG_MAGIC, {"preset": "sim", "length": 40}, {**UNCHECKED, "length": 64}],
                         ids=["no frames", "parts of frames", "wrong frames"])
def test_a_mended_format_frames_a_stream_anew(tmp_path, wrong, driver):
    run_node(tmp_path, chain(file_board(tmp_path, b"".join(frames(3001)), wrong)))
    result, found = mend(tmp_path, "sim", **driver)
    assert verdict(result) == ("good", {}) and found == frames(3001)


@pytest.mark.parametrize("wrong", [WRONG_MAGIC, UNCHECKED, "raw"], ids=["malformed", "split", "raw"])
def test_a_mended_format_gets_each_datagram_whole(tmp_path, wrong):
    sent = frames(200)
    sent[70] = sent[70][:50]
    run_node(tmp_path, chain(file_board(tmp_path, pcap(sent), wrong)))
    assert mend(tmp_path, {"preset": "sim", "length": "datagram"})[1] == sent
    (tmp_path / "mended").rename(tmp_path / "first")
    result, found = mend(tmp_path, "sim")
    assert found == sent[:70] + sent[71:] and verdict(result)[1]["malformed"] == 1

    (tmp_path / "again").mkdir()
    capture = export(tmp_path, "--as-sent", kind="pcap")
    run_node(tmp_path / "again", chain(file_board(tmp_path / "again", capture, "raw")), expect=0)
    assert [bytes(frame.data) for frame in package.open(tmp_path / "again" / "data").stream()] == sent


def test_no_frame_spans_the_break_between_two_streams(tmp_path):
    (tmp_path / "one").write_bytes(b"".join(frames(10))[:-30])
    (tmp_path / "two").write_bytes(b"".join(frames(10, 10)))
    run_node(tmp_path, chain(replay([tmp_path / "one", tmp_path / "two"], "raw")), expect=0)
    assert mend(tmp_path, "sim")[1] == frames(9) + frames(10, 10)


@pytest.mark.parametrize("datagrams, good, fails", [(99, 0, False), (100, 49, True), (100, 50, False)])
def test_a_run_fails_if_less_than_half_of_100_datagrams_are_framed(tmp_path, datagrams, good, fails):
    sent = [b"other"] * (datagrams - good) + frames(good)
    result = run_node(tmp_path, chain(file_board(tmp_path, pcap(sent))), expect=int(fails))
    assert verdict(result)[1] == {"malformed": datagrams - good, **({"wrong_format": 1} if fails else {})}


@pytest.mark.parametrize("noise, good, fails", [(65535, 0, False), (65536, 0, True), (70000, 700, False)])
def test_a_run_fails_if_less_than_half_of_64_kib_are_framed(tmp_path, noise, good, fails):
    data = bytes(noise) + b"".join(frames(good))
    result = run_node(tmp_path, chain(file_board(tmp_path, data)), expect=int(fails))
    assert ("wrong_format" in verdict(result)[1]) == fails
    assert export(tmp_path, "--as-sent") == data


def test_a_live_board_with_a_wrong_format_is_trouble_and_survives_kills(tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as board:
        board.bind(("127.0.0.1", 0))
        port = board.getsockname()[1]
    driver = {"type": "udp", "listen": f"127.0.0.1:{port}"}
    config = chain({"type": "readout", "driver": driver, "format": WRONG_MAGIC}, {"type": "relay"})
    with Node(tmp_path, config) as node, socket.socket(type=socket.SOCK_DGRAM) as board:
        node.wait_for(lambda status: status["state"] == "running")
        for turn, victim in enumerate(["board", "stage0", "disk"]):
            for frame in frames(100, 100 * turn):
                board.sendto(frame, ("127.0.0.1", port))
            os.kill(node.pid_of(victim), signal.SIGKILL)
            node.wait_for(lambda status: status["devices"]["board"]["malformed"] == 100 * (turn + 1))
        node.wait_for(lambda status: "fits the format" in (status["devices"]["board"]["trouble"] or ""))
        assert verdict(node.stop().expect(1)) == ("failed", {"malformed": 300, "wrong_format": 1})
    assert mend(tmp_path, "sim")[1] == frames(300)


def test_kills_store_each_byte_once(tmp_path):
    data = damaged_stream(4000)
    config = chain(file_board(tmp_path, data, rate="2 kHz"), {"type": "relay"})
    with Node(tmp_path, config) as node:
        for turn, victim in enumerate(["stage0", "board", "disk"]):
            node.wait_for(lambda status: status["devices"]["disk"]["frames_out"] > 300 * (turn + 1))
            os.kill(node.pid_of(victim), signal.SIGKILL)
        node.wait().expect(0)
    (file,) = tmp_path.glob("data/*/*.weir")
    # This reader takes every chunk that it finds, so it would show one that is there twice.
    assert PlainRecording(file).as_sent() == data


def test_the_recorders_of_another_node_share_a_stream_without_frames(tmp_path, tmp_path_factory):
    address = f"ipc://{tmp_path_factory.mktemp('n')}/a"
    data = random.Random(2).randbytes(24 << 20)
    store = {"name": "store", "devices": {"a": DISK, "b": DISK},
             "links": [{"from": address, "to": ["a", "b"], "pattern": "push"}]}
    source = {**file_board(tmp_path, data), "pool": {"size": "1 MiB"}}
    with Node(tmp_path, store) as far:
        near = {"devices": {"board": source}, "links": [{"from": "board", "to": address}]}
        run_node(tmp_path / "near", near, expect=1)
        far.wait()
    assert export(tmp_path, "--as-sent") == data
    assert sum(file.stat().st_size for file in tmp_path.glob("data/*/*.weir")) < 1.1 * len(data)


def test_a_stage_that_makes_other_frames_passes_on_what_fits_none(tmp_path):
    slicer = {"type": "slicer", "width": "1 ms"}
    run_node(tmp_path, chain(file_board(tmp_path, b"".join(frames(1000)), WRONG_MAGIC), slicer), expect=1)
    assert mend(tmp_path, "sim", device="board")[1] == frames(1000)

    (tmp_path / "noisy").mkdir()
    run_node(tmp_path / "noisy", chain(file_board(tmp_path, damaged_stream()), slicer), expect=0)
    recording = package.open(tmp_path / "noisy" / "data")
    assert recording.stream().device == "stage0"
    assert next(recording.stream("board").unframed()).data == b"a title\n"
    assert weir("inspect", tmp_path / "noisy" / "data", "--json", expect=0).json()["quality"] == "degraded"
    assert export(tmp_path / "noisy", "--as-sent", expect=1) == b"".join(recording.stream("board").as_sent())
    export(tmp_path / "noisy", "--as-sent", "--device", "stage0", expect=2)


def test_an_export_that_lacks_some_of_what_was_sent_says_so(tmp_path):
    thin = {"type": "filter", "prescale": 2}
    run_node(tmp_path, chain(file_board(tmp_path, b"title" + b"".join(frames(10))), thin), expect=0)
    result = weir("export", tmp_path / "data", "--to", "raw", "--as-sent", "-o", tmp_path / "out", expect=1)
    assert "5 frames are not in these files" in result.stderr
    assert (tmp_path / "out").read_bytes() == b"title" + export(tmp_path)
    for flags in (["--to", "hdf5"], ["--to", "raw", "--source", "source=0"]):
        refusal = weir("export", tmp_path / "data", "--as-sent", "-o", "-", *flags, expect=2)
        assert "--as-sent" in refusal.stderr


def test_a_frame_that_is_too_large_counts_once_and_a_larger_pool_frames_it(tmp_path):
    description = {"byte_order": "little", "header": 4, "length": "trailer", "trailer": {"hex": "DEADBEEF"}}
    sent = [bytes(2 << 20 if n == 10 else 100) + bytes.fromhex("DEADBEEF") for n in range(21)]
    result = run_node(tmp_path, chain(file_board(tmp_path, b"".join(sent), description)), expect=1)
    assert verdict(result) == ("failed", {"too_large": 1})
    assert export(tmp_path) == b"".join(sent[:10] + sent[11:])
    assert mend(tmp_path, {**description, "max_length": "4 MiB"})[1] == sent


def test_a_stream_is_found_again_between_two_words(tmp_path):
    data = b"".join(frames(100)) + b"??" + b"".join(frames(100, 100))
    for description in ({"preset": "sim", "word": 4}, {"preset": "sim", "word": 4, "length": 100}):
        result = run_node(tmp_path, chain(file_board(tmp_path, data, description)), expect=0)
        assert verdict(result) == ("degraded", {"skipped_bytes": 2})


def test_other_traffic_in_a_capture_is_no_loss(tmp_path):
    other = pcap([b"other"] * 300, port=53)
    result = run_node(tmp_path, chain(file_board(tmp_path, other + pcap(frames(10))[24:])), expect=0)
    assert verdict(result) == ("good", {}) and result.report["devices"]["board"]["malformed"] == 300
    assert export(tmp_path, "--as-sent") == b"".join(frames(10))
    result = run_node(tmp_path, chain(file_board(tmp_path, other + pcap([b"bad", *frames(10)])[24:])))
    assert verdict(result) == ("degraded", {"malformed": 1})


def pcapng(payloads):
    def block(kind, body):
        body = body.ljust((len(body) + 3) // 4 * 4, b"\0")
        return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)

    packets = (pcap([payload])[40:] for payload in payloads)
    return (block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))
            + block(1, struct.pack("<HHI", 1, 0, 0))
            + b"".join(block(6, struct.pack("<5I", 0, 0, 0, len(packet), len(packet)) + packet)
                       for packet in packets))


def patched(data, at, patch):
    return data[:at] + patch + data[at + len(patch):]


CAPTURE, BLOCKS, PACKED = pcap(frames(50)), pcapng(frames(50)), gzip.compress(b"".join(frames(500)))
TENTH_RECORD, TENTH_BLOCK = len(pcap(frames(10))), len(pcapng(frames(10)))
DAMAGED = {
    "pcap": patched(CAPTURE, TENTH_RECORD + 8, b"\xff" * 4),
    "pcap length past the end": patched(CAPTURE, TENTH_RECORD + 8, struct.pack("<I", 60000)),
    "pcap zeros": patched(CAPTURE, TENTH_RECORD, bytes(16 * 158)),
    "pcapng": patched(BLOCKS, TENTH_BLOCK + 4, struct.pack("<I", 1)),
    "pcapng length past the end": patched(BLOCKS, TENTH_BLOCK + 4, struct.pack("<I", 60000)),
    "gzip": patched(PACKED, len(PACKED) // 2, b"damage"),
    "gzip start": patched(PACKED, 10, b"\xff" * 20),
    "gzip cut": PACKED[:-100],
    "gzip member": PACKED + b"?" + PACKED[1:],
    "gzip capture": gzip.compress(CAPTURE)[:-8] + b"sum!size",
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_file_fails_its_replay(tmp_path, name):
    result = run_node(tmp_path, chain(file_board(tmp_path, DAMAGED[name], "raw")), expect=1)
    assert f"{tmp_path}/input is damaged" in result.report["errors"][0]
    weir("inspect", tmp_path / "input", "--format", "sim", expect=1)


@pytest.mark.parametrize("data", [CAPTURE[:-7], CAPTURE[:-150], BLOCKS[:-7]],
                         ids=["pcap", "header", "pcapng"])
def test_a_capture_that_ends_inside_a_packet_degrades_its_replay(tmp_path, data):
    result = run_node(tmp_path, chain(file_board(tmp_path, data)), expect=0)
    assert verdict(result) == ("degraded", {"cut_captures": 1})
    assert export(tmp_path) == b"".join(frames(49))


def test_a_stop_inside_a_frame_is_no_loss(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        driver = {"type": "tcp", "connect": f"127.0.0.1:{server.getsockname()[1]}"}
        data = b"".join(frames(11))
        with Node(tmp_path, chain({"type": "readout", "driver": driver, "format": "sim"})) as node:
            with server.accept()[0] as connection:
                connection.sendall(data[:1000])
                node.wait_for(lambda status: status["devices"]["disk"]["frames_out"] == 10)
                connection.sendall(data[1000:1050])
                assert verdict(node.stop().expect(0)) == ("good", {})
    assert export(tmp_path, "--as-sent") == data[:1050]


@pytest.mark.parametrize("key, status",
                         [("lops=2", 2), ("generate.frams=2", 2), ("loops=2", 0), ("buffer=1MiB", 0)])
def test_a_replay_refuses_an_unknown_key_of_a_driver(tmp_path, key, status):
    (tmp_path / "input").write_bytes(b"".join(frames(10)))
    live = {"type": "readout", "driver": {"type": "udp", "listen": "127.0.0.1:6006"}, "format": "sim"}
    result = weir("run", write_config(tmp_path, chain(live)), "--replay", tmp_path / "input", "--output",
                  tmp_path / "out", "--set", f"devices.board.driver.{key}", expect=status)
    assert ("unknown key" in result.stderr) == (status == 2)


@pytest.mark.parametrize("text", ["", "# only a comment\n"])
def test_an_empty_format_file_is_refused(tmp_path, text):
    (tmp_path / "input").write_bytes(b"data")
    (tmp_path / "format.yaml").write_text(text)
    result = weir("inspect", tmp_path / "input", "--format", tmp_path / "format.yaml", expect=2)
    assert "format.yaml is empty" in result.stderr
