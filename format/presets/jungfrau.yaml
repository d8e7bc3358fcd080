# JUNGFRAU over UDP.
byte_order: little
header: 48
length: 8240
sequence: {coarse: {offset: 0, size: 8}, fine: {offset: 12, size: 4}, factor: 128}
time: {offset: 24, size: 8, rate: 10e6}
source: {module: {offset: 32, size: 2}, row: {offset: 34, size: 2}, column: {offset: 36, size: 2}}
fields: {frame: {offset: 0, size: 8}, packet: {offset: 12, size: 4}}
