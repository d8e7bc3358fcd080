# Three processors share a sampler's messages, and one sink collects them.
# Build the devices in the folder `build` beside this file, then: weir run 1-n-1.yaml
name: 1-n-1
devices:
  sampler: {type: plugin, library: build/sampler.so, options: {count: 3000}}
  processor1: {type: plugin, library: build/processor.so}
  processor2: {type: plugin, library: build/processor.so}
  processor3: {type: plugin, library: build/processor.so}
  sink: {type: plugin, library: build/sink.so, options: {expect: 3000, parts: 2}}
links:
  - {from: sampler, to: [processor1, processor2, processor3], pattern: push}
  - {from: [processor1, processor2, processor3], to: sink}
