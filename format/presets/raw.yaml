# Any bytes, with no framing.
byte_order: little
header: 0
length: any
