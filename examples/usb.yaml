# Records a board with an FT601 bridge as it comes, with no frame format. `weir list` shows your board's ids.
#
#   weir run examples/usb.yaml
name: usb

devices:
  board:
    type: readout
    driver:
      type: usb
      vendor: 0x0403
      product: 0x601f
      chip: ft601
      # With several such boards, choose one by its serial number or by its port:
      # serial: "000000000001"
      # path: 2-1.4
    format: raw
  disk:
    type: recorder
    directory: data

links:
  - {from: board, to: disk}
