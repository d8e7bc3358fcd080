# The chunks of a Timepix3 readout, as Serval writes and sends them.
byte_order: little
header: 8
magic: {offset: 0, text: TPX3}
source: {chip: {offset: 4, size: 1}}
length: {offset: 6, size: 2, add: 8}
# In some files each chunk starts with a word 0x50, which counts the chip's packets.
sequence: {offset: 8, size: 6, when: {offset: 15, size: 1, equals: 0x50}}
state:
  low_time: {by: [chip], after_loss: good}
  # A hit needs the global time only to within 13 s, so a lost one does no harm.
  global_time: {after_loss: good}
layout:
  - repeat: to_end
    do:
      - u64: word
      - switch: word[56..63]
        cases:
          0xB0..0xBF:
            - row:
                chip: chip
                x: 2 * word[53..59] + word[46]
                y: 4 * word[47..52] + word[44..45]
                tot: word[20..29]
                ftoa: word[16..19]
                ticks: unwrap(word[0..15] << 14 | word[30..43], 1 << 30, global_time)
          0x44:
            - set:
                low_time: word[16..47]
          0x45:
            - let:
                whole: word[16..31] << 32 | low_time
            - if: known(whole) and whole != 0
              then:
                - set: {global_time: whole}
          0x6A, 0x6B, 0x6E, 0x6F:
            - table: tdc
              row:
                chip: chip
                input: 1 if word[56..63] in (0x6A, 0x6F) else 2
                rising: word[56..63] in (0x6E, 0x6F)
                trigger: word[44..55]
                fine: word[5..8]
                ticks: unwrap(word[9..43], 1 << 35, 8 * global_time)
        else: []
clocks:
  hits: {rate: 40 MHz, board: []}
  tdc: {rate: 320 MHz, board: []}
