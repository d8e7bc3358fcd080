# A SiTCP-style board that sends UDP only once its run bit is set. Put the board's own address in `bus`, and
# this host's in `listen`.
#
#   weir reg examples/registers.yaml dump
#   weir run examples/registers.yaml
name: registers
devices:
  board:
    type: readout
    driver: {type: udp, listen: "127.0.0.1:6006"}
    registers:
      bus: {type: rbcp, address: "127.0.0.1:4660"}
      map:
        control: {address: 0x10, fields: {run: 0, mode: 4..7}}
        status: {address: 0x11, access: read, fields: {ready: 0}}
        temperature: {address: 0x20, size: 2, access: read}
        errors: {address: 0x30, access: read, side_effects: true, description: A read clears it}
      on_start:
        - {write: control.mode, value: 3}
        - {expect: status.ready, value: 1, timeout: 2 s}
        - {wait: 10 ms}
        - {write: control.run, value: 1}
      on_stop:
        - {write: control.run, value: 0}
      poll: {every: 1 s, registers: [temperature, status.ready]}
  disk:
    type: recorder
    directory: data
links:
  - {from: board, to: disk}
