# Records a PCIe card with an XDMA core, one frame for each AXI-Stream packet.
# Bind the card to vfio-pci first (docs/guide/drivers/vfio.md), and put in its address.
#   weir run examples/vfio.yaml
name: pcie
devices:
  board:
    type: readout
    driver: {type: vfio, address: "0000:03:00.0", engine: xdma, channel: 0}
    format: {byte_order: little, header: 8, length: transfer, max_length: 64 KiB, sequence: {offset: 4, size: 4}}
    pool: {size: 256 MiB}
  disk:
    type: recorder
    directory: data
links:
  - {from: board, to: disk}
