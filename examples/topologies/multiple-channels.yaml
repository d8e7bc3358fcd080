# The sampler waits for a broadcast on one channel, and then sends on another.
# Build the devices in the folder `build` beside this file, then: weir run multiple-channels.yaml
name: multiple-channels
devices:
  broadcaster:
    type: plugin
    library: build/sampler.so
    options: {period: 10 ms, size: 8}
  sampler: {type: plugin, library: build/sampler.so, options: {count: 1000}}
  sink: {type: plugin, library: build/sink.so, options: {expect: 1000}}
links:
  - {from: broadcaster, to: sampler.start, pattern: pub, when_full: drop_newest}
  - {from: sampler, to: sink}
