# Two sinks each get every message, on a sub-channel each, from one copy in shared memory.
# Build the devices in the folder `build` beside this file, then: weir run copy-push.yaml
name: copy-push
devices:
  sampler: {type: plugin, library: build/sampler.so, options: {count: 1000}}
  sink1: {type: plugin, library: build/sink.so, options: {expect: 1000}}
  sink2: {type: plugin, library: build/sink.so, options: {expect: 1000}}
links:
  - {from: sampler, to: sink1}
  - {from: sampler, to: sink2}
