# A balancer that admits workers by their advert: `old` announces another version, and gets nothing.
# It runs until it is stopped.
# Build the devices in the folder `build` beside this file, then: weir run balancer.yaml
name: balancer
devices:
  sampler: {type: plugin, library: build/sampler.so, options: {count: 1000}}
  balancer:
    type: plugin
    library: build/balancer.so
    options: {wants: version 2}
    channels:
      workers: &mux {type: mux, transport: zeromq, protocol: weir, address: "@ipc://workers"}
  new1: &new
    type: plugin
    library: build/sink.so
    options: {parts: 2}
    channels:
      in: {<<: *mux, address: ">ipc://workers", advert: version 2}
  new2: *new
  old:
    <<: *new
    channels:
      in: {<<: *mux, address: ">ipc://workers", advert: version 1}
links:
  - {from: sampler, to: balancer}
