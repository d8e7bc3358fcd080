# DUNE's WIB over Ethernet.
byte_order: little
header: 32
length: 7200
source:
  detector: {offset: 0, size: 8, bits: 6..11}
  crate: {offset: 0, size: 8, bits: 12..21}
  slot: {offset: 0, size: 8, bits: 22..25}
  stream: {offset: 0, size: 8, bits: 26..33}
sequence: {offset: 0, size: 8, bits: 40..51}
time: {offset: 8, size: 8, rate: 62.5e6}
