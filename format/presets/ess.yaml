# The readout of the European Spallation Source.
byte_order: little
header: 30
# A zero byte, and then one of the two header versions.
match: [{offset: 0, size: 1, equals: 0}, {offset: 1, size: 1, in: [0, 1]}]
magic: {offset: 2, text: ESS}
fields: {instrument: {offset: 5, size: 1}}
length: {offset: 6, size: 2}
payload: {offset: 1, size: 1, starts: [30, 32]}
source: {queue: {offset: 8, size: 1}}
time: {coarse: {offset: 10, size: 4}, fine: {offset: 14, size: 4}, factor: 88052500, rate: 88052500}
sequence: {offset: 26, size: 4}
