"""Runs in the guest that test_mixed.py starts."""

from contextlib import closing

from conformance import FRAMED, make_frames
from support import Node, weir
from test_tcp import TcpRig
from test_udp import UdpRig
from usb_rig import Fx3Rig
from xdma_rig import XdmaRig


def test_one_node_reads_usb_pcie_and_network_boards_at_once(tmp_path):
    with (closing(Fx3Rig(tmp_path)) as usb, closing(XdmaRig(tmp_path)) as pcie,
          closing(UdpRig(tmp_path)) as udp, closing(TcpRig(tmp_path)) as tcp):
        rigs = {"usb": usb, "pcie": pcie, "udp": udp, "tcp": tcp}
        frames = {name: make_frames(range(1000 * at, 1000 * at + 40), 4096) for at, name in enumerate(rigs)}
        devices = {name: {"type": "readout", "driver": rig.driver, "format": FRAMED, "pool": {"size": 2**22}}
                   for name, rig in rigs.items()}
        config = {"devices": {**devices, "disk": {"type": "recorder", "directory": "data"}},
                  "links": [{"from": list(rigs), "to": "disk"}], "supervision": {"heartbeat": "5 min"}}
        with Node(tmp_path, config) as node:
            node.wait_for(lambda status: status["state"] == "running")
            for one_each in zip(*frames.values()):
                for rig, frame in zip(rigs.values(), one_each):
                    rig.transmit(frame)
            node.wait_for(lambda status: status["devices"]["disk"]["frames_out"] == 160)
            assert node.stop().expect(0).report["balanced"]
    for name in rigs:
        weir("export", tmp_path / "data", "--device", name, "--to", "raw", "-o", tmp_path / name, expect=0)
        assert (tmp_path / name).read_bytes() == b"".join(frames[name])
