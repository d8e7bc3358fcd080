# Messages of three parts, which arrive together and count once.
# Build the devices in the folder `build` beside this file, then: weir run multipart.yaml
name: multipart
devices:
  sampler: {type: plugin, library: build/sampler.so, options: {count: 1000, parts: 3}}
  sink: {type: plugin, library: build/sink.so, options: {expect: 1000, parts: 3}}
links:
  - {from: sampler, to: sink}
