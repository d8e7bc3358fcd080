# Delivers HDF5 during the run: each file that the recorder finishes is exported to data/hdf5/NAME.h5.
#   weir run examples/hdf5.yaml
name: hdf5
devices:
  board:
    type: readout
    driver:
      type: sim
      generate: {frames: 20000, size: 1 KiB, sources: 4}
    format: sim
  disk:
    type: recorder
    directory: data
    rotate: {size: 8 MiB, age: 1 min}
    on_close: [weir, export, --to, hdf5, -o, data/hdf5/]
links:
  - {from: board, to: disk}
