# The data packets of Velodyne's VLP-16.
byte_order: little
header: 1206
length: 1206
magic: {offset: 0, hex: FF EE}
# Microseconds past the hour.
time:
  offset: 1200
  size: 4
  rate: 1 MHz
  modulus: 3600000000
  # There is no counter, but a packet holds 24 firings of 55.296 us, or 12 in the dual-return mode 0x39.
  # Remove this key if the sensor leaves out the packets outside its field of view.
  interval: {offset: 1204, size: 1, ticks: {0x37: 1327.104, 0x38: 1327.104, 0x39: 663.552}}
layout:
  - seek: 0
  - repeat: 12
    do:
      - hex: FF EE
      - u16: azimuth
      - repeat: 32
        index: place
        do:
          - u16: distance
          - u8: intensity
          - row: [azimuth, laser: place % 16, distance, intensity, ticks: time]
clocks: {hits: {modulus: 3600000000}}
