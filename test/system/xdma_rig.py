"""A model of an XDMA card (test/rigs/xdma) in a QEMU guest.

On the host, run_with_xdma() boots a guest that has the card. In that guest, XdmaRig works it.
"""

import enum
import os
import socket
import struct
import subprocess
from pathlib import Path

from conformance import Rig
from guest import run_in_guest
from support import BIN_DIR, TIMEOUT, wait_until

ADDRESS = "0000:00:05.0"
PCI = Path("/sys/bus/pci")
# BAR 0 has 4 KiB of plain registers. The first is read-only, and holds this.
USER_BAR_ID = 0xDA7AB0A2
# In the folder that host and guest share.
FEED = "xdma-feed"
SHARED_FOLDER = Path.cwd()
UNSAFE_INTERRUPTS = Path("/sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts")

Order = enum.IntEnum("Order", "FEED VANISH RETURN READ_ERROR BAD_RECORD OFFER_MSIX OFFER_MSI OFFER_NEITHER "
                              "DISCARD")


def run_with_xdma(folder, tests, *selection, qemu="", append="", modules="", **options):
    """guest.run_in_guest(), with the card in slot 5 behind an IOMMU, and the VFIO modules loaded."""
    feed = Path(folder) / FEED
    for tries_left in reversed(range(5)):
        (proxy, card_proxy), (qtest, card_qtest) = socket.socketpair(), socket.socketpair()
        with card_proxy, card_qtest:
            fds = card_proxy.fileno(), card_qtest.fileno()
            model = subprocess.Popen([BIN_DIR / "xdma-model", *map(str, fds), feed], pass_fds=fds)
        # The model's interrupts go past the IOMMU, so that must not remap them.
        machine = f"""-object memory-backend-memfd,id=ram,size=512M,share=on -machine memory-backend=ram
            -device intel-iommu,intremap=off -device x-pci-proxy-dev,id=xdma,fd={proxy.fileno()},addr=5
            -chardev socket,id=qtest,fd={qtest.fileno()} -object qtest,id=msi,chardev=qtest,log=none"""
        try:
            with proxy, qtest:
                return run_in_guest(folder, tests, *selection, qemu=f"{machine} {qemu}",
                                    append=f"intel_iommu=on {append}",
                                    modules=f"vfio_iommu_type1 vfio-pci {modules}",
                                    pass_fds=(proxy.fileno(), qtest.fileno()), **options)
        except AssertionError as failure:
            # With a proxied device, QEMU 7.2 now and then dies of SIGSEGV while the guest boots. Nothing else
            # is tried again: the feed is there as soon as a test has had the card.
            if "QEMU status 139" not in str(failure) or feed.exists() or not tries_left:
                raise
        finally:
            model.terminate()
            model.wait(TIMEOUT)


def unbind(address=ADDRESS):
    if (PCI / "devices" / address / "driver").exists():
        (PCI / "devices" / address / "driver/unbind").write_text(address)


def bind(address=ADDRESS, driver="vfio-pci"):
    if (PCI / "devices" / address / "driver").resolve().name != driver:
        unbind(address)
        (PCI / "devices" / address / "driver_override").write_text(driver)
        (PCI / "drivers_probe").write_text(address)


def group_node(address=ADDRESS):
    return Path("/dev/vfio") / (PCI / "devices" / address / "iommu_group").resolve().name


class XdmaRig(Rig):
    """Only for use in the guest. `options` are further keys of the driver."""

    unit_ends = "transfer"
    options = {}

    def __init__(self, folder):
        super().__init__(folder)
        self.driver = {"type": "vfio", "address": ADDRESS, "engine": "xdma", "channel": 0, **self.options}
        self._feed = open(SHARED_FOLDER / FEED, "ab", buffering=0)
        UNSAFE_INTERRUPTS.write_text("1")
        bind()
        self.order(Order.DISCARD)

    @staticmethod
    def _config(action):
        config = os.open(PCI / "devices" / ADDRESS / "config", os.O_RDWR)
        try:
            return action(config)
        finally:
            os.close(config)

    def config_word(self, offset):
        return int.from_bytes(self._config(lambda config: os.pread(config, 4, offset)), "little")

    def order(self, order):
        self._config(lambda config: os.pwrite(config, struct.pack("<I", order), 0xF0))

    def unsent(self):
        """How many of the bytes given to transmit() are still in the card."""
        return self.config_word(0xF0)

    def refused_writes(self):
        """How many of the card's writes the IOMMU has stopped."""
        return self.config_word(0xF4)

    def is_bus_master(self):
        return bool(self.config_word(4) & 4)

    def transmit(self, unit, ends_packet=True):
        record = struct.pack("<IHH", len(unit), self.driver["channel"], ends_packet) + unit
        assert self._feed.write(record) == len(record)
        self.order(Order.FEED)

    def wait_until_sent(self):
        wait_until(lambda: self.unsent() == 0, what="the card to send what it has")

    def vanish(self):
        """Every register reads as all ones."""
        self.order(Order.VANISH)

    def come_back(self):
        """As after a reload of the FPGA: even the BARs' addresses are forgotten."""
        self.order(Order.RETURN)

    def replug(self, offer=Order.OFFER_MSIX):
        """The kernel removes the card and finds it again, with these kinds of interrupt."""
        self.order(offer)
        (PCI / "devices" / ADDRESS / "remove").write_text("1")
        (PCI / "rescan").write_text("1")
        bind()

    def close(self):
        self._feed.close()
        assert self.refused_writes() == 0
