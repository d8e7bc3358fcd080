# The raw files of PSI's detectors. You must add the length.
byte_order: little
header: 48
# The length is the image size in the master file plus 112, as here for a JUNGFRAU half module.
#length: 524400
# A mask of 64 bytes, with a bit for each packet, lies between the header and the image.
payload: 112
sequence: {offset: 0, size: 8}
time: {offset: 24, size: 8, rate: 10e6}
source: {module: {offset: 32, size: 2}, row: {offset: 34, size: 2}, column: {offset: 36, size: 2}}
fields: {frame: {offset: 0, size: 8}, packet: {offset: 12, size: 4}, detector: {offset: 46, size: 1}}
