# RD51 SRS with VMM3.
byte_order: big
header: 16
length: datagram
sequence: {offset: 0, size: 4}
magic: {offset: 4, text: VM3}
source: {fec: {offset: 7, size: 1, bits: 4..7}}
time: {offset: 8, size: 4, rate: 40e6}
state:
  # Each VMM's latest marker, which may stand in an earlier datagram.
  marker: {by: [fec, vmm]}
layout:
  - repeat: to_end
    do:
      - u48: word
      - if: word[15]
        then:
          - let:
              vmm: word[38..42]
              offset: word[43..47]
              bcid: gray(word[16..27])
          - let:
              # Offset 31 stands for -1, and offset 16 for a time that is not valid.
              start: marker - 4096 if offset == 31 else marker + 4096 * offset
          - row:
              fec: fec
              vmm: vmm
              channel: word[8..13]
              adc: word[28..37]
              tdc: word[0..7]
              over_threshold: word[14]
              ticks: unknown if offset == 16 else start + bcid
        else:
          - let:
              vmm: word[10..14]
          - set:
              marker: word[16..47] << 10 | word[0..9]
