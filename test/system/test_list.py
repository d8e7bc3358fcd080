"""`weir list` on this host. guest_chardev.py tries it on emulated devices."""

import re

import yaml

from support import weir


def checked_listing(folder):
    """Puts every snippet, as printed, through `weir check`. Returns the JSON, and the snippets' drivers."""
    found = weir("list", "--json", expect=0).json()
    snippets = re.findall(r"^ +(driver: .*)$", weir("list", expect=0).stdout, re.MULTILINE)
    assert snippets == [entry["yaml"] for entries in found.values() for entry in entries if entry["yaml"]]
    for snippet in snippets:
        (folder / "node.yaml").write_text(f"devices:\n  board:\n    type: readout\n    {snippet}\n"
                                          "  bin: {type: discard}\nlinks: [{from: board, to: bin}]\n")
        weir("check", folder / "node.yaml", expect=0)
    return found, [yaml.safe_load(snippet)["driver"] for snippet in snippets]


def test_every_snippet_is_valid_and_loopback_is_described(tmp_path):
    found, drivers = checked_listing(tmp_path)
    (loopback,) = [nic for nic in found["network"] if nic["name"] == "lo"]
    assert (loopback["addresses"][0], loopback["link"]) == ("127.0.0.1", "up") and loopback["mtu"] >= 1500
    assert {"type": "udp", "listen": "0.0.0.0:6006", "interface": "lo"} in drivers
    assert not any(card["class"].startswith("06") for card in found["pcie"] if card["vendor"] == "8086")
