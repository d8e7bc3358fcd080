"""Files that weir 0.1.0 wrote open whole. They must never be made anew."""

import hashlib
import io
import json

import cbor2
import pytest

import support
from analysis import export_raw, verdict_of
from support import ROOT

import weir

# Two files: 23 compressed frames of a board that lost one, and the images and the slices made of them.
RUN = ROOT / "test" / "data" / "version1-run"
# Of what that release exported.
DIGESTS = {"board": "31a53b29d20ec2db9b5e2b64d662791314b8b09f4bc8a6d50ab698477e63eb2e",
           "join": "399a373da93d4f5ba5198150ae50f4cec10e422a95bbc43e418c148d7ca8317e",
           "slices": "54f097c75d4dbd1f8adfbcbdb1f7f05bae19b76bee736eb1aecc6049e42941fd"}
MESSAGES = ROOT / "test" / "data" / "version1.cbor"


@pytest.mark.parametrize("device", DIGESTS)
def test_each_stream_of_an_old_run_gives_its_bytes(tmp_path, device):
    exported, _ = export_raw(tmp_path, RUN, "--device", device)
    assert hashlib.sha256(exported).hexdigest() == DIGESTS[device]
    assert b"".join(frame.data for frame in weir.open(RUN).stream(device)) == exported


@pytest.mark.unsanitized
def test_an_old_run_is_complete_and_has_its_images_and_slices(tmp_path):
    found = verdict_of(tmp_path, RUN)
    assert (found["frames"], found["complete"], found["damaged_chunks"]) == (32, True, 0)
    assert found["losses"] == [{"device": "board", "kind": "missing", "count": 1, "effect": "degraded"}]
    recording = weir.open(RUN)
    assert [image.key for image in recording.stream("join").images() if not image.complete] == [2]
    assert [(each.epoch, each.index, len(each.frames)) for each in recording.stream("slices").slices()] == [
        (0, 0, 8), (0, 1, 7), (0, 2, 8)]


def test_an_old_message_file_gives_its_messages():
    shown = support.weir("channel", "--show", MESSAGES, "--json", expect=0).stdout.splitlines()
    assert [json.loads(line)["parts"] for line in shown] == [
        ["/lab/t", "21.5"], ["empty", ""], ["raw", {"hex": "00ff"}, "x"]]
    file = io.BytesIO(MESSAGES.read_bytes())
    assert cbor2.load(file)[:2] == ["weir messages", 1]
    assert [cbor2.load(file)[3] for _ in shown] == [
        [b"/lab/t", b"21.5"], [b"empty", b""], [b"raw", b"\0\xff", b"x"]]
    assert file.read() == b""
