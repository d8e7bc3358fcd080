# The binary files of PSI's DRS4 evaluation board.
byte_order: little
# An event has no length field, so the header's count of boards and channels must give it.
stream_header:
  - text: DRS2TIME
  - let: {event_bytes: 0}
  - while: next('B#')
    do:
      - skip: 4
      - set: {event_bytes: event_bytes + 8}
      - while: next('C')
        do:
          - skip: 4 + 1024 * 4
          - set: {event_bytes: event_bytes + 8 + 1024 * 2}
header: 24
magic: {offset: 0, text: EHDR}
length: layout
sequence: {offset: 4, size: 4}
layout:
  - repeat: {bytes: event_bytes}
    do:
      - text: B#
      - u16: board
      - text: T#
      - u16: trigger_cell
      - while: next('C')
        do:
          - skip: 1
          - decimal: channel
            size: 3
          - u32: scaler
          - u16: samples
            count: 1024
          - row: [event: sequence, board, channel, trigger_cell, scaler, samples]
