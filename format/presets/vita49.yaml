# VITA 49.2, in the DIFI profile.
byte_order: big
header: 28
# The packet type and the flags must announce a stream id, a class id, seconds and picoseconds,
# since the offsets below depend on all four.
match:
  - {offset: 0, size: 1, bits: 4..7, in: [1, 3, 4, 5, 6, 7]}
  - {offset: 0, size: 1, bits: 3, equals: 1}
  - {offset: 1, size: 1, bits: 6..7, in: [1, 2, 3]}
  - {offset: 1, size: 1, bits: 4..5, equals: 2}
sequence: {offset: 1, size: 1, bits: 0..3}
length: {offset: 2, size: 2, unit: 4}
source: {stream: {offset: 4, size: 4}, type: {offset: 0, size: 1, bits: 4..7}}
time: {coarse: {offset: 16, size: 4}, fine: {offset: 20, size: 8}, factor: 1e12, rate: 1e12}
