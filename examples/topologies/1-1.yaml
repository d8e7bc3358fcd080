# One sampler and one sink.
# Build the devices in the folder `build` beside this file, then: weir run 1-1.yaml
name: 1-1
devices:
  sampler: {type: plugin, library: build/sampler.so, options: {count: 1000}}
  sink: {type: plugin, library: build/sink.so, options: {expect: 1000}}
links:
  - {from: sampler, to: sink}
