"""The `usb` driver: its keys here, and all that needs a board in guest_usb.py."""

import pytest

import usb_rig
from guest import run_in_guest
from support import run_node, weir, write_config


def node(**keys):
    return {"devices": {"board": {"type": "readout", "driver": {"type": "usb", **keys}},
                        "disk": {"type": "recorder", "directory": "data"}},
            "links": [{"from": "board", "to": "disk"}]}


@pytest.mark.parametrize("keys, ids", [
    ({"vendor": "0x1209", "product": 10}, "1209:000a"),
    ({"vendor": "0403", "product": "6014"}, "0403:6014"),
    ({"vendor": "1d50", "product": "0X6089"}, "1d50:6089"),
])
def test_a_missing_board_is_named_as_lsusb_would(tmp_path, keys, ids):
    message = run_node(tmp_path, node(**keys, serial="none such"), expect=1).stderr
    assert f"there is no USB device {ids} with serial 'none such'" in message


@pytest.mark.parametrize("keys, message", [
    ({}, "needs 'vendor' and 'product'"),
    ({"vendor": "0x10000"}, "a USB id of 16 bits"),
    ({"path": "/dev/ttyUSB0"}, "such as 2-1.4"),
    ({"path": "1-1", "endpoint": 0x80}, "from 0x81 to 0x8f"),
    ({"path": "1-1", "channel": 1}, "'channel' is for 'chip: ft601'"),
    ({"chip": "ft601", "endpoint": 0x81}, "0x82 to 0x85"),
    ({"chip": "ft2232h", "endpoint": 0x83}, "channel A alone"),
])
def test_bad_keys_are_refused(tmp_path, keys, message):
    assert message in weir("check", write_config(tmp_path, node(**keys)), expect=2).stderr


@pytest.mark.unsanitized
def test_boards_in_a_guest(tmp_path):
    run_in_guest(tmp_path, "guest_usb.py", modules=usb_rig.MODULES, append=usb_rig.APPEND)
