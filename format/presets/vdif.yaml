# The VLBI Data Interchange Format.
byte_order: little
header: 16
# Two spare bits and the version are all that every stream has in common.
match:
  - {offset: 4, size: 4, bits: 30..31, equals: 0}
  - {offset: 8, size: 4, bits: 29..31, in: [0, 1]}
time: {offset: 0, size: 4, bits: 0..29, rate: 1}
sequence: {offset: 4, size: 3, restarts_with: {offset: 0, size: 4, bits: 0..29}}
length: {offset: 8, size: 3, unit: 8}
max_length: 64 KiB
# Only a legacy header, which has bit 30 set, ends after 16 bytes.
payload: {offset: 0, size: 4, bits: 30, starts: [32, 16]}
source: {station: {offset: 12, size: 2}, thread: {offset: 14, size: 2, bits: 0..9}}
fields:
  frame: {offset: 4, size: 3}
  epoch: {offset: 7, size: 1, bits: 0..5}
  invalid: {offset: 0, size: 4, bits: 31}
