# The data packets of Velodyne's VLP-16.
byte_order: little
header: 1206
length: 1206
magic: {offset: 0, hex: FF EE}
# Microseconds past the hour.
time: {offset: 1200, size: 4, rate: 1 MHz, modulus: 3600000000}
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
