"""A USB board for tests in the guest: the model in test/rigs/usb, plugged into dummy_hcd.

    run_in_guest(tmp_path, "guest_usb.py", modules=usb_rig.MODULES, append=usb_rig.APPEND)
"""

import contextlib
import itertools
import os
import struct
import subprocess
from pathlib import Path

from conformance import Rig
from support import BIN_DIR, wait_until

MODULES = "dummy_hcd libcomposite usb_f_fs"
# Two buses, each with one port.
APPEND = "dummy_hcd.num=2"
# The model's registers: 64 bytes from FIRST_REGISTER, which holds 0x12345678 when it is plugged in.
REGISTER_BUS = {"type": "usb", "read_request": 0xB0, "write_request": 0xB1, "byte_order": "little"}
FIRST_REGISTER = 0x10000

GADGETS = Path("/sys/kernel/config/usb_gadget")
_numbers = itertools.count()


class UsbRig(Rig):
    chip = "bulk"
    ids = (0x1209, 0x0001)
    unit_ends = "transfer"

    def __init__(self, folder, port=0, serial="A1", ids=None):
        super().__init__(folder)
        vendor, product = ids or self.ids
        self.port, self.path = port, f"{port + 1}-1"
        self.sysfs = Path("/sys/bus/usb/devices", self.path)
        self.driver = {"type": "usb", "vendor": hex(vendor), "product": hex(product), "chip": self.chip}
        if not GADGETS.exists():
            subprocess.run(["mount", "-t", "configfs", "config", GADGETS.parent], check=True)
        name = f"board{os.getpid()}-{next(_numbers)}"
        self._gadget, self._mount = GADGETS / name, Path("/run", name)
        function = self._gadget / f"functions/ffs.{name}"
        for made in self._gadget, self._gadget / "configs/c.1", self._gadget / "strings/0x409", function:
            made.mkdir()
        (self._gadget / "idVendor").write_text(hex(vendor))
        (self._gadget / "idProduct").write_text(hex(product))
        (self._gadget / "strings/0x409/serialnumber").write_text(serial)
        (self._gadget / "configs/c.1/board").symlink_to(function)
        self._mount.mkdir()
        subprocess.run(["mount", "-t", "functionfs", name, self._mount], check=True)
        self._model = None
        self.come_back()

    def come_back(self):
        self._model = subprocess.Popen([BIN_DIR / "usb-gadget", self._mount, self.chip],
                                       stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        assert self._model.stdout.read(1), self._model.stderr.read()
        (self._gadget / "UDC").write_text(f"dummy_udc.{self.port}")
        wait_until((self.sysfs / f"{self.path}:1.0").exists, what="the board to be configured")

    def order(self, letter, data=b""):
        """Returns whether the model has carried it out. gadget.c lists the letters."""
        model = self._model
        with contextlib.suppress(BrokenPipeError):
            model.stdin.write(letter.encode() + struct.pack("<I", len(data)) + data)
            model.stdin.flush()
        return bool(model.stdout.read(1))

    def transmit(self, unit):
        self.order("T", unit)

    def vanish(self):
        if model := self._model:
            self._model = None
            model.kill()
            model.wait()
            wait_until(lambda: not self.sysfs.exists(), what="the board to leave the bus")
            assert model.stderr.read() == b""

    close = vanish


class Fx3Rig(UsbRig):
    chip = "fx3"
    ids = (0x04B4, 0x00F1)


class Ft232hRig(UsbRig):
    chip = "ft232h"
    ids = (0x0403, 0x6014)
    unit_ends = None


class Ft2232hRig(Ft232hRig):
    chip = "ft2232h"
    ids = (0x0403, 0x6010)


class Ft601Rig(UsbRig):
    chip = "ft601"
    ids = (0x0403, 0x601F)
