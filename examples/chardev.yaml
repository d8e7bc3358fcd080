# Records a PCIe board through the XDMA kernel driver. To try it with no board:
#   mkfifo /tmp/board
#   weir run examples/chardev.yaml --set devices.board.driver.path=/tmp/board
#   head -c 100M /dev/urandom > /tmp/board
name: chardev
devices:
  board:
    type: readout
    driver:
      type: chardev
      path: /dev/xdma0_c2h_0
    format: raw
  disk:
    type: recorder
    directory: data
links:
  - {from: board, to: disk}
