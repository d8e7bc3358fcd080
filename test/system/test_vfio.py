"""The `vfio` driver. All that needs a card is in guest_vfio.py."""

import pytest

from support import run_node, weir, write_config
from xdma_rig import run_with_xdma


def node_with(**driver):
    board = {"type": "readout", "driver": {"type": "vfio", "address": "03:00.0", **driver}}
    return {"devices": {"board": board, "bin": {"type": "discard"}},
            "links": [{"from": "board", "to": "bin"}]}


@pytest.mark.quick
def test_a_missing_card_is_named_with_the_cure(tmp_path):
    message = run_node(tmp_path, node_with(address="FFFE:ff:1F.7"), expect=1).stderr
    assert "there is no PCI device fffe:ff:1f.7" in message and "weir list" in message


@pytest.mark.parametrize("driver, message", [
    *(({"address": address}, "is not a PCI address")
      for address in ("03:00", "3:20.0", "03:00.8", "0:0:03:00.0", "../03:00.0", "03:00.0x")),
    ({"engine": "qdma"}, "xdma"),
    ({"channel": 4}, "0 to 3"),
    ({"descriptors": 1024}, "at most 1023"),
    ({"descriptor_size": 1000}, "multiple of 64"),
])
def test_bad_keys_are_refused_with_their_place(tmp_path, driver, message):
    refusal = weir("check", write_config(tmp_path, node_with(**driver)), expect=2).stderr
    assert message in refusal and "node.yaml:" in refusal


@pytest.mark.unsanitized
def test_it_reads_the_model_through_vfio_pci(tmp_path):
    run_with_xdma(tmp_path, "guest_vfio.py", modules="i2c-i801")
