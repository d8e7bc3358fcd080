"""Boards of every kind in one node."""

import pytest

import usb_rig
from xdma_rig import run_with_xdma

pytestmark = pytest.mark.unsanitized


def test_usb_pcie_and_network_boards_in_a_guest(tmp_path):
    run_with_xdma(tmp_path, "guest_mixed.py", modules=usb_rig.MODULES, append=usb_rig.APPEND)
