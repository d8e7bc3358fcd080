# RD51 SRS with VMM3.
byte_order: big
header: 16
length: datagram
sequence: {offset: 0, size: 4}
magic: {offset: 4, text: VM3}
source: {fec: {offset: 7, size: 1, bits: 4..7}}
time: {offset: 8, size: 4, rate: 40e6}
