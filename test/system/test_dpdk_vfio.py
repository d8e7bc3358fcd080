"""The `dpdk` driver on an emulated NIC that is bound to vfio-pci. The tests are in guest_dpdk.py."""

import pytest

from guest import run_in_guest
from wire import BOARD_MAC, WEIR_MAC

pytestmark = pytest.mark.unsanitized


def test_an_emulated_nic_on_vfio(tmp_path):
    # Two NICs on a hub inside QEMU. The IOMMU has 39 address bits, as in many desktop computers.
    nics = [f"-netdev hubport,id=n{slot},hubid=0 -device e1000e,netdev=n{slot},addr={slot},mac={mac},romfile="
            for slot, mac in ((5, WEIR_MAC), (6, BOARD_MAC))]
    run_in_guest(tmp_path, "guest_dpdk.py", append="intel_iommu=on",
                 modules="vfio-pci vfio_iommu_type1 e1000e",
                 qemu="-machine kernel-irqchip=split -device intel-iommu,intremap=on " + " ".join(nics))
